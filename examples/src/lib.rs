//! What the examples in `bin/` share.

pub mod decoder;
pub mod download;
pub mod generate;
pub mod llama;
pub mod metadata;
pub mod sampler;
pub mod tokenizer;
pub mod weights;

use std::process::ExitCode;

/// An error is a message for the person at the terminal.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Prints a program's error, if it has one.
pub fn exit_code(result: Result<()>) -> ExitCode {
    result.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
