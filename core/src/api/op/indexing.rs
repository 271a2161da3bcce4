//! Ops that move elements to places that are computed.

use std::borrow::Borrow;

use super::{XlaOp, index, indices, sizes};
use crate::ir::{Dim, Indexing, Op};
use crate::{Result, XlaComputation};

fn indexing(window: Vec<usize>, collapsed: Vec<usize>, index_map: Vec<usize>, vector_axis: usize) -> Box<Indexing> {
    Box::new(Indexing {
        window_axes: window,
        collapsed_axes: collapsed,
        index_map,
        operand_batching_axes: Vec::new(),
        indices_batching_axes: Vec::new(),
        index_vector_axis: vector_axis,
        indices_are_sorted: false,
        unique_indices: false,
    })
}

impl XlaOp {
    /// A block of `slice_sizes`, at one scalar index for each axis. A block that would stick out is moved inside.
    pub fn dynamic_slice<B: Borrow<XlaOp>>(&self, start_indices: &[B], slice_sizes: &[i64]) -> Result<Self> {
        self.dynamic_slice_dyn(start_indices, &sizes(slice_sizes))
    }

    /// [`dynamic_slice`](Self::dynamic_slice) with sizes that may be named.
    pub fn dynamic_slice_dyn<B: Borrow<XlaOp>>(&self, start_indices: &[B], slice_sizes: &[Dim]) -> Result<Self> {
        let starts: Vec<_> = start_indices.iter().map(Borrow::borrow).collect();
        self.apply(Op::DynamicSlice { sizes: slice_sizes.to_vec() }, &starts)
    }

    /// This value with a block replaced by `update`, placed as in [`dynamic_slice`](Self::dynamic_slice).
    pub fn dynamic_update_slice<B: Borrow<XlaOp>>(&self, update: &XlaOp, start_indices: &[B]) -> Result<Self> {
        let others: Vec<_> = [update].into_iter().chain(start_indices.iter().map(Borrow::borrow)).collect();
        self.apply(Op::DynamicUpdateSlice, &others)
    }

    /// XLA's gather. Without `set_index_vector_dim`, the index vectors lie along axis 0.
    pub fn gather(
        &self,
        start_indices: &XlaOp,
        offset_dims: &[i64],
        collapsed_slice_dims: &[i64],
        start_index_map: &[i64],
        set_index_vector_dim: Option<i64>,
        slice_sizes: &[i64],
    ) -> Result<Self> {
        let indexing = indexing(
            indices(offset_dims)?,
            indices(collapsed_slice_dims)?,
            indices(start_index_map)?,
            index(set_index_vector_dim.unwrap_or(0))?,
        );
        self.apply(Op::Gather { indexing, slice_sizes: sizes(slice_sizes) }, &[start_indices])
    }

    /// The slices at `indices` along `axis`, which the indices' axes replace. An index out of range is clamped.
    pub fn take(&self, indices: &XlaOp, axis: i64) -> Result<Self> {
        let (axis, added, mut slice_sizes) = (self.axis(axis)?, indices.rank()?, self.dims_dyn()?);
        slice_sizes[axis] = Dim::ONE;
        let window = (0..axis).chain(axis + added..slice_sizes.len() + added - 1).collect();
        self.apply(Op::Gather { indexing: indexing(window, vec![axis], vec![axis], added), slice_sizes }, &[indices])
    }

    /// XLA's scatter. `update_computation` takes the old element and the update, and gives the new element.
    #[allow(clippy::too_many_arguments)]
    pub fn scatter(
        &self,
        scatter_indices: &XlaOp,
        updates: &XlaOp,
        update_computation: &XlaComputation,
        update_window_dims: &[i64],
        inserted_window_dims: &[i64],
        scatter_dims_to_operand_dims: &[i64],
        index_vector_dim: i64,
    ) -> Result<Self> {
        let indexing = indexing(
            indices(update_window_dims)?,
            indices(inserted_window_dims)?,
            indices(scatter_dims_to_operand_dims)?,
            index(index_vector_dim)?,
        );
        let combiner = self.builder.import(update_computation)?;
        self.apply(Op::Scatter { indexing, combiner }, &[scatter_indices, updates])
    }
}
