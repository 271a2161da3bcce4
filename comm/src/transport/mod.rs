//! How frames travel. A frame is a signature and a piece of a message; between two ranks, frames keep their order.

pub(crate) mod mpi;
pub(crate) mod processes;
pub(crate) mod threads;

use std::sync::Arc;
use std::time::Duration;

use crate::Result;
use crate::board::{Board, Notice};
use crate::signature::Signature;

/// Looks at a frame where it lies.
pub(crate) type Consumer<'a> = &'a mut dyn FnMut(&Signature, &[u8]) -> Result<()>;

/// Moves frames without blocking. Peers are ranks of the whole job.
///
/// A message is cut into frames of one size but for the last. That size is a multiple of 8, and the same both ways.
pub(crate) trait Frames {
    /// Sends one frame from the start of `rest` and returns its length, or `None` if the peer has no room yet.
    fn try_send(&mut self, peer: usize, signature: &Signature, rest: &[u8]) -> Result<Option<usize>>;

    /// Hands the next frame to `consume`, if it has come. `rest` bytes of the message are still due.
    fn try_receive(&mut self, peer: usize, rest: usize, consume: Consumer<'_>) -> Result<bool>;

    /// A peer whose frames still depend on this rank, so that the call, `collective` or not, must not return yet.
    fn undelivered(&mut self, _collective: bool) -> Result<Option<usize>> {
        Ok(None)
    }
}

/// A back end.
pub(crate) trait Transport: Frames + Send {
    /// How much a ring should pass on at a time. It is the same on all ranks.
    fn piece_bytes(&self) -> usize;

    fn patience(&self) -> Patience;

    /// Brings the board up to date. A frame that becomes ready from now on cuts the next `sleep` short.
    fn prepare_to_sleep(&mut self);

    /// Sleeps for a few hundredths of a second at most. The rank has `waited` so far.
    fn sleep(&mut self, waited: Duration);

    fn board(&self) -> Arc<Board>;

    /// Posts a notice on all boards, as far as they can be reached, even if the process exits right after.
    fn announce(&mut self, notice: Notice);

    /// Says goodbye. Frames that are still under way get `patience` to arrive; it is `None` after a failure.
    fn leave(&mut self, patience: Option<Duration>);
}

/// What a waiting rank does before it sleeps.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub spin: Duration,
    pub yields: u32,
}

impl Patience {
    /// Spinning pays only while the awaited rank is running, so only if each rank has a core.
    pub fn among(local_ranks: usize) -> Self {
        if std::thread::available_parallelism().is_ok_and(|cores| local_ranks <= cores.get()) {
            Self { spin: Duration::from_micros(200), yields: 0 }
        } else {
            Self { spin: Duration::ZERO, yields: 16 }
        }
    }
}

/// A rank that has met the others.
pub(crate) struct Joined {
    pub transport: Box<dyn Transport>,
    pub rank: usize,
    pub world_size: usize,
    pub local_rank: usize,
}
