//! The schedule of a GPU's matmul, and the layout of its shared memory. Pairs are for the rows, then the columns.

use std::fmt;

use vulkhlo_core::ir::Element;

use crate::shader::VECTOR_BYTES;
use crate::target::MatrixShape;

/// A workgroup computes one tile of the result, from K tiles of both operands that pass through shared memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiled {
    /// The operand of each side. Columns are neighbours in the result.
    pub operands: [usize; 2],
    /// Whether each side's neighbours in memory lie along K.
    pub k_major: [bool; 2],
    pub tile: [u32; 2],
    pub k_tile: u32,
    pub arithmetic: Arithmetic,
    /// The subgroups along each side, or without matrices the invocations.
    pub grid: [u32; 2],
    /// How many pairs of K tiles shared memory holds. With two, an iteration needs only one barrier.
    pub stages: u32,
    /// How much of a K tile is multiplied in straight code.
    pub unroll: u32,
    /// How many tiles, one below the other, run before the next column of tiles, so that they share it in the cache.
    pub band: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    /// Cooperative matrices, on subgroups of `lanes`.
    Matrices {
        shape: MatrixShape,
        lanes: u32,
        /// Whether both K tiles are K-major in shared memory, whatever the operands are.
        transposes: bool,
    },
    /// Multiply-adds of each invocation's own accumulators, which have this many bits.
    Scalar { bits: u32 },
    /// The same with integer dot products. An element of a K tile is a word of four `operand`s along K.
    Dots { operand: Element },
}

/// One side's K tile in shared memory, as lines of vectors.
#[derive(Clone, Copy)]
pub struct SharedTile {
    /// Whether a line runs along K.
    pub k_major: bool,
    pub lines: u32,
    /// The vectors in a line.
    pub width: u32,
    /// After how many lines a vector is left out, so that lines which are read together start in different banks.
    pub pad_every: Option<u32>,
}

impl SharedTile {
    /// Its vectors, with the padding.
    pub fn size(self) -> u32 {
        self.lines * self.width + self.pad_every.map_or(0, |lines| self.lines / lines)
    }
}

impl Tiled {
    pub fn has_matrices(&self) -> bool {
        self.shape().is_some()
    }

    pub fn shape(&self) -> Option<MatrixShape> {
        if let Arithmetic::Matrices { shape, .. } = self.arithmetic { Some(shape) } else { None }
    }

    pub fn workgroup_size(&self) -> u32 {
        let lanes = if let Arithmetic::Matrices { lanes, .. } = self.arithmetic { lanes } else { 1 };
        self.grid[0] * self.grid[1] * lanes
    }

    /// The size of an operand's element in shared memory.
    pub fn element_bits(&self) -> u32 {
        match self.arithmetic {
            Arithmetic::Matrices { shape, .. } => shape.operand.bits(),
            Arithmetic::Scalar { bits } => bits,
            Arithmetic::Dots { .. } => 32,
        }
    }

    /// How much of K one element of a K tile stands for.
    pub fn k_packed(&self) -> u32 {
        if let Arithmetic::Dots { .. } = self.arithmetic { 4 } else { 1 }
    }

    /// The words in a vector of shared memory. Each line of a fragment must be whole vectors.
    pub fn vector_words(&self) -> u32 {
        let Arithmetic::Matrices { shape, transposes, .. } = self.arithmetic else { return VECTOR_BYTES / 4 };
        let line = |side: usize| if self.k_major[side] || transposes { shape.k } else { [shape.m, shape.n][side] };
        (line(0).min(line(1)) * shape.operand.bits() / 32).min(shape.n).min(VECTOR_BYTES / 4)
    }

    /// An operand's elements in such a vector.
    pub fn vector_width(&self) -> u32 {
        32 * self.vector_words() / self.element_bits()
    }

    pub fn shared_tile(&self, side: usize) -> SharedTile {
        let (k_major, pad_every) = match self.arithmetic {
            Arithmetic::Matrices { transposes, .. } => (self.k_major[side] || transposes, Some(1)),
            // An invocation reads as many neighbouring lines as a vector has elements.
            Arithmetic::Scalar { .. } | Arithmetic::Dots { .. } => {
                (self.k_major[side], self.k_major[side].then(|| self.vector_width()))
            }
        };
        let (lines, length) = if k_major { (self.tile[side], self.k_tile) } else { (self.k_tile, self.tile[side]) };
        SharedTile { k_major, lines, width: length / self.vector_width(), pad_every }
    }

    /// Where each side's K tile is in a stage.
    pub fn starts(&self) -> [u32; 2] {
        [0, self.shared_tile(0).size()]
    }

    /// The vectors of one pair of K tiles.
    pub fn stage_size(&self) -> u32 {
        self.shared_tile(0).size() + self.shared_tile(1).size()
    }

    /// The accumulators on their way to the epilogue, over the K tiles: one row of each subgroup's fragments.
    pub fn outgoing(&self, shape: MatrixShape) -> SharedTile {
        SharedTile {
            k_major: false,
            lines: self.grid[0] * shape.m,
            width: self.tile[1] / self.vector_words(),
            pad_every: Some(1),
        }
    }

    pub fn outgoing_size(&self) -> u32 {
        self.shape().map_or(0, |shape| self.outgoing(shape).size())
    }

    /// The vectors of the whole shared array.
    pub fn shared_size(&self) -> u32 {
        self.outgoing_size().max(self.stages * self.stage_size())
    }
}

impl fmt::Display for Tiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operands, k_major, tile: [m, n], k_tile, arithmetic, grid: [down, across], stages, unroll, band } =
            self;
        match arithmetic {
            Arithmetic::Matrices { shape, lanes, transposes } => {
                let MatrixShape { m: rows, n: columns, k, operand, .. } = shape;
                write!(
                    f,
                    "tile {m}x{n}x{k_tile} on {rows}x{columns}x{k} {operand} matrices, {down}x{across} subgroups of {lanes}"
                )?;
                f.write_str(if *transposes { ", transposing" } else { "" })
            }
            Arithmetic::Dots { operand } => {
                write!(f, "tile {m}x{n}x{k_tile} on dots of four {operand}, {down}x{across} invocations")
            }
            Arithmetic::Scalar { bits } => {
                write!(f, "tile {m}x{n}x{k_tile} on {bits}-bit scalars, {down}x{across} invocations")
            }
        }?;
        let [rows, columns] = [0, 1].map(|side| {
            format!(
                "{} {}-major",
                ["A", "B"][operands[side]],
                if k_major[side] { "K" } else { ["M", "N"][operands[side]] }
            )
        });
        write!(f, ", {rows} by {columns}, {stages} stages, unrolled {unroll}, bands of {band}")
    }
}
