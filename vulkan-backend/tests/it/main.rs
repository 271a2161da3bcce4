//! Tests of the back end on a Vulkan device, and of the built-in targets in the simulator.

mod attention;
mod compare;
mod kernels;
mod large;
mod lowering;
mod mutation;
mod op_table;
mod random_programs;
mod runtime;
mod scalar;
mod simulated;
