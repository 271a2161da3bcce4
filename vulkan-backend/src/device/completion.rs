//! Waiting for work that is queued.

use std::sync::{Arc, Mutex, Weak};

use vulkhlo_core::{Error, Result};

use super::driver::Driver;
use super::{Device, Ticket, lock};

/// The drivers of the devices that are open.
static OPEN: Mutex<Vec<Weak<Driver>>> = Mutex::new(Vec::new());

/// The end of some work on a device, and of all that was queued before it.
#[derive(Clone, Debug)]
pub struct Completion {
    pub(super) device: Device,
    pub(super) ticket: Ticket,
    /// The name of the program, if the work is an execution.
    pub(super) maker: Option<Arc<str>>,
}

impl Completion {
    /// Returns when the work has finished, and fails if it did.
    pub fn wait(&self) -> Result<()> {
        self.device.wait(self.ticket).map_err(|error| self.blame(error))
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        self.device.is_done(self.ticket) || self.device.0.driver.check_alive().is_err()
    }

    /// Its place in its device's queue.
    pub fn place(&self) -> u64 {
        self.ticket
    }

    /// Names the execution, since its call may be long past.
    pub(super) fn blame(&self, error: Error) -> Error {
        self.maker.iter().fold(error, |error, name| error.about(format_args!("the execution of {name:?}")))
    }
}

pub(super) fn register(driver: &Arc<Driver>) {
    let mut open = lock(&OPEN);
    open.retain(|driver| driver.strong_count() > 0);
    open.push(Arc::downgrade(driver));
}

/// Returns when every open device has done its work. A driver may crash if the process ends under it.
pub fn finish_all_work() {
    let open: Vec<_> = lock(&OPEN).iter().filter_map(Weak::upgrade).collect();
    open.iter().for_each(|driver| driver.settle_all());
}
