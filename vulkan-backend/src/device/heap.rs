//! Suballocation and pooling, since a driver's allocations are slow and few.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use vulkhlo_core::{Error, ErrorKind, Result};

use super::block::Block;
use super::driver::Driver;
use super::free_list::FreeList;
use super::memory::{Budget, MemoryKind};
use super::{Allocation, lock};

pub(crate) use vulkhlo_compiler::plan::ALIGNMENT;

/// The size of a block that small allocations share.
const SHARED_BLOCK_BYTES: usize = 64 << 20;
/// Empty blocks are kept up to this many bytes, or up to as many as are in use.
const IDLE_BYTES: usize = 256 << 20;

/// What memory is held for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    Tensor,
    Constant,
    Arena,
    Scratch,
}

/// How much a heap may take from the driver.
pub(super) struct Limits {
    /// In one block.
    pub max_bytes: usize,
    pub max_blocks: usize,
    /// In all.
    pub capacity: usize,
    pub budget: Option<Budget>,
}

/// Whether a new block must fit the driver's budget. That is an estimate, so once the caches are empty, it need not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    WithinBudget,
    LastResort,
}

/// Memory of one kind.
pub(crate) struct Heap {
    driver: Arc<Driver>,
    pub(super) kind: MemoryKind,
    limits: Limits,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    shared: HashMap<u64, Arc<Block>>,
    free: FreeList,
    /// Empty blocks, oldest first.
    idle: Vec<Arc<Block>>,
    blocks: usize,
    usage: Holdings,
}

/// In bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Holdings {
    pub in_use: usize,
    pub peak: usize,
    pub reserved: usize,
    by_purpose: [usize; 4],
}

impl Heap {
    pub(super) fn new(driver: Arc<Driver>, kind: MemoryKind, mut limits: Limits) -> Arc<Self> {
        limits.max_bytes -= limits.max_bytes % ALIGNMENT + 2 * kind.margin();
        limits.capacity -= limits.capacity % ALIGNMENT;
        Arc::new(Self { driver, kind, limits, state: Mutex::default() })
    }

    /// The size of the largest allocation.
    pub fn max_bytes(&self) -> usize {
        self.limits.max_bytes
    }

    /// At least `bytes`, with whatever they held before. Work in flight may still use them for their last owner.
    pub(super) fn allocate(self: &Arc<Self>, bytes: usize, purpose: Purpose, urgency: Urgency) -> Result<Allocation> {
        let Limits { max_bytes, capacity, .. } = self.limits;
        if bytes > max_bytes {
            let name = &self.driver.name;
            let what = format!("{bytes} bytes are needed in one piece, but {name} allows {max_bytes}");
            return Err(Error::exhausted(what).help("split the tensor, or use a narrower element type"));
        }
        let bytes = bytes.max(1).next_multiple_of(ALIGNMENT);
        let shared_bytes = SHARED_BLOCK_BYTES.min(max_bytes).min((capacity / 16).next_multiple_of(ALIGNMENT));
        let state = &mut *lock(&self.state);
        let (block, offset) = if bytes > shared_bytes / 4 {
            (self.empty_block(state, bytes, bytes, urgency)?, 0)
        } else if let Some((id, offset)) = state.free.take(bytes) {
            (state.shared[&id].clone(), offset)
        } else {
            let block = self.empty_block(state, bytes, shared_bytes, urgency)?;
            if block.bytes > bytes {
                state.free.give((block.id, bytes), block.bytes - bytes);
            }
            state.shared.insert(block.id, block.clone());
            (block, 0)
        };
        state.usage.in_use += bytes;
        state.usage.by_purpose[purpose as usize] += bytes;
        state.usage.peak = state.usage.peak.max(state.usage.in_use);
        let busy_until = block.busy_until.load(Ordering::Acquire);
        Ok(Allocation { heap: self.clone(), block, offset, bytes, purpose, busy_until })
    }

    pub(super) fn free(&self, allocation: &Allocation) {
        allocation.block.busy_until.fetch_max(self.driver.compute().submitted(), Ordering::AcqRel);
        lock(&self.state).free(allocation);
    }

    /// Returns the empty blocks to the driver.
    pub(super) fn trim(&self) {
        lock(&self.state).release_idle(0);
    }

    pub(super) fn usage(&self) -> Holdings {
        lock(&self.state).usage
    }

    /// A block of about `wanted` bytes, or as a last resort of `needed`.
    fn empty_block(&self, state: &mut State, needed: usize, wanted: usize, urgency: Urgency) -> Result<Arc<Block>> {
        let fitting =
            state.idle.iter().enumerate().filter(|(_, block)| (wanted..=wanted + wanted / 4).contains(&block.bytes));
        if let Some((index, _)) = fitting.min_by_key(|(_, block)| (block.bytes, block.id)) {
            return Ok(state.idle.remove(index));
        }
        // What is idle has just proved useless, so only a little of it may add to the peak.
        state.release_idle(IDLE_BYTES.saturating_sub(wanted));
        let block = match self.new_block(state, wanted, urgency) {
            Err(error) if error.kind() == ErrorKind::Exhausted && urgency == Urgency::LastResort && needed < wanted => {
                self.new_block(state, needed, urgency)
            }
            result => result,
        };
        block.map(Arc::new).map_err(|error| match error.kind() {
            ErrorKind::Exhausted => error.about(state.usage.beside(needed)),
            _ => error,
        })
    }

    fn new_block(&self, state: &mut State, bytes: usize, urgency: Urgency) -> Result<Block> {
        let (name, Limits { max_blocks, capacity, budget, .. }) = (&self.driver.name, &self.limits);
        let refuse =
            |why| Err(Error::exhausted(why).help("free buffers that are no longer needed, or use smaller sizes"));
        if state.blocks >= *max_blocks {
            return refuse(format!("{name} allows only {max_blocks} allocations"));
        }
        if bytes > capacity - state.usage.reserved {
            return refuse(format!("{name} is out of memory: its limit is {}", size(*capacity)));
        }
        if urgency == Urgency::WithinBudget && budget.as_ref().is_some_and(|budget| budget.available() < bytes as u64) {
            return refuse(format!("{name} is over its budget of memory"));
        }
        let block = Block::new(&self.driver, &self.kind, bytes)?;
        state.blocks += 1;
        state.usage.reserved += bytes;
        Ok(block)
    }
}

impl Holdings {
    /// What is asked for, what is held, and by what.
    fn beside(&self, asked: usize) -> String {
        let [tensors, constants, arenas, scratch] = self.by_purpose.map(size);
        let [asked, held, unused] = [asked, self.reserved, self.reserved - self.in_use].map(size);
        format!(
            "{asked} is needed beside the {held} held \
             (buffers {tensors}, constants {constants}, arenas {arenas}, scratch {scratch}, gaps {unused})"
        )
    }
}

fn size(bytes: usize) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(3);
    let amount = bytes as f64 / f64::from(1 << (10 * power));
    format!("{amount:.*} {}", power.min(1) as usize, ["B", "KiB", "MiB", "GiB"][power as usize])
}

impl State {
    fn free(&mut self, Allocation { block, offset, bytes, purpose, .. }: &Allocation) {
        self.usage.in_use -= bytes;
        self.usage.by_purpose[*purpose as usize] -= bytes;
        if self.shared.contains_key(&block.id) {
            if self.free.give((block.id, *offset), *bytes) < block.bytes {
                return;
            }
            self.free.remove((block.id, 0));
            self.shared.remove(&block.id);
        }
        self.idle.push(block.clone());
        self.release_idle(IDLE_BYTES.max(self.usage.in_use));
    }

    fn release_idle(&mut self, bytes_to_keep: usize) {
        let mut idle_bytes: usize = self.idle.iter().map(|block| block.bytes).sum();
        while idle_bytes > bytes_to_keep {
            let oldest = self.idle.remove(0);
            idle_bytes -= oldest.bytes;
            self.usage.reserved -= oldest.bytes;
            self.blocks -= 1;
        }
    }
}
