//! The safetensors format: a JSON header and the tensors' bytes, in one file or in shards that an index lists.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use miniserde::json::{self, Number, Object, Value};

use super::{MAX_HEADER_BYTES, Source, read_data};
use crate::ir::{Element, Tensor};
use crate::{Error, Result};

const DTYPES: &[(Element, &str)] = &[
    (Element::Pred, "BOOL"),
    (Element::S8, "I8"),
    (Element::S16, "I16"),
    (Element::S32, "I32"),
    (Element::S64, "I64"),
    (Element::U8, "U8"),
    (Element::U16, "U16"),
    (Element::U32, "U32"),
    (Element::U64, "U64"),
    (Element::F16, "F16"),
    (Element::Bf16, "BF16"),
    (Element::F32, "F32"),
    (Element::F64, "F64"),
    (Element::C64, "C64"),
    (Element::F8E5M2, "F8_E5M2"),
    (Element::F8E4M3Fn, "F8_E4M3"),
    (Element::F8E4M3Fnuz, "F8_E4M3FNUZ"),
    (Element::F8E5M2Fnuz, "F8_E5M2FNUZ"),
    (Element::F8E8M0Fnu, "F8_E8M0"),
    (Element::F4E2M1Fn, "F4"),
];

/// The header's length comes first, in this many bytes.
const LENGTH_BYTES: usize = 8;

/// The one key of a header that is not a tensor's.
const METADATA: &str = "__metadata__";

pub fn dtype(element: Element) -> Result<&'static str> {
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
    tensors: Vec<(String, usize, Entry)>,
}

/// What a header says of one tensor.
struct Entry {
    dtype: String,
    dims: Vec<usize>,
    /// Where its bytes are, from the end of the header.
    bytes: Range<usize>,
}

impl Entry {
    fn parse(value: &Value) -> Option<Self> {
        let Value::Object(fields) = value else { return None };
        let number =
            |value: &Value| if let Value::Number(Number::U64(n)) = value { (*n).try_into().ok() } else { None };
        let numbers = |name: &str| -> Option<Vec<usize>> {
            if let Value::Array(values) = fields.get(name)? { values.iter().map(number).collect() } else { None }
        };
        let Value::String(dtype) = fields.get("dtype")? else { return None };
        let [start, end] = numbers("data_offsets")?.try_into().ok()?;
        (start <= end).then_some(Self { dtype: dtype.clone(), dims: numbers("shape")?, bytes: start..end })
    }
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the safetensors header is malformed: {cause}"))
}

/// A header's entries, in the order of their data, which may not overlap.
fn parse_header(bytes: &[u8]) -> Result<Vec<(String, Entry)>> {
    let header = std::str::from_utf8(bytes).ok().and_then(|text| json::from_str(text).ok());
    let Some(Value::Object(header)) = header else { return Err(malformed("it is not a JSON object")) };
    let mut entries = Vec::new();
    for (key, value) in header.iter().filter(|(key, _)| *key != METADATA) {
        let incomplete = || malformed(format_args!("{key:?} has no readable dtype, shape and data_offsets"));
        entries.push((key.clone(), Entry::parse(value).ok_or_else(incomplete)?));
    }
    entries.sort_by_key(|(_, entry)| (entry.bytes.start, entry.bytes.end));
    match entries.windows(2).find(|pair| pair[0].1.bytes.end > pair[1].1.bytes.start) {
        Some(pair) => Err(malformed(format_args!("{:?} and {:?} overlap", pair[0].0, pair[1].0))),
        None => Ok(entries),
    }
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
        let index: Value = json::from_str(&crate::read::decode_text(&bytes))
            .map_err(|_| Error::invalid("the index of shards is not valid JSON"))?;
        let no_map = || {
            Error::invalid("this JSON file has no `weight_map` from tensors to the files that hold them")
                .help("give model.safetensors.index.json, or a .safetensors file")
        };
        let mut keys_by_file = BTreeMap::<&str, BTreeSet<&str>>::new();
        let Value::Object(index) = &index else { return Err(no_map()) };
        let Some(Value::Object(weight_map)) = index.get("weight_map") else { return Err(no_map()) };
        for (key, file) in weight_map {
            let Value::String(file) = file else { return Err(no_map()) };
            keys_by_file.entry(file).or_default().insert(key);
        }

        let mut shards = Self::default();
        for (name, keys) in keys_by_file {
            if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
                return Err(Error::invalid(format!("the shard {name:?} is outside the index's folder")));
            }
            let add = || {
                let file = File::open(folder.join(name))?;
                let length = file.metadata()?.len();
                shards.add(Box::new(BufReader::new(file)), length, Some(keys))
            };
            add().map_err(|error| error.about(format_args!("the shard {name:?}")))?;
        }
        Ok(shards)
    }

    /// Adds one file's tensors: those in `keys`, or all.
    fn add(&mut self, mut source: Box<dyn Source>, length: u64, mut keys: Option<BTreeSet<&str>>) -> Result<()> {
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
        let mut header = vec![0; header_length as usize];
        source.read_exact(&mut header)?;
        for (key, entry) in parse_header(&header)? {
            if entry.bytes.end as u64 > data_length {
                return Err(cut_short());
            }
            if keys.as_mut().is_none_or(|keys| keys.remove(&*key)) {
                self.tensors.push((key, self.files.len(), entry));
            }
        }
        if let Some(key) = keys.iter().flatten().next() {
            return Err(Error::invalid(format!("the index lists {key:?}, but the file does not hold it")));
        }
        self.files.push(Shard { source, data_start });
        Ok(())
    }

    pub fn keys(&self) -> Vec<String> {
        self.tensors.iter().map(|(key, ..)| key.clone()).collect()
    }

    pub fn read(&mut self, index: usize) -> Result<Tensor> {
        let bytes = self.tensors[index].2.bytes.len() as u64;
        let (element, dims, source) = self.seek(index)?;
        read_data(source, bytes, element, dims.to_vec())
    }

    /// A tensor's type and sizes, and a source that is at its bytes.
    pub fn seek(&mut self, index: usize) -> Result<(Element, &[usize], &mut dyn Read)> {
        let (_, file, Entry { dtype, dims, bytes }) = &self.tensors[index];
        let Some(&(element, _)) = DTYPES.iter().find(|(_, name)| name == dtype) else {
            return Err(Error::unsupported(format!("the type {dtype:?} is not supported")));
        };
        if element.bytes_of(dims) != Some(bytes.len()) {
            return Err(malformed(format_args!("its {} bytes do not fit its type and shape", bytes.len())));
        }
        let Shard { source, data_start } = &mut self.files[*file];
        source.seek(SeekFrom::Start(*data_start + bytes.start as u64))?;
        Ok((element, dims, source))
    }
}

pub fn write(sink: &mut dyn Write, tensors: &[(&str, &Tensor)]) -> Result<()> {
    // Wide types go first, which leaves every tensor aligned with no gaps.
    let mut tensors = tensors.to_vec();
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.element().bytes()));
    let numbers =
        |numbers: &[usize]| Value::Array(numbers.iter().map(|&n| Value::Number(Number::U64(n as u64))).collect());
    let (mut header, mut start) = (Object::new(), 0);
    for &(key, tensor) in &tensors {
        if tensor.element().is_packed() && tensor.count() % 2 == 1 {
            let what = format!("safetensors cannot hold {key:?}, {}, which ends inside a byte", tensor.ty());
            return Err(Error::unsupported(what).help("use an .npz file"));
        }
        let end = start + tensor.data::<u8>().len();
        let fields = [
            ("dtype".to_owned(), Value::String(dtype(tensor.element())?.into())),
            ("shape".to_owned(), numbers(tensor.dims())),
            ("data_offsets".to_owned(), numbers(&[start, end])),
        ];
        if key == METADATA || header.insert(key.into(), Value::Object(fields.into_iter().collect())).is_some() {
            return Err(Error::invalid(format!("the name {key:?} is taken")));
        }
        start = end;
    }
    let mut header = json::to_string(&Value::Object(header)).into_bytes();
    header.resize(header.len().next_multiple_of(LENGTH_BYTES), b' ');
    sink.write_all(&(header.len() as u64).to_le_bytes())?;
    sink.write_all(&header)?;
    tensors.iter().try_for_each(|(_, tensor)| Ok(sink.write_all(tensor.data())?))
}
