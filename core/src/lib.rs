#![doc = include_str!("../README.md")]

mod api;
#[doc(hidden)]
pub mod atomic_file;
mod autodiff;
#[doc(hidden)]
pub mod collectives;
mod custom_call;
mod error;
mod expand;
#[cfg(feature = "tensor-files")]
#[doc(hidden)]
pub mod files;
#[cfg(feature = "tensor-files")]
pub mod gguf;
#[doc(hidden)]
pub mod hlo;
#[doc(hidden)]
pub mod interpreter;
#[doc(hidden)]
pub mod ir;
pub mod limits;
#[doc(hidden)]
pub mod mapped;
#[doc(hidden)]
pub mod passes;
#[doc(hidden)]
pub mod read;
#[doc(hidden)]
pub mod rewrite;
#[doc(hidden)]
pub mod shared;
#[doc(hidden)]
pub mod stablehlo;
mod stand_ins;

pub use api::*;
pub use error::{Error, ErrorKind, Result, Span};
pub use half::{bf16, f16};
pub use ir::{Dim, Symbol, SymbolValues};
