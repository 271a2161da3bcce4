//! The numbers and size expressions in a table's cells.

use vulkhlo::{Dim, Error, Result};
use vulkhlo_core::limits::{self, MAX_NESTING};

const MAX_EXPRESSION_BYTES: usize = 1024;
const DIGITS_ALONE: &str = "write numbers in plain digits, with no thousands separator, fraction, exponent or unit";

/// A whole number in decimal or hexadecimal.
pub fn parse_number(text: &str) -> Result<i64> {
    // Data frames write whole numbers as 12.0. But 12.000 is twelve thousand in many countries, so it is refused.
    let digits = [".0", ".00"].iter().find_map(|zeros| text.strip_suffix(zeros)).unwrap_or(text);
    let parsed = match digits.strip_prefix("0x").or_else(|| digits.strip_prefix("0X")) {
        Some(hexadecimal) => i64::from_str_radix(hexadecimal, 16),
        None => digits.parse(),
    };
    parsed.map_err(|error| match error.kind() {
        std::num::IntErrorKind::PosOverflow | std::num::IntErrorKind::NegOverflow => {
            Error::invalid("the number overflows 63 bits")
        }
        _ => Error::invalid("it is not a whole number").help(DIGITS_ALONE),
    })
}

/// An expression of numbers, symbols, `+`, `-`, `*`, parentheses, `min`, `max`, `floordiv`, `ceildiv` and `mod`.
pub fn parse_size(text: &str) -> Result<Dim> {
    limits::check(text.len(), MAX_EXPRESSION_BYTES, "bytes in a size")?;
    let mut parser = Parser { rest: text, depth: 0 };
    let size = parser.sum()?;
    if parser.rest.trim().is_empty() { Ok(size) } else { Err(parser.expected("+, - or *").help(DIGITS_ALONE)) }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl Parser<'_> {
    fn sum(&mut self) -> Result<Dim> {
        self.depth += 1;
        limits::check(self.depth, MAX_NESTING, "nested parentheses")?;
        let mut sum = if self.eat('-') { Dim::ZERO - self.product()? } else { self.product()? };
        loop {
            if self.eat('+') {
                sum = sum + self.product()?;
            } else if self.eat('-') {
                sum = sum - self.product()?;
            } else {
                self.depth -= 1;
                return Ok(sum);
            }
        }
    }

    fn product(&mut self) -> Result<Dim> {
        let mut product = self.factor()?;
        while self.eat('*') {
            product = product * self.factor()?;
        }
        Ok(product)
    }

    fn factor(&mut self) -> Result<Dim> {
        if self.eat('(') {
            return self.sum_until(')');
        }
        let length = self.rest.find(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(length);
        if word.is_empty() {
            return Err(self.expected("a number or a symbol"));
        }
        self.rest = rest;
        if !word.starts_with(|c: char| c.is_alphabetic() || c == '_') {
            return Ok(parse_number(word)?.into());
        }
        if !self.eat('(') {
            return Ok(Dim::symbol(word));
        }
        let function: fn(&Dim, Dim) -> Dim = match word {
            "min" => Dim::minimum,
            "max" => Dim::maximum,
            "floordiv" => Dim::floor_div,
            "ceildiv" => |a, b| Dim::ZERO - (-a).floor_div(b),
            "mod" => Dim::modulo,
            _ => return Err(Error::invalid(format!("{word} is not one of min, max, floordiv, ceildiv and mod"))),
        };
        Ok(function(&self.sum_until(',')?, self.sum_until(')')?))
    }

    fn sum_until(&mut self, end: char) -> Result<Dim> {
        let sum = self.sum()?;
        if self.eat(end) { Ok(sum) } else { Err(self.expected(&format!("'{end}'"))) }
    }

    /// Skips blanks, and then `token` if it is next.
    fn eat(&mut self, token: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expected(&self, what: &str) -> Error {
        match self.rest.trim_start().chars().next() {
            Some(found) => Error::invalid(format!("expected {what}, but found {found:?}")),
            None => Error::invalid(format!("expected {what} at the end")),
        }
    }
}
