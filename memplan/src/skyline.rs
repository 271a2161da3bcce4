//! An order for first fit that builds from the bottom up: always fill the lowest stretch of the skyline.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use crate::budget::Meter;
use crate::instance::{Instance, Item};
use crate::segment_tree::{for_each_covering_node, path_to_root};

/// The height at the end of time, above every other.
const WALL: usize = usize::MAX;
/// After looking at this many nodes, the search for the preferred item takes the best one so far.
const PATIENCE: usize = 250;

/// The items in the order in which they are laid when each goes on the lowest stretch of the skyline, and is the
/// earliest in `preference` of those that fit its sections.
pub(crate) fn bottom_up(instance: &Instance, preference: &[usize], meter: &mut Meter) -> Vec<usize> {
    let mut unplaced = Unplaced::new(&instance.items, preference);
    let mut skyline = Skyline::new(instance.sections);
    let mut order = Vec::with_capacity(preference.len());
    while order.len() < preference.len()
        && let Some((stretch, height)) = skyline.lowest()
    {
        meter.spend(200 + 3 * std::mem::take(&mut unplaced.work));
        match unplaced.take_best_within(&stretch) {
            Some(rank) => {
                let item = &instance.items[preference[rank]];
                skyline.raise(item.span(), height.saturating_add(instance.padded_size(item)).min(WALL - 1));
                order.push(preference[rank]);
            }
            None => skyline.raise(stretch.clone(), skyline.height_beside(&stretch)),
        }
    }
    order
}

struct Skyline {
    /// The height from each key to the next. Neighbours differ, and the last key is the end of time.
    heights: BTreeMap<usize, usize>,
    /// The stretches by height, among entries that are out of date.
    queue: BinaryHeap<Reverse<(usize, usize)>>,
}

impl Skyline {
    fn new(sections: usize) -> Self {
        Self { heights: [(0, 0), (sections, WALL)].into(), queue: [Reverse((0, 0))].into() }
    }

    fn lowest(&mut self) -> Option<(Range<usize>, usize)> {
        loop {
            let Reverse((height, start)) = *self.queue.peek()?;
            if self.heights.get(&start) == Some(&height) {
                return Some((start..*self.heights.range(start + 1..).next()?.0, height));
            }
            self.queue.pop();
        }
    }

    fn height_before(&self, section: usize) -> Option<usize> {
        self.heights.range(..section).next_back().map(|(_, &height)| height)
    }

    /// The height of the lower of the stretch's two neighbours.
    fn height_beside(&self, stretch: &Range<usize>) -> usize {
        [stretch.start, stretch.end + 1].into_iter().filter_map(|at| self.height_before(at)).fold(WALL, usize::min)
    }

    /// Sets the height of `sections`, which lie within one stretch.
    fn raise(&mut self, sections: Range<usize>, height: usize) {
        let after = self.height_before(sections.end + 1).unwrap_or(0);
        for (section, height) in [(sections.start, height), (sections.end, after)] {
            if self.height_before(section) == Some(height) {
                self.heights.remove(&section);
            } else if self.heights.insert(section, height) != Some(height) {
                self.queue.push(Reverse((height, section)));
            }
        }
    }
}

/// The least end and the least rank among some items.
#[derive(Clone, Copy)]
struct Summary {
    end: usize,
    rank: usize,
}

impl Summary {
    const EMPTY: Self = Self { end: usize::MAX, rank: usize::MAX };
}

/// A binary tree over the items in order of their starts, searched by branch and bound.
struct Unplaced {
    starts: Vec<usize>,
    tree: Vec<Summary>,
    work: usize,
}

impl Unplaced {
    fn new(items: &[Item], preference: &[usize]) -> Self {
        let starts = items.iter().map(|item| item.start).collect();
        let leaves = items.len().next_power_of_two();
        let mut unplaced = Self { starts, tree: vec![Summary::EMPTY; 2 * leaves], work: 0 };
        for (rank, &id) in preference.iter().enumerate() {
            unplaced.tree[leaves + id] = Summary { end: items[id].end, rank };
        }
        (1..leaves).rev().for_each(|node| unplaced.summarize(node));
        unplaced
    }

    fn summarize(&mut self, node: usize) {
        let (left, right) = (self.tree[2 * node], self.tree[2 * node + 1]);
        self.tree[node] = Summary { end: left.end.min(right.end), rank: left.rank.min(right.rank) };
    }

    /// Removes the preferred item among those that lie within `sections`, and returns its rank.
    fn take_best_within(&mut self, sections: &Range<usize>) -> Option<usize> {
        let leaves = self.tree.len() / 2;
        let position = |section: usize| self.starts.partition_point(|&start| start < section);
        let mut pending = Vec::with_capacity(64);
        for_each_covering_node(leaves, position(sections.start)..position(sections.end), |node| pending.push(node));

        pending.sort_unstable_by_key(|&node| Reverse(self.tree[node].rank));

        let (mut best_leaf, mut best_rank) = (None, usize::MAX);
        while let Some(node) = pending.pop()
            && (self.work < PATIENCE || best_leaf.is_none())
        {
            self.work += 1;
            let Summary { end, rank } = self.tree[node];
            if end > sections.end || rank >= best_rank {
                continue;
            }
            if node >= leaves {
                (best_leaf, best_rank) = (Some(node), rank);
            } else {
                let better = 2 * node + usize::from(self.tree[2 * node].rank != rank);
                pending.extend([better ^ 1, better]);
            }
        }

        let leaf = best_leaf?;
        self.tree[leaf] = Summary::EMPTY;
        path_to_root(leaf).skip(1).for_each(|node| self.summarize(node));
        Some(best_rank)
    }
}
