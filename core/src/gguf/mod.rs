//! GGUF, the format of llama.cpp's models: metadata, and tensors that may be quantized in blocks.
//!
//! A quantized tensor is read as its blocks, a `U8` array of `[.., block, byte]`, and stays so on a device.
//! [`BlockType::decode`] adds the ops that give its values.
//!
//! ```no_run
//! use vulkhlo_core::{ElementType, Literal, XlaBuilder, gguf::GgufFile};
//!
//! let file = GgufFile::open("model.gguf")?;
//! let tensor = file.tensor("token_embd.weight")?;
//! let blocks: Literal = tensor.read(&())?;
//!
//! let builder = XlaBuilder::new("embed");
//! let table = builder.parameter_s(0, &blocks.shape()?, "table")?;
//! let rows = table.take(&builder.parameter(1, ElementType::S32, &[8], "tokens")?, 0)?;
//! let embedded = tensor.block_type().map_or(Ok(rows.clone()), |ty| ty.decode(&rows))?;
//! # Ok::<(), vulkhlo_core::Error>(())
//! ```

mod decode;
mod parse;
mod types;
mod value;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::Path;

pub use types::BlockType;
pub use value::Value;
use vulkhlo_proto::prost::bytes::Bytes;

use crate::{ElementType, Error, FromRawBytes, Result};

/// The first bytes of a file.
pub(crate) const MAGIC: &[u8] = b"GGUF";

/// The values in a file's metadata, with each member of an array counted.
pub const MAX_VALUES: usize = 1 << 22;
/// The tensors of a file.
pub const MAX_TENSORS: usize = 1 << 18;

/// A model's metadata and tensors.
pub struct GgufFile {
    name: String,
    metadata: BTreeMap<String, Value>,
    tensors: Vec<GgufTensor>,
    by_name: HashMap<String, usize>,
}

/// A tensor whose data is still in its file.
#[derive(Clone)]
pub struct GgufTensor {
    name: String,
    dims: Vec<usize>,
    /// What it is read as.
    element: ElementType,
    block_type: Option<BlockType>,
    data: Bytes,
}

impl GgufFile {
    /// Maps a file, which may not change while this value or one of its tensors lives, and checks all but the tensors'
    /// data. Of a model in parts, name the first, such as `model-00001-of-00003.gguf`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || Self::parse(crate::mapped::map(path)?, path);
        open().map_err(|error| error.in_file(&path.display().to_string()))
    }

    /// `path` names the file in messages, and says where its other parts are.
    pub(crate) fn parse(bytes: Bytes, path: &Path) -> Result<Self> {
        let (metadata, mut tensors) = parse::file(&bytes)?;
        let number = |key: &str| metadata.get(key).and_then(Value::as_u64).unwrap_or(0);
        let parts = number("split.count");
        for part in 2..=parts {
            let ending = |part: u64| format!("-{part:05}-of-{parts:05}.gguf");
            let stem = path.to_str().and_then(|path| path.strip_suffix(&ending(1))).filter(|_| number("split.no") == 0);
            let stem = stem.ok_or_else(|| {
                Error::invalid(format!("the file is one of the {parts} parts of a model"))
                    .help(format!("open the first, whose name must end in {}", ending(1)))
            })?;
            let name = format!("{stem}{}", ending(part));
            let read = || parse::file(&crate::mapped::map(name.as_ref())?);
            tensors.extend(read().map_err(|error| error.in_file(&name))?.1);
        }
        let mut by_name = HashMap::new();
        for (index, tensor) in tensors.iter().enumerate() {
            if by_name.insert(tensor.name.clone(), index).is_some() {
                return Err(Error::invalid(format!("two tensors are named {:?}", tensor.name)));
            }
        }
        Ok(Self { name: path.display().to_string(), metadata, tensors, by_name })
    }

    /// The metadata by its keys, such as `general.architecture`.
    pub fn metadata(&self) -> &BTreeMap<String, Value> {
        &self.metadata
    }

    /// The tensors, in the file's order.
    pub fn tensors(&self) -> &[GgufTensor] {
        &self.tensors
    }

    /// The tensor of this name.
    pub fn tensor(&self, name: &str) -> Result<&GgufTensor> {
        let absent = || Error::invalid(format!("no tensor is named {name:?}")).in_file(&self.name);
        self.by_name.get(name).map(|&index| &self.tensors[index]).ok_or_else(absent)
    }
}

impl GgufTensor {
    /// Its name, such as `blk.0.attn_q.weight`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The sizes of its values, in row-major order. That is the reverse of the order in the file.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// How it is quantized, if it is.
    pub fn block_type(&self) -> Option<BlockType> {
        self.block_type
    }

    /// The type of the array that [`read`](Self::read) gives, which is `U8` for blocks.
    pub fn stored_type(&self) -> ElementType {
        self.element
    }

    /// The sizes of that array. For blocks, the last axis of [`dims`](Self::dims) becomes two: the blocks of a row, and
    /// the bytes of a block.
    pub fn stored_dims(&self) -> Vec<usize> {
        match (self.block_type, self.dims.split_last()) {
            (Some(ty), Some((row, outer))) => [outer, &[row / ty.values(), ty.bytes()]].concat(),
            _ => self.dims.clone(),
        }
    }

    /// Its bytes in the file.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Copies it to a literal, with `&()`, or to a buffer, with its client.
    pub fn read<T: FromRawBytes>(&self, context: &T::Context) -> Result<T> {
        T::from_raw_bytes(context, self.element, &self.stored_dims(), &self.data)
            .map_err(|error| error.about(format_args!("{:?}", self.name)))
    }
}

impl fmt::Debug for GgufFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GgufFile({}, with {} tensors)", self.name, self.tensors.len())
    }
}

impl fmt::Debug for GgufTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ty = self.block_type.map_or_else(|| format!("{:?}", self.element), |ty| format!("{ty:?}"));
        write!(f, "GgufTensor({:?} of {ty}{:?})", self.name, self.dims)
    }
}
