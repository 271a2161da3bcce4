//! Plans made once for sizes that are known only later.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;

use crate::blocks::Blocks;
use crate::budget::Meter;
use crate::solve::pack;
use crate::stacking::Stacking;
use crate::{Budget, DeviceResolvedMemSchema, Problem, Result};

/// A plan for symbolic sizes of type `S`. It is made once, and resolves at any sizes to a valid plan in linear time.
#[derive(Clone, Debug)]
pub struct DeviceMemSchema<S> {
    problem: Problem<S>,
    blocks: Blocks,
    /// The first node to have each distinct size.
    representatives: Vec<usize>,
    /// For each node with a buffer, its size's position in `representatives`.
    size_classes: Vec<usize>,
    stackings: Vec<Stacking>,
}

impl<S: Eq + Hash> DeviceMemSchema<S> {
    /// Plans within the default [`Budget`].
    ///
    /// `hint` holds a typical value for each symbol, and `size_at` evaluates a size given such a list. It is also
    /// called with values far from the hint, to plan for those too; an error there only skips those values.
    pub fn new<E: Display>(
        problem: Problem<S>,
        hint: &[usize],
        size_at: impl FnMut(&S, &[usize]) -> Result<usize, E>,
    ) -> Result<Self> {
        Self::with_budget(problem, hint, Budget::default(), size_at)
    }

    /// Like [`Self::new`], with another budget.
    pub fn with_budget<E: Display>(
        problem: Problem<S>,
        hint: &[usize],
        budget: Budget,
        mut size_at: impl FnMut(&S, &[usize]) -> Result<usize, E>,
    ) -> Result<Self> {
        let blocks = Blocks::new(&problem)?;
        let (representatives, size_classes) = classify_sizes(&problem);
        let mut schema = Self { problem, blocks, representatives, size_classes, stackings: Vec::new() };
        let sizes = schema.block_sizes(|size| size_at(size, hint))?;
        schema.blocks.place_fixed(&schema.problem, &sizes)?;
        let offsets = pack(&schema.blocks.instance(&sizes), &mut Meter::new(budget));
        let offsets = schema.blocks.spread(&sizes, &offsets);
        schema.blocks.plan(&schema.problem, &sizes, &offsets)?;
        schema.stackings.push(Stacking::of_plan(&schema.blocks, &sizes, &offsets));
        Ok(schema)
    }
}

impl<S> DeviceMemSchema<S> {
    /// The problem that was planned. [Evaluate](Problem::evaluate) it to check or draw a resolved plan.
    pub fn problem(&self) -> &Problem<S> {
        &self.problem
    }

    /// The plan for the sizes that `size_of` gives. It is called once for each distinct size.
    pub fn resolve<E: Display>(&self, size_of: impl FnMut(&S) -> Result<usize, E>) -> Result<DeviceResolvedMemSchema> {
        let sizes = self.block_sizes(size_of)?;
        let mut fixed = self.blocks.place_fixed(&self.problem, &sizes)?;
        let mut best: Vec<usize> = self.blocks.shapes.iter().map(|shape| shape.fixed.unwrap_or(0)).collect();
        let mut trial = best.clone();
        let mut limit = usize::MAX;
        for stacking in &self.stackings {
            if let Some(height) = stacking.settle(&self.blocks, &sizes, fixed.as_mut(), limit, &mut trial) {
                limit = height.saturating_sub(1);
                std::mem::swap(&mut best, &mut trial);
            }
        }
        self.blocks.plan(&self.problem, &sizes, &best)
    }

    fn block_sizes<E: Display>(&self, mut size_of: impl FnMut(&S) -> Result<usize, E>) -> Result<Vec<usize>> {
        let evaluate = |&node: &usize| {
            let size = self.problem.buffer(node).map_or(Ok(0), |buffer| size_of(&buffer.size));
            size.map_err(|reason| self.problem.error(node, reason))
        };
        let values = self.representatives.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
        Ok(self.blocks.sizes(|node| values[self.size_classes[node]]))
    }
}

/// Groups the nodes by equal size. Returns the first node of each group, and each node's group.
fn classify_sizes<S: Eq + Hash>(problem: &Problem<S>) -> (Vec<usize>, Vec<usize>) {
    let mut known = HashMap::new();
    let mut representatives = Vec::new();
    let mut classes = vec![0; problem.nodes.len()];
    for (node, buffer) in problem.buffers() {
        classes[node] = *known.entry(&buffer.size).or_insert_with(|| {
            representatives.push(node);
            representatives.len() - 1
        });
    }
    (representatives, classes)
}
