//! XLA's collectives on several devices. Each expected value is worked out from the op's definition.

use std::sync::LazyLock;

use vulkhlo::distributed::Communicator;
use vulkhlo::{DeviceOptions, ElementType, Literal, PjRtBuffer, PjRtClient, Result, XlaBuilder, XlaComputation};

use crate::support::{array, assert_fails, clients};

/// One Vulkan device, presented as four.
fn four_devices() -> &'static PjRtClient {
    static CLIENT: LazyLock<PjRtClient> = LazyLock::new(|| {
        let mut options = DeviceOptions::from_env().unwrap();
        options.device_count = Some(4);
        PjRtClient::vulkan(&options).unwrap()
    });
    &CLIENT
}

/// `y` is computed from `x = s32[2,2]`, which is `10 * rank + [[0, 1], [2, 3]]`.
fn program(header: &str, body: &str) -> XlaComputation {
    let reducer = |name: &str, ty: &str, op: &str| {
        format!("{name} {{\n a = {ty}[] parameter(0)\n b = {ty}[] parameter(1)\n ROOT c = {ty}[] {op}(a, b)\n}}\n")
    };
    let reducers = [
        reducer("sum", "s32", "add"),
        reducer("bf16_sum", "bf16", "add"),
        reducer("all", "pred", "and"),
        reducer("complex_sum", "c64", "add"),
        reducer("complex_product", "c64", "multiply"),
    ];
    let text =
        format!("HloModule m{header}\n{}ENTRY main {{\n x = s32[2,2] parameter(0)\n {body}\n}}", reducers.concat());
    XlaComputation::from_bytes(text.as_bytes()).unwrap()
}

fn input(rank: usize) -> Literal {
    array(&[2, 2], &[0, 1, 2, 3].map(|value| 10 * rank as i32 + value))
}

fn values(outputs: &[PjRtBuffer]) -> Result<Vec<i32>> {
    outputs[0].to_literal_sync()?.to_vec()
}

fn run_replicated(computation: &XlaComputation) -> Result<Vec<Vec<i32>>> {
    let client = four_devices();
    let upload = |device: &vulkhlo::PjRtDevice| client.buffer_from_host_literal(Some(device), &input(device.id()));
    let inputs = client.devices()[..4].iter().map(upload).collect::<Result<Vec<_>>>()?;
    let outputs = client
        .compile_replicated(computation, 4)?
        .execute_replicated_b(&inputs.iter().map(|it| vec![it]).collect::<Vec<_>>())?;
    assert!(outputs.iter().enumerate().all(|(rank, outputs)| outputs[0].device().id() == rank));
    outputs.iter().map(|outputs| values(outputs)).collect()
}

fn interpret_by_rank(computation: &XlaComputation, input: fn(usize) -> Literal) -> Vec<Result<Vec<i32>>> {
    let client = &clients()[0];
    let executable = client.compile(computation).unwrap();
    let run = |mut comm: Communicator| {
        let input = client.buffer_from_host_literal(None, &input(comm.rank()))?;
        values(&executable.execute_rank_b(&mut comm, &[input])?)
    };
    std::thread::scope(|scope| {
        let ranks: Vec<_> =
            Communicator::threads(4).unwrap().into_iter().map(|comm| scope.spawn(move || run(comm))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

#[track_caller]
fn check<const N: usize>(header: &str, body: &str, expected: [[i32; N]; 4]) {
    let computation = program(header, body);
    assert_eq!(
        interpret_by_rank(&computation, input).into_iter().map(Result::unwrap).collect::<Vec<_>>(),
        expected,
        "{body}"
    );
    assert_eq!(run_replicated(&computation).unwrap(), expected, "{body}");
}

const TWO_BY_TWO: &str = ", replica_count=2, num_partitions=2";

#[test]
fn blocks_are_cut_and_joined_along_any_axis() {
    let groups = "replica_groups={{2,0},{1,3}}";
    let [even, odd] = [[20, 21, 0, 1, 22, 23, 2, 3], [10, 11, 30, 31, 12, 13, 32, 33]];
    check("", &format!("y = s32[2,4] all-gather(x), dimensions={{1}}, {groups}"), [even, odd, even, odd]);
    let scatter = format!("y = s32[2,1] reduce-scatter(x), dimensions={{1}}, {groups}, to_apply=sum");
    check("", &scatter, [[22, 26], [40, 44], [20, 24], [42, 46]]);
    let exchanged = [[21, 1, 23, 3], [10, 30, 12, 32], [20, 0, 22, 2], [11, 31, 13, 33]];
    check("", &format!("y = s32[2,2] all-to-all(x), dimensions={{1}}, {groups}"), exchanged);
}

#[test]
fn a_device_that_is_left_out_gets_zeros() {
    let permute = "y = s32[2,2] collective-permute(x), source_target_pairs={{0,1},{1,2},{3,3}}";
    check("", permute, [[0; 4], [0, 1, 2, 3], [10, 11, 12, 13], [30, 31, 32, 33]]);
    let broadcast = "y = s32[2,2] collective-broadcast(x), replica_groups={{2,1}}";
    check("", broadcast, [[0; 4], [20, 21, 22, 23], [20, 21, 22, 23], [0; 4]]);
}

#[test]
fn groups_mean_replicas_partitions_or_both() {
    let corner = "c = s32[1,1] slice(x), slice={[0:1], [0:1]}\n";
    let gather = |size, groups| format!("{corner} y = s32[{size},1] all-gather(c), dimensions={{0}}, {groups}");
    check(TWO_BY_TWO, &gather(2, "replica_groups={}"), [[0, 20], [10, 30], [0, 20], [10, 30]]);
    check(TWO_BY_TWO, &gather(4, "replica_groups={{1,0}}, channel_id=1"), [[20, 30, 0, 10]; 4]);
    check(TWO_BY_TWO, &gather(2, "replica_groups={{0},{1}}, channel_id=1"), [[0, 10], [0, 10], [20, 30], [20, 30]]);
    let iota = "replica_groups=[2,2]<=[2,2]T(1,0), channel_id=1, use_global_device_ids=true";
    check(TWO_BY_TWO, &gather(2, iota), [[0, 20], [10, 30], [0, 20], [10, 30]]);
    let permute = format!("{corner} y = s32[1,1] collective-permute(c), source_target_pairs={{{{1,0}}}}, channel_id=1");
    check(TWO_BY_TWO, &permute, [[10], [0], [30], [0]]);
}

#[test]
fn ids_follow_the_grid_whether_it_is_stated_or_not() {
    let id = |op| format!("i = u32[] {op}()\n y = s32[] convert(i)");
    check(TWO_BY_TWO, &id("replica-id"), [[0], [0], [1], [1]]);
    check(TWO_BY_TWO, &id("partition-id"), [[0], [1], [0], [1]]);
    check("", &id("replica-id"), [[0], [1], [2], [3]]);
    check("", &id("partition-id"), [[0], [1], [2], [3]]);
    let implied =
        format!("s = s32[2,2] all-reduce(x), replica_groups={{{{0,1}}}}, to_apply=sum\n {}", id("partition-id"));
    check("", &implied, [[0], [1], [0], [1]]);
    assert_fails(
        run_replicated(&program("", &format!("r = u32[] replica-id()\n {}", id("partition-id")))),
        &["how many"],
    );
}

#[test]
fn booleans_narrow_floats_and_complex_numbers_are_reduced() {
    let through = |ty: &str, reducer: &str| {
        format!("a = {ty}[2,2] convert(x)\n b = {ty}[2,2] all-reduce(a), to_apply={reducer}\n")
    };
    check("", &(through("pred", "all") + "y = s32[2,2] convert(b)"), [[0, 1, 1, 1]; 4]);
    check("", &(through("bf16", "bf16_sum") + "y = s32[2,2] convert(b)"), [[60, 64, 68, 72]; 4]);
    // The product of four imaginary numbers is real.
    let complex = "f = f32[2,2] convert(x)\n z = f32[2,2] subtract(f, f)\n a = c64[2,2] complex(z, f)\n\
                   b = c64[2,2] all-reduce(a), to_apply=complex_product\n r = f32[2,2] real(b)\n y = s32[2,2] convert(r)";
    let products = interpret_by_rank(&program("", complex), input);
    assert_eq!(products[3].as_ref().unwrap(), &[0, 11 * 21 * 31, 2 * 12 * 22 * 32, 3 * 13 * 23 * 33]);
    check("", &complex.replace("complex_product", "complex_sum").replace("real(b)", "imag(b)"), [[60, 64, 68, 72]; 4]);
}

#[test]
fn a_program_that_does_not_fit_the_devices_is_refused() {
    let reduce = |groups| program("", &format!("y = s32[2,2] all-reduce(x), replica_groups={groups}, to_apply=sum"));
    assert_fails(run_replicated(&reduce("{{0,1,2,4}}")), &["all-reduce", "names replica 4, but there are 4"]);
    assert_fails(run_replicated(&reduce("{{0,1}}")), &["hold 2 of the 4 replicas"]);
    assert_fails(run_replicated(&program("", "y = s32[4,2] all-gather(x), dimensions={0}")), &["for 2 devices, but 4"]);
    assert_fails(
        run_replicated(&program(", replica_count=2", "y = s32[2,2] negate(x)")),
        &["for 2 devices, but is run on 4"],
    );
    assert_fails(clients()[0].compile_replicated(&reduce("{}"), 99), &["VULKHLO_DEVICE_COUNT=99"]);
}

#[test]
fn a_rank_that_fails_is_named_by_the_others() {
    let computation = program("", "y = s32[2,2] all-reduce(x), to_apply=sum");
    let outcomes = interpret_by_rank(&computation, |rank| if rank == 2 { Literal::scalar(1f32) } else { input(rank) });
    for (rank, outcome) in outcomes.into_iter().enumerate() {
        assert_fails(outcome, &[if rank == 2 { "" } else { "rank 2 failed" }, "expects s32[2,2]"]);
    }
}

#[test]
fn a_built_all_reduce_runs_again_and_again() -> Result<()> {
    let adder = XlaBuilder::new("add");
    let add =
        (adder.parameter(0, ElementType::F32, &[], "a")? + adder.parameter(1, ElementType::F32, &[], "b")?)?.build()?;
    let sum = XlaBuilder::new("sum").parameter(0, ElementType::F32, &[2], "x")?.all_reduce(&add)?.build()?;
    let client = four_devices();
    let (executable, devices) = (client.compile_replicated(&sum, 3)?, client.devices());
    let upload = |device| client.buffer_from_host_buffer(&[1f32, 2.0], &[2], Some(device)).map(|buffer| vec![buffer]);
    let mut buffers = devices[..3].iter().map(upload).collect::<Result<Vec<_>>>()?;
    for _ in 0..3 {
        buffers = executable.execute_replicated_b(&buffers.iter().map(|list| vec![&list[0]]).collect::<Vec<_>>())?;
    }
    assert_eq!(buffers[2][0].to_literal_sync()?.to_vec::<f32>()?, [27.0, 54.0]);

    let first = &buffers[0][0];
    assert_fails(executable.execute_b(&[first]), &["for 3 devices", "execute_replicated_b"]);
    assert_fails(executable.execute_replicated_b(&[vec![first]]), &["3 devices, but has 1 lists"]);
    assert_fails(executable.execute_replicated_b(&vec![vec![first]; 3]), &["rank 1", "it is on vulkan:0"]);
    Ok(())
}
