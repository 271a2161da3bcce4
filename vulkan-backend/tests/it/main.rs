//! Tests of the back end on a Vulkan device.

mod kernels;
mod lowering;
mod mutation;
mod op_table;
mod random_programs;
mod runtime;
mod scalar;
