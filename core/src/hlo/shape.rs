//! `ShapeProto`s: the types and layouts that they describe.

use vulkhlo_proto::xla::{LayoutProto, PrimitiveType, ShapeProto};

use crate::ir::{Element, TensorType, Type, ensure};
use crate::{Error, Result, limits};

/// The type of a shape. A bounded dynamic size counts as its bound.
pub(super) fn to_type(shape: &ShapeProto) -> Result<Type> {
    nested_type(shape, 0)
}

fn nested_type(shape: &ShapeProto, depth: usize) -> Result<Type> {
    limits::check(depth, limits::MAX_NESTING, "levels of nested tuples")?;
    match shape.element_type() {
        PrimitiveType::Token => Ok(Type::Token),
        PrimitiveType::Tuple => {
            let members = shape.tuple_shapes.iter().map(|member| nested_type(member, depth + 1));
            members.collect::<Result<_>>().map(Type::Tuple)
        }
        _ => to_tensor_type(shape).map(Type::Tensor),
    }
}

pub(super) fn to_tensor_type(shape: &ShapeProto) -> Result<TensorType> {
    let Some(&element) = Element::ALL.iter().find(|element| element.code() == shape.element_type) else {
        return Err(match PrimitiveType::try_from(shape.element_type) {
            Ok(PrimitiveType::Invalid) | Err(_) => {
                Error::invalid(format!("the element type number {} is unknown", shape.element_type))
            }
            Ok(PrimitiveType::Tuple | PrimitiveType::Token) => Error::invalid("its shape must be that of a tensor"),
            Ok(other) => {
                Error::unsupported(format!("the type {} is not supported", other.as_str_name().to_ascii_lowercase()))
                    .help("use a wider element type")
            }
        });
    };
    if shape.dimensions.contains(&UNBOUNDED) {
        return Err(Error::unsupported("a dynamic size without a bound is not supported in HLO")
            .help("pass the program as StableHLO, or as `jax.export` serializes it"));
    }
    let ty = TensorType::new(element, shape.dimensions.iter().copied());
    ty.check_limits()?;
    ensure!(shape.dimensions.iter().all(|&size| size >= 0), "{ty} has a negative size");
    Ok(ty)
}

/// XLA's number for the size `?`.
pub(super) const UNBOUNDED: i64 = i64::MIN;

/// Gives each tensor in a shape that has no layout the row-major one.
pub(super) fn fill_layouts(shape: &mut ShapeProto) {
    shape.tuple_shapes.iter_mut().for_each(fill_layouts);
    if !matches!(shape.element_type(), PrimitiveType::Tuple | PrimitiveType::Token) {
        let minor_to_major = (0..shape.dimensions.len() as i64).rev().collect();
        shape.layout.get_or_insert_with(|| LayoutProto { minor_to_major, ..LayoutProto::default() }.into());
    }
}

/// How a tensor lies in the memory of the device that XLA compiled for.
#[derive(Clone, Debug, Default)]
pub(super) enum Layout {
    #[default]
    RowMajor,
    /// The axes, from the slowest to the fastest.
    Permuted(Vec<usize>),
    /// Tiled, sparse or padded.
    Other,
}

impl Layout {
    pub(super) fn of(shape: &ShapeProto) -> Result<Self> {
        let Some(layout) = &shape.layout else { return Ok(Self::RowMajor) };
        let (order, rank) = (&layout.minor_to_major, shape.dimensions.len());
        limits::check(rank, limits::MAX_RANK, "axes in a tensor")?;
        let is_permutation = order.len() == rank && (0..rank as i64).all(|axis| order.contains(&axis));
        ensure!(is_permutation || order.is_empty(), "the layout {order:?} does not order {rank} axes");
        let dense = layout.dim_level_types.iter().all(|&level| level == 0);
        Ok(if !dense || !layout.tiles.is_empty() || layout.physical_shape.is_some() {
            Self::Other
        } else if order.iter().rev().is_sorted() {
            Self::RowMajor
        } else {
            Self::Permuted(order.iter().rev().map(|&axis| axis as usize).collect())
        })
    }

    /// The layout of a literal's data, which XLA never tiles.
    pub(super) fn of_literal(shape: &ShapeProto) -> Result<Self> {
        let order =
            |layout: &LayoutProto| LayoutProto { minor_to_major: layout.minor_to_major.clone(), ..Default::default() };
        Self::of(&ShapeProto { layout: shape.layout.as_deref().map(order).map(Box::new), ..shape.clone() })
    }

    /// The type whose row-major data is the memory of a tensor of the type `logical`.
    pub(super) fn physical(&self, logical: &TensorType) -> TensorType {
        match self {
            Self::Permuted(axes) => TensorType::new(logical.element, axes.iter().map(|&axis| &logical.dims[axis])),
            Self::RowMajor | Self::Other => logical.clone(),
        }
    }
}
