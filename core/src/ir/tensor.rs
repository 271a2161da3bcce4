//! Tensors on the host.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use super::{Element, TensorType};
use crate::{Error, Result};

/// Dense, row-major data, shared until it is written to. Equality is by bits.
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
        let bytes =
            if dims.contains(&0) { Some(0) } else { dims.iter().try_fold(element.bytes(), |n, &d| n.checked_mul(d)) };
        let bytes = bytes.ok_or_else(too_large)?;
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
        Ok(tensor)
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
        self.bytes / self.element.bytes()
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
        if other.ty().bytes() != self.bytes as i64 {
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
