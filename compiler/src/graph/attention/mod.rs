//! Attention and its gradient, with no scores in memory.
//!
//! The scores are a large dot with a short K, so a tile of them is cheaper to compute again than to store. Where a
//! softmax takes them, each sum over what is made of them becomes one node: a *sweep* along the summed axes, which
//! computes each tile of scores, applies the elementwise ops, and adds. A softmax's maximum and sum are one sweep, and
//! so is a whole forward pass. The gradient needs no pattern of its own, and any elementwise mask, bias or cap will do.

mod expression;
mod find;
mod import;
mod trace;

pub use expression::{Expression, Mask, Term, TermId, lowest_safe_maximum};
pub use find::{Found, find};
pub(super) use import::Sweeps;
use vulkhlo_core::Dim;
use vulkhlo_core::ir::Element;

use super::NodeId;

/// A sweep over weights `[batch, row, key]`.
///
/// Its operands are `[batch, row, K]` and `[batch, key, K]` for each source of scores, then any values
/// `[batch, column, key]`, then the expression's leaves, with all the axes of [`sizes`](Self::sizes).
pub struct Attention {
    /// The axes of the batch, of the rows and of the keys.
    pub sizes: [Vec<Dim>; 3],
    /// Which of the result's axes are those of the batch, of the rows and of the columns.
    pub axes: [Vec<usize>; 3],
    /// For each dot that is computed in tiles, the narrowest types that its operands fit.
    pub sources: Vec<[Element; 2]>,
    pub expression: Expression,
    /// The weights, or the scores where the sweep takes their softmax.
    pub root: TermId,
    pub mask: Option<Mask>,
    pub tail: Tail,
}

/// What is made of each row of weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tail {
    Sum,
    /// Two columns: the maximum, and the sum of the exponentials of the distances from it.
    Statistics,
    /// Their product with the values, in which both have these types.
    Matmul {
        operands: [Element; 2],
        softmax: bool,
        /// Whether the softmax's NaN are replaced by 0, as PyTorch does for rows that are all masked.
        drops_nan: bool,
    },
}

impl Attention {
    /// The batch, the rows and the keys.
    pub fn extents(&self) -> [Dim; 3] {
        self.sizes.each_ref().map(|sizes| sizes.iter().product())
    }

    /// Whether each row keeps a running maximum.
    pub fn is_online(&self) -> bool {
        matches!(self.tail, Tail::Statistics | Tail::Matmul { softmax: true, .. })
    }

    pub fn drops_nan(&self) -> bool {
        matches!(self.tail, Tail::Matmul { drops_nan: true, .. })
    }

    /// A node's operands, as those of the sources, the values, and the leaves.
    pub fn operands<'a>(&self, all: &'a [NodeId]) -> (&'a [[NodeId; 2]], Option<NodeId>, &'a [NodeId]) {
        let (sources, rest) = all.split_at(2 * self.sources.len());
        let (values, leaves) = rest.split_at(usize::from(matches!(self.tail, Tail::Matmul { .. })));
        (sources.as_chunks().0, values.first().copied(), leaves)
    }
}
