//! How an axis is shared among the invocations of a workgroup.

use std::fmt;

use vulkhlo_core::Dim;

use super::{Context, Index, Reach, Stored};
use crate::shader::{VECTOR_BYTES, Val};

/// The neighbours that one invocation loads or stores at once, unless its kernel asks for more.
pub const VECTOR_WIDTH: u32 = 4;

/// One position along an axis for each invocation.
#[derive(Clone)]
pub struct Cursor<'k> {
    pub index: Index,
    /// Whether the position is one of its own, and not past the end.
    pub valid: Val<'k>,
    pub reach: Reach,
}

impl<'k> Cursor<'k> {
    pub fn inside(cx: &Context<'k>, index: Index) -> Self {
        Self { index, valid: cx.k.bool(true), reach: Reach::Inside }
    }

    /// The elements of vector `number` along an axis, which may be past its end. `width` is a power of two.
    ///
    /// As many as the extent allows are tested as one, so that they are still known to be aligned neighbours.
    pub fn vector(cx: &Context<'k>, number: &Index, width: u32, extent: &Dim) -> Vec<Self> {
        let mut halves = std::iter::successors(Some(width), |&width| (width > 1).then_some(width / 2));
        let (together, count) = (halves.find_map(|width| Some((width, extent.exact_div(&width.into())?))))
            .unwrap_or_else(|| (1, extent.clone()));
        let piece = |piece: u32| {
            let index = (number * (width / together)).plus(piece);
            let first = if cx.indices.is_below(&index, &count) {
                Self::inside(cx, index)
            } else {
                let valid = cx.indices.below(&index, &count);
                Self { index: cx.indices.bounded(index, &count), valid, reach: Reach::Unknown }
            };
            (0..together).map(move |it| first.at((&first.index * together).plus(it)))
        };
        (0..width / together).flat_map(piece).collect()
    }

    /// The same invocations, with their positions put another way.
    pub fn at(&self, index: Index) -> Self {
        Self { index, valid: self.valid, reach: self.reach }
    }

    /// Only the invocations for which `condition` holds too.
    pub fn only(self, condition: Val<'k>) -> Self {
        Self { valid: self.valid & condition, ..self }
    }
}

/// How many of the places, from the first on, are neighbours that are valid together, down to a power of two.
pub(super) fn neighbours_in(places: &[Cursor]) -> u32 {
    let follows = |(it, at): &(u32, &Cursor)| at.valid == places[0].valid && at.index == places[0].index.plus(*it);
    1 << (0..VECTOR_BYTES).zip(places).take_while(follows).count().max(1).ilog2()
}

/// Stores each value at its offset, aligned neighbours as one.
pub fn store<'k>(cx: &Context<'k>, stored: &Stored, places: &[Cursor<'k>], values: &[Val<'k>]) {
    let (k, slot, mut done) = (cx.k, cx.slot(stored), 0);
    while let Some(first) = places.get(done) {
        let offset = cx.indices.expand(&first.index);
        let mut widths = (1..=if k.loads_lanes() { 0 } else { neighbours_in(&places[done..]).ilog2() })
            .rev()
            .map(|power| 1 << power);
        let aligned =
            |width| offset.vector_of(width).filter(|(_, within)| *within == 0).map(|(number, _)| (width, number));
        let (width, number) = widths.find_map(aligned).unwrap_or_else(|| (1, offset.clone()));
        let values = &values[done..][..width as usize];
        k.when(first.valid, || k.store_vector(slot, cx.indices.within(&number, &stored.ty.count()), values));
        done += values.len();
    }
}

/// An axis that is walked in steps.
#[derive(Clone, Debug, PartialEq)]
pub struct Walk {
    pub extent: Dim,
    /// The invocations side by side.
    pub width: u32,
    /// The elements of one invocation in a step: a multiple of `vector`.
    pub unroll: u32,
    /// How many of those are neighbours. It divides the extent.
    pub vector: u32,
}

impl Walk {
    /// Steps of at most `max_unroll` elements, and of fewer where that leaves no remainder.
    pub fn new(extent: &Dim, width: u32, max_unroll: u32, vector: u32) -> Self {
        let most = max_unroll / vector;
        let vectors = extent.ceil_div(width * vector).as_constant().map_or(most, |count| even_step(count, most));
        Self { extent: extent.clone(), width, unroll: vectors.max(1) * vector, vector }
    }

    pub fn steps(&self) -> Dim {
        self.extent.ceil_div(self.width * self.unroll)
    }

    /// Where each invocation's element `number` is within its step.
    pub fn within_step(&self, cx: &Context, number: u32) -> Index {
        (&cx.indices.invocation() * self.vector)
            .plus(number / self.vector * self.vector * self.width + number % self.vector)
    }

    /// The elements of one step. Those past the end repeat the last, so that their loads are harmless.
    pub fn step<'k>(&self, cx: &Context<'k>, step: &Index) -> Vec<Cursor<'k>> {
        let (k, indices) = (cx.k, &cx.indices);
        let (vectors, per_step) = (self.extent.floor_div(self.vector), self.unroll / self.vector);
        let (rounds, is_whole) = (vectors.ceil_div(self.width), vectors.exact_div(&self.width.into()).is_some());
        let invocation = if self.width == 1 { Index::default() } else { indices.invocation() };
        let first = |offset: u32| {
            let mut round = (step * per_step).plus(offset);
            let wanted = &round * self.width + &invocation;
            if indices.is_below(&wanted, &vectors) {
                return Cursor::inside(cx, wanted);
            }
            if offset > 0 && !indices.is_below(&round, &rounds) {
                round = indices.uniform(indices.value(&round).min(k.dim(&(&rounds - 1))), rounds.clone());
            }
            let index = indices.bounded(&round * self.width + &invocation, &vectors);
            let reach = if is_whole { Reach::Inside } else { Reach::Tail };
            Cursor { index, valid: indices.below(&wanted, &vectors), reach }
        };
        let vector =
            |first: Cursor<'k>| (0..self.vector).map(move |it| first.at((&first.index * self.vector).plus(it)));
        (0..per_step).map(first).flat_map(vector).collect()
    }

    /// Runs `body` on every step.
    pub fn each<'k>(&self, cx: &Context<'k>, body: impl FnOnce(Vec<Cursor<'k>>)) {
        for_each(cx, &self.steps(), |step| body(self.step(cx, &step)));
    }
}

impl fmt::Display for Walk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { extent, width, unroll, vector } = self;
        write!(f, "{extent} by {width} x {unroll}")?;
        if *vector > 1 { write!(f, " in vectors of {vector}") } else { Ok(()) }
    }
}

/// A loop from 0 to `count`, the same for the whole workgroup.
pub fn for_each<'k>(cx: &Context<'k>, count: &Dim, body: impl FnOnce(Index)) {
    match count.as_constant() {
        Some(0) => {}
        Some(1) => body(Index::default()),
        _ => cx.k.for_range(0, cx.k.dim(count), 1, |it| body(cx.indices.uniform(it, count.clone()))),
    }
}

/// The step, up to `most`, that covers `count` with the least cost, where a step costs one more than its size.
fn even_step(count: i64, most: u32) -> u32 {
    let cost = |step: &u32| {
        (count.unsigned_abs().div_ceil(u64::from(*step)) * u64::from(2 * step + 1), count % i64::from(*step))
    };
    (1..=most.max(1)).rev().min_by_key(cost).unwrap_or(1)
}
