#![doc = include_str!("../README.md")]

mod device;
mod exec;
mod probe;
mod session;
mod tune;

#[doc(hidden)]
pub use device::{Completion, Fault, HostAccess, dump_spirv, finish_all_work, validation_message_count};
pub use device::{Counters, Device, DeviceBuffer, DeviceInfo, DeviceKind, DeviceOptions, Feature};
#[doc(hidden)]
pub use exec::KeptPlan;
pub use exec::{Executable, Input, KernelStatistics, Profile, ProfileEntry};
#[doc(hidden)]
pub use exec::{Trace, TracedRun};
pub use session::{DeviceSessionHandler, SessionState, SessionStateHandler};
pub use tune::TuneReport;
pub use vulkhlo_compiler::lower;
pub use vulkhlo_compiler::plan::Plan;
pub use vulkhlo_compiler::target::ForcedProfile;
pub use vulkhlo_compiler::target::Target;
pub use vulkhlo_core::collectives::{Alone, Collectives};
pub use vulkhlo_core::ir::{Element, Module, Tensor, TensorType};
pub use vulkhlo_core::read::read_module;
pub use vulkhlo_core::{Dim, Error, ErrorKind, Result, SymbolValues};
pub use vulkhlo_memplan::{DeviceMemSchema, DeviceResolvedMemSchema};
