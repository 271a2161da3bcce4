//! A partial plan, and the trail that says how each of its bounds came about.

use std::ops::Range;

use super::nogoods::{Bound, Conflict};
use crate::instance::{Instance, Item};

/// Items that wait for each other lift each other without end, so lifting stops after this many rounds.
const LIFTING_ROUNDS: usize = 8;

/// What was learned of an item: as long as the bounds in `because` hold, one of `supports` lies below it.
struct Wait {
    supports: Vec<usize>,
    because: Vec<Bound>,
}

#[derive(Clone, Copy)]
enum Cause {
    /// The item lies above the one placed last.
    Placement,
    /// The item lies above a support of this wait.
    Wait(usize),
}

enum Event {
    /// A choice.
    Placed(usize),
    /// The item's bound rose from `old`, as it was found to lie at or above `floor`.
    Raised {
        item: usize,
        old: usize,
        floor: usize,
        cause: Cause,
    },
    BeganWaiting(usize),
    EndedWaiting {
        item: usize,
        wait: usize,
    },
    /// The part on top of the stack was replaced by `pieces` others, none if it was complete.
    Split {
        part: Range<usize>,
        pieces: usize,
    },
}

pub(super) struct State {
    pub items: Vec<Item>,
    pub capacity: usize,
    /// A lower bound on each item's offset; once it is placed, the offset.
    pub lowest: Vec<usize>,
    /// For each section, the highest offset from which its unplaced items, stacked, stay within the capacity.
    pub headroom: Vec<usize>,
    /// The unplaced items of the part in focus, in order of their starts.
    pub unplaced: Vec<usize>,
    /// The elementary steps taken since this was last reset.
    pub work: usize,
    padded: Vec<usize>,
    boundary: Option<usize>,
    is_placed: Vec<bool>,
    /// Each waiting item's entry in `waits`.
    waiting: Vec<Option<usize>>,
    waits: Vec<Wait>,
    /// Ranges of items whose unplaced ones are not live together with any others. The last is in focus.
    parts: Vec<Range<usize>>,
    trail: Vec<Event>,
    /// How much of the trail [`Self::next_raised`] has reported.
    reported: usize,
    /// The number of choices on the trail, and the depth of `parts` at the first.
    choices: usize,
    parts_at_first_choice: usize,
}

impl State {
    pub fn new(instance: &Instance, capacity: usize) -> Self {
        let items = &instance.items;
        let mut state = Self {
            items: items.clone(),
            capacity,
            lowest: items.iter().map(|item| item.fixed.unwrap_or(0)).collect(),
            headroom: instance.loads().into_iter().map(|(load, padding)| capacity + padding - load).collect(),
            unplaced: Vec::new(),
            work: 20 * items.len(),
            padded: items.iter().map(|item| instance.padded_size(item)).collect(),
            boundary: instance.boundary,
            is_placed: vec![false; items.len()],
            waiting: vec![None; items.len()],
            waits: Vec::new(),
            parts: std::iter::once(0..items.len()).collect(),
            trail: Vec::new(),
            reported: 0,
            choices: 0,
            parts_at_first_choice: 0,
        };
        // Identical items can trade places, so only one order of them is searched.
        for id in (1..items.len()).filter(|&id| items[id] == items[id - 1]) {
            state.begin_waiting(id, Wait { supports: vec![id - 1], because: Vec::new() });
        }
        state
    }

    pub fn highest(&self, id: usize) -> usize {
        self.items[id].fixed.unwrap_or(self.capacity - self.items[id].size)
    }

    pub fn is_waiting(&self, id: usize) -> bool {
        self.waiting[id].is_some()
    }

    /// Fills `self.unplaced` with a connected set of items and returns their sections, or `None` if all are placed.
    pub fn focus(&mut self) -> Option<Range<usize>> {
        loop {
            if self.parts.len() < self.parts_at_first_choice {
                self.commit();
            }
            let part = self.parts.pop()?;
            self.unplaced.clear();
            self.unplaced.extend(part.clone().filter(|&id| !self.is_placed[id]));
            self.work += 30 + part.len() + 4 * self.unplaced.len();

            let depth = self.parts.len();
            let mut sections = 0..0;
            for piece in self.unplaced.chunk_by(|&previous, &id| {
                sections.end = sections.end.max(self.items[previous].end);
                self.items[id].start < sections.end
            }) {
                self.parts.push(piece[0]..piece[piece.len() - 1] + 1);
            }
            if let ([_], [first, .., last] | [first @ last]) = (&self.parts[depth..], &self.unplaced[..]) {
                // Keep the old range: it also holds the placed items that may be taken back.
                self.parts[depth] = part;
                return Some(self.items[*first].start..sections.end.max(self.items[*last].end));
            }
            self.trail.push(Event::Split { part, pieces: self.parts.len() - depth });
        }
    }

    /// Makes the choices so far final: they complete a part that never depended on the rest.
    fn commit(&mut self) {
        self.trail.clear();
        (self.reported, self.choices, self.parts_at_first_choice) = (0, 0, 0);
    }

    /// Puts the item at its bound, below all its unplaced neighbours.
    pub fn place(&mut self, id: usize) {
        if self.choices == 0 {
            self.parts_at_first_choice = self.parts.len();
        }
        self.choices += 1;
        self.trail.push(Event::Placed(id));
        self.is_placed[id] = true;
        let Item { start, end, .. } = self.items[id];
        self.headroom[start..end].iter_mut().for_each(|headroom| *headroom += self.padded[id]);

        let top = self.lowest[id] + self.padded[id];
        for position in 0..self.unplaced.partition_point(|&other| self.items[other].start < end) {
            let other = self.unplaced[position];
            if self.items[other].end > start && other != id {
                self.raise(other, top, Cause::Placement);
                if let Some(wait) = self.waiting[other].take_if(|wait| self.waits[*wait].supports.contains(&id)) {
                    self.trail.push(Event::EndedWaiting { item: other, wait });
                }
            }
        }
    }

    fn raise(&mut self, item: usize, floor: usize, cause: Cause) {
        let old = self.lowest[item];
        if floor > old {
            self.lowest[item] = self.items[item].lowest_from(floor, self.boundary);
            self.trail.push(Event::Raised { item, old, floor, cause });
            self.work += 4;
        }
    }

    fn begin_waiting(&mut self, id: usize, wait: Wait) {
        self.waiting[id] = Some(self.waits.len());
        self.waits.push(wait);
        self.trail.push(Event::BeganWaiting(id));
    }

    /// Raises each waiting item to the lowest top that one of its supports can have.
    pub fn lift_waiting_items(&mut self) {
        for _ in 0..LIFTING_ROUNDS {
            let events = self.trail.len();
            for position in 0..self.unplaced.len() {
                let id = self.unplaced[position];
                let Some(wait) = self.waiting[id] else { continue };
                let supports = &self.waits[wait].supports;
                self.work += supports.len();
                let tops = supports.iter().map(|&support| self.lowest[support].saturating_add(self.padded[support]));
                self.raise(id, tops.min().unwrap_or(0), Cause::Wait(wait));
            }
            if self.trail.len() == events {
                break;
            }
        }
    }

    /// Explains why the items in focus cannot all wait: one of them has to be the lowest.
    pub fn explain_deadlock(&self, conflict: &mut Conflict) {
        for wait in self.unplaced.iter().filter_map(|&id| self.waiting[id]) {
            conflict.require_all(&self.waits[wait].because);
        }
    }

    /// An item whose bound has risen since it was last returned.
    pub fn next_raised(&mut self) -> Option<usize> {
        while let Some(event) = self.trail.get(self.reported) {
            self.reported += 1;
            if let Event::Raised { item, .. } = event {
                return Some(*item);
            }
        }
        None
    }

    /// Undoes events up to the last choice that raised one of the conflict's bounds, and makes its item wait for those
    /// it raised. Returns the bounds that refuted the choice, the first of which no longer holds, or `None` if the
    /// conflict follows from no choice.
    pub fn backjump(&mut self, conflict: &mut Conflict) -> Option<Vec<Bound>> {
        let mut raised_by_choice: Vec<Bound> = Vec::new();
        // The lowest top of the chosen item that raises them all so far.
        let mut top = 0;
        loop {
            match self.undo()? {
                Event::Raised { item, old, floor, cause } => {
                    let Some(offset) = conflict.take_if_above(item, old) else { continue };
                    let floor = floor.min(offset);
                    match cause {
                        Cause::Placement => {
                            raised_by_choice.push(Bound { item, offset });
                            top = top.max(floor);
                        }
                        Cause::Wait(wait) => {
                            let Wait { supports, because } = &self.waits[wait];
                            self.work += supports.len() + because.len();
                            conflict.require_all(because);
                            for &support in supports {
                                conflict.require(support, floor.saturating_sub(self.padded[support]));
                            }
                        }
                    }
                }
                Event::Placed(id) if !raised_by_choice.is_empty() => {
                    let supports = raised_by_choice.iter().map(|bound| bound.item).collect();
                    let mut nogood = raised_by_choice;
                    nogood.extend(conflict.bounds());
                    self.work += 8 * nogood.len();
                    conflict.require(id, top.saturating_sub(self.padded[id]));
                    self.begin_waiting(id, Wait { supports, because: conflict.bounds().collect() });
                    conflict.clear();
                    return Some(nogood);
                }
                _ => {}
            }
        }
    }

    pub fn undo_all_choices(&mut self) {
        while self.choices > 0 {
            self.undo();
        }
    }

    /// Takes back the last event and returns it, unless it came before every choice.
    fn undo(&mut self) -> Option<Event> {
        if self.choices == 0 {
            return None;
        }
        let event = self.trail.pop()?;
        self.reported = self.reported.min(self.trail.len());
        self.work += 3;
        match event {
            Event::Placed(id) => {
                self.choices -= 1;
                self.is_placed[id] = false;
                self.headroom[self.items[id].span()].iter_mut().for_each(|headroom| *headroom -= self.padded[id]);
            }
            Event::Raised { item, old, .. } => self.lowest[item] = old,
            Event::BeganWaiting(id) => {
                self.waiting[id] = None;
                self.waits.pop();
            }
            Event::EndedWaiting { item, wait } => self.waiting[item] = Some(wait),
            Event::Split { ref part, pieces } => {
                self.parts.truncate(self.parts.len() - pieces);
                self.parts.push(part.clone());
            }
        }
        Some(event)
    }
}
