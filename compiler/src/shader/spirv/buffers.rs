//! Loads, stores and atomics of a kernel's slots, through descriptors or through pointers.

use std::collections::BTreeSet;

use spirv::{Capability, MemoryAccess, Op, Scope, StorageClass, Word};

use super::descriptors::Descriptors;
use super::module::Module;
use super::pointers::Pointers;
use crate::shader::Ty;
use crate::shader::ir::{Access, AtomicOp};

pub(super) enum Route<'a> {
    Descriptors(Descriptors<'a>),
    Pointers(Pointers<'a>),
}

pub(super) struct Buffers<'a> {
    pub route: Route<'a>,
    /// Whether invocations pass data to each other through buffers.
    pub shared: bool,
}

/// The number of a unit in a slot, and its type.
pub(super) type Unit = (Word, Ty);

impl Buffers<'_> {
    pub fn load(&mut self, module: &mut Module, access: Access, index: Unit) -> Word {
        let (ty, operands) = (unit_type(module, access.bytes), self.memory_operands(module, access));
        let unit = self.reach(module, access, index, Some(ty), &|module, pointer| {
            module.value(Op::Load, ty, &[&[pointer], &operands[..]].concat())
        });
        let words = module.vector(Ty::U32, access.bytes.div_ceil(4));
        if words == ty { unit } else { module.value(Op::Bitcast, words, &[unit]) }
    }

    pub fn store(&mut self, module: &mut Module, access: Access, index: Unit, words: &[Word]) {
        let (ty, operands) = (unit_type(module, access.bytes), self.memory_operands(module, access));
        self.reach(module, access, index, None, &|module, pointer| {
            let unit = match access.bytes {
                1 | 2 => module.value(Op::UConvert, ty, words),
                4 => words[0],
                8 if module.has_wide_units => {
                    let pair = module.compute(Op::CompositeConstruct, Ty::of_words(2), words);
                    module.value(Op::Bitcast, ty, &[pair])
                }
                _ => module.value(Op::CompositeConstruct, ty, words),
            };
            module.statement(Op::Store, &[&[pointer, unit], &operands[..]].concat());
            unit
        });
    }

    /// `values` are the operation's, of type `ty`.
    pub fn atomic(
        &mut self,
        module: &mut Module,
        slot: u32,
        op: AtomicOp,
        ty: Ty,
        index: Unit,
        values: &[Word],
    ) -> Word {
        let cast =
            |module: &mut Module, to, word| if ty == Ty::U32 { word } else { module.compute(Op::Bitcast, to, &[word]) };
        let values: Vec<_> = values.iter().map(|&value| cast(module, Ty::U32, value)).collect();
        let word = module.ty(Ty::U32);
        let scope = if module.has_vulkan_memory() { Scope::QueueFamily } else { Scope::Device };
        let old = self.reach(module, Access { slot, bytes: 4 }, index, Some(word), &|module, pointer| {
            module.atomic(op, Ty::U32, ty.is_signed(), scope, pointer, &values)
        });
        cast(module, ty, old)
    }

    /// The values, besides an index, that an access to these slots is made from.
    pub fn bases(&mut self, slots: &BTreeSet<u32>) -> Vec<(&mut Word, Ty)> {
        match &mut self.route {
            Route::Descriptors(descriptors) => descriptors.bases(slots),
            Route::Pointers(pointers) => pointers.bases(slots),
        }
    }

    /// Decorates what was declared, now that all of it is known.
    pub fn finish(self, module: &mut Module) {
        let coherent = self.shared && !module.has_vulkan_memory();
        match self.route {
            Route::Descriptors(descriptors) => descriptors.finish(module, coherent),
            Route::Pointers(pointers) => pointers.finish(module, coherent),
        }
    }

    fn memory_operands(&self, module: &Module, access: Access) -> Vec<Word> {
        let flags = module.access(self.shared);
        match self.route {
            Route::Descriptors(_) => flags.to_vec(),
            Route::Pointers(_) => vec![flags.first().unwrap_or(&0) | MemoryAccess::ALIGNED.bits(), access.bytes],
        }
    }

    /// Runs `action` on the pointer to a unit, and gives its result if that has a type.
    fn reach(
        &mut self,
        module: &mut Module,
        access: Access,
        index: Unit,
        result: Option<Word>,
        action: &dyn Fn(&mut Module, Word) -> Word,
    ) -> Word {
        match &mut self.route {
            Route::Descriptors(descriptors) => descriptors.reach(module, access, index.0, result, action),
            Route::Pointers(pointers) => {
                let pointer = pointers.unit(module, access, index);
                action(module, pointer)
            }
        }
    }
}

/// An address as a pointer to this type.
pub(super) fn to_pointer(module: &mut Module, pointee: Word, address: Word) -> Word {
    module.extension("SPV_KHR_physical_storage_buffer");
    module.require(Capability::PhysicalStorageBufferAddresses);
    let pointer = module.pointer(StorageClass::PhysicalStorageBuffer, pointee);
    module.value(Op::ConvertUToPtr, pointer, &[address])
}

/// The unit at a device address, as a word.
pub(super) fn load_at(module: &mut Module, bytes: u32, address: Word) -> Word {
    let unit = unit_type(module, bytes);
    let pointer = to_pointer(module, unit, address);
    let loaded = module.value(Op::Load, unit, &[pointer, MemoryAccess::ALIGNED.bits(), bytes]);
    if bytes == 4 { loaded } else { module.compute(Op::UConvert, Ty::U32, &[loaded]) }
}

pub(super) fn unit_type(module: &mut Module, bytes: u32) -> Word {
    match bytes {
        1 => {
            module.extension("SPV_KHR_8bit_storage");
            module.require(Capability::StorageBuffer8BitAccess);
        }
        2 => module.require(Capability::StorageBuffer16BitAccess),
        8 if module.has_wide_units => return module.ty(Ty::U64),
        _ => return module.vector(Ty::U32, bytes / 4),
    }
    module.type_of(Op::TypeInt, &[8 * bytes, 0])
}
