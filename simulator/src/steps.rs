//! A plan's steps, on buffers of their own.

use std::collections::BTreeSet;

use vulkhlo_compiler::plan::{Dispatch, Home, Step, View};
use vulkhlo_compiler::{Plan, Target};
use vulkhlo_core::ir::{Tensor, bind_symbols};
use vulkhlo_core::{Dim, SymbolValues};

use crate::memory::{Buffer, padded};
use crate::pages::Pages;
use crate::word::Cause;
use crate::workgroup::{Binding, Workgroup};
use crate::{Counters, Fault, FaultKind, Input, Options, Outcome};

struct Run<'a> {
    plan: &'a Plan,
    target: &'a Target,
    max_workgroups: Option<usize>,
    random: fastrand::Rng,
    symbols: SymbolValues,
    buffers: Vec<Buffer>,
    counters: Counters,
}

/// Runs a plan that was made for `target`.
pub fn run(plan: &Plan, target: &Target, inputs: &[Tensor], options: &Options) -> Result<Outcome, Fault> {
    run_sparse(plan, target, &Vec::from_iter(inputs.iter().cloned().map(Input::Tensor)), options)
}

/// [`run`], for inputs that need not fit in memory. A buffer takes memory only where the chosen workgroups write it.
pub fn run_sparse(plan: &Plan, target: &Target, inputs: &[Input], options: &Options) -> Result<Outcome, Fault> {
    let ty = |input: &Input| match input {
        Input::Tensor(tensor) => tensor.ty(),
        Input::Generated(ty, _) => ty.clone(),
    };
    let symbols = bind_symbols(&plan.inputs, &inputs.iter().map(ty).collect::<Vec<_>>(), &plan.constraints)?;
    let (&Options { seed, max_workgroups }, (buffers, counters)) = (options, Default::default());
    let mut run =
        Run { plan, target, max_workgroups, random: fastrand::Rng::with_seed(seed), symbols, buffers, counters };
    for (number, buffer) in plan.buffers.iter().enumerate() {
        let contents = match &buffer.home {
            Home::Input(input) | Home::Donated(input) => Some(inputs[*input].clone()),
            Home::Constant(tensor) => Some(Input::Tensor(tensor.clone())),
            Home::Output | Home::Arena => None,
        };
        run.buffers.push(Buffer::new(number, run.size(&buffer.bytes)?, contents));
    }
    run.steps(&plan.steps)?;

    let mut outcome = Outcome { outputs: Vec::new(), computed: Vec::new(), counters: run.counters };
    for (ty, buffer) in &plan.outputs {
        let bytes = Vec::from_iter((0..run.size(&ty.bytes())?).map(|at| run.buffers[buffer.index()].byte(at)));
        let is_left_out = |cause| max_workgroups.is_some() && matches!(cause, Cause::UnwrittenBuffer(_));
        if let Some(byte) = bytes.iter().find(|byte| byte.undefined != 0 && !is_left_out(byte.cause)) {
            return Err(byte.cause.fault());
        }
        let bits: Vec<_> = bytes.iter().map(|byte| byte.bits).collect();
        outcome.outputs.push(Tensor::from_slice(ty.element, ty.eval(&run.symbols)?, &bits)?);
        outcome
            .computed
            .push(bytes.chunks(ty.element.bytes()).map(|it| it.iter().all(|byte| byte.undefined == 0)).collect());
    }
    Ok(outcome)
}

impl Run<'_> {
    fn size(&self, size: &Dim) -> Result<usize, Fault> {
        usize::try_from(size.eval(&self.symbols)?)
            .map_err(|_| Fault { kind: FaultKind::OutOfBounds, place: size.to_string() })
    }

    fn bind(&self, view: &View) -> Result<Binding, Fault> {
        let (buffer, start, bytes) = (view.buffer.index(), self.size(&view.offset)?, self.size(&view.bytes)?);
        match start + padded(bytes) <= self.buffers[buffer].size {
            true => Ok(Binding { buffer, start, bytes }),
            false => Err(Fault { kind: FaultKind::OutOfBounds, place: format!("a view of b{buffer}") }),
        }
    }

    /// What the host reads to choose the next step.
    fn read(&self, view: &View, bytes: usize) -> Result<u64, Fault> {
        let Binding { buffer, start, .. } = self.bind(view)?;
        self.buffers[buffer].peek(start, bytes).defined()
    }

    fn steps(&mut self, steps: &[Step]) -> Result<(), Fault> {
        steps.iter().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, step: &Step) -> Result<(), Fault> {
        match step {
            Step::Dispatch(dispatch) => self.dispatch(dispatch)?,
            Step::Copy { from, to } => {
                let (from, to) = (self.bind(from)?, self.bind(to)?);
                let (source, target) = (self.buffers[from.buffer].clone(), &mut self.buffers[to.buffer]);
                if [source.bytes(), target.bytes()] == [from.bytes; 2] {
                    target.restore(&source);
                } else {
                    (0..to.bytes).for_each(|at| target.set(to.start + at, source.byte(from.start + at)));
                }
            }
            Step::Repeat { symbol, start, end, next, body } => {
                let mut counter = start.eval(&self.symbols)?;
                while counter < end.eval(&self.symbols)? {
                    self.symbols.set(symbol.clone(), counter);
                    self.steps(body)?;
                    counter = next.eval(&self.symbols)?;
                }
            }
            Step::While { condition, flag, body } => {
                while self.steps(condition).and_then(|()| self.read(flag, 1))? != 0 {
                    self.steps(body)?;
                }
            }
            Step::Switch { selector, is_pred, branches } => {
                let number = if *is_pred { (self.read(selector, 1)? == 0).into() } else { self.read(selector, 4)? };
                self.steps(&branches[(number as usize).min(branches.len() - 1)])?;
            }
            Step::BySize { size, branches } => self.steps(Step::version(size, branches, &self.symbols)?)?,
            Step::Host { op, .. } => return Err(Fault { kind: FaultKind::Unsupported, place: op.name().into() }),
        }
        Ok(())
    }

    fn dispatch(&mut self, dispatch: &Dispatch) -> Result<(), Fault> {
        let [width, height] = [self.size(&dispatch.groups[0])?, self.size(&dispatch.groups[1])?];
        let count = (width * height) as u32;
        let mut order: Vec<_> = match self.max_workgroups.filter(|&max| max.max(2) < count as usize) {
            Some(max) => {
                // A grid of two axes ends with workgroups that do nothing, up to one for each row.
                let mut chosen = BTreeSet::from_iter((count - height as u32..count).chain([0]));
                let wanted = (chosen.len() + max.saturating_sub(2)).min(count as usize);
                while chosen.len() < wanted {
                    chosen.insert(self.random.u32(..count));
                }
                chosen.into_iter().collect()
            }
            None => (0..count).collect(),
        };
        self.random.shuffle(&mut order);

        let kernel = &self.plan[dispatch.kernel];
        let bindings = dispatch.views.iter().map(|view| self.bind(view)).collect::<Result<Vec<_>, _>>()?;
        let sizes = dispatch
            .params
            .iter()
            .map(|size| Ok(size.eval(&self.symbols)? as u32))
            .collect::<Result<Vec<_>, Fault>>()?;
        let any_size = if self.target.caps.subgroup_arithmetic { 8 << self.random.u32(..4) } else { 32 };
        let mut workgroup =
            Workgroup::new(dispatch.kernel, kernel, kernel.subgroup_size().unwrap_or(any_size), &bindings, &sizes);

        let written = bindings.iter().zip(kernel.slots()).filter(|(_, slot)| slot.written);
        let before: Vec<_> =
            written.map(|(binding, _)| (binding.buffer, self.buffers[binding.buffer].clone())).collect();
        for counters in [&mut self.counters, &mut Counters::default()] {
            for (buffer, old) in &before {
                self.buffers[*buffer].restore(old);
                self.buffers[*buffer].histories = Some(Pages::new(old.size));
            }
            for &number in &order {
                workgroup.run(
                    number,
                    [number % width as u32, number / width as u32, 0],
                    &mut self.buffers,
                    counters,
                )?;
            }
            if before.iter().all(|(buffer, _)| self.buffers[*buffer].late_writes.is_empty()) {
                break;
            }
        }
        for (buffer, _) in before {
            (self.buffers[buffer].histories, self.buffers[buffer].late_writes) = Default::default();
        }
        Ok(())
    }
}
