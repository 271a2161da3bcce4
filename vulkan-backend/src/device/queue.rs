//! The device's queues, and the clocks that their submissions keep.
//!
//! Every command buffer ends with a barrier, so a queue does things in the order of submission. Memory can therefore
//! pass from one submission to the next with no wait. Only the host has to wait: before it reads, writes or frees.
//!
//! A queue for transfers has a clock of its own, which only [`Stream`](super::Stream) sees. All other tickets are
//! those of the queue that computes.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use ash::vk;
use vulkhlo_core::Result;

use super::driver::Driver;
use super::fences::Fences;
use super::lock;

/// The number of a submission, from 1. When it is done, so are all before it, and 0 is done from the start.
pub(crate) type Ticket = u64;

/// How many submissions the host may be ahead of a queue.
const MAX_IN_FLIGHT: Ticket = 32;

/// The families of a device's queues.
#[derive(Clone, Copy)]
pub(super) struct Queues {
    pub compute: u32,
    /// If it is the other's, they are one queue with two clocks. There is none without timeline semaphores.
    pub transfer: Option<u32>,
    pub has_timelines: bool,
}

impl Queues {
    /// Each family once.
    pub fn families(self) -> Vec<u32> {
        [self.compute].into_iter().chain(self.transfer.filter(|&family| family != self.compute)).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum QueueKind {
    Compute,
    Transfer,
}

pub(super) struct Queue {
    raw: Arc<Mutex<vk::Queue>>,
    family: u32,
    /// It counts the tickets that are done. Without one, the fences do.
    semaphore: Option<vk::Semaphore>,
    fences: Mutex<Fences>,
    submitted: AtomicU64,
    /// The last ticket that is known to be done.
    completed: AtomicU64,
}

/// A queue, with the device that it belongs to.
#[derive(Clone, Copy)]
pub(super) struct Timeline<'a> {
    driver: &'a Driver,
    queue: &'a Queue,
}

impl Driver {
    /// Takes up the queues that the device was created with. A driver may offer timeline semaphores and fail to make one,
    /// as RADV does with no GPU. Then fences count, and there is no queue for transfers.
    pub(super) fn open_queues(&mut self, queues: Queues) {
        for family in [queues.compute].into_iter().chain(queues.transfer) {
            let mut timeline = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
            let info = vk::SemaphoreCreateInfo::default().push_next(&mut timeline);
            // SAFETY: it is called only if the feature is enabled.
            let create = || self.call("create a semaphore", |device| unsafe { device.create_semaphore(&info, None) });
            let semaphore = queues.has_timelines.then(create).and_then(Result::ok);
            if semaphore.is_none() && !self.queues.is_empty() {
                break;
            }
            let shared = self.queues.iter().find(|queue| queue.family == family).map(|queue| queue.raw.clone());
            // SAFETY: the device has one queue of each of these families.
            let raw = shared.unwrap_or_else(|| Arc::new(Mutex::new(unsafe { self.raw.get_device_queue(family, 0) })));
            let (fences, submitted, completed) = Default::default();
            self.queues.push(Queue { raw, family, semaphore, fences, submitted, completed });
            if semaphore.is_none() {
                break;
            }
        }
    }

    /// Waits for all work, and destroys the semaphores and fences.
    pub(super) fn close_queues(&mut self) {
        self.settle_all();
        for queue in &self.queues {
            // SAFETY: all submissions are done, and the driver is borrowed exclusively, so nothing waits.
            unsafe {
                lock(&queue.fences).all().for_each(|fence| self.raw.destroy_fence(fence, None));
                queue.semaphore.into_iter().for_each(|semaphore| self.raw.destroy_semaphore(semaphore, None));
            }
        }
    }

    pub(super) fn compute(&self) -> Timeline<'_> {
        self.queue(QueueKind::Compute)
    }

    /// One of the queues that the device has.
    pub(super) fn queue(&self, kind: QueueKind) -> Timeline<'_> {
        Timeline { driver: self, queue: &self.queues[kind as usize] }
    }

    pub(super) fn transfer(&self) -> Option<Timeline<'_>> {
        self.queues.get(QueueKind::Transfer as usize).map(|queue| Timeline { driver: self, queue })
    }

    /// [`Timeline::settle`] for all work so far.
    pub(super) fn settle_all(&self) {
        for queue in self.queues.iter().map(|queue| Timeline { driver: self, queue }) {
            queue.settle(queue.submitted());
        }
    }
}

impl Timeline<'_> {
    pub fn family(self) -> u32 {
        self.queue.family
    }

    /// The ticket of the last submission.
    pub fn submitted(self) -> Ticket {
        self.queue.submitted.load(Ordering::Acquire)
    }

    /// Queues commands, and waits only if the queue is full. What they use must live until the ticket is done.
    ///
    /// They and all later ones start `after` a ticket of the other queue, which has been submitted.
    pub fn submit(self, commands: &[vk::CommandBuffer], after: Option<(Self, Ticket)>) -> Result<Ticket> {
        let Self { driver, queue } = self;
        let raw = loop {
            let raw = lock(&queue.raw);
            let oldest = (self.submitted() + 1).saturating_sub(MAX_IN_FLIGHT);
            if self.is_done(oldest) {
                break raw;
            }
            drop(raw);
            driver.tally.full_queue_waits.increment();
            self.wait(oldest)?;
        };
        let (ticket, info) = ([self.submitted() + 1], vk::SubmitInfo::default().command_buffers(commands));
        // SAFETY: the lock gives us the queue, a fence is reset, a semaphore's values grow, and a buffer that is
        // pending allows simultaneous use.
        let submit = |info, fence| driver.call("submit work", |it| unsafe { it.queue_submit(*raw, &[info], fence) });
        if let Some(semaphore) = &queue.semaphore {
            let awaited = after.and_then(|(other, ticket)| Some((other.queue.semaphore?, ticket)));
            let ((semaphores, tickets), stage) =
                (awaited.unzip(), awaited.map(|_| vk::PipelineStageFlags::ALL_COMMANDS));
            let mut values = vk::TimelineSemaphoreSubmitInfo::default()
                .wait_semaphore_values(tickets.as_slice())
                .signal_semaphore_values(&ticket);
            let info = info.wait_semaphores(semaphores.as_slice()).wait_dst_stage_mask(stage.as_slice());
            submit(info.signal_semaphores(std::slice::from_ref(semaphore)).push_next(&mut values), vk::Fence::null())?;
        } else {
            self.poll();
            lock(&queue.fences).lend(driver, ticket[0], |fence| submit(info, fence))?;
        }
        queue.submitted.store(ticket[0], Ordering::Release);
        Ok(ticket[0])
    }

    /// Whether a ticket is done. It does not wait.
    pub fn is_done(self, ticket: Ticket) -> bool {
        if self.completed() < ticket {
            self.poll();
        }
        self.completed() >= ticket
    }

    /// Waits for a ticket, and fails if the device is lost.
    pub fn wait(self, ticket: Ticket) -> Result<()> {
        self.settle(ticket);
        self.driver.check_alive()
    }

    /// Returns when the device no longer uses what a ticket's commands name: they are done, or it is lost.
    pub fn settle(self, ticket: Ticket) {
        if self.completed() >= ticket {
            return;
        }
        let (semaphore, fence) = (self.queue.semaphore, lock(&self.queue.fences).of(ticket));
        if semaphore.is_none() && fence.is_none() {
            return;
        }
        self.driver.tally.waits.increment();
        let tickets = [ticket];
        let info = vk::SemaphoreWaitInfo::default().semaphores(semaphore.as_slice()).values(&tickets);
        // SAFETY: the ticket was submitted. If the device is lost, Vulkan promises that these return.
        let waited = self.driver.call("finish the work", |device| unsafe {
            match &fence {
                Some(fence) => device.wait_for_fences(&[**fence], true, u64::MAX),
                None => device.wait_semaphores(&info, u64::MAX),
            }
        });
        match waited {
            Ok(()) => self.complete(ticket),
            Err(_) => self.drain(),
        }
    }

    fn completed(self) -> Ticket {
        self.queue.completed.load(Ordering::Acquire)
    }

    fn complete(self, ticket: Ticket) {
        self.queue.completed.fetch_max(ticket, Ordering::AcqRel);
    }

    /// Notes which submissions have ended.
    fn poll(self) {
        let Some(semaphore) = self.queue.semaphore else {
            return self.complete(lock(&self.queue.fences).poll(self.driver, self.completed()));
        };
        // SAFETY: it is a timeline semaphore, and alive.
        let count = self.driver.call("look at the work", |it| unsafe { it.get_semaphore_counter_value(semaphore) });
        match count {
            // Some drivers report the loss of the device in this way.
            Ok(u64::MAX) => self.driver.lose(),
            Ok(ticket) => self.complete(ticket),
            Err(_) => {}
        }
    }

    /// The last resort when a wait fails. If this fails too, nothing on the device can be trusted.
    fn drain(self) {
        let raw = lock(&self.queue.raw);
        // SAFETY: the lock gives us the queue.
        if unsafe { self.driver.raw.queue_wait_idle(*raw) }.is_err() {
            self.driver.lose();
        }
        self.complete(self.submitted());
    }
}
