//! Loads and stores of buffers, in any element type.

use vulkhlo_core::ir::Element;

use super::builder::SlotState;
use super::ir::{Access, AtomicOp, Code};
use super::narrow::{from_bits, to_bits};
use super::{Builder, Operand, Ty, Val};

/// One of a kernel's buffers: a flat array of a real element type, aligned and padded to 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    number: u32,
    element: Element,
}

impl Slot {
    /// Its position among the kernel's slots.
    pub fn number(self) -> usize {
        self.number as usize
    }

    pub fn element(self) -> Element {
        self.element
    }

    pub(super) fn bytes(self) -> u32 {
        self.element.bytes() as u32
    }

    pub(super) fn units_of(self, bytes: u32) -> Access {
        Access { slot: self.number, bytes }
    }
}

/// The bytes of the widest load or store.
pub const VECTOR_BYTES: u32 = 16;

impl Builder {
    /// The kernel's next buffer.
    pub fn slot(&self, element: Element) -> Slot {
        assert!(!element.is_complex(), "a slot of {element}");
        let slots = &mut self.state.borrow_mut().slots;
        slots.push(SlotState { element, version: 0, starts_with_write: false });
        Slot { number: slots.len() as u32 - 1, element }
    }

    /// Says that the kernel writes the slot before it reads it, so that it counts as only written.
    pub fn starts_with_write(&self, slot: Slot) {
        self.state.borrow_mut().slots[slot.number()].starts_with_write = true;
    }

    /// Stops later loads from reusing earlier ones.
    pub(super) fn forget_loads(&self) {
        self.state.borrow_mut().slots.iter_mut().for_each(|slot| slot.version += 1);
    }

    fn write<'k>(&'k self, slot: Slot, code: Code, ty: Ty, args: &[Val<'k>]) -> Val<'k> {
        self.state.borrow_mut().slots[slot.number()].version += 1;
        self.effect(code, ty, args)
    }

    /// An element, in the type that it is computed in.
    pub fn load<'k>(&'k self, slot: Slot, index: impl Operand<'k>) -> Val<'k> {
        from_bits(self, slot.element, self.load_bits(slot, index))
    }

    /// Stores an element, rounded or wrapped to the slot's type.
    pub fn store<'k>(&'k self, slot: Slot, index: impl Operand<'k>, value: Val<'k>) {
        self.store_bits(slot, index, to_bits(self, slot.element, value));
    }

    /// Vector `index` of those of `count` elements. `count` is a power of two.
    pub fn load_vector<'k>(&'k self, slot: Slot, index: impl Operand<'k>, count: usize) -> Vec<Val<'k>> {
        self.load_vector_bits(slot, index, count).into_iter().map(|bits| from_bits(self, slot.element, bits)).collect()
    }

    /// Stores vector `index` of those of so many elements. Their count is a power of two.
    pub fn store_vector<'k>(&'k self, slot: Slot, index: impl Operand<'k>, values: &[Val<'k>]) {
        let bits: Vec<_> = values.iter().map(|&value| to_bits(self, slot.element, value)).collect();
        self.store_vector_bits(slot, index, &bits);
    }

    /// An element's storage bits: a `U64` for 64-bit types, or else a zero-extended `U32`.
    pub fn load_bits<'k>(&'k self, slot: Slot, index: impl Operand<'k>) -> Val<'k> {
        self.load_vector_bits(slot, index, 1)[0]
    }

    /// Stores bits as [`load_bits`](Self::load_bits) gives them.
    pub fn store_bits<'k>(&'k self, slot: Slot, index: impl Operand<'k>, bits: Val<'k>) {
        self.store_vector_bits(slot, index, &[bits]);
    }

    /// [`load_vector`](Self::load_vector) of storage bits.
    pub fn load_vector_bits<'k>(&'k self, slot: Slot, index: impl Operand<'k>, count: usize) -> Vec<Val<'k>> {
        assert!(count.is_power_of_two(), "a vector of {count}");
        let (index, bytes) = (self.position(index), slot.bytes() * count as u32);
        let unit = bytes.clamp(4, VECTOR_BYTES);
        let first = if bytes < unit { index / (unit / bytes) } else { index * (bytes / unit) };
        let mut words: Vec<_> =
            (0..bytes.div_ceil(unit)).flat_map(|step| self.load_unit(slot.units_of(unit), first + step)).collect();
        if bytes < 4 {
            words[0] = words[0] >> bit_position(index, bytes);
        }
        self.unpack(slot.element.bits(), &words)[..count].to_vec()
    }

    fn load_unit<'k>(&'k self, access: Access, index: Val<'k>) -> Vec<Val<'k>> {
        self.intern(Code::Load(access), Ty::of_words(access.bytes / 4), &[index]).components()
    }

    /// [`store_vector`](Self::store_vector) of storage bits.
    pub fn store_vector_bits<'k>(&'k self, slot: Slot, index: impl Operand<'k>, elements: &[Val<'k>]) {
        assert!(elements.len().is_power_of_two(), "a vector of {}", elements.len());
        let bits_ty = Ty::of(slot.element).unsigned();
        assert!(elements.iter().all(|bits| bits.ty == bits_ty), "the bits of {} are a {bits_ty:?}", slot.element);
        let (index, bytes) = (self.position(index), slot.bytes() * elements.len() as u32);
        let words = self.pack(slot.element.bits(), elements);
        if (bytes == 1 && !self.target().caps.storage8) || (bytes == 2 && !self.target().caps.storage16) {
            return self.store_within_word(slot, index, words[0], bytes);
        }
        let unit = bytes.min(VECTOR_BYTES);
        let first = index * (bytes / unit);
        for (words, step) in words.chunks(unit.div_ceil(4) as usize).zip(0u32..) {
            self.write(slot, Code::Store(slot.units_of(unit)), Ty::Bool, &[&[first + step], words].concat());
        }
    }

    /// Replaces some bytes of a word whose other bytes may be another invocation's.
    fn store_within_word<'k>(&'k self, slot: Slot, index: Val<'k>, bits: Val<'k>, bytes: u32) {
        let (word, position) = (index / (4 / bytes), bit_position(index, bytes));
        let mask = self.u32((1 << (8 * bytes)) - 1) << position;
        self.write(slot, Code::Atomic(slot.number, AtomicOp::And), Ty::U32, &[word, !mask]);
        self.write(slot, Code::Atomic(slot.number, AtomicOp::Or), Ty::U32, &[word, bits << position]);
    }

    /// Updates the 32-bit word at `word` with a `U32` or `I32`, whatever the slot's type, and gives its old value.
    pub fn atomic<'k>(&'k self, op: AtomicOp, slot: Slot, word: impl Operand<'k>, value: Val<'k>) -> Val<'k> {
        assert!(matches!(value.ty, Ty::U32 | Ty::I32) && op != AtomicOp::CompareExchange, "a bad atomic {op:?}");
        self.write(slot, Code::Atomic(slot.number, op), value.ty, &[self.index(word), value])
    }

    /// Replaces the word at `word` by `new` if it is `expected`, and gives its old value. All are `U32`.
    pub fn compare_exchange<'k>(&'k self, slot: Slot, word: Val<'k>, expected: Val<'k>, new: Val<'k>) -> Val<'k> {
        let args = [word, new, expected].map(|arg| self.index(arg));
        self.write(slot, Code::Atomic(slot.number, AtomicOp::CompareExchange), Ty::U32, &args)
    }
}

/// Where a vector of one or two bytes starts in its word.
fn bit_position(index: Val, bytes: u32) -> Val {
    index % (4 / bytes) * (8 * bytes)
}
