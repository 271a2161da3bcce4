//! A file's header: its metadata, and where each tensor is. A count is believed only as far as the file goes.

use std::collections::BTreeMap;
use std::ops::Range;

use vulkhlo_proto::prost::bytes::Bytes;

use super::{GgufTensor, MAGIC, MAX_TENSORS, MAX_VALUES, Value, types};
use crate::ir::Element;
use crate::limits::{self, MAX_NESTING, MAX_RANK, MAX_TENSOR_BYTES};
use crate::{Error, Result};

/// What the tensors' data starts at a multiple of, unless the metadata says otherwise.
const DEFAULT_ALIGNMENT: u64 = 32;

fn cut_short(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the file is truncated: {what}")).help("download or copy it again")
}

struct Cursor<'a> {
    rest: &'a [u8],
    /// The values of the metadata that have been announced so far.
    values: usize,
}

impl<'a> Cursor<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(|| cut_short("it ends inside its header"))
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N).map(|bytes| std::array::from_fn(|index| bytes[index]))
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    /// A count or an offset. One that the host cannot hold is past every limit.
    fn size(&mut self) -> Result<usize> {
        Ok(u64::from_le_bytes(self.bytes()?).try_into().unwrap_or(usize::MAX))
    }

    fn string(&mut self) -> Result<String> {
        let length = self.size()?;
        Ok(String::from_utf8_lossy(self.take(length)?).into_owned())
    }

    /// The count of the values that follow.
    fn count_of_values(&mut self) -> Result<usize> {
        let count = self.size()?;
        self.values = self.values.saturating_add(count);
        limits::check(self.values, MAX_VALUES, "values of metadata").map(|()| count)
    }

    fn value(&mut self, ty: u32, depth: usize) -> Result<Value> {
        Ok(match ty {
            0 => Value::Integer(u8::from_le_bytes(self.bytes()?).into()),
            1 => Value::Integer(i8::from_le_bytes(self.bytes()?).into()),
            2 => Value::Integer(u16::from_le_bytes(self.bytes()?).into()),
            3 => Value::Integer(i16::from_le_bytes(self.bytes()?).into()),
            4 => Value::Integer(self.u32()?.into()),
            5 => Value::Integer(i32::from_le_bytes(self.bytes()?).into()),
            6 => Value::Float(f32::from_le_bytes(self.bytes()?).into()),
            7 => Value::Bool(self.bytes()? != [0]),
            8 => Value::String(self.string()?),
            9 => {
                limits::check(depth + 1, MAX_NESTING, "nested arrays")?;
                let (ty, count) = (self.u32()?, self.count_of_values()?);
                Value::Array((0..count).map(|_| self.value(ty, depth + 1)).collect::<Result<_>>()?)
            }
            10 => Value::Integer(u64::from_le_bytes(self.bytes()?).into()),
            11 => Value::Integer(i64::from_le_bytes(self.bytes()?).into()),
            12 => Value::Float(f64::from_le_bytes(self.bytes()?)),
            _ => return Err(Error::invalid(format!("the type number {ty} of metadata is unknown"))),
        })
    }

    /// A tensor with no data yet, and where that is from the start of all the data.
    fn tensor(&mut self, name: &str) -> Result<(GgufTensor, Range<usize>)> {
        let rank = self.u32()? as usize;
        // Blocks add an axis.
        limits::check(rank, MAX_RANK - 1, "axes")?;
        let mut dims = (0..rank).map(|_| self.size()).collect::<Result<Vec<_>>>()?;
        dims.reverse();
        let (element, block_type) = types::of_number(self.u32()?)?;
        let row = dims.last().copied().unwrap_or(1);
        if let Some(ty) = block_type.filter(|ty| row % ty.values() != 0) {
            return Err(Error::invalid(format!("a row of {row} values is not a whole number of {ty:?} blocks")));
        }
        let tensor = GgufTensor { name: name.into(), dims, element, block_type, data: Bytes::new() };
        let (stored, width) = (tensor.stored_dims(), Element::from(element).bytes());
        let extent = stored.iter().fold(width, |bytes, &size| bytes.saturating_mul(size.max(1)));
        limits::check(extent, MAX_TENSOR_BYTES, "bytes in a tensor")?;
        let start = self.size()?;
        Ok((tensor, start..start.saturating_add(if stored.contains(&0) { 0 } else { extent })))
    }
}

fn check_version(version: u32) -> Result<()> {
    let what = match version {
        2 | 3 => return Ok(()),
        _ if (1..=3).contains(&version.swap_bytes()) => "the file is big-endian".into(),
        _ => format!("the file is of GGUF version {version}"),
    };
    Err(Error::unsupported(what).help("use a little-endian file of version 2 or 3"))
}

pub(super) fn file(bytes: &Bytes) -> Result<(BTreeMap<String, Value>, Vec<GgufTensor>)> {
    let Some(rest) = bytes.strip_prefix(MAGIC) else {
        return Err(crate::files::unknown_format(bytes, "GGUF", "convert the model with llama.cpp's tools"));
    };
    let mut cursor = Cursor { rest, values: 0 };
    check_version(cursor.u32()?)?;
    let count = cursor.size()?;
    limits::check(count, MAX_TENSORS, "tensors")?;

    let mut metadata = BTreeMap::new();
    for _ in 0..cursor.count_of_values()? {
        let (key, ty) = (cursor.string()?, cursor.u32()?);
        let value = cursor.value(ty, 0).map_err(|error| error.about(format_args!("{key:?}")))?;
        if metadata.insert(key.clone(), value).is_some() {
            return Err(Error::invalid(format!("the metadata has {key:?} twice")));
        }
    }
    let entry = |_| {
        let name = cursor.string()?;
        cursor.tensor(&name).map_err(|error| error.about(format_args!("{name:?}")))
    };
    let entries = (0..count).map(entry).collect::<Result<Vec<_>>>()?;

    let alignment = metadata.get("general.alignment").map_or(Some(DEFAULT_ALIGNMENT), Value::as_u64);
    let Some(alignment) = alignment.and_then(|it| u32::try_from(it).ok()).filter(|it| it.is_power_of_two()) else {
        return Err(Error::invalid("general.alignment is not a power of two"));
    };
    let data_start = (bytes.len() - cursor.rest.len()).next_multiple_of(alignment as usize);
    let mut in_order: Vec<_> = entries.iter().collect();
    in_order.sort_by_key(|(_, range)| (range.start, range.end));
    if let Some(pair) = in_order.windows(2).find(|pair| pair[0].1.end > pair[1].1.start) {
        return Err(Error::invalid(format!("the tensors {:?} and {:?} overlap", pair[0].0.name, pair[1].0.name)));
    }
    let needed = in_order.last().map_or(0, |(_, range)| data_start.saturating_add(range.end));
    if needed > bytes.len() {
        return Err(cut_short(format_args!("it has {} bytes, and its tensors end at {needed}", bytes.len())));
    }
    let with_data = |(tensor, range): (GgufTensor, Range<usize>)| GgufTensor {
        data: bytes.slice(data_start + range.start..data_start + range.end),
        ..tensor
    };
    Ok((metadata, entries.into_iter().map(with_data).collect()))
}
