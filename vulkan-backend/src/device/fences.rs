//! A fence for each submission in flight, where a device has no timeline semaphores.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use ash::vk;
use vulkhlo_core::Result;

use super::Ticket;
use super::driver::Driver;

/// A thread that waits for a fence holds a clone of it, so that it is not reset meanwhile.
#[derive(Default)]
pub(super) struct Fences {
    /// Oldest first.
    in_flight: VecDeque<(Ticket, Arc<vk::Fence>)>,
    spare: Vec<Arc<vk::Fence>>,
}

impl Fences {
    /// Calls `submit` with a fence that is reset, which then stands for this ticket.
    pub fn lend(
        &mut self,
        driver: &Driver,
        ticket: Ticket,
        submit: impl FnOnce(vk::Fence) -> Result<()>,
    ) -> Result<()> {
        let index = self.reset_spare(driver)?;
        submit(*self.spare[index])?;
        self.in_flight.push_back((ticket, self.spare.swap_remove(index)));
        Ok(())
    }

    /// The fence of a ticket, unless that is known to be done.
    pub fn of(&self, ticket: Ticket) -> Option<Arc<vk::Fence>> {
        self.in_flight.iter().find(|(number, _)| *number == ticket).map(|(_, fence)| fence.clone())
    }

    /// The last ticket that is done, given one that is known to be.
    pub fn poll(&mut self, driver: &Driver, mut completed: Ticket) -> Ticket {
        while let Some((ticket, fence)) = self.in_flight.front() {
            // SAFETY: the fence is alive.
            let ask = || driver.call("look at the work", |device| unsafe { device.get_fence_status(**fence) });
            if completed < *ticket && !ask().unwrap_or(false) {
                break;
            }
            completed = completed.max(*ticket);
            self.spare.extend(self.in_flight.pop_front().map(|(_, fence)| fence));
        }
        completed
    }

    pub fn all(&self) -> impl Iterator<Item = vk::Fence> {
        self.in_flight.iter().map(|(_, fence)| fence).chain(&self.spare).map(|fence| **fence)
    }

    /// The index of a spare fence that is ready to be submitted.
    fn reset_spare(&mut self, driver: &Driver) -> Result<usize> {
        if let Some(index) = self.spare.iter_mut().rposition(|fence| Arc::get_mut(fence).is_some()) {
            // SAFETY: its submission is done, and no thread waits for it.
            driver.call("reset a fence", |device| unsafe { device.reset_fences(&[*self.spare[index]]) })?;
            return Ok(index);
        }
        // SAFETY: the default information is valid.
        let fence =
            driver.call("create a fence", |device| unsafe { device.create_fence(&Default::default(), None) })?;
        self.spare.push(Arc::new(fence));
        Ok(self.spare.len() - 1)
    }
}
