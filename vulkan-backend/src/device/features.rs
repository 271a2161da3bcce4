//! The optional features that can be turned off.

use std::str::FromStr;

use vulkhlo_compiler::target::Target;
use vulkhlo_core::{Error, Result};

/// Something that makes a device faster, and that every program also runs without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feature {
    /// Matmuls and convolutions on matrix units, by `VK_KHR_cooperative_matrix`.
    CooperativeMatrix,
    /// Attention whose scores stay in registers, by `VK_NV_cooperative_matrix2`.
    CooperativeMatrix2,
    /// Kernels that reach memory by its address, and not through descriptors.
    Pointers,
    /// The device's own conversions to and from `f16`.
    Float16,
    /// Matmuls of 8-bit integers by dot products of four, `shaderIntegerDotProduct`.
    IntegerDot,
    /// Staged transfers on a queue of their own, beside the work that computes. It needs timeline semaphores.
    TransferQueue,
    /// One semaphore that counts a queue's submissions, in place of a fence for each.
    TimelineSemaphores,
}

impl Feature {
    const NAMES: [(Self, &str); 7] = [
        (Self::CooperativeMatrix, "cooperative-matrix"),
        (Self::CooperativeMatrix2, "cooperative-matrix2"),
        (Self::Pointers, "pointers"),
        (Self::Float16, "float16"),
        (Self::IntegerDot, "integer-dot"),
        (Self::TransferQueue, "transfer-queue"),
        (Self::TimelineSemaphores, "timeline-semaphores"),
    ];

    pub(crate) fn turned_off(self, mut target: Target) -> Target {
        match self {
            Self::CooperativeMatrix => target.caps.cooperative_matrices.clear(),
            Self::CooperativeMatrix2 => target.caps.matrix_functions = false,
            Self::Pointers => (target.caps.buffer_addresses, target.quirks.addressed_loads) = (false, false),
            Self::Float16 => target.caps.float16_controls = Default::default(),
            Self::IntegerDot => target.caps.integer_dots = false,
            Self::TransferQueue | Self::TimelineSemaphores => {}
        }
        target
    }
}

impl FromStr for Feature {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = Self::NAMES.into_iter().find(|(_, known)| known.eq_ignore_ascii_case(name.trim()));
        known.map(|(feature, _)| feature).ok_or_else(|| {
            let names = Self::NAMES.map(|(_, name)| name).join(",");
            Error::invalid(format!("there is no optional feature {name:?}"))
                .help(format!("set VULKHLO_DISABLE to some of {names}, or unset it"))
        })
    }
}
