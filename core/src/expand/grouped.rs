//! A grouped matmul: consecutive groups of rows, each times a matrix of its own, as in a mixture of experts.
//!
//! Each group is cut into tiles of rows. A tile is one batch of an ordinary matmul, which gathers its matrix in place,
//! so a matrix whose group is empty is never read.

use crate::ir::{BinaryOp, Dot, Element, Op};
use crate::rewrite::Val;

/// The most rows in a tile, and those where the number of rows is symbolic.
const MAX_TILE: i64 = 128;
const SYMBOLIC_TILE: i64 = 16;

/// `[row, K]` times `[group, K, N]`. Rows after the last group give zeros.
pub(super) fn matmul<'g>(rows: Val<'g>, matrices: Val<'g>, sizes: Val<'g>, element: Element) -> Val<'g> {
    let (graph, count, groups) = (rows.graph, rows.dim(0), sizes.dim(0));
    // The last tile of each group is partly empty, so a tile has half of what a group has on average.
    let half = count.floor_div(&groups * 2).as_constant();
    let height = half.map_or(SYMBOLIC_TILE, |half| 1 << half.clamp(1, MAX_TILE).ilog2());
    let tiles = (&count + groups.minimum(&count) * (height - 1)).floor_div(height);

    let all = graph.add(Op::DimValue { dim: count.clone(), element: Element::S32 }, &[]);
    let sizes = sizes.convert(Element::S32).max(0).min(all);
    let ends = running_sum(sizes).min(all);
    let starts = (running_sum(sizes) - sizes).min(all);
    let spans = (ends - starts + (height - 1)) / height;
    let (tile_ends, tile_starts) = (running_sum(spans), running_sum(spans) - spans);

    // Spare tiles repeat the last, whose matrix is at hand.
    let last = (spans.reduce(BinaryOp::Add, &[0]) - 1).max(0);
    let tile = graph.iota(Element::S32, std::slice::from_ref(&tiles), 0).min(last);
    let group = count_up_to(tile_ends, tile);
    let first = starts.take(0, group) + (tile - tile_starts.take(0, group)) * height;
    let places = [tiles.clone(), height.into()];
    let tiled = rows.take(0, first.broadcast(&places, &[0]) + graph.iota(Element::S32, &places, 1));
    let dot =
        Dot { lhs_batch: vec![0], rhs_batch: vec![0], lhs_contracting: vec![2], rhs_contracting: vec![1], element };
    let products = graph.add(Op::Dot(dot.into()), &[tiled, matrices.take(0, group)]);

    let (row, dims) = (graph.iota(Element::S32, std::slice::from_ref(&count), 0), [count, matrices.dim(2)]);
    let group = count_up_to(ends, row);
    let place = (tile_starts * height - starts).take(0, group) + row;
    let results = products.reshape(&[tiles * height, matrices.dim(2)]).take(0, place);
    row.less(ends.take(0, group)).broadcast(&dims, &[0]).select(results, 0)
}

/// For each element of a vector, its sum with all before it.
fn running_sum(x: Val) -> Val {
    let pairs = [x.dim(0), x.dim(0)];
    let [own, other] = [0, 1].map(|axis| x.graph.iota(Element::S32, &pairs, axis));
    own.at_least(other).select(x.broadcast(&pairs, &[1]), 0).reduce(BinaryOp::Add, &[1])
}

/// For each of `places`, how many of `ends` are at or before it.
fn count_up_to<'g>(ends: Val<'g>, places: Val<'g>) -> Val<'g> {
    let pairs = [places.dim(0), ends.dim(0)];
    let is_past = places.broadcast(&pairs, &[0]).at_least(ends.broadcast(&pairs, &[1]));
    is_past.convert(Element::S32).reduce(BinaryOp::Add, &[1])
}
