//! Command buffers and the descriptor sets that they bind.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;

use ash::vk;
pub(crate) use ash::vk::CommandBuffer;
use vulkhlo_core::Result;

use super::driver::Driver;
use super::pipeline::Pipeline;
use super::queue::QueueKind;
use super::{Region, Ticket};

/// Descriptor pools grow from the first of these numbers of sets to the second.
const SETS_PER_POOL: (usize, usize) = (8, 1024);
const DESCRIPTORS_PER_SET: usize = 6;
/// The most that one command can carry.
const MAX_UPDATE_BYTES: usize = 1 << 16;

/// How often recorded commands are submitted.
#[derive(Clone, Copy)]
pub(crate) enum Usage {
    Once,
    /// Any number of times, also while they still run.
    Replayed,
}

/// Storage for commands. Everything that was recorded in it lasts until it is reset.
pub(crate) struct CommandStore {
    driver: Arc<Driver>,
    usage: Usage,
    /// The queue that its commands are for.
    queue: QueueKind,
    /// The last submission of its commands, which a reset or a drop waits for.
    pub busy_until: Ticket,
    pool: vk::CommandPool,
    buffers: Vec<vk::CommandBuffer>,
    buffers_used: usize,
    descriptor_pools: Vec<DescriptorPool>,
    /// The pools before this one are full.
    current_pool: usize,
    sets: HashMap<Vec<Region>, vk::DescriptorSet>,
}

struct DescriptorPool {
    raw: vk::DescriptorPool,
    /// Sets and descriptors.
    capacity: (usize, usize),
    free: (usize, usize),
}

impl CommandStore {
    pub(super) fn new(driver: Arc<Driver>, usage: Usage, queue: QueueKind) -> Result<Self> {
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(driver.queue(queue).family());
        // SAFETY: the family is that of one of the device's queues.
        let pool = driver.call("create a command pool", |device| unsafe { device.create_command_pool(&info, None) })?;
        let (buffers, descriptor_pools, sets) = Default::default();
        Ok(Self {
            driver,
            usage,
            queue,
            busy_until: 0,
            pool,
            buffers,
            buffers_used: 0,
            descriptor_pools,
            current_pool: 0,
            sets,
        })
    }

    /// Forgets all commands.
    pub fn reset(&mut self) -> Result<()> {
        if self.buffers_used == 0 {
            return Ok(());
        }
        self.driver.queue(self.queue).wait(self.busy_until)?;
        let flags = vk::CommandPoolResetFlags::empty();
        // SAFETY: the pool is borrowed exclusively, and its buffers are not pending.
        self.driver.call("reset a command pool", |device| unsafe { device.reset_command_pool(self.pool, flags) })?;
        self.sets.clear();
        for pool in self.descriptor_pools.iter_mut().filter(|pool| pool.free != pool.capacity) {
            let flags = vk::DescriptorPoolResetFlags::empty();
            // SAFETY: only the buffers that were just reset used these sets.
            self.driver.call("reset descriptors", |device| unsafe { device.reset_descriptor_pool(pool.raw, flags) })?;
            pool.free = pool.capacity;
        }
        (self.buffers_used, self.current_pool) = (0, 0);
        Ok(())
    }

    /// Starts a command buffer.
    pub fn begin(&mut self) -> Result<Encoder<'_>> {
        if self.buffers_used == self.buffers.len() {
            let info = vk::CommandBufferAllocateInfo::default().command_pool(self.pool).command_buffer_count(1);
            // SAFETY: the pool is borrowed exclusively.
            let allocate = |device: &ash::Device| unsafe { device.allocate_command_buffers(&info) };
            self.buffers.extend(self.driver.call("allocate a command buffer", allocate)?);
        }
        let buffer = self.buffers[self.buffers_used];
        self.buffers_used += 1;
        let info = vk::CommandBufferBeginInfo::default().flags(match self.usage {
            Usage::Once => vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT,
            Usage::Replayed => vk::CommandBufferUsageFlags::SIMULTANEOUS_USE,
        });
        // SAFETY: the buffer is new, or its pool was reset since it was last begun.
        self.driver.call("record commands", |device| unsafe { device.begin_command_buffer(buffer, &info) })?;
        Ok(Encoder { store: self, buffer, bound_pipeline: vk::Pipeline::null(), bound_set: vk::DescriptorSet::null() })
    }

    /// The set that binds these regions in order. Its layout depends only on their number.
    fn descriptor_set(&mut self, layout: vk::DescriptorSetLayout, bindings: &[Region]) -> Result<vk::DescriptorSet> {
        if let Some(&set) = self.sets.get(bindings) {
            return Ok(set);
        }
        let layouts = [layout];
        let pool = self.pool_with_room(bindings.len())?;
        let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool).set_layouts(&layouts);
        // SAFETY: the pool is ours alone, and has room.
        let set =
            self.driver.call("allocate descriptors", |device| unsafe { device.allocate_descriptor_sets(&info) })?[0];

        let describe = |region: &Region| vk::DescriptorBufferInfo {
            buffer: region.buffer,
            offset: region.start as u64,
            range: region.bytes as u64,
        };
        let infos: Vec<_> = bindings.iter().map(describe).collect();
        let write = |(binding, info)| {
            vk::WriteDescriptorSet::default()
                .dst_set(set)
                .dst_binding(binding)
                .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
                .buffer_info(std::slice::from_ref(info))
        };
        let writes: Vec<_> = (0..).zip(&infos).map(write).collect();
        // SAFETY: the set is new, and the regions are alive, aligned, and within the size of a binding.
        unsafe { self.driver.raw.update_descriptor_sets(&writes, &[]) };
        self.sets.insert(bindings.to_vec(), set);
        Ok(set)
    }

    /// Reserves one set. Room is counted here because drivers differ in what they do when a pool runs out.
    fn pool_with_room(&mut self, descriptors: usize) -> Result<vk::DescriptorPool> {
        while let Some(pool) = self.descriptor_pools.get_mut(self.current_pool) {
            if pool.free.0 >= 1 && pool.free.1 >= descriptors {
                pool.free = (pool.free.0 - 1, pool.free.1 - descriptors);
                return Ok(pool.raw);
            }
            self.current_pool += 1;
        }
        let (least, most) = SETS_PER_POOL;
        let sets = self.descriptor_pools.last().map_or(least, |pool| most.min(4 * pool.capacity.0));
        let capacity = (sets, descriptors.max(sets * DESCRIPTORS_PER_SET));
        let sizes =
            [vk::DescriptorPoolSize { ty: vk::DescriptorType::STORAGE_BUFFER, descriptor_count: capacity.1 as u32 }];
        let info = vk::DescriptorPoolCreateInfo::default().max_sets(sets as u32).pool_sizes(&sizes);
        // SAFETY: both counts are positive.
        let raw =
            self.driver.call("allocate descriptors", |device| unsafe { device.create_descriptor_pool(&info, None) })?;
        self.descriptor_pools.push(DescriptorPool { raw, capacity, free: (sets - 1, capacity.1 - descriptors) });
        Ok(raw)
    }
}

impl Drop for CommandStore {
    fn drop(&mut self) {
        self.driver.queue(self.queue).settle(self.busy_until);
        // SAFETY: none of its commands is pending.
        unsafe {
            self.driver.raw.destroy_command_pool(self.pool, None);
            for pool in &self.descriptor_pools {
                self.driver.raw.destroy_descriptor_pool(pool.raw, None);
            }
        }
    }
}

/// A command buffer that is being recorded. Its regions must live until it is submitted, and its pipelines until it
/// is done.
pub(crate) struct Encoder<'a> {
    store: &'a mut CommandStore,
    buffer: vk::CommandBuffer,
    bound_pipeline: vk::Pipeline,
    bound_set: vk::DescriptorSet,
}

impl Encoder<'_> {
    /// Prepares for [`Self::dispatch`].
    pub fn bind(&mut self, pipeline: &Pipeline, bindings: &[Region], push_constants: &[u32]) -> Result<()> {
        let layout = &pipeline.layout;
        let set = if bindings.is_empty() {
            vk::DescriptorSet::null()
        } else {
            self.store.descriptor_set(layout.set, bindings)?
        };
        let (device, point) = (&self.store.driver.raw, vk::PipelineBindPoint::COMPUTE);
        // SAFETY: the buffer is recording. The layout has these bindings, and room for any push constants.
        unsafe {
            if self.bound_pipeline != pipeline.raw {
                device.cmd_bind_pipeline(self.buffer, point, pipeline.raw);
            }
            if self.bound_set != set && !bindings.is_empty() {
                device.cmd_bind_descriptor_sets(self.buffer, point, layout.raw, 0, &[set], &[]);
            }
            if !push_constants.is_empty() {
                let bytes = bytemuck::cast_slice(push_constants);
                device.cmd_push_constants(self.buffer, layout.raw, vk::ShaderStageFlags::COMPUTE, 0, bytes);
            }
        }
        (self.bound_pipeline, self.bound_set) = (pipeline.raw, set);
        Ok(())
    }

    /// Runs `count` workgroups along each axis, numbered from `first`.
    pub fn dispatch(&mut self, first: [u32; 3], count: [u32; 3]) {
        let ([x, y, z], device) = (count, &self.store.driver.raw);
        // SAFETY: a pipeline that allows a base is bound, and the counts were checked against the device's limits.
        unsafe {
            match first {
                [0, 0, 0] => device.cmd_dispatch(self.buffer, x, y, z),
                [x0, y0, z0] => device.cmd_dispatch_base(self.buffer, x0, y0, z0, x, y, z),
            }
        }
    }

    /// Runs as many workgroups as the three words at a region say by then.
    pub fn dispatch_indirect(&mut self, counts: Region) {
        // SAFETY: a pipeline is bound, the block allows this use, and the words hold zeros or counts that were checked.
        unsafe { self.store.driver.raw.cmd_dispatch_indirect(self.buffer, counts.buffer, counts.start as u64) }
    }

    /// Copies between regions of one positive size that do not overlap.
    pub fn copy(&mut self, from: Region, to: Region) {
        let copy =
            vk::BufferCopy { src_offset: from.start as u64, dst_offset: to.start as u64, size: from.bytes as u64 };
        // SAFETY: the buffer is recording, and regions lie inside their blocks.
        unsafe { self.store.driver.raw.cmd_copy_buffer(self.buffer, from.buffer, to.buffer, &[copy]) }
    }

    /// Writes whole words, which are kept in the commands, to a region of their size that starts at a word.
    pub fn update(&mut self, to: Region, data: &[u8]) {
        for (start, part) in (to.start..).step_by(MAX_UPDATE_BYTES).zip(data.chunks(MAX_UPDATE_BYTES)) {
            // SAFETY: the buffer is recording, the region lies inside its block, and the part is not too long.
            unsafe { self.store.driver.raw.cmd_update_buffer(self.buffer, to.buffer, start as u64, part) }
        }
    }

    /// Orders all earlier commands before all later ones.
    pub fn barrier(&mut self) {
        self.barrier_also_before(vk::PipelineStageFlags::empty(), vk::AccessFlags::empty());
    }

    /// The same, also for the counts that later dispatches read.
    pub fn barrier_before_indirect(&mut self) {
        self.barrier_also_before(vk::PipelineStageFlags::DRAW_INDIRECT, vk::AccessFlags::INDIRECT_COMMAND_READ);
    }

    /// Makes the first `count` queries of a pool ready to be written.
    pub(super) fn reset_queries(&mut self, pool: vk::QueryPool, count: u32) {
        // SAFETY: the buffer is recording, and the pool has this many queries.
        unsafe { self.store.driver.raw.cmd_reset_query_pool(self.buffer, pool, 0, count) }
    }

    /// Writes the time at which all earlier commands are done.
    pub(super) fn write_timestamp(&mut self, pool: vk::QueryPool, query: u32) {
        let stage = vk::PipelineStageFlags::BOTTOM_OF_PIPE;
        // SAFETY: the buffer is recording, and the query was reset in it.
        unsafe { self.store.driver.raw.cmd_write_timestamp(self.buffer, stage, pool, query) }
    }

    /// Ends the buffer with a barrier, so that the host and all later buffers see what it did.
    pub fn finish(mut self) -> Result<vk::CommandBuffer> {
        self.barrier_also_before(
            vk::PipelineStageFlags::HOST,
            vk::AccessFlags::HOST_READ | vk::AccessFlags::HOST_WRITE,
        );
        // SAFETY: the buffer is recording.
        self.store.driver.call("record commands", |device| unsafe { device.end_command_buffer(self.buffer) })?;
        Ok(self.buffer)
    }

    fn barrier_also_before(&mut self, stage: vk::PipelineStageFlags, access: vk::AccessFlags) {
        use vk::{AccessFlags as Access, PipelineStageFlags as Stage};
        let (mut stages, mut writes, mut reads) = (Stage::TRANSFER, Access::TRANSFER_WRITE, Access::TRANSFER_READ);
        if self.store.queue == QueueKind::Compute {
            (stages, writes, reads) =
                (stages | Stage::COMPUTE_SHADER, writes | Access::SHADER_WRITE, reads | Access::SHADER_READ);
        }
        let barrier = vk::MemoryBarrier::default().src_access_mask(writes).dst_access_mask(writes | reads | access);
        let (device, flags) = (&self.store.driver.raw, vk::DependencyFlags::empty());
        // SAFETY: the buffer is recording.
        unsafe { device.cmd_pipeline_barrier(self.buffer, stages, stages | stage, flags, &[barrier], &[], &[]) }
    }
}
