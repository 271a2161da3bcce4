//! Ranks in one process: shared memory, and one board for all.

use std::sync::Arc;
use std::time::Duration;

use super::{Consumer, Frames, Joined, Patience, Transport};
use crate::Result;
use crate::board::{Board, Notice};
use crate::shared_memory::{self, Port};
use crate::signature::Signature;

pub(crate) fn create(world_size: usize) -> Result<Vec<Joined>> {
    let (board, patience) = (Arc::new(Board::default()), Patience::among(world_size));
    let join = |(rank, port)| {
        let transport = Box::new(Thread { rank, port, patience, board: board.clone() });
        Joined { transport, rank, world_size, local_rank: rank }
    };
    Ok(Port::within_process(world_size)?.into_iter().enumerate().map(join).collect())
}

struct Thread {
    rank: usize,
    port: Port,
    patience: Patience,
    board: Arc<Board>,
}

impl Frames for Thread {
    fn try_send(&mut self, peer: usize, signature: &Signature, rest: &[u8]) -> Result<Option<usize>> {
        self.port.try_send(peer, signature, rest)
    }

    fn try_receive(&mut self, peer: usize, rest: usize, consume: Consumer<'_>) -> Result<bool> {
        self.port.try_receive(peer, rest, consume)
    }
}

impl Transport for Thread {
    fn piece_bytes(&self) -> usize {
        shared_memory::PIECE_BYTES
    }

    fn patience(&self) -> Patience {
        self.patience
    }

    fn prepare_to_sleep(&mut self) {
        self.port.bell().arm();
    }

    fn sleep(&mut self, _waited: Duration) {
        self.port.bell().wait();
    }

    fn board(&self) -> Arc<Board> {
        self.board.clone()
    }

    fn announce(&mut self, notice: Notice) {
        self.board.post(notice);
    }

    fn leave(&mut self, _patience: Option<Duration>) {
        self.board.post(Notice::left(self.rank));
    }
}
