//! Between an element's storage bits and the type that it is computed in.
//!
//! Subnormals of narrow floats are exact here, whether or not the device flushes its own.

use vulkhlo_core::ir::{Class, Element, FloatFormat, Specials};

use super::ir::{Code, Unary};
use super::{Builder, Ty, Val};

const F32_MANTISSA: u32 = 23;
const F32_BIAS: i32 = 127;
const F32_INFINITY: u32 = 0x7f80_0000;
const F32_NAN: u32 = 0x7fc0_0000;
const F32_MAGNITUDE: u32 = 0x7fff_ffff;

/// The value that storage bits stand for: a `U64` for 64-bit types, or else a zero-extended `U32`.
pub fn from_bits<'k>(k: &'k Builder, element: Element, bits: Val<'k>) -> Val<'k> {
    let spare = 32u32.saturating_sub(element.bits());
    let value = match (element, element.format()) {
        (Element::Pred, _) => return bits.differs(0),
        _ if spare == 0 => return bits.bitcast(Ty::of(element)),
        (_, None) if element.class() == Class::Signed => (bits << spare).bitcast(Ty::I32) >> spare,
        (_, None) => bits,
        (Element::Bf16, _) => (bits << 16).bitcast(Ty::F32),
        (Element::F16, _) if k.target().caps.converts_halves() && bits.as_bits().is_none() => {
            k.pure(Code::Unary(Unary::WidenHalf), Ty::F32, &[bits])
        }
        (Element::F16, _) if k.target().quirks.exact_half_unpack && bits.as_bits().is_none() => {
            k.pure(Code::Unary(Unary::UnpackHalf), Ty::F32, &[bits])
        }
        (Element::F8E8M0Fnu, _) => widen_exponent(bits),
        (_, Some(format)) => widen(format, bits),
    };
    k.state.borrow_mut().origins.insert((value.id, element), bits.id);
    value
}

/// The storage bits of a value, which is wrapped, or rounded to nearest even, if the element is narrower.
pub fn to_bits<'k>(k: &'k Builder, element: Element, value: Val<'k>) -> Val<'k> {
    assert_eq!(value.ty, Ty::of(element), "a value of the wrong type is stored as {element}");
    origin(element, value).unwrap_or_else(|| match (element, element.format()) {
        (Element::Pred, _) => value.cast(Ty::U32),
        _ if element.bits() >= 32 => value.bitcast(value.ty.unsigned()),
        (_, None) => value.bitcast(Ty::U32) & k.u32((1 << element.bits()) - 1),
        (Element::F16, _) if k.target().caps.converts_halves() && value.as_bits().is_none() => {
            k.pure(Code::Unary(Unary::NarrowToHalf), Ty::U32, &[value])
        }
        (Element::Bf16, _) => narrow_to_bf16(value),
        (Element::F8E8M0Fnu, _) => narrow_to_exponent(value),
        (_, Some(format)) => narrow(format, value),
    })
}

/// The storage bits that a value came from, also through a choice between it and a constant, as padding makes.
fn origin(element: Element, value: Val) -> Option<Val> {
    let k = value.k;
    let known = k.state.borrow().origins.get(&(value.id, element)).copied();
    known.map(|id| k.value(id)).filter(|&bits| k.in_scope(bits)).or_else(|| {
        (value.code() == Code::Select && value.arg(2).as_bits().is_some()).then_some(())?;
        Some(value.arg(0).select(origin(element, value.arg(1))?, origin(element, value.arg(2))?))
    })
}

/// The position of the sign.
fn sign_bit(format: FloatFormat) -> u32 {
    format.exponent_bits + format.mantissa_bits
}

/// The magnitude whose exponent is all ones and whose mantissa is zero.
fn top_exponent(format: FloatFormat) -> u32 {
    ((1 << format.exponent_bits) - 1) << format.mantissa_bits
}

/// What turns the format's exponent field into f32's, in f32's position.
fn rebias(format: FloatFormat) -> u32 {
    ((F32_BIAS - format.bias) as u32) << F32_MANTISSA
}

/// The format's smallest subnormal.
fn quantum(format: FloatFormat) -> f64 {
    2f64.powi(1 - format.bias - format.mantissa_bits as i32)
}

fn widen(format: FloatFormat, bits: Val) -> Val {
    let sign = 1 << sign_bit(format);
    let magnitude = bits & (sign - 1);
    let aligned = magnitude << (F32_MANTISSA - format.mantissa_bits);
    let subnormal = (magnitude.bitcast(Ty::I32).cast(Ty::F32) * quantum(format)).bitcast(Ty::U32);
    let finite = magnitude.lt(1 << format.mantissa_bits).select(subnormal, aligned + rebias(format));
    let unsigned = match format.specials {
        Specials::Ieee => magnitude.lt(top_exponent(format)).select(finite, aligned | F32_INFINITY),
        Specials::FiniteUnsignedZero => bits.differs(sign).select(finite, F32_NAN),
        Specials::Finite | Specials::ExponentOnly => magnitude.differs(sign - 1).select(finite, F32_NAN),
        Specials::Absent => finite,
    };
    (unsigned | (bits & sign) << (31 - sign_bit(format))).bitcast(Ty::F32)
}

/// `bits >> dropped`, rounded to nearest even.
fn shift_to_even(bits: Val, dropped: u32) -> Val {
    (bits + ((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1)) >> dropped
}

fn narrow(format: FloatFormat, value: Val) -> Val {
    let bits = value.bitcast(Ty::U32);
    let (magnitude, sign) = (bits & F32_MAGNITUDE, (bits >> 31) << sign_bit(format));
    let normal = shift_to_even(magnitude - rebias(format), F32_MANTISSA - format.mantissa_bits);
    let is_subnormal = magnitude.lt(rebias(format) + (1 << F32_MANTISSA));
    let quanta = (is_subnormal.select(value.abs(), 0.0) * quantum(format).recip()).round_even();
    let rounded = is_subnormal.select(quanta.cast(Ty::I32).bitcast(Ty::U32), normal);
    let all_ones = (1 << sign_bit(format)) - 1;
    match format.specials {
        Specials::Ieee => {
            let nan = top_exponent(format) | 1 << (format.mantissa_bits - 1);
            magnitude.le(F32_INFINITY).select(rounded.min(top_exponent(format)), nan) | sign
        }
        Specials::Finite | Specials::ExponentOnly => rounded.min(all_ones) | sign,
        Specials::Absent => magnitude.le(F32_INFINITY).select(rounded.min(all_ones) | sign, all_ones + 1),
        Specials::FiniteUnsignedZero => {
            rounded.le(all_ones).select(rounded.differs(0).select(rounded | sign, 0), all_ones + 1)
        }
    }
}

fn narrow_to_bf16(value: Val) -> Val {
    let bits = value.bitcast(Ty::U32);
    value.is_nan().select((bits >> 16) | 0x40, shift_to_even(bits, 16))
}

/// f8e8m0's smallest value is subnormal in f32.
fn widen_exponent(bits: Val) -> Val {
    bits.differs(0xff).select((bits << F32_MANTISSA).max(1 << (F32_MANTISSA - 1)), F32_NAN).bitcast(Ty::F32)
}

/// Halfway cases round up. Zero, negative numbers and overflow give NaN.
fn narrow_to_exponent(value: Val) -> Val {
    let bits = value.bitcast(Ty::U32);
    let half = 1 << (F32_MANTISSA - 1);
    let rounded = bits.gt(half).select((bits + half) >> F32_MANTISSA, 0);
    (bits - 1).lt(F32_INFINITY).select(rounded, 0xff)
}
