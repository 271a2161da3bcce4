#![doc = include_str!("../README.md")]

mod device;
mod exec;
mod fusion;
mod graph;
#[doc(hidden)]
pub mod kernel;
mod kernels;
#[doc(hidden)]
pub mod lower;
#[doc(hidden)]
pub mod math;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod profile;
mod session;
#[doc(hidden)]
pub mod spirv;
mod tune;

pub use device::{Counters, Device, DeviceBuffer, DeviceInfo, DeviceKind, DeviceOptions};
#[doc(hidden)]
pub use device::{Fault, validation_message_count};
pub use exec::{Executable, Input, KernelStatistics, Profile, ProfileEntry};
pub use lower::lower;
pub use plan::Plan;
#[doc(hidden)]
pub use profile::DeviceProfile;
pub use profile::ForcedProfile;
pub use session::{DeviceSessionHandler, SessionState, SessionStateHandler};
pub use tune::TuneReport;
pub use vulkhlo_core::collectives::{Alone, Collectives};
pub use vulkhlo_core::ir::{Element, Module, Tensor, TensorType};
pub use vulkhlo_core::read::read_module;
pub use vulkhlo_core::{Dim, Error, ErrorKind, Result, SymbolValues};
