//! The kernels. Each is written once, against the kernel builder, and takes its schedule from the device's profile.

mod choices;
mod emitter;
mod fused;
mod index;
mod lanes;
mod launch;
pub mod library;
mod map;
mod product;
mod reduce;
mod values;
mod workgroup;

pub use choices::{Advisor, Site};
pub use emitter::{Emitter, Grid, Stored};
pub use fused::Fused;
pub use lanes::workgroup_size;
pub use launch::Launch;
