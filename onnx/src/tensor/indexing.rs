//! Indices and scatters, in the few forms that ONNX has.

use std::ops::Range;

use vulkhlo_core::ir::{BinaryOp, Indexing, Op};
use vulkhlo_core::rewrite::Val;

/// Indices that may count from the end of an axis of this size.
pub fn wrapped<'g>(indices: Val<'g>, size: Val<'g>) -> Val<'g> {
    indices.less(0).select(indices + size, indices)
}

/// Combines `updates` with, or writes them over, the slices that [`Val::gather`] would give without batch axes. An index
/// that is out of range is passed over.
pub fn scatter<'g>(
    x: Val<'g>,
    axes: Range<usize>,
    indices: Val<'g>,
    updates: Val<'g>,
    op: Option<BinaryOp>,
) -> Val<'g> {
    let own = indices.rank().saturating_sub(1);
    let indexing = Box::new(Indexing {
        window_axes: (0..axes.start).chain(axes.start + own..updates.rank()).collect(),
        collapsed_axes: axes.clone().collect(),
        index_map: axes.collect(),
        operand_batching_axes: Vec::new(),
        indices_batching_axes: Vec::new(),
        index_vector_axis: own,
        indices_are_sorted: false,
        unique_indices: false,
    });
    let combiner = x.graph.function(&[x.element(); 2], |pair| match op {
        Some(op) => pair[0].graph.add(Op::Binary(op), pair),
        None => pair[1],
    });
    x.graph.add(Op::Scatter { indexing, combiner }, &[x, indices, updates])
}
