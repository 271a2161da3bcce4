//! The planner's input and output.

use std::fmt::Display;
use std::ops::Range;

use crate::{Error, NodeName, Result};

/// A piece of memory that is needed for a range of steps. `S` is the type of its size in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Buffer<S = usize> {
    /// The steps at which it is live. The end is excluded, so a buffer last read at step 7 ends at 8.
    /// With an empty range it is never live, and takes no memory.
    pub lifetime: Range<usize>,
    /// Its size in bytes.
    pub size: S,
    /// Its offset is a multiple of this, which need not be a power of two.
    pub alignment: usize,
    /// The offset it must get, if any.
    pub fixed_offset: Option<usize>,
    /// The node whose memory it shares, and how many bytes after that node's start it begins.
    pub alias: Option<(usize, usize)>,
    /// Its name in errors and pictures.
    pub name: Option<String>,
}

impl<S> Buffer<S> {
    /// A buffer that may go anywhere.
    pub fn new(lifetime: Range<usize>, size: S) -> Self {
        Self { lifetime, size, alignment: 1, fixed_offset: None, alias: None, name: None }
    }

    /// Names the buffer in errors and pictures.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Asks for an offset that is a multiple of `alignment`.
    pub fn aligned(self, alignment: usize) -> Self {
        Self { alignment, ..self }
    }

    /// Pins the buffer to `offset`.
    pub fn fixed_at(self, offset: usize) -> Self {
        Self { fixed_offset: Some(offset), ..self }
    }

    /// Puts the buffer `displacement` bytes after the start of `node`'s: a view, or an update in place.
    ///
    /// Buffers joined by aliases form one block, which is reserved whole from the first step at which one of
    /// them is live to the last.
    pub fn alias_of(self, node: usize, displacement: usize) -> Self {
        Self { alias: Some((node, displacement)), ..self }
    }
}

/// Numbered nodes, each of which owns a [`Buffer`] in the arena or nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem<S = usize> {
    pub(crate) nodes: Vec<Option<Buffer<S>>>,
    pub(crate) boundary: Option<usize>,
}

impl<S> Problem<S> {
    /// A problem with no nodes.
    pub fn new() -> Self {
        Self { nodes: Vec::new(), boundary: None }
    }

    /// Adds a node, which owns no arena memory if given `None`, and returns its index.
    pub fn push(&mut self, buffer: impl Into<Option<Buffer<S>>>) -> usize {
        self.nodes.push(buffer.into());
        self.nodes.len() - 1
    }

    /// Forbids buffers to cross a multiple of `boundary`, for an arena made of several allocations or bindings.
    ///
    /// A larger buffer starts on such a multiple. Buffers joined by aliases count as one. Every alignment must
    /// divide the boundary.
    pub fn with_boundary(self, boundary: usize) -> Self {
        Self { boundary: Some(boundary), ..self }
    }

    /// The nodes in order.
    pub fn nodes(&self) -> &[Option<Buffer<S>>] {
        &self.nodes
    }

    /// The boundary that no buffer may cross.
    pub fn boundary(&self) -> Option<usize> {
        self.boundary
    }

    /// The same problem with every size replaced by its value.
    pub fn evaluate<E: Display>(&self, mut size_of: impl FnMut(&S) -> Result<usize, E>) -> Result<Problem> {
        let mut nodes = vec![None; self.nodes.len()];
        for (node, buffer) in self.buffers() {
            let Buffer { lifetime, size, alignment, fixed_offset, alias, name } = buffer;
            nodes[node] = Some(Buffer {
                lifetime: lifetime.clone(),
                size: size_of(size).map_err(|reason| self.error(node, reason))?,
                alignment: *alignment,
                fixed_offset: *fixed_offset,
                alias: *alias,
                name: name.clone(),
            });
        }
        Ok(Problem { nodes, boundary: self.boundary })
    }

    pub(crate) fn buffers(&self) -> impl Iterator<Item = (usize, &Buffer<S>)> {
        self.nodes.iter().enumerate().filter_map(|(node, buffer)| Some((node, buffer.as_ref()?)))
    }

    pub(crate) fn buffer(&self, node: usize) -> Option<&Buffer<S>> {
        self.nodes.get(node)?.as_ref()
    }

    pub(crate) fn name(&self, node: usize) -> NodeName {
        NodeName { index: node, name: self.buffer(node).and_then(|buffer| buffer.name.clone()) }
    }

    pub(crate) fn error(&self, node: usize, reason: impl Display) -> Error {
        Error::Buffer { node: self.name(node), reason: reason.to_string() }
    }
}

impl<S> Default for Problem<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> FromIterator<Option<Buffer<S>>> for Problem<S> {
    fn from_iter<I: IntoIterator<Item = Option<Buffer<S>>>>(nodes: I) -> Self {
        Self { nodes: nodes.into_iter().collect(), boundary: None }
    }
}

impl<S> FromIterator<Buffer<S>> for Problem<S> {
    fn from_iter<I: IntoIterator<Item = Buffer<S>>>(buffers: I) -> Self {
        buffers.into_iter().map(Some).collect()
    }
}

/// A plan: where each node's buffer lies in the arena.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceResolvedMemSchema {
    /// Each node's offset in bytes, or `None` if it owns no arena memory.
    pub offsets_by_node: Vec<Option<usize>>,
    /// The size of the arena in bytes.
    pub memory_size: usize,
}
