//! The schedules of Fourier transforms and of blocked factorizations.

use std::fmt;

use vulkhlo_core::Dim;
use vulkhlo_core::ir::TensorType;
use vulkhlo_core::passes::Routines;

use super::Defaults;
use crate::target::{Family, Target};

/// The largest prime factor of a length that is transformed in registers.
const MAX_PRIME: u32 = 13;
/// The largest butterfly of other factors: between stages in shared memory, and where each is a pass of its own.
const STAGE_RADIX: u32 = 8;
const REGISTER_RADIX: u32 = 16;
/// The lines that a workgroup takes where those lie side by side, so that it loads whole sectors.
const ADJACENT_LINES: u32 = 8;
/// The points that a workgroup takes, unless its lines need more.
const USUAL_POINTS: u32 = 2048;
/// Smaller matrices are better off with the invocations along the batch.
const MIN_ORDER: i64 = 17;
/// The most rows of a QR panel for each invocation, and a bound on the iterations that it spends on each.
const MAX_QR_TURNS: u32 = 128;
const QR_ITERATIONS: u32 = 2048;
/// The most right-hand sides that are solved one by one, and the rows of a block then.
const MAX_VECTORS: i64 = 4;
const VECTOR_BLOCK: u32 = 256;

/// The ops that should reach the target's kernels whole.
pub fn routines(target: &Target) -> Routines {
    let widest_keys = Defaults::of(target).shared_sort_block(8);
    let top_k = widest_keys.map_or(0, |block| i64::from(block) / 4);
    let turns = target.quirks.max_loop_iterations.map_or(u32::MAX, |limit| limit / QR_ITERATIONS).min(MAX_QR_TURNS);
    let qr_rows = (turns * MatrixBlocks::of(target).max_panel_workgroup).into();
    Routines { top_k, fft_prime: MAX_PRIME as usize, matrix_order: Some(MIN_ORDER), qr_rows }
}

/// One dispatch of a Fourier transform.
pub struct FftPass {
    /// The size of each stage's butterflies.
    pub stages: Vec<u32>,
    /// The lines that a workgroup transforms.
    pub lines: u32,
    pub workgroup_size: u32,
}

impl FftPass {
    /// The points of a line.
    pub fn radix(&self) -> u32 {
        self.stages.iter().product()
    }

    /// The distance between lines in shared memory.
    pub fn pitch(&self) -> u32 {
        (self.radix() + self.radix() / 32) | 1
    }
}

impl fmt::Display for FftPass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stages: Vec<_> = self.stages.iter().map(u32::to_string).collect();
        let place = if stages.len() == 1 { "registers" } else { "shared memory" };
        write!(f, "{} lines of {} in {place}", self.lines, stages.join("x"))
    }
}

/// The passes that transform axis 1 of 3, which has this length.
pub fn fft_passes(target: &Target, part: &TensorType, length: u32) -> Vec<FftPass> {
    let lanes = Defaults::of(target).workgroup_size;
    let in_registers = |radix| FftPass { stages: vec![radix], lines: lanes, workgroup_size: lanes };
    if target.family == Family::Cpu {
        return factors(length, REGISTER_RADIX).into_iter().map(in_registers).collect();
    }
    // An eighth of the memory is for the gaps between banks.
    let room = target.caps.shared_bytes / 8 * 7 / (2 * part.element.bytes() as u32);
    let max_workgroup = target.caps.max_invocations.min(512);
    let points = 1 << room.min(STAGE_RADIX * max_workgroup).ilog2();
    let inner = part.dims[2].as_constant().map_or(ADJACENT_LINES, |it| it.clamp(1, ADJACENT_LINES.into()) as u32);
    let is_single = length <= points / inner.next_power_of_two();
    let pass = |radix: u32| {
        let stages = factors(radix, STAGE_RADIX);
        if stages.len() == 1 {
            return in_registers(radix);
        }
        let adjacent = if is_single { inner.next_power_of_two() } else { ADJACENT_LINES };
        let all = part.count().as_constant().map_or(u32::MAX, |count| (count / i64::from(radix)).max(1) as u32);
        let lines = (1 << (points.min(USUAL_POINTS) / radix).max(adjacent).ilog2()).min(all);
        FftPass { stages, lines, workgroup_size: (lines * radix).div_ceil(STAGE_RADIX).next_multiple_of(32) }
    };
    let radices = if is_single { vec![length] } else { factors(length, points / ADJACENT_LINES) };
    radices.into_iter().map(pass).collect()
}

/// Few factors of about the same size, each of which is a prime or at most `most`.
fn factors(mut length: u32, most: u32) -> Vec<u32> {
    let mut primes = Vec::new();
    for prime in 2..=MAX_PRIME {
        while length.is_multiple_of(prime) {
            primes.push(prime);
            length /= prime;
        }
    }
    let dealt = |count: usize| {
        let mut factors = vec![1; count];
        for prime in primes.iter().rev() {
            let least = factors.iter_mut().min()?;
            *least = Some(*least * prime).filter(|&grown| grown <= most || *least == 1)?;
        }
        Some(factors)
    };
    (1..primes.len()).find_map(dealt).unwrap_or(primes.clone())
}

/// How factorizations and triangular solves are cut up.
pub struct MatrixBlocks {
    /// The rows of a block of the diagonal.
    pub width: u32,
    /// The invocations of a workgroup, which lie along a row.
    pub lanes: u32,
    /// The rows that each of them updates, and how much of the block it multiplies in straight code.
    pub tile_rows: u32,
    pub unroll: u32,
    /// With few right-hand sides: the invocations along a row of the triangle, and the rows that they take at once.
    pub row_lanes: u32,
    pub rows_at_once: u32,
    max_panel_workgroup: u32,
}

impl MatrixBlocks {
    pub fn of(target: &Target) -> Self {
        let defaults = Defaults::of(target);
        match defaults.sharing_workgroup {
            Some(max_panel_workgroup) => {
                let (row_lanes, rows_at_once) = (32, 8);
                Self { width: 32, lanes: 64, tile_rows: 8, unroll: 4, row_lanes, rows_at_once, max_panel_workgroup }
            }
            None => {
                let (lanes, tile_rows) = (defaults.workgroup_size, target.caps.vector_registers / 4);
                let (row_lanes, rows_at_once) = (lanes, lanes.min(8));
                Self { width: 32, lanes, tile_rows, unroll: 32, row_lanes, rows_at_once, max_panel_workgroup: lanes }
            }
        }
    }

    /// The rows of a block of a triangular solve, if its right-hand sides are so few that each has its own workgroups.
    pub fn vector_width(right_hand_sides: &Dim) -> Option<u32> {
        right_hand_sides.at_most(MAX_VECTORS).then_some(VECTOR_BLOCK)
    }

    /// The invocations that factor a panel of so many rows.
    pub fn panel_workgroup(&self, rows: u32) -> u32 {
        rows.next_power_of_two().max(32).min(self.max_panel_workgroup)
    }
}
