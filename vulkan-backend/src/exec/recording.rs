//! Commands that are kept for the next execution with the same sizes, and without pointers the same memory.

use std::collections::HashMap;

use vulkhlo_core::Result;

use super::frame::Frame;
use super::table::Table;
use super::translate::Scratch;
use crate::device::{Allocation, CommandBuffer, CommandStore, Region, Usage};

/// An executable keeps this many recordings, and fewer if their weights add up to more than [`MAX_WEIGHT`].
const MAX_RECORDINGS: usize = 32;
/// A weight counts commands. A recording holds up to half of this, and records the rest anew each time.
const MAX_WEIGHT: usize = 1 << 16;
/// What a command buffer weighs when empty.
const BUFFER_WEIGHT: usize = 8;
/// The bytes of scratch memory or of arguments that weigh as much as a command.
pub(super) const BYTES_PER_COMMAND: usize = 1024;

/// A run of steps that need no host.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct SegmentKey {
    /// The address of the first, which stays put in its program.
    pub first_step: usize,
    /// The counters of the loops around it.
    pub counters: Vec<i64>,
}

pub(super) struct Segment {
    pub steps: usize,
    /// `None` if there are too many commands to keep.
    pub batches: Option<Vec<CommandBuffer>>,
}

/// The commands of one execution.
pub(super) struct Recording {
    signature: Vec<u64>,
    pub kept: Kept,
    pub segments: HashMap<SegmentKey, Segment>,
    /// For each `while`, a gated iteration and how often one submission may hold it, unless that would not gain.
    pub gated: HashMap<SegmentKey, Option<(CommandBuffer, usize)>>,
    /// For each flag that the host cannot map, the commands that copy it to the mailbox.
    pub fetches: HashMap<Region, CommandBuffer>,
    pub mailbox: Option<Allocation>,
    pub scratch: Scratch,
    /// Where kernels take pointers.
    pub table: Option<Table>,
}

/// Storage for a bounded number of commands.
pub(super) struct Kept {
    pub store: CommandStore,
    weight: usize,
}

impl Kept {
    /// Makes room for a buffer of so many commands, if there is any. One run of steps may not take it all.
    pub fn reserve(&mut self, commands: usize, earlier_in_segment: usize) -> bool {
        let weight = self.weight + BUFFER_WEIGHT + commands;
        let fits = weight <= MAX_WEIGHT / 2 && earlier_in_segment + commands <= MAX_WEIGHT / 4;
        if fits {
            self.weight = weight;
        }
        fits
    }
}

impl Recording {
    /// Records into the storage of an evicted recording, if there is one.
    pub fn new(frame: &Frame, signature: Vec<u64>, evicted: Option<Self>) -> Result<Self> {
        let device = &frame.program.device;
        let mut store =
            evicted.map_or_else(|| device.command_store(Usage::Replayed), |evicted| Ok(evicted.kept.store))?;
        store.reset()?;
        let (segments, gated, fetches, scratch) = Default::default();
        let table = frame.program.takes_pointers.then(|| Table::new(frame)).transpose()?;
        Ok(Self { signature, kept: Kept { store, weight: 0 }, segments, gated, fetches, mailbox: None, scratch, table })
    }

    /// Whether there is room to remember one more segment.
    pub fn has_room(&self) -> bool {
        self.segments.len() + self.gated.len() < MAX_WEIGHT / BUFFER_WEIGHT
    }

    fn weight(&self) -> usize {
        self.kept.weight + (self.scratch.bytes() + self.table.as_ref().map_or(0, Table::bytes)) / BYTES_PER_COMMAND
    }
}

/// The recordings that no execution is using, least recently used first.
#[derive(Default)]
pub(super) struct Recordings(Vec<Recording>);

impl Recordings {
    /// The recording with this signature, or else one that it will evict, if any.
    pub fn take(&mut self, signature: &[u64]) -> Result<Recording, Option<Box<Recording>>> {
        match self.0.iter().rposition(|recording| recording.signature == signature) {
            Some(index) => Ok(self.0.remove(index)),
            None => Err((self.0.len() >= MAX_RECORDINGS).then(|| Box::new(self.0.remove(0)))),
        }
    }

    pub fn put(&mut self, recording: Recording) {
        self.0.push(recording);
        let too_many = |all: &[Recording]| {
            all.len() > MAX_RECORDINGS || all.iter().map(Recording::weight).sum::<usize>() > MAX_WEIGHT
        };
        while self.0.len() > 1 && too_many(&self.0) {
            self.0.remove(0);
        }
    }
}
