//! Rewrites the types of fewer than 8 bits as ordinary ops on bytes, in a flat module.
//!
//! A tensor of such a type is held in one of two forms, which its sizes tell apart:
//!
//! - [Packed](layout), as in memory: inputs, outputs, constants, and what enters or leaves a loop or a branch.
//! - As *codes*: one `u8` for each element, with its bits and then zeros.
//!
//! Each op unpacks its operands for itself, so the consumer's kernel reads the packed bytes. Packing makes whole bytes
//! from codes, so no two invocations own parts of one.

mod layout;
mod values;

use crate::Result;
use crate::ir::{Class, Element, Op, TensorType, Type};
use crate::rewrite::{Graph, Pass, Scope, Site, Tree, Val, Value, leaves};
use layout::Held;
use values::{decode, encode};

pub(super) struct Unpack;

impl Pass for Unpack {
    fn rewrite<'g>(&self, scope: &Scope<'_, 'g>, site: Site, operands: &[Value<'g>]) -> Result<Value<'g>> {
        let (graph, instr) = (scope.graph, site.instr);
        let old_operands = || instr.operands.iter().map(|&id| &scope.module[site.computation][id].ty);
        if matches!(instr.op, Op::GetTupleElement(_) | Op::While { .. } | Op::Conditional { .. })
            || !old_operands().chain([&instr.ty]).flat_map(Type::leaves).any(|ty| ty.element.is_packed())
        {
            return scope.copy(instr, operands);
        }
        let types = old_operands().flat_map(Type::leaves);
        let held: Vec<_> = leaves(operands).into_iter().zip(types).map(|(x, ty)| Held { x, ty }).collect();
        let results = instr.ty.leaves();
        // The first operands are only moved, or handed to a function. The others are indices.
        let on_codes = |moved: usize| {
            let operand = |(index, it): (usize, &Held<'_, 'g>)| {
                let is_index = if matches!(instr.op, Op::Scatter { .. }) { index == moved } else { index >= moved };
                Tree::Leaf(if is_index { it.values() } else { it.codes() })
            };
            scope.copy(instr, &held.iter().enumerate().map(operand).collect::<Vec<_>>())
        };
        if let Some(bytes) = results.first().and_then(|result| layout::move_bytes(&instr.op, &held, result)) {
            return Ok(bytes.into());
        }
        let new = match &instr.op {
            Op::Tuple => held.iter().map(Held::packed).collect(),
            Op::Constant(tensor) => {
                let dims = layout::bytes_of(results[0]).eval(&Default::default())?;
                vec![graph.constant(tensor.reinterpret(Element::U8, dims))]
            }
            Op::OptimizationBarrier => return scope.copy(instr, operands),
            Op::DynamicSlice { .. } | Op::Gather { .. } => return on_codes(1),
            Op::DynamicUpdateSlice => return on_codes(2),
            Op::Scatter { .. } => return on_codes(held.len() / 2),
            Op::Broadcast { .. }
            | Op::Reshape { .. }
            | Op::Transpose { .. }
            | Op::Reverse { .. }
            | Op::Slice(_)
            | Op::Pad(_)
            | Op::Concatenate { .. }
            | Op::Select
            | Op::Reduce { .. }
            | Op::ReduceWindow { .. }
            | Op::SelectAndScatter { .. }
            | Op::Sort { .. } => return on_codes(held.len()),
            Op::BitcastConvert(_) => vec![held[0].codes()],
            Op::Callback { id, .. } => {
                let op = Op::Callback { id: *id, ty: Type::tuple(results.iter().map(|ty| layout::codes_of(ty))) };
                let given = graph.add(op, &held.iter().map(Held::codes).collect::<Vec<_>>()).members();
                given.into_iter().zip(&results).map(|(x, ty)| layout::low_bits(x, ty.element)).collect()
            }
            op => {
                let computed = compute(graph, op, &held, results[0].element).members();
                computed.into_iter().zip(&results).map(|(x, ty)| encode(x, ty.element)).collect()
            }
        };
        Ok(Tree::of_type(&instr.ty, &mut new.into_iter()))
    }

    fn input<'g>(&self, graph: &'g Graph, ty: &TensorType) -> Val<'g> {
        let x = graph.parameter(layout::bytes_of(ty));
        // A lone element passes for its own code, but the caller's padding may not be zero.
        if x.dims() == ty.dims { layout::low_bits(x, ty.element) } else { x }
    }
}

/// An op on the numbers that codes stand for. Its result is not yet wrapped or rounded to the type `result`.
fn compute<'g>(graph: &'g Graph, op: &Op, operands: &[Held<'_, 'g>], result: Element) -> Val<'g> {
    use crate::ir::BinaryOp::{ShiftLeft, ShiftRightArithmetic, ShiftRightLogical};
    use crate::ir::UnaryOp::{Clz, Popcount};

    let (wide, unsigned) = (values::computed_in(result), |it: &Held<'_, 'g>| it.codes().convert(Element::S32));
    let mut op = op.clone();
    match (&mut op, operands) {
        (Op::Convert(_), [x]) if result.is_packed() => return x.values(),
        (Op::Unary(Popcount), [x]) => return unsigned(x).unary(Popcount),
        (Op::Unary(Clz), [x]) => return unsigned(x).unary(Clz) - i64::from(32 - result.bits()),
        (Op::Binary(ShiftLeft | ShiftRightLogical), [x, by]) => return graph.add(op, &[unsigned(x), unsigned(by)]),
        (Op::Binary(ShiftRightArithmetic), [x, by]) => {
            return graph.add(op, &[values::sign_extended(x.codes(), result), unsigned(by)]);
        }
        (Op::Iota { ty, .. }, _) => ty.element = wide,
        (Op::DimValue { element, .. }, _) => *element = wide,
        (Op::Dot(dot), _) => dot.element = wide,
        (Op::Convolution(convolution), _) => convolution.element = wide,
        _ => {}
    }
    match (&op, operands) {
        (Op::Dot(_) | Op::Convolution(_), [a, b]) => graph.add(op, &[factor(a, b), factor(b, a)]),
        (Op::Collective(_), [x]) => factor(x, x).apply(op),
        _ => graph.add(op, &operands.iter().map(Held::values).collect::<Vec<_>>()),
    }
}

/// An operand of a product: in the type of the other if that holds it, or else in a small one that does.
fn factor<'g>(own: &Held<'_, 'g>, other: &Held) -> Val<'g> {
    let (from, to) = (own.ty.element, other.ty.element);
    let holds = match to.class() {
        Class::Float => to.bits() >= 16,
        Class::Signed => from.is_integer() && !to.is_packed(),
        Class::Unsigned => from.class() == Class::Unsigned && !to.is_packed(),
        Class::Pred | Class::Complex => false,
    };
    let small = if from.is_float() { Element::F16 } else { Element::S8 };
    if from.is_packed() { own.values().convert(if holds { to } else { small }) } else { own.x }
}

impl<'g> Held<'_, 'g> {
    /// The numbers, in a type of 32 bits. A tensor of any other type is itself.
    fn values(&self) -> Val<'g> {
        decode(self.codes(), self.ty.element)
    }
}
