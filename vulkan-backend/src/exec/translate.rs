//! Steps that need no host, to commands at known sizes and addresses, in batches of bounded length and work.

pub(super) mod ahead;

use std::sync::Arc;

use vulkhlo_core::{Dim, Error, Result, Symbol, SymbolValues};

use super::bindings::{self, Bindings, Operand};
use super::command::{Action, Command, Launch, Work};
use super::copy;
use super::frame::Frame;
use super::hazards::{Access, Hazards};
use super::program::CompiledKernel;
use super::table::{self, Table};
use super::watchdog::Load;
use crate::device::{Allocation, Device, Purpose, Region};
use vulkhlo_compiler::plan::{Dispatch, KernelInfo, Step, View};
use vulkhlo_compiler::shader::spirv::Layout;

/// The most commands in a batch.
pub(super) const BATCH_COMMANDS: usize = 1024;

/// Memory for staged views. It grows by doubling, and keeps what earlier commands use.
#[derive(Default)]
pub(super) struct Scratch(Vec<Allocation>);

impl Scratch {
    pub fn bytes(&self) -> usize {
        self.0.iter().map(Allocation::bytes).sum()
    }

    fn region(&mut self, device: &Device, bytes: usize) -> Result<Region> {
        let largest = self.0.last().map_or(0, Allocation::bytes);
        if largest < bytes {
            let roomy = bytes.max(device.max_allocation_bytes().min(2 * largest));
            self.0.push(device.allocate(roomy, Purpose::Scratch)?);
        }
        Ok(self.0[self.0.len() - 1].region(0, bytes))
    }
}

/// Whether the host has to wait for the device somewhere in a step.
pub(super) fn needs_host(step: &Step) -> bool {
    match step {
        Step::Dispatch(_) | Step::Copy { .. } => false,
        Step::Repeat { body, .. } => body.iter().any(needs_host),
        Step::BySize { branches, .. } => branches.iter().flatten().any(needs_host),
        Step::While { .. } | Step::Switch { .. } | Step::Host { .. } => true,
    }
}

/// The counter of a [`Step::Repeat`].
pub(super) struct Counter<'a> {
    symbol: &'a Symbol,
    next: &'a Dim,
    end: i64,
    /// The value that the next call of [`Self::advance`] binds, unless it follows from the last.
    first: Option<i64>,
    current: i64,
    shadowed: Option<i64>,
}

impl<'a> Counter<'a> {
    pub fn new(symbol: &'a Symbol, [start, end, next]: [&'a Dim; 3], values: &SymbolValues) -> Result<Self> {
        let (first, end) = (Some(start.eval(values)?), end.eval(values)?);
        Ok(Self { symbol, next, end, first, current: 0, shadowed: values.get(symbol) })
    }

    /// Binds the symbol for the next iteration and returns its value, if there is one.
    pub fn advance(&mut self, values: &mut SymbolValues) -> Result<Option<i64>> {
        self.current = match self.first.take() {
            Some(first) => first,
            None => match self.next.eval(values)? {
                next if next > self.current => next,
                next => return Err(Error::internal(format!("a loop's counter goes from {} to {next}", self.current))),
            },
        };
        let value = Some(self.current).filter(|&value| value < self.end);
        if let Some(bound) = value.or(self.shadowed) {
            values.set(self.symbol.clone(), bound);
        }
        Ok(value)
    }
}

/// Takes a full batch. Each batch ends with a barrier.
pub(super) type Sink<'s> = &'s mut dyn FnMut(&[Command]) -> Result<()>;

pub(super) struct Translator<'a, 's> {
    frame: &'a Frame<'a>,
    values: &'s mut SymbolValues,
    scratch: &'s mut Scratch,
    table: Option<&'s Table>,
    sink: Sink<'s>,
    loop_depth: usize,
    hazards: Hazards,
    batch: Vec<Command<'a>>,
    batch_load: Load,
    /// The batch's arguments that are not pushed.
    arguments: Vec<u32>,
}

impl<'a, 's> Translator<'a, 's> {
    pub fn new(
        frame: &'a Frame<'a>,
        values: &'s mut SymbolValues,
        scratch: &'s mut Scratch,
        table: Option<&'s Table>,
        sink: Sink<'s>,
    ) -> Self {
        Self {
            frame,
            values,
            scratch,
            table,
            sink,
            loop_depth: 0,
            hazards: Hazards::default(),
            batch: Vec::new(),
            batch_load: Load::default(),
            arguments: Vec::new(),
        }
    }

    /// Hands each full batch to the sink, and returns the last.
    pub fn translate(mut self, steps: &'a [Step]) -> Result<Vec<Command<'a>>> {
        self.steps(steps)?;
        Ok(self.take_batch())
    }

    fn steps(&mut self, steps: &'a [Step]) -> Result<()> {
        for step in steps {
            match step {
                Step::Dispatch(dispatch) => {
                    self.dispatch(dispatch).map_err(|error| error.about(&dispatch.info.label))?
                }
                Step::Copy { from, to } => {
                    self.copy(
                        self.frame.locate(from, self.values)?.region,
                        self.frame.locate(to, self.values)?.region,
                    )?;
                }
                Step::Repeat { symbol, start, end, next, body } => {
                    let mut counter = Counter::new(symbol, [start, end, next], self.values)?;
                    self.loop_depth += 1;
                    while counter.advance(self.values)?.is_some() {
                        self.steps(body)?;
                    }
                    self.loop_depth -= 1;
                }
                Step::BySize { size, branches } => self.steps(Step::version(size, branches, self.values)?)?,
                Step::While { .. } | Step::Switch { .. } | Step::Host { .. } => {
                    return Err(Error::internal("a step that needs the host cannot be recorded"));
                }
            }
        }
        Ok(())
    }

    fn copy(&mut self, from: Region, to: Region) -> Result<()> {
        if from.bytes != to.bytes || (from != to && from.overlaps(&to)) {
            return Err(Error::internal("the views of a copy overlap, or differ in size"));
        }
        if from.bytes == 0 || from == to {
            return Ok(());
        }
        let work = |region: Region| Work { bytes: 2 * region.bytes as u64, ..Work::default() };
        let Some((kernel, info)) = &self.frame.program.copy else {
            return self.push(Action::Copy { from, to }, work(from), &[Access::read(from), Access::write(to)]);
        };
        copy::pieces(from, to).try_for_each(|copy::Piece { slots, sizes, groups }| {
            let operand = |(view, &slot)| Operand { slot, view, extent: view, moves: false };
            let operands = slots.into_iter().zip(kernel.kernel.slots()).map(operand).collect();
            self.launch((kernel, info), operands, sizes.into(), [groups, 1, 1], work(slots[0]))
        })
    }

    fn dispatch(&mut self, dispatch: &'a Dispatch) -> Result<()> {
        let Some(groups) = self.groups(dispatch)? else { return Ok(()) };
        let compiled = &self.frame.program.kernels[dispatch.kernel.index()];
        let kernel = &compiled.kernel;
        let operand = |(view, &slot)| self.operand(view, slot);
        let operands = dispatch.views.iter().zip(kernel.slots()).map(operand).collect::<Result<Vec<_>>>()?;
        let count = |amount: &Dim| amount.eval(self.values).map_or(0, |amount| amount.max(0) as u64);
        let (flops, effort) = (count(&dispatch.info.flops), count(&dispatch.info.effort));
        let serial = groups.into_iter().chain([kernel.workgroup_size()]).fold(effort, |all, n| all / u64::from(n));
        let work =
            Work { flops, bytes: operands.iter().map(|operand| operand.view.bytes as u64).sum(), effort, serial };
        let sizes = dispatch.params.iter().map(|param| word(param, self.values)).collect::<Result<_>>()?;
        self.launch((compiled, &dispatch.info), operands, sizes, groups, work)
    }

    fn launch(
        &mut self,
        (kernel, info): (&CompiledKernel, &'a Arc<KernelInfo>),
        operands: Vec<Operand>,
        sizes: Vec<u32>,
        groups: [u32; 3],
        work: Work,
    ) -> Result<()> {
        let (program, target) = (self.frame.program, self.frame.program.device.target());
        let Bindings { layout, regions: bindings, words, accesses, staged } = match self.table {
            Some(table) => bindings::point(operands, target, |bytes| self.enter_scratch(table, bytes))?,
            None => bindings::bind(operands, target, |bytes| self.scratch.region(&program.device, bytes))?,
        };
        let (push_constants, arguments) = match self.table.map(|table| halves(table.address())) {
            None => ([sizes, words].concat(), Vec::new()),
            Some(table) if Layout::pushes_arguments(&kernel.kernel, target) => {
                ([table, words, sizes].concat(), Vec::new())
            }
            Some(table) => (table, [words, sizes].concat()),
        };
        let pipeline = program.pipeline(kernel, &layout)?;
        let launch =
            Launch { info, pipeline, bindings, push_constants, arguments, first_group: [0; 3], groups, indirect: None };

        staged.iter().try_for_each(|staged| self.copy(staged.view, staged.copy))?;
        let operations = work.load().operations;
        let parts = operations.div_ceil(program.device.allowance(operations));
        if parts > 1 {
            self.push_in_parts(&launch, parts, work, &accesses)?;
        } else {
            self.push(Action::Dispatch(launch), work, &accesses)?;
        }
        staged.iter().filter(|staged| staged.written).try_for_each(|staged| self.copy(staged.copy, staged.view))
    }

    /// Scratch memory, whose address is in the table for the commands that follow.
    fn enter_scratch(&mut self, table: &Table, bytes: usize) -> Result<Region> {
        let (memory, (entry, to)) = (self.scratch.region(&self.frame.program.device, bytes)?, table.scratch_entry());
        // Whatever uses the scratch memory, before or after, reads that entry.
        let users = Access::write(table::region(entry, 0, usize::MAX));
        self.push(Action::Update { to, words: halves(memory.address()) }, Work::default(), &[users])?;
        Ok(table::region(entry, 0, bytes))
    }

    /// The counts of workgroups, unless there are none.
    fn groups(&self, dispatch: &Dispatch) -> Result<Option<[u32; 3]>> {
        let [x, y, z] = dispatch.groups.each_ref().map(|count| count.eval(self.values));
        let (counts, limits) = ([x?, y?, z?], self.frame.program.device.max_groups());
        if counts.iter().any(|&count| count <= 0) {
            return Ok(None);
        }
        if counts.iter().zip(limits).any(|(&count, limit)| count > limit.into()) {
            return Err(Error::exhausted(format!(
                "{counts:?} workgroups are needed, but the device allows {limits:?}"
            ))
            .help("use smaller tensors"));
        }
        Ok(Some(counts.map(|count| count as u32)))
    }

    fn operand(&self, view: &View, slot: vulkhlo_compiler::shader::SlotUse) -> Result<Operand> {
        let located = self.frame.locate(view, self.values)?;
        let moves = view.offset.as_constant().is_none();
        let fits = located.buffer.bytes as u64 <= self.frame.program.device.target().caps.max_binding_bytes;
        let extent = if moves && self.loop_depth > 0 && fits { located.buffer } else { located.region };
        Ok(Operand { slot, view: located.region, extent, moves })
    }

    /// Spreads the workgroups of a launch that is too long for the watchdog over several batches.
    fn push_in_parts(&mut self, launch: &Launch<'a>, parts: u64, work: Work, accesses: &[Access]) -> Result<()> {
        let axis = (0..3).max_by_key(|&axis| launch.groups[axis]).unwrap_or(0);
        let all = launch.groups[axis];
        let step = (u64::from(all) / parts).max(1) as u32;
        for first in (0..all).step_by(step as usize) {
            let mut part = launch.clone();
            (part.first_group[axis], part.groups[axis]) = (first, step.min(all - first));
            let share = |amount: u64| (u128::from(amount) * u128::from(part.groups[axis]) / u128::from(all)) as u64;
            let work = Work { flops: share(work.flops), bytes: share(work.bytes), effort: share(work.effort), ..work };
            self.push(Action::Dispatch(part), work, accesses)?;
        }
        Ok(())
    }

    fn push(&mut self, mut action: Action<'a>, work: Work, accesses: &[Access]) -> Result<()> {
        let program = self.frame.program;
        let arguments = if let Action::Dispatch(launch) = &action { launch.arguments.len() } else { 0 };
        self.batch_load = self.batch_load.plus(work.load());
        let is_full = self.batch.len() + 1 == BATCH_COMMANDS
            || 4 * (self.arguments.len() + arguments) > program.argument_bytes
            || !program.device.allows(self.batch_load);
        if is_full && !self.batch.is_empty() {
            let batch = self.take_batch();
            (self.sink)(&batch)?;
            self.batch_load = work.load();
        }
        if let (Action::Dispatch(launch), Some(table), 1..) = (&mut action, self.table, arguments) {
            launch.push_constants.push((table.arguments_start() + 4 * self.arguments.len()) as u32);
            self.arguments.append(&mut launch.arguments);
            self.arguments.resize(self.arguments.len().next_multiple_of(2), 0);
        }
        self.batch.push(Command { barrier_before: self.hazards.admit(accesses), action, work });
        Ok(())
    }

    /// Ends the batch. It starts by writing its arguments over those of the batch before.
    fn take_batch(&mut self) -> Vec<Command<'a>> {
        let (mut batch, words) = (std::mem::take(&mut self.batch), std::mem::take(&mut self.arguments));
        self.hazards.clear();
        if let Some(table) = self.table.filter(|_| !words.is_empty()) {
            batch[0].barrier_before = true;
            let action = Action::Update { to: table.arguments(0, 4 * words.len()), words };
            batch.insert(0, Command { barrier_before: false, action, work: Work::default() });
        }
        batch
    }
}

/// The low and the high word of an address.
fn halves(address: u64) -> Vec<u32> {
    vec![address as u32, (address >> 32) as u32]
}

/// A size as a push constant.
fn word(size: &Dim, values: &SymbolValues) -> Result<u32> {
    match size.eval(values)? {
        value if (i32::MIN.into()..=u32::MAX.into()).contains(&value) => Ok(value as u32),
        value => Err(Error::exhausted(format!("the size {size} is {value}, but kernels count in 32 bits"))
            .help("use smaller tensors")),
    }
}
