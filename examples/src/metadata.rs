//! A GGUF file's metadata, with messages for what is missing or of the wrong kind.

use vulkhlo::gguf::{GgufFile, Value};

use crate::Result;

/// The keys that start with one prefix, such as `tokenizer.ggml`.
pub struct Metadata<'a> {
    file: &'a GgufFile,
    prefix: &'a str,
}

impl<'a> Metadata<'a> {
    pub fn new(file: &'a GgufFile, prefix: &'a str) -> Self {
        Self { file, prefix }
    }

    /// What `read` makes of a key's value, if the key is there.
    pub fn optional<T>(&self, key: &str, read: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        let key = format!("{}.{key}", self.prefix);
        let read = |value| read(value).ok_or_else(|| format!("the file's {key} has a value that is not supported"));
        Ok(self.file.metadata().get(&key).map(read).transpose()?)
    }

    pub fn required<T>(&self, key: &str, read: impl Fn(&'a Value) -> Option<T>) -> Result<T> {
        self.optional(key, read)?.ok_or_else(|| format!("the file has no {}.{key}", self.prefix).into())
    }

    /// What `read` makes of each member of an array.
    pub fn list<T>(&self, key: &str, read: impl Fn(&'a Value) -> Option<T>) -> Result<Vec<T>> {
        self.required(key, |value| value.as_array()?.iter().map(&read).collect())
    }
}

/// A token's number.
pub fn token(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}
