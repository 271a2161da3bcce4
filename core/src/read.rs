//! Reads a module of any format, which its content tells.

use std::borrow::Cow;

use crate::ir::Module;
use crate::{Error, Result, hlo, stablehlo};

/// Files that people pass for a module by mistake: how each begins, what it is, and what to do.
const MISTAKES: &[(&[u8], &str, &str)] = &[
    (b"\x1f\x8b", "compressed with gzip", "decompress it first"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", "decompress it first"),
    (b"\xfd7zXZ\0", "compressed with xz", "decompress it first"),
    (b"PK\x03\x04", "a zip archive, such as an .npz file", "pass the module first, and tensors as inputs"),
    (b"\x93NUMPY", "a NumPy array", "pass the module first, and tensors as inputs"),
    (b"version https://git-lfs", "a Git LFS pointer", "fetch the file with `git lfs pull`"),
    (b"\x80\x04\x95", "a Python pickle", "write the bytes of `exported.serialize()` to the file"),
    (b"\x80\x05\x95", "a Python pickle", "write the bytes of `exported.serialize()` to the file"),
];

/// How MLIR text may begin.
const MLIR_STARTS: &[&str] = &["module", "builtin.module", "\"builtin.module\"", "func.func", "\"func.func\""];

/// Reads and verifies a module: HLO as text, binary proto or text proto, or StableHLO as text, bytecode or a
/// serialized `jax.export`. `file_name` is only for messages.
pub fn read_module(bytes: &[u8], file_name: &str) -> Result<Module> {
    read(bytes, file_name).map_err(|error| error.in_file(file_name))
}

fn read(bytes: &[u8], file_name: &str) -> Result<Module> {
    if let Some((_, what, help)) = MISTAKES.iter().find(|(start, ..)| bytes.starts_with(start)) {
        return Err(Error::invalid(format!("this is not a module: the file is {what}")).help(*help));
    }
    if stablehlo::is_bytecode(bytes) {
        return stablehlo::read_bytecode(bytes);
    }
    if Encoding::of(bytes).0 == Encoding::Utf8 && !is_text(bytes) {
        return match bytes[0] {
            _ if stablehlo::is_exported(bytes) => stablehlo::read_exported(bytes),
            0x0a | 0x12 | 0x1a => hlo::read_proto(bytes),
            _ => Err(not_a_module("the file is binary, but of no format that is known")),
        };
    }
    let text = decode_text(bytes)?;
    if !is_text(text.as_bytes()) {
        return Err(Error::invalid("the file is binary data that was saved as UTF-16 text, which loses bytes")
            .help("write it from Python with `open(path, \"wb\")`, not with PowerShell's `>`"));
    }
    match first_line(&text) {
        None => Err(not_a_module("the file is empty")),
        Some(_) if hlo::is_text_proto(&text) => hlo::read_text_proto(&text),
        Some(line) if is_mlir(line) => stablehlo::read_text(&text, file_name),
        Some(line) if line.starts_with("b'") || line.starts_with("b\"") || line.starts_with("bytearray(") => {
            Err(Error::invalid("the file holds Python's printed form of bytes")
                .help("write the bytes themselves, with `open(path, \"wb\")`"))
        }
        Some(line) if line.starts_with("HloModule") => hlo::read_text(&text, file_name),
        Some(_) if !text.contains('{') => Err(not_a_module("the text does not begin with `HloModule` or `module`")),
        Some(_) => hlo::read_text(&text, file_name).map_err(|error| explain_start(error, &text)),
    }
}

/// HLO may lack its `HloModule` line. Adds help to the error of a text that has such a line, but not first.
fn explain_start(error: Error, text: &str) -> Error {
    for (line, number) in text.lines().zip(1..) {
        let Some(keyword) = line.split_whitespace().next() else { continue };
        if matches!(keyword, "HloModule" | "module") && error.span().line <= number {
            return error.help(format!("remove what comes before `{keyword}` on line {number}"));
        }
        if keyword != "HloModule" && keyword.eq_ignore_ascii_case("HloModule") {
            return error.help("XLA's keywords are case-sensitive: write `HloModule`, `ENTRY` and `ROOT`");
        }
    }
    error
}

fn not_a_module(why: &str) -> Error {
    Error::invalid(format!("this is not a module: {why}"))
        .help("pass HLO as text or proto, or StableHLO as text, bytecode or a serialized `jax.export`")
}

/// Whether the start is free of the control characters that every binary format has.
fn is_text(bytes: &[u8]) -> bool {
    bytes.iter().take(1 << 12).all(|byte| *byte >= b' ' || byte.is_ascii_whitespace())
}

/// The first line that is neither blank nor a comment.
fn first_line(text: &str) -> Option<&str> {
    text.split(['\n', '\r']).map(str::trim).find(|line| !line.is_empty() && !line.starts_with("//"))
}

fn is_mlir(line: &str) -> bool {
    let is_keyword = |start: &&str| {
        line.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '(', '{', '@']))
    };
    line.starts_with(['#', '!']) || MLIR_STARTS.iter().any(is_keyword)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
    Utf32,
}

impl Encoding {
    /// The encoding, and the bytes after its byte order mark.
    fn of(bytes: &[u8]) -> (Self, &[u8]) {
        let is_ascii_units = |high: usize| {
            let is_ascii = |unit: &[u8]| unit[high] == 0 && is_text(&unit[1 - high..][..1]);
            bytes.len() >= 8 && bytes[..8].chunks(2).all(is_ascii)
        };
        match bytes {
            [0xef, 0xbb, 0xbf, rest @ ..] => (Self::Utf8, rest),
            [0xff, 0xfe, 0, 0, rest @ ..] | [0, 0, 0xfe, 0xff, rest @ ..] => (Self::Utf32, rest),
            [0xff, 0xfe, rest @ ..] => (Self::Utf16Le, rest),
            [0xfe, 0xff, rest @ ..] => (Self::Utf16Be, rest),
            _ if is_ascii_units(1) => (Self::Utf16Le, bytes),
            _ if is_ascii_units(0) => (Self::Utf16Be, bytes),
            _ => (Self::Utf8, bytes),
        }
    }
}

/// The text of a file in UTF-8 or UTF-16, with or without a byte order mark. Bytes of another encoding, which can
/// mean something only in names and comments, become U+FFFD.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (unit, bytes): (fn([u8; 2]) -> u16, _) = match Encoding::of(bytes) {
        (Encoding::Utf8, bytes) => return Ok(String::from_utf8_lossy(bytes)),
        (Encoding::Utf16Le, bytes) => (u16::from_le_bytes, bytes),
        (Encoding::Utf16Be, bytes) => (u16::from_be_bytes, bytes),
        (Encoding::Utf32, _) => return Err(Error::unsupported("the file is in UTF-32").help("save it as UTF-8")),
    };
    let (units, []) = bytes.as_chunks() else {
        return Err(
            Error::invalid("the file is in UTF-16, but ends in the middle of a character").help("save it as UTF-8")
        );
    };
    let characters = char::decode_utf16(units.iter().copied().map(unit));
    Ok(characters.map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
}
