//! Arrays on a device.

use std::fmt;
use std::io::Read;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use vulkhlo_core::ir::{Element, Tensor, TensorType};
use vulkhlo_core::{ArrayElement, ArrayShape, ElementType, Error, FromRawBytes, Literal, Result, Shape};
use vulkhlo_vulkan::{Completion, DeviceBuffer};

use crate::{PjRtClient, PjRtDevice};

/// An array's memory. Clones share it.
#[derive(Clone)]
pub(crate) enum Storage {
    Host(Tensor),
    Vulkan(DeviceBuffer),
}

impl Storage {
    pub fn reshaped(&self, dims: Vec<usize>) -> Result<Self> {
        match self {
            Self::Host(tensor) => tensor.reinterpret(tensor.element(), dims).map(Self::Host),
            Self::Vulkan(buffer) => buffer.reinterpret(buffer.element(), dims).map(Self::Vulkan),
        }
    }

    pub fn into_vulkan(self) -> Option<DeviceBuffer> {
        if let Self::Vulkan(buffer) = self { Some(buffer) } else { None }
    }

    pub fn into_tensor(self) -> Result<Tensor> {
        match self {
            Self::Host(tensor) => Ok(tensor),
            Self::Vulkan(buffer) => buffer.to_tensor(),
        }
    }
}

/// An array on a device. It never changes, but an execution that it is donated to uses it up.
///
/// The work that makes it may still be queued. It can be passed on meanwhile, and reading it waits.
///
/// ```
/// let buffer = vulkhlo::PjRtClient::cpu()?.buffer_from_host_buffer(&[1.5f32], &[], None)?;
/// let scalar = buffer.to_literal_sync()?;
/// assert_eq!(scalar.array_shape()?.dims(), []);
/// assert_eq!(scalar.to_vec::<f32>()?, [1.5]);
/// # Ok::<(), vulkhlo::Error>(())
/// ```
pub struct PjRtBuffer {
    client: PjRtClient,
    device: usize,
    element: Element,
    dims: Vec<usize>,
    storage: Mutex<Option<Storage>>,
}

impl PjRtBuffer {
    pub(crate) fn new(device: PjRtDevice, storage: Storage) -> Self {
        let (element, dims) = match &storage {
            Storage::Host(tensor) => (tensor.element(), tensor.dims().to_vec()),
            Storage::Vulkan(buffer) => (buffer.element(), buffer.dims().to_vec()),
        };
        Self { client: device.client.clone(), device: device.id, element, dims, storage: Mutex::new(Some(storage)) }
    }

    #[doc(hidden)]
    pub fn from_tensor(device: PjRtDevice, tensor: &Tensor) -> Result<Self> {
        let storage = match device.vulkan()? {
            Some(vulkan) => Storage::Vulkan(DeviceBuffer::from_tensor(&vulkan, tensor)?),
            None => Storage::Host(tensor.clone()),
        };
        Ok(Self::new(device, storage))
    }

    pub(crate) fn from_bytes(device: PjRtDevice, ty: ElementType, dims: &[usize], bytes: &[u8]) -> Result<Self> {
        match device.vulkan()? {
            // Booleans go by way of a literal, which makes each 0 or 1.
            Some(vulkan) if ty != ElementType::Pred => {
                let buffer = DeviceBuffer::from_bytes(&vulkan, ty.into(), dims.to_vec(), bytes)?;
                Ok(Self::new(device, Storage::Vulkan(buffer)))
            }
            _ => Self::from_tensor(device, Literal::create_from_shape_and_untyped_data(ty, dims, bytes)?.tensor()?),
        }
    }

    /// Reads an array's bytes straight into the device's memory, or into the staging memory on the way there.
    pub(crate) fn from_reader(
        device: PjRtDevice,
        ty: ElementType,
        dims: &[usize],
        source: &mut dyn Read,
    ) -> Result<Self> {
        match device.vulkan()? {
            Some(vulkan) if ty != ElementType::Pred => {
                let fill = |_, piece: &mut [u8]| Ok(source.read_exact(piece)?);
                Ok(Self::new(device, Storage::Vulkan(DeviceBuffer::from_fn(&vulkan, ty.into(), dims.to_vec(), fill)?)))
            }
            _ => Self::from_tensor(device, Literal::from_reader(&(), ty, dims, source)?.tensor()?),
        }
    }

    fn slot(&self) -> MutexGuard<'_, Option<Storage>> {
        self.storage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn storage(&self) -> Result<Storage> {
        self.slot().clone().ok_or_else(|| {
            Error::invalid(format!("the buffer of {} was donated or deleted", self.ty()))
                .help("use the output that took its place, or donate a copy from `copy_to_device`")
        })
    }

    #[doc(hidden)]
    pub fn ty(&self) -> TensorType {
        TensorType::new(self.element, self.dims.iter().copied())
    }

    #[doc(hidden)]
    pub fn to_tensor(&self) -> Result<Tensor> {
        self.storage()?.into_tensor()
    }

    /// Fills `out`, which must be exactly as long, with its bytes.
    #[doc(hidden)]
    pub fn read_bytes(&self, out: &mut [u8]) -> Result<()> {
        match self.storage()? {
            Storage::Vulkan(buffer) => buffer.read(0, out),
            Storage::Host(tensor) => Literal::from(tensor).copy_untyped_to(out),
        }
    }

    /// Another buffer with the same memory. While it lives, a donation of this one is a copy.
    #[doc(hidden)]
    pub fn share(&self) -> Result<Self> {
        Ok(Self::new(self.device(), self.storage()?))
    }

    /// The end of the work that makes it, if it is on a Vulkan device.
    #[doc(hidden)]
    pub fn completion(&self) -> Option<Completion> {
        self.slot().clone()?.into_vulkan().map(|buffer| buffer.completion())
    }

    /// The client that it belongs to.
    pub fn client(&self) -> &PjRtClient {
        &self.client
    }

    /// The device that holds it.
    pub fn device(&self) -> PjRtDevice<'_> {
        PjRtDevice { client: &self.client, id: self.device }
    }

    /// Its shape, which is an array's.
    pub fn on_device_shape(&self) -> Result<Shape> {
        Ok(Shape::Array(ArrayShape::of_sizes(self.element, &self.dims)))
    }

    /// Returns when the work that makes this buffer has finished. If that failed, the error names the execution.
    pub fn wait(&self) -> Result<()> {
        self.storage()?.into_vulkan().map_or(Ok(()), |buffer| buffer.wait())
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        self.completion().is_none_or(|work| work.is_ready())
    }

    /// Lets go of its memory now. Later uses are errors.
    pub fn delete(&self) {
        self.slot().take();
    }

    /// Whether it was donated or deleted.
    pub fn is_deleted(&self) -> bool {
        self.slot().is_none()
    }

    /// A copy on a device, which may be the same one or belong to another client.
    pub fn copy_to_device(&self, device: PjRtDevice) -> Result<PjRtBuffer> {
        match (self.storage()?, device.vulkan()?) {
            (Storage::Vulkan(buffer), Some(vulkan)) => Ok(Self::new(device, Storage::Vulkan(buffer.copy_to(&vulkan)?))),
            (storage, _) => Self::from_tensor(device, &storage.into_tensor()?),
        }
    }

    /// A copy on the host.
    pub fn to_literal_sync(&self) -> Result<Literal> {
        self.to_tensor().map(Literal::from)
    }

    /// Fills `dst` with the elements from the one at `offset` on. They must be `T`s.
    pub fn copy_raw_to_host_sync<T: ArrayElement>(&self, dst: &mut [T], offset: usize) -> Result<()> {
        let (count, width) = (self.dims.iter().product::<usize>(), self.element.bytes());
        if offset.checked_add(dst.len()).is_none_or(|end| end > count) {
            return Err(Error::invalid(format!("{} elements from {offset} on are asked of {}", dst.len(), self.ty())));
        }
        Literal::from(Tensor::zeros(self.element, vec![0])?).copy_raw_to::<T>(&mut [])?;
        let mut range = Tensor::zeros(self.element, vec![dst.len()])?;
        match self.storage()? {
            Storage::Vulkan(buffer) => buffer.read(offset * width, range.data_mut())?,
            Storage::Host(all) => {
                range.data_mut().copy_from_slice(&all.data::<u8>()[offset * width..][..dst.len() * width]);
            }
        }
        Literal::from(range).copy_raw_to(dst)
    }
}

impl FromRawBytes for PjRtBuffer {
    type Context = PjRtClient;

    fn from_raw_bytes(client: &PjRtClient, ty: ElementType, dims: &[usize], bytes: &[u8]) -> Result<Self> {
        client.buffer_from_host_raw_bytes(ty, bytes, dims, None)
    }

    fn from_reader(client: &PjRtClient, ty: ElementType, dims: &[usize], source: &mut dyn Read) -> Result<Self> {
        Self::from_reader(PjRtDevice { client, id: 0 }, ty, dims, source)
    }
}

/// A buffer that is read from a file onto a given device.
struct Placed<'a>(PjRtBuffer, PhantomData<PjRtDevice<'a>>);

impl<'a> FromRawBytes for Placed<'a> {
    type Context = PjRtDevice<'a>;

    fn from_raw_bytes(device: &PjRtDevice, ty: ElementType, dims: &[usize], bytes: &[u8]) -> Result<Self> {
        PjRtBuffer::from_bytes(*device, ty, dims, bytes).map(|buffer| Self(buffer, PhantomData))
    }

    fn from_reader(device: &PjRtDevice, ty: ElementType, dims: &[usize], source: &mut dyn Read) -> Result<Self> {
        PjRtBuffer::from_reader(*device, ty, dims, source).map(|buffer| Self(buffer, PhantomData))
    }
}

impl PjRtDevice<'_> {
    /// Every array of a tensor file in any format, with its name, on this device. [`FromRawBytes`] reads onto a
    /// client's first device.
    pub fn read_arrays(&self, path: impl AsRef<Path>) -> Result<Vec<(String, PjRtBuffer)>> {
        Ok(Placed::read_npz(path, self)?.into_iter().map(|(name, placed)| (name, placed.0)).collect())
    }

    /// The named arrays of a tensor file, in the order of `names`, on this device.
    pub fn read_arrays_by_name(&self, path: impl AsRef<Path>, names: &[&str]) -> Result<Vec<PjRtBuffer>> {
        Ok(Placed::read_npz_by_name(path, self, names)?.into_iter().map(|placed| placed.0).collect())
    }
}

impl fmt::Debug for PjRtBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PjRtBuffer({} on {})", self.ty(), self.device())
    }
}
