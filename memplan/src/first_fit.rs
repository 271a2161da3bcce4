//! The heuristic: take the items in some order, and put each in the lowest gap that holds it.

use std::cmp::Reverse;

use crate::budget::Meter;
use crate::instance::{Instance, Item};
use crate::occupancy::Occupancy;

/// The steps that looking for gaps may take in all, and on average for each item where that allows more.
const PATIENCE: usize = 20_000_000;
const PATIENCE_PER_ITEM: usize = 250;

/// The items by falling `key`, and among equals by their starts.
pub(crate) fn descending<K: Ord>(instance: &Instance, mut key: impl FnMut(usize, &Item) -> K) -> Vec<usize> {
    let mut order: Vec<usize> = (0..instance.items.len()).collect();
    order.sort_by_cached_key(|&id| Reverse(key(id, &instance.items[id])));
    order
}

/// The offset of each item when the fixed ones are placed first and the others in `order`.
pub(crate) fn first_fit(instance: &Instance, order: &[usize], meter: &mut Meter) -> Vec<usize> {
    let mut taken = Occupancy::new(instance.sections, instance.boundary);
    let mut offsets = vec![0; instance.items.len()];
    let fixed = order.iter().filter(|&&id| instance.items[id].fixed.is_some());
    let free = order.iter().filter(|&&id| instance.items[id].fixed.is_none());
    let average = PATIENCE_PER_ITEM.max(PATIENCE / order.len().max(1));
    for (placed, &id) in fixed.chain(free).enumerate() {
        let item = &instance.items[id];
        let patience = average.saturating_mul(placed + 1).saturating_sub(taken.work);
        offsets[id] = item.fixed.unwrap_or_else(|| taken.lowest_free(item, 0, patience));
        taken.insert(item, offsets[id]..offsets[id].saturating_add(instance.padded_size(item)));
    }
    meter.spend(3 * taken.work);
    offsets
}
