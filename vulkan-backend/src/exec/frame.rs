//! The memory of one execution.

use std::borrow::Cow;

use vulkhlo_core::{Error, Result, SymbolValues};

use super::program::{Location, Owned, Program};
use super::{Input, table};
use crate::device::{Allocation, DeviceBuffer, Purpose, Region, Ticket};
use crate::session::{SessionState, eval_size};
use vulkhlo_compiler::plan::{BufferId, View};

pub(super) struct Frame<'a> {
    pub program: &'a Program,
    session: &'a SessionState,
    inputs: Vec<Source<'a>>,
    owned: Vec<Allocation>,
}

enum Source<'a> {
    Buffer(Cow<'a, DeviceBuffer>),
    /// Its memory is now this owned buffer's.
    TakenOver(usize),
}

/// A view at known sizes and addresses.
pub(super) struct Located<'a> {
    pub memory: &'a Allocation,
    /// From the start of `memory`.
    pub offset: usize,
    /// As recorded commands name it.
    pub region: Region,
    /// All of its buffer.
    pub buffer: Region,
}

impl<'a> Frame<'a> {
    /// Takes over what is donated, and allocates the other outputs.
    pub fn new<'i: 'a>(program: &'a Program, session: &'a SessionState, inputs: Vec<Input<'i>>) -> Result<Self> {
        let source = |input| match input {
            Input::Borrowed(buffer) => Source::Buffer(Cow::Borrowed(buffer)),
            Input::Donated(buffer) => Source::Buffer(Cow::Owned(buffer)),
        };
        let mut frame = Self { program, session, inputs: inputs.into_iter().map(source).collect(), owned: Vec::new() };
        for &Owned { buffer, donor } in &program.owned {
            let buffer = &program.buffers[buffer.index()];
            let allocate = || program.device.allocate(eval_size(&buffer.bytes, session.symbols())?, Purpose::Tensor);
            let memory = donor.and_then(|input| frame.take_over(input)).map_or_else(allocate, Ok);
            frame.owned.push(memory.map_err(|error| error.about(&buffer.name))?);
        }
        Ok(frame)
    }

    /// The memory of an input for the next owned buffer, if it is donated and nothing else shares it.
    fn take_over(&mut self, input: usize) -> Option<Allocation> {
        self.inputs[input] = match std::mem::replace(&mut self.inputs[input], Source::TakenOver(self.owned.len())) {
            Source::Buffer(Cow::Owned(buffer)) => match buffer.into_memory() {
                Ok(memory) => return Some(memory),
                Err(shared) => Source::Buffer(Cow::Owned(shared)),
            },
            borrowed => borrowed,
        };
        None
    }

    /// The values of the symbols outside any loop.
    pub fn symbols(&self) -> &'a SymbolValues {
        self.session.symbols()
    }

    /// The memory that may be elsewhere in the next execution, in the order of the table's entries.
    pub fn moving(&self) -> impl Iterator<Item = &Allocation> {
        (0..self.inputs.len()).map(|input| self.input(input)).chain(&self.owned).chain(self.session.chunks())
    }

    /// Everything that recorded commands depend on: the sizes, and where the memory is. With pointers, they depend only
    /// on which inputs are taken over.
    pub fn signature(&self) -> Vec<u64> {
        let sizes = self.symbols().iter().map(|(_, value)| value as u64);
        if self.program.takes_pointers {
            return sizes.chain(self.inputs.iter().map(|it| matches!(it, Source::TakenOver(_)).into())).collect();
        }
        sizes.chain(self.moving().map(Allocation::whole).flat_map(|it| [it.block, it.start as u64])).collect()
    }

    /// The allocation that holds a buffer, that one's entry of the table, and the buffer's offset in it.
    fn home(&self, id: BufferId) -> Result<(&Allocation, usize, usize)> {
        let (inputs, chunks) = (self.inputs.len(), self.session.chunks());
        let owned = |index: usize| (&self.owned[index], inputs + index, 0);
        Ok(match self.program.buffers[id.index()].location {
            Location::Input(input) => match &self.inputs[input] {
                Source::Buffer(buffer) => (buffer.memory(), input, 0),
                Source::TakenOver(index) => owned(*index),
            },
            Location::Owned(index) => owned(index),
            Location::Arena => {
                let (chunk, offset) = self.session.locate(id).ok_or_else(|| Error::internal("there is no arena"))?;
                (&chunks[chunk], inputs + self.owned.len() + chunk, offset)
            }
            Location::Constant(index) => {
                (&self.program.constants[index], inputs + self.owned.len() + chunks.len() + index, 0)
            }
        })
    }

    pub fn locate(&self, view: &View, values: &SymbolValues) -> Result<Located<'_>> {
        let (buffer, (memory, entry, start)) = (&self.program.buffers[view.buffer.index()], self.home(view.buffer)?);
        let name = |offset, bytes| {
            let region = memory.region(offset, bytes);
            if self.program.takes_pointers { table::region(entry, offset, bytes) } else { region }
        };
        let (size, bytes) = (eval_size(&buffer.bytes, self.symbols())?, eval_size(&view.bytes, values)?);
        if bytes == 0 {
            // An empty view may lie anywhere, even at the very end, where nothing can be bound.
            let region = name(0, 0);
            return Ok(Located { memory, offset: 0, region, buffer: region });
        }
        let offset = eval_size(&view.offset, values)?;
        if offset > size || bytes > size - offset {
            return Err(Error::internal(format!("{bytes} bytes at {offset} leave the {size} of {}", buffer.name)));
        }
        let offset = start + offset;
        Ok(Located { memory, offset, region: name(offset, bytes), buffer: name(start, size) })
    }

    /// The outputs, which are written when `ticket` is done.
    pub fn into_outputs(self, ticket: Ticket) -> Result<Vec<DeviceBuffer>> {
        let (program, symbols) = (self.program, self.symbols());
        let mut owned: Vec<_> = self.owned.into_iter().map(Some).collect();
        let mut outputs = Vec::with_capacity(program.outputs.len());
        for (ty, index) in &program.outputs {
            let mut memory = owned[*index].take().ok_or_else(|| Error::internal("two outputs share a buffer"))?;
            memory.busy_until = ticket;
            let mut output = DeviceBuffer::new(&program.device, ty.element, ty.eval(symbols)?, memory)?;
            output.maker = Some(program.name.clone());
            outputs.push(output);
        }
        Ok(outputs)
    }

    fn input(&self, input: usize) -> &Allocation {
        match &self.inputs[input] {
            Source::Buffer(buffer) => buffer.memory(),
            Source::TakenOver(index) => &self.owned[*index],
        }
    }
}
