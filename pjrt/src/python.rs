//! What the library and its Python package ask of each other, beside PJRT. `library.py` is the other half.

use std::sync::{PoisonError, RwLock};

use vulkhlo::{Error, ErrorKind, PjRtClient, Result};
use vulkhlo_core::ir::{Tensor, TensorType};
use vulkhlo_vulkan::DeviceKind;

use crate::abi::{List, View, guarded};
use crate::{analysis, device, event, job};

/// Adds a byte string to a reply.
type Push = extern "C" fn(&mut Vec<Vec<u8>>, &List<u8>);

/// Takes a number and byte strings, and pushes byte strings. If it returns false, the last of those is a message.
type Hook = extern "C" fn(u64, &View<View<u8>>, Push, &mut Vec<Vec<u8>>) -> bool;

#[derive(Clone, Copy)]
struct Hooks {
    callback: Hook,
    partition: Hook,
}

static HOOKS: RwLock<Option<Hooks>> = RwLock::new(None);

/// The functions must last as long as the process, and any thread may call them.
#[unsafe(no_mangle)]
extern "C" fn vulkhlo_set_hooks(callback: Hook, partition: Hook) {
    *HOOKS.write().unwrap_or_else(PoisonError::into_inner) = Some(Hooks { callback, partition });
}

/// Opens the best device, and passes `report` its name or the error. Returns 2 for a GPU, 1 for a CPU and 0 for none.
#[unsafe(no_mangle)]
extern "C" fn vulkhlo_probe(report: extern "C" fn(&View<u8>)) -> i32 {
    let (class, text) = match guarded(|| Ok(device::vulkan(PjRtClient::gpu(1.0, false)?.devices()[0])?.info().clone()))
    {
        Ok(info) => (if info.kind == DeviceKind::Cpu { 1 } else { 2 }, info.name),
        Err(error) => (0, error.to_string()),
    };
    report(&View::from(&text));
    class
}

/// For the end of the process: waits until the devices have done all that they were given, and leaves the job.
#[unsafe(no_mangle)]
extern "C" fn vulkhlo_drain() {
    vulkhlo_vulkan::finish_all_work();
    event::drain();
    // The process will wait for the others in JAX's own barrier, so those that wait for it here must hear first.
    job::leave(&device::all_local());
}

/// Passes `report` the plan of a serialized executable, or else the error, and returns false.
#[unsafe(no_mangle)]
extern "C" fn vulkhlo_plan(serialized: &List<u8>, report: extern "C" fn(&View<u8>)) -> bool {
    let text = guarded(|| analysis::plan_text(serialized.get()));
    report(&View::from(&text.as_ref().map_or_else(Error::to_string, String::clone)));
    text.is_ok()
}

fn hooks() -> Option<Hooks> {
    *HOOKS.read().unwrap_or_else(PoisonError::into_inner)
}

fn call<'a>(hook: Hook, number: u64, inputs: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<Vec<u8>>> {
    extern "C" fn push(reply: &mut Vec<Vec<u8>>, bytes: &List<u8>) {
        reply.push(bytes.get().to_vec());
    }
    let (inputs, mut reply) = (inputs.into_iter().map(View::of).collect::<Vec<_>>(), Vec::new());
    if hook(number, &View::of(&inputs), push, &mut reply) {
        return Ok(reply);
    }
    Err(Error::new(ErrorKind::Internal, String::from_utf8_lossy(&reply.pop().unwrap_or_default())))
}

/// Runs the Python function that `Op::Callback` names.
pub fn callback(id: u64, operands: &[Tensor], results: &[TensorType]) -> Result<Vec<Tensor>> {
    let hooks = hooks().ok_or_else(|| Error::unsupported("callbacks need the Python package `vulkhlo`"))?;
    let operands: Vec<_> = operands.iter().map(Tensor::unpacked).collect();
    let reply = call(hooks.callback, id, operands.iter().map(AsRef::as_ref))?;
    if reply.len() != results.len() {
        return Err(Error::invalid(format!("a callback gave {} results, not {}", reply.len(), results.len())));
    }
    let tensor = |(ty, bytes): (&TensorType, Vec<u8>)| {
        Tensor::from_unpacked(ty.element, ty.constant_dims().unwrap_or_default(), &bytes)
    };
    results.iter().zip(reply).map(tensor).collect()
}

/// As many of these as Shardy can make: the module with shardings for its inputs and outputs, then one device's part.
pub fn partition(module: &[u8], partitions: usize) -> Result<Vec<Vec<u8>>> {
    hooks().map_or(Ok(Vec::new()), |hooks| call(hooks.partition, partitions as u64, [module]))
}
