//! Picks a product's tiles by a model of their cost.

use vulkhlo_core::Dim;

use super::Problem;
use crate::graph::select;
use crate::kernels::emitter::Emitter;
use crate::kernels::lanes::{RUN, Walk, typical, workgroup_size};

use crate::profile::DeviceProfile;

/// The longest sum that one invocation makes where the driver limits loops.
const LONGEST_PART: i64 = 32_768;
/// The depths of parts whose panels may stay in the cache where a whole one would not.
const CACHED_DEPTHS: [i64; 2] = [512, 192];
/// The most partial sums that are worth their memory.
const MOST_PARTIALS: i64 = 1 << 22;
/// The most instructions of an epilogue that is repeated for each row of a tile.
const CHEAP_EPILOGUE: usize = 4;
/// The bytes of a CPU's cache line, page and second cache.
const LINE: f64 = 64.0;
const PAGE: u32 = 4096;
const SECOND_CACHE: f64 = (768 << 10) as f64;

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
    /// Into how many parts the depth is cut: as [`parts`] says, or more so that a panel stays in the cache.
    pub parts: Dim,
    /// Whether each row has its own copy of the epilogue.
    pub unrolls_epilogue: bool,
}

/// What a device's instructions cost, in cycles, and how many of a tile's sums it keeps close.
struct Costs {
    sums: u32,
    /// The most vectors in a row of a tile.
    longest_side: u32,
    multiply_add: f64,
    uniform: f64,
    vector: f64,
    /// What a cache line costs when the one at the next depth is far away: from the second cache, and from beyond.
    distant: [f64; 2],
    /// What a turn of the inner loop costs, and what it costs more for each sum.
    turn: [f64; 2],
    gather: f64,
    store: f64,
    dispatch: f64,
    /// The most multiply-adds in the inner loop.
    longest_body: u32,
    /// The most of the depth in the inner loop.
    longest_step: u32,
    has_runs: bool,
    /// What handing a lane's value to the others costs, where that is less than a load.
    shuffle: Option<f64>,
}

impl Costs {
    fn of(profile: &DeviceProfile, problem: &Problem) -> Self {
        let simd = Self {
            sums: profile.vector_registers - 4,
            longest_side: 8,
            multiply_add: 0.5,
            uniform: 0.3,
            vector: 0.4,
            distant: [1.5, 12.0],
            turn: [10.0, 1.0],
            gather: 14.0,
            store: 14.0,
            dispatch: 60e3,
            longest_body: 256,
            longest_step: 9,
            has_runs: !profile.addressed_loads,
            shuffle: None,
        };
        if profile.addressed_loads {
            // Longer code is faster, and slower to compile.
            let longest_body = match typical(&problem.flops().floor_div(1 << 20)) {
                ..8 => 256,
                8..256 => 450,
                _ => 900,
            };
            Self { longest_body, longest_step: 32, ..simd }
        } else if profile.vector_registers < 32 {
            // Without AVX-512, each lane of each load waits for the one before, so only a larger tile helps.
            Self {
                sums: 256,
                longest_side: 16,
                multiply_add: 3.0,
                uniform: 200.0,
                vector: 200.0,
                distant: [0.0; 2],
                turn: [4.0, 0.25],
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
                distant: [0.0; 2],
                turn: [4.0, 0.25],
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
    let results = typical(&problem.results());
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
    let costs = Costs::of(emitter.profile, problem);
    let width = workgroup_size(emitter.profile);
    let layouts = [0, 1].map(|side| Layout::of(emitter, problem, side));
    let mut cuts = vec![problem.parts.clone()];
    if emitter.profile.addressed_loads && problem.depth.as_constant().is_some() {
        cuts.extend(CACHED_DEPTHS.map(|depth| problem.depth.ceil_div(depth).maximum(&problem.parts)));
        cuts.retain(|parts| *parts == problem.parts || (parts * problem.results()).at_most(MOST_PARTIALS));
        cuts.dedup();
    }
    let mut candidates = Vec::new();
    for (side, parts) in [1, 0].into_iter().flat_map(|side| cuts.iter().map(move |parts| (side, parts))) {
        let epilogue = if *parts == 1 { problem.fused.group.cost() } else { 0 };
        let unrolls_epilogue =
            emitter.profile.addressed_loads && costs.longest_body > 256 && epilogue <= CHEAP_EPILOGUE;
        for (vectors, rows, packs) in shapes(&costs) {
            let run = if vectors % RUN == 0 && Walk::can_run(emitter.profile, &problem.free[side]) { RUN } else { 1 };
            let columns = Walk { extent: problem.free[side].clone(), width, unroll: vectors, run };
            let most = (costs.longest_body / (rows * vectors).max(8)).clamp(1, costs.longest_step);
            let (unroll, shuffles) = (unroll(&problem.axes.depth, most), costs.shuffle.is_some() && rows % width == 0);
            let tiles = Tiles { side, columns, rows, unroll, packs, shuffles, parts: parts.clone(), unrolls_epilogue };
            candidates.push((cost(&costs, problem, &tiles, &layouts), tiles));
        }
    }
    let family = |it: &Tiles| (it.side, it.packs, it.columns.unroll, it.rows % 2, it.parts.clone());
    emitter.choose_cheapest(candidates, family)
}

/// The bytes of a cache that each of several lines takes up, if they are `stride` bytes apart: lines that are a power of
/// two apart compete for the same few sets.
fn claim(stride: i64) -> f64 {
    f64::from(1 << stride.trailing_zeros().min(PAGE.ilog2()))
}

/// How an operand lies in memory.
struct Layout {
    /// How many of its loads are gathers if the lanes lie along its free axis.
    gathers: usize,
    /// If it is read across its rows, the [`claim`] of each.
    claim: Option<f64>,
}

impl Layout {
    fn of(emitter: &Emitter, problem: &Problem, side: usize) -> Self {
        let (fused, operand) = (problem.fused, &problem.operands[side..=side]);
        let dims = fused.graph[operand[0]].dims();
        let gathers = fused.gathers(emitter, operand, |probe| probe.offset(dims, 1));
        let stride = typical(&problem.free[side]) * problem.element.bytes() as i64;
        let is_across = gathers == 0 && stride > 4 * LINE as i64;
        Self { gathers, claim: is_across.then(|| claim(stride)) }
    }

    /// What it costs to reach this many neighbouring bytes at one depth of a part, if `readers` tiles in a row do.
    fn distance(&self, costs: &Costs, bytes: f64, depth: f64, readers: f64) -> f64 {
        let Some(claim) = self.claim else { return 0.0 };
        let lines = (bytes / LINE).ceil();
        let again = costs.distant[usize::from(depth * claim.max(lines * LINE) > SECOND_CACHE)];
        lines * (costs.distant[1] + (readers - 1.0) * again) / readers
    }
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
            // What is left over takes a turn for each element.
            let turns = |step: &u32| size / i64::from(*step) + size % i64::from(*step);
            return if size > 0 && room > 9 { (1..=room).min_by_key(turns).unwrap_or(1) } else { room.min(8) };
        }
        step *= divisor;
        if i64::from(divisor) != size {
            break;
        }
    }
    step
}

fn cost(costs: &Costs, problem: &Problem, tiles: &Tiles, layouts: &[Layout; 2]) -> f64 {
    let size = |dim: &Dim| typical(dim) as f64;
    let (other, gathers, parts) = (1 - tiles.side, layouts[tiles.side].gathers, size(&tiles.parts));
    let (rows, vectors, depth) = (f64::from(tiles.rows), f64::from(tiles.columns.unroll), size(&problem.depth));
    let (panels, bands) =
        (size(&problem.batch) * size(&tiles.columns.steps()), size(&problem.free[other].ceil_div(tiles.rows)));

    let [across, down] = [vectors * f64::from(tiles.columns.width), rows].map(|it| it * problem.element.bytes() as f64);
    let in_place = |readers| layouts[tiles.side].distance(costs, across, depth / parts, readers);
    let stays = size(&problem.free[other]) / rows * down * depth / parts <= SECOND_CACHE;
    let readers = (LINE / down).max(1.0) * if stays { size(&tiles.columns.steps()).max(1.0) } else { 1.0 };
    let distances = layouts[other].distance(costs, down, depth / parts, readers)
        + if tiles.packs { 0.0 } else { in_place(bands.max(1.0)) };
    let direct = if gathers > 0 { gathers as f64 * costs.gather } else { costs.vector };
    // Four neighbours cost little more than one.
    let shared = |is_run| if is_run { 0.35 } else { 1.0 };
    let vector = if tiles.packs || gathers == 0 { shared(tiles.columns.run > 1) } else { 1.0 }
        * if tiles.packs { costs.vector } else { direct };
    // Rows that are not a constant distance apart each need an address of their own.
    let dims = select(problem.fused.graph[problem.node].dims(), &problem.axes.free[other]);
    let inner = dims.iter().rfind(|dim| **dim != 1).unwrap_or(&Dim::ONE);
    let is_regular = *inner == problem.free[other] || inner.exact_div(&tiles.rows.into()).is_some();
    let has_registers = is_regular || (!costs.has_runs && costs.shuffle.is_none() && tiles.rows <= 8);
    let uniform = costs.uniform
        * if has_registers { 1.0 } else { 2.0 }
        * shared(costs.has_runs && tiles.unroll.is_multiple_of(RUN));
    let uniform = match costs.shuffle.filter(|_| tiles.shuffles) {
        Some(shuffle) => shuffle + costs.gather / f64::from(tiles.columns.width),
        None => uniform,
    };
    // Fewer than ten sums in flight wait for each other.
    let step = (rows * vectors).max(10.0) * costs.multiply_add + rows * uniform + vectors * vector + distances;
    let turn = costs.turn[0] + rows * vectors * costs.turn[1] + if is_regular { 0.0 } else { rows * 3.0 };
    // Lanes that are far apart in the result each write to a cache line of their own.
    let result = problem.fused.graph[problem.node].dims();
    let apart = problem.axes.free[tiles.side].last().map(|last| typical(&result[last + 1..].iter().product()));
    let store = match apart {
        Some(1) => costs.store,
        _ => 2.0 * costs.store + costs.distant[1] * claim(apart.unwrap_or(1) * problem.element.bytes() as i64) / 512.0,
    };
    let epilogue = problem.fused.group.cost() as f64 * 0.5;
    let rotation = if tiles.unrolls_epilogue { 0.0 } else { rows * costs.turn[1] * 0.5 };
    let ending = rows * vectors * (store + rotation + if parts > 1.0 { 0.0 } else { epilogue }) + 100.0;
    let tile = depth * (step + turn / f64::from(tiles.unroll)) + parts * ending;
    let packing = if tiles.packs {
        costs.dispatch + panels * depth * (vectors * (direct + costs.store) + in_place(1.0))
    } else {
        0.0
    };
    let each_sum = parts * 4.0 * costs.vector + epilogue + costs.store;
    let summing = costs.dispatch + size(&problem.results()) / f64::from(tiles.columns.width) * each_sum;
    panels * bands * tile + packing + if parts > 1.0 { summing } else { 0.0 }
}
