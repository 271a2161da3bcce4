//! What the runtime relies on in a plan, apart from the sizes, which it checks when it knows them.

use std::collections::HashSet;

use vulkhlo_core::ir::Op;
use vulkhlo_core::{Error, Result};

use super::{Dispatch, Home, Plan, Step, View, walk};

/// Checks that ids and counts fit, that outputs are buffers of their own, and that inputs and constants stay unwritten.
pub fn check(plan: &Plan) -> Result<()> {
    check_buffers(plan)
        .and_then(|()| walk(&plan.steps).try_for_each(|step| check_step(plan, step)))
        .map_err(|fault| Error::internal(format!("the plan of {} is malformed: {fault}", plan.name)))
}

fn check_buffers(plan: &Plan) -> Result<(), String> {
    for buffer in &plan.buffers {
        let bytes = match &buffer.home {
            Home::Input(input) | Home::Donated(input) => {
                plan.inputs.get(*input).ok_or_else(|| format!("there is no input {input}"))?.bytes()
            }
            Home::Constant(tensor) => tensor.data::<u8>().len().into(),
            Home::Output | Home::Arena => continue,
        };
        if bytes != buffer.bytes {
            return Err(format!("{} has {} bytes, but its contents have {bytes}", buffer.name, buffer.bytes));
        }
    }
    let mut seen = HashSet::new();
    for (index, (_, id)) in plan.outputs.iter().enumerate() {
        let home = plan.buffers.get(id.index()).map(|buffer| &buffer.home);
        if !matches!(home, Some(Home::Output | Home::Donated(_))) || !seen.insert(id) {
            return Err(format!("output {index} has no buffer of its own"));
        }
    }
    Ok(())
}

fn check_step(plan: &Plan, step: &Step) -> Result<(), String> {
    match step {
        Step::Dispatch(dispatch) => {
            check_dispatch(plan, dispatch).map_err(|fault| format!("{}: {fault}", dispatch.info.label))
        }
        Step::Copy { from, to } => check_view(plan, from, false).and(check_view(plan, to, true)),
        Step::Repeat { .. } | Step::BySize { .. } => Ok(()),
        Step::While { flag, .. } => check_view(plan, flag, false),
        Step::Switch { branches, .. } if branches.is_empty() => Err("a switch has no branch".into()),
        Step::Switch { selector, .. } => check_view(plan, selector, false),
        Step::Host { op, operands, results } => {
            match (op, operands.len(), results.len()) {
                (Op::Collective(_), 1, 1)
                | (Op::ReplicaId | Op::PartitionId | Op::RunNumber, 0, 1)
                | (Op::Callback { .. }, ..) => {}
                (_, operands, results) => {
                    return Err(format!("the host cannot run {} from {operands} tensors to {results}", op.name()));
                }
            }
            operands.iter().try_for_each(|(view, _)| check_view(plan, view, false))?;
            results.iter().try_for_each(|(view, _)| check_view(plan, view, true))
        }
    }
}

fn check_dispatch(plan: &Plan, Dispatch { kernel, views, params, .. }: &Dispatch) -> Result<(), String> {
    let kernel = plan.kernels.get(kernel.index()).ok_or("there is no such kernel")?;
    let (expected, found) = ((kernel.slots().len(), kernel.sizes() as usize), (views.len(), params.len()));
    if expected != found {
        return Err(format!("the kernel takes {expected:?} views and parameters, but {found:?} are given"));
    }
    views.iter().zip(kernel.slots()).try_for_each(|(view, slot)| check_view(plan, view, slot.written))
}

fn check_view(plan: &Plan, view: &View, written: bool) -> Result<(), String> {
    let buffer = plan.buffers.get(view.buffer.index()).ok_or("a view names no buffer")?;
    if written && matches!(buffer.home, Home::Input(_) | Home::Constant(_)) {
        return Err(format!("{} is written, but is an input or a constant", buffer.name));
    }
    Ok(())
}
