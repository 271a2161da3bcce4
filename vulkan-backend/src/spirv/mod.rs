//! Kernels to SPIR-V 1.3. No other module knows SPIR-V.

#![allow(missing_docs)]

mod arithmetic;
mod buffers;
mod layout;
mod matrix;
mod module;
mod translate;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

pub use layout::{Layout, Place, Split};
use vulkhlo_core::{Error, Result};

use crate::kernel::Kernel;
use crate::profile::DeviceProfile;

/// The words of a module whose entry point is `main`.
///
/// If `VULKHLO_DUMP_SPIRV` names a folder, the module is also written there.
pub fn emit(kernel: &Kernel, layout: &Layout, profile: &DeviceProfile) -> Result<Vec<u32>> {
    if layout.places.len() != kernel.slots().len() {
        return Err(Error::internal("a layout does not match its kernel's slots"));
    }
    let (bindings, push_bytes) = (layout.bindings(), 4 * (kernel.sizes() + layout.offsets() + 2 * kernel.addresses()));
    if bindings > profile.max_buffers || push_bytes > profile.push_constant_bytes {
        return Err(Error::exhausted(format!(
            "a kernel needs {bindings} buffers and {push_bytes} bytes of push constants, but the device {} has {} and {}",
            profile.name, profile.max_buffers, profile.push_constant_bytes
        )));
    }
    let words = translate::translate(kernel, layout, profile);
    if let Some(folder) = std::env::var_os("VULKHLO_DUMP_SPIRV").filter(|folder| !folder.is_empty()) {
        let folder = Path::new(&folder);
        dump(folder, &words).map_err(|error| error.about(format!("VULKHLO_DUMP_SPIRV={}", folder.display())))?;
    }
    Ok(words)
}

fn dump(folder: &Path, words: &[u32]) -> Result<()> {
    let mut hasher = DefaultHasher::new();
    words.hash(&mut hasher);
    std::fs::create_dir_all(folder)?;
    Ok(std::fs::write(folder.join(format!("{:016x}.spv", hasher.finish())), bytemuck::cast_slice(words))?)
}
