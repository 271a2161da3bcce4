//! Finds out what Vulkan offers in an environment. That takes a new process, since libraries are found at start-up.

use ash::vk;

use crate::Result;
use crate::shell::{self, Environment};

/// The task that this program runs itself with.
pub const TASK: &str = "probe";

#[derive(Default)]
pub struct Findings {
    pub has_loader: bool,
    pub has_device: bool,
    pub has_validation: bool,
}

pub fn probe(environment: &Environment) -> Result<Findings> {
    // A driver that crashes the probe is as good as none.
    let report = shell::output(environment.command(std::env::current_exe()?).arg(TASK)).unwrap_or_default();
    let has = |word| report.lines().any(|line| line == word);
    Ok(Findings { has_loader: has("loader"), has_device: has("device"), has_validation: has("validation") })
}

/// Prints a line for each thing that this process finds.
#[allow(unsafe_code)]
pub fn report() -> Result {
    // SAFETY: the loader outlives every call into it, and the queries have no other preconditions.
    unsafe {
        let Ok(entry) = ash::Entry::load() else { return Ok(()) };
        println!("loader");
        let layers = entry.enumerate_instance_layer_properties()?;
        if layers.iter().any(|layer| layer.layer_name_as_c_str() == Ok(c"VK_LAYER_KHRONOS_validation")) {
            println!("validation");
        }
        // Drivers that are layered on another API, such as MoltenVK, show only when asked for.
        let portability = [ash::khr::portability_enumeration::NAME.as_ptr()];
        let plain = vk::InstanceCreateInfo::default();
        let portable = plain.flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR);
        let instance = entry.create_instance(&portable.enabled_extension_names(&portability), None);
        if let Ok(instance) = instance.or_else(|_| entry.create_instance(&plain, None)) {
            if instance.enumerate_physical_devices().is_ok_and(|devices| !devices.is_empty()) {
                println!("device");
            }
            instance.destroy_instance(None);
        }
    }
    Ok(())
}
