//! One run of an executable, on all its devices.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use vulkhlo::distributed::Replica;
use vulkhlo::{Error, PjRtBuffer, PjRtLoadedExecutable, Result};
use vulkhlo_core::collectives::{Alone, Collectives};
use vulkhlo_core::ir::{Collective, Element, Tensor, TensorType};

use crate::abi::args;
use crate::buffer::{Buffer, Cell, Promise};
use crate::device::Device;
use crate::event::Event;
use crate::executable::Executable;
use crate::{lock, python, stream};

/// A run that is shorter than this is not worth waking two threads for.
const BRIEF: Duration = Duration::from_micros(250);

pub fn execute(args: &mut args::LoadedExecutable_Execute) -> Result<()> {
    let (executable, options) = (args.executable.get()?, args.options.get()?);
    let (loaded, summary, lists) = (executable.loaded()?, &executable.summary, args.argument_lists.arguments()?);
    if options.num_send_ops + options.num_recv_ops > 0 {
        return Err(Error::unsupported("`send` and `recv` are not supported"));
    }
    let devices = match (args.execute_device.optional(), &executable.placement.devices[..]) {
        (Some(device), [_]) => vec![device.shared()],
        (_, devices) => devices.to_vec(),
    };
    if lists.len() != devices.len() || lists.iter().any(|list| list.len() != summary.parameters.len()) {
        let (devices, parameters) = (devices.len(), summary.parameters.len());
        return Err(Error::invalid(format!("the program takes {parameters} arguments on each of {devices} devices")));
    }

    // The client counts only tensors, and the caller tokens too.
    let tensors: Vec<usize> =
        (0..summary.parameters.len()).filter(|&at| summary.parameters[at].tensor.is_some()).collect();
    let kept = options.non_donatable_input_indices.get();
    let donated = tensors.iter().zip(&loaded.signature().inputs);
    let donated: Vec<bool> = donated.map(|(&at, input)| input.donated && !kept.contains(&(at as i64))).collect();
    let inputs = lists.iter().map(|list| tensors.iter().map(|&at| list[at].array()).collect());
    let inputs = inputs.collect::<Result<_>>()?;
    // A call that is refused uses up nothing.
    for list in lists.iter().filter(|_| donated.contains(&true)) {
        loaded.signature().bind(&tensors.iter().map(|&at| list[at].ty()).collect::<Vec<_>>())?;
    }
    for (&at, _) in tensors.iter().zip(&donated).filter(|(_, donated)| **donated) {
        lists.iter().for_each(|list| list[at].delete());
    }

    let cells: Vec<Vec<Cell>> =
        devices.iter().map(|_| summary.outputs.iter().map(|_| Cell::default()).collect()).collect();
    let run = Run {
        executable: executable.clone(),
        loaded,
        devices: devices.clone(),
        inputs,
        donated,
        outputs: cells.clone(),
    };
    let streams: Vec<_> = devices.iter().map(|device| &device.stream).collect();
    // A callback may use the devices itself, so it must not run while it holds up their streams.
    let made = if summary.has_callbacks || executable.is_brief.load(Relaxed) && streams.iter().all(|it| it.is_idle()) {
        streams.iter().for_each(|stream| stream.drain());
        Event::ready(Ok(run.finish()?))
    } else {
        stream::submit(&streams, || run.finish())?
    };

    let buffers = |(cells, device): (Vec<Cell>, &Arc<Device>)| {
        let promises = cells.into_iter().map(|cell| Promise { made: made.clone(), cell });
        promises.zip(&summary.outputs).map(|(it, slot)| Buffer::new(it, slot.element(), slot.dims(), device)).collect()
    };
    let outputs = cells.into_iter().zip(&devices).map(buffers).collect();
    args.argument_lists.finish(outputs, &made)
}

/// An execution that has its arguments, though they may be yet to be computed. Each list has an entry for each device.
struct Run {
    executable: Executable,
    loaded: Arc<PjRtLoadedExecutable>,
    devices: Vec<Arc<Device>>,
    inputs: Vec<Vec<Promise>>,
    /// For each of a device's inputs, whether the run may use it up.
    donated: Vec<bool>,
    outputs: Vec<Vec<Cell>>,
}

impl Run {
    fn finish(self) -> Result<()> {
        let arrays = self.inputs.iter().map(|list| list.iter().map(Promise::wait).collect());
        let arrays: Vec<Vec<&PjRtBuffer>> = arrays.collect::<Result<_>>()?;
        let (may_donate, start) = (|input: usize| self.donated[input], Instant::now());
        let outputs = if let [device] = &self.devices[..] {
            vec![self.loaded.run(device.inner(), &arrays[0], &may_donate, &mut OneDevice)?]
        } else {
            let replicas: Vec<_> =
                self.devices.iter().zip(&arrays).map(|(it, args)| Replica { device: it.inner(), args }).collect();
            let callbacks = SharedCallbacks(Mutex::new(vec![VecDeque::new(); self.devices.len()]));
            let call =
                |rank, id, operands: Vec<Tensor>, results: &[TensorType]| callbacks.call(rank, id, &operands, results);
            self.loaded.run_replicas(&replicas, &may_donate, Some(&call))?
        };
        self.executable.is_brief.store(start.elapsed() < BRIEF, Relaxed);

        for ((arrays, cells), device) in outputs.into_iter().zip(&self.outputs).zip(&self.devices) {
            let mut arrays = arrays.into_iter();
            for (slot, cell) in self.executable.summary.outputs.iter().zip(cells) {
                let array = match slot.tensor {
                    Some(_) => arrays.next().ok_or_else(|| Error::internal("an execution gave too few outputs"))?,
                    // An empty array stands for a token, as in JAX.
                    None => PjRtBuffer::from_tensor(device.inner(), &Tensor::zeros(Element::Pred, vec![0])?)?,
                };
                cell.get_or_init(|| array);
            }
        }
        Ok(())
    }
}

/// A world of one device, and Python.
struct OneDevice;

impl Collectives for OneDevice {
    fn replica_id(&self) -> u32 {
        0
    }

    fn partition_id(&self) -> u32 {
        0
    }

    fn run(&mut self, collective: &Collective, operand: Tensor, result: &TensorType) -> Result<Tensor> {
        Alone.run(collective, operand, result)
    }

    fn callback(&mut self, id: u64, operands: Vec<Tensor>, results: &[TensorType]) -> Result<Vec<Tensor>> {
        python::callback(id, &operands, results)
    }
}

/// For each rank, the results of callbacks that another rank has reached first.
struct SharedCallbacks(Mutex<Vec<VecDeque<Result<Vec<Tensor>>>>>);

impl SharedCallbacks {
    /// A callback with an even number is inside a `shard_map`, and runs on each device. One with an odd number is
    /// reached by all devices in the same order and with the same operands, and runs once.
    fn call(&self, rank: usize, id: u64, operands: &[Tensor], results: &[TensorType]) -> Result<Vec<Tensor>> {
        if id.is_multiple_of(2) {
            return python::callback(id, operands, results);
        }
        let mut queues = lock(&self.0);
        if queues[rank].is_empty() {
            let outcome = python::callback(id, operands, results);
            queues.iter_mut().for_each(|queue| queue.push_back(outcome.clone()));
        }
        queues[rank].pop_front().expect("the queue was just filled")
    }
}
