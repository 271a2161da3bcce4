//! `PJRT_LoadedExecutable`, which also serves as its own `PJRT_Executable`.

use std::ops::Deref;
use std::sync::{Arc, Mutex, OnceLock};

use vulkhlo::{Error, PjRtLoadedExecutable, Result, SymbolValues, XlaComputation};
use vulkhlo_core::ir::TensorType;
use vulkhlo_vulkan::KeptPlan;

use crate::abi::{NamedValue, args};
use crate::lock;
use crate::placement::Placement;
use crate::program::Source;
use crate::summary::Summary;

/// A handle to a compiled program.
#[derive(Clone)]
pub struct Executable(Arc<Compiled>);

pub struct Compiled {
    pub source: Source,
    pub placement: Placement,
    pub summary: Summary,
    pub cost: OnceLock<[NamedValue; 2]>,
    loaded: Mutex<Option<Arc<PjRtLoadedExecutable>>>,
}

impl Executable {
    fn new(source: Source, placement: Placement, kept: Option<KeptPlan>) -> Result<Self> {
        let program = source.read()?;
        let summary = Summary::of(&program, placement.partitions, source.is_split())?;
        let first = &placement.compiles_on;
        let loaded = PjRtLoadedExecutable::keeping_plan(&XlaComputation::from(program.module), first.inner(), kept)?;
        let loaded = Mutex::new(Some(Arc::new(loaded)));
        Ok(Self(Arc::new(Compiled { source, placement, summary, cost: OnceLock::new(), loaded })))
    }

    pub fn loaded(&self) -> Result<Arc<PjRtLoadedExecutable>> {
        let loaded = lock(&self.loaded).clone();
        loaded.ok_or_else(|| Error::invalid("the executable was deleted"))
    }

    pub fn serialize(&self) -> Vec<u8> {
        let loaded = self.loaded().ok();
        self.source.serialize(loaded.as_ref().and_then(|loaded| loaded.kept_plan()))
    }

    pub fn delete(&self) {
        lock(&self.loaded).take();
    }
}

impl Deref for Executable {
    type Target = Compiled;

    fn deref(&self) -> &Compiled {
        &self.0
    }
}

pub fn compile(args: &mut args::Client_Compile) -> Result<()> {
    let program = args.program.get()?;
    let source = Source::new(program.format.get(), program.code.get(), args.compile_options.get())?;
    let placement = Placement::new(args.client.get()?, &source.options)?;
    args.executable.set(Executable::new(source.partition(placement.partitions)?, placement, None)?)
}

pub fn deserialize(args: &mut args::Executable_DeserializeAndLoad) -> Result<()> {
    let (mut source, kept) = Source::deserialize(args.serialized_executable.get())?;
    if let options @ [_, ..] = args.overridden_serialized_compile_options.get() {
        source.options = options.to_vec();
    }
    let placement = Placement::new(args.client.get()?, &source.options)?;
    args.loaded_executable.set(Executable::new(source, placement, kept)?)
}

pub fn memory_statistics(args: &mut args::Executable_GetCompiledMemoryStats) -> Result<()> {
    let loaded = args.executable.get()?.loaded()?;
    let bytes = |ty: &TensorType| ty.bytes().as_constant().unwrap_or(0);
    let (inputs, outputs) = (&loaded.signature().inputs, &loaded.signature().outputs);
    let arena = loaded.vulkan()?.map_or(Ok(0), |kernels| kernels.arena_bytes(&SymbolValues::default()))?;
    args.generated_code_size_in_bytes.set(0)?;
    args.argument_size_in_bytes.set(inputs.iter().map(|input| bytes(&input.ty)).sum::<i64>())?;
    args.output_size_in_bytes.set(outputs.iter().map(bytes).sum::<i64>())?;
    args.alias_size_in_bytes.set(inputs.iter().filter(|it| it.donated).map(|it| bytes(&it.ty)).sum::<i64>())?;
    args.temp_size_in_bytes.set(arena as i64)
}
