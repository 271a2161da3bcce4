//! Schedules for GPUs. Their cost models follow the makers' figures, and have not been fitted to a real device.

mod attention;
mod gemv;
mod machine;
mod matmul;
mod tiles;

use vulkhlo_core::Dim;

use self::machine::Machine;
use super::rows::{self, MAX_ROW, Rows};
use super::{Attention, Defaults, Map, Matmul, Problem, Ranked, Reduce, Scheduler, Transpose};
use crate::codegen::{Fused, VECTOR_WIDTH, Walk};
use crate::graph::{Form, NodeId, Policy, Sizes};
use crate::guess::typical;
use crate::shader::VECTOR_BYTES;
use crate::target::Target;

/// The smallest workgroup: one subgroup on most GPUs.
const MIN_WORKGROUP: u32 = 32;
/// The invocations that a probe is made with. What is contiguous over these is good enough.
const PROBE_WIDTH: u32 = 8;
/// The most instructions that are repeated for the elements of one invocation.
const MAX_UNROLLED_COST: usize = 1200;
/// The invocations that a core needs to hide some of memory's latency.
const BUSY_INVOCATIONS: i64 = 256;
/// A transpose in blocks needs this many elements along both its axes.
const MIN_TRANSPOSED: i64 = 32;
/// The most elements of a row that an invocation keeps in registers from pass to pass.
const MAX_KEPT: u32 = 32;
/// A kernel that moves this many bytes takes long enough to need every core.
const MANY_BYTES: i64 = 1 << 20;

pub struct Gpu<'a> {
    target: &'a Target,
    machine: Machine,
    cores: i64,
}

impl<'a> Gpu<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self { target, machine: Machine::of(target.family), cores: target.caps.cores.into() }
    }

    /// The usual size of a workgroup, or less if that gives every core one.
    fn workgroup_size(&self, invocations: i64, bytes: i64) -> u32 {
        let mut size = Defaults::of(self.target).workgroup_size;
        while size > MIN_WORKGROUP && bytes >= MANY_BYTES && invocations < self.cores * i64::from(size) {
            size /= 2;
        }
        size
    }

    /// How many neighbours an invocation takes: a whole load of the narrowest large tensor, if the code stays short.
    fn vector_width(fused: &Fused, extent: &Dim, cost: usize) -> u32 {
        let tensors = || fused.inputs.iter().chain(&fused.outputs).map(|(_, stored)| &stored.ty);
        let largest = tensors().map(|ty| typical(&ty.count())).max().unwrap_or(0);
        let narrowest = tensors().filter(|ty| 2 * typical(&ty.count()) > largest).map(|ty| ty.element.bytes()).min();
        let mut width = (VECTOR_BYTES / narrowest.unwrap_or(4) as u32).clamp(VECTOR_WIDTH, 2 * VECTOR_WIDTH);
        while width > 1 && (width as usize * cost > MAX_UNROLLED_COST || extent.exact_div(&width.into()).is_none()) {
            width /= 2;
        }
        width
    }

    /// A walk with the invocations side by side, each of which takes `vector` neighbours if there are enough for all.
    fn spread(&self, extent: &Dim, mut vector: u32, bytes: i64) -> Walk {
        let count = typical(extent);
        while vector > 1
            && extent.as_constant().is_some()
            && count / i64::from(vector) < self.cores * i64::from(MIN_WORKGROUP)
        {
            vector /= 2;
        }
        Walk::new(extent, self.workgroup_size(count / i64::from(vector), bytes), vector, vector)
    }

    fn map_of(&self, count: &Dim, vector: u32, bytes: i64) -> Map {
        Map { rows: Dim::ONE, columns: self.spread(count, vector, bytes), steps: Dim::ONE }
    }

    /// One workgroup for each row.
    fn along(&self, fused: &Fused, rows: &Rows, [count, length]: [&Dim; 2], unroll: u32) -> Reduce {
        let vector = Self::vector_width(fused, length, rows.cost)
            .min((rows.length as u32 / MIN_WORKGROUP + 1).next_power_of_two());
        let usual = Defaults::of(self.target).workgroup_size;
        let max = if rows.count < 4 * self.cores && rows.length > 2048 { 2 * usual } else { usual };
        let width = (rows.length as u32 / vector.max(VECTOR_WIDTH))
            .next_power_of_two()
            .clamp(MIN_WORKGROUP, max.min(self.target.caps.max_invocations));
        Reduce { rows: Walk::new(count, 1, 1, 1), columns: Walk::new(length, width, unroll.max(vector), vector) }
    }

    /// One workgroup for each row, in one step, so that all passes share the loads.
    fn kept(&self, fused: &Fused, rows: &Rows, [count, length]: [&Dim; 2]) -> Option<Reduce> {
        let passes = fused.group.members.iter().map(|member| member.passes).max()? + rows.written.min(1);
        let usual = self.along(fused, rows, [count, length], 1).columns;
        let (elements, max_width) = (u32::try_from(length.as_constant()?).ok()?, self.machine.max_workgroup);
        let width =
            elements.div_ceil(MAX_KEPT / 2).next_power_of_two().min(max_width.min(self.target.caps.max_invocations));
        let width = width.max(usual.width);
        let unroll = elements.div_ceil(width * usual.vector).max(1) * usual.vector;
        (passes > 1 && unroll <= MAX_KEPT && unroll as usize * rows.cost <= MAX_UNROLLED_COST)
            .then(|| Reduce { rows: Walk::new(count, 1, 1, 1), columns: Walk { width, unroll, ..usual } })
    }

    /// One invocation for each row, or for a few neighbours.
    fn across(&self, fused: &Fused, rows: &Rows, [count, length]: [&Dim; 2], unroll: u32) -> Reduce {
        let is_wide = rows.gathers_across == 0 && rows.count >= i64::from(VECTOR_WIDTH) * self.cores * BUSY_INVOCATIONS;
        let vector =
            if is_wide { Self::vector_width(fused, count, 2 * rows.cost + rows.row_cost).min(VECTOR_WIDTH) } else { 1 };
        let is_window = length.at_most(9) && rows.cost * vector as usize <= 32;
        let unroll = if is_window { 9 } else { (2 * unroll / vector).clamp(1, unroll) };
        Reduce { rows: self.spread(count, vector, typical(&fused.bytes())), columns: Walk::new(length, 1, unroll, 1) }
    }
}

impl Policy for Gpu<'_> {
    fn split_reduction(&self, rows: &Dim, length: &Dim, is_strided: bool) -> Option<(Dim, Dim)> {
        rows::split(self.target, rows, length, |length| {
            // Each invocation takes a row of its own, so there may be too few.
            let Some(rows) = rows.as_constant().filter(|&rows| is_strided && rows <= 64 * self.cores) else {
                return (MAX_ROW, MAX_ROW / 4);
            };
            let piece = rows.saturating_mul(length) / (8 * self.cores * BUSY_INVOCATIONS);
            (256, piece.clamp(64, 256))
        })
    }

    fn matmul_form(&self, Sizes { mn, k, has_minor_batch_axis, .. }: &Sizes) -> Form {
        let is_few = |side: usize| mn[side].at_most(gemv::MAX_ROWS) && mn[side].as_constant().is_some();
        let is_read_once = mn.contains(&Dim::ONE);
        match [is_few(0), is_few(1)] {
            _ if k.at_most(2) || is_read_once && (*has_minor_batch_axis || k.at_most(16)) => Form::Reduction,
            [true, true] => Form::Reduction,
            [true, false] => Form::Gemv { matrix: 1 },
            [false, true] => Form::Gemv { matrix: 0 },
            [false, false] => Form::Tiled,
        }
    }

    fn decodes_in_tiles(&self) -> bool {
        true
    }

    fn fuses_attention(&self, _: &Dim) -> bool {
        true
    }
}

impl Scheduler for Gpu<'_> {
    fn map(&self, fused: &Fused, nodes: &[NodeId], is_part: bool) -> Vec<Map> {
        let count = fused.graph[nodes[0]].ty.count();
        let bytes = if is_part { 2 * typical(&fused.graph[nodes[0]].ty.bytes()) } else { typical(&fused.bytes()) };
        let vector = Self::vector_width(fused, &count, fused.group.cost());
        [vector, vector.div_ceil(2), 1].map(|vector| self.map_of(&count, vector, bytes)).into()
    }

    fn transpose(&self, fused: &Fused) -> Vec<Transpose> {
        let (dims, cost) = (fused.graph[fused.group.first()].dims(), fused.group.cost());
        let is_long = |axis: &usize| typical(&dims[*axis]) >= MIN_TRANSPOSED;
        let is_large = typical(&fused.group.count) >= self.cores * BUSY_INVOCATIONS * 4;
        let Some(to) = dims.iter().rposition(|dim| *dim != 1).filter(|to| is_large && is_long(to)) else {
            return Vec::new();
        };
        let nodes: Vec<_> = fused.outputs.iter().map(|output| output.0).collect();
        let gathers = |axis| fused.gathers(self.target, PROBE_WIDTH, &nodes, dims, axis);
        let plain = gathers(to);
        let from = (0..to).rev().filter(is_long).find(|&axis| plain > 0 && gathers(axis) < plain);
        let wide = Self::vector_width(fused, &Dim::from(8), 8 * cost).max(2);
        let with =
            |from| [[wide, wide], [wide / 2, wide]].map(|block| Transpose { axes: [from, to], block, grid: [16, 8] });
        from.into_iter().flat_map(with).collect()
    }

    fn reduce(&self, fused: &Fused, count: &Dim, length: &Dim) -> Vec<Reduce> {
        let rows = Rows::of(fused, self.target, [count, length], MIN_WORKGROUP, PROBE_WIDTH);
        // Several loads should be in flight, unless there is little to load.
        let is_small = rows.count.saturating_mul(rows.length) < 2048;
        let unroll = if is_small { 1 } else { 1 << (MAX_UNROLLED_COST / 4 / (rows.cost + 12)).clamp(1, 8).ilog2() };
        let with_unrolls = |&is_along: &bool| {
            let schedule = if is_along { Self::along } else { Self::across };
            [unroll, 2 * unroll, u32::div_ceil(unroll, 2)]
                .map(|unroll| schedule(self, fused, &rows, [count, length], unroll))
        };
        let kept = rows.is_along[0].then(|| self.kept(fused, &rows, [count, length])).flatten();
        kept.into_iter().chain(rows.is_along.iter().flat_map(with_unrolls)).collect()
    }

    fn attention(&self, fused: &Fused, sweep: &crate::graph::attention::Attention) -> Vec<Attention> {
        self.sweeps(fused, sweep)
    }

    fn matmul<'a>(&'a self, problem: Problem<'a>) -> Ranked<'a, Matmul> {
        Box::new(
            match problem.axes.form {
                Form::Gemv { matrix } => self.gemvs(&problem, matrix),
                _ => self.tiles(&problem),
            }
            .into_iter(),
        )
    }
}
