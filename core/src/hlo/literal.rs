//! The data of a `LiteralProto`, which has one field for each element type. No elements share a byte.

use bytemuck::{cast_slice, pod_collect_to_vec};
use vulkhlo_proto::xla::{LiteralProto, ShapeProto};

use crate::ir::Element;

macro_rules! fields {
    ($($element:ident $field:ident)*) => {
        /// The bytes of a literal whose elements are of the type `element`.
        pub(super) fn bytes(literal: &LiteralProto, element: Element) -> &[u8] {
            match element {
                Element::Pred => cast_slice(&literal.preds),
                $(Element::$element => cast_slice(&literal.$field),)*
            }
        }

        /// The literal of the given shape that holds `bytes`.
        pub(super) fn new(shape: ShapeProto, element: Element, bytes: &[u8]) -> LiteralProto {
            let mut literal = LiteralProto { shape: Some(shape), ..LiteralProto::default() };
            match element {
                Element::Pred => literal.preds = bytes.iter().map(|&byte| byte != 0).collect(),
                $(Element::$element => literal.$field = pod_collect_to_vec(bytes),)*
            }
            literal
        }
    };
}

fields! {
    S8 s8s S16 s16s S32 s32s S64 s64s
    U8 u8s U16 u16s U32 u32s U64 u64s
    F16 f16s Bf16 bf16s F32 f32s F64 f64s C64 c64s C128 c128s
    F8E5M2 f8e5m2s F8E4M3 f8e4m3s F8E3M4 f8e3m4s F8E4M3Fn f8e4m3fns F8E4M3Fnuz f8e4m3fnuzs
    F8E4M3B11Fnuz f8e4m3b11fnuzs F8E5M2Fnuz f8e5m2fnuzs F8E8M0Fnu f8e8m0fnus
    S2 s2s S4 s4s U2 u2s U4 u4s F4E2M1Fn f4e2m1fns
}
