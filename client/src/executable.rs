//! Compiled programs.

use std::borrow::Borrow;
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use vulkhlo_core::collectives::{Alone, Collectives};
use vulkhlo_core::ir::Module;
use vulkhlo_core::{Error, Literal, Result, SymbolValues, XlaComputation, interpreter};
use vulkhlo_vulkan::{Executable, KeptPlan, Profile, SessionStateHandler};

use crate::buffer::Storage;
use crate::distributed::Replication;
use crate::runs::NumberedRun;
use crate::{PjRtBuffer, PjRtClient, PjRtDevice, Signature};

/// A compiled program. Several threads may run it at once, and it runs at any values of its symbolic sizes.
pub struct PjRtLoadedExecutable {
    client: PjRtClient,
    default_device: usize,
    module: Arc<Module>,
    signature: Signature,
    scalar_inputs: Vec<usize>,
    /// For each of the client's devices, the kernels, once they are compiled.
    compiled: Vec<Mutex<Option<Arc<Executable>>>>,
    /// For each of the client's devices, how many runs have begun.
    runs: Vec<AtomicU32>,
    /// The default device's plan, if it is kept: for devices like it, and to be stored.
    kept: Option<KeptPlan>,
    memory_hint: Option<SymbolValues>,
    session_handler: Option<Arc<dyn SessionStateHandler + Send + Sync>>,
    pub(crate) replication: Replication,
}

impl PjRtLoadedExecutable {
    pub(crate) fn new(computation: &XlaComputation, device: PjRtDevice) -> Result<Self> {
        Self::with_plan(computation, device, None)
    }

    /// Compiles a program and keeps its plan. One that was `kept` for the same program is used, if it suits the device.
    #[doc(hidden)]
    pub fn keeping_plan(computation: &XlaComputation, device: PjRtDevice, kept: Option<KeptPlan>) -> Result<Self> {
        let module = computation.module()?;
        let kept = device.vulkan()?.map(|vulkan| vulkan.plan_unless_kept(module, kept)).transpose()?;
        Self::with_plan(computation, device, kept)
    }

    #[doc(hidden)]
    pub fn kept_plan(&self) -> Option<&KeptPlan> {
        self.kept.as_ref()
    }

    fn with_plan(computation: &XlaComputation, device: PjRtDevice, kept: Option<KeptPlan>) -> Result<Self> {
        let module = computation.module()?;
        let executable = Self {
            client: device.client.clone(),
            default_device: device.id,
            module: module.clone(),
            signature: Signature::of(module),
            scalar_inputs: computation.scalar_inputs().to_vec(),
            compiled: (0..device.client.device_count()).map(|_| Mutex::new(None)).collect(),
            runs: (0..device.client.device_count()).map(|_| AtomicU32::new(0)).collect(),
            kept,
            memory_hint: None,
            session_handler: None,
            replication: Replication::default(),
        };
        executable.compiled_for(device)?;
        Ok(executable)
    }

    pub(crate) fn compiled_for(&self, device: PjRtDevice) -> Result<Option<Arc<Executable>>> {
        let mut compiled = self.compiled[device.id].lock().unwrap_or_else(PoisonError::into_inner);
        if compiled.is_none()
            && let Some(vulkan) = device.vulkan()?
        {
            let plan = match &self.kept {
                Some(kept) if device.id == self.default_device => kept.plan.clone(),
                kept => vulkan.plan_unless_kept(&self.module, kept.clone())?.plan,
            };
            *compiled = Some(Arc::new(self.configure(Executable::from_plan(&vulkan, plan)?)?));
        }
        Ok(compiled.clone())
    }

    /// Plans the arena anew, to be tightest near these sizes. They must bind every symbol that it depends on.
    pub fn with_memory_hint(mut self, memory_hint: &SymbolValues) -> Result<Self> {
        self.memory_hint = Some(memory_hint.clone());
        self.reconfigure()
    }

    /// Calls a handler around each execution on a Vulkan device. If it takes no arena, the execution takes the usual
    /// one.
    pub fn with_session_handler(mut self, handler: impl SessionStateHandler + Send + Sync + 'static) -> Result<Self> {
        if self.device().vulkan()?.is_none() {
            return Err(Error::unsupported("the interpreter has no sessions").help("use a Vulkan device"));
        }
        self.session_handler = Some(Arc::new(handler));
        self.reconfigure()
    }

    /// Kernels that the caller still shares through [`vulkan`](Self::vulkan) are compiled again.
    fn reconfigure(self) -> Result<Self> {
        for slot in &self.compiled {
            let mut compiled = slot.lock().unwrap_or_else(PoisonError::into_inner);
            let ours = compiled.take().and_then(Arc::into_inner);
            *compiled = ours.map(|executable| self.configure(executable).map(Arc::new)).transpose()?;
        }
        self.compiled_for(self.device())?;
        Ok(self)
    }

    fn configure(&self, executable: Executable) -> Result<Executable> {
        let executable = self.memory_hint.iter().try_fold(executable, Executable::with_memory_hint)?;
        Ok(self.session_handler.iter().cloned().fold(executable, Executable::with_session_handler))
    }

    /// The client that compiled it.
    pub fn client(&self) -> &PjRtClient {
        &self.client
    }

    /// The device that it was compiled for, where it runs unless its arguments are elsewhere.
    pub fn device(&self) -> PjRtDevice<'_> {
        PjRtDevice { client: &self.client, id: self.default_device }
    }

    /// The back end's executable, with its kernel count, arena size and profiler, or `None` on the interpreter.
    pub fn vulkan(&self) -> Result<Option<Arc<Executable>>> {
        self.compiled_for(self.device())
    }

    #[doc(hidden)]
    pub fn module(&self) -> &Module {
        &self.module
    }

    #[doc(hidden)]
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Copies the arguments to the device and runs the program.
    ///
    /// The result has one list for the one replica, with a buffer for each array: tuples are flattened.
    pub fn execute<L: Borrow<Literal>>(&self, args: &[L]) -> Result<Vec<Vec<PjRtBuffer>>> {
        let tensors = args.iter().map(|literal| literal.borrow().leaves()).collect::<Result<Vec<_>>>()?.concat();
        let upload = |tensor| PjRtBuffer::from_tensor(self.device(), tensor);
        self.execute_b(&tensors.iter().map(upload).collect::<Result<Vec<_>>>()?)
    }

    /// Queues the program on the device that holds the arguments. Reading an output waits for it, and so does
    /// [`PjRtBuffer::wait`].
    ///
    /// A tuple parameter takes a buffer for each of its arrays. A buffer passed for an aliased or donated parameter is
    /// used up, unless the arguments are refused. The result is as for [`execute`](Self::execute).
    pub fn execute_b<L: Borrow<PjRtBuffer>>(&self, args: &[L]) -> Result<Vec<Vec<PjRtBuffer>>> {
        self.check_runs_alone()?;
        let args: Vec<&PjRtBuffer> = args.iter().map(Borrow::borrow).collect();
        let device = args.first().map_or(self.device(), |first| first.device());
        Ok(vec![self.run(device, &args, &|_| true, &mut Alone)?])
    }

    /// Runs the program once on a Vulkan device, and times each kernel. No argument is used up.
    pub fn profile<L: Borrow<PjRtBuffer>>(&self, args: &[L]) -> Result<Profile> {
        self.check_runs_alone()?;
        let args: Vec<&PjRtBuffer> = args.iter().map(Borrow::borrow).collect();
        let device = args.first().map_or(self.device(), |first| first.device());
        let inputs = self.inputs(device, &args)?;
        let executable = self.compiled_for(device)?.ok_or_else(|| {
            Error::unsupported("the interpreter has no kernels to profile").help("use a Vulkan device")
        })?;
        executable.profile(inputs.into_iter().filter_map(Storage::into_vulkan), &mut Alone)
    }

    /// The number of devices that it runs on at once.
    pub fn device_count(&self) -> usize {
        self.replication.devices.unwrap_or(self.module.replicas * self.module.partitions).max(1)
    }

    /// Fails if the program needs several devices. Partitions that never meet and cannot tell one another apart do not.
    #[doc(hidden)]
    pub fn check_runs_alone(&self) -> Result<()> {
        match self.device_count() {
            1 => Ok(()),
            _ if self.replication.devices.is_none() && self.module.replicas == 1 && !self.module.spans_devices() => {
                Ok(())
            }
            count => Err(Error::invalid(format!("the program is for {count} devices, but is run on one"))
                .help(format!("run it with `--ranks {count}`, or with `execute_replicated_b`"))),
        }
    }

    /// Runs the program on one device. `may_donate` says which of the inputs that it would use up it may.
    #[doc(hidden)]
    pub fn run(
        &self,
        device: PjRtDevice,
        args: &[&PjRtBuffer],
        may_donate: &dyn Fn(usize) -> bool,
        host: &mut dyn Collectives,
    ) -> Result<Vec<PjRtBuffer>> {
        device.check_belongs_to(&self.client)?;
        let inputs = self.inputs(device, args)?;
        let compiled = self.compiled_for(device)?;

        // What is left in `inputs` is then the only handle, which the back end takes over.
        let is_donated = |index: usize| self.signature.inputs[index].donated && may_donate(index);
        (0..args.len()).filter(|&index| is_donated(index)).for_each(|index| args[index].delete());

        let host = &mut NumberedRun { host, number: self.runs[device.id].fetch_add(1, Ordering::Relaxed) };
        let outputs: Vec<Storage> = match compiled {
            Some(executable) => {
                let buffers = inputs.into_iter().filter_map(Storage::into_vulkan);
                executable.execute(buffers, host)?.into_iter().map(Storage::Vulkan).collect()
            }
            None => {
                let tensors = inputs.into_iter().map(Storage::into_tensor).collect::<Result<_>>()?;
                interpreter::run(&self.module, tensors, host)?.into_iter().map(Storage::Host).collect()
            }
        };
        Ok(outputs.into_iter().map(|storage| PjRtBuffer::new(device, storage)).collect())
    }

    /// The arguments' memory, after checking where it is and what it holds.
    pub(crate) fn inputs(&self, device: PjRtDevice, args: &[&PjRtBuffer]) -> Result<Vec<Storage>> {
        let (mut inputs, mut types) = (Vec::new(), Vec::new());
        for (index, arg) in args.iter().enumerate() {
            let about = |error: Error| error.about(format_args!("argument {index}"));
            arg.device().check_belongs_to(&self.client).map_err(about)?;
            if arg.device().id != device.id {
                let what = format!("it is on {}, but the program runs on {device}", arg.device());
                return Err(about(Error::invalid(what).help("move it with `copy_to_device`")));
            }
            let (mut storage, mut ty) = (arg.storage().map_err(about)?, arg.ty());
            if ty.rank() == 0 && self.scalar_inputs.contains(&index) {
                storage = storage.reshaped(vec![1])?;
                ty.dims.push(1.into());
            }
            inputs.push(storage);
            types.push(ty);
        }
        self.signature.bind(&types)?;
        Ok(inputs)
    }
}

impl fmt::Debug for PjRtLoadedExecutable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PjRtLoadedExecutable({:?} on {})", self.module.name, self.device())
    }
}
