//! The interpreter's results where XLA's semantics are easy to get wrong.

use vulkhlo_core::ir::Element;

use crate::passes::{error, read, run, tensor, values};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

const SUM: &str = "sum { a = f32[] parameter(0)\n b = f32[] parameter(1)\n c = add(a, b) }\n";

/// The real parts of the results of `main`, in a row.
fn check(callees: &str, main: &str, expected: &[f64]) {
    let results = run(&read(&format!("{callees} main {{ {} }}", main.replace(';', "\n"))), &[]);
    let found: Vec<f64> = results.iter().flat_map(values).map(|[real, _]| real).collect();
    assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{main}");
}

#[test]
fn integers_never_trap() {
    let operands = "a = s8[4] constant({-128, 7, -7, -1}); b = s8[4] constant({-1, 0, 2, 8})";
    for (op, expected) in [
        ("divide", [-128.0, -1.0, -3.0, 0.0]),
        ("remainder", [0.0, 7.0, -1.0, -1.0]),
        ("power", [0.0, 1.0, 49.0, 1.0]),
        ("shift-left", [0.0, 7.0, -28.0, 0.0]),
        ("shift-right-logical", [0.0, 7.0, 62.0, 0.0]),
        ("shift-right-arithmetic", [-1.0, 7.0, -2.0, -1.0]),
    ] {
        check("", &format!("{operands}; c = {op}(a, b)"), &expected);
    }
}

#[test]
fn conversions_saturate_and_round_once() {
    check("", "x = f32[4] constant({nan, inf, -1e9, -2.9}); y = s16[4] convert(x)", &[0.0, 32767.0, -32768.0, -2.0]);
    check("", "x = f32[2] constant({464, 465}); y = f8e4m3fn[2] convert(x)", &[448.0, NAN]);
    // Just above a tie in `f32`, and exactly a tie after rounding to `f64`.
    let above_tie = (1u64 << 60) + (1 << 36) + 1;
    check("", &format!("x = u64[] constant({above_tie}); y = f32[] convert(x)"), &[2f64.powi(60) + 2f64.powi(37)]);
    let reduced =
        "x = f32[4] constant({1.125, 1.375, 65536, 1e-6}); y = reduce-precision(x), exponent_bits=5, mantissa_bits=2";
    check("", reduced, &[1.0, 1.5, INF, 0.0]);
}

#[test]
fn zeros_and_nans() {
    let operands = "a = f32[3] constant({-0, nan, 1}); b = f32[3] constant({0, 1, nan})";
    check("", &format!("{operands}; c = maximum(a, b)"), &[0.0, NAN, NAN]);
    check("", &format!("{operands}; c = minimum(b, a)"), &[-0.0, NAN, NAN]);
    check("", &format!("{operands}; c = compare(a, b), direction=LT"), &[0.0, 0.0, 0.0]);
    check("", &format!("{operands}; c = compare(a, b), direction=LT, type=TOTALORDER"), &[1.0, 0.0, 1.0]);
}

#[test]
fn gathers_clamp_and_scatters_skip() {
    let operands = "x = f32[4] constant({1, 2, 3, 4}); i = s32[3] constant({-1, 1, 3})";
    let gather = "g = f32[3,2] gather(x, i), offset_dims={1}, collapsed_slice_dims={}, start_index_map={0}, \
                  index_vector_dim=1, slice_sizes={2}";
    check("", &format!("{operands}; {gather}"), &[1.0, 2.0, 2.0, 3.0, 3.0, 4.0]);
    let scatter = "s = scatter(x, i, g), update_window_dims={1}, inserted_window_dims={}, \
                   scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum";
    check(SUM, &format!("{operands}; {gather}; {scatter}"), &[1.0, 4.0, 6.0, 4.0]);
}

#[test]
fn windows_and_padding() {
    let operands = "x = f32[4] constant({1, 2, 4, 8}); zero = f32[] constant(0)";
    check("", &format!("{operands}; p = pad(x, zero), padding=-1_-2_1"), &[0.0, 2.0, 0.0, 4.0]);
    for (window, expected) in [
        ("size=4 pad=3_0", &[1.0, 3.0, 7.0, 15.0][..]),
        ("size=4 pad=0_3", &[15.0, 14.0, 12.0, 8.0]),
        ("size=3 pad=2_0", &[1.0, 3.0, 7.0, 14.0]),
        ("size=2 stride=2 lhs_dilate=2 rhs_dilate=4", &[5.0, 10.0]),
    ] {
        check(SUM, &format!("{operands}; r = reduce-window(x, zero), window={{{window}}}, to_apply=sum"), expected);
    }
}

#[test]
fn a_long_narrow_sum_does_not_stall() {
    let main = "one = bf16[] constant(1); zero = bf16[] constant(0); x = bf16[4096] broadcast(one), dimensions={};
                r = reduce(x, zero), dimensions={0}, to_apply=sum";
    check(&SUM.replace("f32", "bf16"), main, &[4096.0]);
}

#[test]
fn an_update_leaves_a_value_that_is_read_later() {
    let main = "x = f32[2] iota(), iota_dimension=0; p = (f32[2]) tuple(x); a = get-tuple-element(p), index=0;
                u = f32[1] constant({7}); i = s32[] constant(5); y = dynamic-update-slice(a, u, i); t = (f32[2], (f32[2])) tuple(y, p)";
    check("", main, &[0.0, 7.0, 0.0, 1.0]);
}

#[test]
fn transforms_match_their_definition() {
    for n in [1, 6, 8, 13] {
        let module =
            read(&format!("main {{ z = c128[{n}] parameter(0)\n y = fft(z), fft_type=FFT, fft_length={{{n}}} }}"));
        let last_is_one: Vec<_> = (0..2 * n).map(|index| f64::from(index == 2 * n - 2)).collect();
        let angles = (0..n).map(|k| std::f64::consts::TAU * k as f64 / n as f64);
        let expected = tensor(Element::C128, &[n], &angles.flat_map(|a| [a.cos(), a.sin()]).collect::<Vec<_>>());
        assert!(error(&run(&module, &[tensor(Element::C128, &[n], &last_is_one)])[0], &expected) < 1e-14);
    }
}
