//! A stretch of time cut out of a large instance, small enough for the exact search.
//!
//! Two items that are live together and both touch the window are live together within it. So a plan for the window
//! is a valid start of a plan for everything, and if the window has no plan, nothing has.

use std::ops::Range;

use crate::first_fit::descending;
use crate::instance::{Instance, Item};

pub(crate) struct Window {
    /// The items that touch the window without spanning it, labelled by their place in the whole.
    pub inner: Instance,
    /// The items that span it. They lie in one stack below the others, longest first.
    spanning: Vec<usize>,
    /// The height of that stack.
    pub base: usize,
    /// Whether putting them at the bottom loses nothing, so that a proof for the window holds for the whole.
    pub is_exact: bool,
}

impl Window {
    /// The instance must have no fixed items and no boundary, which tie items to addresses.
    pub fn around(whole: &Instance, centre: usize, size: usize) -> Self {
        let sections = sections_around(whole, centre, size);
        let touches = |item: &Item| item.start < sections.end && sections.start < item.end;
        let spans = |item: &Item| item.start <= sections.start && sections.end <= item.end;
        let clip =
            |item: &Item| Item { start: item.start.max(sections.start), end: item.end.min(sections.end), ..*item };
        let inner = whole.items.iter().zip(0..).filter(|(item, _)| touches(item) && !spans(item));
        let inner = Instance::new(inner.map(|(item, id)| (clip(item), id)), None);

        let mut spanning = descending(whole, |_, item| item.span().len());
        spanning.retain(|&id| spans(&whole.items[id]));
        let base = spanning.iter().map(|&id| whole.padded_size(&whole.items[id])).sum();
        let is_exact = whole.items.iter().all(|item| item.alignment == whole.grain && item.size % whole.grain == 0);
        Self { inner, spanning, base, is_exact }
    }

    /// An order for first fit that reproduces the window's plan, and goes on with the other items as in `rest`.
    pub fn order(&self, offsets: &[usize], rest: &[usize]) -> Vec<usize> {
        let bottom_up = descending(&self.inner, |id, _| std::cmp::Reverse(offsets[id]));
        let inner = bottom_up.into_iter().map(|id| self.inner.labels[id]);
        let mut is_listed = vec![false; rest.len()];
        let all = self.spanning.iter().copied().chain(inner).chain(rest.iter().copied());
        all.filter(|&id| !std::mem::replace(&mut is_listed[id], true)).collect()
    }
}

/// The sections on both sides of `centre` in which about `size` items start or end.
fn sections_around(instance: &Instance, centre: usize, size: usize) -> Range<usize> {
    let mut ends: Vec<usize> = instance.items.iter().map(|item| item.end).filter(|&end| end <= centre).collect();
    ends.sort_unstable();
    let start = ends.iter().rev().nth(size / 2).copied().unwrap_or(0);
    let mut later = instance.items.iter().map(|item| item.start).filter(|&start| start > centre);
    start..later.nth(size / 2).unwrap_or(instance.sections)
}
