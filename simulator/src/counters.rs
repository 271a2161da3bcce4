//! What a GPU's memory system would make of the accesses.

const SECTOR_BYTES: usize = 32;
const BANKS: usize = 32;

/// Totals over the accesses of each subgroup, as if there were no cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// The bytes of the 32-byte sectors that loads from buffers touch.
    pub sector_bytes_loaded: u64,
    /// The bytes that they ask for. They equal those of the sectors if all loads are coalesced.
    pub bytes_loaded: u64,
    /// The same two for stores.
    pub sector_bytes_stored: u64,
    /// The bytes that stores write.
    pub bytes_stored: u64,
    /// How often shared memory's 32 banks of a word had to repeat an access.
    pub bank_conflicts: u64,
    /// The multiply-adds of cooperative matrices.
    pub matrix_operations: u64,
    /// The most iterations of all its loops that any one invocation ran.
    pub serial_steps: u64,
}

impl Counters {
    /// One subgroup's access to a buffer, of `bytes` at each of these addresses.
    pub(crate) fn count_buffer(&mut self, mut addresses: Vec<usize>, bytes: usize, is_store: bool) {
        addresses.sort_unstable();
        addresses.dedup();
        let used = addresses.len() * bytes;
        addresses.dedup_by_key(|address| *address / SECTOR_BYTES);
        let totals = match is_store {
            true => [&mut self.bytes_stored, &mut self.sector_bytes_stored],
            false => [&mut self.bytes_loaded, &mut self.sector_bytes_loaded],
        };
        totals
            .into_iter()
            .zip([used, addresses.len() * SECTOR_BYTES])
            .for_each(|(total, bytes)| *total += bytes as u64);
    }

    /// One subgroup's access to these elements of a shared array. As many as fill the banks are served together.
    pub(crate) fn count_shared(&mut self, elements: &[usize], words: usize) {
        for together in elements.chunks(BANKS / words) {
            let (mut distinct, mut banks) = (together.to_vec(), [0; BANKS]);
            distinct.sort_unstable();
            distinct.dedup();
            distinct.iter().for_each(|element| banks[element * words % BANKS] += 1);
            self.bank_conflicts += banks.into_iter().max().unwrap_or(1) - 1;
        }
    }
}
