//! What the device is told to do, at known sizes and addresses.

use std::sync::Arc;

use vulkhlo_compiler::plan::KernelInfo;
use vulkhlo_core::Result;

use super::recording::BYTES_PER_COMMAND;
use super::watchdog::Load;
use crate::device::{Encoder, Pipeline, Region};

/// Moving a byte is taken to last as long as this many arithmetic operations.
const OPERATIONS_PER_BYTE: u64 = 8;

pub(super) struct Command<'a> {
    pub barrier_before: bool,
    pub action: Action<'a>,
    pub work: Work,
}

#[derive(Clone)]
pub(super) enum Action<'a> {
    Copy {
        from: Region,
        to: Region,
    },
    /// The words are a part of the command.
    Update {
        to: Region,
        words: Vec<u32>,
    },
    Dispatch(Launch<'a>),
}

#[derive(Clone)]
pub(super) struct Launch<'a> {
    pub info: &'a Arc<KernelInfo>,
    pub pipeline: Arc<Pipeline>,
    pub bindings: Vec<Region>,
    pub push_constants: Vec<u32>,
    /// The arguments that are not pushed, until they have their place in a batch.
    pub arguments: Vec<u32>,
    pub first_group: [u32; 3],
    pub groups: [u32; 3],
    /// Where the device reads the counts instead, which an earlier command may have changed.
    pub indirect: Option<Region>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    pub flops: u64,
    /// The size of all views, which is more than a kernel moves if it picks from one.
    pub bytes: u64,
    /// The instructions of all invocations, and of one.
    pub effort: u64,
    pub serial: u64,
}

impl Work {
    pub fn load(self) -> Load {
        let operations = self.flops.saturating_add(self.bytes.saturating_mul(OPERATIONS_PER_BYTE));
        Load { operations: operations.max(self.effort), serial: self.serial }
    }
}

impl Command<'_> {
    /// What it counts as in a recording.
    pub fn weight(&self) -> usize {
        1 + if let Action::Update { to, .. } = self.action { to.bytes / BYTES_PER_COMMAND } else { 0 }
    }

    pub fn encode(&self, encoder: &mut Encoder) -> Result<()> {
        match &self.action {
            _ if !self.barrier_before => {}
            Action::Dispatch(Launch { indirect: Some(_), .. }) => encoder.barrier_before_indirect(),
            _ => encoder.barrier(),
        }
        match &self.action {
            Action::Copy { from, to } => encoder.copy(*from, *to),
            Action::Update { to, words } => encoder.update(*to, bytemuck::cast_slice(words)),
            Action::Dispatch(launch) => {
                encoder.bind(&launch.pipeline, &launch.bindings, &launch.push_constants)?;
                match launch.indirect {
                    Some(counts) => encoder.dispatch_indirect(counts),
                    None => encoder.dispatch(launch.first_group, launch.groups),
                }
            }
        }
        Ok(())
    }
}
