//! Iterations of a `while` that are queued before the host knows that they are needed.
//!
//! Their dispatches read their counts of workgroups from memory, and each iteration starts with a *gate* that zeroes
//! those unless the loop's flag is set. Once the flag is clear, nothing runs that could set it again. This takes
//! pointers, since Vulkan's own copies cannot be gated.

use vulkhlo_compiler::plan::{Step, View};
use vulkhlo_compiler::shader::{Builder, Kernel};
use vulkhlo_compiler::target::Target;
use vulkhlo_core::ir::Element;
use vulkhlo_core::{Dim, Result};

use super::{BATCH_COMMANDS, Translator, needs_host};
use crate::exec::bindings::{Operand, UNIT};
use crate::exec::command::{Action, Command, Work};

/// The most iterations in one submission.
const MAX_AHEAD: usize = 16;
const WORKGROUP: u32 = 64;

/// Whether a step is a `while` in which the host has no other part than reading the flag.
pub(in crate::exec) fn can_run_ahead(step: &Step) -> bool {
    matches!(step, Step::While { condition, body, .. } if !condition.iter().chain(body).any(needs_host))
}

/// Unless its first slot is set, it zeroes so many words of its second.
pub(in crate::exec) fn gate(target: &Target) -> Result<Kernel> {
    let k = Builder::new(target, WORKGROUP);
    let (words, flag, counts) = (k.push(&Dim::symbol("words")), k.slot(Element::Pred), k.slot(Element::U32));
    let own = k.workgroup_id(0) * WORKGROUP + k.local_id();
    k.when(own.lt(words) & !k.load(flag, 0), || k.store(counts, own, k.u32(0)));
    Ok(k.finish()?.0)
}

impl<'a> Translator<'a, '_> {
    /// A gate, the body and the condition as one batch, and how often one submission may hold that.
    ///
    /// It is whole only if the sink was never called. There is none if the iteration is too long to gain by it.
    pub fn gated(mut self, flag: &View, iteration: [&'a [Step]; 2]) -> Result<Option<(Vec<Command<'a>>, usize)>> {
        let (program, flag) = (self.frame.program, self.frame.locate(flag, self.values)?.region);
        let (Some(table), Some((gate, info))) = (self.table, &program.gate) else { return Ok(None) };
        iteration.into_iter().try_for_each(|steps| self.steps(steps))?;
        let load = std::mem::take(&mut self.batch_load);
        let loads = std::iter::successors(Some(load), |sum| Some(sum.plus(load))).take(MAX_AHEAD);
        let times = loads.take_while(|&load| program.device.allows(load)).count();

        let (mut commands, first) = (std::mem::take(&mut self.batch), self.arguments.len().next_multiple_of(UNIT / 4));
        let is_short =
            commands.len() + 2 < BATCH_COMMANDS && 4 * (first + 3 * commands.len()) <= program.argument_bytes;
        if times < 2 || !is_short || !flag.start.is_multiple_of(UNIT) {
            return Ok(None);
        }
        self.arguments.resize(first, 0);
        for Command { barrier_before, action, .. } in &mut commands {
            let Action::Dispatch(launch) = action else { continue };
            *barrier_before |= self.arguments.len() == first;
            launch.indirect = Some(table.arguments(4 * self.arguments.len(), size_of_val(&launch.groups)));
            self.arguments.extend(launch.groups);
        }
        let words = self.arguments.len() - first;
        let operand = |(view, &slot)| Operand { slot, view, extent: view, moves: false };
        let views = [flag, table.arguments_as_slot(4 * first, 4 * words)];
        let operands = views.into_iter().zip(gate.kernel.slots()).map(operand).collect();
        let groups = [(words as u32).div_ceil(WORKGROUP), 1, 1];
        self.launch((gate, info), operands, vec![words as u32], groups, Work::default())?;
        self.batch.extend(commands);
        Ok(Some((self.take_batch(), times)))
    }
}
