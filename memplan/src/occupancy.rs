//! Which addresses are taken when: the data structure behind first fit.

use std::ops::Range;

use crate::instance::Item;
use crate::segment_tree::{for_each_covering_node, path_to_root};

/// Disjoint address ranges in ascending order. Ranges that touch are merged.
#[derive(Clone, Default)]
struct Ranges(Vec<(usize, usize)>);

impl Ranges {
    fn insert(&mut self, Range { start, end }: Range<usize>) {
        let first = self.0.partition_point(|taken| taken.1 < start);
        let last = first + self.0[first..].iter().take_while(|taken| taken.0 <= end).count();
        if first == last {
            self.0.insert(first, (start, end));
        } else {
            self.0[first] = (start.min(self.0[first].0), end.max(self.0[last - 1].1));
            self.0.drain(first + 1..last);
        }
    }
}

/// A segment tree over sections. An item is recorded in a logarithmic number of nodes, and as neighbouring ranges
/// merge, a search for a gap steps over a whole stack of items at once.
#[derive(Clone)]
pub(crate) struct Occupancy {
    leaves: usize,
    boundary: Option<usize>,
    /// What is taken by items that cover the node's sections, but not its parent's.
    throughout: Vec<Ranges>,
    /// What is taken by items that start in one of the node's sections.
    starting: Vec<Ranges>,
    /// The elementary steps taken so far.
    pub work: usize,
}

impl Occupancy {
    pub fn new(sections: usize, boundary: Option<usize>) -> Self {
        let empty = vec![Ranges::default(); 2 * sections];
        Self { leaves: sections, boundary, throughout: empty.clone(), starting: empty, work: sections }
    }

    pub fn insert(&mut self, item: &Item, addresses: Range<usize>) {
        for_each_covering_node(self.leaves, item.span(), |node| self.throughout[node].insert(addresses.clone()));
        for node in path_to_root(self.leaves + item.start) {
            self.starting[node].insert(addresses.clone());
            self.work += 8;
        }
    }

    /// The lowest offset from `floor` up at which the item overlaps nothing. After stepping over `patience` ranges,
    /// it settles for the top of everything, which bounds the cost in a fragmented arena.
    pub fn lowest_free(&mut self, item: &Item, floor: usize, patience: usize) -> usize {
        // Whatever overlaps the item in time is live at its start, or starts later within it.
        let mut obstacles: Vec<&[(usize, usize)]> = Vec::with_capacity(32);
        obstacles.extend(path_to_root(self.leaves + item.start).map(|node| &self.throughout[node].0[..]));
        for_each_covering_node(self.leaves, item.start + 1..item.end, |node| obstacles.push(&self.starting[node].0));

        let mut offset = item.lowest_from(floor, self.boundary);
        let mut steps = 0;
        loop {
            let before = offset;
            obstacles.retain_mut(|ranges| {
                steps += 1;
                while let Some((&(start, end), rest)) = ranges.split_first() {
                    if start >= offset.saturating_add(item.size) {
                        return true;
                    }
                    if end > offset {
                        offset = item.lowest_from(end, self.boundary);
                    }
                    *ranges = rest;
                    steps += 1;
                }
                false
            });
            if offset == before {
                break;
            }
            if steps > patience {
                let ends = obstacles.iter().filter_map(|ranges| ranges.last()).map(|&(_, end)| end);
                offset = item.lowest_from(ends.fold(offset, usize::max), self.boundary);
                break;
            }
        }
        self.work += steps;
        offset
    }
}
