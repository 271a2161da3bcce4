//! LU with partial pivoting, as LAPACK's `getrf`.

use vulkhlo_core::ir::TensorType;
use vulkhlo_core::{Dim, Error, Result};

use super::blocks::{Block, Span, Triangle};
use super::{Matrix, Stack, constant, each_block, fold};
use crate::codegen::{Emitter, Stored, workgroup};
use crate::kernels::library::tasks::{Vars, each_task, each_workgroup, select_each, touching};
use crate::schedule::MatrixBlocks;
use crate::shader::{Ty, Val};

/// The rows that an invocation of a panel works on at once.
const VECTORS: u32 = 4;

struct Lu<'a> {
    a: Stack<'a>,
    /// The panel, transposed, so that its columns are contiguous.
    panel: Stack<'a>,
    pivots: &'a Stored,
    permutation: &'a Stored,
    /// The length of the diagonal.
    steps: u32,
}

/// The results are the packed factors, the pivots and the permutation.
pub fn emit(emitter: &mut Emitter, operand: &Stored, results: &[Stored]) -> Result<()> {
    emitter.copy(operand, &results[0]);
    let (a, pivots, permutation) = (Stack::new(&results[0])?, &results[1], &results[2]);
    each_task(emitter, "lu permutation", &[a.count.clone(), a.rows.into()], |cx, point| {
        cx.k.store(cx.slot(permutation), point[0] * a.rows + point[1], point[1].bitcast(Ty::I32));
    })?;
    let (steps, schedule) = (constant(&a.columns)?.min(a.rows), MatrixBlocks::of(emitter.target));
    let threads = schedule.panel_workgroup(a.rows);
    let fits = |&width: &u32| {
        let (rows, width) = (u64::from(a.rows.div_ceil(threads) + VECTORS), u64::from(width));
        let iterations = width * (rows * (width / 8 + 3) + (width + 4) * width.div_ceil(threads.into())) + 4 * rows;
        emitter.target.quirks.max_loop_iterations.is_none_or(|limit| iterations < limit.into())
    };
    let width = (1..=schedule.width.min(steps.max(1))).rev().find(fits).ok_or_else(|| {
        Error::unsupported(format!("this driver ends loops too soon for an LU decomposition of {} rows", a.rows))
            .help("use Mesa 26 or later")
    })?;
    let panel = emitter.scratch(&TensorType::new(operand.ty.element, [a.count.clone(), width.into(), a.rows.into()]));
    let lu = Lu { a: a.clone(), panel: Stack::new(&panel)?, pivots, permutation, steps };
    let lower = Triangle { of: &a, is_transposed: false, lower: true, unit_diagonal: true };
    each_block(emitter, steps, width, |emitter, block| {
        touching(emitter, &[a.part(a.rows * block.width)], |emitter| lu.factor_panel(emitter, block, threads))?;
        if a.columns != i64::from(block.width) {
            let rows = a.part(&a.columns * (2 * block.width));
            touching(emitter, &[rows], |emitter| lu.swap_and_solve(emitter, block, &lower))?;
        }
        lower.update(emitter, block, &a, [&Span::between(block.end(), a.rows), &Span::between(block.end(), &a.columns)])
    })
}

/// Exchanges the elements at two places.
fn swap<'k>(matrix: Matrix<'_, 'k>, [first, second]: [[Val<'k>; 2]; 2]) {
    let (a, b) = (matrix.get(first), matrix.get(second));
    matrix.set(first, b);
    matrix.set(second, a);
}

impl Lu<'_> {
    /// Crout's method, in which a step writes only its own column and row.
    fn factor_panel(&self, emitter: &mut Emitter, block: &Block, threads: u32) -> Result<()> {
        let rows = self.a.rows;
        let permutation = Stack { stored: self.permutation, count: Dim::ZERO, rows: 1, columns: rows.into() };
        each_workgroup(emitter, "lu panel", std::slice::from_ref(&self.a.count), threads, |cx, number| {
            let (k, me, start) = (cx.k, cx.k.local_id(), cx.k.dim(&block.start));
            let (a, panel) = (self.a.matrix(cx, number[0]), self.panel.matrix(cx, number[0]));
            a.transpose_to(panel, start, block.width);
            k.barrier();
            k.for_range(0, block.width, 1, |step| {
                let diagonal = start + step;
                let [pivot_row, pivot] = self.finish_column(panel, start, step);
                k.barrier();
                k.for_range(me, block.width, threads, |column| swap(panel, [[column, diagonal], [column, pivot_row]]));
                k.when(me.equals(0), || {
                    k.store(cx.slot(self.pivots), number[0] * self.steps + diagonal, pivot_row.bitcast(Ty::I32));
                    swap(permutation.matrix(cx, number[0]), [diagonal, pivot_row].map(|row| [k.u32(0), row]));
                });
                k.barrier();
                k.for_range(step + 1, block.width, threads, |first| {
                    k.when((first + me).lt(block.width), || {
                        let rest = fold(step, &[panel.down([first, diagonal], block.width)], |it, rest| {
                            let factor = -panel.uniform([it, diagonal], [0, 0]);
                            vec![panel.down([first, start + it], block.width).mul_add(factor, rest[0])]
                        });
                        panel.set([first + me, diagonal], rest[0]);
                    });
                });
                // As in LAPACK, a column with no pivot stays.
                let divisor = pivot.equals(0).select(pivot.like(1), pivot);
                k.for_range(diagonal + 1, rows, 2 * threads, |first| {
                    let scaled = [0, threads].map(|it| panel.divide(panel.lanes([step, first + it], 0), divisor));
                    panel.set_lanes([step, first], &scaled, k.u32(rows));
                });
                k.barrier();
            });
            a.transpose_from(panel, start, block.width);
        })
    }

    /// Takes the earlier columns of the panel from one of them. Gives the row and the value of its first largest element.
    fn finish_column<'k>(&self, panel: Matrix<'_, 'k>, start: Val<'k>, step: Val<'k>) -> [Val<'k>; 2] {
        let (k, ty) = (panel.cx.k, Ty::of(panel.stored.ty.element));
        // Magnitudes are compared by their bits, among which NaN is the largest.
        let better = |a: &[Val<'k>], b: &[Val<'k>]| {
            let [first, second] = [a, b].map(|it| it[1].bitcast(ty.unsigned()) << 1);
            select_each(first.gt(second) | first.equals(second) & a[0].lt(b[0]), a, b)
        };
        let none = [k.u32(u32::MAX), k.zero(ty)];
        let best = Vars::new(&none);
        k.for_range(start + step, self.a.rows, VECTORS * k.workgroup_size(), |first| {
            let firsts: Vec<_> = (0..VECTORS).map(|vector| first + vector * k.workgroup_size()).collect();
            let column: Vec<_> = firsts.iter().map(|&first| panel.lanes([step, first], 0)).collect();
            let rest = fold(step, &column, |earlier, rest| {
                let factor = -panel.uniform([step, start + earlier], [0, 0]);
                firsts
                    .iter()
                    .zip(rest)
                    .map(|(&first, rest)| panel.lanes([earlier, first], 0).mul_add(factor, rest))
                    .collect()
            });
            for (row, value) in firsts.iter().map(|&first| first + k.local_id()).zip(rest) {
                let exists = row.lt(self.a.rows);
                k.when(exists, || panel.set([step, row], value));
                best.set(&better(&best.get(), &select_each(exists, &[row, value], &none)));
            }
        });
        let best = workgroup::reduce(k, best.get(), None, &better);
        [best[0], best[1]]
    }

    /// Repeats the panel's exchanges in the other columns, and finds the rows of U to its right.
    fn swap_and_solve(&self, emitter: &mut Emitter, block: &Block, lower: &Triangle) -> Result<()> {
        let lanes = MatrixBlocks::of(emitter.target).lanes;
        let grid = [self.a.count.clone(), self.a.columns.ceil_div(lanes)];
        let pivots = Stack { stored: self.pivots, count: Dim::ZERO, rows: 1, columns: self.steps.into() };
        each_workgroup(emitter, "lu rows", &grid, lanes, |cx, place| {
            let (k, a, start) = (cx.k, self.a.matrix(cx, place[0]), cx.k.dim(&block.start));
            let (first, column) = (place[1] * lanes, place[1] * lanes + k.local_id());
            let is_right = column.ge(start + block.width) & column.lt(a.pitch);
            k.when(column.lt(start) | is_right, || {
                k.for_range(start, start + block.width, 1, |row| {
                    let pivot_row = pivots.matrix(cx, place[0]).uniform([k.u32(0), row], [0, 0]).bitcast(Ty::U32);
                    k.when(pivot_row.differs(row), || {
                        let [own, other] = [row, pivot_row].map(|row| a.lanes([row, first], 0));
                        a.set([row, column], other);
                        a.set([pivot_row, column], own);
                    });
                });
            });
            k.when(is_right, || lower.substitute(place[0], block, a, first));
        })
    }
}
