//! `PJRT_Buffer_Type`, which is numbered differently from XLA's `PrimitiveType`.

use vulkhlo::{Error, Result};
use vulkhlo_core::ir::Element;

/// Each type's name in HLO text, by its number.
#[rustfmt::skip]
pub const NAMES: [&str; 34] = [
    "invalid", "pred", "s8", "s16", "s32", "s64", "u8", "u16", "u32", "u64", "f16", "f32", "f64", "bf16", "c64", "c128",
    "f8e5m2", "f8e4m3fn", "f8e4m3b11fnuz", "f8e5m2fnuz", "f8e4m3fnuz", "s4", "u4", "token", "s2", "u2", "f8e4m3",
    "f8e3m4", "f8e8m0fnu", "f4e2m1fn", "s1", "u1", "f6e2m3fn", "f6e3m2fn",
];

pub fn from_code(code: i32) -> Result<Element> {
    let name = usize::try_from(code).ok().and_then(|code| NAMES.get(code)).unwrap_or(&NAMES[0]);
    Element::ALL.iter().copied().find(|element| element.name() == *name).ok_or_else(|| {
        Error::unsupported(format!("arrays of the type {name} are not supported")).help("use a wider type")
    })
}

pub fn code(element: Element) -> i32 {
    NAMES.iter().position(|name| *name == element.name()).unwrap_or(0) as i32
}

#[test]
fn every_element_has_a_code() {
    for &element in Element::ALL {
        assert_eq!(from_code(code(element)).unwrap(), element);
    }
    assert!(from_code(30).unwrap_err().to_string().contains("s1"));
    assert!(from_code(-1).is_err());
}
