//! What the drivers offer: physical devices, with their extensions, features and memory.

#![allow(unsafe_code)]

mod bfloat16;
mod matrix2;
mod queues;
mod target;

use std::ffi::CStr;
use std::fmt;

use ash::{amd, arm, ext, khr, nv, vk};
use vulkhlo_core::ir::Element;
use vulkhlo_core::{Error, ErrorKind, Result};

use super::block::HOST_POINTER;
use super::driver::Driver;
use super::instance::{Instance, has_extension};
use super::loader::no_driver;
use super::memory::{Budget, Memory, uses_addresses};
use super::pages::HUGE_PAGE;
use super::queue::Queues;
use super::selection::{Identity, rank};
use super::timestamps::Clock;
use vulkhlo_compiler::target::{Family, Target};

/// What sort of device it is. Better sorts come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU with memory of its own.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A GPU that a virtual machine passes through.
    Virtual,
    /// None of the others.
    Other,
    /// A driver that runs on the host's processor.
    Cpu,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Discrete => "discrete GPU",
            Self::Integrated => "integrated GPU",
            Self::Virtual => "virtual GPU",
            Self::Other => "other",
            Self::Cpu => "CPU",
        })
    }
}

/// A device as its driver describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The device's name.
    pub name: String,
    /// The driver's name and version.
    pub driver: String,
    /// What sort of device it is.
    pub kind: DeviceKind,
    /// The version of Vulkan that it implements.
    pub api_version: String,
    /// The size of its largest heap.
    pub memory_bytes: u64,
}

/// The features that we use where they exist. Those of a missing extension stay false.
#[derive(Clone, Copy, Default)]
struct Features {
    core: vk::PhysicalDeviceFeatures,
    storage16: vk::PhysicalDevice16BitStorageFeatures<'static>,
    storage8: vk::PhysicalDevice8BitStorageFeatures<'static>,
    narrow: vk::PhysicalDeviceShaderFloat16Int8Features<'static>,
    addresses: vk::PhysicalDeviceBufferDeviceAddressFeatures<'static>,
    timelines: vk::PhysicalDeviceTimelineSemaphoreFeatures<'static>,
    memory_model: vk::PhysicalDeviceVulkanMemoryModelFeatures<'static>,
    subgroup_size: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    integer_dot: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
    matrices: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    matrix2: matrix2::Features,
    bfloat16: bfloat16::Features,
    statistics: vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR<'static>,
}

#[derive(Default)]
struct Properties {
    core: vk::PhysicalDeviceProperties,
    allocation: vk::PhysicalDeviceMaintenance3Properties<'static>,
    buffer: vk::PhysicalDeviceMaintenance4Properties<'static>,
    driver: vk::PhysicalDeviceDriverProperties<'static>,
    floats: vk::PhysicalDeviceFloatControlsProperties<'static>,
    id: vk::PhysicalDeviceIDProperties<'static>,
    host_import: vk::PhysicalDeviceExternalMemoryHostPropertiesEXT<'static>,
    subgroup: vk::PhysicalDeviceSubgroupProperties<'static>,
    subgroup_size: vk::PhysicalDeviceSubgroupSizeControlProperties<'static>,
    integer_dot: vk::PhysicalDeviceShaderIntegerDotProductProperties<'static>,
    amd_cores: vk::PhysicalDeviceShaderCoreProperties2AMD<'static>,
    arm_cores: vk::PhysicalDeviceShaderCoreBuiltinsPropertiesARM<'static>,
    nvidia_cores: vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV<'static>,
}

/// An extension, and the version of Vulkan that has it built in.
type Extension = (&'static CStr, u32);

const NEVER: u32 = u32::MAX;
const DRIVER_PROPERTIES: Extension = (khr::driver_properties::NAME, vk::API_VERSION_1_2);
const FLOAT_CONTROLS: Extension = (khr::shader_float_controls::NAME, vk::API_VERSION_1_2);
const STORAGE_8: Extension = (khr::_8bit_storage::NAME, vk::API_VERSION_1_2);
const NARROW_TYPES: Extension = (khr::shader_float16_int8::NAME, vk::API_VERSION_1_2);
const MEMORY_MODEL: Extension = (khr::vulkan_memory_model::NAME, vk::API_VERSION_1_2);
const SUBGROUP_SIZE: Extension = (ext::subgroup_size_control::NAME, vk::API_VERSION_1_3);
const STATISTICS: Extension = (khr::pipeline_executable_properties::NAME, NEVER);
const HOST_IMPORT: Extension = (ext::external_memory_host::NAME, NEVER);
const MATRICES: Extension = (khr::cooperative_matrix::NAME, NEVER);
const MATRICES_PUBLISHED: u32 = vk::make_api_version(0, 1, 3, 255);
const MATRIX_2: Extension = (matrix2::NAME, NEVER);
const MATRIX_2_PUBLISHED: u32 = vk::make_api_version(0, 1, 3, 300);
const BFLOAT16: Extension = (bfloat16::NAME, NEVER);
const BFLOAT16_PUBLISHED: u32 = vk::make_api_version(0, 1, 4, 311);
const INTEGER_DOT: Extension = (khr::shader_integer_dot_product::NAME, vk::API_VERSION_1_3);
const AMD_CORES: Extension = (amd::shader_core_properties2::NAME, NEVER);
const ARM_CORES: Extension = (arm::shader_core_builtins::NAME, NEVER);
const NVIDIA_CORES: Extension = (nv::shader_sm_builtins::NAME, NEVER);
/// A device that offers this one demands that it be enabled.
const PORTABILITY: Extension = (khr::portability_subset::NAME, NEVER);

/// The version and extensions of a device.
struct Offer {
    version: u32,
    extensions: Vec<vk::ExtensionProperties>,
}

impl Offer {
    fn has(&self, (name, built_in): Extension) -> bool {
        self.version >= built_in || has_extension(&self.extensions, name)
    }
}

/// Links a structure into a chain if the device knows it.
macro_rules! chain {
    ($head:expr; $($known:expr => $link:expr),* $(,)?) => {{
        let mut head = $head;
        $(if $known {
            $link.p_next = std::ptr::null_mut();
            head = head.push_next(&mut $link);
        })*
        head
    }};
}

impl Features {
    fn chain(&mut self, offer: &Offer, [matrices, matrix2, bfloat16]: [bool; 3]) -> vk::PhysicalDeviceFeatures2<'_> {
        chain!(vk::PhysicalDeviceFeatures2::default().features(self.core);
            true => self.storage16,
            offer.has(STORAGE_8) => self.storage8,
            offer.has(NARROW_TYPES) => self.narrow,
            offer.version >= vk::API_VERSION_1_2 => self.addresses,
            offer.version >= vk::API_VERSION_1_2 => self.timelines,
            offer.has(MEMORY_MODEL) => self.memory_model,
            offer.has(SUBGROUP_SIZE) => self.subgroup_size,
            offer.has(STATISTICS) => self.statistics,
            offer.has(INTEGER_DOT) => self.integer_dot,
            matrices => self.matrices,
            matrix2 => self.matrix2,
            bfloat16 => self.bfloat16,
        )
    }
}

impl Properties {
    fn chain(&mut self, offer: &Offer) -> vk::PhysicalDeviceProperties2<'_> {
        chain!(vk::PhysicalDeviceProperties2::default();
            true => self.allocation,
            true => self.id,
            true => self.subgroup,
            offer.version >= vk::API_VERSION_1_3 => self.buffer,
            offer.has(DRIVER_PROPERTIES) => self.driver,
            offer.has(FLOAT_CONTROLS) => self.floats,
            offer.has(HOST_IMPORT) => self.host_import,
            offer.has(INTEGER_DOT) => self.integer_dot,
            offer.has(AMD_CORES) => self.amd_cores,
            offer.has(ARM_CORES) => self.arm_cores,
            offer.has(NVIDIA_CORES) => self.nvidia_cores,
            offer.has(SUBGROUP_SIZE) => self.subgroup_size,
        )
    }
}

/// How a pipeline can have its subgroups fixed.
#[derive(Clone, Copy, Debug)]
pub(super) struct SubgroupControl {
    pub pin_size: bool,
    pub fill: bool,
}

/// A device that has Vulkan 1.1 and a compute queue.
pub(super) struct Physical {
    instance: &'static Instance,
    raw: vk::PhysicalDevice,
    offer: Offer,
    features: Features,
    properties: Properties,
    memory: Memory,
    queue_family: u32,
    transfer_family: Option<u32>,
    timestamp_bits: u32,
}

impl Physical {
    /// The usable devices, best first. There is at least one.
    pub fn all(instance: &'static Instance) -> Result<Vec<Self>> {
        // SAFETY: the instance is alive.
        let handles = unsafe { instance.raw.enumerate_physical_devices() };
        let handles = handles.map_err(|result| no_driver(&format!("listing the devices gives {result:?}")))?;
        let usable = handles.into_iter().filter_map(|raw| Self::query(instance, raw));
        let devices = rank(usable.map(|device| (device.identity(), device)).collect());
        if devices.is_empty() {
            return Err(no_driver("no device has Vulkan 1.1 and a compute queue"));
        }
        Ok(devices)
    }

    fn query(instance: &'static Instance, raw: vk::PhysicalDevice) -> Option<Self> {
        let vulkan = &instance.raw;
        // SAFETY: the handle is the instance's.
        let (core, extensions, memory, families) = unsafe {
            (
                vulkan.get_physical_device_properties(raw),
                vulkan.enumerate_device_extension_properties(raw).ok()?,
                Memory(vulkan.get_physical_device_memory_properties(raw)),
                vulkan.get_physical_device_queue_family_properties(raw),
            )
        };
        let offer = Offer { version: core.api_version.min(instance.api_version), extensions };
        if offer.version < vk::API_VERSION_1_1 {
            return None;
        }
        let (queue_family, transfer_family) = queues::families(&families)?;

        let (mut features, mut properties) = (Features::default(), Properties { core, ..Default::default() });
        // Validation layers object to extensions that are newer than they are.
        let knows = |published| instance.validation_version.is_none_or(|version| version >= published);
        let matrices = offer.has(MATRICES) && knows(MATRICES_PUBLISHED);
        // Its instructions need SPIR-V 1.6.
        let matrix2 = offer.has(MATRIX_2) && knows(MATRIX_2_PUBLISHED) && offer.version >= vk::API_VERSION_1_3;
        let mut chain = features.chain(&offer, [matrices, matrix2, offer.has(BFLOAT16) && knows(BFLOAT16_PUBLISHED)]);
        // SAFETY: the chains hold only structures that the device knows.
        unsafe {
            vulkan.get_physical_device_features2(raw, &mut chain);
            vulkan.get_physical_device_properties2(raw, &mut properties.chain(&offer));
        }
        features.core = chain.features;
        let timestamp_bits = families[queue_family as usize].timestamp_valid_bits;
        Some(Self { instance, raw, offer, features, properties, memory, queue_family, transfer_family, timestamp_bits })
    }

    pub fn info(&self) -> DeviceInfo {
        let Properties { core, driver, .. } = &self.properties;
        let version = core.api_version;
        let (major, minor) = (vk::api_version_major(version), vk::api_version_minor(version));
        DeviceInfo {
            name: text(core.device_name_as_c_str()),
            driver: if self.offer.has(DRIVER_PROPERTIES) {
                format!("{} {}", text(driver.driver_name_as_c_str()), text(driver.driver_info_as_c_str()))
            } else {
                format!("version {:#x}", core.driver_version)
            },
            kind: match core.device_type {
                vk::PhysicalDeviceType::DISCRETE_GPU => DeviceKind::Discrete,
                vk::PhysicalDeviceType::INTEGRATED_GPU => DeviceKind::Integrated,
                vk::PhysicalDeviceType::VIRTUAL_GPU => DeviceKind::Virtual,
                vk::PhysicalDeviceType::CPU => DeviceKind::Cpu,
                _ => DeviceKind::Other,
            },
            api_version: format!("{major}.{minor}.{}", vk::api_version_patch(version)),
            memory_bytes: self.memory.bytes(),
        }
    }

    fn identity(&self) -> Identity {
        let (Properties { driver, id, .. }, DeviceInfo { kind, memory_bytes, .. }) = (&self.properties, self.info());
        let luid = (id.device_luid_valid != 0).then_some(id.device_luid);
        Identity { kind, memory_bytes, driver: driver.driver_id, uuid: id.device_uuid, luid }
    }

    pub fn limits(&self) -> &vk::PhysicalDeviceLimits {
        &self.properties.core.limits
    }

    /// All that a cache depends on: our version, the device and the driver.
    pub fn cache_key(&self) -> String {
        let vk::PhysicalDeviceProperties { vendor_id, device_id, pipeline_cache_uuid, .. } = &self.properties.core;
        let (version, bits, DeviceInfo { name, driver, .. }) = (env!("CARGO_PKG_VERSION"), usize::BITS, self.info());
        let driver_version = self.properties.core.driver_version;
        format!(
            "{version} {bits} {name} {vendor_id:x} {device_id:x} {driver} {driver_version:x} {pipeline_cache_uuid:x?}"
        )
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn budget(&self, heap: usize) -> Option<Budget> {
        self.offer.has((Budget::EXTENSION, NEVER)).then_some(Budget { instance: self.instance, device: self.raw, heap })
    }

    /// Whether the driver is lavapipe, run as a CPU, and takes whole huge pages of ours for any buffer.
    fn imports_pages(&self, target: &Target) -> bool {
        let alignment = self.properties.host_import.min_imported_host_pointer_alignment;
        let fits = |bytes: u64| (HUGE_PAGE as u64).is_multiple_of(bytes);
        if !(target.family == Family::Cpu
            && self.lavapipe_version().is_some()
            && self.offer.has(HOST_IMPORT)
            && fits(alignment))
        {
            return false;
        }
        let usage = vk::BufferUsageFlags::STORAGE_BUFFER;
        let info = vk::PhysicalDeviceExternalBufferInfo::default().usage(usage).handle_type(HOST_POINTER);
        let mut answer = vk::ExternalBufferProperties::default();
        // SAFETY: the device knows this type of handle.
        unsafe { self.instance.raw.get_physical_device_external_buffer_properties(self.raw, &info, &mut answer) };
        let features = answer.external_memory_properties.external_memory_features;
        features.contains(vk::ExternalMemoryFeatureFlags::IMPORTABLE)
    }

    pub fn clock(&self) -> Option<Clock> {
        let nanoseconds_per_tick = self.properties.core.limits.timestamp_period.into();
        (self.timestamp_bits > 0).then_some(Clock { nanoseconds_per_tick, valid_bits: self.timestamp_bits })
    }

    /// Creates a logical device with the features that the target claims.
    pub fn open(&self, target: &Target, queues: Queues) -> Result<Driver> {
        let matrices = !target.caps.cooperative_matrices.is_empty();
        let matrix2 = matrices && target.caps.matrix_functions;
        let bfloat16 = target.caps.cooperative_matrices.iter().any(|shape| shape.operand == Element::Bf16);
        let wanted = [
            FLOAT_CONTROLS,
            STORAGE_8,
            NARROW_TYPES,
            MEMORY_MODEL,
            SUBGROUP_SIZE,
            INTEGER_DOT,
            STATISTICS,
            PORTABILITY,
        ];
        let imports = self.imports_pages(target);
        let optional = [(matrices, MATRICES), (matrix2, MATRIX_2), (bfloat16, BFLOAT16), (imports, HOST_IMPORT)];
        let wanted = wanted.into_iter().chain(optional.into_iter().filter_map(|(is_used, it)| is_used.then_some(it)));
        let enabled = wanted.filter(|&extension| self.offer.has(extension) && self.offer.version < extension.1);
        let extensions: Vec<_> = enabled.map(|(name, _)| name.as_ptr()).collect();

        let mut features = Features {
            core: vk::PhysicalDeviceFeatures::default()
                .shader_int16(self.features.core.shader_int16 != 0)
                .shader_int64(target.caps.int64)
                .shader_float64(target.caps.float64),
            storage16: vk::PhysicalDevice16BitStorageFeatures::default()
                .storage_buffer16_bit_access(target.caps.storage16),
            storage8: vk::PhysicalDevice8BitStorageFeatures::default().storage_buffer8_bit_access(target.caps.storage8),
            addresses: vk::PhysicalDeviceBufferDeviceAddressFeatures::default()
                .buffer_device_address(uses_addresses(target)),
            timelines: vk::PhysicalDeviceTimelineSemaphoreFeatures::default().timeline_semaphore(queues.has_timelines),
            memory_model: vk::PhysicalDeviceVulkanMemoryModelFeatures::default()
                .vulkan_memory_model(matrices)
                .vulkan_memory_model_device_scope(
                    matrices && self.features.memory_model.vulkan_memory_model_device_scope != 0,
                ),
            matrices: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(matrices),
            matrix2: matrix2::Features::with_functions(matrix2),
            ..self.features
        };
        let mut chain = features.chain(&self.offer, [matrices, matrix2, bfloat16]);
        let one_queue =
            |family| vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0]);
        let wanted: Vec<_> = queues.families().into_iter().map(one_queue).collect();
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&wanted)
            .enabled_extension_names(&extensions)
            .push_next(&mut chain);
        let name = self.info().name;
        // SAFETY: the device offers each of these extensions and features.
        let raw = unsafe { self.instance.raw.create_device(self.raw, &info, None) }.map_err(|result| {
            Error::new(ErrorKind::Device, format!("cannot open {name} ({result:?})"))
                .help("update its driver, or choose another device")
        })?;
        let mut driver = Driver::new(raw, name, queues);
        driver.statistics = (self.features.statistics.pipeline_executable_info != 0)
            .then(|| khr::pipeline_executable_properties::Device::new(&self.instance.raw, &driver.raw));
        driver.host_import = imports.then(|| ext::external_memory_host::Device::new(&self.instance.raw, &driver.raw));
        Ok(driver)
    }
}

fn text<E>(name: Result<&CStr, E>) -> String {
    name.unwrap_or_default().to_string_lossy().into_owned()
}
