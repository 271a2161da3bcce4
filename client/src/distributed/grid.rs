//! Which devices a collective joins. A device's rank is `replica * partitions + partition`.

use vulkhlo_core::ir::{Collective, CollectiveKind, GroupMode, Instr, Module, Op};
use vulkhlo_core::{Error, Result};

/// How a program's devices divide into replicas and partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub(super) replicas: usize,
    pub(super) partitions: usize,
}

fn instrs(module: &Module) -> impl Iterator<Item = &Instr> {
    module.computations.iter().flat_map(|computation| &computation.instrs)
}

/// Whether every device must be in one of its groups. In the others, a device that is left out gets zeros.
fn needs_everyone(collective: &Collective) -> bool {
    !matches!(collective.kind, CollectiveKind::Permute { .. } | CollectiveKind::Broadcast)
}

impl Grid {
    /// The grid of a module on this many devices. It fails unless all the module's collectives fit that grid.
    pub fn of(module: &Module, devices: usize) -> Result<Self> {
        let grid = match module.replicas * module.partitions {
            _ if devices == 0 => return Err(Error::invalid("a program needs at least one device")),
            0 | 1 => Self::infer(module, devices)?,
            stated if stated == devices => Self { replicas: module.replicas, partitions: module.partitions },
            stated => {
                return Err(Error::invalid(format!("the program is for {stated} devices, but is run on {devices}")));
            }
        };
        for instr in instrs(module) {
            if let Op::Collective(collective) = &instr.op {
                grid.check(collective).map_err(|error| error.about(instr.op.name()).at(&instr.span))?;
            }
        }
        Ok(grid)
    }

    /// An `HloModuleProto` does not state its grid, and neither does a builder, so the instructions must tell.
    fn infer(module: &Module, devices: usize) -> Result<Self> {
        let is_partitioned = instrs(module).any(|instr| match &instr.op {
            Op::Collective(collective) => collective.mode != GroupMode::CrossReplica,
            op => matches!(op, Op::PartitionId),
        });
        let (mut uses_replicas, mut uses_partitions) = (false, false);
        for instr in instrs(module) {
            let (mode, listed) = match &instr.op {
                Op::ReplicaId => (GroupMode::CrossReplica, 0),
                Op::PartitionId => (GroupMode::CrossPartition, 0),
                Op::Collective(it) => {
                    (it.mode, if needs_everyone(it) { it.groups.iter().map(Vec::len).sum() } else { 0 })
                }
                _ => continue,
            };
            let lists_all = listed > 0 && devices.is_multiple_of(listed);
            match mode {
                GroupMode::FlattenedIds => {}
                GroupMode::CrossPartition if lists_all => {
                    return Ok(Self { replicas: devices / listed, partitions: listed });
                }
                GroupMode::CrossPartition => uses_partitions = true,
                GroupMode::CrossReplicaAndPartition if lists_all => {
                    return Ok(Self { replicas: listed, partitions: devices / listed });
                }
                GroupMode::CrossReplicaAndPartition => {}
                GroupMode::CrossReplica if lists_all && (listed == devices || is_partitioned) => {
                    return Ok(Self { replicas: listed, partitions: devices / listed });
                }
                GroupMode::CrossReplica => uses_replicas = true,
            }
        }
        match (uses_replicas, uses_partitions) {
            (true, true) if devices > 1 => {
                Err(Error::invalid("the program has replicas and partitions, but does not say how many")
                    .help("give it as text, with `replica_count` and `num_partitions` on its `HloModule` line"))
            }
            (_, true) => Ok(Self { replicas: 1, partitions: devices }),
            (_, false) => Ok(Self { replicas: devices, partitions: 1 }),
        }
    }

    pub(super) fn devices(self) -> usize {
        self.replicas * self.partitions
    }

    /// How many ids there are in a mode, and what they count.
    fn ids(self, mode: GroupMode) -> (usize, &'static str) {
        match mode {
            GroupMode::CrossReplica | GroupMode::CrossReplicaAndPartition => (self.replicas, "replica"),
            GroupMode::CrossPartition => (self.partitions, "partition"),
            GroupMode::FlattenedIds => (self.devices(), "device"),
        }
    }

    fn check(self, collective: &Collective) -> Result<()> {
        let (count, noun) = self.ids(collective.mode);
        let misfit =
            |what: String| Err(Error::invalid(what).help("run the program on as many ranks as it was made for"));
        let pairs = if let CollectiveKind::Permute { pairs } = &collective.kind { pairs.as_flattened() } else { &[] };
        if let Some(id) = collective.groups.iter().flatten().chain(pairs).find(|&&id| id as usize >= count) {
            return misfit(format!("it names {noun} {id}, but there are {count}"));
        }
        let listed: usize = collective.groups.iter().map(Vec::len).sum();
        if needs_everyone(collective) && listed != 0 && listed != count {
            return misfit(format!("its groups hold {listed} of the {count} {noun}s"));
        }
        match (&collective.kind, self.group(collective, 0)) {
            (
                CollectiveKind::ReduceScatter { group_size, .. }
                | CollectiveKind::AllGather { group_size, .. }
                | CollectiveKind::AllToAll { group_size, .. },
                Some(group),
            ) if group.len() != *group_size => {
                misfit(format!("its shapes are for {group_size} devices, but {} take part", group.len()))
            }
            _ => Ok(()),
        }
    }

    /// The id by which a mode knows `rank`.
    pub(super) fn id_of(self, mode: GroupMode, rank: usize) -> u32 {
        (match mode {
            GroupMode::CrossReplica | GroupMode::CrossReplicaAndPartition => rank / self.partitions,
            GroupMode::CrossPartition => rank % self.partitions,
            GroupMode::FlattenedIds => rank,
        }) as u32
    }

    /// The ranks that `id` stands for in the eyes of `rank`. A replica's partitions follow each other, as in XLA.
    pub(super) fn ranks_of(self, mode: GroupMode, id: u32, rank: usize) -> std::ops::Range<usize> {
        let (id, partition) = (id as usize, rank % self.partitions);
        let (first, count) = match mode {
            GroupMode::CrossReplica => (id * self.partitions + partition, 1),
            GroupMode::CrossPartition => (rank - partition + id, 1),
            GroupMode::CrossReplicaAndPartition => (id * self.partitions, self.partitions),
            GroupMode::FlattenedIds => (id, 1),
        };
        first..first + count
    }

    /// The ranks in the same group as `rank`, in order.
    pub(super) fn group(self, collective: &Collective, rank: usize) -> Option<Vec<usize>> {
        let Collective { mode, groups, .. } = collective;
        let ranks = |id| self.ranks_of(*mode, id, rank);
        if groups.is_empty() {
            return Some((0..self.ids(*mode).0 as u32).flat_map(ranks).collect());
        }
        let own = groups.iter().find(|group| group.contains(&self.id_of(*mode, rank)))?;
        Some(own.iter().copied().flat_map(ranks).collect())
    }
}
