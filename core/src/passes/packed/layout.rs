//! Elements share bytes in row-major order, from the lowest bits. Only the last byte is padded, with zeros.

use crate::ir::Element::{self, U8};
use crate::ir::{Dim, Op, TensorType};
use crate::rewrite::Val;

/// What a tensor of the old type `ty` has become: its packed bytes, its codes, or itself if its type is not packed.
pub(super) struct Held<'t, 'g> {
    pub x: Val<'g>,
    pub ty: &'t TensorType,
}

fn per_byte(element: Element) -> usize {
    (8 / element.bits()) as usize
}

/// The sizes of the bytes, if each row along the last axis fills whole ones.
fn rows(ty: &TensorType) -> Option<Vec<Dim>> {
    let (last, outer) = ty.dims.split_last()?;
    Some([outer, &[last.exact_div(&per_byte(ty.element).into())?]].concat())
}

/// The type of the packed form: rows of bytes if it can be, or else a scalar or a vector.
pub(super) fn bytes_of(ty: &TensorType) -> TensorType {
    match ty.element.is_packed() {
        true if ty.rank() == 0 => TensorType::scalar(U8),
        true => TensorType::new(U8, rows(ty).unwrap_or_else(|| vec![ty.bytes()])),
        false => ty.clone(),
    }
}

pub(super) fn codes_of(ty: &TensorType) -> TensorType {
    if ty.element.is_packed() { ty.with_element(U8) } else { ty.clone() }
}

/// Clears the bits above those of a packed `element`.
pub(super) fn low_bits(x: Val, element: Element) -> Val {
    if element.is_packed() { x & ((1 << element.bits()) - 1) } else { x }
}

impl<'g> Held<'_, 'g> {
    fn is_packed(&self) -> bool {
        self.x.dims() != self.ty.dims
    }

    pub fn codes(&self) -> Val<'g> {
        let &Self { x, ty } = self;
        if !self.is_packed() {
            return x;
        }
        let dims = [x.dims(), vec![per_byte(ty.element).into()]].concat();
        let shifts = x.graph.iota(U8, &dims, x.rank()) * i64::from(ty.element.bits());
        let codes = low_bits(x.broadcast(&dims, &Vec::from_iter(0..x.rank())) >> shifts, ty.element);
        let codes =
            if rows(ty).is_some() { codes } else { codes.reshape(&[codes.ty().count()]).slice(0, 0, ty.count()) };
        codes.reshape(&ty.dims)
    }

    pub fn packed(&self) -> Val<'g> {
        let (&Self { x, ty }, dims) = (self, bytes_of(self.ty).dims);
        if x.dims() == dims {
            return x;
        }
        let parts = per_byte(ty.element);
        let whole = if rows(ty).is_some() { x } else { x.reshape(&[ty.count()]).padded_to(0, &(&dims[0] * parts)) };
        let grouped = whole.reshape(&[dims.clone(), vec![parts.into()]].concat());
        let part = |index: usize| grouped.index(dims.len(), index) << (index as i64 * i64::from(ty.element.bits()));
        (1..parts).fold(part(0), |byte, index| byte | part(index))
    }
}

/// The packed result of an op that takes whole rows from a packed operand, or puts whole rows into it. So one layer of
/// stacked weights stays packed, and a cache is updated in place.
pub(super) fn move_bytes<'g>(op: &Op, operands: &[Held<'_, 'g>], result: &TensorType) -> Option<Val<'g>> {
    let (source, others) = operands.split_first().filter(|(source, _)| source.is_packed())?;
    let bytes = bytes_of(result).dims;
    let has_whole_rows = |ty: &TensorType| rows(ty).is_some() && ty.dims.last() == source.ty.dims.last();
    let with_starts = |op: Op, tensors: &[Val<'g>], starts: &[Held<'_, 'g>]| {
        let operands: Vec<_> = tensors.iter().copied().chain(starts.iter().map(Held::values)).collect();
        source.x.graph.add(op, &operands)
    };
    match op {
        Op::BitcastConvert(_) => Some(source.x),
        Op::Reshape { .. } if bytes != result.dims && source.x.ty().count() == bytes.iter().product::<Dim>() => {
            Some(source.x.reshape(&bytes))
        }
        Op::Slice(axes) if has_whole_rows(result) && axes.last().is_some_and(|it| it.start == 0 && it.stride == 1) => {
            let mut axes = axes.clone();
            axes.last_mut()?.limit = bytes.last()?.clone();
            Some(source.x.apply(Op::Slice(axes)))
        }
        Op::DynamicSlice { .. } if has_whole_rows(result) => {
            Some(with_starts(Op::DynamicSlice { sizes: bytes }, &[source.x], others))
        }
        Op::DynamicUpdateSlice if has_whole_rows(others[0].ty) => {
            Some(with_starts(op.clone(), &[source.x, others[0].packed()], &others[1..]))
        }
        _ => None,
    }
}
