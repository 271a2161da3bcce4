//! The algorithms, as lists of steps for one rank. Nothing here knows how bytes travel.
//!
//! Every collective opens with the same pattern of messages, the butterfly. Ranks that disagree on the call therefore
//! still meet, and compare signatures; and no rank gets past the butterfly unless all agree. Small messages ride on
//! the butterfly itself, and the algorithms for large ones follow an empty one.

use std::ops::Range;

use crate::signature::Operation;

/// Up to this many bytes, the number of rounds matters more than the bytes sent.
const SMALL_BYTES: usize = 16 << 10;

/// Above this many bytes for each rank, a ring's steps are long enough to hide that there are many.
const RING_BYTES_PER_RANK: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Algorithm {
    /// Recursive doubling: log₂ p rounds.
    Butterfly,
    /// Reduce-scatter by recursive halving, then all-gather by doubling: 2 log₂ p rounds, and few bytes.
    Halving,
    /// Neighbours only, piece by piece: the fewest bytes for any p.
    Ring,
    /// Each rank talks to every other in turn.
    Pairwise,
}

impl Algorithm {
    /// `bytes` is the length of the call's longer buffer. The choice depends on nothing else, and so neither does the
    /// order of a floating-point sum.
    pub fn choose(operation: Operation, bytes: usize, ranks: usize) -> Self {
        let small = bytes <= SMALL_BYTES;
        let large = ranks > 2 && bytes > ranks * RING_BYTES_PER_RANK;
        match operation {
            Operation::AllReduce(_) | Operation::AllGather | Operation::Broadcast { .. } if large => Self::Ring,
            Operation::AllReduce(_) if ranks > 2 && !small => Self::Halving,
            Operation::ReduceScatter(_) if !small => Self::Pairwise,
            Operation::AllToAll | Operation::Transfer { .. } => Self::Pairwise,
            _ => Self::Butterfly,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Buffer {
    Input,
    Output,
    /// As long as the input. Only small messages use it.
    Scratch,
}

/// One message. `peer` is a place in the group. An empty message is still sent, for its signature.
#[derive(Clone, Debug)]
pub(crate) struct Message {
    pub peer: usize,
    pub buffer: Buffer,
    pub bytes: Range<usize>,
}

/// What becomes of the bytes that arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    Overwrite,
    Reduce,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// Fills the scratch buffer with the input.
    LoadScratch,
    /// Copies bytes of the input or of the scratch buffer to the output.
    Keep { buffer: Buffer, bytes: Range<usize>, at: usize },
    /// Sends and receives at once. The two ranges are disjoint, or else equal and with the same peer.
    Exchange { send: Option<Message>, receive: Option<Message>, arrival: Arrival },
}

/// One rank's view of one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    pub operation: Operation,
    pub algorithm: Algorithm,
    pub ranks: usize,
    pub place: usize,
    pub element_bytes: usize,
    pub input_bytes: usize,
    pub output_bytes: usize,
    /// How much a ring passes on at a time: the same on all ranks, and whole elements. It does not affect results.
    pub piece_bytes: usize,
}

impl Schedule {
    /// Appends the steps of one stage, or none after the last. Stages keep the list short however long the message is.
    pub fn stage(&self, stage: usize, steps: &mut Vec<Step>) {
        let mut writer = Writer { schedule: self, buffer: Buffer::Output, steps };
        match stage.checked_sub(1) {
            None => writer.opening(),
            Some(piece) if self.algorithm == Algorithm::Ring => writer.ring_stage(piece),
            Some(_) => {}
        }
    }
}

/// A group folded to a power of two: each of the first `pairs` pairs of ranks acts as one node, through its odd rank.
#[derive(Clone, Copy)]
struct Folded {
    nodes: usize,
    pairs: usize,
}

impl Folded {
    fn new(ranks: usize) -> Self {
        let nodes = 1 << ranks.ilog2();
        Self { nodes, pairs: ranks - nodes }
    }

    fn node_of(self, place: usize) -> usize {
        place - (place.div_ceil(2)).min(self.pairs)
    }

    /// The ranks of the aligned run of `width` nodes that holds `node`.
    fn ranks_around(self, node: usize, width: usize) -> Range<usize> {
        let first_rank = |node: usize| node + node.min(self.pairs);
        let start = node & !(width - 1);
        first_rank(start)..first_rank(start + width)
    }

    fn speaker(self, node: usize) -> usize {
        self.ranks_around(node, 1).end - 1
    }

    /// 1, 2, 4, ...: the distance between partners in each round.
    fn distances(self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.nodes.ilog2()).map(|round| 1 << round)
    }
}

struct Writer<'a> {
    schedule: &'a Schedule,
    /// The buffer that messages leave from and arrive in.
    buffer: Buffer,
    steps: &'a mut Vec<Step>,
}

type Part = Option<(usize, Range<usize>)>;

impl Writer<'_> {
    fn opening(&mut self) {
        let &Schedule { operation, algorithm, place, input_bytes, output_bytes, .. } = self.schedule;
        if let Operation::AllGather = operation {
            self.keep(Buffer::Input, 0..input_bytes, place * input_bytes);
        }
        match (operation, algorithm) {
            (Operation::Transfer { to, from }, _) => self.transfer(to, from),
            (Operation::AllReduce(_), Algorithm::Butterfly) => self.butterfly(Arrival::Reduce, |_| 0..output_bytes),
            (Operation::AllGather, Algorithm::Butterfly) => {
                self.butterfly(Arrival::Overwrite, |ranks| ranks.start * input_bytes..ranks.end * input_bytes);
            }
            (Operation::Broadcast { root }, Algorithm::Butterfly) => {
                self.butterfly(Arrival::Overwrite, |ranks| if ranks.contains(&root) { 0..output_bytes } else { 0..0 });
            }
            (Operation::ReduceScatter(_), Algorithm::Butterfly) => {
                self.steps.push(Step::LoadScratch);
                self.buffer = Buffer::Scratch;
                self.butterfly(Arrival::Reduce, |_| 0..input_bytes);
                self.keep(Buffer::Scratch, place * output_bytes..(place + 1) * output_bytes, 0);
            }
            _ => {
                self.butterfly(Arrival::Overwrite, |_| 0..0);
                match algorithm {
                    Algorithm::Halving => self.halving(),
                    Algorithm::Pairwise => self.pairwise(),
                    Algorithm::Butterfly | Algorithm::Ring => {}
                }
            }
        }
    }

    /// Each message passes on what its sender has heard from a run of ranks; `known` says which bytes that is.
    fn butterfly(&mut self, arrival: Arrival, known: impl Fn(Range<usize>) -> Range<usize>) {
        self.folded(arrival, &known, |writer, folded, node| {
            for distance in folded.distances() {
                let (other, peer) = (node ^ distance, folded.speaker(node ^ distance));
                let [ours, theirs] = [node, other].map(|node| known(folded.ranks_around(node, distance)));
                writer.exchange(Some((peer, ours)), Some((peer, theirs)), arrival);
            }
        });
    }

    /// Runs `among_nodes` on a power of two of ranks. Each other rank hands in its part first, and gets all back last.
    fn folded(
        &mut self,
        arrival: Arrival,
        known: &impl Fn(Range<usize>) -> Range<usize>,
        among_nodes: impl FnOnce(&mut Self, Folded, usize),
    ) {
        let &Schedule { ranks, place, .. } = self.schedule;
        let folded = Folded::new(ranks);
        if place >= 2 * folded.pairs {
            among_nodes(self, folded, folded.node_of(place));
        } else if place.is_multiple_of(2) {
            self.exchange(Some((place + 1, known(place..place + 1))), None, arrival);
            self.exchange(None, Some((place + 1, known(0..ranks))), Arrival::Overwrite);
        } else {
            self.exchange(None, Some((place - 1, known(place - 1..place))), arrival);
            among_nodes(self, folded, folded.node_of(place));
            self.exchange(Some((place - 1, known(0..ranks))), None, arrival);
        }
    }

    fn halving(&mut self) {
        let output_bytes = self.schedule.output_bytes;
        self.folded(Arrival::Reduce, &|_| 0..output_bytes, |writer, folded, node| {
            // The peer at `distance`, then the half that this node looks after, then the peer's half.
            let halves = |writer: &Self, distance: usize| {
                let half = |node: usize| {
                    let start = node & !(distance - 1);
                    writer.shares(start..start + distance, folded.nodes)
                };
                (folded.speaker(node ^ distance), half(node), half(node ^ distance))
            };
            for distance in folded.distances().rev() {
                let (peer, ours, theirs) = halves(writer, distance);
                writer.exchange(Some((peer, theirs)), Some((peer, ours)), Arrival::Reduce);
            }
            for distance in folded.distances() {
                let (peer, ours, theirs) = halves(writer, distance);
                writer.exchange(Some((peer, ours)), Some((peer, theirs)), Arrival::Overwrite);
            }
        });
    }

    /// All-to-all, or reduce-scatter: block `i` of every input goes straight to rank `i`.
    fn pairwise(&mut self) {
        let &Schedule { operation, ranks, place, input_bytes, .. } = self.schedule;
        let block = |index: usize| index * (input_bytes / ranks)..(index + 1) * (input_bytes / ranks);
        let reduces = matches!(operation, Operation::ReduceScatter(_));
        let target = |from: usize| block(if reduces { 0 } else { from });
        self.keep(Buffer::Input, block(place), target(place).start);
        for distance in 1..ranks {
            let (to, from) = ((place + distance) % ranks, (place + ranks - distance) % ranks);
            self.steps.push(Step::Exchange {
                send: Some(Message { peer: to, buffer: Buffer::Input, bytes: block(to) }),
                receive: Some(Message { peer: from, buffer: Buffer::Output, bytes: target(from) }),
                arrival: if reduces { Arrival::Reduce } else { Arrival::Overwrite },
            });
        }
    }

    fn transfer(&mut self, to: Option<usize>, from: Option<usize>) {
        let &Schedule { place, input_bytes, output_bytes, .. } = self.schedule;
        if to == Some(place) {
            return self.keep(Buffer::Input, 0..input_bytes, 0);
        }
        self.steps.push(Step::Exchange {
            send: to.map(|peer| Message { peer, buffer: Buffer::Input, bytes: 0..input_bytes }),
            receive: from.map(|peer| Message { peer, buffer: Buffer::Output, bytes: 0..output_bytes }),
            arrival: Arrival::Overwrite,
        });
    }

    fn ring_stage(&mut self, piece: usize) {
        let &Schedule { operation, ranks, place, element_bytes, output_bytes, piece_bytes, .. } = self.schedule;
        if let Operation::Broadcast { root } = operation {
            return self.chain_stage(root, piece);
        }
        let longest_share = (output_bytes / element_bytes).div_ceil(ranks) * element_bytes;
        if piece * piece_bytes >= longest_share {
            return;
        }
        if let Operation::AllReduce(_) = operation {
            // A share starts at its owner's successor, so that its sum is complete on reaching the owner.
            self.round_the_ring(piece, place + ranks - 1, Arrival::Reduce);
        }
        self.round_the_ring(piece, place, Arrival::Overwrite);
    }

    /// Sends a piece of share `first` to the next rank, then passes on whatever came from the previous one.
    fn round_the_ring(&mut self, piece: usize, first: usize, arrival: Arrival) {
        let &Schedule { ranks, place, .. } = self.schedule;
        for round in 0..ranks - 1 {
            let [sent, received] = [round, round + 1].map(|behind| {
                let share = (first + ranks - behind) % ranks;
                self.piece_of(self.shares(share..share + 1, ranks), piece)
            });
            self.exchange(Some(((place + 1) % ranks, sent)), Some(((place + ranks - 1) % ranks, received)), arrival);
        }
    }

    /// A broadcast along the ring: each rank passes one piece on while it receives the next.
    fn chain_stage(&mut self, root: usize, piece: usize) {
        let &Schedule { ranks, place, output_bytes, piece_bytes, .. } = self.schedule;
        let pieces = output_bytes.div_ceil(piece_bytes);
        if piece > pieces {
            return;
        }
        let (next, previous) = ((place + 1) % ranks, (place + ranks - 1) % ranks);
        let send = (next != root && piece > 0).then(|| (next, self.piece_of(0..output_bytes, piece - 1)));
        let receive = (place != root && piece < pieces).then(|| (previous, self.piece_of(0..output_bytes, piece)));
        self.exchange(send, receive, Arrival::Overwrite);
    }

    /// The bytes of some of the `count` nearly equal shares of the output.
    fn shares(&self, shares: Range<usize>, count: usize) -> Range<usize> {
        let &Schedule { element_bytes, output_bytes, .. } = self.schedule;
        let elements = output_bytes / element_bytes;
        let start = |share: usize| (share * (elements / count) + share.min(elements % count)) * element_bytes;
        start(shares.start)..start(shares.end)
    }

    fn piece_of(&self, bytes: Range<usize>, piece: usize) -> Range<usize> {
        let start = |piece: usize| (bytes.start + piece * self.schedule.piece_bytes).min(bytes.end);
        start(piece)..start(piece + 1)
    }

    fn keep(&mut self, buffer: Buffer, bytes: Range<usize>, at: usize) {
        self.steps.push(Step::Keep { buffer, bytes, at });
    }

    fn exchange(&mut self, send: Part, receive: Part, arrival: Arrival) {
        let message = |(peer, bytes)| Message { peer, buffer: self.buffer, bytes };
        self.steps.push(Step::Exchange { send: send.map(message), receive: receive.map(message), arrival });
    }
}
