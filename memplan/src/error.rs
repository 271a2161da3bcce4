//! What can go wrong while planning.

use std::fmt;

use crate::Solution;

/// The result of planning.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A node as an error names it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeName {
    /// The node's position in its problem.
    pub index: usize,
    /// The name given to its buffer, if any.
    pub name: Option<String>,
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "buffer {name:?}"),
            None => write!(f, "node {}", self.index),
        }
    }
}

/// Why there is no plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A buffer's lifetime, size or constraints make no sense.
    #[error("{node}: {reason}")]
    Buffer {
        /// The node at fault.
        node: NodeName,
        /// What is wrong with it.
        reason: String,
    },
    /// The problem's boundary is zero.
    #[error("the boundary is 0 bytes; give a positive one, or none")]
    ZeroBoundary,
    /// No plan within the capacity was found.
    #[error("{}", describe_shortfall(*capacity, *proved, best))]
    CapacityNotMet {
        /// The capacity asked for.
        capacity: usize,
        /// True if no such plan exists, false if the budget ran out first.
        proved: bool,
        /// The smallest plan found.
        best: Box<Solution>,
    },
}

fn describe_shortfall(capacity: usize, proved: bool, best: &Solution) -> String {
    let (size, bound) = (best.plan.memory_size, best.lower_bound);
    let verdict = if proved {
        format!("it is proved that no plan fits in {capacity} bytes")
    } else {
        format!("the budget ran out before a plan in {capacity} bytes was found or proved impossible")
    };
    format!("{verdict}; the best plan found takes {size} bytes, and none takes less than {bound}")
}
