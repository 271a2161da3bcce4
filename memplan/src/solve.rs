//! Planning for sizes that are known.

use crate::blocks::Blocks;
use crate::budget::Meter;
use crate::optimizer::{Packing, optimize};
use crate::{Budget, DeviceResolvedMemSchema, Error, Problem, Result};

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
    /// The smallest plan that can be found within `budget`. Returns as soon as a plan is proved to be the best.
    pub fn minimize(&self, budget: Budget) -> Result<Solution> {
        self.solve(None, budget)
    }

    /// The first plan found whose arena is within `capacity`.
    ///
    /// Otherwise [`Error::CapacityNotMet`] says whether none exists or the budget ran out, and holds the best plan.
    pub fn fit(&self, capacity: usize, budget: Budget) -> Result<Solution> {
        let best = self.solve(Some(capacity), budget)?;
        if best.plan.memory_size > capacity {
            return Err(Error::CapacityNotMet { capacity, proved: best.lower_bound > capacity, best: Box::new(best) });
        }
        Ok(best)
    }

    /// A size that no arena is below, found without planning: the peak of live bytes, with unavoidable padding.
    pub fn lower_bound(&self) -> Result<usize> {
        let (blocks, sizes) = self.sized_blocks()?;
        Ok(blocks.instance(&sizes).lower_bound())
    }

    fn sized_blocks(&self) -> Result<(Blocks, Vec<usize>)> {
        let blocks = Blocks::new(self)?;
        let sizes = blocks.sizes(|node| self.buffer(node).map_or(0, |buffer| buffer.size));
        blocks.place_fixed(self, &sizes)?;
        Ok((blocks, sizes))
    }

    fn solve(&self, capacity: Option<usize>, budget: Budget) -> Result<Solution> {
        let meter = Meter::new(budget);
        let (blocks, sizes) = self.sized_blocks()?;
        let instance = blocks.instance(&sizes);
        let Packing { offsets, lower_bound, work } = optimize(&instance, capacity, meter);
        let plan = blocks.plan(self, &sizes, &blocks.spread(&instance, &offsets))?;
        Ok(Solution { plan, lower_bound, work })
    }
}
