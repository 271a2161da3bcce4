//! Which item the search places next. Nothing here affects what it proves, only how soon.

use std::ops::Range;

use super::state::State;
use crate::instance::{Instance, Item};
use crate::random::Random;

/// How much later a section at the capacity is filled than one on the ground.
const HEIGHT_PENALTY: f64 = 10.0;
/// How much an item is preferred for each end that meets a step in the floor,
const FLUSH_BONUS: f64 = 2.0;
/// for each end at which its top is level with the floor beyond,
const LEVEL_BONUS: f64 = 4.0;
/// and for lying where it last lay, which rebuilds what a backjump or restart took down.
const REPEAT_BONUS: f64 = 100.0;
/// Experience can mislead, so it is dropped after this many restarts.
const RESTARTS_REMEMBERED: usize = 4;

pub(super) struct Guide {
    random: Random,
    restarts: usize,
    /// For each section, one more than the number of times it overflowed.
    blame: Vec<f64>,
    priorities: Vec<f64>,
    last_offsets: Vec<Option<usize>>,
    /// The items that can be placed without burying free space that a neighbour could use.
    candidates: Vec<usize>,
    /// For each section, the first of the run of sections with the same floor.
    plateaus: Vec<usize>,
    /// For each section, how many more candidates cover it than the one before.
    arrivals: Vec<isize>,
}

impl Guide {
    pub fn new(instance: &Instance, seed: u64) -> Self {
        let mut guide = Self {
            random: Random(seed),
            restarts: 0,
            blame: vec![1.0; instance.sections],
            priorities: Vec::new(),
            last_offsets: vec![None; instance.items.len()],
            candidates: Vec::new(),
            plateaus: vec![0; instance.sections],
            arrivals: vec![0; instance.sections + 1],
        };
        guide.restart(&instance.items);
        guide
    }

    /// Draws new priorities: by length or by area, with some noise.
    pub fn restart(&mut self, items: &[Item]) {
        self.restarts += 1;
        if self.restarts.is_multiple_of(RESTARTS_REMEMBERED) {
            self.blame.fill(1.0);
            self.last_offsets.fill(None);
        }
        let by_area = self.restarts > 1 && self.random.below(2) == 0;
        let priority = |item: &Item| {
            let weight = if by_area { item.size as f64 } else { 1.0 };
            item.span().len() as f64 * weight * (1.0 + self.random.fraction() / 2.0)
        };
        self.priorities = items.iter().map(priority).collect();
    }

    pub fn blame(&mut self, section: usize) {
        self.blame[section] += 1.0;
    }

    /// The best candidate for the most pressing section, or `None` if every item waits.
    pub fn choose(&mut self, state: &State, sections: Range<usize>, floors: &[usize]) -> Option<usize> {
        let ready = state.unplaced.iter().copied().filter(|&id| !state.is_waiting(id));
        self.find_candidates(state, ready.clone(), sections.clone(), floors);
        let chosen = match self.most_pressing(state, sections.clone(), floors) {
            Some(section) => {
                let covering = self.candidates.iter().filter(|&&id| state.items[id].span().contains(&section));
                *covering.max_by_key(|&&id| self.merit(state, id, &sections, floors).to_bits())?
            }
            None => ready.min_by_key(|&id| state.lowest[id])?,
        };
        self.last_offsets[chosen] = Some(state.lowest[chosen]);
        Some(chosen)
    }

    fn find_candidates(
        &mut self,
        state: &State,
        ready: impl Iterator<Item = usize>,
        sections: Range<usize>,
        floors: &[usize],
    ) {
        let mut plateau = sections.start;
        for section in sections.clone() {
            plateau = if floors[section] == floors[plateau] { plateau } else { section };
            self.plateaus[section] = plateau;
        }
        self.arrivals[sections.start..=sections.end].fill(0);
        self.candidates.clear();
        for id in ready {
            let Item { start, end, .. } = state.items[id];
            if state.lowest[id] == floors[start] && self.plateaus[end - 1] <= start {
                self.candidates.push(id);
                self.arrivals[start] += 1;
                self.arrivals[end] -= 1;
            }
        }
    }

    /// The section that has few ways to be filled, lies low, and has often overflowed.
    fn most_pressing(&self, state: &State, sections: Range<usize>, floors: &[usize]) -> Option<usize> {
        let penalty_per_byte = HEIGHT_PENALTY / state.capacity as f64;
        let (mut best, mut best_score) = (None, f64::INFINITY);
        let mut candidates = 0;
        for section in sections {
            candidates += self.arrivals[section];
            if candidates > 0 {
                let may_stay_empty = floors[section] < state.headroom[section];
                let ways = candidates as f64 + if may_stay_empty { 0.5 } else { 0.0 };
                let score = ways * (1.0 + penalty_per_byte * floors[section] as f64) / self.blame[section];
                if score < best_score {
                    (best, best_score) = (Some(section), score);
                }
            }
        }
        best
    }

    fn merit(&self, state: &State, id: usize, sections: &Range<usize>, floors: &[usize]) -> f64 {
        let (item, offset) = (&state.items[id], state.lowest[id]);
        let mut merit = self.priorities[id];
        for beyond in [item.start.wrapping_sub(1), item.end] {
            let floor = sections.contains(&beyond).then(|| floors[beyond]);
            if floor != Some(offset) {
                merit *= FLUSH_BONUS;
            }
            if floor == Some(offset + item.size) {
                merit *= LEVEL_BONUS;
            }
        }
        if self.last_offsets[id] == Some(offset) { merit * REPEAT_BONUS } else { merit }
    }
}
