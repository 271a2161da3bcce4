//! The `vulkhlo` command. Each subcommand has a file.

mod bench;
mod devices;
mod elided;
mod inputs;
mod inspect;
mod launch;
mod onnx;
mod options;
mod plan;
mod profile;
mod ranks;
mod run;
mod selftest;
mod signals;
mod tune;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use vulkhlo::Result;

/// What a shell reports for a program that wrote to a closed pipe.
const BROKEN_PIPE: u8 = 141;

/// Runs XLA programs (HLO or StableHLO) on Vulkan devices.
#[derive(Parser)]
#[command(name = "vulkhlo", version)]
enum Command {
    Run(run::Run),
    Bench(bench::Bench),
    Inspect(inspect::Inspect),
    Plan(plan::Plan),
    Devices(devices::Devices),
    Selftest(selftest::Selftest),
    Launch(launch::Launch),
}

fn main() -> ExitCode {
    let command = Command::parse();
    signals::handle();
    let result = match command {
        Command::Run(command) => command.execute(),
        Command::Bench(command) => command.execute(),
        Command::Inspect(command) => command.execute(),
        Command::Plan(command) => command.execute(),
        Command::Devices(command) => command.execute(),
        Command::Selftest(command) => command.execute(),
        Command::Launch(command) => command.execute(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is_broken_pipe() => ExitCode::from(BROKEN_PIPE),
        Err(error) => {
            note(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

/// Writes a line to standard error. If that is closed, there is nowhere left to say so.
fn note(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Writes to standard output. Unlike `print!`, it makes an error of a closed pipe or a full disk.
fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    let written = stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush());
    written.map_err(|error| vulkhlo::Error::from(error).about("standard output"))
}
