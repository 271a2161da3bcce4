//! The free ranges of blocks, for suballocation.

use std::collections::{BTreeMap, BTreeSet};

/// A block's id and an offset in it.
type Start = (u64, usize);

/// Best fit, with neighbours merged. The answers depend only on what is free, so a repeated sequence of requests
/// gets the same addresses, and finds its recordings again.
#[derive(Debug, Default)]
pub(super) struct FreeList {
    by_start: BTreeMap<Start, usize>,
    by_size: BTreeSet<(usize, Start)>,
}

impl FreeList {
    /// Takes `bytes` from the smallest range that has them.
    pub fn take(&mut self, bytes: usize) -> Option<Start> {
        let &(size, (block, offset)) = self.by_size.range((bytes, (0, 0))..).next()?;
        self.remove((block, offset));
        if size > bytes {
            self.insert((block, offset + bytes), size - bytes);
        }
        Some((block, offset))
    }

    /// Frees a range, and returns the size of the free range that it is now part of.
    pub fn give(&mut self, (block, mut offset): Start, mut bytes: usize) -> usize {
        bytes += self.remove((block, offset + bytes));
        if let Some((&(_, before), &size)) = self.by_start.range((block, 0)..(block, offset)).next_back()
            && before + size == offset
        {
            bytes += self.remove((block, before));
            offset = before;
        }
        self.insert((block, offset), bytes);
        bytes
    }

    /// Forgets the range that starts here, and returns its size, or 0 if there is none.
    pub fn remove(&mut self, start: Start) -> usize {
        let size = self.by_start.remove(&start).unwrap_or(0);
        self.by_size.remove(&(size, start));
        size
    }

    fn insert(&mut self, start: Start, bytes: usize) {
        self.by_start.insert(start, bytes);
        self.by_size.insert((bytes, start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn never_hands_out_a_byte_twice_and_merges_everything_again() {
        const BYTES: usize = 200;
        let mut rng = fastrand::Rng::with_seed(1);
        let mut list = FreeList::default();
        let mut taken = [[false; BYTES]; 2];
        let mut held = Vec::new();
        for block in 0..2 {
            list.give((block, 0), BYTES);
        }
        for _ in 0..5000 {
            if rng.bool() && !held.is_empty() {
                let (start, bytes): (Start, usize) = held.swap_remove(rng.usize(..held.len()));
                taken[start.0 as usize][start.1..][..bytes].fill(false);
                list.give(start, bytes);
                continue;
            }
            let bytes = rng.usize(1..40);
            match list.take(bytes) {
                Some(start) => {
                    let range = &mut taken[start.0 as usize][start.1..][..bytes];
                    assert!(!range.contains(&true));
                    range.fill(true);
                    held.push((start, bytes));
                }
                None => assert!(taken.iter().all(|block| block.windows(bytes).all(|run| run.contains(&true)))),
            }
        }
        for (start, bytes) in held {
            list.give(start, bytes);
        }
        assert_eq!(list.by_start, BTreeMap::from([((0, 0), BYTES), ((1, 0), BYTES)]));
    }
}
