//! Runs every algorithm on one thread, over a seeded network that delays, reorders and repeats messages.
//!
//! The schedules, their execution and both sides of the pull protocol are the real ones. Only the wire is not.

use std::rc::Rc;

use fastrand::Rng;

use crate::element::DataType;
use crate::execution::{Call, Execution, Progress, Workspace};
use crate::pull::table::{Answer, Refusal, Request, Table};
use crate::pull::window::{WINDOW, Window};
use crate::schedule::{Algorithm, Schedule};
use crate::signature::{Group, Operation, Signature};
use crate::transport::{Consumer, Frames};
use crate::{ErrorKind, ReduceOp, Result};

const FRAME_BYTES: usize = 32;
const PIECE_BYTES: usize = 48;

/// A frame between two ranks.
#[derive(Clone, Copy)]
struct Ticket {
    from: usize,
    to: usize,
    number: i64,
}

#[derive(Clone)]
enum Packet {
    Request(Ticket, usize),
    Response(Ticket, Rc<[u8]>),
    Acknowledgement(Ticket),
}

struct Pair {
    sent: i64,
    /// Frames that the producer has offered. One is acknowledged when nobody else holds it.
    offered: Vec<Rc<[u8]>>,
    window: Window<Vec<u8>>,
}

struct Network {
    random: Rng,
    ranks: usize,
    under_way: Vec<Packet>,
    tables: Vec<Table<Rc<[u8]>, Ticket>>,
    pairs: Vec<Pair>,
    /// The rank whose turn it is.
    current: usize,
}

impl Network {
    fn new(ranks: usize, seed: u64) -> Self {
        let pair = |_| Pair { sent: 0, offered: Vec::new(), window: Window::new(FRAME_BYTES) };
        let (tables, pairs) = ((0..ranks).map(|_| Table::new()).collect(), (0..ranks * ranks).map(pair).collect());
        Self { random: Rng::with_seed(seed), ranks, under_way: Vec::new(), tables, pairs, current: 0 }
    }

    fn pair(&mut self, from: usize, to: usize) -> &mut Pair {
        &mut self.pairs[from * self.ranks + to]
    }

    fn request_id(&self, ticket: Ticket) -> i64 {
        1 + ticket.number * self.ranks as i64 + ticket.to as i64
    }

    /// Delivers any one packet, and now and then leaves it to be delivered again. Returns the rank that got it.
    fn deliver(&mut self) -> Option<usize> {
        let place = self.random.choice(0..self.under_way.len())?;
        let packet =
            if self.random.u8(..8) == 0 { self.under_way[place].clone() } else { self.under_way.swap_remove(place) };
        Some(match packet {
            Packet::Request(ticket, bytes) => {
                let request = Request { id: self.request_id(ticket), bytes, caller: ticket };
                let answer = self.tables[ticket.from].request((ticket.number, ticket.to.to_string()), request);
                self.answer(answer);
                ticket.from
            }
            Packet::Response(ticket, frame) => {
                self.pair(ticket.from, ticket.to).window.arrive(ticket.number, frame.to_vec());
                self.under_way.push(Packet::Acknowledgement(ticket));
                ticket.to
            }
            Packet::Acknowledgement(ticket) => {
                let id = self.request_id(ticket);
                self.tables[ticket.from].acknowledge(id);
                ticket.from
            }
        })
    }

    fn answer(&mut self, answer: Answer<Rc<[u8]>, Ticket>) {
        match answer {
            Some((ticket, Ok(frame))) => self.under_way.push(Packet::Response(ticket, frame[..].into())),
            Some((ticket, Err(Refusal::WrongSize(frame)))) => {
                self.under_way.push(Packet::Response(ticket, frame[..Signature::BYTES].into()));
            }
            Some((_, Err(refusal))) => assert_eq!(refusal, Refusal::Repeated),
            None => {}
        }
    }
}

impl Frames for Network {
    fn try_send(&mut self, to: usize, signature: &Signature, rest: &[u8]) -> Result<Option<usize>> {
        let (from, length) = (self.current, rest.len().min(FRAME_BYTES));
        let pair = self.pair(from, to);
        pair.offered.retain(|frame| Rc::strong_count(frame) > 1);
        if pair.offered.len() >= WINDOW {
            return Ok(None);
        }
        let frame: Rc<[u8]> = [bytemuck::bytes_of(signature), &rest[..length]].concat().into();
        pair.offered.push(frame.clone());
        pair.sent += 1;
        let key = (pair.sent - 1, to.to_string());
        let answer = self.tables[from].offer(key, frame);
        self.answer(answer);
        Ok(Some(length))
    }

    fn try_receive(&mut self, from: usize, rest: usize, consume: Consumer<'_>) -> Result<bool> {
        let to = self.current;
        while let Some((number, bytes)) = self.pair(from, to).window.next_request(rest) {
            self.under_way.push(Packet::Request(Ticket { from, to, number }, Signature::BYTES + bytes));
        }
        let Some(frame) = self.pair(from, to).window.take_next() else { return Ok(false) };
        let (signature, payload) = frame.split_at(Signature::BYTES);
        consume(&bytemuck::pod_read_unaligned(signature), payload).map(|()| true)
    }
}

/// One rank's call, on 32-bit elements.
#[derive(Clone)]
struct Rank {
    operation: Operation,
    algorithm: Algorithm,
    element: DataType,
    input: Vec<u32>,
    output: Vec<u32>,
}

/// Runs until nothing can move. A rank's outcome is `None` if it still waits.
fn simulate(ranks: &mut [Rank], seed: u64) -> Vec<Option<Result<()>>> {
    let size = ranks.len();
    let groups: Vec<_> = (0..size).map(|place| Group::new((0..size).collect(), place)).collect();
    let mut workspaces: Vec<_> = (0..size).map(|_| Workspace::default()).collect();
    let mut executions = Vec::new();
    for ((rank, group), workspace) in ranks.iter_mut().zip(&groups).zip(&mut workspaces) {
        let (input, output) = (bytemuck::cast_slice(&rank.input), bytemuck::cast_slice_mut(&mut rank.output));
        let call = Call { operation: rank.operation, element: rank.element, input, output };
        let schedule = Schedule { algorithm: rank.algorithm, ..call.schedule(group, PIECE_BYTES) };
        executions.push(Execution::new(call, schedule, group, workspace).unwrap());
    }

    let (mut network, mut outcomes) = (Network::new(size, seed), vec![None; size]);
    let mut awake: Vec<usize> = (0..size).collect();
    while !awake.is_empty() || !network.under_way.is_empty() {
        if awake.is_empty() || network.random.bool() {
            awake.extend(network.deliver());
            continue;
        }
        let rank = awake.swap_remove(network.random.usize(..awake.len()));
        network.current = rank;
        match outcomes[rank].is_none().then(|| executions[rank].advance(&mut network)) {
            Some(Ok(Progress::Moved)) => awake.push(rank),
            Some(Ok(Progress::Done)) => outcomes[rank] = Some(Ok(())),
            Some(Err(error)) => outcomes[rank] = Some(Err(error)),
            Some(Ok(Progress::WaitingFor(_))) | None => {}
        }
    }
    outcomes
}

/// Every operation with each of its algorithms.
fn cases(root: usize) -> Vec<(Operation, Algorithm)> {
    use Algorithm::{Butterfly, Halving, Pairwise, Ring};
    let algorithms: [(_, &[_]); 6] = [
        (Operation::Barrier, &[Butterfly]),
        (Operation::AllReduce(ReduceOp::Sum), &[Butterfly, Halving, Ring]),
        (Operation::ReduceScatter(ReduceOp::Sum), &[Butterfly, Pairwise]),
        (Operation::AllGather, &[Butterfly, Ring]),
        (Operation::Broadcast { root }, &[Butterfly, Ring]),
        (Operation::AllToAll, &[Pairwise]),
    ];
    algorithms.iter().flat_map(|&(operation, all)| all.iter().map(move |&algorithm| (operation, algorithm))).collect()
}

fn random_rank((operation, algorithm): (Operation, Algorithm), size: usize, count: usize, random: &mut Rng) -> Rank {
    let (inputs, outputs) = match operation {
        Operation::Barrier => (0, 0),
        Operation::AllReduce(_) | Operation::Broadcast { .. } => (0, count),
        Operation::ReduceScatter(_) => (size * count, count),
        Operation::AllGather => (count, size * count),
        Operation::AllToAll => (size * count, size * count),
        Operation::Transfer { .. } => (count, count),
    };
    let [input, output] = [inputs, outputs].map(|length| (0..length).map(|_| random.u32(..)).collect());
    Rank { operation, algorithm, element: DataType::U32, input, output }
}

/// The output of rank `place`, from the definition.
fn expected(ranks: &[Rank], place: usize, count: usize) -> Vec<u32> {
    let sum = |term: &dyn Fn(&Rank, usize) -> u32| {
        (0..count).map(|index| ranks.iter().map(|rank| term(rank, index)).fold(0, u32::wrapping_add)).collect()
    };
    match ranks[place].operation {
        Operation::Barrier => Vec::new(),
        Operation::AllReduce(_) => sum(&|rank, index| rank.output[index]),
        Operation::ReduceScatter(_) => sum(&|rank, index| rank.input[place * count + index]),
        Operation::AllGather => ranks.iter().flat_map(|rank| rank.input.clone()).collect(),
        Operation::Broadcast { root } => ranks[root].output.clone(),
        Operation::AllToAll => ranks.iter().flat_map(|rank| rank.input[place * count..][..count].to_vec()).collect(),
        Operation::Transfer { from, .. } => ranks[from.unwrap()].input.clone(),
    }
}

#[track_caller]
fn check(before: &[Rank], count: usize, seed: u64) {
    let mut after = before.to_vec();
    let label = format!(
        "{:?} by {:?}, {} ranks, {count} elements, seed {seed}",
        before[0].operation,
        before[0].algorithm,
        before.len()
    );
    for (place, outcome) in simulate(&mut after, seed).into_iter().enumerate() {
        assert!(matches!(outcome, Some(Ok(()))), "{label}: rank {place} ends with {outcome:?}");
        assert!(after[place].output == expected(before, place, count), "{label}: rank {place} has a wrong result");
    }
}

fn check_every_case(size: usize, count: usize, random: &mut Rng) {
    for case in cases(random.usize(..size)) {
        let ranks: Vec<_> = (0..size).map(|_| random_rank(case, size, count, random)).collect();
        check(&ranks, count, random.u64(..));
    }
}

#[test]
fn every_algorithm_is_right_for_every_small_group() {
    let mut random = Rng::with_seed(1);
    for size in 1..=18 {
        for count in [0, 1, random.usize(2..40), if size < 6 { 203 } else { size + 1 }] {
            check_every_case(size, count, &mut random);
        }
    }
}

#[test]
fn every_algorithm_is_right_for_an_odd_large_group() {
    check_every_case(101, 3, &mut Rng::with_seed(2));
}

#[test]
fn every_algorithm_is_right_for_256_ranks() {
    check_every_case(256, 1, &mut Rng::with_seed(3));
}

#[test]
fn all_reduce_is_right_for_large_groups_with_a_share_for_every_rank() {
    let mut random = Rng::with_seed(4);
    for (size, algorithm) in [(255, Algorithm::Halving), (129, Algorithm::Butterfly), (65, Algorithm::Ring)] {
        let case = (Operation::AllReduce(ReduceOp::Sum), algorithm);
        let ranks: Vec<_> = (0..size).map(|_| random_rank(case, size, size + 7, &mut random)).collect();
        check(&ranks, size + 7, random.u64(..));
    }
}

#[test]
fn data_shifts_round_a_circle() {
    let mut random = Rng::with_seed(5);
    for (size, shift) in [(1, 0), (2, 1), (3, 1), (7, 3), (256, 100)] {
        let transfer = |place: usize| Operation::Transfer {
            to: Some((place + shift) % size),
            from: Some((place + size - shift) % size),
        };
        let ranks: Vec<_> =
            (0..size).map(|place| random_rank((transfer(place), Algorithm::Pairwise), size, 70, &mut random)).collect();
        check(&ranks, 70, random.u64(..));
    }
}

/// Random bits include NaNs of many payloads, infinities and subnormal numbers.
#[test]
fn floats_get_the_same_bits_on_all_ranks_whatever_the_timing() {
    let mut random = Rng::with_seed(6);
    for (size, op) in
        [(2, ReduceOp::Sum), (3, ReduceOp::Max), (6, ReduceOp::Product), (8, ReduceOp::Min), (13, ReduceOp::Sum)]
    {
        for algorithm in [Algorithm::Butterfly, Algorithm::Halving, Algorithm::Ring] {
            let rank = |_| {
                let mut rank = random_rank((Operation::AllReduce(op), algorithm), size, 90, &mut random);
                rank.output[..10].iter_mut().for_each(|bits| *bits |= f32::INFINITY.to_bits());
                rank.output[10..20].iter_mut().for_each(|bits| *bits &= (-0f32).to_bits());
                Rank { element: DataType::F32, ..rank }
            };
            let before: Vec<_> = (0..size).map(rank).collect();
            let mut runs = [before.clone(), before];
            for run in &mut runs {
                assert!(simulate(run, random.u64(..)).iter().all(|outcome| matches!(outcome, Some(Ok(())))));
            }
            assert!(runs.iter().flatten().all(|rank| rank.output == runs[0][0].output), "{op:?} by {algorithm:?}");
        }
    }
}

#[test]
fn a_rank_that_disagrees_is_always_noticed_and_nobody_finishes() {
    let mut random = Rng::with_seed(7);
    for _ in 0..400 {
        let size = random.usize(2..20);
        let [usual, odd] =
            [(); 2].map(|()| (random.choice(cases(random.clone().usize(..size))).unwrap(), random.usize(1..30)));
        let signature = |((operation, _), count)| {
            Signature::new(operation, DataType::U32, count, &Group::new((0..size).collect(), 0))
        };
        if signature(usual) == signature(odd)
            || matches!((usual.0.0, odd.0.0), (Operation::Barrier, Operation::Barrier))
        {
            continue;
        }
        let mut ranks: Vec<_> = (0..size).map(|_| random_rank(usual.0, size, usual.1, &mut random)).collect();
        let place = random.usize(..size);
        ranks[place] = random_rank(odd.0, size, odd.1, &mut random);
        let ended: Vec<_> = simulate(&mut ranks, random.u64(..)).into_iter().flatten().collect();
        assert!(!ended.is_empty());
        assert!(ended.iter().all(|outcome| outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Mismatch)));
    }
}
