//! The decoding of each block type, as ordinary ops.
//!
//! Every value is a function of a few bytes at places that its index gives, with no gather and no concatenation, so that
//! a compiler can decode a weight where it is used. A product of a scale and a code is exact in `f32`, so a fused
//! multiply-add changes no bit.

use super::BlockType;
use crate::PrimitiveType::{F16, F32, S8, S32};
use crate::{Dim, ElementType, Error, PrimitiveType, Result, XlaOp};

/// The levels of `IQ4_NL` and `IQ4_XS`.
const LEVELS: [[i8; 4]; 4] = [[-127, -104, -83, -65], [-49, -35, -22, -10], [1, 13, 25, 38], [53, 69, 89, 113]];

/// Twice the magnitudes of a 4-bit float, one in each nibble.
const FP4_MAGNITUDES: u32 = 0xC864_3210;

impl BlockType {
    /// The `F32` values of `blocks`, a `U8` array of `[.., block, byte]`, with a row's blocks joined into one last axis.
    /// They have the bits that ggml gives. The other axes may be named, or be gathered from a larger tensor.
    #[track_caller]
    pub fn decode(self, blocks: &XlaOp) -> Result<XlaOp> {
        let dims = blocks.dims_dyn()?;
        if blocks.ty()? != PrimitiveType::U8 || !matches!(&dims[..], [.., _, bytes] if *bytes == self.bytes() as i64) {
            let bytes = self.bytes();
            return Err(Error::invalid(format!("{self:?} blocks are u8[.., blocks, {bytes}], but this is {blocks:?}")));
        }
        self.groups(Block(blocks))?.collapse(&[-3, -2, -1])
    }

    /// The values as `[.., block, group, value]`, where a group shares its scale.
    fn groups(self, b: Block) -> Result<XlaOp> {
        match self {
            Self::Q4_0 => scaled(&b.half(0)?, &(b.fields(2, 16, 16, 4)? - 8)?),
            Self::Q4_1 => scaled(&b.half(0)?, &b.fields(4, 16, 16, 4)?)? + per_group(&b.half(2)?),
            Self::Q5_0 => scaled(&b.half(0)?, &(join(b.fields(2, 4, 1, 1)?, 4, b.fields(6, 16, 16, 4)?)? - 16)?),
            Self::Q5_1 => {
                let codes = join(b.fields(4, 4, 1, 1)?, 4, b.fields(8, 16, 16, 4)?)?;
                scaled(&b.half(0)?, &codes)? + per_group(&b.half(2)?)
            }
            Self::Q8_0 => scaled(&b.half(0)?, &b.signed(2, 32)?),
            Self::Q2_K => {
                let pairs = b.unsigned(0, 16)?;
                let (scales, minima) =
                    (times(&b.half(80)?, &mask(&pairs, 15)?)?, times(&b.half(82)?, &down(&pairs, 4)?)?);
                scaled(&scales, &b.fields(16, 64, 32, 2)?)? - per_group(&minima)
            }
            Self::Q3_K => {
                let scales = (join(b.fields(104, 4, 4, 2)?, 4, b.fields(96, 8, 8, 4)?)? - 32)?;
                let codes = (join(b.fields(0, 32, 32, 1)?, 2, b.fields(32, 64, 32, 2)?)? - 4)?;
                scaled(&times(&b.half(108)?, &scales)?, &codes)
            }
            Self::Q4_K => b.with_six_bit_scales(&b.fields(16, 128, 32, 4)?),
            Self::Q5_K => b.with_six_bit_scales(&join(b.fields(16, 32, 32, 1)?, 4, b.fields(48, 128, 32, 4)?)?),
            Self::Q6_K => {
                let codes = (join(b.fields(128, 64, 32, 2)?, 4, b.fields(0, 128, 64, 4)?)? - 32)?;
                scaled(&times(&b.half(208)?, &b.signed(192, 16)?)?, &codes)
            }
            Self::IQ4_NL => scaled(&b.half(0)?, &level(&b.fields(2, 16, 16, 4)?)?),
            Self::IQ4_XS => {
                let scales = (join(b.fields(2, 2, 1, 2)?, 4, b.fields(4, 4, 1, 4)?)? - 32)?;
                scaled(&times(&b.half(0)?, &scales)?, &level(&b.fields(8, 128, 16, 4)?)?)
            }
            Self::MXFP4 => {
                // The scale is 2^(e - 128), which is subnormal below 2. As two normal factors no device flushes it.
                let exponent = b.unsigned(0, 1)?;
                let two = exponent.scalar_like(2.0)?;
                let power = |biased: XlaOp| up(&biased, 23)?.bitcast_convert(F32);
                let (fraction, scale) = (power((exponent.min(&two)? + 125)?)?, power((exponent.max(&two)? - 1)?)?);
                scaled(&fraction, &doubled_fp4(&b.fields(1, 16, 16, 4)?)?)? * per_group(&scale)
            }
        }
    }
}

/// Blocks as `[.., byte]`. Each method gives some of a block's numbers along the last axis, integers as `S32`.
#[derive(Clone, Copy)]
struct Block<'a>(&'a XlaOp);

impl Block<'_> {
    fn bytes(self, start: i64, count: i64) -> Result<XlaOp> {
        self.0.slice_in_dim1(start, start + count, -1)
    }

    fn unsigned(self, start: i64, count: i64) -> Result<XlaOp> {
        self.bytes(start, count)?.convert(S32)
    }

    fn signed(self, start: i64, count: i64) -> Result<XlaOp> {
        self.bytes(start, count)?.bitcast_convert(S8)?.convert(S32)
    }

    /// One `f16`, as an `f32`.
    fn half(self, start: i64) -> Result<XlaOp> {
        split(&self.bytes(start, 2)?, &[1, 2])?.bitcast_convert(F16)?.convert(F32)
    }

    /// The fields of `bits` in `count` bytes. Each `run` of bytes gives its lowest fields first, then the next, and so on.
    fn fields(self, start: i64, count: i64, run: i64, bits: i32) -> Result<XlaOp> {
        let (bytes, field) = repeat(&split(&self.unsigned(start, count)?, &[count / run, run])?, 8 / i64::from(bits))?;
        mask(&bytes.shift_right_logical(&(field * bits)?)?, (1 << bits) - 1)?.collapse(&[-3, -2, -1])
    }

    /// The values of `Q4_K` or `Q5_K`. Four bytes hold the first four scales, and in their top bits those of the last
    /// four; four more hold the minima likewise; and the last four hold the low nibbles of both.
    fn with_six_bit_scales(self, codes: &XlaOp) -> Result<XlaOp> {
        let (nibbles, half) = repeat(&self.unsigned(12, 4)?, 2)?;
        let is_first = half.eq(&half.scalar_like(0.0)?)?;
        let unpack = |start: i64, nibble: XlaOp| {
            let (bytes, _) = repeat(&self.unsigned(start, 4)?, 2)?;
            is_first.select(&mask(&bytes, 63)?, &join(down(&bytes, 6)?, 4, nibble)?)?.collapse(&[-2, -1])
        };
        let scales = times(&self.half(0)?, &unpack(4, mask(&nibbles, 15)?)?)?;
        let minima = times(&self.half(2)?, &unpack(8, down(&nibbles, 4)?)?)?;
        scaled(&scales, codes)? - per_group(&minima)
    }
}

/// The last axis as several.
fn split(x: &XlaOp, sizes: &[i64]) -> Result<XlaOp> {
    let mut dims = x.dims_dyn()?;
    dims.pop();
    dims.extend(sizes.iter().map(|&size| Dim::from(size)));
    x.reshape_dyn(&dims)
}

/// `x` repeated along a new axis before its last, and the index along that axis.
fn repeat(x: &XlaOp, times: i64) -> Result<(XlaOp, XlaOp)> {
    let mut dims = x.dims_dyn()?;
    let new = dims.len() as i64 - 1;
    dims.insert(new as usize, times.into());
    let kept: Vec<_> = (0..new).chain([new + 1]).collect();
    Ok((x.broadcast_in_dim_dyn(&dims, &kept)?, x.builder().iota_dyn(ElementType::S32, &dims, new)?))
}

/// One number for each group, as `[.., group, 1]`.
fn per_group(x: &XlaOp) -> Result<XlaOp> {
    x.reshape_dyn(&[x.dims_dyn()?, vec![Dim::ONE]].concat())
}

/// A block's codes in as many groups as it has `scales`, each times its own.
fn scaled(scales: &XlaOp, codes: &XlaOp) -> Result<XlaOp> {
    let last = |x: &XlaOp| Ok::<_, Error>(x.dims_dyn()?.last().and_then(Dim::as_constant).unwrap_or(1));
    let groups = last(scales)?;
    times(&per_group(scales)?, &split(codes, &[groups, last(codes)? / groups])?)
}

fn times(scale: &XlaOp, integers: &XlaOp) -> Result<XlaOp> {
    scale * integers.convert(F32)
}

fn mask(x: &XlaOp, bits: i32) -> Result<XlaOp> {
    x.and(&x.builder().c0(bits)?)
}

fn up(x: &XlaOp, places: i32) -> Result<XlaOp> {
    x.shift_left(&x.builder().c0(places)?)
}

fn down(x: &XlaOp, places: i32) -> Result<XlaOp> {
    x.shift_right_logical(&x.builder().c0(places)?)
}

/// The bits of `high` above the `width` bits of `low`.
fn join(high: XlaOp, width: i32, low: XlaOp) -> Result<XlaOp> {
    up(&high, width)?.or(&low)
}

fn has_bit(x: &XlaOp, bit: i32) -> Result<XlaOp> {
    mask(x, bit)?.ne(&x.builder().c0(0)?)
}

/// Looks up [`LEVELS`]: an index's upper two bits choose a word, and its lower two a signed byte of that.
fn level(indices: &XlaOp) -> Result<XlaOp> {
    let builder = indices.builder();
    let [a, b, c, d] = LEVELS.map(|levels| builder.c0(i32::from_be_bytes(levels.map(i8::cast_unsigned))));
    let is_odd = has_bit(indices, 4)?;
    let word = has_bit(indices, 8)?.select(&is_odd.select(&d?, &c?)?, &is_odd.select(&b?, &a?)?)?;
    word.shift_left(&up(&mask(indices, 3)?, 3)?)?.shift_right_arithmetic(&builder.c0(24)?)
}

/// Twice the value of a float with a sign, two bits of exponent and one of mantissa, which is an integer.
fn doubled_fp4(codes: &XlaOp) -> Result<XlaOp> {
    let magnitudes = codes.builder().c0(FP4_MAGNITUDES.cast_signed())?;
    let magnitude = mask(&magnitudes.shift_right_logical(&up(&mask(codes, 7)?, 2)?)?, 15)?;
    has_bit(codes, 8)?.select(&magnitude.neg()?, &magnitude)
}
