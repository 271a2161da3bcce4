//! Fusion and the schedules for large tensors, which small random programs do not reach.

mod decoding;
mod fusion;
mod growth;
mod packed;
mod persistent;
mod schedules;
mod single;

use std::sync::LazyLock;

use vulkhlo_compiler::plan::Step;
use vulkhlo_core::collectives::Alone;
use vulkhlo_core::ir::{Element, Module, Tensor, TensorType};
use vulkhlo_core::{hlo, interpreter};
use vulkhlo_vulkan::{Device, DeviceBuffer, DeviceOptions, Executable, ForcedProfile};

use crate::compare::difference;

const REDUCERS: &str = "
    add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }
    max { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = maximum(a, b) }
";

/// The device as it is, as a desktop GPU, and as a phone.
static DEVICES: LazyLock<[Device; 3]> = LazyLock::new(|| {
    [None, Some(ForcedProfile::Discrete), Some(ForcedProfile::Android)].map(|profile| {
        let mut options = DeviceOptions::from_env().unwrap();
        (options.profile, options.cache_dir) = (profile, None);
        Device::open_with(0, &options).unwrap()
    })
});

/// A module of these computations, and of `main`'s instructions as the entry.
fn module(callees: &str, main: &str) -> Module {
    let text = format!("{REDUCERS} {callees} ENTRY main {{ zero = f32[] constant(0)\n {main} }}");
    hlo::read_text(&text, "test.hlo").unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn labels(steps: &[Step]) -> Vec<String> {
    let label = |step: &Step| match step {
        Step::Dispatch(dispatch) => dispatch.info.label.clone(),
        Step::Copy { .. } => "copy".into(),
        Step::Repeat { body, .. } => format!("repeat({})", labels(body).join(" ")),
        Step::While { body, .. } => format!("while({})", labels(body).join(" ")),
        _ => "other".into(),
    };
    steps.iter().map(label).filter(|label| label != "pack").collect()
}

/// Small integers, so that sums are exact in any order.
fn input(ty: &TensorType, random: &mut fastrand::Rng) -> Tensor {
    let dims = ty.constant_dims().unwrap();
    let values: Vec<i32> = (0..dims.iter().product()).map(|_| random.i32(-3..=3)).collect();
    interpreter::convert(&Tensor::from_slice(Element::S32, dims, &values).unwrap(), ty.element).unwrap()
}

/// Asserts that every device gives the interpreter's results, within `tolerance`.
fn check(module: &Module, tolerance: f64) {
    let mut random = fastrand::Rng::with_seed(7);
    let types = module.entry().parameter_types().flat_map(|ty| ty.leaves());
    let inputs: Vec<_> = types.map(|ty| input(ty, &mut random)).collect();
    let expected = interpreter::run(module, inputs.clone(), &mut Alone).unwrap();
    for device in DEVICES.iter() {
        let uploaded: Vec<_> = inputs.iter().map(|input| DeviceBuffer::from_tensor(device, input).unwrap()).collect();
        let outputs = Executable::compile(device, module).unwrap().execute(&uploaded, &mut Alone).unwrap();
        let found: Vec<_> = outputs.iter().map(|output| output.to_tensor().unwrap()).collect();
        assert_eq!(difference(&found, &expected, |_| tolerance), None, "on {}:\n{module}", device.target().name);
    }
}
