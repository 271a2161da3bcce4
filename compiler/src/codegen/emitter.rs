//! Collects the buffers, kernels and steps of a plan.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use vulkhlo_core::ir::{Module, Tensor, TensorType};
use vulkhlo_core::{Dim, Error, Result, Symbol};

use super::context::Context;
use crate::plan::{Dispatch, Home, KernelId, KernelInfo, Plan, Step, View};
use crate::shader::{Builder, Kernel};
use crate::target::Target;

/// The most workgroups that every device takes along one axis.
const MAX_GROUPS: i64 = 65_535;
const EFFORT_PER_BYTE: i64 = 16;

/// A dense, row-major tensor in device memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub view: View,
    pub ty: TensorType,
}

impl Stored {
    /// The offset of the last element, or 0 if there is none.
    pub fn last(&self) -> Dim {
        self.ty.count().maximum(1) - 1
    }

    /// The same bytes under another type of their size.
    pub fn retyped(&self, ty: &TensorType) -> Self {
        Self { view: self.view.clone(), ty: ty.clone() }
    }
}

/// The size of a dispatch, and what a profile says of it.
pub struct Grid {
    pub label: &'static str,
    /// How many workgroups there are. Any number below 2^31 will do.
    pub groups: Dim,
    pub workgroup_size: u32,
    pub flops: Dim,
    /// See [`KernelInfo::effort`]. If there is none, it is guessed from the size of the tensors.
    pub effort: Option<Dim>,
}

pub struct Emitter<'m> {
    pub module: &'m Module,
    pub target: &'m Target,
    pub plan: Plan,
    /// The names of the instructions that are being emitted.
    pub ops: Vec<Arc<str>>,
    /// Their schedule, as text.
    pub schedule: String,
    /// The bytes that they touch of some views, which may be fewer than all.
    pub touched: HashMap<View, Dim>,
    /// The symbolic numbers of elements that kernels index.
    pub symbolic_counts: BTreeSet<Dim>,
    /// What to say if they have a value with too many elements for 32 bits, and a kernel needs more than it has.
    pub overflow: Option<Error>,
    /// Whether their kernels compute in 64 bits what does not fit 32.
    pub is_wide: bool,
    /// How many loops and branches are around the steps that are being emitted.
    pub depth: u32,
    kernels: HashMap<Kernel, KernelId>,
    /// The buffers of constants, by the address and length of their data.
    constants: HashMap<(usize, usize), View>,
    repeats: usize,
}

impl<'m> Emitter<'m> {
    pub fn new(module: &'m Module, target: &'m Target) -> Self {
        Self {
            module,
            target,
            schedule: String::new(),
            touched: HashMap::new(),
            symbolic_counts: BTreeSet::new(),
            overflow: None,
            is_wide: false,
            depth: 0,
            plan: Plan::default(),
            ops: Vec::new(),
            kernels: HashMap::new(),
            constants: HashMap::new(),
            repeats: 0,
        }
    }

    /// Says which instructions the next steps are for.
    pub fn begin(&mut self, ops: Vec<Arc<str>>) {
        (self.ops, self.schedule, self.touched) = (ops, String::new(), HashMap::new());
        (self.overflow, self.is_wide) = (None, false);
    }

    pub fn buffer(&mut self, ty: &TensorType, home: Home) -> Stored {
        let buffer = self.plan.add_buffer(ty.bytes(), home, self.ops.last().cloned().unwrap_or_default());
        Stored { view: self.plan.whole(buffer), ty: ty.clone() }
    }

    /// A constant. Its clones share the buffer, whichever computation or version of the program has them.
    pub fn constant(&mut self, value: &Tensor) -> Stored {
        let key = (value.data::<u8>().as_ptr().addr(), value.data::<u8>().len());
        let known = self.constants.get(&key).cloned();
        let view = known.unwrap_or_else(|| self.buffer(&value.ty(), Home::Constant(value.clone())).view);
        self.constants.insert(key, view.clone());
        Stored { view, ty: value.ty() }
    }

    /// A tensor in the arena, which lives from the first step that names it to the last.
    pub fn scratch(&mut self, ty: &TensorType) -> Stored {
        self.buffer(ty, Home::Arena)
    }

    pub fn push(&mut self, step: Step) {
        self.plan.steps.push(step);
    }

    pub fn copy(&mut self, from: &Stored, to: &Stored) {
        if from.view != to.view && from.view.bytes != 0 {
            self.push(Step::Copy { from: from.view.clone(), to: to.view.clone() });
        }
    }

    /// The steps that `emit` makes, kept apart for the body of a loop or a branch.
    pub fn nested(&mut self, emit: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<Step>> {
        let outer = std::mem::take(&mut self.plan.steps);
        self.depth += 1;
        emit(self)?;
        self.depth -= 1;
        Ok(std::mem::replace(&mut self.plan.steps, outer))
    }

    /// `for (i = start; i < end; i = next(i)) body(i)`, with one copy of the body's kernels.
    pub fn repeat(
        &mut self,
        start: Dim,
        end: Dim,
        next: impl FnOnce(&Dim) -> Dim,
        body: impl FnOnce(&mut Self, &Dim) -> Result<()>,
    ) -> Result<()> {
        self.repeats += 1;
        let symbol = Symbol::new(&format!("pass {}", self.repeats));
        let counter = Dim::from(symbol.clone());
        let body = self.nested(|emitter| body(emitter, &counter))?;
        self.repeats -= 1;
        self.push(Step::Repeat { symbol, start, end, next: next(&counter), body });
        Ok(())
    }

    /// Builds a kernel and runs it.
    pub fn dispatch(&mut self, grid: Grid, body: impl for<'k> FnOnce(&Context<'k>)) -> Result<()> {
        if grid.groups == 0 {
            return Ok(());
        }
        let Grid { label, groups, workgroup_size, flops, effort } = grid;
        self.dispatch_described(&groups, workgroup_size, body, |emitter, views| KernelInfo {
            label: label.into(),
            schedule: emitter.schedule.clone(),
            ops: emitter.ops.clone(),
            flops,
            bytes: views.iter().map(|view| emitter.touched.get(view).unwrap_or(&view.bytes)).sum(),
            effort: effort.unwrap_or_else(|| views.iter().map(|view| &view.bytes * EFFORT_PER_BYTE).sum()),
        })
    }

    /// [`dispatch`](Self::dispatch), where `describe` says what a profile does, given the views.
    pub fn dispatch_described(
        &mut self,
        groups: &Dim,
        workgroup_size: u32,
        body: impl for<'k> FnOnce(&Context<'k>),
        describe: impl FnOnce(&Self, &[View]) -> KernelInfo,
    ) -> Result<()> {
        let k = Builder::new(self.target, workgroup_size);
        let folds = !groups.at_most(MAX_GROUPS);
        let height = if folds { groups.ceil_div(MAX_GROUPS) } else { Dim::ONE };
        let width = groups.ceil_div(height.maximum(1));
        let group = if folds { k.workgroup_id(1) * k.dim(&width) + k.workgroup_id(0) } else { k.workgroup_id(0) };
        let mut cx = Context::new(&k, self.module, group, groups.clone());
        cx.indices.is_wide = self.is_wide;
        k.when(if folds { group.lt(k.dim(groups)) } else { k.bool(true) }, || body(&cx));
        self.overflow.clone().filter(|_| cx.indices.may_overflow.get() || k.has_wrapped_size()).map_or(Ok(()), Err)?;
        let views = cx.finish()?;

        let (kernel, params) = k.finish()?;
        let kernel = *self.kernels.entry(kernel).or_insert_with_key(|kernel| self.plan.add_kernel(kernel.clone()));
        let info = Arc::new(describe(self, &views));
        self.push(Step::Dispatch(Dispatch { kernel, views, params, groups: [width, height, Dim::ONE], info }));
        Ok(())
    }
}
