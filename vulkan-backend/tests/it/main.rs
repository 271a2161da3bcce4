//! Tests of the back end on a Vulkan device.

mod lowering;
mod runtime;
mod scalar;
