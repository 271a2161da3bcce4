//! Validates a problem and joins its aliases into blocks, the units that the solvers place.

use crate::instance::{Instance, Item, MAX_ARENA, compress_time, gcd};
use crate::occupancy::Occupancy;
use crate::{Buffer, DeviceResolvedMemSchema, Error, Problem, Result};

/// Where a node lies within its block.
#[derive(Clone, Copy, Debug)]
struct Member {
    block: usize,
    displacement: usize,
    is_ever_live: bool,
}

/// What does not depend on a problem's sizes.
#[derive(Clone, Debug)]
pub(crate) struct Blocks {
    members: Vec<Option<Member>>,
    /// Each block's lifetime in sections, and its constraints. The sizes are zero.
    pub shapes: Vec<Item>,
    /// The node that an error about a block names.
    roots: Vec<usize>,
    pub sections: usize,
    pub boundary: Option<usize>,
    has_fixed: bool,
}

impl Blocks {
    pub fn new<S>(problem: &Problem<S>) -> Result<Self> {
        if problem.boundary == Some(0) {
            return Err(Error::ZeroBoundary);
        }
        let (members, roots) = follow_aliases(problem)?;
        let never_live = Item { start: usize::MAX, end: 0, size: 0, alignment: 1, fixed: None };
        let mut shapes = vec![never_live; roots.len()];
        for (node, (buffer, member)) in problem.nodes.iter().zip(&members).enumerate() {
            if let (Some(buffer), Some(member)) = (buffer, member) {
                join(&mut shapes[member.block], buffer, member.displacement, problem.boundary)
                    .map_err(|reason| problem.error(node, reason))?;
            }
        }
        // A block that is never live has no size, so any span does for it.
        for shape in shapes.iter_mut().filter(|shape| shape.end == 0) {
            (shape.start, shape.end) = (0, 1);
        }
        let sections = compress_time(&mut shapes);
        let has_fixed = shapes.iter().any(|shape| shape.fixed.is_some());
        Ok(Self { members, shapes, roots, sections, boundary: problem.boundary, has_fixed })
    }

    /// The size of each block, given that of each node that has a buffer.
    pub fn sizes(&self, size_of_node: impl Fn(usize) -> usize) -> Vec<usize> {
        let mut sizes = vec![0; self.shapes.len()];
        for (node, member) in self.members.iter().enumerate() {
            if let Some(Member { block, displacement, is_ever_live: true }) = *member {
                let size = size_of_node(node);
                if size > 0 {
                    sizes[block] = sizes[block].max(displacement.saturating_add(size));
                }
            }
        }
        sizes
    }

    /// The memory that fixed blocks take, if there are any. Fails if they overlap or cross the boundary.
    pub fn place_fixed<S>(&self, problem: &Problem<S>, sizes: &[usize]) -> Result<Option<Occupancy>> {
        if !self.has_fixed {
            return Ok(None);
        }
        let mut taken = Occupancy::new(self.sections, self.boundary);
        for (block, (shape, &size)) in self.shapes.iter().zip(sizes).enumerate() {
            let Some(offset) = shape.fixed.filter(|_| size > 0) else { continue };
            let item = Item { size, ..*shape };
            let refuse =
                |what: String| problem.error(self.roots[block], format!("at its fixed offset {offset} it {what}"));
            if item.lowest_from(offset, self.boundary) != offset {
                return Err(refuse("crosses a boundary".into()));
            }
            if taken.lowest_free(&item, offset, usize::MAX) != offset {
                let collides = |&other: &usize| {
                    let Item { start, end, fixed, .. } = self.shapes[other];
                    let meets =
                        |at: usize| at.max(offset) < at.saturating_add(sizes[other]).min(offset.saturating_add(size));
                    start < item.end && item.start < end && fixed.is_some_and(meets)
                };
                let other = (0..block).find(collides).unwrap_or(block);
                return Err(refuse(format!("overlaps {}, which is fixed too", problem.name(self.roots[other]))));
            }
            taken.insert(&item, offset..offset.saturating_add(size));
        }
        Ok(Some(taken))
    }

    /// The blocks of positive size, as a problem for the solvers.
    pub fn instance(&self, sizes: &[usize]) -> Instance {
        let items = self.shapes.iter().zip(sizes).map(|(shape, &size)| Item { size, ..*shape });
        Instance::new(items.zip(0..).filter(|(item, _)| item.size > 0), self.boundary)
    }

    /// An offset for each block that is right if the block is fixed or empty.
    pub fn default_offsets(&self) -> Vec<usize> {
        self.shapes.iter().map(|shape| shape.fixed.unwrap_or(0)).collect()
    }

    /// Turns the offsets of the items of [`Self::instance`] into those of all blocks.
    pub fn spread(&self, instance: &Instance, item_offsets: &[usize]) -> Vec<usize> {
        let mut offsets = self.default_offsets();
        for (&block, &offset) in instance.labels.iter().zip(item_offsets) {
            offsets[block] = offset;
        }
        offsets
    }

    /// The plan in which the blocks lie at `offsets`. Fails if the arena is too large to address.
    pub fn plan<S>(&self, problem: &Problem<S>, sizes: &[usize], offsets: &[usize]) -> Result<DeviceResolvedMemSchema> {
        let end = |block: usize| if sizes[block] > 0 { offsets[block].saturating_add(sizes[block]) } else { 0 };
        let memory_size = (0..sizes.len()).map(end).max().unwrap_or(0);
        if memory_size > MAX_ARENA {
            let overflowing = (0..sizes.len()).filter(|&block| end(block) > MAX_ARENA);
            let block = overflowing.min_by_key(|&block| std::cmp::Reverse(sizes[block])).unwrap_or(0);
            let reason = format!("with its {} bytes the arena overflows the limit of {MAX_ARENA} bytes", sizes[block]);
            return Err(problem.error(self.roots[block], reason));
        }
        let offset = |member: &Option<Member>| member.map(|member| offsets[member.block] + member.displacement);
        Ok(DeviceResolvedMemSchema { offsets_by_node: self.members.iter().map(offset).collect(), memory_size })
    }
}

/// Finds each node's block, and each block's root: the one member that is not an alias.
fn follow_aliases<S>(problem: &Problem<S>) -> Result<(Vec<Option<Member>>, Vec<usize>)> {
    let mut members = vec![None; problem.nodes.len()];
    let mut roots = Vec::new();
    for (node, buffer) in problem.buffers().filter(|(_, buffer)| buffer.alias.is_none()) {
        members[node] = Some(Member { block: roots.len(), displacement: 0, is_ever_live: !buffer.lifetime.is_empty() });
        roots.push(node);
    }
    let mut chain = Vec::new();
    for (first, _) in problem.buffers() {
        let mut node = first;
        let mut target = loop {
            if let Some(&Some(member)) = members.get(node) {
                break member;
            }
            let Some(Buffer { alias: Some((next, displacement)), lifetime, .. }) = problem.buffer(node) else {
                return Err(problem.error(first, format!("it is an alias of node {node}, which has no buffer")));
            };
            if chain.len() == members.len() {
                return Err(problem.error(node, "it is an alias of itself, directly or through others"));
            }
            chain.push((node, *displacement, !lifetime.is_empty()));
            node = *next;
        };
        while let Some((node, displacement, is_ever_live)) = chain.pop() {
            let displacement = target.displacement.saturating_add(displacement);
            if displacement > MAX_ARENA {
                return Err(problem.error(node, "its displacement as an alias overflows"));
            }
            target = Member { block: target.block, displacement, is_ever_live };
            members[node] = Some(target);
        }
    }
    Ok((members, roots))
}

/// Adds the lifetime and constraints of one buffer to those of its block.
fn join<S>(block: &mut Item, buffer: &Buffer<S>, displacement: usize, boundary: Option<usize>) -> Result<(), String> {
    let (start, end, alignment) = (buffer.lifetime.start, buffer.lifetime.end, buffer.alignment);
    if end < start {
        return Err(format!("its lifetime is reversed: it starts at step {start} and ends at step {end}"));
    }
    if start < end {
        (block.start, block.end) = (block.start.min(start), block.end.max(end));
    }

    if alignment == 0 {
        return Err("its alignment is 0; use 1 for any offset".into());
    }
    if let Some(boundary) = boundary.filter(|boundary| !boundary.is_multiple_of(alignment)) {
        return Err(format!("its alignment {alignment} does not divide the boundary {boundary}"));
    }
    if !displacement.is_multiple_of(alignment) {
        return Err(format!(
            "its displacement {displacement} as an alias is not a multiple of its alignment {alignment}"
        ));
    }
    block.alignment = (block.alignment / gcd(block.alignment, alignment)).saturating_mul(alignment);
    if block.alignment > MAX_ARENA {
        return Err(format!("its alignment {alignment} overflows"));
    }

    if let Some(offset) = buffer.fixed_offset {
        if offset > MAX_ARENA {
            return Err(format!("its fixed offset {offset} overflows the limit of {MAX_ARENA} bytes"));
        }
        match offset.checked_sub(displacement) {
            Some(start) if block.fixed.is_none_or(|known| known == start) => block.fixed = Some(start),
            _ => return Err(format!("its fixed offset {offset} contradicts its aliases")),
        }
    }
    match block.fixed {
        Some(offset) if !offset.is_multiple_of(block.alignment) => {
            Err(format!("the fixed offset {offset} is not a multiple of the alignment {}", block.alignment))
        }
        _ => Ok(()),
    }
}
