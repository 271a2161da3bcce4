//! Batched matmuls, with their operands' views inside and an epilogue after. A convolution is an implicit GEMM.

mod gemv;
mod pack;
mod simd;
mod tiled;

use std::ops::Deref;

use vulkhlo_core::ir::{BinaryOp, Op, TensorType};
use vulkhlo_core::{Dim, Result};

use super::{map, tile};
use crate::codegen::{Context, Cursor, Emitter, Grid, Index, Stored, Values, for_each, store};
use crate::graph::LOOPING_COST;
use crate::schedule::{self, MatmulKernel, Problem, SplitK};
use crate::shader::{Ty, Val, math};

/// What each of the kernels needs.
struct Matmul<'a> {
    problem: &'a Problem<'a>,
    /// How many ways K is split.
    splits: Dim,
    /// Where the sums go if it is split: `[split, result...]`.
    partials: Option<Stored>,
}

impl<'a> Deref for Matmul<'a> {
    type Target = Problem<'a>;
    fn deref(&self) -> &Problem<'a> {
        self.problem
    }
}

pub fn emit(emitter: &mut Emitter, problem: &Problem, schedule: &schedule::Matmul) -> Result<()> {
    let splits = schedule.split_k.as_ref().map_or(Dim::ONE, |split| split.splits.clone());
    let partials = TensorType::new(problem.element, [splits.clone(), problem.results()]);
    let matmul = Matmul { problem, splits, partials: schedule.split_k.is_some().then(|| emitter.scratch(&partials)) };
    match &schedule.kernel {
        MatmulKernel::Tiled(tiled) => tiled::emit(emitter, &matmul, tiled)?,
        MatmulKernel::Gemv(gemv) => gemv::emit(emitter, &matmul, gemv)?,
        MatmulKernel::Simd(tile) => simd::emit(emitter, &matmul, tile)?,
    }
    schedule
        .split_k
        .iter()
        .zip(&matmul.partials)
        .try_for_each(|(split, sums)| matmul.add_partials(emitter, split, sums))
}

impl Matmul<'_> {
    /// `groups` are those of one batch and one split.
    fn grid(&self, groups: Dim, workgroup_size: u32, has_matrices: bool) -> Grid {
        let is_convolution = matches!(self.fused.graph[self.node].origin.op, Op::Convolution(_));
        let label = match (is_convolution, has_matrices) {
            (true, true) => "convolution on matrices",
            (true, false) => "convolution",
            (false, true) => "matmul on matrices",
            (false, false) => "matmul",
        };
        // A tile does several operations for each instruction that a simpler kernel is charged.
        let (flops, effort) = (self.flops(), Some(self.flops().ceil_div(4)));
        Grid { label, groups: &self.batch * &self.splits * groups, workgroup_size, flops, effort }
    }

    /// The first and the end of one split's share of `steps` along K.
    fn share<'k>(&self, cx: &Context<'k>, split: &Index, steps: &Dim) -> (Val<'k>, Val<'k>) {
        tile::share(cx, split, &self.splits, steps)
    }

    fn zero<'k>(&self, cx: &Context<'k>) -> Val<'k> {
        cx.k.zero(Ty::of(self.element))
    }

    /// The element of the result at these indices along M and N.
    fn place<'k>(&self, cx: &Context<'k>, batch: &Index, free: [&Cursor<'k>; 2]) -> Cursor<'k> {
        tile::place(cx, self.dims(), [&self.axes.batch, &self.axes.free[0], &self.axes.free[1]], batch, free)
    }

    /// Takes one split's sums at some [`place`](Self::place)s to the epilogue, or to memory if there are others.
    /// Twins, whose K is not split, have two sums at each place.
    fn store<'k>(&self, cx: &Context<'k>, split: &Index, places: &[Cursor<'k>], sums: &[Val<'k>]) {
        let Some(partials) = &self.partials else { return self.epilogue(cx, places, sums) };
        let places: Vec<_> = places.iter().map(|at| at.at(split * &partials.ty.dims[1] + &at.index)).collect();
        store(cx, partials, &places, sums);
    }

    fn epilogue<'k>(&self, cx: &Context<'k>, places: &[Cursor<'k>], sums: &[Val<'k>]) {
        let (nodes, sums) = (self.products(), sums.iter().map(|&sum| math::round_to(self.element, sum)));
        let known: Vec<_> = nodes.iter().copied().cycle().zip(sums).collect();
        self.fused.write(cx, false, places, &known.chunks(nodes.len()).collect::<Vec<_>>());
    }

    fn add<'k>(&self, cx: &Context<'k>, a: Val<'k>, b: Val<'k>) -> Val<'k> {
        cx.apply(&Op::Binary(BinaryOp::Add), &[self.element; 2], self.element, &[a, b])
    }

    fn add_partials(&self, emitter: &mut Emitter, split_k: &SplitK, partials: &Stored) -> Result<()> {
        let few = self.splits.as_constant().filter(|_| split_k.is_unrolled);
        let cost =
            self.splits.as_constant().map_or(LOOPING_COST, |splits| self.fused.group.cost() + 4 * splits as usize);
        emitter.schedule = split_k.sum.to_string();
        map::walk(emitter, "split-K sum", &split_k.sum, cost, |cx, places| {
            let sums: Vec<_> = places.iter().map(|_| cx.k.var(self.zero(cx))).collect();
            let add = |split: Index| {
                let values = Values::new(cx, self.fused, &[]).in_vectors_of(split_k.sum.columns.vector);
                for (at, sum) in places.iter().zip(&sums) {
                    let term = values.load(partials, &(&split * &partials.ty.dims[1] + &at.index), at.reach);
                    sum.set(self.add(cx, sum.get(), term));
                }
            };
            match few {
                Some(splits) => (0..splits).map(Index::from).for_each(add),
                None => for_each(cx, &self.splits, add),
            }
            self.epilogue(cx, places, &sums.iter().map(|sum| sum.get()).collect::<Vec<_>>());
        })
    }
}
