//! How VHLO, the builtin dialect and Shardy encode their attributes and types: a code, then the fields.

use super::cursor::{Cursor, damaged};
use super::tables::{Dialect, Tables};
use crate::Result;
use crate::ir::Class;
use crate::stablehlo::names;
use crate::stablehlo::quantized::Fields;
use crate::stablehlo::tree::{Attr, Dense, Ty};

/// The codes of builtin attributes.
pub mod builtin {
    pub const ARRAY: u64 = 0;
    pub const DICTIONARY: u64 = 1;
    pub const STRING: u64 = 2;
    pub const SYMBOL: u64 = 4;
    pub const UNIT: u64 = 7;
    pub const INTEGER: u64 = 8;
    pub const FLOAT: u64 = 9;
    pub const CALL_SITE: u64 = 10;
    pub const FILE_LINE_COLUMN: u64 = 11;
    pub const FUSED: u64 = 12;
    pub const FUSED_WITH_METADATA: u64 = 13;
    pub const NAMED: u64 = 14;
    pub const DENSE: u64 = 18;
    pub const FILE_RANGE: u64 = 22;
}

/// The codes of VHLO's attributes.
mod vhlo {
    pub const ARRAY: u64 = 1;
    pub const BOOLEAN: u64 = 2;
    pub const DIRECTION: u64 = 3;
    pub const COMPARE_TYPE: u64 = 4;
    pub const API_VERSION: u64 = 5;
    pub const DICTIONARY: u64 = 6;
    pub const FFT_TYPE: u64 = 7;
    pub const FLOAT: u64 = 8;
    pub const INTEGER: u64 = 9;
    pub const RNG_ALGORITHM: u64 = 12;
    pub const DISTRIBUTION: u64 = 13;
    pub const STRING: u64 = 14;
    pub const TENSOR: u64 = 15;
    pub const TRANSPOSE: u64 = 16;
    pub const TYPE: u64 = 17;
    pub const RESULT_ACCURACY: u64 = 20;
    pub const SUB_AXIS: u64 = 21;
    pub const AXIS: u64 = 22;
    pub const MESH_GROUPS: u64 = 23;
    pub const MESH_AXIS: u64 = 24;
    pub const MESH: u64 = 25;
}

/// The codes of Shardy's attributes.
mod shardy {
    pub const MANUAL_AXES: u64 = 0;
    pub const MESH_AXIS: u64 = 1;
    pub const MESH: u64 = 2;
    pub const SUB_AXIS: u64 = 3;
    pub const AXIS: u64 = 4;
    pub const DIMENSION: u64 = 5;
    pub const SHARDING: u64 = 6;
    pub const PER_VALUE: u64 = 7;
    pub const UNREDUCED_SHARDING: u64 = 15;
    pub const UNREDUCED_PER_VALUE: u64 = 16;
    pub const UNREDUCED_SHARDING_WITH_OP: u64 = 17;
}

/// The name of each VHLO type that has no fields, or none that matter, by code. `-` has some.
const VHLO_TYPE_NAMES: &str = "i1 - bf16 f16 f32 f64 f8E4M3FN f8E5M2 function index i4 i8 i16 i32 i64 ui4 ui8 ui16 \
    ui32 ui64 - - - - - tensor<*x...> !shape.witness f8E4M3FNUZ f8E5M2FNUZ f8E4M3B11FNUZ - \
    i2 ui2 none tf32 f8E4M3 f8E3M4 f4E2M1FN f6E2M3FN f6E3M2FN f8E8M0FNU memref";

/// The same for builtin types.
const BUILTIN_TYPE_NAMES: &str = "- index function bf16 f16 f32 f64 f80 f128 - memref memref none - - - memref memref \
    tensor<*x...> vector vector tf32 f8E5M2 f8E4M3 f8E4M3FN f8E5M2FNUZ f8E4M3FNUZ f8E4M3B11FNUZ f8E3M4 f4E2M1FN \
    f6E2M3FN f6E3M2FN f8E8M0FNU";

fn member<T>(entry: &mut Cursor, members: &[(&str, T)], first: usize) -> Result<Attr> {
    let number = entry.index()?;
    Ok(match number.checked_sub(first).and_then(|index| members.get(index)) {
        Some((name, _)) => Attr::Str((*name).into()),
        None => Attr::opaque(format!("the enum member {number}")),
    })
}

fn integer(entry: &mut Cursor) -> Result<Attr> {
    entry.signed().map(Attr::Int)
}

impl Tables<'_> {
    pub(super) fn decode_attribute(&mut self, dialect: Dialect, entry: &mut Cursor) -> Result<Attr> {
        use Dialect::{Builtin, Shardy, Vhlo};

        if !matches!(dialect, Builtin | Shardy | Vhlo) {
            return Ok(Attr::opaque("an attribute of another dialect"));
        }
        Ok(match (dialect, entry.varint()?) {
            (Builtin, builtin::ARRAY)
            | (Vhlo, vhlo::ARRAY)
            | (Shardy, shardy::MANUAL_AXES | shardy::DIMENSION | shardy::PER_VALUE | shardy::UNREDUCED_PER_VALUE) => {
                self.next_attributes(entry)?
            }
            (Builtin, builtin::DICTIONARY) | (Vhlo, vhlo::DICTIONARY) => self.dictionary(entry)?,
            (Builtin, builtin::STRING) | (Vhlo, vhlo::STRING) => Attr::Str(self.string(entry)?),
            (Builtin, builtin::SYMBOL) => self.next_attribute(entry)?,
            (Builtin, builtin::UNIT) => Attr::Int(1),
            (Builtin, builtin::INTEGER | builtin::FLOAT) | (Vhlo, vhlo::INTEGER | vhlo::FLOAT) => self.number(entry)?,
            (Builtin, builtin::DENSE) | (Vhlo, vhlo::TENSOR) => match self.next_type(entry)?.as_static() {
                Ok((element, dims)) => Attr::Dense(Dense::from_raw(element, dims, entry.blob()?.rest())?.into()),
                Err(why) => Attr::Opaque(why),
            },
            (Vhlo, vhlo::BOOLEAN | vhlo::API_VERSION) => Attr::Int(entry.varint()? as i64),
            (Vhlo, vhlo::DIRECTION) => member(entry, names::DIRECTIONS, 0)?,
            (Vhlo, vhlo::COMPARE_TYPE) => member(entry, names::COMPARE_TYPES, 0)?,
            (Vhlo, vhlo::FFT_TYPE) => member(entry, names::FFT_KINDS, 0)?,
            (Vhlo, vhlo::RNG_ALGORITHM) => member(entry, names::RNG_ALGORITHMS, 0)?,
            (Vhlo, vhlo::DISTRIBUTION) => member(entry, names::DISTRIBUTIONS, 1)?,
            (Vhlo, vhlo::TRANSPOSE) => member(entry, names::TRANSPOSES, 1)?,
            (Vhlo, vhlo::TYPE) => match self.next_type(entry)? {
                Ty::Other(name) if &*name == "none" => Attr::Unset,
                ty => Attr::of_type(&ty),
            },
            (Vhlo, vhlo::RESULT_ACCURACY) => {
                let mut float = || entry.signed().map(|bits| Attr::Float(f64::from_bits(bits as u64)));
                Attr::dict([("atol", float()?), ("rtol", float()?), ("ulps", integer(entry)?)])
            }
            (_, code) => self.mesh_attribute(dialect, code, entry)?,
        })
    }

    /// Meshes, their axes and shardings, in the shape that [`crate::stablehlo::sharding`] reads.
    fn mesh_attribute(&mut self, dialect: Dialect, code: u64, entry: &mut Cursor) -> Result<Attr> {
        use Dialect::{Shardy, Vhlo};

        Ok(match (dialect, code) {
            (Vhlo, vhlo::SUB_AXIS) | (Shardy, shardy::SUB_AXIS) => Attr::list(vec![integer(entry)?, integer(entry)?]),
            (Vhlo, vhlo::AXIS) => {
                let name = self.next_attribute(entry)?;
                let part = if entry.varint()? != 0 { self.next_attribute(entry)? } else { Attr::Unset };
                Attr::dict([("name", name), ("sub_axis_info", part)])
            }
            (Vhlo, vhlo::MESH_GROUPS) => {
                Attr::dict([("mesh", self.next_attribute(entry)?), ("axes", self.next_attribute(entry)?)])
            }
            (Vhlo, vhlo::MESH_AXIS) => Attr::dict([("name", self.next_attribute(entry)?), ("size", integer(entry)?)]),
            (Vhlo, vhlo::MESH) => {
                Attr::dict([("axes", self.next_attribute(entry)?), ("device_ids", self.optional_attribute(entry)?)])
            }
            (Shardy, shardy::MESH_AXIS) => {
                Attr::dict([("name", Attr::Str(self.string(entry)?)), ("size", integer(entry)?)])
            }
            (Shardy, shardy::MESH) => {
                Attr::dict([("axes", self.next_attributes(entry)?), ("device_ids", Attr::list(entry.list(integer)?))])
            }
            (Shardy, shardy::AXIS) => Attr::dict([
                ("name", Attr::Str(self.string(entry)?)),
                ("sub_axis_info", self.optional_attribute(entry)?),
            ]),
            (Shardy, shardy::SHARDING | shardy::UNREDUCED_SHARDING | shardy::UNREDUCED_SHARDING_WITH_OP) => {
                let (mesh, dims) = (self.next_attribute(entry)?, self.next_attributes(entry)?);
                let _replicated = self.next_attributes(entry)?;
                let unreduced = if code == shardy::SHARDING { Attr::Unset } else { self.next_attributes(entry)? };
                Attr::dict([("mesh", mesh), ("dims", dims), ("unreduced", unreduced)])
            }
            _ => Attr::opaque(format!("the kind of attribute with the code {code}")),
        })
    }

    fn next_attribute(&mut self, entry: &mut Cursor) -> Result<Attr> {
        self.attribute(entry.index()?)
    }

    fn next_attributes(&mut self, entry: &mut Cursor) -> Result<Attr> {
        entry.list(|entry| self.next_attribute(entry)).map(Attr::list)
    }

    fn optional_attribute(&mut self, entry: &mut Cursor) -> Result<Attr> {
        let (index, is_set) = entry.flagged()?;
        if is_set { self.attribute(index) } else { Ok(Attr::Unset) }
    }

    fn dictionary(&mut self, entry: &mut Cursor) -> Result<Attr> {
        let entries = entry.list(|entry| match self.next_attribute(entry)? {
            Attr::Str(name) => Ok((name, self.next_attribute(entry)?)),
            _ => Err(damaged("an attribute's name is not a string")),
        })?;
        Ok(Attr::Dict(entries.into_iter().collect()))
    }

    /// A type, then the bits: in one byte if they fit, or else as a signed varint.
    fn number(&mut self, entry: &mut Cursor) -> Result<Attr> {
        let element = match self.next_type(entry)? {
            Ty::Scalar(element) if !element.is_complex() => element,
            other => return Ok(Attr::Opaque(other.unsupported())),
        };
        let bits = if element.bytes() == 1 { u64::from(entry.byte()?) } else { entry.signed()? as u64 };
        let unused = 64 - element.bits();
        Ok(match (element.format(), element.class()) {
            (Some(format), _) => Attr::Float(format.decode(bits << unused >> unused)),
            (_, Class::Signed) => Attr::Int((bits << unused) as i64 >> unused),
            _ => Attr::Int(bits as i64),
        })
    }

    pub(super) fn decode_type(&mut self, dialect: Dialect, entry: &mut Cursor) -> Result<Ty> {
        use Dialect::{Builtin, Stablehlo, Vhlo};

        if dialect == Stablehlo && entry.index()? == 0 {
            return Ok(Ty::Token);
        }
        if !matches!(dialect, Builtin | Vhlo) {
            return Ok(Ty::Other("of another dialect".into()));
        }
        Ok(match (dialect, entry.index()?) {
            (Builtin, 0) => {
                let width_and_sign = entry.varint()?;
                Ty::named(&format!("{}i{}", if width_and_sign & 3 == 2 { "u" } else { "" }, width_and_sign >> 2))
            }
            (Builtin, 9) | (Vhlo, 1) => Ty::complex(&self.next_type(entry)?),
            (Builtin, 13) | (Vhlo, 20) => self.tensor_type(entry)?,
            (Builtin, 14) | (Vhlo, 21) => {
                let _bounds = entry.index()?;
                self.tensor_type(entry)?
            }
            (Builtin, 15) | (Vhlo, 23 | 42) => Ty::tuple(entry.list(|entry| self.next_type(entry))?),
            (Vhlo, 22) => Ty::Token,
            (Vhlo, code @ (24 | 30)) => self.quantized_type(entry, code == 30)?,
            (_, code) => {
                let names = if dialect == Vhlo { VHLO_TYPE_NAMES } else { BUILTIN_TYPE_NAMES };
                let name = names.split_whitespace().nth(code);
                name.map_or_else(|| Ty::Other(format!("with the code {code}").into()), Ty::named)
            }
        })
    }

    fn next_type(&mut self, entry: &mut Cursor) -> Result<Ty> {
        self.ty(entry.index()?)
    }

    fn quantized_type(&mut self, entry: &mut Cursor, has_axis: bool) -> Result<Ty> {
        let (is_signed, storage, expressed) =
            (entry.varint()? & 1 == 1, self.next_type(entry)?, self.next_type(entry)?);
        let scale = |entry: &mut Cursor| entry.signed().map(|bits| f64::from_bits(bits as u64));
        let range = |entry: &mut Cursor| entry.signed().and_then(|least| Ok(Some(least..=entry.signed()?)));
        let (axis, range, scales, zero_points) = if has_axis {
            (Some(entry.index()?), range(entry)?, entry.list(scale)?, entry.list(Cursor::signed)?)
        } else {
            let (scale, zero_point) = (scale(entry)?, entry.signed()?);
            (None, range(entry)?, vec![scale], vec![zero_point])
        };
        match storage {
            Ty::Scalar(storage) if storage.is_integer() => {
                Fields { is_signed, bits: storage.bits(), range, expressed, axis, scales, zero_points }.ty()
            }
            other => Ok(Ty::Other(format!("!quant.uniform<{other}:{expressed}>").into())),
        }
    }

    fn tensor_type(&mut self, entry: &mut Cursor) -> Result<Ty> {
        let dims = entry.list(|entry| match entry.signed()? {
            i64::MIN => Ok(None),
            size @ 0.. => Ok(Some(size)),
            size => Err(damaged(format!("a tensor has the size {size}"))),
        })?;
        Ty::tensor(&self.next_type(entry)?, dims)
    }
}
