//! Limits on the effort spent improving a plan.

use std::time::{Duration, Instant};

/// How hard the planner tries once it has a first plan.
///
/// Work is counted in elementary steps, not seconds, so the same problem and amount give the same plan on any machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    work: u64,
    time: Option<Duration>,
}

impl Budget {
    /// No search: only the first heuristics, which run on any budget.
    pub const HEURISTIC: Self = Self::work(0);

    /// Search until the answer is proved, which can take exponential time.
    pub const UNLIMITED: Self = Self::work(u64::MAX);

    /// About `steps` elementary steps, each of a few nanoseconds.
    pub const fn work(steps: u64) -> Self {
        Self { work: steps, time: None }
    }

    /// The budget of one of `count` equal shares.
    pub(crate) fn share(self, count: u32) -> Self {
        Self { work: self.work / u64::from(count), time: self.time.map(|limit| limit / count) }
    }

    /// Also stops after `limit`. A plan cut short by the clock depends on the machine's speed.
    pub const fn with_time_limit(self, limit: Duration) -> Self {
        Self { time: Some(limit), ..self }
    }
}

/// A million steps: a few milliseconds, for a compiler that plans every program.
impl Default for Budget {
    fn default() -> Self {
        Self::work(1_000_000)
    }
}

/// A budget being spent.
pub(crate) struct Meter {
    spent: u64,
    limit: u64,
    deadline: Option<Instant>,
    next_look_at_clock: u64,
}

impl Meter {
    const WORK_BETWEEN_LOOKS_AT_CLOCK: u64 = 100_000;

    pub fn new(budget: Budget) -> Self {
        let deadline = budget.time.and_then(|limit| Instant::now().checked_add(limit));
        Self { spent: 0, limit: budget.work, deadline, next_look_at_clock: 0 }
    }

    pub fn spend(&mut self, steps: usize) {
        self.spent += steps as u64;
    }

    pub fn spent(&self) -> u64 {
        self.spent
    }

    pub fn is_exhausted(&mut self) -> bool {
        if let Some(deadline) = self.deadline
            && self.spent >= self.next_look_at_clock
        {
            self.next_look_at_clock = self.spent + Self::WORK_BETWEEN_LOOKS_AT_CLOCK;
            if Instant::now() >= deadline {
                self.limit = 0;
            }
        }
        self.spent >= self.limit
    }
}
