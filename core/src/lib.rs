//! XLA programs in pure Rust.

pub use half::{bf16, f16};
