//! The tests of the crate, in one binary.

mod hlo;
mod interpreter;
mod ir;
mod passes;
mod stablehlo;
