//! A tile of a GPU's matmul. A workgroup copies a K tile of each operand into shared memory, reading in the order of
//! the operand's own memory, and multiplies one pair of tiles while the next is in flight.
//!
//! Pairs are for the rows, then the columns.

mod matrices;
mod scalar;

use std::ops::Range;

use vulkhlo_core::Dim;
use vulkhlo_core::ir::Element;

pub use self::matrices::Fragments;
pub use self::scalar::{each_row, multiply_add};
use crate::codegen::{Context, Cursor, Fused, Index, Stored, VECTOR_WIDTH, Values, for_each};
use crate::graph::{NodeId, select};
use crate::schedule::{Arithmetic, SharedTile, Tiled};
use crate::shader::{Array, Ty, VECTOR_BYTES, Val, math};

/// The words that shared memory serves at once, if they are in different banks.
const BANKS: u32 = 32;

/// One workgroup's tile of a result.
pub struct Tile<'a, 'k> {
    pub cx: &'a Context<'k>,
    pub fused: &'a Fused<'a>,
    pub schedule: &'a Tiled,
    /// The stages, each with the K tile of the rows and then that of the columns.
    pub shared: Array<'k>,
    /// Where each side's K tile is in a stage.
    pub starts: [u32; 2],
    /// The accumulators' type.
    pub element: Element,
    /// Each side's `[batch, free, K]`.
    pub operands: [NodeId; 2],
    pub batch: Index,
    /// Which tile it is, along each side.
    pub number: [Index; 2],
}

/// What takes the sums of a row of the tile, at one vector along it.
pub type Sink<'a, 'k> = &'a dyn Fn(&Index, &Index, &[Val<'k>]);

/// The sums of a tile, spread over the workgroup.
pub trait Accumulators<'k> {
    /// Adds the product of one part of a stage's K tiles. A part is as long as the schedule unrolls.
    fn multiply(&self, stage: &Index, part: &Index);

    /// Multiplies each row by its factor. The row's line of `layout` holds that in every word.
    fn scale(&self, start: u32, layout: SharedTile);

    /// Writes the sums into the shared array, row by row.
    fn spill(&self, start: u32, layout: SharedTile);

    /// Hands over the sums, in vectors of this width where it has a choice. It may overwrite the K tiles.
    fn drain(&self, width: u32, sink: Sink<'_, 'k>);
}

/// What one invocation copies at a time: one vector of each of a few neighbouring lines.
struct Piece<'k> {
    side: usize,
    lines: u32,
    /// Its first line, over `lines`.
    group: Index,
    vector: Index,
    /// Whether it is this invocation's, where there are more invocations than pieces.
    is_own: Val<'k>,
}

/// Where a vector is in its tile.
pub fn offset(cx: &Context, layout: SharedTile, line: &Index, vector: &Index) -> Index {
    let padding = layout.pad_every.map(|lines| cx.indices.divide(line, &lines.into()).0);
    line * layout.width + &padding.unwrap_or_default() + vector
}

/// An element of an operand `[batch, free, K]`. Past the end of an axis it is anything.
pub fn element<'k>(values: &Values<'_, 'k>, operand: NodeId, batch: &Index, [free, k]: [&Cursor<'k>; 2]) -> Val<'k> {
    values.at(operand, vec![batch.clone(), free.index.clone(), k.index.clone()], free.reach.max(k.reach))
}

/// The word of four integers that fit a byte each. Bytes that were loaded as one word never leave it.
pub fn bytes<'k>(values: &[Val<'k>]) -> Val<'k> {
    let k = values[0].builder();
    let byte =
        |&value: &Val<'k>| math::to_bits(k, if value.ty().is_signed() { Element::S8 } else { Element::U8 }, value);
    k.pack(8, &values.iter().map(byte).collect::<Vec<_>>())[0]
}

/// The element of a result with these sizes, given which of its axes a batch, a row and a column count through.
pub fn place<'k>(
    cx: &Context<'k>,
    dims: &[Dim],
    axes: [&[usize]; 3],
    batch: &Index,
    [m, n]: [&Cursor<'k>; 2],
) -> Cursor<'k> {
    let mut place = vec![Index::default(); dims.len()];
    for (axes, index) in axes.into_iter().zip([batch, &m.index, &n.index]) {
        for (&axis, along) in axes.iter().zip(cx.indices.unflatten(index, &select(dims, axes))) {
            place[axis] = along;
        }
    }
    Cursor { index: cx.indices.flatten(&place, dims), valid: m.valid & n.valid, reach: m.reach.max(n.reach) }
}

/// The first and the end of one split's share of some steps.
pub fn share<'k>(cx: &Context<'k>, split: &Index, splits: &Dim, steps: &Dim) -> (Val<'k>, Val<'k>) {
    let share = steps.ceil_div(splits.maximum(1));
    let (first, is_even) = (cx.indices.value(split) * cx.k.dim(&share), &share * splits == *steps);
    (first, if is_even { first + cx.k.dim(&share) } else { (first + cx.k.dim(&share)).min(cx.k.dim(steps)) })
}

/// How many elements make one wide store.
pub fn store_width(target: Option<&Stored>) -> u32 {
    (VECTOR_BYTES / target.map_or(4, |stored| stored.ty.element.bytes() as u32)).clamp(VECTOR_WIDTH, 2 * VECTOR_WIDTH)
}

impl<'k> Tile<'_, 'k> {
    /// Sums that start as zero here.
    pub fn accumulators(&self) -> Box<dyn Accumulators<'k> + '_> {
        match Fragments::new(self) {
            Some(fragments) => Box::new(fragments),
            None => Box::new(scalar::Registers::new(self)),
        }
    }

    fn extent(&self, side: usize, axis: usize) -> &Dim {
        &self.fused.graph[self.operands[side]].dims()[axis]
    }

    /// How many K tiles there are.
    pub fn k_tiles(&self) -> Dim {
        self.extent(1, 2).ceil_div(self.schedule.k_tile * self.schedule.k_packed())
    }

    /// Adds the products of the K tiles from `first` to `end`. No invocation may still be reading the stages.
    pub fn sum(&self, sums: &dyn Accumulators<'k>, first: Val<'k>, end: Val<'k>) {
        let (k, indices, stages) = (self.cx.k, &self.cx.indices, self.schedule.stages);
        let stage = |tile: Val<'k>| indices.uniform(tile % stages, stages.into());
        let fetch = |tile| self.fetch(0..2, &indices.uniform(tile, self.k_tiles()));
        let stash = |tile, vectors| {
            self.stash(0..2, &stage(tile), vectors);
            k.shared_barrier();
        };
        k.when(first.lt(end), || {
            stash(first, fetch(first));
            k.for_range(first + 1, end, 1, |next| {
                let vectors = k.prefetch(|| fetch(next), || self.multiply(sums, &stage(next - 1)));
                if stages == 1 {
                    k.shared_barrier();
                }
                stash(next, vectors);
            });
            self.multiply(sums, &stage(end - 1));
        });
    }

    /// Adds the product of the K tiles in one stage.
    pub fn multiply(&self, sums: &dyn Accumulators<'k>, stage: &Index) {
        for_each(self.cx, &(self.schedule.k_tile / self.schedule.unroll).into(), |part| sums.multiply(stage, &part));
    }

    /// This invocation's vectors of some sides' K tiles.
    pub fn fetch(&self, sides: Range<usize>, tile: &Index) -> Vec<Val<'k>> {
        sides.flat_map(|side| self.pieces(side)).flat_map(|piece| self.fetch_piece(&piece, tile)).collect()
    }

    /// Writes what [`fetch`](Self::fetch) gave.
    pub fn stash(&self, sides: Range<usize>, stage: &Index, vectors: Vec<Val<'k>>) {
        let mut vectors = vectors.into_iter();
        for piece in sides.flat_map(|side| self.pieces(side)) {
            self.cx.k.when(piece.is_own, || {
                for (line, vector) in (0..piece.lines).zip(&mut vectors) {
                    let line = (&piece.group * piece.lines).plus(line);
                    self.shared.set(self.address(stage, piece.side, &line, &piece.vector), vector);
                }
            });
        }
    }

    /// The place in the shared array of a vector of one side's K tile.
    pub fn address(&self, stage: &Index, side: usize, line: &Index, vector: &Index) -> Val<'k> {
        let start = (stage * self.schedule.stage_size()).plus(self.starts[side]);
        self.cx.indices.value(&(start + &offset(self.cx, self.schedule.shared_tile(side), line, vector)))
    }

    /// This invocation's share of one side's K tile. Neighbouring invocations take the vectors of a line.
    fn pieces(&self, side: usize) -> Vec<Piece<'k>> {
        let (cx, size, layout) = (self.cx, self.schedule.workgroup_size(), self.schedule.shared_tile(side));
        // To transpose, an invocation loads a few neighbours, at least a word, from each of many rows of the operand.
        let lines = match layout.k_major != self.schedule.k_major[side] {
            true => (layout.lines * layout.width / size).clamp(32 / self.schedule.element_bits(), 4),
            false => 1,
        };
        let count = layout.lines / lines * layout.width;
        // Short lines that are written together must lie apart, or their padding makes them meet in a bank.
        let at_once = BANKS / self.schedule.vector_words();
        let together =
            if layout.pad_every == Some(1) && layout.lines >= at_once { at_once.div_ceil(layout.width) } else { 1 };
        let apart = if together > 1 { layout.width.div_ceil(lines) } else { 1 };
        let piece = |round: u32| {
            let (spare, number) = cx.indices.divide(&cx.indices.invocation().plus(round * size), &count.into());
            let blocks = count / (apart * together * layout.width);
            let [block, near, far, vector] = cx.unflatten(&number, [blocks, apart, together, layout.width]);
            let group = &(&block * together + &far) * apart + &near;
            Piece { side, lines, group, vector, is_own: cx.indices.value(&spare).equals(0) }
        };
        (0..count.div_ceil(size)).map(piece).collect()
    }

    /// The piece's vector for each of its lines. Elements past the end of K are zero.
    fn fetch_piece(&self, piece: &Piece<'k>, tile: &Index) -> Vec<Val<'k>> {
        let (cx, schedule, side) = (self.cx, self.schedule, piece.side);
        let (k_major, width) = (schedule.shared_tile(side).k_major, schedule.vector_width());
        let packed = schedule.k_packed();
        let along_k = |number: &Index, width| {
            Cursor::vector(cx, &(tile * (schedule.k_tile / width) + number), width * packed, self.extent(side, 2))
        };
        let (free, ks) = match k_major {
            true => (self.cursors(side, &piece.group, piece.lines), along_k(&piece.vector, width)),
            false => (self.cursors(side, &piece.vector, width), along_k(&piece.group, piece.lines)),
        };
        let neighbours = if schedule.k_major[side] { ks.len() } else { free.len() };
        let values = Values::new(cx, self.fused, &[]).in_vectors_of(neighbours as u32);
        let value = |free: &Cursor<'k>, k: &Cursor<'k>| element(&values, self.operands[side], &self.batch, [free, k]);
        let bits = |free: &Cursor<'k>, ks: &[Cursor<'k>]| match ks {
            [k] => k.valid.select(self.to_shared(value(free, k)), 0),
            _ => bytes(&ks.iter().map(|k| k.valid.select(value(free, k), 0)).collect::<Vec<_>>()),
        };
        let vector = |bits: Vec<_>| cx.k.compose(&cx.k.pack(schedule.element_bits(), &bits));
        let ks = ks.chunks(packed as usize);
        match k_major {
            true => free.iter().map(|free| vector(ks.clone().map(|ks| bits(free, ks)).collect())).collect(),
            false => ks.map(|ks| vector(free.iter().map(|free| bits(free, ks)).collect())).collect(),
        }
    }

    /// The bits that stand for an operand's element in shared memory.
    pub fn to_shared(&self, value: Val<'k>) -> Val<'k> {
        match self.schedule.arithmetic {
            Arithmetic::Matrices { shape, .. } => {
                math::to_bits(self.cx.k, shape.operand, value.cast(Ty::of(shape.operand)))
            }
            _ if self.element == Element::Pred => value.cast(Ty::U32),
            _ => value.bitcast(value.ty().unsigned()),
        }
    }

    /// The accumulators, or the operands' elements without matrices, in one vector of shared memory.
    pub fn read(&self, address: Val<'k>) -> Vec<Val<'k>> {
        let ty = Ty::of(self.element);
        let elements = self.cx.k.unpack(ty.bits().max(32), &self.shared.get(address).components());
        elements.into_iter().map(|bits| if ty == Ty::Bool { bits.cast(ty) } else { bits.bitcast(ty) }).collect()
    }

    /// Where the elements of one vector along a side of the tile are in the whole matmul.
    pub fn cursors(&self, side: usize, vector: &Index, width: u32) -> Vec<Cursor<'k>> {
        let number = &self.number[side] * (self.schedule.tile[side] / width) + vector;
        Cursor::vector(self.cx, &number, width, self.extent(side, 1))
    }
}
