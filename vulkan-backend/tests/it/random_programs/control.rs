//! Loops, branches and calls, whose bodies are random steps in turn.

use vulkhlo_core::ir::{BinaryOp, Direction, Element, InstrId, Op, TensorType, Type};

use super::arithmetic::DIRECTIONS;
use super::generator::{Generator, SMALL, Step, Var};
use super::indexing::{dynamic_update_slice, scatter};

pub const STEPS: &[(u32, Step)] = &[(6, while_loop), (3, conditional), (1, call)];

const MAX_DEPTH: usize = 3;

/// `x` and a few other values, all small. The same one may come twice.
fn arguments(g: &mut Generator, x: Var) -> Vec<Var> {
    let others: Vec<_> = (0..g.rng.usize(..3)).map(|_| g.pick()).collect();
    [x].into_iter().chain(others).map(|argument| g.small(argument)).collect()
}

fn types(g: &Generator, values: &[Var]) -> Vec<TensorType> {
    values.iter().map(|&value| g.ty(value)).collect()
}

/// Takes a tuple of small values, and offers them to later steps.
fn receive(g: &mut Generator, types: &[TensorType]) -> Vec<Var> {
    let id = g.parameter(Type::tuple(types.iter().cloned()));
    let members = g.members(Var { id, bound: SMALL }, types.len());
    members.iter().for_each(|&member| g.offer(member));
    members
}

fn results(g: &mut Generator, id: InstrId, count: usize) -> Vec<Var> {
    g.members(Var { id, bound: SMALL }, count)
}

fn some_steps(g: &mut Generator) {
    let count = g.rng.usize(..4);
    g.run_steps(count);
}

/// What becomes of a member of a loop's state: itself, an update of it, a sum with it, or anything of its type.
fn successor(g: &mut Generator, current: Var) -> Var {
    let ty = g.ty(current);
    let next = match g.rng.u32(..8) {
        0 => Some(current),
        1 | 2 => dynamic_update_slice(g, current).map(|results| results[0]),
        3 => scatter(g, current).map(|results| results[0]),
        4 | 5 => {
            let newest = g.pick();
            let other = g.resize(newest, &ty.dims);
            let other = g.convert(other, ty.element);
            let other = g.small(other);
            Some(Var { bound: 2.0 * SMALL, ..g.binary(BinaryOp::Add, current, other) })
        }
        _ => None,
    };
    let next = next.unwrap_or_else(|| g.operand(ty.element, &ty.dims));
    let next = g.convert(next, ty.element);
    g.small(next)
}

/// The state starts with a counter and its limit. The limit is a constant or data, and data may end the loop early.
fn while_loop(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    if g.depth >= MAX_DEPTH {
        return None;
    }
    let trips = if g.depth == 0 && g.room(x) > 8 { g.choose(&[0, 1, 2, 3, 4, 5, 9, 20]) } else { g.choose(&[2, 3]) };
    let (start, step) = (g.mostly(0, 2), g.mostly(1, 2));
    let limit = if g.one_in(4) {
        let any = g.operand(Element::S32, &[]);
        g.with_constant(BinaryOp::And, any, 3.0)
    } else {
        g.scalar(Element::S32, (start + trips * step) as f64)
    };
    let state = [vec![g.scalar(Element::S32, start as f64), limit], arguments(g, x)].concat();
    let types = types(g, &state);
    let condition = g.computation("condition", |g| {
        let state = receive(g, &types);
        let goes_on = g.compare(Direction::Lt, state[0], state[1]);
        if !g.one_in(5) {
            return goes_on.id;
        }
        let data = g.operand(Element::S32, &[]);
        let differs = g.compare(Direction::Ne, data, state[0]);
        g.binary(BinaryOp::And, goes_on, differs).id
    });
    let body = g.computation("body", |g| {
        let state = receive(g, &types);
        some_steps(g);
        let mut next = vec![g.with_constant(BinaryOp::Add, state[0], step as f64), state[1]];
        next.extend(state[2..].iter().map(|&current| successor(g, current)));
        g.tuple(&next)
    });
    let init = g.tuple(&state);
    let last = g.push(Op::While { condition, body }, &[init]);
    let results = results(g, last, state.len());
    Some(results.into_iter().enumerate().filter(|&(i, _)| i == 2 || g.rng.bool()).map(|(_, last)| last).collect())
}

fn conditional(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    if g.depth >= MAX_DEPTH {
        return None;
    }
    let [a, b] = [(); 2].map(|()| g.operand(Element::S32, &[]));
    let direction = g.choose(&DIRECTIONS);
    let (selector, count) = match g.rng.usize(1..7) {
        count @ 1..=3 => (g.with_constant(BinaryOp::Remainder, a, 4.0), count),
        _ => (g.compare(direction, a, b), 2),
    };
    let shared = arguments(g, x);
    let (mut operands, mut branches) = (vec![selector.id], Vec::new());
    for _ in 0..count {
        let own = [shared.clone(), arguments(g, x)[1..].to_vec()].concat();
        let types = types(g, &own);
        operands.push(g.tuple(&own));
        branches.push(g.computation("branch", |g| transform(g, &types, shared.len())));
    }
    let id = g.push(Op::Conditional { branches }, &operands);
    Some(results(g, id, shared.len()))
}

/// The body of a computation that gives successors of its first `count` arguments.
fn transform(g: &mut Generator, types: &[TensorType], count: usize) -> InstrId {
    let arguments = receive(g, types);
    some_steps(g);
    let results: Vec<_> = arguments[..count].iter().map(|&argument| successor(g, argument)).collect();
    g.tuple(&results)
}

fn call(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    if g.depth >= MAX_DEPTH {
        return None;
    }
    let arguments = arguments(g, x);
    let (types, tuple) = (types(g, &arguments), g.tuple(&arguments));
    let callee = g.computation("callee", |g| transform(g, &types, types.len()));
    let id = g.push(Op::Call(callee), &[tuple]);
    Some(results(g, id, types.len()))
}
