//! Between codes and the numbers that they stand for. A type that is not packed stays as it is.

use super::layout::low_bits;
use crate::ir::Element::{self, F32, F64, S32, U8, U32};
use crate::ir::{Class, Op};
use crate::rewrite::{Number, Val};

/// Twice each magnitude of `f4e2m1fn`, four bits apiece.
const DOUBLED: i64 = 0xc864_3210;
const F4_SIGN: i64 = 8;

pub(super) fn computed_in(element: Element) -> Element {
    match element.is_packed() {
        true if element.is_float() => F32,
        true => S32,
        false => element,
    }
}

pub(super) fn sign_extended(codes: Val, element: Element) -> Val {
    let sign = 1 << (element.bits() - 1);
    (codes.convert(S32) ^ sign) - sign
}

pub(super) fn decode(codes: Val, element: Element) -> Val {
    match element.class() {
        _ if !element.is_packed() => codes,
        Class::Signed => sign_extended(codes, element),
        Class::Float => {
            let codes = codes.convert(U32);
            let doubled = (codes.like(DOUBLED) >> ((codes & (F4_SIGN - 1)) << 2)) & 15;
            ((doubled.convert(F32) * 0.5).bitcast(U32) | (codes & F4_SIGN) << 28).bitcast(F32)
        }
        _ => codes.convert(S32),
    }
}

/// Converts numbers of any real type, as the op `convert` does.
pub(super) fn encode(x: Val, element: Element) -> Val {
    if !element.is_packed() {
        return x;
    } else if element.is_float() {
        return nearest_f4(if x.element() == F64 { x } else { x.convert(F32) });
    }
    let [least, greatest] = [f64::MIN, f64::MAX].map(|end| Number::decode(element, Number::Real(end).encode(element)));
    let bound = |number| x.graph.scalar(S32, number);
    let whole = match x.element().is_float() {
        true => x.graph.elementwise(Op::Clamp, [bound(least), x.convert(S32), bound(greatest)]),
        false => x,
    };
    low_bits(whole.convert(U8), element)
}

/// Counts the halfway points that the magnitude has passed. A tie goes to the even code, and NaN to -0.
fn nearest_f4(x: Val) -> Val {
    let (magnitude, value) = (x.abs(), |code: i64| (DOUBLED >> (4 * code) & 15) as f64 / 2.0);
    let count = (1..F4_SIGN).fold(x.graph.scalar(U32, Number::Int(0)), |count, code| {
        let halfway = (value(code - 1) + value(code)) / 2.0;
        count + if code % 2 == 0 { magnitude.at_least(halfway) } else { magnitude.greater(halfway) }.convert(U32)
    });
    let sign = (x.convert(F32).bitcast(U32) >> 28) & F4_SIGN;
    (count | sign.unless(x.is_nan(), F4_SIGN)).convert(U8)
}
