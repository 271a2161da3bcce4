//! The kernel builder and XLA's scalar operations, on the device.

mod accuracy;
mod builder;
mod exact;
mod harness;
mod memory;
mod samples;
