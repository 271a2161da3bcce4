//! Running plans: from steps to commands, recorded once and replayed.

mod bindings;
mod command;
mod copy;
mod frame;
mod hazards;
mod kept;
mod profiler;
mod program;
mod recording;
mod report;
mod run;
mod statistics;
mod table;
mod trace;
mod translate;
mod watchdog;

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

pub use report::{Profile, ProfileEntry};
use vulkhlo_core::collectives::Collectives;
use vulkhlo_core::ir::{Alias, Module, TensorType, bind_symbols};
use vulkhlo_core::{Error, Result, SymbolValues};

use self::frame::Frame;
pub use self::kept::KeptPlan;
use self::profiler::Profiler;
use self::program::Program;
use self::recording::{Recording, Recordings};
use self::run::Run;
pub use self::statistics::KernelStatistics;
pub use self::trace::{Trace, TracedRun};
pub(crate) use self::watchdog::Watchdog;
use crate::device::{Device, DeviceBuffer, lock};
use crate::session::{ArenaLayout, DeviceSessionHandler, SessionState, SessionStateHandler};
use vulkhlo_compiler::Plan;

/// One input of an execution.
#[derive(Debug)]
#[non_exhaustive]
pub enum Input<'a> {
    /// The caller keeps it.
    Borrowed(&'a DeviceBuffer),
    /// The program may reuse its memory for an output, if no clone of it is left.
    Donated(DeviceBuffer),
}

impl Input<'_> {
    fn buffer(&self) -> &DeviceBuffer {
        match self {
            Self::Borrowed(buffer) => buffer,
            Self::Donated(buffer) => buffer,
        }
    }
}

impl<'a> From<&'a DeviceBuffer> for Input<'a> {
    fn from(buffer: &'a DeviceBuffer) -> Self {
        Self::Borrowed(buffer)
    }
}

impl From<DeviceBuffer> for Input<'_> {
    fn from(buffer: DeviceBuffer) -> Self {
        Self::Donated(buffer)
    }
}

/// A program compiled for one device, at every value of its symbolic sizes. Any number of threads may run it at once.
pub struct Executable {
    recordings: Mutex<Recordings>,
    program: Program,
    session: DeviceSessionHandler,
    /// What `session` gave for the last sizes.
    layout: Mutex<Option<Arc<ArenaLayout>>>,
    handler: Option<Box<dyn SessionStateHandler + Send + Sync>>,
    /// The ticket of its last work.
    busy_until: AtomicU64,
}

impl Executable {
    /// Compiles a module, with the schedules that [`Device::tune`] has found.
    pub fn compile(device: &Device, module: &Module) -> Result<Self> {
        Self::from_plan(device, device.plan(module)?)
    }

    /// Loads a plan from [`Device::plan`].
    pub fn from_plan(device: &Device, mut plan: Plan) -> Result<Self> {
        let session = DeviceSessionHandler::at_typical_sizes(&mut plan)?;
        device.check_pointers()?;
        let program = Program::new(device, plan)?;
        device.save_pipelines();
        let (recordings, layout, handler, busy_until) = Default::default();
        Ok(Self { recordings, program, session, layout, handler, busy_until })
    }

    /// Plans the arena anew, to be tightest near these sizes. They must bind every symbol that it depends on.
    pub fn with_memory_hint(mut self, memory_hint: &SymbolValues) -> Result<Self> {
        self.session = DeviceSessionHandler::solve(self.session.mem_schema.problem().clone(), memory_hint)?;
        (self.recordings, self.layout) = Default::default();
        Ok(self)
    }

    /// Calls a handler around each execution. If it takes no arena, the execution takes the usual one.
    pub fn with_session_handler(mut self, handler: impl SessionStateHandler + Send + Sync + 'static) -> Self {
        self.handler = Some(Box::new(handler));
        self
    }

    /// Queues the program, and returns its outputs with tuples flattened. [`DeviceBuffer::wait`] waits for them.
    ///
    /// It waits itself only if the queue is full, and where the host has a part in the program: for the condition of a
    /// loop or a branch, a collective or a callback.
    ///
    /// The inputs' shapes bind the symbolic sizes. A program for one device can take `&mut Alone` as `collectives`.
    pub fn execute<'a>(
        &self,
        inputs: impl IntoIterator<Item = impl Into<Input<'a>>>,
        collectives: &mut dyn Collectives,
    ) -> Result<Vec<DeviceBuffer>> {
        self.run(inputs.into_iter().map(Into::into).collect(), collectives, None)
    }

    /// Runs the program once, and times each kernel. Some drivers compile at the first run, so execute it before.
    pub fn profile<'a>(
        &self,
        inputs: impl IntoIterator<Item = impl Into<Input<'a>>>,
        collectives: &mut dyn Collectives,
    ) -> Result<Profile> {
        let mut profiler = Profiler::new(self.device())?;
        self.run(inputs.into_iter().map(Into::into).collect(), collectives, Some(&mut profiler))?;
        Ok(profiler.finish())
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.program.device
    }

    /// The module's name.
    pub fn name(&self) -> &str {
        &self.program.name
    }

    /// The types of the inputs, with tuples flattened.
    pub fn inputs(&self) -> &[TensorType] {
        &self.program.inputs
    }

    /// The types of the outputs, with tuples flattened.
    pub fn outputs(&self) -> Vec<&TensorType> {
        self.program.outputs.iter().map(|(ty, _)| ty).collect()
    }

    /// The inputs that the module offers for donation.
    pub fn aliases(&self) -> &[Alias] {
        &self.program.aliases
    }

    /// How many different kernels it has.
    pub fn kernel_count(&self) -> usize {
        let kernels = self.program.dispatches().map(|dispatch| &self.program.kernels[dispatch.kernel.index()].kernel);
        kernels.collect::<std::collections::HashSet<_>>().len()
    }

    /// How many dispatches it has, counting those of a loop once.
    pub fn dispatch_count(&self) -> usize {
        self.program.dispatches().count()
    }

    /// What gives its executions their arenas, unless another handler does.
    pub fn session_handler(&self) -> &DeviceSessionHandler {
        &self.session
    }

    /// The size of its arena at these sizes.
    pub fn arena_bytes(&self, symbols: &SymbolValues) -> Result<usize> {
        Ok(self.session.resolve(symbols)?.memory_size)
    }

    /// A picture of its arena at these sizes, time against address, as SVG.
    pub fn arena_svg(&self, symbols: &SymbolValues) -> Result<String> {
        self.session.to_svg(symbols)
    }

    fn run(
        &self,
        inputs: Vec<Input>,
        collectives: &mut dyn Collectives,
        profiler: Option<&mut Profiler>,
    ) -> Result<Vec<DeviceBuffer>> {
        if profiler.is_none()
            && let Some(profiler) = Trace::profiler(self.device())
        {
            return self.run_traced(inputs, collectives, profiler);
        }
        let mut state = SessionState::new(self.device(), self.bind(&inputs)?);
        let Some(handler) = &self.handler else { return self.eval(&mut state, inputs, collectives, profiler) };
        let symbols = state.symbols().clone();
        handler.before_plan_eval(&mut state)?;
        let outputs = if state.device() == self.device() && *state.symbols() == symbols {
            self.eval(&mut state, inputs, collectives, profiler)
        } else {
            Err(Error::invalid("the session handler replaced the execution's device or sizes"))
        };
        let after = handler.after_plan_eval(&mut state);
        outputs.and_then(|outputs| after.map(|()| outputs))
    }

    /// The arena's layout at these sizes.
    fn layout(&self, symbols: &SymbolValues) -> Result<Arc<ArenaLayout>> {
        let mut last = lock(&self.layout);
        match &*last {
            Some(layout) if layout.symbols == *symbols => Ok(layout.clone()),
            _ => Ok(last.insert(Arc::new(self.session.lay_out(self.device(), symbols)?)).clone()),
        }
    }

    /// Checks the inputs, and finds the symbolic sizes.
    fn bind(&self, inputs: &[Input]) -> Result<SymbolValues> {
        if let Some(index) = inputs.iter().position(|input| input.buffer().device() != self.device()) {
            return Err(Error::invalid(format!("input {index} is on another device than the executable"))
                .help("copy it to the executable's device first"));
        }
        let types: Vec<_> = inputs.iter().map(|input| input.buffer().ty()).collect();
        bind_symbols(&self.program.inputs, &types, &self.program.constraints)
    }

    fn eval(
        &self,
        state: &mut SessionState,
        inputs: Vec<Input>,
        collectives: &mut dyn Collectives,
        profiler: Option<&mut Profiler>,
    ) -> Result<Vec<DeviceBuffer>> {
        let handlers_layout = state.layout().cloned();
        if handlers_layout.is_none() {
            state.take_arena(self.layout(state.symbols())?)?;
        }
        let frame = Frame::new(&self.program, state, inputs)?;
        let mut signature = frame.signature();
        signature.extend(handlers_layout.iter().flat_map(|layout| layout.signature()));
        let cached = lock(&self.recordings).take(&signature);
        let mut recording = cached.or_else(|evicted| {
            handlers_layout.iter().try_for_each(|layout| self.session.check(self.device(), layout))?;
            Recording::new(&frame, signature, evicted.map(|old| *old))
        })?;

        let mut stream = self.device().stream()?;
        if let Some(table) = &mut recording.table {
            table.write(&frame, &mut stream)?;
        }
        let (values, counters) = (state.symbols().clone(), Vec::new());
        let queued = Run {
            frame: &frame,
            stream: &mut stream,
            recording: &mut recording,
            collectives,
            profiler,
            values,
            counters,
        }
        .steps(&self.program.steps)
        .and_then(|()| stream.submit());
        recording.kept.store.busy_until = stream.ticket();
        self.busy_until.fetch_max(stream.ticket(), Ordering::AcqRel);
        queued?;
        lock(&self.recordings).put(recording);
        frame.into_outputs(stream.ticket())
    }
}

impl Device {
    /// Compiles a module as far as its plan: the kernels, the buffers and the steps, with the tuned schedules.
    pub fn plan(&self, module: &Module) -> Result<Plan> {
        self.check_pointers()?;
        if let Some(budget) = self.tune_budget() {
            self.tune(module, &SymbolValues::default(), budget)?;
        }
        loop {
            let plan = self.unprobed_plan(module)?;
            if self.vouches_for(module, &plan)? {
                return Ok(plan);
            }
        }
    }
}

/// It waits for the executable's own work.
impl Drop for Executable {
    fn drop(&mut self) {
        self.program.device.settle(*self.busy_until.get_mut());
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executable").field("name", &self.name()).field("device", self.device()).finish_non_exhaustive()
    }
}
