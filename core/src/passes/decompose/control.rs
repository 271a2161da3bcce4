//! Loops, written as closures.

use super::Val;
use crate::interpreter::number::Number;
use crate::ir::{Dim, Element, Op};

fn members<const N: usize>(state: Val) -> [Val; N] {
    std::array::from_fn(|index| state.member(index + 1))
}

/// Runs `body` on a counter from 0 and the state, `trips` times.
pub(super) fn repeat<'g, const N: usize>(
    trips: &Dim,
    state: [Val<'g>; N],
    body: impl for<'b> FnOnce(Val<'b>, [Val<'b>; N]) -> [Val<'b>; N],
) -> [Val<'g>; N] {
    repeat_while(state, |counter, _| counter.less(trips), body)
}

/// Runs `body` on a counter from 0 and the state, while `condition` holds of them.
pub(super) fn repeat_while<'g, const N: usize>(
    state: [Val<'g>; N],
    condition: impl for<'b> FnOnce(Val<'b>, [Val<'b>; N]) -> Val<'b>,
    body: impl for<'b> FnOnce(Val<'b>, [Val<'b>; N]) -> [Val<'b>; N],
) -> [Val<'g>; N] {
    let outer = state[0].graph;
    let init = [&[outer.scalar(Element::S32, Number::Int(0))], &state[..]].concat();

    let graph = outer.callee("condition");
    let current = graph.parameter_for(&init);
    let condition = graph.finish(condition(current.member(0), members(current)));

    let graph = outer.callee("body");
    let current = graph.parameter_for(&init);
    let next = body(current.member(0), members(current));
    let body = graph.finish(graph.tuple(&[&[current.member(0) + 1], &next[..]].concat()));

    members(outer.tuple(&init).apply(Op::While { condition, body }))
}
