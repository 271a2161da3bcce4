//! How an axis is cut into vectors, one element for each invocation of a workgroup.

use vulkhlo_core::Dim;

use super::index::Index;
use super::launch::Launch;
use super::values::Reach;
use crate::kernel::Val;
use crate::profile::DeviceProfile;

/// A workgroup on a GPU, where a kernel has no reason for another size. Every device allows it.
const GPU_WORKGROUP: u32 = 128;

/// The usual size of a workgroup: on a CPU, one SIMD register.
pub fn workgroup_size(profile: &DeviceProfile) -> u32 {
    if profile.is_cpu { profile.subgroup_size.unwrap_or(8) } else { GPU_WORKGROUP }
}

/// One position along an axis for each invocation.
#[derive(Clone)]
pub struct Lanes<'k> {
    pub index: Index,
    /// Whether the position is one of its own, and not past the end.
    pub valid: Val<'k>,
    pub reach: Reach,
}

impl<'k> Lanes<'k> {
    /// The same position for all.
    pub fn uniform(launch: &Launch<'k>, index: Index) -> Self {
        Self { index, valid: launch.k.bool(true), reach: Reach::Inside }
    }
}

/// An axis that is walked in steps of several vectors.
#[derive(Clone)]
pub struct Walk {
    pub extent: Dim,
    /// The elements in a vector.
    pub width: u32,
    /// The vectors in a step.
    pub unroll: u32,
}

impl Walk {
    /// Steps of at most `most` vectors, and of fewer where that leaves no remainder.
    pub fn new(extent: &Dim, width: u32, most: u32) -> Self {
        let unroll = extent.ceil_div(width).as_constant().map_or(most, |vectors| even_step(vectors, most));
        Self { extent: extent.clone(), width, unroll }
    }

    pub fn vectors(&self) -> Dim {
        self.extent.ceil_div(self.width)
    }

    pub fn steps(&self) -> Dim {
        self.extent.ceil_div(self.width * self.unroll)
    }

    /// The vectors of one step. Those past the end repeat the last, so that their loads are harmless.
    pub fn step<'k>(&self, launch: &Launch<'k>, step: &Index) -> Vec<Lanes<'k>> {
        let (k, indices, vectors) = (launch.k, &launch.indices, self.vectors());
        let is_whole = self.extent.exact_div(&self.width.into()).is_some();
        let lane = if self.width == 1 { Index::default() } else { indices.lane() };
        let lanes = |offset: u32| {
            let mut vector = (step * self.unroll).plus(offset);
            let wanted = &vector * self.width + &lane;
            if indices.is_below(&wanted, &self.extent) {
                return Lanes::uniform(launch, wanted);
            }
            if offset > 0 && !indices.is_below(&vector, &vectors) {
                vector = indices.uniform(indices.value(&vector).min(k.dim(&(&vectors - 1))), vectors.clone());
            }
            let index = indices.bounded(&vector * self.width + &lane, &self.extent);
            let reach = if is_whole { Reach::Inside } else { Reach::Tail };
            Lanes { index, valid: indices.value(&wanted).lt(k.dim(&self.extent)), reach }
        };
        (0..self.unroll).map(lanes).collect()
    }

    /// Runs `body` on every step.
    pub fn each<'k>(&self, launch: &Launch<'k>, body: impl FnOnce(Vec<Lanes<'k>>)) {
        for_each(launch, &self.steps(), |step| body(self.step(launch, &step)));
    }
}

/// A loop from 0 to `count`, the same for the whole workgroup.
pub fn for_each<'k>(launch: &Launch<'k>, count: &Dim, body: impl FnOnce(Index)) {
    match count.as_constant() {
        Some(0) => {}
        Some(1) => body(Index::default()),
        _ => launch.k.for_range(0, launch.k.dim(count), 1, |it| body(launch.indices.uniform(it, count.clone()))),
    }
}

/// The step, up to `most`, that covers `count` with the least cost, where a step costs one more than its size.
pub fn even_step(count: i64, most: u32) -> u32 {
    let cost = |step: &u32| {
        (count.unsigned_abs().div_ceil(u64::from(*step)) * u64::from(2 * step + 1), count % i64::from(*step))
    };
    (1..=most.max(1)).rev().min_by_key(cost).unwrap_or(1)
}
