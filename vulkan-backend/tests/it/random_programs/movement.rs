//! Steps that move elements to places that are known beforehand.

use vulkhlo_core::Dim;
use vulkhlo_core::ir::{Op, PadAxis, SliceAxis};

use super::generator::{Generator, Step, Var};

pub const STEPS: &[(u32, Step)] =
    &[(4, broadcast), (6, reshape), (5, transpose), (2, reverse), (5, slice), (3, pad), (4, concatenate), (1, barrier)];

const MAX_RANK: usize = 6;

fn broadcast(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let mut dims = g.dims(x);
    if dims.len() >= MAX_RANK {
        return None;
    }
    let (size, rank) = (Dim::from(g.any_size(g.room(x))), dims.len());
    match dims.iter().position(|size| *size == 1) {
        Some(axis) if g.rng.bool() => dims[axis] = size,
        _ => dims.push(size),
    }
    let mut axes = g.permutation(dims.len());
    if !g.one_in(5) {
        axes[..rank].sort();
    }
    let mut placed = dims.clone();
    axes.iter().zip(dims).for_each(|(&axis, size)| placed[axis] = size);
    Some(vec![g.unary(Op::Broadcast { dims: placed, axes: axes[..rank].to_vec() }, x)])
}

/// Regroups the prime factors of the sizes, in their order or in another.
fn reshape(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let mut factors = Vec::new();
    for mut size in g.dims(x) {
        for prime in [2, 3, 5, 7].map(Dim::from) {
            while let Some(rest) = size.exact_div(&prime).filter(|rest| *rest != 0) {
                factors.push(prime.clone());
                size = rest;
            }
        }
        factors.push(size);
    }
    if g.one_in(3) {
        g.rng.shuffle(&mut factors);
    }
    let mut dims = vec![Dim::ONE; g.rng.usize(1..=4)];
    let mut places: Vec<_> = factors.iter().map(|_| g.rng.usize(..dims.len())).collect();
    places.sort();
    places.into_iter().zip(factors).for_each(|(axis, factor)| dims[axis] = &dims[axis] * factor);
    (dims != g.dims(x)).then(|| vec![g.reshape(x, &dims)])
}

fn transpose(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let permutation = g.permutation(g.dims(x).len());
    (!permutation.is_sorted()).then(|| vec![g.unary(Op::Transpose { permutation }, x)])
}

fn reverse(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let axes = g.subset(g.dims(x).len());
    (!axes.is_empty()).then(|| vec![g.unary(Op::Reverse { axes }, x)])
}

fn slice(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let (chosen, dims) = (g.any_axis(x)?, g.dims(x));
    let range = |(axis, dim): (usize, &Dim)| {
        let cut = if axis == chosen || g.one_in(3) { g.rng.usize(..g.size(dim).max(1)) } else { 0 };
        let front = g.rng.usize(..=cut);
        let start = g.choose(&[0, front, cut]);
        SliceAxis { start: start.into(), limit: dim - (cut - start), stride: g.mostly(1, 3).into() }
    };
    let axes = dims.iter().enumerate().map(range).collect();
    Some(vec![g.unary(Op::Slice(axes), x)])
}

fn pad(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let (chosen, dims) = (g.any_axis(x).filter(|_| g.room(x) >= 1)?, g.dims(x));
    let padding = |(axis, dim): (usize, &Dim)| {
        let edges = if axis == chosen || g.one_in(3) { -(g.size(dim).min(5) as i64 / 2)..=3 } else { 0..=0 };
        let interior = if axis == chosen && g.size(dim) > 0 { g.mostly(0, 2) } else { 0 };
        PadAxis { low: g.rng.i64(edges.clone()).into(), high: g.rng.i64(edges).into(), interior: interior.into() }
    };
    let axes = dims.iter().enumerate().map(padding).collect();
    let value = if g.rng.bool() { g.scalar(g.element(x), 0.0) } else { g.operand(g.element(x), &[]) };
    Some(vec![g.add(Op::Pad(axes), &[x, value])])
}

fn concatenate(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let axis = g.any_axis(x).filter(|_| g.room(x) >= 1)?;
    let mut parts = vec![x];
    for _ in 0..g.mostly(1, 5) {
        let mut dims = g.dims(x);
        if g.rng.bool() {
            dims[axis] = g.any_size(g.size(&dims[axis]) + 1).into();
        }
        parts.push(g.operand(g.element(x), &dims));
    }
    g.rng.shuffle(&mut parts);
    Some(vec![g.add(Op::Concatenate { axis }, &parts)])
}

fn barrier(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let op = g.choose(&[Op::Copy, Op::OptimizationBarrier]);
    Some(vec![g.unary(op, x)])
}
