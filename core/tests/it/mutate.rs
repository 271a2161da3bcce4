//! Seeded mutation of a reader's inputs. `VULKHLO_FUZZ_SECONDS` makes each test run on for that long.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;

const EDGES: &[&str] = &[
    "0",
    "1",
    "2",
    "3",
    "-1",
    "64",
    "65536",
    "2147483647",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
];

/// Calls `check` on `rounds` mutations of `seeds`. If it panics, the input is left in a file.
pub fn run(seeds: &[Vec<u8>], rounds: usize, check: impl Fn(&[u8])) {
    let seconds = std::env::var("VULKHLO_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let mut rng = Rng::with_seed(1);
    for round in (0..).take_while(|&round| round < rounds || Instant::now() < deadline) {
        if round == rounds {
            rng.seed(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs());
        }
        let mut input = rng.choice(seeds).unwrap().clone();
        for _ in 0..rng.usize(1..4) {
            mutate(&mut input, &mut rng);
        }
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| check(&input))) {
            let path = format!("{}/mutation-{}", env!("CARGO_TARGET_TMPDIR"), rng.u32(..));
            std::fs::write(&path, input).unwrap();
            eprintln!("the input is in {path}");
            resume_unwind(panic);
        }
    }
}

fn mutate(input: &mut Vec<u8>, rng: &mut Rng) {
    if input.is_empty() {
        return;
    }
    let (at, other) = (rng.usize(..input.len()), rng.usize(..input.len()));
    let span = |from: usize, rng: &mut Rng| from..input.len().min(from + rng.usize(1..24));
    let (range, replacement) = match rng.u8(..12) {
        0 => (at..at + 1, vec![rng.u8(..)]),
        1 => (at..at + 1, vec![input[at] ^ 1 << rng.u8(..8)]),
        2 => (at..at + 1, vec![rng.u8(..5)]),
        3 => (span(at, rng), Vec::new()),
        4 => (at..at, input[span(other, rng)].repeat(if rng.bool() { 1 } else { rng.usize(..200) })),
        5 if rng.bool() => (at..input.len(), Vec::new()),
        5..=8 => (run_after(input, at, u8::is_ascii_digit), rng.choice(EDGES).unwrap().as_bytes().into()),
        _ => {
            let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
            (run_after(input, at, is_word), input[run_after(input, other, is_word)].into())
        }
    };
    input.splice(range, replacement);
}

/// The first whole run of bytes that belong, from `at` on.
fn run_after(input: &[u8], at: usize, belongs: impl Fn(&u8) -> bool) -> std::ops::Range<usize> {
    let skip = |from: usize, wanted| from + input[from..].iter().take_while(|byte| belongs(byte) == wanted).count();
    let start = skip(skip(at, true), false);
    start..skip(start, true)
}
