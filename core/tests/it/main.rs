//! The tests of the crate, in one binary.

mod hlo;
mod interpreter;
mod ir;
mod mutate;
mod passes;
mod stablehlo;
