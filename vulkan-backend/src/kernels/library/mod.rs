//! Instructions that fuse with nothing: their operands are in memory, and they have kernels or steps of their own.

use vulkhlo_core::ir::{Instr, Module, Op, TensorType};
use vulkhlo_core::{Error, Result};

use super::emitter::{Emitter, Stored};
use crate::plan::Step;

/// Whether `math::apply` computes this op.
pub fn is_elementwise(op: &Op) -> bool {
    use Op::{Binary, BitcastConvert, Clamp, Compare, Convert, Fma, ReducePrecision, Select, Unary};
    matches!(
        op,
        Unary(_)
            | Binary(_)
            | Compare { .. }
            | Select
            | Clamp
            | Fma
            | Convert(_)
            | BitcastConvert(_)
            | ReducePrecision { .. }
    )
}

/// Whether [`emit`] takes this instruction, with operands of these types.
pub fn covers(instr: &Instr, _operands: &[TensorType]) -> bool {
    is_for_host(&instr.op) || matches!(instr.op, Op::Sort { .. } | Op::Scatter { .. } | Op::SelectAndScatter { .. })
}

/// Whether [`emit`] takes this `while`.
pub fn runs_in_one_kernel(_module: &Module, _instr: &Instr) -> bool {
    false
}

fn is_for_host(op: &Op) -> bool {
    matches!(op, Op::Collective(_) | Op::Callback { .. } | Op::ReplicaId | Op::PartitionId)
}

/// Operands and results are leaves. A scatter's results already hold its operands; other results overlap nothing.
pub fn emit(emitter: &mut Emitter, instr: &Instr, operands: &[Stored], results: &[Stored]) -> Result<()> {
    match &instr.op {
        op if is_for_host(op) => {
            let typed = |tensors: &[Stored]| tensors.iter().map(|it| (it.view.clone(), it.ty.clone())).collect();
            emitter.push(Step::Host { op: op.clone(), operands: typed(operands), results: typed(results) });
            Ok(())
        }
        op => Err(Error::unsupported(format!("the Vulkan back end has no kernel for {}", op.name()))),
    }
}
