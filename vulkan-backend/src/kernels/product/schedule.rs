//! Picks a product's tiles by a model of their cost.

use vulkhlo_core::Dim;

use super::Problem;
use crate::graph::select;
use crate::kernels::emitter::Emitter;
use crate::kernels::lanes::{RUN, Walk, typical, workgroup_size};

use crate::profile::DeviceProfile;

/// The longest sum that one invocation makes where the driver limits loops.
const LONGEST_PART: i64 = 32_768;

pub struct Tiles {
    /// The operand that is read as vectors.
    pub side: usize,
    /// The walk along its free axis; a step is a tile's width.
    pub columns: Walk,
    /// A tile's height.
    pub rows: u32,
    /// How much of the depth one turn of the inner loop takes.
    pub unroll: u32,
    /// Whether that operand is first copied into panels.
    pub packs: bool,
    /// Whether each lane loads the factor of another row, and hands it to the others in turn.
    pub shuffles: bool,
}

/// What a device's instructions cost, in cycles, and how many of a tile's sums it keeps close.
struct Costs {
    sums: u32,
    /// The most vectors in a row of a tile.
    longest_side: u32,
    multiply_add: f64,
    uniform: f64,
    vector: f64,
    /// What a vector costs more if the one at the next depth is far away.
    distant: f64,
    gather: f64,
    store: f64,
    dispatch: f64,
    /// The most multiply-adds in the inner loop.
    longest_body: u32,
    has_runs: bool,
    /// What handing a lane's value to the others costs, where that is less than a load.
    shuffle: Option<f64>,
}

impl Costs {
    fn of(profile: &DeviceProfile) -> Self {
        let simd = Self {
            sums: profile.vector_registers - 4,
            longest_side: 8,
            multiply_add: 0.5,
            uniform: 0.3,
            vector: 0.4,
            distant: 0.8,
            gather: 14.0,
            store: 14.0,
            dispatch: 60e3,
            longest_body: 256,
            has_runs: !profile.addressed_loads,
            shuffle: None,
        };
        if profile.addressed_loads {
            simd
        } else if profile.vector_registers < 32 {
            // Without AVX-512, each lane of each load waits for the one before, so only a larger tile helps.
            Self {
                sums: 256,
                longest_side: 16,
                multiply_add: 3.0,
                uniform: 200.0,
                vector: 200.0,
                distant: 0.0,
                gather: 220.0,
                store: 100.0,
                has_runs: false,
                // It is one instruction only on vectors of eight lanes. They are numbered as the invocations are.
                shuffle: (profile.max_loop_iterations.is_some()
                    && profile.subgroup_size == Some(8)
                    && profile.subgroup_arithmetic)
                    .then_some(4.0),
                ..simd
            }
        } else {
            Self {
                sums: 96,
                longest_body: 384,
                multiply_add: 1.5,
                uniform: 20.0,
                vector: 25.0,
                distant: 0.0,
                gather: 30.0,
                store: 30.0,
                ..simd
            }
        }
    }
}

/// Into how many parts the depth is cut: to keep loops short, and to have work for every core.
pub fn parts(emitter: &Emitter, problem: &Problem) -> Dim {
    let profile = emitter.profile;
    let results = typical(&(&problem.batch * &problem.free[0] * &problem.free[1]));
    let Some(depth) = problem.depth.as_constant() else {
        return if profile.max_loop_iterations.is_some() {
            problem.depth.ceil_div(LONGEST_PART).maximum(1)
        } else {
            Dim::ONE
        };
    };
    let (enough_results, shortest) = if profile.is_cpu { (1024, 4096) } else { (1 << 19, 256) };
    let for_cores = (enough_results / results.max(1)).min(depth / shortest).min(256);
    // Tuning may cut less, or more while parts stay long and results few.
    let finer = (4 * enough_results / results.max(1)).min(4 * depth / shortest).min(256).min(4 * for_cores.max(1));
    let counts =
        [for_cores, for_cores / 4, finer].map(|count| Dim::from(depth).ceil_div(LONGEST_PART).maximum(count.max(1)));
    emitter.choose_distinct(counts)
}

pub fn tiles(emitter: &Emitter, problem: &Problem) -> Tiles {
    let costs = Costs::of(emitter.profile);
    let width = workgroup_size(emitter.profile);
    let mut candidates = Vec::new();
    for side in [1, 0] {
        let dims = problem.fused.graph[problem.operands[side]].dims();
        let gathers = problem.fused.gathers(emitter, &problem.operands[side..=side], |probe| probe.offset(dims, 1));
        for (vectors, rows, packs) in shapes(&costs) {
            let run = if vectors % RUN == 0 && Walk::can_run(emitter.profile, &problem.free[side]) { RUN } else { 1 };
            let columns = Walk { extent: problem.free[side].clone(), width, unroll: vectors, run };
            let unroll = unroll(&problem.axes.depth, (costs.longest_body / (rows * vectors)).clamp(1, 9));
            let shuffles = costs.shuffle.is_some() && rows % width == 0;
            let tiles = Tiles { side, columns, rows, unroll, packs, shuffles };
            candidates.push((cost(&costs, problem, &tiles, gathers), tiles));
        }
    }
    emitter.choose_cheapest(candidates, |tiles| (tiles.side, tiles.packs, tiles.columns.unroll, tiles.rows % 2))
}

/// Every tile that fits, as vectors and rows, with and without packing.
fn shapes(costs: &Costs) -> Vec<(u32, u32, bool)> {
    let fits = |vectors: u32, rows: u32| rows * vectors <= costs.sums && (rows + 1) * vectors <= costs.sums + 3;
    let taller = || [24, 32, 40, 48, 56, 64].into_iter().filter(|_| costs.shuffle.is_some());
    let sizes = (1..=costs.longest_side)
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
            return room.min(8);
        }
        step *= divisor;
        if i64::from(divisor) != size {
            break;
        }
    }
    step
}

fn cost(costs: &Costs, problem: &Problem, tiles: &Tiles, gathers: usize) -> f64 {
    let size = |dim: &Dim| typical(dim) as f64;
    let other = 1 - tiles.side;
    let (rows, vectors, depth) = (f64::from(tiles.rows), f64::from(tiles.columns.unroll), size(&problem.depth));
    let (panels, bands) =
        (size(&problem.batch) * size(&tiles.columns.steps()), size(&problem.free[other].ceil_div(tiles.rows)));

    let direct = if gathers > 0 {
        gathers as f64 * costs.gather
    } else {
        costs.vector + costs.distant * (4.0 / vectors).max(1.0)
    };
    // Four neighbours cost little more than one.
    let shared = |is_run| if is_run { 0.35 } else { 1.0 };
    let vector = if tiles.packs || gathers == 0 { shared(tiles.columns.run > 1) } else { 1.0 }
        * if tiles.packs { costs.vector } else { direct };
    // Rows that are not a constant distance apart each need an address of their own.
    let dims = select(problem.fused.graph[problem.node].dims(), &problem.axes.free[other]);
    let inner = dims.iter().rfind(|dim| **dim != 1).unwrap_or(&Dim::ONE);
    let is_regular = *inner == problem.free[other] || inner.exact_div(&tiles.rows.into()).is_some();
    let uniform =
        costs.uniform * if is_regular { 1.0 } else { 2.0 } * shared(costs.has_runs && tiles.unroll.is_multiple_of(RUN));
    let uniform = match costs.shuffle.filter(|_| tiles.shuffles) {
        Some(shuffle) => shuffle + costs.gather / f64::from(tiles.columns.width),
        None => uniform,
    };
    // Fewer than eight sums in flight wait for each other.
    let step = (rows * vectors).max(8.0) * costs.multiply_add + rows * uniform + vectors * vector;
    let turn = 4.0 + rows * vectors * 0.25;
    let is_minor = problem.axes.free[tiles.side]
        .last()
        .is_some_and(|last| problem.fused.graph[problem.node].dims()[last + 1..].iter().all(|dim| *dim == 1));
    let epilogue = problem.fused.group.cost() as f64 * 0.5 + costs.store * if is_minor { 1.0 } else { 2.0 };
    let tile = depth * (step + turn / f64::from(tiles.unroll)) + rows * vectors * (epilogue + rows * 0.25) + 100.0;
    let packing = if tiles.packs { costs.dispatch + panels * vectors * depth * (direct + costs.store) } else { 0.0 };
    panels * bands * tile + packing
}
