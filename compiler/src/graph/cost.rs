//! What computing a node costs.

use vulkhlo_core::ir::{BinaryOp, Op, UnaryOp};

use super::{Kind, Node};

/// The cost of an op that spends some of the few loop iterations that the driver allows. It stays out of other loops.
pub const LOOPING_COST: usize = 10_000;

impl Node<'_> {
    /// About how many instructions one element takes.
    pub fn cost(&self) -> usize {
        use {BinaryOp as B, UnaryOp as U};
        match &self.kind {
            _ if self.spends_iterations => LOOPING_COST,
            Kind::Elementwise(Op::Unary(op)) => match op {
                U::Abs | U::Negate | U::Not | U::Floor | U::Ceil | U::IsFinite | U::Real | U::Imag => 1,
                U::Sign | U::Clz | U::Popcount | U::RoundAfz | U::RoundEven | U::Sqrt | U::Rsqrt => 4,
                U::Exp | U::Exp2 | U::Log | U::Log2 | U::Tanh | U::Logistic | U::Erf | U::Expm1 | U::Log1p => 20,
                _ => 60,
            },
            Kind::Elementwise(Op::Binary(B::Power | B::Atan2 | B::Remainder)) => 60,
            Kind::Elementwise(Op::Binary(B::Divide) | Op::ReducePrecision { .. }) => 4,
            Kind::Elementwise(_) | Kind::Reduce(_) | Kind::DynamicSlice => 1,
            Kind::Pad(_) | Kind::Concatenate { .. } | Kind::Gather { .. } => 6,
            _ => 0,
        }
    }

    /// Whether it takes a few instructions, and is no function such as an exponential.
    pub fn is_cheap(&self) -> bool {
        self.cost() <= 6
    }
}
