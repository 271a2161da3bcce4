use vulkhlo_core::collectives::Collectives;
use vulkhlo_core::ir::{Builder, Collective, CollectiveKind, Element, GroupMode, Op, TensorType};

use super::*;

fn collectives(module: &Module) -> Vec<Collective> {
    let collective = |op: &Op| if let Op::Collective(collective) = op { Some((**collective).clone()) } else { None };
    module.entry().instrs.iter().filter_map(|instr| collective(&instr.op)).collect()
}

fn broadcast_among(groups: &str) -> String {
    entry(&format!("x = f32[] parameter(0)\ny = f32[] collective-broadcast(x), replica_groups={groups}, channel_id=1"))
}

#[test]
fn every_spelling_of_groups_is_written_out() {
    for (spelling, expected) in [
        ("{}", "[]"),
        ("{{0,2},{3,1}}", "[[0, 2], [3, 1]]"),
        ("[2,2]<=[4]", "[[0, 1], [2, 3]]"),
        ("[2,3]<=[3,2]T(1,0)", "[[0, 2, 4], [1, 3, 5]]"),
        ("mesh['x'=2,'y'=3] {'y'}", "[[0, 1, 2], [3, 4, 5]]"),
        ("mesh['x'=2,'y'=3] {'x'}", "[[0, 3], [1, 4], [2, 5]]"),
        ("mesh['x'=2,'y'=4] {'y','x'}", "[[0, 4, 1, 5, 2, 6, 3, 7]]"),
        ("mesh['x'=4] {'x':(1)2}", "[[0, 2], [1, 3]]"),
        ("mesh['x'=8] {'x':(4)2,'x':(1)2}", "[[0, 4, 1, 5], [2, 6, 3, 7]]"),
        ("mesh['x'=2,'y'=2], device_ids=(3,2,1,0) {'x'}", "[[3, 1], [2, 0]]"),
        ("mesh['x'=2,'y'=2], device_ids=([2,2]T(1,0)) {'y'}", "[[0, 2], [1, 3]]"),
    ] {
        let text = broadcast_among(spelling);
        for module in [read(&text), read(hlo::parse_text(&text).unwrap().encode_to_vec())] {
            assert_eq!(format!("{:?}", collectives(&module)[0].groups), expected, "{spelling}");
        }
    }
}

#[test]
fn malformed_groups_are_refused() {
    assert_refused(broadcast_among("{{0,1},{1,2}}"), "device 1 is named twice");
    assert_refused(broadcast_among("[2,2]<=[6]"), "6 devices do not make 2 groups of 2");
    assert_refused(broadcast_among("[2,2]<=[2,2]T(1,1)"), "does not permute");
    assert_refused(broadcast_among("mesh['x'=4] {'y'}"), "the mesh has no axis \"y\"");
    assert_refused(broadcast_among("mesh['x'=4] {'x','x':(2)2}"), "overlap");
    assert_refused(broadcast_among("[1,4000000000]<=[4000000000]"), "the limit of 65536 devices");
}

#[test]
fn the_channel_and_global_ids_give_the_mode() {
    use GroupMode::*;
    let module = read(COLLECTIVES);
    assert_eq!((module.replicas, module.partitions), (2, 4));
    let modes: Vec<_> = collectives(&module).iter().map(|collective| collective.mode).collect();
    let (reductions, others) = modes.split_at(4);
    assert_eq!(reductions, [CrossReplica, CrossReplica, FlattenedIds, FlattenedIds]);
    assert_eq!(others, [CrossPartition, CrossReplica, CrossPartition, CrossReplica]);
    let with_channel = read(COLLECTIVES.replace("replica_groups={}", "channel_id=9"));
    assert_eq!(collectives(&with_channel)[0].mode, CrossReplicaAndPartition);
    let mut proto = hlo::parse_text(COLLECTIVES).unwrap();
    let instructions = proto.computations.iter_mut().flat_map(|computation| &mut computation.instructions);
    instructions.filter(|it| it.name == "swapped").for_each(|it| it.use_global_device_ids = true);
    assert_refused(proto.encode_to_vec(), "all-to-all has no `use_global_device_ids`");
}

#[test]
fn the_names_of_reducers_do_not_depend_on_other_names() {
    let mut module = read(COLLECTIVES);
    module.computations.iter_mut().flat_map(|c| &mut c.instrs).for_each(|instr| instr.name = "same".into());
    let text = hlo::print(&module).unwrap();
    assert_eq!(hlo::print(&read(&text)).unwrap(), text);
}

#[test]
fn only_a_plain_reducer_is_taken() {
    assert_refused(COLLECTIVES.replace("maximum(b, a)", "subtract(a, b)"), "cannot reduce by the computation most");
    assert_refused(COLLECTIVES.replace("maximum(b, a)", "maximum(a, a)"), "cannot reduce by the computation most");
}

/// A world in which each device receives just what it sent.
struct Echo;

impl Collectives for Echo {
    fn replica_id(&self) -> u32 {
        0
    }

    fn partition_id(&self) -> u32 {
        0
    }

    fn run(&mut self, _: &Collective, operand: Tensor, _: &TensorType) -> vulkhlo_core::Result<Tensor> {
        Ok(operand)
    }
}

#[test]
fn an_all_to_all_over_two_axes_is_printed_as_one_over_a_single_axis() {
    for (split_axis, concat_axis, expected) in [(0, 1, [0, 1, 4, 5, 2, 3, 6, 7]), (1, 0, [0, 2, 4, 6, 1, 3, 5, 7])] {
        let mut builder = Builder::new("main");
        let x = builder.parameter(TensorType::new(Element::S32, [4, 2])).unwrap();
        let kind = CollectiveKind::AllToAll { split_axis, concat_axis, group_size: 2 };
        let op = Op::Collective(Collective { kind, mode: GroupMode::CrossReplica, groups: vec![vec![0, 1]] }.into());
        let root = builder.add(op, &[x]).unwrap();
        let printed = read(hlo::print(&Module::new("m", vec![builder.finish(root).unwrap()])).unwrap());
        let input = Tensor::from_slice(Element::S32, vec![4, 2], &[0, 1, 2, 3, 4, 5, 6, 7]).unwrap();
        assert_eq!(interpreter::run(&printed, vec![input], &mut Echo).unwrap()[0].data::<i32>(), expected);
    }
}
