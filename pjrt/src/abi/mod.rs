//! The C side: pointers, argument structs and the table of functions. The rest of the crate sees only safe types.

pub mod args;
#[cfg(test)]
mod layout;
mod pointers;
mod table;

use std::ffi::c_void;

pub use self::pointers::{Address, Export, HostArray, In, List, Out, Owned, Room, Unused, UserData, View};
pub use self::table::guarded;
use crate::error::Status;

/// How every argument struct starts.
#[repr(C)]
pub struct Head {
    struct_size: usize,
    extension_start: Address<c_void>,
}

impl Head {
    const fn of<T>() -> Self {
        Self { struct_size: size_of::<T>(), extension_start: Address::null() }
    }
}

/// A `PJRT_NamedValue` that holds a list of integers.
#[repr(C)]
pub struct NamedValue {
    head: Head,
    name: View<u8>,
    r#type: i32,
    int64_array_value: View<i64>,
}

impl NamedValue {
    const INTEGER_LIST: i32 = 2;

    pub const fn integers(name: &'static str, values: &'static [i64]) -> Self {
        let (name, int64_array_value) = (View::of(name.as_bytes()), View::of(values));
        Self { head: Head::of::<Self>(), name, r#type: Self::INTEGER_LIST, int64_array_value }
    }
}

/// A `PJRT_Event_OnReadyCallback`, and the argument for it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Continuation {
    callback: Option<unsafe extern "C" fn(Status, *mut c_void)>,
    user_arg: *mut c_void,
}

// SAFETY: the header lets any thread run the callback.
unsafe impl Send for Continuation {}

impl Continuation {
    pub fn call(&self, status: Status) {
        if let Some(callback) = self.callback {
            // SAFETY: the caller gave us the two together. The callback takes over the error.
            unsafe { callback(status, self.user_arg) }
        }
    }
}
