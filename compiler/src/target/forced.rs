//! The limits and schedules of one kind of GPU, on a device of another.

use std::str::FromStr;

use vulkhlo_core::{Error, Result};

use super::{Caps, Quirks, Target, built_in};

/// A family of devices whose limits can be forced onto any device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ForcedProfile {
    /// A desktop GPU with memory of its own.
    Discrete,
    /// Apple's GPUs, through MoltenVK.
    Apple,
    /// Android's baseline profile of 2022.
    Android,
}

impl FromStr for ForcedProfile {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "discrete" => Ok(Self::Discrete),
            "apple" => Ok(Self::Apple),
            "android" => Ok(Self::Android),
            _ => Err(Error::invalid(format!("there is no device profile {name:?}"))
                .help("set VULKHLO_PROFILE to discrete, apple or android, or unset it")),
        }
    }
}

impl Target {
    /// The target with the limits and schedules of another family. It never gains what the device lacks.
    #[doc(hidden)]
    pub fn forced(mut self, profile: ForcedProfile) -> Self {
        let (label, model) = match profile {
            ForcedProfile::Discrete => ("discrete", built_in::nvidia()),
            ForcedProfile::Apple => ("apple", built_in::apple()),
            ForcedProfile::Android => ("android", built_in::android()),
        };
        let Quirks { folds_float_zero, max_loop_iterations, speculates_uniform_loads, .. } = self.quirks;
        self.quirks = Quirks { folds_float_zero, max_loop_iterations, speculates_uniform_loads, ..Quirks::default() };
        (self.name, self.family) = (format!("{} (as {label})", self.name), model.family);

        let (own, limits) = (self.caps, model.caps);
        self.caps = Caps {
            cores: limits.cores,
            subgroup_size: limits.subgroup_size.and(own.subgroup_size),
            subgroup_arithmetic: own.subgroup_arithmetic && limits.subgroup_arithmetic,
            max_invocations: own.max_invocations.min(limits.max_invocations),
            shared_bytes: own.shared_bytes.min(limits.shared_bytes),
            max_buffers: own.max_buffers.min(limits.max_buffers),
            max_binding_bytes: own.max_binding_bytes.min(limits.max_binding_bytes),
            max_allocation_bytes: own.max_allocation_bytes.min(limits.max_allocation_bytes),
            push_constant_bytes: own.push_constant_bytes.min(limits.push_constant_bytes),
            offset_alignment: own.offset_alignment.max(limits.offset_alignment),
            buffer_addresses: own.buffer_addresses && limits.buffer_addresses,
            int64: own.int64 && limits.int64,
            float64: own.float64 && limits.float64,
            storage8: own.storage8 && limits.storage8,
            storage16: own.storage16 && limits.storage16,
            integer_dots: own.integer_dots && limits.integer_dots,
            matrix_functions: own.matrix_functions && limits.matrix_functions,
            staging: own.staging || limits.staging,
            ..own
        };
        self.caps.float16_controls.preserve_subnormals &= limits.float16_controls.preserve_subnormals;
        if limits.cooperative_matrices.is_empty() {
            self.caps.cooperative_matrices.clear();
        }
        self
    }
}
