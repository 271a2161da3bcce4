//! The project's chores, as `cargo xtask TASK`. Whatever a task needs and the machine lacks goes under `target/tools`.

mod bench_comm;
mod driver;
mod mpi;
mod packages;
mod probe;
mod python;
mod release;
mod shell;
mod tasks;
mod train;

use std::process::ExitCode;

/// An error is a message for the person at the terminal.
type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "\
Usage: cargo xtask TASK [--mesa VERSION] [ARGUMENT...]

  demo                 Train a small network on Vulkan, and check it against the interpreter
  chat [ARGUMENT...]   Talk with a Llama or a Qwen; see `cargo xtask chat --help`
  embed [ARGUMENT...]  Compare sentences with MiniLM; see `cargo xtask embed --help`
  gpt2 [ARGUMENT...]   Generate text with GPT-2; see `cargo xtask gpt2 --help`
  fashion [ARGUMENT...]
                       Train a convolutional network on Fashion-MNIST
  lora TEXT [ARGUMENT...]
                       Fine-tune a Llama on a text file; see `cargo xtask lora --help`
  train [ARGUMENT...]  Train a classifier on several ranks; see `cargo xtask train --help`
  test [ARGUMENT...]   Run the tests under the validation layers, and spirv-val on their kernels
  test jax [ARGUMENT...]
                       Set up Python, and run the JAX plugin's tests with pytest
  wheel                Build the Python package for JAX into dist/
  bench [FILTER]       Run the criterion benchmarks and the suite
  bench comm [RANKS]   Time all-reduce on each back end, beside Open MPI
  mpi openmpi|mpich    Fetch that MPI, and print the path of its mpirun
  suite [FILTER]       Time and check typical programs on this machine's device, and print a table with a chart
  fuzz [SECONDS] [FILTER]
                       Feed each reader mutated files, for 600 seconds or as long as given
  package              Package each crate, and build it from its package
  cross                Type-check with the oldest Rust, also for Windows, macOS and Android
  exec COMMAND...      Run any command with the driver that the other tasks use

A task uses the machine's Vulkan driver. Without one, or with `--mesa 22.3` or `--mesa 26.2`, it uses lavapipe, Mesa's
driver for CPUs, which it fetches with micromamba or apt-get. That needs no root.";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let (task, mesa, rest) = match &arguments[..] {
        [task, "--mesa", version, rest @ ..] => (*task, Some(*version), rest),
        [task, rest @ ..] => (*task, None, rest),
        [] => ("", None, &[][..]),
    };
    let result = match (task, rest) {
        ("demo", []) => tasks::demo(mesa),
        ("chat" | "embed" | "gpt2" | "lora", _) => tasks::example(mesa, task, rest),
        ("test", ["jax", rest @ ..]) => python::test(mesa, rest),
        ("wheel", []) => python::wheel(),
        ("test", _) => tasks::test(mesa, rest).and_then(|()| mpi::test(rest)),
        ("train" | "fashion", _) => train::run(mesa, task, rest),
        ("mpi", [name]) => mpi::print_launcher(name),
        ("bench", ["comm", rest @ ..]) => bench_comm::run(rest),
        ("bench", _) => tasks::bench(mesa, rest),
        ("suite", _) => tasks::suite(mesa, rest),
        ("fuzz", _) => tasks::fuzz(mesa, rest),
        ("exec", [program, rest @ ..]) => tasks::exec(mesa, program, rest),
        ("package", _) => release::package(rest),
        ("cross", []) => release::cross(),
        (probe::TASK, []) => probe::report(),
        ("help" | "--help" | "-h", _) => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
