//! The typed shader IR, its builder, scalar math, a printer, and SPIR-V.
//!
//! A kernel is written as Rust code over [`Val`]s. The builder shares equal expressions, folds constants, drops
//! what is unused, and hides what the device lacks: 64-bit integers, and narrow types in memory.
//! Mixing types, or using a value outside the branch or loop that made it, is a bug of the caller's and panics.

#![allow(missing_docs)]

mod addressed;
mod builder;
mod codes;
mod control;
mod finish;
mod fold;
mod group;
pub mod ir;
pub mod math;
mod matrix;
mod members;
mod memory;
mod narrow;
mod prefetch;
mod print;
mod sizes;
pub mod spirv;
mod splice;
mod ty;
mod value;
mod vector;
mod wide;

pub use builder::Builder;
pub use codes::scaled_dot;
pub use control::{Array, Var};
pub use ir::{AtomicOp, GroupOp, Kernel, SlotUse};
pub use matrix::MatrixMemory;
pub use memory::{Slot, VECTOR_BYTES};
pub use splice::shared_arrays;
pub use ty::{MatrixTy, Role, Ty};
pub use value::{Operand, Val};
