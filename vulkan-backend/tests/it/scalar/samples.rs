//! Seeded operands that reach the corners of each type.

use std::f64::consts::{FRAC_PI_2, LN_2};

use fastrand::Rng;
use vulkhlo_core::ir::Element;

fn bits(element: Element, value: f64) -> u64 {
    if element == Element::F64 { value.to_bits() } else { (value as f32).to_bits().into() }
}

fn mask(element: Element) -> u64 {
    if element == Element::Pred { 1 } else { u64::MAX >> (64 - element.bits()) }
}

/// Whether arithmetic may take it for zero.
fn is_flushable(element: Element, bits: u64) -> bool {
    element.format().is_some_and(|format| {
        let magnitude = bits & ((1 << (format.exponent_bits + format.mantissa_bits)) - 1);
        let is_zero = magnitude == 0 && element != Element::F8E8M0Fnu;
        format.exponent_bits >= 8 && magnitude >> format.mantissa_bits == 0 && !is_zero
    })
}

/// The values at which operations have special cases.
pub fn landmarks(element: Element) -> Vec<u64> {
    let sign = 1 << (element.bits() - 1);
    let mut all: Vec<u64> = match element.format() {
        Some(format) => {
            let at = |exponent: u64, quarters: u64| {
                (exponent << format.mantissa_bits) + ((quarters << format.mantissa_bits) >> 2)
            };
            let (one, top) = (format.bias as u64, (1 << format.exponent_bits) - 1);
            let ordinary = [at(one - 1, 0), at(one, 0), at(one, 2), at(one + 1, 0), at(one + 1, 1), at(one + 1, 2)];
            let extreme = [0, 1, at(1, 0), at(top, 0) - 1, at(top, 0), at(top, 2), sign - 1];
            ordinary.into_iter().chain(extreme).flat_map(|bits| [bits, bits | sign]).collect()
        }
        None => {
            let sizes = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 1 << 31, 1 << 32, sign - 1, sign];
            sizes.into_iter().flat_map(|size: u64| [size, size.wrapping_neg()]).map(|n| n & mask(element)).collect()
        }
    };
    all.retain(|&bits| !is_flushable(element, bits));
    all
}

/// Any bits, often with long runs of equal ones, as halfway cases and small integers have.
fn any_bits(element: Element, rng: &mut Rng) -> u64 {
    let run = u64::MAX >> rng.u32(64 - element.bits()..64);
    let bits = match rng.u8(..6) {
        0 => rng.u64(..) & run,
        1 => rng.u64(..) | !run,
        2 => rng.u64(..) & !run,
        3 => rng.u64(..) & !run | 1,
        _ => rng.u64(..),
    };
    // Widening may quiet a signalling NaN, which moves it in the total order.
    let is_signalling = element == Element::F16 && bits & 0x7e00 == 0x7c00;
    (bits | u64::from(is_signalling) << 9) & mask(element)
}

/// An f32 or f64 from where elementary functions are hard.
fn hard_float(element: Element, rng: &mut Rng) -> u64 {
    let (digits, bias) = element.format().map(|format| (format.mantissa_bits as i32, format.bias)).unwrap();
    let value = match rng.u8(..10) {
        0 | 1 => rng.f64() * 2.0,
        2 => rng.f64() * 12.0,
        3 => rng.f64() * f64::from(bias + 4),
        4 => (rng.f64() + 1.0) * 2f64.powi(rng.i32(-digits - 4..68)),
        5 => 1.0 + (rng.f64() - 0.5) * 2f64.powi(rng.i32(-digits..1)),
        6 => f64::from(rng.u32(1..2 << rng.clone().u32(..22))) * FRAC_PI_2,
        7 => f64::from(bias + rng.i32(-2..4)) * [1.0, LN_2][rng.usize(..2)],
        8 => f64::from(rng.u32(1..200)) * [0.5, LN_2 / 2.0][rng.usize(..2)],
        _ => rng.f64() * f64::from(bias) * LN_2,
    };
    let nudge = if rng.bool() { 0 } else { rng.i64(-3..4) };
    bits(element, if rng.bool() { value } else { -value }).wrapping_add_signed(nudge) & mask(element)
}

/// `arity` columns: every combination of landmarks, and then `count` random rows. No value is flushable.
pub fn columns(element: Element, arity: usize, count: usize) -> Vec<Vec<u64>> {
    let (marks, mut rng) = (landmarks(element), Rng::with_seed(element.code() as u64));
    let is_wide_float = element.is_float() && element.bits() >= 32;
    let column = |position: u32| {
        let combinations =
            (0..marks.len().pow(arity as u32)).map(|n| marks[n / marks.len().pow(position) % marks.len()]);
        let draw = || {
            if is_wide_float && rng.u8(..3) > 0 { hard_float(element, &mut rng) } else { any_bits(element, &mut rng) }
        };
        let random = std::iter::repeat_with(draw).filter(|&bits| !is_flushable(element, bits));
        combinations.chain(random.take(count)).collect()
    };
    (0..arity as u32).map(column).collect()
}

/// Bases and exponents whose powers are spread over the whole range.
pub fn powers(element: Element, count: usize) -> Vec<Vec<u64>> {
    let (mut rng, reach) = (Rng::with_seed(1), f64::from(element.format().unwrap().bias + 2));
    let bases = columns(element, 1, count).remove(0);
    let exponent = |base: f64| bits(element, (rng.f64() * 2.0 - 1.0) * reach / base.abs().log2());
    let exponents = super::harness::numbers(element, &bases).into_iter().map(exponent).collect();
    vec![bases, exponents]
}

/// Factors, and addends that nearly cancel their product or lie near its last place.
pub fn close_sums(element: Element, count: usize) -> Vec<Vec<u64>> {
    let (mut rng, mut all) = (Rng::with_seed(2), columns(element, 2, count));
    let [a, b] = [0, 1].map(|column| super::harness::numbers(element, &all[column]));
    let addend = |(a, b): (&f64, f64)| {
        let factor = if rng.bool() { -1.0 } else { (rng.f64() - 0.5) * 2f64.powi(rng.i32(-120..60)) };
        Some(bits(element, a * b * factor)).filter(|&bits| !is_flushable(element, bits)).unwrap_or(0)
    };
    all.push(a.iter().zip(b).map(addend).collect());
    all
}
