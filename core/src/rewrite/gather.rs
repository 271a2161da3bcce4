//! Gathers of whole slices, which is the form that most rewrites need. An index that is out of range is moved inside.

use std::ops::Range;

use super::Val;
use crate::ir::{Dim, Indexing, Op};

impl Val<'_> {
    /// The slices at `indices` along an axis, whose place the axes of `indices` take.
    pub fn take(self, axis: usize, indices: Self) -> Self {
        self.take_each(0, axis, indices)
    }

    /// The same, where the first `batch` axes of both go together.
    pub fn take_each(self, batch: usize, axis: usize, indices: Self) -> Self {
        self.slices(batch, axis..axis + 1, indices, indices.rank())
    }

    /// The same for several axes, which the last axis of `indices` indexes.
    pub fn gather(self, batch: usize, axes: Range<usize>, indices: Self) -> Self {
        self.slices(batch, axes, indices, indices.rank().saturating_sub(1).max(batch))
    }

    fn slices(self, batch: usize, axes: Range<usize>, indices: Self, index_vector_axis: usize) -> Self {
        let after = axes.start + index_vector_axis.saturating_sub(batch);
        let indexing = Box::new(Indexing {
            window_axes: (batch..axes.start).chain(after..after + self.rank().saturating_sub(axes.end)).collect(),
            collapsed_axes: axes.clone().collect(),
            index_map: axes.clone().collect(),
            operand_batching_axes: (0..batch).collect(),
            indices_batching_axes: (0..batch).collect(),
            index_vector_axis,
            indices_are_sorted: false,
            unique_indices: false,
        });
        let size = |axis: usize| if axis < batch || axes.contains(&axis) { Dim::ONE } else { self.dim(axis) };
        self.graph.add(Op::Gather { indexing, slice_sizes: (0..self.rank()).map(size).collect() }, &[self, indices])
    }
}
