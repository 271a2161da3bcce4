//! A tile on a GPU's matrix units. Each subgroup keeps a rectangle of accumulator fragments.

use super::{Accumulators, Sink, Tile, offset};
use crate::codegen::{Index, for_each};
use crate::schedule::{SharedTile, Tiled};
use crate::shader::{MatrixMemory, Role, Ty, Val, Var};
use crate::target::MatrixShape;

/// One subgroup's share of a tile.
pub struct Fragments<'a, 'k> {
    tile: &'a Tile<'a, 'k>,
    shape: MatrixShape,
    /// The subgroup's place in the schedule's grid.
    position: [Index; 2],
    /// By row, then by column.
    sums: Vec<Vec<Var<'k>>>,
}

impl<'a, 'k> Fragments<'a, 'k> {
    /// Sums that start as zero here, if the tile is on matrices.
    pub fn new(tile: &'a Tile<'a, 'k>) -> Option<Self> {
        let shape = tile.schedule.shape()?;
        let (cx, Tiled { grid, tile: size, .. }) = (tile.cx, *tile.schedule);
        let subgroup = cx.indices.opaque(cx.k.subgroup_id(), (grid[0] * grid[1]).into(), false);
        let zeros = cx.k.filled_matrix(shape, cx.k.zero(Ty::of(shape.accumulator)));
        let row = |_| (0..size[1] / grid[1] / shape.n).map(|_| cx.k.var(zeros)).collect();
        let sums = (0..size[0] / grid[0] / shape.m).map(row).collect();
        Some(Self { tile, shape, position: cx.unflatten(&subgroup, grid), sums })
    }

    /// Which of the tile's fragments along a side this subgroup's `number` is.
    pub fn in_tile(&self, side: usize, number: &Index) -> Index {
        &self.position[side] * [self.sums.len(), self.sums[0].len()][side] + number
    }

    fn load(&self, stage: &Index, side: usize, number: usize, step: &Index) -> Val<'k> {
        let (layout, width) = (self.tile.schedule.shared_tile(side), self.tile.schedule.vector_width());
        let (free, k) =
            ((self.in_tile(side, &number.into()), [self.shape.m, self.shape.n][side]), (step.clone(), self.shape.k));
        let ((line, lines), (vector, length)) = if layout.k_major { (free, k) } else { (k, free) };
        let start = self.tile.address(stage, side, &(&line * lines), &(&vector * (length / width)));
        let (role, memory) =
            ([Role::A, Role::B][side], MatrixMemory { array: self.tile.shared, start, stride: layout.width + 1 });
        memory.load(self.shape, role, layout.k_major == (role == Role::B))
    }

    /// This subgroup's fragments of the rows' K tile, at one step along it.
    fn load_left(&self, stage: &Index, step: &Index) -> Vec<Val<'k>> {
        (0..self.sums.len()).map(|row| self.load(stage, 0, row, step)).collect()
    }

    fn add_products(&self, stage: &Index, step: &Index, left: &[Val<'k>]) {
        for column in 0..self.sums[0].len() {
            let right = self.load(stage, 1, column, step);
            for (row, &left) in self.sums.iter().zip(left) {
                row[column].set(self.tile.cx.k.matrix_mul_add(left, right, row[column].get()));
            }
        }
    }

    /// The left operand, by step and by row, where all of it is in the first stage.
    pub fn left(&self) -> Vec<Vec<Val<'k>>> {
        let steps = self.tile.extent(0, 2).ceil_div(self.shape.k).as_constant().unwrap_or(0);
        (0..steps).map(|step| self.load_left(&Index::default(), &step.into())).collect()
    }

    /// Another tile's accumulators, by row and by column, as this one's [`left`](Self::left).
    pub fn as_left(&self, sums: &[Vec<Val<'k>>]) -> Vec<Vec<Val<'k>>> {
        let step = |step: usize| sums.iter().map(|row| self.tile.cx.k.matrix_as_left(self.shape, row[step])).collect();
        (0..sums[0].len()).map(step).collect()
    }

    /// Adds the product of a [`left`](Self::left) operand and the columns' K tile in the first stage.
    pub fn multiply_left(&self, left: &[Vec<Val<'k>>]) {
        left.iter().enumerate().for_each(|(step, left)| self.add_products(&Index::default(), &step.into(), left));
    }

    /// The sums of one row of fragments.
    pub fn band(&self, row: usize) -> Vec<Val<'k>> {
        self.sums[row].iter().map(|sum| sum.get()).collect()
    }

    /// Multiplies each fragment of one row by a fragment of factors.
    pub fn scale_band(&self, row: usize, factors: Val<'k>) {
        self.sums[row].iter().for_each(|sum| sum.set(self.tile.cx.k.matrix_mul(sum.get(), factors)));
    }

    /// The first accumulator fragment of one of this subgroup's rows, in a tile in shared memory.
    pub fn first_of_band(&self, start: u32, layout: SharedTile, row: usize) -> MatrixMemory<'k> {
        self.memory(start, layout, &self.in_tile(0, &row.into()), &Index::default())
    }

    /// An accumulator fragment of a tile in shared memory, by its row and column among the fragments.
    fn memory(&self, start: u32, layout: SharedTile, row: &Index, column: &Index) -> MatrixMemory<'k> {
        let (cx, vectors) = (self.tile.cx, self.shape.n / self.tile.schedule.vector_words());
        let start = cx.indices.value(&offset(cx, layout, &(row * self.shape.m), &(column * vectors)).plus(start));
        MatrixMemory { array: self.tile.shared, start, stride: layout.width + 1 }
    }

    /// Hands over the accumulators that one pass has put in shared memory.
    fn drain_rows(&self, pass: &Index, width: u32, sink: Sink<'_, 'k>) {
        let (&Tile { cx, schedule, .. }, shape) = (self.tile, self.shape);
        let (layout, words, size) = (schedule.outgoing(shape), schedule.vector_words(), schedule.workgroup_size());
        // Where each reads two vectors, neighbours take two lines, which start in different banks.
        let (vectors, across) = (width / words, schedule.tile[1] / width);
        let (together, count) = (vectors.min(2), layout.lines * across);
        for_each(cx, &count.div_ceil(size).into(), |round| {
            let (spare, number) = cx.indices.divide(&(&round * size + &cx.indices.invocation()), &count.into());
            let [group, column, within] = cx.unflatten(&number, [layout.lines / together, across, together]);
            let line = &group * together + &within;
            cx.k.when(cx.indices.value(&spare).equals(0), || {
                let address = |vector| cx.indices.value(&offset(cx, layout, &line, &(&column * vectors).plus(vector)));
                let sums: Vec<_> = (0..vectors).flat_map(|vector| self.tile.read(address(vector))).collect();
                let (subgroup, row) = cx.indices.divide(&line, &shape.m.into());
                sink(&(&(&subgroup * self.sums.len() + pass) * shape.m + &row), &column, &sums);
            });
        });
    }
}

impl<'k> Accumulators<'k> for Fragments<'_, 'k> {
    fn multiply(&self, stage: &Index, part: &Index) {
        let steps = self.tile.schedule.unroll / self.shape.k;
        for step in (0..steps).map(|step| (part * steps).plus(step)) {
            self.add_products(stage, &step, &self.load_left(stage, &step));
        }
    }

    fn scale(&self, start: u32, layout: SharedTile) {
        for row in 0..self.sums.len() {
            self.scale_band(row, self.first_of_band(start, layout, row).load(self.shape, Role::Accumulator, false));
        }
    }

    fn spill(&self, start: u32, layout: SharedTile) {
        for (row, sums) in self.sums.iter().enumerate() {
            for (column, sum) in sums.iter().enumerate() {
                self.memory(start, layout, &self.in_tile(0, &row.into()), &self.in_tile(1, &column.into()))
                    .store(sum.get());
            }
        }
    }

    /// Which lane holds which accumulator is not known, and a lane's are too few neighbours for a wide store. So they
    /// pass through shared memory, one row of each subgroup's fragments at a time.
    fn drain(&self, width: u32, sink: Sink<'_, 'k>) {
        let (cx, layout) = (self.tile.cx, self.tile.schedule.outgoing(self.shape));
        for_each(cx, &self.sums.len().into(), |pass| {
            cx.k.shared_barrier();
            for (row, sums) in (0u32..).zip(&self.sums) {
                cx.k.when(cx.indices.value(&pass).equals(row), || {
                    for (column, sum) in sums.iter().enumerate() {
                        self.memory(0, layout, &self.position[0], &self.in_tile(1, &column.into())).store(sum.get());
                    }
                });
            }
            cx.k.shared_barrier();
            self.drain_rows(&pass, width, sink);
        });
    }
}
