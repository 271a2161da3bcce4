//! Storage buffers: their variables, and the way from a slot's index to a pointer.
//!
//! A binding has one variable for each width that it is accessed in, all of unsigned integers.

use std::collections::{BTreeMap, BTreeSet};

use spirv::{Decoration, Op, StorageClass, Word};

use super::buffers::unit_type;
use super::module::Module;
use super::{Layout, Place};
use crate::shader::Ty;
use crate::shader::ir::{Access, Kernel};

pub(super) struct Descriptors<'a> {
    kernel: &'a Kernel,
    places: &'a [Place],
    pushed: Vec<Word>,
    /// Each slot's offset in [`Layout::OFFSET_UNIT`]s, if it has one.
    offsets: Vec<Option<Word>>,
    /// The variable for each binding and width in bytes.
    views: BTreeMap<(u32, u32), Word>,
}

impl<'a> Descriptors<'a> {
    /// `pushed` holds the value of each push constant.
    pub fn new(kernel: &'a Kernel, places: &'a [Place], pushed: Vec<Word>) -> Self {
        let mut words = pushed[kernel.sizes as usize..].iter().copied();
        let offsets = places.iter().map(|place| if place.offset { words.next() } else { None }).collect();
        Self { kernel, places, pushed, offsets, views: BTreeMap::new() }
    }

    pub fn size(&self, position: u32) -> Word {
        self.pushed[position as usize]
    }

    pub fn address(&self, module: &mut Module, slot: u32) -> Word {
        let from_here = self.kernel.slots[slot as usize..].iter().filter(|slot| slot.addressed).count();
        module.join(Ty::U64, &self.pushed[self.pushed.len() - 2 * from_here..][..2])
    }

    pub fn bases(&mut self, slots: &BTreeSet<u32>) -> Vec<(&mut Word, Ty)> {
        let offsets = (0..).zip(&mut self.offsets).filter(|(slot, _)| slots.contains(slot));
        offsets.filter_map(|(_, offset)| Some((offset.as_mut()?, Ty::U32))).collect()
    }

    /// Runs `action` on the pointer to a unit, and gives its result if that has a type.
    pub fn reach(
        &mut self,
        module: &mut Module,
        access: Access,
        mut index: Word,
        result: Option<Word>,
        action: &dyn Fn(&mut Module, Word) -> Word,
    ) -> Word {
        let with_constant = |module: &mut Module, op, value, constant| {
            let constant = module.u32(constant);
            module.compute(op, Ty::U32, &[value, constant])
        };
        if let Some(offset) = self.offsets[access.slot as usize] {
            let units = with_constant(module, Op::IMul, offset, Layout::OFFSET_UNIT as u32 / access.bytes);
            index = module.compute(Op::IAdd, Ty::U32, &[units, index]);
        }
        let place = self.places[access.slot as usize];
        let Some(split) = place.split else {
            let pointer = self.pointer(module, place.binding, access.bytes, index);
            return action(module, pointer);
        };

        let log2_units = split.log2_bytes - access.bytes.ilog2();
        let piece = with_constant(module, Op::ShiftRightLogical, index, log2_units);
        let within = with_constant(module, Op::BitwiseAnd, index, ((1u64 << log2_units) - 1) as u32);
        let act_on = |buffers: &mut Self, module: &mut Module, number| {
            let pointer = buffers.pointer(module, place.binding + number, access.bytes, within);
            action(module, pointer)
        };
        // A chain of selections, each in the false arm of the one before.
        let mut arms = Vec::new();
        for number in 0..split.bindings - 1 {
            let constant = module.u32(number);
            let here = module.compute(Op::IEqual, Ty::Bool, &[piece, constant]);
            let (otherwise, merge) = module.selection(here);
            let value = act_on(self, module, number);
            arms.push((value, module.jump(merge, otherwise), merge));
        }
        let last = act_on(self, module, split.bindings - 1);
        arms.into_iter().rev().fold(last, |later, (value, block, merge)| {
            let later_block = module.jump(merge, merge);
            result.map_or(later, |ty| module.value(Op::Phi, ty, &[value, block, later, later_block]))
        })
    }

    fn pointer(&mut self, module: &mut Module, binding: u32, bytes: u32, index: Word) -> Word {
        let unit = unit_type(module, bytes);
        let view = *self.views.entry((binding, bytes)).or_insert_with(|| {
            let array = module.fresh_type(Op::TypeRuntimeArray, &[unit]);
            module.decorate(array, Decoration::ArrayStride, &[bytes]);
            let block = module.block_type(&[array]);
            module.variable(StorageClass::StorageBuffer, block)
        });
        let member = module.u32(0);
        module.element(StorageClass::StorageBuffer, unit, &[view, member, index])
    }

    /// Decorates the variables, now that all are known.
    pub fn finish(self, module: &mut Module, coherent: bool) {
        for (&(binding, _), &view) in &self.views {
            let here = |place: &Place| place.bindings().contains(&binding);
            let uses = || self.kernel.slots.iter().zip(self.places).filter(|(slot, place)| slot.bound && here(place));
            module.decorate(view, Decoration::DescriptorSet, &[0]);
            module.decorate(view, Decoration::Binding, &[binding]);
            if !uses().any(|(slot, _)| slot.written) {
                module.decorate(view, Decoration::NonWritable, &[]);
            } else if self.views.range((binding, 0)..(binding + 1, 0)).count() > 1 {
                module.decorate(view, Decoration::Aliased, &[]);
            }
            if coherent && uses().any(|(slot, _)| slot.written) {
                module.decorate(view, Decoration::Coherent, &[]);
            }
        }
    }
}
