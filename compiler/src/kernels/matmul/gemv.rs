//! A matrix times a few rows. The matrix is read once, in the order of its memory, straight into registers.
//!
//! A workgroup takes some of its columns. Its invocations share those and K, and add their sums in shared memory. With a
//! twin, it takes the same columns of both matrices.

use vulkhlo_core::Result;

use super::Matmul;
use crate::codegen::{Context, Cursor, Emitter, Grid, Index, Values, for_each};
use crate::graph::NodeId;
use crate::kernels::reduce;
use crate::kernels::tile::{self, multiply_add};
use crate::schedule::Gemv;
use crate::shader::{Ty, Val, Var, scaled_dot};

/// The neighbours along K whose products are summed before a scale that they share is applied.
const SCALED_AT_ONCE: usize = 16;
/// The sums of other invocations that one iteration adds.
const ADDED_AT_ONCE: u32 = 8;

/// One invocation's share.
struct Columns<'a, 'k> {
    cx: &'a Context<'k>,
    matmul: &'a Matmul<'a>,
    schedule: &'a Gemv,
    batch: Index,
    split: Index,
    /// Which columns the workgroup has.
    block: Index,
    /// The invocation's place along N and along K.
    position: [Index; 2],
    /// By matrix, by row, then by column.
    sums: Vec<Vec<Vec<Var<'k>>>>,
}

pub fn emit(emitter: &mut Emitter, matmul: &Matmul, schedule: &Gemv) -> Result<()> {
    let Gemv { matrix, k_major, invocations: [across, along], vector: [width, _], .. } = *schedule;
    let (blocks, rows) = (matmul.mn[matrix].ceil_div(across * width), matmul.mn[1 - matrix].as_constant().unwrap_or(0));
    let effort = Some(matmul.flops() + &matmul.batch * &matmul.mn[matrix] * &matmul.k * matmul.fused.group.cost());
    let label = if matmul.fused.group.prologue.is_some() { "norm and gemv" } else { "gemv" };
    emitter.dispatch(Grid { label, effort, ..matmul.grid(blocks.clone(), across * along, false) }, |cx| {
        let [batch, split, block] = cx.place([&matmul.batch, &matmul.splits, &blocks]);
        let mut position = cx.invocation_in(if k_major { [across, along] } else { [along, across] });
        position.rotate_left(usize::from(!k_major));
        let zeros = |_| (0..rows).map(|_| (0..width).map(|_| cx.k.var(matmul.zero(cx))).collect()).collect();
        let sums = matmul.products().into_iter().map(zeros).collect();
        let columns = Columns { cx, matmul, schedule, batch, split, block, position, sums };
        columns.sum();
        columns.store();
    })
}

impl<'k> Columns<'_, 'k> {
    fn sum(&self) {
        let (cx, matmul) = (self.cx, self.matmul);
        let Gemv { matrix, k_major, invocations: [across, along], vector: [width, length], unroll, .. } =
            *self.schedule;
        let columns = Cursor::vector(cx, &(&self.block * across + &self.position[0]), width, &matmul.mn[matrix]);
        let steps = matmul.k.ceil_div(along * length * unroll);
        let (first, end) = matmul.share(cx, &self.split, &steps);
        let norms = reduce::prologue(cx, matmul.fused);
        cx.k.for_range(first, end, 1, |step| {
            let step = &cx.indices.uniform(step, steps.clone()) * unroll;
            let vector = |it: u32| Cursor::vector(cx, &(&step.plus(it) * along + &self.position[1]), length, &matmul.k);
            let values =
                |neighbours| Values::new(cx, matmul.fused, &[]).after_prologue(&norms).in_vectors_of(neighbours);
            let (of_matrix, of_rows) = (values(if k_major { length } else { width }), values(length));
            for ks in (0..unroll).map(vector) {
                for (node, sums) in matmul.products().into_iter().zip(&self.sums) {
                    ks.chunks(SCALED_AT_ONCE).for_each(|ks| self.add(node, sums, &columns, ks, [&of_matrix, &of_rows]));
                }
            }
        });
    }

    /// Adds one matrix's products at some neighbours along K.
    fn add(
        &self,
        node: NodeId,
        sums: &[Vec<Var<'k>>],
        columns: &[Cursor<'k>],
        ks: &[Cursor<'k>],
        [of_matrix, of_rows]: [&Values<'_, 'k>; 2],
    ) {
        let (cx, matmul, matrix) = (self.cx, self.matmul, self.schedule.matrix);
        let operands = &matmul.fused.graph[node].operands;
        let line = |values, operand: usize, free: &Cursor<'k>| -> Vec<_> {
            ks.iter().map(|k| tile::element(values, operands[operand], &self.batch, [free, k])).collect()
        };
        let masked = |line: &[Val<'k>]| Vec::from_iter(line.iter().zip(ks).map(|(&it, k)| k.valid.select(it, 0)));
        let dot = |a: &[Val<'k>], b: &[Val<'k>], sum: Val<'k>| match self.schedule.dots {
            Some(bytes) => (a.chunks(4).zip(b.chunks(4)))
                .fold(sum, |sum, (a, b)| sum.plus_dot(bytes, tile::bytes(a), tile::bytes(b))),
            None => a.iter().zip(b).fold(sum, |sum, (&a, &b)| multiply_add(a, b, sum)),
        };
        let may_scale = matmul.axes.decoded[matrix].is_some()
            && matmul.element.is_float()
            && ks.iter().all(|k| k.valid == ks[0].valid);
        let columns: Vec<_> = columns.iter().map(|column| line(of_matrix, matrix, column)).collect();
        for (row, sums) in sums.iter().enumerate() {
            let own = line(of_rows, 1 - matrix, &Cursor::inside(cx, row.into()));
            for (sum, factors) in sums.iter().zip(&columns) {
                sum.set(match may_scale {
                    true => ks[0].valid.select(scaled_dot(&own, factors, sum.get()), sum.get()),
                    false => dot(&masked(&own), &masked(factors), sum.get()),
                });
            }
        }
    }

    /// Each invocation along K writes a line of sums, and one invocation for each result adds a column of those.
    fn store(&self) {
        let (cx, k, matmul) = (self.cx, self.cx.k, self.matmul);
        let Gemv { matrix, invocations: [across, along], vector: [width, _], .. } = *self.schedule;
        let (rows, columns) = (self.sums[0].len() as u32, across * width);
        // The spare element makes neighbouring lines start in different banks.
        let (count, line) = (rows * columns, self.sums.len() as u32 * rows * columns + 1);
        let shared = k.shared(Ty::of(matmul.element), along * line);
        let own = &self.position[1] * line + &(&self.position[0] * width);
        for (row, sums) in (0..).zip(self.sums.iter().flatten()) {
            (0..)
                .zip(sums)
                .for_each(|(it, sum)| shared.set(cx.indices.value(&own.plus(row * columns + it)), sum.get()));
        }
        k.shared_barrier();

        for_each(cx, &count.div_ceil(across * along).into(), |round| {
            let (spare, result) =
                cx.indices.divide(&(&round * (across * along) + &cx.indices.invocation()), &count.into());
            k.when(cx.indices.value(&spare).equals(0), || {
                let (totals, at_once) =
                    (Vec::from_iter(self.sums.iter().map(|_| k.var(matmul.zero(cx)))), along.min(ADDED_AT_ONCE));
                for_each(cx, &(along / at_once).into(), |step| {
                    for (own, total) in (0..).map(|matrix: u32| result.plus(matrix * count)).zip(&totals) {
                        let term = |it| shared.get(cx.indices.value(&(&(&step * at_once).plus(it) * line + &own)));
                        total.set((0..at_once).map(term).fold(total.get(), |total, term| matmul.add(cx, total, term)));
                    }
                });
                let [row, column] = cx.unflatten(&result, [rows, columns]);
                let column =
                    Cursor::vector(cx, &(&self.block * columns + &column), 1, &matmul.mn[matrix]).swap_remove(0);
                let mut free = [&column, &Cursor::inside(cx, row)];
                free.rotate_left(matrix);
                let totals: Vec<_> = totals.iter().map(|total| total.get()).collect();
                matmul.store(cx, &self.split, &[matmul.place(cx, &self.batch, free)], &totals);
            });
        });
    }
}
