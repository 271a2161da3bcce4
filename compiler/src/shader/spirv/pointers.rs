//! Slots as device addresses from a table, as [`Layout::Pointers`] describes.
//!
//! An access is at a 64-bit base that is the same in the whole workgroup, plus a 32-bit offset unless the slot is long.
//! GPUs have instructions of that form.

use std::collections::{BTreeMap, BTreeSet};

use spirv::{Decoration, MemoryAccess, Op, StorageClass, Word};

use super::Layout;
use super::buffers::{Unit, to_pointer, unit_type};
use super::module::Module;
use crate::shader::Ty;
use crate::shader::ir::{Access, Code, Kernel};

enum Arguments {
    Pushed(Vec<Word>),
    /// Their address.
    InMemory(Word),
}

pub(super) struct Pointers<'a> {
    kernel: &'a Kernel,
    long: &'a [bool],
    /// The table's address.
    table: Word,
    arguments: Arguments,
    /// The slots whose addresses are still to be looked up, each with the instruction before which, last first.
    pending: Vec<(usize, u32)>,
    addresses: Vec<Word>,
    /// For each slot that stands for another member's, how many bytes later that one's arguments are.
    shifts: Vec<Option<Word>>,
    /// A `U32` zero that differs by lane as far as the driver knows, if each address needs one.
    pub divergent_zero: Option<Word>,
    /// The block around a unit of so many bytes, and whether it may be written.
    blocks: BTreeMap<(u32, bool), Word>,
}

impl<'a> Pointers<'a> {
    /// `pushed` holds the value of each push constant.
    pub fn new(
        module: &mut Module,
        kernel: &'a Kernel,
        long: &'a [bool],
        pushed: &[Word],
        has_arguments: bool,
    ) -> Self {
        let table = module.join(Ty::U64, &pushed[..2]);
        let arguments = match has_arguments {
            true => Arguments::Pushed(pushed[2..].to_vec()),
            false => Arguments::InMemory(advance(module, table, (pushed[2], Ty::U32), 1)),
        };
        let (addresses, shifts) = (vec![0; long.len()], vec![None; long.len()]);
        let (pending, blocks) = (lookups(kernel), BTreeMap::new());
        Self { kernel, long, table, arguments, pending, addresses, shifts, divergent_zero: None, blocks }
    }

    /// The size at this position, or `number` after it.
    pub fn size(&mut self, module: &mut Module, position: u32, number: Option<Word>) -> Word {
        let shift = number.map(|number| scale(module, (number, Ty::U32), 4));
        self.argument(module, 2 * self.long.len() as u32 + position, shift)
    }

    /// See [`Code::Member`].
    pub fn pick_member(&mut self, module: &mut Module, first: u32, count: u32, number: Word) {
        self.shifts[first as usize..][..count as usize].fill(Some(scale(module, (number, Ty::U32), 8 * count)));
    }

    /// Looks up the addresses that are due before the instruction at this position.
    pub fn prepare(&mut self, module: &mut Module, position: usize) {
        while let Some((_, slot)) = self.pending.pop_if(|(due, _)| *due == position) {
            self.addresses[slot as usize] = self.address(module, slot);
        }
    }

    pub fn address(&mut self, module: &mut Module, slot: u32) -> Word {
        let [entry, offset] = [0, 1].map(|word| self.argument(module, 2 * slot + word, self.shifts[slot as usize]));
        let entry = advance(module, self.table, (entry, Ty::U32), 8);
        let base = self.read(module, entry, 8);
        let base = module.compute(Op::Bitcast, Ty::U64, &[base]);
        let offset = module.compute(Op::UConvert, Ty::U64, &[offset]);
        advance(module, base, (offset, Ty::U64), Layout::OFFSET_UNIT as u32)
    }

    pub fn bases(&mut self, slots: &BTreeSet<u32>) -> Vec<(&mut Word, Ty)> {
        let addresses = (0..).zip(&mut self.addresses).filter(|(slot, _)| slots.contains(slot));
        let zero = self.divergent_zero.iter_mut().filter(|_| !slots.is_empty()).map(|zero| (zero, Ty::U32));
        addresses.map(|(_, address)| (address, Ty::U64)).chain(zero).collect()
    }

    /// The pointer to a unit of a slot.
    pub fn unit(&mut self, module: &mut Module, Access { slot, bytes }: Access, mut index: Unit) -> Word {
        if self.long[slot as usize] && index.1 == Ty::U32 {
            index = (module.compute(Op::UConvert, Ty::U64, &[index.0]), Ty::U64);
        }
        let address = advance(module, self.addresses[slot as usize], index, bytes);
        let address = self.divergent_zero.map_or(address, |zero| advance(module, address, (zero, Ty::U32), bytes));
        self.pointer(module, address, bytes, self.kernel.slots[slot as usize].written)
    }

    /// Decorates the blocks, now that all are known.
    pub fn finish(self, module: &mut Module, coherent: bool) {
        for ((_, written), block) in self.blocks {
            if !written {
                module.decorate_member(block, 0, Decoration::NonWritable, &[]);
            } else if coherent {
                module.decorate_member(block, 0, Decoration::Coherent, &[]);
            }
        }
    }

    /// A word of the arguments, or the one `shift` bytes after it.
    fn argument(&mut self, module: &mut Module, word: u32, shift: Option<Word>) -> Word {
        let start = match &self.arguments {
            Arguments::Pushed(words) => return words[word as usize],
            Arguments::InMemory(start) => shift.map_or(*start, |shift| advance(module, *start, (shift, Ty::U32), 1)),
        };
        let distance = module.constant(Ty::U64, 4 * u64::from(word));
        let address = advance(module, start, (distance, Ty::U64), 1);
        self.read(module, address, 4)
    }

    fn read(&mut self, module: &mut Module, address: Word, bytes: u32) -> Word {
        let (ty, pointer) = (unit_type(module, bytes), self.pointer(module, address, bytes, false));
        module.value(Op::Load, ty, &[pointer, MemoryAccess::ALIGNED.bits(), bytes])
    }

    /// The unit is a block's member, since only that can say that it is never written, or is coherent.
    fn pointer(&mut self, module: &mut Module, address: Word, bytes: u32, written: bool) -> Word {
        let unit = unit_type(module, bytes);
        let block = *self.blocks.entry((bytes, written)).or_insert_with(|| module.block_type(&[unit]));
        let path = [to_pointer(module, block, address), module.u32(0)];
        module.element(StorageClass::PhysicalStorageBuffer, unit, &path)
    }
}

fn scale(module: &mut Module, (index, ty): Unit, bytes: u32) -> Word {
    let factor = module.constant(ty, bytes.into());
    if bytes == 1 { index } else { module.compute(Op::IMul, ty, &[index, factor]) }
}

/// The address so many units of `bytes` further on. The product has the index's type.
fn advance(module: &mut Module, address: Word, index: Unit, bytes: u32) -> Word {
    let offset = scale(module, index, bytes);
    let offset = if index.1 == Ty::U32 { module.compute(Op::UConvert, Ty::U64, &[offset]) } else { offset };
    module.compute(Op::IAdd, Ty::U64, &[address, offset])
}

/// The position before which each slot's address is looked up, last first. That is as late as comes before all its
/// uses, so that it takes no registers sooner, but never inside a loop or a function.
fn lookups(kernel: &Kernel) -> Vec<(usize, u32)> {
    /// A branch or loop around an instruction: where it starts, and where that arm does if it is a branch's.
    type Around = (usize, Option<usize>);
    let (mut open, mut paths) = (Vec::<Around>::new(), BTreeMap::<u32, (Vec<Around>, usize)>::new());
    for (position, inst) in kernel.insts.iter().enumerate() {
        match (inst.code, open.last_mut()) {
            (Code::If, _) => open.push((position, Some(position))),
            (Code::Loop | Code::Function(_), _) => open.push((position, None)),
            (Code::Else, Some(around)) => around.1 = Some(position),
            (Code::EndIf | Code::EndLoop | Code::Return, _) => drop(open.pop()),
            _ => {}
        }
        let Some(slot) = inst.code.indexed_slot() else { continue };
        // The way to the first use, and how many of its arms hold all uses.
        let (path, depth) =
            paths.entry(slot).or_insert_with(|| ([&open[..], &[(position, None)]].concat(), open.len()));
        *depth = path[..*depth].iter().zip(&open).take_while(|(own, other)| own == other && own.1.is_some()).count();
    }
    let mut lookups: Vec<_> = paths.into_iter().map(|(slot, (path, depth))| (path[depth].0, slot)).collect();
    lookups.sort_unstable_by(|a, b| b.cmp(a));
    lookups
}
