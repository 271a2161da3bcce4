//! The consumer's side: asks one peer for a few frames ahead, and puts the answers back in order.

use std::collections::BTreeMap;

/// Frames that may be under way from one rank to another.
pub(crate) const WINDOW: usize = 4;

pub(crate) struct Window<Frame> {
    frame_bytes: usize,
    /// The numbers of the next frame to consume, and of the next to ask for.
    next: i64,
    requested: i64,
    arrived: BTreeMap<i64, Frame>,
}

impl<Frame> Window<Frame> {
    pub fn new(frame_bytes: usize) -> Self {
        Self { frame_bytes, next: 0, requested: 0, arrived: BTreeMap::new() }
    }

    /// The number and payload size of a frame to ask for now, while `rest` bytes of a message are due.
    pub fn next_request(&mut self, rest: usize) -> Option<(i64, usize)> {
        let ahead = (self.requested - self.next) as usize;
        let offset = ahead * self.frame_bytes;
        if ahead >= WINDOW || ahead > 0 && offset >= rest {
            return None;
        }
        self.requested += 1;
        Some((self.requested - 1, (rest - offset).min(self.frame_bytes)))
    }

    /// Takes an answer, unless it is a repeat.
    pub fn arrive(&mut self, number: i64, frame: Frame) {
        if number >= self.next {
            self.arrived.entry(number).or_insert(frame);
        }
    }

    pub fn take_next(&mut self) -> Option<Frame> {
        self.arrived.remove(&self.next).inspect(|_| self.next += 1)
    }
}
