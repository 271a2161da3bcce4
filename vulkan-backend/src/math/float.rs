//! Float operations.

use vulkhlo_core::ir::{BinaryOp, Element, UnaryOp};

use super::round_to;
use crate::kernel::Val;

pub(super) fn unary(op: UnaryOp, element: Element, x: Val) -> Option<Val> {
    let unrounded = match op {
        UnaryOp::IsFinite => return Some(x.abs().lt(f64::INFINITY)),
        UnaryOp::Abs => return Some(x.abs()),
        UnaryOp::Negate => -x,
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Sqrt => x.sqrt(),
        _ => return None,
    };
    Some(round_to(element, unrounded))
}

pub(super) fn binary<'k>(op: BinaryOp, element: Element, a: Val<'k>, b: Val<'k>) -> Option<Val<'k>> {
    let unrounded = match op {
        BinaryOp::Maximum => return Some((a.gt(b) | a.is_nan()).select(a, b)),
        BinaryOp::Minimum => return Some((a.lt(b) | a.is_nan()).select(a, b)),
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a * b,
        BinaryOp::Divide => a / b,
        _ => return None,
    };
    Some(round_to(element, unrounded))
}
