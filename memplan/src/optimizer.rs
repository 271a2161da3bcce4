//! Spends a budget on the heuristics and the exact search, closing in on the best height from both sides.

use std::cmp::Reverse;

use crate::budget::Meter;
use crate::first_fit::{descending, first_fit};
use crate::instance::{Instance, Item, MAX_ARENA, round_up};
use crate::random::Random;
use crate::search::{Outcome, Search};
use crate::skyline::bottom_up;
use crate::window::Window;

/// Up to this many items, first fit by falling size is cheap enough to try on any budget.
const SMALL: usize = 20_000;
/// The work that the search gets in the first round. Each round doubles it.
const FIRST_ALLOWANCE: u64 = 250_000;
/// How many starts and ends of items the first window holds.
const FIRST_WINDOW_SIZE: usize = 64;

/// The best plan found for an instance.
pub(crate) struct Packing {
    pub offsets: Vec<usize>,
    pub lower_bound: usize,
    pub work: u64,
}

/// Looks for a plan within `capacity`, or for the lowest if there is none, until that is settled or `meter` runs out.
pub(crate) fn optimize(instance: &Instance, capacity: Option<usize>, mut meter: Meter) -> Packing {
    let by_area = descending(instance, |_, item| item.size as u128 * item.span().len() as u128);
    let order = bottom_up(instance, &by_area, &mut meter);
    let offsets = first_fit(instance, &order, &mut meter);
    let mut optimizer = Optimizer {
        instance,
        capacity,
        meter,
        random: Random(0),
        height: instance.height(&offsets),
        offsets,
        lower_bound: instance.lower_bound(),
        quantum: instance.quantum(),
        urgency: vec![1.0; instance.items.len()],
        window_size: FIRST_WINDOW_SIZE,
    };
    optimizer.run();
    Packing { offsets: optimizer.offsets, lower_bound: optimizer.lower_bound, work: optimizer.meter.spent() }
}

struct Optimizer<'a> {
    instance: &'a Instance,
    capacity: Option<usize>,
    meter: Meter,
    random: Random,
    /// The best plan so far, and its height.
    offsets: Vec<usize>,
    height: usize,
    lower_bound: usize,
    quantum: usize,
    /// For each item, a factor on its priority that grows whenever it sticks out of a plan.
    urgency: Vec<f64>,
    window_size: usize,
}

impl Optimizer<'_> {
    fn run(&mut self) {
        if !self.is_reached() && (self.instance.items.len() <= SMALL || !self.meter.is_exhausted()) {
            self.try_order(&descending(self.instance, |_, item| item.size));
        }
        self.build_bottom_up(|_, item| (item.size, item.span().len()));
        self.build_bottom_up(|_, item| (item.span().len(), item.size));

        // When a capacity is to be met, a better plan that misses it is only a consolation.
        let side_share = if self.capacity.is_some() { 16 } else { 2 };
        let mut main_search: Option<Search> = None;
        let mut allowance = FIRST_ALLOWANCE;
        while !self.is_settled() && !self.meter.is_exhausted() && self.height <= MAX_ARENA {
            let mut search = match main_search.take().filter(|search| search.capacity() == self.goal()) {
                Some(search) => search,
                None => self.search_for(self.goal()),
            };
            self.pursue(&mut search, allowance);
            main_search = Some(search);
            self.search_windows(allowance);
            self.promote_outliers(allowance / side_share);
            self.bisect(allowance / side_share);
            allowance = allowance.saturating_mul(2);
        }
    }

    /// The height that would end the work.
    fn goal(&self) -> usize {
        self.capacity.unwrap_or(self.lower_bound)
    }

    fn is_reached(&self) -> bool {
        self.height <= self.goal().max(self.lower_bound)
    }

    fn is_settled(&self) -> bool {
        self.is_reached() || self.lower_bound > self.goal()
    }

    fn may_work_until(&mut self, stop: u64) -> bool {
        !self.is_settled() && self.meter.spent() < stop && !self.meter.is_exhausted()
    }

    /// Keeps the plan if it is the best so far.
    fn offer(&mut self, offsets: &[usize]) {
        let height = self.instance.height(offsets);
        if height < self.height {
            self.offsets.copy_from_slice(offsets);
            self.height = height;
        }
    }

    fn try_order(&mut self, order: &[usize]) -> Vec<usize> {
        let offsets = first_fit(self.instance, order, &mut self.meter);
        self.offer(&offsets);
        offsets
    }

    fn rule_out(&mut self, capacity: usize) {
        self.lower_bound = self.lower_bound.max(round_up(capacity + 1, self.quantum));
    }

    fn build_bottom_up<K: Ord>(&mut self, priority: impl FnMut(usize, &Item) -> K) -> Option<Vec<usize>> {
        if self.is_reached() || self.meter.is_exhausted() {
            return None;
        }
        let order = bottom_up(self.instance, &descending(self.instance, priority), &mut self.meter);
        Some(self.try_order(&order))
    }

    /// Builds plans again and again, each time with the items that stuck out of the last one placed sooner.
    fn promote_outliers(&mut self, allowance: u64) {
        let stop = self.meter.spent().saturating_add(allowance);
        while self.may_work_until(stop) {
            let urgency = self.urgency.clone();
            let priority =
                |id: usize, item: &Item| (item.size as f64 * item.span().len() as f64 * urgency[id]).to_bits();
            let Some(offsets) = self.build_bottom_up(priority) else { return };
            let limit = self.goal().midpoint(self.height);
            for ((item, offset), urgency) in self.instance.items.iter().zip(offsets).zip(&mut self.urgency) {
                let sticks_out = offset.saturating_add(item.size) > limit;
                *urgency =
                    if sticks_out { *urgency * (1.0 + 2.0 * self.random.fraction()) } else { 0.98 * *urgency + 0.02 };
            }
        }
    }

    fn search_for(&mut self, capacity: usize) -> Search {
        Search::new(self.instance, capacity, self.random.next())
    }

    /// Runs the search, and returns whether it came to an end.
    fn pursue(&mut self, search: &mut Search, allowance: u64) -> bool {
        match search.run(allowance, &mut self.meter) {
            Outcome::Found(offsets) => {
                self.offer(&offsets);
                // The search may leave an item above a hole that would hold it.
                self.try_order(&descending(self.instance, |id, _| Reverse(offsets[id])));
            }
            Outcome::Impossible => self.rule_out(search.capacity()),
            Outcome::Paused => return false,
        }
        true
    }

    /// Searches between the goal and the best height. Where a search does not end, it tries nearer to that height.
    fn bisect(&mut self, allowance: u64) {
        let mut too_hard = 0;
        for _ in 0..3 {
            loop {
                let capacity = self.goal().max(too_hard).midpoint(self.height) / self.quantum * self.quantum;
                if !self.may_work_until(u64::MAX) || capacity <= self.goal().max(too_hard) || capacity >= self.height {
                    return;
                }
                let mut search = self.search_for(capacity);
                if !self.pursue(&mut search, allowance) {
                    too_hard = capacity;
                    break;
                }
            }
        }
    }

    /// Solves only the stretch of time in which the best plan is highest, and lets first fit do the rest. Where that
    /// misses the goal, the stretch grows.
    fn search_windows(&mut self, allowance: u64) {
        let instance = self.instance;
        if instance.boundary.is_some() || instance.items.iter().any(|item| item.fixed.is_some()) {
            return;
        }
        let stop = self.meter.spent().saturating_add(allowance);
        while self.may_work_until(stop) && self.window_size <= instance.items.len() / 4 {
            let window = Window::around(instance, self.bottleneck(), self.window_size);
            self.meter.spend(20 * instance.items.len());
            let capacity = self.goal().saturating_sub(window.base).max(window.inner.lower_bound());
            let mut search = Search::new(&window.inner, capacity, self.random.next());
            match search.run(stop.saturating_sub(self.meter.spent()), &mut self.meter) {
                Outcome::Found(offsets) => {
                    let rest = descending(instance, |id, _| Reverse(self.offsets[id]));
                    self.try_order(&window.order(&offsets, &rest));
                    self.window_size *= 2;
                }
                Outcome::Impossible if window.is_exact => self.rule_out(window.base + capacity),
                Outcome::Impossible | Outcome::Paused => return,
            }
        }
    }

    /// The fullest section under the highest item of the best plan.
    fn bottleneck(&self) -> usize {
        let loads = self.instance.loads();
        let highest = self.instance.items.iter().zip(&self.offsets).max_by_key(|(item, offset)| *offset + item.size);
        highest.and_then(|(item, _)| item.span().max_by_key(|&section| loads[section])).unwrap_or(0)
    }
}
