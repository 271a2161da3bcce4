//! The builder's state: instructions, the regions that hold them, and the table that shares equal ones.

use std::cell::RefCell;
use std::collections::HashMap;

use vulkhlo_core::ir::{Dim, Element, Symbol};

use super::ir::{Builtin, Code, Id, Inst};
use super::{Ty, Val};
use crate::target::Target;

/// Builds one kernel.
pub struct Builder {
    target: Target,
    workgroup_size: u32,
    pub(super) state: RefCell<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub insts: Vec<Inst>,
    /// For each instruction, the marker that opened its region, unless it is at the top.
    pub regions: Vec<Option<Id>>,
    /// The markers of the regions being built, outermost first.
    pub open: Vec<Id>,
    /// What must be kept if the key is, besides its arguments and region.
    pub companions: HashMap<Id, Vec<Id>>,
    /// The latest instruction of each form. A load's form includes the version of its slot.
    known: HashMap<(Inst, u32), Id>,
    pub slots: Vec<SlotState>,
    pub sizes: Vec<Dim>,
    /// The sizes that are picked by a number as the kernel runs.
    pub listed_sizes: Vec<Dim>,
    /// Whether a constant was taken for a word that it does not fit.
    pub has_wrapped_size: bool,
    /// The symbols whose values the kernel computes itself.
    pub symbols: HashMap<Symbol, Id>,
    /// Whether the kernel relies on the size of a subgroup.
    pub pins_subgroup_size: bool,
    /// The storage bits that a narrow element was widened from.
    pub origins: HashMap<(Id, Element), Id>,
}

pub(super) struct SlotState {
    pub element: Element,
    /// Changes whenever the contents may have.
    pub version: u32,
    pub starts_with_write: bool,
}

impl State {
    fn is_visible(&self, id: Id) -> bool {
        self.regions[id.index()].is_none_or(|region| self.open.contains(&region))
    }

    fn push(&mut self, inst: Inst) -> Id {
        let id = Id(self.insts.len() as u32);
        self.regions.push(self.open.last().copied().filter(|_| !inst.code.is_global()));
        self.insts.push(inst);
        id
    }

    fn inst(&self, code: Code, ty: Ty, args: &[Val]) -> Inst {
        let visible = args.iter().all(|arg| self.is_visible(arg.id));
        assert!(visible, "{code:?} uses a value outside the branch or loop that made it");
        Inst { code, ty, args: args.iter().map(|arg| arg.id).collect() }
    }
}

impl Builder {
    /// A kernel whose one-dimensional workgroups have `workgroup_size` invocations.
    pub fn new(target: &Target, workgroup_size: u32) -> Self {
        let k = Self { target: target.clone(), workgroup_size, state: RefCell::default() };
        k.compare_lanes();
        k
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn workgroup_size(&self) -> u32 {
        self.workgroup_size
    }

    /// Whether a value may be used here: the branch or loop that made it has not ended.
    pub fn in_scope(&self, value: Val) -> bool {
        self.state.borrow().is_visible(value.id)
    }

    /// Appends an instruction that is never shared.
    pub(super) fn effect(&self, code: Code, ty: Ty, args: &[Val]) -> Val<'_> {
        let mut state = self.state.borrow_mut();
        let inst = state.inst(code, ty, args);
        Val { k: self, id: state.push(inst), ty }
    }

    /// Appends an instruction, unless an equal one dominates this place.
    pub(super) fn intern(&self, code: Code, ty: Ty, args: &[Val]) -> Val<'_> {
        let mut state = self.state.borrow_mut();
        let version = match code {
            Code::Load(access) | Code::LoadAt(access) => state.slots[access.slot as usize].version,
            _ => 0,
        };
        let key = (state.inst(code, ty, args), version);
        let id = state.known.get(&key).copied().filter(|&id| state.is_visible(id)).unwrap_or_else(|| {
            let id = state.push(key.0.clone());
            state.known.insert(key, id);
            id
        });
        Val { k: self, id, ty }
    }

    /// An instruction without effects: folded if it can be, emulated if it must be, and shared.
    pub(super) fn pure<'k>(&'k self, code: Code, ty: Ty, args: &[Val<'k>]) -> Val<'k> {
        super::fold::fold(code, ty, args)
            .or_else(|| super::wide::emulate(code, ty, args))
            .unwrap_or_else(|| self.intern(code, ty, args))
    }

    /// How many loads through bindings there are so far.
    pub(crate) fn loads(&self) -> usize {
        self.state.borrow().insts.iter().filter(|inst| matches!(inst.code, Code::Load(_))).count()
    }

    pub(super) fn value(&self, id: Id) -> Val<'_> {
        Val { k: self, id, ty: self.state.borrow().insts[id.index()].ty }
    }

    /// Whether values of this type are pairs of words on this device.
    pub(super) fn emulates(&self, ty: Ty) -> bool {
        matches!(ty, Ty::U64 | Ty::I64) && !self.target.caps.int64
    }

    /// The constant with these bits; those beyond the type's width are dropped.
    pub fn constant(&self, ty: Ty, bits: u64) -> Val<'_> {
        self.intern(Code::Constant(bits & ty.mask()), ty, &[])
    }

    /// The constant of a float type that is nearest to `value`.
    pub fn float(&self, ty: Ty, value: f64) -> Val<'_> {
        assert!(ty.is_float(), "the literal {value:?} is used as {ty:?}");
        self.constant(ty, if ty == Ty::F32 { (value as f32).to_bits().into() } else { value.to_bits() })
    }

    pub fn zero(&self, ty: Ty) -> Val<'_> {
        self.constant(ty, 0)
    }

    pub fn bool(&self, value: bool) -> Val<'_> {
        self.constant(Ty::Bool, value.into())
    }

    pub fn u32(&self, value: u32) -> Val<'_> {
        self.constant(Ty::U32, value.into())
    }

    pub fn i32(&self, value: i32) -> Val<'_> {
        self.constant(Ty::I32, value as u64)
    }

    pub fn f32(&self, value: f32) -> Val<'_> {
        self.constant(Ty::F32, value.to_bits().into())
    }

    pub(super) fn builtin(&self, builtin: Builtin) -> Val<'_> {
        self.intern(Code::Builtin(builtin), Ty::U32, &[])
    }

    /// This invocation's position in its workgroup.
    pub fn local_id(&self) -> Val<'_> {
        if self.workgroup_size == 1 {
            self.u32(0)
        } else if self.loads_lanes() {
            self.subgroup_lane()
        } else {
            self.builtin(Builtin::LocalId)
        }
    }

    /// This workgroup's position along axis 0, 1 or 2 of the grid.
    pub fn workgroup_id(&self, axis: usize) -> Val<'_> {
        assert!(axis < 3, "a grid has no axis {axis}");
        self.builtin(Builtin::WorkgroupId(axis as u32))
    }
}
