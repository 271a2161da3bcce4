//! Which routine each float operation is.

use vulkhlo_core::ir::{BinaryOp, Element, UnaryOp};

use super::precision::Float;
use super::{arithmetic, coarse, exponential, logarithm, round_to, trigonometry};
use crate::shader::Val;

pub(super) fn unary(op: UnaryOp, element: Element, x: Val) -> Option<Val> {
    if let Some(unrounded) = coarse::serves(element, x).then(|| coarse::unary(op, x)).flatten() {
        return Some(round_to(element, unrounded));
    }
    let unrounded = match op {
        UnaryOp::IsFinite => return Some(x.is_finite()),
        UnaryOp::Real => return Some(x),
        UnaryOp::Imag => return Some(x.like(0.0)),
        UnaryOp::Clz | UnaryOp::Not | UnaryOp::Popcount => return None,
        UnaryOp::Abs => return Some((x.bits() ^ x.sign_bit()).float()),
        // Not every f8 type has a negative for each of its values.
        UnaryOp::Negate if element.bits() > 8 => return Some(-x),
        UnaryOp::Negate => -x,
        UnaryOp::Sign => x.abs().gt(0.0).select(x.like(1.0).times_sign_of(x), x),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::RoundEven => x.round_even(),
        UnaryOp::RoundAfz => {
            let whole = x.abs().floor();
            (x.abs() - whole).ge(0.5).select(whole + 1.0, whole).times_sign_of(x)
        }
        UnaryOp::Sqrt => arithmetic::sqrt(x),
        UnaryOp::Rsqrt => arithmetic::rsqrt(x),
        UnaryOp::Exp => exponential::exp(x),
        UnaryOp::Exp2 => exponential::exp2(x),
        UnaryOp::Expm1 => exponential::expm1(x),
        UnaryOp::Logistic => exponential::logistic(x),
        UnaryOp::Sinh => exponential::sinh(x),
        UnaryOp::Cosh => exponential::cosh(x),
        UnaryOp::Tanh => exponential::tanh(x),
        UnaryOp::Erf => exponential::erf(x),
        UnaryOp::Log => logarithm::log(x),
        UnaryOp::Log2 => logarithm::log2(x),
        UnaryOp::Log1p => logarithm::log1p(x),
        UnaryOp::Asinh => logarithm::asinh(x),
        UnaryOp::Acosh => logarithm::acosh(x),
        UnaryOp::Atanh => logarithm::atanh(x),
        UnaryOp::Cbrt => logarithm::cbrt(x),
        UnaryOp::Sin => trigonometry::sin(x),
        UnaryOp::Cos => trigonometry::cos(x),
        UnaryOp::Tan => trigonometry::tan(x),
        UnaryOp::Asin => trigonometry::asin(x),
        UnaryOp::Acos => trigonometry::acos(x),
    };
    Some(round_to(element, unrounded))
}

pub(super) fn binary<'k>(op: BinaryOp, element: Element, a: Val<'k>, b: Val<'k>) -> Option<Val<'k>> {
    let unrounded = match op {
        BinaryOp::Maximum => return Some(arithmetic::maximum(a, b)),
        BinaryOp::Minimum => return Some(arithmetic::minimum(a, b)),
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a * b,
        BinaryOp::Divide => arithmetic::divide(a, b),
        BinaryOp::Remainder => arithmetic::remainder(a, b),
        BinaryOp::Power => logarithm::pow(a, b),
        BinaryOp::Atan2 => trigonometry::atan2(a, b),
        _ => return None,
    };
    Some(round_to(element, unrounded))
}
