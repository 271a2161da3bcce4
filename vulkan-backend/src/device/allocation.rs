//! Ranges of device memory: owned, and as commands name them.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use ash::vk;

use super::Ticket;
use super::block::Block;
use super::heap::{Heap, Purpose};
use super::memory::HostAccess;

/// A range of a block, which returns to its heap when it is dropped. Work that is already queued may go on using it.
pub(crate) struct Allocation {
    pub(super) heap: Arc<Heap>,
    pub(super) block: Arc<Block>,
    pub(super) offset: usize,
    pub(super) bytes: usize,
    pub(super) purpose: Purpose,
    /// When it is new, the last work that may use it for an earlier owner. Once it is filled, the work that fills it.
    pub busy_until: Ticket,
}

impl Allocation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Some of its bytes, for commands.
    pub fn region(&self, offset: usize, bytes: usize) -> Region {
        let Block { id, buffer, device_address, .. } = *self.block;
        let start = self.heap.kind.margin() + self.offset_in_block(offset, bytes);
        Region { block: id, buffer, device_address, start, bytes }
    }

    pub fn whole(&self) -> Region {
        self.region(0, self.bytes)
    }

    /// Its bytes, if the host can map them. No submitted work may be using them.
    pub(super) fn mapped_mut(&mut self) -> Option<&mut [u8]> {
        let address = self.host_address(0, self.bytes)?;
        // SAFETY: no other allocation overlaps this one, which is borrowed exclusively.
        Some(unsafe { std::slice::from_raw_parts_mut(address.as_ptr(), self.bytes) })
    }

    /// Whether the host writes it in place.
    pub(super) fn is_mapped(&self) -> bool {
        self.heap.kind.access != HostAccess::None
    }

    /// Whether the host reads it in place.
    pub fn is_readable(&self) -> bool {
        self.heap.kind.access == HostAccess::ReadWrite
    }

    /// Copies out bytes that the host can map, if there are any. No submitted work may be writing them.
    pub fn read_mapped(&self, offset: usize, out: &mut [u8]) {
        if !out.is_empty() {
            let address = self.host_address(offset, out.len()).expect("the memory is mapped");
            // SAFETY: the range is mapped, and only the execution that owns an allocation writes to it.
            unsafe { address.as_ptr().copy_to_nonoverlapping(out.as_mut_ptr(), out.len()) };
        }
    }

    /// Copies bytes in, and says whether the host could map them. Nothing else may be using them.
    pub(super) fn write_mapped(&self, offset: usize, data: &[u8]) -> bool {
        let Some(address) = self.host_address(offset, data.len()) else { return false };
        // SAFETY: the range is mapped, and the caller is the execution that owns the allocation.
        unsafe { address.as_ptr().copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        true
    }

    fn host_address(&self, offset: usize, bytes: usize) -> Option<NonNull<u8>> {
        self.block.address(self.offset_in_block(offset, bytes), bytes)
    }

    fn offset_in_block(&self, offset: usize, bytes: usize) -> usize {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset, "a range leaves its allocation");
        self.offset + offset
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.heap.free(self);
    }
}

/// Bytes of device memory, as commands name them. It does not keep them alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Region {
    /// Which block. No two blocks of a device ever have the same number. Where kernels take pointers, it is an entry
    /// of their table instead, and there is no buffer.
    pub block: u64,
    pub buffer: vk::Buffer,
    /// The device's address of the block, or 0 if kernels take no addresses.
    pub device_address: u64,
    pub start: usize,
    pub bytes: usize,
}

impl Region {
    pub fn end(&self) -> usize {
        self.start + self.bytes
    }

    /// The device's address of its start.
    pub fn address(&self) -> u64 {
        self.device_address + self.start as u64
    }

    /// Whether they share a byte.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.block == other.block && self.start.max(other.start) < self.end().min(other.end())
    }

    /// The least range that holds this one and another of the same block.
    pub fn hull(self, other: &Self) -> Self {
        self.spanning(self.start.min(other.start), self.end().max(other.end()))
    }

    /// Another range of the same block.
    pub fn spanning(self, start: usize, end: usize) -> Self {
        Self { start, bytes: end - start, ..self }
    }
}
