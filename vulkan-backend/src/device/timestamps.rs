//! The device's own clock, for profiles.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use ash::vk;
use vulkhlo_core::Result;

use super::commands::Encoder;
use super::driver::Driver;

/// How a queue tells the time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    pub nanoseconds_per_tick: f64,
    pub valid_bits: u32,
}

/// Times spans of one command buffer.
pub(crate) struct Stopwatch {
    driver: Arc<Driver>,
    clock: Clock,
    pool: vk::QueryPool,
    capacity: u32,
    written: u32,
}

impl Stopwatch {
    pub(super) fn new(driver: Arc<Driver>, clock: Clock, spans: usize) -> Result<Self> {
        let capacity = 2 * spans as u32;
        let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(capacity);
        // SAFETY: the count is positive.
        let pool = driver.call("create a query pool", |device| unsafe { device.create_query_pool(&info, None) })?;
        Ok(Self { driver, clock, pool, capacity, written: 0 })
    }

    /// Begins or ends a span, once all earlier commands are done.
    pub fn mark(&mut self, encoder: &mut Encoder) {
        assert!(self.written < self.capacity, "more spans than were asked for");
        if self.written == 0 {
            encoder.reset_queries(self.pool, self.capacity);
        }
        encoder.barrier();
        encoder.write_timestamp(self.pool, self.written);
        self.written += 1;
    }

    /// The lengths of the spans, whose commands must have finished. The stopwatch is then ready for another buffer.
    pub fn take(&mut self) -> Result<Vec<Duration>> {
        let mut ticks = vec![0u64; std::mem::take(&mut self.written) as usize];
        if !ticks.is_empty() {
            let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
            // SAFETY: these queries were written by commands that were submitted.
            let read = |device: &ash::Device| unsafe { device.get_query_pool_results(self.pool, 0, &mut ticks, flags) };
            self.driver.call("read timestamps", read)?;
        }
        let mask = u64::MAX >> (64 - self.clock.valid_bits);
        let nanoseconds =
            |span: &[u64]| (span[1].wrapping_sub(span[0]) & mask) as f64 * self.clock.nanoseconds_per_tick;
        Ok(ticks.chunks_exact(2).map(|span| Duration::from_nanos(nanoseconds(span) as u64)).collect())
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        // SAFETY: a stopwatch outlives the submissions that write to it.
        unsafe { self.driver.raw.destroy_query_pool(self.pool, None) }
    }
}
