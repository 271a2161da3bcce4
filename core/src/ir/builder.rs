//! The checked constructor of computations.

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

use super::infer::{ensure, infer};
use super::{Computation, Instr, InstrId, Op, TensorType, Type};
use crate::{Error, Result, Span, limits};

/// Builds one computation. Each instruction is checked, and its type inferred, as it is added.
#[derive(Clone, Debug)]
pub struct Builder {
    computation_name: Arc<str>,
    instrs: Vec<Instr>,
    parameters: BTreeMap<usize, InstrId>,
    /// The name that the next instructions get.
    pub name: Arc<str>,
    /// The span that the next instructions, and errors, get.
    pub span: Span,
}

impl Builder {
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self {
            computation_name: name.into(),
            instrs: Vec::new(),
            parameters: BTreeMap::new(),
            name: Arc::default(),
            span: Span::default(),
        }
    }

    /// Adds an instruction. The op's `CompId`s index `callees`: the module's computations so far.
    pub fn push(&mut self, op: Op, operands: &[InstrId], callees: &[Computation]) -> Result<InstrId> {
        let ty = self.check(&op, operands, callees).map_err(|error| blame(error, &op, &self.name, &self.span))?;
        let id = InstrId::new(self.instrs.len());
        if let Op::Parameter { index, .. } = op {
            self.parameters.insert(index, id);
        }
        self.instrs.push(Instr {
            op,
            operands: operands.to_vec(),
            ty,
            name: self.name.clone(),
            span: self.span.clone(),
        });
        Ok(id)
    }

    /// Adds an instruction that calls no computation.
    pub fn add(&mut self, op: Op, operands: &[InstrId]) -> Result<InstrId> {
        self.push(op, operands, &[])
    }

    /// Adds the parameter after the last one so far.
    pub fn parameter(&mut self, ty: impl Into<Type>) -> Result<InstrId> {
        let index = self.parameters.last_key_value().map_or(0, |(last, _)| last + 1);
        self.add(Op::Parameter { index, ty: ty.into() }, &[])
    }

    /// Names the instructions from the index `first` on.
    pub fn rename_from(&mut self, first: usize, name: &str) {
        let name = Arc::<str>::from(name);
        self.instrs[first..].iter_mut().for_each(|instr| instr.name = name.clone());
    }

    pub fn ty(&self, id: InstrId) -> &Type {
        &self[id].ty
    }

    /// The type of a value that must be a tensor.
    pub fn tensor(&self, id: InstrId) -> Result<&TensorType> {
        let ty = self.ty(id);
        ty.as_tensor().ok_or_else(|| Error::invalid(format!("expected a tensor, but found {ty}")).at(&self.span))
    }

    /// The instructions so far.
    pub fn instrs(&self) -> &[Instr] {
        &self.instrs
    }

    /// The computation. Its parameters must be numbered from 0, without a gap.
    pub fn finish(self, root: InstrId) -> Result<Computation> {
        let Self { computation_name: name, instrs, parameters, span, .. } = self;
        let fail = |what: String| Err(Error::invalid(format!("the computation {name} {what}")).at(&span));
        if root.index() >= instrs.len() {
            return fail("has no root instruction".into());
        }
        if let Some((missing, _)) = parameters.keys().enumerate().find(|(expected, index)| expected != *index) {
            return fail(format!("has no parameter {missing}, but has later ones"));
        }
        Ok(Computation { name, instrs, parameters: parameters.into_values().collect(), root })
    }

    fn check(&self, op: &Op, operands: &[InstrId], callees: &[Computation]) -> Result<Type> {
        limits::check(self.instrs.len() + 1, limits::MAX_INSTRUCTIONS, "instructions")?;
        if let Op::Parameter { index, .. } = op {
            limits::check(*index, limits::MAX_INSTRUCTIONS, "parameters")?;
            ensure!(!self.parameters.contains_key(index), "parameter {index} is defined twice");
        }
        infer(op, &operand_types(operands, &self.instrs)?, callees)
    }
}

impl Index<InstrId> for Builder {
    type Output = Instr;
    fn index(&self, id: InstrId) -> &Instr {
        &self.instrs[id.index()]
    }
}

/// The types of `operands`, which must be among `earlier`.
pub(super) fn operand_types<'a>(operands: &[InstrId], earlier: &'a [Instr]) -> Result<Vec<&'a Type>> {
    let types = operands.iter().map(|id| earlier.get(id.index()).map(|instr| &instr.ty));
    types.collect::<Option<_>>().ok_or_else(|| Error::invalid("an operand is not defined before it is used"))
}

/// Ties an error to the instruction that caused it.
pub(super) fn blame(error: Error, op: &Op, name: &str, span: &Span) -> Error {
    let subject = if name.is_empty() { op.name().into() } else { format!("{} %{name}", op.name()) };
    error.about(subject).at(span)
}
