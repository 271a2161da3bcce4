//! The safetensors format: a JSON header and the tensors' bytes, in one file or in shards that an index lists.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};

use safetensors::tensor::{Dtype, Metadata, TensorInfo};

use super::{MAX_HEADER_BYTES, Source, read_data};
use crate::ir::{Element, Tensor};
use crate::{Error, Result};

const DTYPES: &[(Element, Dtype)] = &[
    (Element::Pred, Dtype::BOOL),
    (Element::S8, Dtype::I8),
    (Element::S16, Dtype::I16),
    (Element::S32, Dtype::I32),
    (Element::S64, Dtype::I64),
    (Element::U8, Dtype::U8),
    (Element::U16, Dtype::U16),
    (Element::U32, Dtype::U32),
    (Element::U64, Dtype::U64),
    (Element::F16, Dtype::F16),
    (Element::Bf16, Dtype::BF16),
    (Element::F32, Dtype::F32),
    (Element::F64, Dtype::F64),
    (Element::C64, Dtype::C64),
    (Element::F8E5M2, Dtype::F8_E5M2),
    (Element::F8E4M3Fn, Dtype::F8_E4M3),
    (Element::F8E4M3Fnuz, Dtype::F8_E4M3FNUZ),
    (Element::F8E5M2Fnuz, Dtype::F8_E5M2FNUZ),
    (Element::F8E8M0Fnu, Dtype::F8_E8M0),
];

/// The header's length comes first, in this many bytes.
const LENGTH_BYTES: usize = 8;

pub fn dtype(element: Element) -> Result<Dtype> {
    let found = DTYPES.iter().find(|(ours, _)| *ours == element).map(|&(_, dtype)| dtype);
    found.ok_or_else(|| Error::unsupported(format!("safetensors has no type for {element}")).help("use an .npz file"))
}

/// Whether a file that starts so is a checkpoint: a length that fits 32 bits, and then a JSON object.
pub fn is_checkpoint(start: &[u8]) -> bool {
    matches!(start, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

/// Whether a file that starts so is JSON, in any encoding.
pub fn is_index(start: &[u8]) -> bool {
    start.iter().find(|byte| byte.is_ascii_graphic()) == Some(&b'{')
}

/// The index in a folder or, without one, its only checkpoint.
pub fn find_in_folder(folder: &Path) -> Result<PathBuf> {
    let paths: Vec<_> = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    let ending = |end: &str| paths.iter().filter(|path| path.to_string_lossy().ends_with(end)).collect::<Vec<_>>();
    match (&ending(".safetensors.index.json")[..], &ending(".safetensors")[..]) {
        ([only], _) | ([], [only]) => Ok(only.to_path_buf()),
        _ => Err(Error::invalid("this is a folder, and it does not hold exactly one safetensors checkpoint")
            .help("name the file to read")),
    }
}

/// The files of a checkpoint, and where each tensor is in them.
#[derive(Default)]
pub struct Shards {
    files: Vec<Shard>,
    /// Each tensor's key, file and description.
    tensors: Vec<(String, usize, TensorInfo)>,
}

struct Shard {
    source: Box<dyn Source>,
    data_start: u64,
}

impl Shards {
    pub fn single(source: Box<dyn Source>, length: u64) -> Result<Self> {
        let mut shards = Self::default();
        shards.add(source, length, None)?;
        Ok(shards)
    }

    pub fn from_index(source: Box<dyn Source>, folder: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        source.take(MAX_HEADER_BYTES).read_to_end(&mut bytes)?;
        let index: serde_json::Value = serde_json::from_str(&crate::read::decode_text(&bytes)?)
            .map_err(|error| Error::invalid(format!("the index of shards is not valid JSON: {error}")))?;
        let no_map = || {
            Error::invalid("this JSON file has no `weight_map` from tensors to the files that hold them")
                .help("give model.safetensors.index.json, or a .safetensors file")
        };
        let mut keys_by_file = BTreeMap::<&str, BTreeSet<&str>>::new();
        for (key, file) in index["weight_map"].as_object().ok_or_else(no_map)? {
            keys_by_file.entry(file.as_str().ok_or_else(no_map)?).or_default().insert(key);
        }

        let mut shards = Self::default();
        for (name, keys) in keys_by_file {
            if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
                return Err(Error::invalid(format!("the shard {name:?} is outside the index's folder")));
            }
            let mut add = || {
                let file = File::open(folder.join(name))?;
                let length = file.metadata()?.len();
                shards.add(Box::new(BufReader::new(file)), length, Some(&keys))
            };
            add().map_err(|error| error.about(format_args!("the shard {name:?}")))?;
        }
        Ok(shards)
    }

    /// Adds one file's tensors: those in `keys`, or all.
    fn add(&mut self, mut source: Box<dyn Source>, length: u64, keys: Option<&BTreeSet<&str>>) -> Result<()> {
        let cut_short = || Error::invalid("the file is shorter than its header says").help("download or save it again");
        let mut header_length = [0; LENGTH_BYTES];
        source.read_exact(&mut header_length).map_err(|_| cut_short())?;
        let header_length = u64::from_le_bytes(header_length);
        if header_length > MAX_HEADER_BYTES {
            let what = format!("the header takes {header_length} bytes, and the limit is {MAX_HEADER_BYTES}");
            return Err(Error::exhausted(what));
        }
        let data_start = LENGTH_BYTES as u64 + header_length;
        let data_length = length.checked_sub(data_start).ok_or_else(cut_short)?;
        let header: Metadata = serde_json::from_reader(source.by_ref().take(header_length))
            .map_err(|error| Error::invalid(format!("the safetensors header is malformed: {error}")))?;
        if header.data_len() as u64 > data_length {
            return Err(cut_short());
        }
        let keys = keys.map_or_else(|| header.offset_keys(), |keys| keys.iter().map(|&key| key.into()).collect());
        for key in keys {
            let absent = || Error::invalid(format!("the index lists {key:?}, but the file does not hold it"));
            let info = header.info(&key).ok_or_else(absent)?.clone();
            self.tensors.push((key, self.files.len(), info));
        }
        self.files.push(Shard { source, data_start });
        Ok(())
    }

    pub fn keys(&self) -> Vec<String> {
        self.tensors.iter().map(|(key, ..)| key.clone()).collect()
    }

    pub fn read(&mut self, index: usize) -> Result<Tensor> {
        let (_, file, TensorInfo { dtype, shape, data_offsets: (start, end) }) = &self.tensors[index];
        let Some(&(element, _)) = DTYPES.iter().find(|(_, theirs)| theirs == dtype) else {
            return Err(Error::unsupported(format!(
                "the type {dtype} is narrower than a byte, which is not supported"
            )));
        };
        let Shard { source, data_start } = &mut self.files[*file];
        source.seek(SeekFrom::Start(*data_start + *start as u64))?;
        read_data(source, (end - start) as u64, element, shape.clone())
    }
}

pub fn write(sink: &mut dyn Write, tensors: &[(&str, &Tensor)]) -> Result<()> {
    // Wide types go first, which leaves every tensor aligned with no gaps.
    let mut tensors = tensors.to_vec();
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.element().bytes()));
    let (mut infos, mut keys, mut end) = (Vec::new(), BTreeSet::from(["__metadata__"]), 0);
    for (key, tensor) in &tensors {
        if !keys.insert(key) {
            return Err(Error::invalid(format!("the name {key:?} is taken")));
        }
        let data_offsets = (end, end + tensor.data::<u8>().len());
        end = data_offsets.1;
        let info = TensorInfo { dtype: dtype(tensor.element())?, shape: tensor.dims().to_vec(), data_offsets };
        infos.push((key.to_string(), info));
    }
    let header = Metadata::new(None, infos).map_err(|error| Error::internal(error.to_string()))?;
    let mut header = serde_json::to_vec(&header).map_err(|error| Error::internal(error.to_string()))?;
    header.resize(header.len().next_multiple_of(LENGTH_BYTES), b' ');
    sink.write_all(&(header.len() as u64).to_le_bytes())?;
    sink.write_all(&header)?;
    tensors.iter().try_for_each(|(_, tensor)| Ok(sink.write_all(tensor.data())?))
}
