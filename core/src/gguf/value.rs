//! The values of a file's metadata.

/// A value of the metadata. Numbers are widened, since writers differ in the types that they give one key.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// An integer of any width, with or without a sign.
    Integer(i128),
    /// An `f32` or an `f64`.
    Float(f64),
    /// A boolean.
    Bool(bool),
    /// Text, in which bytes that are not UTF-8 have become U+FFFD.
    String(String),
    /// Values of one kind.
    Array(Vec<Value>),
}

impl Value {
    /// The integer, if it is one that is not negative.
    pub fn as_u64(&self) -> Option<u64> {
        if let Self::Integer(integer) = self { (*integer).try_into().ok() } else { None }
    }

    /// The number, if it is one of either kind.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Integer(integer) => Some(integer as f64),
            Self::Float(float) => Some(float),
            _ => None,
        }
    }

    /// The boolean, if it is one.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(*value) } else { None }
    }

    /// The text, if it is text.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The members, if it is an array.
    pub fn as_array(&self) -> Option<&[Value]> {
        if let Self::Array(members) = self { Some(members) } else { None }
    }
}
