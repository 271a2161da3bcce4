//! What all kernels are written with: indices, the values of fused nodes, and dispatches.

mod context;
mod emitter;
mod fused;
mod index;
mod values;
mod walk;
pub mod workgroup;

pub use context::Context;
pub use emitter::{Emitter, Grid, Stored};
pub use fused::Fused;
pub use index::{Index, MAX_ELEMENTS};
pub use values::{Reach, Values};
pub use walk::{Cursor, VECTOR_WIDTH, Walk, for_each, store};
