//! A loop that multiplies each slice of one tensor by the same matrix, as a recurrent network does with its inputs,
//! can take slices of one large product instead. Each sum has the terms that it had.

use super::value::Val;
use crate::ir::{Computation, Dim, Instr, InstrId, Op};

/// With more rows than this, each trip's product is fast as it is.
const MOST_ROWS: i64 = 64;
/// How many times as large as the tensor the whole product may be.
const MOST_GROWTH: i64 = 16;
/// The most elements of the whole product, which the program did not ask to hold.
const MOST_ELEMENTS: i64 = 1 << 23;

/// A dot in a loop's body, of which one operand is a slice of `stack` along its first axis.
#[derive(Clone, Copy)]
pub(super) struct Batched {
    side: usize,
    pub stack: InstrId,
    pub matrix: InstrId,
}

impl Batched {
    /// `is_fixed` says which of the body's instructions are the same in all of its `trips`.
    pub fn recognize(body: &Computation, instr: &Instr, is_fixed: &[bool], trips: &Dim) -> Option<Self> {
        let Op::Dot(dot) = &instr.op else { return None };
        let side = (0..2).find(|&side| !is_fixed[instr.operands[side].index()])?;
        let (factor, matrix) = (&body[instr.operands[side]], instr.operands[1 - side]);
        let slice = if let Op::Reshape { .. } = factor.op { &body[factor.operands[0]] } else { factor };
        let Op::DynamicSlice { sizes } = &slice.op else { return None };
        let (stack, ty) = (slice.operands[0], factor.ty.as_tensor()?);
        let (length, rest) = body[stack].ty.as_tensor()?.dims.split_first()?;

        let summed = [&dot.lhs_contracting, &dot.rhs_contracting][side];
        let rows: Dim = (0..ty.rank()).filter(|axis| !summed.contains(axis)).map(|axis| &ty.dims[axis]).product();
        let part = instr.ty.as_tensor()?.count();
        let pays =
            rows.at_most(MOST_ROWS) && part.at_most(ty.count() * MOST_GROWTH) && (part * length).at_most(MOST_ELEMENTS);
        let is_whole = length == trips && sizes[0] == 1 && sizes[1..] == *rest && dot.lhs_batch.is_empty();
        (pays && is_whole && is_fixed[stack.index()] && is_fixed[matrix.index()]).then_some(Self {
            side,
            stack,
            matrix,
        })
    }

    /// The products of all trips, along a new first axis.
    pub fn whole<'g>(self, body: &Computation, instr: &Instr, stack: Val<'g>, matrix: Val<'g>) -> Option<Val<'g>> {
        let Op::Dot(mut dot) = instr.op.clone() else { return None };
        let dims = &body[instr.operands[self.side]].ty.as_tensor()?.dims;
        let mut operands = [matrix; 2];
        operands[self.side] = stack.reshape(&[&[stack.dim(0)], &dims[..]].concat());
        let summed = if self.side == 0 { &mut dot.lhs_contracting } else { &mut dot.rhs_contracting };
        summed.iter_mut().for_each(|axis| *axis += 1);
        let axis = if self.side == 0 { 0 } else { matrix.rank() - summed.len() };
        let product = stack.graph.add(Op::Dot(dot), &operands);
        let others = (0..product.rank()).filter(|&other| other != axis);
        Some(product.transpose(&[axis].into_iter().chain(others).collect::<Vec<_>>()))
    }

    /// One trip's product, given that trip's operands.
    pub fn part<'g>(self, whole: Val<'g>, operands: &[Val<'g>]) -> Option<Val<'g>> {
        let factor = operands[self.side];
        let slice = if let Op::Reshape { .. } = factor.instr().op { factor.operand(0) } else { factor };
        matches!(slice.instr().op, Op::DynamicSlice { .. })
            .then(|| whole.at(0, slice.operand(1)).reshape(&whole.dims_with(0, &[])))
    }
}
