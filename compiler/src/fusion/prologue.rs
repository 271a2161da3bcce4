//! A normalization of a few rows is far less work than a dispatch. Where only GEMVs use it, it becomes their prologue:
//! each of their workgroups reduces the rows again, and normalizes an element where it is multiplied.

use std::collections::HashSet;

use vulkhlo_core::Dim;

use super::{Group, Position, Readers};
use crate::graph::{Graph, NodeId};

const MAX_ROWS: i64 = 4;
/// The most results of reductions for each row, each of which takes shared memory.
const MAX_REDUCED: usize = 4;
/// The most instructions for each element, and for an element and a row together.
const MAX_ELEMENT_COST: usize = 24;
const MAX_COST: usize = 128;
/// With more elements in the GEMVs' matrices, so many workgroups repeat the prologue that a dispatch costs less.
const MAX_WEIGHTS: i64 = 1 << 27;

/// Moves each such group into its readers. `results` must be in memory, and a kernel may take `max_buffers` values.
pub fn attach(graph: &Graph, groups: &mut Vec<Group>, results: &[NodeId], max_buffers: usize) {
    let (readers, mut moved) = (Readers::new(graph, groups, results), HashSet::new());
    for index in 0..groups.len() {
        let norm = &groups[index];
        let Some(users) = readers.of(norm).filter(|_| is_small_norm(graph, norm)) else { continue };
        let weights: Option<Dim> = users.iter().map(|&user| weights(graph, &groups[user], norm, max_buffers)).sum();
        if weights.is_some_and(|weights| weights.at_most(MAX_WEIGHTS)) {
            let norm = norm.clone();
            users.into_iter().for_each(|user| adopt(graph, &mut groups[user], &norm));
            moved.insert(norm.first());
        }
    }
    groups.retain(|group| !moved.contains(&group.first()));
}

fn is_small_norm(graph: &Graph, group: &Group) -> bool {
    let Some((rows, length)) = &group.rows else { return false };
    rows.as_constant().is_some_and(|rows| (1..=MAX_ROWS).contains(&rows))
        && length.as_constant().is_some_and(|length| length > 0)
        && group.reduced(graph).count() <= MAX_REDUCED
        && group.element_cost(graph) <= MAX_ELEMENT_COST
        && group.cost() <= MAX_COST
}

/// If a group is a GEMV that can take this prologue, the elements of its matrices.
fn weights(graph: &Graph, gemv: &Group, norm: &Group, max_buffers: usize) -> Option<Dim> {
    let [matrix, rows] = graph[gemv.first()].gemv_operands()?;
    // The epilogue may run in another kernel.
    let (products, epilogue): (Vec<_>, Vec<_>) = gemv.members.iter().partition(|it| graph[it.root.node].has_epilogue());
    let mut of_epilogue = epilogue.iter().flat_map(|member| &member.root.reads);
    let outside = gemv.outside_reads(graph).filter(|&value| norm.member(graph, value).is_none());
    let buffers: HashSet<_> = outside.chain(norm.outside_reads(graph)).chain(gemv.roots()).collect();
    let fits = gemv.prologue.is_none()
        && graph[rows].ty.count() == norm.count
        && of_epilogue.all(|(value, _)| norm.member(graph, *value).is_none())
        && buffers.len() <= max_buffers;
    fits.then(|| graph[matrix].ty.count() * products.len())
}

fn adopt(graph: &Graph, gemv: &mut Group, norm: &Group) {
    gemv.members.iter_mut().for_each(|it| it.root.reads.retain(|(value, _)| norm.member(graph, *value).is_none()));
    let root = &mut gemv.members[0].root;
    // Every workgroup reads all of them, so no output may lie over one.
    root.reads.extend(norm.outside_reads(graph).map(|value| (value, Position::Other(0))));
    root.inlined.extend(norm.members.iter().flat_map(|member| &member.root.inlined));
    gemv.prologue = Some(Box::new(norm.clone()));
}
