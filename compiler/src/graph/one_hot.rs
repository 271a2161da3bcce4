//! A scatter of one element into each row of a constant, as the gradient of a cross-entropy has, is a comparison with
//! the indices. It then fuses into its users, and the rows need no memory.

use vulkhlo_core::ir::{Direction, Element, Op, TensorType};

use super::{Importer, Kind, NodeId, monoid, other_axes, select};

impl Importer<'_> {
    pub(super) fn one_hot(&mut self, operands: &[NodeId]) -> Option<NodeId> {
        let (Op::Scatter { indexing, combiner }, &[target, indices, update]) = (&self.origin.op, operands) else {
            return None;
        };
        let (op, ty) = (monoid(&self.module[*combiner])?, self.graph[target].ty.clone());
        let (&[axis], batch) = (&indexing.index_map[..], &indexing.indices_batching_axes) else { return None };
        let (sizes, of_target) = (self.dims(indices), &indexing.operand_batching_axes);
        let is_constant = self.graph[target].is_view() && self.graph[self.graph[target].operands[0]].is_single();
        let is_one_each = other_axes(sizes.len(), &[batch]).into_iter().all(|axis| sizes[axis] == 1);
        // Positions are compared in the type of the indices.
        let is_short = ty.dims[axis].as_constant().is_none_or(|size| size <= i32::MAX.into());
        (is_constant && is_one_each && is_short && indexing.window_axes.is_empty() && of_target.len() + 1 == ty.rank())
            .then_some(())?;

        // Indices and updates have the batch's axes in one order, among axes of size 1.
        let mut pairs: Vec<_> = batch.iter().copied().zip(of_target.iter().copied()).collect();
        pairs.sort_unstable();
        let (own, placed): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        let element = Some(self.element(indices)).filter(|it| it.bytes() >= 4).unwrap_or(Element::S32);
        let [indices, update] = [self.convert(indices, element), update].map(|value| {
            let rows = self.reshape(value, &select(&sizes, &own));
            self.broadcast(rows, &ty.dims, &placed)
        });
        let positions = self.add(Kind::Iota { axis }, [], TensorType::new(element, ty.dims.clone()));
        let equals = Kind::Elementwise(Op::Compare { direction: Direction::Eq, total_order: false });
        let is_hit = self.add(equals, [positions, indices], ty.with_element(Element::Pred));
        let combined = self.add(Kind::Elementwise(Op::Binary(op)), [target, update], ty.clone());
        Some(self.add(Kind::Elementwise(Op::Select), [is_hit, combined, target], ty))
    }
}
