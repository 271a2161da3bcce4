//! From the text format to the binary one.

use vulkhlo_proto::prost::encoding::{WireType, encode_key, encode_varint};
use vulkhlo_proto::schema::{Field, Kind, Message, xla};

use crate::hlo::parse::Cursor;
use crate::{Error, Result, limits};

/// The messages that a file may hold. Of two that begin with the same field, the first is tried first.
static ROOTS: [&Message; 4] = [&xla::HloModuleProto, &xla::HloProto, &xla::HloUnoptimizedSnapshot, &xla::HloSnapshot];

/// Whether `text` begins with a field of a message that holds a module.
pub(crate) fn is_text_proto(text: &str) -> bool {
    roots(text).next().is_some()
}

fn roots(text: &str) -> impl Iterator<Item = &'static Message> {
    let mut cursor = Cursor::new(text, None, "#");
    let name = cursor.take_word();
    let is_field = matches!(cursor.peek(), Some(b':' | b'{' | b'<'));
    ROOTS.into_iter().filter(move |root| is_field && root.fields.iter().any(|field| field.name == name))
}

pub(in crate::hlo) fn encode(text: &str) -> Result<Vec<u8>> {
    let encode_as = |root| {
        let mut cursor = Cursor::new(text, None, "#");
        fields(&mut cursor, root, None, 0).map_err(|error| error.at(&cursor.span()))
    };
    let mut roots = roots(text);
    encode_as(roots.next().unwrap_or(ROOTS[0]))
        .or_else(|error| roots.find_map(|root| encode_as(root).ok()).ok_or(error))
}

/// The fields of a message, up to `close` or the end of the text.
fn fields(cursor: &mut Cursor, message: &Message, close: Option<&str>, depth: usize) -> Result<Vec<u8>> {
    limits::check(depth, limits::MAX_MESSAGE_NESTING, "levels of nested messages")?;
    let mut bytes = Vec::new();
    while !(if let Some(close) = close { cursor.eat(close) } else { cursor.peek().is_none() }) {
        let start = cursor.offset();
        let name = cursor.word("a field's name")?;
        let Some(field) = message.fields.iter().find(|field| field.name == name) else {
            let error = Error::unsupported(format!("the field `{name}` of {} is not known", message.name));
            return Err(error.at(&cursor.span_at(start)));
        };
        if !cursor.eat(":") && !matches!(field.kind, Kind::Message(_)) {
            return Err(cursor.expected("`:`"));
        }
        if field.repeated && cursor.peek() == Some(b'[') {
            cursor.list("[", "]", |cursor| value(cursor, field, depth, &mut bytes))?;
        } else {
            value(cursor, field, depth, &mut bytes)?;
        }
        let _separator = cursor.eat(",") || cursor.eat(";");
    }
    Ok(bytes)
}

/// A value as the wire holds it.
enum Encoded {
    Varint(u64),
    Bits32(u32),
    Bits64(u64),
    Delimited(Vec<u8>),
}

fn value(cursor: &mut Cursor, field: &Field, depth: usize, bytes: &mut Vec<u8>) -> Result<()> {
    let what = format_args!("a value for `{}`", field.name);
    let encoded = match field.kind {
        Kind::Bool => Encoded::Varint(cursor.word_as(what, boolean)?),
        Kind::Int32 => Encoded::Varint(cursor.word_as(what, integer::<i32>)?),
        Kind::Int64 => Encoded::Varint(cursor.word_as(what, integer::<i64>)?),
        Kind::Uint32 => Encoded::Varint(cursor.word_as(what, integer::<u32>)?),
        Kind::Uint64 => Encoded::Varint(cursor.word_as(what, integer::<u64>)?),
        Kind::Enum(members) => Encoded::Varint(cursor.word_as(what, |word| {
            let member = members.iter().find(|(name, _)| *name == word);
            member.map(|&(_, number)| number as u64).or_else(|| integer::<i32>(word))
        })?),
        Kind::Float => Encoded::Bits32(cursor.word_as(what, float::<f32>)?.to_bits()),
        Kind::Double => Encoded::Bits64(cursor.word_as(what, float::<f64>)?.to_bits()),
        Kind::String | Kind::Bytes => {
            let mut content = cursor.string()?;
            while matches!(cursor.peek(), Some(b'"' | b'\'')) {
                content.extend(cursor.string()?);
            }
            Encoded::Delimited(content)
        }
        Kind::Message(inner) => {
            let close = if cursor.eat("<") { ">" } else { cursor.expect("{").map(|()| "}")? };
            Encoded::Delimited(fields(cursor, inner, Some(close), depth + 1)?)
        }
    };
    encoded.write(field.number, bytes);
    Ok(())
}

impl Encoded {
    fn write(self, number: u32, bytes: &mut Vec<u8>) {
        match self {
            Self::Varint(value) => {
                encode_key(number, WireType::Varint, bytes);
                encode_varint(value, bytes);
            }
            Self::Bits32(bits) => {
                encode_key(number, WireType::ThirtyTwoBit, bytes);
                bytes.extend(bits.to_le_bytes());
            }
            Self::Bits64(bits) => {
                encode_key(number, WireType::SixtyFourBit, bytes);
                bytes.extend(bits.to_le_bytes());
            }
            Self::Delimited(content) => {
                encode_key(number, WireType::LengthDelimited, bytes);
                encode_varint(content.len() as u64, bytes);
                bytes.extend(content);
            }
        }
    }
}

fn boolean(word: &str) -> Option<u64> {
    match word {
        "true" | "True" | "t" | "1" => Some(1),
        "false" | "False" | "f" | "0" => Some(0),
        _ => None,
    }
}

/// A decimal, hexadecimal or octal number in the range of `T`.
fn integer<T: TryFrom<i128>>(word: &str) -> Option<u64> {
    let (sign, digits) = word.strip_prefix('-').map_or((1, word), |digits| (-1, digits));
    let (radix, digits) = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(digits) => (16, digits),
        None => (if digits.starts_with('0') { 8 } else { 10 }, digits),
    };
    let value = sign * i128::from(u64::from_str_radix(digits, radix).ok()?);
    T::try_from(value).ok().map(|_| value as u64)
}

fn float<T: std::str::FromStr>(word: &str) -> Option<T> {
    word.parse().ok().or_else(|| word.strip_suffix(['f', 'F'])?.parse().ok())
}
