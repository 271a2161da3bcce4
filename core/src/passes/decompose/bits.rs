//! The same bytes under another type. The order of bytes is little-endian.

use super::Val;
use crate::ir::{Dim, Element};

pub(super) fn unsigned(bits: u32) -> Element {
    match bits {
        2 => Element::U2,
        4 => Element::U4,
        8 => Element::U8,
        16 => Element::U16,
        32 => Element::U32,
        _ => Element::U64,
    }
}

/// A complex tensor as a real one with a last axis of 2. A real one stays.
pub(super) fn split_parts(x: Val) -> Val {
    if x.element().is_complex() { x.graph.stack(&[x.real(), x.imag()], x.rank()) } else { x }
}

/// Undoes [`split_parts`] of a tensor of `element`.
pub(super) fn join_parts(x: Val, element: Element) -> Val {
    let last = x.rank().saturating_sub(1);
    if element.is_complex() { x.index(last, 0).complex(x.index(last, 1)) } else { x }
}

/// A change of width is done with shifts.
pub(super) fn bitcast(x: Val, to: Element) -> Val {
    let from = x.element();
    let (source, target) = (unsigned(from.bits()), unsigned(to.bits()));
    if from == to {
        x
    } else if from.is_complex() {
        join_parts(bitcast(split_parts(x), to.real()), to)
    } else if from == Element::Pred {
        bitcast(x.convert(Element::U8), to)
    } else if from.bits() > to.bits() {
        let dims = [x.dims(), vec![Dim::from(i64::from(from.bits() / to.bits()))]].concat();
        let shifts = x.graph.iota(source, &dims, x.rank()) * i64::from(to.bits());
        (x.bitcast(source).insert_axis(x.rank()) >> shifts).convert(target).bitcast(to)
    } else if from.bits() < to.bits() {
        let (pieces, last) = (x.bitcast(source).convert(target), x.rank().saturating_sub(1));
        let piece = |index: usize| pieces.index(last, index) << (index as i64 * i64::from(from.bits()));
        (1..(to.bits() / from.bits()) as usize).fold(piece(0), |word, index| word | piece(index)).bitcast(to)
    } else {
        x.bitcast(to)
    }
}
