//! What a device can do, as plain data. Schedules and SPIR-V depend on this and never on the device itself.

#![allow(missing_docs)]

mod built_in;
mod forced;

pub use forced::ForcedProfile;
use vulkhlo_core::ir::Element;

/// What a program is compiled for: read from a device, or [built in](Self::built_in).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The device's name, for messages.
    pub name: String,
    #[doc(hidden)]
    pub family: Family,
    #[doc(hidden)]
    pub caps: Caps,
    #[doc(hidden)]
    pub quirks: Quirks,
}

/// Devices that like the same schedules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// A driver that runs a subgroup as one SIMD register.
    Cpu,
    Nvidia,
    Amd,
    Intel,
    Apple,
    /// A phone's GPU, or any that we do not know.
    Mobile,
}

/// The limits and features of a device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Caps {
    /// How many multiprocessors or compute units it has, or is likely to have.
    pub cores: u32,
    /// The size of a subgroup, if it cannot vary or can be pinned.
    pub subgroup_size: Option<u32>,
    /// Whether a kernel has that size only if its pipeline pins it.
    pub subgroup_size_varies: bool,
    /// Whether compute shaders have the subgroup operations "arithmetic" and "shuffle".
    pub subgroup_arithmetic: bool,
    /// The most invocations in a one-dimensional workgroup.
    pub max_invocations: u32,
    /// The most shared memory in a workgroup.
    pub shared_bytes: u32,
    /// The most storage buffer bindings in a kernel.
    pub max_buffers: u32,
    pub max_binding_bytes: u64,
    pub max_allocation_bytes: u64,
    pub push_constant_bytes: u32,
    /// What the offset of a binding must be a multiple of.
    pub offset_alignment: u64,
    /// `bufferDeviceAddress`. See [`Target::takes_pointers`].
    pub buffer_addresses: bool,
    pub int64: bool,
    pub float64: bool,
    /// `storageBuffer8BitAccess`.
    pub storage8: bool,
    /// `storageBuffer16BitAccess`.
    pub storage16: bool,
    /// `shaderIntegerDotProduct`, where that is fast on four bytes.
    pub integer_dots: bool,
    /// On a CPU, how many SIMD registers a tile of accumulators has to fit in.
    pub vector_registers: u32,
    /// None are set without `shaderFloat16`.
    pub float16_controls: FloatControls,
    pub float32_controls: FloatControls,
    pub float64_controls: FloatControls,
    /// Those whose types can all be used, with `cooperativeMatrix` and `vulkanMemoryModel` enabled.
    pub cooperative_matrices: Vec<MatrixShape>,
    /// Whether their rows can be reduced, their elements mapped and an accumulator made an operand, in SPIR-V 1.6: that
    /// much of `VK_NV_cooperative_matrix2`.
    pub matrix_functions: bool,
    /// Whether data reaches the device by copies from staging buffers.
    pub staging: bool,
}

/// The execution modes of `VK_KHR_shader_float_controls` that a kernel may ask for, at one width.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FloatControls {
    /// `shaderSignedZeroInfNanPreserve`.
    pub preserve_specials: bool,
    /// `shaderRoundingModeRTE`.
    pub round_to_even: bool,
    /// `shaderDenormPreserve`.
    pub preserve_subnormals: bool,
}

/// A matmul `[m, k] x [k, n]` that a subgroup computes as one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixShape {
    pub m: u32,
    pub n: u32,
    pub k: u32,
    /// The type of both operands.
    pub operand: Element,
    /// The type of the addend and the result.
    pub accumulator: Element,
}

/// Where a driver is known to do worse, or better, than Vulkan promises. The default assumes neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Quirks {
    /// It folds `x * 0`, `x + 0` and `0 / x` whatever the float controls say, so it must not see a constant zero.
    pub folds_float_zero: bool,
    /// It makes an unoptimized call of each addition or multiplication with `NoContraction`, and that one loses -0.
    pub slow_no_contraction: bool,
    /// Division and square root are correctly rounded, for every operand.
    pub ieee_division: bool,
    /// `Fma` rounds once.
    pub fused_mul_add: bool,
    /// `UnpackHalf2x16` keeps subnormals.
    pub exact_half_unpack: bool,
    /// Arithmetic on `f64` is nearly as fast as on `f32`.
    pub fast_float64: bool,
    /// A subgroup's own reductions go lane by lane, so shuffles are faster.
    pub serial_subgroup_reductions: bool,
    /// Uniform loads through buffer addresses are the fast way to read. It implies `bufferDeviceAddress`, `int64`,
    /// narrow storage, a subgroup size, and slack around every buffer for the lanes that read past its ends.
    pub addressed_loads: bool,
    /// It runs each small workgroup as a call, and reading a table of addresses in each costs more than recording does.
    pub prefers_descriptors: bool,
    /// A load through an address that is the same in all lanes is made even if no lane is active.
    pub speculates_uniform_loads: bool,
    /// Indices and offsets have 64 bits even where 32 would do, so that tests need no large tensors to reach them.
    pub always_wide: bool,
    /// The iterations of all loops together after which the driver stops an invocation's loops without a word.
    pub max_loop_iterations: Option<u32>,
}

impl Caps {
    /// What every Vulkan 1.1 device promises.
    pub fn baseline() -> Self {
        Self {
            cores: 8,
            subgroup_size: None,
            subgroup_size_varies: false,
            subgroup_arithmetic: false,
            max_invocations: 128,
            shared_bytes: 16 << 10,
            max_buffers: 4,
            max_binding_bytes: 128 << 20,
            max_allocation_bytes: 1 << 30,
            push_constant_bytes: 128,
            offset_alignment: 256,
            buffer_addresses: false,
            int64: false,
            float64: false,
            storage8: false,
            storage16: false,
            integer_dots: false,
            vector_registers: 32,
            float16_controls: FloatControls::default(),
            float32_controls: FloatControls::default(),
            float64_controls: FloatControls::default(),
            cooperative_matrices: Vec::new(),
            matrix_functions: false,
            staging: false,
        }
    }

    /// Whether the device's own conversions to and from `f16` are exact, which saves two dozen instructions.
    pub fn converts_halves(&self) -> bool {
        self.float16_controls
            == FloatControls { preserve_specials: true, round_to_even: true, preserve_subnormals: true }
    }
}

#[doc(hidden)]
impl Target {
    /// A device with no more than every Vulkan 1.1 device promises.
    pub fn baseline() -> Self {
        let name = "Vulkan 1.1 baseline".into();
        Self { name, family: Family::Mobile, caps: Caps::baseline(), quirks: Quirks::default() }
    }

    /// Whether kernels reach their tensors through a table of addresses, and not through descriptors.
    pub fn takes_pointers(&self) -> bool {
        self.caps.buffer_addresses && self.caps.int64 && !self.quirks.prefers_descriptors
    }

    /// Adds what is known of lavapipe in this major version of Mesa.
    pub fn on_lavapipe(mut self, mesa_major: u32) -> Self {
        // Measured on 22.3 and 26.2. The versions between are taken to have the older one's faults.
        let old = mesa_major < 26;
        // LLVM fuses where the CPU can, but lavapipe hides FMA from it when it uses vectors of only four lanes.
        #[cfg(target_arch = "x86_64")]
        let cpu_fuses = is_x86_feature_detected!("fma") && self.caps.subgroup_size.is_some_and(|lanes| lanes >= 8);
        #[cfg(not(target_arch = "x86_64"))]
        let cpu_fuses = false;
        #[cfg(target_arch = "x86_64")]
        if !is_x86_feature_detected!("avx512vl") {
            self.caps.vector_registers = 16;
        }
        self.quirks = Quirks {
            folds_float_zero: old,
            ieee_division: true,
            fused_mul_add: !old && cpu_fuses,
            exact_half_unpack: true,
            speculates_uniform_loads: true,
            max_loop_iterations: old.then_some(65_535),
            ..self.quirks
        };
        self
    }
}
