//! The solver against brute force, and on problems whose best arena is known.

use std::time::Duration;

use fastrand::Rng;
use vulkhlo_memplan::{Budget, Buffer, Error, Problem};

use crate::generate::{long_program, perfect_packing};

/// Whether the buffers from `placed.len()` on can be added within `capacity`, by trying every offset of each.
fn can_complete(buffers: &[&Buffer], boundary: Option<usize>, capacity: usize, placed: &mut Vec<usize>) -> bool {
    let Some(next) = buffers.get(placed.len()) else { return true };
    (0..(capacity + 1).saturating_sub(next.size)).any(|offset| {
        let collides = |(other, &at): (&&Buffer, &usize)| {
            other.lifetime.clone().any(|step| next.lifetime.contains(&step))
                && at < offset + next.size
                && offset < at + other.size
        };
        let allowed = offset % next.alignment == 0
            && next.fixed_offset.is_none_or(|fixed| fixed == offset)
            && boundary.is_none_or(|boundary| offset % boundary == 0 || offset % boundary + next.size <= boundary)
            && !buffers.iter().zip(placed.iter()).any(collides);
        allowed && {
            placed.push(offset);
            let completed = can_complete(buffers, boundary, capacity, placed);
            placed.pop();
            completed
        }
    })
}

fn brute_force_fits(problem: &Problem, capacity: usize) -> bool {
    let mut buffers: Vec<&Buffer> = problem.nodes().iter().flatten().collect();
    buffers.sort_by_key(|buffer| (buffer.fixed_offset.is_none(), buffer.lifetime.start));
    // Enumeration is hopeless at showing that the live bytes exceed the capacity, so they are counted first.
    let live_at = |step| buffers.iter().filter(|one| one.lifetime.contains(&step)).map(|one| one.size).sum::<usize>();
    buffers.iter().all(|one| live_at(one.lifetime.start) <= capacity)
        && can_complete(&buffers, problem.boundary(), capacity, &mut Vec::new())
}

/// Checks the proved minimum against brute force, and returns whether it took a search to find or to prove it.
fn agrees_with_brute_force(problem: &Problem) -> bool {
    let best = problem.minimize(Budget::UNLIMITED).unwrap();
    let size = best.plan.memory_size;
    problem.check(&best.plan).unwrap();
    assert!(best.is_optimal(), "{problem:?}");
    assert!(!brute_force_fits(problem, size - 1), "{size} is not the minimum of {problem:?}");

    problem.check(&problem.fit(size, Budget::UNLIMITED).unwrap().plan).unwrap();
    assert!(matches!(problem.fit(size - 1, Budget::UNLIMITED), Err(Error::CapacityNotMet { proved: true, .. })));
    !problem.minimize(Budget::HEURISTIC).unwrap().is_optimal()
}

fn small_buffer(rng: &mut Rng) -> Buffer {
    let start = rng.usize(..6);
    Buffer::new(start..start + rng.usize(1..=3), rng.usize(1..=4))
}

fn compare_many(count: u64, mut generate: impl FnMut(&mut Rng) -> Problem) {
    let searched = (0..count).filter(|&seed| agrees_with_brute_force(&generate(&mut Rng::with_seed(seed)))).count();
    assert!(searched >= 30, "only {searched} problems needed the search");
}

#[test]
fn minimum_matches_brute_force() {
    compare_many(12_000, |rng| (0..rng.usize(7..=9)).map(|_| small_buffer(rng)).collect());
}

#[test]
fn minimum_matches_brute_force_with_alignments() {
    compare_many(1500, |rng| {
        let alignments = rng.choice([&[2][..], &[3], &[1, 2, 4], &[2, 4], &[1, 2, 3]]).unwrap();
        (0..rng.usize(1..=8)).map(|_| small_buffer(rng).aligned(*rng.choice(alignments).unwrap())).collect()
    });
}

#[test]
fn minimum_matches_brute_force_with_a_boundary() {
    compare_many(1500, |rng| {
        let (boundary, alignment) = rng.choice([(3, 1), (4, 1), (4, 2), (5, 1), (6, 2)]).unwrap();
        let buffers = (0..rng.usize(1..=7)).map(|_| small_buffer(rng).aligned(alignment));
        buffers.collect::<Problem>().with_boundary(boundary)
    });
}

#[test]
fn minimum_matches_brute_force_with_fixed_offsets() {
    compare_many(1500, |rng| {
        let mut problem: Problem = (0..rng.usize(1..=6)).map(|_| small_buffer(rng)).collect();
        problem.push(Buffer::new(0..rng.usize(1..=4), rng.usize(1..=2)).fixed_at(rng.usize(..6)));
        problem.push(Buffer::new(4..rng.usize(5..=8), rng.usize(1..=2)).fixed_at(rng.usize(..6)));
        problem
    });
}

/// Every step is filled to the same height, where the peak of live bytes is often out of reach.
#[test]
fn minimum_matches_brute_force_on_full_problems() {
    let mut above_the_peak = 0;
    compare_many(5000, |rng| {
        let (mut problem, mut free, height) = (Problem::new(), [7; 7], 7);
        for start in 0..free.len() {
            while free[start] > 0 {
                let size = rng.usize(2..=4).min(free[start]);
                let lifetime = start..(start + rng.usize(1..=3)).min(free.len());
                free[lifetime.clone()].iter_mut().for_each(|free| *free -= size);
                problem.push(Buffer::new(lifetime, size));
            }
        }
        above_the_peak += usize::from(problem.minimize(Budget::UNLIMITED).unwrap().lower_bound > height);
        problem
    });
    assert!(above_the_peak >= 8, "only {above_the_peak} problems needed a proof");
}

#[test]
fn perfect_packings_are_found() {
    for seed in 0..40 {
        let problem = perfect_packing(&mut Rng::with_seed(seed), 1000, 1 << 20, 80);
        let solution = problem.fit(1 << 20, Budget::work(200_000_000)).unwrap();
        problem.check(&solution.plan).unwrap();
        assert!(solution.is_optimal());
    }
}

/// Four bytes are live at every step, but the two small buffers that meet in the middle force a fifth.
fn needs_more_than_its_peak() -> [Buffer; 7] {
    [(0..1, 2), (0..2, 2), (1..3, 1), (1..4, 1), (2..4, 1), (3..5, 2), (4..5, 2)]
        .map(|(lifetime, size)| Buffer::new(lifetime, size))
}

#[test]
fn a_capacity_is_refused_with_a_proof_or_for_lack_of_budget() {
    let mut problem = Problem::from_iter(needs_more_than_its_peak());
    problem.push(Buffer::new(2..3, 1));
    assert!(!brute_force_fits(&problem, 4));
    assert_eq!(
        problem.fit(4, Budget::UNLIMITED).unwrap_err().to_string(),
        "it is proved that no plan fits in 4 bytes; the best plan found takes 5 bytes, and none takes less than 5"
    );
    for budget in [Budget::HEURISTIC, Budget::UNLIMITED.with_time_limit(Duration::ZERO)] {
        let Err(Error::CapacityNotMet { proved: false, best, .. }) = problem.fit(4, budget) else { panic!() };
        assert_eq!(best.lower_bound, 4);
        problem.check(&best.plan).unwrap();
    }
}

#[test]
fn a_local_obstacle_in_a_long_program_is_proved() {
    let mut problem: Problem = (0..3000).map(|step| Buffer::new(10 + step..12 + step, 1 + step % 2)).collect();
    for buffer in needs_more_than_its_peak().into_iter().chain([Buffer::new(2..3, 1), Buffer::new(0..4000, 10)]) {
        problem.push(buffer);
    }
    let solution = problem.minimize(Budget::work(50_000_000)).unwrap();
    assert_eq!((solution.plan.memory_size, solution.lower_bound), (15, 15));
}

#[test]
fn the_plan_depends_only_on_the_problem_and_the_budget() {
    let problem = long_program(&mut Rng::with_seed(1), 3000);
    let budget = Budget::work(20_000_000);
    let solution = problem.minimize(budget).unwrap();
    problem.check(&solution.plan).unwrap();
    assert_eq!(problem.minimize(budget).unwrap(), solution);

    let reversed: Problem = problem.nodes().iter().rev().cloned().collect();
    assert_eq!(reversed.minimize(budget).unwrap().plan.memory_size, solution.plan.memory_size);
}

#[test]
fn the_heuristic_plans_a_long_program_near_its_bound() {
    let problem = long_program(&mut Rng::with_seed(2), 30_000);
    let solution = problem.minimize(Budget::HEURISTIC).unwrap();
    problem.check(&solution.plan).unwrap();
    assert!(solution.plan.memory_size < solution.lower_bound * 11 / 10, "{}", solution.plan.memory_size);
}

#[test]
fn aliases_share_memory_and_keep_it_reserved() {
    let mut problem = Problem::new();
    let view = problem.push(Buffer::new(3..6, 16).alias_of(1, 48).aligned(16));
    let whole = problem.push(Buffer::new(0..4, 64));
    let other = problem.push(Buffer::new(5..7, 8).fixed_at(0));
    let solution = problem.minimize(Budget::UNLIMITED).unwrap();
    let offsets = &solution.plan.offsets_by_node;
    assert_eq!([offsets[view], offsets[whole], offsets[other]], [Some(64), Some(16), Some(0)]);
    assert_eq!((solution.plan.memory_size, solution.lower_bound), (80, 80));
}

#[test]
fn empty_and_absent_buffers_take_no_memory() {
    assert_eq!(Problem::new().minimize(Budget::default()).unwrap().plan.memory_size, 0);
    let problem = Problem::from_iter([None, Some(Buffer::new(2..2, 100)), Some(Buffer::new(0..usize::MAX, 0))]);
    let plan = problem.fit(0, Budget::default()).unwrap().plan;
    assert_eq!((plan.offsets_by_node, plan.memory_size), (vec![None, Some(0), Some(0)], 0));
}

#[test]
fn the_heuristic_copes_with_thousands_of_live_buffers() {
    let mut rng = Rng::with_seed(3);
    let buffer = |start| Buffer::new(start..start + rng.usize(1..10_000), rng.usize(1..1 << 20));
    let problem: Problem = (0..20_000).map(buffer).collect();
    let solution = problem.minimize(Budget::HEURISTIC).unwrap();
    problem.check(&solution.plan).unwrap();
    assert!(solution.plan.memory_size < solution.lower_bound * 11 / 10, "{}", solution.plan.memory_size);
}
