//! How much one execution of a plan computes and moves.

use std::iter::Sum;

use vulkhlo_core::{Dim, Result, SymbolValues};

use super::{Plan, Step, View};

/// An estimate of some work.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// Arithmetic operations. A multiply-add is two.
    pub flops: f64,
    /// The size of all operands and results. A kernel that picks from an operand moves less.
    pub bytes: f64,
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |a, b| Self { flops: a.flops + b.flops, bytes: a.bytes + b.bytes })
    }
}

impl Plan {
    /// Each iteration of a counted loop is taken to cost what its first does. Any other loop counts once, and a
    /// conditional as its dearest branch.
    #[doc(hidden)]
    pub fn cost(&self, sizes: &SymbolValues) -> Result<Cost> {
        of_steps(&self.steps, sizes)
    }
}

fn of_steps(steps: &[Step], sizes: &SymbolValues) -> Result<Cost> {
    steps.iter().map(|step| of_step(step, sizes)).sum()
}

fn bytes<'a>(views: impl IntoIterator<Item = &'a View>, sizes: &SymbolValues) -> Result<f64> {
    views.into_iter().map(|view| Ok(view.bytes.eval(sizes)? as f64)).sum()
}

fn of_step(step: &Step, sizes: &SymbolValues) -> Result<Cost> {
    Ok(match step {
        Step::Dispatch(it) => Cost { flops: it.info.flops.eval(sizes)? as f64, bytes: bytes(&it.views, sizes)? },
        Step::Copy { from, to } => Cost { flops: 0.0, bytes: bytes([from, to], sizes)? },
        Step::Host { operands, results, .. } => {
            Cost { flops: 0.0, bytes: bytes(operands.iter().chain(results).map(|(view, _)| view), sizes)? }
        }
        Step::While { condition, body, .. } => [of_steps(condition, sizes)?, of_steps(body, sizes)?].into_iter().sum(),
        Step::BySize { size, branches } => of_steps(Step::version(size, branches, sizes)?, sizes)?,
        Step::Switch { branches, .. } => {
            let costs = branches.iter().map(|branch| of_steps(branch, sizes)).collect::<Result<Vec<_>>>()?;
            costs.into_iter().max_by(|a, b| (a.flops + a.bytes).total_cmp(&(b.flops + b.bytes))).unwrap_or_default()
        }
        Step::Repeat { symbol, start, end, next, body } => {
            let (mut counter, end, mut sizes) = (start.eval(sizes)?, end.eval(sizes)?, sizes.clone());
            if counter >= end {
                return Ok(Cost::default());
            }
            sizes.set(symbol.clone(), counter);
            let (first, mut iterations) = (of_steps(body, &sizes)?, 0.0);
            if let Some(stride) = (next - &Dim::from(symbol.clone())).as_constant() {
                iterations = ((end - counter) as f64 / stride as f64).ceil();
            } else {
                while counter < end {
                    (counter, iterations) = (next.eval(&sizes)?.max(counter + 1), iterations + 1.0);
                    sizes.set(symbol.clone(), counter);
                }
            }
            Cost { flops: first.flops * iterations, bytes: first.bytes * iterations }
        }
    })
}
