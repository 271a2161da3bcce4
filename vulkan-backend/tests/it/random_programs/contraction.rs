//! Dot products and convolutions.

use vulkhlo_core::Dim;
use vulkhlo_core::ir::{ConvAxes, Convolution, Dot, Element, Op};

use super::generator::{Generator, SMALL, Step, Var};
use super::reduction::window_axis;

pub const STEPS: &[(u32, Step)] = &[(9, dot), (4, convolution)];

/// The most multiplications in one step, for each element that a tensor may have.
const WORK_PER_ELEMENT: usize = 100;

/// `x` as a factor of sums of `terms` products with small numbers, the result's type, and its bound.
fn factor(g: &mut Generator, x: Var, terms: usize) -> Option<(Var, Element, f64)> {
    let growth = SMALL * terms as f64;
    let x = if g.element(x) == Element::Pred { g.convert(x, Element::S8) } else { x };
    let x = if x.bound * growth > Generator::exact_up_to(Element::F32) { g.small(x) } else { x };
    let (element, bound) = (g.element(x), x.bound * growth);
    let result = match element {
        _ if element.is_integer() && element.bytes() < 4 && g.rng.bool() => Element::S32,
        _ if bound > Generator::exact_up_to(element) => Element::F32,
        _ => element,
    };
    (bound <= Generator::exact_up_to(result)).then_some((x, result, bound))
}

/// The sizes with `sizes[i]` at `axes[i]`.
fn place(sizes: Vec<Dim>, axes: &[usize]) -> Vec<Dim> {
    let mut dims = sizes.clone();
    axes.iter().zip(sizes).for_each(|(&axis, size)| dims[axis] = size);
    dims
}

fn dot(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let dims = g.dims(x);
    let mut free = g.permutation(dims.len());
    let [contracting, batch] = [g.choose(&[0, 1, 1, 1, 1, 1, 2]), g.mostly(0, 2)]
        .map(|count: usize| free.split_off(free.len().saturating_sub(count)));
    let count = |g: &Generator, axes: &[usize]| axes.iter().map(|&axis| g.size(&dims[axis])).product::<usize>();
    let (terms, batches, rows) = (count(g, &contracting), count(g, &batch), count(g, &free));
    let mut room = (2 * g.max_count / (batches * rows.max(terms)).max(1))
        .min(WORK_PER_ELEMENT * g.max_count / g.count(x).max(1))
        .min(g.max_count / 4);
    let mut sizes: Vec<_> = batch.iter().chain(&contracting).map(|&axis| dims[axis].clone()).collect();
    for _ in 0..g.choose(&[0, 1, 1, 1, 1, 2]).min(6usize.saturating_sub(dims.len())) {
        let size = g.any_size(room);
        room /= size;
        sizes.push(size.into());
    }
    let (x, element, bound) = factor(g, x, terms)?;
    let axes = if g.rng.bool() { g.permutation(sizes.len()) } else { (0..sizes.len()).collect() };
    let y = g.small_operand(g.element(x), &place(sizes, &axes));
    let (y_batch, y_contracting) = (axes[..batch.len()].to_vec(), axes[batch.len()..][..contracting.len()].to_vec());
    let mut sides = [(x, batch, contracting), (y, y_batch, y_contracting)];
    g.rng.shuffle(&mut sides);
    let [(lhs, lhs_batch, lhs_contracting), (rhs, rhs_batch, rhs_contracting)] = sides;
    let dot = Dot { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting, element };
    Some(vec![Var { bound, ..g.add(Op::Dot(Box::new(dot)), &[lhs, rhs]) }])
}

/// Channels first, channels last, or any order; also as a list of batch, feature and the spatial axes.
fn roles(g: &mut Generator, rank: usize) -> (ConvAxes, Vec<usize>) {
    let channels_last = [0, rank - 1].into_iter().chain(1..rank - 1).collect();
    let any = g.permutation(rank);
    let axes = g.choose(&[(0..rank).collect(), channels_last, any]);
    (ConvAxes { batch: axes[0], feature: axes[1], spatial: axes[2..].to_vec() }, axes)
}

/// Mostly 1, and otherwise a divisor of a constant size.
fn group_count(g: &mut Generator, size: &Dim) -> usize {
    let size = size.as_constant().unwrap_or(1) as usize;
    let divisors: Vec<_> = (1..=size.min(32)).filter(|&divisor| size.is_multiple_of(divisor)).collect();
    if g.one_in(3) { g.choose(&divisors) } else { 1 }
}

fn convolution(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let (dims, rank) = (g.dims(x), g.dims(x).len());
    if !(2..=5).contains(&rank) || g.count(x) == 0 || g.room(x) < 1 {
        return None;
    }
    let [(input, _), (kernel, kernel_axes), (output, _)] = [(); 3].map(|()| roles(g, rank));
    let plain = g.rng.bool();
    let mut window: Vec<_> = input.spatial.iter().map(|&axis| window_axis(g, g.size(&dims[axis]), plain)).collect();
    window.iter_mut().for_each(|axis| axis.reversed = g.one_in(6));
    let feature_groups = group_count(g, &dims[input.feature]);
    let batch_groups = if feature_groups == 1 && g.one_in(3) { group_count(g, &dims[input.batch]) } else { 1 };
    let (groups, depth) = (feature_groups * batch_groups, dims[input.feature].floor_div(feature_groups));
    let terms = g.size(&depth) * window.iter().map(|axis| g.size(&axis.size)).product::<usize>();
    let features = g.any_size((g.room(x) * g.size(&depth)).min(g.max_count / (terms * groups)).min(70)) * groups;

    let (x, element, bound) = factor(g, x, terms)?;
    let sizes = [features.into(), depth].into_iter().chain(window.iter().map(|axis| axis.size.clone())).collect();
    let weights = g.small_operand(g.element(x), &place(sizes, &kernel_axes));
    let convolution = Convolution { input, kernel, output, window, feature_groups, batch_groups, element };
    Some(vec![Var { bound, ..g.add(Op::Convolution(Box::new(convolution)), &[x, weights]) }])
}
