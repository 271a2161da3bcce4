//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{BufWriter, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Error, Result};

/// The temporary files that are being written.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has `write` fill a temporary file beside `path`, and renames that when it is complete.
///
/// A link is followed. A device or a pipe cannot be replaced, and is written to directly.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
    let fill = |file| {
        let mut file = BufWriter::new(file);
        write(&mut file)?;
        file.into_inner().map_err(|error| Error::from(error.into_error()))
    };
    let replace = || match fs::metadata(path) {
        Ok(old) if !old.is_file() => fill(File::create(path)?).map(drop),
        old => {
            let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
            let (temporary, file) = Temporary::beside(&target)?;
            if let Ok(old) = old {
                // Some file systems have no permissions to keep.
                let _ = file.set_permissions(old.permissions());
            }
            fill(file)?.sync_data()?;
            Ok(fs::rename(&temporary.0, target)?)
        }
    };
    replace().map_err(|error| error.about("cannot be written").in_file(&path.display().to_string()))
}

/// Writes `bytes` as [`write_atomically`] does.
pub fn write_bytes_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    write_atomically(path, |file| Ok(std::io::Write::write_all(file, bytes)?))
}

/// Removes every unfinished file and ends the process, as Ctrl-C asks.
pub fn discard_unfinished_and_exit(code: i32) -> ! {
    let unfinished = unfinished();
    for path in unfinished.iter() {
        let _ = fs::remove_file(path);
    }
    std::process::exit(code)
}

/// A file that is removed when this is dropped, unless it was renamed.
struct Temporary(PathBuf);

impl Temporary {
    fn beside(target: &Path) -> Result<(Self, File)> {
        let mut unfinished = unfinished();
        let mut attempt = 0;
        loop {
            let path = target.with_file_name(format!(".vulkhlo-{}-{attempt}.partial", std::process::id()));
            attempt += 1;
            if unfinished.contains(&path) {
                continue;
            }
            match File::create_new(&path) {
                Ok(file) => {
                    unfinished.push(path.clone());
                    return Ok((Self(path), file));
                }
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let mut unfinished = unfinished();
        let _ = fs::remove_file(&self.0);
        unfinished.retain(|path| *path != self.0);
    }
}
