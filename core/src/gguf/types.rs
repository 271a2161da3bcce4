//! The types of tensors, and their numbers in a file.

use crate::{ElementType, Error, Result};

macro_rules! block_types {
    ($($(#[$doc:meta])* $name:ident $number:literal $values:literal $bytes:literal;)*) => {
        /// A way to quantize a run of a row's values as small codes and their scales. The names are ggml's.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(non_camel_case_types)]
        #[non_exhaustive]
        pub enum BlockType { $($(#[$doc])* $name = $number),* }

        impl BlockType {
            /// Every type that is decoded.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The values in one block.
            pub fn values(self) -> usize {
                match self { $(Self::$name => $values),* }
            }

            /// The bytes of one block.
            pub fn bytes(self) -> usize {
                match self { $(Self::$name => $bytes),* }
            }
        }
    };
}

block_types! {
    /// 4-bit codes and a scale.
    Q4_0 2 32 18;
    /// 4-bit codes, a scale and a minimum.
    Q4_1 3 32 20;
    /// 5-bit codes and a scale.
    Q5_0 6 32 22;
    /// 5-bit codes, a scale and a minimum.
    Q5_1 7 32 24;
    /// 8-bit codes and a scale.
    Q8_0 8 32 34;
    /// 2-bit codes, with a 4-bit scale and minimum for every 16.
    Q2_K 10 256 84;
    /// 3-bit codes, with a 6-bit scale for every 16.
    Q3_K 11 256 110;
    /// 4-bit codes, with a 6-bit scale and minimum for every 32.
    Q4_K 12 256 144;
    /// 5-bit codes, with a 6-bit scale and minimum for every 32.
    Q5_K 13 256 176;
    /// 6-bit codes, with an 8-bit scale for every 16.
    Q6_K 14 256 210;
    /// 4-bit indices of unevenly spaced levels, and a scale.
    IQ4_NL 20 32 18;
    /// The indices of `IQ4_NL`, with a 6-bit scale for every 32.
    IQ4_XS 23 256 136;
    /// 4-bit floats, and a power of two.
    MXFP4 39 32 17;
}

const PLAIN: &[(u32, ElementType)] = &[
    (0, ElementType::F32),
    (1, ElementType::F16),
    (24, ElementType::S8),
    (25, ElementType::S16),
    (26, ElementType::S32),
    (27, ElementType::S64),
    (28, ElementType::F64),
    (30, ElementType::Bf16),
];

/// The types that ggml has besides, to name them in messages.
const NOT_DECODED: &[(u32, &str)] = &[
    (9, "Q8_1"),
    (15, "Q8_K"),
    (16, "IQ2_XXS"),
    (17, "IQ2_XS"),
    (18, "IQ3_XXS"),
    (19, "IQ1_S"),
    (21, "IQ3_S"),
    (22, "IQ2_S"),
    (29, "IQ1_M"),
    (34, "TQ1_0"),
    (35, "TQ2_0"),
    (40, "NVFP4"),
    (41, "Q1_0"),
];

/// What a tensor whose type has this number is read as, and its blocks.
pub(super) fn of_number(number: u32) -> Result<(ElementType, Option<BlockType>)> {
    let plain = PLAIN.iter().find(|it| it.0 == number).map(|&(_, element)| (element, None));
    let blocks = BlockType::ALL.iter().find(|&&ty| ty as u32 == number).map(|&ty| (ElementType::U8, Some(ty)));
    plain.or(blocks).ok_or_else(|| {
        let what = match NOT_DECODED.iter().find(|it| it.0 == number) {
            Some((_, name)) => format!("the block type {name} is not supported"),
            None => format!("the block type number {number} is unknown"),
        };
        Error::unsupported(what).help(format!("use a file in F32, F16, BF16 or the block types {:?}", BlockType::ALL))
    })
}
