//! Ops that move elements without looking at them.

use super::number::{Number, from_bits, from_numbers, load, number};
use super::view::View;
use crate::Result;
use crate::ir::{Element, PadAxis, SliceAxis, SymbolValues, Tensor};

pub(super) fn iota(element: Element, dims: &[usize], axis: usize) -> Result<Tensor> {
    let view = View::dense(dims);
    from_numbers(element, dims, (0..).map(|offset| Number::Int(view.coordinate(offset, axis) as i128)))
}

pub(super) fn broadcast(operand: &Tensor, dims: &[usize], axes: &[usize]) -> Result<Tensor> {
    let source = View::dense(operand.dims());
    let mut view = View { dims: dims.to_vec(), strides: vec![0; dims.len()], start: 0 };
    for (from, &to) in axes.iter().enumerate().filter(|&(from, _)| source.dims[from] != 1) {
        view.strides[to] = source.strides[from];
    }
    view.read(operand)
}

pub(super) fn transpose(operand: &Tensor, permutation: &[usize]) -> Result<Tensor> {
    if permutation.is_sorted() {
        return Ok(operand.clone());
    }
    View::dense(operand.dims()).axes(permutation).read(operand)
}

pub(super) fn reverse(operand: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let mut view = View::dense(operand.dims());
    for &axis in axes {
        view.narrow(axis, view.dims[axis].wrapping_sub(1), view.dims[axis], -1);
    }
    view.read(operand)
}

pub(super) fn slice(operand: &Tensor, dims: &[usize], axes: &[SliceAxis], symbols: &SymbolValues) -> Result<Tensor> {
    let mut view = View::dense(operand.dims());
    for (axis, SliceAxis { start, limit, stride }) in axes.iter().enumerate() {
        let (start, limit, stride) = (start.eval(symbols)?, limit.eval(symbols)?, stride.eval(symbols)?);
        if start < 0 || limit > view.dims[axis] as i64 || stride < 1 {
            return Err(super::misfit(format!("[{start}:{limit}:{stride}] is no slice of {}", view.dims[axis])));
        }
        view.narrow(axis, start as usize, dims[axis], stride as isize);
    }
    view.read(operand)
}

pub(super) fn pad(
    operand: &Tensor,
    value: &Tensor,
    dims: &[usize],
    axes: &[PadAxis],
    symbols: &SymbolValues,
) -> Result<Tensor> {
    let mut result = from_bits(operand.element(), dims, std::iter::repeat(load(value, 0)))?;
    let (mut kept, mut places) = (View::dense(operand.dims()), View::dense(dims));
    for (axis, PadAxis { low, interior, .. }) in axes.iter().enumerate() {
        let (low, step) = (i128::from(low.eval(symbols)?), i128::from(interior.eval(symbols)?.max(0)) + 1);
        let first_at_or_after =
            |place: i128| (place - low + step - 1).div_euclid(step).clamp(0, kept.dims[axis] as i128);
        let (first, end) = (first_at_or_after(0), first_at_or_after(dims[axis] as i128));
        kept.narrow(axis, first as usize, (end - first) as usize, 1);
        places.narrow(axis, (low + first * step) as usize, (end - first) as usize, step as isize);
    }
    places.write(&mut result, &kept.read(operand)?);
    Ok(result)
}

pub(super) fn concatenate(operands: &[Tensor], dims: &[usize], axis: usize) -> Result<Tensor> {
    let mut result = Tensor::zeros(operands[0].element(), dims.to_vec())?;
    let mut first = 0;
    for operand in operands {
        let mut place = View::dense(dims);
        place.narrow(axis, first, operand.dims()[axis], 1);
        place.write(&mut result, operand);
        first += operand.dims()[axis];
    }
    Ok(result)
}

/// The block of `sizes` at `starts`, moved as far as it takes to lie inside `dims`.
pub(super) fn clamped_block(dims: &[usize], sizes: &[usize], starts: &[Tensor]) -> Result<View> {
    check_fits(sizes, dims)?;
    let mut view = View::dense(dims);
    for (axis, start) in starts.iter().enumerate() {
        let first = number(start, 0).int().clamp(0, (dims[axis] - sizes[axis]) as i128);
        view.narrow(axis, first as usize, sizes[axis], 1);
    }
    Ok(view)
}

pub(super) fn check_fits(sizes: &[usize], dims: &[usize]) -> Result<()> {
    if sizes.iter().zip(dims).any(|(size, dim)| size > dim) {
        return Err(super::misfit(format!("a block of {sizes:?} does not fit in {dims:?}")));
    }
    Ok(())
}
