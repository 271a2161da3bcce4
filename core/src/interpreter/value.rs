//! The values of instructions, and the last use of each.

use std::collections::HashSet;

use crate::ir::{Computation, Op, Tensor, Type};

/// A token, or a value that has been given away, is the empty tuple.
#[derive(Clone)]
pub(super) enum Value {
    Tensor(Tensor),
    Tuple(Vec<Value>),
}

impl Default for Value {
    fn default() -> Self {
        Self::Tuple(Vec::new())
    }
}

impl Value {
    /// A value of type `ty`, made of the first of `leaves`.
    pub fn assemble(ty: &Type, leaves: &mut impl Iterator<Item = Tensor>) -> Self {
        match ty {
            Type::Tensor(_) => leaves.next().map(Self::Tensor).unwrap_or_default(),
            Type::Tuple(members) => Self::Tuple(members.iter().map(|ty| Self::assemble(ty, leaves)).collect()),
            Type::Token => Self::default(),
        }
    }

    pub fn into_leaves(self) -> Vec<Tensor> {
        match self {
            Self::Tensor(tensor) => vec![tensor],
            Self::Tuple(members) => members.into_iter().flat_map(Self::into_leaves).collect(),
        }
    }

    pub fn member(&mut self, index: usize) -> &mut Self {
        match self {
            Self::Tuple(members) => &mut members[index],
            Self::Tensor(_) => unreachable!("a member of a tensor passed the verifier"),
        }
    }
}

/// For each operand of each instruction, whether nothing later reads what it reads.
///
/// A last use takes the value and does not share it, which frees memory early and lets updates happen in place.
pub(super) fn last_uses(computation: &Computation) -> Vec<Vec<bool>> {
    let mut whole_read = vec![false; computation.instrs.len()];
    let mut part_read = whole_read.clone();
    let mut members_read = HashSet::new();
    whole_read[computation.root.index()] = true;
    let mut last = vec![Vec::new(); computation.instrs.len()];
    for (id, instr) in computation.iter().rev() {
        last[id.index()] = vec![false; instr.operands.len()];
        for (position, operand) in instr.operands.iter().map(|id| id.index()).enumerate().rev() {
            last[id.index()][position] = if let Op::GetTupleElement(member) = instr.op {
                part_read[operand] = true;
                members_read.insert((operand, member)) && !whole_read[operand]
            } else {
                !std::mem::replace(&mut whole_read[operand], true) && !part_read[operand]
            };
        }
    }
    last
}
