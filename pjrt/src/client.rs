//! `PJRT_Client`.

use std::sync::Arc;

use vulkhlo::{Error, PjRtClient, Result};

use crate::abi::{Address, NamedValue, args};
use crate::device::Device;

pub const PLATFORM: &str = "vulkan";

/// The caller writes its programs in a version that is no newer than ours.
static ATTRIBUTES: [NamedValue; 2] = [
    NamedValue::integers("stablehlo_current_version", &[1, 25, 3]),
    NamedValue::integers("stablehlo_minimum_version", &[1, 0, 0]),
];

/// The best Vulkan device, and the others of its kind.
pub struct Client {
    pub version: String,
    pub devices: Vec<Arc<Device>>,
    pub addresses: Vec<Address<Device>>,
}

impl Client {
    pub fn new() -> Result<Self> {
        let client = PjRtClient::gpu(1.0, false)?;
        let devices: Vec<_> = client.devices().into_iter().map(|device| Device::new(&client, device)).collect();
        Ok(Self { version: client.platform_version(), addresses: Device::addresses(&devices), devices })
    }

    pub fn device(&self, id: i64) -> Result<&Arc<Device>> {
        usize::try_from(id).ok().and_then(|id| self.devices.get(id)).ok_or_else(|| {
            Error::invalid(format!("there is no device {id}, since there are {}", self.devices.len()))
                .help("VULKHLO_DEVICE_COUNT=N presents one device as N")
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.devices.iter().for_each(|device| device.stream.drain());
    }
}

pub fn plugin_attributes(args: &mut args::Plugin_Attributes) -> Result<()> {
    args.attributes.set(&ATTRIBUTES)
}

pub fn addressable_device(args: &mut args::Client_LookupAddressableDevice) -> Result<()> {
    args.addressable_device.set(&**args.client.get()?.device(args.local_hardware_id.into())?)
}

pub fn default_assignment(args: &mut args::Client_DefaultDeviceAssignment) -> Result<()> {
    let count = i64::from(args.num_replicas) * i64::from(args.num_partitions);
    args.client.get()?.device(count - 1)?;
    args.assign(count as usize)
}
