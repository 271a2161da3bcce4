//! The parts of `VK_NV_cooperative_matrix2` that we use, which is newer than ash.

use std::ffi::{CStr, c_void};

use ash::vk;

pub const NAME: &CStr = c"VK_NV_cooperative_matrix2";
const STRUCTURE_TYPE: vk::StructureType = vk::StructureType::from_raw(1_000_593_000);

/// `VkPhysicalDeviceCooperativeMatrix2FeaturesNV`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Features {
    s_type: vk::StructureType,
    pub p_next: *mut c_void,
    /// Workgroup scope, and flexible dimensions.
    shapes: [vk::Bool32; 2],
    /// Reductions, conversions, and per-element operations.
    functions: [vk::Bool32; 3],
    /// Tensor addressing, and block loads.
    loads: [vk::Bool32; 2],
}

impl Default for Features {
    fn default() -> Self {
        Self::with_functions(false)
    }
}

impl Features {
    pub fn with_functions(on: bool) -> Self {
        let (p_next, functions) = (std::ptr::null_mut(), [on.into(); 3]);
        Self { s_type: STRUCTURE_TYPE, p_next, shapes: [vk::FALSE; 2], functions, loads: [vk::FALSE; 2] }
    }

    pub fn has_functions(&self) -> bool {
        !self.functions.contains(&vk::FALSE)
    }
}

// SAFETY: it has the layout of the Vulkan structure, which extends this one.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Features {}
// SAFETY: only Vulkan follows the pointer, during a call that borrows the whole chain.
unsafe impl Send for Features {}
// SAFETY: as for `Send`.
unsafe impl Sync for Features {}
