//! Autotuning: times the candidate schedules of each fused group on the device, and remembers the winners.

mod bench;
mod group;
mod search;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::time::{Duration, Instant};

use vulkhlo_core::ir::{Module, TensorType, bind_symbols};
use vulkhlo_core::{Dim, Result, SymbolValues};

use self::group::Group;
use crate::device::{Device, Tuned};
use vulkhlo_compiler::plan::Dispatch;
use vulkhlo_compiler::{Advisor, Plan, Schedule, Site, TYPICAL_SIZE, lower_advised};

/// A loop is taken to run this often.
const TYPICAL_TRIPS: f64 = 16.0;
/// Groups with less than this part of the work are left as they are.
const MIN_SHARE: f64 = 0.002;

/// What [`Device::tune`] did. It prints as one line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TuneReport {
    /// The different kernels that were timed against other schedules.
    pub kernels: usize,
    /// Those for which a faster schedule was found.
    pub improved: usize,
    /// Those with schedules that the budget had no time for. Tuning again goes on with them.
    pub unfinished: usize,
    /// The schedules that were tried.
    pub candidates: usize,
    /// Those that gave another result than the untuned kernel, and so could not win.
    pub rejected: usize,
}

impl fmt::Display for TuneReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernels, improved, unfinished, candidates, rejected } = self;
        write!(f, "tried {candidates} schedules of {kernels} kernels, and made {improved} faster")?;
        if *rejected > 0 {
            write!(f, "; {rejected} schedules gave other results and were rejected")?;
        }
        if *unfinished > 0 {
            write!(f, "; the time ran out for {unfinished} kernels, so tune again to go on")?;
        }
        Ok(())
    }
}

impl Device {
    /// Looks for faster schedules of a module's kernels for about `budget`, heaviest kernels longest.
    ///
    /// Each kernel runs alone on random data, at the symbolic sizes given, or else at 128. A schedule wins only if its
    /// results agree with the untuned one's. Whatever is compiled afterwards takes the winners: on this device, and
    /// through the cache folder in later processes. They may add in another order, and so round differently.
    pub fn tune(&self, module: &Module, sizes: &SymbolValues, budget: Duration) -> Result<TuneReport> {
        self.check_pointers()?;
        let start = Instant::now();
        let sizes = complete_sizes(module, sizes);
        let survey = Survey { sizes: &sizes, weights: RefCell::default() };
        check_sizes(&lower_advised(module, self.target(), Some(&survey))?, &sizes)?;

        let mut weights = survey.weights.into_inner();
        let total: f64 = weights.values().sum();
        weights.retain(|&key, weight| *weight >= total * MIN_SHARE && !self.tunings().is_finished(key));
        let (weights, report) = (RefCell::new(weights), RefCell::default());
        let tuner = Tuner { device: self, sizes: &sizes, start, budget, weights, report };
        if !tuner.weights.borrow().is_empty() {
            let lowered = lower_advised(module, self.target(), Some(&tuner));
            self.tunings().save();
            lowered?;
        }
        Ok(tuner.report.into_inner())
    }

    /// The plan of a module for this device, with the schedules that have won on it. Nothing runs.
    #[doc(hidden)]
    pub fn unprobed_plan(&self, module: &Module) -> Result<Plan> {
        lower_advised(module, self.target(), (!self.tunings().is_empty()).then_some(&Winners(self)))
    }
}

struct Winners<'a>(&'a Device);

impl Advisor for Winners<'_> {
    fn advise(&self, site: &Site) -> Result<Option<Schedule>> {
        Ok(Group::at(site)?.and_then(|group| group.winner(&self.0.tunings().get(group.key)?).cloned()))
    }
}

/// Adds up the estimated work of each group that has a choice.
struct Survey<'a> {
    sizes: &'a SymbolValues,
    weights: RefCell<HashMap<u64, f64>>,
}

impl Advisor for Survey<'_> {
    fn advise(&self, site: &Site) -> Result<Option<Schedule>> {
        let Some(group) = Group::at(site)? else { return Ok(None) };
        let work = |it: &Dispatch| &it.info.flops + it.views.iter().map(|view| &view.bytes).sum::<Dim>();
        let work: f64 = group.untuned.dispatches().map(|it| work(it).eval(self.sizes).unwrap_or(0) as f64).sum();
        *self.weights.borrow_mut().entry(group.key).or_default() +=
            work.max(1.0) * TYPICAL_TRIPS.powi(site.depth() as i32);
        Ok(None)
    }
}

/// Searches at each group that is still to do, for its share of the time that is left.
struct Tuner<'a> {
    device: &'a Device,
    sizes: &'a SymbolValues,
    start: Instant,
    budget: Duration,
    weights: RefCell<HashMap<u64, f64>>,
    report: RefCell<TuneReport>,
}

impl Advisor for Tuner<'_> {
    fn advise(&self, site: &Site) -> Result<Option<Schedule>> {
        let Some(group) = Group::at(site)? else { return Ok(None) };
        let (key, mut weights) = (group.key, self.weights.borrow_mut());
        let total: f64 = weights.values().sum();
        let Some(weight) = weights.remove(&key) else { return Ok(None) };
        let share = self.budget.saturating_sub(self.start.elapsed()).as_secs_f64() * weight / total;
        let earlier = self.device.tunings().get(key).unwrap_or_default();
        let tuned = search::search(self.device, &group, self.sizes, earlier, share, &mut self.report.borrow_mut())?;
        if tuned != Tuned::default() {
            self.device.tunings().insert(key, tuned);
        }
        Ok(None)
    }
}

/// A value for each symbol of the inputs.
fn complete_sizes(module: &Module, given: &SymbolValues) -> SymbolValues {
    let types = module.entry().parameter_types().flat_map(|ty| ty.leaves());
    let symbols: BTreeSet<_> = types.flat_map(|ty| &ty.dims).flat_map(Dim::symbols).collect();
    let mut sizes = SymbolValues::default();
    symbols.into_iter().for_each(|symbol| sizes.set(symbol.clone(), given.get(&symbol).unwrap_or(TYPICAL_SIZE)));
    sizes
}

/// Kernels stay within their memory only at sizes that the program allows.
fn check_sizes(plan: &Plan, sizes: &SymbolValues) -> Result<()> {
    let concrete = |ty: &TensorType| Ok(TensorType::new(ty.element, ty.eval(sizes)?));
    let inputs = plan.inputs.iter().map(concrete).collect::<Result<Vec<_>>>();
    let bound = inputs.and_then(|inputs| bind_symbols(&plan.inputs, &inputs, &plan.constraints));
    bound.map(drop).map_err(|error| error.about("cannot tune").help("give symbolic sizes that the program allows"))
}
