//! Picks the tiles of a sweep over attention's scores by a model of their cost.

use vulkhlo_core::Dim;
use vulkhlo_core::ir::Element;

use super::Gpu;
use super::machine::{MEMORY_LATENCY, SHARED_RATE, resident};
use super::matmul::{ceil_div, powers};
use super::tiles::{MAX_FRAGMENTS, prefetched};
use crate::codegen::{Fused, VECTOR_WIDTH};
use crate::graph::NodeId;
use crate::graph::attention::{self, Tail};
use crate::guess::typical;
use crate::schedule::{Arithmetic, Attention, Tiled, cheapest};
use crate::shader::VECTOR_BYTES;
use crate::target::MatrixShape;

/// The most workgroups that share the keys of a row, and the fewest keys that are worth one.
const MAX_SPLITS: i64 = 32;
const MIN_SPLIT_KEYS: i64 = 64;
/// The most weights of one invocation in an iteration, each of which has its own code.
const MAX_OWN_KEYS: u32 = 32;
/// With no more rows, the subgroups share the keys, and so the scores pass through shared memory.
const MAX_STAGED_ROWS: i64 = 16;
/// The most accumulators along a side of one invocation, without matrices.
const MAX_SCALAR_SIDE: u32 = 16;

/// One of a sweep's matmuls, before it has a tile.
struct Product {
    types: [Element; 2],
    /// Its arithmetic on matrices if it can have that, then on scalars.
    bases: Vec<Tiled>,
    /// Its K, or for the values their columns.
    length: i64,
}

impl Gpu<'_> {
    pub(super) fn sweeps(&self, fused: &Fused, sweep: &attention::Attention) -> Vec<Attention> {
        let (sources, values, _) = sweep.operands(&fused.graph[fused.group.first()].operands);
        let size = |node: NodeId, axis: usize| typical(&fused.graph[node].dims()[axis]);
        let source = |(nodes, &types): (&[NodeId; 2], _)| {
            self.product(types, nodes.map(|node| self.is_k_major(fused, node).unwrap_or(true)), size(nodes[0], 2))
        };
        let scores: Vec<_> = sources.iter().zip(&sweep.sources).map(source).collect();
        let output = match (sweep.tail, values) {
            (Tail::Matmul { operands, .. }, Some(values)) => {
                Some(self.product(operands, [true, self.is_k_major(fused, values).unwrap_or(false)], size(values, 1)))
            }
            _ => None,
        };

        let sizes = powers(32, self.machine.max_workgroup.min(self.target.caps.max_invocations));
        let tiles = sizes.flat_map(|size| {
            powers(16, 128).flat_map(move |rows| powers(16, 128).map(move |keys| (size, [rows, keys])))
        });
        let fits = |&(size, [rows, keys]): &(u32, [u32; 2])| {
            size >= rows && (2 * VECTOR_WIDTH..=MAX_OWN_KEYS).contains(&(rows * keys / size))
        };
        let widest = output.as_ref().map_or(16, |it| (it.length as u32).next_power_of_two().max(16));
        let shapes = tiles.filter(fits).flat_map(|(size, tile)| powers(16, widest).map(move |it| (size, tile, it)));
        // A subgroup needs rows of its own, and the queries a constant number of fragments.
        let has_registers = self.target.caps.matrix_functions
            && typical(&sweep.extents()[1]) > MAX_STAGED_ROWS
            && sources.iter().all(|[queries, _]| fused.graph[*queries].dims()[2].as_constant().is_some());
        let candidates = shapes.flat_map(|(size, tile, columns)| {
            let staged = [2, 1].map(|stages| self.staged(&scores, output.as_ref(), size, tile, columns, stages));
            let in_registers = has_registers.then(|| self.in_registers(&scores, output.as_ref(), size, tile, columns));
            staged.into_iter().chain(in_registers).flatten()
        });
        // The kernel also has a few words for each invocation, to combine their numbers.
        let has_room = |it: &Attention| {
            VECTOR_BYTES * it.shared_size() + 20 * it.workgroup_size() <= self.target.caps.shared_bytes
        };
        let costed = candidates.filter(has_room).map(|it| self.with_cost(sweep, &scores, output.as_ref(), it));
        let costed: Vec<_> = costed.collect();
        let mut ranked = cheapest(costed.clone(), |it| (it.tile, it.workgroup_size(), it.in_registers));
        // The tuner and the probe need the best of each form, however it is ranked.
        let mut forms = cheapest(costed, |it| it.in_registers);
        forms.retain(|form| !ranked.contains(form));
        ranked.append(&mut forms);
        ranked
    }

    /// The schedule whose scores pass through shared memory, for workgroups of `size`.
    fn staged(
        &self,
        scores: &[Product],
        output: Option<&Product>,
        size: u32,
        tile: [u32; 2],
        columns: u32,
        stages: u32,
    ) -> Option<Attention> {
        let of_scores = |product: &Product| self.tiled(product, size, tile, None).map(|it| Tiled { stages, ..it });
        let of_values = |product| self.tiled(product, size, [tile[0], columns], Some(tile[1])).map(Some);
        let (scores, output) =
            (scores.iter().map(of_scores).collect::<Option<_>>()?, output.map_or(Some(None), of_values)?);
        Some(Attention { tile, scores, output, in_registers: false, split: None })
    }

    /// The one that keeps them in fragments, if all its matmuls have the same square ones.
    fn in_registers(
        &self,
        scores: &[Product],
        output: Option<&Product>,
        size: u32,
        [rows, keys]: [u32; 2],
        columns: u32,
    ) -> Option<Attention> {
        let MatrixShape { m, n, .. } = scores[0].bases[0].shape()?;
        let subgroups = size / self.target.caps.subgroup_size?;
        let bands = rows.checked_div(subgroups * m).filter(|&bands| bands > 0)?;
        let tiled = |product: &Product, columns: u32, k_tile: u32| {
            let shape = product.bases[0].shape().filter(|it| [it.m, it.n, it.k] == [m, n, n])?;
            // The device itself rounds the weights.
            let rounds_well = shape.operand != Element::F16 || self.target.caps.float16_controls.round_to_even;
            let (tile, grid) = ([rows, columns], [subgroups, 1]);
            (rounds_well && columns.min(k_tile) >= n && bands * columns / n <= MAX_FRAGMENTS).then_some(Tiled {
                tile,
                grid,
                k_tile,
                unroll: k_tile,
                ..product.bases[0]
            })
        };
        let of_scores = |product: &Product| tiled(product, keys, (product.length as u32).next_power_of_two().max(n));
        let scores = scores.iter().map(of_scores).collect::<Option<_>>()?;
        let output = output.map_or(Some(None), |product| tiled(product, columns, keys).map(Some))?;
        Some(Attention { tile: [rows, keys], scores, output, in_registers: true, split: None })
    }

    fn product(&self, types: [Element; 2], k_major: [bool; 2], length: i64) -> Product {
        let (arithmetic, unroll) = (Arithmetic::Scalar { bits: 32 }, VECTOR_WIDTH);
        let scalar = Tiled {
            operands: [0, 1],
            k_major,
            tile: [0; 2],
            k_tile: 16,
            arithmetic,
            grid: [0; 2],
            stages: 1,
            unroll,
            band: 1,
        };
        let matrices = self.matrix_shape(Element::F32, types).and_then(|shape| self.on_matrices(scalar, shape));
        let bases = matrices.filter(|it| 4 * it.vector_words() == VECTOR_BYTES).into_iter().chain([scalar]).collect();
        Product { types, bases, length }
    }

    /// A tile for a workgroup of this size, in the grid that reads the least of shared memory.
    fn tiled(&self, product: &Product, size: u32, tile: [u32; 2], k_tile: Option<u32>) -> Option<Tiled> {
        product.bases.iter().find_map(|base| {
            let (lanes, [m, n, k], max_side, max_area) = match base.arithmetic {
                Arithmetic::Matrices { shape, lanes, .. } => {
                    (lanes, [shape.m, shape.n, shape.k], u32::MAX, MAX_FRAGMENTS * shape.m * shape.n)
                }
                Arithmetic::Scalar { .. } | Arithmetic::Dots { .. } => {
                    (1, [VECTOR_WIDTH; 3], MAX_SCALAR_SIDE, u32::MAX)
                }
            };
            let own = |[down, across]: [u32; 2]| [tile[0] / down, tile[1] / across];
            let fits = |&grid: &[u32; 2]| {
                let [rows, columns] = own(grid);
                (m..=max_side).contains(&rows) && (n..=max_side).contains(&columns) && rows * columns <= max_area
            };
            let grid = powers(1, size / lanes)
                .map(|down| [down, size / lanes / down])
                .filter(fits)
                .min_by_key(|&grid| own(grid).iter().sum::<u32>())?;
            let k_tile = k_tile.unwrap_or(base.k_tile);
            (k_tile >= k).then_some(Tiled { tile, grid, k_tile, unroll: base.unroll.min(k_tile), ..*base })
        })
    }

    /// Splits the keys if the rows are too few for the cores, and estimates the cycles.
    fn with_cost(
        &self,
        sweep: &attention::Attention,
        scores: &[Product],
        output: Option<&Product>,
        mut schedule: Attention,
    ) -> (f64, Attention) {
        let ([batch, rows, keys], size) = (sweep.extents(), schedule.workgroup_size());
        let column_tiles =
            output.zip(schedule.output).map_or(1, |(product, tiled)| ceil_div(product.length, tiled.tile[1]));
        let workgroups = &batch * rows.ceil_div(schedule.tile[0]) * column_tiles;
        if let Some(output) = output.filter(|_| sweep.is_online()) {
            // With few rows for some sizes and many for others, the number of splits follows them.
            let wanted = Dim::from(self.cores).ceil_div(workgroups.maximum(1)).minimum(MAX_SPLITS);
            let splits = wanted.minimum(keys.floor_div(MIN_SPLIT_KEYS)).maximum(1);
            let least_rows = workgroups.substitute(&|_| Some(Dim::ONE));
            let join = self.map_of(&(&batch * &rows * output.length), 1, 0);
            schedule.split = (splits != 1 && least_rows.at_most(self.cores - 1)).then_some((splits, join));
        }

        let (own, splits) = (schedule.own_keys(), typical(&schedule.splits()).max(1));
        let fetched = |product: &Product, tiled: &Tiled| prefetched(product.types, tiled);
        let (sums, values) = output.zip(schedule.output).map_or((0, 0), |(product, it)| {
            (it.tile[0] * it.tile[1] / size, it.k_tile * it.tile[1] / size * product.types[1].bits() / 32)
        });
        let sources = || scores.iter().zip(&schedule.scores).map(|(product, tiled)| fetched(product, tiled));
        // Fragments of all the queries stay, beside the keys or the values that are in flight.
        let carried =
            if schedule.in_registers { sources().sum::<u32>().max(values) } else { sources().fold(values, u32::max) };
        let words = sums + own * scores.len() as u32 + carried;
        let budget = match schedule.scores[0].has_matrices() {
            true => 3 * self.machine.prefetched + self.machine.matrix_accumulators / 2,
            false => 2 * self.machine.prefetched + self.machine.scalar_accumulators,
        };

        let per_core = ceil_div(typical(&workgroups).max(1) * splits, self.cores) as f64;
        let (at_once, iterations) = (
            resident(size, words).min(per_core),
            ceil_div(ceil_div(typical(&keys).max(1), schedule.tile[1]), splits) as f64,
        );
        let steps = |product: &Product, tiled: &Tiled| ceil_div(product.length, tiled.k_tile) as f64;
        let cycles = |tiled: &Tiled| self.iteration_cycles(tiled, at_once, schedule.in_registers);
        // Each score is written and read again, with a word for each source.
        let staging =
            if schedule.in_registers { 0.0 } else { f64::from(8 * size * own) * scores.len() as f64 / SHARED_RATE };
        let of_scores: f64 =
            scores.iter().zip(&schedule.scores).map(|(product, it)| steps(product, it) * cycles(it)).sum();
        let weighing = f64::from(size * own) * (2 * sweep.expression.0.len() + 8) as f64 / self.machine.scalar_rate;
        let working =
            per_core * iterations * (of_scores + staging + weighing + schedule.output.as_ref().map_or(0.0, cycles));
        let waits: f64 = scores.iter().zip(&schedule.scores).map(|(product, it)| steps(product, it)).sum();
        let waiting = (per_core / at_once).ceil() * iterations * (waits + 1.0) * MEMORY_LATENCY;
        let spills = if words > budget { f64::from(words - budget).max(4.0) } else { 1.0 };
        // Scalars serve only where no tile fits the matrices.
        let is_slower = |(product, tiled): (&Product, &Tiled)| product.bases[0].has_matrices() && !tiled.has_matrices();
        let misses = scores.iter().chain(output).zip(schedule.scores.iter().chain(&schedule.output)).any(is_slower);
        ((working.max(waiting) + 0.3 * working.min(waiting)) * spills * if misses { 100.0 } else { 1.0 }, schedule)
    }
}
