//! The schedule of a sweep over attention's scores, and the layout of its shared memory.

use std::fmt;

use vulkhlo_core::Dim;

use super::{Map, SharedTile, Tiled};
use crate::codegen::VECTOR_WIDTH;

/// All of its matmuls have one size of workgroup, and vectors of 16 bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    /// The rows of a workgroup, and the keys of an iteration.
    pub tile: [u32; 2],
    /// The matmul of each source of scores.
    pub scores: Vec<Tiled>,
    /// That of the weights and the values, whose K tile is the keys'.
    pub output: Option<Tiled>,
    /// Whether scores and weights stay in fragments. Each subgroup then has whole rows, and a source is one K tile.
    pub in_registers: bool,
    /// How many workgroups share the keys of a row, if several do, and the walk that joins their results.
    pub split: Option<(Dim, Map)>,
}

impl Attention {
    pub fn workgroup_size(&self) -> u32 {
        self.scores[0].workgroup_size()
    }

    pub fn splits(&self) -> Dim {
        self.split.as_ref().map_or(Dim::ONE, |(splits, _)| splits.clone())
    }

    /// How many invocations share a row of weights.
    pub fn parts(&self) -> u32 {
        self.workgroup_size() / self.tile[0]
    }

    /// The weights of one invocation in an iteration.
    pub fn own_keys(&self) -> u32 {
        self.tile[1] / self.parts()
    }

    /// One source's scores. They lie over the K tiles, source after source.
    pub fn scores_tile(&self) -> SharedTile {
        SharedTile { k_major: false, lines: self.tile[0], width: self.tile[1] / VECTOR_WIDTH, pad_every: Some(1) }
    }

    /// A factor for each row, repeated to the width of an accumulator fragment.
    pub fn factors(&self) -> SharedTile {
        match if self.in_registers { self.scores[0].shape() } else { self.output.and_then(|output| output.shape()) } {
            Some(shape) => SharedTile { width: shape.n / VECTOR_WIDTH, ..self.scores_tile() },
            None => SharedTile { width: 1, pad_every: None, ..self.scores_tile() },
        }
    }

    /// With scores in registers: where a source's keys are. The values follow those of the last.
    pub fn keys_start(&self, source: usize) -> u32 {
        self.scores.iter().chain(&self.output).take(source).map(|tiled| tiled.shared_tile(1).size()).sum()
    }

    /// The factors come after all else.
    pub fn factors_start(&self) -> u32 {
        if self.in_registers {
            // The queries, the rows' maxima and totals, and the results each lie over the keys in their turn.
            let queries = self.scores.iter().map(|tiled| tiled.shared_tile(0).size());
            let others = queries.chain([2 * self.factors().size()]).chain(self.output.iter().map(Tiled::outgoing_size));
            return others.fold(self.keys_start(usize::MAX), u32::max);
        }
        let scores = self.scores.len() as u32 * self.scores_tile().size();
        self.scores.iter().chain(&self.output).map(Tiled::shared_size).fold(scores, u32::max)
    }

    /// The vectors of the shared array.
    pub fn shared_size(&self) -> u32 {
        self.factors_start() + self.factors().size()
    }
}

impl fmt::Display for Attention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tile: [rows, keys], scores, output, in_registers, split } = self;
        write!(f, "{rows} rows by {keys} keys{}", if *in_registers { " in registers" } else { "" })?;
        scores.iter().try_for_each(|tiled| write!(f, "; scores {tiled}"))?;
        output.iter().try_for_each(|tiled| write!(f, "; values {tiled}"))?;
        split.iter().try_for_each(|(splits, join)| write!(f, "; keys split {splits} (joined {join})"))
    }
}
