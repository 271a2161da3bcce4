//! Folders, and running other programs.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Result;

/// The workspace's folder.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}

/// Cargo's output folder.
pub fn target() -> PathBuf {
    let given = env::var_os("CARGO_TARGET_DIR").and_then(|folder| std::path::absolute(folder).ok());
    given.unwrap_or_else(|| root().join("target"))
}

/// Variables that are set for the programs that a task runs.
#[derive(Clone, Default)]
pub struct Environment(BTreeMap<&'static str, OsString>);

impl Environment {
    pub fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.0.insert(name, value.into());
    }

    /// Puts a folder first in a search path.
    pub fn prepend(&mut self, name: &'static str, folder: &Path) -> Result {
        let old = self.0.get(name).cloned().or_else(|| env::var_os(name)).filter(|old| !old.is_empty());
        let folders = [folder.to_owned()].into_iter().chain(old.iter().flat_map(env::split_paths));
        self.set(name, env::join_paths(folders)?);
        Ok(())
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.envs(&self.0);
        command
    }

    /// Cargo, in the workspace's folder.
    pub fn cargo(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        command.current_dir(root()).env("CARGO_TARGET_DIR", target()).args(arguments);
        command
    }

    /// Whether a program is installed.
    pub fn has(&self, program: &str) -> bool {
        output(self.command(program).arg("--version")).is_ok()
    }
}

/// Runs a command on this terminal, and fails if it does.
pub fn run(command: &mut Command) -> Result {
    let status = command.status().map_err(|error| format!("{} cannot be started: {error}", name(command)))?;
    if status.success() { Ok(()) } else { Err(format!("{} ended with {status}", name(command)).into()) }
}

/// What a command prints. If it fails, that is the error.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("{} cannot be started: {error}", name(command)))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    if !output.status.success() {
        return Err(format!("{} ended with {}:\n{stdout}{stderr}", name(command), output.status).into());
    }
    Ok(stdout.into_owned())
}

fn name(command: &Command) -> String {
    format!("`{}`", Path::new(command.get_program()).file_name().unwrap_or_default().display())
}

/// The files in a folder whose names end so.
pub fn files_ending(folder: &Path, end: &str) -> Result<Vec<PathBuf>> {
    let paths = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    Ok(paths.into_iter().filter(|path| path.to_string_lossy().ends_with(end)).collect())
}

/// Makes a folder that is empty, whatever was there.
pub fn make_empty(folder: &Path) -> Result {
    if folder.exists() {
        std::fs::remove_dir_all(folder)?;
    }
    Ok(std::fs::create_dir_all(folder)?)
}
