#![doc = include_str!("../README.md")]

mod blocks;
mod budget;
mod check;
mod error;
mod first_fit;
mod instance;
mod occupancy;
mod problem;
mod schema;
mod solve;
mod stacking;
mod svg;

pub use budget::Budget;
pub use check::Violation;
pub use error::{Error, NodeName, Result};
pub use problem::{Buffer, DeviceResolvedMemSchema, Problem};
pub use schema::DeviceMemSchema;
pub use solve::Solution;
