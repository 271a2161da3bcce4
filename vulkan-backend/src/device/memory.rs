//! Which of a device's memory serves what, and how much of it there is.

#![allow(unsafe_code)]

use ash::vk::MemoryPropertyFlags as Flags;
use ash::{ext, vk};
use vulkhlo_compiler::target::Target;

use super::instance::Instance;

/// Device memory that the host writes with no flushes.
const WRITABLE: Flags =
    Flags::from_raw(Flags::DEVICE_LOCAL.as_raw() | Flags::HOST_VISIBLE.as_raw() | Flags::HOST_COHERENT.as_raw());
/// That which it also reads as fast as its own.
const UNIFIED: Flags = Flags::from_raw(WRITABLE.as_raw() | Flags::HOST_CACHED.as_raw());

/// What the host may do with memory. Only coherent memory is ever mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostAccess {
    /// Nothing: every transfer is staged.
    None,
    /// Write, as through a resizable BAR. Reading uncached memory is far slower than a staged copy.
    Write,
    /// Read and write.
    ReadWrite,
}

/// The memory types that may serve one purpose, best first.
#[derive(Clone, Debug)]
pub(super) struct MemoryKind {
    pub types: Vec<u32>,
    pub access: HostAccess,
    /// Whether kernels reach it by address.
    pub addressed: bool,
    /// Whether their loads overrun a tensor, as lavapipe's do by up to a subgroup.
    pub is_overrun: bool,
}

impl MemoryKind {
    /// The unused bytes at each end of a block.
    pub fn margin(&self) -> usize {
        if self.is_overrun { 256 } else { 0 }
    }
}

/// Whether a target's kernels need `bufferDeviceAddress`.
pub(super) fn uses_addresses(target: &Target) -> bool {
    target.takes_pointers() || target.quirks.addressed_loads
}

/// A device's heaps and memory types.
#[derive(Clone, Copy)]
pub(super) struct Memory(pub vk::PhysicalDeviceMemoryProperties);

impl Memory {
    /// The size of the largest heap on the device.
    pub fn bytes(&self) -> u64 {
        let heaps = self.0.memory_heaps_as_slice().iter();
        let local = heaps.filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        local.map(|heap| heap.size).max().unwrap_or(0)
    }

    pub fn is_unified(&self) -> bool {
        !self.types(UNIFIED).is_empty()
    }

    /// The most that the host can do with the memory of tensors.
    pub fn access(&self, staging: bool) -> HostAccess {
        match staging {
            false => HostAccess::ReadWrite,
            true if self.roomy_types(WRITABLE).is_empty() => HostAccess::None,
            true => HostAccess::Write,
        }
    }

    /// The memory of tensors.
    pub fn for_tensors(&self, access: HostAccess, target: &Target) -> MemoryKind {
        let types = match access {
            HostAccess::None => self.types(Flags::DEVICE_LOCAL),
            HostAccess::Write => self.roomy_types(WRITABLE),
            HostAccess::ReadWrite => self.types(UNIFIED),
        };
        MemoryKind { types, access, addressed: uses_addresses(target), is_overrun: target.quirks.addressed_loads }
    }

    /// The memory of staging buffers. Every device has a coherent type, so nothing needs flushing.
    pub fn for_staging(&self) -> MemoryKind {
        let coherent = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        let types = [coherent | Flags::HOST_CACHED, coherent].map(|flags| self.types(flags));
        MemoryKind { types: types.concat(), access: HostAccess::ReadWrite, addressed: false, is_overrun: false }
    }

    /// The heap that a kind's first choice is in.
    pub fn heap_of(&self, kind: &MemoryKind) -> usize {
        kind.types.first().map_or(0, |&index| self.0.memory_types[index as usize].heap_index as usize)
    }

    /// Vulkan lists types with fewer properties, and faster ones, first.
    fn types(&self, flags: Flags) -> Vec<u32> {
        let plain = |ty: &vk::MemoryType| ty.property_flags.contains(flags) && UNIFIED.contains(ty.property_flags);
        (0..).zip(self.0.memory_types_as_slice()).filter(|(_, ty)| plain(ty)).map(|(index, _)| index).collect()
    }

    /// Those in the largest heap, and not in a window of 256 MiB on it.
    fn roomy_types(&self, flags: Flags) -> Vec<u32> {
        let heap = |&index: &u32| self.0.memory_heaps[self.0.memory_types[index as usize].heap_index as usize];
        self.types(flags).into_iter().filter(|index| heap(index).size >= self.bytes()).collect()
    }
}

/// What the driver expects this process to be able to use of one heap, beside all others.
pub(super) struct Budget {
    pub instance: &'static Instance,
    /// A device that has [`Self::EXTENSION`].
    pub device: vk::PhysicalDevice,
    pub heap: usize,
}

impl Budget {
    pub const EXTENSION: &std::ffi::CStr = ext::memory_budget::NAME;

    /// The bytes that are left of it now.
    pub fn available(&self) -> u64 {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: the device has the extension.
        unsafe { self.instance.raw.get_physical_device_memory_properties2(self.device, &mut properties) };
        budget.heap_budget[self.heap].saturating_sub(budget.heap_usage[self.heap])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A discrete GPU of 8 GiB, of which the host sees `window` bytes.
    fn discrete(window: u64) -> Memory {
        let mut memory = vk::PhysicalDeviceMemoryProperties::default();
        let local = |size| vk::MemoryHeap { size, flags: vk::MemoryHeapFlags::DEVICE_LOCAL };
        memory.memory_heaps[..3].copy_from_slice(&[local(8 << 30), Default::default(), local(window)]);
        let host = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        let types = [(Flags::DEVICE_LOCAL, 0), (host, 1), (host | Flags::HOST_CACHED, 1), (WRITABLE, 2)];
        let types = types.map(|(property_flags, heap_index)| vk::MemoryType { property_flags, heap_index });
        memory.memory_types[..4].copy_from_slice(&types);
        (memory.memory_heap_count, memory.memory_type_count) = (3, 4);
        Memory(memory)
    }

    #[test]
    fn tensors_are_mapped_through_a_resizable_bar_and_not_through_a_small_one() {
        for (window, access, first_type) in [(256 << 20, HostAccess::None, 0), (8 << 30, HostAccess::Write, 3)] {
            let memory = discrete(window);
            assert!(!memory.is_unified());
            assert_eq!(memory.access(true), access);
            assert_eq!(memory.for_tensors(access, &Target::baseline()).types[0], first_type);
            assert_eq!(memory.for_staging().types[0], 2);
        }
    }
}
