//! What the body of a kernel is written against.

use std::cell::RefCell;

use vulkhlo_core::ir::{CompId, Element, InstrId, Op};
use vulkhlo_core::{Dim, Error, Result};

use super::emitter::Stored;
use super::index::{Index, Indices};
use crate::graph::library::is_elementwise;
use crate::plan::View;
use crate::shader::math;
use crate::shader::{Builder, Slot, Ty, Val};

/// One kernel in the making. Its methods keep the first error for the end, so that they nest in control flow.
pub struct Context<'k> {
    pub k: &'k Builder,
    /// This workgroup's number.
    pub group: Val<'k>,
    pub indices: Indices<'k>,
    groups: Dim,
    module: &'k vulkhlo_core::ir::Module,
    /// The view of each slot, and the slot unless it is not to be shared.
    slots: RefCell<Vec<(View, Option<Slot>)>>,
    error: RefCell<Option<Error>>,
}

impl<'k> Context<'k> {
    pub(crate) fn new(k: &'k Builder, module: &'k vulkhlo_core::ir::Module, group: Val<'k>, groups: Dim) -> Self {
        let (slots, error) = Default::default();
        Self { k, group, indices: Indices::new(k), groups, module, slots, error }
    }

    pub(crate) fn finish(self) -> Result<Vec<View>> {
        self.error.into_inner().map_or(Ok(()), Err)?;
        Ok(self.slots.into_inner().into_iter().map(|(view, _)| view).collect())
    }

    /// The slot through which the kernel reads or writes a tensor.
    pub fn slot(&self, stored: &Stored) -> Slot {
        let mut slots = self.slots.borrow_mut();
        let mut of_view = slots.iter().filter(|(view, _)| *view == stored.view).filter_map(|(_, slot)| *slot);
        of_view.find(|slot| slot.element() == stored.ty.element).unwrap_or_else(|| {
            let slot = self.k.slot(stored.ty.element);
            slots.push((stored.view.clone(), Some(slot)));
            slot
        })
    }

    /// A slot that nothing else in the kernel uses, even for the same view.
    pub fn unshared_slot(&self, view: &View, element: Element) -> Slot {
        self.slots.borrow_mut().push((view.clone(), None));
        self.k.slot(element)
    }

    /// This workgroup's place in a row-major grid of these sizes.
    pub fn place<const RANK: usize>(&self, sizes: [&Dim; RANK]) -> [Index; RANK] {
        self.unflatten(&self.indices.uniform(self.group, self.groups.clone()), sizes)
    }

    /// The place of this invocation in a row-major grid of these sizes.
    pub fn invocation_in<const RANK: usize>(&self, sizes: [u32; RANK]) -> [Index; RANK] {
        self.unflatten(&self.indices.invocation(), sizes)
    }

    /// The place at an offset in a row-major grid of these sizes.
    pub fn unflatten<const RANK: usize>(&self, offset: &Index, sizes: [impl Into<Dim>; RANK]) -> [Index; RANK] {
        let mut axes = self.indices.unflatten(offset, &sizes.map(Into::into)).into_iter();
        std::array::from_fn(|_| axes.next().unwrap_or_default())
    }

    /// An elementwise op, with XLA's semantics.
    pub fn apply(&self, op: &Op, elements: &[Element], result: Element, operands: &[Val<'k>]) -> Val<'k> {
        math::apply(self.k, op, elements, result, operands).unwrap_or_else(|error| self.fail(error, result))
    }

    /// A size as an integer of the given type.
    pub fn size(&self, size: &Dim, element: Element) -> Val<'k> {
        match size.as_constant() {
            Some(size) if element.is_integer() => {
                math::constant(self.k, element, &size.to_le_bytes()[..element.bytes()])
            }
            _ if element.bits() == 64 => math::convert(Element::S64, element, self.k.wide_dim(size)),
            _ => math::convert(Element::S32, element, self.k.dim(size).bitcast(Ty::I32)),
        }
    }

    /// The results of a reducer, a comparator or another computation on scalars.
    pub fn call(&self, callee: CompId, arguments: &[Val<'k>]) -> Vec<Val<'k>> {
        self.call_until(callee, self.module[callee].root, arguments)
    }

    /// The value of one instruction in such a call.
    pub fn call_until(&self, callee: CompId, wanted: InstrId, arguments: &[Val<'k>]) -> Vec<Val<'k>> {
        let computation = &self.module[callee];
        let mut values: Vec<Vec<Val<'k>>> = vec![Vec::new(); computation.instrs.len()];
        let mut arguments = arguments.iter().copied();
        for &parameter in &computation.parameters {
            values[parameter.index()] = arguments.by_ref().take(computation[parameter].ty.leaves().len()).collect();
        }
        for (id, instr) in computation.iter() {
            let operands: Vec<_> = instr.operands.iter().flat_map(|id| &values[id.index()]).copied().collect();
            let scalar = instr.ty.as_tensor().filter(|ty| ty.count() == 1).map(|ty| ty.element);
            values[id.index()] = match (&instr.op, scalar) {
                (Op::Parameter { .. }, _) => continue,
                (Op::Tuple, _) | (Op::Reshape { .. } | Op::Broadcast { .. } | Op::Transpose { .. }, Some(_)) => {
                    operands
                }
                (Op::GetTupleElement(member), _) => vec![operands[*member]],
                (Op::Constant(value), Some(element)) => vec![math::constant(self.k, element, value.data())],
                (Op::DimValue { dim, .. }, Some(element)) => vec![self.size(dim, element)],
                (op, Some(element)) if is_elementwise(op) => {
                    let types = instr.operands.iter().flat_map(|&id| computation[id].ty.leaves());
                    vec![self.apply(op, &types.map(|ty| ty.element).collect::<Vec<_>>(), element, &operands)]
                }
                (op, _) => {
                    let what =
                        format!("{} cannot run inside {}, which is applied to scalars", op.name(), computation.name);
                    let error =
                        Error::unsupported(what).at(&instr.span).help("use only elementwise ops on scalars there");
                    instr.ty.leaves().iter().map(|ty| self.fail(error.clone(), ty.element)).collect()
                }
            };
        }
        values.swap_remove(wanted.index())
    }

    /// Fails the kernel, and gives a value to go on with.
    pub fn fail(&self, error: Error, element: Element) -> Val<'k> {
        self.error.borrow_mut().get_or_insert(error);
        self.k.zero(Ty::of(element))
    }
}
