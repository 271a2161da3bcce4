//! `PJRT_Api`: the table of functions, and the boundary that no panic crosses.

use std::ffi::c_void;
use std::panic::{self, AssertUnwindSafe};

use vulkhlo::{Error, Result};

use super::args::{self, Args};
use super::{Address, Head};
use crate::buffer::Buffer;
use crate::client::Client;
use crate::error::{Failure, Status};
use crate::executable::Executable;
use crate::memory::MemoryKind;
use crate::{analysis, buffer, client, device, error, event, executable, execution, placement, summary};

type Function = unsafe extern "C" fn(*mut Head) -> Status;

#[repr(C)]
pub(super) struct Api {
    head: Head,
    version_head: Head,
    pub version: [i32; 2],
    error_destroy: unsafe extern "C" fn(*mut Head),
    error_message: unsafe extern "C" fn(*mut Head),
    pub functions: [Function; FUNCTIONS.len()],
}

pub(super) static API: Api = Api {
    head: Head { extension_start: Address::new((&raw const super::profiler::EXTENSION).cast()), ..Head::of::<Api>() },
    version_head: Head::of::<(Head, [i32; 2])>(),
    version: [0, 115],
    error_destroy,
    error_message,
    functions: *FUNCTIONS.first_chunk().unwrap(),
};

/// The plugin's entry point.
#[unsafe(no_mangle)]
extern "C" fn GetPjrtApi() -> *const c_void {
    (&raw const API).cast()
}

/// Runs `body`, and turns a panic into an error.
pub fn guarded<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|cause| {
        let message = cause.downcast_ref::<String>().map(String::as_str).or(cause.downcast_ref::<&str>().copied());
        Err(Error::internal(format!("a panic: {}", message.unwrap_or("its cause is unknown"))))
    })
}

/// # Safety
/// `head` must be null, or start a struct as the header describes `A`.
unsafe fn call<A: Args>(name: &str, head: *mut Head, body: impl FnOnce(&mut A) -> Result<()>) -> Status {
    // SAFETY: the struct is the caller's to lend, and every one has a head.
    let size = unsafe { head.as_ref() }.map_or(0, |head| head.struct_size);
    if size < A::END {
        let error = Error::invalid(format!("PJRT_{name} needs {} bytes of arguments, but has {size}", A::END));
        return Failure::status(Err(error.help("upgrade jax and jaxlib")));
    }
    if A::ZEROES_REST {
        // SAFETY: these bytes are within `struct_size`.
        unsafe { head.cast::<u8>().add(A::END).write_bytes(0, size - A::END) };
    }
    // SAFETY: the struct has all the fields that `A` declares.
    Failure::status(guarded(|| body(unsafe { &mut *head.cast::<A>() })))
}

unsafe extern "C" fn error_destroy(head: *mut Head) {
    // SAFETY: the slot tells the type of its arguments.
    unsafe { call("Error_Destroy", head, |it: &mut args::Error_Destroy| it.error.destroy()) };
}

unsafe extern "C" fn error_message(head: *mut Head) {
    // SAFETY: the slot tells the type of its arguments.
    unsafe { call("Error_Message", head, error::message) };
}

fn nothing<A>(_: &mut A) -> Result<()> {
    Ok(())
}

macro_rules! function {
    ($name:ident) => {{
        extern "C" fn refuse(_: *mut Head) -> Status {
            Failure::status(Err(Error::unsupported(concat!("vulkhlo does not implement PJRT_", stringify!($name)))))
        }
        refuse
    }};
    ($name:ident $body:expr) => {{
        unsafe extern "C" fn entry(head: *mut Head) -> Status {
            let body: fn(&mut args::$name) -> Result<()> = $body;
            // SAFETY: the slot tells the type of its arguments.
            unsafe { call(stringify!($name), head, body) }
        }
        entry
    }};
}

macro_rules! functions {
    ($($name:ident $(=> $body:expr)?;)*) => {
        const FUNCTIONS: &[Function] = &[$(function!($name $($body)?)),*];

        #[cfg(test)]
        pub(super) const NAMES: &[&str] = &[$(stringify!($name)),*];

        #[cfg(test)]
        pub(super) const BODIES: &[&str] = &[$(concat!($(stringify!($body))?)),*];
    };
}

// In the header's order. Callers do not check for null, so a function without a body gives an error.
functions! {
    Error_GetCode => error::code;
    Plugin_Initialize => nothing;
    Plugin_Attributes => client::plugin_attributes;
    Event_Destroy => |it| it.event.destroy();
    Event_IsReady => |it| it.is_ready.set(it.event.get()?.is_ready());
    Event_Error => |it| it.event.get()?.wait();
    Event_Await => |it| it.event.get()?.wait();
    Event_OnReady => event::on_ready;
    Client_Create => |it| it.client.set(Client::new(it.create_options.get(), &it.kv_get_callback)?);
    Client_Destroy => |it| it.client.destroy();
    Client_PlatformName => |it| it.platform_name.set(client::PLATFORM);
    Client_ProcessIndex => |it| it.process_index.set(it.client.get()?.local[0].process);
    Client_PlatformVersion => |it| it.platform_version.set(&it.client.get()?.version);
    Client_Devices => |it| it.devices.set(&it.client.get()?.addresses);
    Client_AddressableDevices => |it| it.addressable_devices.set(&it.client.get()?.local_addresses);
    Client_LookupDevice => |it| it.device.set(&**it.client.get()?.device(it.id.into())?);
    Client_LookupAddressableDevice => client::addressable_device;
    Client_AddressableMemories => |it| it.addressable_memories.set(&it.client.get()?.memories);
    Client_Compile => executable::compile;
    Client_DefaultDeviceAssignment => client::default_assignment;
    Client_BufferFromHostBuffer => buffer::from_host;
    DeviceDescription_Id => |it| it.id.set(it.device_description.get()?.id);
    DeviceDescription_ProcessIndex => |it| it.process_index.set(it.device_description.get()?.process);
    DeviceDescription_Attributes => device::attributes;
    DeviceDescription_Kind => |it| it.device_kind.set(&it.device_description.get()?.kind);
    DeviceDescription_DebugString => |it| it.debug_string.set(&it.device_description.get()?.name);
    DeviceDescription_ToString => |it| it.to_string.set(&it.device_description.get()?.description);
    Device_GetDescription => |it| it.device_description.set(it.device.get()?);
    Device_IsAddressable => |it| it.is_addressable.set(it.device.get()?.hardware_id.is_some());
    Device_LocalHardwareId => |it| it.local_hardware_id.set(it.device.get()?.hardware_id.map_or(-1, |id| id as i32));
    Device_AddressableMemories => |it| it.memories.set(&it.device.get()?.memory_addresses);
    Device_DefaultMemory => |it| it.memory.set(it.device.get()?.memory(MemoryKind::Device)?);
    Device_MemoryStats => device::memory_statistics;
    Memory_Id => |it| it.id.set(it.memory.get()?.id);
    Memory_Kind => |it| it.kind.set(it.memory.get()?.kind.name());
    Memory_DebugString => |it| it.debug_string.set(&it.memory.get()?.name);
    Memory_ToString => |it| it.to_string.set(&it.memory.get()?.name);
    Memory_AddressableByDevices => |it| it.devices.set(&it.memory.get()?.devices);
    Executable_Destroy => |it| it.executable.destroy();
    Executable_Name => |it| it.executable_name.set(&it.executable.get()?.summary.name);
    Executable_NumReplicas => |it| it.num_replicas.set(it.executable.get()?.placement.replicas);
    Executable_NumPartitions => |it| it.num_partitions.set(it.executable.get()?.placement.partitions);
    Executable_NumOutputs => |it| it.num_outputs.set(it.executable.get()?.summary.outputs.len());
    // Only the driver has the code.
    Executable_SizeOfGeneratedCodeInBytes => |it| it.size_in_bytes.set(0);
    Executable_GetCostAnalysis => analysis::cost;
    Executable_OutputMemoryKinds => summary::output_memory_kinds;
    Executable_OptimizedProgram => summary::optimized_program;
    Executable_Serialize => |it| it.serialized_bytes.set(it.executable.get()?.serialize());
    LoadedExecutable_Destroy => |it| it.executable.destroy();
    LoadedExecutable_GetExecutable => |it| it.executable.set(it.loaded_executable.get()?.clone());
    LoadedExecutable_AddressableDevices => |it| it.addressable_devices.set(&it.executable.get()?.placement.addresses);
    LoadedExecutable_Delete => |it| it.executable.get().map(Executable::delete);
    LoadedExecutable_IsDeleted => |it| it.is_deleted.set(it.executable.get()?.loaded().is_err());
    LoadedExecutable_Execute => execution::execute;
    Executable_DeserializeAndLoad => executable::deserialize;
    LoadedExecutable_Fingerprint;
    Buffer_Destroy => |it| it.buffer.destroy();
    Buffer_ElementType => |it| it.r#type.set(it.buffer.get()?.code());
    Buffer_Dimensions => |it| it.dims.set(&it.buffer.get()?.dims);
    Buffer_UnpaddedDimensions => |it| it.unpadded_dims.set(&it.buffer.get()?.dims);
    Buffer_DynamicDimensionIndices => |it| it.dynamic_dim_indices.set(&[]);
    Buffer_GetMemoryLayout;
    Buffer_OnDeviceSizeInBytes => |it| it.on_device_size_in_bytes.set(it.buffer.get()?.bytes());
    Buffer_Device => |it| it.device.set(&*it.buffer.get()?.device);
    Buffer_Memory => |it| it.memory.set(it.buffer.get()?.memory()?);
    Buffer_Delete => |it| it.buffer.get().map(Buffer::delete);
    Buffer_IsDeleted => |it| it.is_deleted.set(it.buffer.get()?.is_deleted());
    Buffer_CopyToDevice => |it| it.dst_buffer.set(it.buffer.get()?.copy_to(it.dst_device.get()?.memory(MemoryKind::Device)?)?);
    Buffer_ToHostBuffer => buffer::to_host;
    Buffer_IsOnCpu => |it| it.is_on_cpu.set(false);
    Buffer_ReadyEvent => |it| it.event.set(it.buffer.get()?.ready());
    Buffer_UnsafePointer;
    Buffer_IncreaseExternalReferenceCount;
    Buffer_DecreaseExternalReferenceCount;
    Buffer_OpaqueDeviceMemoryDataPointer;
    CopyToDeviceStream_Destroy;
    CopyToDeviceStream_AddChunk;
    CopyToDeviceStream_TotalBytes;
    CopyToDeviceStream_GranuleSize;
    CopyToDeviceStream_CurrentBytes;
    TopologyDescription_Create;
    TopologyDescription_Destroy;
    TopologyDescription_PlatformName;
    TopologyDescription_PlatformVersion;
    TopologyDescription_GetDeviceDescriptions;
    TopologyDescription_Serialize;
    TopologyDescription_Attributes;
    Compile;
    Executable_OutputElementTypes => |it| it.output_types.set(&it.executable.get()?.summary.output_codes);
    Executable_OutputDimensions => summary::output_dimensions;
    Buffer_CopyToMemory => |it| it.dst_buffer.set(it.buffer.get()?.copy_to(it.dst_memory.get()?)?);
    Client_CreateViewOfDeviceBuffer;
    Executable_Fingerprint;
    Client_TopologyDescription;
    Executable_GetCompiledMemoryStats => executable::memory_statistics;
    Memory_Kind_Id => |it| it.kind_id.set(it.memory.get()?.kind as i32);
    ExecuteContext_Create;
    ExecuteContext_Destroy;
    Buffer_CopyRawToHost;
    AsyncHostToDeviceTransferManager_Destroy;
    AsyncHostToDeviceTransferManager_TransferData;
    Client_CreateBuffersForAsyncHostToDevice;
    AsyncHostToDeviceTransferManager_RetrieveBuffer;
    AsyncHostToDeviceTransferManager_Device;
    AsyncHostToDeviceTransferManager_BufferCount;
    AsyncHostToDeviceTransferManager_BufferSize;
    AsyncHostToDeviceTransferManager_SetBufferError;
    AsyncHostToDeviceTransferManager_AddMetadata;
    Client_DmaMap;
    Client_DmaUnmap;
    Client_CreateUninitializedBuffer;
    // The ranks hear of a death sooner by themselves.
    Client_UpdateGlobalProcessInfo => nothing;
    TopologyDescription_Deserialize;
    Client_CreateAliasBuffer;
    Client_FulfillAliasBuffer;
    LoadedExecutable_GetDeviceAssignment => placement::device_assignment;
    Client_CreateErrorBuffer;
    AsyncHostToDeviceTransferManager_TransferLiteral;
    Buffer_CopyRawToHostFuture;
    Device_PoisonExecution;
    Device_CreateAsyncTrackingEvent => |it| it.event.set(Address::null());
    AsyncTrackingEvent_Destroy => nothing;
    Executable_GetCompileOptions => |it| it.serialized_bytes.set(it.executable.get()?.source.options.clone());
    Buffer_DonateWithControlDependency;
    Event_Create;
    Event_Set;
    Device_GetAttributes => |it| it.attributes.set(Vec::new());
    Client_Load;
    LoadedExecutable_AddressableDeviceLogicalIds => placement::logical_ids;
    Buffer_Bitcast;
    Error_ForEachPayload => nothing;
    TopologyDescription_Fingerprint;
    Executable_ParameterMemoryKinds => summary::parameter_memory_kinds;
    Device_ClearMemoryStats;
    TopologyDescription_MakeCanonicalShapeForMemorySpace;
    TopologyDescription_GetMemorySpaceKindIds;
}
