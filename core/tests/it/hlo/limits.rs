//! Sizes and nesting at the limits are read, and past them refused.

use vulkhlo_core::limits::{MAX_CALL_DEPTH, MAX_NESTING, MAX_RANK};
use vulkhlo_proto::prost::encoding::bytes;

use super::*;

fn parameter(shape: &str) -> String {
    entry(&format!("x = {shape} parameter(0)"))
}

fn nested_tuple(depth: usize) -> String {
    parameter(&format!("{}f32[]{}", "(".repeat(depth), ")".repeat(depth)))
}

/// Computations of which each calls the one before `calls` times.
fn call_chain(depth: usize, calls: usize) -> String {
    let computation = |level: usize| {
        let calls = (0..calls * level.min(1)).map(|call| format!("y{call} = call(x), to_apply=c{}\n", level - 1));
        format!("c{level} {{ x = f32[] parameter(0)\n{} }}\n", calls.collect::<String>())
    };
    (0..=depth).map(computation).collect()
}

/// A message whose only field is `number`.
fn field(number: u32, content: Vec<u8>) -> Vec<u8> {
    let mut message = Vec::new();
    bytes::encode(number, &content, &mut message);
    message
}

#[test]
fn what_is_at_a_limit_reads_back() {
    let full_rank = parameter(&format!("f32{:?}", [1; MAX_RANK]));
    for text in [nested_tuple(MAX_NESTING), call_chain(MAX_CALL_DEPTH, 1), full_rank, parameter("u8[1048576,1048576]")]
    {
        let module = anonymous(read(text));
        assert_eq!(anonymous(read(binary(&module))), module);
    }
}

#[test]
fn text_past_a_limit_is_refused() {
    assert_refused(nested_tuple(MAX_NESTING + 1), "the limit of 64 levels of nested tuples");
    assert_refused(nested_tuple(1_000_000), "levels of nested tuples");
    assert_refused(parameter(&format!("f32{:?}", [1; MAX_RANK + 1])), "the limit of 64 axes");
    assert_refused(parameter("f32[1048576,1048576]"), "bytes in a tensor");
    assert_refused(parameter("f32[0,9223372036854775807,9223372036854775807]"), "bytes in a tensor");
    assert_refused(parameter("f32[99999999999999999999]"), "expected a size");
    assert_refused(entry("c = f32[100000000000] constant({1})"), "needs 100000000000 items here, but it has 1");
    assert_refused(entry(&format!("x = f32[] parameter(0), metadata={}", "{".repeat(1_000_000))), "nested brackets");
    assert_refused(call_chain(MAX_CALL_DEPTH + 1, 1), "levels of nested computations");
    assert_refused(call_chain(60, 2), "with every call inlined");
    assert_refused("HloModule m, num_partitions=4000000000\n", "the limit of 65536 devices");
}

#[test]
fn short_lines_cannot_ask_for_endless_work() {
    let groups = format!("y = () collective-broadcast({}), replica_groups=[1,65536]<=[65536]", ["x"; 65].join(","));
    assert_refused(entry(&format!("x = f32[] parameter(0)\n{groups}")), "members of replica groups");
    let tuple = format!("x = ({}) parameter(0)\n", vec![format!("f32{:?}", [1; MAX_RANK]); 2000].join(","));
    let calls = format!(
        "f {{ {tuple} c = f32[] constant(0) }} main {{ {tuple} y = call({}), to_apply=f }}",
        ["x"; 600].join(",")
    );
    assert_refused(calls, "passed in calls");
}

#[test]
fn a_proto_past_a_limit_is_refused() {
    let with_shape = |shape| [field(1, b"m".into()), field(3, field(2, field(3, shape)))].concat();
    assert_refused(with_shape((0..1000).fold(Vec::new(), |inner, _| field(4, inner))), "levels of nested messages");
    assert_refused(with_shape(field(4, Vec::new()).repeat(300_000)), "nested messages in one instruction");
    assert_refused(
        format!("computations {{ instructions {{ shape {{ {}", "tuple_shapes {".repeat(100_000)),
        "nested messages",
    );
    let shape = "shape { element_type: F32 dimensions: 100000000000 }";
    let constant = format!("computations {{ instructions {{ opcode: 'constant' {shape} literal {{ {shape} }} }} }}");
    assert_refused(constant, "takes 400000000000 bytes, but 0 are given");
}

#[test]
fn a_long_chain_needs_no_stack() {
    let chain: String = (0..20_000).map(|i| format!("x{} = f32[8] negate(x{i})\n", i + 1)).collect();
    let module = read(entry(&format!("x0 = f32[8] parameter(0)\n{chain}")));
    assert_eq!(read(binary(&module)).entry().instrs.len(), 20_001);
}
