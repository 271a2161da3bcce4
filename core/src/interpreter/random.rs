//! Random numbers: XLA's bit generators, bit for bit, and our stream for the op `rng`.

use super::number::{Bits, Number, from_bits, from_numbers, mask, number};
use super::view::{View, count};
use crate::ir::{Distribution, Element, RngAlgorithm, Tensor};
use crate::{Error, Result};

/// Threefry-2x32 with 20 rounds (Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3").
fn threefry(key: u64, counter: u64) -> [u32; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let ([k0, k1], [c0, c1]) = (split(key), split(counter));
    let keys = [k0, k1, k0 ^ k1 ^ 0x1bd1_1bda];
    let (mut a, mut b) = (c0.wrapping_add(k0), c1.wrapping_add(k1));
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            a = a.wrapping_add(b);
            b = b.rotate_left(rotation) ^ a;
        }
        a = a.wrapping_add(keys[group % 3]);
        b = b.wrapping_add(keys[(group + 1) % 3]).wrapping_add(group as u32);
    }
    [a, b]
}

/// Philox-4x32 with 10 rounds, from the same paper.
fn philox(key: u64, counter: u128) -> [u32; 4] {
    let (mut key, mut x) = (split(key), [0, 32, 64, 96].map(|shift| (counter >> shift) as u32));
    for _ in 0..10 {
        let [low0, high0] = split(u64::from(x[0]) * 0xd251_1f53);
        let [low1, high1] = split(u64::from(x[2]) * 0xcd9e_8d57);
        x = [high1 ^ x[1] ^ key[0], low1, high0 ^ x[3] ^ key[1], low0];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    x
}

fn split(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

fn join([low, high]: [u32; 2]) -> Bits {
    Bits::from(low) | Bits::from(high) << 32
}

/// The next state and the bits. The state is a key and a counter; types narrower than 32 bits keep the low bits.
pub(super) fn bit_generator(
    algorithm: RngAlgorithm,
    state: &Tensor,
    element: Element,
    dims: &[usize],
) -> Result<Vec<Tensor>> {
    if !matches!(state.data::<u8>().len(), 16 | 24) {
        return Err(Error::unsupported(format!("a generator's state is u64[2] or u64[3], not {}", state.ty())));
    }
    let (words, mut next) = (state.data::<u64>(), state.clone());
    let (key, wide) = (words[0], element.bytes() == 8);
    let bits = if algorithm == RngAlgorithm::ThreeFry {
        let block = |index: usize| threefry(key, words[1].wrapping_add(index as u64));
        let (bits, blocks) = if wide {
            (from_bits(element, dims, (0..).map(|index| join(block(index))))?, count(dims))
        } else {
            threefry_in_pairs(block, element, dims)?
        };
        next.data_mut::<u64>()[1] = words[1].wrapping_add(blocks as u64);
        bits
    } else {
        // Without a third word, the key doubles as the counter's high half.
        let counter = u128::from(words[1]) | u128::from(*words.get(2).unwrap_or(&key)) << 64;
        let blocks = (0..).map(|index| philox(key, counter.wrapping_add(index)));
        let bits = if wide {
            from_bits(element, dims, blocks.flat_map(|[a, b, c, d]| [join([a, b]), join([c, d])]))?
        } else {
            from_bits(element, dims, blocks.flatten().map(Bits::from))?
        };
        let counter = counter.wrapping_add(count(dims).div_ceil(if wide { 2 } else { 4 }) as u128);
        next.data_mut::<u64>()[1..].copy_from_slice(&[counter as u64, (counter >> 64) as u64][..words.len() - 1]);
        bits
    };
    Ok(vec![next, bits])
}

/// A block's two words go to neighbours along the first even axis, or else the longest. Also gives the blocks used.
fn threefry_in_pairs(block: impl Fn(usize) -> [u32; 2], element: Element, dims: &[usize]) -> Result<(Tensor, usize)> {
    let view = View::dense(if dims.is_empty() { &[1] } else { dims });
    let longest = (0..view.dims.len()).rev().max_by_key(|&axis| view.dims[axis]);
    let axis = view.dims.iter().position(|size| size % 2 == 0).or(longest).unwrap_or(0);
    let (outer, pairs, inner) = (count(&view.dims[..axis]), view.dims[axis].div_ceil(2), view.strides[axis]);
    let word = |offset: usize| {
        let (before, along) = (offset / inner / view.dims[axis], view.coordinate(offset, axis));
        block((before * pairs + along / 2) * inner + offset % inner)[along % 2].into()
    };
    Ok((from_bits(element, dims, (0..).map(word))?, count(&[outer, pairs, inner])))
}

/// The result of an `rng`: element `i` is made from the Threefry block with key `draw` and counter `i`.
pub(super) fn rng(distribution: Distribution, draw: u64, a: &Tensor, b: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let (element, a, b) = (a.element(), number(a, 0), number(b, 0));
    let sample = |index: u64| {
        let block = threefry(draw, index);
        match (distribution, element.format()) {
            (Distribution::Uniform, None) => {
                let range = (b.int() - a.int()) as Bits & mask(64);
                Number::Int(a.int() + join(block).checked_rem(range).unwrap_or(0) as i128)
            }
            (Distribution::Uniform, Some(format)) => {
                let fraction =
                    libm::scalbn((join(block) >> (64 - format.mantissa_bits)) as f64, -(format.mantissa_bits as i32));
                let value = Number::Real(a.real() + fraction * (b.real() - a.real()));
                if Number::decode(element, value.encode(element)) == b { a } else { value }
            }
            (Distribution::Normal, _) => {
                let [u, v] = block.map(|word| f64::from((word >> 8) + 1) / f64::from(1 << 24));
                Number::Real(a.real() + b.real() * (-2.0 * u.ln()).sqrt() * (std::f64::consts::TAU * v).cos())
            }
        }
    };
    from_numbers(element, dims, (0..).map(sample))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The known answers that come with Random123.
    #[test]
    fn blocks_match_the_reference() {
        assert_eq!(threefry(0, 0), [0x6b20_0159, 0x99ba_4efe]);
        assert_eq!(threefry(u64::MAX, u64::MAX), [0x1cb9_96fc, 0xbb00_2be7]);
        assert_eq!(philox(0, 0), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
    }
}
