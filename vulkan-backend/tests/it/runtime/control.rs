//! Loops, branches and the host's steps.

use vulkhlo_compiler::plan::{Home, Step};
use vulkhlo_core::Dim;
use vulkhlo_core::collectives::Alone;
use vulkhlo_core::ir::{BinaryOp, Collective, CollectiveKind, Element, GroupMode, Op, TensorType};

use super::support::*;

#[test]
fn a_while_loop_is_recorded_once_and_with_pointers_runs_ahead_of_the_host() {
    for device in both_devices() {
        let mut p = Planner::new(&device);
        let (trips, total, left) = (p.input(1, Home::Input), p.output(1), p.buffer(1, Home::Arena));
        let body = vec![p.add(&total, &[&left], 0), p.add(&left, &[], -1)];
        let steps = vec![
            p.set(&total, &[], 0),
            p.set(&left, &[&trips], 0),
            Step::While { condition: Vec::new(), flag: first_byte(&left), body },
        ];
        let executable = p.load(&device, steps);
        assert_eq!(run(&executable, &[0]), [0]);
        let before = device.counters();
        assert_eq!(run(&executable, &[200]), [200 * 201 / 2]);
        let after = device.counters();
        assert!(after.submissions - before.submissions <= if device.target().takes_pointers() { 25 } else { 203 });
        assert!(after.recordings - before.recordings <= 3);
        // The loop may end anywhere among the iterations that are queued.
        (0..50).for_each(|trips| assert_eq!(run(&executable, &[trips]), [trips * (trips + 1) / 2]));
    }
}

#[test]
fn an_iteration_that_is_not_needed_copies_nothing_and_calls_nothing() {
    for (device, calls) in both_devices().iter().flat_map(|device| [(device, false), (device, true)]) {
        let mut p = Planner::new(device);
        let (trips, total, last) = (p.input(1, Home::Input), p.output(1), p.output(2));
        let [left, flag, passing] = [(); 3].map(|()| p.buffer(1, Home::Arena));
        // The second word is not aligned, so a kernel works on a copy of it.
        let (first, second) = (view(last.buffer, 0, 1), view(last.buffer, 1, 1));
        let mut body = vec![
            Step::Copy { from: total.clone(), to: first.clone() },
            p.set(&passing, &[], 1),
            repeat("i", 3, vec![p.add(&total, &[&passing], Dim::symbol("i"))]),
            p.add(&second, &[], 1),
            p.add(&left, &[], -1),
        ];
        body.extend(calls.then(|| callback(Host::REVERSE, &first, &first)));
        let steps = vec![
            p.set(&total, &[], 0),
            p.set(&last, &[], 0),
            p.set(&left, &[&trips], 0),
            Step::While { condition: vec![p.set(&flag, &[&left], 0)], flag: first_byte(&flag), body },
        ];
        let (executable, before) = (p.load(device, steps), device.counters().submissions);
        let outputs = executable.execute([upload(device, &[41])], &mut Host).unwrap();
        assert_eq!(device.counters().submissions - before < 41, device.target().takes_pointers() && !calls);
        assert_eq!([download(&outputs[0]), download(&outputs[1])], [vec![6 * 41], vec![6 * 40, 41]]);
    }
}

#[test]
fn a_switch_follows_xla() {
    let cases = [(true, 1, 0), (true, 0, 1), (false, 0, 0), (false, 1, 1), (false, 3, 2), (false, u32::MAX, 2)];
    for device in both_devices() {
        for (is_pred, value, branch) in cases {
            let mut p = Planner::new(&device);
            let (selector, taken) = (p.input(1, Home::Input), p.output(1));
            let branches = (0..if is_pred { 2 } else { 3 }).map(|branch| vec![p.set(&taken, &[], branch)]).collect();
            assert_eq!(run(&p.load(&device, vec![Step::Switch { selector, is_pred, branches }]), &[value]), [branch]);
        }
    }
}

#[test]
fn a_repeat_too_long_to_keep_is_recorded_in_batches_each_time() {
    const TRIPS: u32 = 18_000;
    let device = open(&options(None));
    let mut p = Planner::new(&device);
    let total = p.input(1, Home::Donated);
    p.give(&total);
    let body = vec![p.add(&total, &[], Dim::symbol("i"))];
    let executable = p.load(&device, vec![repeat("i", TRIPS, body)]);
    for start in [1, 2] {
        let before = device.counters();
        assert_eq!(run(&executable, &[start]), [start + TRIPS * (TRIPS - 1) / 2]);
        assert_eq!(device.counters().recordings - before.recordings, u64::from(TRIPS).div_ceil(1024));
    }
}

#[test]
fn a_counter_may_double_and_must_grow() {
    let device = open(&options(None));
    let looped = |next: Dim| {
        let mut p = Planner::new(&device);
        let total = p.input(1, Home::Donated);
        p.give(&total);
        let (symbol, body) = (vulkhlo_core::Symbol::new("i"), vec![p.add(&total, &[], Dim::symbol("i"))]);
        p.load(&device, vec![Step::Repeat { symbol, start: Dim::ONE, end: 100.into(), next, body }])
    };
    assert_eq!(run(&looped(Dim::symbol("i") * 2), &[0]), [127]);
    let error = looped(Dim::symbol("i")).execute([upload(&device, &[0])], &mut Alone).unwrap_err();
    assert!(error.to_string().contains("from 1 to 1"), "{error}");
}

#[test]
fn long_work_is_spread_over_submissions() {
    let mut options = options(None);
    options.work_per_batch = Some(10_000);
    let device = open(&options);
    let mut p = Planner::new(&device);
    let (input, output) = (p.input(1000, Home::Input), p.output(1000));
    let steps = vec![p.set(&output, &[&input], 1)];
    let executable = p.load(&device, steps);
    assert_eq!(run(&executable, &(0..1000).collect::<Vec<_>>()), (1..=1000).collect::<Vec<_>>());
    assert!(device.counters().submissions >= 7);
}

#[test]
fn the_host_gives_ids_and_runs_collectives() {
    let kind = CollectiveKind::AllReduce { reduction: BinaryOp::Add };
    let sum = Op::Collective(Box::new(Collective { kind, mode: GroupMode::CrossReplica, groups: Vec::new() }));
    for device in both_devices() {
        let mut p = Planner::new(&device);
        let (ids, output) = (p.buffer(2, Home::Arena), p.output(2));
        let id = |op, word| {
            let results = vec![(view(ids.buffer, word, 1), TensorType::scalar(Element::U32))];
            Step::Host { op, operands: Vec::new(), results }
        };
        let [operands, results] = [&ids, &output].map(|view| vec![(view.clone(), words_type(2))]);
        let steps = vec![
            id(Op::ReplicaId, 0),
            id(Op::PartitionId, 1),
            p.add(&ids, &[], 10),
            Step::Host { op: sum.clone(), operands, results },
            p.add(&output, &[], 1),
        ];
        let outputs = p.load(&device, steps).execute(Vec::<vulkhlo_vulkan::Input>::new(), &mut Host).unwrap();
        assert_eq!(download(&outputs[0]), [31, 33]);
    }
}
