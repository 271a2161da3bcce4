//! Timing each command of an execution by the device's clock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use vulkhlo_core::Result;

use super::command::{Action, Command, Work};
use super::report::{Profile, ProfileEntry};
use super::translate::BATCH_COMMANDS;
use crate::device::{Device, Stopwatch, Stream};

/// The timeline ends after this many events. The totals go on.
const MAX_EVENTS: usize = 200_000;

#[derive(PartialEq, Eq, Hash)]
enum Subject {
    /// The address of a dispatch's information.
    Kernel(usize),
    Other(&'static str),
}

pub(super) struct Profiler {
    stopwatch: Stopwatch,
    entries: HashMap<Subject, usize>,
    profile: Profile,
}

impl Profiler {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { stopwatch: device.stopwatch(BATCH_COMMANDS)?, entries: HashMap::new(), profile: Profile::default() })
    }

    /// Runs a batch to its end, one command after another.
    pub fn time(&mut self, batch: &[Command], stream: &mut Stream) -> Result<()> {
        let submitted = stream.submit_once(None, |encoder| {
            for command in batch {
                self.stopwatch.mark(encoder);
                command.encode(encoder)?;
                self.stopwatch.mark(encoder);
            }
            Ok(())
        });
        // The stopwatch must outlive its commands, whatever has failed.
        submitted.and(stream.finish())?;
        for (command, time) in batch.iter().zip(self.stopwatch.take()?) {
            match &command.action {
                Action::Copy { .. } => self.add(Subject::Other("copy"), "copy", &[], command.work, time),
                Action::Update { .. } => self.add(Subject::Other("arguments"), "arguments", &[], command.work, time),
                Action::Dispatch(launch) => {
                    let subject = Subject::Kernel(Arc::as_ptr(launch.info) as usize);
                    self.add(subject, &launch.info.label, &launch.info.ops, command.work, time);
                }
            }
        }
        Ok(())
    }

    pub fn add_host_step(&mut self, name: &'static str, time: Duration) {
        self.add(Subject::Other(name), &format!("{name} (host)"), &[], Work::default(), time);
    }

    pub fn finish(self) -> Profile {
        self.profile
    }

    fn add(&mut self, subject: Subject, label: &str, ops: &[Arc<str>], work: Work, time: Duration) {
        let Profile { entries, events } = &mut self.profile;
        let index = *self.entries.entry(subject).or_insert_with(|| {
            let ops = ops.iter().map(|op| op.to_string()).collect();
            entries.push(ProfileEntry { label: label.to_owned(), ops, ..ProfileEntry::default() });
            entries.len() - 1
        });
        let entry = &mut entries[index];
        entry.calls += 1;
        entry.time += time;
        entry.flops = entry.flops.saturating_add(work.flops);
        entry.bytes = entry.bytes.saturating_add(work.bytes);
        if events.len() < MAX_EVENTS {
            events.push((index, time));
        }
    }
}
