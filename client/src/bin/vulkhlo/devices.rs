//! `vulkhlo devices`.

use vulkhlo::{ErrorKind, Result};
use vulkhlo_vulkan::{Device, DeviceInfo};

/// Lists the Vulkan devices, best first
#[derive(clap::Args)]
pub struct Devices {}

impl Devices {
    pub fn execute(self) -> Result<()> {
        let devices = match Device::list() {
            Err(error) if error.kind() == ErrorKind::Device => {
                crate::note(format_args!("warning: {error}"));
                Vec::new()
            }
            devices => devices?,
        };
        for (index, DeviceInfo { name, kind, driver, api_version, memory_bytes, .. }) in devices.iter().enumerate() {
            let gibibytes = *memory_bytes as f64 / f64::from(1 << 30);
            crate::print(format!(
                "vulkan:{index:<5} {name}: {kind}, {gibibytes:.1} GiB, Vulkan {api_version}, {driver}\n"
            ))?;
        }
        crate::print("interpreter  the reference, which needs no driver\n")
    }
}
