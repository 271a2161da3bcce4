//! The shapes of arrays and tuples, with plain numbers for sizes.

use super::{ArrayElement, ElementType, PrimitiveType};
use crate::ir::Tensor;
use crate::{Error, Result};

/// An element type and the size of each axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArrayShape {
    ty: ElementType,
    dims: Vec<i64>,
}

impl ArrayShape {
    /// The shape of an array of `E`.
    pub fn new<E: ArrayElement>(dims: Vec<i64>) -> Self {
        Self::new_with_type(E::TY, dims)
    }

    /// The shape of an array of `ty`.
    pub fn new_with_type(ty: ElementType, dims: Vec<i64>) -> Self {
        Self { ty, dims }
    }

    #[doc(hidden)]
    pub fn of_sizes(ty: impl Into<ElementType>, dims: &[usize]) -> Self {
        Self::new_with_type(ty.into(), dims.iter().map(|&size| size as i64).collect())
    }

    pub(super) fn of_tensor(tensor: &Tensor) -> Self {
        Self::of_sizes(tensor.element(), tensor.dims())
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.ty
    }

    /// The same as [`element_type`](Self::element_type).
    pub fn ty(&self) -> ElementType {
        self.ty
    }

    /// The type of the elements, as a [`PrimitiveType`].
    pub fn primitive_type(&self) -> PrimitiveType {
        self.ty.primitive_type()
    }

    /// The number of elements. A dynamic axis counts at its bound.
    pub fn element_count(&self) -> usize {
        self.dims.iter().fold(1, |count, size| count.saturating_mul(size.unsigned_abs() as usize))
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[i64] {
        &self.dims
    }

    /// The size of the first axis, if there is one.
    pub fn first_dim(&self) -> Option<i64> {
        self.dims.first().copied()
    }

    /// The size of the last axis, if there is one.
    pub fn last_dim(&self) -> Option<i64> {
        self.dims.last().copied()
    }
}

/// The shape of any value.
///
/// ```
/// use vulkhlo_core::Shape;
///
/// let (rows, columns) = <(i64, i64)>::try_from(&Shape::array::<f32>(vec![2, 3]))?;
/// assert_eq!((rows, columns), (2, 3));
/// # Ok::<(), vulkhlo_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    /// A tuple, with its members' shapes.
    Tuple(Vec<Shape>),
    /// An array.
    Array(ArrayShape),
    /// Anything else, such as a token.
    Unsupported(PrimitiveType),
}

impl Shape {
    /// The shape of an array of `E`.
    pub fn array<E: ArrayElement>(dims: Vec<i64>) -> Self {
        Self::array_with_type(E::TY, dims)
    }

    /// The shape of an array of `ty`.
    pub fn array_with_type(ty: ElementType, dims: Vec<i64>) -> Self {
        Self::Array(ArrayShape::new_with_type(ty, dims))
    }

    /// The shape of a tuple.
    pub fn tuple(shapes: Vec<Self>) -> Self {
        Self::Tuple(shapes)
    }

    /// An array's element type, or what else the value is.
    pub fn primitive_type(&self) -> PrimitiveType {
        match self {
            Self::Array(array) => array.primitive_type(),
            Self::Tuple(_) => PrimitiveType::Tuple,
            Self::Unsupported(ty) => *ty,
        }
    }

    /// Whether it is a tuple's.
    pub fn is_tuple(&self) -> bool {
        self.tuple_size().is_some()
    }

    /// The number of members, if it is a tuple's.
    pub fn tuple_size(&self) -> Option<usize> {
        if let Self::Tuple(members) = self { Some(members.len()) } else { None }
    }
}

impl TryFrom<&Shape> for ArrayShape {
    type Error = Error;

    fn try_from(shape: &Shape) -> Result<Self> {
        match shape {
            Shape::Array(array) => Ok(array.clone()),
            other => Err(Error::invalid(format!("expected an array, but this is a {:?}", other.primitive_type()))),
        }
    }
}

/// The sizes of exactly `N` axes.
pub(super) fn exactly<T: Copy + std::fmt::Debug, const N: usize>(dims: &[T]) -> Result<[T; N]> {
    dims.try_into().map_err(|_| Error::invalid(format!("expected an array of rank {N}, but its sizes are {dims:?}")))
}

macro_rules! sizes_as_tuple {
    ($($tuple:ty = $($size:ident),*;)*) => {$(
        impl TryFrom<&ArrayShape> for $tuple {
            type Error = Error;
            fn try_from(shape: &ArrayShape) -> Result<Self> {
                exactly(shape.dims()).map(|[$($size),*]| ($($size),*))
            }
        }

        impl TryFrom<&Shape> for $tuple {
            type Error = Error;
            fn try_from(shape: &Shape) -> Result<Self> {
                Self::try_from(&ArrayShape::try_from(shape)?)
            }
        }
    )*};
}

sizes_as_tuple! {
    i64 = a;
    (i64, i64) = a, b;
    (i64, i64, i64) = a, b, c;
    (i64, i64, i64, i64) = a, b, c, d;
    (i64, i64, i64, i64, i64) = a, b, c, d, e;
}
