//! Constants and sizes.

use super::{Node, Rule, Val};
use crate::interpreter::evaluate;
use crate::interpreter::number::{Number, from_bits, load};
use crate::ir::{BinaryOp, Element, Op, Tensor};
use crate::rewrite::{as_size, is_elementwise};

pub(super) const RULES: &[Rule] = &[splat_constant, constant_size, size_arithmetic, fold];

/// Broadcasts and iotas cost nothing on a device. Only this many of their elements may become a constant.
const MAX_MATERIALIZED: usize = 16;
/// The elements of a folded result, which bounds the time that one op takes.
const MAX_FOLDED: usize = 4096;

/// A constant whose elements are all the same is a broadcast scalar.
fn splat_constant<'g>(node: &Node<'_, 'g>) -> Option<Val<'g>> {
    let Op::Constant(tensor) = node.op else { return None };
    if tensor.dims().is_empty() || tensor.count() == 0 {
        return None;
    }
    let (bytes, width) = (tensor.data::<u8>(), tensor.element().bytes());
    let is_splat = match tensor.element().is_packed() {
        true => (1..tensor.count()).all(|index| tensor.code(index) == tensor.code(0)),
        false => bytes[width..] == bytes[..bytes.len() - width],
    };
    let scalar = || node.graph.constant(from_bits(tensor.element(), &[], [load(tensor, 0)]));
    is_splat.then(|| scalar().broadcast_to(&tensor.ty().dims))
}

fn constant_size<'g>(node: &Node<'_, 'g>) -> Option<Val<'g>> {
    let Op::DimValue { dim, element } = node.op else { return None };
    Some(node.graph.scalar(*element, Number::Int(dim.as_constant()?.into())))
}

/// Sums of sizes are sizes, which keeps a loop up to `n - 1` counted.
fn size_arithmetic<'g>(node: &Node<'_, 'g>) -> Option<Val<'g>> {
    let element =
        node.tensor().filter(|ty| ty.rank() == 0 && matches!(ty.element, Element::S32 | Element::S64))?.element;
    let is_small = |size: &crate::Dim| size.as_constant().is_none_or(|size| size.unsigned_abs() < 1 << 20);
    let size = |index: usize| as_size(&node.operands[index].instr()).filter(is_small);
    let dim = match node.op {
        Op::Binary(BinaryOp::Add) => size(0)? + size(1)?,
        Op::Binary(BinaryOp::Subtract) => size(0)? - size(1)?,
        Op::Convert(_) => size(0)?,
        _ => return None,
    };
    (!dim.overflowed()).then(|| node.graph.add(Op::DimValue { dim, element }, &[]))
}

/// Evaluates an op on constants, unless the result is larger than they are.
fn fold<'g>(node: &Node<'_, 'g>) -> Option<Val<'g>> {
    let keeps_bytes = matches!(node.op, Op::Reshape { .. } | Op::BitcastConvert(_));
    let moves = matches!(
        node.op,
        Op::Transpose { .. }
            | Op::Reverse { .. }
            | Op::Slice(_)
            | Op::Pad(_)
            | Op::Concatenate { .. }
            | Op::DynamicSlice { .. }
            | Op::DynamicUpdateSlice
            | Op::Gather { .. }
    );
    if !(keeps_bytes || moves || is_elementwise(node.op)) || !node.operands.iter().all(|&operand| is_known(operand)) {
        return None;
    }
    let mut has_symbols = false;
    node.op.map_dims(|dim| {
        has_symbols |= dim.as_constant().is_none();
        dim.clone()
    });
    let stored = |operand: &Val| if let Op::Constant(tensor) = &operand.instr().op { tensor.count() } else { 0 };
    let stored: usize = node.operands.iter().map(stored).sum();
    let limit = stored.clamp(MAX_MATERIALIZED, if keeps_bytes { usize::MAX } else { MAX_FOLDED });
    let ty = node.tensor().filter(|ty| !has_symbols && ty.count().at_most(limit))?;
    let operands = node.operands.iter().map(|&operand| materialize(operand, limit)).collect::<Option<_>>()?;
    Some(node.graph.add(Op::Constant(evaluate(node.op, operands, &[ty]).ok()?.pop()?), &[]))
}

fn is_known(value: Val) -> bool {
    let source = if let Op::Broadcast { .. } = value.instr().op { value.operand(0) } else { value };
    matches!(source.instr().op, Op::Constant(_) | Op::Iota { .. })
}

/// The elements of a known value, if it is stored or has at most `limit`.
fn materialize(value: Val, limit: usize) -> Option<Tensor> {
    let (instr, ty) = (value.instr(), value.ty());
    if !matches!(instr.op, Op::Constant(_)) && !ty.count().at_most(limit) {
        return None;
    }
    let operands = value.operands().into_iter().map(|operand| materialize(operand, limit)).collect::<Option<_>>()?;
    evaluate(&instr.op, operands, &[&ty]).ok()?.pop()
}
