//! Memory of our own, for a driver on the host's processor to import.
//!
//! Lavapipe would take it from a file, in small pages. Huge ones take fewer entries of the TLB, and the system has
//! nothing to write back.

use std::io;

use memmap2::MmapMut;

/// The size of a huge page, which pointers and sizes are multiples of.
pub(super) const HUGE_PAGE: usize = 2 << 20;

pub(super) struct Pages {
    /// One huge page longer than what is used, which starts at a multiple of that.
    map: MmapMut,
}

impl Pages {
    pub fn new(bytes: usize) -> io::Result<Self> {
        let map = MmapMut::map_anon(bytes.next_multiple_of(HUGE_PAGE) + HUGE_PAGE)?;
        // Where the system has no huge pages, small ones serve.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { map })
    }

    pub fn start(&mut self) -> *mut u8 {
        let first = self.map.as_mut_ptr();
        first.wrapping_add(first.addr().next_multiple_of(HUGE_PAGE) - first.addr())
    }

    pub fn bytes(&self) -> usize {
        self.map.len() - HUGE_PAGE
    }
}
