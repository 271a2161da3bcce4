//! The types of values in a kernel.

use vulkhlo_core::ir::{Class, Element};

/// The type of a value in a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Ty {
    Bool,
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
    /// Two or four `U32`s, which memory moves as one.
    Vector(u8),
    Matrix(MatrixTy),
}

/// A cooperative matrix, whose elements are spread over a subgroup in a way that is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct MatrixTy {
    pub element: Element,
    pub rows: u16,
    pub columns: u16,
    pub role: Role,
}

/// A matrix's place in `A * B + accumulator`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Role {
    A,
    B,
    Accumulator,
}

impl Ty {
    /// The type that a real element is computed in.
    pub fn of(element: Element) -> Self {
        match (element.class(), element.real().bytes() == 8) {
            (Class::Pred, _) => Self::Bool,
            (Class::Unsigned, false) => Self::U32,
            (Class::Unsigned, true) => Self::U64,
            (Class::Signed, false) => Self::I32,
            (Class::Signed, true) => Self::I64,
            (Class::Float | Class::Complex, false) => Self::F32,
            (Class::Float | Class::Complex, true) => Self::F64,
        }
    }

    /// A `U32`, or a vector of them.
    pub fn of_words(count: u32) -> Self {
        if count == 1 { Self::U32 } else { Self::Vector(count as u8) }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::U32 | Self::I32 | Self::U64 | Self::I64)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::I32 | Self::I64)
    }

    /// Of a matrix, the bits of an element.
    pub fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::U32 | Self::I32 | Self::F32 => 32,
            Self::U64 | Self::I64 | Self::F64 => 64,
            Self::Vector(words) => 32 * u32::from(words),
            Self::Matrix(matrix) => matrix.element.bits(),
        }
    }

    /// The size of an element of a shared array.
    pub fn shared_bytes(self) -> u64 {
        (self.bits().max(32) / 8).into()
    }

    /// The unsigned integer of the same width.
    pub fn unsigned(self) -> Self {
        if self.bits() == 64 { Self::U64 } else { Self::U32 }
    }

    /// The signed integer of the same width.
    pub fn signed(self) -> Self {
        if self.bits() == 64 { Self::I64 } else { Self::I32 }
    }

    /// The bit pattern of all ones.
    pub(crate) fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }
}
