//! The values of constants, spelled so that they read back bit for bit.

use crate::ir::{Class, Element, FloatFormat, Specials, Tensor};

pub(super) fn spell(tensor: &Tensor) -> String {
    let mut text = String::new();
    nested(tensor.element(), tensor.dims(), &tensor.unpacked(), &mut text);
    text
}

fn nested(element: Element, dims: &[usize], bytes: &[u8], text: &mut String) {
    let Some((&size, inner)) = dims.split_first() else { return text.push_str(&scalar(element, bytes)) };
    text.push('{');
    for index in 0..size {
        let step = bytes.len() / size;
        text.push_str(if index == 0 { "" } else { ", " });
        nested(element, inner, &bytes[index * step..][..step], text);
    }
    text.push('}');
}

fn scalar(element: Element, bytes: &[u8]) -> String {
    if element.is_complex() {
        let (real, imaginary) = bytes.split_at(bytes.len() / 2);
        return format!("({}, {})", scalar(element.real(), real), scalar(element.real(), imaginary));
    }
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let unused = 64 - element.bits();
    match (element.format(), element.class()) {
        (Some(format), _) => float(element, format, bits),
        (_, Class::Pred) => (bits != 0).to_string(),
        (_, Class::Signed) => (((bits << unused) as i64) >> unused).to_string(),
        _ => bits.to_string(),
    }
}

fn float(element: Element, format: FloatFormat, bits: u64) -> String {
    let value = format.decode(bits);
    if value.is_nan() {
        let has_sign = matches!(format.specials, Specials::Ieee | Specials::Finite);
        let sign = if has_sign && bits >> (element.bits() - 1) == 1 { "-" } else { "" };
        let payload = bits & ((1 << format.mantissa_bits) - 1);
        let is_usual = format.specials != Specials::Ieee || payload == 1 << (format.mantissa_bits - 1);
        return if is_usual { format!("{sign}nan") } else { format!("{sign}nan({payload:#x})") };
    }
    // XLA reads every number as an `f64` first, which for a very few `f32`s needs more digits.
    let short = format!("{:?}", value as f32);
    let reads_back = element != Element::F64 && short.parse().is_ok_and(|read| format.encode(read) == bits);
    let text = if reads_back { short } else { format!("{value:?}") };
    text.strip_suffix(".0").filter(|&whole| whole != "-0").map_or_else(|| text.clone(), str::to_owned)
}
