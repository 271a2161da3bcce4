//! A logical device and its queues, and the one place where a failed Vulkan call becomes an error.

#![allow(unsafe_code)]

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use ash::prelude::VkResult;
use ash::vk;
use vulkhlo_core::{Error, ErrorKind, Result};

use super::counters::Tally;
use super::lock;
use super::queue::{Queue, Queues};

/// A failure to inject, for tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// One call that allocates fails.
    OutOfMemory,
    /// The device is lost, for good.
    DeviceLost,
}

/// What every Vulkan object of ours keeps alive.
pub(crate) struct Driver {
    pub raw: ash::Device,
    pub name: String,
    /// By their kinds.
    pub(super) queues: Vec<Queue>,
    /// Their families, each once.
    pub families: Vec<u32>,
    /// Where the device has it.
    pub statistics: Option<ash::khr::pipeline_executable_properties::Device>,
    /// Where memory is to be imported from the host, and not allocated by the driver.
    pub host_import: Option<ash::ext::external_memory_host::Device>,
    pub tally: Tally,
    lost: AtomicBool,
    /// A fault, and how many calls still succeed before it.
    injected: Mutex<Option<(Fault, u64)>>,
}

impl Driver {
    /// Takes over a device that has one queue of each of these families.
    pub(super) fn new(raw: ash::Device, name: String, queues: Queues) -> Self {
        let mut driver = Self {
            raw,
            name,
            queues: Vec::new(),
            families: queues.families(),
            statistics: None,
            host_import: None,
            tally: Tally::default(),
            lost: false.into(),
            injected: Mutex::new(None),
        };
        driver.open_queues(queues);
        driver
    }

    /// Makes a call that can fail. `action` completes "cannot ...".
    pub fn call<T>(&self, action: &str, call: impl FnOnce(&ash::Device) -> VkResult<T>) -> Result<T> {
        let result = match self.due_fault() {
            Some(Fault::OutOfMemory) => Err(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY),
            Some(Fault::DeviceLost) => Err(vk::Result::ERROR_DEVICE_LOST),
            None => call(&self.raw),
        };
        result.map_err(|result| self.translate(action, result))
    }

    /// Replaces the fault that is waiting, and returns the one that had not struck yet.
    pub fn inject(&self, fault: Option<(Fault, u64)>) -> Option<Fault> {
        std::mem::replace(&mut *lock(&self.injected), fault).map(|(fault, _)| fault)
    }

    /// Fails if the device was lost, after which its memory holds nothing that can be trusted.
    pub fn check_alive(&self) -> Result<()> {
        if self.lost.load(Ordering::Relaxed) {
            return Err(self.translate("go on", vk::Result::ERROR_DEVICE_LOST));
        }
        Ok(())
    }

    pub(super) fn lose(&self) {
        self.lost.store(true, Ordering::Relaxed);
    }

    fn due_fault(&self) -> Option<Fault> {
        if self.lost.load(Ordering::Relaxed) {
            return Some(Fault::DeviceLost);
        }
        let mut injected = lock(&self.injected);
        let (_, calls_left) = injected.as_mut()?;
        if *calls_left > 0 {
            *calls_left -= 1;
            return None;
        }
        injected.take().map(|(fault, _)| fault)
    }

    fn translate(&self, action: &str, result: vk::Result) -> Error {
        let name = &self.name;
        match result {
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY
            | vk::Result::ERROR_OUT_OF_HOST_MEMORY
            | vk::Result::ERROR_TOO_MANY_OBJECTS
            | vk::Result::ERROR_MEMORY_MAP_FAILED => {
                Error::exhausted(format!("{name} is out of memory: cannot {action} ({result:?})"))
                    .help("free buffers that are no longer needed, use smaller sizes, or choose a larger device")
            }
            vk::Result::ERROR_DEVICE_LOST => {
                self.lose();
                Error::new(ErrorKind::Device, format!("{name} was lost: cannot {action}"))
                    .help("its buffers are gone: open it again, and look for a driver reset in the system's log")
            }
            _ => Error::new(ErrorKind::Device, format!("{name} failed: cannot {action} ({result:?})"))
                .help("update the driver, or choose another device"),
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.close_queues();
        // SAFETY: each object of the device holds the driver, so none is left, and every submission was waited for.
        unsafe { self.raw.destroy_device(None) }
    }
}
