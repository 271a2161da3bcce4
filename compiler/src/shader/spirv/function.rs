//! The functions that `SPV_NV_cooperative_matrix2` applies to the elements of matrices.
//!
//! A kernel's IR has each in line. Here it becomes a function of its own, and what it uses from around it becomes
//! further parameters.

use std::collections::BTreeSet;

use spirv::{Capability, CooperativeMatrixReduce, Op, Word};

use super::module::Caller;
use super::translate::Translator;
use crate::shader::ir::{Binary, Code, Comparison, Inst};
use crate::shader::{GroupOp, Ty};

/// A function that is being written, or has been and is yet to be applied.
pub(super) struct Function {
    id: Word,
    caller: Option<Caller>,
    /// The row, the column, and an element of each matrix.
    pub parameters: Vec<Word>,
    /// The instructions from outside that it uses, with their results there.
    replaced: Vec<(usize, Word)>,
    /// The slots that it reads.
    slots: BTreeSet<u32>,
    /// What is passed for the parameters after the elements: values, then the slots' bases.
    values: Vec<Word>,
    bases: Vec<Word>,
}

impl Translator<'_> {
    /// Starts the function whose [`Code::Function`] is at this position.
    pub(super) fn begin_function(&mut self, start: usize, matrices: u32) {
        let insts = &self.kernel.insts;
        let body = || insts[start..].split_inclusive(|inst| inst.code == Code::Return).take(1).flatten();
        let is_constant = |inst: &Inst| matches!(inst.code, Code::Constant(_)) && !self.target.quirks.folds_float_zero;
        let is_outside = |&at: &usize| (at < start || insts[at].code.is_global()) && !is_constant(&insts[at]);
        let outside: BTreeSet<_> = body().flat_map(|inst| &inst.args).map(|id| id.index()).filter(is_outside).collect();
        let replaced = outside.iter().map(|&at| (at, self.values[at])).collect();
        let (locals, captured): (Vec<usize>, Vec<_>) =
            outside.into_iter().partition(|&at| matches!(insts[at].code, Code::Local { .. }));
        let slots = body().filter_map(|inst| inst.code.indexed_slot()).collect();

        let bases = self.buffers.bases(&slots);
        let own = [Ty::U32; 2].into_iter().chain((0..matrices).map(|_| Ty::F32));
        let types: Vec<_> =
            own.chain(captured.iter().map(|&at| insts[at].ty)).chain(bases.iter().map(|it| it.1)).collect();
        let (id, mut parameters, caller) = self.module.begin_function(Ty::F32, &types);
        let mut added = parameters.split_off(2 + matrices as usize).into_iter();
        let values = captured.iter().zip(&mut added).map(|(&at, it)| std::mem::replace(&mut self.values[at], it));
        let values = values.collect();
        let bases = bases.into_iter().zip(added).map(|((base, _), it)| std::mem::replace(base, it)).collect();
        locals.into_iter().for_each(|at| self.values[at] = self.local(&insts[at]));
        self.function = Some(Function { id, caller: Some(caller), parameters, replaced, slots, values, bases });
    }

    pub(super) fn end_function(&mut self, result: Word) {
        let Some(function) = &mut self.function else { return };
        function.caller.take().into_iter().for_each(|caller| self.module.end_function(caller, result));
        function.replaced.iter().for_each(|&(at, value)| self.values[at] = value);
        self.buffers.bases(&function.slots).into_iter().zip(&function.bases).for_each(|((base, _), &it)| *base = it);
    }

    /// Applies the function that has just ended.
    pub(super) fn matrix_map(&mut self, ty: Ty, matrices: &[Word]) -> Option<Word> {
        let Function { id, values, bases, .. } = self.function.take()?;
        self.module.require_matrix2(Capability::CooperativeMatrixPerElementOperationsNV);
        let operands = [&[matrices[0], id], &matrices[1..], &values, &bases].concat();
        Some(self.module.compute(Op::CooperativeMatrixPerElementOpNV, ty, &operands))
    }

    pub(super) fn matrix_reduce(&mut self, op: GroupOp, ty: Ty, matrix: Word) -> Word {
        let module = &mut self.module;
        let (id, pair, caller) = module.begin_function(Ty::F32, &[Ty::F32; 2]);
        let result = if op == GroupOp::Max {
            let is_nan = module.compare(Comparison::Differs, Ty::F32, &[pair[1]; 2]);
            let is_larger = module.compare(Comparison::Less, Ty::F32, &pair);
            let wins = module.binary(Binary::Or, Ty::Bool, &[is_nan, is_larger]);
            module.compute(Op::Select, Ty::F32, &[wins, pair[1], pair[0]])
        } else {
            module.binary(Binary::Add, Ty::F32, &pair)
        };
        module.end_function(caller, result);
        module.require_matrix2(Capability::CooperativeMatrixReductionsNV);
        module.compute(Op::CooperativeMatrixReduceNV, ty, &[matrix, CooperativeMatrixReduce::ROW.bits(), id])
    }
}
