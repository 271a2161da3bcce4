//! `uniform_quantize` and `uniform_dequantize`, as `quantized::expand` leaves them.

use super::{Importer, exactly};
use crate::expand::call_formula;
use crate::ir::{Element, InstrId, Op, Tensor, UnaryOp, ensure};
use crate::rewrite::{Number, Val};
use crate::stablehlo::quantized::{QUANTIZATION, Quantization, Reading};
use crate::stablehlo::tree::{Attr, Operation};
use crate::{Error, Result};

impl Importer<'_> {
    pub(super) fn quantized(&mut self, op: &Operation, operands: &[InstrId]) -> Result<InstrId> {
        let Some(Attr::Reading(reading)) = op.attrs.get(QUANTIZATION) else {
            return Err(op.result_element().err().unwrap_or(Error::invalid("it has no quantized operand or result")));
        };
        let (name, element) = (op.name.trim_start_matches("stablehlo."), op.result_element()?);
        let (Reading::Numbers(own) | Reading::Centered(own) | Reading::Products { factors: [_, own], .. }) = &**reading;
        self.spend(own.scales.count())?;
        call_formula(&mut self.frame.builder, &mut self.computations, name, operands, |operands| {
            let &[x] = exactly(operands)?;
            match &**reading {
                Reading::Numbers(it) if name == "uniform_quantize" => quantize(x.convert(it.expressed()), it),
                Reading::Numbers(it) => Ok(centered(x, it)?.convert(element) * spread(&it.scales, it.axis, x)?),
                Reading::Centered(it) => centered(x, it),
                Reading::Products { factors: [lhs, rhs], axis } => {
                    let wide = if element == Element::F64 { element } else { Element::F32 };
                    let scale =
                        spread(&lhs.scales, None, x)?.convert(wide) * spread(&rhs.scales, *axis, x)?.convert(wide);
                    Ok((x.convert(wide) * scale).convert(element))
                }
            }
        })
    }
}

/// Scales or zero points, one for each element of `x`.
fn spread<'g>(parameters: &Tensor, axis: Option<usize>, x: Val<'g>) -> Result<Val<'g>> {
    let count = parameters.count();
    if let Some(axis) = axis {
        let fits = axis < x.rank() && x.dim(axis) == count as i64;
        ensure!(fits, "the type has {count} scales for axis {axis}, but the tensor is {}", x.ty());
    }
    Ok(x.graph.constant(Ok(parameters.clone())).broadcast(&x.dims(), axis.as_slice()))
}

fn centered<'g>(x: Val<'g>, quantization: &Quantization) -> Result<Val<'g>> {
    let Some(zeros) = &quantization.zero_points else { return Ok(x) };
    Ok(x.convert(zeros.element()) - spread(zeros, quantization.axis, x)?)
}

fn quantize<'g>(
    x: Val<'g>,
    Quantization { storage, range, axis, scales, zero_points }: &Quantization,
) -> Result<Val<'g>> {
    let mut scaled = x / spread(scales, *axis, x)?;
    if let Some(zeros) = zero_points {
        scaled = scaled + spread(zeros, *axis, x)?.convert(x.element());
    }
    // The bounds are whole, so rounding may come first. As integers they are exact, whatever the expressed type.
    let [low, high] = [range.start(), range.end()].map(|&end| x.graph.scalar(*storage, Number::Int(end.into())));
    let stored = scaled.unary(UnaryOp::RoundEven).convert(*storage);
    let is_whole = range.end() - range.start() == (1 << storage.bits()) - 1;
    Ok(if is_whole { stored } else { x.graph.elementwise(Op::Clamp, [low, stored, high]) })
}
