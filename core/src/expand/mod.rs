//! What the readers of all formats make of constructs that the IR has no op for.

mod bitcast;
mod grouped;
mod precision;
mod ragged;
mod scan;
mod shards;

pub(crate) use self::bitcast::bitcast;
pub(crate) use self::precision::{Tolerance, in_f64, in_halves};
pub(crate) use self::ragged::RaggedDot;
pub(crate) use self::scan::Scan;
pub(crate) use self::shards::{Tiling, gather_shares, own_share};
use crate::ir::{BinaryOp, Builder, Class, CompId, Computation, Element, InstrId, Op, Tensor, TensorType, ensure};
use crate::rewrite::{Graph, Val};
use crate::{Error, Result};

/// Adds a call of the computation that `formula` makes of tensors. That and its callees are added to `computations`.
pub(crate) fn call_formula(
    builder: &mut Builder,
    computations: &mut Vec<Computation>,
    name: &str,
    operands: &[InstrId],
    formula: impl for<'g> FnOnce(&[Val<'g>]) -> Result<Val<'g>>,
) -> Result<InstrId> {
    let graph = Graph::entry(name.into(), false);
    let parameter = |&operand: &InstrId| Ok(graph.parameter(builder.tensor(operand)?.clone()));
    let root = formula(&operands.iter().map(parameter).collect::<Result<Vec<_>>>()?)?;
    graph.status()?;
    let (entry, first) = (graph.finish(root), computations.len());
    for mut computation in graph.into_computations(entry)? {
        for instr in &mut computation.instrs {
            instr.op = instr.op.map_callees(|callee| CompId::new(first + callee.index()));
        }
        computations.push(computation);
    }
    builder.push(Op::Call(CompId::new(computations.len() - 1)), operands, computations)
}

/// The integer type of this class and width.
pub(crate) fn integer(class: Class, bits: u32) -> Option<Element> {
    Element::ALL.iter().copied().find(|element| element.class() == class && element.bits() == bits)
}

/// The type whose order a comparison of `element` takes, if its `kind` asks for the other signedness.
pub(crate) fn compared_as(kind: &str, element: Element) -> Option<Element> {
    let class = match (kind, element.class()) {
        ("SIGNED", Class::Unsigned) => Class::Signed,
        ("UNSIGNED", Class::Signed) => Class::Unsigned,
        _ => return None,
    };
    integer(class, element.bits())
}

/// Adds a comparison of this `kind`, such as `UNSIGNED`.
pub(crate) fn compare(builder: &mut Builder, op: Op, kind: &str, operands: &[InstrId]) -> Result<InstrId> {
    let read = |&x: &InstrId| match builder.ty(x).as_tensor().and_then(|ty| compared_as(kind, ty.element)) {
        Some(element) => builder.add(Op::BitcastConvert(element), &[x]),
        None => Ok(x),
    };
    let operands = operands.iter().map(read).collect::<Result<Vec<_>>>()?;
    builder.add(op, &operands)
}

/// A `map` works on all axes, and may list them only in their order.
pub(crate) fn check_mapped_axes(axes: &[usize]) -> Result<()> {
    ensure!(axes.iter().copied().eq(0..axes.len()), "the dimensions of a map must be 0, 1, ..., but are {axes:?}");
    Ok(())
}

/// The upper half of the product of two integers, by long multiplication of half words.
pub(crate) fn multiply_high(builder: &mut Builder, x: InstrId, y: InstrId) -> Result<InstrId> {
    use BinaryOp::{Add, And, Multiply, ShiftRightArithmetic, ShiftRightLogical};
    let ty = builder.tensor(x)?.clone();
    ensure!(ty.element.is_integer(), "mulhi is not defined for {}", ty.element);
    let half_bits = splat(builder, &ty, u64::from(ty.element.bits() / 2))?;
    let mask = splat(builder, &ty, (1 << (ty.element.bits() / 2)) - 1)?;
    let upper = if ty.element.class() == Class::Signed { ShiftRightArithmetic } else { ShiftRightLogical };
    let mut apply = |op, left, right| builder.add(Op::Binary(op), &[left, right]);

    let (x_low, x_high) = (apply(And, x, mask)?, apply(upper, x, half_bits)?);
    let (y_low, y_high) = (apply(And, y, mask)?, apply(upper, y, half_bits)?);
    let low = apply(Multiply, x_low, y_low)?;
    let (product, carry) = (apply(Multiply, x_high, y_low)?, apply(ShiftRightLogical, low, half_bits)?);
    let first_middle = apply(Add, product, carry)?;
    let (product, carry) = (apply(Multiply, x_low, y_high)?, apply(And, first_middle, mask)?);
    let second_middle = apply(Add, product, carry)?;
    let mut high = apply(Multiply, x_high, y_high)?;
    for middle in [first_middle, second_middle] {
        let carry = apply(upper, middle, half_bits)?;
        high = apply(Add, high, carry)?;
    }
    Ok(high)
}

fn splat(builder: &mut Builder, ty: &TensorType, bits: u64) -> Result<InstrId> {
    let scalar = Tensor::from_slice(ty.element, Vec::new(), &u128::from(bits).to_le_bytes()[..ty.element.bytes()])?;
    let scalar = builder.add(Op::Constant(scalar), &[])?;
    builder.add(Op::Broadcast { dims: ty.dims.clone(), axes: Vec::new() }, &[scalar])
}

/// The op that a collective's reducer applies to its two parameters.
pub(crate) fn collective_reduction(reducer: &Computation) -> Result<BinaryOp> {
    // XLA computes narrow floats through `f32`, which rounds as the narrow op does.
    let element = |id: InstrId| reducer[id].ty.as_tensor().map(|ty| ty.element).filter(|element| element.is_float());
    let through = |id: InstrId, wide: InstrId| match (&reducer[id].op, &reducer[id].operands[..]) {
        (Op::Convert(_), &[from]) if element(from).is_some() && element(wide) == Some(Element::F32) => from,
        _ => id,
    };
    let root = reducer[reducer.root].operands.first().map_or(reducer.root, |&from| through(reducer.root, from));
    let mut operands: Vec<_> = reducer[root].operands.iter().take(2).map(|&id| through(id, id)).collect();
    operands.sort_by_key(|id| reducer.parameters.iter().take(2).position(|parameter| parameter == id));
    let keeps_type = reducer.parameter_types().take(2).all(|ty| ty == reducer.result_type());
    match reducer[root].op {
        Op::Binary(op) if op.is_collective_reduction() && operands == reducer.parameters && keeps_type => Ok(op),
        _ => Err(Error::unsupported(format!("a collective cannot reduce by the computation {}", reducer.name))
            .help("reduce by one add, multiply, minimum, maximum, and, or or xor; or gather, then reduce")),
    }
}
