//! Element types, and the data of tensors.

use vulkhlo_core::ir::{Element, TensorType};
use vulkhlo_core::{Error, Result};
use vulkhlo_proto::onnx::TensorProto;
use vulkhlo_proto::prost::bytes::Bytes;

use super::files::ExternalFiles;
use crate::graph::Weight;

const EXTERNAL: i32 = 1;

/// The type that has this number in `TensorProto.DataType`.
pub fn element(code: i64) -> Result<Element> {
    use Element::*;
    let lacking = |name: &str| Err(Error::unsupported(format!("the element type {name} is not supported")));
    Ok(match code {
        1 => F32,
        2 => U8,
        3 => S8,
        4 => U16,
        5 => S16,
        6 => S32,
        7 => S64,
        9 => Pred,
        10 => F16,
        11 => F64,
        12 => U32,
        13 => U64,
        14 => C64,
        15 => C128,
        16 => Bf16,
        17 => F8E4M3Fn,
        18 => F8E4M3Fnuz,
        19 => F8E5M2,
        20 => F8E5M2Fnuz,
        21 => U4,
        22 => S4,
        23 => F4E2M1Fn,
        24 => F8E8M0Fnu,
        25 => U2,
        26 => S2,
        8 => return lacking("string"),
        27 | 28 => return lacking("of 6-bit floats"),
        _ => return lacking(&format!("number {code}")),
    })
}

pub fn weight(proto: TensorProto, files: &mut ExternalFiles) -> Result<Weight> {
    let ty = TensorType::new(element(proto.data_type().into())?, proto.dims.iter().copied());
    ty.check_limits()?;
    let dims = ty.constant_dims().ok_or_else(|| Error::invalid(format!("{ty} has a negative size")))?;
    let size = ty.element.bytes_of(&dims).unwrap_or(usize::MAX);
    let mut bytes = match proto.raw_data {
        _ if proto.data_location() == EXTERNAL => external(&proto, size, files)?,
        Some(raw) if !raw.is_empty() => raw,
        _ => listed(&proto, ty.element),
    };
    ensure!(bytes.len() == size, "{ty} takes {size} bytes, but it has {}", bytes.len());
    if ty.element == Element::Pred {
        bytes = bytes.iter().map(|&byte| u8::from(byte != 0)).collect();
    }
    Ok(Weight { element: ty.element, dims, bytes })
}

/// Data that is given number by number. A narrow element, or a byte of packed ones, is in the low bytes of a wider one.
fn listed(proto: &TensorProto, element: Element) -> Bytes {
    let (words, stride): (&[u8], usize) = match element {
        Element::F32 | Element::C64 => (bytemuck::cast_slice(&proto.float_data), 4),
        Element::F64 | Element::C128 => (bytemuck::cast_slice(&proto.double_data), 8),
        Element::S64 => (bytemuck::cast_slice(&proto.int64_data), 8),
        Element::U32 | Element::U64 => (bytemuck::cast_slice(&proto.uint64_data), 8),
        _ => (bytemuck::cast_slice(&proto.int32_data), 4),
    };
    words.chunks(stride).flat_map(|word| &word[..element.real().bytes()]).copied().collect()
}

fn external(proto: &TensorProto, size: usize, files: &mut ExternalFiles) -> Result<Bytes> {
    let entry = |key: &str| {
        proto.external_data.iter().find(|entry| entry.key() == key).map(|entry| String::from_utf8_lossy(entry.value()))
    };
    let number = |key: &str, default: usize| match entry(key) {
        Some(text) => text.trim().parse().map_err(|_| Error::invalid(format!("its {key} {text:?} is not a number"))),
        None => Ok(default),
    };
    let location = entry("location").ok_or_else(|| Error::invalid("its data is external, but it names no file"))?;
    let (file, offset, length) = (files.get(&location)?, number("offset", 0)?, number("length", size)?);
    match offset.checked_add(length).filter(|&end| end <= file.len()) {
        Some(end) => Ok(file.slice(offset..end)),
        None if file.starts_with(b"version https://git-lfs") => {
            Err(Error::invalid(format!("the weights file {location:?} is a Git LFS pointer"))
                .help("fetch the file with `git lfs pull`"))
        }
        None => {
            let what = format!("it takes {length} bytes from byte {offset} on, but {location:?} has {}", file.len());
            Err(Error::invalid(what).help("the file is cut short, or another model's: download it again"))
        }
    }
}
