//! Values, and the device's own arithmetic on them. XLA's arithmetic is in [`crate::shader::math`].

use std::hash::{Hash, Hasher};
use std::{fmt, ops};

use super::ir::{Binary, Code, Comparison, Id, Unary};
use super::{Builder, Ty};

/// A value in a kernel. `==` says whether two are the same expression; [`equals`](Self::equals) compares them.
///
/// Integers wrap. Division by zero and shifts by the width or more are undefined. Float operations are never
/// fused or reordered, but may flush subnormals.
#[derive(Clone, Copy)]
pub struct Val<'k> {
    pub(super) k: &'k Builder,
    pub(super) id: Id,
    pub(super) ty: Ty,
}

/// A value, or a literal that takes the type of the value that it meets.
pub trait Operand<'k>: Copy {
    /// The value; a literal becomes a constant of type `ty`.
    fn or_typed(self, k: &'k Builder, ty: Ty) -> Val<'k>;
}

impl<'k> Operand<'k> for Val<'k> {
    fn or_typed(self, _: &'k Builder, _: Ty) -> Self {
        self
    }
}

impl<'k> Operand<'k> for u32 {
    fn or_typed(self, k: &'k Builder, ty: Ty) -> Val<'k> {
        if ty.is_float() { k.float(ty, self.into()) } else { k.constant(ty, self.into()) }
    }
}

impl<'k> Operand<'k> for f32 {
    fn or_typed(self, k: &'k Builder, ty: Ty) -> Val<'k> {
        k.float(ty, self.into())
    }
}

impl<'k> Operand<'k> for f64 {
    fn or_typed(self, k: &'k Builder, ty: Ty) -> Val<'k> {
        k.float(ty, self)
    }
}

impl<'k> Val<'k> {
    pub fn ty(self) -> Ty {
        self.ty
    }

    pub fn builder(self) -> &'k Builder {
        self.k
    }

    /// The operand as a value of this one's type.
    pub fn like(self, other: impl Operand<'k>) -> Self {
        let other = other.or_typed(self.k, self.ty);
        assert_eq!(self.ty, other.ty, "the operands' types differ");
        other
    }

    pub(super) fn code(self) -> Code {
        self.k.state.borrow().insts[self.id.index()].code
    }

    pub(super) fn arg(self, position: usize) -> Self {
        let id = self.k.state.borrow().insts[self.id.index()].args[position];
        self.k.value(id)
    }

    /// The bits of a constant.
    pub fn as_bits(self) -> Option<u64> {
        if let Code::Constant(bits) = self.code() { Some(bits) } else { None }
    }

    /// The value of a constant integer or boolean that fits; the bits, for a negative `I32`.
    pub fn as_u32(self) -> Option<u32> {
        self.as_bits().filter(|_| !self.ty.is_float())?.try_into().ok()
    }

    /// The value of a constant float.
    pub fn as_float(self) -> Option<f64> {
        match self.ty {
            Ty::F32 => Some(f32::from_bits(self.as_bits()? as u32).into()),
            Ty::F64 => Some(f64::from_bits(self.as_bits()?)),
            _ => None,
        }
    }

    pub(super) fn unary(self, op: Unary) -> Self {
        self.k.pure(Code::Unary(op), self.ty, &[self])
    }

    fn float_unary(self, op: Unary) -> Self {
        assert!(self.ty.is_float(), "{op:?} of {:?}", self.ty);
        self.unary(op)
    }

    pub(super) fn binary(self, op: Binary, other: impl Operand<'k>) -> Self {
        let takes_type = match op {
            Binary::And | Binary::Or | Binary::Xor => !self.ty.is_float(),
            Binary::Shl | Binary::Shr | Binary::Rem => self.ty.is_integer(),
            Binary::MulHigh => self.ty == Ty::U32,
            Binary::Dot => matches!(self.ty, Ty::U32 | Ty::I32),
            _ => self.ty != Ty::Bool,
        };
        assert!(takes_type, "{op:?} of {:?}", self.ty);
        let other = match op {
            Binary::Shl | Binary::Shr => other.or_typed(self.k, Ty::U32).cast(Ty::U32),
            _ => self.like(other),
        };
        if op == Binary::Rem && self.ty.is_signed() {
            return self - self / other * other;
        }
        self.k.pure(Code::Binary(op), self.ty, &[self, other])
    }

    fn compare(self, comparison: Comparison, other: Self) -> Self {
        match (self.ty, comparison) {
            (Ty::Bool, Comparison::Less) => !self & other,
            (Ty::Bool, Comparison::AtMost) => !self | other,
            (Ty::Bool, Comparison::Differs) => self ^ other,
            (Ty::Bool, Comparison::Equals) => !(self ^ other),
            _ => self.k.pure(Code::Compare(comparison), Ty::Bool, &[self, other]),
        }
    }

    pub fn lt(self, other: impl Operand<'k>) -> Self {
        self.compare(Comparison::Less, self.like(other))
    }

    pub fn le(self, other: impl Operand<'k>) -> Self {
        self.compare(Comparison::AtMost, self.like(other))
    }

    pub fn gt(self, other: impl Operand<'k>) -> Self {
        self.like(other).lt(self)
    }

    pub fn ge(self, other: impl Operand<'k>) -> Self {
        self.like(other).le(self)
    }

    pub fn equals(self, other: impl Operand<'k>) -> Self {
        self.compare(Comparison::Equals, self.like(other))
    }

    /// The opposite of [`equals`](Self::equals), so true for NaN.
    pub fn differs(self, other: impl Operand<'k>) -> Self {
        self.compare(Comparison::Differs, self.like(other))
    }

    pub fn is_nan(self) -> Self {
        self.differs(self)
    }

    /// The device's minimum, which is undefined for NaN.
    pub fn min(self, other: impl Operand<'k>) -> Self {
        self.binary(if self.ty == Ty::Bool { Binary::And } else { Binary::Min }, other)
    }

    /// The device's maximum, which is undefined for NaN.
    pub fn max(self, other: impl Operand<'k>) -> Self {
        self.binary(if self.ty == Ty::Bool { Binary::Or } else { Binary::Max }, other)
    }

    /// `if_true` where this boolean holds, else `if_false`. Both are computed.
    pub fn select(self, if_true: Self, if_false: impl Operand<'k>) -> Self {
        assert_eq!(self.ty, Ty::Bool, "a condition is not a boolean");
        self.k.pure(Code::Select, if_true.ty, &[self, if_true, if_true.like(if_false)])
    }

    /// `self * factor + addend`, rounded once or twice as the device likes.
    pub fn mul_add(self, factor: impl Operand<'k>, addend: impl Operand<'k>) -> Self {
        let (factor, addend) = (self.like(factor), self.like(addend));
        match self.ty {
            Ty::F32 | Ty::F64 => self.k.pure(Code::MulAdd { strict: false }, self.ty, &[self, factor, addend]),
            Ty::Bool => self & factor | addend,
            _ => self * factor + addend,
        }
    }

    /// [`mul_add`](Self::mul_add) of floats that the driver may not rearrange with other operations.
    pub fn strict_mul_add(self, factor: impl Operand<'k>, addend: impl Operand<'k>) -> Self {
        self.k.pure(Code::MulAdd { strict: true }, self.ty, &[self, self.like(factor), self.like(addend)])
    }

    /// The high word of the product of two `U32`s.
    pub fn mul_high(self, other: impl Operand<'k>) -> Self {
        self.binary(Binary::MulHigh, other)
    }

    pub fn abs(self) -> Self {
        if self.ty.is_float() || self.ty.is_signed() { self.unary(Unary::Abs) } else { self }
    }

    pub fn floor(self) -> Self {
        self.float_unary(Unary::Floor)
    }

    pub fn ceil(self) -> Self {
        self.float_unary(Unary::Ceil)
    }

    pub fn trunc(self) -> Self {
        self.float_unary(Unary::Trunc)
    }

    pub fn round_even(self) -> Self {
        if self.ty != Ty::F64 {
            return self.float_unary(Unary::RoundEven);
        }
        // Lavapipe rounds an f64 wrongly on a CPU without AVX-512. Every step here is exact.
        let (size, whole) = (self.abs(), self.abs().floor());
        let (rest, is_odd) = (size - whole, (whole * 0.5).floor().lt(whole * 0.5));
        let rounded = (rest.gt(0.5) | rest.equals(0.5) & is_odd).select(whole + 1.0, whole);
        let sign = self.bitcast(Ty::U64) ^ size.bitcast(Ty::U64);
        (rounded.bitcast(Ty::U64) | sign).bitcast(Ty::F64)
    }

    /// The device's square root, which is undefined below zero.
    pub fn sqrt(self) -> Self {
        self.float_unary(Unary::Sqrt)
    }

    /// The device's `1 / sqrt(x)`, which is undefined at zero and below.
    pub fn inverse_sqrt(self) -> Self {
        self.float_unary(Unary::InverseSqrt)
    }

    /// The device's `2^x` of an `F32`. Its error grows with `x`, so it is for results that are rounded to 16 bits.
    pub fn exp2(self) -> Self {
        self.float_unary(Unary::Exp2)
    }

    /// The number of set bits of an integer, as a `U32`.
    pub fn count_ones(self) -> Self {
        if self.ty.bits() == 32 {
            return self.bitcast(Ty::U32).unary(Unary::CountOnes);
        }
        let (low, high) = self.words();
        low.count_ones() + high.count_ones()
    }

    /// The number of zeros above the highest set bit of an integer, as a `U32`.
    pub fn leading_zeros(self) -> Self {
        if self.ty.bits() == 32 {
            return self.k.u32(31) - self.bitcast(Ty::U32).unary(Unary::HighestBit);
        }
        let (low, high) = self.words();
        high.equals(0).select(low.leading_zeros() + 32, high.leading_zeros())
    }

    /// The value in another type, as in C: a float is truncated, and must be in the integer's range.
    pub fn cast(self, ty: Ty) -> Self {
        if ty == self.ty {
            self
        } else if ty == Ty::Bool {
            self.differs(0)
        } else if self.ty == Ty::Bool {
            self.select(1.or_typed(self.k, ty), 0)
        } else if ty.is_integer() && self.ty.is_integer() {
            match (self.ty.bits(), ty.bits()) {
                (32, 64) if !self.k.emulates(ty) => {
                    let wide = if self.ty.is_signed() { Ty::I64 } else { Ty::U64 };
                    self.k.pure(Code::Cast, wide, &[self]).bitcast(ty)
                }
                (32, 64) if self.ty.is_signed() => Self::from_words(ty, self, self >> 31),
                (32, 64) => Self::from_words(ty, self, self.k.u32(0)),
                (64, 32) => self.words().0.bitcast(ty),
                _ => self.bitcast(ty),
            }
        } else if (self.ty, ty) == (Ty::U32, Ty::F32) {
            // SwiftShader rounds this cast twice. Each half is exact, so only their sum rounds.
            let [high, low] = [self >> 16, self & 0xffff].map(|half| half.bitcast(Ty::I32).cast(ty));
            high * 65536.0 + low
        } else {
            self.k.pure(Code::Cast, ty, &[self])
        }
    }

    /// The same bits in another type of the same width.
    pub fn bitcast(self, ty: Ty) -> Self {
        assert_eq!(self.ty.bits(), ty.bits(), "a bit cast from {:?} to {ty:?}", self.ty);
        if ty == self.ty { self } else { self.k.pure(Code::Bitcast, ty, &[self]) }
    }

    /// The low and the high `U32` of a 64-bit value.
    pub fn words(self) -> (Self, Self) {
        assert_eq!(self.ty.bits(), 64, "{:?} is not two words", self.ty);
        (self.k.pure(Code::Word(0), Ty::U32, &[self]), self.k.pure(Code::Word(1), Ty::U32, &[self]))
    }

    /// The 64-bit value with these words.
    pub fn from_words(ty: Ty, low: Self, high: Self) -> Self {
        assert_eq!(ty.bits(), 64, "{ty:?} is not two words");
        low.k.pure(Code::Join, ty, &[low.bitcast(Ty::U32), high.bitcast(Ty::U32)])
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident;)*) => {$(
        impl<'k, T: Operand<'k>> ops::$trait<T> for Val<'k> {
            type Output = Self;
            fn $method(self, other: T) -> Self { self.binary(Binary::$op, other) }
        }
    )*};
}

operators! {
    Add add Add;
    Sub sub Sub;
    Mul mul Mul;
    Div div Div;
    Rem rem Rem;
    BitAnd bitand And;
    BitOr bitor Or;
    BitXor bitxor Xor;
    Shl shl Shl;
    Shr shr Shr;
}

impl ops::Neg for Val<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.ty.is_float() { self.unary(Unary::Negate) } else { self.like(0) - self }
    }
}

impl ops::Not for Val<'_> {
    type Output = Self;

    fn not(self) -> Self {
        assert!(!self.ty.is_float(), "Not of {:?}", self.ty);
        self.unary(Unary::Not)
    }
}

impl PartialEq for Val<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Val<'_> {}

impl Hash for Val<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl fmt::Debug for Val<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}: {:?}", self.id.0, self.ty)
    }
}
