//! Where a tuner can try out the schedules of a fused group, and overrule the first.

use vulkhlo_core::Result;

use crate::codegen::{Emitter, Fused, Stored};
use crate::graph::{Kind, NodeId};
use crate::kernels;
use crate::plan::{Home, Plan};
use crate::schedule::{self, Schedule};

/// Decides the schedule of each fused group.
pub trait Advisor {
    /// One of the site's candidates, or none for the first.
    fn advise(&self, site: &Site) -> Result<Option<Schedule>>;
}

/// A fused group, at its place in a program.
pub struct Site<'a> {
    emitter: &'a Emitter<'a>,
    fused: &'a Fused<'a>,
}

/// Emits a group with the schedule that the advisor chooses, or else the best.
pub(super) fn emit(emitter: &mut Emitter, fused: &Fused, advisor: Option<&dyn Advisor>) -> Result<()> {
    if fused.outputs.iter().all(|(_, stored)| stored.view.bytes == 0) {
        return Ok(());
    }
    // An update writes only a part of its output, which cannot be compared.
    let advisor = advisor.filter(|_| !matches!(fused.graph[fused.group.first()].kind, Kind::Update));
    // A trial has indices of 32 bits.
    let advisor = advisor.filter(|_| emitter.overflow.is_none());
    let advice = advisor.map_or(Ok(None), |advisor| advisor.advise(&Site { emitter, fused }))?;
    let is_tuned = advice.is_some();
    let schedule = advice.map_or_else(|| schedule::best(fused, emitter.target), Ok)?;
    tracing::debug!(ops = ?emitter.ops, %schedule, is_tuned, "chose a schedule");
    kernels::emit(emitter, fused, &schedule)
}

impl Site<'_> {
    /// How many loops and branches are around it.
    pub fn depth(&self) -> u32 {
        self.emitter.depth
    }

    /// The schedules that compute it, best first. No two print alike.
    pub fn candidates(&self) -> Vec<Schedule> {
        schedule::candidates(self.fused, self.emitter.target)
    }

    /// The group with this schedule as a program of its own, which has inputs and outputs of its own.
    pub fn trial(&self, schedule: &Schedule) -> Result<Plan> {
        let mut emitter = Emitter::new(self.emitter.module, self.emitter.target);
        emitter.ops.clone_from(&self.emitter.ops);
        let input = |(index, (node, stored)): (usize, &(NodeId, Stored))| {
            emitter.plan.inputs.push(stored.ty.clone());
            (*node, emitter.buffer(&stored.ty, Home::Input(index)))
        };
        let inputs = self.fused.inputs.iter().enumerate().map(input).collect();
        let output = |(node, stored): &(NodeId, Stored)| {
            let stored = emitter.buffer(&stored.ty, Home::Output);
            emitter.plan.outputs.push((stored.ty.clone(), stored.view.buffer));
            (*node, stored)
        };
        let outputs = self.fused.outputs.iter().map(output).collect();
        kernels::emit(&mut emitter, &Fused { inputs, outputs, ..*self.fused }, schedule)?;
        Ok(emitter.plan)
    }
}
