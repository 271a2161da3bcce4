//! Runs a plan's kernels from their IR, as the plan's target would: with its subgroups and its matrices.
//!
//! It reports what a driver for CPUs hides: races, barriers in divergent code, reads of what nothing wrote, and accesses
//! out of bounds. Kernels may load what they then discard, as they do past the end of a row. So each bit carries
//! whether it is undefined, and why, and that is a fault only where it reaches an output, a store's address, a barrier
//! or the host. The same goes for a load that races with a store.

mod arithmetic;
mod counters;
mod matrix;
mod memory;
mod pages;
mod steps;
mod word;
mod workgroup;

use std::fmt;

pub use counters::Counters;
pub use steps::{run, run_sparse};
use vulkhlo_core::ir::{Tensor, TensorType};

/// An input of [`run_sparse`].
#[derive(Clone)]
pub enum Input {
    /// One that is in memory.
    Tensor(Tensor),
    /// One of any size, with the function that gives its byte at each offset.
    Generated(TensorType, fn(usize) -> u8),
}

/// How to run a plan.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// It shuffles the workgroups of each dispatch, and picks the size of subgroups where a kernel has none.
    pub seed: u64,
    /// Runs only this many workgroups of each dispatch, the first and the last among them.
    pub max_workgroups: Option<usize>,
}

/// What a run gives.
pub struct Outcome {
    /// The plan's outputs.
    pub outputs: Vec<Tensor>,
    /// For each element of each, whether it was computed. All were, unless workgroups were left out.
    pub computed: Vec<Vec<bool>>,
    /// The totals over all kernels.
    pub counters: Counters,
}

/// What a kernel does that Vulkan leaves undefined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// Two invocations touch the same memory with no barrier between, and one of them writes.
    Race,
    /// Only some invocations reach a barrier, or only some lanes of a subgroup a matrix operation.
    Divergence,
    /// A result depends on memory that nothing wrote.
    Unwritten,
    /// A result depends on an operation that has none, such as a division by zero.
    UndefinedResult,
    /// An access lies outside its buffer or array.
    OutOfBounds,
    /// The plan does not fit its inputs, or needs the host.
    Unsupported,
}

/// A fault, and where it is.
#[derive(Clone, Debug)]
pub struct Fault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The kernel and the instruction, numbered as a plan prints them.
    pub place: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {}", self.kind, self.place)
    }
}

impl From<vulkhlo_core::Error> for Fault {
    fn from(error: vulkhlo_core::Error) -> Self {
        Self { kind: FaultKind::Unsupported, place: error.to_string() }
    }
}
