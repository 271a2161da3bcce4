//! The host's part of an execution: control flow, collectives, and replaying or recording what lies between.

use std::time::Instant;

use vulkhlo_core::collectives::Collectives;
use vulkhlo_core::ir::{Element, Op, Tensor, TensorType};
use vulkhlo_core::{Error, Result, SymbolValues};

use super::command::Command;
use super::frame::Frame;
use super::profiler::Profiler;
use super::recording::{Kept, Recording, Segment, SegmentKey};
use super::translate::ahead::can_run_ahead;
use super::translate::{Counter, Translator, needs_host};
use crate::device::{CommandBuffer, Device, Encoder, Stream};
use vulkhlo_compiler::plan::{Step, View};

pub(super) struct Run<'a, 'd> {
    pub frame: &'a Frame<'a>,
    pub stream: &'a mut Stream<'d>,
    pub recording: &'a mut Recording,
    pub collectives: &'a mut dyn Collectives,
    pub profiler: Option<&'a mut Profiler>,
    pub values: SymbolValues,
    /// The counters of the loops that the host is running.
    pub counters: Vec<i64>,
}

impl<'a> Run<'a, '_> {
    /// Runs steps, up to commands that wait in the stream.
    pub fn steps(&mut self, mut steps: &'a [Step]) -> Result<()> {
        while let Some(step) = steps.first() {
            let done = if needs_host(step) { self.host_step(step).map(|()| 1)? } else { self.segment(steps)? };
            steps = &steps[done..];
        }
        Ok(())
    }

    fn host_step(&mut self, step: &'a Step) -> Result<()> {
        match step {
            Step::While { condition, flag, body } => {
                let (may_gate, mut iterations) = (self.profiler.is_none() && can_run_ahead(step), 0);
                self.steps(condition)?;
                while self.collectives.check_interrupt().and_then(|()| self.fetch(flag))? != [0] {
                    // What runs in vain is then at most half of what ran before.
                    let wanted = iterations / 2;
                    let gated = if may_gate && wanted > 1 { self.gated(flag, [body, condition])? } else { None };
                    iterations += match gated {
                        Some((commands, most)) => {
                            (0..wanted.min(most)).for_each(|_| self.stream.push(commands));
                            wanted.min(most)
                        }
                        None => self.steps(body).and_then(|()| self.steps(condition)).map(|()| 1)?,
                    };
                }
                Ok(())
            }
            Step::Switch { selector, is_pred, branches } => {
                let chosen = if *is_pred {
                    usize::from(self.fetch(selector)? == [0])
                } else {
                    u32::from_ne_bytes(self.fetch(selector)?) as usize
                };
                self.steps(&branches[chosen.min(branches.len() - 1)])
            }
            Step::Repeat { symbol, start, end, next, body } => {
                let mut counter = Counter::new(symbol, [start, end, next], &self.values)?;
                while let Some(value) = counter.advance(&mut self.values)? {
                    self.counters.push(value);
                    self.steps(body)?;
                    self.counters.pop();
                }
                Ok(())
            }
            Step::BySize { size, branches } => self.steps(Step::version(size, branches, &self.values)?),
            Step::Host { op, operands, results } => self.call_host(op, operands, results),
            Step::Dispatch(_) | Step::Copy { .. } => Err(Error::internal("the host cannot run a device's step")),
        }
    }

    /// Replays or records the steps up to the next that needs the host, and returns their number.
    fn segment(&mut self, steps: &'a [Step]) -> Result<usize> {
        let key = SegmentKey { first_step: steps.as_ptr() as usize, counters: self.counters.clone() };
        let known = self.recording.segments.get(&key);
        if let (Some(Segment { steps, batches: Some(batches) }), None) = (known, &self.profiler) {
            for (index, &batch) in batches.iter().enumerate() {
                if index > 0 {
                    self.stream.submit()?;
                }
                self.stream.push(batch);
            }
            return Ok(*steps);
        }

        let count = steps.iter().take_while(|step| !needs_host(step)).count();
        let keep = known.is_none() && self.profiler.is_none() && self.recording.has_room();
        let Recording { kept, scratch, segments, table, .. } = &mut *self.recording;
        let mut writer = BatchWriter {
            device: &self.frame.program.device,
            stream: self.stream,
            profiler: self.profiler.as_deref_mut(),
            kept,
            batches: keep.then(Vec::new),
            commands: 0,
        };
        let mut sink = |batch: &[Command]| writer.write(batch).and_then(|()| writer.stream.submit());
        let translator = Translator::new(self.frame, &mut self.values, scratch, table.as_ref(), &mut sink);
        let last = translator.translate(&steps[..count])?;
        writer.write(&last)?;
        if keep {
            segments.insert(key, Segment { steps: count, batches: writer.batches });
        }
        Ok(count)
    }

    /// An iteration that does nothing unless the flag is set, and how often one submission may hold it.
    fn gated(&mut self, flag: &'a View, iteration: [&'a [Step]; 2]) -> Result<Option<(CommandBuffer, usize)>> {
        let key = SegmentKey { first_step: std::ptr::from_ref(flag) as usize, counters: self.counters.clone() };
        let known = self.recording.gated.get(&key).copied();
        if known.is_some() || !self.recording.has_room() {
            return Ok(known.flatten());
        }
        let (Recording { kept, scratch, table, gated, .. }, mut is_whole) = (&mut *self.recording, true);
        let mut sink = |_: &[Command]| {
            is_whole = false;
            Ok(())
        };
        let translator = Translator::new(self.frame, &mut self.values, scratch, table.as_ref(), &mut sink);
        let translated = translator.gated(flag, iteration)?.filter(|_| is_whole);
        let mut recorded = None;
        if let Some((batch, most)) = translated.filter(|(it, _)| kept.reserve(it.iter().map(Command::weight).sum(), 0))
        {
            self.frame.program.device.count_recording();
            let mut encoder = kept.store.begin()?;
            encode(&batch, &mut encoder)?;
            recorded = Some((encoder.finish()?, most));
        }
        Ok(*gated.entry(key).or_insert(recorded))
    }

    /// Waits for the device, and reads the first bytes of a view.
    fn fetch<const N: usize>(&mut self, view: &View) -> Result<[u8; N]> {
        let (located, device) = (self.frame.locate(view, &self.values)?, &self.frame.program.device);
        if located.region.bytes < N {
            return Err(Error::internal("the view of a flag or selector is too short"));
        }
        let mut bytes = [0; N];
        if located.memory.is_readable() {
            self.stream.finish()?;
            located.memory.read_mapped(located.offset, &mut bytes);
            return Ok(bytes);
        }

        // The copy rides with the batch that computes the value.
        let Recording { kept, fetches, mailbox, .. } = &mut *self.recording;
        let mailbox = match mailbox {
            Some(mailbox) => mailbox,
            None => mailbox.insert(device.allocate_on_host(size_of::<u32>())?),
        };
        let region = located.memory.region(located.offset, N);
        if !fetches.contains_key(&region) && kept.reserve(1, 0) {
            device.count_recording();
            let mut encoder = kept.store.begin()?;
            encoder.copy(region, mailbox.region(0, N));
            fetches.insert(region, encoder.finish()?);
        }
        let copy = fetches.get(&region).copied();
        copy.into_iter().for_each(|copy| self.stream.push(copy));
        self.stream.finish()?;
        match copy {
            Some(_) => mailbox.read_mapped(0, &mut bytes),
            None => device.read(located.memory, located.offset, &mut bytes, self.stream.ticket())?,
        }
        Ok(bytes)
    }

    fn call_host(&mut self, op: &Op, operands: &[(View, TensorType)], results: &[(View, TensorType)]) -> Result<()> {
        // An id is known ahead, and is written in the queue's order.
        if matches!(op, Op::Collective(_) | Op::Callback { .. }) {
            self.stream.finish()?;
        }
        let started = Instant::now();
        let mut tensors = operands.iter().map(|(view, ty)| self.download(view, ty)).collect::<Result<Vec<_>>>()?;
        let concrete = |(_, ty): &(View, TensorType)| Ok(TensorType::new(ty.element, ty.eval(&self.values)?));
        let types = results.iter().map(concrete).collect::<Result<Vec<_>>>()?;
        let id = |id: u32| Ok::<_, Error>(vec![Tensor::from_slice(Element::U32, Vec::new(), &[id])?]);
        let answers = match op {
            Op::Collective(collective) => vec![self.collectives.run(collective, tensors.remove(0), &types[0])?],
            Op::Callback { id, .. } => self.collectives.callback(*id, tensors, &types)?,
            Op::ReplicaId => id(self.collectives.replica_id())?,
            Op::PartitionId => id(self.collectives.partition_id())?,
            Op::RunNumber => id(self.collectives.run_number())?,
            _ => return Err(Error::internal(format!("the host cannot run {}", op.name()))),
        };

        let found: Vec<_> = answers.iter().map(Tensor::ty).collect();
        if found != types {
            let list = |types: &[TensorType]| types.iter().map(TensorType::to_string).collect::<Vec<_>>().join(", ");
            return Err(Error::invalid(format!(
                "{} must give ({}), but gave ({})",
                op.name(),
                list(&types),
                list(&found)
            )));
        }
        for ((view, _), tensor) in results.iter().zip(&answers) {
            let located = self.frame.locate(view, &self.values)?;
            expect_same_size(located.region.bytes, tensor)?;
            self.stream.write(located.memory, located.offset, tensor.data())?;
        }
        if let Some(profiler) = &mut self.profiler {
            profiler.add_host_step(op.name(), started.elapsed());
        }
        Ok(())
    }

    fn download(&self, view: &View, ty: &TensorType) -> Result<Tensor> {
        let located = self.frame.locate(view, &self.values)?;
        let mut tensor = Tensor::zeros(ty.element, ty.eval(&self.values)?)?;
        expect_same_size(located.region.bytes, &tensor)?;
        self.frame.program.device.read(located.memory, located.offset, tensor.data_mut(), self.stream.ticket())?;
        Ok(tensor)
    }
}

fn expect_same_size(view_bytes: usize, tensor: &Tensor) -> Result<()> {
    if view_bytes != tensor.data::<u8>().len() {
        return Err(Error::internal(format!("a view of {view_bytes} bytes stands for {}", tensor.ty())));
    }
    Ok(())
}

/// Encodes the batches of one segment, and pushes them to the stream.
struct BatchWriter<'a, 'd> {
    device: &'a Device,
    stream: &'a mut Stream<'d>,
    profiler: Option<&'a mut Profiler>,
    kept: &'a mut Kept,
    /// The batches so far, as long as all of them are kept.
    batches: Option<Vec<CommandBuffer>>,
    commands: usize,
}

impl BatchWriter<'_, '_> {
    fn write(&mut self, batch: &[Command]) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        self.device.count_recording();
        if let Some(profiler) = &mut self.profiler {
            return profiler.time(batch, self.stream);
        }
        let weight = batch.iter().map(Command::weight).sum();
        self.batches = self.batches.take().filter(|_| self.kept.reserve(weight, self.commands));
        self.commands += weight;
        let Some(batches) = &mut self.batches else {
            return self.stream.submit_once(None, |encoder| encode(batch, encoder));
        };
        let mut encoder = self.kept.store.begin()?;
        encode(batch, &mut encoder)?;
        let buffer = encoder.finish()?;
        batches.push(buffer);
        self.stream.push(buffer);
        Ok(())
    }
}

fn encode(batch: &[Command], encoder: &mut Encoder) -> Result<()> {
    batch.iter().try_for_each(|command| command.encode(encoder))
}
