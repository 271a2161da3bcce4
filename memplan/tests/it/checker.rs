//! The checker finds each kind of fault.

use fastrand::Rng;
use vulkhlo_memplan::{Buffer, DeviceResolvedMemSchema, Problem};

fn verdict(problem: &Problem, offsets: &[usize], memory_size: usize) -> String {
    let plan = DeviceResolvedMemSchema { offsets_by_node: offsets.iter().copied().map(Some).collect(), memory_size };
    problem.check(&plan).map_or_else(|violation| violation.to_string(), |()| "valid".into())
}

#[test]
fn each_rule_is_enforced() {
    let problem = Problem::from_iter([
        Buffer::new(0..2, 8).named("a").aligned(4),
        Buffer::new(1..4, 4).alias_of(0, 4),
        Buffer::new(3..5, 8),
        Buffer::new(9..10, 1).fixed_at(3),
    ])
    .with_boundary(16);
    assert_eq!(verdict(&problem, &[0, 4, 8, 3], 16), "valid");
    assert_eq!(verdict(&problem, &[0, 4, 8, 3], 15), "node 2 ends at 16, beyond the arena's 15");
    assert_eq!(verdict(&problem, &[0, 4, 7, 3], 16), "node 2 overlaps buffer \"a\" at step 3");
    assert_eq!(verdict(&problem, &[0, 4, 9, 3], 32), "node 2 crosses a multiple of 16");
    assert_eq!(verdict(&problem, &[2, 6, 16, 3], 32), "buffer \"a\" is at 2, which is not a multiple of 4");
    assert_eq!(verdict(&problem, &[0, 0, 8, 3], 16), "node 1 is not 4 bytes into node 0, of which it is an alias");
    assert_eq!(verdict(&problem, &[0, 4, 8, 0], 16), "node 3 is at 0, not at its fixed offset 3");
    assert_eq!(verdict(&problem, &[0, 4, usize::MAX, 3], 16), "node 2 ends beyond the last address");
    assert_eq!(verdict(&problem, &[0, 4, 8], 16), "the plan has 3 nodes, the problem 4");

    let cycle = Problem::from_iter([1, 0].map(|other| Buffer::new(0..1, 1).alias_of(other, 0)));
    assert_eq!(verdict(&cycle, &[0, 0], 1), "node 0 is an alias in a cycle");
    assert_eq!(verdict(&Problem::from_iter([None]), &[0], 0), "node 0 has an offset but no buffer");
}

#[test]
fn overlaps_are_those_seen_by_painting_every_byte() {
    let mut valid = 0;
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let (mut problem, mut offsets, mut owners) = (Problem::new(), Vec::new(), [[0; 16]; 8]);
        for _ in 0..6 {
            let (start, length, offset, size) = (rng.usize(..5), rng.usize(..4), rng.usize(..12), rng.usize(..5));
            problem.push(Buffer::new(start..start + length, size));
            offsets.push(offset);
            owners[start..][..length].iter_mut().flat_map(|row| &mut row[offset..][..size]).for_each(|n| *n += 1);
        }
        let disjoint = owners.as_flattened().iter().all(|&count| count <= 1);
        assert_eq!(verdict(&problem, &offsets, 16) == "valid", disjoint, "seed {seed}");
        valid += usize::from(disjoint);
    }
    assert!((500..2500).contains(&valid), "{valid}");
}
