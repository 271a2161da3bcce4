//! The steps of an unrolled loop differ only in a few offsets and scalars. With those as push constants, they share
//! their kernels.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use vulkhlo_core::ir::Element;

use super::Group;
use crate::graph::{Graph, Kind, NodeId};

/// Fewer groups keep their constants, which compilers fold.
const MIN_MEMBERS: usize = 8;
/// The push constants that a kernel may spend on this.
const MAX_PUSHED: usize = 6;

/// A constant that a kernel takes as a push constant: a scalar, or a view's offset along one axis of its operand.
#[derive(Clone, Copy, Debug)]
pub struct Pushed {
    pub node: NodeId,
    pub axis: usize,
    /// The offset or the scalar's low word is `word * unit`.
    pub word: u32,
    /// What all the family's offsets are multiples of, so that loads stay as aligned as they were. 1 for a scalar.
    pub unit: u32,
    /// No word in the family is greater.
    pub greatest: u32,
}

/// Sets `pushed` in the groups that have enough others like them.
pub fn mark(graph: &Graph, groups: &mut [Group]) {
    if groups.len() < MIN_MEMBERS {
        return;
    }
    let mut families = HashMap::<_, Vec<_>>::new();
    for (index, group) in groups.iter().enumerate() {
        if let Some((shape, constants)) = describe(graph, group) {
            families.entry((shape, constants.len())).or_default().push((index, constants));
        }
    }
    for ((_, count), family) in families.into_iter().filter(|(_, family)| family.len() >= MIN_MEMBERS) {
        let words = |position: usize| family.iter().map(move |(_, constants)| constants[position].word);
        let varying: Vec<_> = (0..count).filter(|&position| words(position).min() != words(position).max()).collect();
        let variants: HashSet<Vec<u32>> = family.iter().map(|(_, it)| it.iter().map(|it| it.word).collect()).collect();
        if varying.len() > MAX_PUSHED || variants.len() < MIN_MEMBERS {
            continue;
        }
        for position in varying {
            let is_offset = family.iter().all(|(_, it)| matches!(graph[it[position].node].kind, Kind::Strided(_)));
            let unit =
                if is_offset { 1 << words(position).fold(0, |bits, word| bits | word).trailing_zeros() } else { 1 };
            let greatest = words(position).max().unwrap_or(0) / unit;
            for (index, constants) in &family {
                let own = constants[position];
                groups[*index].pushed.push(Pushed { word: own.word / unit, unit, greatest, ..own });
            }
        }
    }
}

/// A hash of what a group computes, without its constants, and those constants. Groups that are wrongly taken for
/// alike only fail to share. Symbolic sizes need the push constants for themselves.
fn describe(graph: &Graph, group: &Group) -> Option<(u64, Vec<Pushed>)> {
    let roots = group.roots();
    let inside: HashSet<_> =
        group.members.iter().flat_map(|it| &it.root.inlined).copied().chain(roots.clone()).collect();
    let (mut hasher, mut constants, mut seen) = (DefaultHasher::new(), Vec::new(), HashSet::new());
    let mut pending: Vec<_> = roots.collect();
    while let Some(id) = pending.pop() {
        let node = &graph[id];
        (node.ty.element, node.ty.constant_dims()?).hash(&mut hasher);
        if !(inside.contains(&id) || node.is_immediate()) || !seen.insert(id) {
            continue;
        }
        std::mem::discriminant(&node.kind).hash(&mut hasher);
        let mut note = |axis, word| constants.push(Pushed { node: id, axis, word, unit: 1, greatest: word });
        match &node.kind {
            Kind::Elementwise(op) => op.hash(&mut hasher),
            Kind::Constant(value) => match value.element() {
                Element::S32 | Element::U32 | Element::F32 => note(0, value.data::<u32>()[0]),
                Element::S64 | Element::U64 if value.data::<u32>()[1] == 0 => note(0, value.data::<u32>()[0]),
                _ => value.hash(&mut hasher),
            },
            Kind::Strided(strides) => {
                for (axis, stride) in strides.iter().enumerate() {
                    stride.steps.hash(&mut hasher);
                    let goes_forwards = stride.steps.iter().all(|(_, step)| !step.at_most(-1));
                    match stride.offset.as_constant().and_then(|offset| offset.try_into().ok()) {
                        Some(offset) if goes_forwards => note(axis, offset),
                        _ => stride.offset.hash(&mut hasher),
                    }
                }
            }
            _ => {}
        }
        pending.extend(&node.operands);
    }
    Some((hasher.finish(), constants))
}
