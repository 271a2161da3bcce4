//! A tile without matrix units. Each invocation keeps a rectangle of accumulators in its registers.
//!
//! Along each side, an invocation has a few vectors of neighbours. They alternate with other invocations', so that
//! reads of shared memory do not share a bank and stores are coalesced.

use std::collections::HashMap;

use super::{Accumulators, Sink, Tile, offset};
use crate::codegen::{Context, Index, for_each};
use crate::schedule::{Arithmetic, SharedTile};
use crate::shader::{Ty, Val, Var};

/// One invocation's share of a tile.
pub struct Registers<'a, 'k> {
    tile: &'a Tile<'a, 'k>,
    /// The invocation's place in the schedule's grid.
    position: [Index; 2],
    /// By row, then by column.
    sums: Vec<Vec<Var<'k>>>,
}

/// Runs `body` on each row of a tile of accumulators. It is a loop, so that there is one row's code of the epilogue;
/// each iteration moves the next row to the top.
pub fn each_row<'k>(cx: &Context<'k>, sums: &[Vec<Var<'k>>], body: impl FnOnce(&Index, &[Val<'k>])) {
    for_each(cx, &sums.len().into(), |row| {
        body(&row, &sums[0].iter().map(|sum| sum.get()).collect::<Vec<_>>());
        for (upper, lower) in sums.iter().zip(&sums[1..]) {
            upper.iter().zip(lower).for_each(|(upper, lower)| upper.set(lower.get()));
        }
    });
}

/// `sum + a * b`. Narrow integers may overflow their type, until the epilogue wraps them.
pub fn multiply_add<'k>(a: Val<'k>, b: Val<'k>, sum: Val<'k>) -> Val<'k> {
    match sum.ty() {
        Ty::Bool => sum | (a & b),
        Ty::F32 | Ty::F64 => a.mul_add(b, sum),
        _ => sum + a * b,
    }
}

impl<'a, 'k> Registers<'a, 'k> {
    pub fn new(tile: &'a Tile<'a, 'k>) -> Self {
        let (cx, schedule) = (tile.cx, tile.schedule);
        let [rows, columns] = [0, 1].map(|side| schedule.tile[side] / schedule.grid[side]);
        let sums =
            (0..rows).map(|_| (0..columns).map(|_| cx.k.var(cx.k.zero(Ty::of(tile.element)))).collect()).collect();
        Self { tile, position: cx.invocation_in(schedule.grid), sums }
    }

    /// Which of the tile's rows this invocation's `number` is.
    fn row(&self, number: &Index) -> Index {
        let width = self.tile.schedule.vector_width();
        let (vector, within) = self.tile.cx.indices.divide(number, &width.into());
        &self.in_tile(0, &vector) * width + &within
    }

    /// Which of the tile's vectors along a side this invocation's `number` is.
    fn in_tile(&self, side: usize, number: &Index) -> Index {
        number * self.tile.schedule.grid[side] + &self.position[side]
    }

    /// Adds the outer products of one vector's length of K. A vector is read where it is first needed.
    fn step(&self, stage: &Index, step: &Index) {
        let (schedule, width) = (self.tile.schedule, self.tile.schedule.vector_width());
        let mut vectors = HashMap::new();
        let mut element = |side: usize, number: u32, k: u32| -> Val<'k> {
            let (free, k) = ((self.in_tile(side, &(number / width).into()), number % width), (step.clone(), k));
            let ((group, line), (vector, within)) = if schedule.k_major[side] { (free, k) } else { (k, free) };
            let read = |(side, line, vector): &(_, _, _)| self.tile.read(self.tile.address(stage, *side, line, vector));
            vectors.entry((side, (&group * width).plus(line), vector)).or_insert_with_key(read)[within as usize]
        };
        // Where both operands are K-major, going row by row leaves only one side's vectors in registers.
        let mut order: Vec<_> = (0..width).flat_map(|k| (0..self.sums.len() as u32).map(move |row| (row, k))).collect();
        if schedule.k_major == [true; 2] {
            order.sort_unstable();
        }
        for (row, k) in order {
            for (column, sum) in (0..).zip(&self.sums[row as usize]) {
                let (a, b) = (element(0, row, k), element(1, column, k));
                sum.set(match schedule.arithmetic {
                    Arithmetic::Dots { operand } => sum.get().plus_dot(operand, a, b),
                    _ => multiply_add(a, b, sum.get()),
                });
            }
        }
    }
}

impl<'k> Accumulators<'k> for Registers<'_, 'k> {
    fn multiply(&self, stage: &Index, part: &Index) {
        let steps = self.tile.schedule.unroll / self.tile.schedule.vector_width();
        (0..steps).for_each(|step| self.step(stage, &(part * steps).plus(step)));
    }

    fn scale(&self, start: u32, layout: SharedTile) {
        let cx = self.tile.cx;
        for (row, sums) in self.sums.iter().enumerate() {
            let address = offset(cx, layout, &self.row(&row.into()), &Index::default()).plus(start);
            let factor = self.tile.read(cx.indices.value(&address))[0];
            sums.iter().for_each(|sum| sum.set(sum.get() * factor));
        }
    }

    fn spill(&self, start: u32, layout: SharedTile) {
        let (cx, width) = (self.tile.cx, self.tile.schedule.vector_width());
        for (row, sums) in self.sums.iter().enumerate() {
            for (number, sums) in sums.chunks(width as usize).enumerate() {
                let address = offset(cx, layout, &self.row(&row.into()), &self.in_tile(1, &number.into())).plus(start);
                let words: Vec<_> = sums.iter().map(|sum| sum.get().bitcast(Ty::U32)).collect();
                self.tile.shared.set(cx.indices.value(&address), cx.k.compose(&words));
            }
        }
    }

    fn drain(&self, _: u32, sink: Sink<'_, 'k>) {
        each_row(self.tile.cx, &self.sums, |row, sums| {
            for (number, sums) in sums.chunks(self.tile.schedule.vector_width() as usize).enumerate() {
                sink(&self.row(row), &self.in_tile(1, &number.into()), sums);
            }
        });
    }
}
