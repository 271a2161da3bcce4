//! Each collective on two and on four threads, for a small, a middling and a large message.
#![allow(missing_docs)]

use std::thread;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use vulkhlo_comm::{Communicator, ReduceOp, Result};

/// A call on two buffers of one length, which the number of ranks divides.
type Call = fn(&mut Communicator, &[f32], &mut [f32]) -> Result<()>;

const CALLS: [(&str, Call); 5] = [
    ("all_reduce", |comm, _, output| comm.all_reduce(output, ReduceOp::Sum)),
    ("reduce_scatter", |comm, input, output| {
        comm.reduce_scatter(input, &mut output[..input.len() / comm.world_size()], ReduceOp::Sum)
    }),
    ("all_gather", |comm, input, output| comm.all_gather(&input[..input.len() / comm.world_size()], output)),
    ("broadcast", |comm, _, output| comm.broadcast(output, 0)),
    ("all_to_all", |comm, input, output| comm.all_to_all(input, output)),
];

/// The slowest rank's time, after one call that touches all memory.
fn time(call: Call, ranks: usize, count: usize, iterations: u64) -> Duration {
    let rank = move |mut comm: Communicator| {
        let (input, mut output) = (vec![0.0; count], vec![0.0; count]);
        call(&mut comm, &input, &mut output).unwrap();
        let start = Instant::now();
        (0..iterations).for_each(|_| call(&mut comm, &input, &mut output).unwrap());
        start.elapsed()
    };
    let threads: Vec<_> =
        Communicator::threads(ranks).unwrap().into_iter().map(|comm| thread::spawn(move || rank(comm))).collect();
    threads.into_iter().map(|thread| thread.join().unwrap()).max().unwrap()
}

fn collectives(criterion: &mut Criterion) {
    for (name, call) in CALLS {
        let mut group = criterion.benchmark_group(name);
        group.sample_size(20).warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
        for (ranks, bytes) in [2, 4].into_iter().flat_map(|ranks| [16, 64 << 10, 16 << 20].map(|bytes| (ranks, bytes)))
        {
            group.throughput(Throughput::Bytes(bytes as u64));
            group.bench_function(BenchmarkId::new(format!("{ranks} ranks"), bytes), |bencher| {
                bencher.iter_custom(|iterations| time(call, ranks, bytes / 4, iterations));
            });
        }
    }
}

criterion_group!(benches, collectives);
criterion_main!(benches);
