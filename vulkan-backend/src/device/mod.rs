//! Vulkan devices: memory, pipelines, commands and the queue. No other module calls Vulkan.

mod allocation;
mod arena;
mod block;
mod buffer;
mod cache_file;
mod commands;
mod completion;
mod counters;
mod disk_cache;
mod driver;
mod dump;
mod features;
mod fences;
mod free_list;
mod heap;
mod instance;
mod loader;
mod memory;
mod options;
mod pages;
mod physical;
mod pipeline;
mod pipeline_table;
mod queue;
mod selection;
mod statistics;
mod stream;
mod timestamps;
mod transfer;
mod tunings;

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

pub(crate) use allocation::{Allocation, Region};
pub(crate) use arena::Arena;
pub use buffer::DeviceBuffer;
pub(crate) use cache_file::Fnv;
pub(crate) use commands::{CommandBuffer, CommandStore, Encoder, Usage};
pub use completion::{Completion, finish_all_work};
pub use counters::Counters;
pub use driver::Fault;
pub use dump::dump_spirv;
pub use features::Feature;
pub(crate) use heap::{ALIGNMENT, Purpose};
pub(crate) use instance::check_validation;
pub use instance::validation_message_count;
pub use memory::HostAccess;
pub use options::DeviceOptions;
pub use physical::{DeviceInfo, DeviceKind};
pub(crate) use pipeline::Pipeline;
pub(crate) use queue::Ticket;
pub(crate) use stream::Stream;
pub(crate) use timestamps::Stopwatch;
pub(crate) use tunings::{Tuned, Tunings};
use vulkhlo_core::{Error, ErrorKind, Result};

use self::cache_file::CacheFile;
use self::disk_cache::DiskCache;
use self::driver::Driver;
use self::heap::{Heap, Limits, Urgency};
use self::instance::Instance;
use self::physical::Physical;
use self::pipeline::Pipelines;
use self::queue::QueueKind;
use self::selection::presented;
use self::stream::Loans;
use self::timestamps::Clock;
use crate::exec::Watchdog;
use vulkhlo_compiler::shader::Kernel;
use vulkhlo_compiler::shader::spirv::Layout;
use vulkhlo_compiler::target::{Family, Target};

/// Allocations that are left to staging buffers.
const STAGING_BLOCKS: usize = 32;

/// An open device. Its clones share it, and it closes when they and all its buffers and executables are gone.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    info: DeviceInfo,
    target: Target,
    /// What programs are compiled for instead, after each of the four probes that has failed.
    fallbacks: [OnceLock<Target>; 5],
    pointers_are_checked: AtomicBool,
    /// What it was opened with.
    origin: (usize, DeviceOptions),
    /// The cache folder, and all that a cache's contents depend on.
    cache: (Option<PathBuf>, String),
    max_groups: [u32; 3],
    watchdog: Watchdog,
    clock: Option<Clock>,
    driver: Arc<Driver>,
    device_heap: Arc<Heap>,
    host_heap: Arc<Heap>,
    pipelines: Pipelines,
    tunings: Tunings,
    arenas: Mutex<Vec<Arena>>,
    /// By the kind of queue.
    loans: [Mutex<Loans>; 2],
}

impl Device {
    /// The devices that can be opened, best first, with the options of the environment. There is at least one.
    pub fn list() -> Result<Vec<DeviceInfo>> {
        Self::list_with(&DeviceOptions::from_env()?)
    }

    /// [`Self::list`] with other options.
    pub fn list_with(options: &DeviceOptions) -> Result<Vec<DeviceInfo>> {
        let all = Physical::all(Instance::get(options.validate)?)?;
        Ok(presented(&all, options)?.into_iter().map(Physical::info).collect())
    }

    /// Opens the best device.
    pub fn best() -> Result<Self> {
        Self::open(0)
    }

    /// Opens one of [`Self::list`]. Two calls give two devices that share nothing, even for one index.
    pub fn open(index: usize) -> Result<Self> {
        Self::open_with(index, &DeviceOptions::from_env()?)
    }

    /// [`Self::open`] with other options.
    pub fn open_with(index: usize, options: &DeviceOptions) -> Result<Self> {
        let all = Physical::all(Instance::get(options.validate)?)?;
        let presented = presented(&all, options)?;
        let physical = presented.get(index).ok_or_else(|| {
            Error::invalid(format!("there is no Vulkan device {index}: the last is {}", presented.len() - 1))
                .help("set VULKHLO_DEVICE_COUNT=N to present one device as N")
        })?;
        let mut target = options.profile.into_iter().fold(physical.target(), Target::forced);
        if let Some(restrict) = options.restrict {
            restrict(&mut target);
        }
        target = options.disabled.iter().fold(target, |target, feature| feature.turned_off(target));

        let (info, limits) = (physical.info(), physical.limits());
        let driver = Arc::new(physical.open(&target, physical.queues(&target, options))?);
        completion::register(&driver);
        let [device_heap, host_heap] = heaps(physical, &target, &driver, options);
        let cache_file = |kind| Some(CacheFile::new(options.cache_dir.as_ref()?, kind, &physical.cache_key()));
        let disk_cache = cache_file("pipelines").and_then(|file| DiskCache::open(&driver, file));
        let device = Self(Arc::new(Shared {
            max_groups: limits.max_compute_work_group_count,
            watchdog: Watchdog::new(options.work_per_batch.or((target.family == Family::Cpu).then_some(u64::MAX))),
            clock: physical.clock(),
            device_heap,
            host_heap,
            pipelines: Pipelines::new(driver.clone(), physical.subgroup_control(), disk_cache),
            tunings: Tunings::open(cache_file("schedules")),
            arenas: Mutex::default(),
            loans: Default::default(),
            info,
            target,
            fallbacks: Default::default(),
            pointers_are_checked: false.into(),
            origin: (index, options.clone()),
            cache: (options.cache_dir.clone(), physical.cache_key()),
            driver,
        }));
        check_validation()?;
        Ok(device)
    }

    /// What the driver says of it.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// The limits and features that programs are compiled for.
    #[doc(hidden)]
    pub fn target(&self) -> &Target {
        self.0.fallbacks.iter().rev().find_map(OnceLock::get).unwrap_or(&self.0.target)
    }

    /// What it has done so far, and the memory that it holds.
    pub fn counters(&self) -> Counters {
        let (tally, usage) = (&self.0.driver.tally, self.0.device_heap.usage());
        let transfer_submissions = self.0.driver.transfer().map_or(0, |queue| queue.submitted());
        Counters {
            pipelines_created: tally.pipelines.get(),
            device_allocations: tally.allocations.get(),
            recordings: tally.recordings.get(),
            submissions: self.0.driver.compute().submitted() + transfer_submissions,
            transfer_submissions,
            waits: tally.waits.get(),
            full_queue_waits: tally.full_queue_waits.get(),
            bytes_in_use: usage.in_use as u64,
            peak_bytes_in_use: usage.peak as u64,
            bytes_reserved: usage.reserved as u64,
            idle_arenas: lock(&self.0.arenas).len() as u64,
        }
    }

    /// Returns when all the work that is queued so far has finished.
    pub fn synchronize(&self) -> Result<()> {
        self.wait(self.0.driver.compute().submitted())
    }

    /// Returns pooled arenas and other idle memory to the driver, once the work that uses them has finished.
    pub fn trim(&self) {
        self.0.driver.settle_all();
        [QueueKind::Compute, QueueKind::Transfer].into_iter().for_each(|kind| drop(self.recall_loans(kind)));
        lock(&self.0.arenas).clear();
        self.0.device_heap.trim();
        self.0.host_heap.trim();
    }

    /// Makes the Vulkan call after so many more fail, for tests. Returns the fault that was still waiting, if any.
    #[doc(hidden)]
    pub fn inject(&self, fault: Option<(Fault, u64)>) -> Option<Fault> {
        self.0.driver.inject(fault)
    }

    pub(crate) fn allocate(&self, bytes: usize, purpose: Purpose) -> Result<Allocation> {
        self.allocate_in(&self.0.device_heap, bytes, purpose)
    }

    /// Memory that the host can map, and that only copies may use. It must be held until they are done.
    pub(crate) fn allocate_on_host(&self, bytes: usize) -> Result<Allocation> {
        self.allocate_in(&self.0.host_heap, bytes, Purpose::Scratch)
    }

    fn allocate_in(&self, heap: &Arc<Heap>, bytes: usize, purpose: Purpose) -> Result<Allocation> {
        self.0.driver.check_alive()?;
        match heap.allocate(bytes, purpose, Urgency::WithinBudget) {
            Err(error) if error.kind() == ErrorKind::Exhausted && bytes <= heap.max_bytes() => {
                self.trim();
                heap.allocate(bytes, purpose, Urgency::LastResort)
            }
            result => result,
        }
    }

    pub(crate) fn is_done(&self, ticket: Ticket) -> bool {
        self.0.driver.compute().is_done(ticket)
    }

    pub(crate) fn wait(&self, ticket: Ticket) -> Result<()> {
        self.0.driver.compute().wait(ticket).and_then(|()| check_validation())
    }

    /// Waits until what a ticket's commands use can be destroyed.
    pub(crate) fn settle(&self, ticket: Ticket) {
        self.0.driver.compute().settle(ticket);
    }

    pub(crate) fn count_recording(&self) {
        self.0.driver.tally.recordings.increment();
    }

    pub(crate) fn max_allocation_bytes(&self) -> usize {
        self.0.device_heap.max_bytes()
    }

    pub(crate) fn max_groups(&self) -> [u32; 3] {
        self.0.max_groups
    }

    /// Compiles without a feature that has a probe from now on. Says whether that is news.
    pub(crate) fn fall_back(&self, feature: Feature) -> bool {
        // Each builds on those before it, so a thread that finds its place taken starts over at the next.
        self.0.fallbacks.iter().any(|place| {
            let without = feature.turned_off(self.target().clone());
            without != *self.target() && place.set(without).is_ok()
        })
    }

    pub(crate) fn pointers_are_checked(&self) -> &AtomicBool {
        &self.0.pointers_are_checked
    }

    /// The same device once more, with nothing shared, so that this one outlives whatever is done to that.
    pub(crate) fn twin(&self) -> Result<Self> {
        let (index, options) = &self.0.origin;
        Self::open_with(*index, &DeviceOptions { cache_dir: None, tune: None, memory_limit: None, ..options.clone() })
    }

    pub(crate) fn spoils_probes(&self) -> bool {
        self.0.origin.1.spoils_probes
    }

    /// The key of a fact about this device and driver, and the file that keeps it, if there is a cache folder.
    pub(crate) fn cache_entry(&self, kind: &str, subject: &str) -> (String, Option<CacheFile>) {
        let (folder, device) = &self.0.cache;
        let key = format!("{device} {subject}");
        let file = folder.as_ref().map(|folder| CacheFile::new(folder, kind, &key));
        (key, file)
    }

    pub(crate) fn watchdog(&self) -> &Watchdog {
        &self.0.watchdog
    }

    pub(crate) fn pipeline(&self, kernel: &Arc<Kernel>, layout: &Layout) -> Result<Arc<Pipeline>> {
        let pipeline = self.0.pipelines.get(kernel, layout, &self.0.target)?;
        check_validation()?;
        Ok(pipeline)
    }

    pub(crate) fn statistics(&self, kernel: &Kernel, layout: &Layout) -> Result<Vec<(String, String)>> {
        self.0.pipelines.statistics(kernel, layout, &self.0.target)
    }

    pub(crate) fn tunings(&self) -> &Tunings {
        &self.0.tunings
    }

    /// How long to tune each module that is compiled, if at all.
    pub(crate) fn tune_budget(&self) -> Option<Duration> {
        self.0.origin.1.tune
    }

    pub(crate) fn save_pipelines(&self) {
        self.0.pipelines.disk_cache.iter().for_each(DiskCache::save_if_due);
    }

    pub(crate) fn command_store(&self, usage: Usage) -> Result<CommandStore> {
        CommandStore::new(self.0.driver.clone(), usage, QueueKind::Compute)
    }

    pub(crate) fn stopwatch(&self, spans: usize) -> Result<Stopwatch> {
        let clock =
            self.0.clock.ok_or_else(|| Error::unsupported(format!("{} has no timestamps", self.0.info.name)))?;
        Stopwatch::new(self.0.driver.clone(), clock, spans)
    }
}

/// Devices are equal if one is a clone of the other.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.0.target.name).finish()
    }
}

/// The heaps of tensors and of staging buffers.
fn heaps(physical: &Physical, target: &Target, driver: &Arc<Driver>, options: &DeviceOptions) -> [Arc<Heap>; 2] {
    let (memory, is_discrete) = (physical.memory(), physical.info().kind == DeviceKind::Discrete);
    // Unified memory is staged only to stand for memory that the host cannot map.
    let access = if target.caps.staging && !is_discrete && memory.is_unified() {
        HostAccess::None
    } else {
        memory.access(target.caps.staging)
    };
    let tensors = memory.for_tensors(options.host_access.unwrap_or(access), target);
    // Past its own memory, the driver of a discrete GPU pages to the host's. Others have only the host's.
    let capacity = options.memory_limit.unwrap_or(if is_discrete { memory.bytes() } else { u64::MAX });
    let [max_bytes, capacity] =
        [target.caps.max_allocation_bytes, capacity].map(|it| it.min(isize::MAX as u64) as usize);
    let max_blocks = (physical.limits().max_memory_allocation_count as usize).saturating_sub(STAGING_BLOCKS);
    let limits = Limits { max_bytes, max_blocks, capacity, budget: physical.budget(memory.heap_of(&tensors)) };
    let staging = Limits { max_bytes, max_blocks: STAGING_BLOCKS, capacity: usize::MAX, budget: None };
    [Heap::new(driver.clone(), tensors, limits), Heap::new(driver.clone(), memory.for_staging(), staging)]
}

/// Locks a mutex whose contents stay consistent even if another thread panicked with it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
