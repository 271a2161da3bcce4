//! What each elementwise op does to one element. Floats are computed in `f64` and rounded once.

use std::cmp::Ordering;

use num_complex::Complex64;

use super::complex;
use super::number::{Bits, Number, mask, sign_extend};
use crate::ir::{BinaryOp, Direction, Element, Op, Specials, UnaryOp};

/// An op that works on each element alone, with its types.
#[derive(Clone, Copy)]
pub(super) struct Elementwise<'a> {
    op: &'a Op,
    /// The type of the first operand.
    operand: Element,
    result: Element,
}

impl<'a> Elementwise<'a> {
    pub fn new(op: &'a Op, operand: Element, result: Element) -> Option<Self> {
        let is_elementwise = match op {
            Op::BitcastConvert(_) => operand.bits() == result.bits(),
            Op::Unary(_) | Op::Binary(_) | Op::Compare { .. } | Op::Select | Op::Clamp | Op::Fma => true,
            Op::Convert(_) | Op::ReducePrecision { .. } => true,
            _ => false,
        };
        is_elementwise.then_some(Self { op, operand, result })
    }

    /// The result for up to three operands.
    pub fn apply(self, [a, b, c]: [Bits; 3]) -> Bits {
        let element = self.operand;
        let value = |bits| Number::decode(element, bits);
        let result = match *self.op {
            Op::Unary(op) => match value(a) {
                Number::Int(x) => Number::Int(int_unary(op, element, x)),
                Number::Real(x) => Number::Real(real_unary(op, x)),
                Number::Complex(z) => Number::Complex(complex::unary(op, z)),
            },
            Op::Binary(op) => binary(op, element, value(a), value(b)),
            Op::Compare { direction, total_order } => return compare(direction, total_order, element, a, b).into(),
            Op::Select => return if a != 0 { b } else { c },
            Op::Clamp => {
                binary(BinaryOp::Minimum, element, binary(BinaryOp::Maximum, element, value(a), value(b)), value(c))
            }
            Op::Fma => fma(element, value(a), value(b), value(c)),
            // XLA rounds to these by way of `f32`.
            Op::Convert(Element::F16 | Element::Bf16) if element.bits() >= 32 => {
                Number::decode(Element::F32, value(a).encode(Element::F32))
            }
            Op::Convert(to) if to != element => value(a),
            Op::ReducePrecision { exponent_bits, mantissa_bits } => {
                return reduce_precision(element, a, exponent_bits, mantissa_bits);
            }
            _ => return a,
        };
        result.encode(self.result)
    }
}

pub(super) fn binary(op: BinaryOp, element: Element, a: Number, b: Number) -> Number {
    match (a, b) {
        (Number::Int(a), Number::Int(b)) => Number::Int(int_binary(op, element, a, b)),
        (Number::Real(a), Number::Real(b)) if op == BinaryOp::Complex => Number::Complex(Complex64::new(a, b)),
        (Number::Real(a), Number::Real(b)) => Number::Real(real_binary(op, a, b)),
        _ => Number::Complex(complex::binary(op, a.complex(), b.complex())),
    }
}

fn int_unary(op: UnaryOp, element: Element, x: i128) -> i128 {
    let bits = x as Bits & mask(element.bits());
    match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Clz => (bits.leading_zeros() + element.bits() - 128).into(),
        UnaryOp::Negate => -x,
        UnaryOp::Not if element == Element::Pred => x ^ 1,
        UnaryOp::Not => !x,
        UnaryOp::Popcount => bits.count_ones().into(),
        UnaryOp::Sign => x.signum(),
        _ => unreachable!("{} of {element} passed the verifier", op.name()),
    }
}

fn int_binary(op: BinaryOp, element: Element, a: i128, b: i128) -> i128 {
    let width = element.bits();
    let unsigned = |x: i128| x as Bits & mask(width);
    let shift = || unsigned(b).min(width.into()) as u32;
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::And => a & b,
        BinaryOp::Divide => a.checked_div(b).unwrap_or(-1),
        BinaryOp::Maximum => a.max(b),
        BinaryOp::Minimum => a.min(b),
        BinaryOp::Multiply => a.wrapping_mul(b),
        BinaryOp::Or => a | b,
        BinaryOp::Power => int_power(a, b),
        BinaryOp::Remainder => a.checked_rem(b).unwrap_or(a),
        BinaryOp::ShiftLeft => a << shift(),
        BinaryOp::ShiftRightArithmetic => sign_extend(unsigned(a), width) >> shift(),
        BinaryOp::ShiftRightLogical => (unsigned(a) >> shift()) as i128,
        BinaryOp::Subtract => a - b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::Atan2 | BinaryOp::Complex => unreachable!("{} of {element} passed the verifier", op.name()),
    }
}

fn int_power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    (0..u64::BITS).rev().fold(1, |power: i128, bit| {
        power.wrapping_mul(power).wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 })
    })
}

fn real_unary(op: UnaryOp, x: f64) -> f64 {
    match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Acos => libm::acos(x),
        UnaryOp::Acosh if x < 1.0 => f64::NAN,
        UnaryOp::Acosh => libm::acosh(x),
        UnaryOp::Asin => libm::asin(x),
        UnaryOp::Asinh => libm::asinh(x),
        UnaryOp::Atanh => libm::atanh(x),
        UnaryOp::Cbrt => libm::cbrt(x),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Cos => libm::cos(x),
        UnaryOp::Cosh => libm::cosh(x),
        UnaryOp::Erf => libm::erf(x),
        UnaryOp::Exp => libm::exp(x),
        UnaryOp::Exp2 => libm::exp2(x),
        UnaryOp::Expm1 => libm::expm1(x),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Imag => 0.0,
        UnaryOp::IsFinite => x.is_finite().into(),
        UnaryOp::Log => libm::log(x),
        UnaryOp::Log1p => libm::log1p(x),
        UnaryOp::Log2 => libm::log2(x),
        UnaryOp::Logistic if x < 0.0 => libm::exp(x) / (1.0 + libm::exp(x)),
        UnaryOp::Logistic => 1.0 / (1.0 + libm::exp(-x)),
        UnaryOp::Negate => -x,
        UnaryOp::Real => x,
        UnaryOp::RoundAfz => x.round(),
        UnaryOp::RoundEven => x.round_ties_even(),
        UnaryOp::Rsqrt => 1.0 / x.sqrt(),
        UnaryOp::Sign if x == 0.0 => x,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Sin => libm::sin(x),
        UnaryOp::Sinh => libm::sinh(x),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Tan => libm::tan(x),
        UnaryOp::Tanh => libm::tanh(x),
        UnaryOp::Clz | UnaryOp::Not | UnaryOp::Popcount => unreachable!("{} of a float passed the verifier", op.name()),
    }
}

fn real_binary(op: BinaryOp, a: f64, b: f64) -> f64 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Atan2 => libm::atan2(a, b),
        BinaryOp::Divide => a / b,
        BinaryOp::Maximum | BinaryOp::Minimum if a.is_nan() || b.is_nan() => a + b,
        BinaryOp::Maximum => std::cmp::max_by(a, b, f64::total_cmp),
        BinaryOp::Minimum => std::cmp::min_by(a, b, f64::total_cmp),
        BinaryOp::Multiply => a * b,
        // `libm::pow` is hundreds of last places off for exponents over 2^31.
        BinaryOp::Power => a.powf(b),
        BinaryOp::Remainder => a % b,
        BinaryOp::Subtract => a - b,
        _ => unreachable!("{} of floats passed the verifier", op.name()),
    }
}

fn fma(element: Element, a: Number, b: Number, c: Number) -> Number {
    match (a, b, c) {
        // Through `f64`, an `f32` sum would be rounded twice.
        (Number::Real(a), Number::Real(b), Number::Real(c)) if element == Element::F32 => {
            Number::Real((a as f32).mul_add(b as f32, c as f32).into())
        }
        (Number::Real(a), Number::Real(b), Number::Real(c)) => Number::Real(a.mul_add(b, c)),
        (Number::Int(a), Number::Int(b), Number::Int(c)) => Number::Int(a.wrapping_mul(b).wrapping_add(c)),
        _ => Number::Complex(a.complex() * b.complex() + c.complex()),
    }
}

fn compare(direction: Direction, total_order: bool, element: Element, a: Bits, b: Bits) -> bool {
    let order = if total_order && element.is_float() {
        Some(rank_in_total_order(element, a).cmp(&rank_in_total_order(element, b)))
    } else {
        match (Number::decode(element, a), Number::decode(element, b)) {
            (Number::Int(a), Number::Int(b)) => Some(a.cmp(&b)),
            (a, b) => complex::order(a.complex(), b.complex()),
        }
    };
    match direction {
        Direction::Eq => order.is_some_and(Ordering::is_eq),
        Direction::Ne => !order.is_some_and(Ordering::is_eq),
        Direction::Lt => order.is_some_and(Ordering::is_lt),
        Direction::Le => order.is_some_and(Ordering::is_le),
        Direction::Gt => order.is_some_and(Ordering::is_gt),
        Direction::Ge => order.is_some_and(Ordering::is_ge),
    }
}

/// An integer that grows with the element: for floats, -NaN < -inf < -0 < +0 < inf < NaN.
pub(super) fn rank_in_total_order(element: Element, bits: Bits) -> i128 {
    let magnitude = (bits & mask(element.bits() - 1)) as i128;
    match element.format().map(|format| format.specials) {
        None => Number::decode(element, bits).int(),
        Some(Specials::ExponentOnly) => bits as i128,
        Some(_) if magnitude == bits as i128 => magnitude,
        Some(Specials::FiniteUnsignedZero) if magnitude == 0 => i128::MIN,
        Some(_) => !magnitude,
    }
}

/// Rounds to `mantissa_bits`, then turns what `exponent_bits` cannot hold as a normal number into zero or infinity.
fn reduce_precision(element: Element, bits: Bits, exponent_bits: u32, mantissa_bits: u32) -> Bits {
    let value = Number::decode(element, bits);
    // A format without a mantissa has no NaN.
    if mantissa_bits == 0 && value.real().is_nan() {
        return Number::Real(f64::INFINITY).encode(element);
    }
    let Some(format) = element.format().filter(|_| value.real().is_finite()) else { return bits };
    if format.specials != Specials::Ieee {
        let wide = reduce_precision(Element::F32, value.encode(Element::F32), exponent_bits, mantissa_bits);
        return Number::decode(Element::F32, wide).encode(element);
    }
    let dropped = format.mantissa_bits.saturating_sub(mantissa_bits);
    let below_half_or_half_if_odd = if dropped == 0 { 0 } else { mask(dropped - 1) + (bits >> dropped & 1) };
    let rounded = (bits + below_half_or_half_if_odd) & !mask(dropped);
    if exponent_bits >= format.exponent_bits {
        return rounded;
    }
    let exponent = (rounded >> format.mantissa_bits & mask(format.exponent_bits)) as i32 - format.bias;
    let bias = mask(exponent_bits.saturating_sub(1)) as i32;
    let with_sign = |magnitude: f64| Number::Real(magnitude.copysign(value.real())).encode(element);
    match exponent {
        _ if exponent > bias => with_sign(f64::INFINITY),
        _ if exponent <= -bias => with_sign(0.0),
        _ => rounded,
    }
}
