//! Kernels to SPIR-V 1.3, or 1.6 where an extension needs that. No other module knows SPIR-V.

#![allow(missing_docs)]

mod arithmetic;
mod buffers;
mod contraction;
mod descriptors;
mod function;
mod layout;
mod matrix;
mod module;
mod pointers;
mod translate;

pub use layout::{Layout, Place, Split};
use vulkhlo_core::{Error, Result};

use crate::shader::Kernel;
use crate::target::Target;

/// The words of a module whose entry point is `main`.
pub fn emit(kernel: &Kernel, layout: &Layout, target: &Target) -> Result<Vec<u32>> {
    let slots = match layout {
        Layout::Pointers { long } => long.len(),
        Layout::Descriptors(places) => places.len(),
    };
    if slots != kernel.slots().len() {
        return Err(Error::internal("a layout does not match its kernel's slots"));
    }
    if matches!(layout, Layout::Descriptors(_)) && kernel.needs_pointers() {
        return Err(Error::unsupported(format!("a kernel needs pointers, which are off on {}", target.name))
            .help("make the plan on the device that is to run it"));
    }
    let (bindings, push_bytes) = (layout.bindings(), 4 * layout.push_words(kernel, target));
    if bindings > target.caps.max_buffers || push_bytes > target.caps.push_constant_bytes {
        return Err(Error::exhausted(format!(
            "a kernel needs {bindings} buffers and {push_bytes} bytes of push constants, but the device {} has {} and {}",
            target.name, target.caps.max_buffers, target.caps.push_constant_bytes
        )));
    }
    Ok(translate::translate(kernel, layout, target))
}
