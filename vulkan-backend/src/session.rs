//! The memory of one execution: a plan's arena, laid out at the execution's sizes and taken from the device's pool.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use vulkhlo_core::{Dim, Error, Result, Symbol, SymbolValues};
use vulkhlo_memplan::{Buffer, DeviceMemSchema, DeviceResolvedMemSchema, Problem};

use crate::device::{ALIGNMENT, Allocation, Arena, Device};
use vulkhlo_compiler::TYPICAL_SIZE;
use vulkhlo_compiler::plan::{self, BufferId, Home, Plan};

/// What happens around every execution of a plan, on the thread that queues it.
pub trait SessionStateHandler {
    /// Prepares the state for the plan's steps.
    fn before_plan_eval(&self, state: &mut SessionState) -> Result<()>;

    /// Undoes [`Self::before_plan_eval`]. It is called once the steps are queued, or have failed to be.
    fn after_plan_eval(&self, state: &mut SessionState) -> Result<()>;
}

impl<T: SessionStateHandler + ?Sized> SessionStateHandler for Arc<T> {
    fn before_plan_eval(&self, state: &mut SessionState) -> Result<()> {
        T::before_plan_eval(self, state)
    }

    fn after_plan_eval(&self, state: &mut SessionState) -> Result<()> {
        T::after_plan_eval(self, state)
    }
}

/// Gives each execution of a plan an arena for its intermediate values.
#[derive(Clone, Debug)]
pub struct DeviceSessionHandler {
    /// Where the values go, at any sizes. Its nodes are the plan's buffers.
    pub mem_schema: DeviceMemSchema<Dim>,
}

/// The state of one execution.
#[derive(Debug)]
pub struct SessionState {
    device: Device,
    symbols: SymbolValues,
    lease: Option<Lease>,
}

#[derive(Debug)]
struct Lease {
    layout: Arc<ArenaLayout>,
    arena: Arena,
}

/// Where the values go at some sizes, on one device.
#[derive(Debug)]
pub(crate) struct ArenaLayout {
    pub symbols: SymbolValues,
    schema: DeviceResolvedMemSchema,
    /// The offset and size of each of the arena's chunks.
    chunks: Vec<(usize, usize)>,
}

impl ArenaLayout {
    /// All that tells it from another at the same sizes.
    pub fn signature(&self) -> impl Iterator<Item = u64> {
        let offsets = self.schema.offsets_by_node.iter().map(|offset| offset.unwrap_or(usize::MAX));
        offsets.chain(self.chunks.iter().flat_map(|&chunk| <[usize; 2]>::from(chunk))).map(|word| word as u64)
    }
}

impl DeviceSessionHandler {
    /// Plans the arena once, for all sizes. It is tightest near `memory_hint`, which must bind every symbol.
    pub fn from_plan(plan: impl Borrow<Plan>, memory_hint: &SymbolValues) -> Result<Self> {
        let mut plan = plan.borrow().clone();
        plan::check(&plan)?;
        plan::reuse_outputs(&mut plan);
        Self::from_final_plan(&plan, memory_hint)
    }

    /// [`Self::from_plan`], for a plan that is checked and has moved what it can out of the arena.
    fn from_final_plan(plan: &Plan, memory_hint: &SymbolValues) -> Result<Self> {
        let node = |(buffer, lifetime): (&plan::Buffer, _)| {
            let node = || Buffer::new(lifetime, buffer.bytes.clone()).aligned(ALIGNMENT).named(&*buffer.name);
            (buffer.home == Home::Arena).then(node)
        };
        Self::solve(plan.buffers.iter().zip(plan::lifetimes(plan)).map(node).collect(), memory_hint)
    }

    pub(crate) fn solve(problem: Problem<Dim>, memory_hint: &SymbolValues) -> Result<Self> {
        let used: BTreeSet<_> = problem.nodes().iter().flatten().flat_map(|node| node.size.symbols()).collect();
        let (symbols, hint): (Vec<_>, Vec<_>) = memory_hint
            .iter()
            .filter(|(symbol, _)| used.contains(symbol))
            .map(|(symbol, value)| (symbol, usize::try_from(value).unwrap_or(0)))
            .unzip();
        let size_at = |size: &Dim, values: &[usize]| {
            let mut bound = SymbolValues::default();
            for (&symbol, &value) in symbols.iter().zip(values) {
                bound.set(symbol.clone(), i64::try_from(value).unwrap_or(i64::MAX));
            }
            // The planner tries values that the program's constraints may rule out.
            size.eval(&bound).map(|bytes| usize::try_from(bytes).unwrap_or(0))
        };
        Ok(Self { mem_schema: DeviceMemSchema::new(problem, &hint, size_at).map_err(planning_error)? })
    }

    /// Moves what it can of a plan's arena into its outputs, and plans the rest for sizes that are not known yet.
    #[doc(hidden)]
    pub fn at_typical_sizes(plan: &mut Plan) -> Result<Self> {
        plan::check(plan)?;
        plan::reuse_outputs(plan);
        let mut hint = SymbolValues::default();
        arena_symbols(plan).into_iter().for_each(|symbol| hint.set(symbol, TYPICAL_SIZE));
        Self::from_final_plan(plan, &hint)
    }

    /// The offsets and the arena's size at these sizes.
    pub fn resolve(&self, symbols: &SymbolValues) -> Result<DeviceResolvedMemSchema> {
        self.mem_schema.resolve(|size| eval_size(size, symbols)).map_err(planning_error)
    }

    /// A picture of the arena at these sizes, time against address, as SVG.
    pub fn to_svg(&self, symbols: &SymbolValues) -> Result<String> {
        let resolved = self.resolve(symbols)?;
        self.problem_at(symbols)?.to_svg(&resolved).map_err(planning_error)
    }

    pub(crate) fn lay_out(&self, device: &Device, symbols: &SymbolValues) -> Result<ArenaLayout> {
        let schema = self.resolve(symbols)?;
        let chunks = self.chunks(&schema, symbols, device.max_allocation_bytes())?;
        Ok(ArenaLayout { symbols: symbols.clone(), schema, chunks })
    }

    /// Fails unless another handler's layout serves this one's plan.
    pub(crate) fn check(&self, device: &Device, ArenaLayout { symbols, schema, chunks }: &ArenaLayout) -> Result<()> {
        let why = match self.problem_at(symbols)?.check(schema) {
            Err(violation) => violation.to_string(),
            Ok(()) if *chunks != self.chunks(schema, symbols, device.max_allocation_bytes())? => {
                "its sizes differ".into()
            }
            Ok(()) => return Ok(()),
        };
        Err(Error::invalid(format!("the session handler's arena does not fit the program: {why}"))
            .help("make the handler from the plan of this computation, on this device"))
    }

    fn problem_at(&self, symbols: &SymbolValues) -> Result<Problem> {
        self.mem_schema.problem().evaluate(|size| eval_size(size, symbols)).map_err(planning_error)
    }

    /// The offsets and sizes of chunks of at most `limit` bytes. Each buffer is whole in the last chunk that starts
    /// at or before it, so chunks may cover some offsets twice.
    fn chunks(
        &self,
        schema: &DeviceResolvedMemSchema,
        symbols: &SymbolValues,
        limit: usize,
    ) -> Result<Vec<(usize, usize)>> {
        if schema.memory_size <= limit {
            let is_used = schema.offsets_by_node.iter().any(Option::is_some);
            return Ok(is_used.then_some((0, schema.memory_size)).into_iter().collect());
        }
        let problem = self.problem_at(symbols)?;
        let nodes = problem.nodes().iter().zip(&schema.offsets_by_node);
        let mut placed: Vec<_> = nodes.filter_map(|(node, offset)| Some(((*offset)?, node.as_ref()?.size))).collect();
        placed.sort_unstable_by_key(|&(offset, bytes)| (offset, Reverse(bytes)));
        let mut chunks: Vec<(usize, usize)> = Vec::new();
        for (offset, bytes) in placed {
            match chunks.last_mut() {
                Some((start, size)) if offset + bytes - *start <= limit => *size = (offset + bytes - *start).max(*size),
                _ => chunks.push((offset, bytes)),
            }
        }
        Ok(chunks)
    }
}

impl SessionStateHandler for DeviceSessionHandler {
    /// Resolves the schema at the state's sizes, and takes an arena from the device's pool.
    fn before_plan_eval(&self, state: &mut SessionState) -> Result<()> {
        state.release();
        state.take_arena(Arc::new(self.lay_out(&state.device, &state.symbols)?))
    }

    /// Returns the arena to the pool. Its next user queues behind this execution.
    fn after_plan_eval(&self, state: &mut SessionState) -> Result<()> {
        state.release();
        Ok(())
    }
}

impl SessionState {
    /// The state of an execution on this device at these sizes. It has no arena yet.
    pub fn new(device: &Device, symbols: SymbolValues) -> Self {
        Self { device: device.clone(), symbols, lease: None }
    }

    /// The device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The values of the symbolic sizes.
    pub fn symbols(&self) -> &SymbolValues {
        &self.symbols
    }

    /// The layout of the arena, while the state holds one.
    pub fn resolved_mem_schema(&self) -> Option<&DeviceResolvedMemSchema> {
        self.lease.as_ref().map(|lease| &lease.layout.schema)
    }

    pub(crate) fn layout(&self) -> Option<&Arc<ArenaLayout>> {
        self.lease.as_ref().map(|lease| &lease.layout)
    }

    pub(crate) fn take_arena(&mut self, layout: Arc<ArenaLayout>) -> Result<()> {
        let arena = self.device.take_arena(&layout.chunks.iter().map(|&(_, bytes)| bytes).collect::<Vec<_>>());
        let arena = arena.map_err(|error| error.about(format!("an arena of {} bytes", layout.schema.memory_size)))?;
        self.lease = Some(Lease { layout, arena });
        Ok(())
    }

    pub(crate) fn chunks(&self) -> &[Allocation] {
        self.lease.as_ref().map_or(&[], |lease| &lease.arena.chunks[..lease.layout.chunks.len()])
    }

    /// The number of the chunk that holds a buffer, and its offset there.
    pub(crate) fn locate(&self, buffer: BufferId) -> Option<(usize, usize)> {
        let layout = self.layout()?;
        let offset = layout.schema.offsets_by_node[buffer.index()]?;
        let chunk = layout.chunks.partition_point(|&(start, _)| start <= offset).checked_sub(1)?;
        Some((chunk, offset - layout.chunks[chunk].0))
    }

    fn release(&mut self) {
        if let Some(lease) = self.lease.take() {
            self.device.return_arena(lease.arena);
        }
    }
}

impl Drop for SessionState {
    fn drop(&mut self) {
        self.release();
    }
}

/// The symbols that the sizes in the arena depend on.
fn arena_symbols(plan: &Plan) -> BTreeSet<Symbol> {
    plan.buffers.iter().filter(|buffer| buffer.home == Home::Arena).flat_map(|buffer| buffer.bytes.symbols()).collect()
}

/// The value of a size that may not be negative.
pub(crate) fn eval_size(size: &Dim, symbols: &SymbolValues) -> Result<usize> {
    let value = size.eval(symbols)?;
    usize::try_from(value).map_err(|_| Error::invalid(format!("the size {size} is {value}")))
}

fn planning_error(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot plan the arena: {error}"))
}
