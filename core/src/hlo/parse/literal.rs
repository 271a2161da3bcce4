//! The values of constants: `{ {1, 2}, {3, nan} }`, in logical order whatever the layout.

use vulkhlo_proto::xla::{LiteralProto, PrimitiveType, ShapeProto};

use super::Cursor;
use crate::Result;
use crate::hlo::{literal, shape};
use crate::ir::{Class, Element, FloatFormat, Specials};

/// The literal, or `None` if it was elided when it was printed.
pub(super) fn parse(cursor: &mut Cursor, shape: &ShapeProto) -> Result<Option<LiteralProto>> {
    let start = cursor.offset();
    if cursor.eat("...") || (cursor.eat("{") && cursor.eat("...") && cursor.eat("}")) {
        return Ok(None);
    }
    cursor.rewind(start);
    let plain =
        ShapeProto { element_type: shape.element_type, dimensions: shape.dimensions.clone(), ..Default::default() };
    if shape.element_type() == PrimitiveType::Tuple {
        let mut members = Vec::new();
        cursor.expect("(")?;
        for member in &shape.tuple_shapes {
            if !members.is_empty() {
                cursor.expect(",")?;
            }
            members.push(parse(cursor, member)?);
        }
        cursor.expect(")")?;
        return Ok(members.into_iter().collect::<Option<Vec<_>>>().map(|tuple_literals| {
            let tuple_shapes = tuple_literals.iter().filter_map(|member| member.shape.clone()).collect();
            LiteralProto { shape: Some(ShapeProto { tuple_shapes, ..plain }), tuple_literals, ..Default::default() }
        }));
    }
    let element = shape::to_tensor_type(shape)?.element;
    let mut bytes = Vec::new();
    nested(cursor, element, &shape.dimensions, &mut bytes)?;
    Ok(Some(literal::new(plain, element, &bytes)))
}

fn nested(cursor: &mut Cursor, element: Element, dims: &[i64], bytes: &mut Vec<u8>) -> Result<()> {
    let Some((&size, inner)) = dims.split_first() else { return scalar(cursor, element, bytes) };
    let start = cursor.offset();
    let count = cursor.list("{", "}", |cursor| nested(cursor, element, inner, bytes))?.len();
    if count as i64 != size && !(count == 0 && inner.contains(&0)) {
        return Err(cursor.error_at(start, format!("the constant's shape needs {size} items here, but it has {count}")));
    }
    Ok(())
}

fn scalar(cursor: &mut Cursor, element: Element, bytes: &mut Vec<u8>) -> Result<()> {
    if element.is_complex() {
        cursor.expect("(")?;
        scalar(cursor, element.real(), bytes)?;
        cursor.expect(",")?;
        scalar(cursor, element.real(), bytes)?;
        return cursor.expect(")");
    }
    let what = format_args!("a value of the type {element}");
    let bits = match element.format() {
        None => cursor.word_as(what, |word| integer(word, element))?,
        Some(format) => {
            let bits = cursor.word_as(what, |word| float(word, element, format))?;
            if cursor.peek() == Some(b'(') { with_payload(cursor, bits, format)? } else { bits }
        }
    };
    bytes.extend_from_slice(&bits.to_le_bytes()[..element.bytes()]);
    Ok(())
}

fn integer(word: &str, element: Element) -> Option<u64> {
    let value = word.parse::<i128>().ok().or_else(|| word.parse::<bool>().ok().map(i128::from))?;
    let range = match element.class() {
        Class::Pred => 0..2,
        Class::Signed => -(1 << (element.bits() - 1))..1 << (element.bits() - 1),
        _ => 0..1 << element.bits(),
    };
    range.contains(&value).then_some(value as u64)
}

fn float(word: &str, element: Element, format: FloatFormat) -> Option<u64> {
    match element {
        Element::F32 => word.parse::<f32>().ok().map(|value| value.to_bits().into()),
        Element::F64 => word.parse::<f64>().ok().map(f64::to_bits),
        _ => word.parse().ok().map(|value| format.encode(value)),
    }
}

/// The `(0x1)` after a `nan`, which gives its mantissa.
fn with_payload(cursor: &mut Cursor, nan: u64, format: FloatFormat) -> Result<u64> {
    if format.specials != Specials::Ieee || !format.decode(nan).is_nan() {
        return Err(cursor.expected("`,` or `}`"));
    }
    let mask = (1 << format.mantissa_bits) - 1;
    let payload =
        |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok().filter(|p| (1..=mask).contains(p));
    cursor.expect("(")?;
    let payload = cursor.word_as("a NaN's payload", payload)?;
    cursor.expect(")").map(|()| nan & !mask | payload)
}
