//! `loc(...)`. Aliases may be defined after their use, so locations are resolved when the text ends.

use std::collections::HashMap;
use std::sync::Arc;

use super::Parser;
use crate::limits::MAX_NESTING;
use crate::stablehlo::tree::Location;
use crate::{Result, Span};

/// A location as far as it is written out, and the alias that holds the rest.
#[derive(Default)]
struct Written<'a> {
    location: Location,
    alias: Option<&'a str>,
}

#[derive(Default)]
pub struct Locations<'a> {
    /// Each with its place in the text itself, for when it names no source line.
    used: Vec<(Written<'a>, Location)>,
    aliases: HashMap<&'a str, Written<'a>>,
}

impl Locations<'_> {
    /// Adds a place in the text, and gives its index.
    pub fn plain(&mut self, name: Option<&str>, span: Span) -> usize {
        self.used.push((Written::default(), Location { name: name.map(Arc::from), span }));
        self.used.len() - 1
    }

    pub fn resolve(&self, file: &Option<Arc<str>>) -> Vec<Location> {
        let resolve = |(written, in_text): &(Written, Location)| {
            let chain = std::iter::successors(Some(written), |written| self.aliases.get(written.alias?));
            let chain = chain.take(MAX_NESTING).map(|written| &written.location).chain([in_text]);
            let span = chain.clone().map(|location| &location.span).find(|span| span.line != 0);
            let name = chain.clone().find_map(|location| location.name.clone());
            let span = span.cloned().unwrap_or_default();
            Location { name, span: Span { file: span.file.or_else(|| file.clone()), ..span } }
        };
        self.used.iter().map(resolve).collect()
    }
}

impl<'a> Parser<'a> {
    /// The location of something that starts at `span`.
    pub(super) fn trailing_location(&mut self, name: Option<&str>, span: Span) -> Result<usize> {
        let index = self.locations.plain(name, span);
        if self.s.peek_word() == "loc" {
            self.locations.used[index].0 = self.location()?;
        }
        Ok(index)
    }

    pub(super) fn location_alias(&mut self, name: &'a str) -> Result<()> {
        let written = self.location()?;
        self.locations.aliases.insert(name, written);
        Ok(())
    }

    /// Only the start of a location matters: a call site begins with its callee, and a fusion with its first part.
    fn location(&mut self) -> Result<Written<'a>> {
        self.s.expect("loc")?;
        let mut inside = self.s.clone();
        inside.expect("(")?;
        self.s.skip_brackets()?;
        let mut written = Written::default();
        loop {
            match inside.peek() {
                b'#' => return Ok(Written { alias: Some(inside.name_after("#")?), ..written }),
                b'"' => {
                    let text: Arc<str> = inside.string()?.into();
                    if inside.eat(":") {
                        let line = inside.digits()?;
                        let column = if inside.eat(":") { inside.digits()? } else { 0 };
                        written.location.span = Span { file: Some(text), line, column };
                        return Ok(written);
                    }
                    written.location.name.get_or_insert(text);
                }
                b'<' => inside.skip_brackets()?,
                _ if ["callsite", "fused", "(", "["].iter().any(|opening| inside.eat(opening)) => {}
                _ => return Ok(written),
            }
        }
    }
}
