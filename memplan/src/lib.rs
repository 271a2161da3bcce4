#![doc = include_str!("../README.md")]

mod blocks;
mod budget;
mod check;
mod error;
mod first_fit;
mod instance;
mod occupancy;
mod optimizer;
mod probes;
mod problem;
mod random;
mod schema;
mod search;
mod segment_tree;
mod skyline;
mod solve;
mod stacking;
mod svg;
mod window;

pub use budget::Budget;
pub use check::Violation;
pub use error::{Error, NodeName, Result};
pub use problem::{Buffer, DeviceResolvedMemSchema, Problem};
pub use schema::DeviceMemSchema;
pub use solve::Solution;
