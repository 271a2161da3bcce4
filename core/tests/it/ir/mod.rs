//! Sizes, floats, inference on symbols, and the verifier.

mod dim;
mod float;
mod verify;
