//! What the examples in `bin/` share.

pub mod decoder;
pub mod download;
pub mod generate;
pub mod llama;
pub mod metadata;
pub mod sampler;
pub mod tokenizer;
pub mod weights;

use std::io;
use std::process::ExitCode;

/// An error is a message for the person at the terminal.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Prints a program's error, if it has one. A closed pipe ends it quietly, with the code that a shell gives that.
pub fn exit_code(result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::from(141);
    }
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
