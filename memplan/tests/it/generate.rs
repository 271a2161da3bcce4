//! Problems for the tests and the benchmarks.

use fastrand::Rng;
use vulkhlo_memplan::{Buffer, Problem};

/// A product of a factor and of powers of two symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Monomial(pub usize, pub [u32; 2]);

impl Monomial {
    pub fn at(&self, values: &[usize]) -> Result<usize, &'static str> {
        let multiply = |product: usize, (value, power): (&usize, u32)| product.checked_mul(value.checked_pow(power)?);
        values.iter().zip(self.1).try_fold(self.0, multiply).ok_or("the size overflows")
    }
}

/// The activations of a transformer's forward pass, 16 to a layer, in the batch size and the sequence length.
pub fn transformer(layers: usize) -> Problem<Monomial> {
    let (hidden, wide) = (Monomial(1024, [1, 1]), Monomial(4096, [1, 1]));
    let (scores, row_sums, statistics) = (Monomial(32, [1, 2]), Monomial(32, [1, 1]), Monomial(4, [1, 1]));
    // Each step's result, and the step that last reads it.
    let layer = [
        (hidden, 10),
        (statistics, 2),
        (hidden, 5),
        (hidden, 6),
        (hidden, 6),
        (hidden, 9),
        (scores, 8),
        (row_sums, 8),
        (scores, 9),
        (hidden, 10),
        (hidden, 16),
        (statistics, 12),
        (hidden, 13),
        (wide, 14),
        (wide, 15),
        (hidden, 16),
    ];
    let mut problem = Problem::new();
    problem.push(Buffer::new(0..16 * layers, Monomial(4, [0, 2])).named("mask"));
    for first in (0..layers).map(|index| 16 * index) {
        for (step, (size, last_read)) in layer.into_iter().enumerate() {
            problem.push(Buffer::new(first + step..first + last_read + 1, size));
        }
    }
    problem
}

/// Buffers that fill `height` bytes at every one of `steps`, so that the best arena is known.
pub fn perfect_packing(rng: &mut Rng, steps: usize, height: usize, cuts: usize) -> Problem {
    let mut pieces = vec![(0..steps, height)];
    for _ in 0..cuts {
        let (lifetime, size) = pieces.swap_remove(rng.usize(..pieces.len()));
        if rng.bool() && lifetime.len() > 1 {
            let cut = rng.usize(lifetime.start + 1..lifetime.end);
            pieces.extend([(lifetime.start..cut, size), (cut..lifetime.end, size)]);
        } else {
            let cut = rng.usize(..=size);
            pieces.extend([(lifetime.clone(), cut), (lifetime, size - cut)]);
        }
    }
    pieces.into_iter().map(|(lifetime, size)| Buffer::new(lifetime, size)).collect()
}

/// One buffer starts at each step. Most are short-lived, and one in a hundred stays for up to a tenth of the time.
pub fn long_program(rng: &mut Rng, count: usize) -> Problem {
    let buffer = |step| {
        let longest = if rng.usize(..100) == 0 { count / 10 } else { 20 };
        Buffer::new(step..step + rng.usize(1..=longest), rng.usize(1..=16) << rng.usize(6..16))
    };
    (0..count).map(buffer).collect()
}
