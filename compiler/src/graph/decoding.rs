//! Operands that are cheap arithmetic on narrower stored data, as quantized weights are.
//!
//! Such an operand is computed where it is used, however often that is: its codes and scales are a fraction of the
//! bytes that it would take in memory.

use std::collections::{BTreeMap, BTreeSet};

use vulkhlo_core::ir::{BinaryOp, Element, Op};

use super::{Graph, Importer, Kind, NodeId};
use crate::guess::typical;

/// The bits that are stored for each element, scales included.
const STORED_BITS: std::ops::RangeInclusive<i64> = 1..=12;
/// The search gives up after this many nodes.
const MAX_NODES: usize = 256;
/// The fewest elements that share a scale.
const MIN_BLOCK: i64 = 8;
/// How many ops in a row are computed without rounding: an offset, a scale and a minimum, and a second scale.
const MAX_UNROUNDED: usize = 4;

/// A node's part in decoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decodes {
    Element,
    /// What the elements of a block share.
    Block,
}

/// How an operand's codes lie in memory.
#[derive(Clone, Copy, Debug)]
pub struct Codes {
    /// Their bits for each element, down to a power of two.
    pub bits: u32,
    /// The elements that one row of their tensor stands for, and its bytes.
    row: [i64; 2],
}

impl Codes {
    /// The bytes of the widest aligned load, up to `max`, for so many neighbouring elements.
    pub fn load_bytes(self, neighbours: u32, max: u32) -> u32 {
        let [elements, bytes] = self.row;
        let stride = bytes * (i64::from(neighbours) >> elements.ilog2()).max(1);
        (1 << stride.trailing_zeros().min(max.ilog2())).min(neighbours * self.bits / 8).max(1)
    }
}

pub(super) struct Decoding {
    /// From the operand down.
    nodes: Vec<(NodeId, Decodes)>,
    /// Its largest stored tensor.
    pub codes: Codes,
}

impl Graph<'_> {
    /// Whether a node only picks or repeats elements of its first operand, other than a table's by their codes.
    fn picks(&self, id: NodeId) -> bool {
        let node = &self[id];
        match &node.kind {
            Kind::Gather { slice_sizes, .. } => slice_sizes.iter().any(|size| *size != 1),
            _ => node.is_view() || matches!(node.kind, Kind::DynamicSlice),
        }
    }

    fn derives(&self, id: NodeId) -> bool {
        let node = &self[id];
        !node.spends_iterations
            && matches!(node.kind, Kind::Elementwise(_) | Kind::Concatenate { .. } | Kind::Pad(_) | Kind::Gather { .. })
    }

    /// The node that `id` picks from, through any number of views, and the fewest elements on the way.
    fn picked(&self, mut id: NodeId) -> (NodeId, i64) {
        let mut count = typical(&self[id].ty.count());
        while self.picks(id) {
            id = self[id].operands[0];
            count = count.min(typical(&self[id].ty.count()));
        }
        (id, count)
    }

    pub(super) fn decoding(&self, operand: NodeId) -> Option<Decoding> {
        let converts_floats = |id| {
            matches!(self[id].kind, Kind::Elementwise(Op::Convert(_)))
                && self[self[id].operands[0]].ty.element.bits() > 8
        };
        let (mut nodes, mut top) = (Vec::new(), operand);
        while self.picks(top) || converts_floats(top) {
            nodes.push((top, Decodes::Element));
            top = self[top].operands[0];
        }
        let count = typical(&self[top].ty.count()).max(1);

        let (mut pending, mut stored) = (BTreeSet::from([top]), BTreeMap::<NodeId, i64>::new());
        while let Some(id) = pending.pop_last() {
            let (node, (source, picked)) = (&self[id], self.picked(id));
            let is_shared = picked * MIN_BLOCK <= count;
            nodes.push((id, if is_shared { Decodes::Block } else { Decodes::Element }));
            if self.derives(source) {
                pending.extend(&node.operands[..if self.picks(id) { 1 } else { node.operands.len() }]);
            } else if !self[source].is_immediate() {
                let elements = stored.entry(source).or_default();
                *elements = (*elements + picked).min(typical(&self[source].ty.count()));
            }
            if nodes.len() > MAX_NODES || (!is_shared && self.derives(id) && !node.is_cheap()) {
                return None;
            }
        }
        let bits = |(id, elements): (&NodeId, &i64)| elements * i64::from(self[*id].ty.element.bits());
        let (largest, all) = (stored.iter().max_by_key(|it| bits(*it))?, stored.iter().map(bits).sum::<i64>());
        let ty = &self[*largest.0].ty;
        let is_coded = ty.element.is_integer() || ty.element.is_float() && ty.element.bits() <= 8;
        if !is_coded || !STORED_BITS.contains(&(all / count)) {
            return None;
        }
        nodes.retain(|(id, _)| self.derives(*id) || self.picks(*id));
        let length = ty.dims.last().map_or(1, typical);
        let row = [count / (largest.1 / length).max(1), length * i64::from(ty.element.bits()) / 8].map(|it| it.max(1));
        Some(Decoding { nodes, codes: Codes { bits: 1 << (bits(largest) / count).max(1).ilog2(), row } })
    }
}

impl Importer<'_> {
    /// Has fusion compute a decoding inside its user, or else all in one kernel.
    pub(super) fn fuse_decoding(&mut self, Decoding { nodes, .. }: &Decoding, in_user: bool) {
        let is_arithmetic = |(id, _): &(NodeId, _)| match self.graph[*id].kind {
            Kind::Elementwise(Op::Convert(to)) => to.bits() < self.element(self.graph[*id].operands[0]).bits(),
            _ => !self.graph.picks(*id),
        };
        let first = if in_user { 0 } else { nodes.iter().position(is_arithmetic).map_or(nodes.len(), |top| top + 1) };
        for &(id, decodes) in &nodes[first..] {
            self.graph.nodes[id.0].decodes = Some(decodes);
        }
    }

    /// A decoding of 16-bit floats in `f32`, without the rounding after its offsets and scales.
    pub(super) fn unrounded(&mut self, id: NodeId) -> NodeId {
        self.unrounded_within(id, MAX_UNROUNDED, false)
    }

    fn unrounded_within(&mut self, id: NodeId, room: usize, is_summand: bool) -> NodeId {
        use BinaryOp::{Add, Multiply, Subtract};
        let node = &self.graph[id];
        // Two sums in a row may be there to round.
        let (kind, room, is_sum) = match &node.kind {
            _ if room == 0 => return self.convert(id, Element::F32),
            Kind::Reshape => (Kind::Reshape, room, is_summand),
            Kind::Strided(strides) => (Kind::Strided(strides.clone()), room, is_summand),
            &Kind::Elementwise(Op::Binary(op @ (Add | Subtract | Multiply))) if op == Multiply || !is_summand => {
                (Kind::Elementwise(Op::Binary(op)), room - 1, op != Multiply)
            }
            _ => return self.convert(id, Element::F32),
        };
        let (operands, ty) = (node.operands.clone(), node.ty.with_element(Element::F32));
        let operands: Vec<_> = operands.into_iter().map(|it| self.unrounded_within(it, room, is_sum)).collect();
        self.add(kind, operands, ty)
    }
}
