//! Bytes, varints and sections.

use crate::{Error, Result};

/// What is left of a part of the file.
#[derive(Clone, Copy, Default)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    /// The offset of `bytes` in the file, which alignment counts from.
    offset: usize,
}

pub fn damaged(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the MLIR bytecode is damaged: {what}"))
        .help("write the file again, in binary mode, and check that it is copied whole")
}

/// The item that an index in the file refers to.
pub fn lookup<'a, T>(table: &'a [T], index: usize, what: &str) -> Result<&'a T> {
    table.get(index).ok_or_else(|| damaged(format!("there is no {what} {index}")))
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, offset: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn take(&mut self, length: usize) -> Result<Self> {
        let (taken, rest) = self.bytes.split_at_checked(length).ok_or_else(|| damaged("it ends early"))?;
        let taken = Self { bytes: taken, offset: self.offset };
        *self = Self { bytes: rest, offset: self.offset + length };
        Ok(taken)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.bytes[0])
    }

    /// The first byte's trailing zeros count the bytes that follow it.
    pub fn varint(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros();
        let high = self.take(more as usize)?.bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Ok(if more == 8 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        let zigzag = self.varint()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn index(&mut self) -> Result<usize> {
        usize::try_from(self.varint()?).map_err(|_| damaged("a number is too large"))
    }

    /// A number with a flag in its low bit.
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|both| (both >> 1, both & 1 == 1))
    }

    /// A length, then that many bytes.
    pub fn blob(&mut self) -> Result<Self> {
        let length = self.index()?;
        self.take(length)
    }

    /// A count, then that many items. Each must take a byte or more, which bounds the count.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.index()?).map(|_| item(self)).collect()
    }

    /// A section's id and contents.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        let (id, length) = (self.byte()?, self.index()?);
        if id & 0x80 != 0 {
            let alignment = self.index()?;
            let start = self.offset.checked_next_multiple_of(alignment).ok_or_else(|| damaged("a bad alignment"))?;
            self.take(start - self.offset)?;
        }
        Ok((id & 0x7f, self.take(length)?))
    }
}
