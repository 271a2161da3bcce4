//! Takes the quantized types out of a tree. An op that computes on them gets a `uniform_dequantize` before it for each
//! operand, and a `uniform_quantize` after it for each result. Those two keep the type's parameters as an attribute.

use std::collections::HashMap;
use std::rc::Rc;

use super::{QUANTIZATION, Quantization, Reading};
use crate::ir::Element;
use crate::stablehlo::tree::{Attr, Definition, Dict, Operation, Region, Ty, ValueId};

/// The ops that only move elements. They work on the stored integers, unless scales or zero points differ.
const MOVES: &str = "broadcast broadcast_in_dim concatenate dynamic_broadcast_in_dim dynamic_gather dynamic_pad \
    dynamic_reshape dynamic_slice dynamic_update_slice gather pad real_dynamic_slice reshape reverse slice transpose";

/// The ops that pass the stored integers on as they are, or hand them to regions whose own ops are expanded.
const PASSES: &str = "after_all all_gather all_reduce all_to_all async_done async_start bitcast_convert case \
    collective_broadcast collective_permute composite custom_call get_dimension_size get_tuple_element if map \
    optimization_barrier reduce_scatter return set_dimension_size sort tuple while";

pub fn expand(module: &mut Operation) {
    let mut expander = Expander { quantized: HashMap::new(), next_id: usize::MAX };
    module.regions.iter_mut().for_each(|region| expander.region(region));
}

struct Expander {
    /// The type of each quantized value's integers, and their meaning.
    quantized: HashMap<ValueId, (Ty, Rc<Quantization>)>,
    /// New values are numbered downwards, away from the parser's.
    next_id: usize,
}

/// The ops that take the place of one, so far.
struct Expansion<'e> {
    expander: &'e mut Expander,
    ops: &'e mut Vec<Operation>,
    location: usize,
}

impl Expander {
    fn region(&mut self, region: &mut Region) {
        region.arguments.iter_mut().for_each(|argument| self.define(argument));
        for mut op in std::mem::take(&mut region.operations) {
            op.regions.iter_mut().for_each(|inner| self.region(inner));
            op.results.iter_mut().for_each(|result| self.define(result));
            if self.types(&op).next().is_some() {
                Expansion { expander: self, ops: &mut region.operations, location: op.location }.operation(op);
            } else {
                region.operations.push(op);
            }
        }
    }

    fn define(&mut self, Definition { id, ty }: &mut Definition) {
        if let Ty::Quantized(storage, quantization) = ty.clone() {
            *ty = Ty::clone(&storage);
            self.quantized.insert(*id, (ty.clone(), quantization));
        }
    }

    fn of(&self, id: ValueId) -> Option<Rc<Quantization>> {
        self.quantized.get(&id).map(|(_, quantization)| quantization.clone())
    }

    /// Those of an op's operands and results.
    fn types(&self, op: &Operation) -> impl Iterator<Item = Rc<Quantization>> {
        op.operands.iter().chain(op.results.iter().map(|result| &result.id)).filter_map(|&id| self.of(id))
    }

    /// A new value with the sizes of `like`.
    fn value(&mut self, like: &Ty, element: Element) -> Definition {
        self.next_id -= 1;
        let ty = if let Ty::Tensor(_, dims) = like { Ty::Tensor(element, dims.clone()) } else { like.clone() };
        Definition { id: ValueId(self.next_id), ty }
    }
}

impl Expansion<'_> {
    fn operation(&mut self, mut op: Operation) {
        let name = op.name.clone();
        let name = name.strip_prefix("stablehlo.").unwrap_or(&name);
        let is_in = |list: &str| list.split_whitespace().any(|listed| listed == name);
        let types: Vec<_> = self.expander.types(&op).collect();
        let are_alike = types.iter().all(|ty| ty.axis.is_none() && *ty == types[0]);
        let is_foreign = ["func.", "sdy.", "builtin."].iter().any(|dialect| name.starts_with(dialect));
        match name {
            "constant" => self.constant(op),
            "reduce" | "reduce_window" | "scatter" | "select_and_scatter" => {
                self.promote(&mut op);
                self.ops.push(op);
            }
            "select" if are_alike => self.ops.push(op),
            _ if is_foreign || is_in(PASSES) => self.ops.push(op),
            _ if is_in(MOVES) && (are_alike || types.iter().all(|ty| ty.axis.is_some()) && name != "concatenate") => {
                self.ops.push(op);
            }
            _ => match self.integer_product(&op, name) {
                Some(products) => self.in_integers(op, products),
                None => self.in_floats(op),
            },
        }
    }

    fn push(&mut self, name: &str, attribute: Attr, operand: ValueId, result: Definition) -> ValueId {
        let (id, attrs) = (result.id, Dict::from_iter([(QUANTIZATION.into(), attribute)]));
        let (name, operands, results) = (format!("stablehlo.{name}").into(), vec![operand], vec![result]);
        self.ops.push(Operation { name, operands, results, attrs, regions: Vec::new(), location: self.location });
        id
    }

    fn read(&mut self, operand: ValueId, like: &Ty, reading: Reading, element: Element) -> ValueId {
        let result = self.expander.value(like, element);
        self.push("uniform_dequantize", Attr::Reading(reading.into()), operand, result)
    }

    fn dequantize(&mut self, id: ValueId) -> ValueId {
        let Some((ty, quantization)) = self.expander.quantized.get(&id).cloned() else { return id };
        let element = quantization.expressed();
        self.read(id, &ty, Reading::Numbers(quantization), element)
    }

    /// Defines a result from floats.
    fn store(&mut self, floats: ValueId, result: Definition, quantization: Option<Rc<Quantization>>) -> ValueId {
        match quantization {
            Some(it) => self.push("uniform_quantize", Attr::Reading(Reading::Numbers(it).into()), floats, result),
            None => self.push("convert", Attr::Unset, floats, result),
        }
    }

    fn in_floats(&mut self, mut op: Operation) {
        op.operands = op.operands.iter().map(|&id| self.dequantize(id)).collect();
        if matches!(&*op.name, "stablehlo.uniform_quantize" | "stablehlo.uniform_dequantize") {
            op.name = "stablehlo.convert".into();
        }
        let mut stored = Vec::new();
        for result in &mut op.results {
            if let Some(quantization) = self.expander.of(result.id) {
                let floats = self.expander.value(&result.ty, quantization.expressed());
                stored.push((floats.id, std::mem::replace(result, floats), quantization));
            }
        }
        self.ops.push(op);
        for (floats, result, quantization) in stored {
            self.store(floats, result, Some(quantization));
        }
    }

    /// A value's type need not say whether its integers are signed.
    fn constant(&mut self, mut op: Operation) {
        let (Ok(value), [result]) = (op.attrs.required("value", Attr::dense), &mut op.results[..]) else {
            return self.ops.push(op);
        };
        let written = self.expander.value(&result.ty, value.data.element());
        let (id, result) = (written.id, std::mem::replace(result, written));
        self.ops.push(op);
        self.push("bitcast_convert", Attr::Unset, id, result);
    }

    /// A reducer may work in other types than its operands have.
    fn promote(&mut self, op: &mut Operation) {
        let Some(reducer) = op.regions.last() else { return };
        let (count, half) = (op.operands.len(), reducer.arguments.len() / 2);
        for (index, operand) in op.operands.iter_mut().enumerate() {
            let argument = match &*op.name {
                "stablehlo.scatter" if index == count / 2 => continue,
                "stablehlo.scatter" if index > count / 2 => index - 1,
                "stablehlo.select_and_scatter" if index == 0 => continue,
                _ => index,
            };
            let wanted = reducer.arguments.get(argument % half.max(1)).and_then(|it| self.expander.of(it.id));
            let Some((ty, own)) = self.expander.quantized.get(operand).cloned() else { continue };
            if own.axis.is_some() || wanted.as_ref() != Some(&own) {
                *operand = self.dequantize(*operand);
                if let Some(wanted) = wanted {
                    let result = self.expander.value(&ty, wanted.storage);
                    *operand = self.store(*operand, result, Some(wanted));
                }
            }
        }
    }

    /// How to read the sums of a dot or a convolution, if its scales can be applied to them and they fit 32 bits.
    fn integer_product(&self, op: &Operation, name: &str) -> Option<Reading> {
        let operand = |index: usize| self.expander.quantized.get(op.operands.get(index)?);
        let ((_, lhs), (Ty::Tensor(_, dims), rhs), [result]) = (operand(0)?, operand(1)?, &op.results[..]) else {
            return None;
        };
        let Ty::Tensor(_, result_dims) = &result.ty else { return None };
        let (summed, batch) = match name {
            "dot" => (vec![0], Vec::new()),
            "dot_general" => {
                (op.attrs.axes("rhs_contracting_dimensions").ok()?, op.attrs.axes("rhs_batching_dimensions").ok()?)
            }
            "convolution" | "dynamic_conv" => {
                let feature = op.attrs.index("kernel_output_feature_dimension").ok()?;
                ((0..dims.len()).filter(|&axis| axis != feature).collect(), Vec::new())
            }
            _ => return None,
        };
        let axis = match rhs.axis {
            None => None,
            Some(axis) if summed.contains(&axis) => return None,
            Some(_) if name.contains("conv") => Some(op.attrs.index("output_feature_dimension").ok()?),
            Some(axis) => Some(batch.iter().position(|&it| it == axis).or_else(|| {
                let later = (axis..dims.len()).filter(|it| !summed.contains(it) && !batch.contains(it)).count();
                result_dims.len().checked_sub(later)
            })?),
        };
        let largest = |it: &Quantization| 1i64 << it.storage.bits();
        let bound = summed
            .iter()
            .try_fold(largest(lhs).checked_mul(largest(rhs))?, |bound, &axis| bound.checked_mul((*dims.get(axis)?)?))?;
        (lhs.axis.is_none() && bound <= 1 << 31)
            .then(|| Reading::Products { factors: [lhs.clone(), rhs.clone()], axis })
    }

    fn in_integers(&mut self, mut op: Operation, products: Reading) {
        let mut expressed = Element::F32;
        for operand in &mut op.operands[..2] {
            let (ty, quantization) = self.expander.quantized[operand].clone();
            expressed = quantization.expressed();
            if let Some(element) = quantization.zero_points.as_ref().map(|zeros| zeros.element()) {
                *operand = self.read(*operand, &ty, Reading::Centered(quantization), element);
            }
        }
        let sums = self.expander.value(&op.results[0].ty, Element::S32);
        let (id, result) = (sums.id, std::mem::replace(&mut op.results[0], sums));
        self.ops.push(op);
        let (floats, quantization) = (self.read(id, &result.ty, products, expressed), self.expander.of(result.id));
        self.store(floats, result, quantization);
    }
}
