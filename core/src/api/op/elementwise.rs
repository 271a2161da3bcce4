//! Ops that treat each element alone.

use std::f64::consts::FRAC_1_SQRT_2;

use super::XlaOp;
use crate::api::caller::caller;
use crate::ir::{BinaryOp, Dim, Direction, Op, TensorType, UnaryOp};
use crate::{ElementType, PrimitiveType, Result};

macro_rules! unary {
    ($($(#[$doc:meta])* $method:ident $op:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(&self) -> Result<Self> {
            self.apply(Op::Unary(UnaryOp::$op), &[])
        }
    )*};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $method:ident $op:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(&self, op: &XlaOp) -> Result<Self> {
            Self::elementwise($op, &[self, op])
        }
    )*};
}

fn compare(direction: Direction) -> Op {
    Op::Compare { direction, total_order: false }
}

fn how_to_convert(types: &[TensorType]) -> Option<String> {
    let wide = types.iter().max_by_key(|ty| (ty.element.is_complex(), ty.element.is_float(), ty.element.bits()))?;
    let narrow = types.iter().find(|ty| ty.element != wide.element)?;
    Some(format!("convert the {narrow} operand: `.convert(PrimitiveType::{:?})?`", ElementType::from(wide.element)))
}

fn how_to_broadcast(types: &[TensorType]) -> Option<String> {
    let whole = &types.iter().max_by_key(|ty| ty.rank())?.dims;
    let part = types.iter().find(|ty| ![0, whole.len()].contains(&ty.rank()))?;
    let fits = |first: &usize| part.dims.iter().zip(&whole[*first..]).all(|(own, size)| own == size || *own == 1);
    let added = whole.len() - part.rank();
    let is_named = whole.iter().any(|size| size.as_constant().is_none());
    let call = match (0..=added).rfind(fits)? {
        first if first == added && !is_named => format!("broadcast(&{:?})", &whole[..added]),
        first => {
            let (suffix, dims) =
                if is_named { ("_dyn", "other.dims_dyn()?".into()) } else { ("", format!("{whole:?}")) };
            format!("broadcast_in_dim{suffix}(&{dims}, &{:?})", Vec::from_iter(first..first + part.rank()))
        }
    };
    Some(format!("axes are never added implicitly; broadcast the {part} operand: `.{call}?`"))
}

impl XlaOp {
    /// Adds `op`, after growing scalars and axes of size 1 to fit the other operands.
    #[track_caller]
    fn elementwise(op: Op, operands: &[&Self]) -> Result<Self> {
        caller();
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
        let alike = &operands[usize::from(op == Op::Select)..];
        operands[0].builder.push_with_help(op, &grown.iter().collect::<Vec<_>>(), || {
            let types = |operands: &[&Self]| Vec::from_iter(operands.iter().filter_map(|it| it.tensor_type().ok()));
            how_to_convert(&types(alike)).or_else(|| how_to_broadcast(&types(operands)))
        })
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
        /// The bits moved up by `op` places. All are lost in a shift by the width or more.
        shift_left Op::Binary(BinaryOp::ShiftLeft);
        /// The bits moved down by `op` places, with copies of the highest above them.
        shift_right_arithmetic Op::Binary(BinaryOp::ShiftRightArithmetic);
        /// The bits moved down by `op` places, with zeros above them.
        shift_right_logical Op::Binary(BinaryOp::ShiftRightLogical);
        /// The complex number with this real part, and `op` as its imaginary part.
        complex Op::Binary(BinaryOp::Complex);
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
        /// Rounded to the nearest integer, with ties to the even one.
        round_nearest_even RoundEven;
        /// 2 to the power of this value.
        exp2 Exp2;
        /// The logarithm to the base 2.
        log2 Log2;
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
        /// The number of bits that are set.
        population_count Popcount;
        /// The cosine.
        cos Cos;
        /// The sine.
        sin Sin;
        /// The tangent.
        tan Tan;
        /// The inverse cosine.
        acos Acos;
        /// The inverse sine.
        asin Asin;
        /// The hyperbolic cosine.
        cosh Cosh;
        /// The hyperbolic sine.
        sinh Sinh;
        /// The inverse hyperbolic cosine.
        acosh Acosh;
        /// The inverse hyperbolic sine.
        asinh Asinh;
        /// The inverse hyperbolic tangent.
        atanh Atanh;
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
    #[track_caller]
    pub fn copy(&self) -> Result<Self> {
        self.apply(Op::Copy, &[])
    }

    /// Zeros of this value's shape.
    #[track_caller]
    pub fn zeros_like(&self) -> Result<Self> {
        self.builder.zero(self.element_type()?)?.broadcast_dyn(&self.dims_dyn()?)
    }

    /// The elements as another type. Floats become integers by rounding toward zero, and saturate.
    #[track_caller]
    pub fn convert(&self, ty: PrimitiveType) -> Result<Self> {
        if self.ty()? == ty {
            return Ok(self.clone());
        }
        self.apply(Op::Convert(ty.element_type()?.into()), &[])
    }

    /// The same bits as another type. A narrower type adds a last axis, and a wider one takes it away.
    ///
    /// ```
    /// use vulkhlo_core::{ElementType, PrimitiveType, XlaBuilder};
    ///
    /// let x = XlaBuilder::new("bytes").parameter(0, ElementType::F32, &[3], "x")?;
    /// assert_eq!(x.bitcast_convert(PrimitiveType::U8)?.dims()?, [3, 4]);
    /// # Ok::<(), vulkhlo_core::Error>(())
    /// ```
    #[track_caller]
    pub fn bitcast_convert(&self, ty: PrimitiveType) -> Result<Self> {
        self.apply(Op::BitcastConvert(ty.element_type()?.into()), &[])
    }

    /// Rounded to a float with this many bits, in the type that it has.
    #[track_caller]
    pub fn reduce_precision(&self, exponent_bits: u32, mantissa_bits: u32) -> Result<Self> {
        self.apply(Op::ReducePrecision { exponent_bits, mantissa_bits }, &[])
    }

    /// The same value, which the compiler neither simplifies through nor merges with an equal one.
    #[track_caller]
    pub fn optimization_barrier(&self) -> Result<Self> {
        self.apply(Op::OptimizationBarrier, &[])
    }

    /// The nearest value between `min` and `max`.
    #[track_caller]
    pub fn clamp(&self, min: &Self, max: &Self) -> Result<Self> {
        Self::elementwise(Op::Clamp, &[min, self, max])
    }

    /// `on_true` where this value is true, and `on_false` elsewhere.
    #[track_caller]
    pub fn select(&self, on_true: &Self, on_false: &Self) -> Result<Self> {
        Self::elementwise(Op::Select, &[self, on_true, on_false])
    }

    /// `x * logistic(x)`.
    #[track_caller]
    pub fn silu(&self) -> Result<Self> {
        self.mul_(&self.logistic()?)
    }

    /// `x` times the standard normal distribution function of `x`.
    #[track_caller]
    pub fn gelu_erf(&self) -> Result<Self> {
        let half = self.scalar_like(0.5)?;
        let erf = (self * self.scalar_like(FRAC_1_SQRT_2))?.erf()?;
        self * (&half + &half * erf)
    }
}
