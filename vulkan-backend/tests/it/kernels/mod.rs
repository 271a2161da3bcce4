//! Programs that reach each schedule of the kernels, on the device against the interpreter.

mod algorithms;
mod gemvs;
mod gpu;
mod library;
pub mod matmuls;

use std::sync::LazyLock;

use vulkhlo_core::ir::TensorType;
use vulkhlo_core::{SymbolValues, hlo, interpreter};
use vulkhlo_vulkan::{
    Alone, Device, DeviceBuffer, DeviceOptions, Element, Executable, ForcedProfile, Module, Target, Tensor,
};

use crate::compare::{difference, exact};

pub fn open(profile: Option<ForcedProfile>, restrict: Option<fn(&mut Target)>) -> Device {
    let mut options = DeviceOptions::from_env().unwrap();
    (options.profile, options.restrict, options.cache_dir) = (profile, restrict, None);
    Device::open_with(0, &options).unwrap()
}

pub static NATIVE: LazyLock<Device> = LazyLock::new(|| open(None, None));
pub static DISCRETE: LazyLock<Device> = LazyLock::new(|| open(Some(ForcedProfile::Discrete), None));
pub static APPLE: LazyLock<Device> = LazyLock::new(|| open(Some(ForcedProfile::Apple), None));
pub static ANDROID: LazyLock<Device> = LazyLock::new(|| open(Some(ForcedProfile::Android), None));

/// Whole numbers from -4 to 11, whose sums are exact in any order and which often tie.
pub fn small_numbers(ty: &TensorType, symbols: &SymbolValues, rng: &mut fastrand::Rng) -> Tensor {
    let dims: Vec<_> = ty.dims.iter().map(|dim| dim.eval(symbols).unwrap() as usize).collect();
    let numbers: Vec<_> = (0..dims.iter().product()).map(|_| rng.i32(-4..12)).collect();
    interpreter::convert(&Tensor::from_slice(Element::S32, dims, &numbers).unwrap(), ty.element).unwrap()
}

pub fn parse(text: &str) -> Module {
    hlo::read_text(text, "test.hlo").unwrap()
}

pub fn execute(executable: &Executable, inputs: &[Tensor]) -> Vec<Tensor> {
    let inputs = inputs.iter().map(|input| DeviceBuffer::from_tensor(executable.device(), input).unwrap());
    executable.execute(inputs, &mut Alone).unwrap().iter().map(|output| output.to_tensor().unwrap()).collect()
}

/// Runs a module on each device, with each value for the symbol `n`.
pub fn check_at(devices: &[&Device], module: &Module, sizes: &[i64]) {
    let executables: Vec<_> = devices.iter().map(|device| Executable::compile(device, module).unwrap()).collect();
    for &size in sizes {
        let (symbols, mut rng) = (SymbolValues::default().with("n", size), fastrand::Rng::with_seed(size as u64));
        let inputs: Vec<_> = executables[0].inputs().iter().map(|ty| small_numbers(ty, &symbols, &mut rng)).collect();
        let expected = interpreter::run(module, inputs.clone(), &mut Alone).unwrap();
        for executable in &executables {
            let wrong = difference(&execute(executable, &inputs), &expected, exact);
            assert_eq!(wrong, None, "on {}:\n{module}", executable.device().target().name);
        }
    }
}

fn check(devices: &[&Device], text: &str) {
    check_at(devices, &parse(text), &[0]);
}

/// A computation `name(a, b) = a op b` on scalars.
fn binary(name: &str, element: &str, op: &str) -> String {
    format!("{name} {{\n a = {element}[] parameter(0)\n b = {element}[] parameter(1)\n r = {op}\n}}\n")
}
