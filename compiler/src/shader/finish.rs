//! From the builder's state to a [`Kernel`]: dead code goes, and the device's limits are checked.

use vulkhlo_core::ir::Dim;
use vulkhlo_core::{Error, Result};

use super::builder::State;
use super::ir::{Code, Id, Inst, Kernel, SlotUse};
use super::{Builder, Ty};
use crate::target::Target;

impl Builder {
    /// The kernel, and the sizes that it takes as push constants.
    pub fn finish(&self) -> Result<(Kernel, Vec<Dim>)> {
        let state = self.state.borrow();
        let unused = |element| SlotUse { element, read: false, written: false, bound: false, addressed: false };
        let mut slots: Vec<_> = state.slots.iter().map(|slot| unused(slot.element)).collect();
        let (mut insts, mut sizes) = (Vec::new(), Vec::new());
        let mut renumbered = Vec::with_capacity(state.insts.len());
        for (inst, live) in state.insts.iter().zip(liveness(&state)) {
            renumbered.push(Id(insts.len() as u32));
            if !live {
                continue;
            }
            let mut code = inst.code;
            if let Code::Size(position) = &mut code {
                sizes.push(state.sizes[*position as usize].clone());
                *position = sizes.len() as u32 - 1;
            }
            note_use(&mut slots, code);
            insts.push(Inst { code, ty: inst.ty, args: inst.args.iter().map(|arg| renumbered[arg.index()]).collect() });
        }
        super::members::finish(&mut insts, &mut slots, sizes.len() as u32);
        sizes.extend_from_slice(&state.listed_sizes);
        slots.iter_mut().zip(&state.slots).for_each(|(slot, state)| slot.read &= !state.starts_with_write);
        let (workgroup_size, subgroup_size) = (self.workgroup_size(), self.known_subgroup_size());
        let kernel = Kernel { workgroup_size, subgroup_size, slots, sizes: sizes.len() as u32, insts };
        check(&kernel, self.target())?;
        Ok((kernel, sizes))
    }
}

fn note_use(slots: &mut [SlotUse], code: Code) {
    let slot = match code {
        Code::Load(access) | Code::LoadAt(access) | Code::Store(access) => &mut slots[access.slot as usize],
        Code::Atomic(slot, _) => &mut slots[slot as usize],
        _ => return,
    };
    slot.read |= !matches!(code, Code::Store(_));
    slot.written |= matches!(code, Code::Store(_) | Code::Atomic(..));
    slot.addressed |= matches!(code, Code::LoadAt(_));
    slot.bound |= !matches!(code, Code::LoadAt(_));
}

/// Which instructions a write to a buffer, or a barrier, depends on.
fn liveness(state: &State) -> Vec<bool> {
    let is_root = |id: &Id| {
        let code = state.insts[id.index()].code;
        matches!(code, Code::Barrier { .. } | Code::Store(_) | Code::Atomic(..) | Code::Member { .. })
    };
    let mut pending: Vec<Id> = (0..state.insts.len() as u32).map(Id).filter(is_root).collect();
    let mut live = vec![false; state.insts.len()];
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut live[id.index()], true) {
            pending.extend(&state.insts[id.index()].args);
            pending.extend(state.regions[id.index()]);
            pending.extend(state.companions.get(&id).into_iter().flatten());
        }
    }
    live
}

fn check(kernel: &Kernel, target: &Target) -> Result<()> {
    let device = &target.name;
    if !target.caps.float64 && kernel.insts.iter().any(|inst| inst.ty == Ty::F64) {
        return Err(Error::unsupported(format!("f64 is needed, but the device {device} lacks shaderFloat64"))
            .help("convert the operands to f32, or choose a device that supports f64"));
    }
    let across_lanes = |inst: &Inst| matches!(inst.code, Code::SubgroupReduce(_) | Code::Shuffle | Code::ShuffleXor);
    let lacking = if kernel.workgroup_size == 0 || kernel.workgroup_size > target.caps.max_invocations {
        format!("workgroups of {}", kernel.workgroup_size)
    } else if kernel.shared_bytes() > target.caps.shared_bytes.into() {
        format!("more than {} bytes of shared memory", target.caps.shared_bytes)
    } else if !target.caps.subgroup_arithmetic && kernel.insts.iter().any(across_lanes) {
        "subgroup arithmetic".into()
    } else if !target.caps.matrix_functions && kernel.has_matrix_functions() {
        "VK_NV_cooperative_matrix2".into()
    } else {
        return Ok(());
    };
    Err(Error::internal(format!("a kernel needs {lacking}, which the device {device} lacks")))
}
