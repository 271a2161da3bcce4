//! `vulkhlo plan`.

mod header;
mod size;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use vulkhlo::{Dim, Error, Result, Symbol, SymbolValues};
use vulkhlo_core::atomic_file::write_bytes_atomically;
use vulkhlo_memplan::{self as memplan, Budget, DeviceMemSchema, DeviceResolvedMemSchema, Problem};

use self::table::Table;
use crate::options::{parse_seconds, parse_sizes};

/// The work, without `--work` or `--time-limit`, for the smallest arena, to meet a capacity, and for a schema.
const WORK_TO_MINIMIZE: u64 = 1_000_000_000;
const WORK_TO_FIT: u64 = 10_000_000_000;
const WORK_FOR_SCHEMA: u64 = 200_000_000;

/// Packs buffers with known lifetimes into one arena
#[derive(clap::Args)]
pub struct Plan {
    /// The buffers, with the columns id, lower, upper and size. A buffer is live from step `lower` up to, but not
    /// including, `upper`. Optional columns: alignment, offset (to pin a buffer), alias_of and alias_offset
    #[arg(value_name = "FILE.csv")]
    input: PathBuf,

    /// Where to write the buffers with their offsets [default: standard output]
    #[arg(long, short, value_name = "OUT.csv")]
    output: Option<PathBuf>,

    /// Draw the plan, as time against address
    #[arg(long, value_name = "FILE.svg")]
    svg: Option<PathBuf>,

    #[command(flatten)]
    goal: Goal,
}

#[derive(clap::Args, Default)]
struct Goal {
    /// Stop at the first plan within this size, such as 1048576 or 1MiB, and fail if none is found
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    capacity: Option<usize>,

    /// Let no buffer cross a multiple of this; a larger buffer starts on one
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    boundary: Option<usize>,

    /// Search for this long, unless the answer is proved sooner
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    time_limit: Option<Duration>,

    /// Search for this many steps, which gives the same plan on every machine. 0 takes the heuristic plan
    #[arg(long, value_name = "STEPS")]
    work: Option<u64>,

    /// Typical values of the symbols in the sizes, to plan for [default: those of --set]
    #[arg(long, value_name = "NAME=SIZE,...", value_parser = parse_sizes)]
    hint: Option<SymbolValues>,

    /// The values at which to resolve that plan [default: those of --hint]
    #[arg(long, value_name = "NAME=SIZE,...", value_parser = parse_sizes)]
    set: Option<SymbolValues>,
}

/// A checked plan, and the problem at the sizes it is for.
struct Answer {
    problem: Problem,
    plan: DeviceResolvedMemSchema,
    lower_bound: usize,
}

impl Plan {
    pub fn execute(self) -> Result<()> {
        let in_input = |error: Error| error.in_file(&self.input.display().to_string());
        let table = Table::from_file(&self.input).map_err(in_input)?;
        table
            .remarks
            .iter()
            .chain(&self.goal.remarks(&table))
            .for_each(|text| crate::note(format_args!("note: {text}")));
        let answer = self.goal.answer(&table).map_err(in_input)?;

        if let Some(path) = &self.svg {
            write_bytes_atomically(path, answer.problem.to_svg(&answer.plan).map_err(invalid_plan)?.as_bytes())?;
        }
        let csv = table::write(&answer.problem, &answer.plan)?;
        match &self.output {
            Some(path) => write_bytes_atomically(path, &csv).and_then(|()| crate::print(answer.summary() + "\n")),
            None => crate::print(csv).map(|()| crate::note(answer.summary())),
        }
    }
}

impl Goal {
    fn answer(&self, table: &Table) -> Result<Answer> {
        let problem = self.boundary.into_iter().fold(table.problem.clone(), Problem::with_boundary);
        let explain = |error| self.explain(error, table);
        let (hint, values) = (merged(&self.set, &self.hint), merged(&self.hint, &self.set));
        let sized = problem.evaluate(|size| bytes_at(size, &values)).map_err(explain)?;

        let symbols = symbols(table);
        let mut resolved = None;
        if !symbols.is_empty() {
            let schema = self.schema(problem, &symbols, &hint).map_err(explain)?;
            resolved = Some(schema.resolve(|size| bytes_at(size, &values)).map_err(explain)?);
        }
        // Only a search at these very sizes can meet a capacity that the schema misses, or prove it too small.
        let (plan, lower_bound) = match resolved.filter(|plan| plan.memory_size <= self.capacity.unwrap_or(usize::MAX))
        {
            Some(plan) => (plan, sized.lower_bound().map_err(explain)?),
            None => self.search(&sized).map(|best| (best.plan, best.lower_bound)).map_err(explain)?,
        };
        sized.check(&plan).map_err(invalid_plan)?;
        Ok(Answer { problem: sized, plan, lower_bound })
    }

    fn search(&self, problem: &Problem) -> memplan::Result<memplan::Solution> {
        match self.capacity {
            Some(capacity) => problem.fit(capacity, self.budget(WORK_TO_FIT)),
            None => problem.minimize(self.budget(WORK_TO_MINIMIZE)),
        }
    }

    fn schema(
        &self,
        problem: Problem<Dim>,
        symbols: &BTreeSet<Symbol>,
        hint: &SymbolValues,
    ) -> memplan::Result<DeviceMemSchema<Dim>> {
        let value_of = |symbol| hint.get(symbol).and_then(|value| usize::try_from(value).ok()).unwrap_or(usize::MAX);
        let hint: Vec<usize> = symbols.iter().map(value_of).collect();
        let positions: HashMap<&Symbol, usize> = symbols.iter().zip(0..).collect();
        DeviceMemSchema::with_budget(problem, &hint, self.budget(WORK_FOR_SCHEMA), |size, values| {
            let mut bound = SymbolValues::default();
            for symbol in size.symbols() {
                let value = i64::try_from(values[positions[&symbol]]).unwrap_or(i64::MAX);
                bound.set(symbol, value);
            }
            bytes_at(size, &bound)
        })
    }

    fn budget(&self, default_work: u64) -> Budget {
        match self.time_limit {
            Some(limit) => self.work.map_or(Budget::UNLIMITED, Budget::work).with_time_limit(limit),
            None => Budget::work(self.work.unwrap_or(default_work)),
        }
    }

    /// Points out values given for symbols that no size has, which may be misspelt.
    fn remarks(&self, table: &Table) -> Vec<String> {
        let (symbols, given) = (symbols(table), merged(&self.hint, &self.set));
        let unused = given.iter().filter(|(symbol, _)| !symbols.contains(symbol));
        unused.map(|(symbol, _)| format!("no size has the symbol {:?}", symbol.name())).collect()
    }

    fn explain(&self, error: memplan::Error, table: &Table) -> Error {
        match &error {
            memplan::Error::Buffer { node, .. } => Error::invalid(error.to_string()).at(&table.span_of(node.index)),
            memplan::Error::CapacityNotMet { capacity, proved: false, best } => {
                let limit = if self.time_limit.is_some() && self.work.is_none() { "time" } else { "budget" };
                let (size, bound) = (best.plan.memory_size, best.lower_bound);
                Error::exhausted(format!(
                    "the {limit} ran out before a plan in {capacity} bytes was found or proved impossible; \
                     the best plan found takes {size} bytes, and none takes less than {bound}"
                ))
                .help("allow a longer search with --time-limit or --work, or raise --capacity")
            }
            memplan::Error::CapacityNotMet { .. } => Error::exhausted(error.to_string()),
            _ => Error::invalid(error.to_string()),
        }
    }
}

impl Answer {
    fn summary(&self) -> String {
        let (count, size, bound) = (self.problem.nodes().len(), self.plan.memory_size, self.lower_bound);
        let verdict = match size - bound {
            0 => "which is proved to be the least possible".into(),
            excess => format!("{:.2}% above the lower bound of {bound}", 100.0 * excess as f64 / bound as f64),
        };
        format!("{count} buffer{} in {size} bytes, {verdict}", if count == 1 { "" } else { "s" })
    }
}

fn symbols(table: &Table) -> BTreeSet<Symbol> {
    table.problem.nodes().iter().flatten().flat_map(|buffer| buffer.size.symbols()).collect()
}

/// The values of `defaults`, except where `values` has its own.
fn merged(defaults: &Option<SymbolValues>, values: &Option<SymbolValues>) -> SymbolValues {
    let bindings = defaults.iter().chain(values).flat_map(SymbolValues::iter);
    bindings.fold(SymbolValues::default(), |all, (symbol, value)| all.with(symbol.name(), value))
}

fn bytes_at(size: &Dim, values: &SymbolValues) -> Result<usize> {
    let bytes = size.eval(values).map_err(|error| match size.symbols().iter().find(|s| values.get(s).is_none()) {
        Some(unbound) => error.help(format!("give its value, as in --set {unbound}=1")),
        None => error,
    })?;
    let fault = if bytes < 0 { "is negative" } else { "overflows" };
    usize::try_from(bytes).map_err(|_| Error::invalid(format!("its size {fault}: {bytes}")))
}

fn invalid_plan(violation: memplan::Violation) -> Error {
    Error::internal(format!("the plan is invalid: {violation}"))
}

fn parse_bytes(text: &str) -> Result<usize, String> {
    let units = [("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30)];
    let with_unit = units.into_iter().find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)));
    let (count, unit) = with_unit.unwrap_or((text, 1));
    let bytes = count.trim().parse().ok().and_then(|count: usize| count.checked_mul(unit));
    bytes.ok_or_else(|| "expected a whole number of bytes, KiB, MiB or GiB".into())
}
