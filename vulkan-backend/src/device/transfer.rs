//! Moving bytes between the host and the device.
//!
//! The host reads and writes mapped memory itself. The rest goes through staging memory in pieces, of which several are
//! in flight, so that the host's copy of one overlaps the device's copy of another. On a queue for transfers, they
//! also overlap the work that computes.

use std::collections::VecDeque;
use std::sync::Arc;

use vulkhlo_core::Result;

use super::stream::STAGING_BYTES;
use super::{Allocation, Device, Purpose, Region, Stream, Ticket};

const PIECE_BYTES: usize = STAGING_BYTES / 4;
/// A shorter copy takes less time than passing from one queue to another.
const MIN_OVERLAPPED_BYTES: usize = 1 << 20;

/// The offsets and sizes of the pieces of a transfer.
fn pieces(bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..bytes).step_by(PIECE_BYTES).map(move |start| (start, PIECE_BYTES.min(bytes - start)))
}

/// Fills each piece from a slice.
pub(super) fn copy_from(data: &[u8]) -> impl FnMut(usize, &mut [u8]) -> Result<()> {
    |start, piece| {
        piece.copy_from_slice(&data[start..][..piece.len()]);
        Ok(())
    }
}

impl Device {
    /// A new allocation with a constant's bytes.
    pub(crate) fn upload_constant(&self, data: &[u8]) -> Result<Allocation> {
        self.fill(self.allocate(data.len(), Purpose::Constant)?, data.len(), copy_from(data))
    }

    /// A new allocation whose first `bytes` are written by `fill`, in order, given each piece's offset.
    pub(crate) fn upload(&self, bytes: usize, fill: impl FnMut(usize, &mut [u8]) -> Result<()>) -> Result<Allocation> {
        self.fill(self.allocate(bytes, Purpose::Tensor)?, bytes, fill)
    }

    /// Reads bytes that nothing writes after the ticket `written`.
    pub(crate) fn read(&self, from: &Allocation, offset: usize, out: &mut [u8], written: Ticket) -> Result<()> {
        if from.is_readable() || out.is_empty() {
            self.wait(written)?;
            from.read_mapped(offset, out);
            return Ok(());
        }
        let (mut in_flight, bytes) = (VecDeque::new(), out.len());
        // However short it is, it should not wait for later work.
        let overlaps = bytes >= MIN_OVERLAPPED_BYTES || written < self.0.driver.compute().submitted();
        let mut stream = if overlaps { self.transfer_stream(written)? } else { self.stream()? };
        let mut receive = |stream: &Stream, (ticket, staging, start, size): (Ticket, Arc<Allocation>, usize, usize)| {
            stream.wait(ticket).map(|()| staging.read_mapped(0, &mut out[start..][..size]))
        };
        for (start, size) in pieces(bytes) {
            let staging = Arc::new(stream.allocate_staging(size)?);
            stream.copy(from.region(offset + start, size), staging.region(0, size), Some(staging.clone()))?;
            in_flight.push_back((stream.ticket(), staging, start, size));
            if in_flight.len() == STAGING_BYTES / PIECE_BYTES {
                in_flight.pop_front().map(|piece| receive(&stream, piece)).transpose()?;
            }
        }
        in_flight.into_iter().try_for_each(|piece| receive(&stream, piece))
    }

    /// A new allocation with a copy of some bytes of this device.
    pub(crate) fn duplicate(&self, from: Region) -> Result<Allocation> {
        let mut to = self.allocate(from.bytes, Purpose::Tensor)?;
        let mut stream = self.stream()?;
        if from.bytes > 0 {
            stream.copy(from, to.region(0, from.bytes), None)?;
        }
        to.busy_until = stream.ticket();
        Ok(to)
    }

    fn fill(
        &self,
        mut to: Allocation,
        bytes: usize,
        mut fill: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<Allocation> {
        // Work in flight may still use the memory for its last owner. A copy queues behind that.
        let is_idle = self.is_done(to.busy_until);
        if let Some(memory) = to.mapped_mut().filter(|_| is_idle) {
            pieces(bytes).try_for_each(|(start, size)| fill(start, &mut memory[start..][..size]))?;
        } else {
            let overlaps = bytes >= MIN_OVERLAPPED_BYTES;
            let mut stream = if overlaps { self.transfer_stream(to.busy_until)? } else { self.stream()? };
            stream.write_staged(&to, 0, bytes, fill)?;
            to.busy_until = stream.join()?;
        }
        Ok(to)
    }
}

impl Stream<'_> {
    /// Overwrites bytes of the caller's own, after its commands so far.
    pub fn write(&mut self, to: &Allocation, offset: usize, data: &[u8]) -> Result<()> {
        self.submit()?;
        if self.device.is_done(self.ticket()) && to.write_mapped(offset, data) {
            return Ok(());
        }
        self.write_staged(to, offset, data.len(), copy_from(data))
    }

    /// Overwrites the first few words of memory of the caller's own, ahead of its commands and in one batch with them.
    pub fn update(&mut self, to: &Allocation, data: &[u8]) -> Result<()> {
        if data.is_empty() || to.is_mapped() && self.device.is_done(self.ticket()) && to.write_mapped(0, data) {
            return Ok(());
        }
        self.push_once(None, |encoder| {
            encoder.update(to.region(0, data.len()), data);
            Ok(())
        })
    }

    fn write_staged(
        &mut self,
        to: &Allocation,
        offset: usize,
        bytes: usize,
        mut fill: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        for (start, size) in pieces(bytes) {
            let mut staging = self.allocate_staging(size)?;
            fill(start, &mut staging.mapped_mut().expect("staging memory is mapped")[..size])?;
            self.copy(staging.region(0, size), to.region(offset + start, size), Some(Arc::new(staging)))?;
        }
        Ok(())
    }

    fn copy(&mut self, from: Region, to: Region, staging: Option<Arc<Allocation>>) -> Result<()> {
        self.submit_once(staging, |encoder| {
            encoder.copy(from, to);
            Ok(())
        })
    }
}
