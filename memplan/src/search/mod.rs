//! The exact search: a plan within a capacity, or the proof that there is none.
//!
//! It builds the plan from the bottom up and keeps a lower bound on each item's offset. A choice places one item at
//! its bound, below all its unplaced neighbours, whose bounds rise. A dead end is a section whose unplaced items no
//! longer fit above their bounds.
//!
//! Each dead end is explained by a set of bounds that cannot all hold. Tracing those back leads to the last choice
//! that mattered, past any others, and shows that one of a few neighbours must go below its item, which then waits
//! for them. The set is kept, so that the dead end is known when it is reached another way, or after a restart.
//! Nothing is pruned without such a reason, so an exhausted search is a proof.

mod floors;
mod guide;
mod nogoods;
mod state;

use std::ops::Range;

use self::floors::Floors;
use self::guide::Guide;
use self::nogoods::{Conflict, Nogoods};
use self::state::State;
use crate::budget::Meter;
use crate::instance::Instance;

/// The unit of the Luby sequence of restarts.
const DEAD_ENDS_PER_RESTART: u64 = 300;

pub(crate) enum Outcome {
    /// The items' offsets.
    Found(Vec<usize>),
    Impossible,
    /// The allowance is spent. The search can go on from here.
    Paused,
}

pub(crate) struct Search {
    state: State,
    floors: Floors,
    guide: Guide,
    nogoods: Nogoods,
    conflict: Conflict,
    restarts: u64,
    dead_ends_left: u64,
}

impl Search {
    /// The instance's lower bound must not be above `capacity`.
    pub fn new(instance: &Instance, capacity: usize, seed: u64) -> Self {
        Self {
            state: State::new(instance, capacity),
            floors: Floors::new(instance.sections),
            guide: Guide::new(instance, seed),
            nogoods: Nogoods::new(instance.items.len()),
            conflict: Conflict::new(instance.items.len()),
            restarts: 1,
            dead_ends_left: DEAD_ENDS_PER_RESTART,
        }
    }

    pub fn capacity(&self) -> usize {
        self.state.capacity
    }

    /// Searches on for about `allowance` steps.
    pub fn run(&mut self, allowance: u64, meter: &mut Meter) -> Outcome {
        let stop = meter.spent().saturating_add(allowance);
        while meter.spent() < stop && !meter.is_exhausted() {
            let Some(sections) = self.state.focus() else { return Outcome::Found(self.state.lowest.clone()) };
            if !self.advance(sections) && !self.retreat() {
                return Outcome::Impossible;
            }
            meter.spend(std::mem::take(&mut self.state.work));
        }
        Outcome::Paused
    }

    /// Places one more item, or explains in `self.conflict` why none can be placed.
    fn advance(&mut self, sections: Range<usize>) -> bool {
        self.state.lift_waiting_items();
        if !self.sections_fit(sections.clone())
            || !self.items_fit()
            || !self.nogoods.allow(&mut self.state, &mut self.conflict)
        {
            return false;
        }
        match self.guide.choose(&self.state, sections, self.floors.by_section()) {
            Some(item) => self.state.place(item),
            None => {
                self.state.explain_deadlock(&mut self.conflict);
                return false;
            }
        }
        true
    }

    fn sections_fit(&mut self, sections: Range<usize>) -> bool {
        let state = &mut self.state;
        let bounds = state.unplaced.iter().map(|&id| (state.items[id].span(), state.lowest[id]));
        state.work += self.floors.compute(sections.clone(), bounds) + 2 * sections.len();

        let floors = self.floors.by_section();
        let mut worst = None;
        for section in sections.filter(|&section| floors[section] > state.headroom[section]) {
            self.guide.blame(section);
            worst = worst.max(Some((floors[section] - state.headroom[section], section)));
        }
        let Some((_, section)) = worst else { return true };
        for &id in state.unplaced.iter().filter(|&&id| state.items[id].span().contains(&section)) {
            self.conflict.require(id, state.headroom[section] + 1);
        }
        false
    }

    fn items_fit(&mut self) -> bool {
        let state = &self.state;
        let Some(&id) = state.unplaced.iter().find(|&&id| state.lowest[id] > state.highest(id)) else { return true };
        self.conflict.require(id, state.highest(id) + 1);
        false
    }

    /// Takes back the last choice that led to `self.conflict`. Returns false if no choice did.
    fn retreat(&mut self) -> bool {
        let Some(nogood) = self.state.backjump(&mut self.conflict) else { return false };
        self.nogoods.learn(nogood);
        self.dead_ends_left -= 1;
        if self.dead_ends_left == 0 {
            self.restarts += 1;
            self.dead_ends_left = DEAD_ENDS_PER_RESTART * luby(self.restarts);
            self.state.undo_all_choices();
            self.guide.restart(&self.state.items);
        }
        true
    }
}

/// The sequence 1, 1, 2, 1, 1, 2, 4, ..., from index 1.
fn luby(mut index: u64) -> u64 {
    while !(index + 1).is_power_of_two() {
        index -= (1 << index.ilog2()) - 1;
    }
    index.div_ceil(2)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::instance::Item;
    use crate::{Budget, Buffer, DeviceResolvedMemSchema, Problem};

    /// Tiles a rectangle from the bottom up, so that a plan of `height` exists and has almost no room to spare.
    fn planted(rng: &mut Rng, height: usize, boundary: Option<usize>) -> Instance {
        let mut skyline = [0; 14];
        let mut items = Vec::new();
        while let Some((start, &offset)) = skyline.iter().enumerate().min_by_key(|(_, top)| **top)
            && offset < height
        {
            let level = skyline[start..].iter().take_while(|&&top| top == offset).count();
            let end = start + rng.usize(1..=level.min(6));
            let room = boundary.map_or(height, |boundary| boundary - offset % boundary).min(height - offset);
            let size = rng.usize(2..=7).min(room);
            skyline[start..end].fill(offset + size);
            let alignment = rng.choice([1, 1, 2, 4]).filter(|alignment| offset % alignment == 0).unwrap_or(1);
            if rng.usize(..20) > 0 {
                items.push(Item { start, end, size, alignment, fixed: (rng.usize(..30) == 0).then_some(offset) });
            }
        }
        Instance::new(items.into_iter().zip(0..), boundary)
    }

    /// The heuristics solve most small problems, so the search is also tested alone: a wrong nogood would refute these.
    #[test]
    fn planted_plans_are_never_refuted() {
        let mut restarts = 0;
        for seed in 0..1500 {
            let rng = &mut Rng::with_seed(seed);
            let (height, boundary) = (rng.usize(12..28), rng.bool().then_some(12));
            let instance = planted(rng, height, boundary);
            let mut search = Search::new(&instance, height, seed);
            let Outcome::Found(offsets) = search.run(u64::MAX, &mut Meter::new(Budget::UNLIMITED)) else {
                panic!("seed {seed} was refuted");
            };
            restarts += search.restarts - 1;

            let buffer = |item: &Item| Buffer {
                fixed_offset: item.fixed,
                ..Buffer::new(item.span(), item.size).aligned(item.alignment)
            };
            let problem = Problem { nodes: instance.items.iter().map(buffer).map(Some).collect(), boundary };
            let offsets_by_node = offsets.into_iter().map(Some).collect();
            problem.check(&DeviceResolvedMemSchema { offsets_by_node, memory_size: height }).unwrap();
        }
        assert!(restarts >= 20, "only {restarts} restarts were exercised");
    }

    #[test]
    fn luby_sequence() {
        assert_eq!((1..=15).map(luby).collect::<Vec<_>>(), [1, 1, 2, 1, 1, 2, 4, 1, 1, 2, 1, 1, 2, 4, 8]);
    }
}
