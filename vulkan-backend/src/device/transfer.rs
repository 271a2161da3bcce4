//! Moving bytes between the host and the device, through staging memory where the host cannot map the device's.

use vulkhlo_core::Result;

use super::{Allocation, Device, Region};

/// Transfers go in pieces of this size, so that staging and the caller's own buffering stay small.
const PIECE_BYTES: usize = 8 << 20;

/// The offsets and sizes of the pieces of a transfer.
fn pieces(bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..bytes).step_by(PIECE_BYTES).map(move |start| (start, PIECE_BYTES.min(bytes - start)))
}

/// Fills each piece from a slice.
fn copy_from(data: &[u8]) -> impl FnMut(usize, &mut [u8]) -> Result<()> {
    |start, piece| {
        piece.copy_from_slice(&data[start..][..piece.len()]);
        Ok(())
    }
}

impl Device {
    /// A new allocation that starts with these bytes.
    pub(crate) fn upload_bytes(&self, data: &[u8]) -> Result<Allocation> {
        self.upload(data.len(), copy_from(data))
    }

    /// A new allocation whose first `bytes` are written by `fill`, in order, given each piece's offset.
    pub(crate) fn upload(
        &self,
        bytes: usize,
        mut fill: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<Allocation> {
        let mut allocation = self.allocate(bytes)?;
        match allocation.mapped_mut() {
            Some(memory) => pieces(bytes).try_for_each(|(start, size)| fill(start, &mut memory[start..][..size]))?,
            None => self.write_staged(&allocation, 0, bytes, fill)?,
        }
        Ok(allocation)
    }

    /// Overwrites bytes that nothing else is using.
    pub(crate) fn write(&self, to: &Allocation, offset: usize, data: &[u8]) -> Result<()> {
        if to.write_mapped(offset, data) {
            return Ok(());
        }
        self.write_staged(to, offset, data.len(), copy_from(data))
    }

    /// Reads bytes that nothing is writing.
    pub(crate) fn read(&self, from: &Allocation, offset: usize, out: &mut [u8]) -> Result<()> {
        self.0.driver.check_alive()?;
        if from.read_mapped(offset, out) {
            return Ok(());
        }
        let staging = self.allocate_on_host(PIECE_BYTES.min(out.len()))?;
        for (start, size) in pieces(out.len()) {
            self.copy(from.region(offset + start, size), staging.region(0, size))?;
            staging.read_mapped(0, &mut out[start..][..size]);
        }
        Ok(())
    }

    /// Copies on the device, and waits for it.
    pub(crate) fn copy(&self, from: Region, to: Region) -> Result<()> {
        if from.bytes == 0 {
            return Ok(());
        }
        self.with_worker(|worker| {
            worker.submit_once(|store| {
                let mut encoder = store.begin()?;
                encoder.copy(from, to);
                encoder.finish()
            })
        })
    }

    fn write_staged(
        &self,
        to: &Allocation,
        offset: usize,
        bytes: usize,
        mut fill: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let mut staging = self.allocate_on_host(PIECE_BYTES.min(bytes))?;
        for (start, size) in pieces(bytes) {
            fill(start, &mut staging.mapped_mut().expect("staging memory is mapped")[..size])?;
            self.copy(staging.region(0, size), to.region(offset + start, size))?;
        }
        Ok(())
    }
}
