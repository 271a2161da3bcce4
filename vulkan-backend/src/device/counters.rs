//! What a device has done so far.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A snapshot of a device's activity and memory. Counts run from the moment that the device was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Kernels compiled by the driver.
    pub pipelines_created: u64,
    /// Allocations asked of the driver. Most buffers are carved out of earlier ones.
    pub device_allocations: u64,
    /// Command buffers recorded for executions.
    pub recordings: u64,
    /// Batches of work submitted.
    pub submissions: u64,
    /// Those of them that went to a queue for transfers.
    pub transfer_submissions: u64,
    /// How often the host has waited for work that it did not know to be done.
    pub waits: u64,
    /// How often it has found the queue full, and so had to wait.
    pub full_queue_waits: u64,
    /// Bytes of device memory held by buffers, constants and arenas.
    pub bytes_in_use: u64,
    /// The most that `bytes_in_use` has been.
    pub peak_bytes_in_use: u64,
    /// Bytes of device memory held from the driver, in use or not.
    pub bytes_reserved: u64,
    /// Arenas that wait in the pool for an execution.
    pub idle_arenas: u64,
}

/// A count that threads share.
#[derive(Debug, Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    /// Adds one, and returns the count before.
    pub fn increment(&self) -> u64 {
        self.0.fetch_add(1, Relaxed)
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The running counts behind [`Counters`].
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub pipelines: Count,
    pub allocations: Count,
    pub recordings: Count,
    pub waits: Count,
    pub full_queue_waits: Count,
}
