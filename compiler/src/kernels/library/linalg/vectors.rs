//! Triangular solves for a few right-hand sides, which are too few for the invocations to lie along.
//!
//! They lie along the rows of the triangle instead. One workgroup solves a large block of one right-hand side, a few rows
//! at a time, and many then take that block from the other rows.

use vulkhlo_core::Result;

use super::blocks::{Block, Span, Triangle};
use super::{Matrix, Stack};
use crate::codegen::{Emitter, workgroup};
use crate::kernels::library::tasks::{Vars, each_workgroup, touching};
use crate::schedule::MatrixBlocks;
use crate::shader::{Ty, Val};

/// One right-hand side, in a kernel.
#[derive(Clone, Copy)]
struct System<'a, 'k> {
    a: Matrix<'a, 'k>,
    x: Matrix<'a, 'k>,
    column: Val<'k>,
}

impl Triangle<'_> {
    /// Solves a block of each column of `x`, and takes it from the rows of `rest`.
    pub fn solve_vectors(&self, emitter: &mut Emitter, block: &Block, x: &Stack, rest: &Span) -> Result<()> {
        let MatrixBlocks { row_lanes: lanes, rows_at_once: at_once, .. } = MatrixBlocks::of(emitter.target);
        let parts = [self.of.part(block.width * block.width / 2), x.part(&x.columns * block.width)];
        touching(emitter, &parts, |emitter| {
            each_workgroup(emitter, "vector solve", &[x.count.clone(), x.columns.clone()], lanes, |cx, place| {
                let system = System { a: self.of.matrix(cx, place[0]), x: x.matrix(cx, place[0]), column: place[1] };
                cx.k.for_range(0, block.width, at_once, |done| self.solve_rows(system, block, done, at_once));
            })
        })?;
        let parts = [self.of.part(rest.length() * block.width), x.part(rest.length() * &x.columns)];
        touching(emitter, &parts, |emitter| {
            let grid = [x.count.clone(), rest.length().ceil_div(at_once), x.columns.clone()];
            each_workgroup(emitter, "vector update", &grid, lanes, |cx, place| {
                let system = System { a: self.of.matrix(cx, place[0]), x: x.matrix(cx, place[0]), column: place[2] };
                let (k, start) = (cx.k, cx.k.dim(&block.start));
                let (top, bottom) = (k.dim(&rest.start) + place[1] * at_once, k.dim(&rest.end));
                let rows: Vec<_> = (0..at_once).map(|row| (top + row).min(bottom - 1)).collect();
                system.store(&rows, &system.residuals(&rows, [start, start + block.width]), bottom - top);
            })
        })
    }

    /// Solves the rows of a block that come after the first `done`, from its top or its bottom.
    fn solve_rows<'k>(&self, system: System<'_, 'k>, block: &Block, done: Val<'k>, count: u32) {
        let (k, a) = (system.a.cx.k, system.a);
        let (start, end) = (k.dim(&block.start), k.dim(&block.end()));
        let places = (0..count).map(|step| (done + step).min(block.width - 1));
        let rows: Vec<_> = places.map(|place| if self.lower { start + place } else { end - 1 - place }).collect();
        let mut values = system.residuals(&rows, if self.lower { [start, start + done] } else { [end - done, end] });
        let factor = |row: usize, column: usize| a.uniform([rows[row], rows[column]], [0, 0]);
        for step in 0..rows.len() {
            for earlier in 0..step {
                values[step] = values[earlier].mul_add(-factor(step, earlier), values[step]);
            }
            if !self.unit_diagonal {
                values[step] = a.divide(values[step], factor(step, step));
            }
        }
        system.store(&rows, &values, k.u32(block.width) - done);
        k.barrier();
    }
}

impl<'k> System<'_, 'k> {
    /// For some rows, the right-hand side less what a range of solved rows accounts for. Every invocation gets them all.
    fn residuals(self, rows: &[Val<'k>], [start, end]: [Val<'k>; 2]) -> Vec<Val<'k>> {
        let (k, ty) = (self.a.cx.k, Ty::of(self.x.stored.ty.element));
        let sums = Vars::new(&vec![k.zero(ty); rows.len()]);
        k.for_range(start, end, k.workgroup_size(), |first| {
            let own = first + k.local_id();
            let solved = self.x.get([own.min(end - 1), self.column]);
            let add = |(&row, sum)| own.lt(end).select(self.a.lanes([row, first], 0).mul_add(solved, sum), sum);
            sums.set(&rows.iter().zip(sums.get()).map(add).collect::<Vec<_>>());
        });
        let totals = workgroup::reduce(k, sums.get(), None, &|a, b| a.iter().zip(b).map(|(&a, &b)| a + b).collect());
        rows.iter().zip(totals).map(|(&row, total)| self.x.get([row, self.column]) - total).collect()
    }

    /// Writes the values of the first `count` of these rows, one from each invocation.
    fn store(self, rows: &[Val<'k>], values: &[Val<'k>], count: Val<'k>) {
        let (k, me) = (self.a.cx.k, self.a.cx.k.local_id());
        let own = |all: &[Val<'k>]| (0u32..).zip(all).fold(all[0], |own, (lane, &it)| me.equals(lane).select(it, own));
        k.barrier();
        k.when(me.lt(count.min(rows.len() as u32)), || self.x.set([own(rows), self.column], own(values)));
    }
}
