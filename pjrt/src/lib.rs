#![doc = include_str!("../README.md")]

#[allow(unsafe_code)]
mod abi;
mod buffer;
mod client;
mod device;
mod element;
mod error;
mod event;
mod executable;
mod execution;
mod program;
#[allow(unsafe_code)]
mod python;
mod stream;
mod summary;
