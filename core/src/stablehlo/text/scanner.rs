//! Characters, words, strings and brackets.

use crate::{Error, Result, Span, limits};

/// A position in the text. It always rests on the start of a token.
#[derive(Clone)]
pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
    line: u32,
    line_start: usize,
    depth: usize,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$')
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut scanner = Self { text: text.trim_start_matches('\u{feff}'), at: 0, line: 1, line_start: 0, depth: 0 };
        scanner.advance(0);
        scanner
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// The next byte, or 0 at the end.
    pub fn peek(&self) -> u8 {
        self.rest().bytes().next().unwrap_or(0)
    }

    /// Takes `length` bytes, then skips blanks and comments.
    pub fn advance(&mut self, length: usize) -> &'a str {
        let (start, taken) = (self.at, &self.rest()[..length]);
        self.at += length;
        loop {
            self.at = self.text.len() - self.rest().trim_ascii_start().len();
            if !self.rest().starts_with("//") {
                break;
            }
            self.at += self.rest().find(['\n', '\r']).unwrap_or(self.rest().len());
        }
        for (offset, _) in self.text[start..self.at].bytes().enumerate().filter(|&(_, byte)| byte == b'\n') {
            (self.line, self.line_start) = (self.line.saturating_add(1), start + offset + 1);
        }
        taken
    }

    pub fn span(&self) -> Span {
        Span { file: None, line: self.line, column: u32::try_from(self.at - self.line_start + 1).unwrap_or(0) }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::invalid(message).at(&self.span())
    }

    pub fn expected(&self, what: &str) -> Error {
        let found: String = self.rest().chars().take_while(|c| !c.is_whitespace()).take(24).collect();
        match found.as_str() {
            "" if self.rest().is_empty() => self.error(format!("expected {what}, but the text ends")),
            _ => self.error(format!("expected {what}, found `{}`", found.escape_debug())),
        }
    }

    /// Takes punctuation if it comes next.
    pub fn eat(&mut self, punctuation: &str) -> bool {
        let found = self.rest().starts_with(punctuation);
        if found {
            self.advance(punctuation.len());
        }
        found
    }

    pub fn expect(&mut self, punctuation: &str) -> Result<()> {
        if self.eat(punctuation) { Ok(()) } else { Err(self.expected(&format!("`{punctuation}`"))) }
    }

    fn prefix(&self, test: impl Fn(u8) -> bool) -> &'a str {
        &self.rest()[..self.rest().bytes().take_while(|&byte| test(byte)).count()]
    }

    /// The word that comes next, which may be empty.
    pub fn peek_word(&self) -> &'a str {
        self.prefix(is_word)
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.peek_word() == word && self.eat(word)
    }

    pub fn word(&mut self) -> Result<&'a str> {
        match self.peek_word() {
            "" => Err(self.expected("a name")),
            word => Ok(self.advance(word.len())),
        }
    }

    /// The name after a sigil: `%`, `@`, `#`, `!` or `^`.
    pub fn name_after(&mut self, sigil: &str) -> Result<&'a str> {
        self.expect(sigil)?;
        match self.prefix(|byte| is_word(byte) || byte == b'-') {
            "" => Err(self.expected("a name")),
            name => Ok(self.advance(name.len())),
        }
    }

    /// `@name` or `@"name"`.
    pub fn symbol(&mut self) -> Result<String> {
        if self.rest().starts_with("@\"") && self.eat("@") { self.string() } else { Ok(self.name_after("@")?.into()) }
    }

    /// A decimal number with no sign. It may touch a letter, as in `4xf32`.
    pub fn digits<T: std::str::FromStr>(&mut self) -> Result<T> {
        let digits = self.prefix(|byte| byte.is_ascii_digit());
        let value = digits.parse().map_err(|_| self.expected("a number in range"))?;
        self.advance(digits.len());
        Ok(value)
    }

    /// The characters of any number, or of `true` or `false`.
    pub fn number(&mut self) -> Result<&'a str> {
        match self.prefix(|byte| is_word(byte) || matches!(byte, b'-' | b'+')) {
            "" => Err(self.expected("a number")),
            number => Ok(self.advance(number.len())),
        }
    }

    /// The inside of a string, with its escapes as they stand.
    pub fn raw_string(&mut self) -> Result<&'a str> {
        if self.peek() != b'"' {
            return Err(self.expected("a string"));
        }
        let (bytes, mut end) = (self.rest().as_bytes(), 1);
        loop {
            match bytes.get(end) {
                Some(b'"') => return Ok(&self.advance(end + 1)[1..end]),
                Some(b'\\') => end += 2,
                Some(b'\n') | None => return Err(self.error("a string does not end")),
                Some(_) => end += 1,
            }
        }
    }

    pub fn string(&mut self) -> Result<String> {
        let (mut raw, mut bytes) = (self.raw_string()?.bytes(), Vec::new());
        while let Some(byte) = raw.next() {
            let unescaped = match (byte == b'\\').then(|| raw.next()).flatten() {
                None => Some(byte),
                Some(b'n') => Some(b'\n'),
                Some(b't') => Some(b'\t'),
                Some(same @ (b'"' | b'\\')) => Some(same),
                Some(high) => raw.next().and_then(|low| hex_byte(high, low)),
            };
            bytes.push(unescaped.ok_or_else(|| self.error("the string before this has an unknown escape"))?);
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Skips a bracket and all up to its partner.
    pub fn skip_brackets(&mut self) -> Result<()> {
        let mut open = 0_usize;
        loop {
            let Some(next) = self.rest().chars().next() else { return Err(self.expected("a closing bracket")) };
            match next {
                '"' => _ = self.raw_string()?,
                _ if self.eat("->") => {}
                _ => _ = self.advance(next.len_utf8()),
            }
            match next {
                '<' | '(' | '[' | '{' => open += 1,
                '>' | ')' | ']' | '}' if open <= 1 => return Ok(()),
                '>' | ')' | ']' | '}' => open -= 1,
                _ => {}
            }
        }
    }

    /// Goes one level deeper. [`Self::leave`] comes back.
    pub fn enter(&mut self) -> Result<()> {
        self.depth += 1;
        limits::check(self.depth, limits::MAX_NESTING, "levels of nested brackets")
            .map_err(|error| error.at(&self.span()))
    }

    pub fn leave(&mut self) {
        self.depth -= 1;
    }
}

pub fn hex_byte(high: u8, low: u8) -> Option<u8> {
    Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
}
