//! The steps that all blocked algorithms share: substitution within a block of rows, and the update of the others.

use vulkhlo_core::{Dim, Result};

use super::{Matrix, Stack};
use crate::codegen::Emitter;
use crate::kernels::library::tasks::{Vars, each_workgroup, touching};
use crate::schedule::MatrixBlocks;
use crate::shader::{Ty, Val};

/// Some rows, and the columns that cross them on the diagonal.
pub struct Block {
    pub start: Dim,
    pub width: u32,
}

impl Block {
    pub fn end(&self) -> Dim {
        &self.start + self.width
    }
}

/// Some rows or columns.
pub struct Span {
    pub start: Dim,
    pub end: Dim,
}

impl Span {
    pub fn between(start: impl Into<Dim>, end: impl Into<Dim>) -> Self {
        Self { start: start.into(), end: end.into() }
    }

    pub fn length(&self) -> Dim {
        &self.end - &self.start
    }
}

/// A triangular matrix.
pub struct Triangle<'a> {
    pub of: &'a Stack<'a>,
    /// Whether it is stored as its transpose. What it updates is then symmetric, and only the upper half is kept.
    pub is_transposed: bool,
    pub lower: bool,
    pub unit_diagonal: bool,
}

impl Triangle<'_> {
    /// See [`Matrix::uniform`].
    fn element<'k>(&self, a: Matrix<'_, 'k>, [row, column]: [Val<'k>; 2], [down, right]: [u32; 2]) -> Val<'k> {
        if self.is_transposed {
            a.uniform([column, row], [right, down])
        } else {
            a.uniform([row, column], [down, right])
        }
    }

    /// Divides a block of one column of `x` by the triangle's block, in registers: for each invocation, the column that is
    /// as many after `first` as its number.
    pub fn substitute<'k>(&self, number: Val<'k>, block: &Block, x: Matrix<'_, 'k>, first: Val<'k>) {
        let (a, start) = (self.of.matrix(x.cx, number), x.cx.k.dim(&block.start));
        let rows: Vec<_> =
            (0..block.width).map(|step| if self.lower { step } else { block.width - 1 - step }).collect();
        let mut values: Vec<_> = rows.iter().map(|&row| x.lanes([start, first], row)).collect();
        let factor = |row: usize, other: usize| self.element(a, [start, start], [rows[row], rows[other]]);
        // The triangle is read in the order of its memory. A driver joins neighbouring loads, and would spill them.
        for step in 0..rows.len() {
            for earlier in (0..step).filter(|_| !self.is_transposed) {
                values[step] = values[earlier].mul_add(-factor(step, earlier), values[step]);
            }
            if !self.unit_diagonal {
                values[step] = a.divide(values[step], factor(step, step));
            }
            for later in (step + 1..rows.len()).filter(|_| self.is_transposed) {
                values[later] = values[step].mul_add(-factor(later, step), values[later]);
            }
        }
        rows.iter().zip(values).for_each(|(&row, value)| x.set([start + row, first + x.cx.k.local_id()], value));
    }

    /// [`substitute`](Self::substitute) for each of some columns.
    pub fn solve(&self, emitter: &mut Emitter, block: &Block, x: &Stack, columns: &Span) -> Result<()> {
        let lanes = MatrixBlocks::of(emitter.target).lanes;
        let parts = [self.of.part(block.width * block.width), x.part(columns.length() * block.width)];
        touching(emitter, &parts, |emitter| {
            let grid = [x.count.clone(), columns.length().ceil_div(lanes)];
            each_workgroup(emitter, "substitution", &grid, lanes, |cx, place| {
                let (k, x) = (cx.k, x.matrix(cx, place[0]));
                let first = k.dim(&columns.start) + place[1] * lanes;
                k.when((first + k.local_id()).lt(k.dim(&columns.end)), || self.substitute(place[0], block, x, first));
            })
        })
    }

    /// Takes from some rows and columns of `x` what its rows in the block account for.
    pub fn update(&self, emitter: &mut Emitter, block: &Block, x: &Stack, [rows, columns]: [&Span; 2]) -> Result<()> {
        let MatrixBlocks { lanes, tile_rows, unroll, .. } = MatrixBlocks::of(emitter.target);
        let vectors = if columns.length().at_most(lanes) { 1 } else { 2 };
        let unroll = (1..=unroll).rev().find(|&steps| block.width.is_multiple_of(steps)).unwrap_or(1);
        let grid = [x.count.clone(), rows.length().ceil_div(tile_rows), columns.length().ceil_div(vectors * lanes)];
        let parts = [self.of.part(rows.length() * block.width), x.part(rows.length() * columns.length())];
        touching(emitter, &parts, |emitter| {
            each_workgroup(emitter, "trailing update", &grid, lanes, |cx, place| {
                let (k, a, x) = (cx.k, self.of.matrix(cx, place[0]), x.matrix(cx, place[0]));
                let [bottom, right] = [rows, columns].map(|span| k.dim(&span.end));
                let top = k.dim(&rows.start) + place[1] * tile_rows;
                let left = k.dim(&columns.start) + place[2] * (vectors * lanes);
                let cells =
                    || (0..tile_rows).flat_map(|row| (0..vectors).map(move |it| (top + row, left + it * lanes)));
                k.when(k.bool(!self.is_transposed) | top.lt(left + vectors * lanes), || {
                    let old: Vec<_> = cells().map(|(row, first)| x.lanes([row.min(bottom - 1), first], 0)).collect();
                    let sums = Vars::new(&vec![k.zero(Ty::of(x.stored.ty.element)); old.len()]);
                    k.for_range(0, block.width, unroll, |done| {
                        let (depth, mut totals) = (k.dim(&block.start) + done, sums.get());
                        for step in 0..unroll {
                            for (total, (row, first)) in totals.iter_mut().zip(cells()) {
                                let factor = self.element(a, [row.min(bottom - 1), depth], [0, step]);
                                *total = factor.mul_add(x.lanes([depth, first], step), *total);
                            }
                        }
                        sums.set(&totals);
                    });
                    let new: Vec<_> = old.into_iter().zip(sums.get()).map(|(old, sum)| old - sum).collect();
                    for (row, new) in (0u32..).zip(new.chunks(vectors as usize)) {
                        k.when((top + row).lt(bottom), || x.set_lanes([top + row, left], new, right));
                    }
                });
            })
        })
    }
}
