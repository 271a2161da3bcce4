//! The `vulkhlo` command. Each subcommand has a file.

mod bench;
mod devices;
mod inputs;
mod inspect;
mod launch;
mod options;
mod plan;
mod profile;
mod ranks;
mod run;
mod tune;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use vulkhlo::Result;
use vulkhlo_core::atomic_file::discard_unfinished_and_exit;

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

/// Runs XLA programs (HLO or StableHLO) on Vulkan devices.
#[derive(Parser)]
#[command(name = "vulkhlo", version)]
enum Command {
    Run(run::Run),
    Bench(bench::Bench),
    Inspect(inspect::Inspect),
    Plan(plan::Plan),
    Devices(devices::Devices),
    Launch(launch::Launch),
}

fn main() -> ExitCode {
    let command = Command::parse();
    handle_signals();
    let result = match command {
        Command::Run(command) => command.execute(),
        Command::Bench(command) => command.execute(),
        Command::Inspect(command) => command.execute(),
        Command::Plan(command) => command.execute(),
        Command::Devices(command) => command.execute(),
        Command::Launch(command) => command.execute(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            note(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

/// Has signals end the process in a way that leaves no temporary file behind.
fn handle_signals() {
    // Without the handler, Ctrl-C still ends the process.
    let _ = ctrlc::try_set_handler(|| {
        note("error: interrupted");
        discard_unfinished_and_exit(INTERRUPTED)
    });
    #[cfg(unix)]
    #[allow(unsafe_code)]
    // SAFETY: ignoring a signal runs no code of ours. A write past the limit on file sizes then fails as others do.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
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
