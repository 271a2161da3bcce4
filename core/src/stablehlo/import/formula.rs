//! Elementwise formulas, written with operators.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::ir::{BinaryOp, Builder, Direction, Element, InstrId, Op, Tensor, UnaryOp};
use crate::{Error, Result};

/// Where a formula's instructions go. The first error is kept until [`Self::finish`].
pub struct Formula<'b> {
    builder: RefCell<&'b mut Builder>,
    error: RefCell<Option<Error>>,
}

/// A tensor in a formula.
#[derive(Clone, Copy)]
pub struct Term<'f, 'b> {
    formula: &'f Formula<'b>,
    pub id: InstrId,
}

/// A term, or a number that stands for a tensor like another term.
pub trait Operand {
    fn like(self, model: Term) -> InstrId;
}

impl Operand for Term<'_, '_> {
    fn like(self, _: Term) -> InstrId {
        self.id
    }
}

impl Operand for f64 {
    fn like(self, model: Term) -> InstrId {
        model.number(self).id
    }
}

impl<'b> Formula<'b> {
    pub fn new(builder: &'b mut Builder) -> Self {
        Self { builder: RefCell::new(builder), error: RefCell::new(None) }
    }

    pub fn term(&self, id: InstrId) -> Term<'_, 'b> {
        Term { formula: self, id }
    }

    pub fn finish(&self, result: Term) -> Result<InstrId> {
        self.error.take().map_or(Ok(result.id), Err)
    }
}

impl Term<'_, '_> {
    fn then(self, build: impl FnOnce(&mut Builder) -> Result<InstrId>) -> Self {
        match build(&mut self.formula.builder.borrow_mut()) {
            Ok(id) => Self { id, ..self },
            Err(error) => {
                self.formula.error.borrow_mut().get_or_insert(error);
                self
            }
        }
    }

    pub fn apply(self, op: Op, others: &[InstrId]) -> Self {
        self.then(|builder| builder.add(op, &[&[self.id], others].concat()))
    }

    pub fn element(self) -> Element {
        self.formula.builder.borrow().ty(self.id).as_tensor().map_or(Element::Pred, |ty| ty.element)
    }

    /// A tensor like this one with these bits in each element, or in each real part.
    pub fn bits(self, bits: u64) -> Self {
        self.then(|builder| {
            let ty = builder.tensor(self.id)?.clone();
            let bytes = &u128::from(bits).to_le_bytes()[..ty.element.bytes()];
            let scalar = builder.add(Op::Constant(Tensor::from_slice(ty.element, Vec::new(), bytes)?), &[])?;
            builder.add(Op::Broadcast { dims: ty.dims, axes: Vec::new() }, &[scalar])
        })
    }

    /// A tensor like this one, full of `value`.
    pub fn number(self, value: f64) -> Self {
        self.bits(self.element().real().format().map_or(value as i64 as u64, |format| format.encode(value)))
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.apply(Op::Unary(op), &[])
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand) -> Self {
        self.apply(Op::Binary(op), &[other.like(self)])
    }

    pub fn is(self, direction: Direction, other: impl Operand) -> Self {
        self.apply(Op::Compare { direction, total_order: false }, &[other.like(self)])
    }

    /// This, but `other` where `condition` holds.
    pub fn unless(self, condition: Self, other: impl Operand) -> Self {
        condition.apply(Op::Select, &[other.like(self), self.id])
    }

    pub fn convert(self, element: Element) -> Self {
        if self.element() == element { self } else { self.apply(Op::Convert(element), &[]) }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident;)*) => {$(
        impl<T: Operand> $trait<T> for Term<'_, '_> {
            type Output = Self;
            fn $method(self, other: T) -> Self { self.binary(BinaryOp::$op, other) }
        }
        impl<'f, 'b> $trait<Term<'f, 'b>> for f64 {
            type Output = Term<'f, 'b>;
            fn $method(self, other: Term<'f, 'b>) -> Term<'f, 'b> { other.number(self).binary(BinaryOp::$op, other) }
        }
    )*};
}
operators! { Add add Add; Sub sub Subtract; Mul mul Multiply; Div div Divide; }

impl Neg for Term<'_, '_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(UnaryOp::Negate)
    }
}
