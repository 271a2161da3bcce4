//! XLA's scalar operations, on values in the types that their elements are computed in.
//!
//! As on XLA's CPU back end, subnormal operands and results of f32, bf16 and f64 arithmetic may count as zero.

mod arithmetic;
mod coarse;
mod coefficients;
mod convert;
mod exponential;
mod float;
mod integer;
mod logarithm;
mod pair;
mod precision;
mod reduction;
mod trigonometry;

use vulkhlo_core::ir::{BinaryOp, Class, Direction, Element, Op, UnaryOp};
use vulkhlo_core::{Error, Result};

pub use crate::shader::narrow::{from_bits, to_bits};
use crate::shader::{Builder, Ty, Val};
use crate::target::Target;
pub use convert::{convert, round_to};

/// The constant that one element's little-endian bytes stand for.
pub fn constant<'k>(k: &'k Builder, element: Element, bytes: &[u8]) -> Val<'k> {
    let bits = bytes[..element.bytes()].iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    from_bits(k, element, k.constant(Ty::of(element).unsigned(), bits))
}

/// An elementwise op on real operands, with its result rounded or wrapped to `result`.
pub fn apply<'k>(
    k: &'k Builder,
    op: &Op,
    operand_elements: &[Element],
    result: Element,
    operands: &[Val<'k>],
) -> Result<Val<'k>> {
    let element = operand_elements.last().copied().unwrap_or(result);
    let value = match (op, operands) {
        _ if element.is_complex() || result.is_complex() => None,
        (&Op::Unary(op), &[x]) => unary(op, element, x),
        (&Op::Binary(op), &[a, b]) => binary(op, element, a, b),
        (&Op::Compare { direction, total_order }, &[a, b]) if total_order && element.is_float() => {
            Some(compare(direction, total_order_key(a), total_order_key(b)))
        }
        (&Op::Compare { direction, .. }, &[a, b]) => Some(compare(direction, a, b)),
        (Op::Select, &[condition, a, b]) => Some(condition.select(a, b)),
        (Op::Clamp, &[low, x, high]) => {
            binary(BinaryOp::Maximum, element, low, x).and_then(|x| binary(BinaryOp::Minimum, element, x, high))
        }
        (Op::Fma, &[a, b, c]) => Some(round_to(element, arithmetic::fma(a, b, c))),
        (Op::Convert(_), &[x]) => Some(convert(element, result, x)),
        (Op::BitcastConvert(_), &[x]) if element.bits() == result.bits() => {
            Some(from_bits(k, result, to_bits(k, element, x)))
        }
        (&Op::ReducePrecision { exponent_bits, mantissa_bits }, &[x]) => {
            convert::reduce_precision(element, exponent_bits, mantissa_bits, x)
        }
        _ => None,
    };
    value.ok_or_else(|| Error::internal(format!("{op:?} on {element} is not a scalar operation")))
}

/// The most loop iterations that one [`apply`] runs. They count against the target's `max_loop_iterations`.
pub fn loop_iterations(op: &Op, element: Element, target: &Target) -> u32 {
    const LONG_DIVISION: u32 = 66;
    let ty = Ty::of(element);
    let division = if ty.bits() == 64 && !target.caps.int64 { LONG_DIVISION } else { 0 };
    match op {
        Op::Binary(BinaryOp::Remainder) if ty.is_float() => arithmetic::remainder_iterations(ty) * (1 + division),
        Op::Binary(BinaryOp::Divide | BinaryOp::Remainder) if ty.is_integer() => division,
        Op::Binary(BinaryOp::Power) if ty.is_integer() => element.bits() + 2,
        _ => 0,
    }
}

fn unary(op: UnaryOp, element: Element, x: Val) -> Option<Val> {
    match element.class() {
        Class::Float => float::unary(op, element, x),
        Class::Pred => (op == UnaryOp::Not).then(|| !x),
        _ => integer::unary(op, element, x),
    }
}

fn binary<'k>(op: BinaryOp, element: Element, a: Val<'k>, b: Val<'k>) -> Option<Val<'k>> {
    match (element.class(), op) {
        (Class::Float, _) => float::binary(op, element, a, b),
        (Class::Pred, BinaryOp::Add | BinaryOp::Or | BinaryOp::Maximum) => Some(a | b),
        (Class::Pred, BinaryOp::Multiply | BinaryOp::And | BinaryOp::Minimum) => Some(a & b),
        (Class::Pred, _) => (op == BinaryOp::Xor).then(|| a ^ b),
        _ => integer::binary(op, element, a, b),
    }
}

fn compare<'k>(direction: Direction, a: Val<'k>, b: Val<'k>) -> Val<'k> {
    match direction {
        Direction::Eq => a.equals(b),
        Direction::Ne => a.differs(b),
        Direction::Lt => a.lt(b),
        Direction::Le => a.le(b),
        Direction::Gt => a.gt(b),
        Direction::Ge => a.ge(b),
    }
}

/// A signed integer that orders floats as `-NaN < -inf < -0 < 0 < inf < NaN`.
pub fn total_order_key(x: Val) -> Val {
    let bits = x.bitcast(x.ty().signed());
    bits ^ ((bits >> (x.ty().bits() - 1)).bitcast(x.ty().unsigned()) >> 1).bitcast(bits.ty())
}
