//! Frames over RecvBuf. A frame's number is its step, and the pair of ranks is its key.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use prost::bytes::Bytes;
use tonic::{Code, Status};

use super::client::{self, Connection};
use super::{Options, RecvBufRequest, Server};
use crate::board::Board;
use crate::pull::window::{WINDOW, Window};
use crate::rendezvous::{Card, Member};
use crate::signature::Signature;
use crate::system::{self, lock};
use crate::transport::{Consumer, Frames};
use crate::{Config, Error, ErrorKind, Result};

const FRAME_BYTES: usize = 1 << 20;

fn device(rank: usize) -> String {
    format!("/job:vulkhlo/replica:0/task:{rank}/device:CPU:0")
}

fn key(from: usize, to: usize) -> String {
    format!("{from}:{to}")
}

fn options(config: &Config) -> Options {
    Options { token: config.token.clone(), tls: config.tls.clone(), retry: true }
}

/// Starts this rank's server, and writes on `card` where it is. `own_ip` is the address that reached the rendezvous.
pub(crate) fn serve(config: &Config, own_ip: IpAddr, card: &mut Card) -> Result<Server> {
    let ip = config.listen.unwrap_or(own_ip);
    let server = Server::bind(SocketAddr::new(ip, 0), &device(config.rank), &options(config))?;
    // On the hub's host, a rank that listens everywhere is found where the hub is.
    let told = if ip.is_unspecified() {
        Some(own_ip).filter(|ip| !ip.is_unspecified() && !ip.is_loopback())
    } else {
        Some(ip)
    };
    (card.ip, card.port, card.incarnation) =
        (told.map(|ip| ip.to_string()), server.address().port().into(), server.incarnation());
    Ok(server)
}

/// tonic allocates buffers for each call. glibc would hand their pages back to the kernel between frames, and faulting
/// them in again costs a third of a transfer's time. It keeps twice the largest block that it has seen freed.
fn keep_freed_frames_mapped() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4 * WINDOW * FRAME_BYTES)));
}

pub(crate) struct Link {
    rank: usize,
    peers: HashMap<usize, Peer>,
    /// The peers that may have an acknowledgement to give or to get.
    busy: BTreeSet<usize>,
    request_id: i64,
    board: Arc<Board>,
    shared: Arc<Shared>,
    server: Server,
}

/// What the network's thread shares with the rank's.
struct Shared {
    wake_rank: Box<dyn Fn() + Send + Sync>,
    spare_buffers: Mutex<Vec<Vec<u8>>>,
}

struct Peer {
    address: SocketAddr,
    incarnation: u64,
    connection: Connection,
    sent: i64,
    unacknowledged: Arc<AtomicUsize>,
    unfinished_pulls: Arc<AtomicUsize>,
    window: Arc<Mutex<Window<Result<Bytes, Status>>>>,
}

/// A frame on offer. The server drops it when it is acknowledged, which makes room for another.
struct Outgoing {
    buffer: Vec<u8>,
    unacknowledged: Arc<AtomicUsize>,
    shared: Arc<Shared>,
}

impl AsRef<[u8]> for Outgoing {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        lock(&self.shared.spare_buffers).push(std::mem::take(&mut self.buffer));
        self.unacknowledged.fetch_sub(1, Ordering::Release);
        (self.shared.wake_rank)();
    }
}

impl Link {
    /// Links this rank to the `far` ones, whose cards are among `cards`.
    pub fn new(
        server: Server,
        config: &Config,
        member: &Member,
        cards: &[Card],
        far: &[usize],
        wake_rank: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        keep_freed_frames_mapped();
        let (hub_ip, _) = member.ips();
        let peer = |&rank: &usize| {
            let Card { ip, port, incarnation, .. } = &cards[rank];
            let address = SocketAddr::new(ip.as_ref().and_then(|ip| ip.parse().ok()).unwrap_or(hub_ip), *port as u16);
            let connection = Connection::new(address, &options(config), &server.runtime)?;
            let (unacknowledged, unfinished_pulls) = Default::default();
            let window = Arc::new(Mutex::new(Window::new(FRAME_BYTES)));
            Ok((
                rank,
                Peer {
                    address,
                    incarnation: *incarnation,
                    connection,
                    sent: 0,
                    unacknowledged,
                    unfinished_pulls,
                    window,
                },
            ))
        };
        Ok(Self {
            rank: config.rank,
            peers: far.iter().map(peer).collect::<Result<_>>()?,
            busy: BTreeSet::new(),
            // Far from both 0 and overflow, and from the ids of other ranks.
            request_id: (system::random()? >> 2) as i64,
            board: member.board.clone(),
            shared: Arc::new(Shared { wake_rank: Box::new(wake_rank), spare_buffers: Mutex::default() }),
            server,
        })
    }

    fn start_pull(&mut self, from: usize, number: i64, payload_bytes: usize) {
        self.request_id += 1;
        let peer = &self.peers[&from];
        let request = RecvBufRequest {
            step_id: number,
            buf_rendezvous_key: key(from, self.rank),
            num_bytes: (Signature::BYTES + payload_bytes) as i64,
            src_device: device(from),
            dst_device: device(self.rank),
            request_id: self.request_id,
            src_incarnation: peer.incarnation,
            ..RecvBufRequest::default()
        };
        let (connection, window, shared) = (peer.connection.clone(), peer.window.clone(), self.shared.clone());
        let unfinished = peer.unfinished_pulls.clone();
        unfinished.fetch_add(1, Ordering::Relaxed);
        self.server.runtime.handle.spawn(async move {
            let pulled = connection.pull(&request).await.map(|pulled| pulled.bytes);
            let arrived = pulled.is_ok();
            lock(&window).arrive(number, pulled);
            (shared.wake_rank)();
            // The rank waits for the first try only: the peer may have got that one, and exited before it answered.
            let missed = arrived && connection.acknowledge(request.request_id, false).await.is_err();
            unfinished.fetch_sub(1, Ordering::Release);
            (shared.wake_rank)();
            if missed {
                // If this never gets through, the peer's own wait ends in an error.
                let _ = connection.acknowledge(request.request_id, true).await;
            }
        });
        self.busy.insert(from);
    }

    fn explain(&self, peer: usize, status: &Status) -> Error {
        let (address, problem) = (self.peers[&peer].address, client::describe(status));
        let lost = |what: String| Error::of_rank(ErrorKind::RankLost, peer, what);
        match status.code() {
            Code::FailedPrecondition => lost(format!("has been restarted: another process answers at {address}")),
            _ => self.board.loss_of(peer).unwrap_or_else(|| lost(format!("cannot be reached at {address}: {problem}"))),
        }
    }
}

impl Frames for Link {
    fn try_send(&mut self, to: usize, signature: &Signature, rest: &[u8]) -> Result<Option<usize>> {
        let peer = self.peers.get_mut(&to).expect("the link has every peer that shared memory lacks");
        if peer.unacknowledged.load(Ordering::Acquire) >= WINDOW {
            return Ok(None);
        }
        let (mut buffer, length) =
            (lock(&self.shared.spare_buffers).pop().unwrap_or_default(), rest.len().min(FRAME_BYTES));
        buffer.clear();
        buffer.reserve_exact(Signature::BYTES + length);
        buffer.extend_from_slice(bytemuck::bytes_of(signature));
        buffer.extend_from_slice(&rest[..length]);
        peer.unacknowledged.fetch_add(1, Ordering::Relaxed);
        let frame = Outgoing { buffer, unacknowledged: peer.unacknowledged.clone(), shared: self.shared.clone() };
        self.server.offer_shared((peer.sent, key(self.rank, to)), Bytes::from_owner(frame))?;
        peer.sent += 1;
        self.busy.insert(to);
        Ok(Some(length))
    }

    fn try_receive(&mut self, from: usize, rest: usize, consume: Consumer<'_>) -> Result<bool> {
        let window = self.peers[&from].window.clone();
        let next_request = || lock(&window).next_request(rest);
        while let Some((number, bytes)) = next_request() {
            self.start_pull(from, number, bytes);
        }
        let Some(pulled) = lock(&window).take_next() else { return Ok(false) };
        let frame = match pulled {
            Ok(frame) => frame,
            // The frame has another size, and in its place comes its signature, which will not match.
            Err(status) if status.details().len() == Signature::BYTES => Bytes::copy_from_slice(status.details()),
            Err(status) => return Err(self.explain(from, &status)),
        };
        let (signature, payload) = frame.split_at(Signature::BYTES);
        consume(&bytemuck::pod_read_unaligned(signature), payload).map(|()| true)
    }

    /// Peers pull from this process, which may exit as soon as a collective returns.
    fn undelivered(&mut self, collective: bool) -> Result<Option<usize>> {
        self.busy.retain(|rank| {
            let Peer { unacknowledged, unfinished_pulls, .. } = &self.peers[rank];
            let open = unacknowledged.load(Ordering::Acquire) + unfinished_pulls.load(Ordering::Acquire);
            open > 0 && self.board.loss_of(*rank).is_none()
        });
        Ok(self.busy.first().copied().filter(|_| collective))
    }
}
