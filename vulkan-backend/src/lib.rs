//! Compiles XLA programs to fused Vulkan kernels and runs them in one planned memory arena.
