//! Submitting commands and waiting for them.

#![allow(unsafe_code)]

use std::sync::Arc;

use ash::vk;
use vulkhlo_core::Result;

use super::driver::Driver;
use super::lock;

/// One thread's work on the queue. At most one of its batches is submitted at a time, so that batches stay short
/// for the watchdog, threads take turns, and the next batch can be recorded meanwhile.
pub(crate) struct Stream {
    driver: Arc<Driver>,
    fence: vk::Fence,
    batch: Vec<vk::CommandBuffer>,
    running: bool,
}

impl Stream {
    pub(super) fn new(driver: Arc<Driver>) -> Result<Self> {
        // SAFETY: the default information is valid.
        let fence =
            driver.call("create a fence", |device| unsafe { device.create_fence(&Default::default(), None) })?;
        Ok(Self { driver, fence, batch: Vec::new(), running: false })
    }

    /// Adds commands to the next batch. What they use must live until [`Self::finish`] succeeds or this is dropped.
    pub fn push(&mut self, commands: vk::CommandBuffer) {
        self.batch.push(commands);
    }

    /// Waits for the running batch, and starts the next.
    pub fn submit(&mut self) -> Result<()> {
        self.wait()?;
        if self.batch.is_empty() {
            return Ok(());
        }
        let info = vk::SubmitInfo::default().command_buffers(&self.batch);
        let queue = lock(&self.driver.queue);
        // SAFETY: the lock gives us the queue, the fence is unsignalled, and none of the buffers is pending.
        self.driver.call("submit work", |device| unsafe { device.queue_submit(*queue, &[info], self.fence) })?;
        self.driver.tally.submissions.increment();
        self.batch.clear();
        self.running = true;
        Ok(())
    }

    /// Runs everything to its end.
    pub fn finish(&mut self) -> Result<()> {
        self.submit()?;
        self.wait()
    }

    fn wait(&mut self) -> Result<()> {
        if self.running {
            let fences = [self.fence];
            // SAFETY: the fence was submitted. If the device is lost, Vulkan promises that this returns.
            self.driver.call("finish the work", |device| unsafe { device.wait_for_fences(&fences, true, u64::MAX) })?;
            self.running = false;
            // SAFETY: the fence's submission is done.
            self.driver.call("reset a fence", |device| unsafe { device.reset_fences(&fences) })?;
        }
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.running {
            self.driver.drain();
        }
        // SAFETY: nothing that was submitted with the fence is still running.
        unsafe { self.driver.raw.destroy_fence(self.fence, None) }
    }
}
