//! Uniform loads through device addresses, which lavapipe compiles to plain loads with no bounds check.

use super::ir::Code;
use super::narrow::from_bits;
use super::{Builder, Slot, Ty, Val};

impl Builder {
    /// Whether [`load_lanes`](Self::load_lanes) can be used: the device has addressed loads, and a workgroup is
    /// one subgroup.
    pub fn loads_lanes(&self) -> bool {
        self.target().quirks.addressed_loads && self.target().caps.subgroup_size == Some(self.workgroup_size())
    }

    /// Compares the lanes at the start of the kernel. Lavapipe takes a comparison that is made in one loop and used in
    /// the next for a variable, and then loads each lane apart.
    pub(super) fn compare_lanes(&self) {
        if self.loads_lanes() {
            (1..self.workgroup_size()).for_each(|lane| _ = self.subgroup_lane().equals(lane));
        }
    }

    /// The element at `base + offset`. `base` is the same in the whole workgroup, and is read as signed.
    pub fn load_uniform<'k>(&'k self, slot: Slot, base: Val<'k>, offset: i32) -> Val<'k> {
        from_bits(self, slot.element(), self.load_uniform_bits(slot, base, offset))
    }

    /// For each lane, the element at `base + offset + lane`; `base` is as for [`load_uniform`](Self::load_uniform).
    pub fn load_lanes<'k>(&'k self, slot: Slot, base: Val<'k>, offset: i32) -> Val<'k> {
        from_bits(self, slot.element(), self.load_lanes_bits(slot, base, offset))
    }

    /// For each lane, the element at `base + lane * stride`, or at `last` if that is less. Lane by lane is faster than
    /// the driver's gather.
    pub fn load_strided<'k>(&'k self, slot: Slot, base: Val<'k>, stride: i32, last: Option<Val<'k>>) -> Val<'k> {
        let of_lane = |lane: u32| match (lane as i32 * stride, last) {
            (offset, None) => self.load_uniform_bits(slot, base, offset),
            (offset, Some(last)) => self.load_uniform_bits(slot, (base + offset as u32).min(last), 0),
        };
        from_bits(self, slot.element(), self.spread(of_lane))
    }

    /// For each lane, the element at its own offset, or at `last` if that is less.
    pub fn load_scattered<'k>(&'k self, slot: Slot, offset: Val<'k>, last: Val<'k>) -> Val<'k> {
        // A lane that is not active may hand over any offset.
        let of_lane = |lane: u32| self.load_uniform_bits(slot, self.shuffle(offset, lane).min(last), 0);
        from_bits(self, slot.element(), self.spread(of_lane))
    }

    /// For each lane, the element at `base` plus its own offset. If `base` starts a word, lanes share the words.
    pub fn load_pattern<'k>(&'k self, slot: Slot, base: Val<'k>, offsets: &[i32], starts_a_word: bool) -> Val<'k> {
        let bits = slot.element().bits();
        if bits >= 32 || !starts_a_word {
            let of_lane = |lane: u32| self.load_uniform_bits(slot, base, offsets[lane as usize]);
            return from_bits(self, slot.element(), self.spread(of_lane));
        }
        let bit = |lane: u32| i64::from(offsets[lane as usize]) * i64::from(bits);
        let words = self.spread(|lane| self.load_at(slot, base, bit(lane) / 32 * 4, 4));
        let shifts = self.spread(|lane| self.u32((bit(lane) % 32) as u32));
        from_bits(self, slot.element(), (words >> shifts) & ((1 << bits) - 1))
    }

    /// [`load_lanes`](Self::load_lanes) where `base` is known to start a word. Narrow elements are then loaded as a
    /// vector of words, which the next vectors share, and spread over the lanes.
    pub fn load_aligned_lanes<'k>(&'k self, slot: Slot, base: Val<'k>, offset: i32) -> Val<'k> {
        let (width, bits) = (self.workgroup_size(), slot.element().bits());
        if bits == 8 && offset % width as i32 != 0 {
            return self.load_bytes(slot, base, offset, self.u32(0));
        } else if bits >= 32 || offset % width as i32 != 0 {
            return self.load_lanes(slot, base, offset);
        }
        let skipped = offset.rem_euclid((width * 32 / bits) as i32);
        let first = i64::from(offset - skipped) * i64::from(slot.bytes());
        let words = self.spread(|lane| self.load_at(slot, base, first + 4 * i64::from(lane), 4));
        let bit = (self.subgroup_lane() + skipped as u32) * bits;
        from_bits(self, slot.element(), (self.shuffle(words, bit / 32) >> (bit % 32)) & ((1 << bits) - 1))
    }

    /// [`load_lanes`](Self::load_lanes) where `base` may be anywhere.
    pub fn load_unaligned_lanes<'k>(&'k self, slot: Slot, base: Val<'k>, offset: i32) -> Val<'k> {
        match slot.bytes() {
            1 => self.load_bytes(slot, base & !3, offset, base & 3),
            _ => self.load_lanes(slot, base, offset),
        }
    }

    /// For each lane, the byte at `base + offset + shift + lane`, where `base` starts a word and `shift` is within it.
    /// They come from a vector of words that starts at a multiple of half its size.
    fn load_bytes<'k>(&'k self, slot: Slot, base: Val<'k>, offset: i32, shift: Val<'k>) -> Val<'k> {
        let half = 2 * self.workgroup_size() as i32;
        let first = offset - offset.rem_euclid(half);
        let base = base + self.opaque_zero() * first.rem_euclid(2 * half) as u32;
        let words = self.spread(|lane| self.load_at(slot, base, i64::from(first) + 4 * i64::from(lane), 4));
        let byte = self.subgroup_lane() + (offset - first) as u32 + shift;
        from_bits(self, slot.element(), (self.shuffle(words, byte / 4) >> (byte % 4 * 8)) & 0xff)
    }

    /// [`load_uniform`](Self::load_uniform) of storage bits.
    pub fn load_uniform_bits<'k>(&'k self, slot: Slot, base: Val<'k>, offset: i32) -> Val<'k> {
        let load = |skipped| {
            self.load_at(slot, base, i64::from(offset) * i64::from(slot.bytes()) + skipped, slot.bytes().min(4))
        };
        if slot.bytes() == 8 { Val::from_words(Ty::U64, load(0), load(4)) } else { load(0) }
    }

    /// [`load_lanes`](Self::load_lanes) of storage bits.
    pub fn load_lanes_bits<'k>(&'k self, slot: Slot, base: Val<'k>, offset: i32) -> Val<'k> {
        // Vectors that overlap, as a window's do, must not share the loads of lanes: the driver would piece them together.
        let base = base + self.opaque_zero() * offset.rem_euclid(self.workgroup_size() as i32) as u32;
        self.spread(|lane| self.load_uniform_bits(slot, base, offset + lane as i32))
    }

    /// Stores two values of 32 bits from each lane: all the first, then all the second, from element `2 * pair` on. It
    /// takes one scatter of 64 bits in place of two. Every lane must be active.
    pub fn store_lanes<'k>(&'k self, slot: Slot, pair: Val<'k>, [first, second]: [Val<'k>; 2]) {
        let (lane, width) = (self.subgroup_lane(), self.workgroup_size());
        let element = |within: u32| {
            let from = (lane * 2 + within) % width;
            lane.lt(width / 2).select(self.shuffle(first, from), self.shuffle(second, from))
        };
        self.store_vector(slot, pair + lane, &[element(0), element(1)]);
    }

    /// A zero that the driver cannot know: no grid has a third axis.
    pub fn opaque_zero(&self) -> Val<'_> {
        self.workgroup_id(2)
    }

    /// Up to four bytes that lie `distance` bytes after the element `base`.
    fn load_at<'k>(&'k self, slot: Slot, base: Val<'k>, distance: i64, bytes: u32) -> Val<'k> {
        assert!(self.target().quirks.addressed_loads, "the device has no addressed loads");
        let address = self.intern(Code::Address(slot.number() as u32), Ty::U64, &[]);
        let start = address + self.index(base).bitcast(Ty::I32).cast(Ty::U64) * slot.bytes();
        self.intern(Code::LoadAt(slot.units_of(bytes)), Ty::U32, &[start + self.constant(Ty::U64, distance as u64)])
    }

    /// Gives each lane its own value. The driver turns such a chain of selects over neighbours into one vector load.
    fn spread<'k>(&'k self, of_lane: impl Fn(u32) -> Val<'k>) -> Val<'k> {
        assert!(self.loads_lanes(), "a workgroup is not one subgroup");
        let merge = |earlier, lane| self.subgroup_lane().equals(lane).select(of_lane(lane), earlier);
        (1..self.workgroup_size()).fold(of_lane(0), merge)
    }
}
