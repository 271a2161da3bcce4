//! What must hold on every back end. Each function is one rank's part in a job of its own.

use std::fmt::Debug;
use std::time::Duration;

use vulkhlo_comm::{Communicator, Element, ErrorKind, ReduceOp, Result, bf16, f16};

use crate::harness::assert_error;

pub type Scenario = fn(&mut Communicator);

/// For any number of ranks.
pub const RESULTS: &[Scenario] = &[collectives_of_every_size, every_type_and_reduction, subgroups, transfers];

/// For four ranks.
pub const FAULTS: &[Scenario] = &[
    another_operation,
    another_type,
    another_length,
    another_root,
    another_group,
    receiver_expects_more,
    a_stalled_rank,
    a_deadlock,
    an_abort,
    an_invalid_call,
];

fn values(rank: usize, count: usize) -> Vec<u64> {
    (0..count as u64).map(|index| (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(rank as u32)).collect()
}

/// The lengths lie on both sides of each change of algorithm, and the last takes several frames of any back end.
fn collectives_of_every_size(comm: &mut Communicator) {
    let (rank, size) = (comm.rank(), comm.world_size());
    for block in [0, 1, 5, 2100, if size > 3 { 8200 } else { 70_001 }] {
        let all: Vec<_> = (0..size).map(|rank| values(rank, block * size)).collect();
        let sum: Vec<_> =
            (0..block * size).map(|at| all.iter().fold(0u64, |sum, one| sum.wrapping_add(one[at]))).collect();
        let own_blocks: Vec<_> = all.iter().flat_map(|one| &one[rank * block..][..block]).copied().collect();

        let mut data = all[rank].clone();
        comm.all_reduce(&mut data, ReduceOp::Sum).unwrap();
        assert!(data == sum, "all-reduce of {block} a rank");

        let mut share = vec![0; block];
        comm.reduce_scatter(&all[rank], &mut share, ReduceOp::Sum).unwrap();
        assert!(share == sum[rank * block..][..block], "reduce-scatter of {block} a rank");

        data.fill(0);
        comm.all_gather(&share, &mut data).unwrap();
        assert!(data == sum, "all-gather of {block} a rank");

        comm.all_to_all(&all[rank], &mut data).unwrap();
        assert!(data == own_blocks, "all-to-all of {block} a rank");

        data.clone_from(&all[rank]);
        comm.broadcast(&mut data, size / 2).unwrap();
        assert!(data == all[size / 2], "broadcast of {block} a rank");
    }
    comm.barrier().unwrap();
}

fn reduces<T: Element + PartialEq + Debug>(
    comm: &mut Communicator,
    op: ReduceOp,
    make: fn(i64) -> T,
    fold: fn(T, T) -> T,
) {
    let value = |rank: usize, index: usize| make(((rank * 3 + index) % 5) as i64 - 2);
    let mut data: Vec<_> = (0..37).map(|index| value(comm.rank(), index)).collect();
    comm.all_reduce(&mut data, op).unwrap();
    let expected = |index| (0..comm.world_size()).map(|rank| value(rank, index)).reduce(fold).unwrap();
    assert_eq!(data, (0..37).map(expected).collect::<Vec<_>>(), "{op:?} of {}", std::any::type_name::<T>());
}

fn every_type_and_reduction(comm: &mut Communicator) {
    macro_rules! integers {
        ($($type:ty),*) => {$(
            let folds: [(_, fn($type, $type) -> $type); 7] = [
                (ReduceOp::Sum, <$type>::wrapping_add), (ReduceOp::Product, <$type>::wrapping_mul),
                (ReduceOp::Min, <$type>::min), (ReduceOp::Max, <$type>::max),
                (ReduceOp::And, |a, b| a & b), (ReduceOp::Or, |a, b| a | b), (ReduceOp::Xor, |a, b| a ^ b),
            ];
            folds.into_iter().for_each(|(op, fold)| reduces(comm, op, |value| value as $type, fold));
        )*};
    }
    macro_rules! floats {
        ($($type:ty),*) => {$(
            let folds: [(_, fn($type, $type) -> $type); 4] = [
                (ReduceOp::Sum, |a, b| a + b), (ReduceOp::Product, |a, b| a * b),
                (ReduceOp::Min, <$type>::min), (ReduceOp::Max, <$type>::max),
            ];
            folds.into_iter().for_each(|(op, fold)| reduces(comm, op, |value| <$type>::from(value as i8), fold));
        )*};
    }
    integers!(i8, i16, i32, i64, u8, u16, u32, u64);
    floats!(f16, bf16, f32, f64);

    let last = comm.rank() + 1 == comm.world_size();
    let mut greatest = if last { [f32::NAN, 0.0] } else { [1.0, -0.0] };
    comm.all_reduce(&mut greatest, ReduceOp::Max).unwrap();
    assert!(greatest[0].is_nan() && greatest[1].to_bits() == 0, "{greatest:?}");
}

fn subgroups(comm: &mut Communicator) {
    let (rank, size) = (comm.rank(), comm.world_size());
    let alike: Vec<_> = (0..size).rev().filter(|other| other % 2 == rank % 2).collect();
    let mut group = comm.subgroup(&alike).unwrap();
    assert_eq!((alike[group.rank()], group.world_size()), (rank, alike.len()));
    let mut members = vec![0; alike.len()];
    group.all_gather(&[rank as u64], &mut members).unwrap();
    assert!(members.iter().map(|&member| member as usize).eq(alike.iter().copied()));
    if alike.len() > 1 && group.rank() < 2 {
        let mut value = [rank as u64];
        group.subgroup(&[1, 0]).unwrap().broadcast(&mut value, 0).unwrap();
        assert_eq!(value, [alike[1] as u64]);
    }
    drop(group);
    assert_eq!((comm.rank(), comm.world_size()), (rank, size));
    comm.barrier().unwrap();
}

fn transfers(comm: &mut Communicator) {
    let (rank, size) = (comm.rank(), comm.world_size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let length = |rank: usize| if rank == 0 { 700_000 } else { rank };
    let mut arrived = vec![0; length(previous)];
    comm.send_receive(&values(rank, length(rank)), next, &mut arrived, previous).unwrap();
    assert!(arrived == values(previous, length(previous)));

    for message in 0..20 {
        let mut token = [message];
        if rank > 0 {
            comm.receive(&mut token, previous).unwrap();
        }
        assert_eq!(token, [message + rank as u32]);
        if next > 0 {
            comm.send(&[token[0] + 1], next).unwrap();
        }
    }
}

/// Rank 3 makes another call than the rest. All get an error with both sides, and so does the next call.
fn disagree(comm: &mut Communicator, call: fn(&mut Communicator, bool) -> Result<()>, sides: [&str; 2]) {
    let odd = comm.rank() == 3;
    let error = assert_error(call(comm, odd), ErrorKind::Mismatch, &[sides[0], &format!("rank 3 is in {}", sides[1])]);
    assert_eq!(comm.barrier().unwrap_err().to_string(), error.to_string());
}

fn another_operation(comm: &mut Communicator) {
    let call =
        |comm: &mut Communicator, odd| comm.all_reduce(&mut [1f32], if odd { ReduceOp::Max } else { ReduceOp::Sum });
    disagree(comm, call, ["all-reduce (sum) of f32[1]", "all-reduce (max) of f32[1]"]);
}

fn another_type(comm: &mut Communicator) {
    let call = |comm: &mut Communicator, odd| match odd {
        true => comm.all_reduce(&mut [1i32; 4], ReduceOp::Sum),
        false => comm.all_reduce(&mut [1f32; 4], ReduceOp::Sum),
    };
    disagree(comm, call, ["of f32[4]", "all-reduce (sum) of i32[4]"]);
}

/// The lengths are so far apart that the ranks choose different algorithms.
fn another_length(comm: &mut Communicator) {
    let call =
        |comm: &mut Communicator, odd| comm.all_reduce(&mut vec![1u8; if odd { 3 } else { 1 << 20 }], ReduceOp::Sum);
    disagree(comm, call, ["of u8[1048576]", "all-reduce (sum) of u8[3]"]);
}

fn another_root(comm: &mut Communicator) {
    let call = |comm: &mut Communicator, odd| comm.broadcast(&mut [0u8], if odd { 2 } else { 0 });
    disagree(comm, call, ["from rank 0", "broadcast of u8[1] from rank 2"]);
}

fn another_group(comm: &mut Communicator) {
    let call = |comm: &mut Communicator, odd| comm.subgroup(if odd { &[1, 0, 2, 3] } else { &[0, 1, 2, 3] })?.barrier();
    disagree(comm, call, ["with other members or in another order", "barrier"]);
}

fn receiver_expects_more(comm: &mut Communicator) {
    let call = |comm: &mut Communicator, _| {
        match comm.rank() {
            0 => comm.send(&[0i16; 2], 3)?,
            3 => comm.receive(&mut [0i16; 5], 0)?,
            _ => {}
        }
        comm.barrier()
    };
    disagree(comm, call, ["rank 0 is in send or receive of i16[2]", "send or receive of i16[5]"]);
}

/// Rank 0 waits for rank 2, which is not at fault: it waits for rank 3.
fn a_stalled_rank(comm: &mut Communicator) {
    comm.barrier().unwrap();
    if comm.rank() == 0 {
        comm.set_timeout(Duration::from_millis(100));
    }
    if comm.rank() != 3 {
        let error = assert_error(comm.barrier(), ErrorKind::Timeout, &["rank 3 has stalled for 0.1 s", "in barrier"]);
        assert_eq!(error.rank(), Some(3));
    }
}

fn a_deadlock(comm: &mut Communicator) {
    comm.barrier().unwrap();
    comm.set_timeout(Duration::from_millis(100));
    let outcome = comm.receive(&mut [0u8], (comm.rank() + 1) % 4);
    assert_error(outcome, ErrorKind::Timeout, &["waits for rank", "in send or receive of u8[1]"]);
}

fn an_abort(comm: &mut Communicator) {
    if comm.rank() == 1 {
        comm.abort("the disk is full");
    }
    assert_eq!(assert_error(comm.barrier(), ErrorKind::Aborted, &["rank 1 failed: the disk is full"]).rank(), Some(1));
}

fn an_invalid_call(comm: &mut Communicator) {
    let outcome = comm.all_gather(&[0u8; 2], &mut vec![0; if comm.rank() == 2 { 7 } else { 8 }]);
    assert_error(
        outcome,
        ErrorKind::Invalid,
        &["rank 2 made an invalid call", "7 elements, not 2 for each of 4 ranks"],
    );
}

/// Unlike the others, this one owns the communicator.
pub fn a_rank_leaves_early(mut comm: Communicator) {
    if comm.rank() != 1 {
        assert_eq!(assert_error(comm.barrier(), ErrorKind::RankLost, &["rank 1 left the job"]).rank(), Some(1));
    }
}

/// A digest of sums that depend on the order of addition, for each algorithm.
pub fn rounding_digest(comm: &mut Communicator) -> u64 {
    let mut random = fastrand::Rng::with_seed(comm.rank() as u64);
    let digest = |count| {
        let mut data: Vec<f32> = (0..count).map(|_| random.f32() * 10f32.powi(random.i32(0..4))).collect();
        comm.all_reduce(&mut data, ReduceOp::Sum).unwrap();
        data.iter().fold(0u64, |digest, value| digest.wrapping_mul(31).wrapping_add(value.to_bits().into()))
    };
    [100, 10_000, 200_000].map(digest).into_iter().fold(0, u64::wrapping_add)
}
