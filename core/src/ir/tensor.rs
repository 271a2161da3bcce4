//! Tensors on the host.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use super::{Element, TensorType};
use crate::{Error, Result};

/// Dense, row-major data, shared until it is written to. Equality is by bits. Its bytes are those that a
/// device holds, so elements of fewer than 8 bits are [packed](Element::is_packed).
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    element: Element,
    dims: Vec<usize>,
    /// Words, so that the data is aligned for every element type. The padding is zero.
    words: Arc<Vec<u64>>,
    bytes: usize,
}

impl Tensor {
    /// All bits zero. Fails, and does not abort, if the memory cannot be had.
    pub fn zeros(element: Element, dims: Vec<usize>) -> Result<Self> {
        let too_large = || Error::exhausted(format!("there is not enough host memory for {element}{dims:?}"));
        let bytes = element.bytes_of(&dims).ok_or_else(too_large)?;
        let words = bytemuck::try_zeroed_vec(bytes.div_ceil(8)).map_err(|()| too_large())?;
        Ok(Self { element, dims, words: Arc::new(words), bytes })
    }

    /// A copy of `data`, which must be exactly as long as the type says.
    pub fn from_slice<T: Pod>(element: Element, dims: Vec<usize>, data: &[T]) -> Result<Self> {
        let (data, ty) = (bytemuck::cast_slice::<T, u8>(data), TensorType::new(element, dims.iter().copied()));
        if ty.bytes() != data.len() as i64 {
            return Err(Error::invalid(format!("{ty} takes {} bytes, but {} are given", ty.bytes(), data.len())));
        }
        let mut tensor = Self::zeros(element, dims)?;
        tensor.data_mut().copy_from_slice(data);
        tensor.clear_padding();
        Ok(tensor)
    }

    /// The reverse of [`unpacked`](Self::unpacked). A byte's bits above its element's are ignored.
    pub fn from_unpacked(element: Element, dims: Vec<usize>, data: &[u8]) -> Result<Self> {
        if !element.is_packed() {
            return Self::from_slice(element, dims, data);
        } else if Element::U8.bytes_of(&dims) != Some(data.len()) {
            return Err(Error::invalid(format!("{element}{dims:?} cannot be made of {} elements", data.len())));
        }
        let (mut tensor, bits) = (Self::zeros(element, dims)?, element.bits());
        for (byte, codes) in tensor.data_mut::<u8>().iter_mut().zip(data.chunks(8 / bits as usize)) {
            *byte = codes.iter().rev().fold(0, |byte, code| byte << bits | code & ((1 << bits) - 1));
        }
        Ok(tensor)
    }

    /// The bytes, with one for each element of a packed type: as NumPy, MLIR and XLA's literals hold them.
    pub fn unpacked(&self) -> Cow<'_, [u8]> {
        if self.element.is_packed() {
            (0..self.count()).map(|index| self.code(index)).collect()
        } else {
            self.data().into()
        }
    }

    /// The bits of one element of a packed type.
    pub fn code(&self, index: usize) -> u8 {
        let bits = self.element.bits() as usize;
        self.data::<u8>()[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1)
    }

    /// Zeroes what follows the last element in its byte, after bytes from outside were written.
    pub fn clear_padding(&mut self) {
        let used = self.count() % 8 * self.element.bits() as usize % 8;
        if used != 0 {
            let last = self.bytes - 1;
            self.data_mut::<u8>()[last] &= (1 << used) - 1;
        }
    }

    pub fn element(&self) -> Element {
        self.element
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    pub fn ty(&self) -> TensorType {
        TensorType::new(self.element, self.dims.iter().copied())
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        if self.bytes == 0 { 0 } else { self.dims.iter().product() }
    }

    /// The data as `T`, whose size must divide the element's: `u8` gives the bytes.
    pub fn data<T: Pod>(&self) -> &[T] {
        &bytemuck::cast_slice(&self.words)[..self.bytes / size_of::<T>()]
    }

    pub fn data_mut<T: Pod>(&mut self) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(Arc::make_mut(&mut self.words).as_mut_slice())[..self.bytes / size_of::<T>()]
    }

    /// The same bytes under another type of the same size.
    pub fn reinterpret(&self, element: Element, dims: Vec<usize>) -> Result<Self> {
        let other = Self { element, dims, ..self.clone() };
        let is_resized = other.element == self.element && other.ty().count() != self.ty().count();
        if other.ty().bytes() != self.bytes as i64 || is_resized {
            return Err(Error::invalid(format!("{} and {} differ in size", self.ty(), other.ty())));
        }
        Ok(other)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:02x?}", self.ty(), &self.data::<u8>()[..self.bytes.min(32)])
    }
}
