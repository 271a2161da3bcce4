//! Tensors in files: NumPy's `.npy` and `.npz`, safetensors, whole or in shards, and GGUF.
//!
//! A file's format is told from its content. Tensors are read one at a time, straight into their memory, and a
//! header is believed only as far as the file is long enough to hold what it announces.

mod npy;
mod npz;
mod safetensors;

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read, Seek};
use std::path::Path;

use crate::atomic_file::write_atomically;
use crate::gguf::{self, GgufFile};
use crate::ir::{Element, Tensor};
use crate::{Error, Result};

/// The longest header or index, in bytes. It is the bound that the safetensors format sets.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The most axes that an array in a file may have. It is NumPy's bound.
const MAX_RANK: usize = 64;

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

/// A file of tensors, open for reading.
pub struct TensorFile {
    name: String,
    keys: Vec<String>,
    reader: Reader,
}

enum Reader {
    Npy { source: Box<dyn Source>, length: u64 },
    Npz(npz::Archive),
    Safetensors(safetensors::Shards),
    Gguf(GgufFile),
}

impl TensorFile {
    /// Opens a file, or the folder of a safetensors checkpoint, and reads its table of contents.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let path = if path.is_dir() { safetensors::find_in_folder(path)? } else { path.to_owned() };
            let mut file = File::open(&path)?;
            if file.stream_position().is_err() {
                let mut piped = Vec::new();
                file.read_to_end(&mut piped)?;
                return Self::from_bytes(piped, &path);
            }
            let mut source = BufReader::new(file);
            if source.fill_buf()?.starts_with(gguf::MAGIC) {
                return Ok(Self::from_gguf(GgufFile::open(&path)?, &path));
            }
            Self::from_source(Box::new(source), &path)
        };
        open().map_err(|error| error.in_file(&path.display().to_string()))
    }

    /// Reads a file that is already in memory. `path` names it in messages, and says where its shards are.
    pub fn from_bytes(bytes: Vec<u8>, path: &Path) -> Result<Self> {
        if bytes.starts_with(gguf::MAGIC) {
            GgufFile::parse(bytes.into(), path).map(|file| Self::from_gguf(file, path))
        } else {
            Self::from_source(Box::new(Cursor::new(bytes)), path)
        }
        .map_err(|error| error.in_file(&path.display().to_string()))
    }

    fn from_gguf(file: GgufFile, path: &Path) -> Self {
        let keys = file.tensors().iter().map(|tensor| tensor.name().into()).collect();
        Self { name: path.display().to_string(), keys, reader: Reader::Gguf(file) }
    }

    fn from_source(mut source: Box<dyn Source>, path: &Path) -> Result<Self> {
        let length = source.seek(std::io::SeekFrom::End(0))?;
        source.rewind()?;
        let mut start = Vec::new();
        source.by_ref().take(64).read_to_end(&mut start)?;
        source.rewind()?;

        let (keys, reader) = if start.starts_with(npy::MAGIC) {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            (vec![stem], Reader::Npy { source, length })
        } else if safetensors::is_checkpoint(&start) {
            let shards = safetensors::Shards::single(source, length)?;
            (shards.keys(), Reader::Safetensors(shards))
        } else if start.starts_with(b"PK") {
            let archive = npz::Archive::open(source, length)?;
            (archive.keys(), Reader::Npz(archive))
        } else if safetensors::is_index(&start) {
            let shards = safetensors::Shards::from_index(source, path.parent().unwrap_or(Path::new("")))?;
            (shards.keys(), Reader::Safetensors(shards))
        } else {
            return Err(unknown_format(
                &start,
                ".npy, .npz, .safetensors or .gguf",
                "save the arrays with `numpy.savez`",
            ));
        };
        Ok(Self { name: path.display().to_string(), keys, reader })
    }

    /// The tensors' names, in the file's order. That of an `.npy` file is the file's own, without its extension.
    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    /// Whether the file holds one array and no name for it.
    pub fn is_npy(&self) -> bool {
        matches!(self.reader, Reader::Npy { .. })
    }

    /// Reads the tensor that [`keys`](Self::keys) lists at `index`.
    ///
    /// NumPy saves every 8-bit float, and every narrower type, as one opaque byte. `expected` says which is meant,
    /// and is not otherwise used.
    pub fn read(&mut self, index: usize, expected: Option<Element>) -> Result<Tensor> {
        let about_key = |error: Error| error.about(format_args!("{:?}", self.keys[index]));
        match &mut self.reader {
            Reader::Npy { source, length } => {
                source.rewind().map_err(Error::from).and_then(|()| npy::read(source, *length, expected))
            }
            Reader::Npz(archive) => archive.read(index, expected).map_err(about_key),
            Reader::Safetensors(shards) => shards.read(index).map_err(about_key),
            Reader::Gguf(file) => {
                let tensor = &file.tensors()[index];
                Tensor::from_slice(tensor.stored_type().into(), tensor.stored_dims(), tensor.data()).map_err(about_key)
            }
        }
        .map_err(|error| error.in_file(&self.name))
    }

    /// Hands a tensor's bytes to `take` as they are in the file, if they need no decoding and no checks.
    pub(crate) fn stream<T>(
        &mut self,
        index: usize,
        take: impl FnOnce(Element, &[usize], &mut dyn Read) -> Result<T>,
    ) -> Option<Result<T>> {
        let about = |error: Error| error.about(format_args!("{:?}", self.keys[index])).in_file(&self.name);
        if let Reader::Gguf(file) = &self.reader {
            let tensor = Some(&file.tensors()[index]).filter(|tensor| !tensor.data().is_empty())?;
            return Some(take(tensor.stored_type().into(), &tensor.stored_dims(), &mut tensor.data()).map_err(about));
        }
        let Reader::Safetensors(shards) = &mut self.reader else { return None };
        let (element, dims, source) = shards.seek(index).ok()?;
        let is_plain = element != Element::Pred && dims.len() <= MAX_RANK && !dims.contains(&0);
        is_plain.then(|| take(element, dims, source).map_err(about))
    }
}

/// Says what a file that starts so is instead of one of `formats`, which `how_to_make` gives.
pub(crate) fn unknown_format(start: &[u8], formats: &str, how_to_make: &str) -> Error {
    let (what, help) = match start {
        [] => ("the file is empty", how_to_make),
        [0x80, 2..=5, ..] => ("this is a Python pickle", &*format!("load it in Python, and {how_to_make}")),
        [0x1f, 0x8b, ..] => ("the file is compressed with gzip", "unpack it"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0xef, 0xbb, 0xbf, ..] => {
            ("the file was saved as text, which damages binary data", "copy it as a file, not through a shell's `>`")
        }
        _ if start.starts_with(b"version https://git-lfs") => {
            ("this is a Git LFS pointer, not the data", "run `git lfs pull`")
        }
        _ => (&*format!("this is not a {formats} file"), how_to_make),
    };
    Error::invalid(what).help(help)
}

/// Reads a tensor's bytes, of which the source can hold `available` at most.
fn read_data(source: &mut dyn Read, available: u64, element: Element, dims: Vec<usize>) -> Result<Tensor> {
    if dims.len() > MAX_RANK {
        return Err(Error::exhausted(format!("the array has {} axes, and the limit is {MAX_RANK}", dims.len())));
    }
    let cut_short = Error::invalid(format!("the file is too short for an array of {element}{dims:?}"))
        .help("it was cut short or damaged: save or download it again");
    // Empty axes count as 1 here, so that no product of an empty array's other sizes can overflow later.
    let extent = dims.iter().try_fold(element.bytes() as i64, |n, &d| n.checked_mul(i64::try_from(d.max(1)).ok()?));
    if extent.and(element.bytes_of(&dims)).is_none_or(|bytes| bytes as u64 > available) {
        return Err(cut_short);
    }
    let mut tensor = Tensor::zeros(element, dims)?;
    match source.read_exact(tensor.data_mut()) {
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Err(cut_short),
        result => result?,
    }
    if element == Element::Pred {
        tensor.data_mut::<u8>().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    tensor.clear_padding();
    Ok(tensor)
}

/// A format to write tensors in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One array without a name.
    Npy,
    /// A zip archive of `.npy` files.
    Npz,
    /// One safetensors file.
    Safetensors,
}

impl Format {
    /// The format that a path's extension stands for. A path without one is `.npz`.
    pub fn of_path(path: &Path) -> Result<Self> {
        match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
            Some("npy") => Ok(Self::Npy),
            Some("npz") | None => Ok(Self::Npz),
            Some("safetensors") => Ok(Self::Safetensors),
            Some(other) => Err(Error::invalid(format!("tensors cannot be written as .{other}"))
                .in_file(&path.display().to_string())
                .help("end the name in .npz, .npy or .safetensors")),
        }
    }

    /// Fails unless one file of this format can hold tensors of these types.
    pub fn check(self, elements: &[Element]) -> Result<()> {
        match self {
            Self::Npy if elements.len() != 1 => {
                Err(Error::invalid(format!("an .npy file holds one array, but there are {}", elements.len()))
                    .help("write them to an .npz or .safetensors file"))
            }
            Self::Npy | Self::Npz => Ok(()),
            Self::Safetensors => elements.iter().try_for_each(|&element| safetensors::dtype(element).map(drop)),
        }
    }

    /// Writes named tensors. The file appears whole or not at all.
    pub fn write(self, path: &Path, tensors: &[(impl AsRef<str>, Tensor)]) -> Result<()> {
        let tensors: Vec<_> = tensors.iter().map(|(key, tensor)| (key.as_ref(), tensor)).collect();
        write_atomically(path, |file| {
            self.check(&tensors.iter().map(|(_, tensor)| tensor.element()).collect::<Vec<_>>())?;
            match self {
                Self::Npy => npy::write(file, tensors[0].1),
                Self::Npz => npz::write(file, &tensors),
                Self::Safetensors => safetensors::write(file, &tensors),
            }
        })
    }
}
