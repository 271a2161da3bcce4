//! Finished kernels as parts of a larger one.

use super::ir::{Access, Builtin, Code, Inst, Kernel};
use super::{Array, Builder, Slot, Ty, Val};

/// The types and lengths of the shared arrays that serve any one of these kernels.
pub fn shared_arrays(kernels: &[&Kernel]) -> Vec<(Ty, u32)> {
    let mut arrays: Vec<(Ty, u32)> = Vec::new();
    for kernel in kernels {
        let mut free = std::mem::take(&mut arrays);
        for inst in &kernel.insts {
            let Code::Local { length: Some(length), shared: true } = inst.code else { continue };
            let known = free.iter().position(|(ty, _)| *ty == inst.ty).map_or(0, |at| free.remove(at).1);
            arrays.push((inst.ty, length.max(known)));
        }
        arrays.extend(free);
    }
    arrays
}

impl Builder {
    /// Runs the workgroup `group` of a kernel with a one-dimensional grid and this builder's workgroup size. Its shared
    /// arrays are new ones, or these, which must be as [`shared_arrays`] says.
    pub fn splice<'k>(
        &'k self,
        kernel: &Kernel,
        slots: &[Slot],
        sizes: &[Val<'k>],
        arrays: &[Array<'k>],
        group: Val<'k>,
    ) {
        assert!(kernel.workgroup_size == self.workgroup_size() && !kernel.has_members());
        let mut free: Vec<_> = arrays.iter().map(|array| array.local()).collect();
        if kernel.subgroup_size.is_some() {
            self.pin_subgroup_size();
        }
        let number = |slot: u32| slots[slot as usize].number() as u32;
        let moved = |access: Access| Access { slot: number(access.slot), ..access };
        let (mut values, mut openers) = (Vec::<Val<'k>>::new(), Vec::new());
        for &Inst { code, ty, ref args } in &kernel.insts {
            let args: Vec<_> = args.iter().map(|arg| values[arg.index()]).collect();
            let effect = |code| self.effect(code, ty, &args);
            if matches!(code, Code::Else | Code::EndIf | Code::EndLoop | Code::MatrixMap) {
                self.state.borrow_mut().open.pop();
            }
            let value = match code {
                Code::Size(position) => sizes[position as usize],
                Code::Builtin(Builtin::WorkgroupId(axis @ ..2)) => [group, self.u32(0)][axis as usize],
                Code::Address(slot) => self.intern(Code::Address(number(slot)), ty, &[]),
                Code::Load(access) => effect(Code::Load(moved(access))),
                Code::LoadAt(access) => effect(Code::LoadAt(moved(access))),
                Code::Store(access) => effect(Code::Store(moved(access))),
                Code::Atomic(slot, op) => effect(Code::Atomic(number(slot), op)),
                Code::Else | Code::While | Code::EndIf | Code::EndLoop | Code::Return => {
                    self.marker(openers[openers.len() - 1], code, &args)
                }
                Code::Local { length: Some(_), shared: true } => {
                    free.iter().position(|array| array.ty() == ty).map_or_else(|| effect(code), |at| free.remove(at))
                }
                Code::MatrixLoad { .. } | Code::MatrixStore | Code::MatrixMulAdd | Code::MatrixMul => effect(code),
                Code::MatrixReduce(_) | Code::MatrixConvert | Code::MatrixMap => effect(code),
                Code::Function(_) | Code::Parameter(_) => effect(code),
                Code::Local { .. } | Code::Get | Code::Set | Code::SharedAtomic(_) | Code::Barrier { .. } => {
                    effect(code)
                }
                Code::If | Code::Loop | Code::SubgroupReduce(_) | Code::Shuffle | Code::ShuffleXor => effect(code),
                _ => self.intern(code, ty, &args),
            };
            match code {
                Code::If | Code::Loop | Code::Function(_) => openers.push(value),
                Code::MatrixMap => openers.pop().into_iter().for_each(|opener| self.keep_with(value, opener)),
                Code::EndIf | Code::EndLoop => drop(openers.pop()),
                Code::Set | Code::SharedAtomic(_) | Code::MatrixStore => self.keep_with(args[0], value),
                _ => {}
            }
            if matches!(code, Code::If | Code::Else | Code::Loop | Code::Function(_)) {
                self.state.borrow_mut().open.push(value.id);
            }
            values.push(value);
        }
        self.forget_loads();
    }
}
