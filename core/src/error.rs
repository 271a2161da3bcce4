//! The one error type: where, what, and what to do.

use std::fmt;
use std::sync::Arc;

/// The result of everything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A place in a module's text, or in the source that it was traced from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    /// The file, if one is known.
    pub file: Option<Arc<str>>,
    /// The line, from 1, or 0 if none is known.
    pub line: u32,
    /// The column, from 1, or 0 if none is known.
    pub column: u32,
}

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A module, tensor or argument is malformed.
    Invalid,
    /// The input is valid, but cannot be run here.
    Unsupported,
    /// A stated limit is passed, or memory ran out.
    Exhausted,
    /// The driver or device is missing, failed or was lost.
    Device,
    /// Another rank failed or disagreed.
    Communication,
    /// A file could not be read or written.
    Io,
    /// A bug of ours.
    Internal,
}

/// An error that says where, what, and what to do.
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, thiserror::Error)]
struct Details {
    kind: ErrorKind,
    message: String,
    span: Span,
    help: Option<String>,
    is_broken_pipe: bool,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            span: Span::default(),
            help: None,
            is_broken_pipe: false,
        }))
    }

    /// An error of the kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of the kind [`ErrorKind::Unsupported`].
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// An error of the kind [`ErrorKind::Exhausted`].
    pub fn exhausted(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Exhausted, message)
    }

    /// An error of the kind [`ErrorKind::Internal`].
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message).help("this is a bug in vulkhlo: please report it with the module")
    }

    /// Says where, unless that is already known.
    pub fn at(mut self, span: &Span) -> Self {
        if self.0.span.line == 0 {
            (self.0.span.line, self.0.span.column) = (span.line, span.column);
            self.0.span.file = span.file.clone().or(self.0.span.file.take());
        }
        self
    }

    /// Names the file, unless one is already named.
    pub fn in_file(mut self, file: &str) -> Self {
        self.0.span.file.get_or_insert_with(|| file.into());
        self
    }

    /// Puts `subject: ` before the message.
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        let subject = subject.to_string();
        if !subject.is_empty() {
            self.0.message = format!("{subject}: {}", self.0.message);
        }
        self
    }

    /// Says what to do.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Where it went wrong.
    pub fn span(&self) -> &Span {
        &self.0.span
    }

    /// Whether it is only that the reader of a pipe has left.
    #[doc(hidden)]
    pub fn is_broken_pipe(&self) -> bool {
        self.0.is_broken_pipe
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Span { file, line, column } = &self.span;
        let numbers = [line, column].into_iter().take_while(|&&n| n > 0).map(u32::to_string);
        let place: Vec<String> = file.iter().map(|file| file.to_string()).chain(numbers).collect();
        if !place.is_empty() {
            write!(f, "{}: ", place.join(":"))?;
        }
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

/// The same as `Display`, so that `unwrap` and `?` in `main` show a readable message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let mut own = Self::new(ErrorKind::Io, error.to_string());
        own.0.is_broken_pipe = error.kind() == std::io::ErrorKind::BrokenPipe;
        own
    }
}
