//! Unpacks packages from conda-forge or the system's apt sources under `target/tools`, without root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::shell::{self, Environment};

/// Where packages come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    CondaForge,
    Apt,
}

/// Unpacked packages.
pub struct Prefix {
    pub source: Source,
    /// The folder with `bin`, `lib` and `share`.
    pub folder: PathBuf,
}

impl Source {
    fn program(self) -> &'static str {
        match self {
            Self::CondaForge => "micromamba",
            Self::Apt => "apt-get",
        }
    }

    /// Unpacks the packages, and what they need, in `target/tools/NAME-PROGRAM`, unless they are already there.
    pub fn fetch(self, name: &str, packages: &[&str]) -> Result<Prefix> {
        let tools = shell::target().join("tools");
        let folder = tools.join(format!("{name}-{}", self.program()));
        let (receipt, list) = (folder.join("fetched.txt"), packages.join(" "));
        fs::create_dir_all(&tools)?;
        // Two tasks may start at once.
        let lock = fs::File::create(tools.join("lock"))?;
        lock.lock()?;

        if !fs::read_to_string(&receipt).is_ok_and(|fetched| fetched == list) {
            if !Environment::default().has(self.program()) {
                return Err(format!("{} is not installed", self.program()).into());
            }
            eprintln!("Fetching {list} with {} into {}", self.program(), folder.display());
            shell::make_empty(&folder)?;
            match self {
                Self::CondaForge => create_conda_environment(&tools, &folder, packages)?,
                Self::Apt => unpack_debs(&tools, &folder, packages)?,
            }
            fs::write(receipt, list)?;
        }
        Ok(Prefix { source: self, folder: if self == Self::Apt { folder.join("usr") } else { folder } })
    }
}

/// The packages from the first source that has them. Each source has its own names for them.
pub fn fetch_any(name: &str, choices: &[(Source, &[&str])]) -> Result<Prefix> {
    let mut failures = Vec::new();
    for (source, packages) in choices {
        match source.fetch(name, packages) {
            Ok(prefix) => return Ok(prefix),
            Err(error) => failures.push(error.to_string()),
        }
    }
    Err(failures.join("; and ").into())
}

impl Prefix {
    /// The folder with the shared libraries.
    pub fn libraries(&self) -> PathBuf {
        match self.source {
            Source::CondaForge => self.folder.join("lib"),
            Source::Apt => self.folder.join(format!("lib/{}-linux-gnu", std::env::consts::ARCH)),
        }
    }
}

fn create_conda_environment(tools: &Path, folder: &Path, packages: &[&str]) -> Result {
    // micromamba wants to make the folder itself.
    fs::remove_dir(folder)?;
    let mut create = Command::new("micromamba");
    create.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
    create.arg("--root-prefix").arg(tools.join("micromamba")).arg("--prefix").arg(folder);
    shell::output(create.args(packages)).map(drop)
}

/// Downloads the packages, and those of their dependencies that the system lacks, with package lists of our own.
fn unpack_debs(tools: &Path, folder: &Path, packages: &[&str]) -> Result {
    let (lists, archives) = (tools.join("apt/lists"), tools.join("apt/archives"));
    fs::create_dir_all(lists.join("partial"))?;
    shell::make_empty(&archives)?;
    fs::create_dir(archives.join("partial"))?;
    let settings = [
        format!("Dir::State::Lists={}", lists.display()),
        format!("Dir::Cache={}", tools.join("apt").display()),
        format!("Dir::Cache::Archives={}", archives.display()),
        "Debug::NoLocking=true".into(),
    ];
    let apt_get = |arguments: &[&str]| {
        let options = settings.iter().flat_map(|setting| ["--option", setting]);
        shell::output(Command::new("apt-get").args(options).args(arguments))
    };
    apt_get(&["update"])?;
    apt_get(&[&["install", "--download-only", "--reinstall", "--no-install-recommends", "--yes"], packages].concat())?;
    for archive in shell::files_ending(&archives, ".deb")? {
        shell::output(Command::new("dpkg-deb").arg("--extract").arg(&archive).arg(folder))?;
        fs::remove_file(archive)?;
    }
    Ok(())
}
