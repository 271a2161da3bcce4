//! One GPU of each family, to compile for with no driver. They follow the makers' figures, not a reading of a device.

use vulkhlo_core::ir::Element::{self, Bf16, F16, F32, S8, S32, U8, U32};
use vulkhlo_core::{Error, Result};

use super::{Caps, Family, FloatControls, MatrixShape, Quirks, Target};

impl Target {
    /// The names that [`built_in`](Self::built_in) takes.
    pub const BUILT_IN: [&str; 5] = ["nvidia", "amd", "intel", "apple", "android"];

    /// A typical GPU of one of the families in [`BUILT_IN`](Self::BUILT_IN).
    pub fn built_in(name: &str) -> Result<Self> {
        let position = Self::BUILT_IN.iter().position(|known| known.eq_ignore_ascii_case(name.trim()));
        position.map(|position| [nvidia, amd, intel, apple, android][position]()).ok_or_else(|| {
            Error::invalid(format!("there is no built-in target {name:?}"))
                .help(format!("choose one of {}", Self::BUILT_IN.join(", ")))
        })
    }
}

fn target(name: &str, family: Family, caps: Caps) -> Target {
    Target { name: name.into(), family, caps, quirks: Quirks::default() }
}

/// The matrices of 16-bit floats and of 8-bit integers, which differ only in K.
fn matrices(m: u32, n: u32, float_k: u32, integer_k: u32, floats: &[Element]) -> Vec<MatrixShape> {
    let shape = |k, operand, accumulator| MatrixShape { m, n, k, operand, accumulator };
    let integers = [shape(integer_k, S8, S32), shape(integer_k, U8, U32)];
    floats.iter().map(|&operand| shape(float_k, operand, F32)).chain(integers).collect()
}

fn desktop() -> Caps {
    let controls = FloatControls { preserve_specials: true, round_to_even: true, preserve_subnormals: false };
    Caps {
        subgroup_arithmetic: true,
        max_invocations: 1024,
        max_buffers: 1 << 20,
        max_binding_bytes: u32::MAX.into(),
        max_allocation_bytes: 4 << 30,
        push_constant_bytes: 256,
        offset_alignment: 16,
        buffer_addresses: true,
        int64: true,
        float64: true,
        storage8: true,
        storage16: true,
        integer_dots: true,
        float16_controls: FloatControls { preserve_subnormals: true, ..controls },
        float32_controls: controls,
        float64_controls: controls,
        staging: true,
        ..Caps::baseline()
    }
}

pub(super) fn nvidia() -> Target {
    let cooperative_matrices = matrices(16, 16, 16, 32, &[F16, Bf16]);
    let caps = Caps { cores: 128, subgroup_size: Some(32), shared_bytes: 48 << 10, cooperative_matrices, ..desktop() };
    target("NVIDIA GeForce RTX 4090", Family::Nvidia, Caps { matrix_functions: true, ..caps })
}

/// As Mesa drives it, with no bf16.
fn amd() -> Target {
    let caps = Caps {
        cores: 96,
        subgroup_size: Some(32),
        subgroup_size_varies: true,
        shared_bytes: 64 << 10,
        cooperative_matrices: matrices(16, 16, 16, 16, &[F16]),
        ..desktop()
    };
    target("AMD Radeon RX 7900 XTX (RDNA3)", Family::Amd, caps)
}

fn intel() -> Target {
    let caps = Caps {
        cores: 20,
        subgroup_size: Some(16),
        subgroup_size_varies: true,
        shared_bytes: 48 << 10,
        cooperative_matrices: matrices(8, 16, 16, 32, &[F16, Bf16]),
        ..desktop()
    };
    target("Intel Arc B580 (Xe2)", Family::Intel, caps)
}

pub(super) fn apple() -> Target {
    let caps = Caps { cores: 40, shared_bytes: 32 << 10, max_buffers: 31, float64: false, staging: false, ..desktop() };
    let mut apple = target("Apple M3 Max (MoltenVK)", Family::Apple, caps);
    apple.caps.integer_dots = false;
    apple.quirks.slow_no_contraction = true;
    apple
}

pub(super) fn android() -> Target {
    target("Android baseline 2022", Family::Mobile, Caps::baseline())
}
