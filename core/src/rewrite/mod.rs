//! What every transform of the IR is written with: a [`Graph`] that checks, simplifies and merges ops as they are
//! added, its [values](Val), and the driver that copies a module through a [`Pass`].

pub(crate) mod barriers;
mod control;
mod gather;
mod graph;
mod rules;
mod scalarize;
mod tree;
mod value;
mod walk;

pub use crate::interpreter::number::Number;
pub use graph::Graph;
pub(crate) use graph::has_effects;
pub(crate) use rules::absorb_transpose;
pub use tree::{Tree, Value, leaves};
pub(crate) use value::as_size;
pub use value::{Operand, Val};
pub use walk::{Pass, Scope, Site, rebuild};
pub(crate) use walk::{is_elementwise, is_scalar_code, not_scalar_code};
