//! `PJRT_Buffer`.

use std::sync::{Arc, Mutex, MutexGuard};

use vulkhlo::{Error, PjRtBuffer, Result};
use vulkhlo_core::ir::{Element, TensorType};
use vulkhlo_vulkan::Completion;

use crate::abi::args::{self, MemoryLayout};
use crate::device::Device;
use crate::event::Event;
use crate::memory::{Memory, MemoryKind};
use crate::{element, lock};

/// A copy to the host of an array that is ready, and no larger than this, is not worth another thread.
const SMALL_BYTES: usize = 1 << 20;

/// An array in one of a device's memories, and the facts about it that the caller borrows.
pub struct Buffer {
    array: Mutex<Option<Result<Arc<PjRtBuffer>>>>,
    /// The end of the work that makes it, unless the host has made it.
    pub made: Option<Completion>,
    pub device: Arc<Device>,
    kind: MemoryKind,
    pub element: Element,
    pub dims: Vec<i64>,
}

impl Buffer {
    pub fn new(array: PjRtBuffer, element: Element, dims: &[usize], device: &Device, kind: MemoryKind) -> Self {
        Self::of(Ok(array), element, dims, device, kind)
    }

    /// With an error in place of the array, each use of it fails.
    pub fn of(array: Result<PjRtBuffer>, element: Element, dims: &[usize], device: &Device, kind: MemoryKind) -> Self {
        let dims = dims.iter().map(|&size| size as i64).collect();
        let made = array.as_ref().ok().and_then(PjRtBuffer::completion);
        Self { array: Mutex::new(Some(array.map(Arc::new))), made, device: device.shared(), kind, element, dims }
    }

    pub fn memory(&self) -> Result<&Memory> {
        self.device.memory(self.kind)
    }

    pub fn code(&self) -> i32 {
        element::code(self.element)
    }

    pub fn ty(&self) -> TensorType {
        TensorType::new(self.element, self.dims.iter().copied())
    }

    /// Its size on the device.
    pub fn bytes(&self) -> usize {
        self.ty().bytes().as_constant().map_or(usize::MAX, |bytes| bytes as usize)
    }

    /// Its size in the caller's memory, where no elements share a byte.
    fn host_bytes(&self) -> usize {
        self.dims.iter().fold(self.element.bytes(), |bytes, &size| bytes.saturating_mul(size as usize))
    }

    fn slot(&self) -> MutexGuard<'_, Option<Result<Arc<PjRtBuffer>>>> {
        lock(&self.array)
    }

    pub fn array(&self) -> Result<Arc<PjRtBuffer>> {
        self.slot().clone().ok_or_else(|| Error::invalid("the buffer was deleted or donated"))?
    }

    pub fn delete(&self) {
        self.slot().take();
    }

    pub fn is_deleted(&self) -> bool {
        self.slot().is_none()
    }

    pub fn ready(&self) -> Event {
        self.array().map_or_else(|error| Event::ready(Err(error)), |_| Event::after(self.made.clone()))
    }

    pub fn copy_to(&self, memory: &Memory) -> Result<Self> {
        let (device, kind) = (memory.device()?, memory.kind);
        let dims: Vec<_> = self.dims.iter().map(|&size| size as usize).collect();
        Ok(Self::new(self.array()?.copy_to_device(device.store(kind))?, self.element, &dims, &device, kind))
    }
}

pub fn from_host(args: &mut args::Client_BufferFromHostBuffer) -> Result<()> {
    args.device_layout.optional().map_or(Ok(()), MemoryLayout::check_is_plain)?;
    let memory = args.memory.get().or_else(|_| args.device.get()?.memory(MemoryKind::Device))?;
    let (device, kind, tensor) = (memory.device()?, memory.kind, args.data.to_tensor()?);
    let array = PjRtBuffer::from_tensor(device.store(kind), &tensor)?;
    args.buffer.set(Buffer::new(array, tensor.element(), tensor.dims(), &device, kind))?;
    args.done_with_host_buffer.set(Event::ready(Ok(())))
}

pub fn to_host(args: &mut args::Buffer_ToHostBuffer) -> Result<()> {
    args.host_layout.optional().map_or(Ok(()), MemoryLayout::check_is_plain)?;
    let buffer = args.src.get()?;
    // A handle of its own keeps the contents, even if the buffer is donated before the copy is made.
    let (array, made) = (buffer.array()?.share()?, buffer.ready());
    let Some(mut room) = args.dst.lend(buffer.host_bytes())? else { return args.event.set(Event::ready(Ok(()))) };
    let is_packed = buffer.element.is_packed();
    let mut copy = move || match is_packed {
        true => array.to_tensor().map(|tensor| room.bytes().copy_from_slice(&tensor.unpacked())),
        false => array.read_bytes(room.bytes()),
    };
    args.event.set(if buffer.bytes() <= SMALL_BYTES && made.is_ready() {
        Event::ready(copy())
    } else {
        made.then(copy)?
    })
}
