//! Compiles XLA programs to fused Vulkan kernels and runs them in one planned memory arena.

mod fusion;
mod graph;
#[doc(hidden)]
pub mod kernel;
mod kernels;
#[doc(hidden)]
pub mod lower;
#[doc(hidden)]
pub mod math;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod profile;
#[doc(hidden)]
pub mod spirv;
