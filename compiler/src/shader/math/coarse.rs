//! Functions whose results are rounded to 16 bits, from the device's own exponential.
//!
//! Vulkan allows `exp2(x)` an error of `3 + 2|x|` ulp, which is far below that rounding.

use std::f64::consts::LOG2_E;

use vulkhlo_core::ir::{Element, UnaryOp};

use super::precision::Float;
use crate::shader::Val;

/// Whether they serve a result of this type. Where division is exact, the driver has no faster functions than ours.
pub(super) fn serves(element: Element, x: Val) -> bool {
    element.bits() == 16 && !x.builder().target().quirks.ieee_division && x.as_bits().is_none()
}

pub(super) fn unary(op: UnaryOp, x: Val) -> Option<Val> {
    Some(match op {
        UnaryOp::Exp2 => exp2(x),
        UnaryOp::Exp => exp2(x * LOG2_E),
        UnaryOp::Logistic => {
            let small = exp2(x.abs() * -LOG2_E);
            x.lt(0.0).select(small, 1.0) / (small + 1.0)
        }
        UnaryOp::Tanh => {
            // Near 0 the difference would cancel.
            let (small, series) = (exp2(x.abs() * (-2.0 * LOG2_E)), (x * x).polynomial(&[1.0, -1.0 / 3.0, 2.0 / 15.0]));
            x.abs().lt(0.125).select(x.abs() * series, (x.like(1.0) - small) / (small + 1.0)).times_sign_of(x)
        }
        _ => return None,
    })
}

/// The device's result is used only where it is a normal number.
fn exp2(x: Val) -> Val {
    x.ge(-126.0).select(x.lt(128.0).select(x.exp2(), f64::INFINITY), x.is_nan().select(x, 0.0))
}
