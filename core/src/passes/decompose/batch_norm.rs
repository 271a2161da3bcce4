//! Batch normalization.

use super::{Val, widen};
use crate::interpreter::other_axes;
use crate::ir::{BatchNorm, BinaryOp, Dim};

/// The operand, whose elements are grouped by feature.
struct Features<'g> {
    x: Val<'g>,
    norm: BatchNorm,
}

impl<'g> Features<'g> {
    fn spread(&self, vector: Val<'g>) -> Val<'g> {
        widen(vector).broadcast(&self.x.dims(), &[self.norm.feature_axis])
    }

    fn sum(&self, terms: Val<'g>) -> Val<'g> {
        terms.reduce(BinaryOp::Add, &other_axes(self.x.rank(), &[self.norm.feature_axis]))
    }

    fn group_size(&self) -> Dim {
        self.x.dims_with(self.norm.feature_axis, &[]).iter().product()
    }

    fn inverse_deviation(&self, variance: Val<'g>) -> Val<'g> {
        self.spread((widen(variance) + f64::from(f32::from_bits(self.norm.epsilon_bits))).rsqrt())
    }

    fn normalized(&self, mean: Val<'g>, variance: Val<'g>) -> Val<'g> {
        (self.x - self.spread(mean)) * self.inverse_deviation(variance)
    }
}

pub(super) fn inference<'g>(norm: BatchNorm, operands: &[Val<'g>]) -> Vec<Val<'g>> {
    let [x, scale, offset, mean, variance] = std::array::from_fn(|index| operands[index]);
    let features = Features { x: widen(x), norm };
    vec![features.normalized(mean, variance) * features.spread(scale) + features.spread(offset)]
}

pub(super) fn training<'g>(norm: BatchNorm, operands: &[Val<'g>]) -> Vec<Val<'g>> {
    let features = Features { x: widen(operands[0]), norm };
    let mean = features.sum(features.x) / &features.group_size();
    let centered = features.x - features.spread(mean);
    let moments = [mean, features.sum(centered * centered) / &features.group_size()];
    [&inference(norm, &[operands, &moments].concat())[..], &moments].concat()
}

/// The gradients of the operand, the scale and the offset.
pub(super) fn gradient<'g>(norm: BatchNorm, operands: &[Val<'g>]) -> Vec<Val<'g>> {
    let [x, scale, mean, variance, gradient] = std::array::from_fn(|index| widen(operands[index]));
    let features = Features { x, norm };
    let normalized = features.normalized(mean, variance);
    let (of_scale, of_offset) = (features.sum(gradient * normalized), features.sum(gradient));
    let mean_of = |sum: Val<'g>| features.spread(sum / &features.group_size());
    let shared = mean_of(of_offset) + normalized * mean_of(of_scale);
    vec![features.spread(scale) * features.inverse_deviation(variance) * (gradient - shared), of_scale, of_offset]
}
