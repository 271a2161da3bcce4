//! Bit casts of `pred`, which is one bit in StableHLO and one byte in HLO. The sizes tell which is meant.

use super::{call_formula, integer};
use crate::Result;
use crate::ir::{BinaryOp, Builder, Class, Computation, Element, InstrId, Op, TensorType};

/// Adds the cast of `x` to a tensor of `to`, with this rank, and this size on its last axis if that is known.
pub(crate) fn bitcast(
    builder: &mut Builder,
    computations: &mut Vec<Computation>,
    x: InstrId,
    to: Element,
    (rank, last): (usize, Option<i64>),
) -> Result<InstrId> {
    let TensorType { element: from, dims } = builder.tensor(x)?.clone();
    let other = if to == Element::Pred { from } else { to };
    let word = integer(Class::Unsigned, other.bits()).filter(|_| !other.is_complex() && other != Element::Pred);
    let bits = i64::from(other.bits());
    match word {
        Some(word) if to == Element::Pred => call_formula(builder, computations, "unpack", &[x], |x| {
            let x = x[0];
            if (rank, last) != (dims.len() + 1, Some(bits)) {
                return Ok(x.bitcast(Element::U8).differs(0));
            }
            let places = x.graph.iota(word, &[x.dims(), vec![bits.into()]].concat(), x.rank());
            Ok(((x.bitcast(word).insert_axis(x.rank()) >> places) & 1).differs(0))
        }),
        Some(word) if from == Element::Pred && dims.len() == rank + 1 && dims[rank] == bits => {
            call_formula(builder, computations, "pack", &[x], |x| {
                let (x, axis) = (x[0], x[0].rank() - 1);
                Ok((x.convert(word) << x.graph.iota(word, &x.dims(), axis)).reduce(BinaryOp::Or, &[axis]).bitcast(to))
            })
        }
        _ => builder.add(Op::BitcastConvert(to), &[x]),
    }
}
