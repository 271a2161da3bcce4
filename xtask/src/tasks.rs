//! The tasks that build and run the project's own code.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::driver::{add_validators, with_driver};
use crate::shell::{self, Environment};

pub fn demo(mesa: Option<&str>) -> Result {
    shell::run(&mut with_driver(mesa)?.cargo(&["run", "--package", "vulkhlo", "--example", "demo"]))
}

/// Runs one of the programs in `examples/src/bin`.
pub fn example(mesa: Option<&str>, name: &str, arguments: &[&str]) -> Result {
    let mut run = with_driver(mesa)?.cargo(&["run", "--release", "--bin", name, "--manifest-path"]);
    run.arg(shell::root().join("examples/Cargo.toml")).arg("--").args(arguments);
    // The arguments may name files from where the user is.
    shell::run(run.current_dir(std::env::current_dir()?))
}

pub fn exec(mesa: Option<&str>, program: &str, arguments: &[&str]) -> Result {
    shell::run(with_driver(mesa)?.command(program).args(arguments))
}

pub fn bench(mesa: Option<&str>, arguments: &[&str]) -> Result {
    shell::run(with_driver(mesa)?.cargo(&["bench", "--workspace", "--bench", "*", "--"]).args(arguments))
}

pub fn suite(mesa: Option<&str>, arguments: &[&str]) -> Result {
    shell::run(with_driver(mesa)?.cargo(&["bench", "--package", "vulkhlo", "--bench", "suite", "--"]).args(arguments))
}

/// `cargo test` over the workspace, unless the arguments name packages.
fn cargo_test(environment: &Environment, arguments: &[&str]) -> Result {
    let names_packages = arguments.iter().any(|argument| *argument == "-p" || argument.starts_with("--package"));
    let scope = if names_packages { None } else { Some("--workspace") };
    shell::run(environment.cargo(&["test", "--no-fail-fast"]).args(scope).args(arguments))
}

pub fn test(mesa: Option<&str>, arguments: &[&str]) -> Result {
    let mut environment = with_driver(mesa)?;
    environment.set("VULKHLO_CACHE_DIR", "off");
    if let Err(error) = add_validators(&mut environment) {
        let lack = format!("the validation layers and spirv-val cannot be had: {error}");
        if std::env::var_os("CI").is_some() {
            return Err(lack.into());
        }
        cargo_test(&environment, arguments)?;
        eprintln!("warning: the tests passed, but without validation, since {lack}");
        return Ok(());
    }
    let kernels = shell::target().join("spirv");
    shell::make_empty(&kernels)?;
    environment.set("VULKHLO_VALIDATE", "1");
    environment.set("VULKHLO_DUMP_SPIRV", &kernels);
    cargo_test(&environment, arguments)?;
    validate_kernels(&environment, &kernels)
}

fn validate_kernels(environment: &Environment, folder: &Path) -> Result {
    let kernels = shell::files_ending(folder, ".spv")?;
    let validate = |kernel: &PathBuf| -> Result {
        let verdict = shell::output(environment.command("spirv-val").args(["--target-env", "vulkan1.3"]).arg(kernel));
        verdict.map(drop).map_err(|error| format!("{}: {error}", kernel.display()).into())
    };
    let share = kernels.len().div_ceil(std::thread::available_parallelism()?.get()).max(1);
    std::thread::scope(|scope| {
        let start = |kernels| scope.spawn(move || <[PathBuf]>::iter(kernels).try_for_each(validate));
        let workers: Vec<_> = kernels.chunks(share).map(start).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("validating does not panic"))
    })?;
    eprintln!("The tests passed under the validation layers, and spirv-val accepts their {} kernels.", kernels.len());
    Ok(())
}

/// Runs the tests whose names have `mutation_` in them, each for a time in place of its usual few cases.
pub fn fuzz(mesa: Option<&str>, arguments: &[&str]) -> Result {
    /// Makes a runaway allocation a failure.
    const CAP_MEMORY: &str =
        r#"target.'cfg(target_os = "linux")'.runner = ["sh", "-c", 'ulimit -d 2097152 && exec "$@"', "sh"]"#;
    let (seconds, filters) = match arguments {
        [seconds, filters @ ..] if seconds.parse::<u64>().is_ok() => (*seconds, filters),
        filters => ("600", filters),
    };
    let mut environment = with_driver(mesa)?;
    environment.set("VULKHLO_FUZZ_SECONDS", seconds);
    let filters = if filters.is_empty() { &["mutation_"] } else { filters };
    cargo_test(&environment, &[&["--config", CAP_MEMORY, "--tests", "--", "--nocapture"], filters].concat())
}
