//! The table of addresses through which kernels that take pointers find their tensors.
//!
//! Commands name an entry and an offset, and no address but the table's own. So they serve every execution with the
//! same sizes, wherever its memory is. The entries are those of the inputs, the owned buffers and the arena's chunks,
//! which are written whenever one has moved, and then of the constants, the table itself and the scratch memory.

use vulkhlo_core::Result;

use super::bindings::UNIT;
use super::frame::Frame;
use crate::device::{Allocation, Purpose, Region, Stream};

const ENTRY_BYTES: usize = size_of::<u64>();

pub(super) struct Table {
    /// The entries, and then room for the arguments of one batch that are not pushed.
    memory: Allocation,
    entries: usize,
    /// The entries that move, as they were last written.
    moving: Option<Vec<u64>>,
}

/// Bytes of the allocation at an entry, as commands name them.
pub(super) fn region(entry: usize, start: usize, bytes: usize) -> Region {
    Region { block: entry as u64, start, bytes, ..Region::default() }
}

impl Table {
    pub fn new(frame: &Frame) -> Result<Self> {
        let (program, entries) = (frame.program, frame.moving().count() + frame.program.constants.len() + 2);
        let bytes = (entries * ENTRY_BYTES).next_multiple_of(UNIT) + program.argument_bytes;
        let memory = program.device.allocate(bytes, Purpose::Scratch)?;
        Ok(Self { memory, entries, moving: None })
    }

    /// Gives the stream's next commands this execution's addresses. Earlier executions still see their own.
    pub fn write(&mut self, frame: &Frame, stream: &mut Stream) -> Result<()> {
        let address = |memory: &Allocation| memory.whole().address();
        let moving: Vec<_> = frame.moving().map(address).collect();
        if self.moving.as_ref() != Some(&moving) {
            let fixed =
                frame.program.constants.iter().chain([&self.memory]).filter(|_| self.moving.is_none()).map(address);
            let entries: Vec<_> = moving.iter().copied().chain(fixed).collect();
            stream.update(&self.memory, bytemuck::cast_slice(&entries))?;
            self.moving = Some(moving);
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.memory.bytes()
    }

    pub fn address(&self) -> u64 {
        self.memory.whole().address()
    }

    /// The number of the scratch memory's entry, and where that entry is.
    pub fn scratch_entry(&self) -> (usize, Region) {
        (self.entries - 1, self.memory.region((self.entries - 1) * ENTRY_BYTES, ENTRY_BYTES))
    }

    /// How many bytes after the table's start the arguments begin.
    pub fn arguments_start(&self) -> usize {
        (self.entries * ENTRY_BYTES).next_multiple_of(UNIT)
    }

    pub fn arguments(&self, offset: usize, bytes: usize) -> Region {
        self.memory.region(self.arguments_start() + offset, bytes)
    }

    /// The same bytes, as a kernel reaches them.
    pub fn arguments_as_slot(&self, offset: usize, bytes: usize) -> Region {
        region(self.entries - 2, self.arguments_start() + offset, bytes)
    }
}
