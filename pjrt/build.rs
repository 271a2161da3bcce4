//! Names this build of the compiler in `VULKHLO_BUILD`. A stored plan is read only by the build that wrote it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

const SOURCES: [&str; 4] = ["../core/src", "../compiler/src", "../vulkan-backend/src", "../Cargo.lock"];

fn add(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|bytes| bytes.hash(hasher));
    }
    let mut paths = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| add(path, hasher))
}

fn main() {
    let mut hasher = DefaultHasher::new();
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
        // Outside the workspace the sources are not at hand, and each build is one of its own.
        if add(Path::new(source), &mut hasher).is_err() {
            SystemTime::now().hash(&mut hasher);
        }
    }
    println!("cargo::rustc-env=VULKHLO_BUILD={:016x}", hasher.finish());
}
