//! Runs computations: control flow, tuples, effects, and the ops that call a computation.

use std::rc::Rc;

use super::function::Function;
use super::number::{Number, from_numbers, load, number, store};
use super::reduce::{Reduction, select_and_scatter};
use super::value::{Value, last_uses};
use super::window::Slide;
use super::{indexing, primitive, random, sort};
use crate::collectives::Collectives;
use crate::ir::{CompId, Element, Instr, Module, Op, SymbolValues, Tensor, TensorType};
use crate::{Error, Result};

/// The state of one run.
pub(super) struct Machine<'a> {
    pub module: &'a Module,
    symbols: SymbolValues,
    collectives: &'a mut dyn Collectives,
    /// For each computation.
    last_uses: Rc<[Vec<Vec<bool>>]>,
    /// The key of the next `rng`: the run's number in its high word, and how many have run in its low one.
    draws: u64,
}

impl<'a> Machine<'a> {
    pub fn new(module: &'a Module, symbols: SymbolValues, collectives: &'a mut dyn Collectives) -> Self {
        let draws = u64::from(collectives.run_number()) << 32;
        Self { module, symbols, collectives, last_uses: module.computations.iter().map(last_uses).collect(), draws }
    }

    pub fn call(&mut self, id: CompId, mut arguments: Vec<Value>) -> Result<Value> {
        let (computation, last_uses) = (&self.module[id], self.last_uses.clone());
        let mut values: Vec<Value> = Vec::with_capacity(computation.instrs.len());
        for (instr, last_uses) in computation.instrs.iter().zip(&last_uses[id.index()]) {
            let read = |value: &mut Value, is_last: bool| if is_last { std::mem::take(value) } else { value.clone() };
            let value = match instr.op {
                Op::Parameter { index, .. } => std::mem::take(&mut arguments[index]),
                Op::GetTupleElement(index) => read(values[instr.operands[0].index()].member(index), last_uses[0]),
                _ => {
                    let uses = instr.operands.iter().zip(last_uses);
                    let operands = uses.map(|(id, &is_last)| read(&mut values[id.index()], is_last)).collect();
                    self.step(instr, operands)?
                }
            };
            values.push(value);
        }
        Ok(values.swap_remove(computation.root.index()))
    }

    fn step(&mut self, instr: &Instr, mut operands: Vec<Value>) -> Result<Value> {
        let scalar = |value: Value| number(&value.into_leaves()[0], 0).int();
        match &instr.op {
            Op::Tuple => Ok(Value::Tuple(operands)),
            Op::AfterAll => Ok(Value::default()),
            Op::Copy | Op::OptimizationBarrier if operands.len() == 1 => Ok(operands.swap_remove(0)),
            Op::OptimizationBarrier => Ok(Value::Tuple(operands)),
            Op::Call(callee) => self.call(*callee, operands),
            Op::While { condition, body } => {
                while scalar(self.call(*condition, operands.clone())?) != 0 {
                    operands = vec![self.call(*body, operands)?];
                }
                Ok(operands.swap_remove(0))
            }
            Op::Conditional { branches } => {
                let selector = &operands.remove(0).into_leaves()[0];
                let (index, last) = (number(selector, 0).int(), branches.len() - 1);
                let index = if selector.element() == Element::Pred { 1 - index } else { index };
                let index = usize::try_from(index).map_or(last, |index| index.min(last));
                let argument = operands.into_iter().nth(index).unwrap_or_default();
                self.call(branches[index], vec![argument])
            }
            op => {
                let results = self.on_tensors(op, Value::Tuple(operands).into_leaves(), &instr.ty.leaves());
                let results = results.map_err(|error| match &*instr.name {
                    "" => error.at(&instr.span),
                    name => error.about(name).at(&instr.span),
                })?;
                Ok(Value::assemble(&instr.ty, &mut results.into_iter()))
            }
        }
    }

    fn on_tensors(&mut self, op: &Op, mut operands: Vec<Tensor>, types: &[&TensorType]) -> Result<Vec<Tensor>> {
        let dims = |machine: &Self| types[0].eval(&machine.symbols);
        let id = |id: u32| from_numbers(types[0].element, &[], [Number::Int(id.into())]);
        let result = match op {
            Op::Reduce { axes, reducer } => {
                let dims = dims(self)?;
                return Reduction::new(self, *reducer, operands, &dims)?.over_axes(axes);
            }
            Op::ReduceWindow { window, reducer } => {
                let (dims, window) = (dims(self)?, Slide::resolve(window, &self.symbols)?);
                return Reduction::new(self, *reducer, operands, &dims)?.over_windows(&window);
            }
            Op::SelectAndScatter { window, select, scatter } => {
                let functions = [*select, *scatter].map(|id| Function::new(self, id));
                let window = Slide::resolve(window, &self.symbols)?;
                select_and_scatter(self, &window, functions, primitive::first(&operands))?
            }
            Op::Scatter { indexing, combiner } => {
                return indexing::scatter(self, indexing, Function::new(self, *combiner), operands);
            }
            Op::Sort { axis, comparator, .. } => {
                return sort::sort(self, *axis, Function::new(self, *comparator), &operands);
            }
            Op::Map { function } => self.map(*function, &operands, types[0].element)?,
            Op::Rng { distribution, .. } => {
                let draw = self.draws;
                self.draws = draw.wrapping_add(1);
                random::rng(*distribution, draw, &operands[0], &operands[1], &dims(self)?)?
            }
            Op::ReplicaId => id(self.collectives.replica_id())?,
            Op::PartitionId => id(self.collectives.partition_id())?,
            Op::RunNumber => id(self.collectives.run_number())?,
            Op::Collective(collective) => {
                let ty = TensorType::new(types[0].element, dims(self)?);
                let result = self.collectives.run(collective, operands.swap_remove(0), &ty)?;
                return from_host(vec![result], &[ty]);
            }
            Op::Callback { id, .. } => {
                let resolve = |ty: &&TensorType| Ok(TensorType::new(ty.element, ty.eval(&self.symbols)?));
                let types: Vec<_> = types.iter().map(resolve).collect::<Result<_>>()?;
                return from_host(self.collectives.callback(*id, operands, &types)?, &types);
            }
            _ => return primitive::evaluate(op, operands, types, &self.symbols),
        };
        Ok(vec![result])
    }

    fn map(&mut self, function: CompId, operands: &[Tensor], element: Element) -> Result<Tensor> {
        let mut function = Function::new(self, function);
        let mut result = Tensor::zeros(element, operands[0].dims().to_vec())?;
        for offset in 0..result.count() {
            let arguments: Vec<_> = operands.iter().map(|operand| load(operand, offset)).collect();
            store(&mut result, [(offset, function.call(self, &arguments)?[0])]);
        }
        Ok(result)
    }
}

/// Checks what came from outside the program.
fn from_host(results: Vec<Tensor>, expected: &[TensorType]) -> Result<Vec<Tensor>> {
    let found: Vec<_> = results.iter().map(Tensor::ty).collect();
    if found != expected {
        let list = |types: &[TensorType]| types.iter().map(TensorType::to_string).collect::<Vec<_>>().join(", ");
        return Err(Error::invalid(format!("the host gave ({}) in place of ({})", list(&found), list(expected))));
    }
    Ok(results)
}
