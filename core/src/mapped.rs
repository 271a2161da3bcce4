//! Files that are mapped into memory.

use std::fs::File;
use std::path::Path;

use vulkhlo_proto::prost::bytes::Bytes;

/// The bytes of a file, which stay on disk. A pipe is read.
#[allow(unsafe_code)]
pub fn map(path: &Path) -> std::io::Result<Bytes> {
    if !path.metadata()?.is_file() {
        return std::fs::read(path).map(Bytes::from);
    }
    // SAFETY: the map is only read, and each function that opens a model asks that its files do not change meanwhile.
    unsafe { memmap2::Mmap::map(&File::open(path)?) }.map(Bytes::from_owner)
}
