//! Scans, sorts, selection, segments, transforms and factorizations: in the simulator on each built-in target, and on
//! the device under each profile.

use vulkhlo_core::ir::{Op, TensorType, WindowAxis};
use vulkhlo_core::{Dim, SymbolValues, interpreter};
use vulkhlo_vulkan::{Alone, Element, Executable, Module, Target, Tensor, lower};

use super::library::applying;
use super::{ANDROID, APPLE, DISCRETE, NATIVE, binary, execute, parse};
use crate::compare::{difference, parts};
use crate::simulated::{simulate, targets};

fn floats(element: Element, dims: &[usize], mut value: impl FnMut(usize) -> f64) -> Tensor {
    let values: Vec<_> = (0..dims.iter().product()).map(&mut value).collect();
    interpreter::convert(&Tensor::from_slice(Element::F64, dims.to_vec(), &values).unwrap(), element).unwrap()
}

/// An input for each parameter, with the symbol `n` at `size`.
pub fn inputs(module: &Module, size: i64, value: impl Fn(&mut fastrand::Rng) -> f64) -> Vec<Tensor> {
    let (symbols, mut rng) = (SymbolValues::default().with("n", size), fastrand::Rng::with_seed(7));
    let types = module.entry().parameter_types().flat_map(|ty| ty.leaves());
    types.map(|ty| floats(ty.element, &ty.eval(&symbols).unwrap(), |_| value(&mut rng))).collect()
}

/// Numbers that often tie, with both zeros, infinities and NaN among them.
fn awkward(rng: &mut fastrand::Rng) -> f64 {
    let special = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    special.get(rng.usize(..60)).copied().unwrap_or(f64::from(rng.i32(-3000..3000)) * [0.37, 1.0, 9e4][rng.usize(..3)])
}

/// Every GPU's plan must have `path` in its text. With no tolerance the bits must be equal; any other is relative to
/// the largest element.
fn check_against(module: &Module, path: &str, inputs: &[Tensor], expected: &[Tensor], tolerance: f64) {
    let limit = |tensor: &Tensor| tolerance * parts(tensor).iter().fold(0.0, |most, it| it.abs().max(most));
    let can_run = |target: &Target| target.caps.float64 || inputs.iter().all(|it| it.element().real() != Element::F64);
    let judge = |target: &Target, found: Vec<Tensor>| {
        let context = || format!("on {}:\n{module}\n{}", target.name, lower(module, target).unwrap());
        let wrong = difference(&found, expected, limit);
        assert!(wrong.is_none() && (tolerance > 0.0 || found == expected), "{wrong:?} {}", context());
    };
    for target in targets().iter().filter(|target| can_run(target)) {
        let plan = lower(module, target).unwrap().to_string();
        assert!(plan.contains(path), "no {path} on {}:\n{plan}", target.name);
        judge(target, simulate(module, target, inputs).unwrap());
    }
    for device in [&NATIVE, &DISCRETE, &APPLE, &ANDROID].into_iter().filter(|device| can_run(device.target())) {
        judge(device.target(), execute(&Executable::compile(device, module).unwrap(), inputs));
    }
}

pub fn check(module: &Module, path: &str, inputs: &[Tensor], tolerance: f64) {
    check_against(module, path, inputs, &interpreter::run(module, inputs.to_vec(), &mut Alone).unwrap(), tolerance);
}

#[test]
fn a_workgroup_scans_in_order() {
    // The last of what is not zero: associative, and not commutative.
    let last = "join { a = s16[] parameter(0)  b = s16[] parameter(1)  zero = s16[] constant(0)
        empty = compare(b, zero), direction=EQ  r = select(empty, a, b) }";
    for pad in ["299_0", "0_299"] {
        let module = parse(&format!(
            "{last} main {{ x = s16[2,300] parameter(0)  first = s16[] constant(0)
             r = reduce-window(x, first), window={{size=1x300 pad=0_0x{pad}}}, to_apply=join }}"
        ));
        check(&module, "block scan", &inputs(&module, 0, |rng| f64::from(rng.i32(-400..40).max(0))), 0.0);
    }
}

#[test]
fn long_scans_carry_between_workgroups() {
    for (size, length) in [(Dim::from(4500), 4500), (Dim::symbol("n"), 2049)] {
        let (low, high, one) = (&size - 1, Dim::ZERO, || Dim::ONE);
        let (stride, base_dilation, window_dilation) = (one(), one(), one());
        let axis =
            WindowAxis { low, high, size: size.clone(), stride, base_dilation, window_dilation, reversed: false };
        let types = [TensorType::new(Element::F32, [size]), TensorType::scalar(Element::F32)];
        let scan = |reducer| Op::ReduceWindow { window: vec![axis], reducer };
        let module = applying(&binary("sum", "f32", "add(a, b)"), scan, &types);
        let inputs = [floats(Element::F32, &[length], |at| at as f64), floats(Element::F32, &[], |_| 0.0)];
        let sums = floats(Element::F32, &[length], |at| (at * (at + 1) / 2) as f64);
        check_against(&module, "block scan totals", &inputs, &[sums], 0.0);
    }
}

/// Sorts one parameter along an axis, and its positions with it.
fn sort(element: &str, dims: &str, axis: usize, comparison: &str) -> Module {
    parse(&format!(
        "order {{ a = {element}[] parameter(0)  b = {element}[] parameter(1)  i = s32[] parameter(2)  j = s32[] parameter(3)
           {comparison} }}
         main {{ x = {element}[{dims}] parameter(0)  at = s32[{dims}] iota(), iota_dimension={axis}
           r = ({element}[{dims}], s32[{dims}]) sort(x, at), dimensions={{{axis}}}, is_stable=true, to_apply=order }}"
    ))
}

#[test]
fn blocks_are_sorted_in_shared_memory() {
    let total = "r = compare(a, b), direction=GT, type=TOTALORDER";
    let two_keys = "less = compare(a, b), direction=LT  same = compare(a, b), direction=EQ
        later = compare(i, j), direction=GT  tie = and(same, later)  r = or(less, tie)";
    for module in [sort("f32", "5,37,3", 1, total), sort("bf16", "2100", 0, total), sort("s64", "2,300", 1, two_keys)] {
        check(&module, "block sort", &inputs(&module, 0, awkward), 0.0);
    }
}

#[test]
fn plain_keys_take_a_radix_sort() {
    let by_size = "x = abs(a)  y = abs(b)  r = compare(y, x), direction=LT, type=TOTALORDER";
    for module in [sort("f16", "32801", 0, by_size), sort("s8", "32769,2", 0, "r = compare(a, b), direction=LT")] {
        check(&module, "radix sort", &inputs(&module, 0, awkward), 0.0);
    }
}

#[test]
fn radix_sorts_of_each_kind_of_key_agree_with_the_merge_sort() {
    let cases =
        [("f32", "LT"), ("bf16", "GT"), ("f64", "GT, type=TOTALORDER"), ("s64", "LT"), ("u16", "GT"), ("pred", "GT")];
    for (element, direction) in cases.into_iter().filter(|case| case.0 != "f64" || DISCRETE.target().caps.float64) {
        let module = sort(element, "2,40000", 1, &format!("r = compare(a, b), direction={direction}"));
        assert!(lower(&module, DISCRETE.target()).unwrap().to_string().contains("radix sort"));
        let inputs = inputs(&module, 0, awkward);
        let [radix, merged] =
            [&DISCRETE, &NATIVE].map(|it| execute(&Executable::compile(it, &module).unwrap(), &inputs));
        assert!(radix[1] == merged[1], "{element} {direction}");
    }
}

#[test]
fn a_key_that_is_not_plain_takes_no_radix_sort() {
    for comparison in [
        "x = abs(a)  r = compare(x, b), direction=LT",
        "x = abs(a)  y = negate(b)  r = compare(x, y), direction=LT",
        "r = compare(a, j), direction=LT",
        "x = add(a, b)  y = add(b, b)  r = compare(x, y), direction=LT",
        "r = compare(a, b), direction=LE",
    ] {
        let plan = lower(&sort("s32", "40000", 0, comparison), &targets()[0]).unwrap().to_string();
        assert!(plan.contains("block sort") && !plan.contains("radix"), "{plan}");
    }
}

#[test]
fn top_k_selects() {
    let cases = [
        ("f32", 70, 8, 2, true, "top-k"),
        ("bf16", 2, 3001, 5, false, "top-k champions"),
        ("s8", 1, 2500, 200, true, "top-k"),
        ("s64", 1, 18_011, 250, true, "top-k champions"),
    ];
    for (element, rows, length, k, largest, path) in cases {
        let module = parse(&format!(
            "main {{ x = {element}[{rows},{length}] parameter(0)
             r = ({element}[{rows},{k}], s32[{rows},{k}]) topk(x), k={k}, largest={largest} }}"
        ));
        check(&module, path, &inputs(&module, 0, awkward), 0.0);
    }
}

fn scatter(count: usize, width: usize, combiner: &str) -> Module {
    parse(&format!(
        "{} main {{ x = f32[9,{width}] parameter(0)  i = s32[{count}] parameter(1)  u = f32[{count},{width}] parameter(2)
           r = scatter(x, i, u), update_window_dims={{1}}, inserted_window_dims={{0}}, scatter_dims_to_operand_dims={{0}},
               index_vector_dim=1, to_apply=join }}",
        binary("join", "f32", combiner)
    ))
}

#[test]
fn long_segments_are_combined_by_blocks() {
    for (count, width, combiner) in [(33_000, 2, "add(a, b)"), (1500, 3, "copy(b)")] {
        let module = scatter(count, width, combiner);
        let (mut inputs, mut rng) = (inputs(&module, 0, |rng| rng.i32(1..12).into()), fastrand::Rng::with_seed(1));
        // Most go to one row, and some nowhere.
        inputs[1] = floats(Element::S32, &[count], |_| if rng.u8(..4) == 0 { rng.i32(-1..10) } else { 5 }.into());
        check(&module, "segment totals", &inputs, 0.0);
    }
}

#[test]
fn a_scatter_of_millions_has_a_level_for_each_factor_of_64() {
    let levels = |combiner| {
        let plan = lower(&scatter(1 << 24, 1, combiner), &targets()[0]).unwrap();
        plan.dispatches().filter(|it| &*it.info.label == "segment totals").count()
    };
    assert_eq!(["add(a, b)", "maximum(a, b)", "copy(b)", "subtract(a, b)"].map(levels), [3, 3, 3, 0]);
}

#[test]
fn fourier_transforms_have_kernels() {
    let cases = [
        ("c64[3,512]", "c64[3,512]", "FFT", "512", "8x8x8 in shared memory"),
        ("c64[8192]", "c64[8192]", "IFFT", "8192", "in shared memory"),
        ("f32[2,30,77]", "c64[2,30,39]", "RFFT", "30,77", "7x11 in shared memory"),
        ("c64[4,13,9]", "f32[4,13,16]", "IRFFT", "4,13,16", "13 in registers"),
        ("c128[2,257]", "c128[2,257]", "FFT", "257", "in shared memory"),
    ];
    for (operand, result, kind, lengths, path) in cases {
        let module = parse(&format!(
            "main {{ x = {operand} parameter(0)  r = {result} fft(x), fft_type={kind}, fft_length={{{lengths}}} }}"
        ));
        let (ty, mut rng) = (module.entry().parameter_types().next().unwrap().leaves()[0], fastrand::Rng::with_seed(3));
        let dims = ty.constant_dims().unwrap();
        let values: Vec<_> = (0..2 * dims.iter().product::<usize>()).map(|_| rng.f64() - 0.5).collect();
        let input =
            interpreter::convert(&Tensor::from_slice(Element::C128, dims, &values).unwrap(), ty.element).unwrap();
        check(&module, path, &[input], if ty.element == Element::C128 { 1e-14 } else { 1e-6 });
    }
}

/// Symmetric matrices with a heavy diagonal.
fn well_posed(element: Element, batch: usize, n: usize) -> Tensor {
    floats(element, &[batch, n, n], |at| {
        let (row, column) = (at / n % n, at % n);
        let seed = (at / n / n * n + row.min(column)) * n + row.max(column);
        fastrand::Rng::with_seed(seed as u64).f64() - 0.5 + if row == column { 8.0 } else { 0.0 }
    })
}

#[test]
fn cholesky_goes_by_panels() {
    for (element, n, lower, tolerance) in [(Element::F32, 75, true, 1e-6), (Element::F64, 20, false, 1e-14)] {
        let module =
            parse(&format!("main {{ a = {element}[2,{n},{n}] parameter(0)  r = cholesky(a), lower={lower} }}"));
        // The second is not positive definite.
        let good = parts(&well_posed(element, 2, n));
        let a = floats(element, &[2, n, n], |at| if at == n * n + 5 * (n + 1) { -1.0 } else { good[2 * at] });
        check(&module, "cholesky panel", &[a], tolerance);
    }
}

#[test]
fn triangular_solves_go_by_blocks() {
    let cases = [
        (70, "70,5", "left_side=true, lower=true, transpose_a=NO_TRANSPOSE", "substitution"),
        (70, "70,67", "left_side=true, lower=false, transpose_a=NO_TRANSPOSE", "substitution"),
        (33, "5,33", "left_side=false, lower=true, unit_diagonal=true, transpose_a=TRANSPOSE", "substitution"),
        (19, "19,1", "left_side=true, lower=false, unit_diagonal=true, transpose_a=NO_TRANSPOSE", "vector solve"),
        (277, "277,1", "left_side=true, lower=true, transpose_a=NO_TRANSPOSE", "vector update"),
        (515, "2,515", "left_side=false, lower=false, transpose_a=TRANSPOSE", "vector update"),
    ];
    for (n, sides, options, kernel) in cases {
        let module = parse(&format!(
            "main {{ a = f32[2,{n},{n}] parameter(0)  b = f32[2,{sides}] parameter(1)  r = triangular-solve(a, b), {options} }}"
        ));
        let b = inputs(&module, 0, |rng| rng.f64()).remove(1);
        check(&module, kernel, &[well_posed(Element::F32, 2, n), b], 2e-6);
    }
}

#[test]
fn lu_pivots_as_the_interpreter_does() {
    for (element, rows, columns, tolerance) in [("f32", 70, 70, 2e-5), ("f64", 300, 9, 1e-13), ("f32", 5, 40, 1e-5)] {
        let module = parse(&format!(
            r#"main {{ a = {element}[2,{rows},{columns}] parameter(0)
               r = ({element}[2,{rows},{columns}], s32[2,{}], s32[2,{rows}]) custom-call(a), custom_call_target="LuDecomposition" }}"#,
            rows.min(columns)
        ));
        // The second has a column of zeros, and so a step with no pivot.
        let (element, mut rng) = (inputs(&module, 0, |_| 0.0)[0].element(), fastrand::Rng::with_seed(5));
        let value = |at| if at >= rows * columns && at % columns == 3 { 0.0 } else { rng.f64() - 0.5 };
        check(&module, "lu panel", &[floats(element, &[2, rows, columns], value)], tolerance);
    }
}

#[test]
fn qr_goes_by_panels() {
    let cases = [("f32", 70, 67, 1.0, 2e-5), ("f32", 20, 17, 1e25, 2e-5), ("f64", 150, 19, 1.0, 1e-13)];
    for (element, rows, columns, scale, tolerance) in cases {
        let module = parse(&format!(
            r#"main {{ a = {element}[2,{rows},{columns}] parameter(0)
               r = ({element}[2,{rows},{columns}], {element}[2,{columns}]) custom-call(a), custom_call_target="Qr" }}"#
        ));
        // The second has a column of zeros, and at the larger scale squares would overflow.
        let (element, mut rng) = (inputs(&module, 0, |_| 0.0)[0].element(), fastrand::Rng::with_seed(5));
        let value = |at| if at >= rows * columns && at % columns == 3 { 0.0 } else { (rng.f64() - 0.5) * scale };
        check(&module, "qr panel", &[floats(element, &[2, rows, columns], value)], tolerance);
    }
}
