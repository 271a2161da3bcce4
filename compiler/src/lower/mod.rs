//! From a module to a [`Plan`]: fuses each computation, gives its values memory, and emits its kernels.

mod advice;
mod bands;
mod control;
mod horizontal;
mod limits;
mod persistent;
mod placement;
mod single;

use std::collections::BTreeSet;

use tracing::debug_span;
use vulkhlo_core::ir::{Alias, Module, TensorType};
use vulkhlo_core::{Error, Result, passes};

use crate::codegen::{Emitter, Stored};
use crate::graph::Importer;
use crate::plan::{Home, Plan, Step};
use crate::schedule::{self, Defaults};
use crate::target::Target;
pub use advice::{Advisor, Site};
use placement::{Parameter, Placer};

/// Compiles a module for a kind of device.
pub fn lower(module: &Module, target: &Target) -> Result<Plan> {
    lower_advised(module, target, None)
}

/// [`lower`], with an advisor that may overrule the schedules.
pub fn lower_advised(module: &Module, target: &Target, advisor: Option<&dyn Advisor>) -> Result<Plan> {
    let _span = debug_span!("compile", module = module.name, device = target.name).entered();
    let inputs: Vec<TensorType> = module.entry().parameter_types().flat_map(|ty| ty.leaves()).cloned().collect();
    let outputs: Vec<TensorType> = module.entry().result_type().leaves().into_iter().cloned().collect();
    let routines = schedule::routines(target);
    let (lowered, single) = debug_span!("passes").in_scope(|| {
        let lowered = passes::lower_keeping(module, routines)?;
        let single = single::of(&lowered).map(|(single, rows)| Ok::<_, Error>((bands::rewrite(single, target)?, rows)));
        Ok::<_, Error>((bands::rewrite(lowered, target)?, single.transpose()?))
    })?;
    limits::check_module(&lowered, target)?;

    let mut emitter = Emitter::new(&lowered, target);
    let donors = donors(module, &inputs, &outputs);
    let parameter = |(input, ty): (usize, &TensorType)| {
        let is_writable = donors.contains(&Some(input));
        let stored = emitter.buffer(ty, if is_writable { Home::Donated(input) } else { Home::Input(input) });
        Parameter { stored, is_writable }
    };
    let parameters: Vec<_> = inputs.iter().enumerate().map(parameter).collect();
    let destination = |(ty, donor): (&TensorType, &Option<usize>)| match donor {
        Some(input) => parameters[*input].stored.clone(),
        None => emitter.buffer(ty, Home::Output),
    };
    let destinations: Vec<Stored> = outputs.iter().zip(&donors).map(destination).collect();
    let emit = |emitter: &mut Emitter| {
        let (module, policy) = (emitter.module, schedule::policy(emitter.module, target));
        let graph = debug_span!("graph").in_scope(|| Importer::entry(module, target, &*policy))?;
        Placer::emit(emitter, advisor, &graph, &parameters, &destinations)
    };
    emit(&mut emitter)?;
    if let Some((single, rows)) = &single {
        let any = std::mem::take(&mut emitter.plan.steps);
        emitter.module = single;
        emit(&mut emitter)?;
        let branches = [std::mem::take(&mut emitter.plan.steps), any];
        emitter.push(Step::BySize { size: rows.clone(), branches });
    }
    if Defaults::of(target).merges_dispatches {
        let steps = std::mem::take(&mut emitter.plan.steps);
        emitter.plan.steps = debug_span!("merge").in_scope(|| horizontal::merge(&mut emitter, steps))?;
    }

    let constraints = [lowered.constraints.clone(), limits::constraints(&emitter.symbolic_counts)].concat();
    let outputs = outputs.into_iter().zip(destinations.iter().map(|stored| stored.view.buffer)).collect();
    Ok(Plan {
        name: module.name.clone(),
        inputs,
        outputs,
        constraints,
        aliases: module.aliases.clone(),
        ..emitter.plan
    })
}

/// For each output, the input whose memory it takes over.
fn donors(module: &Module, inputs: &[TensorType], outputs: &[TensorType]) -> Vec<Option<usize>> {
    let (mut donors, mut taken) = (vec![None; outputs.len()], BTreeSet::new());
    let (paired, free): (Vec<&Alias>, Vec<_>) = module.aliases.iter().partition(|alias| alias.output.is_some());
    for alias in paired.into_iter().chain(free) {
        let fits = |&output: &usize| donors[output].is_none() && outputs[output].bytes() == inputs[alias.input].bytes();
        let chosen = alias.output.map_or(0..outputs.len(), |output| output..output + 1).find(fits);
        if let Some(output) = chosen.filter(|_| taken.insert(alias.input)) {
            donors[output] = Some(alias.input);
        }
    }
    donors
}
