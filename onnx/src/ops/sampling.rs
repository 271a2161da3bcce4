//! Operators that sample an image between its pixels.

use super::convolution::{groups, spatial, tap_coordinates, window, with_bias};
use super::prelude::*;

operators! { c:
    "AffineGrid" 20 2 "align_corners" => affine_grid(c)?;
    "DeformConv" 19 5 "dilations group kernel_shape offset_group pads strides" => deformable(c)?;
    "GridSample" 16 2 "align_corners mode padding_mode" => grid_sample(c)?;
}

/// The most spatial axes of an image that is sampled. The taps multiply with each.
const MAX_AXES: usize = 4;

/// Along one axis: a pixel's coordinate, which is a whole float, and its weight.
pub type Tap<'g> = (Val<'g>, Val<'g>);

pub fn linear(at: Val) -> Vec<Tap> {
    let low = at.rounded_down();
    vec![(low, low + 1 - at), (low + 1, at - low)]
}

/// For each combination of one tap on each axis, the pixels times their weights. Those outside the image are 0.
///
/// `image` is `[N, C, spatial...]`, the taps are `[N, points...]`, and each result is `[N, C, points...]`.
pub fn weighted_pixels<'g>(image: Val<'g>, taps: &[Vec<Tap<'g>>]) -> Vec<Val<'g>> {
    let zero = tensor::size(image.graph, S32, 0);
    let mut corners = vec![(zero, image.like(1), zero.equals(0))];
    for (taps, size) in taps.iter().zip(spatial(image)) {
        let extend = |&(place, weight, inside): &(Val<'g>, Val<'g>, Val<'g>), &(at, own): &Tap<'g>| {
            (place * &size + at.convert(S32), weight * own, inside & at.at_least(0) & at.less(&size))
        };
        corners = corners.iter().flat_map(|corner| taps.iter().map(|tap| extend(corner, tap))).collect();
    }
    let pixels = |(place, weight, inside): (Val<'g>, Val<'g>, Val<'g>)| {
        let pixels = image.merged(2..image.rank()).gather(1, 2..3, place.insert_axis(place.rank()));
        inside.insert_axis(1).select(pixels * weight.insert_axis(1), 0)
    };
    corners.into_iter().map(pixels).collect()
}

pub fn sample<'g>(image: Val<'g>, taps: &[Vec<Tap<'g>>]) -> Val<'g> {
    weighted_pixels(image, taps).into_iter().fold(image.like(-0.0), |sum, pixels| sum + pixels)
}

fn grid_sample<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let given = c.ranked(0, 3..=2 + MAX_AXES)?;
    let (x, rank) = (if given.element().is_float() { given.widened() } else { given.convert(F32) }, given.rank());
    let grid = c.conform_axis(c.ranked(1, rank..=rank)?, 0, x.dim(0))?.convert(x.element());
    let grid = c.conform_axis(grid, rank - 1, (rank - 2).into())?;
    let mode = c.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?;
    let (padding, aligned) = (c.choice("padding_mode", &["zeros", "border", "reflection"])?, c.flag("align_corners"));
    let taps = |(axis, size): (usize, Dim)| {
        let (unit, last) = (grid.index(rank - 1, rank - 3 - axis), &(&size - 1));
        let (start, span) = if aligned { (0.0, x.like(last)) } else { (-0.5, x.like(&size)) };
        let pad = |at: Val<'g>| match padding {
            0 => at,
            1 => at.clamped(0, last),
            _ => {
                let phase = (at - start).abs() % (span * 2).max(1);
                (phase.min(span * 2 - phase) + start).clamped(0, last)
            }
        };
        let at = if aligned { (unit + 1) * 0.5 * span } else { ((unit + 1) * span - 1) * 0.5 };
        let cubic = |offset: i64| {
            (pad(at.rounded_down() + offset), super::resize::cubic((at - at.rounded_down() - offset).abs(), -0.75))
        };
        match mode {
            0 | 1 => linear(pad(at)),
            2 => vec![(pad(at).rounded(), at.like(1).broadcast_to(&at.dims()))],
            _ => (-1..=2).map(cubic).collect(),
        }
    };
    Ok(sample(x, &spatial(x).into_iter().enumerate().map(taps).collect::<Vec<_>>()).convert(given.element()))
}

fn affine_grid<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let (theta, sizes) = (c.ranked(0, 3..=3)?, c.sizes(c.input(1)?)?);
    ensure!(matches!(sizes.len(), 4 | 5), "its size must have 4 or 5 numbers");
    let (image, wide) = (&sizes[2..], theta.widened());
    let coordinate = |axis: usize| {
        let (index, last) = (c.graph.iota(wide.element(), image, axis), &image[axis] - 1);
        if c.flag("align_corners") { index * 2 / &last.maximum(1) - 1 } else { (index * 2 + 1) / &image[axis] - 1 }
    };
    let mut points: Vec<_> = (0..image.len()).rev().map(coordinate).collect();
    points.push(wide.like(1).broadcast_to(image));
    let matrices = c.conform_axis(wide, 2, points.len().into())?;
    let moved = matrices.contract(c.graph.stack(&points, 0), [&[], &[]], [&[2], &[0]], wide.element());
    Ok(moved.move_axis(1, image.len() + 1).convert(theta.element()))
}

fn deformable<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let (given, kernel) = (c.ranked(0, 3..=2 + MAX_AXES)?, c.input(1)?.widened());
    let (x, image, parts) = (given.widened(), spatial(given), groups(c, "offset_group")?);
    let window = window(c, &spatial(kernel), &image)?;
    let regular = tap_coordinates(c, &window, &image);

    // Each group of offsets joins the batch.
    let (batch, taps, points) = (x.dim(0) * parts, regular[0].dim(0), regular[0].dim(1));
    let offsets = c.input(2)?.widened().reshape(&[batch.clone(), taps.clone(), image.len().into(), points.clone()]);
    let moved = |(axis, at): (usize, Val<'g>)| linear(offsets.index(2, axis) + at.convert(x.element()).insert_axis(0));
    let mut columns =
        sample(x.split_axis(1, parts).merged(0..2), &regular.into_iter().enumerate().map(moved).collect::<Vec<_>>());
    if let Some(mask) = c.optional(4) {
        columns = columns * mask.widened().reshape(&[batch, Dim::ONE, taps.clone(), points.clone()]);
    }
    let (groups, depth) = (groups(c, "group")?, kernel.dim(1) * taps);
    let columns = columns.reshape(&[x.dim(0), groups.into(), depth, points]);
    let weights = kernel.merged(1..kernel.rank()).split_axis(0, groups);
    let y = weights.contract(columns, [&[0], &[1]], [&[2], &[2]], x.element()).move_axis(2, 0);
    let counts = window.iter().zip(&image).map(|(axis, size)| super::convolution::places(axis, size));
    let y = y.reshape(&[x.dim(0), kernel.dim(0)].into_iter().chain(counts).collect::<Vec<_>>());
    Ok(with_bias(c, y, c.optional(3))?.convert(given.element()))
}
