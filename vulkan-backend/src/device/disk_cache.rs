//! The driver's compiled pipelines, kept on disk from one process to the next. No failure here is an error.

#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ash::vk;

use super::cache_file::CacheFile;
use super::driver::Driver;
use super::lock;

/// Saving waits until it would take no more than this part of the time since the last save.
const TIME_SHARE: u32 = 20;

pub(super) struct DiskCache {
    cache: PipelineCache,
    file: CacheFile,
    last_save: Mutex<Save>,
}

struct Save {
    /// How many pipelines the device had made by then.
    pipelines: u64,
    not_before: Instant,
}

impl DiskCache {
    pub fn open(driver: &Arc<Driver>, file: CacheFile) -> Option<Self> {
        let cache = PipelineCache::load(driver, &file)?;
        Some(Self { cache, file, last_save: Mutex::new(Save { pipelines: 0, not_before: Instant::now() }) })
    }

    pub fn handle(&self) -> vk::PipelineCache {
        self.cache.raw
    }

    /// Saves what is new, unless saving is slow and was done a moment ago.
    pub fn save_if_due(&self) {
        let (mut last, now) = (lock(&self.last_save), Instant::now());
        let pipelines = self.cache.driver.tally.pipelines.get();
        if pipelines > last.pipelines && now >= last.not_before {
            self.save();
            *last = Save { pipelines, not_before: now + Duration::saturating_mul(now.elapsed(), TIME_SHARE) };
        }
    }

    /// Adds our pipelines to those that other processes have saved meanwhile.
    fn save(&self) -> Option<()> {
        let driver = &self.cache.driver;
        let merged = PipelineCache::load(driver, &self.file)?;
        // SAFETY: both caches are the device's, and the one that changes is ours alone.
        let data = driver.call("save pipelines", |device| unsafe {
            device.merge_pipeline_caches(merged.raw, &[self.cache.raw])?;
            device.get_pipeline_cache_data(merged.raw)
        });
        self.file.write(&data.ok()?).ok()
    }
}

impl Drop for DiskCache {
    fn drop(&mut self) {
        lock(&self.last_save).not_before = Instant::now();
        self.save_if_due();
    }
}

struct PipelineCache {
    driver: Arc<Driver>,
    raw: vk::PipelineCache,
}

impl PipelineCache {
    fn load(driver: &Arc<Driver>, file: &CacheFile) -> Option<Self> {
        let data = file.read().unwrap_or_default();
        let info = vk::PipelineCacheCreateInfo::default().initial_data(&data);
        // SAFETY: by its key and checksum, the data came from this driver and device.
        let raw = driver.call("load pipelines", |device| unsafe { device.create_pipeline_cache(&info, None) });
        Some(Self { driver: driver.clone(), raw: raw.ok()? })
    }
}

impl Drop for PipelineCache {
    fn drop(&mut self) {
        // SAFETY: pipelines do not depend on the cache that they came from.
        unsafe { self.driver.raw.destroy_pipeline_cache(self.raw, None) }
    }
}
