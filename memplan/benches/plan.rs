//! How long planning and resolving take.

#[path = "../tests/it/generate.rs"]
mod generate;

use std::hint::black_box;

use criterion::Criterion;
use fastrand::Rng;
use vulkhlo_memplan::{Budget, DeviceMemSchema};

use crate::generate::{Monomial, long_program, perfect_packing, transformer};

fn symbolic(criterion: &mut Criterion) {
    let problem = transformer(63);
    let plan = || DeviceMemSchema::new(problem.clone(), &[1, 128], Monomial::at).unwrap();
    criterion.bench_function("schema/make 1,009 nodes", |bencher| bencher.iter(plan));

    let schema = plan();
    let mut lengths = (1..=2048).step_by(37).cycle();
    criterion.bench_function("schema/resolve 1,009 nodes", |bencher| {
        bencher.iter(|| {
            let values = black_box([4, lengths.next().unwrap()]);
            schema.resolve(|size| size.at(&values)).unwrap()
        })
    });
}

fn constant(criterion: &mut Criterion) {
    let long = long_program(&mut Rng::with_seed(0), 100_000);
    criterion.bench_function("heuristic/100,000 buffers", |bencher| {
        bencher.iter(|| long.minimize(Budget::HEURISTIC).unwrap())
    });

    let perfect = perfect_packing(&mut Rng::with_seed(0), 1000, 1 << 20, 150);
    criterion.bench_function("search/perfect packing of 151 buffers", |bencher| {
        bencher.iter(|| perfect.fit(1 << 20, Budget::UNLIMITED).unwrap())
    });
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    symbolic(&mut criterion);
    constant(&mut criterion);
    criterion.final_summary();
}
