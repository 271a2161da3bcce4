//! Works out single elements of small tensors from sizes and constants. This is what folds exporters' arithmetic on
//! shapes: operators are lowered to the IR as always, and the IR is evaluated backwards where a number is needed.

use std::collections::HashMap;

use vulkhlo_core::Dim;
use vulkhlo_core::interpreter::{convert, evaluate};
use vulkhlo_core::ir::{BinaryOp, Class, Direction, Element, Indexing, InstrId, Op, Relation, Tensor, UnaryOp};
use vulkhlo_core::rewrite::Val;

use super::Scope;
use crate::limits::MAX_LIST;

/// How far back an element is followed. What lies further is read instead.
const MAX_DEPTH: usize = 128;
/// What a size is taken to be where nothing tells which way a comparison goes.
const TYPICAL_SIZE: i64 = 100;
/// Integers below this are exact as `f32`.
const EXACT_FLOATS: i64 = 1 << 24;

#[derive(Clone, Debug)]
pub enum Known {
    /// An integer or a truth.
    Int(Dim),
    Real(f64),
    /// A float that is a size over a positive number.
    Ratio(Dim, i64),
}

#[derive(Default)]
pub struct Memo {
    /// The tensors that are read.
    answers: HashMap<InstrId, Vec<Known>>,
    elements: HashMap<(InstrId, usize), Option<Known>>,
}

impl Memo {
    pub fn learn(&mut self, id: InstrId, elements: Vec<Known>) {
        self.answers.insert(id, elements);
        self.elements.retain(|_, known| known.is_some());
    }
}

impl Known {
    pub fn of(tensor: &Tensor, index: usize) -> Option<Self> {
        let (element, width) = (tensor.element(), tensor.element().bytes());
        let code = (element.is_packed() && index < tensor.count()).then(|| [tensor.code(index)]);
        let bytes = code.as_ref().map(|code| &code[..]).or_else(|| tensor.data::<u8>().chunks(width).nth(index))?;
        let scalar = Tensor::from_slice(element, Vec::new(), bytes).ok()?;
        match element.class() {
            Class::Float => Some(Self::Real(convert(&scalar, Element::F64).ok()?.data()[0])),
            Class::Complex => None,
            _ => {
                let value: i64 = convert(&scalar, Element::S64).ok()?.data()[0];
                (value >= 0 || element != Element::U64).then(|| Self::Int(value.into()))
            }
        }
    }

    pub fn int(self) -> Option<Dim> {
        if let Self::Int(dim) = self { Some(dim) } else { None }
    }

    fn to_scalar(&self, element: Element) -> Option<Tensor> {
        let wide = match self {
            Self::Int(dim) => Tensor::from_slice(Element::S64, Vec::new(), &[dim.as_constant()?]),
            Self::Real(value) => Tensor::from_slice(Element::F64, Vec::new(), &[*value]),
            Self::Ratio(..) => return None,
        };
        convert(&wide.ok()?, element).ok()
    }

    /// The number as a fraction whose denominator is a power of two, with which float arithmetic is exact.
    fn dyadic(&self) -> Option<(Dim, i64)> {
        match *self {
            Self::Ratio(ref size, per) => (per.count_ones() == 1 && per <= 1 << 10).then(|| (size.clone(), per)),
            Self::Real(value) if value.abs() < EXACT_FLOATS as f64 => {
                let per = (0..=10).map(|shift| 1 << shift).find(|&per| (value * per as f64).fract() == 0.0)?;
                Some((((value * per as f64) as i64).into(), per))
            }
            _ => None,
        }
    }
}

/// The sizes of a tensor that is small enough to be followed.
pub fn small_dims(x: Val) -> Option<Vec<usize>> {
    x.instr().ty.as_tensor().filter(|ty| ty.count().at_most(MAX_LIST))?.constant_dims()
}

fn unravel(mut index: usize, dims: &[usize]) -> Vec<usize> {
    let mut place = vec![0; dims.len()];
    for (coordinate, &size) in place.iter_mut().zip(dims).rev() {
        (*coordinate, index) = (index % size.max(1), index / size.max(1));
    }
    place
}

fn at<'g>(x: Val<'g>, place: &[usize]) -> Option<(Val<'g>, usize)> {
    let step = |index: usize, (&at, size): (&usize, usize)| (at < size).then_some(index * size + at);
    Some((x, place.iter().zip(small_dims(x)?).try_fold(0, step)?))
}

impl<'g> Scope<'g> {
    /// The element at a row-major index, if it follows from sizes, constants and what is read.
    pub(super) fn element(&self, x: Val<'g>, index: usize, depth: usize) -> Option<Known> {
        let memo = self.known.borrow();
        if let Some(answer) = memo.answers.get(&x.id) {
            return answer.get(index).cloned();
        }
        if let Some(known) = memo.elements.get(&(x.id, index)) {
            return known.clone();
        }
        drop(memo);
        let known = if depth < MAX_DEPTH { self.compute(x, index, depth + 1) } else { None };
        let known = known.filter(|known| !matches!(known, Known::Int(dim) | Known::Ratio(dim, _) if dim.overflowed()));
        self.known.borrow_mut().elements.insert((x.id, index), known.clone());
        known
    }

    /// The element of another small tensor that this one is a copy of.
    pub(super) fn moved_from(&self, x: Val<'g>, index: usize, depth: usize) -> Option<(Val<'g>, usize)> {
        let dims = small_dims(x)?;
        let (instr, mut place) = (x.instr(), unravel(index, &dims));
        let number = |dim: &Dim| usize::try_from(dim.as_constant()?).ok();
        match &instr.op {
            Op::Reshape { .. } => return small_dims(x.operand(0)).map(|_| (x.operand(0), index)),
            Op::Broadcast { axes, .. } => {
                let from = |(own, &axis): (usize, &usize)| if x.operand(0).dim(own) == 1 { 0 } else { place[axis] };
                place = axes.iter().enumerate().map(from).collect();
            }
            Op::Transpose { permutation } => {
                permutation.iter().zip(place.clone()).for_each(|(&from, at)| place[from] = at);
            }
            Op::Reverse { axes } => axes.iter().for_each(|&axis| place[axis] = dims[axis] - 1 - place[axis]),
            Op::Slice(axes) => {
                let from =
                    |(axis, at): (&vulkhlo_core::ir::SliceAxis, usize)| number(&(&axis.start + &axis.stride * at));
                place = axes.iter().zip(place).map(from).collect::<Option<_>>()?;
            }
            Op::Concatenate { axis } => {
                for part in x.operands() {
                    match place[*axis].checked_sub(number(&part.dim(*axis))?) {
                        Some(rest) => place[*axis] = rest,
                        None => return at(part, &place),
                    }
                }
            }
            Op::Select => {
                let condition = self.element(x.operand(0), if x.operand(0).rank() == 0 { 0 } else { index }, depth)?;
                return Some((x.operand(if condition.int()?.as_constant()? != 0 { 1 } else { 2 }), index));
            }
            Op::Gather { indexing, .. } if dims.len() <= 1 && x.operand(0).rank() == 1 => {
                let Indexing { window_axes, index_map, .. } = &**indexing;
                let start =
                    (window_axes.is_empty() && *index_map == [0]).then(|| self.element(x.operand(1), index, depth));
                place = vec![number(&start??.int()?)?];
            }
            _ => return None,
        }
        at(x.operand(0), &place)
    }

    fn compute(&self, x: Val<'g>, index: usize, depth: usize) -> Option<Known> {
        if let Some((source, index)) = self.moved_from(x, index, depth) {
            return self.element(source, index, depth);
        }
        let (instr, dims) = (x.instr(), small_dims(x)?);
        match &instr.op {
            Op::Constant(tensor) => Known::of(tensor, index),
            Op::DimValue { dim, .. } => Some(Known::Int(dim.clone())),
            Op::Iota { axis, .. } if x.element().is_integer() => Some(Known::Int(unravel(index, &dims)[*axis].into())),
            Op::Reduce { reducer, .. } if dims.iter().all(|&size| size == 1) && instr.operands.len() == 2 => {
                let reducer = self.graph.computation(*reducer);
                let count = small_dims(x.operand(0))?.iter().product();
                let Op::Binary(op) = reducer[reducer.root].op else { return None };
                let step = |all: Dim, index| self.binary(op, all, self.element(x.operand(0), index, depth)?.int()?, x);
                (0..count).try_fold(self.element(x.operand(1), 0, depth)?.int()?, step).map(Known::Int)
            }
            Op::Unary(_) | Op::Binary(_) | Op::Compare { .. } | Op::Convert(_) => {
                let operands = x.operands().into_iter().map(|operand| self.element(operand, index, depth));
                let operands: Vec<Known> = operands.collect::<Option<_>>()?;
                let scalars = operands.iter().zip(x.operands()).map(|(known, of)| known.to_scalar(of.element()));
                match scalars.collect() {
                    Some(scalars) => {
                        let ty = vulkhlo_core::ir::TensorType::scalar(x.element());
                        Known::of(evaluate(&instr.op, scalars, &[&ty]).ok()?.first()?, 0)
                    }
                    None => self.symbolic(x, &operands),
                }
            }
            _ => None,
        }
    }

    /// An elementwise op on operands of which some depend on symbols.
    fn symbolic(&self, x: Val, operands: &[Known]) -> Option<Known> {
        use Known::{Int, Ratio};
        let is_wide = x.element().bits() >= 32;
        let (is_size, is_float) = (is_wide && x.element().class() == Class::Signed, is_wide && x.element().is_float());
        let exact = |size: Dim, per: i64| {
            (self.at_most(&size, EXACT_FLOATS) && self.at_most(-EXACT_FLOATS, &size)).then_some(Ratio(size, per))
        };
        match (&x.instr().op, operands) {
            (Op::Convert(Element::Pred), [Int(a)]) => Some(Int(i64::from(!self.happens_to_be(a, 0)).into())),
            (Op::Convert(_), [Int(a)]) if is_size => Some(Int(a.clone())),
            (Op::Convert(_), [Int(a)]) if is_float => exact(a.clone(), 1),
            (Op::Convert(_), [Ratio(a, per)]) if is_size && self.at_most(0, a) => Some(Int(a.floor_div(*per))),
            (Op::Convert(_), [ratio @ Ratio(..)]) if is_float => Some(ratio.clone()),
            (Op::Unary(UnaryOp::Negate), [Int(a)]) if is_size => Some(Int(-a)),
            (Op::Unary(UnaryOp::Abs), [Int(a)]) if is_size => Some(Int(a.maximum(-a))),
            (Op::Unary(UnaryOp::Floor), [Ratio(a, per)]) => Some(Ratio(a.floor_div(*per), 1)),
            (Op::Unary(UnaryOp::Ceil), [Ratio(a, per)]) => Some(Ratio(a.ceil_div(*per), 1)),
            (Op::Binary(op), [Int(a), Int(b)]) => self.binary(*op, a.clone(), b.clone(), x).map(Int),
            (Op::Binary(op), [a, b]) => {
                let ((a, a_per), (b, b_per)) = (a.dyadic()?, b.dyadic()?);
                match op {
                    BinaryOp::Add => exact(a * b_per + b * a_per, a_per * b_per),
                    BinaryOp::Subtract => exact(a * b_per - b * a_per, a_per * b_per),
                    BinaryOp::Multiply => exact(a * b, a_per * b_per),
                    BinaryOp::Divide => exact(a * b_per, b.as_constant().filter(|&b| b > 0)? * a_per),
                    _ => None,
                }
            }
            (Op::Compare { direction, .. }, [Int(a), Int(b)]) if !(a - b).overflowed() && !(b - a).overflowed() => {
                let at_least = |a: &Dim, b: &Dim| {
                    let typical = (a - b).substitute(&|_| Some(TYPICAL_SIZE.into()));
                    self.decide(a, b, Relation::IsNotNegative, Dim::ZERO.at_most(typical))
                };
                let truth = match direction {
                    Direction::Eq => self.happens_to_be(a, b),
                    Direction::Ne => !self.happens_to_be(a, b),
                    Direction::Lt => !at_least(a, b),
                    Direction::Le => at_least(b, a),
                    Direction::Gt => !at_least(b, a),
                    Direction::Ge => at_least(a, b),
                };
                Some(Int(i64::from(truth).into()))
            }
            _ => None,
        }
    }

    fn binary(&self, op: BinaryOp, a: Dim, b: Dim, result: Val) -> Option<Dim> {
        let rounds_down = || self.at_most(0, &a) && self.at_most(1, &b);
        match op {
            _ if !matches!(result.element(), Element::S32 | Element::S64) => None,
            BinaryOp::Add => Some(a + b),
            BinaryOp::Subtract => Some(a - b),
            BinaryOp::Multiply => Some(a * b),
            BinaryOp::Minimum => Some(a.minimum(b)),
            BinaryOp::Maximum => Some(a.maximum(b)),
            BinaryOp::Divide if rounds_down() => Some(a.floor_div(b)),
            BinaryOp::Remainder if rounds_down() => Some(a.modulo(b)),
            _ => None,
        }
    }
}
