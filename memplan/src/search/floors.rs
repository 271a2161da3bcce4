//! The lowest free address in each section.

use std::ops::Range;

/// Takes the minimum of many values, each given over a range of sections, in constant time for each.
///
/// This is a sparse table run backwards: a value is written to the two power-of-two windows that cover its range, and
/// the windows are then halved level by level.
pub(super) struct Floors {
    levels: Vec<Vec<usize>>,
}

impl Floors {
    pub fn new(sections: usize) -> Self {
        Self { levels: vec![vec![usize::MAX; sections]; sections.max(1).ilog2() as usize + 1] }
    }

    /// Sets the floor of each of `sections` to the least of the `values` over it, and returns the steps taken.
    pub fn compute(&mut self, sections: Range<usize>, values: impl Iterator<Item = (Range<usize>, usize)>) -> usize {
        let Range { start, end } = sections;
        self.levels[0][start..end].fill(usize::MAX);
        let mut top = 0;
        for (range, value) in values {
            let level = range.len().ilog2() as usize;
            let windows = &mut self.levels[level];
            for window in [range.start, range.end - (1 << level)] {
                windows[window] = windows[window].min(value);
            }
            top = top.max(level);
        }
        for level in (1..=top).rev() {
            let (lower, upper) = self.levels.split_at_mut(level);
            let (halves, windows) = (&mut lower[level - 1], &mut upper[0][start..=end - (1 << level)]);
            for first_half in [start, start + (1 << (level - 1))] {
                for (half, window) in halves[first_half..].iter_mut().zip(&*windows) {
                    *half = (*half).min(*window);
                }
            }
            windows.fill(usize::MAX);
        }
        (end - start) * (top + 1) / 2
    }

    pub fn by_section(&self) -> &[usize] {
        &self.levels[0]
    }
}
