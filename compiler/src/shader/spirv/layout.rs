//! How a kernel's slots reach their memory.

use crate::shader::Kernel;
use crate::target::Target;

/// The way from a kernel's slots to their memory. Push constants are 32-bit words.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    /// The place of each slot. All bindings are storage buffers of set 0.
    ///
    /// The push constants are the kernel's sizes, one word for each place that has an offset, then the low and high
    /// word of each addressed slot's address. A slot that is not bound never touches its place's bindings.
    Descriptors(Vec<Place>),
    /// Each slot lies at an offset from one of the 64-bit addresses in a table.
    ///
    /// The *arguments* are two words for each slot, the number of its address and its offset in
    /// [`Layout::OFFSET_UNIT`]s, and then the kernel's sizes. The push constants are the low and high word of the
    /// table's own address, and then the arguments if [they are pushed](Layout::pushes_arguments). Otherwise one word
    /// follows: how many bytes after the table's start the arguments are, a multiple of 8.
    Pointers {
        /// For each slot, whether it is too long for offsets of 32 bits.
        long: Vec<bool>,
    },
}

/// Where one slot is. Any number of places may name the same bindings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// Its binding, or the first of them.
    pub binding: u32,
    /// Whether it starts at an offset into the binding, which is pushed in units of [`Layout::OFFSET_UNIT`].
    pub offset: bool,
    pub split: Option<Split>,
}

/// Consecutive bindings that act as one long one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Split {
    pub bindings: u32,
    /// Every binding but the last holds `1 << log2_bytes` bytes.
    pub log2_bytes: u32,
}

impl Layout {
    /// The bytes in one unit of a pushed offset. Every slot's memory is aligned and padded to this.
    pub const OFFSET_UNIT: u64 = 16;

    /// Pointers to slots of so many bytes each.
    pub fn pointers(bytes: impl IntoIterator<Item = u64>, target: &Target) -> Self {
        Self::Pointers { long: bytes.into_iter().map(|bytes| bytes > 1 << 32 || target.quirks.always_wide).collect() }
    }

    /// For slots of so many bytes: pointers if the target takes them, or else a binding each, or one for all if it has
    /// too few.
    pub fn usual(bytes: impl ExactSizeIterator<Item = u64>, target: &Target) -> Self {
        let slots = 0..bytes.len() as u32;
        if target.takes_pointers() {
            return Self::pointers(bytes, target);
        }
        let offset = slots.end > target.caps.max_buffers;
        Self::Descriptors(
            slots.map(|own| Place { binding: if offset { 0 } else { own }, offset, split: None }).collect(),
        )
    }

    /// How many bindings the descriptor set has.
    pub fn bindings(&self) -> u32 {
        let Self::Descriptors(places) = self else { return 0 };
        places.iter().map(|place| place.bindings().end).max().unwrap_or(0)
    }

    /// How many words a kernel's arguments have, where it takes pointers.
    pub fn argument_words(kernel: &Kernel) -> u32 {
        2 * kernel.slots().len() as u32 + kernel.sizes()
    }

    /// Whether those are push constants, or else in memory.
    pub fn pushes_arguments(kernel: &Kernel, target: &Target) -> bool {
        4 * (2 + Self::argument_words(kernel)) <= target.caps.push_constant_bytes && !kernel.has_members()
    }

    pub(super) fn push_words(&self, kernel: &Kernel, target: &Target) -> u32 {
        match self {
            Self::Descriptors(places) => {
                kernel.sizes() + places.iter().filter(|place| place.offset).count() as u32 + 2 * kernel.addresses()
            }
            Self::Pointers { .. } if Self::pushes_arguments(kernel, target) => 2 + Self::argument_words(kernel),
            Self::Pointers { .. } => 3,
        }
    }
}

impl Place {
    /// The bindings that it may touch.
    pub fn bindings(&self) -> std::ops::Range<u32> {
        self.binding..self.binding + self.split.map_or(1, |split| split.bindings)
    }
}
