//! The planner through its public API.

mod checker;
mod errors;
mod exact;
mod generate;
mod picture;
mod symbolic;
