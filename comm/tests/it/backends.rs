//! The scenarios on threads, shared memory and gRPC.

use std::sync::Barrier;

use vulkhlo_comm::{Communicator, ErrorKind, ReduceOp};

use crate::harness::{self, assert_error, in_parallel};
use crate::scenarios::{self, FAULTS, RESULTS};

pub type Connect = fn(usize) -> Vec<Communicator>;

pub fn threads(size: usize) -> Vec<Communicator> {
    Communicator::threads(size).unwrap()
}

fn processes(size: usize, shares_memory: fn(usize) -> bool) -> Vec<Communicator> {
    in_parallel(harness::configs(size), |mut config| {
        config.shared_memory = shares_memory(config.rank);
        harness::join(&config).unwrap()
    })
}

fn gives_right_results(connect: Connect, sizes: &[usize]) {
    for &size in sizes {
        in_parallel(connect(size), |mut comm| RESULTS.iter().for_each(|scenario| scenario(&mut comm)));
    }
    let digests =
        [connect, threads].map(|connect| in_parallel(connect(3), |mut comm| scenarios::rounding_digest(&mut comm)));
    assert_eq!(digests.concat(), [digests[0][0]; 6]);
}

fn reports_faults(connect: Connect) {
    for scenario in FAULTS {
        let all_done = Barrier::new(4);
        in_parallel(connect(4), |mut comm| {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| scenario(&mut comm)));
            all_done.wait();
            outcome.unwrap();
        });
    }
    in_parallel(connect(4), scenarios::a_rank_leaves_early);
}

macro_rules! backend {
    ($name:ident, $connect:expr, $sizes:expr) => {
        mod $name {
            use super::*;

            #[test]
            fn results() {
                gives_right_results($connect, &$sizes);
            }

            #[test]
            fn faults() {
                reports_faults($connect);
            }
        }
    };
}

backend!(on_threads, threads, [1, 2, 3, 8]);
backend!(on_shared_memory, |size| processes(size, |_| true), [2, 5]);
#[cfg(feature = "grpc")]
backend!(on_grpc, |size| processes(size, |_| false), [2, 3]);
#[cfg(feature = "grpc")]
backend!(on_both, |size| processes(size, |rank| rank % 2 == 0), [4]);

#[test]
fn many_more_threads_than_cores() {
    in_parallel(threads(100), |mut comm| {
        let mut data = vec![comm.rank() as u32; 300];
        comm.all_reduce(&mut data, ReduceOp::Sum).unwrap();
        assert_eq!(data, [4950; 300]);
    });
}

#[test]
fn a_thread_that_panics_is_named() {
    let mut ranks = threads(4);
    let doomed = ranks.remove(2);
    let panics = move || {
        let _held = doomed;
        std::panic::resume_unwind(Box::new(()))
    };
    std::thread::spawn(panics).join().unwrap_err();
    in_parallel(ranks, |mut comm| assert_error(comm.barrier(), ErrorKind::RankLost, &["rank 2 died: it panicked"]));
}

#[test]
fn invalid_arguments_are_explained() {
    let alone = || threads(1).remove(0);
    assert_error(Communicator::threads(0), ErrorKind::Invalid, &["1 to 1024 ranks, not 0"]);
    assert_error(Communicator::threads(usize::MAX), ErrorKind::Invalid, &["1 to 1024 ranks"]);
    assert_error(alone().all_reduce(&mut [1f32], ReduceOp::Xor), ErrorKind::Invalid, &["Xor takes integers, not f32"]);
    assert_error(alone().broadcast(&mut [1u8], 1), ErrorKind::Invalid, &["no rank 1 among 1"]);
    assert_error(alone().send(&[1u8], 0), ErrorKind::Invalid, &["sends to itself"]);
    assert_error(alone().subgroup(&[0, 0]), ErrorKind::Invalid, &["lists rank 0 twice"]);
    assert_error(alone().subgroup(&[]), ErrorKind::Invalid, &["not in the subgroup"]);
}
