//! Uniform quantized types. The IR has none: a quantized tensor is its stored integers.

mod expand;

use std::ops::RangeInclusive;
use std::rc::Rc;

pub use self::expand::expand;
use super::tree::Ty;
use crate::interpreter::number::{Number, from_numbers};
use crate::ir::{Class, Element, Tensor, ensure};
use crate::{Result, expand::integer};

/// The attribute that [`expand`] gives each `uniform_quantize` and `uniform_dequantize`.
pub const QUANTIZATION: &str = "vulkhlo.quantization";

/// A stored integer `q` stands for `(q - zero_point) * scale`.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantization {
    pub storage: Element,
    /// What a number is clamped to when it is stored.
    pub range: RangeInclusive<i64>,
    /// The axis that has a scale and a zero point for each index. Without one they are scalars.
    pub axis: Option<usize>,
    /// Of the expressed type.
    pub scales: Tensor,
    /// Of a type that holds each difference from a stored integer. `None` if all are zero.
    pub zero_points: Option<Tensor>,
}

/// How [`expand`] wants stored integers read.
#[derive(Clone, Debug)]
pub enum Reading {
    /// As the numbers that they stand for.
    Numbers(Rc<Quantization>),
    /// Less their zero points, and still as integers.
    Centered(Rc<Quantization>),
    /// As sums of products of two centered tensors. The second's axis, if it has one, has become `axis`.
    Products { factors: [Rc<Quantization>; 2], axis: Option<usize> },
}

/// The fields of `!quant.uniform`, as they are written.
pub struct Fields {
    pub is_signed: bool,
    pub bits: u32,
    pub range: Option<RangeInclusive<i64>>,
    pub expressed: Ty,
    pub axis: Option<usize>,
    pub scales: Vec<f64>,
    pub zero_points: Vec<i64>,
}

impl Fields {
    pub fn ty(self) -> Result<Ty> {
        let Self { is_signed, bits, range, expressed, axis, scales, zero_points } = self;
        let storage = integer(if is_signed { Class::Signed } else { Class::Unsigned }, bits).filter(|_| bits <= 32);
        let (Some(storage), &Ty::Scalar(element @ (Element::F16 | Element::Bf16 | Element::F32 | Element::F64))) =
            (storage, &expressed)
        else {
            return Ok(Ty::Other(
                format!("!quant.uniform<{}{bits}:{expressed}>", if is_signed { 'i' } else { 'u' }).into(),
            ));
        };
        let whole = if is_signed { -(1 << (bits - 1))..=(1 << (bits - 1)) - 1 } else { 0..=(1 << bits) - 1 };
        let range = range.unwrap_or(whole.clone());
        let fits = !range.is_empty() && whole.contains(range.start()) && whole.contains(range.end());
        ensure!(fits, "{storage} cannot store the range from {} to {}", range.start(), range.end());
        ensure!(zero_points.iter().all(|zero| whole.contains(zero)), "a zero point does not fit {storage}");
        ensure!(scales.iter().all(|&scale| scale.is_finite() && scale > 0.0), "a scale must be finite and positive");
        ensure!(scales.len() == zero_points.len(), "there must be as many scales as zero points");

        let dims = Vec::from_iter(axis.map(|_| scales.len()));
        let difference = integer(Class::Signed, (2 * bits).max(8)).unwrap_or(Element::S64);
        let zeros = || from_numbers(difference, &dims, zero_points.iter().map(|&zero| Number::Int(zero.into())));
        let zero_points = zero_points.iter().any(|&zero| zero != 0).then(zeros).transpose()?;
        let scales = from_numbers(element, &dims, scales.into_iter().map(Number::Real))?;
        let quantization = Quantization { storage, range, axis, scales, zero_points };
        Ok(Ty::Quantized(Ty::Scalar(storage).into(), quantization.into()))
    }
}

impl Quantization {
    pub fn expressed(&self) -> Element {
        self.scales.element()
    }
}
