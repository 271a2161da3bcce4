//! Picks a matmul's register tiles by a model of their cost.

use vulkhlo_core::Dim;

use super::Simd;
use super::cost::{Costs, Layout, SECOND_CACHE, cost, lanes_apart};
use crate::codegen::{VECTOR_WIDTH, Walk};
use crate::graph::LOOPING_COST;
use crate::guess::typical;
use crate::schedule::matmul::MAX_SPLIT_LENGTH;
use crate::schedule::{Matmul, MatmulKernel, Problem, SimdTile, SplitK, cheapest};

/// The lengths of K whose panels may stay in the cache where a whole one would not.
const CACHED_LENGTHS: [i64; 3] = [512, 320, 192];
/// The most partial sums that are worth their memory.
const MAX_PARTIALS: i64 = 1 << 22;
/// The most instructions of an epilogue that is repeated for each row of a tile.
const CHEAP_EPILOGUE: usize = 4;
/// The most splits whose sums are added in straight code.
const MAX_UNROLLED: i64 = 16;
/// With fewer results, K is split to have work for every core, into lengths of at least so much.
const ENOUGH_RESULTS: i64 = 1024;
const MIN_SPLIT_LENGTH: i64 = 4096;

impl Simd<'_> {
    /// How many ways K may be split: to keep loops short, and to have work for every core.
    pub(super) fn split_counts(&self, problem: &Problem) -> Vec<Dim> {
        let Some(k) = problem.k.as_constant() else {
            let is_limited = self.target.quirks.max_loop_iterations.is_some();
            return vec![if is_limited { problem.k.ceil_div(MAX_SPLIT_LENGTH).maximum(1) } else { Dim::ONE }];
        };
        let most = |slack: i64| {
            (slack * ENOUGH_RESULTS / typical(&problem.results()).max(1)).min(slack * k / MIN_SPLIT_LENGTH).min(256)
        };
        // Tuning may split less, or more while the lengths stay long and results few.
        let counts = [most(1), most(1) / 4, most(4).min(4 * most(1).max(1))];
        let mut counts = Vec::from(counts.map(|count| problem.k.ceil_div(MAX_SPLIT_LENGTH).maximum(count.max(1))));
        counts.dedup();
        counts
    }

    /// The best tiles with K split this many ways, or more so that a panel stays in the cache.
    pub(super) fn tiles(&self, problem: &Problem, splits: Dim) -> Vec<Matmul> {
        let (costs, width) = (Costs::of(self.target, problem), self.width());
        let layouts = [0, 1].map(|side| Layout::of(self.target, width, problem, side));
        let mut counts = vec![splits.clone()];
        if self.is_addressed() && problem.k.as_constant().is_some() {
            counts.extend(CACHED_LENGTHS.map(|length| problem.k.ceil_div(length).maximum(&splits)));
            counts.retain(|count| *count == splits || (count * problem.results()).at_most(MAX_PARTIALS));
            counts.dedup();
        }
        let mut candidates = Vec::new();
        for (side, splits) in [1, 0].into_iter().flat_map(|side| counts.iter().map(move |splits| (side, splits))) {
            let epilogue = if *splits == 1 { problem.fused.group.cost() } else { 0 };
            let unrolls_epilogue = self.is_addressed() && costs.max_body > 256 && epilogue <= CHEAP_EPILOGUE;
            let is_far = self.is_addressed() && problem.element.bytes() == 4 && layouts[side].is_far;
            for (vectors, rows, packs) in shapes(&costs) {
                let vector = if vectors % VECTOR_WIDTH == 0 { self.vector_width(&problem.mn[side]) } else { 1 };
                let max_unroll = (costs.max_body / (rows * vectors).max(8)).clamp(1, costs.max_step);
                let tile = SimdTile {
                    side,
                    columns: Walk { extent: problem.mn[side].clone(), width, unroll: vectors, vector },
                    rows,
                    unroll: unroll(&problem.axes.summed, max_unroll),
                    abreast: Dim::ONE,
                    packs,
                    shuffles: costs.shuffle.is_some() && rows % width == 0,
                    unrolls_epilogue,
                    fetches_ahead: is_far && !packs,
                };
                candidates.push((cost(&costs, problem, &tile, splits, &layouts), (tile, splits)));
            }
        }
        let best = cheapest(candidates, |(it, splits)| (it.side, it.packs, it.columns.unroll, it.rows % 2, *splits));
        let schedule = |(tile, splits)| Matmul {
            kernel: MatmulKernel::Simd(SimdTile { abreast: panels_abreast(problem, &tile, splits), ..tile }),
            split_k: (*splits != 1).then(|| self.split_k(problem, splits)),
        };
        best.into_iter().map(schedule).collect()
    }

    fn split_k(&self, problem: &Problem, splits: &Dim) -> SplitK {
        // A few sums are added without a loop, so that several registers can share an iteration.
        let few = splits.as_constant().filter(|&splits| self.is_addressed() && splits <= MAX_UNROLLED);
        let cost = few.map_or(LOOPING_COST, |splits| problem.fused.group.cost() + 4 * splits as usize);
        // An epilogue often reads a bias, whose loads are whole registers only within a row.
        let count = problem.results();
        let length =
            problem.dims().last().filter(|last| few.is_some() && Dim::from(64).at_most(*last)).unwrap_or(&count);
        let sum = self.map_of([count.floor_div(length.maximum(1)), length.clone()], cost);
        SplitK { splits: splits.clone(), sum, is_unrolled: few.is_some() }
    }
}

fn panels_abreast(problem: &Problem, tile: &SimdTile, splits: &Dim) -> Dim {
    let panel_bytes = typical(&problem.k.ceil_div(splits.maximum(1))).max(1)
        * i64::from(tile.columns.width * tile.columns.unroll)
        * problem.element.bytes() as i64;
    let (panels, most) = (tile.columns.steps(), (SECOND_CACHE as i64 / 2 / panel_bytes).max(1));
    let pays = panels.as_constant().is_some() && lanes_apart(problem, tile.side) == 1;
    if pays { panels.ceil_div(panels.ceil_div(most).maximum(1)).maximum(1) } else { Dim::ONE }
}

/// Every tile that fits, as vectors and rows, with and without packing.
fn shapes(costs: &Costs) -> Vec<(u32, u32, bool)> {
    let fits = |vectors: u32, rows: u32| rows * vectors <= costs.sums && (rows + 1) * vectors <= costs.sums + 3;
    let taller = || [24, 32, 40, 48, 56, 64].into_iter().filter(|_| costs.shuffle.is_some());
    let sizes = (1..=costs.max_side)
        .flat_map(|vectors| (1..=16).chain(taller()).map(move |rows| (vectors, rows)))
        .filter(|&(vectors, rows)| fits(vectors, rows));
    sizes.flat_map(|(vectors, rows)| [(vectors, rows, false), (vectors, rows, true)]).collect()
}

/// The longest step that stays within, or spans whole, inner axes of the sum: its offsets are then constants.
fn unroll(axes: &[Dim], most: u32) -> u32 {
    let mut step = 1;
    for size in axes.iter().rev() {
        let room = most / step;
        let size = size.as_constant().unwrap_or(0);
        let divisor = (1..=room).rev().find(|&it| size > 0 && size % i64::from(it) == 0).unwrap_or(1);
        if axes.len() == 1 && divisor * 2 <= room {
            // What is left over takes an iteration for each element.
            let iterations = |step: &u32| size / i64::from(*step) + size % i64::from(*step);
            return if size > 0 && room > 9 { (1..=room).min_by_key(iterations).unwrap_or(1) } else { room.min(8) };
        }
        step *= divisor;
        if i64::from(divisor) != size {
            break;
        }
    }
    step
}
