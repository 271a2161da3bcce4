//! The tests of the crate, in one binary.

mod hlo;
mod ir;
mod mutate;
mod stablehlo;
