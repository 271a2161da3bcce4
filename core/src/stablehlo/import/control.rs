//! Calls, loops and branches. A region may use outer values, but a computation may not, so they are passed in.

use std::collections::HashSet;
use std::rc::Rc;

use super::folding::Known;
use super::values::Value;
use super::{Importer, exactly};
use crate::ir::{CompId, Element, InstrId, Op, TensorType, Type};
use crate::stablehlo::tree::{Operation, Region, ValueId};
use crate::{Error, Result};

/// A function, and what its import depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Call<'t> {
    function: &'t str,
    arguments: Vec<Argument>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Argument {
    Passed(Type),
    Known(Rc<Known>),
}

/// An imported function. It takes the arguments, and gives the results, that are not known.
#[derive(Clone)]
pub struct Callee {
    /// None, if it computes nothing but sizes.
    computation: Option<CompId>,
    known_results: Vec<Option<Value>>,
}

/// The outer values that regions use.
#[derive(Default)]
pub struct Captures {
    /// Those that a computation can make for itself.
    pub portable: Vec<(ValueId, Value)>,
    pub passed: Vec<(ValueId, InstrId)>,
}

/// Adds to `free` the values that a region uses and that are not `seen`, in the order of their first uses.
fn find_free(region: &Region, seen: &mut HashSet<ValueId>, free: &mut Vec<ValueId>) {
    seen.extend(region.arguments.iter().map(|argument| argument.id));
    for op in &region.operations {
        free.extend(op.operands.iter().filter(|&&id| seen.insert(id)));
        op.regions.iter().for_each(|inner| find_free(inner, seen, free));
        seen.extend(op.results.iter().map(|result| result.id));
    }
}

impl<'t> Importer<'t> {
    pub(super) fn function(&self, name: &str) -> Result<&'t Region> {
        self.functions
            .get(name)
            .ok_or_else(|| Error::invalid(format!("the function @{name} is not defined")))?
            .region(0)
    }

    pub(super) fn call(&mut self, function: &'t str, operands: Vec<Value>) -> Result<Vec<Value>> {
        let (mut arguments, mut passed) = (Vec::new(), Vec::new());
        for operand in &operands {
            arguments.push(match self.known(operand) {
                Some(known) => Argument::Known(known),
                None => {
                    passed.push(self.instr(operand)?);
                    Argument::Passed(self.type_of(operand))
                }
            });
        }
        let call = Call { function, arguments };
        let callee = match self.calls.get(&call) {
            Some(callee) => callee.clone(),
            None => self.callee(&call)?,
        };
        self.calls.insert(call, callee.clone());

        let mut computed = Vec::new().into_iter();
        if let Some(computation) = callee.computation {
            let packed = self.add(Op::Call(computation), &passed)?;
            computed =
                self.unpack(packed, callee.known_results.iter().filter(|known| known.is_none()).count())?.into_iter();
        }
        Ok(callee.known_results.into_iter().filter_map(|known| known.or_else(|| computed.next())).collect())
    }

    fn callee(&mut self, call: &Call<'t>) -> Result<Callee> {
        let body = self.function(call.function)?;
        let ((root, known_results), frame) = self.in_frame(call.function, |this| {
            let bind = |argument: &Argument| match argument {
                Argument::Passed(ty) => this.frame.builder.parameter(ty.clone()).map(Value::Instr),
                Argument::Known(known) => Ok(Value::Known(known.clone())),
            };
            let arguments = call.arguments.iter().map(bind).collect::<Result<_>>()?;
            let results = this.inline(body, arguments)?;
            let known: Vec<_> = results.iter().map(|result| this.known(result).map(Value::Known)).collect();
            let computed = results.iter().zip(&known).filter(|(_, known)| known.is_none());
            let computed = computed.map(|(result, _)| this.instr(result)).collect::<Result<Vec<_>>>()?;
            let is_empty = this.frame.builder.instrs().is_empty();
            Ok((if is_empty { None } else { Some(this.pack(&computed)?) }, known))
        })?;
        Ok(Callee { computation: root.map(|root| self.finish(frame, root)).transpose()?, known_results })
    }

    /// A composite that names an op of ours becomes that op. Any other is a call of its decomposition.
    pub(super) fn composite(&mut self, op: &'t Operation, operands: Vec<Value>) -> Result<Vec<Value>> {
        match self.native_composite(op, &operands)? {
            Some(native) => self.unpack(native, op.results.len()),
            None => self.call(op.attrs.str("decomposition")?, operands),
        }
    }

    /// The op in the region runs at once.
    pub(super) fn async_start(&mut self, op: &'t Operation, operands: Vec<Value>) -> Result<Vec<Value>> {
        let results = self.inline(op.region(0)?, operands)?;
        let results = self.instrs(&results)?;
        Ok(vec![Value::Instr(self.add(Op::Tuple, &results)?)])
    }

    pub(super) fn captures(&mut self, regions: &[Region]) -> Result<Captures> {
        let (mut seen, mut free, mut captures) = (HashSet::new(), Vec::new(), Captures::default());
        regions.iter().for_each(|region| find_free(region, &mut seen, &mut free));
        for id in free {
            match self.value(id)? {
                value if value.is_portable() => captures.portable.push((id, value)),
                value => captures.passed.push((id, self.instr(&value)?)),
            }
        }
        Ok(captures)
    }

    /// Adds the one parameter of a loop's or a branch's computation, and gives its members. The captured values
    /// come last in it, and are bound.
    fn open_state(&mut self, types: &[Type], captures: &Captures) -> Result<Vec<Value>> {
        let state = self.frame.builder.parameter(Type::tuple(types.iter().cloned()))?;
        let members = self.members(state, types.len())?;
        let passed = captures.passed.iter().map(|(id, _)| *id).zip(&members[types.len() - captures.passed.len()..]);
        self.frame.values.extend(passed.map(|(id, value)| (id, value.clone())));
        self.frame.values.extend(captures.portable.iter().cloned());
        Ok(members)
    }

    /// The tuple of `carried` and captured values, and its members' types.
    fn state(&mut self, carried: &[Value], captures: &Captures) -> Result<(InstrId, Vec<Type>)> {
        let mut members = self.instrs(carried)?;
        members.extend(captures.passed.iter().map(|(_, instr)| instr));
        let types = members.iter().map(|&id| self.frame.builder.ty(id).clone()).collect();
        Ok((self.add(Op::Tuple, &members)?, types))
    }

    pub(super) fn while_loop(&mut self, op: &'t Operation, operands: Vec<Value>) -> Result<Vec<Value>> {
        let (condition, body) = (op.region(0)?, op.region(1)?);
        let captures = self.captures(&op.regions)?;
        let (state, types) = self.state(&operands, &captures)?;

        // A size that the body passes on as it is stays known inside the loop and after it.
        let returned = body.operations.last().map_or(&[][..], |last| &last.operands);
        let is_kept = |index: usize| body.arguments.get(index).is_some_and(|own| returned.get(index) == Some(&own.id));
        let known = operands.iter().enumerate().map(|(index, x)| self.known(x).filter(|_| is_kept(index)));
        let known: Vec<_> = known.collect();
        let carried = |members: &[Value]| -> Vec<Value> {
            known
                .iter()
                .zip(members)
                .map(|(known, member)| known.clone().map_or(member.clone(), Value::Known))
                .collect()
        };

        let condition = self.computation("condition", |this| {
            let members = this.open_state(&types, &captures)?;
            let verdict = this.inline(condition, carried(&members))?;
            this.instrs(&verdict).and_then(|verdict| this.pack(&verdict))
        })?;
        let body = self.computation("body", |this| {
            let members = this.open_state(&types, &captures)?;
            let mut next = this.inline(body, carried(&members))?;
            for index in (0..known.len()).filter(|&index| known[index].is_some()) {
                next[index] = members[index].clone();
            }
            next.extend_from_slice(&members[known.len()..]);
            this.conform_to_types(&next, &types).and_then(|next| this.add(Op::Tuple, &next))
        })?;
        let last = self.add(Op::While { condition, body }, &[state])?;
        Ok(carried(&self.members(last, known.len())?))
    }

    /// `case` and `if`. Only the branch that a known selector takes is imported: the others may be for other platforms.
    pub(super) fn conditional(&mut self, op: &'t Operation, operands: Vec<Value>) -> Result<Vec<Value>> {
        let [selector] = exactly(&operands)?;
        let is_if = &*op.name == "stablehlo.if";
        let expected = TensorType::scalar(if is_if { Element::Pred } else { Element::S32 });
        if self.type_of(selector).as_tensor() != Some(&expected) {
            return Err(Error::invalid(format!("the selector must be {expected}, but is {}", self.type_of(selector))));
        }
        if let Some(index) = self.known_sizes(selector).ok().and_then(|sizes| sizes.first()?.as_constant()) {
            let index = usize::try_from(if is_if { 1 - index } else { index }).unwrap_or(usize::MAX);
            return self.inline(op.region(index.min(op.regions.len().saturating_sub(1)))?, Vec::new());
        }

        let (mut arguments, mut branches) = (vec![self.instr(selector)?], Vec::new());
        let mut result_types = Vec::new();
        for region in &op.regions {
            let captures = self.captures(std::slice::from_ref(region))?;
            let (state, types) = self.state(&[], &captures)?;
            arguments.push(state);
            branches.push(self.computation("branch", |this| {
                this.open_state(&types, &captures)?;
                let results = this.inline(region, Vec::new())?;
                let results = this.conform_to_types(&results, &result_types)?;
                result_types = results.iter().map(|&id| this.frame.builder.ty(id).clone()).collect();
                this.pack(&results)
            })?);
        }
        let packed = self.add(Op::Conditional { branches }, &arguments)?;
        self.unpack(packed, result_types.len())
    }
}
