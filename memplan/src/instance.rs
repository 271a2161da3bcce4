//! The problem as the solvers see it: rectangles that can only move up and down.

use std::collections::BinaryHeap;
use std::ops::Range;

/// The largest arena. Offsets are computed with saturating arithmetic, and anything above this is an overflow.
pub(crate) const MAX_ARENA: usize = isize::MAX as usize;

/// A rectangle to place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Item {
    pub start: usize,
    pub end: usize,
    pub size: usize,
    pub alignment: usize,
    pub fixed: Option<usize>,
}

impl Item {
    pub fn span(&self) -> Range<usize> {
        self.start..self.end
    }

    /// The lowest offset from `floor` up that respects the item's alignment and the boundary.
    pub fn lowest_from(&self, floor: usize, boundary: Option<usize>) -> usize {
        lowest_from(floor, self.size, self.alignment, boundary)
    }
}

#[inline]
pub(crate) fn lowest_from(floor: usize, size: usize, alignment: usize, boundary: Option<usize>) -> usize {
    let offset = round_up(floor, alignment);
    match boundary {
        // An oversized buffer always reaches past the next boundary, so it stays only if it starts on one.
        Some(boundary) => Some(round_up(offset, boundary)).filter(|next| next - offset < size).unwrap_or(offset),
        None => offset,
    }
}

/// Rounds up to a multiple of `unit`. A result that would overflow is above [`MAX_ARENA`], and not below `value`.
#[inline]
pub(crate) fn round_up(value: usize, unit: usize) -> usize {
    if unit & (unit - 1) == 0 {
        value.saturating_add(value.wrapping_neg() & (unit - 1))
    } else {
        value.checked_next_multiple_of(unit).unwrap_or(usize::MAX)
    }
}

pub(crate) fn gcd(mut a: usize, mut b: usize) -> usize {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

/// Renumbers steps as *sections*, the largest sets of items that are live together, and returns their count.
/// Items overlap in sections exactly if they did in steps. No item's span may be empty.
pub(crate) fn compress_time(items: &mut [Item]) -> usize {
    let events = items.iter().enumerate().flat_map(|(id, item)| [(item.start, true, id), (item.end, false, id)]);
    let mut events: Vec<_> = events.collect();
    events.sort_unstable();
    let (mut sections, mut growing) = (0, false);
    for (_, starts, id) in events {
        if starts {
            items[id].start = sections;
        } else {
            sections += usize::from(growing);
            items[id].end = sections;
        }
        growing = starts;
    }
    sections
}

/// Items of positive size over sections `0..sections`, sorted, so that the order of the input does not matter.
#[derive(Clone, Debug)]
pub(crate) struct Instance {
    pub items: Vec<Item>,
    /// The label that each item was given with.
    pub labels: Vec<usize>,
    pub sections: usize,
    pub boundary: Option<usize>,
    /// Every offset is a multiple of this, so an item with another above it takes up a multiple of it too.
    pub grain: usize,
}

impl Instance {
    pub fn new(labelled: impl Iterator<Item = (Item, usize)>, boundary: Option<usize>) -> Self {
        let (mut items, labels): (Vec<_>, Vec<_>) = labelled.unzip();
        let sections = compress_time(&mut items);
        let mut labelled: Vec<_> = items.into_iter().zip(labels).collect();
        labelled.sort_unstable();
        let (items, labels): (Vec<_>, Vec<_>) = labelled.into_iter().unzip();
        let grain = items.iter().fold(0, |grain, item| gcd(grain, item.alignment)).max(1);
        Self { items, labels, sections, boundary, grain }
    }

    /// A number that divides the height of the best plan.
    pub fn quantum(&self) -> usize {
        let lengths = self.items.iter().flat_map(|item| [item.size, item.fixed.unwrap_or(0)]).chain(self.boundary);
        let quantum = lengths.fold(0, gcd).max(1);
        let keeps_multiples =
            |item: &Item| quantum.is_multiple_of(item.alignment) || item.alignment.is_multiple_of(quantum);
        if self.items.iter().all(keeps_multiples) { quantum } else { 1 }
    }

    /// The item's size with the padding after it that no other item can use.
    pub fn padded_size(&self, item: &Item) -> usize {
        round_up(item.size, self.grain)
    }

    /// The size of the arena that holds the items at `offsets`.
    pub fn height(&self, offsets: &[usize]) -> usize {
        self.items.iter().zip(offsets).map(|(item, offset)| offset.saturating_add(item.size)).max().unwrap_or(0)
    }

    /// For each section, the sum of its items' padded sizes and the largest padding among them.
    pub fn loads(&self) -> Vec<(usize, usize)> {
        let mut arrivals: Vec<&Item> = self.items.iter().collect();
        arrivals.sort_unstable_by_key(|item| item.start);
        let mut arrivals = arrivals.into_iter().peekable();
        let mut departing = vec![0u128; self.sections + 1];
        let mut paddings = BinaryHeap::new();
        let mut load = 0u128;
        let mut loads = Vec::with_capacity(self.sections);
        for section in 0..self.sections {
            load -= departing[section];
            while let Some(item) = arrivals.next_if(|item| item.start == section) {
                let padded = self.padded_size(item);
                load += padded as u128;
                departing[item.end] += padded as u128;
                if padded > item.size {
                    paddings.push((padded - item.size, item.end));
                }
            }
            while paddings.peek().is_some_and(|&(_, end)| end <= section) {
                paddings.pop();
            }
            let padding = paddings.peek().map_or(0, |&(padding, _)| padding);
            loads.push((usize::try_from(load).unwrap_or(usize::MAX), padding));
        }
        loads
    }

    /// No plan is lower than the fullest section, whose top item needs no padding, or than a fixed item's end.
    pub fn lower_bound(&self) -> usize {
        let fixed_ends = self.items.iter().filter_map(|item| Some(item.fixed?.saturating_add(item.size)));
        self.loads().into_iter().map(|(load, padding)| load - padding).chain(fixed_ends).max().unwrap_or(0)
    }
}
