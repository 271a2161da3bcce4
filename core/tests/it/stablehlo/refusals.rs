//! Bad input, and input past the limits.

use vulkhlo_core::read::read_module;
use vulkhlo_core::{ErrorKind, limits};

use super::fixture;

fn in_main(body: &str) -> String {
    format!("func.func @main(%x: tensor<2xf32>) {{\n{body}\nreturn }}")
}

fn assert_refused(bytes: impl AsRef<[u8]>, expected: &str) -> ErrorKind {
    let error = read_module(bytes.as_ref(), "m").map(drop).expect_err(expected);
    assert!(error.to_string().contains(expected), "`{expected}` is not in: {error}");
    error.kind()
}

#[test]
fn text_is_refused_with_the_place_and_the_cause() {
    let cases = [
        ("%0 = stablehlo.frob %x : tensor<2xf32>", "m:2:1: stablehlo.frob: the op `stablehlo.frob` is not supported"),
        ("%0 = mhlo.bitcast %x : tensor<2xf32>", "the op `mhlo.bitcast` is not supported"),
        (
            "%0 = \"stablehlo.abs\"(%x) <{rounding = 1}> : (tensor<2xf32>) -> tensor<2xf32>",
            "the attribute `rounding` is not supported",
        ),
        ("%0 = stablehlo.abs %y : tensor<2xf32>", "m:2:20: %y is not defined"),
        ("%0 = stablehlo.abs %x : tensor<3xf32>", "declared as tensor<3xf32>, but is f32[2]"),
        ("%0 = stablehlo.not %x : tensor<2xf32> loc(callsite(\"f\"(\"net.py\":7:3) at unknown))", "net.py:7:3: not"),
        ("%0 = stablehlo.convert %x : (tensor<2xf32>) -> tensor<2xi3>", "the type i3 is not supported"),
        ("%0 = stablehlo.constant dense_resource<__elided__> : tensor<9xf32>", "print the module in full"),
        ("%0 = stablehlo.constant dense<[1, 2]> : tensor<3xi8>", "must have 3 items"),
        ("%0 = stablehlo.constant dense<256> : tensor<i8>", "expected an i8, found `256>`"),
        ("%0 = stablehlo.custom_call @cusolver_getrf_ffi(%x) : (tensor<2xf32>) -> tensor<2xf32>", "[\"vulkan\"]"),
        ("%0 = call @missing(%x) : (tensor<2xf32>) -> tensor<2xf32>", "@missing is not defined"),
        ("call @main(%x) : (tensor<2xf32>) -> ()", "levels of nested calls"),
        (
            "%n = stablehlo.convert %x : tensor<2xi32> %0 = stablehlo.dynamic_iota %n, dim = 0 : tensor<?x?xf32>",
            "a size depends on data",
        ),
    ];
    for (body, expected) in cases {
        assert_refused(in_main(body), expected);
    }
}

#[test]
fn bytecode_and_exports_are_refused_by_name() {
    let bytecode = fixture("many_ops.1.25.3.mlirbc");
    let mut newer = bytecode.clone();
    newer[4] = 7 << 1 | 1;
    assert_refused(&newer, "bytecode version 7, written by `StableHLO_v1.25.3`");
    let mut newer = bytecode.clone();
    newer[bytecode.windows(7).position(|name| name == b"sort_v1").unwrap() + 6] = b'2';
    assert_refused(&newer, "the op `vhlo.sort_v2`");
    for length in 4..bytecode.len() {
        assert!(read_module(&bytecode[..length], "m").is_err(), "{length} bytes are taken for the whole file");
    }
    assert_refused(fixture("for_cpu.exported"), "\"lapack_sgeqrf_ffi\" is not supported");
    assert_refused(fixture("for_cpu.exported"), "platforms=[\"vulkan\"]");
}

/// Functions that each call the next `calls` times. With `sized`, each call passes another size.
fn call_tree(depth: usize, calls: usize, sized: bool) -> String {
    let call = |level: usize, i: usize| {
        let size = format!(
            "%k{i} = stablehlo.constant dense<{i}> : tensor<i32> %n{i} = stablehlo.add %m, %k{i} : tensor<i32>"
        );
        format!("{size} call @f{}(%n{i}) : (tensor<i32>) -> ()\n", level + 1)
    };
    let function = |level| {
        let calls: String = (0..if level < depth { calls } else { 0 }).map(|i| call(level, i)).collect();
        format!(
            "func.func private @f{level}(%n: tensor<i32>) {{ %m = stablehlo.add %n, %n : tensor<i32> {calls} return }}\n"
        )
    };
    let size = if sized { "get_dimension_size %x, dim = 0" } else { "constant dense<1>" };
    let main = in_main(&format!("%n = stablehlo.{size} : tensor<i32> call @f0(%n) : (tensor<i32>) -> ()"));
    (0..=depth).map(function).collect::<String>() + &main
}

fn nested_loops(depth: usize) -> String {
    let opening = "stablehlo.while() cond { stablehlo.return %no : tensor<i1> } do {\n".repeat(depth);
    in_main(&format!(
        "%no = stablehlo.constant dense<false> : tensor<i1>\n{opening}{}",
        "stablehlo.return }".repeat(depth)
    ))
}

#[test]
fn nesting_up_to_the_limits_is_read() {
    for text in [call_tree(limits::MAX_CALL_DEPTH - 2, 1, false), nested_loops(limits::MAX_NESTING - 4)] {
        let module = read_module(text.as_bytes(), "m").unwrap();
        assert!(vulkhlo_core::stablehlo::print(&module).unwrap().lines().count() > limits::MAX_NESTING);
    }
}

#[test]
fn sizes_and_nesting_past_the_limits_are_refused() {
    let many = 100_000;
    let cases = [
        in_main(&format!("%0 = stablehlo.abs %x {{a.b = {}", "[".repeat(many))),
        in_main(&format!("%0 = stablehlo.abs %x : {}", "tuple<".repeat(many))),
        in_main(&format!("%0 = stablehlo.iota dim = 0 : tensor<{}f32>", "1x".repeat(many))),
        in_main("%0 = stablehlo.iota dim = 0 : tensor<99999999999x99999999999xf32>"),
        nested_loops(many),
        call_tree(1000, 1, false),
        call_tree(40, 2, false),
        call_tree(28, 2, true),
    ];
    for text in cases {
        assert_eq!(assert_refused(&text, ""), ErrorKind::Exhausted, "{}", &text[..100]);
    }
}
