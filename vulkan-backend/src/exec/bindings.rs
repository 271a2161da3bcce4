//! How the slots of one dispatch reach their memory, within the device's limits.
//!
//! Each slot has a binding of its own if there are enough, or several if it is longer than one may be. If there are
//! too few, slots in one block share a binding. If there are still too few, the cheapest are staged: copied next to
//! each other in scratch memory, and back if they are written. So is a slot that starts off the kernels' alignment.
//! Pointers have no limit but that last one.

use vulkhlo_core::{Error, Result};

use super::hazards::Access;
use crate::device::Region;
use vulkhlo_compiler::shader::SlotUse;
use vulkhlo_compiler::shader::spirv::{Layout, Place, Split};
use vulkhlo_compiler::target::{Caps, Target};

/// What kernels assume the start and the end of a slot to be multiples of.
pub(super) const UNIT: usize = Layout::OFFSET_UNIT as usize;

/// The memory of one slot.
#[derive(Clone, Copy, Debug)]
pub(super) struct Operand {
    pub slot: SlotUse,
    pub view: Region,
    /// What to bind: the view, or more if that lets the iterations of a loop share a descriptor set.
    pub extent: Region,
    /// Whether the view starts elsewhere at other sizes, which must not call for another pipeline.
    pub moves: bool,
}

/// The outcome.
#[derive(Debug)]
pub(super) struct Bindings {
    pub layout: Layout,
    /// One for each binding.
    pub regions: Vec<Region>,
    /// What the [`Layout`] asks for besides the kernel's sizes.
    pub words: Vec<u32>,
    /// What the dispatch touches, as the validation layers see it: all of each binding.
    pub accesses: Vec<Access>,
    pub staged: Vec<Staged>,
}

/// A view, and the copy of it that the kernel works on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Staged {
    pub view: Region,
    pub copy: Region,
    pub written: bool,
}

/// A range that is bound for some slots.
struct Window {
    region: Region,
    slots: Vec<usize>,
}

/// `scratch` gives memory of a size, aligned for a binding.
pub(super) fn bind(
    mut operands: Vec<Operand>,
    target: &Target,
    scratch: impl FnOnce(usize) -> Result<Region>,
) -> Result<Bindings> {
    let limits = Limits::of(target);
    let bound = (0..operands.len()).filter(|&slot| operands[slot].slot.bound);
    let (aligned, mut to_stage): (Vec<_>, Vec<_>) =
        bound.partition(|&slot| operands[slot].view.start.is_multiple_of(UNIT));
    let window = |slot: usize| Window { region: limits.widen(operands[slot].extent), slots: vec![slot] };
    let mut windows: Vec<_> = aligned.into_iter().map(window).collect();

    let fits = |windows: &[Window], to_stage: &[usize]| {
        let scratch_bytes = to_stage.iter().map(|&slot| padded(operands[slot].view.bytes)).sum();
        let sizes = windows.iter().map(|window| window.region.bytes).chain([scratch_bytes]);
        sizes.map(|bytes| limits.bindings_for(bytes)).sum::<usize>() <= limits.bindings
    };
    if !fits(&windows, &to_stage) {
        windows = limits.merge(windows);
    }
    while !fits(&windows, &to_stage) {
        let cost = |&slot: &usize| operands[slot].view.bytes << u8::from(operands[slot].slot.written);
        let cheapest = (0..windows.len()).min_by_key(|&index| windows[index].slots.iter().map(cost).sum::<usize>());
        to_stage.extend(windows.remove(cheapest.ok_or_else(|| too_large(&operands, target))?).slots);
    }

    let mut staged = Vec::new();
    if !to_stage.is_empty() {
        let region = stage(&mut operands, &to_stage, &mut staged, scratch)?;
        windows.push(Window { region, slots: to_stage });
    }
    Ok(assign(&operands, windows, staged, &limits))
}

/// [`bind`] by pointers, for regions as [`table::region`](super::table::region) gives them.
pub(super) fn point(
    mut operands: Vec<Operand>,
    target: &Target,
    scratch: impl FnOnce(usize) -> Result<Region>,
) -> Result<Bindings> {
    let is_unaligned = |&slot: &usize| operands[slot].slot.bound && !operands[slot].view.start.is_multiple_of(UNIT);
    let (to_stage, mut staged) = (Vec::from_iter((0..operands.len()).filter(is_unaligned)), Vec::new());
    if !to_stage.is_empty() {
        stage(&mut operands, &to_stage, &mut staged, scratch)?;
    }
    let (mut words, mut accesses) = (Vec::new(), Vec::new());
    for &Operand { slot, view, .. } in &operands {
        let offset = u32::try_from(view.start / UNIT)
            .map_err(|_| Error::exhausted("a tensor starts over 64 GiB into its arena").help("use smaller tensors"))?;
        words.extend([view.block as u32, offset]);
        let region = view.spanning(view.start, view.end().next_multiple_of(UNIT));
        accesses.push(Access { region, written: slot.written });
    }
    let layout = Layout::pointers(operands.iter().map(|operand| operand.view.bytes as u64), target);
    Ok(Bindings { layout, regions: Vec::new(), words, accesses, staged })
}

/// Points the slots at copies, and returns the region of them all.
fn stage(
    operands: &mut [Operand],
    slots: &[usize],
    staged: &mut Vec<Staged>,
    scratch: impl FnOnce(usize) -> Result<Region>,
) -> Result<Region> {
    // Copying back would undo the writes through another view of the same bytes.
    let writes = |slot: &usize| operands[*slot].slot.written;
    for (one, other) in slots
        .iter()
        .copied()
        .filter(writes)
        .flat_map(|one| (0..operands.len()).filter(writes).map(move |other| (one, other)))
    {
        let (a, b) = (operands[one].view, operands[other].view);
        if a.overlaps(&b) && !(a == b && slots.contains(&other)) {
            return Err(Error::internal("a kernel writes overlapping views that must be staged"));
        }
    }

    let region = scratch(slots.iter().map(|&slot| padded(operands[slot].view.bytes)).sum())?;
    let mut free = region.start;
    for &slot in slots {
        let operand = &mut operands[slot];
        let index = staged.iter().position(|staged| staged.view == operand.view).unwrap_or_else(|| {
            staged.push(Staged {
                view: operand.view,
                copy: region.spanning(free, free + operand.view.bytes),
                written: false,
            });
            free += padded(operand.view.bytes);
            staged.len() - 1
        });
        staged[index].written |= operand.slot.written;
        operand.view = staged[index].copy;
    }
    Ok(region)
}

/// Numbers the bindings in the order of the slots, so that the layout does not depend on addresses.
fn assign(operands: &[Operand], mut windows: Vec<Window>, staged: Vec<Staged>, limits: &Limits) -> Bindings {
    windows.sort_by_key(|window| window.slots.iter().min().copied());
    let mut places = vec![Place { binding: 0, offset: false, split: None }; operands.len()];
    let mut offsets = vec![None; operands.len()];
    let (mut regions, mut accesses) = (Vec::new(), Vec::new());
    for Window { region, slots } in windows {
        let (binding, count) = (regions.len() as u32, limits.bindings_for(region.bytes));
        let split = (count > 1).then(|| Split { bindings: count as u32, log2_bytes: limits.piece_bytes.ilog2() });
        for &slot in &slots {
            let distance = operands[slot].view.start - region.start;
            let offset = distance > 0 || slots.len() > 1 || operands[slot].moves;
            places[slot] = Place { binding, offset, split };
            offsets[slot] = offset.then_some((distance / UNIT) as u32);
        }
        let step = if count > 1 { limits.piece_bytes } else { region.bytes };
        let piece = |start: usize| region.spanning(start, region.end().min(start + step));
        regions.extend((region.start..region.end()).step_by(step).map(piece));
        accesses.push(Access { region, written: slots.iter().any(|&slot| operands[slot].slot.written) });
    }

    let mut words: Vec<_> = offsets.into_iter().flatten().collect();
    for Operand { view, .. } in operands.iter().filter(|operand| operand.slot.addressed) {
        let address = view.address();
        words.extend([address as u32, (address >> 32) as u32]);
        accesses.push(Access::read(*view));
    }
    Bindings { layout: Layout::Descriptors(places), regions, words, accesses, staged }
}

struct Limits {
    bindings: usize,
    alignment: usize,
    binding_bytes: usize,
    /// The size of each binding of a split window.
    piece_bytes: usize,
}

impl Limits {
    fn of(target: &Target) -> Self {
        let binding_bytes = target.caps.max_binding_bytes as usize;
        Self {
            bindings: target.caps.max_buffers as usize,
            alignment: UNIT.max(target.caps.offset_alignment as usize),
            binding_bytes,
            piece_bytes: 1 << binding_bytes.ilog2(),
        }
    }

    /// The least range around a region that can be bound. Allocations are aligned and padded more than this.
    fn widen(&self, region: Region) -> Region {
        let start = region.start - region.start % self.alignment;
        region.spanning(start, start + padded(region.end() - start))
    }

    fn bindings_for(&self, bytes: usize) -> usize {
        if bytes <= self.binding_bytes { usize::from(bytes > 0) } else { bytes.div_ceil(self.piece_bytes) }
    }

    /// Joins neighbours in a block wherever that saves a binding.
    fn merge(&self, mut windows: Vec<Window>) -> Vec<Window> {
        windows.sort_by_key(|window| (window.region.block, window.region.start));
        windows.dedup_by(|next, window| {
            let hull = window.region.hull(&next.region);
            let apart = self.bindings_for(window.region.bytes) + self.bindings_for(next.region.bytes);
            let joins = window.region.block == next.region.block && self.bindings_for(hull.bytes) < apart;
            if joins {
                window.region = hull;
                window.slots.append(&mut next.slots);
            }
            joins
        });
        windows
    }
}

/// A binding may not be empty.
fn padded(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(UNIT)
}

fn too_large(operands: &[Operand], target: &Target) -> Error {
    let bytes: usize = operands.iter().map(|operand| operand.view.bytes).sum();
    let Target { name, caps: Caps { max_buffers, max_binding_bytes, .. }, .. } = target;
    Error::exhausted(format!("a kernel uses {bytes} bytes, but {name} binds {max_buffers} times {max_binding_bytes}"))
        .help("use smaller tensors, or choose a larger device")
}
