//! Gather and scatter.

use super::Machine;
use super::function::Function;
use super::movement::check_fits;
use super::number::{load, number, store};
use super::view::{View, other_axes};
use crate::Result;
use crate::ir::{Indexing, Tensor};

/// The windows that a gather reads or a scatter writes.
struct Windows<'a> {
    indexing: &'a Indexing,
    indices: &'a Tensor,
    /// The first window of the operand, and of the result or the updates.
    in_operand: View,
    in_data: View,
    /// Where each window starts in the result or the updates.
    data_starts: View,
}

impl<'a> Windows<'a> {
    fn new(indexing: &'a Indexing, indices: &'a Tensor, operand_dims: &[usize], data_dims: &[usize]) -> Self {
        let data = View::dense(data_dims);
        let (in_data, data_starts) = (data.axes(&indexing.window_axes), data.without(&indexing.window_axes));
        let dropped = [&indexing.collapsed_axes[..], &indexing.operand_batching_axes].concat();
        let mut in_operand = View { dims: vec![1; operand_dims.len()], ..View::dense(operand_dims) };
        for (axis, &size) in other_axes(operand_dims.len(), &dropped).into_iter().zip(&in_data.dims) {
            in_operand.dims[axis] = size;
        }
        Self { indexing, indices, in_operand, in_data, data_starts }
    }

    /// For each window, the index in the operand that it asks to start at, and its offset in the data.
    fn for_each(&self, mut visit: impl FnMut(&[i128], usize) -> Result<()>) -> Result<()> {
        let Indexing { index_map, operand_batching_axes, indices_batching_axes, index_vector_axis, .. } = self.indexing;
        let indices = View::dense(self.indices.dims());
        let step = indices.strides.get(*index_vector_axis).copied().unwrap_or(0);
        let vectors = indices.without(&[*index_vector_axis]);
        let positions = View::dense(&vectors.dims);
        let mut start = vec![0; self.in_operand.dims.len()];
        for (position, (vector, in_data)) in vectors.offsets().zip(self.data_starts.offsets()).enumerate() {
            for (component, &axis) in index_map.iter().enumerate() {
                start[axis] = number(self.indices, vector + component * step).int();
            }
            for (&axis, &from) in operand_batching_axes.iter().zip(indices_batching_axes) {
                start[axis] = positions.coordinate(position, from - usize::from(from > *index_vector_axis)) as i128;
            }
            visit(&start, in_data)?;
        }
        Ok(())
    }

    /// The offsets of a window's elements, in the operand and in the data.
    fn elements(&self, start: impl Iterator<Item = i128>, in_data: usize) -> impl Iterator<Item = (usize, usize)> {
        let in_operand: usize =
            start.zip(&self.in_operand.strides).map(|(index, stride)| index as usize * stride).sum();
        self.in_operand.offsets().zip(self.in_data.offsets()).map(move |(a, b)| (in_operand + a, in_data + b))
    }

    /// The largest start along each axis.
    fn last_starts(&self, operand_dims: &[usize]) -> Vec<i128> {
        operand_dims.iter().zip(&self.in_operand.dims).map(|(&dim, &size)| dim as i128 - size as i128).collect()
    }
}

/// A window that sticks out is moved inside.
pub(super) fn gather(indexing: &Indexing, operand: &Tensor, indices: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let mut result = Tensor::zeros(operand.element(), dims.to_vec())?;
    if operand.count() == 0 {
        return Ok(result);
    }
    let windows = Windows::new(indexing, indices, operand.dims(), dims);
    check_fits(&windows.in_operand.dims, operand.dims())?;
    let last_starts = windows.last_starts(operand.dims());
    windows.for_each(|start, in_result| {
        let start = start.iter().zip(&last_starts).map(|(&index, &last)| index.clamp(0, last));
        store(&mut result, windows.elements(start, in_result).map(|(from, to)| (to, load(operand, from))));
        Ok(())
    })?;
    Ok(result)
}

/// A window that sticks out is skipped whole. Updates are applied in the order of their indices.
pub(super) fn scatter(
    machine: &mut Machine,
    indexing: &Indexing,
    mut combiner: Function,
    mut operands: Vec<Tensor>,
) -> Result<Vec<Tensor>> {
    let rest = operands.split_off(operands.len() / 2);
    let (indices, updates) = (&rest[0], &rest[1..]);
    if updates[0].count() == 0 {
        return Ok(operands);
    }
    let windows = Windows::new(indexing, indices, operands[0].dims(), updates[0].dims());
    let last_starts = windows.last_starts(operands[0].dims());
    let mut arguments = Vec::new();
    windows.for_each(|start, in_updates| {
        if start.iter().zip(&last_starts).any(|(index, &last)| !(0..=last).contains(index)) {
            return Ok(());
        }
        for (to, from) in windows.elements(start.iter().copied(), in_updates) {
            arguments.clear();
            arguments.extend(operands.iter().map(|operand| load(operand, to)));
            arguments.extend(updates.iter().map(|update| load(update, from)));
            for (operand, &bits) in operands.iter_mut().zip(combiner.call(machine, &arguments)?) {
                store(operand, [(to, bits)]);
            }
        }
        Ok(())
    })?;
    Ok(operands)
}
