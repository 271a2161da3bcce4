//! Joins roots that walk the same elements: epilogues on matmuls, whole normalizations, several outputs.

use std::collections::{HashMap, HashSet};

use vulkhlo_core::Dim;

use super::roots::is_written_in_pieces;
use super::{Group, Member, Position, Root, producer};
use crate::graph::{Graph, Kind, NodeId};

/// The most instructions for one element, counting every pass.
const MAX_COST: usize = 1000;
pub const MAX_MEMBERS: usize = 12;
const MAX_PASSES: usize = 3;
/// A search for a cycle gives up, and refuses the merge, after this many groups.
const MAX_SEARCHED: usize = 200;
/// Kernels this small cost less than a dispatch, and are merged even if they have nothing in common.
const SMALL: i64 = 2048;

struct Merger<'g> {
    graph: &'g Graph<'g>,
    max_buffers: usize,
    groups: Vec<Group>,
    group_of: HashMap<NodeId, usize>,
    /// For each group, those that must run after it.
    followers: Vec<Vec<usize>>,
    /// The last group that read a value in place, and the last small one of each size.
    last_reader: HashMap<NodeId, usize>,
    last_small: HashMap<Dim, usize>,
    last_effect: Option<usize>,
}

pub fn merge(graph: &Graph, roots: Vec<Root>, max_buffers: usize) -> Vec<Group> {
    let (groups, group_of, followers, last_reader, last_small, last_effect) = Default::default();
    let mut merger = Merger { graph, max_buffers, groups, group_of, followers, last_reader, last_small, last_effect };
    roots.into_iter().for_each(|root| merger.add(root));
    merger.groups
}

impl Merger<'_> {
    fn add(&mut self, root: Root) {
        let graph = self.graph;
        let mut before: Vec<usize> = root.reads.iter().filter_map(|(value, _)| self.maker(*value)).collect();
        before.sort_unstable_by(|a, b| b.cmp(a));
        before.dedup();
        let (count, rows) = extent(graph, root.node);
        let in_place: Vec<_> = root.reads.iter().filter(|read| read.1 == Position::SAME).map(|read| read.0).collect();
        let siblings =
            in_place.iter().filter_map(|value| self.last_reader.get(value)).chain(self.last_small.get(&count));

        let fits = |&group: &usize| Some((group, self.fit(&root, group, &before)?));
        let found = before.iter().chain(siblings).find_map(fits);
        let (group, (per_row, passes)) = found.unwrap_or_else(|| {
            self.groups.push(Group {
                members: Vec::new(),
                count: count.clone(),
                rows: None,
                pushed: Vec::new(),
                prologue: None,
                beside: Dim::ZERO,
            });
            self.followers.push(Vec::new());
            (self.groups.len() - 1, (rows.is_some(), usize::from(rows.is_some())))
        });
        if graph.has_effects(root.node) {
            before.extend(self.last_effect.replace(group));
        }
        before.into_iter().filter(|&earlier| earlier != group).for_each(|earlier| self.followers[earlier].push(group));
        self.last_reader.extend(in_place.into_iter().map(|value| (value, group)));
        if count.at_most(SMALL) && rows.is_none() && is_open(graph, root.node) {
            self.last_small.insert(count, group);
        }
        self.group_of.insert(root.node, group);
        let group = &mut self.groups[group];
        group.rows = group.rows.take().or(rows);
        group.members.push(Member { root, per_row, passes });
    }

    fn maker(&self, value: NodeId) -> Option<usize> {
        self.group_of.get(&producer(self.graph, value)).copied()
    }

    /// If the root can join the group: whether it is computed once a row, and after how many passes.
    fn fit(&self, root: &Root, index: usize, before: &[usize]) -> Option<(bool, usize)> {
        let (graph, group) = (self.graph, &self.groups[index]);
        let is_matmul = |node: NodeId| graph[node].has_epilogue();
        if !is_open(graph, root.node) || !is_open(graph, group.first()) || is_matmul(root.node) {
            return None;
        }
        let (count, rows) = extent(graph, root.node);
        let reduces = rows.is_some();
        let walks_all = count == group.count;
        let agrees = match (&rows, &group.rows) {
            (Some(_), None) => walks_all && !is_matmul(group.first()),
            (Some(own), Some(shared)) => own == shared,
            (None, Some((shared, _))) => walks_all || count == *shared,
            (None, None) => walks_all,
        };
        // A kernel that shares only its inputs with a matmul would slow the matmul's tiles down.
        if !agrees || (!before.contains(&index) && (is_matmul(group.first()) || reduces != group.rows.is_some())) {
            return None;
        }

        let mut passes = 0;
        for (value, position) in &root.reads {
            let Some(member) = group.member(graph, *value) else { continue };
            let expected = match (walks_all, member.per_row, &group.rows) {
                (true, true, Some((_, length))) => length.clone(),
                (false, false, _) => return None,
                _ => Dim::ONE,
            };
            if *position != Position::Flat(expected) {
                return None;
            }
            passes = passes.max(member.passes);
        }
        passes += usize::from(reduces);

        let all_passes = group.members.iter().map(|member| member.passes).fold(passes, usize::max);
        let buffers: HashSet<_> = group.reads().chain(&root.reads).map(|read| read.0).collect();
        let members = group.roots().chain([root.node]);
        let buffers = buffers.into_iter().chain(members.flat_map(|node| graph.values(node))).collect::<HashSet<_>>();
        let has_room = group.members.len() < MAX_MEMBERS
            && all_passes <= MAX_PASSES
            && (group.cost() + root.cost) * (all_passes + 1) <= MAX_COST
            && buffers.len() <= self.max_buffers;
        (has_room && !self.precedes_any(index, before)).then_some((reduces || !walks_all, passes))
    }

    /// Whether another of `groups` may have to run after `first`.
    fn precedes_any(&self, first: usize, groups: &[usize]) -> bool {
        if groups.iter().all(|&group| group == first) {
            return false;
        }
        let (mut stack, mut seen) = (vec![first], HashSet::new());
        while let Some(group) = stack.pop() {
            for &follower in &self.followers[group] {
                if groups.contains(&follower) || seen.len() > MAX_SEARCHED {
                    return true;
                }
                if seen.insert(follower) {
                    stack.push(follower);
                }
            }
        }
        false
    }
}

/// Whether a root's kernel can compute other roots too.
fn is_open(graph: &Graph, id: NodeId) -> bool {
    let is_closed = matches!(graph[id].kind, Kind::Update | Kind::Library | Kind::Loop(_) | Kind::Switch(_));
    !is_closed && !is_written_in_pieces(&graph[id])
}

/// How many elements a root walks and, for a reduction, in how many rows of what length.
fn extent(graph: &Graph, id: NodeId) -> (Dim, Option<(Dim, Dim)>) {
    let node = &graph[id];
    match node.kind {
        Kind::Reduce(_) => {
            let input = &graph[node.operands[0]].ty;
            (input.count(), Some((node.ty.count(), input.dims[input.rank() - 1].clone())))
        }
        _ => (node.ty.count(), None),
    }
}
