//! One run of an executable, on all its devices.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use vulkhlo::distributed::Replica;
use vulkhlo::{Error, PjRtBuffer, Result};
use vulkhlo_core::collectives::{Alone, Collectives};
use vulkhlo_core::ir::{Collective, Tensor, TensorType};

use crate::abi::args;
use crate::buffer::Buffer;
use crate::device::Device;
use crate::python;
use crate::summary::Summary;

pub fn execute(args: &mut args::LoadedExecutable_Execute) -> Result<()> {
    let (executable, options) = (args.executable.get()?, args.options.get()?);
    let (loaded, summary, lists) = (executable.loaded()?, &executable.summary, args.argument_lists.arguments()?);
    if options.num_send_ops + options.num_recv_ops > 0 {
        return Err(Error::unsupported("`send` and `recv` are not supported"));
    }
    let devices: Vec<&Device> = match (args.execute_device.optional(), &executable.placement.devices[..]) {
        (Some(device), [_]) => vec![device],
        (_, devices) => devices.iter().map(|device| &**device).collect(),
    };
    if lists.len() != devices.len() || lists.iter().any(|list| list.len() != summary.parameters.len()) {
        let (devices, parameters) = (devices.len(), summary.parameters.len());
        return Err(Error::invalid(format!("the program takes {parameters} arguments on each of {devices} devices")));
    }

    // The client counts only tensors, and the caller tokens too.
    let tensors: Vec<usize> =
        (0..summary.parameters.len()).filter(|&at| summary.parameters[at].tensor.is_some()).collect();
    let arrays: Vec<Vec<&PjRtBuffer>> =
        lists.iter().map(|list| tensors.iter().map(|&at| &list[at].array).collect()).collect();
    let kept = options.non_donatable_input_indices.get();
    let may_donate = |input: usize| !kept.contains(&(tensors[input] as i64));

    let outputs = if let [device] = devices[..] {
        vec![loaded.run(device.inner(), &arrays[0], &may_donate, &mut OneDevice)?]
    } else {
        let replicas: Vec<_> =
            devices.iter().zip(&arrays).map(|(it, args)| Replica { device: it.inner(), args }).collect();
        let callbacks = SharedCallbacks(Mutex::new(vec![VecDeque::new(); devices.len()]));
        let call =
            |rank, id, operands: Vec<Tensor>, results: &[TensorType]| callbacks.call(rank, id, &operands, results);
        loaded.run_replicas(&replicas, &may_donate, Some(&call))?
    };
    let outputs = outputs.into_iter().zip(devices).map(|(arrays, device)| with_tokens(summary, arrays, device));
    let outputs = outputs.collect::<Result<_>>()?;
    args.argument_lists.finish(outputs)
}

/// A buffer for each of the executable's outputs.
fn with_tokens(summary: &Summary, arrays: Vec<PjRtBuffer>, device: &Device) -> Result<Vec<Buffer>> {
    let mut arrays = arrays.into_iter().map(|array| Buffer::new(array, device));
    let buffers = summary.outputs.iter().map(|slot| match slot.tensor {
        Some(_) => arrays.next().ok_or_else(|| Error::internal("an execution gave too few outputs")),
        None => Buffer::token(device),
    });
    buffers.collect()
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
        let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if queues[rank].is_empty() {
            let outcome = python::callback(id, operands, results);
            queues.iter_mut().for_each(|queue| queue.push_back(outcome.clone()));
        }
        queues[rank].pop_front().expect("the queue was just filled")
    }
}
