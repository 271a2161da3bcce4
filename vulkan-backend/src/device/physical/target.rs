//! A physical device as the compiler sees it.

use ash::{khr, vk};
use vulkhlo_compiler::target::{Caps, Family, FloatControls, MatrixShape, Quirks, Target};
use vulkhlo_core::ir::Element;

use super::{DeviceKind, Features, Physical, Properties, SubgroupControl, bfloat16, text};

impl Physical {
    pub fn target(&self) -> Target {
        let (family, caps) = (self.family(), self.caps());
        let is_cpu = family == Family::Cpu;
        let can_address =
            caps.buffer_addresses && caps.subgroup_size.is_some() && (caps.int64 && caps.storage8 && caps.storage16);
        let quirks = Quirks {
            // The execution mode that preserves special values turns off Metal's fast math, which would rearrange products.
            slow_no_contraction: self.properties.driver.driver_id == vk::DriverId::MOLTENVK
                && caps.float32_controls.preserve_specials,
            fast_float64: is_cpu,
            serial_subgroup_reductions: is_cpu,
            addressed_loads: can_address && self.lavapipe_version().is_some_and(|version| version >= (25, 2)),
            prefers_descriptors: is_cpu,
            ..Quirks::default()
        };
        let target = Target { name: self.info().name, family, caps, quirks };
        self.lavapipe_version().into_iter().fold(target, |target, (major, _)| target.on_lavapipe(major))
    }

    fn family(&self) -> Family {
        match self.properties.core.vendor_id {
            _ if self.info().kind == DeviceKind::Cpu => Family::Cpu,
            0x10de => Family::Nvidia,
            0x1002 => Family::Amd,
            0x8086 => Family::Intel,
            0x106b => Family::Apple,
            _ => Family::Mobile,
        }
    }

    fn caps(&self) -> Caps {
        let (Properties { floats, subgroup, .. }, features) = (&self.properties, &self.features);
        let (limits, subgroup_size) = (&self.properties.core.limits, self.subgroup_size());
        let [float16_controls, float32_controls, float64_controls] = float_controls(floats, features);
        let operations = vk::SubgroupFeatureFlags::ARITHMETIC | vk::SubgroupFeatureFlags::SHUFFLE;
        let mut max_invocations = limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]);
        if let Some(lanes) = subgroup_size.filter(|_| self.subgroup_control().pin_size) {
            let subgroups = self.properties.subgroup_size.max_compute_workgroup_subgroups;
            max_invocations = max_invocations.min(subgroups.saturating_mul(lanes));
        }
        let max_buffer_bytes = Some(self.properties.buffer.max_buffer_size).filter(|&bytes| bytes > 0);
        Caps {
            cores: self.cores(),
            subgroup_size,
            subgroup_size_varies: self.subgroup_control().pin_size,
            subgroup_arithmetic: subgroup.supported_stages.contains(vk::ShaderStageFlags::COMPUTE)
                && subgroup.supported_operations.contains(operations),
            max_invocations,
            shared_bytes: limits.max_compute_shared_memory_size,
            max_buffers: (limits.max_per_stage_descriptor_storage_buffers)
                .min(limits.max_descriptor_set_storage_buffers)
                .min(limits.max_per_stage_resources),
            max_binding_bytes: limits.max_storage_buffer_range.into(),
            max_allocation_bytes: (self.properties.allocation.max_memory_allocation_size)
                .min(max_buffer_bytes.unwrap_or(u64::MAX)),
            push_constant_bytes: limits.max_push_constants_size.min(256),
            offset_alignment: limits.min_storage_buffer_offset_alignment,
            buffer_addresses: features.addresses.buffer_device_address != 0,
            int64: features.core.shader_int64 != 0,
            float64: features.core.shader_float64 != 0,
            storage8: features.storage8.storage_buffer8_bit_access != 0,
            storage16: features.storage16.storage_buffer16_bit_access != 0,
            // A CPU's own schedules have none, so there they serve only the forced profiles.
            integer_dots: features.integer_dot.shader_integer_dot_product != 0
                && (self.properties.integer_dot.integer_dot_product4x8_bit_packed_signed_accelerated != 0
                    || self.family() == Family::Cpu),
            float16_controls,
            float32_controls,
            float64_controls,
            cooperative_matrices: self.matrix_shapes(),
            matrix_functions: features.matrix2.has_functions(),
            staging: self.info().kind == DeviceKind::Discrete || !self.memory.is_unified(),
            ..Caps::baseline()
        }
    }

    /// What the driver reports, or else what is usual. Vulkan itself has no such property.
    fn cores(&self) -> u32 {
        let Properties { amd_cores, arm_cores, nvidia_cores, .. } = &self.properties;
        let reported = [amd_cores.active_compute_unit_count, arm_cores.shader_core_count, nvidia_cores.shader_sm_count];
        reported.into_iter().find(|&cores| cores > 0).unwrap_or(match (self.info().kind, self.family()) {
            (DeviceKind::Discrete, _) => 32,
            (_, Family::Apple) => 16,
            _ => Caps::baseline().cores,
        })
    }

    /// Mesa's major and minor version, if the driver is lavapipe.
    pub(super) fn lavapipe_version(&self) -> Option<(u32, u32)> {
        let driver = &self.properties.driver;
        (driver.driver_id == vk::DriverId::MESA_LLVMPIPE).then(|| {
            let description = text(driver.driver_info_as_c_str());
            let mut numbers = description.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
            (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
        })
    }

    /// Where there is a choice, a smaller subgroup leaves each invocation more registers.
    fn subgroup_size(&self) -> Option<u32> {
        let (usual, range) = (self.properties.subgroup.subgroup_size, &self.properties.subgroup_size);
        if self.subgroup_control().pin_size {
            let wanted = if self.family() == Family::Intel { 16 } else { usual.min(32) };
            return Some(wanted.clamp(range.min_subgroup_size, range.max_subgroup_size));
        }
        (range.min_subgroup_size == usual && range.max_subgroup_size == usual).then_some(usual)
    }

    pub(in crate::device) fn subgroup_control(&self) -> SubgroupControl {
        let (features, range) = (&self.features.subgroup_size, &self.properties.subgroup_size);
        SubgroupControl {
            pin_size: features.subgroup_size_control != 0
                && range.min_subgroup_size < range.max_subgroup_size
                && range.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE),
            fill: features.compute_full_subgroups != 0,
        }
    }

    fn matrix_shapes(&self) -> Vec<MatrixShape> {
        let Features { matrices, memory_model, narrow, subgroup_size, bfloat16, .. } = &self.features;
        let needed =
            [matrices.cooperative_matrix, memory_model.vulkan_memory_model, subgroup_size.compute_full_subgroups];
        if needed.contains(&vk::FALSE) || !has_matrix_units(self.family(), &self.properties) {
            return Vec::new();
        }
        let extension = khr::cooperative_matrix::Instance::new(&self.instance.entry, &self.instance.raw);
        // SAFETY: the device has the extension.
        let offered = unsafe { extension.get_physical_device_cooperative_matrix_properties(self.raw) };
        let element = |ty| match ty {
            vk::ComponentTypeKHR::FLOAT16 if narrow.shader_float16 != 0 => Some(Element::F16),
            bfloat16::COMPONENT_TYPE if bfloat16.has_matrices() => Some(Element::Bf16),
            vk::ComponentTypeKHR::SINT8 if narrow.shader_int8 != 0 => Some(Element::S8),
            vk::ComponentTypeKHR::UINT8 if narrow.shader_int8 != 0 => Some(Element::U8),
            vk::ComponentTypeKHR::FLOAT32 => Some(Element::F32),
            vk::ComponentTypeKHR::SINT32 => Some(Element::S32),
            vk::ComponentTypeKHR::UINT32 => Some(Element::U32),
            _ => None,
        };
        let shape = |p: &vk::CooperativeMatrixPropertiesKHR| {
            let plain = p.scope == vk::ScopeKHR::SUBGROUP && p.a_type == p.b_type && p.c_type == p.result_type;
            let (operand, accumulator) = (element(p.a_type)?, element(p.c_type)?);
            let shape = MatrixShape { m: p.m_size, n: p.n_size, k: p.k_size, operand, accumulator };
            (plain && p.saturating_accumulation == 0).then_some(shape)
        };
        offered.unwrap_or_default().iter().filter_map(shape).collect()
    }
}

/// The modes for 16, 32 and 64 bits. Widths that the device cannot set apart get only what all of them have.
fn float_controls(floats: &vk::PhysicalDeviceFloatControlsProperties, features: &Features) -> [FloatControls; 3] {
    let exists = [features.narrow.shader_float16, vk::TRUE, features.core.shader_float64].map(|it| it != 0);
    let alike = |offered: [vk::Bool32; 3], independence, width: usize| {
        let is_tied = |other: usize| match independence {
            vk::ShaderFloatControlsIndependence::ALL => other == width,
            vk::ShaderFloatControlsIndependence::TYPE_32_ONLY => (other == 1) == (width == 1),
            _ => true,
        };
        exists[width] && (0..3).filter(|&other| exists[other] && is_tied(other)).all(|other| offered[other] != 0)
    };
    let specials = [
        floats.shader_signed_zero_inf_nan_preserve_float16,
        floats.shader_signed_zero_inf_nan_preserve_float32,
        floats.shader_signed_zero_inf_nan_preserve_float64,
    ];
    let rounding = [
        floats.shader_rounding_mode_rte_float16,
        floats.shader_rounding_mode_rte_float32,
        floats.shader_rounding_mode_rte_float64,
    ];
    // Keeping the subnormals of `f32` can be slow, and XLA does not promise them.
    let subnormals = [floats.shader_denorm_preserve_float16, vk::FALSE, floats.shader_denorm_preserve_float64];
    [0, 1, 2].map(|width| FloatControls {
        preserve_specials: exists[width] && specials[width] != 0,
        round_to_even: alike(rounding, floats.rounding_mode_independence, width),
        preserve_subnormals: alike(subnormals, floats.denorm_behavior_independence, width),
    })
}

/// Whether the cooperative matrices that a device offers are faster than its plain arithmetic.
fn has_matrix_units(family: Family, Properties { driver, integer_dot, subgroup_size, .. }: &Properties) -> bool {
    match (family, driver.driver_id) {
        // These offer matrices on every GPU. Dot products of mixed signs came with the matrix units, in RDNA3.
        (_, vk::DriverId::AMD_PROPRIETARY | vk::DriverId::AMD_OPEN_SOURCE) => {
            integer_dot.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated != 0
        }
        // Xe2 is the first without subgroups of 8.
        (Family::Intel, _) => subgroup_size.min_subgroup_size >= 16,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widths_that_are_not_independent_get_the_same_modes() {
        use vk::ShaderFloatControlsIndependence as Independence;
        let mut features = Features::default();
        (features.narrow.shader_float16, features.core.shader_float64) = (vk::TRUE, vk::TRUE);
        let modes = |independence| {
            let floats = vk::PhysicalDeviceFloatControlsProperties::default()
                .rounding_mode_independence(independence)
                .denorm_behavior_independence(independence)
                .shader_rounding_mode_rte_float32(true)
                .shader_rounding_mode_rte_float64(true)
                .shader_denorm_preserve_float16(true)
                .shader_denorm_preserve_float64(true);
            float_controls(&floats, &features).map(|it| (it.round_to_even, it.preserve_subnormals))
        };
        assert_eq!(modes(Independence::ALL), [(false, true), (true, false), (true, true)]);
        assert_eq!(modes(Independence::TYPE_32_ONLY), [(false, true), (true, false), (false, true)]);
        assert_eq!(modes(Independence::NONE), [(false, false); 3]);
    }

    #[test]
    fn matrices_stay_off_before_rdna3_on_amds_driver_and_before_xe2() {
        let has_units = |family, driver, mixed_signs, narrowest_subgroup| {
            let mut properties = Properties::default();
            properties.driver.driver_id = driver;
            properties.integer_dot.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated = mixed_signs;
            properties.subgroup_size.min_subgroup_size = narrowest_subgroup;
            has_matrix_units(family, &properties)
        };
        assert!(!has_units(Family::Amd, vk::DriverId::AMD_PROPRIETARY, 0, 32));
        assert!(has_units(Family::Amd, vk::DriverId::AMD_PROPRIETARY, 1, 32));
        assert!(has_units(Family::Amd, vk::DriverId::MESA_RADV, 0, 32));
        assert!(!has_units(Family::Intel, vk::DriverId::INTEL_OPEN_SOURCE_MESA, 1, 8));
        assert!(has_units(Family::Intel, vk::DriverId::INTEL_PROPRIETARY_WINDOWS, 1, 16));
    }
}
