//! Boxes and regions of interest.

use super::prelude::*;
use super::sampling::{linear, sample, weighted_pixels};
use super::selection::{coordinates, places};

const ALIGN: &str = "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale";

operators! { c:
    "MaxRoiPool" 1 2 "pooled_shape spatial_scale" => pool(c)?;
    "NonMaxSuppression" 10 5 "center_point_box" => suppress(c)?;
    "RoiAlign" 10 3 ALIGN => align(c)?;
}

/// All classes of all images go on together. Each trip keeps the best box that is left, and drops those it overlaps.
fn suppress<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let (graph, scores) = (c.graph, c.ranked(1, 3..=3)?);
    let (dims, boxes) = (scores.dims(), c.conform(c.input(0)?, &[scores.dim(0), scores.dim(2), 4.into()])?);
    if c.is_empty(scores) {
        return Ok(graph.zeros(&TensorType::new(S64, [0, 3])));
    }
    let [scores, order] = tensor::sorted(scores, 2, true);
    let boxes = boxes.gather(1, 1..2, order.insert_axis(3));
    let edges = |axis: usize| {
        let (a, b) = (boxes.index(3, axis), boxes.index(3, axis + 2));
        if c.flag("center_point_box") { [a - b * 0.5, a + b * 0.5] } else { [a.min(b), a.max(b)] }
    };
    let most = c.scalar(2).unwrap_or_else(|| tensor::size(graph, S64, 0));
    let left = c.scalar(4).map_or_else(|| !scores.is_nan(), |least| scores.greater(least));
    let limits = [most, c.scalar(3).unwrap_or_else(|| scores.like(0))];
    let state = [&[most.like(0), left, left.zeros_like()][..], &limits, &edges(0), &edges(1)].concat();
    let last = tensor::while_loop(
        c,
        &state,
        |state| state.get(4).map_or(state[0], |_| state[0].less(state[3]) & state[1].reduced(BinaryOp::Or, &[0, 1, 2])),
        |scope, state| {
            let (trip, left, kept, threshold, edges) = (state[0], state[1], state[2], state[4], &state[5..]);
            let place = scope.graph.iota(S32, &dims, 2);
            let best = left.select(place, &dims[2]).folded(Minimum, &[2]);
            let of_best = |x| Val::gather(x, 2, 2..3, best.insert_axis(3));
            let overlap = |axis: usize| {
                let (low, high) = (edges[2 * axis], edges[2 * axis + 1]);
                (high.min(of_best(high)) - low.max(of_best(low))).max(0)
            };
            let (area, shared) = ((edges[1] - edges[0]) * (edges[3] - edges[2]), overlap(0) * overlap(1));
            let is_covered = shared.greater(0) & (shared / (area + of_best(area) - shared)).greater(threshold);
            Ok(vec![trip + 1, left & !place.equals(best) & !is_covered, kept | place.equals(best)])
        },
    )?;
    let chosen = places(c, last[2])?;
    let mut columns = coordinates(chosen, &dims);
    columns[2] = order.flat().take(0, chosen).convert(S64);
    Ok(graph.stack(&columns, 1))
}

fn align<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let (given, regions) = (c.ranked(0, 4..=4)?, c.ranked(1, 2..=2)?.widened());
    let (x, count) = (given.widened(), regions.dim(0));
    let bins = ["output_height", "output_width"].map(|name| Dim::from(c.int(name).unwrap_or(1)));
    if c.is_empty(regions) {
        return Ok(given.like(0).broadcast_to(&[&[count, x.dim(1)], &bins[..]].concat()));
    }
    let is_centered =
        c.version >= 16 && c.choice("coordinate_transformation_mode", &["half_pixel", "output_half_pixel"])? == 0;
    let corners = regions * c.float("spatial_scale").unwrap_or(1.0) - if is_centered { 0.5 } else { 0.0 };

    // The axes are a batch of one, the region, the bin's row and column, and the sample's row and column.
    let per_region = |values: Val<'g>| values.reshape(&[&[Dim::ONE, count.clone()], &[Dim::ONE; 4][..]].concat());
    let (mut taps, mut is_sample, mut samples) = (Vec::new(), x.like(0).equals(0), x.like(1));
    for (axis, bins) in bins.iter().enumerate() {
        let [start, end] = [1, 3].map(|column| per_region(corners.index(1, column - axis)));
        let bin = if is_centered { end - start } else { (end - start).max(1) } / bins;
        let (own, most) = match c.int("sampling_ratio").filter(|&ratio| ratio > 0) {
            Some(ratio) => (bin.like(ratio), ratio.into()),
            None => {
                let own = bin.unary(UnaryOp::Ceil);
                (own, c.count(own.max(1).convert(S32).flat().reduced(Maximum, &[0]))?)
            }
        };
        let (step, size) = (ramp(c.graph, x.element(), most, [4 + axis, 6]), x.dim(2 + axis));
        let at = start + ramp(c.graph, x.element(), bins, [2 + axis, 6]) * bin + (step + 0.5) * bin / own;
        let counts = step.less(own) & at.at_least(-1) & at.at_most(&size);
        let clamped = linear(at.clamped(0, &(&size - 1))).into_iter();
        taps.push(Vec::from_iter(clamped.map(|(at, weight)| (at.min(&(&size - 1)), counts.select(weight, 0)))));
        (is_sample, samples) = (is_sample & step.less(own), samples * own);
    }

    // The images lie one below the other.
    let first_rows = per_region(c.conform(c.input(2)?, std::slice::from_ref(&count))?.convert(x.element())) * &x.dim(2);
    taps[0].iter_mut().for_each(|(row, _)| *row = *row + first_rows);
    let stacked = x.move_axis(0, 1).merged(1..3).insert_axis(0);
    let pooled = if c.choice("mode", &["avg", "max"])? == 0 {
        let divisor = samples.max(1);
        (sample(stacked, &taps) / if divisor.rank() > 0 { divisor.insert_axis(1) } else { divisor })
            .reduced(Add, &[5, 6])
    } else {
        let largest = weighted_pixels(stacked, &taps).into_iter().fold(x.identity(Maximum), Val::max);
        let pooled = is_sample.insert_axis(1).select(largest, f64::NEG_INFINITY).reduced(Maximum, &[5, 6]);
        pooled.unless(pooled.equals(f64::NEG_INFINITY), 0)
    };
    Ok(pooled.merged(0..2).move_axis(0, 1).convert(given.element()))
}

/// The largest pixel in each bin of each region, along the rows and then along the columns. An empty bin gives 0.
fn pool<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let (x, regions) = (c.ranked(0, 4..=4)?, c.ranked(1, 2..=2)?.widened());
    let corners = (regions * c.float("spatial_scale").unwrap_or(1.0)).unary(UnaryOp::RoundAfz);
    let mut y = x.take(0, regions.index(1, 0).convert(S32));
    for (axis, bins) in (2..4).zip(super::convolution::per_axis(c, "pooled_shape", 2, 1)?) {
        let [start, end] =
            [4, 6].map(|column| corners.index(1, column - axis).reshape(&[&[y.dim(0)], &[Dim::ONE; 4][..]].concat()));
        let (length, bin) = ((end - start + 1).max(1) / &bins, ramp(c.graph, start.element(), &bins, [axis, 5]));
        let pixel = ramp(c.graph, start.element(), y.dim(axis), [axis + 1, 5]) - start;
        let is_inside =
            pixel.at_least((bin * length).rounded_down()) & pixel.less(((bin + 1) * length).unary(UnaryOp::Ceil));
        y = is_inside.select(y.insert_axis(axis), f64::NEG_INFINITY).reduced(Maximum, &[axis + 1]);
    }
    Ok(y.unless(y.equals(f64::NEG_INFINITY), 0))
}
