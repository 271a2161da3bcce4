//! Single elements: their bits, their values, and their place in a tensor.

use num_complex::Complex64;

use crate::Result;
use crate::ir::{Class, Element, Tensor};

/// The bits of one element of any type, extended with zeros.
pub(crate) type Bits = u128;

/// The value of an element, in a type that holds its whole family exactly. `pred` is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i128),
    Real(f64),
    Complex(Complex64),
}

impl Number {
    pub fn decode(element: Element, bits: Bits) -> Self {
        match element.class() {
            Class::Pred => Self::Int((bits != 0).into()),
            Class::Unsigned => Self::Int(bits as i128),
            Class::Signed => Self::Int(sign_extend(bits, element.bits())),
            Class::Float => Self::Real(decode_real(element, bits)),
            Class::Complex => {
                let part = element.real();
                Self::Complex(Complex64::new(decode_real(part, bits), decode_real(part, bits >> part.bits())))
            }
        }
    }

    /// Converts as XLA does: integers wrap, floats round, a float that becomes an integer saturates, and a complex
    /// number that becomes anything else, `pred` too, loses its imaginary part.
    pub fn encode(self, element: Element) -> Bits {
        match (self, element.class()) {
            (Self::Int(value), Class::Pred) => (value != 0).into(),
            (_, Class::Pred) => (self.real() != 0.0).into(),
            (Self::Int(value), Class::Signed | Class::Unsigned) => value as Bits & mask(element.bits()),
            (_, Class::Unsigned) => (self.real() as Bits).min(mask(element.bits())),
            (_, Class::Signed) => {
                let largest = mask(element.bits() - 1) as i128;
                Self::Int((self.real() as i128).clamp(-largest - 1, largest)).encode(element)
            }
            (Self::Int(value), _) if element.real() != Element::F64 => encode_real(element.real(), round_to_odd(value)),
            (_, Class::Float) => encode_real(element, self.real()),
            (_, Class::Complex) => {
                let (part, value) = (element.real(), self.complex());
                encode_real(part, value.re) | encode_real(part, value.im) << part.bits()
            }
        }
    }

    pub fn int(self) -> i128 {
        if let Self::Int(value) = self { value } else { self.real() as i128 }
    }

    pub fn real(self) -> f64 {
        self.complex().re
    }

    pub fn complex(self) -> Complex64 {
        match self {
            Self::Int(value) => (value as f64).into(),
            Self::Real(value) => value.into(),
            Self::Complex(value) => value,
        }
    }
}

/// The low `bits` bits set.
pub(crate) fn mask(bits: u32) -> Bits {
    (1 << bits) - 1
}

pub(super) fn sign_extend(value: Bits, bits: u32) -> i128 {
    ((value << (128 - bits)) as i128) >> (128 - bits)
}

/// An `f64` that rounds to any narrower float as `value` itself would.
fn round_to_odd(value: i128) -> f64 {
    let magnitude = value.unsigned_abs();
    let dropped = mask((128 - magnitude.leading_zeros()).saturating_sub(f64::MANTISSA_DIGITS));
    let sticky = if magnitude & dropped == 0 { 0 } else { dropped + 1 };
    (magnitude & !dropped | sticky) as f64 * value.signum() as f64
}

fn decode_real(element: Element, bits: Bits) -> f64 {
    match element {
        Element::F64 => f64::from_bits(bits as u64),
        Element::F32 => f32::from_bits(bits as u32).into(),
        _ => element.format().map_or(f64::NAN, |format| format.decode(bits as u64)),
    }
}

fn encode_real(element: Element, value: f64) -> Bits {
    match element {
        Element::F64 => value.to_bits().into(),
        Element::F32 => (value as f32).to_bits().into(),
        _ => element.format().map_or(0, |format| format.encode(value).into()),
    }
}

pub(crate) fn load(tensor: &Tensor, index: usize) -> Bits {
    match tensor.element().bytes() {
        1 if tensor.element().is_packed() => tensor.code(index).into(),
        1 => tensor.data::<u8>()[index].into(),
        2 => tensor.data::<u16>()[index].into(),
        4 => tensor.data::<u32>()[index].into(),
        8 => tensor.data::<u64>()[index].into(),
        _ => bytemuck::cast(tensor.data::<[u64; 2]>()[index]),
    }
}

pub(crate) fn number(tensor: &Tensor, index: usize) -> Number {
    Number::decode(tensor.element(), load(tensor, index))
}

pub(super) fn numbers(tensor: &Tensor) -> impl Iterator<Item = Number> {
    (0..tensor.count()).map(|index| number(tensor, index))
}

/// Writes elements at the given places.
pub(super) fn store(tensor: &mut Tensor, elements: impl IntoIterator<Item = (usize, Bits)>) {
    fn narrow<const WIDTH: usize>(bytes: &mut [u8], elements: impl Iterator<Item = (usize, Bits)>) {
        for (index, bits) in elements {
            bytes[index * WIDTH..][..WIDTH].copy_from_slice(&bits.to_le_bytes()[..WIDTH]);
        }
    }
    fn packed(bytes: &mut [u8], width: u32, elements: impl Iterator<Item = (usize, Bits)>) {
        for (index, bits) in elements {
            let (place, own) = (index * width as usize, mask(width) as u8);
            bytes[place / 8] = bytes[place / 8] & !(own << (place % 8)) | (bits as u8 & own) << (place % 8);
        }
    }
    let (element, elements) = (tensor.element(), elements.into_iter());
    match element.bytes() {
        1 if element.is_packed() => packed(tensor.data_mut(), element.bits(), elements),
        1 => narrow::<1>(tensor.data_mut(), elements),
        2 => narrow::<2>(tensor.data_mut(), elements),
        4 => narrow::<4>(tensor.data_mut(), elements),
        8 => narrow::<8>(tensor.data_mut(), elements),
        _ => narrow::<16>(tensor.data_mut(), elements),
    }
}

/// A tensor of the first of `elements`, in row-major order.
pub(crate) fn from_bits(element: Element, dims: &[usize], elements: impl IntoIterator<Item = Bits>) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(element, dims.to_vec())?;
    let places = 0..tensor.count();
    store(&mut tensor, places.zip(elements));
    Ok(tensor)
}

pub(crate) fn from_numbers(
    element: Element,
    dims: &[usize],
    values: impl IntoIterator<Item = Number>,
) -> Result<Tensor> {
    from_bits(element, dims, values.into_iter().map(|value| value.encode(element)))
}

/// The tensor with its elements converted as by the op `convert`.
pub fn convert(tensor: &Tensor, element: Element) -> Result<Tensor> {
    if tensor.element() == element { Ok(tensor.clone()) } else { from_numbers(element, tensor.dims(), numbers(tensor)) }
}
