//! What the tiled matmul's and the GEMV's schedules share: the operands' layouts, split-K, and the ranking.

use std::hash::Hash;

use vulkhlo_core::Dim;

use super::machine::{DISPATCH, MEMORY_RATE};
use super::{Gpu, MANY_BYTES, PROBE_WIDTH};
use crate::codegen::{Fused, VECTOR_WIDTH};
use crate::graph::NodeId;
use crate::guess::typical;
use crate::schedule::matmul::MAX_SPLIT_LENGTH;
use crate::schedule::{Matmul, MatmulKernel, Problem, SplitK, cheapest};

/// The shortest part of K that is worth a workgroup.
const MIN_SPLIT_LENGTH: i64 = 256;
const MAX_SPLITS: i64 = 256;
/// K is split to give each core up to this many workgroups.
const MAX_GROUPS_PER_CORE: i64 = 4;
/// A matmul that moves this many bytes should have a workgroup on every core.
pub const FILLING_BYTES: i64 = 3 * MANY_BYTES;
/// A split takes memory and a dispatch, so it must be clearly faster.
const SPLIT_PENALTY: f64 = 1.15;

/// A kernel before K is split.
pub struct Candidate<F> {
    pub kernel: MatmulKernel,
    pub workgroups: i64,
    /// How much of K one iteration takes.
    pub step: u32,
    /// Its cycles, from the workgroups of a core and the iterations of each.
    pub cycles: F,
}

/// A matmul's sizes, with symbols at their typical values.
pub struct Typical {
    pub batch: i64,
    pub mn: [i64; 2],
    pub k: i64,
}

impl Typical {
    pub fn of(problem: &Problem) -> Self {
        let size = |dim: &Dim| typical(dim).clamp(1, i32::MAX.into());
        Self { batch: size(&problem.batch), mn: problem.mn.each_ref().map(size), k: size(&problem.k) }
    }
}

pub fn ceil_div(count: i64, size: impl Into<i64>) -> i64 {
    let size = size.into();
    (count + size - 1) / size
}

/// The powers of two from `first` to `last`.
pub fn powers(first: u32, last: u32) -> impl Iterator<Item = u32> + Clone {
    (0..16).map(|power| 1 << power).filter(move |size| (first..=last).contains(size))
}

impl Gpu<'_> {
    /// Whether an operand's neighbours in memory lie along K, if that shows.
    pub(super) fn is_k_major(&self, fused: &Fused, node: NodeId) -> Option<bool> {
        let [free, k] = [1, 2].map(|axis| {
            (
                fused.loads(self.target, node, axis),
                fused.gathers(self.target, PROBE_WIDTH, &[node], fused.graph[node].dims(), axis),
            )
        });
        (k != free).then_some(k < free)
    }

    /// The cheapest candidate of each kind, each with its best split of K.
    pub(super) fn rank<F: Fn(f64, f64) -> f64, K: Eq + Hash>(
        &self,
        problem: &Problem,
        may_split: bool,
        candidates: impl Iterator<Item = Candidate<F>>,
        kind: impl Fn(&MatmulKernel) -> K,
    ) -> Vec<Matmul> {
        let (k, results, bytes) =
            (Typical::of(problem).k, typical(&problem.results()), typical(&problem.fused.bytes()));
        // The memory for partial sums must not grow with a symbol.
        let max_splits = if may_split && problem.results().as_constant().is_some() {
            (k / MIN_SPLIT_LENGTH).clamp(1, MAX_SPLITS)
        } else {
            1
        };
        let min_splits = ceil_div(k, MAX_SPLIT_LENGTH);
        let mut costed = Vec::new();
        for Candidate { kernel, workgroups, step, cycles } in candidates {
            let steps = ceil_div(k, step);
            let cost = |splits: i64| {
                let per_core = ceil_div(workgroups.saturating_mul(splits), self.cores) as f64;
                let partials = (results * splits) as f64 * 8.0 / self.cores as f64;
                let summing =
                    if splits > 1 { DISPATCH + partials / (2.0 * MEMORY_RATE) + 20.0 * splits as f64 } else { 0.0 };
                // A core that has no workgroup cannot use its share of memory's bandwidth.
                let idles = bytes >= FILLING_BYTES && workgroups.saturating_mul(splits) < self.cores;
                let penalty = if splits > 1 { SPLIT_PENALTY } else { 1.0 } * if idles { 4.0 } else { 1.0 };
                (cycles(per_core, ceil_div(steps, splits) as f64) + summing) * penalty
            };
            let filling = (1..=MAX_GROUPS_PER_CORE)
                .flat_map(|each| [each * self.cores / workgroups, ceil_div(each * self.cores, workgroups)]);
            let filling = filling.filter(|_| 3 * workgroups <= 2 * self.cores);
            // No split is left without a step.
            let counts = [1]
                .into_iter()
                .chain(filling)
                .map(|splits| ceil_div(steps, ceil_div(steps, splits.min(max_splits).max(min_splits))));
            costed.extend(counts.map(|splits| (cost(splits), (kernel.clone(), splits))));
        }
        let schedule = |(kernel, splits)| Matmul { kernel, split_k: self.split_k(problem, splits) };
        cheapest(costed, |(kernel, splits)| (kind(kernel), *splits > 1)).into_iter().map(schedule).collect()
    }

    fn split_k(&self, problem: &Problem, splits: i64) -> Option<SplitK> {
        let splits = match problem.k.as_constant() {
            None if self.target.quirks.max_loop_iterations.is_some() => problem.k.ceil_div(MAX_SPLIT_LENGTH).maximum(1),
            _ => Dim::from(splits),
        };
        let results = problem.results();
        let vector = Self::vector_width(problem.fused, &results, problem.fused.group.cost()).min(VECTOR_WIDTH);
        let sum = self.map_of(&results, vector, typical(&(&results * &splits * 4)));
        (splits != 1).then(|| SplitK {
            is_unrolled: splits.as_constant().is_some_and(|splits| splits <= 8),
            splits,
            sum,
        })
    }
}
