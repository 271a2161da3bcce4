//! A plan on a device: its constants uploaded, and its kernels compiled.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use vulkhlo_core::ir::{Alias, Constraint, TensorType};
use vulkhlo_core::{Dim, Error, Result};

use super::bindings::{self, Operand, UNIT};
use super::copy;
use super::translate::ahead;
use crate::device::{Allocation, Device, DeviceKind, Pipeline, Region, lock};
use vulkhlo_compiler::plan::{BufferId, Dispatch, Home, KernelInfo, Plan, Step, View, walk};
use vulkhlo_compiler::shader::Kernel;
use vulkhlo_compiler::shader::spirv::Layout;

/// A batch may have this many bytes of arguments that are not pushed, or more if one kernel does.
const ARGUMENT_BYTES: usize = 64 << 10;

pub(super) struct Program {
    pub device: Device,
    pub name: Arc<str>,
    pub inputs: Vec<TensorType>,
    /// Each with its index among the owned buffers.
    pub outputs: Vec<(TensorType, usize)>,
    pub constraints: Vec<Constraint>,
    pub aliases: Vec<Alias>,
    pub buffers: Vec<Buffer>,
    pub owned: Vec<Owned>,
    pub constants: Vec<Allocation>,
    pub steps: Vec<Step>,
    pub kernels: Vec<CompiledKernel>,
    pub takes_pointers: bool,
    /// The kernel that copies, where it takes pointers and has anything to copy.
    pub copy: Option<(CompiledKernel, Arc<KernelInfo>)>,
    /// The gate of iterations that are queued ahead, if it can have any.
    pub gate: Option<(CompiledKernel, Arc<KernelInfo>)>,
    /// The room that a batch has for arguments that are not pushed.
    pub argument_bytes: usize,
}

pub(super) struct Buffer {
    pub bytes: Dim,
    pub name: Arc<str>,
    pub location: Location,
}

pub(super) enum Location {
    Input(usize),
    /// One of [`Program::owned`].
    Owned(usize),
    /// One of [`Program::constants`].
    Constant(usize),
    Arena,
}

/// A buffer that each execution has an allocation for.
pub(super) struct Owned {
    pub buffer: BufferId,
    /// The input whose memory it may take over.
    pub donor: Option<usize>,
}

pub(super) struct CompiledKernel {
    pub kernel: Arc<Kernel>,
    pipelines: Mutex<Vec<(Layout, Arc<Pipeline>)>>,
}

impl Program {
    /// The plan has passed its check.
    pub fn new(device: &Device, mut plan: Plan) -> Result<Self> {
        let donors = sole_donors(&plan);
        copy_donated_inputs(&mut plan);
        let Plan { name, inputs, outputs, buffers: planned, kernels, steps, constraints, aliases } = plan;

        let (mut buffers, mut owned, mut constants) = (Vec::new(), Vec::new(), Vec::new());
        for (index, buffer) in planned.into_iter().enumerate() {
            let location = match buffer.home {
                Home::Input(input) => Location::Input(input),
                Home::Output | Home::Donated(_) => {
                    owned.push(Owned { buffer: BufferId::new(index), donor: donors[index] });
                    Location::Owned(owned.len() - 1)
                }
                Home::Constant(tensor) => {
                    let memory = device.upload_constant(tensor.data());
                    constants.push(memory.map_err(|error| error.about(&buffer.name))?);
                    Location::Constant(constants.len() - 1)
                }
                Home::Arena => Location::Arena,
            };
            buffers.push(Buffer { bytes: buffer.bytes, name: buffer.name, location });
        }
        let output = |(ty, id): (_, BufferId)| match buffers[id.index()].location {
            Location::Owned(index) => Ok((ty, index)),
            _ => Err(Error::internal("an output has no buffer of its own")),
        };
        let outputs = outputs.into_iter().map(output).collect::<Result<_>>()?;
        let compiled = |kernel| CompiledKernel { kernel: Arc::new(kernel), pipelines: Mutex::default() };
        let (target, takes_pointers) = (device.target(), device.target().takes_pointers());
        let in_memory = kernels.iter().filter(|kernel| takes_pointers && !Layout::pushes_arguments(kernel, target));
        let argument_bytes =
            in_memory.map(|it| ARGUMENT_BYTES.max(8 * Layout::argument_words(it).div_ceil(2) as usize)).max();
        let kernels = kernels.into_iter().map(compiled).collect();
        // A view that is not aligned is copied too.
        let may_copy = walk(&steps).any(|step| match step {
            Step::Dispatch(it) => it.views.iter().any(|view| view.offset.exact_div(&UNIT.into()).is_none()),
            step => matches!(step, Step::Copy { .. }),
        });
        let copy = (takes_pointers && may_copy).then(|| copy::kernel(target)).transpose()?;
        let gate =
            (takes_pointers && walk(&steps).any(ahead::can_run_ahead)).then(|| ahead::gate(target)).transpose()?;

        let program = Self {
            device: device.clone(),
            name: name.into(),
            inputs,
            outputs,
            constraints,
            aliases,
            buffers,
            owned,
            constants,
            steps,
            kernels,
            takes_pointers,
            copy: copy.map(|kernel| (compiled(kernel), KernelInfo::new("copy").into())),
            argument_bytes: argument_bytes.unwrap_or(if gate.is_some() { ARGUMENT_BYTES } else { 0 }),
            gate: gate.map(|kernel| (compiled(kernel), KernelInfo::new("gate").into())),
        };
        program.compile_ahead()?;
        Ok(program)
    }

    pub fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        walk(&self.steps).filter_map(|step| if let Step::Dispatch(dispatch) = step { Some(dispatch) } else { None })
    }

    /// The pipeline, which lives as long as the program.
    pub fn pipeline(
        &self,
        CompiledKernel { kernel, pipelines }: &CompiledKernel,
        layout: &Layout,
    ) -> Result<Arc<Pipeline>> {
        let mut pipelines = lock(pipelines);
        if let Some((_, pipeline)) = pipelines.iter().find(|(known, _)| known == layout) {
            return Ok(pipeline.clone());
        }
        let pipeline = self.device.pipeline(kernel, layout)?;
        pipelines.push((layout.clone(), pipeline.clone()));
        Ok(pipeline)
    }

    /// Compiles, on all cores, the pipelines whose layouts are known before any address is.
    fn compile_ahead(&self) -> Result<()> {
        let mut seen = HashSet::new();
        let jobs: Vec<_> = self
            .dispatches()
            .filter_map(|dispatch| Some((dispatch, self.foreseen_layout(dispatch)?)))
            .filter(|(dispatch, layout)| seen.insert((dispatch.kernel, layout.clone())))
            .collect();
        let next = AtomicUsize::new(0);
        let work = || {
            while let Some((dispatch, layout)) = jobs.get(next.fetch_add(1, Ordering::Relaxed)) {
                let kernel = &self.kernels[dispatch.kernel.index()];
                self.pipeline(kernel, layout).map_err(|error| error.about(&dispatch.info.label))?;
            }
            Ok(())
        };
        // A driver for CPUs does little here, and compiles a kernel when it first runs.
        let jobs_per_thread = if self.device.info().kind == DeviceKind::Cpu { 2 } else { 1 };
        let threads = match jobs.len() / jobs_per_thread {
            0 | 1 => 1,
            most => std::thread::available_parallelism().map_or(1, usize::from).min(most),
        };
        std::thread::scope(|scope| {
            // If no thread can be had, this one does it all.
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
            let join = |helper: std::thread::ScopedJoinHandle<_>| {
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            [work()].into_iter().chain(helpers.into_iter().map(join)).collect()
        })
    }

    /// The layout that a dispatch has if its symbolic views are small and aligned, unless it shares bindings.
    fn foreseen_layout(&self, dispatch: &Dispatch) -> Option<Layout> {
        let (slots, target) = (self.kernels[dispatch.kernel.index()].kernel.slots(), self.device.target());
        let shares_bindings = !self.takes_pointers && slots.len() > target.caps.max_buffers as usize;
        if shares_bindings || dispatch.groups.contains(&Dim::ZERO) {
            return None;
        }
        let or = |size: &Dim, guess| size.as_constant().and_then(|size| usize::try_from(size).ok()).unwrap_or(guess);
        if self.takes_pointers {
            return Some(dispatch.usual_layout(target));
        }
        let operand = |(view, &slot): (&View, _)| {
            let (start, bytes) = (or(&view.offset, 0), or(&view.bytes, UNIT));
            let region = Region { block: view.buffer.index() as u64, start, bytes, ..Region::default() };
            Operand { slot, view: region, extent: region, moves: view.offset.as_constant().is_none() }
        };
        let operands = dispatch.views.iter().zip(slots).map(operand).collect();
        let scratch = |bytes| Ok(Region { block: u64::MAX, bytes, ..Region::default() });
        Some(bindings::bind(operands, target, scratch).ok()?.layout)
    }
}

/// For each buffer, the input that it is donated from, if no other buffer needs that input's contents.
fn sole_donors(plan: &Plan) -> Vec<Option<usize>> {
    let mut users = vec![0; plan.inputs.len()];
    for buffer in &plan.buffers {
        if let Home::Input(input) | Home::Donated(input) = buffer.home {
            users[input] += 1;
        }
    }
    let donor = |home: &Home| if let Home::Donated(input) = *home { Some(input) } else { None };
    plan.buffers.iter().map(|buffer| donor(&buffer.home).filter(|&input| users[input] == 1)).collect()
}

/// Starts the plan with a copy from each donated input. Where the memory is taken over, the copy is onto itself,
/// and is left out of the recording.
fn copy_donated_inputs(plan: &mut Plan) {
    let mut copies = Vec::new();
    for id in (0..plan.buffers.len()).map(BufferId::new) {
        if let Home::Donated(input) = plan[id].home {
            let source = plan.add_buffer(plan[id].bytes.clone(), Home::Input(input), plan[id].name.clone());
            copies.push(Step::Copy { from: plan.whole(source), to: plan.whole(id) });
        }
    }
    plan.steps.splice(..0, copies);
}
