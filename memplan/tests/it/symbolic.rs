//! Schemas are valid at any sizes, and tight far from their hint.

use fastrand::Rng;
use vulkhlo_memplan::{Budget, Buffer, DeviceMemSchema, Problem};

use crate::generate::{Monomial, transformer};

/// A problem with every kind of constraint. Only one buffer is fixed, so that no sizes make it unsolvable.
fn random_problem(rng: &mut Rng) -> Problem<Monomial> {
    let mut problem = Problem::new();
    for node in 0..rng.usize(1..40) {
        let start = rng.usize(..20);
        let size = Monomial(rng.usize(..12), [rng.u32(..2), rng.u32(..3)]);
        let buffer = Buffer::new(start..start + rng.usize(..8), size).aligned(rng.choice([1, 3, 4, 8]).unwrap());
        let target = rng.usize(..=node);
        problem.push(match rng.usize(..10) {
            0 => None,
            1..=3 if node == 0 => Some(buffer.fixed_at(240)),
            4 if problem.nodes().get(target).is_some_and(Option::is_some) => {
                Some(buffer.alias_of(target, 24 * rng.usize(..3)))
            }
            _ => Some(buffer),
        });
    }
    if rng.bool() { problem.with_boundary(240) } else { problem }
}

#[test]
fn random_schemas_are_valid_at_any_sizes() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let hint = [rng.usize(..8), rng.usize(..8)];
        let schema =
            DeviceMemSchema::with_budget(random_problem(rng), &hint, Budget::work(100_000), Monomial::at).unwrap();
        for _ in 0..30 {
            let values = [(); 2].map(|()| rng.usize(..8) << rng.usize(..8));
            let plan = schema.resolve(|size| size.at(&values)).unwrap();
            let problem = schema.problem().evaluate(|size| size.at(&values)).unwrap();
            problem.check(&plan).unwrap_or_else(|violation| panic!("seed {seed} at {values:?}: {violation}"));
        }
    }
}

#[test]
fn at_its_hint_a_schema_is_as_good_as_a_plan_for_those_sizes() {
    for seed in 0..300 {
        let problem = random_problem(&mut Rng::with_seed(seed)).evaluate(|size| size.at(&[3, 5])).unwrap();
        let budget = Budget::work(100_000);
        let direct = problem.minimize(budget).unwrap();
        problem.check(&direct.plan).unwrap();
        let schema = DeviceMemSchema::with_budget(problem, &[], budget, |&size, _| Ok::<_, String>(size)).unwrap();
        let resolved = schema.resolve(|&size| Ok::<_, String>(size)).unwrap();
        assert!((direct.lower_bound..=direct.plan.memory_size).contains(&resolved.memory_size), "seed {seed}");
    }
}

#[test]
fn a_transformer_stays_near_its_bound_far_from_the_hint() {
    let schema = DeviceMemSchema::new(transformer(12), &[1, 128], Monomial::at).unwrap();
    for batch in [1, 3, 64] {
        for length in [1, 7, 50, 128, 200, 333, 1000, 8192] {
            let size_of = |size: &Monomial| size.at(&[batch, length]);
            let bound = schema.problem().evaluate(size_of).unwrap().lower_bound().unwrap();
            let ratio = schema.resolve(size_of).unwrap().memory_size as f64 / bound as f64;
            assert!(ratio < 1.03, "{ratio} at {batch} x {length}");
        }
    }
}

#[test]
fn each_distinct_size_is_evaluated_once() {
    let schema = DeviceMemSchema::new(transformer(4), &[1, 16], Monomial::at).unwrap();
    let mut calls = 0;
    schema.resolve(|size| size.at(&[2, 3]).inspect(|_| calls += 1)).unwrap();
    assert_eq!(calls, 6);
}

#[test]
fn a_size_that_cannot_be_evaluated_names_its_node() {
    let huge = [1, usize::MAX / 2];
    let error = DeviceMemSchema::new(transformer(1), &huge, Monomial::at).unwrap_err();
    assert_eq!(error.to_string(), "buffer \"mask\": the size overflows");

    let only_the_hint = |size: &Monomial, values: &[usize]| if values == [1, 8] { size.at(values) } else { Err("no") };
    let schema = DeviceMemSchema::new(transformer(1), &[1, 8], only_the_hint).unwrap();
    assert_eq!(schema.resolve(|size| size.at(&huge)).unwrap_err(), error);
}

#[test]
fn fixed_buffers_that_grow_into_each_other_are_refused() {
    let problem = Problem::from_iter([0, 64].map(|at| Buffer::new(0..1, Monomial(4, [1, 0])).fixed_at(at)));
    let schema = DeviceMemSchema::new(problem, &[8, 0], Monomial::at).unwrap();
    assert_eq!(schema.resolve(|size| size.at(&[16, 0])).unwrap().memory_size, 128);
    assert_eq!(
        schema.resolve(|size| size.at(&[17, 0])).unwrap_err().to_string(),
        "node 1: at its fixed offset 64 it overlaps node 0, which is fixed too"
    );
}
