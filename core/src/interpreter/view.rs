//! Strided views of a tensor's elements, which all data movement is written with.

use super::number::{from_bits, load, store};
use crate::Result;
use crate::ir::Tensor;

/// Maps an index in `dims` to the offset `start + index · strides`. Arithmetic wraps, so a stride may be negative.
#[derive(Clone)]
pub(super) struct View {
    pub dims: Vec<usize>,
    pub strides: Vec<usize>,
    pub start: usize,
}

impl View {
    /// All of a dense, row-major tensor.
    pub fn dense(dims: &[usize]) -> Self {
        let strides = (0..dims.len()).map(|axis| count(&dims[axis + 1..])).collect();
        Self { dims: dims.to_vec(), strides, start: 0 }
    }

    /// Only the given axes, in their order; the others stay at index 0.
    pub fn axes(&self, axes: &[usize]) -> Self {
        Self { dims: pick(&self.dims, axes), strides: pick(&self.strides, axes), start: self.start }
    }

    /// All but the given axes.
    pub fn without(&self, axes: &[usize]) -> Self {
        self.axes(&other_axes(self.dims.len(), axes))
    }

    /// Narrows an axis to `size` elements that are `step` apart, from `first`.
    pub fn narrow(&mut self, axis: usize, first: usize, size: usize, step: isize) {
        self.start = self.start.wrapping_add(first.wrapping_mul(self.strides[axis]));
        self.strides[axis] = self.strides[axis].wrapping_mul(step as usize);
        self.dims[axis] = size;
    }

    pub fn count(&self) -> usize {
        count(&self.dims)
    }

    /// The offset of each element, in row-major order.
    pub fn offsets(&self) -> impl Iterator<Item = usize> {
        let (mut index, mut next) = (vec![0; self.dims.len()], self.start);
        (0..self.count()).map(move |_| {
            let offset = next;
            for axis in (0..index.len()).rev() {
                index[axis] += 1;
                next = next.wrapping_add(self.strides[axis]);
                if index[axis] < self.dims[axis] {
                    break;
                }
                index[axis] = 0;
                next = next.wrapping_sub(self.strides[axis].wrapping_mul(self.dims[axis]));
            }
            offset
        })
    }

    /// The index along `axis` of the element at `offset` of a dense view.
    pub fn coordinate(&self, offset: usize, axis: usize) -> usize {
        offset / self.strides[axis] % self.dims[axis]
    }

    /// A dense copy of the elements in view.
    pub fn read(&self, tensor: &Tensor) -> Result<Tensor> {
        from_bits(tensor.element(), &self.dims, self.offsets().map(|offset| load(tensor, offset)))
    }

    /// Overwrites the elements in view with all of `source`.
    pub fn write(&self, tensor: &mut Tensor, source: &Tensor) {
        store(tensor, self.offsets().enumerate().map(|(index, offset)| (offset, load(source, index))));
    }
}

/// The product of the sizes. Only a product that includes a zero can wrap on the way.
pub(super) fn count(dims: &[usize]) -> usize {
    dims.iter().fold(1, |count, &size| count.wrapping_mul(size))
}

pub(crate) fn pick<T: Clone>(values: &[T], axes: &[usize]) -> Vec<T> {
    axes.iter().map(|&axis| values[axis].clone()).collect()
}

/// The axes below `rank` that are not in `axes`, in order.
pub(crate) fn other_axes(rank: usize, axes: &[usize]) -> Vec<usize> {
    (0..rank).filter(|axis| !axes.contains(axis)).collect()
}
