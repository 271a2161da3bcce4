//! Values on the host.

use super::{ArrayElement, ArrayShape, ElementType, NativeType, PrimitiveType, Shape};
use crate::ir::{Element, Tensor};
use crate::{Error, Result, interpreter};

/// An array or a tuple on the host. Clones share their data until one is written to.
///
/// ```
/// use vulkhlo_core::{Literal, PrimitiveType};
///
/// let matrix = Literal::vec1(&[1.5f32, -2.5, 3.0, 4.0]).reshape(&[2, 2])?;
/// assert_eq!(matrix.array_shape()?.dims(), [2, 2]);
/// assert_eq!(matrix.convert(PrimitiveType::S32)?.to_vec::<i32>()?, [1, -2, 3, 4]);
/// # Ok::<(), vulkhlo_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Literal(Value);

#[derive(Clone)]
enum Value {
    Array(Tensor),
    Tuple(Vec<Literal>),
    /// What a constructor that returns no `Result` gives when it fails. The first use reports it.
    Failed(Error),
}

impl Literal {
    pub(super) fn deferring(tensor: Result<Tensor>) -> Self {
        Self(tensor.map_or_else(Value::Failed, Value::Array))
    }

    /// An array with no axes.
    pub fn scalar<T: NativeType>(value: T) -> Self {
        Self::deferring(Tensor::from_slice::<u8>(T::TY.into(), Vec::new(), bytemuck::bytes_of(&value)))
    }

    /// An array with one axis.
    pub fn vec1<T: NativeType>(values: &[T]) -> Self {
        Self::deferring(Tensor::from_slice::<u8>(T::TY.into(), vec![values.len()], bytemuck::cast_slice(values)))
    }

    /// A tuple.
    pub fn tuple(members: Vec<Self>) -> Self {
        Self(Value::Tuple(members))
    }

    /// An array of zero bits. If it cannot be made, its first use says why.
    pub fn create_from_shape(ty: PrimitiveType, dims: &[usize]) -> Self {
        Self::deferring(ty.element_type().and_then(|ty| Tensor::zeros(ty.into(), dims.to_vec())))
    }

    /// An array with these bytes, in row-major order. Elements of fewer than 8 bits are
    /// [packed](ElementType::element_size_in_bits).
    pub fn create_from_shape_and_untyped_data(ty: ElementType, dims: &[usize], untyped_data: &[u8]) -> Result<Self> {
        let mut tensor = Tensor::from_slice(ty.into(), dims.to_vec(), untyped_data)?;
        if ty == ElementType::Pred {
            tensor.data_mut::<u8>().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor.into())
    }

    #[doc(hidden)]
    pub fn tensor(&self) -> Result<&Tensor> {
        match &self.0 {
            Value::Array(tensor) => Ok(tensor),
            Value::Tuple(_) => Err(Error::invalid("expected an array, but the literal is a tuple")
                .help("take it apart with `to_tuple` or `decompose_tuple`")),
            Value::Failed(error) => Err(error.clone()),
        }
    }

    /// The arrays in it, depth first.
    #[doc(hidden)]
    pub fn leaves(&self) -> Result<Vec<Tensor>> {
        match self.members() {
            Some(members) => Ok(members.iter().map(Self::leaves).collect::<Result<Vec<_>>>()?.concat()),
            None => Ok(vec![self.tensor()?.clone()]),
        }
    }

    pub(super) fn members(&self) -> Option<&[Self]> {
        if let Value::Tuple(members) = &self.0 { Some(members) } else { None }
    }

    fn elements<T: ArrayElement>(&self) -> Result<&[T]> {
        let tensor = self.tensor()?;
        let mismatch = || Error::invalid(format!("the array is {}, not of {}", tensor.ty(), Element::from(T::TY)));
        if tensor.element() != T::TY.into() {
            return Err(mismatch().help("ask for its own type, or call `convert` first"));
        }
        bytemuck::checked::try_cast_slice(tensor.data::<u8>()).map_err(|_| mismatch())
    }

    /// Its shape.
    pub fn shape(&self) -> Result<Shape> {
        match self.members() {
            Some(members) => members.iter().map(Self::shape).collect::<Result<_>>().map(Shape::Tuple),
            None => self.array_shape().map(Shape::Array),
        }
    }

    /// Its shape, unless it is a tuple.
    pub fn array_shape(&self) -> Result<ArrayShape> {
        self.tensor().map(ArrayShape::of_tensor)
    }

    /// The type of its elements, or [`PrimitiveType::Tuple`].
    pub fn primitive_type(&self) -> Result<PrimitiveType> {
        Ok(self.shape()?.primitive_type())
    }

    /// The type of its elements, unless it is a tuple.
    pub fn element_type(&self) -> Result<ElementType> {
        Ok(self.tensor()?.element().into())
    }

    /// The same as [`element_type`](Self::element_type).
    pub fn ty(&self) -> Result<ElementType> {
        self.element_type()
    }

    /// The number of elements, over all members if it is a tuple.
    pub fn element_count(&self) -> usize {
        self.leaves().iter().flatten().map(Tensor::count).sum()
    }

    /// The size of the data, over all members if it is a tuple.
    pub fn size_bytes(&self) -> usize {
        self.leaves().iter().flatten().map(|tensor| tensor.data::<u8>().len()).sum()
    }

    /// The first element, which must be a `T`.
    pub fn get_first_element<T: NativeType + ArrayElement>(&self) -> Result<T> {
        self.elements()?.first().copied().ok_or_else(|| Error::invalid("the array is empty"))
    }

    /// The elements in row-major order. They must be `T`s.
    pub fn to_vec<T: ArrayElement>(&self) -> Result<Vec<T>> {
        self.elements().map(<[T]>::to_vec)
    }

    /// Fills `dst` with the first elements. It may not be longer than the array.
    pub fn copy_raw_to<T: ArrayElement>(&self, dst: &mut [T]) -> Result<()> {
        let elements = self.elements()?;
        let too_long = Error::invalid(format!("{} elements are asked of an array of {}", dst.len(), elements.len()));
        dst.copy_from_slice(elements.get(..dst.len()).ok_or(too_long)?);
        Ok(())
    }

    /// Fills `dst`, which must be exactly as long, with the array's bytes.
    pub fn copy_untyped_to(&self, dst: &mut [u8]) -> Result<()> {
        let bytes = self.tensor()?.data::<u8>();
        if bytes.len() != dst.len() {
            return Err(Error::invalid(format!("the array takes {} bytes, not {}", bytes.len(), dst.len())));
        }
        dst.copy_from_slice(bytes);
        Ok(())
    }

    /// Overwrites every element. `src` must be exactly as long as the array.
    pub fn copy_raw_from<T: ArrayElement>(&mut self, src: &[T]) -> Result<()> {
        self.elements::<T>()?;
        *self = Self::create_from_shape_and_untyped_data(T::TY, self.tensor()?.dims(), bytemuck::cast_slice(src))?;
        Ok(())
    }

    /// The same elements with other sizes.
    pub fn reshape(&self, dims: &[i64]) -> Result<Self> {
        let sizes: Result<_, _> = dims.iter().map(|&size| usize::try_from(size)).collect();
        let sizes = sizes.map_err(|_| Error::invalid(format!("the sizes {dims:?} include a negative one")))?;
        let tensor = self.tensor()?;
        tensor.reinterpret(tensor.element(), sizes).map(Self::from)
    }

    /// The elements converted to another type, as [`XlaOp::convert`](crate::XlaOp::convert) does it.
    pub fn convert(&self, ty: PrimitiveType) -> Result<Self> {
        interpreter::convert(self.tensor()?, ty.element_type()?.into()).map(Self::from)
    }

    /// Takes the members out of a tuple, which is left empty. An array has none.
    pub fn decompose_tuple(&mut self) -> Result<Vec<Self>> {
        match &mut self.0 {
            Value::Tuple(members) => Ok(std::mem::take(members)),
            Value::Array(_) => Ok(Vec::new()),
            Value::Failed(error) => Err(error.clone()),
        }
    }

    /// The members of a tuple. An array has none.
    pub fn to_tuple(mut self) -> Result<Vec<Self>> {
        self.decompose_tuple()
    }

    fn into_members<const N: usize>(self) -> Result<[Self; N]> {
        self.to_tuple()?.try_into().map_err(|members: Vec<Self>| {
            Error::invalid(format!("expected a tuple of {N}, but the literal has {} members", members.len()))
        })
    }

    /// The member of a tuple of one.
    pub fn to_tuple1(self) -> Result<Self> {
        self.into_members().map(|[only]| only)
    }

    /// The members of a tuple of two.
    pub fn to_tuple2(self) -> Result<(Self, Self)> {
        self.into_members::<2>().map(Into::into)
    }

    /// The members of a tuple of three.
    pub fn to_tuple3(self) -> Result<(Self, Self, Self)> {
        self.into_members::<3>().map(Into::into)
    }

    /// The members of a tuple of four.
    pub fn to_tuple4(self) -> Result<(Self, Self, Self, Self)> {
        self.into_members::<4>().map(Into::into)
    }
}

#[doc(hidden)]
impl From<Tensor> for Literal {
    fn from(tensor: Tensor) -> Self {
        Self(Value::Array(tensor))
    }
}

impl<T: NativeType> From<T> for Literal {
    fn from(value: T) -> Self {
        Self::scalar(value)
    }
}

impl<T: NativeType> From<&[T]> for Literal {
    fn from(values: &[T]) -> Self {
        Self::vec1(values)
    }
}

impl AsRef<Self> for Literal {
    fn as_ref(&self) -> &Self {
        self
    }
}
