//! From the binary format to the text one.

use vulkhlo_proto::prost::Message as _;
use vulkhlo_proto::prost::encoding::decode_varint;
use vulkhlo_proto::schema::{Kind, Message, xla};
use vulkhlo_proto::xla::HloModuleProto;

use crate::hlo::wire::{Fields, damaged};
use crate::{Result, limits};

/// The module in the text format of protocol buffers, which keeps the sign of a NaN but not its payload.
pub fn print_text_proto(module: &HloModuleProto) -> Result<String> {
    let mut text = String::new();
    fields(&module.encode_to_vec(), &xla::HloModuleProto, 0, &mut text)?;
    Ok(text)
}

fn fields(bytes: &[u8], message: &Message, depth: usize, text: &mut String) -> Result<()> {
    limits::check(depth, limits::MAX_MESSAGE_NESTING, "levels of nested messages")?;
    let indent = "  ".repeat(depth);
    for encoded in Fields(bytes) {
        let encoded = encoded?;
        let field = message.field(encoded.number).ok_or_else(|| damaged("it has an unknown field"))?;
        let (name, mut content) = (field.name, encoded.content);
        match field.kind {
            Kind::Message(inner) => {
                *text += &format!("{indent}{name} {{\n");
                fields(content, inner, depth + 1, text)?;
                *text += &format!("{indent}}}\n");
            }
            Kind::String | Kind::Bytes => *text += &format!("{indent}{name}: \"{}\"\n", escaped(content)),
            kind => {
                while !content.is_empty() {
                    *text += &format!("{indent}{name}: {}\n", number(kind, &mut content)?);
                }
            }
        }
    }
    Ok(())
}

/// Takes one number from the start of `bytes`.
fn number(kind: Kind, bytes: &mut &[u8]) -> Result<String> {
    fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N]> {
        bytes.split_off(..N).and_then(|taken| taken.try_into().ok()).ok_or_else(|| damaged("a float is cut short"))
    }
    let float =
        |text: String, negative| if text == "NaN" { if negative { "-nan" } else { "nan" }.into() } else { text };
    if let Kind::Float = kind {
        return take(bytes).map(f32::from_le_bytes).map(|value| float(format!("{value:?}"), value.is_sign_negative()));
    }
    if let Kind::Double = kind {
        return take(bytes).map(f64::from_le_bytes).map(|value| float(format!("{value:?}"), value.is_sign_negative()));
    }
    let value = decode_varint(bytes).map_err(damaged)?;
    Ok(match kind {
        Kind::Bool => (value != 0).to_string(),
        Kind::Uint32 | Kind::Uint64 => value.to_string(),
        Kind::Enum(members) => {
            let member = members.iter().find(|(_, number)| *number == value as i32);
            member.map_or_else(|| (value as i32).to_string(), |(name, _)| (*name).into())
        }
        _ => (value as i64).to_string(),
    })
}

fn escaped(bytes: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    bytes.iter().map(escape).collect()
}
