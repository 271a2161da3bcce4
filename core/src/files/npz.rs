//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::io::{self, Write};

use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Source, npy};
use crate::ir::{Element, Tensor};
use crate::{Error, Result};

/// Deflate cannot make data smaller by more than this factor.
const MAX_COMPRESSION: u64 = 1032;

pub struct Archive {
    zip: ZipArchive<Box<dyn Source>>,
    length: u64,
    /// The key of each array, and its place in the archive.
    arrays: Vec<(String, usize)>,
}

impl Archive {
    pub fn open(source: Box<dyn Source>, length: u64) -> Result<Self> {
        let mut zip = ZipArchive::new(source).map_err(unreadable)?;
        let mut arrays = Vec::new();
        for place in 0..zip.len() {
            let name = String::from_utf8_lossy(zip.by_index_raw(place).map_err(unreadable)?.name_raw()).into_owned();
            if name.ends_with("data.pkl") {
                return Err(Error::unsupported("this is a PyTorch checkpoint, which is pickled")
                    .help("save it with `safetensors.torch.save_file`"));
            }
            if !name.ends_with('/') && !name.starts_with("__MACOSX/") {
                arrays.push((name.strip_suffix(".npy").unwrap_or(&name).to_owned(), place));
            }
        }
        Ok(Self { zip, length, arrays })
    }

    pub fn keys(&self) -> Vec<String> {
        self.arrays.iter().map(|(key, _)| key.clone()).collect()
    }

    pub fn read(&mut self, index: usize, expected: Option<Element>) -> Result<Tensor> {
        let mut entry = self.zip.by_index(self.arrays[index].1).map_err(unreadable)?;
        let growth = if entry.compression() == CompressionMethod::Stored { 1 } else { MAX_COMPRESSION };
        let available = entry.size().min(self.length.saturating_mul(growth));
        let tensor = npy::read(&mut entry, available, expected)?;
        // The checksum is tested on reaching the end.
        io::copy(&mut entry, &mut io::sink())?;
        Ok(tensor)
    }
}

fn unreadable(error: ZipError) -> Error {
    Error::invalid(format!("the .npz archive cannot be read: {error}"))
        .help("it may be cut short: save it again with `numpy.savez` or `numpy.savez_compressed`")
}

pub fn write(sink: &mut dyn Write, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let mut sink = KeepFirstError { sink, error: None };
    let mut zip = ZipWriter::new_stream(&mut sink);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let unwritable = |error: ZipError| Error::invalid(error.to_string());
    for (key, tensor) in tensors {
        zip.start_file(format!("{key}.npy"), options).map_err(unwritable)?;
        npy::write(&mut zip, tensor)?;
    }
    zip.finish().map_err(unwritable)?;
    sink.error.map_or(Ok(()), |error| Err(error.into()))
}

/// Hides a failure from the zip writer, which would otherwise try again when dropped and print what happened.
struct KeepFirstError<'a> {
    sink: &'a mut dyn Write,
    error: Option<io::Error>,
}

impl Write for KeepFirstError<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.error.is_none() {
            self.error = self.sink.write_all(bytes).err();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
