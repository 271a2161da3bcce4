//! Gives the values of one graph their memory, in the order of its kernels.
//!
//! A value goes straight to the destination that wants it, or over a value that its kernel reads for the last time,
//! wherever that is safe. Whatever is not at its destination in the end is copied there.

use std::collections::{HashMap, HashSet};

use tracing::debug_span;
use vulkhlo_core::{Error, Result};

use super::{Advisor, advice, control, limits};
use crate::codegen::{Emitter, Fused, Stored};
use crate::fusion::{self, Group, Position};
use crate::graph::{Graph, Kind, NodeId};
use crate::kernels::library;
use crate::plan::BufferId;
use crate::schedule::Defaults;

/// The step at which results are read.
const END: usize = usize::MAX;

#[derive(Clone)]
pub struct Parameter {
    pub stored: Stored,
    /// Whether the graph may overwrite it.
    pub is_writable: bool,
}

pub struct Placer<'a, 'm> {
    emitter: &'a mut Emitter<'m>,
    advisor: Option<&'a dyn Advisor>,
    graph: &'a Graph<'a>,
    holder: &'a [NodeId],
    stored: Vec<Option<Stored>>,
    /// For each value, the last step that reads it from memory.
    last_read: Vec<Option<usize>>,
    /// For each buffer that may be overwritten, the value that it holds.
    contents: HashMap<BufferId, NodeId>,
    /// For each value, the destination that it, or what is made from it in place, ends up in.
    wanted: HashMap<NodeId, Stored>,
    destinations: HashSet<BufferId>,
    step: usize,
}

impl<'a, 'm> Placer<'a, 'm> {
    /// Emits the steps that leave the graph's results in `destinations`, which may be among its parameters.
    pub fn emit(
        emitter: &mut Emitter<'m>,
        advisor: Option<&dyn Advisor>,
        graph: &Graph,
        parameters: &[Parameter],
        destinations: &[Stored],
    ) -> Result<()> {
        let fuses_choices = Defaults::of(emitter.target).fuses_choices;
        let fusion = debug_span!("fusion").in_scope(|| fusion::fuse(graph, emitter.target, fuses_choices));
        let _span = debug_span!("kernels").entered();
        let mut placer = Placer {
            emitter,
            advisor,
            graph,
            holder: &fusion.holder,
            stored: vec![None; graph.nodes.len()],
            last_read: vec![None; graph.nodes.len()],
            contents: HashMap::new(),
            wanted: HashMap::new(),
            destinations: destinations.iter().map(|stored| stored.view.buffer).collect(),
            step: 0,
        };
        placer.bind(parameters);
        placer.look_ahead(&fusion.groups, destinations);
        for group in &fusion.groups {
            let origin = graph[group.first()].origin;
            placer.group(group).map_err(|error| error.at(&origin.span))?;
            placer.step += 1;
        }
        placer.copy_results(destinations)
    }

    fn bind(&mut self, parameters: &[Parameter]) {
        for id in self.graph.ids() {
            let Kind::Parameter(index) = self.graph[id].kind else { continue };
            let Parameter { stored, is_writable } = &parameters[index];
            self.stored[id.0] = Some(stored.retyped(&self.graph[id].ty));
            if *is_writable {
                self.contents.insert(stored.view.buffer, id);
            }
        }
    }

    fn look_ahead(&mut self, groups: &[Group], destinations: &[Stored]) {
        for (step, group) in groups.iter().enumerate() {
            for value in group.outside_reads(self.graph) {
                self.last_read[value.0] = Some(step);
            }
        }
        for (result, destination) in self.graph.results.iter().zip(destinations) {
            self.last_read[self.holder[result.0].0] = Some(END);
            self.wanted.entry(self.holder[result.0]).or_insert_with(|| destination.clone());
        }
        for (step, group) in groups.iter().enumerate().rev() {
            for (old, new) in self.graph.overwritten(group.first()).iter().zip(self.graph.values(group.first())) {
                let old = self.holder[old.0];
                if let Some(destination) =
                    self.wanted.get(&new).filter(|_| self.last_read[old.0] == Some(step)).cloned()
                {
                    self.wanted.entry(old).or_insert(destination);
                }
            }
        }
    }

    fn group(&mut self, group: &Group) -> Result<()> {
        let (graph, first) = (self.graph, group.first());
        self.emitter.begin(names(graph, group));
        limits::check_group(self.emitter, graph, group)?;
        let reads: Vec<_> = group.outside_reads(graph).collect();
        if matches!(graph[first].kind, Kind::Library | Kind::Loop(_) | Kind::Switch(_)) {
            let operands = graph[first].operands.iter().map(|&it| self.memory(it)).collect::<Result<Vec<_>>>()?;
            let results = self.place_results(first, &reads)?;
            return match &graph[first].kind {
                Kind::Loop(looped) => {
                    control::repeat(self.emitter, self.advisor, looped, &results, &operands[results.len()..])
                }
                Kind::Switch(switch) => control::switch(self.emitter, self.advisor, switch, &operands, &results),
                _ => library::emit(self.emitter, graph[first].origin, &operands, &results),
            };
        }

        let mut inputs = Vec::new();
        for &value in reads.iter().filter(|value| !graph[**value].is_immediate()) {
            inputs.push((value, self.memory(value)?));
        }
        let mut outputs = Vec::new();
        if matches!(graph[first].kind, Kind::Update) {
            outputs.extend(self.place_results(first, &reads)?.into_iter().map(|stored| (first, stored)));
        } else {
            for value in group.members.iter().flat_map(|member| graph.values(member.root.node)) {
                if self.last_read[value.0].is_some() {
                    outputs.push((value, self.place(value, &self.overwritable(group, value))));
                }
            }
        }
        let fused = Fused { module: self.emitter.module, graph, group, inputs, outputs };
        advice::emit(self.emitter, &fused, self.advisor)
    }

    /// Where a value is. A constant is given its buffer at the first asking.
    fn memory(&mut self, node: NodeId) -> Result<Stored> {
        let holder = self.holder[node.0];
        if let (None, Kind::Constant(value)) = (&self.stored[holder.0], &self.graph[holder].kind) {
            self.stored[holder.0] = Some(self.emitter.constant(value));
        }
        let stored = self.stored[holder.0].as_ref().map(|stored| stored.retyped(&self.graph[node].ty));
        stored.ok_or_else(|| Error::internal(format!("{} is read before it is computed", self.graph[node].origin.name)))
    }

    /// Places all values of a node. Those that it updates start as their old values.
    fn place_results(&mut self, node: NodeId, reads: &[NodeId]) -> Result<Vec<Stored>> {
        let mut counts = HashMap::<NodeId, usize>::new();
        reads.iter().for_each(|&read| *counts.entry(read).or_default() += 1);
        let mut results = Vec::new();
        for (index, value) in self.graph.values(node).into_iter().enumerate() {
            let Some(&old) = self.graph.overwritten(node).get(index) else {
                results.push(self.place(value, &[]));
                continue;
            };
            let (from, old) = (self.memory(old)?, self.holder[old.0]);
            let is_sole_read = counts.get(&old) == Some(&1);
            let to =
                if is_sole_read && self.dies_here(old) { self.settle(value, &from) } else { self.place(value, &[]) };
            self.emitter.copy(&from, &to);
            results.push(to);
        }
        Ok(results)
    }

    /// Whether this step is the last to read a value whose buffer may be overwritten.
    fn dies_here(&self, value: NodeId) -> bool {
        let owns = |stored: &Stored| self.contents.get(&stored.view.buffer) == Some(&value);
        self.last_read[value.0] == Some(self.step) && self.stored[value.0].as_ref().is_some_and(owns)
    }

    /// The buffers that the kernel reads only at the very element of `output` that it is about to write.
    fn overwritable(&self, group: &Group, output: NodeId) -> Vec<Stored> {
        let ty = &self.graph[output].ty;
        if group.member(self.graph, output).is_some_and(|member| member.per_row) {
            return Vec::new();
        }
        let is_read_in_place = |value: NodeId| group.reads().all(|read| read.0 != value || read.1 == Position::SAME);
        let matches =
            |value: NodeId| self.graph[value].ty.element == ty.element && self.graph[value].ty.count() == ty.count();
        let values =
            group.reads().map(|read| read.0).filter(|&it| self.dies_here(it) && matches(it) && is_read_in_place(it));
        values.filter_map(|value| self.stored[value.0].clone()).collect()
    }

    fn place(&mut self, value: NodeId, overwritable: &[Stored]) -> Stored {
        let is_free = |stored: &&Stored| {
            let is_dead = |held: &NodeId| self.is_dead(*held);
            self.contents.get(&stored.view.buffer).is_none_or(is_dead)
                || overwritable.iter().any(|it| it.view == stored.view)
        };
        let recycled = overwritable.iter().find(|stored| !self.destinations.contains(&stored.view.buffer));
        let chosen = self.wanted.get(&value).filter(is_free).or(recycled).cloned();
        let stored = chosen.unwrap_or_else(|| self.emitter.scratch(&self.graph[value].ty));
        self.settle(value, &stored)
    }

    fn is_dead(&self, value: NodeId) -> bool {
        self.last_read[value.0].is_none_or(|last| last < self.step)
    }

    fn settle(&mut self, value: NodeId, stored: &Stored) -> Stored {
        let stored = stored.retyped(&self.graph[value].ty);
        // A value that nothing reads still holds its buffer while its own step runs.
        self.last_read[value.0].get_or_insert(self.step);
        self.contents.insert(stored.view.buffer, value);
        self.stored[value.0] = Some(stored.clone());
        stored
    }

    /// Copies the results to their destinations, all as if at once.
    fn copy_results(&mut self, destinations: &[Stored]) -> Result<()> {
        let sources = self.graph.results.iter().map(|&result| self.memory(result)).collect::<Result<Vec<_>>>()?;
        let mut moves: Vec<_> =
            sources.into_iter().zip(destinations).filter(|(from, to)| from.view != to.view).collect();
        let overwritten: HashSet<_> = moves.iter().map(|(_, to)| to.view.buffer).collect();
        for (from, _) in moves.iter_mut().filter(|(from, _)| overwritten.contains(&from.view.buffer)) {
            let saved = self.emitter.scratch(&from.ty);
            self.emitter.copy(from, &saved);
            *from = saved;
        }
        moves.iter().for_each(|(from, to)| self.emitter.copy(from, to));
        Ok(())
    }
}

/// The names of the instructions in a group, in the program's order, views aside.
fn names(graph: &Graph, group: &Group) -> Vec<std::sync::Arc<str>> {
    let is_view = |id: &NodeId| graph[*id].is_view() || graph[*id].is_immediate();
    let inlined = group.members.iter().flat_map(|member| &member.root.inlined).copied().filter(|id| !is_view(id));
    let mut nodes: Vec<_> = inlined.chain(group.roots()).collect();
    nodes.sort_unstable();
    let mut names: Vec<_> = nodes.into_iter().map(|id| graph[id].origin.name.clone()).collect();
    names.dedup();
    names
}
