//! Element types, and the Rust types that stand for them.

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

use crate::ir::Element;
use crate::{Error, Result};

macro_rules! element_types {
    ($($(#[$doc:meta])* $name:ident $ir:ident $code:literal;)*) => {
        /// The type of an array's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum ElementType { $($(#[$doc])* $name),* }

        /// XLA's `PrimitiveType`, with its numbers: an element type, or a kind of value that is not an array.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum PrimitiveType {
            /// No type.
            Invalid = 0,
            /// A tuple.
            Tuple = 13,
            /// A handle that belongs to a back end. No op here takes or gives one.
            OpaqueType = 14,
            /// A value that orders effects and holds no data.
            Token = 17,
            $($(#[$doc])* $name = $code),*
        }

        impl ElementType {
            /// The same type as a [`PrimitiveType`].
            pub fn primitive_type(&self) -> PrimitiveType {
                match self { $(Self::$name => PrimitiveType::$name),* }
            }
        }

        impl PrimitiveType {
            /// The same type as an [`ElementType`], unless it is not that of an array.
            pub fn element_type(self) -> Result<ElementType> {
                match self {
                    $(Self::$name => Ok(ElementType::$name),)*
                    other => Err(Error::invalid(format!("{other:?} is not the type of an array's elements"))),
                }
            }
        }

        #[doc(hidden)]
        impl From<ElementType> for Element {
            fn from(ty: ElementType) -> Self {
                match ty { $(ElementType::$name => Self::$ir),* }
            }
        }

        #[doc(hidden)]
        impl From<Element> for ElementType {
            fn from(element: Element) -> Self {
                match element { $(Element::$ir => Self::$name),* }
            }
        }
    };
}

element_types! {
    /// A boolean, in one byte.
    Pred Pred 1;
    /// `i8`.
    S8 S8 2;
    /// `i16`.
    S16 S16 3;
    /// `i32`.
    S32 S32 4;
    /// `i64`.
    S64 S64 5;
    /// `u8`.
    U8 U8 6;
    /// `u16`.
    U16 U16 7;
    /// `u32`.
    U32 U32 8;
    /// `u64`.
    U64 U64 9;
    /// IEEE half precision.
    F16 F16 10;
    /// `f32`.
    F32 F32 11;
    /// The upper half of an `f32`.
    Bf16 Bf16 16;
    /// `f64`.
    F64 F64 12;
    /// Five bits of exponent and two of mantissa.
    F8E5M2 F8E5M2 19;
    /// Four bits of exponent and three of mantissa.
    F8E4M3 F8E4M3 28;
    /// Three bits of exponent and four of mantissa.
    F8E3M4 F8E3M4 29;
    /// As `F8E4M3`, with no infinity.
    F8E4M3FN F8E4M3Fn 20;
    /// As `F8E4M3`, with no infinity and no negative zero.
    F8E4M3FNUZ F8E4M3Fnuz 25;
    /// As `F8E4M3FNUZ`, with an exponent bias of 11.
    F8E4M3B11FNUZ F8E4M3B11Fnuz 23;
    /// As `F8E5M2`, with no infinity and no negative zero.
    F8E5M2FNUZ F8E5M2Fnuz 24;
    /// A power of two: eight bits of exponent and nothing else.
    F8E8M0FNU F8E8M0Fnu 33;
    /// Two `f32`s: the real part, then the imaginary.
    C64 C64 15;
    /// Two `f64`s: the real part, then the imaginary.
    C128 C128 18;
    /// The integers from -2 to 1, four to a byte.
    S2 S2 26;
    /// The integers from -8 to 7, two to a byte.
    S4 S4 21;
    /// The integers from 0 to 3, four to a byte.
    U2 U2 27;
    /// The integers from 0 to 15, two to a byte.
    U4 U4 22;
    /// Two bits of exponent and one of mantissa, with no infinity and no NaN, two to a byte.
    F4E2M1FN F4E2M1Fn 32;
}

impl ElementType {
    /// The size of one element. An array's elements of fewer than 8 bits share bytes, in row-major order and from the
    /// lowest bits of each. No Rust type stands for them: [`Literal::convert`](crate::Literal::convert) makes and reads
    /// them.
    pub fn element_size_in_bits(&self) -> usize {
        Element::from(*self).bits() as usize
    }

    /// The size of one element, rounded up.
    pub fn element_size_in_bytes(&self) -> usize {
        Element::from(*self).bytes()
    }
}

/// A Rust type with the bits of an [`ElementType`].
pub trait ArrayElement: NoUninit + CheckedBitPattern {
    /// The element type that it stands for.
    const TY: ElementType;
    /// Its size.
    const ELEMENT_SIZE_IN_BYTES: usize = size_of::<Self>();
    /// The value with no bit set.
    const ZERO: Self;
}

/// A Rust type that constants and literals can be made from. Every [`ArrayElement`] of this crate is one.
pub trait NativeType: ArrayElement {}

macro_rules! rust_types {
    ($($rust:ty, $ty:ident, $zero:expr;)*) => {$(
        impl ArrayElement for $rust {
            const TY: ElementType = ElementType::$ty;
            const ZERO: Self = $zero;
        }
        impl NativeType for $rust {}
    )*};
}

macro_rules! eight_bit_floats {
    ($($name:ident),*) => {$(
        #[doc = concat!("The bits of an [`ElementType::", stringify!($name), "`].")]
        /// [`Literal::convert`](crate::Literal::convert) turns such values into `f32`s and back.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(pub u8);
        rust_types! { $name, $name, Self(0); }
    )*};
}

rust_types! {
    bool, Pred, false;
    i8, S8, 0;
    i16, S16, 0;
    i32, S32, 0;
    i64, S64, 0;
    u8, U8, 0;
    u16, U16, 0;
    u32, U32, 0;
    u64, U64, 0;
    half::f16, F16, half::f16::ZERO;
    half::bf16, Bf16, half::bf16::ZERO;
    f32, F32, 0.0;
    f64, F64, 0.0;
}

eight_bit_floats!(F8E5M2, F8E4M3FN, F8E8M0FNU);

/// How [`XlaOp::rng_bit_generator`](crate::XlaOp::rng_bit_generator) makes its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RandomAlgorithm {
    /// The choice of XLA's CPU back end.
    Default = 0,
    /// Threefry 2x32, with a state of `u64[2]`.
    ThreeFry = 1,
    /// Philox 4x32, with a state of `u64[2]` or `u64[3]`.
    Philox = 2,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn primitive_types_have_xlas_numbers() {
        for &element in Element::ALL {
            let primitive = ElementType::from(element).primitive_type();
            assert_eq!(primitive as i32, element.code());
            assert_eq!(Element::from(primitive.element_type().unwrap()), element);
        }
    }
}
