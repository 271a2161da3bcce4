//! Tensors in device memory.

use std::fmt;
use std::sync::Arc;

use vulkhlo_core::ir::{Element, Tensor, TensorType};
use vulkhlo_core::{Error, Result};

use super::transfer::copy_from;
use super::{Allocation, Completion, Device};

/// A dense, row-major tensor on a device. It never changes, and its clones share its memory.
///
/// The work that makes it may still be queued. It can be passed on meanwhile, and reading it waits.
#[derive(Clone)]
pub struct DeviceBuffer {
    device: Device,
    element: Element,
    dims: Vec<usize>,
    bytes: usize,
    memory: Arc<Allocation>,
    /// The name of the program whose output it is.
    pub(crate) maker: Option<Arc<str>>,
}

impl DeviceBuffer {
    /// A copy of a host tensor.
    pub fn from_tensor(device: &Device, tensor: &Tensor) -> Result<Self> {
        Self::from_bytes(device, tensor.element(), tensor.dims().to_vec(), tensor.data())
    }

    /// A copy of `data`, which must be exactly as long as the type says.
    pub fn from_bytes(device: &Device, element: Element, dims: Vec<usize>, data: &[u8]) -> Result<Self> {
        expect_bytes(element, &dims, data.len())?;
        Self::new(device, element, dims, device.upload(data.len(), copy_from(data))?)
    }

    /// A buffer whose bytes `fill` writes straight into mapped memory, with no copy on the host.
    ///
    /// `fill` is called for one piece after another, with the piece's offset. Pieces hold whole elements.
    pub fn from_fn(
        device: &Device,
        element: Element,
        dims: Vec<usize>,
        fill: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let memory = device.upload(byte_count(element, &dims)?, fill)?;
        Self::new(device, element, dims, memory)
    }

    /// Wraps memory that is large enough.
    pub(crate) fn new(device: &Device, element: Element, dims: Vec<usize>, memory: Allocation) -> Result<Self> {
        let bytes = byte_count(element, &dims)?;
        if bytes > memory.bytes() {
            return Err(Error::internal(format!("{element}{dims:?} does not fit its {} bytes", memory.bytes())));
        }
        Ok(Self { device: device.clone(), element, dims, bytes, memory: Arc::new(memory), maker: None })
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The type of its elements.
    pub fn element(&self) -> Element {
        self.element
    }

    /// The sizes of its axes.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// Its type.
    pub fn ty(&self) -> TensorType {
        TensorType::new(self.element, self.dims.iter().copied())
    }

    /// Its size in bytes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns when the work that makes it has finished, and fails if that did.
    pub fn wait(&self) -> Result<()> {
        self.completion().wait()
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        self.completion().is_ready()
    }

    /// The end of the work that makes it. Unlike a clone, that does not hold its memory.
    #[doc(hidden)]
    pub fn completion(&self) -> Completion {
        Completion { device: self.device.clone(), ticket: self.memory.busy_until, maker: self.maker.clone() }
    }

    /// A copy on the host.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.element, self.dims.clone())?;
        self.read(0, tensor.data_mut())?;
        tensor.clear_padding();
        Ok(tensor)
    }

    /// Fills `out` with the bytes from `offset` on.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        if offset > self.bytes || out.len() > self.bytes - offset {
            let (ty, bytes) = (self.ty(), self.bytes);
            return Err(Error::invalid(format!("{ty} has {bytes} bytes, so not {} from {offset} on", out.len())));
        }
        self.device
            .read(&self.memory, offset, out, self.memory.busy_until)
            .map_err(|error| self.completion().blame(error))
    }

    /// A copy in new memory, on this device or another.
    pub fn copy_to(&self, device: &Device) -> Result<Self> {
        if *device != self.device {
            return Self::from_fn(device, self.element, self.dims.clone(), |offset, piece| self.read(offset, piece));
        }
        Self::new(device, self.element, self.dims.clone(), device.duplicate(self.memory.region(0, self.bytes))?)
    }

    /// The same memory under another type of the same size.
    pub fn reinterpret(&self, element: Element, dims: Vec<usize>) -> Result<Self> {
        expect_bytes(element, &dims, self.bytes)?;
        Ok(Self { element, dims, ..self.clone() })
    }

    pub(crate) fn memory(&self) -> &Allocation {
        &self.memory
    }

    /// Its memory, if no clone shares it.
    pub(crate) fn into_memory(self) -> Result<Allocation, Self> {
        Arc::try_unwrap(self.memory).map_err(|memory| Self { memory, ..self })
    }
}

impl fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.ty(), self.device.info().name)
    }
}

fn byte_count(element: Element, dims: &[usize]) -> Result<usize> {
    element.bytes_of(dims).ok_or_else(|| Error::exhausted(format!("the size of {element}{dims:?} overflows")))
}

fn expect_bytes(element: Element, dims: &[usize], given: usize) -> Result<()> {
    match byte_count(element, dims)? {
        bytes if bytes == given => Ok(()),
        bytes => Err(Error::invalid(format!("{element}{dims:?} takes {bytes} bytes, but {given} are given"))),
    }
}
