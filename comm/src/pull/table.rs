//! The producer's side: offers and requests meet by step and key, whichever comes first.

use std::collections::{HashMap, HashSet, VecDeque};

/// How many request ids are remembered, as in TensorFlow.
const REMEMBERED_IDS: usize = 100_000;

/// The most requests that may wait for an offer.
const MAX_WAITING: usize = 16_384;

/// Bounds on responses that are kept until their acknowledgement. The newest is kept whatever its size.
const MAX_CACHED: usize = 4096;
const MAX_CACHED_BYTES: usize = 256 << 20;

pub(crate) type Key = (i64, String);

pub(crate) struct Request<Caller> {
    /// Repeated when the call is. 0 for a call that will not be.
    pub id: i64,
    pub bytes: usize,
    pub caller: Caller,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Refusal<Buffer> {
    /// The id was seen before, and its response is no longer kept.
    Repeated,
    /// Another request waits for the same buffer.
    Taken,
    /// The buffer, which stays on offer, has another size.
    WrongSize(Buffer),
    TooManyWaiting,
}

/// What to tell a caller now.
pub(crate) type Answer<Buffer, Caller> = Option<(Caller, Result<Buffer, Refusal<Buffer>>)>;

pub(crate) struct Table<Buffer, Caller> {
    offered: HashMap<Key, Buffer>,
    waiting: HashMap<Key, Request<Caller>>,
    /// By request id, oldest first.
    cached: VecDeque<(i64, Key, Buffer)>,
    cached_bytes: usize,
    served: HashSet<i64>,
    served_in_order: VecDeque<i64>,
}

impl<Buffer: AsRef<[u8]> + Clone, Caller> Table<Buffer, Caller> {
    pub fn new() -> Self {
        let (offered, waiting, cached, served, served_in_order) = Default::default();
        Self { offered, waiting, cached, cached_bytes: 0, served, served_in_order }
    }

    pub fn is_offered(&self, key: &Key) -> bool {
        self.offered.contains_key(key)
    }

    pub fn offer(&mut self, key: Key, buffer: Buffer) -> Answer<Buffer, Caller> {
        match self.waiting.remove(&key) {
            Some(request) => self.serve(key, buffer, request),
            None => {
                self.offered.insert(key, buffer);
                None
            }
        }
    }

    pub fn request(&mut self, key: Key, request: Request<Caller>) -> Answer<Buffer, Caller> {
        if self.served.contains(&request.id) {
            let same = |(id, known, buffer): &&(i64, Key, Buffer)| {
                (*id, known, buffer.as_ref().len()) == (request.id, &key, request.bytes)
            };
            let kept = self.cached.iter().find(same).map(|(_, _, buffer)| buffer.clone());
            return Some((request.caller, kept.ok_or(Refusal::Repeated)));
        }
        if let Some(buffer) = self.offered.remove(&key) {
            return self.serve(key, buffer, request);
        }
        match self.waiting.get(&key) {
            Some(first) if request.id == 0 || first.id != request.id => Some((request.caller, Err(Refusal::Taken))),
            None if self.waiting.len() >= MAX_WAITING => Some((request.caller, Err(Refusal::TooManyWaiting))),
            // A repeat takes the place of the first call, whose connection may have broken unnoticed.
            _ => self.waiting.insert(key, request).map(|first| (first.caller, Err(Refusal::Repeated))),
        }
    }

    /// Forgets the request that waits for `key` if its caller has gone, so that it does not swallow the buffer.
    #[cfg(feature = "grpc")]
    pub fn withdraw(&mut self, key: &Key, has_gone: impl FnOnce(&Caller) -> bool) {
        if self.waiting.get(key).is_some_and(|request| has_gone(&request.caller)) {
            self.waiting.remove(key);
        }
    }

    pub fn acknowledge(&mut self, id: i64) {
        if let Some(place) = self.cached.iter().position(|entry| entry.0 == id) {
            self.forget(place);
        }
    }

    fn serve(&mut self, key: Key, buffer: Buffer, request: Request<Caller>) -> Answer<Buffer, Caller> {
        if buffer.as_ref().len() != request.bytes {
            self.offered.insert(key, buffer.clone());
            return Some((request.caller, Err(Refusal::WrongSize(buffer))));
        }
        if request.id != 0 {
            self.remember(request.id, key, buffer.clone());
        }
        Some((request.caller, Ok(buffer)))
    }

    fn remember(&mut self, id: i64, key: Key, buffer: Buffer) {
        self.served.insert(id);
        self.served_in_order.push_back(id);
        if self.served_in_order.len() > REMEMBERED_IDS {
            self.served_in_order.pop_front().map(|oldest| self.served.remove(&oldest));
        }
        self.cached_bytes += buffer.as_ref().len();
        self.cached.push_back((id, key, buffer));
        while self.cached.len() > MAX_CACHED || self.cached.len() > 1 && self.cached_bytes > MAX_CACHED_BYTES {
            self.forget(0);
        }
    }

    fn forget(&mut self, place: usize) {
        self.cached_bytes -= self.cached.remove(place).map_or(0, |(_, _, buffer)| buffer.as_ref().len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(
        table: &mut Table<&'static [u8], ()>,
        step: i64,
        id: i64,
    ) -> Option<Result<&'static [u8], Refusal<&'static [u8]>>> {
        table.request((step, String::new()), Request { id, bytes: 1, caller: () }).map(|((), answer)| answer)
    }

    #[test]
    fn unacknowledged_responses_are_bounded() {
        let mut table = Table::new();
        for step in 1..=MAX_CACHED as i64 + 1 {
            table.offer((step, String::new()), &b"x"[..]);
            assert_eq!(ask(&mut table, step, step), Some(Ok(&b"x"[..])));
        }
        assert_eq!((table.cached.len(), table.cached_bytes), (MAX_CACHED, MAX_CACHED));
        assert_eq!(ask(&mut table, 1, 1), Some(Err(Refusal::Repeated)));
        assert_eq!(ask(&mut table, 2, 2), Some(Ok(&b"x"[..])));
        table.acknowledge(2);
        assert_eq!(ask(&mut table, 2, 2), Some(Err(Refusal::Repeated)));
        assert!(!table.is_offered(&(2, String::new())));
    }

    #[test]
    fn waiting_requests_are_bounded() {
        let mut table = Table::new();
        assert!((0..MAX_WAITING as i64).all(|step| ask(&mut table, step, 0).is_none()));
        assert_eq!(ask(&mut table, -1, 0), Some(Err(Refusal::TooManyWaiting)));
        assert_eq!(ask(&mut table, 0, 0), Some(Err(Refusal::Taken)));
    }
}
