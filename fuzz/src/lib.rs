//! Feeds a reader damaged copies of good files.
//!
//! A test makes a few rounds from a fixed seed. With `VULKHLO_FUZZ_SECONDS` it goes on for that long with fresh
//! randomness, and an input that hangs is a failure too. The files in `$VULKHLO_FUZZ_SAMPLES/TEST_NAME`, if there is
//! such a folder, then join its samples.

mod corpus;
mod mutate;
mod watch;

use std::fmt::Display;
use std::path::Path;
use std::time::{Duration, Instant};

use corpus::Corpus;
use fastrand::Rng;
use watch::Watch;

/// Calls `read` on `rounds` mutations of `samples`. It may refuse them, but not all.
///
/// The current input is kept in a file, so that it is there after a panic, an abort or a stack overflow.
pub fn run<E: Display>(samples: &[impl AsRef<[u8]>], rounds: usize, read: impl Fn(&[u8]) -> Result<(), E>) {
    let thread = std::thread::current();
    let test = thread.name().and_then(|path| path.rsplit(':').next()).unwrap_or("mutation");
    let seconds = std::env::var("VULKHLO_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().expect("whole seconds"));
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let mut samples: Vec<_> = samples.iter().map(|sample| sample.as_ref().to_vec()).collect();
    if seconds > 0 {
        samples.extend(outside_samples(test));
    }

    let (mut corpus, mut rng) = (Corpus::new(samples), Rng::with_seed(1));
    let mut watch = Watch::start(test, seconds > 0);
    let (mut made, mut accepted) = (0, 0);
    while made < rounds || Instant::now() < deadline {
        if made == rounds {
            rng = Rng::new();
        }
        let mut input = corpus.choose(&mut rng).to_vec();
        for _ in 0..rng.usize(1..4) {
            mutate::once(&mut input, corpus.choose(&mut rng), &mut rng);
        }
        match watch.over(&input, || read(&input)) {
            Ok(()) => {
                accepted += 1;
                corpus.add_accepted(input, &mut rng);
            }
            Err(error) => corpus.add_refused(input, &error.to_string(), &mut rng),
        }
        made += 1;
    }
    let slowest = watch.finish();
    println!("{test}: {accepted} of {made} inputs were accepted, and the slowest took {slowest:.1?}");
    assert!(accepted > 0, "no changed input is accepted, so little is tested");
}

fn outside_samples(test: &str) -> Vec<Vec<u8>> {
    let folder = std::env::var_os("VULKHLO_FUZZ_SAMPLES").map(|root| Path::new(&root).join(test));
    let Some(folder) = folder.filter(|folder| folder.exists()) else { return Vec::new() };
    std::fs::read_dir(folder).unwrap().map(|entry| std::fs::read(entry.unwrap().path()).unwrap()).collect()
}
