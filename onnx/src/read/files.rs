//! Maps a model's file, and the files of its weights.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

pub use vulkhlo_core::mapped::map;
use vulkhlo_core::{Error, ErrorKind, Result};
use vulkhlo_proto::prost::bytes::Bytes;

/// The files that a model's weights may be in.
pub struct ExternalFiles<'a> {
    model: Option<&'a Path>,
    mapped: HashMap<String, Bytes>,
}

impl<'a> ExternalFiles<'a> {
    pub fn beside(model: Option<&'a Path>) -> Self {
        Self { model, mapped: HashMap::new() }
    }

    /// The bytes of the file that the model calls `location`.
    pub fn get(&mut self, location: &str) -> Result<Bytes> {
        if !self.mapped.contains_key(location) {
            let path = self.resolve(location)?;
            self.mapped.insert(location.into(), map(&path).map_err(|cause| unreadable(&path, cause))?);
        }
        Ok(self.mapped[location].clone())
    }

    /// A file may lie in the model's folder, or, as in Hugging Face's cache, in the one that the model's link leads to.
    fn resolve(&self, location: &str) -> Result<PathBuf> {
        let Some(model) = self.model else {
            return Err(Error::invalid(format!("its data is in the file {location:?}, but the model has no folder"))
                .help("load the model with `from_file`"));
        };
        let outside = || {
            Error::invalid(format!("the path {location:?} of its data leaves the model's folder"))
                .help("save the model again, with its weights beside it")
        };
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let folder = model.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let path = folder.join(location);
        let target = path.canonicalize().map_err(|cause| unreadable(&path, cause))?;
        let (folder, model) = (folder.canonicalize()?, model.canonicalize()?);
        if !target.starts_with(folder) && target.parent() != model.parent() {
            return Err(outside());
        }
        ensure!(target.is_file(), "its data is in {}, which is not a file", path.display());
        Ok(target)
    }
}

fn unreadable(path: &Path, cause: std::io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("the weights file {} cannot be read: {cause}", path.display()))
        .help("download or copy it into the model's folder, under that name")
}
