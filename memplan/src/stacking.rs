//! What stays of a plan when its sizes change: which block lies on which.

use std::collections::BTreeMap;

use crate::blocks::Blocks;
use crate::instance::{Item, lowest_from};
use crate::occupancy::Occupancy;

#[derive(Clone, Copy, Debug)]
struct Layer {
    block: usize,
    alignment: usize,
    /// Few layers have more than two supports. Holding two here, the ground if need be, saves a loop for the rest.
    supports: [usize; 2],
    /// How many entries of [`Stacking::more_supports`] are this layer's.
    more_supports: usize,
}

/// The blocks that are free to move, from the bottom up, each with those directly below it.
///
/// Of two blocks that are live together, one lies above the other through a chain of supports. So dropping each onto
/// its supports gives a valid plan whatever the sizes. There are at most three times as many supports as blocks.
#[derive(Clone, Debug)]
pub(crate) struct Stacking {
    layers: Vec<Layer>,
    /// A support is a position in `layers`, or the position after the last for the ground.
    more_supports: Vec<usize>,
}

impl Stacking {
    /// The stacking of a plan. Blocks that are empty in it go on top.
    pub fn of_plan(blocks: &Blocks, sizes: &[usize], offsets: &[usize]) -> Self {
        let mut order: Vec<usize> = (0..sizes.len()).filter(|&block| blocks.shapes[block].fixed.is_none()).collect();
        order.sort_by_key(|&block| (sizes[block] == 0, offsets[block]));

        // From each key to the next, the layer that is on top so far.
        let mut tops: BTreeMap<usize, Option<usize>> = BTreeMap::from([(0, None)]);
        let mut stacking = Self { layers: Vec::with_capacity(order.len()), more_supports: Vec::new() };
        let ground = order.len();
        for (position, block) in order.into_iter().enumerate() {
            let Item { start, end, alignment, .. } = blocks.shapes[block];
            for cut in [start, end] {
                let top = tops.range(..=cut).next_back().and_then(|(_, top)| *top);
                tops.insert(cut, top);
            }
            let mut below: Vec<usize> = tops.extract_if(start..end, |_, _| true).filter_map(|(_, top)| top).collect();
            below.sort_unstable();
            below.dedup();
            tops.insert(start, Some(position));
            let supports = [(); 2].map(|()| below.pop().unwrap_or(ground));
            stacking.layers.push(Layer { block, alignment, supports, more_supports: below.len() });
            stacking.more_supports.extend(below);
        }
        stacking
    }

    /// Drops each block onto its supports and clear of the `fixed` ones, writes its offset, and returns the height
    /// of the pile. Gives up when that would exceed `limit`.
    pub fn settle(
        &self,
        blocks: &Blocks,
        sizes: &[usize],
        mut fixed: Option<&mut Occupancy>,
        limit: usize,
        offsets: &mut [usize],
    ) -> Option<usize> {
        let mut ends = vec![0; self.layers.len() + 1];
        let mut more_supports = self.more_supports.iter();
        let mut height = 0;
        for (position, layer) in self.layers.iter().enumerate() {
            let mut floor = ends[layer.supports[0]].max(ends[layer.supports[1]]);
            for &support in more_supports.by_ref().take(layer.more_supports) {
                floor = floor.max(ends[support]);
            }
            let size = sizes[layer.block];
            if size == 0 {
                ends[position] = floor;
                continue;
            }
            let offset = match &mut fixed {
                Some(fixed) => fixed.lowest_free(&Item { size, ..blocks.shapes[layer.block] }, floor, usize::MAX),
                None => lowest_from(floor, size, layer.alignment, blocks.boundary),
            };
            offsets[layer.block] = offset;
            ends[position] = offset.saturating_add(size);
            height = height.max(ends[position]);
            if height > limit {
                return None;
            }
        }
        Some(height)
    }
}
