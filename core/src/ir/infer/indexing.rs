//! Ops that move elements to or from places that other tensors give.

use super::{Inference, check_axes, check_length, check_operand, common_dims, dims_except, elements, ensure};
use crate::ir::{CompId, Dim, Indexing, TensorType, Type};
use crate::{Error, Result};

impl Inference<'_> {
    pub(super) fn dynamic_slice(&mut self, sizes: &[Dim]) -> Result<TensorType> {
        let operands = self.all_tensors()?;
        let [x, starts @ ..] = &operands[..] else { return Err(Error::invalid("it has no operands")) };
        check_starts(starts, x)?;
        self.window_fits(sizes, x, "the slice")?;
        Ok(TensorType::new(x.element, sizes))
    }

    pub(super) fn dynamic_update_slice(&mut self) -> Result<TensorType> {
        let operands = self.all_tensors()?;
        let [x, update, starts @ ..] = &operands[..] else { return Err(Error::invalid("it has too few operands")) };
        check_starts(starts, x)?;
        check_operand(update, &update.with_element(x.element), "the update")?;
        self.window_fits(&update.dims, x, "the update")?;
        Ok((*x).clone())
    }

    pub(super) fn gather(&mut self, indexing: &Indexing, slice_sizes: &[Dim]) -> Result<TensorType> {
        let [x, indices] = self.tensors()?;
        let batch = batch_dims(indexing, x, indices)?;
        self.window_fits(slice_sizes, x, "the slice")?;
        for &axis in indexing.collapsed_axes.iter().chain(&indexing.operand_batching_axes) {
            self.at_most(&slice_sizes[axis], 1, format_args!("the slice's size on the collapsed axis {axis}"))?;
        }
        let window = dims_except(slice_sizes, &[&indexing.collapsed_axes, &indexing.operand_batching_axes]);
        let mut dims = batch;
        for (&axis, size) in indexing.window_axes.iter().zip(window) {
            dims.insert(axis, size);
        }
        Ok(TensorType { element: x.element, dims })
    }

    pub(super) fn scatter(&mut self, indexing: &Indexing, combiner: CompId) -> Result<Type> {
        let operands = self.all_tensors()?;
        let count = operands.len();
        ensure!(count >= 3 && count % 2 == 1, "it takes tensors, indices and as many updates, not {count} operands");
        let (targets, indices, updates) = (&operands[..count / 2], operands[count / 2], &operands[count / 2 + 1..]);
        let (target_dims, update_dims) = (common_dims(targets)?, common_dims(updates)?);
        for (target, update) in targets.iter().zip(updates) {
            check_operand(update, &update.with_element(target.element), "the update")?;
        }
        let batch = batch_dims(indexing, targets[0], indices)?;
        check_length(batch.len() + indexing.window_axes.len(), updates[0], "the batch and window dimensions")?;
        let matches = dims_except(update_dims, &[&indexing.window_axes]) == batch;
        ensure!(matches, "the updates {} do not match the indices {indices}", updates[0]);
        let bounds = dims_except(target_dims, &[&indexing.collapsed_axes, &indexing.operand_batching_axes]);
        for (&axis, bound) in indexing.window_axes.iter().zip(bounds) {
            self.at_most(&update_dims[axis], bound, format_args!("the updates' size on axis {axis}"))?;
        }
        let elements = elements(targets);
        self.scalar_function(combiner, &elements.repeat(2), &elements)?;
        Ok(Type::one_or_tuple(targets.iter().copied().cloned()))
    }

    fn window_fits(&mut self, sizes: &[Dim], x: &TensorType, what: &str) -> Result<()> {
        check_length(sizes.len(), x, &format!("the sizes of {what}"))?;
        for (axis, (size, bound)) in sizes.iter().zip(&x.dims).enumerate() {
            self.at_least(size, 0, format_args!("the size of {what} on axis {axis}"))?;
            self.at_most(size, bound, format_args!("the size of {what} on axis {axis}"))?;
        }
        Ok(())
    }
}

fn check_starts(starts: &[&TensorType], x: &TensorType) -> Result<()> {
    check_length(starts.len(), x, "the start indices")?;
    for start in starts {
        ensure!(start.rank() == 0 && start.element.is_integer(), "a start must be an integer scalar, not {start}");
        check_operand(start, starts[0], "each start")?;
    }
    Ok(())
}

/// Checks what gather and scatter have in common, and gives the sizes of the axes that count the indices.
fn batch_dims(indexing: &Indexing, x: &TensorType, indices: &TensorType) -> Result<Vec<Dim>> {
    let Indexing { window_axes, collapsed_axes, index_map, operand_batching_axes, indices_batching_axes, .. } =
        indexing;
    let vector_axis = indexing.index_vector_axis;
    ensure!(indices.element.is_integer(), "the indices must be integers, but are {indices}");
    ensure!(vector_axis <= indices.rank(), "the index vector dimension {vector_axis} is out of range for {indices}");
    let length = indices.dims.get(vector_axis).unwrap_or(&Dim::ONE).clone();
    ensure!(length == index_map.len() as i64, "an index has {length} parts, but its map has {}", index_map.len());

    check_axes(index_map.iter().chain(operand_batching_axes), x.rank(), "the indexed and batching dimensions")?;
    check_axes(collapsed_axes.iter().chain(operand_batching_axes), x.rank(), "the collapsed and batching dimensions")?;
    check_axes(indices_batching_axes, indices.rank(), "the batching dimensions of the indices")?;
    ensure!(!indices_batching_axes.contains(&vector_axis), "the index vector dimension is a batching dimension");
    let operand_batch = operand_batching_axes.iter().map(|&axis| &x.dims[axis]);
    let same_batch = operand_batch.eq(indices_batching_axes.iter().map(|&axis| &indices.dims[axis]));
    ensure!(same_batch, "the batching dimensions of {x} and {indices} differ");

    let batch = dims_except(&indices.dims, &[&[vector_axis]]);
    let named = window_axes.len() + collapsed_axes.len() + operand_batching_axes.len();
    check_length(named, x, "the window, collapsed and batching dimensions")?;
    check_axes(window_axes, batch.len() + window_axes.len(), "the window dimensions")?;
    ensure!(window_axes.is_sorted(), "the window dimensions {window_axes:?} must be sorted");
    Ok(batch)
}
