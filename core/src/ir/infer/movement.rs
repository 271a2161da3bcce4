//! Ops that move elements to places that are known beforehand.

use super::{Inference, check_axes, check_length, check_operand, dims_except, ensure};
use crate::ir::{Dim, PadAxis, Relation, SliceAxis, TensorType};
use crate::{Error, Result};

impl Inference<'_> {
    pub(super) fn broadcast(&self, dims: &[Dim], axes: &[usize]) -> Result<TensorType> {
        let [x] = self.tensors()?;
        check_length(axes.len(), x, "the broadcast dimensions")?;
        check_axes(axes, dims.len(), "the broadcast dimensions")?;
        let result = TensorType::new(x.element, dims);
        for (from, (size, &to)) in x.dims.iter().zip(axes).enumerate() {
            ensure!(*size == 1 || *size == dims[to], "axis {from} of {x} cannot become axis {to} of {result}");
        }
        Ok(result)
    }

    pub(super) fn reshape(&mut self, dims: &[Dim]) -> Result<TensorType> {
        let [x] = self.tensors()?;
        let result = TensorType::new(x.element, dims);
        result.check_limits()?;
        let message = || format!("{x} has {{0}} elements, but {result} has {{1}}");
        self.require(x.count() - result.count(), Relation::IsZero, message, [x.count(), result.count()])?;
        Ok(result)
    }

    pub(super) fn transpose(&self, permutation: &[usize]) -> Result<TensorType> {
        let [x] = self.tensors()?;
        check_length(permutation.len(), x, "the permutation's axes")?;
        check_axes(permutation, x.rank(), "the permutation")?;
        Ok(TensorType::new(x.element, permutation.iter().map(|&axis| &x.dims[axis])))
    }

    pub(super) fn reverse(&self, axes: &[usize]) -> Result<TensorType> {
        let [x] = self.tensors()?;
        check_axes(axes, x.rank(), "the reversed dimensions")?;
        Ok(x.clone())
    }

    pub(super) fn slice(&mut self, axes: &[SliceAxis]) -> Result<TensorType> {
        let [x] = self.tensors()?;
        check_length(axes.len(), x, "the slice's bounds")?;
        let mut dims = Vec::new();
        for (axis, (SliceAxis { start, limit, stride }, size)) in axes.iter().zip(&x.dims).enumerate() {
            self.at_least(start, 0, format_args!("the start on axis {axis}"))?;
            self.at_most(start, limit, format_args!("the start on axis {axis}"))?;
            self.at_most(limit, size, format_args!("the limit on axis {axis}"))?;
            self.at_least(stride, 1, format_args!("the stride on axis {axis}"))?;
            dims.push((limit - start).ceil_div(stride));
        }
        Ok(TensorType { element: x.element, dims })
    }

    pub(super) fn pad(&mut self, axes: &[PadAxis]) -> Result<TensorType> {
        let [x, value] = self.tensors()?;
        check_operand(value, &TensorType::scalar(x.element), "the padding value")?;
        check_length(axes.len(), x, "the paddings")?;
        let mut dims = Vec::new();
        for (axis, (PadAxis { low, high, interior }, size)) in axes.iter().zip(&x.dims).enumerate() {
            self.at_least(interior, 0, format_args!("the interior padding on axis {axis}"))?;
            dims.push(self.dilated(size, &(interior + 1))? + low + high);
        }
        Ok(TensorType { element: x.element, dims })
    }

    /// The extent of `size` elements that lie `step` apart.
    pub(super) fn dilated(&mut self, size: &Dim, step: &Dim) -> Result<Dim> {
        if *size == 0 || *step == 1 {
            return Ok(size.clone());
        }
        self.at_least(size, 1, "a symbolic size that is dilated")?;
        Ok((size - 1) * step + 1)
    }

    pub(super) fn concatenate(&self, axis: usize) -> Result<TensorType> {
        let parts = self.all_tensors()?;
        let first = *parts.first().ok_or_else(|| Error::invalid("it has no operands"))?;
        check_axes([&axis], first.rank(), "the concatenated dimension")?;
        let frame = |ty: &TensorType| (ty.element, ty.rank(), dims_except(&ty.dims, &[&[axis]]));
        for part in &parts {
            ensure!(frame(part) == frame(first), "{first} and {part} may differ only on axis {axis}");
        }
        let mut result = first.clone();
        result.dims[axis] = parts.iter().map(|part| &part.dims[axis]).sum();
        Ok(result)
    }
}
