//! Dot products and convolutions.

use super::{Inference, check_axes, check_length, dims_except, ensure};
use crate::Result;
use crate::ir::{ConvAxes, Convolution, Dim, Dot, Element, Relation, TensorType};

impl Inference<'_> {
    pub(super) fn dot(&self, dot: &Dot) -> Result<TensorType> {
        let Dot { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting, element } = dot;
        let [lhs, rhs] = self.factors(*element)?;
        check_axes(lhs_batch.iter().chain(lhs_contracting), lhs.rank(), "the left operand's dimensions")?;
        check_axes(rhs_batch.iter().chain(rhs_contracting), rhs.rank(), "the right operand's dimensions")?;
        let sizes =
            |ty: &TensorType, axes: &[usize]| axes.iter().map(|&axis| ty.dims[axis].clone()).collect::<Vec<_>>();
        for (left, right, what) in [(lhs_batch, rhs_batch, "batch"), (lhs_contracting, rhs_contracting, "contracting")]
        {
            let (left, right) = (sizes(lhs, left), sizes(rhs, right));
            ensure!(left == right, "the {what} sizes of {lhs} and {rhs} differ: {left:?} and {right:?}");
        }
        let lhs_free = dims_except(&lhs.dims, &[lhs_batch, lhs_contracting]);
        let rhs_free = dims_except(&rhs.dims, &[rhs_batch, rhs_contracting]);
        Ok(TensorType { element: *element, dims: [sizes(lhs, lhs_batch), lhs_free, rhs_free].concat() })
    }

    pub(super) fn convolution(&mut self, convolution: &Convolution) -> Result<TensorType> {
        let Convolution { input, kernel, output, window, feature_groups, batch_groups, element } = convolution;
        let [x, weights] = self.factors(*element)?;
        check_length(window.len() + 2, x, "the window's dimensions with batch and feature")?;
        ensure!(x.rank() == weights.rank(), "{x} and the kernel {weights} differ in rank");
        for (ConvAxes { batch, feature, spatial }, what) in [(input, "input"), (kernel, "kernel"), (output, "output")] {
            check_length(spatial.len() + 2, x, &format!("the {what}'s dimension labels"))?;
            check_axes([batch, feature].into_iter().chain(spatial), x.rank(), &format!("the {what}'s labels"))?;
        }
        let one_kind = (*feature_groups).min(*batch_groups) == 1;
        ensure!(
            one_kind,
            "the group counts must be positive, and one of them 1, not {feature_groups} and {batch_groups}"
        );
        let (features, per_group) = (&x.dims[input.feature], &weights.dims[kernel.feature]);
        let matches = *features == per_group * *feature_groups;
        ensure!(matches, "{x} has {features} features, but the kernel takes {feature_groups} groups of {per_group}");
        let output_features = &weights.dims[kernel.batch];
        self.share(output_features, *feature_groups.max(batch_groups), "the output features")?;

        let mut dims = vec![Dim::ZERO; x.rank()];
        dims[output.batch] = self.share(&x.dims[input.batch], *batch_groups, "the batch")?;
        dims[output.feature] = output_features.clone();
        for (axis, window) in window.iter().enumerate() {
            let size = &weights.dims[kernel.spatial[axis]];
            ensure!(*size == window.size, "the window's size is {}, but the kernel's is {size}", window.size);
            dims[output.spatial[axis]] = self.window_count(&x.dims[input.spatial[axis]], window)?;
        }
        Ok(TensorType { element: *element, dims })
    }

    /// One of `parts` equal shares of `size`.
    pub(super) fn share(&mut self, size: &Dim, parts: usize, what: &str) -> Result<Dim> {
        let message = || format!("{what}, of size {{0}}, cannot be split into {{1}} equal parts");
        self.require(size.modulo(parts), Relation::IsZero, message, [size.clone(), parts.into()])?;
        Ok(size.floor_div(parts))
    }
}

impl<'a> Inference<'a> {
    fn factors(&self, result: Element) -> Result<[&'a TensorType; 2]> {
        let [lhs, rhs] = self.tensors()?;
        let complex = lhs.element.is_complex() || rhs.element.is_complex();
        let logical = lhs.element == Element::Pred && rhs.element == Element::Pred;
        let holds = (result.is_complex() || !complex) && (result != Element::Pred || logical);
        ensure!(holds, "the product of {lhs} and {rhs} cannot be {result}");
        Ok([lhs, rhs])
    }
}
