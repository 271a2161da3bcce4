//! `PJRT_Device`. A device has one description and one memory, so one object is all three.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use vulkhlo::{Error, PjRtClient, PjRtDevice, Result};

use crate::abi::{Address, UserData, args};
use crate::lock;
use crate::stream::Stream;

pub const MEMORY_KIND: &str = "device";

/// One of a client's devices.
#[repr(C)]
pub struct Device {
    /// A `PJRT_Memory` starts with this.
    methods: &'static MemoryMethods,
    user_data: Mutex<HashMap<usize, UserData>>,
    pub client: PjRtClient,
    pub stream: Stream,
    pub id: i32,
    pub kind: String,
    pub name: String,
    pub description: String,
    /// The list of its memories, and of the devices that reach its memory.
    pub itself: [Address<Device>; 1],
    weak: Weak<Device>,
}

/// `PJRT_Memory_FunctionTable`.
#[repr(C)]
struct MemoryMethods {
    struct_size: usize,
    extension_start: usize,
    instance_size: usize,
    get_user_data: extern "C" fn(&Device, usize) -> usize,
    set_user_data: extern "C" fn(&Device, usize, usize, Option<extern "C" fn(usize)>),
}

static METHODS: MemoryMethods = {
    extern "C" fn get_user_data(device: &Device, key: usize) -> usize {
        device.user_data().get(&key).map_or(0, |data| data.value)
    }
    extern "C" fn set_user_data(device: &Device, key: usize, value: usize, destructor: Option<extern "C" fn(usize)>) {
        // The value that it replaces is freed after the lock is let go.
        let _replaced = device.user_data().insert(key, UserData { value, destructor });
    }

    let (struct_size, instance_size) = (size_of::<MemoryMethods>(), size_of::<&MemoryMethods>());
    MemoryMethods { struct_size, extension_start: 0, instance_size, get_user_data, set_user_data }
};

impl Device {
    pub fn new(client: &PjRtClient, device: PjRtDevice) -> Arc<Self> {
        Arc::new_cyclic(|weak| Self {
            methods: &METHODS,
            user_data: Mutex::default(),
            client: client.clone(),
            stream: Stream::default(),
            id: device.id() as i32,
            kind: device.kind(),
            name: device.to_string(),
            description: format!("VulkanDevice(id={})", device.id()),
            itself: [Address::new(weak.as_ptr())],
            weak: weak.clone(),
        })
    }

    pub fn addresses(devices: &[Arc<Self>]) -> Vec<Address<Self>> {
        devices.iter().map(|device| Address::new(Arc::as_ptr(device))).collect()
    }

    fn user_data(&self) -> MutexGuard<'_, HashMap<usize, UserData>> {
        lock(&self.user_data)
    }

    pub fn shared(&self) -> Arc<Self> {
        self.weak.upgrade().expect("a device that is borrowed is alive")
    }

    pub fn inner(&self) -> PjRtDevice<'_> {
        self.client.devices()[self.id as usize]
    }

    pub fn vulkan(&self) -> Result<vulkhlo_vulkan::Device> {
        self.inner().vulkan()?.ok_or_else(|| Error::internal(format!("{} is not a Vulkan device", self.name)))
    }
}

pub fn attributes(args: &mut args::DeviceDescription_Attributes) -> Result<()> {
    args.num_attributes.set(0_usize)?;
    args.attributes.set(Address::null())
}

pub fn memory_statistics(args: &mut args::Device_MemoryStats) -> Result<()> {
    let device = args.device.get()?.vulkan()?;
    let counters = device.counters();
    args.bytes_in_use.set(counters.bytes_in_use as i64)?;
    args.peak_bytes_in_use.set(Some(counters.peak_bytes_in_use))?;
    args.num_allocs.set(None)?;
    args.largest_alloc_size.set(None)?;
    args.bytes_limit.set(Some(device.info().memory_bytes))?;
    args.bytes_reserved.set(Some(counters.bytes_reserved))
}
