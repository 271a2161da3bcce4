//! The fields of argument structs, by what the header promises of each.
//!
//! The types that read or write through a pointer have no constructor. So each value of them comes from the caller,
//! who must keep that promise for the length of the call, and is only ever borrowed from the call's arguments.

use std::ffi::c_void;
use std::mem::{self, MaybeUninit};
use std::sync::atomic::AtomicPtr;
use std::{ptr, slice};

use vulkhlo::{Error, Result};
use vulkhlo_core::ir::{Element, Tensor};

fn null_pointer() -> Error {
    Error::invalid("a pointer among the arguments is null")
}

/// A pointer to a value that outlives the call, or null.
#[repr(transparent)]
pub struct In<T>(*mut T);

impl<T> In<T> {
    pub fn optional(&self) -> Option<&T> {
        // SAFETY: see the module's comment.
        unsafe { self.0.as_ref() }
    }

    pub fn get(&self) -> Result<&T> {
        self.optional().ok_or_else(null_pointer)
    }
}

/// A pointer to memory that only we use during the call, or null. Another field tells its length.
#[repr(transparent)]
pub struct Room<T>(*mut T);

impl<T> Room<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// The first value, which the caller has initialized.
    pub fn get(&mut self) -> Result<&mut T> {
        // SAFETY: see the module's comment.
        unsafe { self.0.as_mut() }.ok_or_else(null_pointer)
    }

    /// # Safety
    /// There must be room for all the values.
    pub(super) unsafe fn fill(&self, values: impl IntoIterator<Item = T>) -> Result<()> {
        for (index, value) in values.into_iter().enumerate() {
            if self.is_null() {
                return Err(null_pointer());
            }
            // SAFETY: there is room.
            unsafe { self.0.add(index).write(value) };
        }
        Ok(())
    }
}

/// A box of ours that the caller gives back, or null.
#[repr(transparent)]
pub struct Owned<T>(Option<Box<T>>);

impl<T> Owned<T> {
    pub fn destroy(&mut self) -> Result<()> {
        self.0 = None;
        Ok(())
    }
}

/// Two fields: a pointer to an array, and its length.
#[repr(C)]
pub struct List<T> {
    start: *mut T,
    length: usize,
}

impl<T> List<T> {
    pub fn get(&self) -> &[T] {
        // SAFETY: the caller gave the length with the pointer.
        unsafe { items(self.start, self.length) }
    }
}

impl List<u8> {
    /// Copies bytes into the caller's array.
    pub fn answer(&mut self, bytes: &[u8]) -> Result<()> {
        self.lend(bytes.len())?.iter_mut().for_each(|room| room.bytes().copy_from_slice(bytes));
        Ok(())
    }

    /// The first `length` bytes of the caller's array. If that is null, the caller only asks for their number.
    pub fn lend(&mut self, length: usize) -> Result<Option<Lent>> {
        if self.start.is_null() {
            self.length = length;
            return Ok(None);
        }
        if self.length < length {
            return Err(Error::invalid(format!("{length} bytes do not fit in {}", self.length)));
        }
        Ok(Some(Lent(ptr::slice_from_raw_parts_mut(self.start, length))))
    }
}

/// Memory that is ours alone until the call returns or, if it gives an event, until that is ready.
pub struct Lent(*mut [u8]);

// SAFETY: it is plain memory.
unsafe impl Send for Lent {}

impl Lent {
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the header has the caller keep the array, and leave it alone, until the event is ready.
        unsafe { &mut *self.0 }
    }
}

impl<T> In<T> {
    /// # Safety
    /// It must be null, or point to `length` values.
    pub(super) unsafe fn items(&self, length: usize) -> &[T] {
        // SAFETY: passed on to our caller.
        unsafe { items(self.0, length) }
    }
}

/// # Safety
/// `start` must be null, or point to `length` values that last for `'a`.
pub(super) unsafe fn items<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: passed on to our caller.
    if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, length) } }
}

/// A field that we fill in.
#[repr(transparent)]
pub struct Out<T>(MaybeUninit<T>);

impl<T> Out<T> {
    /// It cannot fail, but it is the last step of most functions.
    pub fn set(&mut self, value: impl Into<T>) -> Result<()> {
        self.0.write(value.into());
        Ok(())
    }
}

/// A field that only takes up its place.
pub type Unused<T = usize> = MaybeUninit<T>;

/// A pointer that we hand out, and never follow.
#[repr(transparent)]
pub struct Address<T>(AtomicPtr<T>);

impl<T> Address<T> {
    pub const fn new(pointer: *const T) -> Self {
        Self(AtomicPtr::new(pointer.cast_mut()))
    }

    pub const fn null() -> Self {
        Self::new(ptr::null())
    }
}

impl<T> From<&T> for Address<T> {
    fn from(value: &T) -> Self {
        Self::new(value)
    }
}

/// Two fields that we hand out: a pointer to an array, and its length.
#[repr(C)]
pub struct View<T>(Address<T>, usize);

impl<T> View<T> {
    pub const fn of(items: &[T]) -> Self {
        Self(Address::new(items.as_ptr()), items.len())
    }
}

impl<T, A: AsRef<[T]> + ?Sized> From<&A> for View<T> {
    fn from(items: &A) -> Self {
        Self::of(items.as_ref())
    }
}

/// Four fields that hand bytes over: where they are, how many, their owner, and the function that frees it.
#[repr(C)]
pub struct Export {
    bytes: View<u8>,
    owner: *mut Vec<u8>,
    deleter: extern "C" fn(Owned<Vec<u8>>),
}

impl From<Vec<u8>> for Export {
    fn from(bytes: Vec<u8>) -> Self {
        extern "C" fn free(_bytes: Owned<Vec<u8>>) {}
        Self { bytes: View::of(&bytes), owner: Box::into_raw(Box::new(bytes)), deleter: free }
    }
}

/// A value that the caller attaches to an object of ours, and the function that frees it.
pub struct UserData {
    pub value: usize,
    pub destructor: Option<extern "C" fn(usize)>,
}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some(destructor) = mem::take(&mut self.destructor) {
            destructor(self.value);
        }
    }
}

/// Six fields that describe an array in the caller's memory.
#[repr(C)]
pub struct HostArray {
    pub(super) data: *const c_void,
    pub(super) r#type: i32,
    pub(super) dims: List<i64>,
    pub(super) byte_strides: List<i64>,
}

impl HostArray {
    /// A dense, row-major copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let (element, strides) = (crate::element::from_code(self.r#type)?, self.byte_strides.get());
        let dims = self.dims.get().iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>();
        let dims = dims.map_err(|_| Error::invalid("an array has a negative size"))?;
        if !strides.is_empty() && strides.len() != dims.len() {
            return Err(Error::invalid(format!("an array of {} axes has {} strides", dims.len(), strides.len())));
        }
        // The caller has a byte for each element of a packed type.
        let mut tensor = Tensor::zeros(if element.is_packed() { Element::U8 } else { element }, dims.clone())?;
        if tensor.count() == 0 {
            return Tensor::zeros(element, dims);
        } else if self.data.is_null() {
            return Err(null_pointer());
        }

        // The last axes that are dense make up a run, which is copied at once.
        let (mut outer, mut run) = (dims.len(), element.bytes());
        while outer > 0 && (strides.is_empty() || dims[outer - 1] == 1 || strides[outer - 1] == run as i64) {
            outer -= 1;
            run *= dims[outer];
        }
        for (mut position, target) in tensor.data_mut::<u8>().chunks_exact_mut(run).enumerate() {
            let mut offset = 0;
            for axis in (0..outer).rev() {
                offset += (position % dims[axis]) as isize * strides[axis] as isize;
                position /= dims[axis];
            }
            // SAFETY: the run consists of elements of the caller's array.
            target.copy_from_slice(unsafe { items(self.data.cast::<u8>().offset(offset), run) });
        }
        if element == Element::Pred {
            tensor.data_mut::<u8>().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        if element.is_packed() { Tensor::from_unpacked(element, dims, tensor.data()) } else { Ok(tensor) }
    }
}
