//! Horizontal fusion: short dispatches that do not depend on each other become one, with a range of workgroups each.
//!
//! A GPU then starts one kernel in place of several, and has enough work for its cores. Results do not change.
//! Where the target takes pointers, the dispatches of one kernel are the *members* of one body, so that hundreds of
//! them compile as fast as one.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use vulkhlo_core::ir::TensorType;
use vulkhlo_core::{Dim, Result};

use crate::codegen::{Context, Emitter, Stored};
use crate::plan::{BufferId, Dispatch, Home, KernelId, KernelInfo, Plan, Step, View};
use crate::schedule::MAX_MERGED_BYTES;
use crate::shader::{Array, Kernel, Slot, SlotUse, Val, shared_arrays};

/// A dispatch with more operations is not short, however little memory it moves.
const MAX_FLOPS: i64 = 1 << 33;
/// A dispatch moves past at most this many steps, since its buffers then live longer.
const MAX_OVERTAKEN: usize = 12;
const MAX_INSTRUCTIONS: usize = 8000;
/// The most tensors of a kernel with a body for each dispatch, and of one with members.
const MAX_BUFFERS: u32 = 24;
const MAX_MEMBER_BUFFERS: usize = 4096;
/// The temporaries of all members are alive at once, and may take this much.
const MAX_ARENA_BYTES: i64 = 1 << 26;
/// A member's tensors take one more load to find, so fewer dispatches of one kernel get a body each if they can.
const MIN_MEMBERS: usize = 4;
/// With more shared memory, a kernel is a tiled one, whose registers would slow a plain one down.
const LITTLE_SHARED: u64 = 1024;

/// One step, or dispatches that may run side by side.
struct Batch {
    steps: Vec<Step>,
    /// The buffers of dispatches or of a copy, and whether each is written. Nothing moves past other steps.
    touched: Option<HashMap<BufferId, bool>>,
}

/// The dispatches that share each body of a merged kernel.
type Bodies<'a> = Vec<Vec<&'a Dispatch>>;

/// The steps, with such dispatches merged at every depth.
pub fn merge(emitter: &mut Emitter, steps: Vec<Step>) -> Result<Vec<Step>> {
    let mut batches: Vec<Batch> = Vec::new();
    for mut step in steps {
        let bodies = match &mut step {
            Step::Dispatch(_) | Step::Copy { .. } | Step::Host { .. } => Vec::new(),
            Step::Repeat { body, .. } => vec![body],
            Step::While { condition, body, .. } => vec![condition, body],
            Step::Switch { branches, .. } => branches.iter_mut().collect(),
            Step::BySize { branches, .. } => branches.iter_mut().collect(),
        };
        for body in bodies {
            *body = merge(emitter, std::mem::take(body))?;
        }
        batches.push(Batch::of(&emitter.plan, step));
    }
    // Dispatches move to earlier ones, and then to later ones.
    for _ in 0..2 {
        batches = gather(emitter, batches);
        batches.reverse();
    }
    emitter.nested(|emitter| {
        for Batch { steps, .. } in batches {
            match bodies(emitter, &steps).filter(|_| steps.len() > 1) {
                Some(bodies) => emit(emitter, &bodies)?,
                None => steps.into_iter().for_each(|step| emitter.push(step)),
            }
        }
        Ok(())
    })
}

/// Adds each batch to the first that it can reach and fits.
fn gather(emitter: &Emitter, batches: Vec<Batch>) -> Vec<Batch> {
    let mut gathered: Vec<Batch> = Vec::new();
    for batch in batches {
        let passed = gathered.iter_mut().rev().take(MAX_OVERTAKEN).take_while(|other| batch.commutes_with(other));
        match passed.filter(|other| bodies(emitter, other.steps.iter().chain(&batch.steps)).is_some()).last() {
            Some(other) => other.add(batch),
            None => gathered.push(batch),
        }
    }
    gathered
}

impl Batch {
    fn of(plan: &Plan, step: Step) -> Self {
        let touches: Vec<_> = match &step {
            Step::Dispatch(Dispatch { kernel, views, .. }) => {
                views.iter().zip(plan[*kernel].slots()).map(|(view, slot)| (view.buffer, slot.written)).collect()
            }
            Step::Copy { from, to } => vec![(from.buffer, false), (to.buffer, true)],
            _ => return Self { steps: vec![step], touched: None },
        };
        let mut batch = Self { steps: vec![step], touched: Some(HashMap::new()) };
        batch.touch(touches);
        batch
    }

    fn touch(&mut self, touches: impl IntoIterator<Item = (BufferId, bool)>) {
        let Some(touched) = &mut self.touched else { return };
        touches.into_iter().for_each(|(buffer, written)| *touched.entry(buffer).or_default() |= written);
    }

    fn add(&mut self, other: Self) {
        self.steps.extend(other.steps);
        self.touch(other.touched.into_iter().flatten());
    }

    fn commutes_with(&self, other: &Self) -> bool {
        let (Some(own), Some(others)) = (&self.touched, &other.touched) else { return false };
        own.iter().all(|(buffer, writes)| others.get(buffer).is_none_or(|too| !(*writes || *too)))
    }
}

/// The bodies of one kernel for the steps, if they are short dispatches of one kind and the device can take it.
fn bodies<'a>(emitter: &Emitter, steps: impl IntoIterator<Item = &'a Step>) -> Option<Bodies<'a>> {
    let (plan, caps) = (&emitter.plan, &emitter.target.caps);
    let (mut all, mut alike) = (Vec::new(), BTreeMap::<(KernelId, i64), Vec<_>>::new());
    for step in steps {
        let Step::Dispatch(dispatch @ Dispatch { kernel, groups, info, .. }) = step else { return None };
        (groups[1] == 1 && info.bytes.at_most(MAX_MERGED_BYTES) && info.flops.at_most(MAX_FLOPS)).then_some(())?;
        alike.entry((*kernel, groups[0].as_constant()?)).or_default().push(dispatch);
        all.push(dispatch);
    }
    let kernels: Vec<_> = alike.keys().map(|(kernel, _)| &plan[*kernel]).collect();
    let kind = |it: &Kernel| (it.workgroup_size(), it.has_matrices(), it.shared_bytes() > LITTLE_SHARED);
    let shared = shared_arrays(&kernels).into_iter().map(|(ty, length)| ty.shared_bytes() * u64::from(length));
    if kernels.iter().any(|kernel| kind(kernel) != kind(kernels[0])) || shared.sum::<u64>() > caps.shared_bytes.into() {
        return None;
    }

    let views = || all.iter().flat_map(|dispatch| &dispatch.views);
    let sizes = || BTreeSet::from_iter(all.iter().flat_map(|it| it.symbolic_sizes().chain(it.params.iter().cloned())));
    let buffers = views().count();
    let fits_apart = buffers <= caps.max_buffers.min(MAX_BUFFERS) as usize
        && sizes().len() + buffers <= caps.push_constant_bytes as usize / 4
        && all.iter().map(|it| plan[it.kernel].instructions().len()).sum::<usize>() <= MAX_INSTRUCTIONS
        && all.iter().map(|dispatch| &dispatch.groups[0]).sum::<Dim>().at_most(u16::MAX as i64);
    let has_few = alike.values().all(|members| members.len() < MIN_MEMBERS);
    if !emitter.target.takes_pointers() || fits_apart && has_few {
        return fits_apart.then(|| all.into_iter().map(|dispatch| vec![dispatch]).collect());
    }

    let is_temporary = |buffer: &BufferId| plan[*buffer].home == Home::Arena;
    let temporaries = BTreeSet::from_iter(views().map(|view| view.buffer).filter(is_temporary));
    let fits = buffers <= MAX_MEMBER_BUFFERS
        && kernels.iter().map(|kernel| kernel.instructions().len()).sum::<usize>() <= MAX_INSTRUCTIONS
        && temporaries.into_iter().map(|buffer| &plan[buffer].bytes).sum::<Dim>().at_most(MAX_ARENA_BYTES);
    (fits || fits_apart).then(|| alike.into_values().collect())
}

fn emit(emitter: &mut Emitter, bodies: &Bodies) -> Result<()> {
    let kernels: Vec<Kernel> = bodies.iter().map(|members| emitter.plan[members[0].kernel].clone()).collect();
    let all = || bodies.iter().flatten();
    let distinct = |text: fn(&KernelInfo) -> &str, separator| {
        Vec::from_iter(BTreeSet::from_iter(all().map(|it| text(&it.info)).filter(|it| !it.is_empty()))).join(separator)
    };
    let sum = |part: fn(&Dispatch) -> &Dim| all().map(|dispatch| part(dispatch)).sum::<Dim>();
    let info = KernelInfo {
        label: distinct(|it| &it.label, " + "),
        schedule: distinct(|it| &it.schedule, " | "),
        ops: all().flat_map(|dispatch| dispatch.info.ops.clone()).filter(|it| !it.is_empty()).collect(),
        flops: sum(|it| &it.info.flops),
        bytes: sum(|it| &it.info.bytes),
        effort: sum(|it| &it.info.effort),
    };
    emitter.begin(Vec::new());
    let body = |cx: &Context| {
        let (k, mut first) = (cx.k, Dim::ZERO);
        let arrays = shared_arrays(&Vec::from_iter(&kernels)).into_iter().map(|(ty, length)| k.shared(ty, length));
        let arrays: Vec<_> = arrays.collect();
        for (members, kernel) in bodies.iter().zip(&kernels) {
            let (group, count) = (cx.group - k.dim(&first), &members[0].groups[0] * members.len());
            k.when(group.lt(k.dim(&count)), || run(cx, members, kernel, &arrays, group));
            first = first + count;
        }
    };
    emitter.dispatch_described(&sum(|it| &it.groups[0]), kernels[0].workgroup_size(), body, |_, _| info)
}

/// Runs one workgroup of the dispatches of one kernel, whose workgroups are numbered one dispatch after another.
///
/// Constants that were pushed stay so, and the merged steps of an unrolled loop still share their kernel.
fn run<'k>(cx: &Context<'k>, members: &[&Dispatch], kernel: &Kernel, arrays: &[Array<'k>], group: Val<'k>) {
    let k = cx.k;
    let size = |size: &Dim| if size.as_constant().is_some() { k.push(size) } else { k.dim(size) };
    let slots = |dispatch: &&Dispatch| -> Vec<Slot> {
        let slot = |(view, usage): (&View, &SlotUse)| {
            let slot = match members {
                [_] => cx.slot(&Stored { view: view.clone(), ty: TensorType::scalar(usage.element) }),
                _ => cx.unshared_slot(view, usage.element),
            };
            if usage.written && !usage.read {
                k.starts_with_write(slot);
            }
            slot
        };
        dispatch.views.iter().zip(kernel.slots()).map(slot).collect()
    };
    if let [only] = members {
        return k.splice(kernel, &slots(only), &Vec::from_iter(only.params.iter().map(size)), arrays, group);
    }
    let groups = k.dim(&members[0].groups[0]);
    // A driver may load for a branch that is not taken.
    let number = (group / groups).min(members.len() as u32 - 1);
    let listed = |param: usize| Vec::from_iter(members.iter().map(|member| member.params[param].clone()));
    let sizes: Vec<_> = (0..members[0].params.len()).map(|param| k.member_size(&listed(param), number)).collect();
    let slots: Vec<_> = members.iter().map(slots).collect();
    k.splice(kernel, k.member_slots(&slots, number), &sizes, arrays, group - number * groups);
}
