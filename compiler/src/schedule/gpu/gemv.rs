//! Picks how a matrix that is read once is shared among workgroups and invocations.

use super::Gpu;
use super::machine::{MEMORY_LATENCY, MEMORY_RATE, SECTOR_BYTES, SHARED_RATE, resident};
use super::matmul::{Candidate, FILLING_BYTES, Typical, ceil_div, powers};
use crate::codegen::VECTOR_WIDTH;
use crate::graph;
use crate::guess::typical;
use crate::schedule::{Gemv, MAX_MERGED_BYTES, Matmul, MatmulKernel, Problem};
use crate::shader::{Ty, VECTOR_BYTES};

/// The most rows that a matrix is multiplied by without tiles.
pub const MAX_ROWS: i64 = 8;
/// The most instructions in an iteration for each matrix, unless the smallest step has more.
const MAX_BODY: usize = 1500;
/// The most neighbours that one load of the matrix serves.
const MAX_VECTOR: u32 = 32;
/// What counts against a smaller workgroup, since only short GEMVs of one size can share a dispatch.
const UNUSUAL_SIZE: f64 = 1.25;

impl Gpu<'_> {
    pub(super) fn gemvs(&self, problem: &Problem, matrix: usize) -> Vec<Matmul> {
        let (sizes, caps) = (Typical::of(problem), &self.target.caps);
        let (rows, words) = (sizes.mn[1 - matrix] as u32, Ty::of(problem.element).bits().div_ceil(32));
        let matrices = problem.products().len() as u32;
        let k_major = self.is_k_major(problem.fused, problem.operands[matrix]).unwrap_or(true);
        let graph::Matmul { operands, decoded, .. } = *problem.axes;
        let (bits, row_bytes) =
            (decoded[matrix].map_or(operands[matrix].bits().max(8), |it| it.bits), operands[1 - matrix].bytes() as u32);
        let decoding =
            if decoded[matrix].is_some() { problem.fused.group.members[0].root.cost.min(8) as u32 } else { 1 };

        // A prologue: its instructions for each element, the tensors that it reads, and the sums that it shares.
        let (graph, norm) = (problem.fused.graph, problem.fused.group.prologue.as_deref());
        let normalizing = norm.map_or(0, |norm| norm.element_cost(graph) as u32);
        let operand_cost: usize = problem.fused.group.products(graph).map(|member| member.root.cost).sum();
        let row_tensors = if norm.is_some() { 2 } else { 1 };
        let reduced = norm.map_or(0, |norm| {
            norm.rows.iter().map(|(rows, _)| typical(rows) as u32).sum::<u32>() * norm.reduced(graph).count() as u32
        });

        // Blocks of an odd size are aligned only in pairs.
        let loads_of = move |neighbours: u32| match decoded[matrix] {
            Some(codes) => (neighbours * bits / 8).div_ceil(codes.load_bytes(neighbours, VECTOR_BYTES)).max(1),
            None => 1,
        };
        let wide = (8 * VECTOR_BYTES / bits).min(MAX_VECTOR);
        let wide = if loads_of(wide) > 1 && loads_of(2 * wide) == loads_of(wide) { 2 * wide } else { wide };
        let vectors = powers(1, wide).flat_map(|minor| {
            powers(1, VECTOR_WIDTH).map(move |major| if k_major { [major, minor] } else { [minor, major] })
        });
        let dots = self.dotted(problem);
        let usual_size = self.machine.max_workgroup.min(caps.max_invocations).min(256);
        let grids = powers(32, usual_size).flat_map(|size| powers(1, size).map(move |across| [across, size / across]));
        let all = vectors.flat_map(|vector| grids.clone().map(move |invocations| (vector, invocations)));
        let all = all.flat_map(|(vector, invocations)| {
            powers(1, 2).map(move |unroll| Gemv {
                matrix,
                k_major,
                invocations,
                vector,
                unroll,
                dots: dots.filter(|_| vector[1] >= 4),
            })
        });

        let live = move |Gemv { vector: [n, k], unroll, .. }: &Gemv| {
            matrices * rows * n * words
                + (matrices * n * bits * k + 8 * (rows + row_tensors - 1) * row_bytes * k.min(&16)) * unroll / 32
        };
        let fits = |gemv: &Gemv| {
            let Gemv { invocations: [across, along], vector: [n, k], unroll, .. } = *gemv;
            let is_smallest = n * k * unroll == 1;
            let body = n as usize * (operand_cost + (matrices * rows) as usize) + (rows * normalizing) as usize;
            let is_short = (k * unroll) as usize * body <= matrices as usize * MAX_BODY;
            let has_registers = live(gemv) <= self.machine.scalar_accumulators + 2 * self.machine.prefetched;
            (is_smallest || is_short && has_registers)
                && ((matrices * rows * n * across + 1) * words * 4 + 8 * reduced * across) * along <= caps.shared_bytes
        };
        let may_merge = typical(&problem.fused.bytes()) <= MAX_MERGED_BYTES;
        let candidates = all.filter(fits).map(|gemv| {
            let Gemv { invocations: [across, along], vector: [n, k], unroll, .. } = gemv;
            let (size, at_once) = (f64::from(across * along), resident(across * along, live(&gemv)));
            // What neighbouring invocations read in one piece. Memory is fastest from a few sectors on.
            let piece = f64::from(if k_major { along * k } else { across * n } * bits) / 8.0;
            let waste = (f64::from(SECTOR_BYTES) / piece).max(1.0) + 8.0 / piece;
            // A load takes a word at least.
            let loaded = decoded[matrix].map_or(4, |codes| codes.load_bytes(if k_major { k } else { n }, 4));
            let waste = waste * 4.0 / f64::from(loaded);
            let streaming = size * f64::from(matrices * n * k * unroll * bits) / 8.0 * waste / MEMORY_RATE;
            let loads = unroll
                * (matrices * if k_major { n * loads_of(k) } else { k * loads_of(n) }
                    + (rows + row_tensors - 1) * (k * row_bytes).div_ceil(VECTOR_BYTES));
            let arithmetic = f64::from(unroll * k * (matrices * n * (rows + decoding) + rows * (1 + normalizing)))
                / if gemv.dots.is_some() { 4.0 } else { 1.0 };
            let issuing = size
                * (f64::from(loads) * f64::from(VECTOR_BYTES) / SHARED_RATE + arithmetic / self.machine.scalar_rate);
            let reducing = f64::from(row_bytes) / SHARED_RATE + f64::from(normalizing) / self.machine.scalar_rate;
            let prologue = sizes.k as f64 * f64::from(reduced) * reducing;
            let summing = size * f64::from(matrices * rows * n) / 8.0 + 50.0 + prologue;
            let starting = 8.0 * f64::from(along) + if norm.is_some() { MEMORY_LATENCY } else { 0.0 };
            let handicap = if may_merge && across * along != usual_size { UNUSUAL_SIZE } else { 1.0 };
            Candidate {
                kernel: MatmulKernel::Gemv(gemv),
                workgroups: sizes.batch.saturating_mul(ceil_div(sizes.mn[matrix], across * n)),
                step: along * k * unroll,
                cycles: move |per_core: f64, iterations: f64| {
                    let working =
                        per_core * (iterations * (streaming.max(issuing) + 0.3 * streaming.min(issuing)) + summing);
                    let waiting = (per_core / at_once).ceil() * (iterations * MEMORY_LATENCY + starting);
                    (working.max(waiting) + 0.3 * working.min(waiting)) * handicap
                },
            }
        });
        // A GEMV shares the cores with those beside it, if it is so short that it loses little where they do not merge.
        let beside =
            if typical(&problem.fused.bytes()) < FILLING_BYTES { typical(&problem.fused.group.beside) } else { 0 };
        let share = 1.0 / (1.0 + beside as f64 / typical(&problem.results()).max(1) as f64);
        let own = Gpu { cores: (self.cores as f64 * share).ceil().max(1.0) as i64, ..Gpu::new(self.target) };
        // One dispatch will do wherever each core can have columns that fill a sector.
        let narrowest = if k_major { 1 } else { 8 * SECTOR_BYTES / bits };
        let may_split = matrices == 1 && sizes.batch.saturating_mul(ceil_div(sizes.mn[matrix], narrowest)) < own.cores;
        own.rank(problem, may_split, candidates, |kernel| match kernel {
            MatmulKernel::Gemv(gemv) => Some(gemv.invocations),
            _ => None,
        })
    }
}
