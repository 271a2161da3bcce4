//! The two MPI implementations that the `comm` crate is tested with.

use std::env;
use std::path::PathBuf;

use crate::Result;
use crate::packages::Source;
use crate::shell::{self, Environment};

pub struct Implementation {
    name: &'static str,
    package: &'static str,
    /// Gives the tests its folder. If it is set already, nothing is fetched.
    variable: &'static str,
}

pub const OPEN_MPI: Implementation =
    Implementation { name: "openmpi", package: "openmpi=5", variable: "VULKHLO_TEST_OPEN_MPI" };
const MPICH: Implementation = Implementation { name: "mpich", package: "mpich=5", variable: "VULKHLO_TEST_MPICH" };

impl Implementation {
    /// The folder with its `bin` and `lib`.
    pub fn folder(&self) -> Result<PathBuf> {
        match env::var_os(self.variable) {
            Some(folder) => Ok(folder.into()),
            None => Ok(Source::CondaForge.fetch(self.name, &[self.package])?.folder),
        }
    }

    pub fn launcher(&self) -> Result<PathBuf> {
        Ok(self.folder()?.join("bin/mpirun"))
    }
}

pub fn print_launcher(name: &str) -> Result {
    let found = [OPEN_MPI, MPICH].into_iter().find(|implementation| implementation.name == name);
    println!("{}", found.ok_or("choose openmpi or mpich")?.launcher()?.display());
    Ok(())
}

/// Runs the tests that need MPI, unless the arguments of `cargo xtask test` choose others.
pub fn test(arguments: &[&str]) -> Result {
    let scope = match arguments {
        _ if !cfg!(target_os = "linux") => return Ok(()),
        [] => &["--workspace"],
        ["-p" | "--package", "vulkhlo-comm"] => arguments,
        _ => return Ok(()),
    };
    let mut environment = Environment::default();
    for implementation in [OPEN_MPI, MPICH] {
        match implementation.folder() {
            Ok(folder) => environment.set(implementation.variable, folder),
            Err(error) if env::var_os("CI").is_some() => return Err(error),
            Err(error) => {
                eprintln!(
                    "warning: the MPI back end is not tested, since {} cannot be had: {error}",
                    implementation.name
                );
                return Ok(());
            }
        }
    }
    shell::run(environment.cargo(&["test", "--test", "it"]).args(scope).args(["--", "--ignored", "mpi::"]))
}
