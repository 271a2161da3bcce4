//! The tables of attributes and types. Entries refer to one another by index, and are decoded on first use.

use std::collections::HashMap;
use std::sync::Arc;

use super::cursor::{Cursor, damaged, lookup};
use crate::limits::{self, MAX_NESTING};
use crate::stablehlo::tree::{Attr, Location, Name, Ty};
use crate::{Result, Span};

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Builtin,
    Vhlo,
    /// Only for its token type, which stays unversioned where an op of Shardy's has it.
    Stablehlo,
    Shardy,
    Other,
}

#[derive(Clone, Copy)]
struct Entry<'a> {
    dialect: Dialect,
    bytes: Cursor<'a>,
    is_text: bool,
}

/// How large an entry is with all that it refers to. Sharing lets a short file describe a huge or deep one.
#[derive(Clone, Copy, Default)]
struct Extent {
    depth: usize,
    types: usize,
}

pub struct Tables<'a> {
    strings: Vec<Name>,
    attribute_entries: Vec<Entry<'a>>,
    type_entries: Vec<Entry<'a>>,
    attributes: Vec<Option<(Attr, Extent)>>,
    types: Vec<Option<(Ty, Extent)>>,
    /// For each entry that is being decoded, the extent of its parts so far.
    open: Vec<Extent>,
    /// The index in the tree's locations of each attribute that is used as one.
    location_indices: HashMap<Option<usize>, usize>,
}

impl<'a> Tables<'a> {
    pub fn new(strings: Vec<Name>, dialects: &[Name], mut sizes: Cursor<'a>, mut data: Cursor<'a>) -> Result<Self> {
        let (attribute_count, type_count) = (sizes.index()?, sizes.index()?);
        let mut entries = Vec::new();
        while !sizes.rest().is_empty() {
            let dialect = match &**lookup(dialects, sizes.index()?, "dialect")? {
                "builtin" => Dialect::Builtin,
                "vhlo" => Dialect::Vhlo,
                "stablehlo" => Dialect::Stablehlo,
                "sdy" => Dialect::Shardy,
                _ => Dialect::Other,
            };
            entries.extend(sizes.list(|sizes| {
                let (size, is_binary) = sizes.flagged()?;
                Ok(Entry { dialect, bytes: data.take(size)?, is_text: !is_binary })
            })?);
        }
        if attribute_count.checked_add(type_count) != Some(entries.len()) {
            return Err(damaged("the count of attributes and types is wrong"));
        }
        Ok(Self {
            strings,
            type_entries: entries.split_off(attribute_count),
            attribute_entries: entries,
            attributes: vec![None; attribute_count],
            types: vec![None; type_count],
            open: Vec::new(),
            location_indices: HashMap::new(),
        })
    }

    pub fn string(&self, entry: &mut Cursor) -> Result<Name> {
        lookup(&self.strings, entry.index()?, "string").cloned()
    }

    pub fn attribute(&mut self, index: usize) -> Result<Attr> {
        let Entry { dialect, mut bytes, is_text } = *lookup(&self.attribute_entries, index, "attribute")?;
        let (attribute, extent) = match self.attributes[index].clone() {
            Some(known) => known,
            None if is_text => (Attr::opaque(format!("`{}`", text(bytes))), Extent::default()),
            None => self.measure(|tables| tables.decode_attribute(dialect, &mut bytes))?,
        };
        self.attributes[index] = Some((attribute.clone(), extent));
        self.include(Extent { types: 0, ..extent });
        Ok(attribute)
    }

    pub fn ty(&mut self, index: usize) -> Result<Ty> {
        let Entry { dialect, mut bytes, is_text } = *lookup(&self.type_entries, index, "type")?;
        let (ty, extent) = match self.types[index].clone() {
            Some(known) => known,
            None if is_text => (Ty::named(&text(bytes)), Extent::default()),
            None => self.measure(|tables| tables.decode_type(dialect, &mut bytes))?,
        };
        limits::check(extent.types, limits::MAX_TYPE_NODES, "members in a tuple")?;
        self.types[index] = Some((ty.clone(), extent));
        self.include(extent);
        Ok(ty)
    }

    fn measure<T>(&mut self, decode: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Extent)> {
        let check = |depth| limits::check(depth, MAX_NESTING, "levels of nested attributes or types");
        check(self.open.len())?;
        self.open.push(Extent::default());
        let value = decode(self)?;
        let parts = self.open.pop().unwrap_or_default();
        check(parts.depth)?;
        Ok((value, Extent { depth: parts.depth + 1, types: parts.types.saturating_add(1) }))
    }

    fn include(&mut self, part: Extent) {
        if let Some(whole) = self.open.last_mut() {
            *whole = Extent { depth: whole.depth.max(part.depth), types: whole.types.saturating_add(part.types) };
        }
    }

    /// The index in [`Self::locations`] of an attribute, or of the unknown location.
    pub fn location(&mut self, attribute: Option<usize>) -> usize {
        let next = self.location_indices.len();
        *self.location_indices.entry(attribute).or_insert(next)
    }

    pub fn locations(&self) -> Vec<Location> {
        let mut locations = vec![Location::default(); self.location_indices.len()];
        let mut shared = HashMap::new();
        for (attribute, &index) in &self.location_indices {
            let mut next = *attribute;
            for _ in 0..MAX_NESTING {
                next = next.and_then(|attribute| self.follow(attribute, &mut locations[index], &mut shared));
            }
        }
        locations
    }

    /// Takes a name or a place from one link of a location, and gives the next link. A location only serves
    /// messages, so one that cannot be read is left unknown.
    fn follow(&self, index: usize, location: &mut Location, shared: &mut HashMap<usize, Arc<str>>) -> Option<usize> {
        use super::dialects::builtin::*;

        let builtin = |index: usize| {
            let entry = self.attribute_entries.get(index)?;
            let mut bytes = (entry.dialect == Dialect::Builtin && !entry.is_text).then_some(entry.bytes)?;
            Some((bytes.varint().ok()?, bytes))
        };
        let mut string = |entry: &mut Cursor| {
            let index = builtin(entry.index().ok()?).filter(|(code, _)| *code == STRING)?.1.index().ok()?;
            let string = self.strings.get(index)?;
            Some(shared.entry(index).or_insert_with(|| Arc::from(&**string)).clone())
        };
        let (code, mut entry) = builtin(index)?;
        match code {
            CALL_SITE => {}
            FUSED | FUSED_WITH_METADATA => _ = entry.index().ok().filter(|&count| count > 0)?,
            NAMED => _ = location.name.get_or_insert(string(&mut entry)?),
            FILE_LINE_COLUMN | FILE_RANGE => {
                let file = string(&mut entry);
                if code == FILE_RANGE {
                    let _count_of_numbers = entry.index();
                }
                let mut number = || entry.varint().ok().and_then(|number| number.try_into().ok()).unwrap_or(0);
                location.span = Span { file, line: number(), column: number() };
                return None;
            }
            _ => return None,
        }
        entry.index().ok()
    }
}

/// The start of an entry that is stored as text.
fn text(entry: Cursor) -> String {
    entry
        .rest()
        .iter()
        .take(64)
        .take_while(|&&byte| byte != 0)
        .flat_map(|byte| byte.escape_ascii())
        .map(char::from)
        .collect()
}
