//! Schedules for lavapipe, where a workgroup is one SIMD register. `docs/kernels.md` has the measurements behind them.

mod cost;
mod matmul;

use vulkhlo_core::Dim;
use vulkhlo_core::ir::{Module, TensorType};

pub use self::cost::CACHE_LINE;
use super::gpu::Gpu;
use super::rows::{self, MAX_ROW, Rows};
use super::{Attention, Defaults, Map, Matmul, Problem, Ranked, Reduce, Scheduler};
use crate::codegen::{Fused, VECTOR_WIDTH, Walk};
use crate::graph::LOOPING_COST;
use crate::graph::{Form, NodeId, Policy, Sizes, attention};
use crate::guess::typical;
use crate::target::Target;

/// The most registers of elements for one workgroup, and the fewest workgroups worth having.
const MAX_REGISTERS: i64 = 256;
const MIN_GROUPS: i64 = 8;
/// What a gather costs, in instructions.
const GATHER_COST: usize = 16;
/// The bytes of a CPU's largest cache.
const LAST_CACHE: i64 = 32 << 20;
/// The most scores of attention that are kept in memory.
const MAX_STORED_SCORES: i64 = 1 << 28;

pub struct Simd<'a> {
    pub module: &'a Module,
    pub target: &'a Target,
}

impl Simd<'_> {
    fn width(&self) -> u32 {
        Defaults::of(self.target).workgroup_size
    }

    fn is_addressed(&self) -> bool {
        self.target.quirks.addressed_loads
    }

    /// How many copies of code that costs this much a loop's body should have, for this many elements in all.
    ///
    /// An iteration takes 30 cycles however little it does, but long code is slow to compile.
    fn unroll(&self, cost: usize, count: &Dim) -> u32 {
        let budget = match typical(count) {
            ..2048 => return 1,
            2048..200_000 => 160,
            _ => 640,
        };
        (budget / (cost + 12)).clamp(1, if self.is_addressed() { 8 } else { VECTOR_WIDTH as usize }) as u32
    }

    /// Where each load goes lane by lane, a lane should take several neighbours at a time.
    fn vector_width(&self, extent: &Dim) -> u32 {
        if !self.is_addressed() && extent.exact_div(&VECTOR_WIDTH.into()).is_some() { VECTOR_WIDTH } else { 1 }
    }

    fn walk(&self, extent: &Dim, width: u32, max_unroll: u32) -> Walk {
        Walk::new(
            extent,
            width,
            max_unroll,
            if max_unroll >= VECTOR_WIDTH && width > 1 { self.vector_width(extent) } else { 1 },
        )
    }

    fn map_of(&self, [rows, length]: [Dim; 2], cost: usize) -> Map {
        let columns = self.walk(&length, self.width(), self.unroll(cost, &(&rows * &length)));
        let (all, max) =
            (columns.steps(), if cost < LOOPING_COST { MAX_REGISTERS / i64::from(columns.unroll) } else { 1 });
        let wanted = (typical(&(&rows * &all)) / MIN_GROUPS).clamp(1, max);
        let steps = if all.as_constant().is_some() {
            all.ceil_div(all.ceil_div(wanted).maximum(1)).maximum(1)
        } else {
            max.into()
        };
        Map { rows, columns, steps }
    }

    fn along(&self, rows: &Rows, [count, length]: [&Dim; 2], unroll: u32) -> Reduce {
        // One long row leaves too few loads in flight, and a short one costs less than its workgroup.
        let streams = (rows.cost <= 4 || rows.decodes) && rows.written == 0 && rows.length >= 256;
        let is_short = self.registers(rows.length) * (rows.cost as i64 + 4) + rows.row_cost as i64 <= 64;
        let is_large = rows.count.saturating_mul(rows.length) >= 1 << if rows.decodes { 14 } else { 18 };
        let together = if self.is_addressed() && is_large && (streams || is_short) {
            (rows.count / 16).clamp(1, 4) as u32
        } else {
            1
        };
        // A step takes whole blocks of codes, so that their scales are decoded once.
        let unroll = if rows.decodes { unroll } else { (2 * unroll / together).clamp(1, unroll) };
        Reduce { rows: self.walk(count, 1, together), columns: self.walk(length, self.width(), unroll) }
    }

    fn across(&self, rows: &Rows, [count, length]: [&Dim; 2], unroll: u32) -> Reduce {
        let (cost, row_cost) = (rows.cost as u32, rows.row_cost as u32);
        // Where each load is slow, a factor that all lanes share should serve more of them.
        let shares_more = !self.is_addressed()
            && rows.gathers_across == 0
            && (17..=32).contains(&rows.length)
            && cost + row_cost <= 4;
        // Wide steps read whole cache lines of each row; they are worth their code only for long columns.
        let max = match rows.length {
            _ if rows.gathers_across > 0 => 1,
            ..16 => 1,
            _ if shares_more => 2 * VECTOR_WIDTH,
            16..=32 => VECTOR_WIDTH,
            _ => (192 / (cost + 8)).min(400 / (row_cost + 1)).clamp(1, 16).min(self.registers(rows.count) as u32 / 2),
        };
        let walk = self.walk(count, self.width(), max);
        let unroll = match length.at_most(9) && cost <= 16 {
            true => 9,
            false if shares_more => unroll,
            false => (unroll * 2 / walk.unroll).clamp(1, unroll),
        };
        Reduce { rows: walk, columns: self.walk(length, 1, unroll) }
    }

    fn registers(&self, elements: i64) -> i64 {
        (elements + i64::from(self.width()) - 1) / i64::from(self.width())
    }

    /// Whether the program's arguments are more than a CPU's caches hold.
    fn outgrows_caches(&self) -> bool {
        let arguments = self.module.entry().parameter_types().flat_map(|ty| ty.leaves());
        Dim::from(LAST_CACHE).at_most(arguments.map(TensorType::bytes).sum::<Dim>())
    }
}

impl Policy for Simd<'_> {
    fn split_reduction(&self, rows: &Dim, length: &Dim, is_strided: bool) -> Option<(Dim, Dim)> {
        // A CPU fetches ahead in only a few rows. Loads that are made lane by lane wait for every miss, and even whole
        // registers do where they come from beyond the caches.
        let waits = || !self.is_addressed() || (Dim::from(512).at_most(rows) && self.outgrows_caches());
        rows::split(self.target, rows, length, |length| {
            if is_strided && Dim::from(1 << 18).at_most(rows * length) && waits() {
                (128, 32)
            } else {
                (MAX_ROW, MAX_ROW / 4)
            }
        })
    }

    /// Where an operand is read only once, or the sum is tiny, tiles gain nothing over a reduction.
    fn matmul_form(&self, Sizes { mn, k, .. }: &Sizes) -> Form {
        if mn.contains(&Dim::ONE) || k.at_most(2) { Form::Reduction } else { Form::Tiled }
    }

    /// Each element is loaded again for every tile.
    fn decodes_in_tiles(&self) -> bool {
        false
    }

    /// The kernel is written for GPUs, and is slow here. It only saves programs that would run out of memory.
    fn fuses_attention(&self, scores: &Dim) -> bool {
        Dim::from(MAX_STORED_SCORES).at_most(scores)
    }
}

impl Scheduler for Simd<'_> {
    /// A register does not cross rows, so that what is constant or contiguous along a row can be loaded as such.
    fn map(&self, fused: &Fused, nodes: &[NodeId], is_part: bool) -> Vec<Map> {
        let dims = fused.graph[nodes[0]].dims();
        let split = |axis: usize| [dims[..axis].iter().product::<Dim>(), dims[axis..].iter().product()];
        let gathers = |shape: &[Dim; 2]| fused.gathers(self.target, self.width(), nodes, shape, 1);
        let cost = |shape: &[Dim; 2]| {
            let [rows, length] = shape.each_ref().map(typical);
            let each = fused.group.cost() + GATHER_COST * (2 + 2 * gathers(shape));
            rows.saturating_mul(
                self.registers(length)
                    .saturating_mul(each as i64)
                    .saturating_add(Defaults::of(self.target).start_cost as i64),
            )
        };
        let is_flat = !self.is_addressed() || dims.len() < 2 || (!is_part && gathers(&split(0)) == 0);
        let shape = if is_flat { None } else { (0..dims.len()).map(split).min_by_key(cost) };
        vec![self.map_of(shape.unwrap_or_else(|| split(0)), fused.group.cost())]
    }

    fn reduce(&self, fused: &Fused, count: &Dim, length: &Dim) -> Vec<Reduce> {
        let rows = Rows::of(fused, self.target, [count, length], self.width(), self.width());
        let unroll = self.unroll(rows.cost, &(count * length * if rows.decodes { 16 } else { 1 }));
        let with_unrolls = |&is_along: &bool| {
            let schedule = if is_along { Self::along } else { Self::across };
            [unroll, 2 * unroll, unroll.div_ceil(2)].map(|unroll| schedule(self, &rows, [count, length], unroll))
        };
        rows.is_along.iter().flat_map(with_unrolls).collect()
    }

    fn attention(&self, fused: &Fused, sweep: &attention::Attention) -> Vec<Attention> {
        Gpu::new(self.target).attention(fused, sweep)
    }

    fn matmul<'a>(&'a self, problem: Problem<'a>) -> Ranked<'a, Matmul> {
        Box::new(self.split_counts(&problem).into_iter().flat_map(move |splits| self.tiles(&problem, splits)))
    }
}
