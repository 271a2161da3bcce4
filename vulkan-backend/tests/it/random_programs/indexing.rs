//! Steps that move elements to or from places that other tensors give.

use vulkhlo_core::Dim;
use vulkhlo_core::ir::{BinaryOp, Element, Indexing, Op};

use super::generator::{Generator, SMALL, Step, Var};

pub const STEPS: &[(u32, Step)] =
    &[(3, dynamic_slice), (4, dynamic_update_slice), (4, gather), (4, scatter), (2, sort)];

/// Indices into an axis of about `size`. Some are out of range.
fn indices(g: &mut Generator, element: Element, dims: &[Dim], size: usize) -> Var {
    let any = g.operand(element, dims);
    if g.one_in(6) { any } else { g.with_constant(BinaryOp::Remainder, any, (size + 1).min(100) as f64) }
}

fn index_element(g: &mut Generator) -> Element {
    use Element::{S8, S32, S64, U8, U32, U64};
    g.choose(&[S32, S32, S32, S32, S32, S32, S64, U32, U64, S8, U8])
}

/// The sizes of a block of `x`: along each axis all, one, or some.
fn block(g: &mut Generator, x: Var) -> Vec<Dim> {
    let dims = g.dims(x);
    let size = |dim: Dim| {
        let some = g.any_size(g.size(&dim));
        if g.size(&dim) == 0 { dim } else { g.choose(&[dim.clone(), dim, Dim::ONE, some.into()]) }
    };
    dims.into_iter().map(size).collect()
}

fn starts(g: &mut Generator, x: Var) -> Vec<Var> {
    let (element, dims) = (index_element(g), g.dims(x));
    let start = |dim: &Dim| {
        let constant = g.mostly(0, 3) as f64;
        if g.rng.bool() { g.scalar(element, constant) } else { indices(g, element, &[], g.size(dim)) }
    };
    dims.iter().map(start).collect()
}

fn dynamic_slice(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    g.any_axis(x)?;
    let (sizes, starts) = (block(g, x), starts(g, x));
    Some(vec![g.add(Op::DynamicSlice { sizes }, &[vec![x], starts].concat())])
}

/// The update is sometimes made from another block of the same tensor.
pub fn dynamic_update_slice(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    g.any_axis(x)?;
    let sizes = block(g, x);
    let update = if g.one_in(3) {
        let starts = starts(g, x);
        g.add(Op::DynamicSlice { sizes }, &[vec![x], starts].concat())
    } else {
        g.small_operand(g.element(x), &sizes)
    };
    let starts = starts(g, x);
    Some(vec![g.add(Op::DynamicUpdateSlice, &[vec![x, update], starts].concat())])
}

/// Windows of a tensor, for a gather or a scatter.
struct Windows {
    indexing: Indexing,
    indices: Var,
    sizes: Vec<Dim>,
    /// The sizes of the gathered result, or of the updates.
    data: Vec<Dim>,
    /// How many windows may overlap.
    overlap: usize,
}

fn windows(g: &mut Generator, x: Var) -> Option<Windows> {
    let dims = g.dims(x);
    let mut axes = g.permutation(dims.len());
    let indexed = axes.pop().filter(|_| g.count(x) > 0)?;
    let operand_batching_axes: Vec<_> = if g.one_in(4) { axes.pop() } else { None }.into_iter().collect();
    let index_map: Vec<_> = axes.into_iter().filter(|_| g.one_in(3)).chain([indexed]).collect();
    let mut sizes = block(g, x);
    for &axis in index_map.iter().filter(|_| !g.one_in(3)).chain(&operand_batching_axes) {
        sizes[axis] = Dim::ONE;
    }
    let others = || (0..dims.len()).filter(|axis| !operand_batching_axes.contains(axis));
    let collapsed_axes: Vec<_> = others().filter(|&axis| sizes[axis] == 1 && !g.one_in(4)).collect();
    let window: Vec<_> = others().filter(|axis| !collapsed_axes.contains(axis)).map(|a| sizes[a].clone()).collect();

    let mut batch: Vec<Dim> = operand_batching_axes.iter().map(|&axis| dims[axis].clone()).collect();
    let mut overlap = 1;
    for _ in 0..g.choose(&[0, 1, 1, 1, 2]) {
        let size = g.any_size(g.max_count / g.size(&batch.iter().chain(&window).product()));
        batch.push(size.into());
        overlap *= size;
    }
    let mut index_dims = batch.clone();
    let mut index_vector_axis = batch.len();
    if index_map.len() > 1 || g.rng.bool() {
        index_vector_axis -= g.mostly(0, batch.len());
        index_dims.insert(index_vector_axis, index_map.len().into());
    }
    let element = index_element(g);
    let indices = indices(g, element, &index_dims, g.size(&dims[indexed]));

    let rank = batch.len() + window.len();
    let mut window_axes = if g.rng.bool() { g.permutation(rank) } else { (0..rank).collect() }.split_off(batch.len());
    window_axes.sort();
    let mut data = batch;
    window_axes.iter().zip(window).for_each(|(&axis, size)| data.insert(axis, size));
    let indexing = Indexing {
        window_axes,
        collapsed_axes,
        index_map,
        indices_batching_axes: operand_batching_axes.iter().map(|_| usize::from(index_vector_axis == 0)).collect(),
        operand_batching_axes,
        index_vector_axis,
        indices_are_sorted: false,
        unique_indices: overlap == 1 && g.rng.bool(),
    };
    (rank <= 6).then_some(Windows { indexing, indices, sizes, data, overlap })
}

fn gather(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let Windows { indexing, indices, sizes, .. } = windows(g, x)?;
    Some(vec![g.add(Op::Gather { indexing: Box::new(indexing), slice_sizes: sizes }, &[x, indices])])
}

/// Where windows may overlap, the combiner is one whose order does not matter.
pub fn scatter(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let Windows { indexing, indices, data, overlap, .. } = windows(g, x)?;
    let op = g.choose(&[BinaryOp::Add, BinaryOp::Add, BinaryOp::Maximum, BinaryOp::Minimum]);
    let overwrites = overlap == 1 && g.rng.bool();
    let terms = if op == BinaryOp::Add && !overwrites { overlap + 1 } else { 1 };
    let mut targets = vec![x];
    if g.one_in(8) {
        targets.push(g.operand(Element::S32, &g.dims(x)));
    }
    let target = |x: Var| g.with_headroom(Var { bound: x.bound.max(SMALL), ..x }, terms as f64);
    let targets: Vec<_> = targets.into_iter().map(target).collect();
    let elements: Vec<_> = targets.iter().map(|&target| g.element(target)).collect();
    let updates: Vec<_> = elements.iter().map(|&element| g.small_operand(element, &data)).collect();
    let combiner = g.function(&elements.repeat(2), |g, scalars| {
        let (old, new) = scalars.split_at(elements.len());
        old.iter().zip(new).map(|(&old, &new)| if overwrites { new } else { g.binary(op, old, new) }).collect()
    });
    let operands = [&targets[..], &[indices], &updates].concat();
    let all = g.add(Op::Scatter { indexing: Box::new(indexing), combiner }, &operands);
    Some(g.results(Var { bound: all.bound * terms as f64, ..all }, targets.len()))
}

/// By the first operand, and sometimes then by the second.
fn sort(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    use vulkhlo_core::ir::Direction::{Eq, Gt, Lt};
    let axis = g.any_axis(x).filter(|_| g.count(x) <= 10_000)?;
    let mut operands = vec![x];
    for _ in 0..g.rng.usize(..3) {
        let element = g.any_element();
        operands.push(if g.rng.bool() { g.iota(&g.dims(x), axis) } else { g.operand(element, &g.dims(x)) });
    }
    let elements: Vec<_> = operands.iter().flat_map(|&operand| [g.element(operand); 2]).collect();
    let (direction, two_keys) = (g.choose(&[Lt, Gt]), operands.len() > 1 && g.one_in(3));
    let comparator = g.function(&elements, |g, scalars| {
        let first = g.compare(direction, scalars[0], scalars[1]);
        if !two_keys {
            return vec![first];
        }
        let (tied, second) = (g.compare(Eq, scalars[0], scalars[1]), g.compare(Lt, scalars[2], scalars[3]));
        vec![g.add(Op::Select, &[tied, second, first])]
    });
    let stable = operands.len() > 1 || g.rng.bool();
    let all = g.add(Op::Sort { axis, stable, comparator }, &operands);
    let sorted = g.results(all, operands.len());
    Some(sorted.into_iter().zip(operands).map(|(sorted, operand)| Var { bound: operand.bound, ..sorted }).collect())
}
