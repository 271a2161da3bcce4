//! GEMVs of the same rows, as a layer's projections are.
//!
//! Two whose results meet in one epilogue, as in a gated unit, become *twins* in one kernel. The others stay apart, and
//! each is told of the work that can run beside it.

use std::collections::{HashMap, HashSet};

use vulkhlo_core::Dim;
use vulkhlo_core::ir::Op;

use super::merge::MAX_MEMBERS;
use super::{Group, Position, Readers};
use crate::graph::{Graph, Kind, NodeId};

/// The longest K of twins, which is never split.
const MAX_LENGTH: i64 = 16_384;
/// The most instructions for an element of both.
const MAX_COST: usize = 400;

/// Joins the twins. `results` must be in memory, and a kernel may take `max_buffers` values.
pub fn pair(graph: &Graph, groups: &mut Vec<Group>, results: &[NodeId], max_buffers: usize) {
    let (readers, mut is_moved) = (Readers::new(graph, groups, results), vec![false; groups.len()]);
    for index in 0..groups.len() {
        let Some(&[user]) = readers.of(&groups[index]).as_deref() else { continue };
        let is_single = |at: usize| !is_moved[at] && groups[at].products(graph).count() == 1;
        if is_single(index) && is_single(user) && are_twins(graph, [&groups[index], &groups[user]], max_buffers) {
            let members = groups[index].members.clone();
            groups[user].members.extend(members);
            groups[user].members.sort_by_key(|member| member.root.node);
            is_moved[index] = true;
        }
    }
    let mut is_moved = is_moved.into_iter();
    groups.retain(|_| is_moved.next() == Some(false));
}

/// Sets `beside` in each GEMV.
pub fn count(graph: &Graph, groups: &mut [Group]) {
    let columns = |group: &Group| Some((rows_source(graph, group.first())?, group.count.clone()));
    let mut totals = HashMap::<NodeId, Dim>::new();
    for (source, count) in groups.iter().filter_map(columns) {
        let total = totals.entry(source).or_insert(Dim::ZERO);
        *total = &*total + count;
    }
    for group in groups {
        group.beside = columns(group).map_or(Dim::ZERO, |(source, own)| &totals[&source] - own);
    }
}

/// If a node is a GEMV, what its rows are but for reshapes and conversions.
fn rows_source(graph: &Graph, gemv: NodeId) -> Option<NodeId> {
    let only_passes = |id: &NodeId| matches!(graph[*id].kind, Kind::Reshape | Kind::Elementwise(Op::Convert(_)));
    let [_, rows] = graph[gemv].gemv_operands()?;
    std::iter::successors(Some(rows), |id| only_passes(id).then(|| graph[*id].operands[0])).last()
}

/// Whether two groups are GEMVs of one kind, and the second's epilogue takes the first's results where they are.
fn are_twins(graph: &Graph, [first, second]: [&Group; 2], max_buffers: usize) -> bool {
    let [a, b] = [first, second].map(|group| &graph[group.first()]);
    let (Kind::Matmul(own), Kind::Matmul(other), Some([matrix, _])) = (&a.kind, &b.kind, a.gemv_operands()) else {
        return false;
    };
    let [_, columns, length] = graph[matrix].dims() else { return false };
    let is_alike = a.ty == b.ty
        && (&own.batch, &own.free, own.operands, own.form) == (&other.batch, &other.free, other.operands, other.form)
        && own.decoded.map(|it| it.is_some()) == other.decoded.map(|it| it.is_some())
        && a.operands.iter().zip(&b.operands).all(|(&a, &b)| graph[a].ty == graph[b].ty)
        && rows_source(graph, first.first()) == rows_source(graph, second.first());
    let is_in_place =
        |(value, position): &(NodeId, Position)| first.member(graph, *value).is_none() || *position == Position::SAME;
    let buffers = [first, second].into_iter().flat_map(|group| group.outside_reads(graph).chain(group.roots()));
    // With fewer columns, K may have to be split to occupy the cores.
    is_alike
        && length.as_constant().is_some_and(|length| length <= MAX_LENGTH)
        && length.at_most(columns)
        && second.reads().all(is_in_place)
        && first.cost() + second.cost() <= MAX_COST
        && first.members.len() + second.members.len() <= MAX_MEMBERS
        && buffers.collect::<HashSet<_>>().len() <= max_buffers
}
