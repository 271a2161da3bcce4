//! Batch normalization, in `f64`.

use super::number::{Number, from_numbers, number};
use super::view::View;
use crate::Result;
use crate::ir::{BatchNorm, Tensor};

/// An operand whose elements are grouped by feature.
pub(super) struct Features<'a> {
    operand: &'a Tensor,
    view: View,
    axis: usize,
    epsilon: f64,
}

fn at(tensor: &Tensor, index: usize) -> f64 {
    number(tensor, index).real()
}

impl<'a> Features<'a> {
    pub fn new(norm: BatchNorm, operand: &'a Tensor) -> Self {
        let epsilon = f32::from_bits(norm.epsilon_bits).into();
        Self { operand, view: View::dense(operand.dims()), axis: norm.feature_axis, epsilon }
    }

    pub fn inference(&self, [scale, offset, mean, variance]: [&Tensor; 4]) -> Result<Tensor> {
        self.normalize(scale, offset, |feature| (at(mean, feature), at(variance, feature)))
    }

    pub fn training(&self, [scale, offset]: [&Tensor; 2]) -> Result<Vec<Tensor>> {
        let mean = self.sums(|i, _| at(self.operand, i) / self.group_size());
        let variance = self.sums(|i, feature| (at(self.operand, i) - mean[feature]).powi(2) / self.group_size());
        let output = self.normalize(scale, offset, |feature| (mean[feature], variance[feature]))?;
        Ok(vec![output, self.vector(&mean)?, self.vector(&variance)?])
    }

    /// The gradients of the operand, the scale and the offset.
    pub fn gradient(&self, [scale, mean, variance, gradient]: [&Tensor; 4]) -> Result<Vec<Tensor>> {
        let deviation = |feature| (at(variance, feature) + self.epsilon).sqrt();
        let normalized = |i, feature| (at(self.operand, i) - at(mean, feature)) / deviation(feature);
        let of_offset = self.sums(|i, _| at(gradient, i));
        let of_scale = self.sums(|i, feature| at(gradient, i) * normalized(i, feature));
        let of_operand = self.map(|i, feature| {
            let shared = (of_offset[feature] + normalized(i, feature) * of_scale[feature]) / self.group_size();
            at(scale, feature) / deviation(feature) * (at(gradient, i) - shared)
        })?;
        Ok(vec![of_operand, self.vector(&of_scale)?, self.vector(&of_offset)?])
    }

    fn normalize(&self, scale: &Tensor, offset: &Tensor, moments: impl Fn(usize) -> (f64, f64)) -> Result<Tensor> {
        self.map(|i, feature| {
            let (mean, variance) = moments(feature);
            (at(self.operand, i) - mean) / (variance + self.epsilon).sqrt() * at(scale, feature) + at(offset, feature)
        })
    }

    fn group_size(&self) -> f64 {
        self.view.without(&[self.axis]).count() as f64
    }

    /// For each feature, the sum of a function of an element's offset and feature.
    fn sums(&self, term: impl Fn(usize, usize) -> f64) -> Vec<f64> {
        let mut sums = vec![0.0; self.view.dims[self.axis]];
        for i in 0..self.operand.count() {
            let feature = self.view.coordinate(i, self.axis);
            sums[feature] += term(i, feature);
        }
        sums
    }

    fn map(&self, element: impl Fn(usize, usize) -> f64) -> Result<Tensor> {
        let elements = (0..).map(|i| Number::Real(element(i, self.view.coordinate(i, self.axis))));
        from_numbers(self.operand.element(), self.operand.dims(), elements)
    }

    fn vector(&self, values: &[f64]) -> Result<Tensor> {
        from_numbers(self.operand.element(), &[values.len()], values.iter().copied().map(Number::Real))
    }
}
