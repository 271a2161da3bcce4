//! Ops that make or compute each element on its own.

use std::cmp::Ordering;

use super::{Inference, check_axes, check_operand, ensure};
use crate::ir::{BinaryOp, Dim, Distribution, Element, TensorType, Type, UnaryOp};
use crate::{Error, Result};

impl Inference<'_> {
    pub(super) fn iota(&self, ty: &TensorType, axis: usize) -> Result<TensorType> {
        self.arity(0)?;
        check_axes([&axis], ty.rank(), "the iota dimension")?;
        Ok(ty.clone())
    }

    pub(super) fn dim_value(&self, dim: &Dim, element: Element) -> Result<TensorType> {
        self.arity(0)?;
        ensure!(element.is_integer(), "a size is an integer, not {element}");
        ensure!(!dim.overflowed(), "a size overflows or divides by zero");
        Ok(TensorType::scalar(element))
    }

    pub(super) fn unary(&self, op: UnaryOp) -> Result<TensorType> {
        let [x] = self.tensors()?;
        ensure!(op.classes().contains(&x.element.class()), "it is not defined for {}", x.element);
        Ok(x.with_element(match op {
            UnaryOp::Abs | UnaryOp::Real | UnaryOp::Imag => x.element.real(),
            UnaryOp::IsFinite => Element::Pred,
            _ => x.element,
        }))
    }

    pub(super) fn binary(&self, op: BinaryOp) -> Result<TensorType> {
        let x = self.alike::<2>()?;
        let element = if op == BinaryOp::Complex { x.element.complex() } else { Some(x.element) };
        let element = element.filter(|_| op.classes().contains(&x.element.class()));
        Ok(x.with_element(element.ok_or_else(|| Error::invalid(format!("it is not defined for {}", x.element)))?))
    }

    pub(super) fn select(&self) -> Result<TensorType> {
        let [predicate, on_true, on_false] = self.tensors()?;
        check_operand(on_false, on_true, "the second choice")?;
        check_like_or_scalar(predicate, &on_true.with_element(Element::Pred), "the predicate")?;
        Ok(on_true.clone())
    }

    pub(super) fn clamp(&self) -> Result<TensorType> {
        let [low, x, high] = self.tensors()?;
        check_like_or_scalar(low, x, "the lower bound")?;
        check_like_or_scalar(high, x, "the upper bound")?;
        Ok(x.clone())
    }

    pub(super) fn fma(&self) -> Result<TensorType> {
        let x = self.alike::<3>()?;
        ensure!(x.element.is_float(), "it is not defined for {}", x.element);
        Ok(x.clone())
    }

    pub(super) fn bitcast_convert(&self, to: Element) -> Result<TensorType> {
        let [x] = self.tensors()?;
        let from = x.element;
        let allowed = from == to || (from.is_complex() == to.is_complex() && to != Element::Pred);
        ensure!(allowed, "the bits of {from} cannot be taken as {to}");
        let mut result = x.with_element(to);
        match from.bits().cmp(&to.bits()) {
            Ordering::Equal => {}
            Ordering::Greater => result.dims.push(i64::from(from.bits() / to.bits()).into()),
            Ordering::Less => {
                let parts = i64::from(to.bits() / from.bits());
                ensure!(result.dims.pop() == Some(parts.into()), "to give {to}, the last size of {x} must be {parts}");
            }
        }
        Ok(result)
    }

    pub(super) fn reduce_precision(&self, exponent_bits: u32) -> Result<TensorType> {
        let [x] = self.tensors()?;
        ensure!(x.element.is_float(), "it is not defined for {}", x.element);
        ensure!(exponent_bits >= 1, "it needs at least one exponent bit");
        Ok(x.clone())
    }

    pub(super) fn rng_bit_generator(&self, ty: &TensorType) -> Result<Type> {
        let [state] = self.tensors()?;
        let is_words = state.rank() == 1 && state.element.is_integer() && !state.element.is_packed();
        ensure!(is_words, "the state must be a vector of integers, not {state}");
        ensure!(ty.element.is_integer() || ty.element.is_float(), "it cannot give {}", ty.element);
        Ok(Type::tuple([state.clone(), ty.clone()]))
    }

    pub(super) fn rng(&self, distribution: Distribution, dims: &[Dim]) -> Result<TensorType> {
        let parameter = self.alike::<2>()?;
        let element = parameter.element;
        ensure!(parameter.rank() == 0, "the operands must be scalars, but are {parameter}");
        let defined = element.is_float() || (distribution == Distribution::Uniform && !element.is_complex());
        ensure!(defined, "the distribution is not defined for {element}");
        Ok(TensorType::new(element, dims))
    }
}

fn check_like_or_scalar(found: &TensorType, expected: &TensorType, what: &str) -> Result<()> {
    let fits = found.element == expected.element && (found.rank() == 0 || found.dims == expected.dims);
    ensure!(fits, "{what} must be {expected} or a scalar of that type, but is {found}");
    Ok(())
}
