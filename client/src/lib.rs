#![doc = include_str!("../README.md")]

mod buffer;
mod client;
mod device;
pub mod distributed;
mod executable;
mod logging;
pub mod nn;
#[cfg(feature = "onnx")]
pub mod onnx;
mod runs;
mod signature;

pub use buffer::PjRtBuffer;
pub use client::PjRtClient;
pub use device::PjRtDevice;
pub use executable::PjRtLoadedExecutable;
pub use logging::{TfLogLevel, set_min_log_level, set_tf_min_log_level};
#[doc(hidden)]
pub use signature::{Parameter, Signature};
pub use vulkhlo_core::{
    ArrayElement, ArrayShape, Bf16, Compiler, Dim, ElementType, Error, ErrorKind, F8E4M3FN, F8E5M2, F8E8M0FNU, F16,
    FromRawBytes, HloModuleProto, Literal, NativeType, Operand, PrimitiveType, RandomAlgorithm, Result, Shape, Span,
    Symbol, SymbolValues, Window, XlaBuilder, XlaComputation, XlaOp, bf16, f16, gguf, limits,
};
pub use vulkhlo_vulkan::{
    DeviceKind, DeviceMemSchema, DeviceOptions, DeviceResolvedMemSchema, DeviceSessionHandler, Feature, ForcedProfile,
    Plan, Profile, ProfileEntry, SessionState, SessionStateHandler, TuneReport,
};

/// Runs the manual's examples as tests.
#[cfg(doctest)]
#[doc = concat!(include_str!("../../README.md"), include_str!("../../docs/rust.md"), include_str!("../../docs/training.md"))]
#[cfg_attr(feature = "onnx", doc = include_str!("../../docs/onnx.md"))]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/runtime.md")]
struct Runtime;

#[cfg(doctest)]
#[doc = include_str!("../../docs/language-models.md")]
struct LanguageModels;
