//! Ops that span devices.

use std::collections::HashSet;

use super::{Inference, check_axes, ensure};
use crate::Result;
use crate::ir::{BinaryOp, Collective, CollectiveKind, GroupMode, TensorType};

impl Inference<'_> {
    pub(super) fn collective(&mut self, collective: &Collective) -> Result<TensorType> {
        let [x] = self.tensors()?;
        ensure!(collective.groups.iter().all(|group| !group.is_empty()), "a replica group is empty");
        check_distinct(collective.groups.iter().flatten(), "is named twice in the replica groups")?;
        let mut result = x.clone();
        match &collective.kind {
            CollectiveKind::AllReduce { reduction } => check_reduction(*reduction, x)?,
            CollectiveKind::ReduceScatter { reduction, axis, group_size } => {
                check_reduction(*reduction, x)?;
                check_split(collective, *group_size, &[*axis], x)?;
                result.dims[*axis] = self.share(&x.dims[*axis], *group_size, "the scattered dimension")?;
            }
            CollectiveKind::AllGather { axis, group_size } => {
                check_split(collective, *group_size, &[*axis], x)?;
                result.dims[*axis] = &x.dims[*axis] * *group_size;
            }
            CollectiveKind::AllToAll { split_axis, concat_axis, group_size } => {
                check_split(collective, *group_size, &[*split_axis, *concat_axis], x)?;
                result.dims[*split_axis] = self.share(&x.dims[*split_axis], *group_size, "the split dimension")?;
                result.dims[*concat_axis] = &result.dims[*concat_axis] * *group_size;
            }
            CollectiveKind::Permute { pairs } => {
                check_distinct(pairs.iter().map(|[source, _]| source), "is a source twice")?;
                check_distinct(pairs.iter().map(|[_, target]| target), "is a target twice")?;
            }
            CollectiveKind::Broadcast => {}
        }
        Ok(result)
    }
}

fn check_distinct<'a>(ids: impl Iterator<Item = &'a u32>, complaint: &str) -> Result<()> {
    let mut seen = HashSet::new();
    for id in ids {
        ensure!(seen.insert(id), "device {id} {complaint}");
    }
    Ok(())
}

fn check_reduction(reduction: BinaryOp, x: &TensorType) -> Result<()> {
    let defined = reduction.is_collective_reduction() && reduction.classes().contains(&x.element.class());
    ensure!(defined, "it cannot reduce {} by {}", x.element, reduction.name());
    Ok(())
}

/// Checks the attributes of a collective that splits or joins `axes` of `x` among `group_size` devices.
fn check_split(collective: &Collective, group_size: usize, axes: &[usize], x: &TensorType) -> Result<()> {
    axes.iter().try_for_each(|axis| check_axes([axis], x.rank(), "the collective's dimension"))?;
    ensure!(group_size > 0, "a replica group is empty");
    for group in &collective.groups {
        // In this mode a group names replicas, and takes in every partition of each.
        let whole_replicas = collective.mode == GroupMode::CrossReplicaAndPartition;
        let fits = if whole_replicas { group_size.is_multiple_of(group.len()) } else { group_size == group.len() };
        ensure!(fits, "the shapes need groups of {group_size}, but a replica group has {}", group.len());
    }
    Ok(())
}
