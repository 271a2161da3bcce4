//! Modules, computations and instructions.

use std::ops::Index;
use std::sync::Arc;

use super::{BinaryOp, Dim, Op, Type};
use crate::Span;

/// Declares a type for the indices of one list.
#[doc(hidden)]
#[macro_export]
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(u32);

        impl $name {
            /// The id of the entry at this index.
            pub fn new(index: usize) -> Self {
                Self(index as u32)
            }

            /// The index of its entry.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}
id! {
    /// An instruction of one computation.
    InstrId
}
id! {
    /// A computation of one module.
    CompId
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instr {
    pub op: Op,
    pub operands: Vec<InstrId>,
    pub ty: Type,
    /// For messages and printing. It may be empty, and need not be unique.
    pub name: Arc<str>,
    pub span: Span,
}

/// A function with no free variables. Operands come before their users.
#[derive(Clone, Debug, PartialEq)]
pub struct Computation {
    pub name: Arc<str>,
    pub instrs: Vec<Instr>,
    /// The `Op::Parameter`s, by number.
    pub parameters: Vec<InstrId>,
    pub root: InstrId,
}

/// An input whose memory the program may take over. Both numbers count [`Type::leaves`]: of all the entry's
/// parameters in a row, and of its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Alias {
    pub input: usize,
    /// `None` leaves the choice to the compiler.
    pub output: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Relation {
    IsZero,
    IsNotNegative,
}

impl Relation {
    pub fn holds(self, value: i64) -> bool {
        match self {
            Self::IsZero => value == 0,
            Self::IsNotNegative => value >= 0,
        }
    }
}

/// Something that the symbols must satisfy, checked before each run.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Constraint {
    pub value: Dim,
    pub relation: Relation,
    /// `{0}`, `{1}`, ... stand for the `arguments`.
    pub message: String,
    pub arguments: Vec<Dim>,
}

/// A whole program.
#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    pub name: String,
    /// Callees come before their callers.
    #[doc(hidden)]
    pub computations: Vec<Computation>,
    #[doc(hidden)]
    pub entry: CompId,
    #[doc(hidden)]
    pub aliases: Vec<Alias>,
    #[doc(hidden)]
    pub constraints: Vec<Constraint>,
    #[doc(hidden)]
    pub replicas: usize,
    #[doc(hidden)]
    pub partitions: usize,
}

impl Index<InstrId> for Computation {
    type Output = Instr;
    fn index(&self, id: InstrId) -> &Instr {
        &self.instrs[id.index()]
    }
}

impl Index<CompId> for Module {
    type Output = Computation;
    fn index(&self, id: CompId) -> &Computation {
        &self.computations[id.index()]
    }
}

impl Computation {
    /// Replaces each size in its ops and types. Nothing is checked again.
    pub(crate) fn replace_dims(&mut self, mut replace: impl FnMut(&Dim) -> Dim) {
        for instr in &mut self.instrs {
            (instr.op, instr.ty) = (instr.op.map_dims(&mut replace), instr.ty.map_dims(&mut replace));
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (InstrId, &Instr)> {
        self.instrs.iter().enumerate().map(|(index, instr)| (InstrId::new(index), instr))
    }

    pub fn parameter_types(&self) -> impl ExactSizeIterator<Item = &Type> {
        self.parameters.iter().map(|&id| &self[id].ty)
    }

    pub fn result_type(&self) -> &Type {
        &self[self.root].ty
    }

    /// Whether a reducer or a combiner only adds its two parameters.
    pub fn is_sum(&self) -> bool {
        let root = &self[self.root];
        root.op == Op::Binary(BinaryOp::Add)
            && self.parameters.iter().all(|parameter| root.operands.contains(parameter))
    }
}

#[doc(hidden)]
impl Module {
    /// A module for one device, whose entry is the last of `computations`.
    pub fn new(name: impl Into<String>, computations: Vec<Computation>) -> Self {
        let entry = CompId::new(computations.len().saturating_sub(1));
        let (aliases, constraints) = (Vec::new(), Vec::new());
        Self { name: name.into(), computations, entry, aliases, constraints, replicas: 1, partitions: 1 }
    }

    pub fn entry(&self) -> &Computation {
        &self[self.entry]
    }

    /// Whether a partition needs others, or asks which one it is.
    pub fn spans_devices(&self) -> bool {
        let mut instrs = self.computations.iter().flat_map(|computation| &computation.instrs);
        instrs.any(|instr| matches!(instr.op, Op::Collective(_) | Op::PartitionId))
    }
}

/// The computations that `entry` reaches, which ends them.
pub(crate) fn reachable(computations: Vec<Computation>, entry: CompId) -> Vec<Computation> {
    let mut reached = vec![false; computations.len()];
    reached[entry.index()] = true;
    for (index, computation) in computations.iter().enumerate().rev() {
        if reached[index] {
            let callees = computation.instrs.iter().flat_map(|instr| instr.op.callees());
            callees.for_each(|callee| reached[callee.index()] = true);
        }
    }
    let (mut kept, mut new_ids) = (Vec::new(), Vec::new());
    for (mut computation, reached) in computations.into_iter().zip(reached) {
        new_ids.push(CompId::new(kept.len()));
        if reached {
            for instr in computation.instrs.iter_mut().filter(|instr| !instr.op.callees().is_empty()) {
                instr.op = instr.op.map_callees(|callee| new_ids[callee.index()]);
            }
            kept.push(computation);
        }
    }
    kept
}
