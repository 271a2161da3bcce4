//! The file of a cache. Drivers do not all check what they are given, so we do.
//!
//! It holds a line with its kind and [`VERSION`], a line with the key, a checksum of all else, and the data.

use std::fs;
use std::hash::Hasher;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

const VERSION: u32 = 1;
/// A cache that grows past this is started anew.
const MAX_BYTES: u64 = 256 << 20;

pub(super) struct CacheFile {
    path: PathBuf,
    header: Vec<u8>,
}

impl CacheFile {
    /// `key` names all that the data depends on.
    pub fn new(folder: &Path, kind: &str, key: &str) -> Self {
        let header = format!("vulkhlo {kind} {VERSION}\n{key}\n").into_bytes();
        Self { path: folder.join(format!("{kind}-{:016x}.bin", checksum(&[&header]))), header }
    }

    /// The data, unless the file is missing, damaged, stale or too large.
    pub fn read(&self) -> Option<Vec<u8>> {
        fs::metadata(&self.path).ok().filter(|file| file.is_file() && file.len() <= MAX_BYTES)?;
        let mut contents = Vec::new();
        fs::File::open(&self.path).ok()?.take(MAX_BYTES).read_to_end(&mut contents).ok()?;
        let (sum, data) = contents.strip_prefix(self.header.as_slice())?.split_first_chunk()?;
        (u64::from_le_bytes(*sum) == checksum(&[&self.header, data])).then(|| data.to_vec())
    }

    /// Replaces the file in one step, so that other processes see all of the old one or all of the new.
    pub fn write(&self, data: &[u8]) -> io::Result<()> {
        static WRITES: AtomicU64 = AtomicU64::new(0);
        let unique = format!("{}-{}.tmp", std::process::id(), WRITES.fetch_add(1, Ordering::Relaxed));
        let draft = self.path.with_extension(unique);
        let sum = checksum(&[&self.header, data]).to_le_bytes();
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let written =
            fs::write(&draft, [&self.header, &sum[..], data].concat()).and_then(|()| fs::rename(&draft, &self.path));
        if written.is_err() {
            let _ = fs::remove_file(&draft);
        }
        written
    }
}

fn checksum(parts: &[&[u8]]) -> u64 {
    let mut hasher = Fnv::default();
    parts.iter().for_each(|part| hasher.write(part));
    hasher.finish()
}

/// FNV-1a, which unlike the standard library's hasher is the same in every build.
pub(crate) struct Fnv(u64);

impl Default for Fnv {
    fn default() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }
}

impl Hasher for Fnv {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_damage_or_another_key_reads_as_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let file = CacheFile::new(folder.path(), "test", "device a");
        assert_eq!(file.read(), None);
        file.write(b"compiled").unwrap();
        assert_eq!(file.read().unwrap(), b"compiled");

        let good = fs::read(&file.path).unwrap();
        let other = CacheFile::new(folder.path(), "test", "device b");
        fs::write(&other.path, &good).unwrap();
        assert_eq!(other.read(), None);
        for position in 0..good.len() {
            let mut flipped = good.clone();
            flipped[position] ^= 1;
            for damaged in [&flipped[..], &good[..position]] {
                fs::write(&file.path, damaged).unwrap();
                assert_eq!(file.read(), None, "damage at {position}");
            }
        }
    }

    #[test]
    fn a_reader_among_writers_always_sees_a_whole_file() {
        let folder = tempfile::tempdir().unwrap();
        let file = || CacheFile::new(folder.path(), "test", "device");
        file().write(&[0; 5000]).unwrap();
        std::thread::scope(|scope| {
            for byte in 1..4 {
                scope.spawn(move || {
                    for _ in 0..30 {
                        file().write(&[byte; 5000]).unwrap();
                        assert_eq!(file().read().unwrap().len(), 5000);
                    }
                });
            }
        });
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
