//! The container that `jax.export` wraps around a module: a FlatBuffers table.

use super::bytecode::MAGIC;
use super::import::Options;
use crate::ir::{Dim, Element, TensorType};
use crate::{Error, Result, limits};

const SERIALIZATION_VERSION: u16 = 13;
const CALLING_CONVENTIONS: std::ops::RangeInclusive<u16> = 9..=10;

/// The platforms whose code we run, best first. JAX lowers for a TPU without calls to native libraries.
const PLATFORMS: [&[u8]; 2] = [b"vulkan", b"tpu"];

/// The fields of the table `Exported`.
mod field {
    pub const VERSION: usize = 0;
    pub const ARGUMENT_TYPES: usize = 3;
    pub const PLATFORMS: usize = 9;
    pub const MODULE: usize = 13;
    pub const CALLING_CONVENTION: usize = 14;
    pub const KEPT_ARGUMENTS: usize = 15;
    pub const UNIQUE_TYPES: usize = 19;
    pub const ARGUMENT_TYPE_INDICES: usize = 22;
}

/// The fields of the table `AbstractValue`.
mod type_field {
    pub const SHAPE: usize = 1;
    pub const DTYPE: usize = 2;
}

/// A place in the file. Each way onward gives `None` if it leaves the file.
#[derive(Clone, Copy)]
struct Place<'a> {
    file: &'a [u8],
    at: usize,
}

impl<'a> Place<'a> {
    fn plus(self, offset: usize) -> Option<Self> {
        Some(Self { at: self.at.checked_add(offset)?, ..self })
    }

    fn bytes<const N: usize>(self) -> Option<[u8; N]> {
        self.file.get(self.at..)?.first_chunk().copied()
    }

    fn u16(self) -> Option<u16> {
        self.bytes().map(u16::from_le_bytes)
    }

    fn u32(self) -> Option<usize> {
        self.bytes().map(|bytes| u32::from_le_bytes(bytes) as usize)
    }

    fn follow(self) -> Option<Self> {
        self.plus(self.u32()?)
    }

    /// A field of the table that this place refers to. One that has its default value is absent.
    fn field(self, index: usize) -> Option<Self> {
        let table = self.follow()?;
        let back = isize::try_from(i32::from_le_bytes(table.bytes()?)).ok()?;
        let offsets = Self { at: table.at.checked_add_signed(back.checked_neg()?)?, ..self };
        let slot = Some(4 + 2 * index).filter(|slot| offsets.u16().is_some_and(|size| *slot < size.into()))?;
        table.plus(offsets.plus(slot)?.u16().filter(|&offset| offset != 0)?.into())
    }

    /// The items, each of `size` bytes, of the vector that this place refers to.
    fn vector(self, size: usize) -> Option<Vec<Self>> {
        let (start, length) = self.extent(size)?;
        Some((start..start + length).step_by(size).map(|at| Self { at, ..self }).collect())
    }

    /// The string or the bytes that this place refers to.
    fn data(self) -> Option<&'a [u8]> {
        self.extent(1).map(|(start, length)| &self.file[start..start + length])
    }

    fn extent(self, item_size: usize) -> Option<(usize, usize)> {
        let vector = self.follow()?;
        let (start, length) = (vector.plus(4)?.at, vector.u32()?.checked_mul(item_size)?);
        (length <= self.file.len().checked_sub(start)?).then_some((start, length))
    }
}

fn module(file: &[u8]) -> Option<&[u8]> {
    Place { file, at: 0 }.field(field::MODULE)?.data().filter(|module| module.starts_with(MAGIC))
}

/// Whether the bytes are a serialized `jax.export.Exported`.
pub fn is_exported(bytes: &[u8]) -> bool {
    module(bytes).is_some()
}

/// The module's bytecode, and how to import it.
pub fn open(file: &[u8]) -> Result<(&[u8], Options<'static>)> {
    let damaged = || {
        Error::invalid("the file from `jax.export` is damaged")
            .help("write `exported.serialize()` again, in binary mode, and check that it is copied whole")
    };
    let (root, module) = (Place { file, at: 0 }, module(file).ok_or_else(damaged)?);
    let number = |index| root.field(index).and_then(Place::u16).unwrap_or(0);
    let (version, convention) = (number(field::VERSION), number(field::CALLING_CONVENTION));
    let unknown = |what: String| Error::unsupported(what).help("export the function with JAX 0.4.30 to 0.12");
    if version > SERIALIZATION_VERSION {
        return Err(unknown(format!("version {version} of `jax.export`'s serialization is not supported")));
    }
    if !CALLING_CONVENTIONS.contains(&convention) {
        return Err(unknown(format!("version {convention} of `jax.export`'s calling convention is not supported")));
    }

    let platforms = root.field(field::PLATFORMS).and_then(|list| list.vector(4)).ok_or_else(damaged)?;
    let position = |name| platforms.iter().position(|platform| platform.data() == Some(name));
    let platform_index = (platforms.len() > 1).then(|| PLATFORMS.into_iter().find_map(position).unwrap_or(0));

    let (types, kept) = argument_types(root).zip(kept_arguments(root)).ok_or_else(damaged)?;
    let dropped = types.into_iter().enumerate().filter(|(position, _)| kept.binary_search(position).is_err());
    let dropped = dropped.map(|(position, ty)| Ok((position, tensor_type(ty, position).ok_or_else(damaged)??)));
    Ok((module, Options { platform_index, dropped: dropped.collect::<Result<_>>()?, ..Options::default() }))
}

fn kept_arguments(root: Place) -> Option<Vec<usize>> {
    let kept = root.field(field::KEPT_ARGUMENTS)?.vector(2)?.into_iter().map(|item| item.u16().map(usize::from));
    kept.collect::<Option<Vec<_>>>().filter(|kept| kept.is_sorted())
}

/// Newer files list each type once, and older ones one for each argument.
fn argument_types(root: Place) -> Option<Vec<Place>> {
    let Some(indices) = root.field(field::ARGUMENT_TYPE_INDICES) else {
        return root.field(field::ARGUMENT_TYPES)?.vector(4);
    };
    let unique = root.field(field::UNIQUE_TYPES)?.vector(4)?;
    indices.vector(4)?.into_iter().map(|index| unique.get(index.u32()?).copied()).collect()
}

/// The type of an argument that the module does not take. Each symbolic size of it may be anything.
fn tensor_type(value: Place, position: usize) -> Option<Result<TensorType>> {
    use Element::*;

    let (_, length) = value.field(type_field::SHAPE)?.extent(4).filter(|(_, bytes)| bytes / 4 <= limits::MAX_RANK)?;
    let mut dims = Vec::with_capacity(length / 4);
    for (axis, size) in value.field(type_field::SHAPE)?.vector(4)?.into_iter().enumerate() {
        let digits = size.data().map(|text| &text[..text.len().min(20)])?;
        let constant = std::str::from_utf8(digits).ok().and_then(|digits| digits.parse::<i64>().ok());
        dims.push(constant.map_or_else(|| Dim::symbol(&format!("unused{position}_dim{axis}")), Dim::from));
    }
    let element = match value.field(type_field::DTYPE).and_then(Place::bytes).map_or(0, |[code]| code) {
        code @ 0..=14 => [Pred, S8, S16, S32, S64, U8, U16, U32, U64, F16, F32, F64, C64, C128, Bf16][code as usize],
        15 => S4,
        16 => U4,
        26 => F4E2M1Fn,
        // 22 is `float0`, which JAX stores as Booleans.
        code @ 17..=25 => [F8E4M3B11Fnuz, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, Pred, F8E4M3, F8E3M4, F8E8M0Fnu]
            [code as usize - 17],
        // A random key is two words for Threefry, and four for the others.
        code @ 27..=29 => {
            dims.push(if code == 27 { 2 } else { 4 }.into());
            U32
        }
        code => return Some(Err(Error::unsupported(format!("argument {position} has the unknown dtype {code}")))),
    };
    Some(Ok(TensorType { element, dims }))
}
