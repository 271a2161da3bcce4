//! Tests of the back end on a Vulkan device.

mod runtime;
mod scalar;
