//! Picks the tiles of a matmul by a model of their cost.

use vulkhlo_core::ir::Element;

use super::Gpu;
use super::machine::{CACHE_RATE, MEMORY_LATENCY, SECTOR_BYTES, SHARED_RATE, resident};
use super::matmul::{Candidate, Typical, ceil_div, powers};
use crate::graph::holds;
use crate::schedule::{Arithmetic, Matmul, MatmulKernel, Problem, Tiled};
use crate::shader::Ty;
use crate::target::MatrixShape;

/// The bytes of a line of a K tile of matrices. It is two sectors, and leaves room for two stages.
const MATRIX_LINE_BYTES: u32 = 64;
/// The most accumulator fragments of a subgroup, which bounds the kernel's code.
pub const MAX_FRAGMENTS: u32 = 16;
/// The most tiles in a band.
const MAX_BAND: i64 = 8;
/// The invocations that keep all of a core's arithmetic units busy.
const FULL_CORE: f64 = 128.0;
const BARRIER: f64 = 40.0;

impl Gpu<'_> {
    pub(super) fn tiles(&self, problem: &Problem) -> Vec<Matmul> {
        let minor = problem.dims().iter().rposition(|dim| *dim != 1);
        let operands = if minor.is_some_and(|minor| problem.axes.free[0].contains(&minor)) { [1, 0] } else { [0, 1] };
        // In a tie, as for a convolution's unaligned windows, the operand is likely laid out as the result is.
        let k_major =
            [0, 1].map(|side| self.is_k_major(problem.fused, problem.operands[operands[side]]).unwrap_or(side == 0));
        let scalars = Arithmetic::Scalar { bits: Ty::of(problem.element).bits().max(32) };
        let arithmetic = self.dotted(problem).map_or(scalars, |operand| Arithmetic::Dots { operand });
        let base = Tiled {
            operands,
            k_major,
            tile: [0; 2],
            k_tile: 0,
            arithmetic,
            grid: [0; 2],
            stages: 1,
            unroll: 0,
            band: 1,
        };

        let sizes = Typical::of(problem);
        let fitting =
            |tiles: Vec<Tiled>| -> Vec<_> { tiles.into_iter().filter_map(|tiled| self.fit(problem, tiled)).collect() };
        let on_matrices = fitting(
            self.matrix_shape(problem.element, problem.axes.operands)
                .map_or_else(Vec::new, |shape| self.matrix_tiles(base, shape)),
        );
        let tiles = if on_matrices.is_empty() { fitting(self.scalar_tiles(base, problem)) } else { on_matrices };
        let candidates = tiles.into_iter().map(|tiled| {
            let counts = [0, 1].map(|side| ceil_div(sizes.mn[operands[side]], tiled.tile[side]));
            let rows = problem.mn[operands[0]].ceil_div(tiled.tile[0]).as_constant().filter(|_| counts[1] > MAX_BAND);
            let band = rows.and_then(|rows| (1..=MAX_BAND).rfind(|band| rows % band == 0)).unwrap_or(1) as u32;
            Candidate {
                kernel: MatmulKernel::Tiled(Tiled { band, ..tiled }),
                workgroups: sizes.batch.saturating_mul(counts[0] * counts[1]),
                step: tiled.k_tile * tiled.k_packed(),
                cycles: move |per_core, iterations| self.cycles(problem, &tiled, per_core, iterations),
            }
        });
        self.rank(problem, true, candidates, |kernel| match kernel {
            MatmulKernel::Tiled(tiled) => Some((tiled.tile, tiled.k_tile, tiled.workgroup_size())),
            _ => None,
        })
    }

    /// The type of bytes that holds both operands, if the device has dot products of such.
    pub(super) fn dotted(&self, problem: &Problem) -> Option<Element> {
        let is_able = self.target.caps.integer_dots && problem.element.is_integer() && problem.element.bits() <= 32;
        let holds_both = |bytes: &Element| problem.axes.operands.iter().all(|&operand| holds(*bytes, operand));
        [Element::S8, Element::U8].into_iter().find(holds_both).filter(|_| is_able)
    }

    /// The largest shape that computes the matmul exactly as its types say, in the operands' own type if it can.
    pub(super) fn matrix_shape(&self, element: Element, operands: [Element; 2]) -> Option<MatrixShape> {
        let is_usable = |shape: &&MatrixShape| {
            let sizes = [shape.m, shape.n, shape.k];
            let accumulates = match shape.accumulator {
                Element::F32 => element == Element::F32,
                _ => element.is_integer() && element.bits() <= 32,
            };
            accumulates
                && shape.operand.bits() <= 16
                && operands.iter().all(|&operand| holds(shape.operand, operand))
                && sizes.iter().all(|size| size.is_power_of_two() && size * shape.operand.bits() >= 32)
        };
        let shapes = self.target.caps.cooperative_matrices.iter().filter(is_usable);
        shapes.max_by_key(|it| (operands.contains(&it.operand), it.m * it.n * it.k)).copied()
    }

    /// A schedule with this shape's arithmetic and K tile.
    pub(super) fn on_matrices(&self, base: Tiled, shape: MatrixShape) -> Option<Tiled> {
        let transposes = shape.operand.bits() <= self.machine.transposed_bits && base.k_major != [true; 2];
        let arithmetic = Arithmetic::Matrices { shape, lanes: self.target.caps.subgroup_size?, transposes };
        let k_tile = (8 * MATRIX_LINE_BYTES / shape.operand.bits()).max(shape.k);
        Some(Tiled { arithmetic, k_tile, unroll: k_tile.min(4 * shape.k), ..base })
    }

    fn matrix_tiles(&self, base: Tiled, shape: MatrixShape) -> Vec<Tiled> {
        let Some((base, lanes)) = self.on_matrices(base, shape).zip(self.target.caps.subgroup_size) else {
            return Vec::new();
        };
        // The subgroups along a side, and the elements of each.
        let side = |size: u32| powers(1, 8).flat_map(move |grid| powers(size, 64).map(move |own| (grid, own)));
        let pairs = side(shape.m).flat_map(|rows| side(shape.n).map(move |columns| (rows, columns)));
        let fits = |((_, rows), (_, columns)): &((u32, u32), (u32, u32))| {
            rows * columns <= (self.machine.matrix_accumulators * lanes).min(MAX_FRAGMENTS * shape.m * shape.n)
        };
        let tiled = |((down, rows), (across, columns))| Tiled {
            tile: [down * rows, across * columns],
            grid: [down, across],
            ..base
        };
        pairs.filter(fits).map(tiled).filter(|tiled| tiled.tile.iter().all(|size| (16..=256).contains(size))).collect()
    }

    fn scalar_tiles(&self, base: Tiled, problem: &Problem) -> Vec<Tiled> {
        let (vector, words) = (base.vector_width(), base.element_bits() / 32);
        let side = || powers(4, 32).flat_map(move |grid| powers(vector, 8).map(move |own| (grid, own)));
        let pairs = side().flat_map(|rows| side().map(move |columns| (rows, columns)));
        let fits = |((down, rows), (across, columns)): &((u32, u32), (u32, u32))| {
            rows * columns * words <= self.machine.scalar_accumulators
                && (down * rows).max(across * columns) <= self.machine.max_scalar_tile
                && down * across <= 256
        };
        // A line of a K-major operand should fill a sector.
        let narrowest =
            (0..2).filter(|&side| base.k_major[side]).map(|side| problem.axes.operands[base.operands[side]].bytes());
        let min_k_tile = (SECTOR_BYTES / narrowest.min().unwrap_or(4) as u32 / base.k_packed()).max(8);
        let tiled = |((down, rows), (across, columns))| {
            let base = Tiled { tile: [down * rows, across * columns], grid: [down, across], ..base };
            powers(min_k_tile, 32).map(move |k_tile| Tiled {
                k_tile,
                unroll: self.machine.scalar_unroll.min(k_tile),
                ..base
            })
        };
        pairs.filter(fits).flat_map(tiled).collect()
    }

    /// The tiles with as many stages as the device has room for, if it has room for any.
    fn fit(&self, problem: &Problem, tiled: Tiled) -> Option<Tiled> {
        let caps = &self.target.caps;
        let has_room = |tiled: &Tiled| 4 * tiled.vector_words() * tiled.shared_size() <= caps.shared_bytes;
        let fits = tiled.workgroup_size() <= self.machine.max_workgroup.min(caps.max_invocations)
            && prefetched(problem.axes.operands, &tiled) <= self.machine.prefetched;
        [2, 1].into_iter().map(|stages| Tiled { stages, ..tiled }).find(|tiled| fits && has_room(tiled))
    }

    /// For one core, which has `per_core` workgroups.
    fn cycles(&self, problem: &Problem, tiled: &Tiled, per_core: f64, iterations: f64) -> f64 {
        let (size, results) = (tiled.workgroup_size(), tiled.tile[0] * tiled.tile[1]);
        let words = results / size * tiled.element_bits().max(32) / 32 + prefetched(problem.axes.operands, tiled);
        let at_once = resident(size, words).min(per_core);
        let epilogue = f64::from(results) * (problem.fused.group.cost() as f64 + 12.0) / self.machine.scalar_rate;
        let waiting = (per_core / at_once).ceil() * (iterations + 1.0) * MEMORY_LATENCY;
        let working = per_core * (iterations * self.iteration_cycles(tiled, at_once, false) + epilogue);
        working.max(waiting) + 0.1 * working.min(waiting)
    }

    /// For one K tile of one of the workgroups that a core runs at once. `keeps_left` says that the rows' operand is in
    /// registers.
    pub(super) fn iteration_cycles(&self, tiled: &Tiled, at_once: f64, keeps_left: bool) -> f64 {
        let ([rows, columns], [down, across]) = (tiled.tile.map(f64::from), tiled.grid.map(f64::from));
        let (k_tile, bytes) = (f64::from(tiled.k_tile), f64::from(tiled.element_bits() / 8));
        // Without matrices, neighbouring invocations read the same words, which costs less.
        let (rate, sharing) = match tiled.arithmetic {
            Arithmetic::Matrices { .. } => (self.machine.matrix_rate * 2.0 / bytes, 1.0),
            Arithmetic::Scalar { .. } | Arithmetic::Dots { .. } => (self.machine.scalar_rate * 4.0 / bytes, 2.0),
        };
        let arithmetic =
            rows * columns * k_tile / rate / (at_once * f64::from(tiled.workgroup_size()) / FULL_CORE).min(1.0);
        let rows = if keeps_left { 0.0 } else { rows };
        let copied = (rows + columns) * k_tile * bytes;
        let shared = ((rows * across + columns * down) * k_tile * bytes / sharing + copied) / SHARED_RATE;
        let traffic = shared + copied / CACHE_RATE;
        let barriers =
            BARRIER * if tiled.stages == 1 && !keeps_left { 4.0 } else { 1.0 } * if at_once > 1.0 { 1.0 } else { 3.0 };
        // Traffic overlaps with arithmetic, above all with that of other workgroups.
        let exposed = if at_once > 1.0 { 0.3 } else { 0.6 };
        arithmetic.max(traffic) + exposed * arithmetic.min(traffic) + barriers
    }
}

/// The words of both K tiles that one invocation carries. Elements are widened only on their way to shared memory.
pub fn prefetched(operands: [Element; 2], tiled: &Tiled) -> u32 {
    let words = |side: usize| {
        let vectors = (tiled.tile[side] * tiled.k_tile / tiled.vector_width()).div_ceil(tiled.workgroup_size());
        vectors * (tiled.vector_width() * tiled.k_packed() * operands[tiled.operands[side]].bits()).div_ceil(32)
    };
    words(0) + words(1)
}
