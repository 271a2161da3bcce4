//! `PJRT_LoadedExecutable`, which also serves as its own `PJRT_Executable`.

use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use prost::Message;
use vulkhlo::{Error, PjRtLoadedExecutable, Result, SymbolValues, XlaComputation};
use vulkhlo_core::ir::TensorType;
use vulkhlo_proto::xla::device_assignment_proto::ComputationDevice;
use vulkhlo_proto::xla::{CompileOptionsProto, DeviceAssignmentProto};

use crate::abi::{Address, args};
use crate::client::Client;
use crate::device::Device;
use crate::lock;
use crate::program::Source;
use crate::summary::Summary;

/// A handle to a compiled program.
#[derive(Clone)]
pub struct Executable(Arc<Compiled>);

pub struct Compiled {
    pub source: Source,
    pub placement: Placement,
    pub summary: Summary,
    /// Whether its last run was over too soon for a thread to help.
    pub is_brief: AtomicBool,
    loaded: Mutex<Option<Arc<PjRtLoadedExecutable>>>,
}

/// The devices that a program runs on. Rank `replica * partitions + partition` indexes each list.
pub struct Placement {
    pub replicas: usize,
    pub partitions: usize,
    pub devices: Vec<Arc<Device>>,
    pub addresses: Vec<Address<Device>>,
    logical_ids: Vec<[i32; 2]>,
}

impl Placement {
    fn new(client: &Client, options: &[u8]) -> Result<Self> {
        let options = CompileOptionsProto::decode(options)
            .map_err(|error| Error::invalid(format!("the compile options cannot be read: {error}")))?;
        let options = options.executable_build_options.unwrap_or_default();
        let (replicas, partitions) = (options.num_replicas.max(1), options.num_partitions.max(1));
        let count = replicas.saturating_mul(partitions);
        client.device(count - 1)?;
        let logical_ids: Vec<_> =
            (0..count).map(|rank| [(rank / partitions) as i32, (rank % partitions) as i32]).collect();
        let device = |&[replica, partition]: &[i32; 2]| {
            let id = match &options.device_assignment {
                Some(assignment) => (assignment.computation_devices.get(partition as usize))
                    .and_then(|devices| devices.replica_device_ids.get(replica as usize).copied())
                    .ok_or_else(|| Error::invalid(format!("the assignment does not list {count} devices")))?,
                None if count == 1 => options.device_ordinal.max(0),
                None => i64::from(replica) * partitions + i64::from(partition),
            };
            client.device(id).cloned()
        };
        let devices = logical_ids.iter().map(device).collect::<Result<Vec<_>>>()?;
        let addresses = Device::addresses(&devices);
        Ok(Self { replicas: replicas as usize, partitions: partitions as usize, devices, addresses, logical_ids })
    }
}

impl Executable {
    fn new(source: Source, placement: Placement) -> Result<Self> {
        let program = source.read()?;
        let summary = Summary::of(&program, placement.partitions, source.is_split())?;
        let first = &placement.devices[0];
        let loaded = first.client.compile_for(&XlaComputation::from(program.module), Some(&first.inner()))?;
        let loaded = Mutex::new(Some(Arc::new(loaded)));
        Ok(Self(Arc::new(Compiled { source, placement, summary, is_brief: false.into(), loaded })))
    }

    pub fn loaded(&self) -> Result<Arc<PjRtLoadedExecutable>> {
        let loaded = lock(&self.loaded).clone();
        loaded.ok_or_else(|| Error::invalid("the executable was deleted"))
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
    args.executable.set(Executable::new(source.partition(placement.partitions)?, placement)?)
}

pub fn deserialize(args: &mut args::Executable_DeserializeAndLoad) -> Result<()> {
    let mut source = Source::deserialize(args.serialized_executable.get())?;
    if let options @ [_, ..] = args.overridden_serialized_compile_options.get() {
        source.options = options.to_vec();
    }
    let placement = Placement::new(args.client.get()?, &source.options)?;
    args.loaded_executable.set(Executable::new(source, placement)?)
}

pub fn logical_ids(args: &mut args::LoadedExecutable_AddressableDeviceLogicalIds) -> Result<()> {
    args.addressable_device_logical_ids.set(&args.executable.get()?.placement.logical_ids)
}

pub fn device_assignment(args: &mut args::LoadedExecutable_GetDeviceAssignment) -> Result<()> {
    let Placement { replicas, partitions, devices, .. } = &args.executable.get()?.placement;
    let devices_of = |partition| ComputationDevice {
        replica_device_ids: devices.iter().skip(partition).step_by(*partitions).map(|it| it.id.into()).collect(),
    };
    let assignment = DeviceAssignmentProto {
        replica_count: *replicas as i32,
        computation_count: *partitions as i32,
        computation_devices: (0..*partitions).map(devices_of).collect(),
    };
    args.serialized_bytes.set(assignment.encode_to_vec())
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
