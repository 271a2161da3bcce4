//! Bad problems are refused with the node and the cause.

use std::ops::Range;

use fastrand::Rng;
use vulkhlo_memplan::{Budget, Buffer, DeviceMemSchema, Error, Problem};

#[track_caller]
fn check(problem: Problem, expected: &str) {
    let message = problem.minimize(Budget::default()).unwrap_err().to_string();
    assert!(message.starts_with(expected), "{message}");
}

fn plain() -> Buffer {
    Buffer::new(0..2, 8)
}

fn after_a_plain_one(buffer: Buffer) -> Problem {
    Problem::from_iter([plain(), buffer])
}

#[test]
fn each_fault_is_named() {
    let reversed = Buffer::new(Range { start: 5, end: 3 }, 8).named("x");
    check(after_a_plain_one(reversed), "buffer \"x\": its lifetime is reversed");
    check(after_a_plain_one(plain().aligned(0)), "node 1: its alignment is 0");
    check(after_a_plain_one(plain().aligned(3)).with_boundary(16), "node 1: its alignment 3 does not divide");
    check(after_a_plain_one(plain()).with_boundary(0), "the boundary is 0");
    check(after_a_plain_one(plain().aligned(8).fixed_at(4)), "node 1: the fixed offset 4 is not a multiple");
    check(after_a_plain_one(plain().fixed_at(12)).with_boundary(16), "node 1: at its fixed offset 12 it crosses");
    check(after_a_plain_one(plain().alias_of(1, 0)), "node 1: it is an alias of itself");
    check(after_a_plain_one(plain().alias_of(7, 0)), "node 1: it is an alias of node 7, which has no buffer");
    check(after_a_plain_one(plain().alias_of(0, 2).aligned(4)), "node 1: its displacement 2");
    check(after_a_plain_one(plain().alias_of(0, 4).fixed_at(2)), "node 1: its fixed offset 2 contradicts");
    check(after_a_plain_one(Buffer::new(0..1, usize::MAX)), "node 1: with its");
    check(Problem::from_iter(vec![Buffer::new(0..1, usize::MAX / 5); 6]), "node 2: with its");
}

#[test]
fn sizes_that_overflow_only_in_sum_over_time_are_planned() {
    let problem: Problem = (0..100).map(|step| Buffer::new(step..step + 2, usize::MAX / 8)).collect();
    assert_eq!(problem.minimize(Budget::default()).unwrap().plan.memory_size, usize::MAX / 8 * 2);
}

#[test]
fn extreme_numbers_give_a_valid_plan_or_an_error() {
    let half = usize::MAX / 2;
    let numbers = [0, 1, 1, 2, 3, 4, 8, half / 8 + 1, half / 3, half / 2 + 1, half, half + 1, usize::MAX];
    let mut planned = 0;
    for seed in 0..20_000 {
        let rng = &mut Rng::with_seed(seed);
        let mut problem = Problem::new();
        for _ in 0..rng.usize(..7) {
            let [size, number] = [(); 2].map(|()| rng.choice(numbers).unwrap());
            let buffer = Buffer::new(rng.usize(..3)..rng.usize(2..5), size);
            problem.push(match rng.usize(..8) {
                0 | 1 => buffer.aligned(number),
                2 => buffer.fixed_at(number),
                3 => buffer.alias_of(rng.usize(..3), number),
                _ => buffer,
            });
        }
        if rng.usize(..4) == 0 {
            problem = problem.with_boundary(rng.choice(numbers).unwrap());
        }
        let budget = Budget::work(20_000);
        let solution = match problem.fit(rng.choice(numbers).unwrap(), budget) {
            Err(Error::CapacityNotMet { .. }) => problem.minimize(budget),
            other => other,
        };
        let Ok(solution) = solution else { continue };
        problem.check(&solution.plan).unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
        assert!(solution.lower_bound <= solution.plan.memory_size, "seed {seed}");
        planned += 1;

        let scaled = |size: &usize, by: &[usize]| size.checked_mul(by[0]).ok_or("overflow");
        if let Ok(schema) = DeviceMemSchema::with_budget(problem.clone(), &[1], budget, scaled)
            && let Ok(plan) = schema.resolve(|size| scaled(size, &[2]))
        {
            problem.evaluate(|size| scaled(size, &[2])).unwrap().check(&plan).unwrap();
        }
    }
    assert!(planned > 5000, "{planned}");
}
