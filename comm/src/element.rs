//! Element types and reductions.

use half::{bf16, f16};

/// How the ranks' elements are combined.
///
/// Integers wrap. Floats follow IEEE 754: `Min` and `Max` pass a NaN on, and order −0 below +0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The least value.
    Min,
    /// The greatest value.
    Max,
    /// Bitwise and, of integers.
    And,
    /// Bitwise or, of integers.
    Or,
    /// Bitwise exclusive or, of integers.
    Xor,
}

impl ReduceOp {
    /// In the order of declaration.
    pub(crate) const NAMES: [&str; 7] = ["sum", "product", "min", "max", "and", "or", "xor"];
}

/// A type that ranks can exchange: the integers of 8 to 64 bits, [`f16`], [`bf16`], `f32` and `f64`.
pub trait Element: bytemuck::Pod + Send + Sync + Typed {}

/// Seals [`Element`]: it cannot be named outside this crate.
pub trait Typed {
    const TYPE: DataType;
}

macro_rules! elements {
    ($($variant:ident $type:ident),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum DataType { $($variant),* }

        impl DataType {
            /// In the order of declaration.
            pub(crate) const NAMES: &[&str] = &[$(stringify!($type)),*];

            pub(crate) fn bytes(self) -> usize {
                match self { $(Self::$variant => size_of::<$type>()),* }
            }
        }

        $(
            impl Element for $type {}

            impl Typed for $type {
                const TYPE: DataType = DataType::$variant;
            }
        )*
    };
}

elements!(I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64, F16 f16, Bf16 bf16, F32 f32, F64 f64);
