//! The largest or smallest elements of each row, with ties in the order of their indices.

use super::bits::unsigned;
use super::{Routines, Val, sort_by_key};
use crate::ir::{BinaryOp, Class, Dim, Direction, Element, Op};

/// With shorter blocks than this, sorting whole rows is as fast.
const MIN_BLOCK: i64 = 4;

pub(super) fn top_k<'g>(routines: Routines, x: Val<'g>, k: &Dim, largest: bool) -> Vec<Val<'g>> {
    let axis = x.rank() - 1;
    let is_few = k.as_constant().is_some_and(|k| (1..=routines.top_k).contains(&k));
    if is_few && x.dim(axis).as_constant().is_some() && !x.is_empty() && !x.element().is_complex() {
        return x.apply(Op::TopK { k: k.clone(), largest }).members();
    }
    let ratio = x.dim(axis).as_constant().zip(k.as_constant()).and_then(|(length, k)| length.checked_div(k));
    let block = ratio.map_or(0, i64::isqrt);
    if block < MIN_BLOCK || x.element().bytes() < 2 || x.is_empty() {
        return by_sorting(x, k, if largest { Direction::Gt } else { Direction::Lt }).into();
    }
    let rows = x.reshape(&[x.dims()[..axis].iter().product(), x.dim(axis)]);
    let indices = by_blocks(if largest { ranks(rows) } else { !ranks(rows) }, k, block.into());
    [rows.take_each(1, 1, indices), indices]
        .map(|result| result.reshape(&x.dims_with(axis, std::slice::from_ref(k))))
        .into()
}

fn by_sorting<'g>(x: Val<'g>, k: &Dim, direction: Direction) -> [Val<'g>; 2] {
    let axis = x.rank() - 1;
    let sorted = sort_by_key(x, x.graph.iota(Element::S32, &x.dims(), axis), direction);
    sorted.map(|sorted| sorted.slice(axis, 0, k))
}

/// The indices of the `k` greatest. They lie in the `k` blocks with the greatest maxima, so only those are sorted.
fn by_blocks<'g>(ranks: Val<'g>, k: &Dim, block: Dim) -> Val<'g> {
    let (graph, rows, blocks) = (ranks.graph, ranks.dim(0), ranks.dim(1).ceil_div(&block));
    let padded = ranks.padded_to(1, &(&blocks * &block));
    let maxima = padded.reshape(&[rows.clone(), blocks, block.clone()]).reduce(BinaryOp::Maximum, &[2]);
    let [_, chosen] = by_sorting(maxima, k, Direction::Gt);

    // In the row's order, ties fall as they would in the whole row, and the padding comes last.
    let [chosen, _] = sort_by_key(chosen, chosen, Direction::Lt);
    let within = graph.iota(Element::S32, &[Dim::ONE, Dim::ONE, block.clone()], 2);
    let candidates = (chosen.insert_axis(2) * &block + within).reshape(&[rows, k * &block]);
    let [_, indices] = sort_by_key(padded.take_each(1, 1, candidates), candidates, Direction::Gt);
    indices.slice(1, 0, k)
}

/// Unsigned integers that are in the total order of `x`.
fn ranks(x: Val) -> Val {
    let element = x.element();
    let bits = x.bitcast(unsigned(element.bits()));
    let sign = bits.like(1) << i64::from(element.bits() - 1);
    match element.class() {
        Class::Float => bits.less(sign).select(bits | sign, !bits),
        Class::Signed => bits ^ sign,
        _ => bits,
    }
}
