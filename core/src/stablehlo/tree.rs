//! A small generic MLIR tree: what text and bytecode both parse to.
//!
//! Ops have their StableHLO names. Attributes have their VHLO names, so a struct such as a gather's dimension
//! numbers is spread over its op's attributes.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use super::quantized::{Quantization, Reading};
use crate::ir::{Class, Dim, Element, Tensor, TensorType, Type};
use crate::{Error, Result, Span, limits};

pub type Name = Rc<str>;

/// An SSA value, numbered over the whole module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueId(pub usize);

#[derive(Clone, Debug, PartialEq)]
pub enum Ty {
    /// A size of `None` is `?`.
    Tensor(Element, Rc<[Option<i64>]>),
    Scalar(Element),
    Tuple(Rc<[Ty]>),
    Token,
    /// A scalar or a tensor of stored integers, and their meaning. None is left when the import begins.
    Quantized(Rc<Ty>, Rc<Quantization>),
    /// The name of any other type. It is refused only if code that can run has a value of it.
    Other(Name),
}

/// A tensor literal. `data` is a scalar if all elements are alike.
#[derive(Debug)]
pub struct Dense {
    pub dims: Vec<usize>,
    pub data: Tensor,
}

#[derive(Clone, Debug)]
pub enum Attr {
    /// What VHLO writes for an optional attribute that is not set.
    Unset,
    /// Also a Boolean. A unit attribute is 1.
    Int(i64),
    Float(f64),
    /// Also a symbol, and the name of an enum's member or of an element type.
    Str(Name),
    List(Rc<[Attr]>),
    Dict(Dict),
    Dense(Rc<Dense>),
    /// A literal that was printed without its elements.
    Elided,
    /// What is left of a quantized type, on an op that converts from or to it.
    Reading(Rc<Reading>),
    /// Something that is not decoded, and why it cannot be used.
    Opaque(Error),
}

#[derive(Clone, Debug, Default)]
pub struct Dict(pub Rc<[(Name, Attr)]>);

/// A block argument or an op's result.
#[derive(Debug)]
pub struct Definition {
    pub id: ValueId,
    pub ty: Ty,
}

/// One block.
#[derive(Debug, Default)]
pub struct Region {
    pub arguments: Vec<Definition>,
    /// The location of each argument, as an index into [`Tree::locations`].
    pub argument_locations: Vec<usize>,
    pub operations: Vec<Operation>,
}

#[derive(Debug)]
pub struct Operation {
    pub name: Name,
    pub operands: Vec<ValueId>,
    pub results: Vec<Definition>,
    pub attrs: Dict,
    pub regions: Vec<Region>,
    /// An index into [`Tree::locations`].
    pub location: usize,
}

/// The outermost name in a location, and its innermost place.
#[derive(Clone, Debug, Default)]
pub struct Location {
    pub name: Option<Arc<str>>,
    pub span: Span,
}

#[derive(Debug)]
pub struct Tree {
    /// The `builtin.module`.
    pub module: Operation,
    pub locations: Vec<Location>,
}

/// The most numbers in one attribute that is not a constant's value.
const MAX_NUMBERS: usize = 2 * limits::MAX_DEVICES;

/// The most attributes on one op. Ops can share a dictionary that each copies, so this bounds their memory.
const MAX_ATTRIBUTES: usize = 64;

pub fn check_attribute_count(count: usize) -> Result<()> {
    limits::check(count, MAX_ATTRIBUTES, "attributes on one op")
}

impl Ty {
    pub fn tensor(element: &Self, dims: Vec<Option<i64>>) -> Result<Self> {
        limits::check(dims.len(), limits::MAX_RANK, "axes")?;
        Ok(match element {
            Self::Scalar(element) => Self::Tensor(*element, dims.into()),
            Self::Quantized(storage, meaning) if matches!(**storage, Self::Scalar(_)) => {
                Self::Quantized(Self::tensor(storage, dims)?.into(), meaning.clone())
            }
            Self::Other(_) => element.clone(),
            _ => Self::Other("tensor of values that are not numbers".into()),
        })
    }

    /// Also a future: an asynchronous op runs where it starts. The op that takes a member out says if it is quantized.
    pub fn tuple(members: Vec<Self>) -> Self {
        Self::Tuple(members.iter().map(Self::stored).cloned().collect())
    }

    fn stored(&self) -> &Self {
        if let Self::Quantized(storage, _) = self { storage } else { self }
    }

    pub fn complex(part: &Self) -> Self {
        match part {
            Self::Scalar(part) => Self::named(&format!("complex<{}>", part.mlir_name())),
            _ => Self::Other("complex<...>".into()),
        }
    }

    /// The scalar type with this name in MLIR text.
    pub fn named(name: &str) -> Self {
        let plain = if name == "index" { "i64" } else { name.strip_prefix('s').unwrap_or(name) };
        let element = Element::ALL.iter().find(|element| element.mlir_name() == plain);
        element.map_or_else(|| Self::Other(name.into()), |element| Self::Scalar(*element))
    }

    pub fn unsupported(&self) -> Error {
        Error::unsupported(format!("the type {self} is not supported")).help(
            "use ranked tensors of integers of 2 to 64 bits, JAX's floats, complex numbers or uniform quantized types",
        )
    }

    /// The IR's type, with `unknown` giving the size of each `?` from its axis.
    pub fn to_ir(&self, unknown: &mut dyn FnMut(usize) -> Result<Dim>) -> Result<Type> {
        Ok(match self {
            Self::Tensor(element, dims) => {
                let size =
                    |(axis, dim): (usize, &Option<i64>)| dim.map_or_else(|| unknown(axis), |size| Ok(size.into()));
                TensorType { element: *element, dims: dims.iter().enumerate().map(size).collect::<Result<_>>()? }.into()
            }
            Self::Tuple(members) => {
                Type::Tuple(members.iter().map(|member| member.to_ir(unknown)).collect::<Result<_>>()?)
            }
            Self::Token => Type::Token,
            Self::Scalar(_) | Self::Quantized(..) | Self::Other(_) => return Err(self.unsupported()),
        })
    }

    /// The IR's type, if there is no `?`.
    pub fn to_static_ir(&self) -> Result<Type> {
        self.to_ir(&mut |_| Err(Error::invalid(format!("the sizes of {self} must be static here"))))
    }

    /// The element type and sizes of a literal.
    pub fn as_static(&self) -> Result<(Element, Vec<usize>)> {
        let Self::Tensor(element, dims) = self.stored() else { return Err(self.unsupported()) };
        let dims = dims.iter().map(|&dim| usize::try_from(dim?).ok()).collect::<Option<_>>();
        Ok((*element, dims.ok_or_else(|| Error::invalid(format!("the sizes of {self} must be static here")))?))
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(element, dims) => {
                let size = |dim: &Option<i64>| dim.map_or("?x".to_string(), |size| format!("{size}x"));
                write!(f, "tensor<{}{}>", dims.iter().map(size).collect::<String>(), element.mlir_name())
            }
            Self::Scalar(element) => f.write_str(element.mlir_name()),
            Self::Tuple(members) => {
                write!(f, "tuple<{}>", members.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Token => f.write_str("!stablehlo.token"),
            Self::Quantized(storage, _) => write!(f, "quantized {storage}"),
            Self::Other(name) => f.write_str(name),
        }
    }
}

/// The number of elements, or `usize::MAX` if there are more.
pub fn count(dims: &[usize]) -> usize {
    dims.iter().fold(1, |count: usize, &dim| count.saturating_mul(dim))
}

impl Dense {
    /// From the little-endian bytes of all elements, or of one that stands for all.
    pub fn new(element: Element, dims: Vec<usize>, bytes: &[u8]) -> Result<Self> {
        let is_splat = bytes.len() == element.bytes() && count(&dims) != 1;
        let data = Tensor::from_unpacked(element, if is_splat { Vec::new() } else { dims.clone() }, bytes)?;
        Ok(Self { dims, data })
    }

    /// From MLIR's raw data, in which Booleans may be bit-packed.
    pub fn from_raw(element: Element, dims: Vec<usize>, bytes: &[u8]) -> Result<Self> {
        if element != Element::Pred {
            return Self::new(element, dims, bytes);
        }
        let count = count(&dims);
        let truths: Vec<u8> = match bytes.len() == count.div_ceil(8) && bytes.len() != count {
            true => (0..count).map(|i| bytes[i / 8] >> (i % 8) & 1).collect(),
            false => bytes.iter().map(|&byte| u8::from(byte != 0)).collect(),
        };
        Self::new(element, dims, &truths)
    }

    pub fn is_splat(&self) -> bool {
        self.data.dims() != self.dims
    }

    /// The elements, if they are Booleans or integers, at most `limit`, and each within an `i64`.
    pub fn integers(&self, limit: usize) -> Option<Vec<i64>> {
        let (element, count) = (self.data.element(), count(&self.dims));
        if count > limit || element.is_float() || element.is_complex() {
            return None;
        }
        let value = |bytes: &[u8]| {
            let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            let unused = 64 - element.bits();
            match element.class() {
                Class::Signed => Some((bits << unused) as i64 >> unused),
                _ => i64::try_from(bits).ok(),
            }
        };
        self.data.unpacked().chunks(element.bytes()).cycle().take(count).map(value).collect()
    }
}

impl Attr {
    pub fn opaque(what: impl fmt::Display) -> Self {
        Self::Opaque(Error::unsupported(format!("{what} is not supported here")))
    }

    pub fn of_type(ty: &Ty) -> Self {
        if let Ty::Scalar(element) = ty { Self::Str(element.mlir_name().into()) } else { Self::opaque("a type") }
    }

    pub fn dict<const N: usize>(entries: [(&str, Attr); N]) -> Self {
        Self::Dict(entries.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    pub fn list(items: Vec<Attr>) -> Self {
        Self::List(items.into())
    }

    fn expected(&self, what: &str) -> Error {
        match self {
            Self::Opaque(why) => why.clone(),
            Self::Elided => Error::invalid("a constant's elements are not in the text")
                .help("print the module in full, as `lowered.as_text()` does, or pass its bytecode"),
            _ => Error::invalid(format!("expected {what}")),
        }
    }

    pub fn int(&self) -> Result<i64> {
        if let Self::Int(value) = self { Ok(*value) } else { Err(self.expected("an integer")) }
    }

    pub fn index(&self) -> Result<usize> {
        index(self.int()?)
    }

    pub fn float(&self) -> Result<f64> {
        if let Self::Float(value) = self { Ok(*value) } else { Err(self.expected("a float")) }
    }

    pub fn str(&self) -> Result<&str> {
        if let Self::Str(value) = self { Ok(value) } else { Err(self.expected("a name")) }
    }

    pub fn items(&self) -> Result<&[Attr]> {
        if let Self::List(items) = self { Ok(items) } else { Err(self.expected("a list")) }
    }

    pub fn entries(&self) -> Result<&Dict> {
        if let Self::Dict(dict) = self { Ok(dict) } else { Err(self.expected("a dictionary")) }
    }

    pub fn dense(&self) -> Result<&Rc<Dense>> {
        if let Self::Dense(dense) = self { Ok(dense) } else { Err(self.expected("a dense tensor")) }
    }

    /// The integers of a list, a list of pairs or a tensor, in a row.
    pub fn ints(&self) -> Result<Vec<i64>> {
        if let Self::Dense(dense) = self {
            return dense.integers(MAX_NUMBERS).ok_or_else(|| self.expected("a short list of integers"));
        }
        let row = |item: &Self| match item {
            Self::List(pair) if pair.len() == 2 => pair.iter().map(Self::int).collect(),
            _ => Ok(vec![item.int()?]),
        };
        Ok(self.items()?.iter().map(row).collect::<Result<Vec<_>>>()?.concat())
    }
}

pub fn index(value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| Error::invalid(format!("{value} is negative")))
}

impl FromIterator<(Name, Attr)> for Dict {
    fn from_iter<I: IntoIterator<Item = (Name, Attr)>>(entries: I) -> Self {
        Self(entries.into_iter().filter(|(_, value)| !matches!(value, Attr::Unset)).collect())
    }
}

impl Dict {
    pub fn get(&self, name: &str) -> Option<&Attr> {
        self.0.iter().find(|(key, _)| **key == *name).map(|(_, value)| value)
    }

    /// Reads an attribute that may be absent.
    pub fn optional<'a, T>(&'a self, name: &str, read: impl FnOnce(&'a Attr) -> Result<T>) -> Result<Option<T>> {
        self.get(name).map(read).transpose().map_err(|error| error.about(format!("attribute `{name}`")))
    }

    /// Reads an attribute that must be present.
    pub fn required<'a, T>(&'a self, name: &str, read: impl FnOnce(&'a Attr) -> Result<T>) -> Result<T> {
        self.optional(name, read)?.ok_or_else(|| Error::invalid(format!("the attribute `{name}` is missing")))
    }

    pub fn index(&self, name: &str) -> Result<usize> {
        self.required(name, Attr::index)
    }

    pub fn str(&self, name: &str) -> Result<&str> {
        self.required(name, Attr::str)
    }

    /// False if absent.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.optional(name, Attr::int)?.is_some_and(|value| value != 0))
    }

    /// Empty if absent.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        Ok(self.optional(name, Attr::ints)?.unwrap_or_default())
    }

    /// Empty if absent.
    pub fn axes(&self, name: &str) -> Result<Vec<usize>> {
        Ok(self.optional(name, |attr| attr.ints()?.into_iter().map(index).collect())?.unwrap_or_default())
    }

    /// Empty if absent.
    pub fn items(&self, name: &str) -> Result<&[Attr]> {
        Ok(self.optional(name, Attr::items)?.unwrap_or_default())
    }

    /// The value that goes with the enum member that the attribute names.
    pub fn choice<T: Copy>(&self, name: &str, members: &[(&str, T)]) -> Result<T> {
        let given = self.str(name)?;
        let member = members.iter().find(|(member, _)| *member == given);
        member.map(|(_, value)| *value).ok_or_else(|| Error::invalid(format!("`{given}` is not a known {name}")))
    }
}

impl Operation {
    pub fn region(&self, index: usize) -> Result<&Region> {
        self.regions.get(index).ok_or_else(|| Error::invalid("a region is missing"))
    }

    /// The ops directly inside this one.
    pub fn inner(&self) -> impl Iterator<Item = &Self> {
        self.regions.iter().flat_map(|region| &region.operations)
    }

    pub fn op_count(&self) -> usize {
        1 + self.inner().map(Self::op_count).sum::<usize>()
    }

    /// The attributes of a function's argument or result: `list` is `arg_attrs` or `res_attrs`.
    pub fn attrs_of(&self, list: &str, index: usize) -> Result<Dict> {
        self.attrs.items(list)?.get(index).map_or(Ok(Dict::default()), |attrs| attrs.entries().cloned())
    }

    /// The type of the first result.
    pub fn result_type(&self) -> Result<&Ty> {
        self.results.first().map(|result| &result.ty).ok_or_else(|| Error::invalid("it has no result"))
    }

    /// The element type of the first result.
    pub fn result_element(&self) -> Result<Element> {
        match self.result_type()? {
            Ty::Tensor(element, _) => Ok(*element),
            other => Err(other.unsupported()),
        }
    }

    /// Whether `test` holds for this op or for any op inside it.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.inner().any(|inner| inner.any(test))
    }
}
