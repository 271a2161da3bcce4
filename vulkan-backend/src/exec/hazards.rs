//! Which commands need a barrier before them.

use crate::device::Region;

/// Bytes that a command reads, or may write.
#[derive(Clone, Copy, Debug)]
pub(super) struct Access {
    pub region: Region,
    pub written: bool,
}

impl Access {
    pub fn read(region: Region) -> Self {
        Self { region, written: false }
    }

    pub fn write(region: Region) -> Self {
        Self { region, written: true }
    }
}

/// What the commands since the last barrier have touched.
#[derive(Debug, Default)]
pub(super) struct Hazards {
    touched: RangeSet,
    written: RangeSet,
}

impl Hazards {
    /// Notes the next command, and says whether a barrier must come before it.
    pub fn admit(&mut self, accesses: &[Access]) -> bool {
        let conflicts =
            |access: &Access| if access.written { &self.touched } else { &self.written }.overlaps(access.region);
        let needs_barrier = accesses.iter().any(conflicts);
        if needs_barrier {
            self.clear();
        }
        for access in accesses {
            self.touched.insert(access.region);
            if access.written {
                self.written.insert(access.region);
            }
        }
        needs_barrier
    }

    /// Notes a barrier.
    pub fn clear(&mut self) {
        self.touched.0.clear();
        self.written.0.clear();
    }
}

/// Disjoint regions, in order.
#[derive(Debug, Default)]
struct RangeSet(Vec<Region>);

impl RangeSet {
    fn overlapping(&self, region: Region) -> std::ops::Range<usize> {
        let first = self.0.partition_point(|other| (other.block, other.end()) <= (region.block, region.start));
        first..first + self.0[first..].iter().take_while(|other| other.overlaps(&region)).count()
    }

    fn overlaps(&self, region: Region) -> bool {
        !self.overlapping(region).is_empty()
    }

    fn insert(&mut self, region: Region) {
        if region.bytes > 0 {
            let replaced = self.overlapping(region);
            let hull = self.0[replaced.clone()].iter().fold(region, |hull, other| hull.hull(other));
            self.0.splice(replaced, [hull]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conflict(a: &[Access], b: &[Access]) -> bool {
        let bytes = |access: &Access| access.region.start..access.region.end();
        let shared =
            |a: &Access, b: &Access| a.region.block == b.region.block && bytes(a).any(|i| bytes(b).contains(&i));
        a.iter().any(|a| b.iter().any(|b| (a.written || b.written) && shared(a, b)))
    }

    /// Every conflict is separated by a barrier, and every barrier separates a conflict that no other does.
    #[test]
    fn barriers_are_exactly_those_that_conflicts_need() {
        let mut rng = fastrand::Rng::with_seed(7);
        let (mut hazards, mut since_barrier, mut barriers) = (Hazards::default(), Vec::<Vec<Access>>::new(), 0);
        for _ in 0..20_000 {
            let count = rng.usize(1..4);
            let mut access = |_| {
                let region =
                    Region { block: rng.u64(..3), start: rng.usize(..80), bytes: rng.usize(..9), ..Region::default() };
                Access { region, written: rng.u8(..4) == 0 }
            };
            let command: Vec<_> = (0..count).map(&mut access).collect();
            let needed = since_barrier.iter().any(|earlier| conflict(earlier, &command));
            assert_eq!(hazards.admit(&command), needed, "{since_barrier:?} then {command:?}");
            if needed {
                since_barrier.clear();
                barriers += 1;
            }
            since_barrier.push(command);
        }
        assert!((1000..10_000).contains(&barriers), "{barriers} barriers test too little");
    }
}
