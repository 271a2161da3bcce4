//! What ranks must agree on. Every frame carries it, and every receiver compares it with its own.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::element::{DataType, ReduceOp};
use crate::{Error, ErrorKind};

/// A call, in the terms of its group: a root or a peer is a place in the group.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation {
    Barrier,
    AllReduce(ReduceOp),
    ReduceScatter(ReduceOp),
    AllGather,
    Broadcast { root: usize },
    AllToAll,
    Transfer { to: Option<usize>, from: Option<usize> },
}

/// The ranks that take part in a call.
#[derive(Clone, Debug)]
pub(crate) struct Group {
    /// Ranks of the whole job.
    pub members: Vec<usize>,
    /// This rank's place in `members`.
    pub place: usize,
    fingerprint: u64,
}

impl Group {
    pub fn new(members: Vec<usize>, place: usize) -> Self {
        let fnv = |hash: u64, &rank: &usize| (hash ^ rank as u64).wrapping_mul(0x100_0000_01b3);
        let fingerprint = members.iter().fold(0xcbf2_9ce4_8422_2325, fnv);
        Self { members, place, fingerprint }
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// This rank in the whole job.
    pub fn own_rank(&self) -> usize {
        self.members[self.place]
    }
}

/// Any bits are a valid signature, so one can be read from another process without a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Signature {
    count: u64,
    group: u64,
    group_size: u16,
    root: u16,
    kind: u8,
    element: u8,
    reduction: u8,
    unused: u8,
}

const BARRIER: u8 = 1;
const ALL_REDUCE: u8 = 2;
const REDUCE_SCATTER: u8 = 3;
const ALL_GATHER: u8 = 4;
const BROADCAST: u8 = 5;
const ALL_TO_ALL: u8 = 6;
const TRANSFER: u8 = 7;

impl Signature {
    pub const BYTES: usize = size_of::<Self>();

    pub fn new(operation: Operation, element: DataType, count: usize, group: &Group) -> Self {
        let (kind, reduction, root) = match operation {
            Operation::Barrier => (BARRIER, 0, 0),
            Operation::AllReduce(op) => (ALL_REDUCE, op as u8, 0),
            Operation::ReduceScatter(op) => (REDUCE_SCATTER, op as u8, 0),
            Operation::AllGather => (ALL_GATHER, 0, 0),
            Operation::Broadcast { root } => (BROADCAST, 0, group.members[root] as u16),
            Operation::AllToAll => (ALL_TO_ALL, 0, 0),
            Operation::Transfer { .. } => (TRANSFER, 0, 0),
        };
        // A transfer concerns two ranks, whatever groups they name each other in.
        let (group, group_size) = if kind == TRANSFER { (0, 0) } else { (group.fingerprint, group.size() as u16) };
        Self { count: count as u64, group, group_size, root, kind, element: element as u8, reduction, unused: 0 }
    }

    /// The error for two ranks that called different things. Both ranks word it the same.
    #[cold]
    pub fn mismatch(mut sides: [(usize, Self); 2]) -> Error {
        sides.sort_by_key(|&(rank, _)| rank);
        let [(first, a), (second, b)] = sides;
        let other_members = a.group != b.group && a.group_size == b.group_size;
        let note = if other_members { ", in a group with other members or in another order" } else { "" };
        Error::new(
            ErrorKind::Mismatch,
            format!("ranks disagree: rank {first} is in {a}; rank {second} is in {b}{note}"),
        )
        .help("the ranks of a group must make the same calls in the same order, with the same types and lengths")
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |names: &[&'static str], code: u8| names.get(usize::from(code)).copied().unwrap_or("?");
        let data = format!("{}[{}]", name(DataType::NAMES, self.element), self.count);
        let reduction = name(&ReduceOp::NAMES, self.reduction);
        match self.kind {
            BARRIER => write!(f, "barrier"),
            ALL_REDUCE => write!(f, "all-reduce ({reduction}) of {data}"),
            REDUCE_SCATTER => write!(f, "reduce-scatter ({reduction}) of {data}"),
            ALL_GATHER => write!(f, "all-gather of {data}"),
            BROADCAST => write!(f, "broadcast of {data} from rank {}", self.root),
            ALL_TO_ALL => write!(f, "all-to-all of {data}"),
            TRANSFER => return write!(f, "send or receive of {data}"),
            _ => return write!(f, "an unknown operation"),
        }?;
        write!(f, " among {} ranks", self.group_size)
    }
}
