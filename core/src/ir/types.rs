//! The types of values.

use std::fmt;
use std::sync::Arc;

use super::{Dim, Element, SymbolValues};
use crate::{Error, Result};

/// An element type and the sizes of the axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
        self.count() * self.element.bytes()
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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Tensor(TensorType),
    Tuple(Arc<[Type]>),
    Token,
}

impl Type {
    pub fn tuple(members: impl IntoIterator<Item = impl Into<Type>>) -> Self {
        Self::Tuple(members.into_iter().map(Into::into).collect())
    }

    pub fn as_tensor(&self) -> Option<&TensorType> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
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
