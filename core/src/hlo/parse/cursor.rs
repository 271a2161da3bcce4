//! The characters of a text: blanks, comments, words, numbers and strings.

use std::cell::Cell;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Error, Result, Span, limits};

/// A place in a text, which is always at the start of a token or at the end.
pub(in crate::hlo) struct Cursor<'a> {
    text: &'a str,
    at: usize,
    file: Option<Arc<str>>,
    line_comment: &'static str,
    /// An offset with its line and column, from which later ones are counted.
    counted: Cell<(usize, u32, u32)>,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, file: Option<Arc<str>>, line_comment: &'static str) -> Self {
        let mut cursor = Self { text, at: 0, file, line_comment, counted: Cell::new((0, 1, 1)) };
        cursor.advance(0);
        cursor
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    pub fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    pub fn offset(&self) -> usize {
        self.at
    }

    /// Goes back to an earlier [`offset`](Self::offset).
    pub fn rewind(&mut self, offset: usize) {
        self.at = offset;
    }

    /// Moves past `length` bytes, and the blanks and comments after them.
    fn advance(&mut self, length: usize) {
        self.at += length;
        loop {
            match self.peek() {
                Some(b' ' | b'\t' | b'\n' | b'\r' | 0x0c) => self.at += 1,
                Some(b'/') if self.rest().starts_with("/*") => match self.rest()[2..].find("*/") {
                    Some(length) => self.at += length + 4,
                    None => return,
                },
                Some(b'/' | b'#') if self.rest().starts_with(self.line_comment) => {
                    self.at += self.rest().find(['\n', '\r']).unwrap_or(self.rest().len());
                }
                Some(0x80..) if self.rest().starts_with(char::is_whitespace) => {
                    self.at += self.rest().chars().next().map_or(1, char::len_utf8);
                }
                _ => return,
            }
        }
    }

    pub fn span(&self) -> Span {
        self.span_at(self.at)
    }

    pub fn span_at(&self, offset: usize) -> Span {
        let (from, mut line, mut column) = Some(self.counted.get()).filter(|c| c.0 <= offset).unwrap_or((0, 1, 1));
        let bytes = self.text.as_bytes();
        for at in from..offset {
            match bytes[at] {
                b'\r' if bytes.get(at + 1) == Some(&b'\n') => {}
                b'\n' | b'\r' => (line, column) = (line.saturating_add(1), 1),
                _ => column = column.saturating_add(self.text.is_char_boundary(at).into()),
            }
        }
        self.counted.set((offset, line, column));
        Span { file: self.file.clone(), line, column }
    }

    /// An error about the token at an earlier [`offset`](Self::offset).
    pub fn error_at(&self, offset: usize, message: impl Into<String>) -> Error {
        Error::invalid(message).at(&self.span_at(offset))
    }

    /// An error that says what should be here, and what is.
    pub fn expected(&self, what: impl Display) -> Error {
        let token = self.rest().split(char::is_whitespace).next().unwrap_or_default();
        let found = match token.chars().take(24).collect::<String>() {
            token if token.is_empty() => "the end of the file".into(),
            token => format!("`{}`", token.replace(char::is_control, "\u{fffd}")),
        };
        self.error_at(self.at, format!("expected {what}, but found {found}"))
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.text.as_bytes()[self.at..].starts_with(token.as_bytes());
        if found {
            self.advance(token.len());
        }
        found
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(format_args!("`{token}`"))) }
    }

    /// The longest run of the ASCII characters that `belongs` accepts, which may be empty.
    pub fn take_while(&mut self, belongs: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().position(|byte| !byte.is_ascii() || !belongs(byte)).unwrap_or(rest.len());
        self.advance(length);
        &rest[..length]
    }

    /// A name, keyword or number, which may be empty.
    pub fn take_word(&mut self) -> &'a str {
        self.take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-' | b'+'))
    }

    pub fn word(&mut self, what: &str) -> Result<&'a str> {
        Some(self.take_word()).filter(|word| !word.is_empty()).ok_or_else(|| self.expected(what))
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        let start = self.at;
        let found = self.rest().starts_with(word) && self.take_word() == word;
        if !found {
            self.at = start;
        }
        found
    }

    /// A word that `convert` accepts.
    pub fn word_as<T>(&mut self, what: impl Display, convert: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let start = self.at;
        convert(self.take_word()).ok_or_else(|| {
            self.at = start;
            self.expected(what)
        })
    }

    pub fn integer<T: FromStr>(&mut self) -> Result<T> {
        self.word_as("an integer in range", |word| word.parse().ok())
    }

    pub fn boolean(&mut self) -> Result<bool> {
        self.word_as("`true` or `false`", |word| word.parse().ok())
    }

    /// Items between `open` and `close`, with commas between them.
    pub fn list<T>(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(format_args!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `{1,2,3}`.
    pub fn integers(&mut self) -> Result<Vec<i64>> {
        self.list("{", "}", Self::integer)
    }

    /// A string in single or double quotes, with C's escapes.
    pub fn string(&mut self) -> Result<Vec<u8>> {
        let length = self.string_length()?;
        let content = unescape(&self.rest().as_bytes()[1..length - 1]);
        let content = content.ok_or_else(|| self.error_at(self.at, "the string holds an unknown escape"))?;
        self.advance(length);
        Ok(content)
    }

    fn string_length(&self) -> Result<usize> {
        let Some(quote @ (b'"' | b'\'')) = self.peek() else { return Err(self.expected("a string")) };
        let (bytes, mut length) = (self.rest().as_bytes(), 1);
        while let Some(&byte) = bytes.get(length) {
            length += if byte == b'\\' { 2 } else { 1 };
            if byte == quote {
                return Ok(length);
            }
        }
        Err(self.error_at(self.at, "the string does not end"))
    }

    /// Moves past a word, a string, or brackets with all that is in them, and gives that text.
    pub fn skip_value(&mut self) -> Result<&'a str> {
        let (start, mut open) = (self.at, Vec::new());
        loop {
            let length = match self.peek() {
                Some(b'"') => self.string_length()?,
                Some(bracket @ (b'{' | b'(' | b'[')) => {
                    open.push(if bracket == b'(' { b')' } else { bracket + 2 });
                    limits::check(open.len(), 2 * limits::MAX_NESTING, "levels of nested brackets")
                        .map_err(|error| error.at(&self.span()))?;
                    1
                }
                _ if open.is_empty() => return self.word("a value"),
                Some(bracket) if open.last() == Some(&bracket) => open.pop().map_or(0, |_| 1),
                Some(b'}' | b')' | b']') | None => {
                    return Err(self.expected(format_args!("`{}`", open[open.len() - 1] as char)));
                }
                Some(b'/') if self.rest().starts_with("/*") => {
                    return Err(self.error_at(self.at, "the comment does not end"));
                }
                Some(_) => self.rest().chars().next().map_or(1, char::len_utf8),
            };
            let end = self.at + length;
            self.advance(length);
            if open.is_empty() {
                return Ok(&self.text[start..end]);
            }
        }
    }
}

fn unescape(mut text: &[u8]) -> Option<Vec<u8>> {
    /// The number that up to `most` digits at the start of `text` spell.
    fn number(text: &mut &[u8], radix: u32, most: usize) -> Option<u32> {
        let length = text.iter().take(most).take_while(|&&byte| char::from(byte).is_digit(radix)).count();
        u32::from_str_radix(str::from_utf8(text.split_off(..length)?).ok()?, radix).ok()
    }
    let mut bytes = Vec::with_capacity(text.len());
    while let Some(&byte) = text.split_off_first() {
        if byte != b'\\' {
            bytes.push(byte);
            continue;
        }
        if text.first()?.is_ascii_digit() {
            bytes.push(number(&mut text, 8, 3)?.try_into().ok()?);
            continue;
        }
        match *text.split_off_first()? {
            b'x' | b'X' => bytes.push(number(&mut text, 16, 2)? as u8),
            letter @ (b'u' | b'U') => {
                let character = char::from_u32(number(&mut text, 16, if letter == b'u' { 4 } else { 8 })?)?;
                bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
            letter => bytes.push(b"\x07\x08\x0c\n\r\t\x0b\\'\"?"[b"abfnrtv\\'\"?".iter().position(|&l| l == letter)?]),
        }
    }
    Some(bytes)
}
