//! Index arithmetic for a binary tree kept in an array: the root is node 1, and leaf `i` is node `leaves + i`.

use std::ops::Range;

pub(crate) fn path_to_root(leaf: usize) -> impl Iterator<Item = usize> {
    (0..=leaf.ilog2()).map(move |level| leaf >> level)
}

/// Visits the fewest nodes whose leaves together are exactly `span`.
pub(crate) fn for_each_covering_node(leaves: usize, span: Range<usize>, mut visit: impl FnMut(usize)) {
    let (mut left, mut right) = (span.start + leaves, span.end + leaves);
    while left < right {
        if left % 2 == 1 {
            visit(left);
        }
        if right % 2 == 1 {
            visit(right - 1);
        }
        (left, right) = (left.div_ceil(2), right / 2);
    }
}
