//! Conversions between element types, and rounding to fewer bits.

use vulkhlo_core::ir::{Class, Element, Specials};

use super::{from_bits, to_bits};
use crate::shader::{Ty, Val};

/// The value rounded or wrapped to `element`, in the type that `element` is computed in.
pub fn round_to(element: Element, x: Val) -> Val {
    let k = x.builder();
    if element == Element::Pred || element.bits() >= 32 { x } else { from_bits(k, element, to_bits(k, element, x)) }
}

/// XLA's `convert`: integers wrap, floats round to nearest even, and a float saturates an integer, with NaN as 0.
pub fn convert(from: Element, to: Element, x: Val) -> Val {
    match (from.is_float(), to.is_float()) {
        _ if from == to => x,
        _ if to == Element::Pred => x.cast(Ty::Bool),
        (true, false) => saturate(to, x),
        // XLA rounds f64 to the f8 types once, but to f16 and bf16 by way of f32.
        (true, true) if from == Element::F64 && to.bits() == 8 => round_to(to, to_f32_odd(x)),
        (false, true) if is_exact(from, to, x) => x.bitcast(Ty::I32).cast(Ty::of(to)),
        _ => round_to(to, x.cast(Ty::of(to))),
    }
}

/// Whether an integer is so small that a float type has it, as the codes of quantized weights are.
fn is_exact(from: Element, to: Element, x: Val) -> bool {
    let Some(format) = to.format().filter(|_| from.is_integer() && from.bits() <= 32 && to.bits() >= 16) else {
        return false;
    };
    from.bits().min(32 - x.greatest().leading_zeros()) <= (format.mantissa_bits + 1).min(31)
}

fn saturate(to: Element, x: Val) -> Val {
    let (k, ty) = (x.builder(), Ty::of(to));
    let signed = to.class() == Class::Signed;
    let value_bits = to.bits() - u32::from(signed);
    let (most, limit) = (k.constant(ty, u64::MAX >> (64 - value_bits)), 2f64.powi(value_bits as i32));
    let (least, floor) = if signed { (!most, -limit) } else { (k.zero(ty), 0.0) };
    let within = (x.gt(floor) & x.lt(limit)).select(x, 0.0).cast(ty);
    x.ge(limit).select(most, x.le(floor).select(least, within))
}

/// An f64 as an f32 whose last bit is set if it is inexact, so that rounding it further is as rounding once.
fn to_f32_odd(x: Val) -> Val {
    let nearest = x.cast(Ty::F32);
    let (bits, back) = (nearest.bitcast(Ty::U32), nearest.cast(Ty::F64).abs());
    let (above, below) = (back.gt(x.abs()), back.lt(x.abs()));
    ((bits - above.cast(Ty::U32)) | (above | below).cast(Ty::U32)).bitcast(Ty::F32)
}

/// Rounds the mantissa to nearest even, and sends exponents out of range to zero or infinity.
pub(super) fn reduce_precision(element: Element, exponent_bits: u32, mantissa_bits: u32, x: Val) -> Option<Val> {
    let (k, format) = (x.builder(), element.format()?);
    if format.specials != Specials::Ieee {
        return reduce_precision(Element::F32, exponent_bits, mantissa_bits, x).map(|x| round_to(element, x));
    }
    let original = to_bits(k, element, x);
    let number = |bits: u64| k.constant(original.ty(), bits);
    let mut bits = original;
    if mantissa_bits < format.mantissa_bits {
        let dropped = format.mantissa_bits - mantissa_bits;
        bits = (bits + ((bits >> dropped) & 1) + number((1 << (dropped - 1)) - 1)) >> dropped << dropped;
    }
    if exponent_bits < format.exponent_bits {
        let sign = bits & number(1 << (format.exponent_bits + format.mantissa_bits));
        let infinity = number(((1 << format.exponent_bits) - 1) << format.mantissa_bits);
        let exponent = (bits & infinity) >> format.mantissa_bits;
        let (bias, reach) = ((1 << (format.exponent_bits - 1)) - 1, (1 << exponent_bits.checked_sub(1)?) - 1);
        bits = exponent.gt(bias + reach).select(sign | infinity, exponent.le(bias - reach).select(sign, bits));
    }
    // A format without a mantissa has no NaN.
    let nan = if mantissa_bits == 0 { number(format.encode(f64::INFINITY)) } else { original };
    Some(from_bits(k, element, x.is_nan().select(nan, bits) & number(u64::MAX >> (64 - element.bits()))))
}
