//! Dot products and convolutions. Sums are kept in the widest type of the result's family.

use std::iter::Sum;
use std::num::Wrapping;
use std::ops::Mul;

use num_complex::Complex64;

use super::movement::transpose;
use super::number::{Number, from_numbers, numbers, store};
use super::view::{View, count, other_axes, pick};
use super::window::{Slide, for_each_window};
use crate::Result;
use crate::ir::{Class, ConvAxes, Convolution, Dot, Tensor};

trait Accumulator: Copy + Mul<Output = Self> + Sum {
    fn from_number(number: Number) -> Self;
    fn number(self) -> Number;
}

impl Accumulator for Wrapping<i64> {
    fn from_number(number: Number) -> Self {
        Self(number.int() as i64)
    }
    fn number(self) -> Number {
        Number::Int(self.0.into())
    }
}

impl Accumulator for f64 {
    fn from_number(number: Number) -> Self {
        number.real()
    }
    fn number(self) -> Number {
        // An empty sum is -0 in Rust, and +0 in XLA.
        Number::Real(self + 0.0)
    }
}

impl Accumulator for Complex64 {
    fn from_number(number: Number) -> Self {
        number.complex()
    }
    fn number(self) -> Number {
        Number::Complex(self)
    }
}

fn arrange<T: Accumulator>(tensor: &Tensor, groups_of_axes: [&[usize]; 3]) -> Result<Vec<T>> {
    Ok(numbers(&transpose(tensor, &groups_of_axes.concat())?).map(T::from_number).collect())
}

/// The inner product of row `i` of `a` and row `j` of `b`.
fn inner<T: Accumulator>(a: &[T], i: usize, b: &[T], j: usize, length: usize) -> T {
    a[i * length..][..length].iter().zip(&b[j * length..][..length]).map(|(&a, &b)| a * b).sum()
}

pub(super) fn dot(dot: &Dot, lhs: &Tensor, rhs: &Tensor, dims: &[usize]) -> Result<Tensor> {
    match dot.element.class() {
        Class::Float => dot_in::<f64>(dot, lhs, rhs, dims),
        Class::Complex => dot_in::<Complex64>(dot, lhs, rhs, dims),
        _ => dot_in::<Wrapping<i64>>(dot, lhs, rhs, dims),
    }
}

fn dot_in<T: Accumulator>(dot: &Dot, lhs: &Tensor, rhs: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let as_rows = |operand: &Tensor, batch: &[usize], contracting: &[usize]| -> Result<(Vec<T>, usize)> {
        let free = other_axes(operand.dims().len(), &[batch, contracting].concat());
        Ok((arrange(operand, [batch, &free, contracting])?, count(&pick(operand.dims(), &free))))
    };
    let (a, rows) = as_rows(lhs, &dot.lhs_batch, &dot.lhs_contracting)?;
    let (b, columns) = as_rows(rhs, &dot.rhs_batch, &dot.rhs_contracting)?;
    let length = count(&pick(lhs.dims(), &dot.lhs_contracting));
    let element = |offset: usize| {
        let (row, column) = (offset / columns, offset % columns);
        inner(&a, row, &b, row / rows * columns + column, length).number()
    };
    from_numbers(dot.element, dims, (0..).map(element))
}

pub(super) fn convolution(
    conv: &Convolution,
    window: &[Slide],
    operands: [&Tensor; 2],
    dims: &[usize],
) -> Result<Tensor> {
    match conv.element.class() {
        Class::Float => convolution_in::<f64>(conv, window, operands, dims),
        Class::Complex => convolution_in::<Complex64>(conv, window, operands, dims),
        _ => convolution_in::<Wrapping<i64>>(conv, window, operands, dims),
    }
}

fn convolution_in<T: Accumulator>(
    conv: &Convolution,
    window: &[Slide],
    [input, kernel]: [&Tensor; 2],
    dims: &[usize],
) -> Result<Tensor> {
    let mut result = Tensor::zeros(conv.element, dims.to_vec())?;
    let features_last = |tensor, axes: &ConvAxes| arrange::<T>(tensor, [&[axes.batch], &axes.spatial, &[axes.feature]]);
    let (a, b) = (features_last(input, &conv.input)?, features_last(kernel, &conv.kernel)?);
    let input_space = pick(input.dims(), &conv.input.spatial);
    let (input_places, kernel_places) = (count(&input_space), count(&pick(kernel.dims(), &conv.kernel.spatial)));
    let (batches, features) = (dims[conv.output.batch], dims[conv.output.feature]);
    let depth = kernel.dims()[conv.kernel.feature];

    let output = View::dense(dims);
    let (space, channels) = (output.axes(&conv.output.spatial), output.axes(&[conv.output.batch, conv.output.feature]));
    let mut places = space.offsets();
    for_each_window(window, &input_space, &space.dims, |_, taps| {
        let place = places.next().unwrap_or(0);
        let sums = channels.offsets().enumerate().map(|(channel, offset)| {
            let (batch, feature) = (channel / features, channel % features);
            let input_batch = feature * conv.batch_groups / features * batches + batch;
            let group = feature * conv.feature_groups / features;
            let products = taps.iter().map(|&(in_input, in_kernel)| {
                let row = (input_batch * input_places + in_input) * conv.feature_groups + group;
                inner(&a, row, &b, feature * kernel_places + in_kernel, depth)
            });
            (place + offset, products.sum::<T>().number().encode(conv.element))
        });
        store(&mut result, sums);
        Ok(())
    })?;
    Ok(result)
}
