//! Processes share memory only on Linux. Elsewhere no rank has a domain, so all use gRPC.

use std::fs::File;

use super::Port;
use crate::rendezvous::Card;
use crate::{Error, Result};

pub(crate) fn domain() -> Option<String> {
    None
}

pub(crate) fn create(_ranks: usize, _card: &mut Card) -> Result<File> {
    Err(unavailable())
}

pub(crate) fn open(_maker: &Card, _rank: usize, _ranks: usize) -> Result<Port> {
    Err(unavailable())
}

fn unavailable() -> Error {
    Error::cannot("share memory between processes", "this is not Linux")
}
