//! Seeded random programs must give the same results on Vulkan as in the interpreter.
//!
//! `VULKHLO_RANDOM_PROGRAMS` says how many to run, and `VULKHLO_RANDOM_SEED` which is the first. The seed also picks
//! the device profile. A program that fails is shrunk, and printed as HLO text.

mod arithmetic;
mod contraction;
mod control;
mod generator;
mod indexing;
mod movement;
mod reduction;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use generator::{Program, Recipe};
use vulkhlo_core::collectives::Alone;
use vulkhlo_core::ir::{Module, Tensor, TensorType, Type, bind_symbols};
use vulkhlo_core::{Result, interpreter, passes};
use vulkhlo_vulkan::{Device, DeviceBuffer, DeviceOptions, Executable, ForcedProfile, Input};

use crate::compare::{difference, exact};
use crate::simulated::{simulate, targets};

const QUICK_SHARE: u64 = 150;
const MAX_FAILURES: usize = 5;
/// Each with whether it has `f64`.
const PROFILES: [(Option<ForcedProfile>, bool); 5] = [
    (None, true),
    (Some(ForcedProfile::Discrete), true),
    (None, true),
    (Some(ForcedProfile::Apple), false),
    (Some(ForcedProfile::Android), false),
];

pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// The recipes to run, each with the index of its profile. Only with `float64` do any have `f64`.
fn recipes(float64: bool) -> impl Iterator<Item = (Recipe, usize)> {
    let first = setting("VULKHLO_RANDOM_SEED").unwrap_or(0);
    (first..first + setting("VULKHLO_RANDOM_PROGRAMS").unwrap_or(QUICK_SHARE)).map(move |seed| {
        let profile = seed as usize % PROFILES.len();
        (Recipe::new(seed, float64 && PROFILES[profile].1), profile)
    })
}

pub fn modules() -> impl Iterator<Item = Module> {
    recipes(true).map(|(recipe, _)| recipe.cook().module)
}

#[test]
fn vulkan_agrees_with_the_interpreter() {
    let devices = PROFILES.map(|(profile, _)| {
        let mut options = DeviceOptions::from_env().unwrap();
        (options.profile, options.cache_dir) = (profile, None);
        Device::open_with(0, &options).unwrap()
    });
    check_all(recipes(devices[0].target().caps.float64), |program, profile| run_on_device(&devices[profile], program));
}

#[test]
fn indices_of_64_bits_change_no_result() {
    let mut options = DeviceOptions::from_env().unwrap();
    (options.profile, options.cache_dir) = (Some(ForcedProfile::Discrete), None);
    options.restrict = Some(|target| target.quirks.always_wide = true);
    let device = Device::open_with(0, &options).unwrap();
    let is_wide = |module: Module| device.plan(&module).is_ok_and(|plan| format!("{plan:#}").contains("u64 = Cast"));
    assert!(!device.target().takes_pointers() || modules().any(is_wide));
    check_all(recipes(device.target().caps.float64).step_by(4), |program, _| run_on_device(&device, program));
}

#[test]
fn every_built_in_target_agrees_with_the_interpreter_in_the_simulator() {
    for target in targets() {
        eprintln!("for {}", target.name);
        check_all(recipes(target.caps.float64), |program, _| {
            Ok(vec![simulate(&program.module, &target, &program.inputs)?])
        });
    }
}

#[test]
fn lowering_changes_no_result() {
    check_all(recipes(true), |program, _| {
        let lowered = passes::lower(&program.module)?;
        vulkhlo_core::ir::verify(&lowered)?;
        Ok(vec![run_lowered(&lowered, program)?])
    });
}

/// A program whose results are all one number, or which simplifies to nothing, would agree with any back end.
#[test]
fn programs_are_not_degenerate() {
    let (mut varied, mut ops) = (0, BTreeSet::new());
    for program in (0..QUICK_SHARE).map(|seed| Recipe::new(seed, true).cook()) {
        let lowered = passes::lower(&program.module).unwrap();
        ops.extend(lowered.computations.iter().flat_map(|c| &c.instrs).map(|instr| instr.op.name()));
        let is_varied = |x: &Tensor| x.data::<u8>().chunks(x.element().bytes()).collect::<BTreeSet<_>>().len() > 2;
        varied += u64::from(run_lowered(&lowered, &program).unwrap().iter().any(is_varied));
    }
    assert!(varied > QUICK_SHARE * 2 / 3, "only {varied} programs have varied results");
    let wanted = "dot convolution reduce reduce-window select-and-scatter gather scatter sort while conditional pad";
    assert!(wanted.split(' ').all(|op| ops.contains(op)), "{ops:?}");
}

/// Runs a lowered module, which takes and gives the bytes of a packed tensor as `u8`.
fn run_lowered(lowered: &Module, program: &Program) -> Result<Vec<Tensor>> {
    let given =
        |module: &Module| -> Vec<_> { module.entry().parameter_types().flat_map(Type::leaves).cloned().collect() };
    let symbols = bind_symbols(&given(&program.module), &Vec::from_iter(program.inputs.iter().map(Tensor::ty)), &[])?;
    let retyped = |(tensor, ty): (&Tensor, &TensorType)| tensor.reinterpret(ty.element, ty.eval(&symbols)?);
    let inputs = program.inputs.iter().zip(&given(lowered)).map(retyped).collect::<Result<_>>()?;
    let outputs = interpreter::run_at(lowered, inputs, symbols.clone(), &mut Alone)?;
    outputs.iter().zip(program.module.entry().result_type().leaves()).map(retyped).collect()
}

/// Runs twice: on borrowed inputs, which must stay as they are, and then on the same ones donated.
fn run_on_device(device: &Device, program: &Program) -> Result<Vec<Vec<Tensor>>> {
    let executable = Executable::compile(device, &program.module)?;
    let inputs = program.inputs.iter().map(|input| DeviceBuffer::from_tensor(device, input));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let download = |outputs: Vec<DeviceBuffer>| outputs.iter().map(DeviceBuffer::to_tensor).collect::<Result<_>>();
    let first = download(executable.execute(&inputs, &mut Alone)?)?;
    Ok(vec![first, download(executable.execute(inputs.into_iter().map(Input::Donated), &mut Alone)?)?])
}

/// `run` gives the outputs of one or more runs of a program, under the profile with the given index.
fn check_all(
    recipes: impl Iterator<Item = (Recipe, usize)>,
    run: impl Fn(&Program, usize) -> Result<Vec<Vec<Tensor>>>,
) {
    let mut failed = Vec::new();
    for (recipe, profile) in recipes {
        if recipe.seed % 100 == 0 {
            eprintln!("at seed {}", recipe.seed);
        }
        let fault = |program: &Program| find_fault(program, || run(program, profile));
        if let Some(first) = fault(&recipe.cook()) {
            let (program, fault) = shrink(recipe.clone(), first, fault);
            let inputs: Vec<_> = program.inputs.iter().map(|input| input.ty().to_string()).collect();
            let (seed, profile) = (recipe.seed, PROFILES[profile].0);
            eprintln!("// seed {seed}, profile {profile:?}, inputs {inputs:?}\n// {fault:?}\n{}", program.module);
            failed.push(seed);
        }
        if failed.len() == MAX_FAILURES {
            break;
        }
    }
    assert!(failed.is_empty(), "the programs of these seeds failed: {failed:?}");
}

#[derive(Debug)]
#[expect(dead_code, reason = "the fields are there to be printed")]
enum Fault {
    Panic,
    Refusal(vulkhlo_core::Error),
    Difference { run: usize, what: String },
}

fn find_fault(program: &Program, run: impl Fn() -> Result<Vec<Vec<Tensor>>>) -> Option<Fault> {
    let expected = interpreter::run(&program.module, program.inputs.clone(), &mut Alone).unwrap();
    let runs = match catch_unwind(AssertUnwindSafe(run)) {
        Err(_) => return Some(Fault::Panic),
        Ok(Err(error)) => return Some(Fault::Refusal(error)),
        Ok(Ok(runs)) => runs,
    };
    let differs = |(run, found): (usize, &Vec<Tensor>)| {
        Some(Fault::Difference { run, what: difference(found, &expected, exact)? })
    };
    runs.iter().enumerate().find_map(differs)
}

/// Leaves out steps, and makes sizes smaller, for as long as the same kind of fault remains.
fn shrink(mut recipe: Recipe, mut fault: Fault, find: impl Fn(&Program) -> Option<Fault>) -> (Program, Fault) {
    loop {
        let mut shrunk = false;
        for simplify in recipe.simplifications() {
            let simpler = simplify(&recipe);
            let same_kind = |other: &Fault| std::mem::discriminant(other) == std::mem::discriminant(&fault);
            if let Some(other) = find(&simpler.cook()).filter(same_kind) {
                (recipe, fault, shrunk) = (simpler, other, true);
            }
        }
        if !shrunk {
            return (recipe.cook(), fault);
        }
    }
}
