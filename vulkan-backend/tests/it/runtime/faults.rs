//! Failures of the driver and of the host: each gives an error, and leaks nothing.

use vulkhlo_compiler::plan::{Home, Step};
use vulkhlo_core::ir::{Element, Tensor};
use vulkhlo_core::{ErrorKind, Result};
use vulkhlo_vulkan::{
    Device, DeviceBuffer, DeviceOptions, Executable, Fault, Feature, ForcedProfile, validation_message_count,
};

use super::support::*;

/// Compiles, uploads, runs a loop, a copy and a callback, and downloads.
fn whole_job(device: &Device) -> Result<Vec<u32>> {
    let mut p = Planner::new(device);
    let (input, output, left) = (p.input(2, Home::Donated), p.output(2), p.buffer(1, Home::Arena));
    let trips = p.buffer(1, Home::Constant(Tensor::from_slice(Element::U32, vec![1], &[2u32])?));
    let body = vec![p.add(&input, &[], 10), p.add(&left, &[], -1)];
    p.plan.steps = vec![
        Step::Copy { from: trips, to: left.clone() },
        Step::While { condition: Vec::new(), flag: first_byte(&left), body },
        callback(Host::REVERSE, &output, &input),
    ];
    let executable = Executable::from_plan(device, p.plan)?;
    let input = DeviceBuffer::from_bytes(device, Element::U32, vec![2], bytemuck::cast_slice(&[1u32, 2]))?;
    Ok(executable.execute([&input], &mut Host)?[0].to_tensor()?.data().to_vec())
}

/// Injects a fault at each Vulkan call in turn, on a new device each time, and hands `then` the device after it.
fn at_each_call(fault: Fault, options: &DeviceOptions, kind: ErrorKind, then: impl Fn(&Device)) {
    for call in 0.. {
        let device = open(options);
        device.inject(Some((fault, call)));
        let result = whole_job(&device);
        let struck = device.inject(None).is_none();
        match result {
            // Running out of memory may be cured by emptying the pools.
            Ok(words) => assert_eq!(words, [22, 21], "call {call}"),
            Err(error) => {
                assert!(struck && error.kind() == kind && error.to_string().contains("help:"), "call {call}: {error}");
                then(&device);
            }
        }
        device.trim();
        assert_eq!((device.counters().bytes_in_use, device.counters().bytes_reserved), (0, 0), "call {call}");
        // The layers list the objects that are left when a device is destroyed.
        drop(device);
        assert_eq!(validation_message_count(), 0, "call {call}");
        if !struck {
            return assert!(call > 20, "only {call} calls can fail");
        }
    }
}

/// A discrete GPU without the features that replace descriptors and fences.
fn plain() -> DeviceOptions {
    let mut options = options(Some(ForcedProfile::Discrete));
    options.disabled = vec![Feature::Pointers, Feature::TimelineSemaphores];
    options
}

#[test]
fn any_allocation_may_fail_and_the_device_goes_on() {
    for options in [options(Some(ForcedProfile::Discrete)), plain()] {
        at_each_call(Fault::OutOfMemory, &options, ErrorKind::Exhausted, |device| {
            assert_eq!(whole_job(device).unwrap(), [22, 21]);
        });
    }
}

#[test]
fn a_lost_device_is_an_error_from_then_on() {
    for options in [options(None), options(Some(ForcedProfile::Apple))] {
        at_each_call(Fault::DeviceLost, &options, ErrorKind::Device, |device| {
            assert!(whole_job(device).unwrap_err().to_string().contains("was lost"));
        });
    }
}

#[test]
fn the_arena_returns_to_the_pool_when_the_host_fails() {
    let device = open(&options(None));
    for (id, message) in
        [(Host::FAIL, "the callback failed"), (Host::WRONG_TYPE, "must give (u32[2]), but gave (f32[3])")]
    {
        let mut p = Planner::new(&device);
        let (input, temporary, output) = (p.input(2, Home::Input), p.buffer(2, Home::Arena), p.output(2));
        let steps = vec![p.set(&temporary, &[&input], 0), callback(id, &output, &temporary)];
        let error = p.load(&device, steps).execute([upload(&device, &[1, 2])], &mut Host).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
        assert_eq!((device.counters().idle_arenas, device.counters().bytes_in_use), (1, 256));
    }
}

#[test]
fn a_malformed_plan_is_an_error() {
    let device = open(&options(None));
    let mut p = Planner::new(&device);
    let input = p.input(2, Home::Input);
    p.plan.steps = vec![p.set(&input, &[], 0)];
    assert!(Executable::from_plan(&device, p.plan).unwrap_err().to_string().contains("buffer0 is written"));

    let mut p = Planner::new(&device);
    let (input, output) = (p.input(2, Home::Input), p.output(2));
    let steps = vec![p.set(&output, &[&view(input.buffer, 1, 2)], 0)];
    let error = p.load(&device, steps).execute([upload(&device, &[1, 2])], &mut Host).unwrap_err();
    assert!(error.to_string().contains("leave the 8 of buffer0"), "{error}");
}
