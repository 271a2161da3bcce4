//! A computation in the few shapes that kernels are made of.
//!
//! Every static view is [`Kind::Strided`] or [`Kind::Reshape`]; every reduction and sliding window reduces the last
//! axis of a view; every dot and convolution is a batched matmul of views. Tuples are gone.

pub mod attention;
mod control;
mod cost;
mod decoding;
mod import;
pub mod library;
mod matmul;
mod one_hot;
mod reduce;
mod views;

use std::ops::Index;

use vulkhlo_core::Dim;
use vulkhlo_core::ir::{BinaryOp, CompId, Indexing, Instr, Op, PadAxis, Tensor, TensorType};

use crate::guess::large;
pub use control::{Loop, Switch, Trips};
pub use cost::LOOPING_COST;
pub use decoding::{Codes, Decodes};
pub use import::Importer;
pub use matmul::{Form, Matmul, Sizes, holds};
pub use reduce::{accumulator, identity, monoid};
pub use views::{dilated, other_axes, select};

/// The choices of a target that decide which nodes there are.
pub trait Policy {
    /// How many pieces a row is cut into, and their length, if one kernel should not reduce it alone. `is_strided`
    /// says that neighbours in memory are in different rows.
    fn split_reduction(&self, rows: &Dim, length: &Dim, is_strided: bool) -> Option<(Dim, Dim)>;

    fn matmul_form(&self, sizes: &Sizes) -> Form;

    /// Whether a matmul's tiles have time to decode an operand. If not, it is decoded just before.
    fn decodes_in_tiles(&self) -> bool;

    /// Whether attention with this many scores computes them in tiles.
    fn fuses_attention(&self, scores: &Dim) -> bool;
}

/// A node of one graph. Operands have smaller ids than their users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub usize);

/// An [expanded](Node::is_expanded) node has this many elements, and this many times those of its sources.
const MIN_EXPANDED: i64 = 1 << 21;
const MIN_EXPANSION: i64 = 64;

pub struct Graph<'m> {
    pub nodes: Vec<Node<'m>>,
    pub results: Vec<NodeId>,
}

pub struct Node<'m> {
    pub kind: Kind<'m>,
    pub operands: Vec<NodeId>,
    /// For a node that is read through [`Kind::Result`]s, the type of the first.
    pub ty: TensorType,
    /// The instruction that it came from.
    pub origin: &'m Instr,
    /// Whether it is computed with a loop, on a driver that limits iterations.
    pub spends_iterations: bool,
    /// Its part in decoding an operand, if it is to be computed inside its users.
    pub decodes: Option<Decodes>,
    /// For a dot that is a reduction of products, the factor that is decoded.
    pub decoded_factor: Option<usize>,
    /// The most elements of any tensor that views and elementwise ops make it from, or else its own.
    seed: i64,
}

pub enum Kind<'m> {
    Parameter(usize),
    Constant(Tensor),
    /// A size, as an integer scalar.
    Size(Dim),
    Iota {
        axis: usize,
    },
    Elementwise(Op),
    Reshape,
    /// Where each axis of the operand is read.
    Strided(Vec<Stride>),
    /// `operand, value`.
    Pad(Vec<PadAxis>),
    Concatenate {
        axis: usize,
    },
    /// `operand, start...`.
    DynamicSlice,
    /// `operand, indices`.
    Gather {
        indexing: &'m Indexing,
        slice_sizes: &'m [Dim],
    },
    /// `operand, update, start...`.
    Update,
    /// `[batch, M, K], [batch, N, K]`.
    Matmul(Matmul),
    Attention(Box<attention::Attention>),

    /// One value of its operand, which is of a kind below. A node's results follow it directly, in order.
    Result,
    /// `operand..., init...`, along the operands' last axis.
    Reduce(Reducer),
    /// An instruction with kernels of its own, whose operands are all in memory.
    Library,
    /// `carried..., invariant...`.
    Loop(Box<Loop<'m>>),
    /// `selector, argument...`.
    Switch(Switch<'m>),
}

/// An index along one axis of an operand: the offset, plus each step times the index along an axis of the view.
#[derive(Clone, Debug, PartialEq)]
pub struct Stride {
    pub offset: Dim,
    pub steps: Vec<(usize, Dim)>,
}

/// How a reduction combines two values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reducer {
    /// An associative, commutative op with a known [`identity`].
    Monoid(BinaryOp),
    /// Any other. Its initial value is taken for its identity, as XLA allows.
    Custom(CompId),
    /// The same, with a last input that is false where the others are to be passed over.
    Masked(CompId),
}

impl<'m> Index<NodeId> for Graph<'m> {
    type Output = Node<'m>;
    fn index(&self, id: NodeId) -> &Node<'m> {
        &self.nodes[id.0]
    }
}

impl Graph<'_> {
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId)
    }

    /// The nodes that hold the values of `id`: its results, or itself.
    pub fn values(&self, id: NodeId) -> Vec<NodeId> {
        if !self[id].has_results() {
            return vec![id];
        }
        let results = self.nodes[id.0 + 1..].iter().take_while(|node| matches!(node.kind, Kind::Result)).count();
        (1..=results).map(|offset| NodeId(id.0 + offset)).collect()
    }

    /// The operands that `id` overwrites, one for each of its first values.
    pub fn overwritten(&self, id: NodeId) -> &[NodeId] {
        let node = &self[id];
        let count = match (&node.kind, &node.origin.op) {
            (Kind::Switch(switch), _) => return &node.operands[1..][..switch.carried],
            (Kind::Update, _) => 1,
            (Kind::Loop(_), _) | (Kind::Library, Op::Scatter { .. }) => self.values(id).len(),
            _ => 0,
        };
        &node.operands[..count]
    }

    /// Whether running `id` shows outside the device, so that it may be neither dropped nor reordered.
    pub fn has_effects(&self, id: NodeId) -> bool {
        let any = |graph: &Graph| graph.ids().any(|id| graph.has_effects(id));
        match &self[id].kind {
            Kind::Library => matches!(self[id].origin.op, Op::Collective(_) | Op::Callback { .. }),
            Kind::Loop(looped) => looped.has_effects,
            Kind::Switch(switch) => switch.branches.iter().any(any),
            _ => false,
        }
    }
}

impl Node<'_> {
    pub fn dims(&self) -> &[Dim] {
        &self.ty.dims
    }

    pub fn is_single(&self) -> bool {
        self.dims().iter().all(|dim| *dim == 1)
    }

    pub fn is_view(&self) -> bool {
        matches!(self.kind, Kind::Reshape | Kind::Strided(_))
    }

    /// Whether its kernel has a loop of its own, after which elementwise users can run as an epilogue.
    pub fn has_epilogue(&self) -> bool {
        matches!(self.kind, Kind::Matmul(_) | Kind::Attention(_))
    }

    /// If it is a GEMV: the matrix, and the rows.
    pub fn gemv_operands(&self) -> Option<[NodeId; 2]> {
        let Kind::Matmul(Matmul { form: Form::Gemv { matrix }, .. }) = self.kind else { return None };
        Some([self.operands[matrix], self.operands[1 - matrix]])
    }

    /// Whether it is large, and made from far smaller tensors, as the differences of all pairs are.
    pub fn is_expanded(&self) -> bool {
        large(&self.ty.count()) >= MIN_EXPANDED.max(self.seed * MIN_EXPANSION)
    }

    fn has_results(&self) -> bool {
        matches!(self.kind, Kind::Reduce(_) | Kind::Library | Kind::Loop(_) | Kind::Switch(_))
    }

    /// Whether a kernel gets its elements without reading memory.
    pub fn is_immediate(&self) -> bool {
        match self.kind {
            Kind::Size(_) | Kind::Iota { .. } => true,
            Kind::Constant(_) => self.is_single(),
            _ => false,
        }
    }
}
