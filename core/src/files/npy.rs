//! NumPy's `.npy` format, versions 1 to 3: a Python dictionary that describes the array, then its bytes.

use std::io::{Read, Write};

use super::read_data;
use crate::ir::{Class, Element, Tensor};
use crate::{Error, Result};

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// The longest header, in bytes. Only structured arrays, which are refused, need a longer one.
const MAX_HEADER_BYTES: u32 = 1 << 16;

/// NumPy starts the data at a multiple of this.
const ALIGNMENT: usize = 64;

/// Reads one array from a source that holds `available` bytes at most.
pub fn read(source: &mut dyn Read, available: u64, expected: Option<Element>) -> Result<Tensor> {
    let Header { descr, fortran_order, shape } = Header::parse(&read_header(source)?)?;
    let element = element_of(&descr, expected)?;
    let mut tensor = read_data(source, available, if element.is_packed() { Element::U8 } else { element }, shape)?;
    if descr.starts_with('>') {
        tensor.data_mut::<u8>().chunks_exact_mut(element.real().bytes()).for_each(<[u8]>::reverse);
    }
    let tensor = if fortran_order { from_column_major(&tensor)? } else { tensor };
    if element.is_packed() { Tensor::from_unpacked(element, tensor.dims().to_vec(), tensor.data()) } else { Ok(tensor) }
}

pub fn write(sink: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    let element = tensor.element();
    let order = if element.bytes() == 1 || kind_of(element) == 'V' { '|' } else { '<' };
    let shape: String = tensor.dims().iter().map(|size| format!("{size},")).collect();
    let descr = format!("{order}{}{}", kind_of(element), element.bytes());
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}), }}");
    let before = MAGIC.len() + 4;
    let length = (before + header.len() + 1).next_multiple_of(ALIGNMENT) - before;
    let stored_length = u16::try_from(length).map_err(|_| Error::exhausted("the array has too many axes"))?;
    sink.write_all(&[MAGIC, &[1, 0], &stored_length.to_le_bytes()].concat())?;
    sink.write_all(format!("{header:<width$}\n", width = length - 1).as_bytes())?;
    Ok(sink.write_all(&tensor.unpacked())?)
}

/// NumPy's letter for a type. Those that it lacks are `V`: opaque bytes.
fn kind_of(element: Element) -> char {
    match element.class() {
        _ if element.is_packed() => 'V',
        Class::Pred => 'b',
        Class::Signed => 'i',
        Class::Unsigned => 'u',
        Class::Complex => 'c',
        Class::Float if matches!(element, Element::F16 | Element::F32 | Element::F64) => 'f',
        Class::Float => 'V',
    }
}

fn element_of(descr: &str, expected: Option<Element>) -> Result<Element> {
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let is_it = |element: &Element| code == format!("{}{}", kind_of(*element), element.bytes());
    let unsupported = |what: &str| Error::unsupported(format!("the array holds {what} (dtype {descr:?})"));
    match code {
        "f1" => Ok(Element::F8E5M2),
        "V1" => expected.filter(is_it).ok_or_else(|| {
            unsupported("single opaque bytes, which could be any 8-bit float or narrower type")
                .help("give it to a parameter of such a type, or save it as .safetensors")
        }),
        _ if code.starts_with('O') => Err(unsupported("pickled Python objects")
            .help("save plain numeric arrays: `numpy.savez(file, *arrays)` or `numpy.savez(file, **by_name)`")),
        _ => Element::ALL.iter().copied().find(is_it).ok_or_else(|| {
            let what = if code.starts_with(['U', 'S']) { "text" } else { "a type that XLA does not have" };
            unsupported(what).help("convert it with `astype` before saving it")
        }),
    }
}

fn read_header(source: &mut dyn Read) -> Result<String> {
    let mut take = |count: usize| {
        let mut bytes = Vec::new();
        (&mut *source).take(count as u64).read_to_end(&mut bytes)?;
        if bytes.len() == count { Ok(bytes) } else { Err(Error::invalid("the file ends inside the array's header")) }
    };
    let length_bytes = match take(MAGIC.len() + 2)?.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([2 | 3, _]) => 4,
        Some([major, minor]) => {
            return Err(Error::unsupported(format!("version {major}.{minor} of the .npy format is not supported")));
        }
        _ => return Err(Error::invalid("this is not an array in NumPy's .npy format")),
    };
    let length = take(length_bytes)?.iter().rev().fold(0, |length, &byte| length << 8 | u32::from(byte));
    if length > MAX_HEADER_BYTES {
        return Err(Error::exhausted(format!("the header takes {length} bytes, and the limit is {MAX_HEADER_BYTES}")));
    }
    Ok(String::from_utf8_lossy(&take(length as usize)?).into_owned())
}

struct Header {
    descr: String,
    fortran_order: bool,
    shape: Vec<usize>,
}

impl Header {
    fn parse(text: &str) -> Result<Self> {
        let malformed = |key: &str| Error::invalid(format!("the array's header has no readable `{key}`"));
        let value = |key: &str| {
            let after_key = ['\'', '"'].iter().find_map(|quote| text.split_once(&format!("{quote}{key}{quote}")));
            let value = after_key.and_then(|(_, rest)| rest.trim_start().strip_prefix(':'));
            value.map(str::trim_start).ok_or_else(|| malformed(key))
        };

        if value("descr")?.starts_with('[') {
            return Err(Error::unsupported("the array is structured").help("save each field as an array of its own"));
        }
        let descr = value("descr")?.strip_prefix(['\'', '"']).and_then(|rest| rest.split_once(['\'', '"']));
        let fortran_order = match value("fortran_order")? {
            text if text.starts_with("True") => true,
            text if text.starts_with("False") => false,
            _ => return Err(malformed("fortran_order")),
        };
        let sizes = value("shape")?.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        let sizes = sizes.ok_or_else(|| malformed("shape"))?.0.trim().split_terminator(',');
        // Python 2 wrote long integers with an `L`.
        let shape: Result<_, _> = sizes.map(|size| size.trim().trim_end_matches('L').parse()).collect();
        Ok(Self {
            descr: descr.ok_or_else(|| malformed("descr"))?.0.to_owned(),
            fortran_order,
            shape: shape.map_err(|_| malformed("shape"))?,
        })
    }
}

/// Reorders data whose first axis varies fastest.
fn from_column_major(stored: &Tensor) -> Result<Tensor> {
    let (dims, width) = (stored.dims(), stored.element().bytes());
    let strides: Vec<usize> = (0..dims.len()).map(|axis| width * dims[..axis].iter().product::<usize>()).collect();
    let mut tensor = Tensor::zeros(stored.element(), dims.to_vec())?;
    let (source, mut index, mut at) = (stored.data::<u8>(), vec![0; dims.len()], 0);
    for element in tensor.data_mut::<u8>().chunks_exact_mut(width) {
        element.copy_from_slice(&source[at..at + width]);
        for axis in (0..dims.len()).rev() {
            index[axis] += 1;
            at += strides[axis];
            if index[axis] < dims[axis] {
                break;
            }
            index[axis] = 0;
            at -= strides[axis] * dims[axis];
        }
    }
    Ok(tensor)
}
