//! Shapes and layouts: `(f32[8,<=128]{1,0:T(8,128)S(1)}, token[])`.

use vulkhlo_proto::xla::{LayoutProto, PrimitiveType, ShapeProto, TileProto};

use super::Cursor;
use crate::hlo::shape::UNBOUNDED;
use crate::ir::Element;
use crate::{Result, limits};

pub(super) fn parse(cursor: &mut Cursor) -> Result<ShapeProto> {
    nested(cursor, 0, &mut 0)
}

fn nested(cursor: &mut Cursor, depth: usize, nodes: &mut usize) -> Result<ShapeProto> {
    *nodes += 1;
    limits::check(*nodes, limits::MAX_TYPE_NODES, "members in a tuple")?;
    limits::check(depth, limits::MAX_NESTING, "levels of nested tuples")?;
    let mut shape = ShapeProto::default();
    if cursor.peek() == Some(b'(') {
        shape.set_element_type(PrimitiveType::Tuple);
        shape.tuple_shapes = cursor.list("(", ")", |cursor| nested(cursor, depth + 1, nodes))?;
        return Ok(shape);
    }
    shape.element_type = cursor.word_as("an element type, such as `f32`", element_type)?;
    shape.is_dynamic_dimension = cursor.list("[", "]", |cursor| {
        limits::check(shape.dimensions.len() + 1, limits::MAX_RANK, "axes in a tensor")?;
        let (size, dynamic) = size(cursor)?;
        shape.dimensions.push(size);
        Ok(dynamic)
    })?;
    shape.layout = layout(cursor)?.map(Box::new);
    Ok(shape)
}

fn element_type(name: &str) -> Option<i32> {
    let supported = Element::ALL.iter().find(|element| element.name() == name).map(|element| element.code());
    let is_lower_case = !name.bytes().any(|byte| byte.is_ascii_uppercase());
    supported
        .or_else(|| PrimitiveType::from_str_name(&name.to_ascii_uppercase()).filter(|_| is_lower_case).map(i32::from))
}

/// A size, and whether it is dynamic.
fn size(cursor: &mut Cursor) -> Result<(i64, bool)> {
    if cursor.eat("?") {
        return Ok((UNBOUNDED, true));
    }
    let dynamic = cursor.eat("<=");
    Ok((cursor.word_as("a size", |word| word.parse().ok().filter(|&size| size >= 0))?, dynamic))
}

/// The layout, if the next brace opens one and not a computation's body.
fn layout(cursor: &mut Cursor) -> Result<Option<LayoutProto>> {
    let start = cursor.offset();
    if !(cursor.eat("{") && matches!(cursor.peek(), Some(b'0'..=b'9' | b':' | b'}'))) {
        cursor.rewind(start);
        return Ok(None);
    }
    let mut layout = LayoutProto::default();
    while cursor.peek().is_some_and(|byte| byte.is_ascii_digit()) {
        layout.minor_to_major.push(cursor.integer()?);
        cursor.eat(",");
    }
    let has_details = cursor.eat(":");
    while has_details && cursor.peek() != Some(b'}') {
        let start = cursor.offset();
        match cursor.take_while(|byte| byte.is_ascii_uppercase() || byte == b'#' || byte == b'*') {
            "T" => {
                while cursor.peek() == Some(b'(') {
                    let size = |cursor: &mut Cursor| if cursor.eat("*") { Ok(i64::MIN) } else { cursor.integer() };
                    layout.tiles.push(TileProto { dimensions: cursor.list("(", ")", size)? });
                }
            }
            // Memory space, element size, tail padding, metadata and splits: none of them moves an element.
            "S" | "E" | "L" | "M" | "SC" | "#" | "*" => drop(cursor.skip_value()?),
            _ => {
                cursor.rewind(start);
                return Err(cursor.expected("a dense layout's tiles, memory space or `}`"));
            }
        }
    }
    cursor.expect("}").map(|()| Some(layout))
}
