//! Floats that are worked on as integers, as libraries of elementary functions do.
//!
//! What drops a float's last digits is a step function, like `floor`. What keeps all its digits, and changes only its sign
//! or exponent, is a multiplication by a power of two. Any other way from a float's bits to a float has no gradient.

use super::marks::CUSTOM_GRADIENT;
use crate::interpreter::number::number;
use crate::ir::{BinaryOp, Computation, Element, Instr, InstrId, Op, Specials};
use crate::rewrite::{Number, Val};

/// How many integer ops are looked through.
const MAX_DEPTH: usize = 8;

/// Gives the instructions of a computation or a graph.
type Lookup<'l> = &'l dyn Fn(InstrId) -> Instr;

/// Whether an integer is one of a few constants, all of which pass `test`.
fn always(lookup: Lookup, id: InstrId, test: fn(i128) -> bool, depth: usize) -> bool {
    let Instr { op, operands, .. } = lookup(id);
    match op {
        Op::Constant(scalar) => scalar.count() == 1 && test(number(&scalar, 0).int()),
        Op::Broadcast { .. } if depth > 0 => always(lookup, operands[0], test, depth - 1),
        Op::Select if depth > 0 => operands[1..].iter().all(|&choice| always(lookup, choice, test, depth - 1)),
        _ => false,
    }
}

/// Whether an op on integers drops their lowest bit, and so any float's last digit that they hold.
fn is_step(lookup: Lookup, instr: &Instr, depth: usize) -> bool {
    let drops_a_bit = match instr.op {
        Op::Binary(BinaryOp::And) => {
            instr.operands.iter().any(|&mask| always(lookup, mask, |it| it % 2 == 0, MAX_DEPTH))
        }
        Op::Binary(BinaryOp::ShiftRightArithmetic | BinaryOp::ShiftRightLogical) => {
            always(lookup, instr.operands[1], |places| places > 0, MAX_DEPTH)
        }
        _ => false,
    };
    drops_a_bit && instr.operands.iter().all(|&operand| is_aligned(lookup, operand, depth))
}

/// Whether the last digit of any float in an integer is its lowest bit. It is not where floats are packed together.
fn is_aligned(lookup: Lookup, id: InstrId, depth: usize) -> bool {
    use BinaryOp::{Add, And, Maximum, Minimum, Or, Subtract, Xor};
    let Instr { op, operands, ty, .. } = lookup(id);
    let keeps_places = matches!(
        op,
        Op::Binary(Add | And | Maximum | Minimum | Or | Subtract | Xor) | Op::Broadcast { .. } | Op::Select
    );
    match op {
        Op::BitcastConvert(_) => {
            let (from, to) = (lookup(operands[0]).ty.leaves()[0].element, ty.leaves()[0].element);
            from.is_float() && from.bits() == to.bits()
        }
        _ if depth == 0 => is_coarse(lookup, id, 0),
        _ if keeps_places => operands.iter().all(|&operand| is_aligned(lookup, operand, depth - 1)),
        _ => is_coarse(lookup, id, depth),
    }
}

/// Whether an integer is a step function of every float.
fn is_coarse(lookup: Lookup, id: InstrId, depth: usize) -> bool {
    let instr = lookup(id);
    match instr.op {
        _ if instr.ty.leaves()[0].element == Element::Pred => true,
        Op::Constant(_) | Op::Iota { .. } | Op::DimValue { .. } => true,
        Op::Convert(_) if !lookup(instr.operands[0]).ty.leaves()[0].element.is_integer() => true,
        Op::Binary(_) | Op::Unary(_) | Op::Convert(_) | Op::Select | Op::Broadcast { .. } if depth > 0 => {
            is_step(lookup, &instr, depth - 1) || instr.operands.iter().all(|&it| is_coarse(lookup, it, depth - 1))
        }
        _ => false,
    }
}

/// Whether an instruction drops the last digits of a float's bits.
pub(super) fn drops_digits(computation: &Computation, instr: &Instr) -> bool {
    is_step(&|id| computation[id].clone(), instr, MAX_DEPTH)
}

fn constant(value: Val) -> Option<i128> {
    value.number().map(Number::int)
}

fn unbroadcast(value: Val) -> Val {
    if let Op::Broadcast { .. } = value.instr().op { value.operand(0) } else { value }
}

/// The float of the type `element` whose digits an integer has.
fn source(bits: Val, element: Element, depth: usize) -> Option<Val> {
    use BinaryOp::{Add, And, Or, ShiftLeft, Subtract, Xor};
    let (places, depth) = (element.format()?.mantissa_bits, depth.checked_sub(1)?);
    let digits = |value: Val| constant(value).map(|mask| mask & ((1 << places) - 1));
    let has_no_digits = |value: Val| match value.instr().op {
        Op::Binary(And) => value.operands().into_iter().any(|mask| digits(mask) == Some(0)),
        Op::Binary(ShiftLeft) => constant(value.operand(1)).is_some_and(|by| by >= places.into()),
        _ => digits(value) == Some(0),
    };
    let op = match bits.instr().op {
        Op::BitcastConvert(_) if bits.operand(0).element() == element => return Some(bits.operand(0)),
        ref op @ Op::Broadcast { .. } => return Some(source(bits.operand(0), element, depth)?.apply(op.clone())),
        Op::Binary(op) => op,
        _ => return None,
    };
    let keeps_digits = |side: &usize| {
        let other = bits.operand(1 - side);
        let is_fixed = || is_coarse(&|id| Instr::clone(&bits.graph.instr(id)), other.id, MAX_DEPTH);
        match op {
            Add => is_fixed(),
            Subtract => *side == 0 && is_fixed(),
            Or | Xor => has_no_digits(unbroadcast(other)) && is_fixed(),
            And => digits(other) == Some((1 << places) - 1),
            _ => false,
        }
    };
    (0..2).filter(keeps_digits).find_map(|side| source(bits.operand(side), element, depth))
}

/// The result of a bit cast, with a custom gradient if it has the digits of another float.
pub(super) fn with_gradient(y: Val) -> Option<Val> {
    if let op @ Op::Broadcast { .. } = &y.instr().op {
        return Some(with_gradient(y.operand(0))?.apply(op.clone()));
    }
    let format = y.element().format().filter(|format| format.specials == Specials::Ieee)?;
    let bits = (y.instr().op == Op::BitcastConvert(y.element())).then(|| y.operand(0))?;
    let x = source(bits, y.element(), MAX_DEPTH).filter(|_| bits.rank() == y.rank())?;

    let graph = y.graph.callee(CUSTOM_GRADIENT);
    let [value, cotangent, input] = [(); 3].map(|()| graph.parameter(y.ty()));
    // Each float moves by its last digit's worth, which is in proportion to its power of two.
    let [to, from] = [value, input].map(|float| {
        let (bits, sign) = (float.bitcast(bits.element()), i64::MIN >> (64 - y.element().bits()));
        let exponent = (bits & (!sign & -1 << format.mantissa_bits)).max(1 << format.mantissa_bits);
        ((bits & sign) | exponent).bitcast(y.element())
    });
    let callee = graph.finish(graph.tuple(&[value, cotangent * (to / from)]));
    Some(y.graph.add(Op::Call(callee), &[y, y, x]).member(0))
}
