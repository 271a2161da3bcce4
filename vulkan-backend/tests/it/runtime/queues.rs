//! Transfers on a queue of their own. Under the `discrete` profile, a device with one queue keeps both clocks on it,
//! and the validation layers see whether the waits between them are there.

use vulkhlo_compiler::plan::Home;
use vulkhlo_core::collectives::Alone;
use vulkhlo_core::ir::Element;
use vulkhlo_core::{Error, ErrorKind};
use vulkhlo_vulkan::{Device, DeviceBuffer, Executable, Fault, Feature, validation_message_count};

use super::support::*;

/// Enough for the queue for transfers.
const WORDS: usize = 1 << 18;

/// Adds 1 to the last words of its input.
fn last_words(device: &Device) -> Executable {
    let mut p = Planner::new(device);
    let (input, output) = (p.input(WORDS, Home::Input), p.output(64));
    let steps = vec![p.set(&output, &[&view(input.buffer, WORDS - 64, 64)], 1)];
    p.load(device, steps)
}

#[test]
fn uploads_executions_and_downloads_wait_for_each_other_with_one_clock_or_two() {
    for disabled in [&[][..], &[Feature::TransferQueue], &[Feature::TimelineSemaphores], &[Feature::Pointers]] {
        let device = discrete_without(disabled);
        let executable = last_words(&device);
        // Each input is freed at once, so the next upload gets memory that an execution still reads.
        let run = |word| executable.execute([upload(&device, &vec![word; WORDS])], &mut Alone).unwrap().remove(0);
        let outputs: Vec<_> = (0..4).map(run).collect();
        let counters = device.counters();
        let has_queue = disabled.iter().all(|&feature| feature == Feature::Pointers);
        assert_eq!((counters.transfer_submissions, counters.waits), (if has_queue { 4 } else { 0 }, 0));

        // All but the last overtake later work.
        assert!(outputs.iter().zip(1..5).rev().all(|(output, word)| download(output) == [word; 64]));
        assert_eq!(device.counters().transfer_submissions, if has_queue { 7 } else { 0 });
    }
}

#[test]
fn an_upload_that_fails_midway_leaves_nothing_in_flight_for_its_memorys_next_owner() {
    let device = discrete_without(&[]);
    let fill = |offset, _: &mut [u8]| if offset < 16 << 20 { Ok(()) } else { Err(Error::invalid("the file ends")) };
    assert!(DeviceBuffer::from_fn(&device, Element::U8, vec![20 << 20], fill).is_err());
    let counters = device.counters();
    assert_eq!((counters.transfer_submissions, counters.waits, counters.bytes_in_use), (2, 1, 0));
}

#[test]
fn any_call_of_a_transfer_may_fail() {
    for (fault, kind) in [(Fault::OutOfMemory, ErrorKind::Exhausted), (Fault::DeviceLost, ErrorKind::Device)] {
        for call in 0.. {
            let (device, words) = (discrete_without(&[]), Vec::from_iter(0..WORDS as u32));
            device.inject(Some((fault, call)));
            let buffer = DeviceBuffer::from_bytes(&device, Element::U32, vec![WORDS], bytemuck::cast_slice(&words));
            match buffer.and_then(|buffer| buffer.to_tensor()) {
                Ok(tensor) => assert!(tensor.data::<u32>() == words, "call {call}"),
                Err(error) => assert_eq!(error.kind(), kind, "call {call}: {error}"),
            }
            let struck = device.inject(None).is_none();
            drop(device);
            assert_eq!(validation_message_count(), 0, "call {call}");
            if !struck {
                assert!(call > 10, "only {call} calls can fail");
                break;
            }
        }
    }
}
