//! Random numbers: XLA's bit generators, bit for bit, and the stream that the interpreter defines for `rng`.

use std::f64::consts::TAU;

use super::bits::{bitcast, unsigned};
use super::{Val, widen};
use crate::Error;
use crate::ir::Element::{U32, U64};
use crate::ir::{Dim, Distribution, RngAlgorithm, TensorType};

fn split(word: Val) -> [Val; 2] {
    [word.convert(U32), (word >> 32).convert(U32)]
}

fn join([low, high]: [Val; 2]) -> Val {
    low.convert(U64) | high.convert(U64) << 32
}

/// Threefry-2x32 with 20 rounds.
fn threefry<'g>(key: Val<'g>, counter: Val<'g>) -> [Val<'g>; 2] {
    let ([k0, k1], [c0, c1]) = (split(key), split(counter));
    let keys = [k0, k1, k0 ^ k1 ^ 0x1bd1_1bda];
    let rotations = [13, 15, 26, 6, 17, 29, 16, 24];
    (0..20).fold([c0 + k0, c1 + k1], |[a, b], round| {
        let (rotation, group) = (rotations[round % 8], round / 4 + 1);
        let [a, b] = [a + b, (b << rotation | b >> (32 - rotation)) ^ (a + b)];
        if round % 4 == 3 { [a + keys[group % 3], b + (keys[(group + 1) % 3] + group as i64)] } else { [a, b] }
    })
}

/// Philox-4x32 with 10 rounds.
fn philox<'g>(key: Val<'g>, [low, high]: [Val<'g>; 2]) -> [Val<'g>; 4] {
    let ([k0, k1], [a, b], [c, d]) = (split(key), split(low), split(high));
    (0..10).fold([a, b, c, d], |[a, b, c, d], round: i64| {
        let ([a_low, a_high], [c_low, c_high]) =
            (split(a.convert(U64) * 0xd251_1f53), split(c.convert(U64) * 0xcd9e_8d57));
        [c_high ^ b ^ (k0 + round * 0x9e37_79b9), c_low, a_high ^ d ^ (k1 + round * 0xbb67_ae85), a_low]
    })
}

/// The numbers from 0 up to `count`, as `u64`.
fn offsets<'g>(like: Val<'g>, count: &Dim) -> Val<'g> {
    like.graph.iota(U64, std::slice::from_ref(count), 0)
}

/// The next state and the bits.
pub(super) fn bit_generator<'g>(algorithm: RngAlgorithm, state: Val<'g>, ty: &TensorType) -> Vec<Val<'g>> {
    let (graph, per_word) = (state.graph, 8 / state.element().bytes());
    let Some(length @ (2 | 3)) = state.ty().bytes().exact_div(&8.into()).and_then(|words| words.as_constant()) else {
        return vec![
            graph.fail(Error::unsupported(format!("a generator's state is u64[2] or u64[3], not {}", state.ty()))),
        ];
    };
    let words = bitcast(if per_word > 1 { state.reshape(&[length.into(), per_word.into()]) } else { state }, U64);
    let mut words: Vec<_> = (0..length as usize).map(|index| words.index(0, index)).collect();
    let bits = match algorithm {
        RngAlgorithm::ThreeFry => threefry_bits(&mut words, ty),
        RngAlgorithm::Philox | RngAlgorithm::Default => philox_bits(&mut words, ty),
    };
    let next = bitcast(graph.stack(&words, 0), state.element()).reshape(&state.dims());
    vec![next, bits.reshape(&ty.dims).convert(unsigned(ty.element.bits())).bitcast(ty.element)]
}

/// Advances the counter in `state`. For 32 bits, a block's words go to neighbours along one axis.
fn threefry_bits<'g>(state: &mut [Val<'g>], ty: &TensorType) -> Val<'g> {
    let (key, first, count) = (state[0], state[1], ty.count());
    if ty.element.bytes() == 8 {
        state[1] = first + &count;
        return join(threefry(key, offsets(first, &count) + first));
    }
    let is_long = count.as_constant().is_some_and(|count| count > u32::MAX.into());
    let offset = key.graph.iota(if is_long { U64 } else { U32 }, std::slice::from_ref(&count), 0);
    let [size, inner] = paired_axis(offset, &ty.dims);
    let (line, pairs) = (offset / inner, (size + 1) / 2);
    let block = (line / size * pairs + line % size / 2) * inner + offset % inner;
    state[1] = first + (offset.like(&count) / size.max(1) * pairs).convert(U64);
    let [even, odd] = threefry(key, block.convert(U64) + first);
    (line % size % 2).equals(0).select(even, odd)
}

/// The size and the stride of the first even axis, or else of the longest. With symbols, that is settled at run time.
fn paired_axis<'g>(like: Val<'g>, dims: &[Dim]) -> [Val<'g>; 2] {
    let describe = |axis: usize| [like.like(&dims[axis]), like.like(&dims[axis + 1..].iter().product::<Dim>())];
    let choose = |new: Val<'g>, axis: [Val<'g>; 2], old: [Val<'g>; 2]| [0, 1].map(|i| new.select(axis[i], old[i]));
    let axes = || (0..dims.len()).map(describe);
    let longest = axes().fold([like.like(1); 2], |old, axis| choose(axis[0].greater(old[0]), axis, old));
    axes().rfold(longest, |old, axis| choose((axis[0] % 2).equals(0), axis, old))
}

/// Advances the 128-bit counter in `state`. Without a third word, the key doubles as its high half.
fn philox_bits<'g>(state: &mut [Val<'g>], ty: &TensorType) -> Val<'g> {
    let (key, low, high) = (state[0], state[1], state[2 % state.len()]);
    let advanced = |by: Val<'g>| [low + by, high + (low + by).less(low).convert(U64)];
    let wide = ty.element.bytes() == 8;
    let blocks = ty.count().ceil_div(if wide { 2 } else { 4 });
    state[1..].iter_mut().zip(advanced(low.like(&blocks))).for_each(|(word, next)| *word = next);
    let [a, b, c, d] = philox(key, advanced(offsets(low, &blocks)));
    let words = if wide { vec![join([a, b]), join([c, d])] } else { vec![a, b, c, d] };
    key.graph.stack(&words, 1).reshape(&[blocks * words.len()]).slice(0, 0, ty.count())
}

/// The result of the `rng` whose key is `draw`.
pub(super) fn rng<'g>(distribution: Distribution, draw: Val<'g>, a: Val<'g>, b: Val<'g>, dims: &[Dim]) -> Val<'g> {
    let block = threefry(draw, offsets(draw, &dims.iter().product()).reshape(dims));
    match (distribution, a.element().format()) {
        (Distribution::Uniform, None) => {
            let range = b.convert(U64) - a.convert(U64);
            a.convert(U64) + (join(block) % range).unless(range.equals(0), 0)
        }
        (Distribution::Uniform, Some(format)) => {
            let (digits, low) = (i64::from(format.mantissa_bits), widen(a));
            let fraction = (join(block) >> (64 - digits)).convert(low.element()) * 0.5f64.powi(digits as i32);
            let value = (fraction * (widen(b) - low) + low).convert(a.element());
            value.unless(value.equals(b), a)
        }
        (Distribution::Normal, _) => {
            let [u, v] = block.map(|word| ((word >> 8) + 1).convert(widen(a).element()) * 0.5f64.powi(24));
            (u.log() * -2.0).sqrt() * (v * TAU).cos() * widen(b) + widen(a)
        }
    }
}
