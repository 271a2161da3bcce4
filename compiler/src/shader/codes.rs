//! Arithmetic on quantized values, by what the instructions that made them show.

use vulkhlo_core::ir::Element;

use super::ir::{Binary, Code};
use super::{Ty, Val};

/// How many instructions back a bound is looked for.
const MAX_DEPTH: u32 = 6;

/// Neighbouring weights that are `code * scale + offset`, with one scale and offset for all.
struct Block<'k> {
    codes: Vec<Val<'k>>,
    scale: Val<'k>,
    offset: Option<Val<'k>>,
}

impl<'k> Block<'k> {
    /// The block that two or more floats are, if they are one.
    fn of(weights: &[Val<'k>]) -> Option<Self> {
        let (products, offset) = match (shared(weights, Binary::Add, &[1, 0]), shared(weights, Binary::Sub, &[1])) {
            (Some((products, offset)), _) => (products, Some(offset)),
            (_, Some((products, minimum))) => (products, Some(-minimum)),
            _ => (weights.to_vec(), None),
        };
        let (codes, scale) = shared(&products, Binary::Mul, &[1, 0])?;
        Some(Self { codes, scale, offset })
    }
}

/// `sum` plus the products of floats. A scale or an offset that neighbouring weights share is applied once.
pub fn scaled_dot<'k>(mut inputs: &[Val<'k>], mut weights: &[Val<'k>], mut sum: Val<'k>) -> Val<'k> {
    while let Some(&first) = weights.first() {
        let lengths = (1..=weights.len().ilog2()).rev().map(|power| 1 << power);
        let block = lengths.into_iter().find_map(|length| Block::of(&weights[..length]));
        let done = block.as_ref().map_or(1, |block| block.codes.len());
        sum = block.map_or_else(
            || inputs[0].mul_add(first, sum),
            |Block { codes, scale, offset }| {
                let rest = || inputs[1..].iter().zip(&codes[1..]);
                let scaled =
                    rest().fold(inputs[0] * codes[0], |sum, (x, &code)| x.mul_add(code, sum)).mul_add(scale, sum);
                offset.map_or(scaled, |offset| rest().fold(inputs[0], |sum, (&x, _)| sum + x).mul_add(offset, scaled))
            },
        );
        (inputs, weights) = (&inputs[done..], &weights[done..]);
    }
    sum
}

/// If all the values are results of `op`, with one operand in common at one of these positions: the others, and it.
fn shared<'k>(values: &[Val<'k>], op: Binary, positions: &[usize]) -> Option<(Vec<Val<'k>>, Val<'k>)> {
    (values.len() > 1 && values.iter().all(|it| it.ty.is_float() && it.code() == Code::Binary(op))).then_some(())?;
    let position = positions.iter().find(|&&at| values.iter().all(|it| it.arg(at) == values[0].arg(at)))?;
    Some((values.iter().map(|it| it.arg(1 - position)).collect(), values[0].arg(*position)))
}

impl Val<'_> {
    /// This plus the sum of the products of two words' bytes, which are of this type.
    pub fn plus_dot(self, bytes: Element, a: Self, b: Self) -> Self {
        let ty = Ty::of(bytes);
        self + a.bitcast(ty).binary(Binary::Dot, b.bitcast(ty)).bitcast(self.ty)
    }

    /// The two values that a float is the product of.
    pub fn factors(self) -> Option<[Self; 2]> {
        (self.ty.is_float() && self.code() == Code::Binary(Binary::Mul)).then(|| [self.arg(0), self.arg(1)])
    }

    /// A bound on the bits of a 32-bit integer, read as unsigned.
    pub fn greatest(self) -> u32 {
        self.greatest_within(MAX_DEPTH)
    }

    fn greatest_within(self, depth: u32) -> u32 {
        if depth == 0 || !matches!(self.ty, Ty::U32 | Ty::I32) {
            return u32::MAX;
        }
        let of = |position| self.arg(position).greatest_within(depth - 1);
        let amount = || self.arg(1).as_u32().filter(|&amount| amount < 32);
        match self.code() {
            Code::Constant(bits) => bits as u32,
            Code::Bitcast => of(0),
            Code::Select => of(1).max(of(2)),
            Code::Binary(Binary::And) => of(0).min(of(1)),
            Code::Binary(Binary::Or | Binary::Xor) => u32::MAX.unbounded_shr((of(0) | of(1)).leading_zeros()),
            Code::Binary(Binary::Add) => of(0).saturating_add(of(1)),
            Code::Binary(Binary::Shr) if self.ty == Ty::U32 => of(0) >> amount().unwrap_or(0),
            Code::Binary(Binary::Shl) => amount().map_or(u32::MAX, |amount| of(0).saturating_mul(1 << amount)),
            _ => u32::MAX,
        }
    }
}
