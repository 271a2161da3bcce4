//! Each check fires on a planted fault, and not on the kernel without it.

use vulkhlo_compiler::plan::{Dispatch, Home, KernelInfo, Step};
use vulkhlo_compiler::shader::{Builder, MatrixMemory, Role, Slot, Ty};
use vulkhlo_compiler::{Plan, Target};
use vulkhlo_core::Dim;
use vulkhlo_core::ir::{Element, Tensor, TensorType};
use vulkhlo_simulator::{Counters, FaultKind, Options};

const SIZE: u32 = 64;

/// Runs a kernel on `SIZE` words that start as 0, 1, 2, ... and on as many that nothing has written.
fn run(workgroups: u32, kernel: impl Fn(&Builder, Slot, Slot)) -> Result<Counters, FaultKind> {
    let (target, ty) = (Target::built_in("nvidia").unwrap(), TensorType::new(Element::U32, [SIZE]));
    let k = Builder::new(&target, SIZE);
    kernel(&k, k.slot(Element::U32), k.slot(Element::U32));

    let mut plan = Plan { inputs: vec![ty.clone()], ..Plan::default() };
    let buffers = [Home::Donated(0), Home::Arena].map(|home| plan.add_buffer(ty.bytes(), home, "words"));
    let info = KernelInfo::new("test");
    let dispatch = Dispatch {
        kernel: plan.add_kernel(k.finish().unwrap().0),
        views: buffers.map(|buffer| plan.whole(buffer)).into(),
        params: Vec::new(),
        groups: [workgroups, 1, 1].map(Dim::from),
        info: info.into(),
    };
    (plan.steps, plan.outputs) = (vec![Step::Dispatch(dispatch)], vec![(ty, buffers[0])]);
    let input = [Tensor::from_slice(Element::U32, vec![SIZE as usize], &Vec::from_iter(0..SIZE)).unwrap()];
    let results = [0, 1, 2].map(|seed| {
        let options = Options { seed, max_workgroups: None };
        vulkhlo_simulator::run(&plan, &target, &input, &options).map(|it| it.counters).map_err(|fault| fault.kind)
    });
    assert!(results.iter().all(|result| *result == results[0]), "the order of workgroups shows: {results:?}");
    results[0]
}

fn assert_fires(kind: FaultKind, workgroups: u32, kernel: impl Fn(&Builder, Slot, Slot, bool)) {
    assert_eq!(run(workgroups, |k, words, spare| kernel(k, words, spare, false)).err(), None);
    assert_eq!(run(workgroups, |k, words, spare| kernel(k, words, spare, true)).err(), Some(kind));
}

#[test]
fn races_in_shared_memory() {
    for missing in 0..2 {
        assert_fires(FaultKind::Race, 1, |k, words, _, is_faulty| {
            let (shared, me) = (k.shared(Ty::U32, SIZE), k.local_id());
            let barrier = |number| k.when(k.bool(!is_faulty || number != missing), || k.shared_barrier());
            shared.set(me, me);
            barrier(0);
            k.store(words, me, shared.get(me ^ 1));
            barrier(1);
            shared.set(me, 0);
        });
    }
}

#[test]
fn races_in_buffers() {
    assert_fires(FaultKind::Race, 1, |k, words, _, is_faulty| {
        k.store(words, k.local_id() / (1 + u32::from(is_faulty)), k.u32(7));
    });
    // A barrier for shared arrays does not order buffers.
    assert_fires(FaultKind::Race, 1, |k, words, _, is_faulty| {
        let neighbour = k.load(words, k.local_id() ^ 1);
        if is_faulty {
            k.shared_barrier()
        } else {
            k.barrier()
        }
        k.store(words, k.local_id(), neighbour);
    });
    // Nor does any barrier order workgroups, whichever runs first.
    assert_fires(FaultKind::Race, 2, |k, words, _, is_faulty| {
        let (own, source) = (k.workgroup_id(0), k.workgroup_id(0) * u32::from(!is_faulty));
        let value = k.load(words, source);
        k.barrier();
        k.when(k.local_id().equals(0), || k.store(words, own, value + 1));
    });
}

#[test]
fn barriers_and_matrices_in_divergent_code() {
    assert_fires(FaultKind::Divergence, 1, |k, _, _, is_faulty| {
        k.when(k.local_id().lt(SIZE - u32::from(is_faulty)), || k.barrier());
    });
    assert_fires(FaultKind::Divergence, 1, |k, words, _, is_faulty| {
        let (array, shape) = (k.shared(Ty::U32, 256), k.target().caps.cooperative_matrices[0]);
        let memory = MatrixMemory { array, start: k.u32(0), stride: 16 };
        k.when(k.local_id().lt(32 - u32::from(is_faulty)), || memory.store(k.filled_matrix(shape, k.f32(0.0))));
        k.shared_barrier();
        k.store(words, k.local_id(), array.get(k.local_id()));
    });
}

#[test]
fn reads_of_what_nothing_wrote() {
    assert_fires(FaultKind::Unwritten, 1, |k, words, spare, is_faulty| {
        let (me, last_byte) = (k.local_id(), k.load(spare, k.local_id()) << 24);
        k.store(words, me, (me | last_byte) & if is_faulty { 0x01ff_ffff } else { 0x00ff_ffff });
    });
    assert_fires(FaultKind::Unwritten, 1, |k, words, _, is_faulty| {
        let (shared, me) = (k.shared(Ty::U32, SIZE + 1), k.local_id());
        shared.set(me, me);
        k.shared_barrier();
        k.store(words, me, shared.get(me + u32::from(is_faulty)));
    });
    assert_fires(FaultKind::Unwritten, 1, |k, words, spare, is_faulty| {
        let chosen = k.var(k.u32(0));
        k.when(k.load(if is_faulty { spare } else { words }, k.local_id()).differs(3), || chosen.set(1));
        k.store(words, k.local_id(), chosen.get());
    });
}

#[test]
fn operations_without_a_result() {
    assert_fires(FaultKind::UndefinedResult, 1, |k, words, _, is_faulty| {
        k.store(words, k.local_id(), k.u32(9) / (k.local_id() + u32::from(!is_faulty)));
    });
}

#[test]
fn accesses_out_of_bounds() {
    assert_fires(FaultKind::OutOfBounds, 1, |k, words, spare, is_faulty| {
        k.store(spare, k.local_id(), k.load(words, k.local_id() + u32::from(is_faulty)));
    });
    assert_fires(FaultKind::OutOfBounds, 1, |k, words, _, is_faulty| {
        let shared = k.shared(Ty::U32, SIZE - u32::from(is_faulty));
        shared.set(k.local_id(), 1);
        k.store(words, k.local_id(), shared.get(k.local_id()));
    });
}

#[test]
fn strides_waste_sectors_and_meet_in_banks() {
    let with_stride = |stride: u32| {
        let counters = run(1, |k, words, spare| {
            let (shared, me) = (k.shared(Ty::U32, SIZE * stride), k.local_id());
            shared.set(me * stride, k.load(words, me * stride % SIZE));
            k.store(spare, me, shared.get(me * stride));
        });
        counters.map(|it| (it.bytes_loaded, it.sector_bytes_loaded, it.bank_conflicts)).unwrap()
    };
    assert_eq!([1, 2].map(with_stride), [(256, 256, 0), (256, 512, 4)]);
}

#[test]
fn matrix_operations_are_counted_for_each_subgroup() {
    let counters = run(3, |k, _, spare| {
        let (array, shape) = (k.shared(Ty::U32, 512), k.target().caps.cooperative_matrices[0]);
        let memory = MatrixMemory { array, start: k.subgroup_id() * 256, stride: 16 };
        let [a, b] = [Role::A, Role::B].map(|role| memory.load(shape, role, false));
        k.shared_barrier();
        memory.store(k.matrix_mul_add(a, b, k.filled_matrix(shape, k.f32(0.0))));
        k.shared_barrier();
        k.when(k.local_id().equals(0), || k.store(spare, k.workgroup_id(0), array.get(0)));
    });
    assert_eq!(counters.unwrap().matrix_operations, 6);
}
