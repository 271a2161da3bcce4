//! Element types.

use std::fmt;

/// The family of an element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Pred,
    Signed,
    Unsigned,
    Float,
    Complex,
}

/// How a float format spends bit patterns on infinity and NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Specials {
    /// The top exponent holds infinity and NaN.
    Ieee,
    /// No infinity; all ones after the sign is NaN.
    Finite,
    /// No infinity and no negative zero, whose pattern is NaN.
    FiniteUnsignedZero,
    /// No sign, zero, infinity or subnormals; all ones is NaN.
    ExponentOnly,
    /// No infinity and no NaN: overflow saturates, and NaN becomes negative zero.
    Absent,
}

/// The bits of a float type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FloatFormat {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub bias: i32,
    pub specials: Specials,
}

macro_rules! elements {
    ($($variant:ident $hlo:literal $mlir:literal $code:literal $bits:literal $class:ident
        $(($exponent:literal, $mantissa:literal, $bias:literal, $specials:ident))?;)*) => {
        /// The type of a tensor's elements. `Pred` is one byte, 0 or 1; complex is real, then imaginary.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum Element { $($variant),* }

        impl Element {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in HLO text.
            pub fn name(self) -> &'static str { match self { $(Self::$variant => $hlo),* } }

            /// The name in MLIR text.
            pub fn mlir_name(self) -> &'static str { match self { $(Self::$variant => $mlir),* } }

            /// The number in XLA's `PrimitiveType`.
            pub fn code(self) -> i32 { match self { $(Self::$variant => $code),* } }

            pub fn bits(self) -> u32 { match self { $(Self::$variant => $bits),* } }

            pub fn class(self) -> Class { match self { $(Self::$variant => Class::$class),* } }

            /// The bits of a real float type.
            pub fn format(self) -> Option<FloatFormat> {
                match self {
                    $($(Self::$variant => Some(FloatFormat {
                        exponent_bits: $exponent, mantissa_bits: $mantissa, bias: $bias, specials: Specials::$specials,
                    }),)?)*
                    _ => None,
                }
            }
        }
    };
}

elements! {
    Pred "pred" "i1" 1 8 Pred;
    S8 "s8" "i8" 2 8 Signed;
    S16 "s16" "i16" 3 16 Signed;
    S32 "s32" "i32" 4 32 Signed;
    S64 "s64" "i64" 5 64 Signed;
    U8 "u8" "ui8" 6 8 Unsigned;
    U16 "u16" "ui16" 7 16 Unsigned;
    U32 "u32" "ui32" 8 32 Unsigned;
    U64 "u64" "ui64" 9 64 Unsigned;
    F16 "f16" "f16" 10 16 Float (5, 10, 15, Ieee);
    Bf16 "bf16" "bf16" 16 16 Float (8, 7, 127, Ieee);
    F32 "f32" "f32" 11 32 Float (8, 23, 127, Ieee);
    F64 "f64" "f64" 12 64 Float (11, 52, 1023, Ieee);
    C64 "c64" "complex<f32>" 15 64 Complex;
    C128 "c128" "complex<f64>" 18 128 Complex;
    F8E5M2 "f8e5m2" "f8E5M2" 19 8 Float (5, 2, 15, Ieee);
    F8E4M3 "f8e4m3" "f8E4M3" 28 8 Float (4, 3, 7, Ieee);
    F8E3M4 "f8e3m4" "f8E3M4" 29 8 Float (3, 4, 3, Ieee);
    F8E4M3Fn "f8e4m3fn" "f8E4M3FN" 20 8 Float (4, 3, 7, Finite);
    F8E4M3Fnuz "f8e4m3fnuz" "f8E4M3FNUZ" 25 8 Float (4, 3, 8, FiniteUnsignedZero);
    F8E4M3B11Fnuz "f8e4m3b11fnuz" "f8E4M3B11FNUZ" 23 8 Float (4, 3, 11, FiniteUnsignedZero);
    F8E5M2Fnuz "f8e5m2fnuz" "f8E5M2FNUZ" 24 8 Float (5, 2, 16, FiniteUnsignedZero);
    F8E8M0Fnu "f8e8m0fnu" "f8E8M0FNU" 33 8 Float (8, 0, 127, ExponentOnly);
    S2 "s2" "i2" 26 2 Signed;
    S4 "s4" "i4" 21 4 Signed;
    U2 "u2" "ui2" 27 2 Unsigned;
    U4 "u4" "ui4" 22 4 Unsigned;
    F4E2M1Fn "f4e2m1fn" "f4E2M1FN" 32 4 Float (2, 1, 1, Absent);
}

impl Element {
    /// The size of one element that stands alone.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether the elements of a tensor share bytes: in row-major order, from the lowest bits of each.
    pub fn is_packed(self) -> bool {
        self.bits() < 8
    }

    /// The size of a tensor with these sizes, unless it overflows.
    pub fn bytes_of(self, dims: &[usize]) -> Option<usize> {
        if dims.contains(&0) {
            return Some(0);
        }
        let count = dims.iter().try_fold(1, |count: usize, &size| count.checked_mul(size))?;
        if self.is_packed() { Some(count.div_ceil(8 / self.bits() as usize)) } else { count.checked_mul(self.bytes()) }
    }

    pub fn is_float(self) -> bool {
        self.class() == Class::Float
    }

    pub fn is_complex(self) -> bool {
        self.class() == Class::Complex
    }

    pub fn is_integer(self) -> bool {
        matches!(self.class(), Class::Signed | Class::Unsigned)
    }

    /// The type of a complex number's parts; any other type is its own.
    pub fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    /// The complex type with parts of this type.
    pub fn complex(self) -> Option<Self> {
        match self {
            Self::F32 => Some(Self::C64),
            Self::F64 => Some(Self::C128),
            _ => None,
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
