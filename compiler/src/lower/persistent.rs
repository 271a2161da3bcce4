//! Runs the small steps of a loop in one workgroup of one kernel, since a dispatch costs more than they do.
//!
//! Neighbouring small steps become a *persistent kernel*, with a barrier after each. If a whole body is one, the loop
//! itself moves into the kernel. Each step computes what it would alone, so results do not change.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use vulkhlo_core::ir::{Element, TensorType};
use vulkhlo_core::{Dim, Result, Symbol};

use crate::codegen::{Context, Emitter, Grid, Stored};
use crate::kernels::library::in_chunks;
use crate::plan::{BufferId, KernelId, Step, View, walk};
use crate::schedule::Defaults;
use crate::shader::{Kernel, Slot, Ty, Val};
use crate::target::Target;

/// On lavapipe, one core does this much in the time that it takes to wake the others.
const MAX_EFFORT: i64 = 400_000;
/// What a step counts as at least, for its barrier and its latency.
const MIN_EFFORT: i64 = 2000;
/// A longer kernel takes too long to compile.
const MAX_INSTRUCTIONS: usize = 6000;

/// `for symbol in 0..count { body }`.
pub fn counted(emitter: &mut Emitter, symbol: &Symbol, count: &Dim, body: Vec<Step>) -> Result<()> {
    let Some(small) = SmallSteps::of(emitter, &body) else {
        let (body, next) = (join(emitter, body)?, Dim::from(symbol.clone()) + 1);
        emitter.push(Step::Repeat { symbol: symbol.clone(), start: Dim::ZERO, end: count.clone(), next, body });
        return Ok(());
    };
    in_chunks(emitter, count, small.max_trips(emitter.target), |emitter, start, length| {
        small.dispatch(emitter, length, |inside| {
            let k = inside.cx.k;
            k.for_range(k.dim(start), k.dim(&(start + length)), 1, |trip| {
                k.bind_symbol(symbol, trip);
                inside.run(&body);
            });
        })
    })
}

/// `while { condition; flag } { body }`.
pub fn conditional(emitter: &mut Emitter, condition: Vec<Step>, flag: View, body: Vec<Step>) -> Result<()> {
    let iteration = [&body[..], &condition].concat();
    let body = match SmallSteps::of(emitter, &iteration) {
        None => join(emitter, body)?,
        Some(small) => emitter.nested(|emitter| {
            let most = small.max_trips(emitter.target);
            small.dispatch(emitter, &most.into(), |inside| {
                let k = inside.cx.k;
                let trips = k.var(k.u32(0));
                let iteration = || {
                    inside.run(&iteration);
                    trips.set(trips.get() + 1);
                    inside.read(&flag, true).differs(0) & trips.get().lt(most)
                };
                k.while_loop(iteration, || {});
            })
        })?,
    };
    let condition = join(emitter, condition)?;
    emitter.push(Step::While { condition, flag, body });
    Ok(())
}

/// The steps, with each run of small ones as one kernel.
fn join(emitter: &mut Emitter, steps: Vec<Step>) -> Result<Vec<Step>> {
    emitter.nested(|emitter| {
        let mut rest = &steps[..];
        while !rest.is_empty() {
            let (mut small, mut length) = (SmallSteps::default(), 0);
            while let Some(longer) = rest.get(length).and_then(|step| small.clone().with(emitter, step)) {
                (small, length) = (longer, length + 1);
            }
            let run = rest.split_off(..length.max(1)).unwrap_or_default();
            // A copy costs less than a dispatch.
            if length > 0 && walk(run).filter(|step| !matches!(step, Step::Copy { .. })).count() > 1 {
                small.dispatch(emitter, &Dim::ONE, |inside| inside.run(run))?;
            } else {
                run.iter().for_each(|step| emitter.push(step.clone()));
            }
        }
        Ok(())
    })
}

/// What some small steps need together.
#[derive(Clone, Default)]
struct SmallSteps {
    kernels: HashMap<KernelId, Arc<Kernel>>,
    workgroup_size: Option<u32>,
    /// For each buffer, whether the first step that touches it reads it.
    buffers: HashMap<BufferId, bool>,
    addressed: HashSet<BufferId>,
    sizes: BTreeSet<Dim>,
    instructions: usize,
    shared_bytes: u64,
    effort: i64,
    flops: i64,
    ops: Vec<Arc<str>>,
}

impl SmallSteps {
    fn of(emitter: &Emitter, steps: &[Step]) -> Option<Self> {
        steps.iter().try_fold(Self::default(), |small, step| small.with(emitter, step)).filter(|_| !steps.is_empty())
    }

    /// These steps and one more, if that is small and the device can take them all as one kernel.
    fn with(mut self, emitter: &Emitter, step: &Step) -> Option<Self> {
        let target = emitter.target;
        let mut touch = |view: &View, is_read: bool, is_addressed: bool| {
            self.buffers.entry(view.buffer).or_insert(is_read);
            self.addressed.extend(is_addressed.then_some(view.buffer));
            (*view == emitter.plan.whole(view.buffer)).then_some(())
        };
        let effort = match step {
            Step::Dispatch(dispatch) => {
                let (kernel, [groups, height, _]) = (&emitter.plan[dispatch.kernel], &dispatch.groups);
                for (view, slot) in dispatch.views.iter().zip(kernel.slots()) {
                    touch(view, slot.read || !slot.written, slot.addressed)?;
                }
                let is_alike = *self.workgroup_size.get_or_insert(kernel.workgroup_size()) == kernel.workgroup_size();
                let is_narrow =
                    *height == 1 && Defaults::of(target).persistent_groups.is_none_or(|most| groups.at_most(most));
                (is_alike && is_narrow && !kernel.has_matrices()).then_some(())?;
                self.sizes.extend(dispatch.symbolic_sizes());
                self.instructions += kernel.instructions().len();
                self.shared_bytes += kernel.shared_bytes();
                self.flops = self.flops.saturating_add(dispatch.info.flops.as_constant()?);
                self.ops.extend_from_slice(&dispatch.info.ops);
                self.ops.dedup();
                self.kernels.entry(dispatch.kernel).or_insert_with(|| Arc::new(kernel.clone()));
                dispatch.info.effort.as_constant()?
            }
            Step::Copy { from, to } => {
                touch(from, true, target.quirks.addressed_loads)?;
                touch(to, false, false)?;
                from.bytes.as_constant()?.checked_mul(Defaults::of(target).copy_effort)?
            }
            Step::Switch { selector, branches, .. } => {
                touch(selector, true, target.quirks.addressed_loads)?;
                self = branches.iter().flatten().try_fold(self, |small, step| small.with(emitter, step))?;
                0
            }
            Step::Repeat { .. } | Step::While { .. } | Step::BySize { .. } | Step::Host { .. } => return None,
        };
        self.effort = self.effort.saturating_add(effort.max(MIN_EFFORT));
        (effort <= MAX_EFFORT && self.fits(target)).then_some(self)
    }

    fn fits(&self, target: &Target) -> bool {
        // The spare words are for a loop's bounds and flag, and the spare bindings for tensors that need several.
        let words = self.sizes.len() + self.buffers.len() + 2 * self.addressed.len() + 2;
        target.quirks.max_loop_iterations.is_none()
            && words <= target.caps.push_constant_bytes as usize / 4
            && self.buffers.len() + 2 <= target.caps.max_buffers as usize
            && self.instructions <= MAX_INSTRUCTIONS
            && self.shared_bytes <= target.caps.shared_bytes.into()
            && self.effort <= Defaults::of(target).persistent_effort
    }

    fn max_trips(&self, target: &Target) -> u32 {
        (Defaults::of(target).persistent_effort / self.effort.max(MIN_EFFORT)) as u32
    }

    /// Emits a kernel in which `body` runs the steps up to `trips` times.
    fn dispatch(&self, emitter: &mut Emitter, trips: &Dim, body: impl for<'k> FnOnce(&Body<'_, 'k>)) -> Result<()> {
        let workgroup_size = self.workgroup_size.unwrap_or_else(|| Defaults::of(emitter.target).workgroup_size);
        let (flops, effort) = (trips * self.flops, Some(trips * self.effort));
        emitter.begin(self.ops.clone());
        emitter.dispatch(Grid { label: "persistent", groups: Dim::ONE, workgroup_size, flops, effort }, |cx| {
            body(&Body { small: self, cx });
        })
    }
}

/// The steps, inside their kernel.
struct Body<'a, 'k> {
    small: &'a SmallSteps,
    cx: &'a Context<'k>,
}

impl<'k> Body<'_, 'k> {
    /// A buffer has one slot, whatever types it is seen in.
    fn slot(&self, view: &View) -> Slot {
        let slot = self.cx.slot(&Stored { view: view.clone(), ty: TensorType::scalar(Element::U32) });
        if self.small.buffers.get(&view.buffer) == Some(&false) {
            self.cx.k.starts_with_write(slot);
        }
        slot
    }

    /// A `pred` or a word, which every invocation has read before any goes on to overwrite it.
    fn read(&self, view: &View, is_pred: bool) -> Val<'k> {
        let (k, slot) = (self.cx.k, self.slot(view));
        let word = if k.target().quirks.addressed_loads { k.load_uniform(slot, k.u32(0), 0) } else { k.load(slot, 0) };
        k.barrier();
        if is_pred { word & 0xff } else { word }
    }

    fn run(&self, steps: &[Step]) {
        let k = self.cx.k;
        for step in steps {
            match step {
                Step::Dispatch(dispatch) => {
                    let kernel = &self.small.kernels[&dispatch.kernel];
                    let slots: Vec<_> = dispatch.views.iter().map(|view| self.slot(view)).collect();
                    let sizes: Vec<_> = dispatch.params.iter().map(|param| k.dim(param)).collect();
                    k.for_range(0, k.dim(&dispatch.groups[0]), 1, |group| {
                        k.splice(kernel, &slots, &sizes, &[], group);
                        if kernel.shared_bytes() > 0 {
                            k.barrier();
                        }
                    });
                }
                Step::Copy { from, to } => self.copy(from, to),
                Step::Switch { selector, is_pred, branches } => {
                    let value = self.read(selector, *is_pred);
                    self.switch(if *is_pred { value.equals(0).cast(Ty::U32) } else { value }, branches);
                }
                Step::Repeat { .. } | Step::While { .. } | Step::BySize { .. } | Step::Host { .. } => {
                    unreachable!("it is not small")
                }
            }
            k.barrier();
        }
    }

    /// Whole words, since buffers are padded.
    fn copy(&self, from: &View, to: &View) {
        let (k, words, [from, to]) = (self.cx.k, from.bytes.ceil_div(4), [from, to].map(|view| self.slot(view)));
        k.for_range(0, k.dim(&words), k.workgroup_size(), |first| {
            let own = first + k.local_id();
            let word =
                if k.loads_lanes() { k.load_lanes(from, first, 0) } else { k.load(from, own.min(k.dim(&words) - 1)) };
            k.when(own.lt(k.dim(&words)), || k.store(to, own, word));
        });
    }

    /// The branch with this number, or else the last.
    fn switch(&self, number: Val<'k>, branches: &[Vec<Step>]) {
        let k = self.cx.k;
        for (steps, own) in branches.iter().zip(0u32..) {
            k.when(number.min(branches.len() as u32 - 1).equals(own), || self.run(steps));
        }
    }
}
