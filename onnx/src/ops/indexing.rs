//! Gathers and scatters.

use std::ops::Range;

use super::elementwise::modulo;
use super::prelude::*;
use crate::tensor::wrapped;

operators! { c:
    "Gather" 1 2 "axis" => gather(c, c.input(0)?, c.axis(0, c.input(0)?.rank())?, c.input(1)?)?;
    "GatherElements" 11 2 "axis" => take_along(c, c.input(0)?, c.axis(0, c.input(0)?.rank())?, c.input(1)?)?;
    "GatherND" 11 2 "batch_dims" => gather_nd(c)?;
    "OneHot" 9 3 "axis" => one_hot(c)?;
    "ReverseSequence" 10 2 "batch_axis time_axis" => reverse_sequence(c)?;
    "Scatter" 9 3 "axis" => scatter_elements(c)?;
    "ScatterElements" 11 3 "axis reduction" => scatter_elements(c)?;
    "ScatterND" 11 3 "reduction" => scatter_nd(c)?;
    "TensorScatter" 24 3 "axis mode" => {
        let cache = c.input(0)?;
        let starts = c.optional(2).unwrap_or_else(|| tensor::size(c.graph, S64, 0));
        let circular = c.choice("mode", &["linear", "circular"])? == 1;
        write_cache(c, cache, c.input(1)?, c.axis(-2, cache.rank())?, starts, circular)?
    };
}

pub fn gather<'g>(scope: &Scope<'g>, x: Val<'g>, axis: usize, indices: Val<'g>) -> Result<Val<'g>> {
    let (size, dims) = (x.dim(axis), x.dims_with(axis, &indices.dims()));
    if indices.ty().count() == 1
        && let Some([index]) = scope.known_sizes(indices).as_deref()
    {
        let place = if scope.at_most(0, index) { index.clone() } else { index + &size };
        let is_inside = scope.at_most(0, &place) && scope.at_most(&place + 1, size);
        ensure!(is_inside, "the index {index} is out of range for axis {axis} of {}", x.ty());
        return Ok(x.slice(axis, &place, &place + 1).reshape(&dims));
    }
    if !scope.at_most(1, &size) {
        ensure!(scope.is_empty(indices), "axis {axis} of {} has no element to take", x.ty());
        return Ok(x.like(0).broadcast_to(&dims));
    }
    Ok(x.take(axis, wrapped(indices, indices.like(&size))))
}

/// Each result is the element of `x` at its own place, but at its index along `axis`.
pub fn take_along<'g>(scope: &Scope<'g>, mut x: Val<'g>, axis: usize, indices: Val<'g>) -> Result<Val<'g>> {
    let rank = x.rank();
    ensure!(indices.rank() == rank && axis < rank, "{} and its indices {} differ in rank", x.ty(), indices.ty());
    if scope.is_empty(indices) {
        return Ok(x.like(0).broadcast_to(&indices.dims()));
    }
    for other in (0..rank).filter(|&other| other != axis) {
        x = x.slice(other, 0, indices.dim(other));
    }
    let indices = wrapped(indices, indices.like(&x.dim(axis))).move_axis(axis, rank - 1).insert_axis(rank);
    Ok(x.move_axis(axis, rank - 1).gather(rank - 1, rank - 1..rank, indices).move_axis(rank - 1, axis))
}

/// The axes of `x` from `first` on that the last axis of `indices` addresses, and the indices with none negative.
fn addressed<'g>(scope: &Scope<'g>, x: Val<'g>, first: usize, indices: Val<'g>) -> Result<(Range<usize>, Val<'g>)> {
    let last = indices.rank() - 1;
    let length = scope.constant(&indices.dim(last))?;
    let sizes = x.dims().get(first..first.saturating_add(length as usize)).map(|dims| tensor::sizes(x.graph, dims));
    let sizes =
        sizes.ok_or_else(|| Error::invalid(format!("{} has too few axes for the indices {}", x.ty(), indices.ty())))?;
    let indices = scope.conform_axis(indices, last, length.into())?;
    Ok((
        first..first + length as usize,
        wrapped(indices, scope.along(sizes.convert(indices.element()), last, indices)?),
    ))
}

fn gather_nd<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let (x, indices) = (c.input(0)?, c.ranked(1, 1..)?);
    let batch = tensor::axis(c.int("batch_dims").unwrap_or(0), indices.rank().min(x.rank()))?;
    let (axes, indices) = addressed(c, x, batch, indices)?;
    let x = (0..batch).try_fold(x, |x, axis| c.conform_axis(x, axis, indices.dim(axis)))?;
    if c.is_empty(x) {
        return Ok(x.like(0).broadcast_to(&slices(x, axes.end, indices)));
    }
    Ok(x.gather(batch, axes, indices))
}

/// The sizes of the slices of `x` from the axis `first` on, one for each index.
fn slices(x: Val, first: usize, indices: Val) -> Vec<Dim> {
    (1..indices.rank()).map(|axis| indices.dim(axis - 1)).chain(x.dims().into_iter().skip(first)).collect()
}

/// Scatters into the first input, by the attribute `reduction`.
fn scatter<'g>(c: &Call<'_, 'g>, axes: Range<usize>, indices: Val<'g>, updates: Val<'g>) -> Result<Val<'g>> {
    let (x, choice) = (c.input(0)?, c.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])?);
    if let Some(&op) = [None, Some(Add), Some(Multiply), Some(Maximum), Some(Minimum)].get(choice) {
        return Ok(tensor::scatter(x, axes, indices, updates, op));
    }
    let sum =
        |term: &dyn Fn(Val<'g>) -> Val<'g>| tensor::scatter(term(x), axes.clone(), indices, term(updates), Some(Add));
    let counts = sum(&|of| indices.like(1).convert(S32).broadcast_to(&of.dims()));
    if x.element().is_float() {
        return Ok((sum(&Tensors::widened) / counts.convert(x.widened().element())).convert(x.element()));
    }
    // The upper and lower halves of integers are summed apart, so that nothing overflows.
    let (counts, is_unsigned) = (counts.convert(S64), x.element() == Element::U64);
    let shift = if is_unsigned { BinaryOp::ShiftRightLogical } else { BinaryOp::ShiftRightArithmetic };
    let high = sum(&|of| c.graph.elementwise(Op::Binary(shift), [of.convert(S64), counts.like(32)]));
    let (low, carried) = (sum(&|of| of.convert(S64) & 0xffff_ffff), modulo(high, counts));
    Ok(((((high - carried) / counts) << 32) + ((carried << 32) + low) / counts).convert(x.element()))
}

fn scatter_nd<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let x = c.input(0)?;
    let (axes, indices) = addressed(c, x, 0, c.ranked(1, 1..)?)?;
    let updates = c.conform(c.input(2)?, &slices(x, axes.end, indices))?;
    scatter(c, axes, indices, updates)
}

fn scatter_elements<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let x = c.input(0)?;
    let (rank, axis) = (x.rank(), c.axis(0, x.rank())?);
    let indices = c.ranked(1, rank..=rank)?;
    let coordinate = |other: usize| match other == axis {
        true => wrapped(indices, indices.like(&x.dim(axis))),
        false => c.graph.iota(indices.element(), &indices.dims(), other),
    };
    let places = c.graph.stack(&(0..rank).map(coordinate).collect::<Vec<_>>(), rank);
    scatter(c, 0..rank, places, c.conform(c.input(2)?, &indices.dims())?)
}

fn one_hot<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let (indices, values) = (c.input(0)?.convert(S64), c.input(2)?.flat());
    let (depth, rank) = (c.size(c.input(1)?.convert(S64))?, indices.rank() + 1);
    let axis = c.axis(-1, rank)?;
    let is_hot =
        wrapped(indices, indices.like(&depth)).insert_axis(axis).equals(ramp(c.graph, S64, depth, [axis, rank]));
    Ok(is_hot.select(values.index(0, 1), values.index(0, 0)))
}

fn reverse_sequence<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let x = c.ranked(0, 2..)?;
    let axes = tensor::axes(&[c.int("batch_axis").unwrap_or(1), c.int("time_axis").unwrap_or(0)], 2)?;
    let (lengths, time) = (c.along(c.input(1)?.convert(S32), axes[0], x)?, c.graph.iota(S32, &x.dims(), axes[1]));
    take_along(c, x, axes[1], time.less(lengths).select(lengths - 1 - time, time))
}

/// The cache with `update` written along an axis, from another start for each entry of the batch.
pub fn write_cache<'g>(
    scope: &Scope<'g>,
    cache: Val<'g>,
    update: Val<'g>,
    axis: usize,
    starts: Val<'g>,
    circular: bool,
) -> Result<Val<'g>> {
    let update = scope.conform(update, &cache.dims_with(axis, &[update.dim(axis)]))?;
    ensure!(axis > 0, "the sequence cannot be along the axis of the batch");
    if scope.is_empty(update) {
        return Ok(cache);
    }
    let starts = scope.expand(starts.flat(), &[cache.dim(0)])?.convert(S32).insert_axis(1);
    let mut source = ramp(scope.graph, S32, cache.dim(axis), [1, 2]) - starts;
    if circular {
        source = modulo(source, source.like(&cache.dim(axis)));
    }
    let is_new = (source.at_least(0) & source.less(&update.dim(axis))).broadcast(&cache.dims(), &[0, axis]);
    Ok(is_new.select(update.gather(1, axis..axis + 1, source.insert_axis(2)), cache))
}
