//! Tests of the back end on a Vulkan device.

mod lowering;
mod random_programs;
mod kernels;
mod runtime;
mod scalar;
