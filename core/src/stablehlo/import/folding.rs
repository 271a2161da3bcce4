//! Evaluates the ops that compute shapes: those on small integer tensors that depend on nothing but symbols.

use std::rc::Rc;

use super::Importer;
use super::sizes::{Size, Step};
use super::values::Value;
use crate::expand::compared_as;
use crate::ir::{Class, Dim, Direction, Element, InstrId, Op, Tensor};
use crate::limits::MAX_RANK;
use crate::stablehlo::names::DIRECTIONS;
use crate::stablehlo::tree::{Attr, Operation, Ty, count};
use crate::{Error, Result};

/// The most elements that are followed: a padding has two for each axis.
const MAX_ELEMENTS: usize = 2 * MAX_RANK;

/// A tensor whose elements are known.
#[derive(PartialEq, Eq, Hash)]
pub struct Known {
    pub element: Element,
    pub dims: Vec<usize>,
    pub items: Vec<Size>,
}

/// Whether an op reads sizes, or takes them as operands.
pub fn takes_sizes(op: &Operation) -> bool {
    let name = match op.attrs.get("call_target_name") {
        Some(Attr::Str(target)) => target,
        _ => &op.name,
    };
    let has_unknown_size = |ty: &Ty| matches!(ty, Ty::Tensor(_, dims) if dims.contains(&None));
    let is_dynamic =
        name.contains("dynamic_") && !matches!(&**name, "stablehlo.dynamic_slice" | "stablehlo.dynamic_update_slice");
    is_dynamic
        || name.ends_with("_dimension_size")
        || matches!(&**name, "shape_assertion" | "stablehlo.rng")
        || op.results.iter().any(|result| has_unknown_size(&result.ty))
}

/// Whether an element type can hold the value as it is. Only the types that JAX computes sizes in hold symbols.
fn holds(element: Element, value: &Dim) -> bool {
    let end = 1_i128 << element.bits().min(64);
    match (value.as_constant().map(i128::from), element.class()) {
        (None, _) => matches!(element, Element::Pred | Element::S32 | Element::S64) && !value.overflowed(),
        (Some(value), Class::Pred) => (0..2).contains(&value),
        (Some(value), Class::Signed) => (-end / 2..end / 2).contains(&value),
        (Some(value), Class::Unsigned) => (0..end).contains(&value),
        _ => false,
    }
}

impl Importer<'_> {
    pub(super) fn known_scalar(&mut self, element: Element, value: impl Into<Dim>) -> Value {
        Value::Known(Rc::new(Known { element, dims: Vec::new(), items: vec![self.sizes.given(value)] }))
    }

    pub(super) fn known(&mut self, value: &Value) -> Option<Rc<Known>> {
        match value {
            Value::Known(known) => Some(known.clone()),
            Value::Constant(dense) if self.folds_sizes => {
                let items = dense.integers(MAX_ELEMENTS)?.into_iter().map(|item| self.sizes.given(item)).collect();
                Some(Rc::new(Known { element: dense.data.element(), dims: dense.dims.clone(), items }))
            }
            _ => None,
        }
    }

    /// The elements of an operand that gives sizes.
    pub(super) fn known_sizes(&mut self, value: &Value) -> Result<Vec<Dim>> {
        let known = self.known(value).ok_or_else(|| {
            Error::unsupported("a size depends on data, or on arithmetic that is not followed")
                .help("compute shapes from the inputs' shapes alone, as `jax.export` does")
        })?;
        Ok(known.items.iter().map(|&item| self.sizes.value(item).clone()).collect())
    }

    pub(super) fn known_instr(&mut self, Known { element, dims, items }: &Known) -> Result<InstrId> {
        let values: Vec<Dim> = items.iter().map(|&item| self.sizes.value(item).clone()).collect();
        if let Some(constants) = values.iter().map(Dim::as_constant).collect::<Option<Vec<_>>>() {
            let bytes: Vec<u8> =
                constants.iter().flat_map(|value| value.to_le_bytes().into_iter().take(element.bytes())).collect();
            return self.add(Op::Constant(Tensor::from_unpacked(*element, dims.clone(), &bytes)?), &[]);
        }
        let mut parts = Vec::new();
        for dim in values {
            let integer = if *element == Element::Pred { Element::S32 } else { *element };
            let scalar = self.add(Op::DimValue { dim, element: integer }, &[])?;
            let scalar = self.convert(scalar, *element)?;
            if dims.is_empty() {
                return Ok(scalar);
            }
            parts.push(self.add(Op::Reshape { dims: vec![Dim::ONE] }, &[scalar])?);
        }
        let row = self.add(Op::Concatenate { axis: 0 }, &parts)?;
        self.add(Op::Reshape { dims: dims.iter().map(|&size| size.into()).collect() }, &[row])
    }

    /// The op's result, if it can be known. An op that is malformed is not folded, so that it is refused later.
    pub(super) fn fold(&mut self, op: &Operation, operands: &[Value]) -> Option<Value> {
        let name = op.name.strip_prefix("stablehlo.").filter(|_| self.folds_sizes)?;
        let operands = operands.iter().map(|operand| self.known(operand)).collect::<Option<Vec<_>>>()?;
        let (element, dims) =
            op.result_type().ok()?.as_static().ok().filter(|(_, dims)| count(dims) <= MAX_ELEMENTS)?;
        let items = match moved(name, op, &operands, &dims) {
            Some(items) => operands.iter().all(|operand| operand.element == element).then_some(items)?,
            None => self.elementwise(name, op, &operands, element, &dims)?,
        };
        let fits = items.len() == count(&dims) && items.iter().all(|&item| holds(element, self.sizes.value(item)));
        fits.then(|| Value::Known(Rc::new(Known { element, dims, items })))
    }

    fn elementwise(
        &mut self,
        name: &str,
        op: &Operation,
        operands: &[Rc<Known>],
        result: Element,
        dims: &[usize],
    ) -> Option<Vec<Size>> {
        let element = operands.last()?.element;
        let (alike, gives) = match name {
            "select" => (operands.split_first().filter(|(first, _)| first.element == Element::Pred)?.1, element),
            "compare" => (operands, Element::Pred),
            "convert" => (operands, result),
            _ => (operands, element),
        };
        if gives != result || alike.iter().any(|x| x.element != element) || operands.iter().any(|x| x.dims != dims) {
            return None;
        }
        let item = |index: usize| {
            let items: Vec<Size> = operands.iter().map(|operand| operand.items[index]).collect();
            let step = self.step(name, op, &items, element, result)?;
            // Sums and products come out right whether or not their operands wrap around.
            let wraps_alike =
                element == result && matches!(name, "add" | "subtract" | "multiply" | "negate" | "convert" | "select");
            for &item in items.iter().filter(|_| !wraps_alike && element == Element::S32) {
                if !matches!(self.sizes.step(item), Step::Given(_) | Step::Sign(_) | Step::Remainder(..)) {
                    self.sizes.require_32_bits(item);
                }
            }
            Some(step)
        };
        (0..count(dims)).map(item).collect()
    }

    fn step(&mut self, name: &str, op: &Operation, items: &[Size], element: Element, result: Element) -> Option<Size> {
        let sizes = Some(&mut self.sizes).filter(|sizes| !sizes.is_exhausted())?;
        let (zero, one) = (sizes.given(0), sizes.given(1));
        let step = match (name, items, element == Element::Pred) {
            ("convert", &[a], false) if result == Element::Pred => Step::Compare(Direction::Ne, a, zero),
            ("convert", &[a], _) => return Some(a),
            ("compare", ..) if op.attrs.str("compare_type").is_ok_and(|kind| compared_as(kind, element).is_some()) => {
                return None;
            }
            ("compare", &[a, b], _) => Step::Compare(op.attrs.choice("comparison_direction", DIRECTIONS).ok()?, a, b),
            ("select", &[condition, a, b], _) => Step::Select(condition, a, b),
            ("multiply", &[a, b], _) | ("and", &[a, b], true) => Step::Multiply(a, b),
            ("maximum", &[a, b], _) | ("or", &[a, b], true) => Step::Maximum(a, b),
            ("minimum", &[a, b], _) => Step::Minimum(a, b),
            ("clamp", &[low, a, high], _) => Step::Minimum(sizes.compute(Step::Maximum(a, low)), high),
            ("xor", &[a, b], true) => Step::Compare(Direction::Ne, a, b),
            ("not", &[a], true) => Step::Subtract(one, a),
            ("add", &[a, b], false) => Step::Add(a, b),
            ("subtract", &[a, b], false) => Step::Subtract(a, b),
            ("divide", &[a, b], false) => Step::Divide(a, b),
            ("remainder", &[a, b], false) => Step::Remainder(a, b),
            ("negate", &[a], false) => Step::Subtract(zero, a),
            ("abs", &[a], false) => Step::Maximum(a, sizes.compute(Step::Subtract(zero, a))),
            ("sign", &[a], false) => Step::Sign(a),
            _ => return None,
        };
        Some(sizes.compute(step))
    }
}

/// The elements that an op gives which only moves them.
fn moved(name: &str, op: &Operation, operands: &[Rc<Known>], dims: &[usize]) -> Option<Vec<Size>> {
    match (name, operands) {
        ("reshape", [x]) => Some(x.items.clone()),
        ("broadcast_in_dim", [x]) if x.items.len() == 1 => Some(x.items.repeat(count(dims))),
        ("concatenate", [_, ..]) => {
            let axis = op.attrs.index("dimension").ok()?;
            let (before, after) = (dims.get(..axis)?, dims.get(axis + 1..)?);
            let fits =
                |x: &Rc<Known>| x.dims.len() == dims.len() && x.dims.starts_with(before) && x.dims.ends_with(after);
            let rows = Some(count(before)).filter(|&rows| rows <= MAX_ELEMENTS && operands.iter().all(fits))?;
            let row =
                |row| operands.iter().flat_map(move |x| &x.items[x.items.len() / rows * row..][..x.items.len() / rows]);
            Some((0..rows).flat_map(row).copied().collect())
        }
        ("slice", [x]) if x.dims.len() == 1 && dims.len() == 1 => {
            let bounds =
                ["start_indices", "limit_indices", "strides"].map(|name| op.attrs.axes(name).unwrap_or_default());
            let [start, limit, stride @ (1..)] = bounds.concat()[..] else { return None };
            Some(x.items.get(start..limit)?.iter().step_by(stride).copied().collect())
        }
        _ => None,
    }
}
