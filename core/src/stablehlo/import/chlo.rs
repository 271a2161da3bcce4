//! The ops of CHLO, the dialect above StableHLO, that the IR has no op for.

use super::formula::{Formula, Term};
use super::ops::elementwise;
use super::values::Value;
use super::{Importer, exactly};
use crate::expand::multiply_high;
use crate::ir::BinaryOp::{self, And, Or};
use crate::ir::Direction::{Eq, Gt, Ne};
use crate::ir::UnaryOp::{Abs, Atanh, Imag, Real, Tan};
use crate::ir::{Dim, Element, InstrId, Op, UnaryOp};
use crate::stablehlo::tree::{Attr, Operation};
use crate::stablehlo::unknown_op;
use crate::{Error, Result};

impl Importer<'_> {
    /// The op of ours that a composite names. For complex numbers its decomposition is as good as ours.
    pub(super) fn native_composite(&mut self, op: &Operation, operands: &[Value]) -> Result<Option<InstrId>> {
        let (name, [x]) = (op.attrs.str("name")?, operands) else { return Ok(None) };
        let settings = op.attrs.optional("composite_attributes", Attr::entries)?.cloned().unwrap_or_default();
        let is_float = self.type_of(x).as_tensor().is_some_and(|ty| ty.element.is_float());
        let native = match UnaryOp::ALL.iter().find(|unary| unary.mlir_name() == name) {
            Some(&unary) if name.starts_with("chlo.") && is_float && settings.0.is_empty() => Op::Unary(unary),
            _ if name == "chlo.top_k" && settings.0.iter().all(|(name, _)| matches!(&**name, "k" | "is_stable")) => {
                Op::TopK { k: settings.index("k")?.into(), largest: true }
            }
            _ => return Ok(None),
        };
        let x = self.instr(x)?;
        self.add(native, &[x]).map(Some)
    }

    pub(super) fn chlo(&mut self, op: &Operation, operands: &[Value]) -> Result<InstrId> {
        let (mut name, mut operands) = (op.name.trim_start_matches("chlo."), self.instrs(operands)?);
        if let Some(plain) = name.strip_prefix("broadcast_") {
            self.broadcast_together(op, &mut operands)?;
            if let Some(single) = elementwise(&format!("stablehlo.{plain}"), &op.attrs)? {
                return self.add(single, &operands);
            }
            name = plain;
        }
        if name == "top_k" {
            return self.add(Op::TopK { k: op.attrs.index("k")?.into(), largest: true }, &operands);
        }
        self.conform_all(&mut operands)?;
        if let ("mulhi", &[x, y]) = (name, &operands[..]) {
            return multiply_high(&mut self.frame.builder, x, y);
        }

        let formula = Formula::new(&mut self.frame.builder);
        let terms: Vec<_> = operands.iter().map(|&id| formula.term(id)).collect();
        let result = match (name, &terms[..]) {
            ("constant_like", &[x]) => match op.attrs.get("value") {
                Some(&Attr::Int(value)) if !x.element().is_float() => x.bits(value as u64),
                _ => x.number(op.attrs.required("value", Attr::float)?),
            },
            ("tan", &[x]) => x.unary(Tan),
            ("atan", &[x]) => x.atan(),
            ("square", &[x]) => x.square(),
            ("conj", &[x]) if x.element().is_complex() => x.unary(Real).with_imaginary(-x.unary(Imag)),
            ("conj", &[x]) => x,
            ("is_inf", &[x]) => x.unary(Abs).is(Eq, f64::INFINITY),
            ("is_pos_inf", &[x]) => x.is(Eq, f64::INFINITY),
            ("is_neg_inf", &[x]) => x.is(Eq, f64::NEG_INFINITY),
            ("next_after", &[x, y]) if x.element().is_float() && x.element().bytes() > 1 => x.next_after(y),
            _ => special(name, &terms)?.ok_or_else(|| unknown_op(&op.name))?,
        };
        formula.finish(result)
    }

    /// Broadcasts as NumPy does, unless the op names the axes of the operand of lower rank.
    fn broadcast_together(&mut self, op: &Operation, operands: &mut [InstrId]) -> Result<()> {
        let types = operands.iter().map(|&id| self.tensor(id)).collect::<Result<Vec<_>>>()?;
        let (rank, named) =
            (types.iter().map(|ty| ty.rank()).max().unwrap_or(0), op.attrs.axes("broadcast_dimensions")?);
        let axes =
            |own: usize| if own < rank && !named.is_empty() { named.clone() } else { (rank - own..rank).collect() };
        let mut dims = vec![Dim::ONE; rank];
        for (size, axis) in types.iter().flat_map(|ty| ty.dims.iter().zip(axes(ty.rank()))) {
            if let Some(dim) = dims.get_mut(axis).filter(|dim| **dim == 1) {
                dim.clone_from(size);
            }
        }
        for (operand, ty) in operands.iter_mut().zip(&types) {
            *operand = self.add(Op::Broadcast { dims: dims.clone(), axes: axes(ty.rank()) }, &[*operand])?;
        }
        Ok(())
    }
}

/// A special function, computed in `f32` or wider.
fn special<'f, 'b>(name: &str, operands: &[Term<'f, 'b>]) -> Result<Option<Term<'f, 'b>>> {
    let Some(element) = operands.first().map(|x| x.element()) else { return Ok(None) };
    let wide: Vec<_> =
        operands.iter().map(|x| x.convert(if element == Element::F64 { element } else { Element::F32 })).collect();
    let (one, two) = (exactly(&wide).map(|&[x]| x), exactly(&wide).map(|&[x, y]| (x, y)));
    let result = match name {
        "erfc" => one?.erfc(),
        "erf_inv" => one?.erf_inv(),
        "lgamma" => one?.lgamma(),
        "digamma" => one?.digamma(),
        "zeta" => two.map(|(x, q)| x.zeta(q))?,
        "polygamma" => two.map(|(order, x)| order.polygamma(x))?,
        _ => return Ok(None),
    };
    if !element.is_float() {
        return Err(Error::invalid(format!("it is not defined for {element}")));
    }
    Ok(Some(result.convert(element)))
}

impl Term<'_, '_> {
    fn with_imaginary(self, imaginary: Self) -> Self {
        self.binary(BinaryOp::Complex, imaginary)
    }

    /// For complex numbers, `atan(z) = -i atanh(iz)`.
    fn atan(self) -> Self {
        if !self.element().is_complex() {
            return self.binary(BinaryOp::Atan2, 1.0);
        }
        let turned = (-self.unary(Imag)).with_imaginary(self.unary(Real)).unary(Atanh);
        turned.unary(Imag).with_imaginary(-turned.unary(Real))
    }

    /// The real part of a complex square is factored, so that it neither cancels nor overflows early.
    fn square(self) -> Self {
        if !self.element().is_complex() {
            return self * self;
        }
        let (x, y) = (self.unary(Real), self.unary(Imag));
        let is_diagonal = x.unary(UnaryOp::IsFinite).binary(And, x.unary(Abs).is(Eq, y.unary(Abs)));
        ((x - y) * (x + y)).unless(is_diagonal, 0.0).with_imaginary(2.0 * (x * y))
    }

    /// Works on the bits, so that a device which flushes subnormals still gives them.
    fn next_after(self, target: Self) -> Self {
        let (element, sign_bit) = (self.element(), 1 << (self.element().bits() - 1));
        let word = match element.bytes() {
            2 => Element::U16,
            4 => Element::U32,
            _ => Element::U64,
        };
        let bits = |x: Self| x.apply(Op::BitcastConvert(word), &[]);
        let (from, to) = (bits(self), bits(target));
        let sign = |x: Self| x.binary(And, x.bits(sign_bit));
        let magnitude = |x: Self| x.binary(And, x.bits(sign_bit - 1));

        let shrinks = sign(from).is(Ne, sign(to)).binary(Or, magnitude(from).is(Gt, magnitude(to)));
        let from_zero = (sign(to) + 1.0).unless(magnitude(to).is(Eq, 0.0), to);
        let next = (from + 1.0).unless(shrinks, from - 1.0).unless(magnitude(from).is(Eq, 0.0), from_zero);
        let next = next.unless(from.is(Eq, to), to).apply(Op::BitcastConvert(element), &[]);
        next.unless(self.is(Ne, self).binary(Or, target.is(Ne, target)), f64::NAN)
    }
}
