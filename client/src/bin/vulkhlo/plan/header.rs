//! Finds a table's header, and with it the separator and the meaning of each column.

use vulkhlo::{Error, Result};

use super::table::{excerpt, span};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many lines with text may stand above the header, and how long it may be.
const MAX_TITLE_LINES: usize = 100;
const MAX_HEADER_BYTES: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Id,
    Lower,
    Upper,
    Size,
    Alignment,
    AliasOf,
    AliasOffset,
    Offset,
}

/// Each column's own name comes first. The others are those that MiniMalloc accepts.
const NAMES: [(&str, Column); 13] = [
    ("id", Column::Id),
    ("buffer", Column::Id),
    ("buffer_id", Column::Id),
    ("lower", Column::Lower),
    ("start", Column::Lower),
    ("begin", Column::Lower),
    ("upper", Column::Upper),
    ("end", Column::Upper),
    ("size", Column::Size),
    ("alignment", Column::Alignment),
    ("alias_of", Column::AliasOf),
    ("alias_offset", Column::AliasOffset),
    ("offset", Column::Offset),
];

impl Column {
    const REQUIRED: [Self; 3] = [Self::Lower, Self::Upper, Self::Size];

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(_, column)| *column == self).map_or("", |(name, _)| name)
    }

    fn titled(title: &str) -> Option<Self> {
        let title = title.trim_start_matches(['#', ' ']).replace([' ', '-'], "_");
        NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&title)).map(|&(_, column)| column)
    }
}

pub struct Header {
    /// The line that it is on, from 1.
    pub line: usize,
    /// The number of its cells.
    pub width: usize,
    /// Whether a lifetime's last column names its last step, as MiniMalloc's `end` does, and not the one after.
    pub includes_upper: bool,
    pub remarks: Vec<String>,
    separator: u8,
    columns: Vec<Option<Column>>,
}

impl Header {
    /// The first line that names the required columns, and the text after it. Lines must end in `\n`.
    pub fn find(text: &str) -> Result<(Self, &str)> {
        let mut end = 0;
        let lines = text.split_inclusive('\n').zip(1..).map(|(line, number)| {
            end += line.len();
            (line, number, end)
        });
        let has_text = |line: &str| line.len() <= MAX_HEADER_BYTES && line.contains(char::is_alphanumeric);
        // The line that lacks the fewest columns, to say what is wrong if none has them all.
        let mut nearest: Option<(Vec<&str>, usize)> = None;
        for (line, number, end) in lines.filter(|(line, ..)| has_text(line)).take(MAX_TITLE_LINES + 1) {
            for separator in SEPARATORS {
                let Some(Ok(titles)) = reader(line, separator).into_records().next() else { continue };
                let is_absent = |column: &Column| titles.iter().all(|title| Column::titled(title) != Some(*column));
                let absent: Vec<_> = Column::REQUIRED.into_iter().filter(is_absent).map(Column::name).collect();
                if absent.is_empty() {
                    let header = Self::new(&titles, separator, number).map_err(|error| error.at(&span(number)))?;
                    return Ok((header, &text[end..]));
                }
                if absent.len() < nearest.as_ref().map_or(Column::REQUIRED.len(), |(fewest, _)| fewest.len()) {
                    nearest = Some((absent, number));
                }
            }
        }
        let error = match nearest {
            Some((absent, line)) => {
                Error::invalid(format!("the header has no column {}", absent.join(" or "))).at(&span(line))
            }
            None if text.trim().is_empty() => Error::invalid("the file is empty"),
            None => Error::invalid("no header was found"),
        };
        Err(error.help("start the table with id,lower,upper,size, separated by commas, semicolons or tabs"))
    }

    fn new(titles: &csv::StringRecord, separator: u8, line: usize) -> Result<Self> {
        let (columns, remarks) = (Vec::new(), Vec::new());
        let mut header = Self { line, width: titles.len(), includes_upper: false, remarks, separator, columns };
        for title in titles {
            let column = Column::titled(title);
            match column {
                Some(column) if header.position(column).is_some() => {
                    let error =
                        Error::invalid(format!("two columns give the {}; the second is {title:?}", column.name()));
                    return Err(error.help("remove or rename one"));
                }
                Some(Column::Upper) if title.eq_ignore_ascii_case("end") => {
                    header.includes_upper = true;
                    let remark =
                        "a buffer is still live at its \"end\", as in MiniMalloc; if not, name the column \"upper\"";
                    header.remarks.push(remark.into());
                }
                None if title.eq_ignore_ascii_case("gaps") => {
                    header.remarks.push(
                        "\"gaps\" are ignored: the plan and its bound hold buffers for their whole lifetimes".into(),
                    );
                }
                None if !title.is_empty() => header.remarks.push(format!("the column {:?} is ignored", excerpt(title))),
                _ => {}
            }
            header.columns.push(column);
        }
        Ok(header)
    }

    pub fn position(&self, column: Column) -> Option<usize> {
        self.columns.iter().position(|&other| other == Some(column))
    }

    pub fn reader<'a>(&self, body: &'a str) -> csv::Reader<&'a [u8]> {
        reader(body, self.separator)
    }
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All).from_reader(text.as_bytes())
}
