//! Tensors as `dense<...>`.

use super::commas;
use crate::ir::{Class, Element, Tensor};

/// A tensor with more elements is printed as its bytes.
const MAX_LISTED: usize = 100;

pub fn dense(tensor: &Tensor) -> String {
    let (element, bytes) = (tensor.element(), &tensor.unpacked());
    let elements = if tensor.count() == 0 {
        String::new()
    } else if tensor.count() > MAX_LISTED && element != Element::Pred {
        let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        format!("\"0x{}\"", digits.map(|digit| char::from(b"0123456789ABCDEF"[usize::from(digit)])).collect::<String>())
    } else {
        rows(element, tensor.dims(), bytes)
    };
    format!("dense<{elements}>")
}

fn rows(element: Element, dims: &[usize], bytes: &[u8]) -> String {
    match dims.split_first() {
        Some((size, inner)) => {
            format!("[{}]", commas(bytes.chunks(bytes.len() / size).map(|row| rows(element, inner, row))))
        }
        None if element.is_complex() => {
            format!("({})", commas(bytes.chunks(bytes.len() / 2).map(|part| rows(element.real(), &[], part))))
        }
        None => scalar(element, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))),
    }
}

pub fn scalar(element: Element, bits: u64) -> String {
    let unused = 64 - element.bits();
    match (element.format().map(|format| format.decode(bits)), element.class()) {
        (Some(value), _) if value.is_finite() => {
            // MLIR rounds through `f64`, and wants a point in every float.
            let short = format!("{:e}", value as f32);
            let reads_back = short
                .parse()
                .is_ok_and(|parsed: f64| element.format().is_some_and(|format| format.encode(parsed) == bits));
            let text = if reads_back { short } else { format!("{value:e}") };
            if text.contains('.') { text } else { text.replace('e', ".0e") }
        }
        (Some(_), _) => format!("0x{bits:X}"),
        (_, Class::Pred) => (bits != 0).to_string(),
        (_, Class::Signed) => ((bits << unused) as i64 >> unused).to_string(),
        _ => bits.to_string(),
    }
}
