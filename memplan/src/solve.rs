//! Planning for sizes that are known.

use crate::blocks::Blocks;
use crate::budget::Meter;
use crate::first_fit::{by_size, first_fit};
use crate::instance::Instance;
use crate::{Budget, DeviceResolvedMemSchema, Problem, Result};

/// A plan, and how good it is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Solution {
    /// The offsets and the size of the arena.
    pub plan: DeviceResolvedMemSchema,
    /// No plan has a smaller arena: the peak of live bytes, or more where constraints or the search prove it.
    pub lower_bound: usize,
    /// The work spent, in the units of [`Budget::work`].
    pub work: u64,
}

impl Solution {
    /// Whether the plan is proved to be the smallest there is.
    pub fn is_optimal(&self) -> bool {
        self.plan.memory_size == self.lower_bound
    }
}

impl Problem {
    /// The smallest plan that can be found within `budget`.
    pub fn minimize(&self, budget: Budget) -> Result<Solution> {
        let mut meter = Meter::new(budget);
        let blocks = Blocks::new(self)?;
        let sizes = blocks.sizes(|node| self.buffer(node).map_or(0, |buffer| buffer.size));
        blocks.place_fixed(self, &sizes)?;
        let instance = blocks.instance(&sizes);
        let offsets = pack(&instance, &mut meter);
        let plan = blocks.plan(self, &sizes, &blocks.spread(&sizes, &offsets))?;
        Ok(Solution { plan, lower_bound: instance.lower_bound(), work: meter.spent() })
    }
}

pub(crate) fn pack(instance: &Instance, meter: &mut Meter) -> Vec<usize> {
    let mut order = by_size(instance);
    let first = first_fit(instance, &order, meter);
    if instance.height(&first) == instance.lower_bound() || meter.is_exhausted() {
        return first;
    }
    order.sort_by_key(|&id| std::cmp::Reverse(instance.items[id].span().len()));
    std::cmp::min_by_key(first, first_fit(instance, &order, meter), |offsets| instance.height(offsets))
}
