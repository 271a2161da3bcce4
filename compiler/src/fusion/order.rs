//! An order of the groups that keeps few values alive.
//!
//! It follows the program, except that a group runs as soon as it frees at least as much memory as it takes.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::{Group, producer};
use crate::graph::{Graph, Kind, NodeId};
use crate::guess::typical;

struct Sorter<'g> {
    graph: &'g Graph<'g>,
    groups: &'g [Group],
    /// For each group, the distinct values that it takes from outside.
    inputs: Vec<Vec<NodeId>>,
    /// For each value, the groups that read it, and how many of them have yet to run.
    readers: HashMap<NodeId, (Vec<usize>, usize)>,
    is_result: Vec<bool>,
}

pub fn order(graph: &Graph, groups: Vec<Group>, results: &[NodeId]) -> Vec<Group> {
    let mut is_result = vec![false; graph.nodes.len()];
    results.iter().for_each(|result| is_result[result.0] = true);
    let mut sorter = Sorter { graph, groups: &groups, inputs: Vec::new(), readers: HashMap::new(), is_result };
    for (index, group) in groups.iter().enumerate() {
        let mut inputs: Vec<_> = group.outside_reads(graph).collect();
        inputs.sort_unstable();
        inputs.dedup();
        for &input in &inputs {
            let (readers, pending) = sorter.readers.entry(input).or_default();
            readers.push(index);
            *pending += 1;
        }
        sorter.inputs.push(inputs);
    }
    let order = sorter.sort();
    let mut groups: Vec<_> = groups.into_iter().map(Some).collect();
    order.into_iter().filter_map(|index| groups[index].take()).collect()
}

impl Sorter<'_> {
    fn sort(&mut self) -> Vec<usize> {
        let (followers, mut waits) = self.edges();
        let mut ready: BinaryHeap<_> = (0..waits.len()).filter(|&it| waits[it] == 0).map(|it| self.rank(it)).collect();
        let (mut order, mut done) = (Vec::new(), vec![false; waits.len()]);
        while let Some(Reverse((.., index))) = ready.pop() {
            if std::mem::replace(&mut done[index], true) {
                continue;
            }
            order.push(index);
            let mut changed = followers[index].clone();
            changed.iter().for_each(|&follower| waits[follower] -= 1);
            for input in &self.inputs[index] {
                let Some((readers, pending)) = self.readers.get_mut(input) else { continue };
                *pending -= 1;
                if *pending == 1 {
                    changed.extend(readers.iter().filter(|&&reader| !done[reader]));
                }
            }
            changed.sort_unstable();
            changed.dedup();
            ready.extend(changed.into_iter().filter(|&it| waits[it] == 0).map(|it| self.rank(it)));
        }
        order
    }

    /// For each group, those that wait for it, and how many it waits for.
    fn edges(&self) -> (Vec<Vec<usize>>, Vec<usize>) {
        let members = self
            .groups
            .iter()
            .enumerate()
            .flat_map(|(index, group)| group.members.iter().map(move |it| (it.root.node, index)));
        let group_of: HashMap<_, _> = members.collect();
        let (mut followers, mut waits) = (vec![Vec::new(); self.groups.len()], vec![0; self.groups.len()]);
        let mut last_effect = None;
        for (index, group) in self.groups.iter().enumerate() {
            let makers =
                self.inputs[index].iter().filter_map(|&input| group_of.get(&producer(self.graph, input)).copied());
            let effect = if self.graph.has_effects(group.first()) { last_effect.replace(index) } else { None };
            for earlier in makers.chain(effect) {
                followers[earlier].push(index);
                waits[index] += 1;
            }
        }
        (followers, waits)
    }

    /// The least goes first.
    fn rank(&self, index: usize) -> Reverse<(bool, bool, NodeId, usize)> {
        let (graph, group) = (self.graph, &self.groups[index]);
        let is_last = |value: &NodeId| self.readers.get(value).is_some_and(|(_, pending)| *pending == 1);
        let is_temporary = |value: &NodeId| {
            !self.is_result[value.0] && !matches!(graph[*value].kind, Kind::Parameter(_) | Kind::Constant(_))
        };
        let freed: i64 =
            self.inputs[index].iter().filter(|it| is_last(it) && is_temporary(it)).map(|&it| self.bytes(it)).sum();
        let values = group.roots().flat_map(|root| graph.values(root));
        let taken: i64 =
            values.filter(|it| self.readers.contains_key(it) && is_temporary(it)).map(|it| self.bytes(it)).sum();
        // An update in place waits while others read the old value; it would have to copy.
        let must_copy =
            graph.overwritten(group.first()).iter().any(|value| self.readers.contains_key(value) && !is_last(value));
        let last = group.members[group.members.len() - 1].root.node;
        Reverse((must_copy, freed == 0 || taken > freed, last, index))
    }

    fn bytes(&self, value: NodeId) -> i64 {
        typical(&self.graph[value].ty.bytes()).min(1 << 40)
    }
}
