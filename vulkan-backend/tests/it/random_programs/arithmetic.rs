//! Elementwise steps, and new values.

use vulkhlo_core::ir::{BinaryOp, Direction, Element, Op, UnaryOp};

use super::generator::{Generator, SMALL, Step, Var};

pub const STEPS: &[(u32, Step)] = &[
    (16, binary),
    (3, unary),
    (3, elementary_function),
    (1, quotient),
    (1, fma),
    (4, select),
    (1, clamp),
    (4, convert),
    (1, bitcast),
    (1, iota),
    (1, constant),
];

pub const DIRECTIONS: [Direction; 6] =
    [Direction::Eq, Direction::Ne, Direction::Lt, Direction::Le, Direction::Gt, Direction::Ge];

fn binary(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    use BinaryOp::*;
    let exact = [Add, Add, Add, Subtract, Subtract, Multiply, Multiply, Maximum, Minimum];
    let others = [And, Or, Xor, Divide, Remainder, ShiftLeft, ShiftRightArithmetic, ShiftRightLogical];
    let op = if g.element(x).is_float() || g.rng.bool() { g.choose(&exact) } else { g.choose(&others) };
    if !op.classes().contains(&g.element(x).class()) {
        return None;
    }
    let grow = |a: f64, b: f64| if op == Multiply { a * b } else { a + b };
    let x = g.with_headroom(x, grow(x.bound.min(SMALL), SMALL) / x.bound.clamp(1.0, SMALL) + 1.0);
    let mut y = g.operand(g.element(x), &g.dims(x));
    if grow(x.bound, y.bound) > Generator::exact_up_to(g.element(x)) {
        y = g.small(y);
    }
    let x = if grow(x.bound, y.bound) > Generator::exact_up_to(g.element(x)) { g.small(x) } else { x };
    let (a, b) = if g.rng.bool() { (x, y) } else { (y, x) };
    let bound = if g.element(x).is_float() { grow(a.bound, b.bound) } else { 1.0 };
    Some(vec![Var { bound, ..g.binary(op, a, b) }])
}

fn unary(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    use UnaryOp::*;
    let op = g.choose(&[Abs, Negate, Sign, Floor, Not, Popcount, Clz]);
    op.classes().contains(&g.element(x).class()).then(|| vec![g.unary(Op::Unary(op), x)])
}

/// Rounds down an inexact value, which at small integers is nowhere near a step.
fn settle(g: &mut Generator, inexact: Var, bound: f64) -> Var {
    let shifted = g.with_constant(BinaryOp::Add, inexact, 1.0 / 64.0);
    Var { bound, ..g.unary(Op::Unary(UnaryOp::Floor), shifted) }
}

fn small_f32(g: &mut Generator, x: Var) -> Var {
    let x = g.convert(x, Element::F32);
    g.small(x)
}

fn elementary_function(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    use UnaryOp::*;
    let (op, x) = (g.choose(&[Exp, Tanh, Sqrt, Log1p, Logistic]), small_f32(g, x));
    let x = if matches!(op, Sqrt | Log1p) { g.unary(Op::Unary(Abs), x) } else { x };
    let value = g.unary(Op::Unary(op), x);
    let value = if op == Exp { value } else { g.with_constant(BinaryOp::Multiply, value, 2.5) };
    Some(vec![settle(g, value, if op == Exp { SMALL.exp() } else { SMALL })])
}

fn quotient(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let (x, y) = (small_f32(g, x), g.small_operand(Element::F32, &g.dims(x)));
    let y = g.with_constant(BinaryOp::Maximum, y, 1.0);
    let quotient = g.binary(BinaryOp::Divide, x, y);
    Some(vec![settle(g, quotient, SMALL)])
}

fn fma(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let x = small_f32(g, x);
    let [y, z] = [(); 2].map(|()| g.small_operand(Element::F32, &g.dims(x)));
    Some(vec![Var { bound: SMALL * SMALL + SMALL, ..g.add(Op::Fma, &[x, y, z]) }])
}

fn select(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let dims = if g.one_in(6) { Vec::new() } else { g.dims(x) };
    let [a, b] = [(); 2].map(|()| g.operand(g.element(x), &dims));
    let direction = g.choose(&DIRECTIONS);
    let (predicate, y) = (g.compare(direction, a, b), g.operand(g.element(x), &g.dims(x)));
    let selected = g.add(Op::Select, &[predicate, x, y]);
    Some(if g.one_in(4) { vec![predicate, selected] } else { vec![selected] })
}

fn clamp(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let dims = if g.rng.bool() { Vec::new() } else { g.dims(x) };
    let [low, high] = [(); 2].map(|()| g.operand(g.element(x), &dims));
    Some(vec![g.add(Op::Clamp, &[low, x, high])])
}

fn convert(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let to = g.any_element();
    (to != g.element(x)).then(|| vec![g.convert(x, to)])
}

/// Of integers only: the bits of a float would show the sign of a zero.
fn bitcast(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let (from, to) = (g.element(x), g.any_element());
    let fits = to.bits() <= from.bits() || g.dims(x).last() == Some(&i64::from(to.bits() / from.bits()).into());
    (from.is_integer() && to.is_integer() && fits && g.room(x) > 1).then(|| vec![g.unary(Op::BitcastConvert(to), x)])
}

fn iota(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let axis = g.any_axis(x)?;
    Some(vec![g.iota(&g.dims(x), axis)])
}

fn constant(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let sizes = g.ty(x).constant_dims().filter(|_| g.count(x) <= 200)?;
    let tensor = g.random_tensor(g.element(x), sizes);
    Some(vec![Var { bound: SMALL, ..g.add(Op::Constant(tensor), &[]) }])
}
