//! Sorting.

use super::Machine;
use super::elementwise::rank_in_total_order;
use super::function::Function;
use super::movement::check_fits;
use super::number::{Bits, from_bits, load, store};
use super::view::View;
use crate::Result;
use crate::ir::{Element, Tensor};

/// Always stable.
pub(super) fn sort(machine: &mut Machine, axis: usize, mut less: Function, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let view = View::dense(operands[0].dims());
    let mut results = operands.to_vec();
    let mut arguments = Vec::new();
    let mut is_before = |a: usize, b: usize| {
        arguments.clear();
        operands.iter().for_each(|operand| arguments.extend([load(operand, a), load(operand, b)]));
        less.holds(machine, &arguments)
    };
    for start in view.without(&[axis]).offsets() {
        let line: Vec<usize> = View { start, ..view.axes(&[axis]) }.offsets().collect();
        let sorted = merge_sort(&line, &mut is_before)?;
        for (result, operand) in results.iter_mut().zip(operands) {
            store(result, line.iter().zip(&sorted).map(|(&to, &from)| (to, load(operand, from))));
        }
    }
    Ok(results)
}

/// Unlike the standard library's, it gives some permutation, and never panics, if `is_before` is no order.
fn merge_sort(items: &[usize], is_before: &mut impl FnMut(usize, usize) -> Result<bool>) -> Result<Vec<usize>> {
    if items.len() < 2 {
        return Ok(items.to_vec());
    }
    let (left, right) = items.split_at(items.len() / 2);
    let (left, right) = (merge_sort(left, is_before)?, merge_sort(right, is_before)?);
    let (mut left, mut right) = (&left[..], &right[..]);
    let mut merged = Vec::with_capacity(items.len());
    while let (Some(&a), Some(&b)) = (left.first(), right.first()) {
        let side = if is_before(b, a)? { &mut right } else { &mut left };
        merged.extend(side.split_off_first());
    }
    merged.extend(left.iter().chain(right));
    Ok(merged)
}

/// Floats are in their total order, and of equal elements the first wins.
pub(super) fn top_k(operand: &Tensor, dims: &[usize], largest: bool) -> Result<Vec<Tensor>> {
    check_fits(dims, operand.dims())?;
    let (length, k) = (operand.dims()[dims.len() - 1], dims[dims.len() - 1]);
    let mut picked = Vec::new();
    for start in (0..operand.count()).step_by(length.max(1)) {
        let mut line: Vec<usize> = (start..start + length).collect();
        line.sort_by_cached_key(|&offset| {
            let rank = rank_in_total_order(operand.element(), load(operand, offset));
            if largest { !rank } else { rank }
        });
        picked.extend_from_slice(&line[..k]);
    }
    Ok(vec![
        from_bits(operand.element(), dims, picked.iter().map(|&offset| load(operand, offset)))?,
        from_bits(Element::S32, dims, picked.iter().map(|&offset| (offset % length) as Bits))?,
    ])
}
