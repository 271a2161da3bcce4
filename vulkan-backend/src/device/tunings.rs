//! The results of autotuning on one device, in memory and on disk.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::{Mutex, MutexGuard};

use super::cache_file::CacheFile;
use super::lock;

/// How far the search at one group has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tuned {
    pub is_finished: bool,
    /// How many candidates after the first were tried.
    pub tried: usize,
    /// The best of them as it prints, unless that is the first.
    pub winner: Option<String>,
}

type Table = BTreeMap<u64, Tuned>;

pub(crate) struct Tunings {
    file: Option<CacheFile>,
    table: Mutex<Table>,
}

impl Tunings {
    pub(super) fn open(file: Option<CacheFile>) -> Self {
        Self { table: Mutex::new(file.as_ref().and_then(read).unwrap_or_default()), file }
    }

    pub fn is_empty(&self) -> bool {
        self.table().is_empty()
    }

    /// It changes when a winner does.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = super::cache_file::Fnv::default();
        for (key, Tuned { winner, .. }) in self.table().iter().filter(|(_, tuned)| tuned.winner.is_some()) {
            (key, winner).hash(&mut hasher);
        }
        hasher.finish()
    }

    pub fn get(&self, key: u64) -> Option<Tuned> {
        self.table().get(&key).cloned()
    }

    pub fn is_finished(&self, key: u64) -> bool {
        self.get(key).is_some_and(|tuned| tuned.is_finished)
    }

    pub fn insert(&self, key: u64, tuned: Tuned) {
        self.table().insert(key, tuned);
    }

    /// Adds ours to what other processes have saved meanwhile. Failing to is no error.
    pub fn save(&self) {
        let Some(file) = &self.file else { return };
        let mut all = read(file).unwrap_or_default();
        all.extend(self.table().clone());
        let line = |(key, Tuned { is_finished, tried, winner }): (&u64, &Tuned)| {
            format!("{key} {is_finished} {tried} {}\n", winner.as_deref().unwrap_or_default())
        };
        let _ = file.write(all.iter().map(line).collect::<String>().as_bytes());
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }
}

fn read(file: &CacheFile) -> Option<Table> {
    let entry = |line: &str| {
        let mut words = line.splitn(4, ' ');
        let (key, is_finished) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let (tried, winner) = (words.next()?.parse().ok()?, words.next()?);
        Some((key, Tuned { is_finished, tried, winner: Some(winner.to_owned()).filter(|it| !it.is_empty()) }))
    };
    String::from_utf8(file.read()?).ok()?.lines().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_keep_each_others_results() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Tunings::open(Some(CacheFile::new(folder.path(), "tunings", "device")));
        let tuned = |tried| Tuned { is_finished: true, tried, winner: (tried > 5).then(|| "8 by 4, unrolled".into()) };
        for (tunings, key) in [(open(), 5), (open(), u64::MAX)] {
            tunings.insert(key, tuned(key as u8 as usize));
            tunings.save();
        }
        assert_eq!([5, u64::MAX, 6].map(|key| open().get(key)), [Some(tuned(5)), Some(tuned(255)), None]);
    }
}
