//! What the operators are written with, beyond the methods of [`Val`].

mod indexing;
mod loops;

use vulkhlo_core::interpreter::convert;
use vulkhlo_core::ir::{
    BinaryOp, Class, CompId, Dim, Dot, Element, Op, PadAxis, SliceAxis, Tensor, UnaryOp, WindowAxis,
};
use vulkhlo_core::rewrite::{Graph, Operand, Val};
use vulkhlo_core::{Error, Result};

pub use self::indexing::{scatter, wrapped};
pub use self::loops::{Scan, Trip, function, while_loop};

/// An axis that may count from the end.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let found = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank);
    found.ok_or_else(|| Error::invalid(format!("the axis {axis} is out of range for {rank} axes")))
}

/// Distinct axes that may count from the end.
pub fn axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut axes = Vec::new();
    for &one in given {
        let one = axis(one, rank)?;
        ensure!(!axes.contains(&one), "the axis {one} is named twice");
        axes.push(one);
    }
    Ok(axes)
}

pub fn size(graph: &Graph, element: Element, dim: impl Into<Dim>) -> Val<'_> {
    let wide = if element == Element::S32 { element } else { Element::S64 };
    graph.add(Op::DimValue { dim: dim.into(), element: wide }, &[]).convert(element)
}

pub fn real(graph: &Graph, element: Element, value: f64) -> Val<'_> {
    graph.constant(Tensor::from_slice(Element::F64, Vec::new(), &[value]).and_then(|value| convert(&value, element)))
}

/// A vector of sizes.
pub fn sizes<'g>(graph: &'g Graph, dims: &[Dim]) -> Val<'g> {
    match dims.iter().map(Dim::as_constant).collect::<Option<Vec<i64>>>() {
        Some(values) => graph.constant(Tensor::from_slice(Element::S64, vec![values.len()], &values)),
        None => graph.stack(&dims.iter().map(|dim| size(graph, Element::S64, dim)).collect::<Vec<_>>(), 0),
    }
}

/// The numbers below `count`, along one of `rank` axes. The others have the size 1.
pub fn ramp(graph: &Graph, element: Element, count: impl Into<Dim>, [axis, rank]: [usize; 2]) -> Val<'_> {
    let count = count.into();
    graph.iota(element, &(0..rank).map(|i| if i == axis { count.clone() } else { Dim::ONE }).collect::<Vec<_>>(), axis)
}

/// A window of one element.
pub fn unit_window() -> WindowAxis {
    let [size, stride, base_dilation, window_dilation] = [Dim::ONE; 4];
    WindowAxis { size, stride, low: Dim::ZERO, high: Dim::ZERO, base_dilation, window_dilation, reversed: false }
}

pub fn reducer(x: Val, op: BinaryOp) -> CompId {
    x.graph.function(&[x.element(); 2], |pair| pair[0].graph.add(Op::Binary(op), pair))
}

/// The reducer of values with `s32` indices that keeps the extreme one. NaN is the most extreme.
pub fn arg_reducer(x: Val, largest: bool, last: bool) -> CompId {
    x.graph.function(&[x.element(), Element::S32, x.element(), Element::S32], |operands| {
        let (a, i, b, j) = (operands[0], operands[1], operands[2], operands[3]);
        let (beats, ties) = (if largest { a.greater(b) } else { a.less(b) }, a.equals(b) | (a.is_nan() & b.is_nan()));
        let keeps = beats | (a.is_nan() & !b.is_nan()) | (ties & if last { i.greater(j) } else { i.less(j) });
        a.graph.tuple(&[keeps.select(a, b), keeps.select(i, j)])
    })
}

/// Sorts `keys` and the index of each along an axis. Equal ones keep their order, and NaN is the largest.
pub fn sorted(keys: Val, axis: usize, descending: bool) -> [Val; 2] {
    let comparator = keys.graph.function(&[keys.element(), keys.element(), Element::S32, Element::S32], |operands| {
        let (a, b) = (operands[usize::from(descending)], operands[usize::from(!descending)]);
        a.less(b) | (b.is_nan() & !a.is_nan())
    });
    let indices = keys.graph.iota(Element::S32, &keys.dims(), axis);
    let both = keys.graph.add(Op::Sort { axis, stable: true, comparator }, &[keys, indices]);
    [both.member(0), both.member(1)]
}

pub trait Tensors<'g>: Sized {
    fn this(self) -> Val<'g>;

    fn flat(self) -> Val<'g> {
        let x = self.this();
        x.reshape(&[x.ty().count()])
    }

    /// With the axes in a range made one.
    fn merged(self, axes: std::ops::Range<usize>) -> Val<'g> {
        let x = self.this();
        let size = axes.clone().map(|axis| x.dim(axis)).product();
        let dims =
            (0..axes.start).map(|axis| x.dim(axis)).chain([size]).chain((axes.end..x.rank()).map(|axis| x.dim(axis)));
        x.reshape(&dims.collect::<Vec<_>>())
    }

    /// With an axis cut into `count` parts, which become an axis before it.
    fn split_axis(self, axis: usize, count: impl Into<Dim>) -> Val<'g> {
        let (x, count) = (self.this(), count.into());
        let rest = x.dim(axis).floor_div(&count);
        x.reshape(&x.dims_with(axis, &[count, rest]))
    }

    /// With each element repeated along an axis.
    fn repeated(self, axis: usize, count: impl Into<Dim>) -> Val<'g> {
        let x = self.this().insert_axis(axis + 1);
        x.broadcast_to(&x.dims_with(axis + 1, &[count.into()])).merged(axis..axis + 2)
    }

    fn move_axis(self, from: usize, to: usize) -> Val<'g> {
        let x = self.this();
        let mut permutation: Vec<_> = (0..x.rank()).filter(|&axis| axis != from).collect();
        permutation.insert(to.min(permutation.len()), from);
        x.transpose(&permutation)
    }

    fn flipped(self, axis: usize) -> Val<'g> {
        self.this().apply(Op::Reverse { axes: vec![axis] })
    }

    fn strided(self, axis: usize, start: Dim, limit: Dim, stride: Dim) -> Val<'g> {
        let x = self.this();
        let whole = |i| SliceAxis { start: Dim::ZERO, limit: x.dim(i), stride: Dim::ONE };
        let part = SliceAxis { start, limit, stride };
        x.apply(Op::Slice((0..x.rank()).map(|i| if i == axis { part.clone() } else { whole(i) }).collect()))
    }

    fn pad_axis(self, axis: usize, low: impl Into<Dim>, high: impl Into<Dim>, value: impl Operand<'g>) -> Val<'g> {
        let x = self.this();
        let none = PadAxis { low: Dim::ZERO, high: Dim::ZERO, interior: Dim::ZERO };
        let some = PadAxis { low: low.into(), high: high.into(), interior: Dim::ZERO };
        let axes = (0..x.rank()).map(|i| if i == axis { some.clone() } else { none.clone() });
        x.graph.add(Op::Pad(axes.collect()), &[x, x.like(value)])
    }

    /// As `f32`, if it is a narrower float.
    fn widened(self) -> Val<'g> {
        let x = self.this();
        if x.element().is_float() && x.element().bytes() < 4 { x.convert(Element::F32) } else { x }
    }

    fn clamped(self, low: impl Operand<'g>, high: impl Operand<'g>) -> Val<'g> {
        self.this().max(low).min(high)
    }

    fn rounded(self) -> Val<'g> {
        self.this().unary(UnaryOp::RoundEven)
    }

    fn rounded_down(self) -> Val<'g> {
        self.this().unary(UnaryOp::Floor)
    }

    fn sigmoid(self) -> Val<'g> {
        self.this().unary(UnaryOp::Logistic)
    }

    fn raised_to(self, exponent: impl Operand<'g>) -> Val<'g> {
        let x = self.this();
        x.graph.elementwise(Op::Binary(BinaryOp::Power), [x, x.like(exponent)])
    }

    /// The value that `op` leaves any other as it is with.
    fn identity(self, op: BinaryOp) -> Val<'g> {
        let x = self.this();
        match (op, x.element().class()) {
            (BinaryOp::Multiply | BinaryOp::And, _) | (BinaryOp::Minimum, Class::Pred) => x.like(1),
            (BinaryOp::Minimum, _) => x.like(f64::INFINITY),
            (BinaryOp::Maximum, Class::Signed | Class::Float) => x.like(f64::NEG_INFINITY),
            _ => x.like(0),
        }
    }

    fn reduced(self, op: BinaryOp, axes: &[usize]) -> Val<'g> {
        let (x, mut axes) = (self.this(), axes.to_vec());
        axes.sort_unstable();
        if axes.is_empty() {
            x
        } else {
            x.graph.add(Op::Reduce { axes, reducer: reducer(x, op) }, &[x, x.identity(op)])
        }
    }

    /// Reduces axes to the size 1.
    fn folded(self, op: BinaryOp, axes: &[usize]) -> Val<'g> {
        let x = self.this();
        let dims = (0..x.rank()).map(|axis| if axes.contains(&axis) { Dim::ONE } else { x.dim(axis) });
        x.reduced(op, axes).reshape(&dims.collect::<Vec<_>>())
    }

    /// The mean over axes, which get the size 1.
    fn averaged(self, axes: &[usize]) -> Val<'g> {
        let x = self.this();
        x.folded(BinaryOp::Add, axes) / &axes.iter().map(|&axis| x.dim(axis)).product::<Dim>()
    }

    /// The running reduction along an axis that is not empty.
    fn running(self, reducer: CompId, initial: Val<'g>, axis: usize) -> Val<'g> {
        let x = self.this();
        let whole = WindowAxis { size: x.dim(axis), low: x.dim(axis) - 1, ..unit_window() };
        let window = (0..x.rank()).map(|i| if i == axis { whole.clone() } else { unit_window() }).collect();
        x.graph.add(Op::ReduceWindow { window, reducer }, &[x, initial])
    }

    /// The running sum along an axis that is not empty.
    fn running_sum(self, axis: usize) -> Val<'g> {
        let x = self.this();
        x.running(reducer(x, BinaryOp::Add), x.like(0), axis)
    }

    /// A dot with any batch and contracted axes, each given as those of this operand and those of the other.
    fn contract(self, other: Val<'g>, batch: [&[usize]; 2], contracted: [&[usize]; 2], element: Element) -> Val<'g> {
        let ([lhs_batch, rhs_batch], [lhs_contracting, rhs_contracting]) =
            (batch.map(Vec::from), contracted.map(Vec::from));
        let dot = Dot { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting, element };
        other.graph.add(Op::Dot(Box::new(dot)), &[self.this(), other])
    }
}

impl<'g> Tensors<'g> for Val<'g> {
    fn this(self) -> Self {
        self
    }
}
