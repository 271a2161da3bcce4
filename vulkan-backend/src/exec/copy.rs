//! Copies as dispatches. Vulkan's own command names buffers, and so would tie a recording to where they are.

use vulkhlo_compiler::shader::{Builder, Kernel};
use vulkhlo_compiler::target::Target;
use vulkhlo_core::ir::Element;
use vulkhlo_core::{Dim, Result};

use super::bindings::UNIT;
use crate::device::Region;

/// Every device allows this size, and enough such workgroups for a piece.
const WORKGROUP: u32 = 128;
const MAX_INVOCATIONS: usize = 1 << 22;

/// The first invocations copy [`UNIT`] bytes each, and the others one.
pub(super) fn kernel(target: &Target) -> Result<Kernel> {
    let k = Builder::new(target, WORKGROUP);
    let [vectors, count, from_skip, to_skip] = ["vectors", "count", "from", "to"].map(|it| k.push(&Dim::symbol(it)));
    let ([from, to], own) = ([Element::U8; 2].map(|it| k.slot(it)), k.workgroup_id(0) * WORKGROUP + k.local_id());
    k.branch(
        own.lt(vectors),
        || k.store_vector_bits(to, own, &k.load_vector_bits(from, own, UNIT)),
        || k.when(own.lt(count), || k.store_bits(to, own + to_skip, k.load_bits(from, own + from_skip))),
    );
    Ok(k.finish()?.0)
}

/// One dispatch of the [`kernel`].
pub(super) struct Piece {
    /// The source and the destination, each from the aligned place before it.
    pub slots: [Region; 2],
    pub sizes: [u32; 4],
    pub groups: u32,
}

/// The dispatches that copy between two regions of one size.
pub(super) fn pieces(from: Region, to: Region) -> impl Iterator<Item = Piece> {
    let is_aligned = from.start.is_multiple_of(UNIT) && to.start.is_multiple_of(UNIT);
    let most = MAX_INVOCATIONS * if is_aligned { UNIT } else { 1 };
    (0..from.bytes).step_by(most).map(move |done| {
        let bytes = most.min(from.bytes - done);
        let vectors = if is_aligned { bytes / UNIT } else { 0 };
        let count = vectors + (bytes - vectors * UNIT);
        let [from_skip, to_skip] = [from, to].map(|region| region.start % UNIT + vectors * (UNIT - 1));
        Piece {
            slots: [from, to].map(|it| it.spanning(it.start / UNIT * UNIT + done, it.start + done + bytes)),
            sizes: [vectors, count, from_skip, to_skip].map(|size| size as u32),
            groups: (count as u32).div_ceil(WORKGROUP),
        }
    })
}
