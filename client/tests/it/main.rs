//! The library and the command, used as their users do.

mod builder;
#[cfg(feature = "cli")]
mod command;
mod ergonomics;
mod execution;
mod gguf;
mod gradients;
#[cfg(feature = "cli")]
mod modules;
mod nn;
#[cfg(feature = "cli")]
mod onnx;
mod replicas;
mod sessions;
mod sizes;
mod support;
mod tensor_files;
mod trainer;
mod training;
