//! Decides, from the results backwards, which nodes are inlined into their users.

use std::collections::{HashMap, HashSet};

use vulkhlo_core::Dim;
use vulkhlo_core::ir::Op;

use super::{Position, Root};
use crate::graph::{Decodes, Form, Graph, Kind, Matmul, Node, NodeId, Stride};
use crate::guess::large;

/// The costliest expression for one root, which bounds the driver's time to compile.
const MAX_COST: usize = 800;
/// The deepest expression, which bounds recursion. Views may go a little deeper, since storing one gains nothing.
const MAX_DEPTH: (usize, usize) = (160, 192);
/// A search through an expression gives up after this many nodes.
const MAX_SEARCHED: usize = 100;
/// The instructions for each element that computing an expanded node again may cost, in place of a store and loads.
const MAX_RECOMPUTED: i64 = 160;
/// A smaller node is stored for several users, however few elements they take.
const MIN_PICKED_FROM: i64 = 1 << 20;
/// The most places at which one element of a root may need a part of a decoding.
const MAX_DECODED_PLACES: usize = 8;
/// The rows and columns that make a gathered slice a matrix.
const MIN_GATHERED_SIDE: i64 = 16;
/// A concatenation of more operands is written piece by piece.
const MAX_INLINED_PIECES: usize = 4;

/// How often a root evaluates each element of a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reuse {
    Once,
    Often,
    /// In the inner loop of a matmul, where there is no time for arithmetic.
    Tiled,
}

#[derive(Clone)]
struct Use {
    /// An index into `Finder::roots`.
    root: usize,
    position: Position,
    reuse: Reuse,
    /// How many ops between the root and here are evaluated more than once.
    duplicated: usize,
    /// How many nodes lie between the root and here.
    depth: usize,
}

struct Finder<'g> {
    graph: &'g Graph<'g>,
    max_sources: usize,
    fuses_choices: bool,
    roots: Vec<Root>,
    /// For each root, the nodes at the edge of its expression so far.
    sources: Vec<HashSet<NodeId>>,
    uses: Vec<Vec<Use>>,
    /// For each node, the roots that need it in memory; `None` stands for the caller.
    wanted_by: Vec<Vec<Option<usize>>>,
    paths: HashMap<(Position, NodeId, usize), usize>,
    /// Whether a node varies only with scalars and its own index.
    is_light: Vec<bool>,
    /// For an expanded node, the cost of an element from the small tensors on.
    full_cost: Vec<usize>,
    /// For each node, what it is a view of, or itself, unless that needs no memory.
    viewed: Vec<Option<NodeId>>,
    /// For each value, the last node that overwrites it.
    overwriter: HashMap<NodeId, NodeId>,
}

/// The roots in the graph's order, and each node's holder.
pub fn find(graph: &Graph, max_sources: usize, fuses_choices: bool) -> (Vec<Root>, Vec<NodeId>) {
    let mut finder = Finder::new(graph, max_sources, fuses_choices);
    for result in &graph.results {
        finder.wanted_by[result.0].push(None);
    }
    graph.ids().rev().for_each(|id| finder.visit(id));
    finder.roots.reverse();

    let mut holder: Vec<_> = graph.ids().collect();
    let is_root: HashSet<_> = finder.roots.iter().map(|root| root.node).collect();
    for id in graph.ids().filter(|id| matches!(graph[*id].kind, Kind::Reshape) && !is_root.contains(id)) {
        holder[id.0] = holder[graph[id].operands[0].0];
    }
    (finder.roots, holder)
}

impl<'g> Finder<'g> {
    fn new(graph: &'g Graph<'g>, max_sources: usize, fuses_choices: bool) -> Self {
        let (mut is_light, mut viewed, mut overwriter) = (Vec::<bool>::new(), Vec::new(), HashMap::new());
        let mut full_cost: Vec<usize> = Vec::new();
        for id in graph.ids() {
            let node = &graph[id];
            let before =
                node.operands.iter().collect::<HashSet<_>>().into_iter().map(|it| full_cost[it.0]).sum::<usize>();
            full_cost.push(if node.is_expanded() { (before + node.cost()).min(MAX_COST) } else { 0 });
            let is_derived = (node.is_view() || matches!(node.kind, Kind::Elementwise(_))) && node.cost() <= 1;
            let from_light = is_derived && node.operands.iter().all(|operand| is_light[operand.0]);
            is_light.push(node.is_single() || node.is_immediate() || from_light);
            viewed.push(if node.is_view() { viewed[node.operands[0].0] } else { (!node.is_immediate()).then_some(id) });
            overwriter.extend(graph.overwritten(id).iter().map(|&value| (value, id)));
        }
        let count = graph.nodes.len();
        let (uses, wanted_by) = (vec![Vec::new(); count], vec![Vec::new(); count]);
        let (roots, sources, paths) = Default::default();
        Self {
            graph,
            max_sources,
            fuses_choices,
            roots,
            sources,
            uses,
            wanted_by,
            paths,
            is_light,
            full_cost,
            viewed,
            overwriter,
        }
    }

    fn visit(&mut self, id: NodeId) {
        let node = &self.graph[id];
        let uses = distinct(std::mem::take(&mut self.uses[id.0]));
        let mut wanted_by = std::mem::take(&mut self.wanted_by[id.0]);
        if uses.is_empty() && wanted_by.is_empty() && !self.graph.has_effects(id) {
            return;
        }
        let inlines = self.inlines(id, &uses);
        if inlines && matches!(node.kind, Kind::Reshape) {
            self.wanted_by[node.operands[0].0].append(&mut wanted_by);
        }
        if inlines && (wanted_by.is_empty() || node.is_immediate()) {
            let is_shared = uses.len() > 1;
            for used in &uses {
                let again = node.cost() > 0 && (is_shared || used.reuse != Reuse::Once);
                self.inline(id, &Use { duplicated: used.duplicated + usize::from(again), ..used.clone() });
            }
            if wanted_by.is_empty() {
                return;
            }
        } else {
            uses.into_iter().for_each(|used| self.roots[used.root].reads.push((id, used.position)));
        }
        wanted_by.into_iter().flatten().for_each(|root| self.roots[root].reads.push((id, Position::Other(0))));
        match node.kind {
            Kind::Parameter(_) | Kind::Constant(_) => {}
            Kind::Result => self.wanted_by[node.operands[0].0].push(None),
            _ => self.add_root(id),
        }
    }

    fn add_root(&mut self, id: NodeId) {
        let root = self.roots.len();
        self.roots.push(Root { node: id, inlined: Vec::new(), reads: Vec::new(), cost: 0 });
        self.sources.push(HashSet::new());
        self.inline(id, &Use { root, position: Position::SAME, reuse: Reuse::Once, duplicated: 0, depth: 0 });
        if is_written_in_pieces(&self.graph[id]) {
            self.sources[root].clear();
        }
    }

    /// Makes `id` part of a root's expression, and so its operands used by that root.
    fn inline(&mut self, id: NodeId, used: &Use) {
        let node = &self.graph[id];
        self.roots[used.root].inlined.push(id);
        self.roots[used.root].cost += if node.decodes == Some(Decodes::Block) { 0 } else { node.cost() };
        self.sources[used.root].remove(&id);
        for (index, &operand) in node.operands.iter().enumerate() {
            self.sources[used.root].extend(self.viewed[operand.0]);
            let Some((divisor, reuse)) = access(self.graph, node, index, self.fuses_choices) else {
                self.wanted_by[operand.0].push(Some(used.root));
                continue;
            };
            let position = match (&used.position, divisor) {
                (position, Some(divisor)) if divisor == 1 => position.clone(),
                (Position::Flat(outer), Some(divisor)) => Position::Flat(outer * divisor),
                (position, _) => {
                    let next = self.paths.len() + 1;
                    Position::Other(*self.paths.entry((position.clone(), id, index)).or_insert(next))
                }
            };
            self.uses[operand.0].push(Use {
                position,
                reuse: used.reuse.max(reuse),
                depth: used.depth + 1,
                ..used.clone()
            });
        }
    }

    fn inlines(&self, id: NodeId, uses: &[Use]) -> bool {
        let node = &self.graph[id];
        // A root that picks few of a large node's elements costs next to nothing, whatever it computes again.
        let count = large(&node.ty.count());
        let is_sparse = |used: &&Use| count >= MIN_PICKED_FROM && self.walked(used).is_some_and(|it| it <= count / 256);
        let dense: Vec<_> = uses.iter().filter(|used| uses.len() == 1 || !is_sparse(used)).collect();
        let once = dense.len() <= 1 && dense.iter().all(|used| used.reuse == Reuse::Once);
        let duplicated = uses.iter().map(|used| used.duplicated).max().unwrap_or(0);
        let pays = match &node.kind {
            _ if node.is_immediate() => return true,
            _ if node.spends_iterations || self.narrows_a_matmul(node) => false,
            Kind::Reshape | Kind::Strided(_) => true,
            _ if node.decodes.is_some() && has_few_places(uses) => true,
            Kind::DynamicSlice => duplicated < 8,
            Kind::Gather { slice_sizes, .. } if is_matrix(slice_sizes) && uses.iter().all(|it| self.multiplies(it)) => {
                duplicated < 8
            }
            Kind::Elementwise(_) | Kind::Pad(_) | Kind::Gather { .. } if once => true,
            Kind::Elementwise(_) if self.is_cheaper_again(id, uses) => true,
            Kind::Pad(_) => self.fuses_choices && uses.len() == 1 && duplicated < 3,
            Kind::Concatenate { .. } => once && !is_written_in_pieces(node),
            Kind::Elementwise(_) if self.is_light[id.0] => {
                node.cost() <= 1 && duplicated < 12 && !self.is_tiled_mask(id, uses)
            }
            Kind::Elementwise(Op::Convert(element)) => {
                element.bytes() >= self.graph[node.operands[0]].ty.element.bytes() && duplicated < 4
            }
            Kind::Elementwise(_) => {
                let heavy = node.operands.iter().filter(|operand| !self.is_light[operand.0]).count();
                node.cost() <= 1 && heavy <= 1 && duplicated < 3 && uses.iter().all(|used| used.reuse != Reuse::Tiled)
            }
            _ => false,
        };
        let suits = |used: &Use| !self.delays_a_read(node, used.root) && !self.reads_what_it_replaces(id, used.root);
        pays && uses.iter().all(|used| self.has_room(id, used) && suits(used))
    }

    /// Whether a use is by a dot.
    fn multiplies(&self, used: &Use) -> bool {
        matches!(self.graph[self.roots[used.root].node].origin.op, Op::Dot(_))
    }

    /// Whether an expanded node costs less to compute at each use than to store.
    fn is_cheaper_again(&self, id: NodeId, uses: &[Use]) -> bool {
        let count = large(&self.graph[id].ty.count());
        let evaluations = |used| Some((self.walked(used)? / count).clamp(1, MAX_RECOMPUTED + 1));
        let fits = |times: i64| times * self.full_cost[id.0] as i64 <= MAX_RECOMPUTED;
        self.graph[id].is_expanded() && uses.iter().map(evaluations).sum::<Option<i64>>().is_some_and(fits)
    }

    /// How many elements a use's root walks, unless it works in tiles.
    fn walked(&self, used: &Use) -> Option<i64> {
        let root = &self.graph[self.roots[used.root].node];
        let walked = if matches!(root.kind, Kind::Reduce(_)) { &self.graph[root.operands[0]] } else { root };
        (!root.has_epilogue()).then(|| large(&walked.ty.count()))
    }

    /// Whether `id` is what a root writes over a part of a value, and is made from that value. It is then computed
    /// first, in one kernel, so that the update can be in place.
    fn reads_what_it_replaces(&self, id: NodeId, root: usize) -> bool {
        let update = &self.graph[self.roots[root].node];
        if !matches!(update.kind, Kind::Update) || update.operands[1] != id {
            return false;
        }
        let (mut pending, mut seen) = (vec![id], HashSet::new());
        while let Some(next) = pending.pop().filter(|_| seen.len() < MAX_SEARCHED) {
            if next == update.operands[0] {
                return true;
            }
            let is_inlined = self.graph[next].is_view() || self.graph[next].cost() > 0;
            if next > update.operands[0] && is_inlined && seen.insert(next) {
                pending.extend(&self.graph[next].operands);
            }
        }
        false
    }

    /// Such a conversion belongs in the matmul's epilogue, so that no user has the accumulators stored for it.
    fn narrows_a_matmul(&self, node: &Node) -> bool {
        let Kind::Elementwise(Op::Convert(element)) = node.kind else { return false };
        let operand = &self.graph[node.operands[0]];
        operand.has_epilogue() && element.bytes() < operand.ty.element.bytes()
    }

    fn is_tiled_mask(&self, id: NodeId, uses: &[Use]) -> bool {
        !self.graph[id].is_single() && uses.iter().any(|used| used.reuse == Reuse::Tiled)
    }

    fn has_room(&self, id: NodeId, &Use { root, depth, .. }: &Use) -> bool {
        if self.graph[id].cost() == 0 {
            return depth < MAX_DEPTH.1;
        }
        let viewed = self.graph[id].operands.iter().filter_map(|operand| self.viewed[operand.0]);
        let added = viewed.filter(|source| !self.sources[root].contains(source)).count();
        depth < MAX_DEPTH.0
            && self.roots[root].cost < MAX_COST
            && (self.graph[id].decodes.is_none() || self.roots[root].inlined.len() < 2 * MAX_COST)
            && (added <= 1 || self.sources[root].len() + added - 1 <= self.max_sources)
    }

    /// Whether inlining would read a small part of a value after its update in place, and so force a copy of it all.
    fn delays_a_read(&self, node: &Node, root: usize) -> bool {
        let Some(&operand) = node.operands.first() else { return false };
        let is_part = node.ty.count() != self.graph[operand].ty.count();
        let reads_parts = matches!(node.kind, Kind::DynamicSlice | Kind::Gather { .. } | Kind::Strided(_));
        let shrinks = reads_parts && is_part && !self.graph[operand].ty.count().at_most(node.ty.count());
        shrinks && self.overwriter.get(&operand).is_some_and(|&overwriter| overwriter <= self.roots[root].node)
    }
}

/// One use for each root and position.
fn distinct(uses: Vec<Use>) -> Vec<Use> {
    let (mut distinct, mut seen) = (Vec::<Use>::new(), HashMap::new());
    for used in uses {
        let at = *seen.entry((used.root, used.position.clone())).or_insert(distinct.len());
        match distinct.get_mut(at) {
            Some(known) => {
                known.reuse = known.reuse.max(used.reuse);
                known.duplicated = known.duplicated.max(used.duplicated);
                known.depth = known.depth.max(used.depth);
            }
            None => distinct.push(used),
        }
    }
    distinct
}

/// Whether no root reads a node at many places, as a stencil would.
fn has_few_places(uses: &[Use]) -> bool {
    let mut places = HashMap::<usize, usize>::new();
    uses.iter().for_each(|used| *places.entry(used.root).or_default() += 1);
    places.into_values().all(|count| count <= MAX_DECODED_PLACES)
}

/// Whether a gather's slices are whole matrices, as the weights of experts are. It then reads as a view does.
fn is_matrix(sizes: &[Dim]) -> bool {
    sizes.iter().filter(|size| Dim::from(MIN_GATHERED_SIDE).at_most(*size)).count() >= 2
}

pub fn is_written_in_pieces(node: &Node) -> bool {
    matches!(node.kind, Kind::Concatenate { .. }) && node.operands.len() > MAX_INLINED_PIECES
}

/// How a node reads an operand: at its own offset over a divisor, if so, and how often. `None` is from memory.
fn access(graph: &Graph, node: &Node, index: usize, fuses_choices: bool) -> Option<(Option<Dim>, Reuse)> {
    let operand = &graph[node.operands[index]];
    let often_if = |often| if often { Reuse::Often } else { Reuse::Once };
    Some(match (&node.kind, index) {
        (Kind::Elementwise(_) | Kind::Reshape, _) => (Some(Dim::ONE), Reuse::Once),
        (Kind::Reduce(_), _) if index < node.operands.len() / 2 => (Some(Dim::ONE), Reuse::Once),
        (Kind::Strided(strides), _) => {
            (trailing_repeats(strides, operand.dims(), node.dims()), often_if(repeats(strides, node.dims())))
        }
        (Kind::Pad(_) | Kind::DynamicSlice, 0) | (Kind::Update, 1) => (None, Reuse::Once),
        (Kind::Concatenate { .. }, _) => {
            let is_half = fuses_choices && operand.ty.count() * 2 == node.ty.count();
            (None, often_if(!is_half && !is_written_in_pieces(node)))
        }
        (Kind::Gather { .. }, _) => (None, often_if(!node.ty.count().at_most(operand.ty.count()))),
        (Kind::Matmul(Matmul { form: Form::Gemv { matrix }, .. }), _) => (None, often_if(index != *matrix)),
        (Kind::Attention(attention), _) if attention.operands(&node.operands).2.contains(&node.operands[index]) => {
            (None, Reuse::Often)
        }
        (Kind::Matmul(_) | Kind::Attention(_), _) => (None, Reuse::Tiled),
        (Kind::Update, 0) | (Kind::Library | Kind::Loop(_) | Kind::Switch(_), _) => return None,
        _ => (None, Reuse::Often),
    })
}

/// Whether a view shows an element more than once.
fn repeats(strides: &[Stride], dims: &[Dim]) -> bool {
    let overlaps = |stride: &Stride| match &stride.steps[..] {
        [(_, outer), (inner, step)] => !(&dims[*inner] * step).at_most(outer),
        _ => false,
    };
    let is_read =
        |axis| strides.iter().flat_map(|stride| &stride.steps).any(|(read, step)| *read == axis && *step != 0);
    strides.iter().any(overlaps) || (0..dims.len()).any(|axis| dims[axis] != 1 && !is_read(axis))
}

/// If a view only repeats each element in place, how many times.
fn trailing_repeats(strides: &[Stride], from: &[Dim], to: &[Dim]) -> Option<Dim> {
    let mut axes = (0..to.len()).filter(|&axis| to[axis] != 1);
    for (stride, size) in strides.iter().zip(from).filter(|(_, size)| **size != 1) {
        let axis = axes.next()?;
        if stride.offset != 0 || stride.steps != [(axis, Dim::ONE)] || to[axis] != *size {
            return None;
        }
    }
    Some(axes.map(|axis| &to[axis]).product())
}
