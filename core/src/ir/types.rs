//! The types of values.

use std::fmt;
use std::sync::Arc;

use super::{Dim, Element, SymbolValues};
use crate::{Error, Result, limits};

/// An element type and the sizes of the axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct TensorType {
    pub element: Element,
    pub dims: Vec<Dim>,
}

impl TensorType {
    pub fn new(element: Element, dims: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        Self { element, dims: dims.into_iter().map(Into::into).collect() }
    }

    pub fn scalar(element: Element) -> Self {
        Self { element, dims: Vec::new() }
    }

    pub fn with_element(&self, element: Element) -> Self {
        Self { element, dims: self.dims.clone() }
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The number of elements.
    pub fn count(&self) -> Dim {
        self.dims.iter().product()
    }

    pub fn bytes(&self) -> Dim {
        match self.element.is_packed() {
            true => self.count().ceil_div(i64::from(8 / self.element.bits())),
            false => self.count() * self.element.bytes(),
        }
    }

    /// Refuses a type that exceeds the [`limits`], or whose size overflowed.
    pub fn check_limits(&self) -> Result<()> {
        limits::check(self.rank(), limits::MAX_RANK, "axes in a tensor")?;
        let least = |dim: &Dim| match dim.as_constant() {
            Some(size) => usize::try_from(size.max(1)).unwrap_or(usize::MAX),
            None if dim.overflowed() => usize::MAX,
            None => 1,
        };
        let bytes = self.dims.iter().map(least).fold(self.element.bytes(), usize::saturating_mul);
        limits::check(bytes, limits::MAX_TENSOR_BYTES, "bytes in a tensor").map_err(|error| error.about(self))
    }

    /// The type with each size replaced.
    pub fn map_dims(&self, replace: &mut dyn FnMut(&Dim) -> Dim) -> Self {
        Self::new(self.element, self.dims.iter().map(replace))
    }

    /// The sizes, if all are constant.
    pub fn constant_dims(&self) -> Option<Vec<usize>> {
        self.dims.iter().map(|dim| usize::try_from(dim.as_constant()?).ok()).collect()
    }

    /// The sizes at the given values of their symbols.
    pub fn eval(&self, values: &SymbolValues) -> Result<Vec<usize>> {
        let eval = |dim: &Dim| {
            let size = dim.eval(values)?;
            usize::try_from(size).map_err(|_| Error::invalid(format!("the size {dim} of {self} is {size}")))
        };
        self.dims.iter().map(eval).collect()
    }
}

/// The type of an instruction's value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Type {
    Tensor(TensorType),
    Tuple(#[serde(with = "crate::shared")] Arc<[Type]>),
    Token,
}

impl Type {
    pub fn tuple(members: impl IntoIterator<Item = impl Into<Type>>) -> Self {
        Self::Tuple(members.into_iter().map(Into::into).collect())
    }

    /// One member as itself, and any other number as a tuple.
    pub fn one_or_tuple(members: impl IntoIterator<Item = impl Into<Type>>) -> Self {
        match <[Self; 1]>::try_from(members.into_iter().map(Into::into).collect::<Vec<_>>()) {
            Ok([one]) => one,
            Err(members) => Self::tuple(members),
        }
    }

    /// The type with each size replaced.
    pub fn map_dims(&self, replace: &mut dyn FnMut(&Dim) -> Dim) -> Self {
        match self {
            Self::Tensor(tensor) => tensor.map_dims(replace).into(),
            Self::Tuple(members) => Self::tuple(members.iter().map(|member| member.map_dims(replace))),
            Self::Token => Self::Token,
        }
    }

    pub fn as_tensor(&self) -> Option<&TensorType> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    /// The tuple members and axes in it: about the work of comparing it with another.
    pub fn weight(&self) -> usize {
        match self {
            Self::Tensor(tensor) => tensor.rank(),
            Self::Tuple(members) => members.iter().map(|member| 1 + member.weight()).sum(),
            Self::Token => 0,
        }
    }

    /// The tuple indices that lead to each of the [`leaves`](Self::leaves).
    pub fn leaf_paths(&self) -> Vec<Vec<usize>> {
        match self {
            Self::Tensor(_) => vec![Vec::new()],
            Self::Tuple(members) => {
                let below = |(index, member): (usize, &Self)| {
                    member.leaf_paths().into_iter().map(move |path| [vec![index], path].concat())
                };
                members.iter().enumerate().flat_map(below).collect()
            }
            Self::Token => Vec::new(),
        }
    }

    /// The tensors in it, depth first. Tokens hold no data and are left out.
    pub fn leaves(&self) -> Vec<&TensorType> {
        match self {
            Self::Tensor(tensor) => vec![tensor],
            Self::Tuple(members) => members.iter().flat_map(Self::leaves).collect(),
            Self::Token => Vec::new(),
        }
    }
}

impl From<TensorType> for Type {
    fn from(tensor: TensorType) -> Self {
        Self::Tensor(tensor)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.dims.iter().map(Dim::to_string).collect();
        write!(f, "{}[{}]", self.element, dims.join(","))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::Tuple(members) => {
                write!(f, "({})", members.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Token => f.write_str("token[]"),
        }
    }
}
