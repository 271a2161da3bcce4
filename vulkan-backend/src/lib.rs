//! Compiles XLA programs to fused Vulkan kernels and runs them in one planned memory arena.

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

pub use device::{Counters, Device, DeviceBuffer, DeviceInfo, DeviceKind, DeviceOptions};
#[doc(hidden)]
pub use device::{Fault, validation_message_count};
pub use exec::{Executable, Input, Profile, ProfileEntry};
pub use plan::Plan;
pub use profile::{DeviceProfile, ForcedProfile};
pub use session::{DeviceSessionHandler, SessionState, SessionStateHandler};
