//! Ops that treat each element alone.

use std::borrow::Borrow;
use std::f64::consts::FRAC_1_SQRT_2;

use super::XlaOp;
use crate::ir::{BinaryOp, Dim, Direction, Element, Op, UnaryOp};
use crate::{PrimitiveType, Result};

macro_rules! unary {
    ($($(#[$doc:meta])* $method:ident $op:ident;)*) => {$(
        $(#[$doc])*
        pub fn $method(&self) -> Result<Self> {
            self.apply(Op::Unary(UnaryOp::$op), &[])
        }
    )*};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $method:ident $op:expr;)*) => {$(
        $(#[$doc])*
        pub fn $method(&self, op: &XlaOp) -> Result<Self> {
            Self::elementwise($op, &[self, op])
        }
    )*};
}

fn compare(direction: Direction) -> Op {
    Op::Compare { direction, total_order: false }
}

impl XlaOp {
    /// Adds `op`, after growing scalars and axes of size 1 to fit the other operands.
    fn elementwise(op: Op, operands: &[&Self]) -> Result<Self> {
        let shapes = operands.iter().map(|operand| operand.dims_dyn()).collect::<Result<Vec<_>>>()?;
        let rank = shapes.iter().map(Vec::len).max().unwrap_or(0);
        let full = || shapes.iter().filter(|dims| dims.len() == rank);
        let common = |axis: usize| full().map(|dims| &dims[axis]).find(|size| **size != 1).cloned().unwrap_or(Dim::ONE);

        let grow = |(&operand, dims): (&&Self, &Vec<Dim>)| {
            let size = |axis| dims.get(axis).filter(|size| **size != 1).cloned().unwrap_or_else(|| common(axis));
            let grown: Vec<_> = (0..rank).map(size).collect();
            // Ranks that differ are left for the op's own check to name.
            if grown == *dims || ![0, rank].contains(&dims.len()) {
                return Ok(operand.clone());
            }
            operand.apply(Op::Broadcast { dims: grown, axes: (0..dims.len()).collect() }, &[])
        };
        let grown = operands.iter().zip(&shapes).map(grow).collect::<Result<Vec<_>>>()?;
        operands[0].builder.push(op, &grown.iter().collect::<Vec<_>>())
    }

    /// A scalar constant of this value's element type.
    pub(super) fn constant_like(&self, value: f64) -> Result<Self> {
        // A device without `f64` never sees one, unless the program has it already.
        let is_wide = self.tensor_type()?.element.real() == Element::F64;
        let constant = if is_wide { self.builder.c0(value) } else { self.builder.c0(value as f32) };
        constant?.convert(self.ty()?)
    }

    binary! {
        /// The sum, which `+` also gives.
        add_ Op::Binary(BinaryOp::Add);
        /// The difference, which `-` also gives.
        sub_ Op::Binary(BinaryOp::Subtract);
        /// The product, which `*` also gives.
        mul_ Op::Binary(BinaryOp::Multiply);
        /// The quotient, which `/` also gives. That of integers is rounded toward zero.
        div_ Op::Binary(BinaryOp::Divide);
        /// The remainder, with the sign of the dividend.
        rem_ Op::Binary(BinaryOp::Remainder);
        /// The greater of the two, or NaN if either is.
        max Op::Binary(BinaryOp::Maximum);
        /// The lesser of the two, or NaN if either is.
        min Op::Binary(BinaryOp::Minimum);
        /// The bits that are set in both.
        and Op::Binary(BinaryOp::And);
        /// The bits that are set in either.
        or Op::Binary(BinaryOp::Or);
        /// The bits that are set in exactly one.
        xor Op::Binary(BinaryOp::Xor);
        /// The angle of the point whose `y` is this value and whose `x` is `op`.
        atan2 Op::Binary(BinaryOp::Atan2);
        /// This value to the power of `op`.
        pow Op::Binary(BinaryOp::Power);
        /// Whether the two are equal.
        eq compare(Direction::Eq);
        /// Whether the two differ, as NaN does from everything.
        ne compare(Direction::Ne);
        /// Whether this value is at least `op`.
        ge compare(Direction::Ge);
        /// Whether this value is greater than `op`.
        gt compare(Direction::Gt);
        /// Whether this value is at most `op`.
        le compare(Direction::Le);
        /// Whether this value is less than `op`.
        lt compare(Direction::Lt);
    }

    unary! {
        /// Each bit, or each boolean, inverted.
        not Not;
        /// The absolute value.
        abs Abs;
        /// The exponential function.
        exp Exp;
        /// `exp(x) - 1`, accurate near 0.
        expm1 Expm1;
        /// Rounded down.
        floor Floor;
        /// Rounded up.
        ceil Ceil;
        /// Rounded to the nearest integer, with ties away from zero.
        round RoundAfz;
        /// The natural logarithm.
        log Log;
        /// `log(1 + x)`, accurate near 0.
        log1p Log1p;
        /// `1 / (1 + exp(-x))`.
        logistic Logistic;
        /// The same as [`logistic`](Self::logistic).
        sigmoid Logistic;
        /// -1 or 1; zeros and NaN stay as they are.
        sign Sign;
        /// The number of leading zero bits.
        clz Clz;
        /// The cosine.
        cos Cos;
        /// The sine.
        sin Sin;
        /// The hyperbolic tangent.
        tanh Tanh;
        /// The error function.
        erf Erf;
        /// The real part.
        real Real;
        /// The imaginary part.
        imag Imag;
        /// The square root.
        sqrt Sqrt;
        /// `1 / sqrt(x)`.
        rsqrt Rsqrt;
        /// The cube root.
        cbrt Cbrt;
        /// Whether it is neither infinite nor NaN.
        is_finite IsFinite;
        /// The negation.
        neg Negate;
    }

    /// The same value.
    pub fn copy(&self) -> Result<Self> {
        self.apply(Op::Copy, &[])
    }

    /// Zeros of this value's shape.
    pub fn zeros_like(&self) -> Result<Self> {
        self.builder.zero(self.element_type()?)?.broadcast_dyn(&self.dims_dyn()?)
    }

    /// The elements as another type. Floats become integers by rounding toward zero, and saturate.
    pub fn convert(&self, ty: PrimitiveType) -> Result<Self> {
        if self.ty()? == ty {
            return Ok(self.clone());
        }
        self.apply(Op::Convert(ty.element_type()?.into()), &[])
    }

    /// The nearest value between `min` and `max`.
    pub fn clamp(&self, min: &Self, max: &Self) -> Result<Self> {
        Self::elementwise(Op::Clamp, &[min, self, max])
    }

    /// `on_true` where this value is true, and `on_false` elsewhere.
    pub fn select(&self, on_true: &Self, on_false: &Self) -> Result<Self> {
        Self::elementwise(Op::Select, &[self, on_true, on_false])
    }

    /// `x * logistic(x)`.
    pub fn silu(&self) -> Result<Self> {
        self.mul_(&self.logistic()?)
    }

    /// `x` times the standard normal distribution function of `x`.
    pub fn gelu_erf(&self) -> Result<Self> {
        let half = self.constant_like(0.5)?;
        let erf = (self * self.constant_like(FRAC_1_SQRT_2))?.erf()?;
        self * (&half + &half * erf)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $by:ident;)*) => {$(
        operators!(@for XlaOp, $operator $method $by);
        operators!(@for &XlaOp, $operator $method $by);
    )*};
    (@for $left:ty, $operator:ident $method:ident $by:ident) => {
        impl<B: Borrow<XlaOp>> std::ops::$operator<B> for $left {
            type Output = Result<XlaOp>;
            fn $method(self, right: B) -> Result<XlaOp> {
                self.$by(right.borrow())
            }
        }

        impl<B: Borrow<XlaOp>> std::ops::$operator<Result<B>> for $left {
            type Output = Result<XlaOp>;
            fn $method(self, right: Result<B>) -> Result<XlaOp> {
                self.$by(right?.borrow())
            }
        }
    };
}

operators! {
    Add add add_;
    Sub sub sub_;
    Mul mul mul_;
    Div div div_;
}
