//! Ranks that an MPI launcher started. MPI only carries the frames: the algorithms are ours, so results have the same
//! bits as on the other back ends, and mismatches and stalls are caught in the same way.

mod library;

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use library::{Channel, Library, Request};
use prost::Message;

use super::{Consumer, Frames, Joined, Patience, Transport};
use crate::board::{self, Board, Notice};
use crate::signature::Signature;
use crate::system::{self, lock};
use crate::{Config, Error, Result};

const FRAME_TAG: c_int = 1;
const NOTICE_TAG: c_int = 2;

/// A frame starts with its signature and the length of its payload.
const HEADER_BYTES: usize = Signature::BYTES + 8;
const FRAME_BYTES: usize = 256 << 10;
const NOTICE_BYTES: usize = 4 << 10;

/// In place of a length: the last frame that its sender will ever send.
const GOODBYE: u64 = u64::MAX;

/// Frames under way to one peer.
const WINDOW: usize = 4;

/// After a failure, how long a rank waits for the others to leave before it lets the launcher end them.
const PARTING: Duration = Duration::from_secs(5);

/// MPI starts and ends once in a process, however many communicators come and go.
static PROCESS: Mutex<Process> =
    Mutex::new(Process { library: None, ours: false, ended: false, open: 0, parting: Vec::new() });

struct Process {
    library: Option<&'static Library>,
    /// Whether we started MPI, and so must end it.
    ours: bool,
    ended: bool,
    open: usize,
    /// Those that this rank has left, but some other has not.
    parting: Vec<Peers>,
}

pub(crate) fn join(config: &Config) -> Result<Joined> {
    let mut process = lock(&PROCESS);
    let library = match process.library {
        _ if process.ended => return Err(Error::invalid("MPI has ended")),
        Some(library) => library,
        None => {
            let library = &*Box::leak(Box::new(Library::find(config.mpi_library.as_deref())?));
            process.ours = library.initialize()?;
            if process.ours {
                library::finalize_at_exit();
            }
            process.library.insert(library)
        }
    };
    process.parting.extract_if(.., |peers| peers.all_have_left().unwrap_or(false)).for_each(Peers::close);
    process.open += 1;
    let channel = Channel::open(library)?;
    let (rank, world_size) = (channel.rank, channel.size);
    if config.world_size > 1 && (config.rank, config.world_size) != (rank, world_size) {
        let launcher = format!("the launcher started this process as rank {} of {}", config.rank, config.world_size);
        return Err(Error::invalid(format!(
            "{launcher}, but {} makes it rank {rank} of {world_size}",
            library.path.display()
        ))
        .help("start it with that library's own `mpirun`, or set VULKHLO_MPI_LIBRARY to the launcher's library"));
    }
    Config::new(rank, world_size).check()?;
    let patience = Patience { yields: 1000, ..Patience::among(config.local_size.unwrap_or(1)) };
    let transport = Box::new(Mpi { peers: Some(Peers::new(channel)?), patience });
    Ok(Joined { transport, rank, world_size, local_rank: config.local_rank.unwrap_or(rank) })
}

/// As the process exits: waits for the other ranks to leave, and returns the library if MPI can end in good order.
/// Ending it otherwise would wait for ever, while exiting without that makes the launcher end the job.
fn settle() -> Option<&'static Library> {
    let mut process = PROCESS.try_lock().ok()?;
    process.ended = true;
    let orderly = process.open == 0 && process.parting.drain(..).all(|peers| peers.part(Duration::MAX));
    process.library.filter(|_| orderly)
}

#[derive(Default)]
struct Peer {
    sending: VecDeque<Request>,
    receiving: Option<Request>,
    has_left: bool,
}

struct Peers {
    channel: Channel,
    peers: Vec<Peer>,
    /// The peers whose `sending` is not empty.
    busy: Vec<usize>,
    spare_frames: Vec<Vec<u8>>,
    board: Arc<Board>,
    next_notice: Request,
    notices_sent: Vec<Request>,
}

impl Peers {
    fn new(channel: Channel) -> Result<Self> {
        Ok(Self {
            peers: (0..channel.size).map(|_| Peer::default()).collect(),
            busy: Vec::new(),
            spare_frames: Vec::new(),
            board: Arc::default(),
            next_notice: channel.receive(vec![0; NOTICE_BYTES], None, NOTICE_TAG)?,
            notices_sent: Vec::new(),
            channel,
        })
    }

    fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let rank = self.channel.rank;
        (0..self.channel.size).filter(move |&peer| peer != rank)
    }

    fn frame(&mut self) -> Vec<u8> {
        self.spare_frames.pop().unwrap_or_else(|| vec![0; HEADER_BYTES + FRAME_BYTES])
    }

    fn send(&mut self, peer: usize, frame: Vec<u8>, length: usize) -> Result<()> {
        self.peers[peer].sending.push_back(self.channel.send(frame, length, peer, FRAME_TAG)?);
        if !self.busy.contains(&peer) {
            self.busy.push(peer);
        }
        Ok(())
    }

    /// Takes back the buffers of sends that are complete.
    fn reclaim(&mut self) -> Result<()> {
        for &peer in &self.busy {
            let sending = &mut self.peers[peer].sending;
            while let Some(frame) = sending.front_mut().map(|request| self.channel.test(request)).transpose()?.flatten()
            {
                sending.pop_front();
                self.spare_frames.extend(Some(frame).filter(|frame| frame.len() == HEADER_BYTES + FRAME_BYTES));
            }
        }
        self.busy.retain(|&peer| !self.peers[peer].sending.is_empty());
        Ok(())
    }

    /// Hands over the next frame from `peer`, unless it has not come or is the goodbye.
    fn receive(&mut self, peer: usize, consume: Consumer<'_>) -> Result<bool> {
        let mut request = match self.peers[peer].receiving.take() {
            Some(request) => request,
            None => {
                let frame = self.frame();
                self.channel.receive(frame, Some(peer), FRAME_TAG)?
            }
        };
        let Some(frame) = self.channel.test(&mut request)? else {
            self.peers[peer].receiving = Some(request);
            return Ok(false);
        };
        let signature = bytemuck::pod_read_unaligned(&frame[..Signature::BYTES]);
        let length: u64 = bytemuck::pod_read_unaligned(&frame[Signature::BYTES..HEADER_BYTES]);
        if length == GOODBYE {
            self.peers[peer].has_left = true;
        } else {
            consume(&signature, &frame[HEADER_BYTES..][..length.min(FRAME_BYTES as u64) as usize])?;
        }
        self.spare_frames.push(frame);
        Ok(length != GOODBYE)
    }

    fn poll_notices(&mut self) -> Result<()> {
        while let Some(buffer) = self.channel.test(&mut self.next_notice)? {
            self.board.post(Notice::decode_length_delimited(buffer.as_slice()).unwrap_or_default());
            self.next_notice = self.channel.receive(buffer, None, NOTICE_TAG)?;
        }
        self.notices_sent.retain_mut(|request| matches!(self.channel.test(request), Ok(None)));
        Ok(())
    }

    fn say_goodbye(&mut self) -> Result<()> {
        let goodbye = [&[0; Signature::BYTES][..], &GOODBYE.to_ne_bytes()].concat();
        self.others().try_for_each(|peer| self.send(peer, goodbye.clone(), HEADER_BYTES))
    }

    /// Discards frames up to each peer's goodbye, since MPI must not end with messages under way.
    fn all_have_left(&mut self) -> Result<bool> {
        for peer in self.others() {
            while !self.peers[peer].has_left && self.receive(peer, &mut |_, _| Ok(()))? {}
        }
        self.reclaim()?;
        self.poll_notices()?;
        Ok(self.busy.is_empty() && self.others().all(|peer| self.peers[peer].has_left))
    }

    /// Waits for the others to leave too, and returns whether they did.
    fn part(mut self, limit: Duration) -> bool {
        let (mut outcome, mut failed_at) = (Ok(false), None);
        system::wait_until(limit, || {
            outcome = self.all_have_left();
            let failed = self.board.failure().or_else(|| self.board.first_death()).is_some();
            !matches!(outcome, Ok(false)) || failed && failed_at.get_or_insert_with(Instant::now).elapsed() > PARTING
        });
        outcome.unwrap_or(false).then(|| self.close()).is_some()
    }

    fn close(self) {
        self.channel.close(self.next_notice);
    }
}

struct Mpi {
    /// Taken on leaving.
    peers: Option<Peers>,
    patience: Patience,
}

impl Mpi {
    fn peers(&mut self) -> &mut Peers {
        self.peers.as_mut().expect("leaving is the last thing that a rank does")
    }
}

impl Frames for Mpi {
    fn try_send(&mut self, peer: usize, signature: &Signature, rest: &[u8]) -> Result<Option<usize>> {
        let peers = self.peers();
        peers.reclaim()?;
        if peers.peers[peer].sending.len() >= WINDOW {
            return Ok(None);
        }
        let (mut frame, length) = (peers.frame(), rest.len().min(FRAME_BYTES));
        frame[..Signature::BYTES].copy_from_slice(bytemuck::bytes_of(signature));
        frame[Signature::BYTES..HEADER_BYTES].copy_from_slice(&(length as u64).to_ne_bytes());
        frame[HEADER_BYTES..][..length].copy_from_slice(&rest[..length]);
        peers.send(peer, frame, HEADER_BYTES + length)?;
        Ok(Some(length))
    }

    fn try_receive(&mut self, peer: usize, _rest: usize, consume: Consumer<'_>) -> Result<bool> {
        let peers = self.peers();
        if peers.peers[peer].has_left {
            // If it left because of an error, the notice was sent before the goodbye.
            peers.poll_notices()?;
            return Err(peers.board.first_death().unwrap_or_else(|| board::left_early(peer)));
        }
        peers.receive(peer, consume)
    }

    /// MPI may move data only during its calls, so none can be left behind.
    fn undelivered(&mut self, _collective: bool) -> Result<Option<usize>> {
        let peers = self.peers();
        peers.reclaim()?;
        Ok(peers.busy.first().copied())
    }
}

impl Transport for Mpi {
    fn piece_bytes(&self) -> usize {
        WINDOW * FRAME_BYTES
    }

    fn patience(&self) -> Patience {
        self.patience
    }

    fn prepare_to_sleep(&mut self) {
        let peers = self.peers();
        if let Err(error) = peers.poll_notices() {
            peers.board.post(Notice::failed(peers.channel.rank, &error));
        }
    }

    fn sleep(&mut self, waited: Duration) {
        std::thread::sleep((waited / 32).min(Duration::from_millis(2)));
    }

    fn board(&self) -> Arc<Board> {
        self.peers.as_ref().map(|peers| peers.board.clone()).unwrap_or_default()
    }

    fn announce(&mut self, notice: Notice) {
        let (peers, bytes) = (self.peers(), notice.encode_length_delimited_to_vec());
        peers.board.post(notice);
        for peer in peers.others() {
            peers.notices_sent.extend(peers.channel.send(bytes.clone(), bytes.len(), peer, NOTICE_TAG).ok());
        }
        system::wait_until(Duration::from_secs(1), || peers.poll_notices().is_err() || peers.notices_sent.is_empty());
    }

    fn leave(&mut self, patience: Option<Duration>) {
        let Some(mut peers) = self.peers.take() else { return };
        if peers.say_goodbye().is_err() {
            return;
        }
        system::wait_until(Duration::from_secs(1), || peers.reclaim().is_err() || peers.busy.is_empty());
        let mut process = lock(&PROCESS);
        process.open -= 1;
        if process.ours {
            return process.parting.push(peers);
        }
        // The program may end MPI as soon as this returns.
        drop(process);
        peers.part(patience.unwrap_or(PARTING));
    }
}
