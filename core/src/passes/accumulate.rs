//! The gradient of a loop that indexes an array adds, in each iteration, a table that is zero but for a few places.
//! Adding in those places alone lets the sum stay where it is, so that an iteration costs what its index reaches.
//!
//! As in XLA, a -0 elsewhere then stays -0, and what meets in one place is added one term after another.

use crate::interpreter::number::Number;
use crate::interpreter::pick;
use crate::ir::{BinaryOp, Dim, Element, Op, UnaryOp};
use crate::rewrite::Val;

/// A smaller table is added whole as fast as in part.
pub(super) const MIN_ELEMENTS: i64 = 1024;
/// How many ops a table may be made of, and how far back an accumulator is followed.
const MAX_OPS: usize = 64;

/// What a table adds in some places.
enum Term<'g> {
    Window {
        update: Val<'g>,
        starts: Vec<Val<'g>>,
    },
    /// A scatter that adds.
    Scatter {
        op: Op,
        indices: Val<'g>,
        update: Val<'g>,
    },
}

/// `a + b`, if one is a member of the state that `changes`, and the other is zero for the most part.
pub(super) fn add_in_place<'g>(a: Val<'g>, b: Val<'g>, changes: &dyn Fn(usize) -> bool) -> Option<Val<'g>> {
    let (sum, table) = [(a, b), (b, a)].into_iter().find(|&(sum, _)| member(sum).is_some_and(changes))?;
    if sum.ty().count().at_most(MIN_ELEMENTS) {
        return None;
    }
    let (table, terms) = terms_of(table, &mut { MAX_OPS })?;
    let size = |term: &Term| match term {
        Term::Window { update, .. } | Term::Scatter { update, .. } => update.ty().count(),
    };
    let touched: Dim = terms.iter().map(size).sum();
    if sum.ty().count().at_most(touched * 2) {
        return None;
    }
    let add = |sum: Val<'g>, term| match term {
        Term::Window { update, starts } => {
            let old = sum.graph.add(Op::DynamicSlice { sizes: update.dims() }, &[&[sum], &starts[..]].concat());
            sum.graph.add(Op::DynamicUpdateSlice, &[&[sum, old + update], &starts[..]].concat())
        }
        Term::Scatter { op, indices, update } => sum.graph.add(op, &[sum, indices, update]),
    };
    Some(terms.into_iter().fold(sum.reshape(&table), add).reshape(&sum.dims()))
}

/// The member of a loop's or a branch's state that a value is, but for updates in place.
fn member(mut value: Val) -> Option<usize> {
    for _ in 0..MAX_OPS {
        match value.instr().op {
            Op::GetTupleElement(index) => {
                return matches!(value.operand(0).instr().op, Op::Parameter { .. }).then_some(index);
            }
            Op::DynamicUpdateSlice | Op::Scatter { .. } | Op::Reshape { .. } => value = value.operand(0),
            _ => break,
        }
    }
    None
}

fn is_zero(value: Val) -> bool {
    matches!(value.number(), Some(Number::Int(0) | Number::Real(0.0)))
}

/// The sizes of a table, which may be a reshape of `value`'s, and the terms whose sum it is.
fn terms_of<'g>(value: Val<'g>, budget: &mut usize) -> Option<(Vec<Dim>, Vec<Term<'g>>)> {
    *budget = budget.checked_sub(1)?;
    let (instr, operands, graph) = (value.instr(), value.operands(), value.graph);
    let mut same_sizes = |x: Val<'g>| terms_of(x, budget).filter(|(dims, _)| *dims == x.dims()).map(|(_, terms)| terms);
    let terms = match &instr.op {
        _ if is_zero(value) => Vec::new(),
        Op::Reshape { .. } => return terms_of(operands[0], budget),
        Op::DynamicUpdateSlice if is_zero(operands[0]) => {
            vec![Term::Window { update: operands[1], starts: operands[2..].to_vec() }]
        }
        Op::Pad(axes) if is_zero(operands[1]) => {
            let is_plain = |low: &Dim, high: &Dim| Dim::ZERO.at_most(low) && Dim::ZERO.at_most(high);
            let fits = |low: &Dim| low.as_constant().is_none_or(|low| low <= i32::MAX.into());
            if !axes.iter().all(|axis| axis.interior == 0 && is_plain(&axis.low, &axis.high) && fits(&axis.low)) {
                return None;
            }
            let start = |low: &Dim| graph.add(Op::DimValue { dim: low.clone(), element: Element::S32 }, &[]);
            vec![Term::Window { update: operands[0], starts: axes.iter().map(|axis| start(&axis.low)).collect() }]
        }
        Op::Scatter { combiner, .. } if operands.len() == 3 && graph.computation(*combiner).is_sum() => {
            let mut terms = same_sizes(operands[0])?;
            terms.push(Term::Scatter { op: instr.op.clone(), indices: operands[1], update: operands[2] });
            terms
        }
        Op::Binary(BinaryOp::Add) => {
            let ((dims, mut terms), (other_dims, others)) =
                (terms_of(operands[0], budget)?, terms_of(operands[1], budget)?);
            terms.extend(others);
            return (dims == other_dims).then_some((dims, terms));
        }
        Op::Binary(op @ (BinaryOp::Multiply | BinaryOp::Divide)) => {
            let keeps_zero = |x: Val| x.number().is_some_and(|factor| factor.real().is_normal());
            let side =
                (0..2).find(|&side| keeps_zero(operands[1 - side]) && (side == 0 || *op == BinaryOp::Multiply))?;
            let [Term::Window { update, starts }] = &same_sizes(operands[side])?[..] else { return None };
            let update = graph.elementwise(instr.op.clone(), [*update, operands[1 - side].splat()?]);
            vec![Term::Window { update, starts: starts.clone() }]
        }
        // These take zero to zero, and a window to a window. Several terms would each be rounded.
        Op::Unary(UnaryOp::Negate) | Op::Convert(_) | Op::Transpose { .. } => {
            let [Term::Window { update, starts }] = &same_sizes(operands[0])?[..] else { return None };
            let starts =
                if let Op::Transpose { permutation } = &instr.op { pick(starts, permutation) } else { starts.clone() };
            vec![Term::Window { update: update.apply(instr.op.clone()), starts }]
        }
        _ => return None,
    };
    Some((value.dims(), terms))
}
