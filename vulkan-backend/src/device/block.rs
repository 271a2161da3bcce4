//! One allocation of the driver, with one buffer over all of it.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use ash::vk;
use vulkhlo_core::{Error, Result};

use super::driver::Driver;
use super::memory::{HostAccess, MemoryKind};
use super::pages::Pages;

pub(super) const HOST_POINTER: vk::ExternalMemoryHandleTypeFlags =
    vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;

pub(super) struct Block {
    driver: Arc<Driver>,
    /// Unlike a handle, this is never given to another block of the device.
    pub id: u64,
    pub buffer: vk::Buffer,
    /// The device's address of the buffer, or 0 if kernels take no addresses.
    pub device_address: u64,
    /// Its size without the margins.
    pub bytes: usize,
    /// The ticket of the last work that may use a range that was freed.
    pub busy_until: AtomicU64,
    memory: vk::DeviceMemory,
    mapping: Option<NonNull<u8>>,
    /// What the memory was imported from, if it was.
    pages: Option<Pages>,
}

// SAFETY: the mapping is plain memory that any thread may use, and the handles are only read until the drop.
unsafe impl Send for Block {}
// SAFETY: as above. Threads use disjoint ranges of the mapping, or only read.
unsafe impl Sync for Block {}

impl Block {
    pub fn new(driver: &Arc<Driver>, kind: &MemoryKind, bytes: usize) -> Result<Self> {
        use vk::BufferUsageFlags as Usage;
        let action = format!("allocate {bytes} bytes");
        let mut usage = Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        if kind.addressed {
            usage |= Usage::SHADER_DEVICE_ADDRESS | Usage::INDIRECT_BUFFER;
        }
        let mut info = vk::BufferCreateInfo::default().size((bytes + 2 * kind.margin()) as u64).usage(usage);
        if driver.families.len() > 1 {
            info = info.sharing_mode(vk::SharingMode::CONCURRENT).queue_family_indices(&driver.families);
        }
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(HOST_POINTER);
        if driver.host_import.is_some() {
            info = info.push_next(&mut external);
        }
        // SAFETY: the size is positive and within the device's limit, which the heap checks.
        let buffer = driver.call(&action, |device| unsafe { device.create_buffer(&info, None) })?;
        let id = driver.tally.allocations.increment();
        let (device_address, busy_until, memory, mapping, pages) = Default::default();
        let mut block =
            Self { driver: driver.clone(), id, buffer, device_address, bytes, busy_until, memory, mapping, pages };

        // SAFETY: the buffer is alive.
        let mut needs = unsafe { driver.raw.get_buffer_memory_requirements(buffer) };
        let mut import = block.bring_pages(&action, &mut needs)?;
        let memory_type = kind.types.iter().find(|&&index| needs.memory_type_bits >> index & 1 == 1);
        let memory_type = *memory_type
            .ok_or_else(|| Error::unsupported(format!("{} has no fit memory for storage buffers", driver.name)))?;
        let mut info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(memory_type);
        let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        if kind.addressed {
            info = info.push_next(&mut flags);
        }
        if let Some(import) = &mut import {
            info = info.push_next(import);
        }
        // SAFETY: the type is one of the device's, and imported pages outlive the memory.
        block.memory = driver.call(&action, |device| unsafe { device.allocate_memory(&info, None) })?;
        // SAFETY: the memory has the type and size that the buffer needs.
        driver.call(&action, |device| unsafe { device.bind_buffer_memory(buffer, block.memory, 0) })?;
        if kind.access != HostAccess::None {
            let flags = vk::MemoryMapFlags::empty();
            // SAFETY: the type is visible to the host, and the memory is not mapped yet.
            let address =
                driver.call(&action, |device| unsafe { device.map_memory(block.memory, 0, vk::WHOLE_SIZE, flags) })?;
            block.mapping = NonNull::new(address.cast::<u8>().wrapping_add(kind.margin()));
        }
        if kind.addressed {
            let info = vk::BufferDeviceAddressInfo::default().buffer(buffer);
            // SAFETY: the feature is enabled, and the buffer and its memory were made for it.
            block.device_address = unsafe { driver.raw.get_buffer_device_address(&info) };
        }
        Ok(block)
    }

    /// If the driver imports memory, gives the block pages that meet `needs`, and narrows those to the pages.
    fn bring_pages(
        &mut self,
        action: &str,
        needs: &mut vk::MemoryRequirements,
    ) -> Result<Option<vk::ImportMemoryHostPointerInfoEXT<'static>>> {
        let Some(extension) = &self.driver.host_import else { return Ok(None) };
        let map = |_: &_| Pages::new(needs.size as usize).map_err(|_| vk::Result::ERROR_OUT_OF_HOST_MEMORY);
        let pages = self.pages.insert(self.driver.call(action, map)?);
        let (start, mut fit) = (pages.start().cast(), vk::MemoryHostPointerPropertiesEXT::default());
        let query = extension.fp().get_memory_host_pointer_properties_ext;
        // SAFETY: the extension is enabled, and the pointer is to host memory that is aligned as it asks.
        self.driver.call(action, |device| unsafe { query(device.handle(), HOST_POINTER, start, &mut fit) }.result())?;
        (needs.size, needs.memory_type_bits) = (pages.bytes() as u64, needs.memory_type_bits & fit.memory_type_bits);
        Ok(Some(vk::ImportMemoryHostPointerInfoEXT::default().handle_type(HOST_POINTER).host_pointer(start)))
    }

    /// The host's address of a range that counts from the end of the first margin, if the block is mapped.
    pub fn address(&self, offset: usize, bytes: usize) -> Option<NonNull<u8>> {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset, "a range leaves its block");
        // SAFETY: the range is inside the mapping.
        self.mapping.map(|start| unsafe { start.add(offset) })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.driver.compute().settle(*self.busy_until.get_mut());
        // SAFETY: the work that used its allocations is done. Freeing unmaps, and takes a null handle.
        unsafe {
            self.driver.raw.destroy_buffer(self.buffer, None);
            self.driver.raw.free_memory(self.memory, None);
        }
    }
}
