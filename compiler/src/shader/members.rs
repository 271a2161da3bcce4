//! One body for many sets of tensors, of which each workgroup picks one. It needs a target that takes pointers.

use vulkhlo_core::ir::Dim;

use super::ir::{Code, Inst, SlotUse};
use super::{Builder, Slot, Ty, Val};

impl Builder {
    /// The slots of the member `number`, which is the same in the whole workgroup, for the rest of this branch.
    ///
    /// The members have slots of the same types. These were made one after another, and nothing else uses them.
    pub fn member_slots<'a, 'k>(&'k self, members: &'a [Vec<Slot>], number: Val<'k>) -> &'a [Slot] {
        let (first, count) = (members[0].first().map_or(0, |slot| slot.number()), members[0].len());
        let is_in_order = members.iter().flatten().zip(first..).all(|(slot, place)| slot.number() == place);
        assert!(is_in_order && members.iter().all(|slots| slots.len() == count), "the members' slots are not alike");
        let code = Code::Member { first: first as u32, count: count as u32, members: members.len() as u32 };
        self.effect(code, Ty::Bool, &[self.index(number)]);
        &members[0]
    }

    /// `sizes[number]`, as a `U32`.
    pub fn member_size<'k>(&'k self, sizes: &[Dim], number: Val<'k>) -> Val<'k> {
        let first = self.state.borrow().listed_sizes.len() as u32;
        self.state.borrow_mut().listed_sizes.extend_from_slice(sizes);
        self.intern(Code::SizeAt(first), Ty::U32, &[self.index(number)])
    }
}

/// Gives every member's slots the uses of the first's, and numbers the listed sizes after the `pushed` others.
pub(super) fn finish(insts: &mut [Inst], slots: &mut [SlotUse], pushed: u32) {
    for inst in insts {
        match &mut inst.code {
            Code::SizeAt(position) => *position += pushed,
            &mut Code::Member { first, count, members } => {
                let all = &mut slots[first as usize..][..(count * members) as usize];
                (count as usize..all.len()).for_each(|slot| all[slot] = all[slot - count as usize]);
            }
            _ => {}
        }
    }
}
