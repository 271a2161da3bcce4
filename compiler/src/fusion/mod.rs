//! Which nodes share a kernel, and the order of the kernels.
//!
//! [`roots`] picks the nodes that are computed once, each with the expression that is inlined into it. [`merge`] joins
//! roots that walk the same elements into groups, so that values pass between them in registers. [`siblings`] joins
//! GEMVs that share their rows, and [`prologue`] moves small normalizations into them. [`order`] sorts the groups.

mod families;
mod merge;
mod order;
mod prologue;
mod roots;
mod siblings;

use std::collections::{BTreeSet, HashMap};

use vulkhlo_core::Dim;

use crate::graph::{Graph, Kind, NodeId};
use crate::target::Target;
pub use families::Pushed;
pub use roots::is_written_in_pieces;

/// Where a root reads a node, relative to the element that it is computing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Position {
    /// At the element's row-major offset, divided by this.
    Flat(Dim),
    /// Anywhere else. Equal numbers are equal places.
    Other(usize),
}

impl Position {
    pub const SAME: Self = Self::Flat(Dim::ONE);
}

/// A node that is computed once, and the expression inlined into it.
#[derive(Clone)]
pub struct Root {
    pub node: NodeId,
    /// The inlined nodes.
    pub inlined: Vec<NodeId>,
    /// The values that it takes from memory or from other roots.
    pub reads: Vec<(NodeId, Position)>,
    /// About how many instructions one element takes.
    pub cost: usize,
}

/// A root within its group.
#[derive(Clone)]
pub struct Member {
    pub root: Root,
    /// Whether it has one value for each row of the group, as a reduction has, or one for each element.
    pub per_row: bool,
    /// How many passes over the row it has to wait for, its own included.
    pub passes: usize,
}

/// The roots of one kernel, in the graph's order.
#[derive(Clone)]
pub struct Group {
    pub members: Vec<Member>,
    /// How many elements it walks.
    pub count: Dim,
    /// If it reduces: the number of rows, and their length.
    pub rows: Option<(Dim, Dim)>,
    /// The constants that its kernel takes at run time, so that other groups can share it.
    pub pushed: Vec<Pushed>,
    /// For a GEMV: a group that each workgroup runs first. What that reads counts as read by the first member.
    pub prologue: Option<Box<Group>>,
    /// For a GEMV: the results of the others that multiply the same rows, which a GPU can compute meanwhile.
    pub beside: Dim,
}

impl Group {
    pub fn first(&self) -> NodeId {
        self.members[0].root.node
    }

    pub fn cost(&self) -> usize {
        self.members.iter().map(|member| member.root.cost).sum()
    }

    /// What each element costs, without what is computed once a row.
    pub fn element_cost(&self, graph: &Graph) -> usize {
        let roots = self.members.iter().filter(|it| !it.per_row || matches!(graph[it.root.node].kind, Kind::Reduce(_)));
        roots.map(|member| member.root.cost).sum()
    }

    pub fn reads(&self) -> impl Iterator<Item = &(NodeId, Position)> {
        self.members.iter().flat_map(|member| &member.root.reads)
    }

    /// The values that it takes from memory, some of them more than once.
    pub fn outside_reads<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = NodeId> + 'a {
        self.reads().map(|read| read.0).filter(|&value| self.member(graph, value).is_none())
    }

    pub fn roots(&self) -> impl Iterator<Item = NodeId> + Clone {
        self.members.iter().map(|member| member.root.node)
    }

    /// The members that are matmuls: at most one, or a GEMV and its twin.
    pub fn products<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = &'a Member> {
        self.members.iter().filter(|member| matches!(graph[member.root.node].kind, Kind::Matmul(_)))
    }

    /// The results of its reductions.
    pub fn reduced<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = NodeId> + 'a {
        self.roots().filter(|&root| matches!(graph[root].kind, Kind::Reduce(_))).flat_map(|root| graph.values(root))
    }

    /// The member that computes `value`.
    pub fn member(&self, graph: &Graph, value: NodeId) -> Option<&Member> {
        let node = producer(graph, value);
        self.members.iter().find(|member| member.root.node == node)
    }
}

/// The kernels of a graph, in their order.
pub struct Fusion {
    pub groups: Vec<Group>,
    /// For each node that must be in memory, the node whose memory it is: itself, or what it is a reshape of.
    pub holder: Vec<NodeId>,
}

pub fn fuse(graph: &Graph, target: &Target, fuses_choices: bool) -> Fusion {
    // Values in the arena can share a binding, so a device with very few still fuses a little.
    let max_sources = (target.caps.max_buffers as usize).clamp(6, 16) - 1;
    let (roots, holder) = roots::find(graph, max_sources, fuses_choices);
    let max_buffers = max_sources + 4;
    let mut groups = merge::merge(graph, roots, max_buffers);
    let results: Vec<_> = graph.results.iter().map(|result| holder[result.0]).collect();
    if groups.iter().any(|group| graph[group.first()].gemv_operands().is_some()) {
        siblings::pair(graph, &mut groups, &results, max_buffers);
        siblings::count(graph, &mut groups);
        prologue::attach(graph, &mut groups, &results, max_buffers);
    }
    let mut groups = order::order(graph, groups, &results);
    families::mark(graph, &mut groups);
    Fusion { groups, holder }
}

/// For each root, the groups that read it from memory; `None` stands for the caller.
struct Readers(HashMap<NodeId, BTreeSet<Option<usize>>>);

impl Readers {
    fn new(graph: &Graph, groups: &[Group], results: &[NodeId]) -> Self {
        let of_group = |(index, group)| Group::outside_reads(group, graph).map(move |value| (value, Some(index)));
        let mut readers = HashMap::<_, BTreeSet<_>>::new();
        for (value, reader) in groups.iter().enumerate().flat_map(of_group).chain(results.iter().map(|&it| (it, None)))
        {
            readers.entry(producer(graph, value)).or_default().insert(reader);
        }
        Self(readers)
    }

    /// The groups that read any of a group's values, unless the caller does.
    fn of(&self, group: &Group) -> Option<Vec<usize>> {
        let all: BTreeSet<_> = group.roots().filter_map(|root| self.0.get(&root)).flatten().copied().collect();
        all.into_iter().collect()
    }
}

/// The node whose kernel makes `value`.
fn producer(graph: &Graph, value: NodeId) -> NodeId {
    if matches!(graph[value].kind, Kind::Result) { graph[value].operands[0] } else { value }
}
