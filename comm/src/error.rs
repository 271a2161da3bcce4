//! The one error type.

use std::fmt;

/// The result of everything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or a setting is wrong.
    Invalid,
    /// Ranks disagree on the operation, the element type, the length or the group.
    Mismatch,
    /// A rank died, or left while it was still needed.
    RankLost,
    /// A rank did not take part in time.
    Timeout,
    /// A rank called [`Communicator::abort`](crate::Communicator::abort).
    Aborted,
    /// A peer turned a connection or a request down.
    Refused,
    /// The operating system, the network or the MPI library failed.
    System,
    /// A launched job failed after the reader of its standard output had left.
    BrokenPipe,
}

impl ErrorKind {
    /// Every kind that a rank can have. A kind travels between ranks as its place here.
    pub(crate) const ALL: [Self; 7] =
        [Self::Invalid, Self::Mismatch, Self::RankLost, Self::Timeout, Self::Aborted, Self::Refused, Self::System];
}

/// An error that says what happened, and which rank is at fault if one is.
#[derive(Clone, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    rank: Option<usize>,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, rank: None, message: message.into() }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// "cannot `action`: `cause`".
    pub(crate) fn cannot(action: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::System, format!("cannot {action}: {cause}"))
    }

    /// "rank `rank` `predicate`", with that rank at fault.
    pub(crate) fn of_rank(kind: ErrorKind, rank: usize, predicate: impl fmt::Display) -> Self {
        Self::new(kind, format!("rank {rank} {predicate}")).blaming(Some(rank))
    }

    pub(crate) fn blaming(mut self, rank: Option<usize>) -> Self {
        self.0.rank = rank;
        self
    }

    pub(crate) fn help(mut self, help: impl fmt::Display) -> Self {
        self.0.message = format!("{}\n  help: {help}", self.0.message);
        self
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The rank that died, stalled or gave up. It is a rank of the whole job, also inside a subgroup.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }
}

/// The same as `Display`, so that `unwrap` and `?` in `main` show a readable message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
