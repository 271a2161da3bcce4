//! Buffers, and who has touched each piece of memory since the last barrier.

use std::collections::HashMap;

use crate::pages::Pages;
use crate::word::{Cause, Site, Word};
use crate::{Fault, FaultKind, Input};

/// Stands for several workgroups, or several invocations.
pub const MANY: u32 = u32::MAX;

/// An access, by who made it and after how many barriers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub workgroup: u32,
    pub invocation: u32,
    pub barriers: u32,
    pub is_atomic: bool,
}

impl Access {
    fn is_unordered(self, other: Self) -> bool {
        let is_same = self.invocation == other.invocation && self.invocation != MANY;
        (self.workgroup != other.workgroup || self.barriers == other.barriers && !is_same)
            && !(self.is_atomic && other.is_atomic)
    }
}

/// The last write of a piece of memory, and the reads that a next one could race with.
#[derive(Clone, Copy, Default)]
pub struct History {
    write: Option<Access>,
    reads: Option<Access>,
}

impl History {
    /// Whether the read races with a write.
    pub fn read(&mut self, access: Access) -> bool {
        self.reads = Some(match self.reads {
            Some(old) if old.workgroup != access.workgroup => Access { workgroup: MANY, ..access },
            Some(old) if old.is_unordered(access) => Access { invocation: MANY, ..access },
            _ => access,
        });
        self.write.is_some_and(|write| write.is_unordered(access))
    }

    /// Whether the write races with a write, and whether with a read.
    pub fn write(&mut self, access: Access) -> [bool; 2] {
        [self.write.replace(access), self.reads].map(|earlier| earlier.is_some_and(|it| it.is_unordered(access)))
    }
}

#[derive(Clone, Copy)]
pub struct Byte {
    pub bits: u8,
    pub undefined: u8,
    pub cause: Cause,
}

/// A buffer, padded as the runtime pads it.
#[derive(Clone)]
pub struct Buffer {
    pub size: usize,
    initial: Initial,
    written: Pages<Byte>,
    /// For each byte, during a dispatch that writes the buffer.
    pub histories: Option<Pages<History>>,
    /// The writes of this dispatch that came after a read which they race with. A second run shows if that matters.
    pub late_writes: HashMap<usize, Vec<Access>>,
}

/// What a buffer holds where nothing was written.
#[derive(Clone)]
struct Initial {
    number: u32,
    contents: Option<Input>,
    bytes: usize,
}

impl Initial {
    fn byte(&self, at: usize) -> Byte {
        let (bits, undefined) = match self.contents.as_ref().filter(|_| at < self.bytes) {
            Some(Input::Tensor(tensor)) => (tensor.data()[at], 0),
            Some(Input::Generated(_, byte)) => (byte(at), 0),
            None => (Word::UNWRITTEN.bits as u8, u8::MAX),
        };
        Byte { bits, undefined, cause: Cause::UnwrittenBuffer(self.number) }
    }
}

pub fn padded(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(16)
}

impl Buffer {
    pub fn new(number: usize, bytes: usize, contents: Option<Input>) -> Self {
        let (size, initial) = (padded(bytes), Initial { number: number as u32, contents, bytes });
        Self { size, initial, written: Pages::new(size), histories: None, late_writes: HashMap::new() }
    }

    /// The size without the padding.
    pub fn bytes(&self) -> usize {
        self.initial.bytes
    }

    pub fn byte(&self, at: usize) -> Byte {
        self.written.get(at).copied().unwrap_or_else(|| self.initial.byte(at))
    }

    pub fn set(&mut self, at: usize, byte: Byte) {
        *self.written.get_mut(at, |at| self.initial.byte(at)) = byte;
    }

    /// Takes the contents of another of its size.
    pub fn restore(&mut self, other: &Self) {
        (self.initial, self.written) = (other.initial.clone(), other.written.clone());
    }

    /// Up to a word, unseen by other invocations.
    pub fn peek(&self, start: usize, count: usize) -> Word {
        (start..start + count).rev().map(|at| self.byte(at)).fold(Word::default(), |word, byte| Word {
            bits: word.bits << 8 | u64::from(byte.bits),
            undefined: word.undefined << 8 | u64::from(byte.undefined),
            cause: if byte.undefined == 0 { word.cause } else { byte.cause },
        })
    }

    /// Up to a word. The bytes that it races for are undefined.
    pub fn load(&mut self, start: usize, count: usize, access: Access, site: Site) -> Word {
        let mut word = self.peek(start, count);
        let Some(histories) = &mut self.histories else { return word };
        for number in 0..count {
            let history = histories.get_mut(start + number, |_| History::default());
            let late = self.late_writes.get(&(start + number)).into_iter().flatten();
            if history.read(access) || late.into_iter().any(|write| write.is_unordered(access)) {
                (word.undefined, word.cause) = (word.undefined | 0xff << (8 * number), Cause::Race(site));
            }
        }
        word
    }

    /// Stores those bytes of a word whose numbers are given.
    pub fn store(
        &mut self,
        start: usize,
        numbers: impl Iterator<Item = usize>,
        word: Word,
        access: Access,
        site: Site,
    ) -> Result<(), Fault> {
        for number in numbers {
            let [bits, undefined] = [word.bits, word.undefined].map(|bits| (bits >> (8 * number)) as u8);
            self.set(start + number, Byte { bits, undefined, cause: word.cause });
            let histories = self.histories.get_or_insert_with(|| Pages::new(self.size));
            match histories.get_mut(start + number, |_| History::default()).write(access) {
                [true, _] => return Err(site.fault(FaultKind::Race)),
                [_, true] => self.late_writes.entry(start + number).or_default().push(access),
                _ => {}
            }
        }
        Ok(())
    }
}
