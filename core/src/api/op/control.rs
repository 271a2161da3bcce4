//! Tuples, control flow and collectives.

use super::{XlaOp, index};
use crate::ir::{Collective, CollectiveKind, GroupMode, Op};
use crate::{Error, Result, XlaComputation};

impl XlaOp {
    /// A member of a tuple.
    pub fn get_tuple_element(&self, member: i64) -> Result<Self> {
        self.apply(Op::GetTupleElement(index(member)?), &[])
    }

    /// Starts from `init`, and applies `body` for as long as `cond` holds. Each takes the state as its one parameter.
    pub fn while_(cond: XlaComputation, body: XlaComputation, init: Self) -> Result<Self> {
        init.apply(Op::While { condition: init.builder.import(&cond)?, body: init.builder.import(&body)? }, &[])
    }

    /// `true_comp` of `true_op` if this scalar is true, and otherwise `false_comp` of `false_op`.
    pub fn conditional(
        &self,
        true_op: Self,
        true_comp: XlaComputation,
        false_op: Self,
        false_comp: XlaComputation,
    ) -> Result<Self> {
        let branches = vec![self.builder.import(&true_comp)?, self.builder.import(&false_comp)?];
        self.apply(Op::Conditional { branches }, &[&true_op, &false_op])
    }

    /// Combines this value over all replicas, and gives each the result. `reduction` is one op on its two parameters:
    /// `add_`, `mul_`, `min`, `max`, `and`, `or` or `xor`.
    pub fn all_reduce(&self, reduction: &XlaComputation) -> Result<Self> {
        let entry = reduction.module()?.entry();
        let root = &entry[entry.root];
        let takes_both = entry.parameters.len() == 2 && entry.parameters.iter().all(|p| root.operands.contains(p));
        let (&Op::Binary(reduction), true) = (&root.op, takes_both) else {
            return Err(Error::unsupported("all-reduce: the reduction must be one op on its two parameters"));
        };
        let kind = CollectiveKind::AllReduce { reduction };
        self.apply(
            Op::Collective(Box::new(Collective { kind, mode: GroupMode::CrossReplica, groups: Vec::new() })),
            &[],
        )
    }
}
