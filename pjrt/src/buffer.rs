//! `PJRT_Buffer`.

use std::sync::Arc;

use vulkhlo::{Error, PjRtBuffer, Result};
use vulkhlo_core::ir::{Element, Tensor};

use crate::abi::args::{self, MemoryLayout};
use crate::device::Device;
use crate::element;
use crate::event::Event;

/// An array on a device, and the facts about it that the caller borrows.
pub struct Buffer {
    pub array: PjRtBuffer,
    pub device: Arc<Device>,
    pub code: i32,
    pub dims: Vec<i64>,
    pub bytes: usize,
}

impl Buffer {
    pub fn new(array: PjRtBuffer, device: &Device) -> Self {
        let ty = array.ty();
        let dims: Vec<i64> = ty.dims.iter().filter_map(|size| size.as_constant()).collect();
        let bytes = dims.iter().fold(ty.element.bytes(), |bytes, &size| bytes.saturating_mul(size as usize));
        Self { array, device: device.shared(), code: element::code(ty.element), dims, bytes }
    }

    fn upload(tensor: &Tensor, device: &Device) -> Result<Self> {
        Ok(Self::new(PjRtBuffer::from_tensor(device.inner(), tensor)?, device))
    }

    /// The empty array that stands for a token, as in JAX.
    pub fn token(device: &Device) -> Result<Self> {
        Self::upload(&Tensor::zeros(Element::Pred, vec![0])?, device)
    }

    pub fn copy_to(&self, device: &Device) -> Result<Self> {
        Ok(Self::new(self.array.copy_to_device(device.inner())?, device))
    }

    pub fn ready(&self) -> Event {
        Event(self.array.is_deleted().then(|| Error::invalid("the buffer was deleted or donated")))
    }
}

pub fn from_host(args: &mut args::Client_BufferFromHostBuffer) -> Result<()> {
    args.device_layout.optional().map_or(Ok(()), MemoryLayout::check_is_plain)?;
    let device = args.memory.get().or_else(|_| args.device.get())?;
    args.buffer.set(Buffer::upload(&args.data.to_tensor()?, device)?)?;
    args.done_with_host_buffer.set(Event::default())
}

pub fn to_host(args: &mut args::Buffer_ToHostBuffer) -> Result<()> {
    args.host_layout.optional().map_or(Ok(()), MemoryLayout::check_is_plain)?;
    args.dst.answer(args.src.get()?.array.to_tensor()?.data())?;
    args.event.set(Event::default())
}
