//! Tensors of more than 2^31 elements, for chosen workgroups in the simulator. No driver for CPUs can hold one.

use std::ops::Range;

use vulkhlo_compiler::plan::{Home, Step, View};
use vulkhlo_core::ir::{Element, Tensor, TensorType};
use vulkhlo_core::{ErrorKind, interpreter};
use vulkhlo_simulator::{Input, Options, run_sparse};
use vulkhlo_vulkan::{Plan, Target, dump_spirv, lower, read_module};

use crate::kernels::parse;

const COUNT: usize = 5 << 30;
const TAIL: usize = 128;
const ADD: &str = "add { a = s32[] parameter(0)  b = s32[] parameter(1)  r = add(a, b) }";

/// The large input's byte at an offset. Every bit of the offset counts.
fn byte(at: usize) -> u8 {
    ((at as u64 ^ at as u64 >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

fn x(at: usize) -> i64 {
    (byte(at) as i8).into()
}

fn sum(offsets: Range<usize>) -> i64 {
    offsets.map(x).sum()
}

/// `main` is a function in StableHLO, or the instructions of one in HLO.
fn plan(main: &str, target: &Target) -> Plan {
    let hlo = format!("{ADD} ENTRY main {{ zero = s32[] constant(0)  {main} }}");
    let module =
        if main.starts_with("func") { read_module(main.as_bytes(), "test.mlir").unwrap() } else { parse(&hlo) };
    let plan = lower(&module, target).unwrap();
    plan.spirv(target).unwrap().iter().for_each(|words| dump_spirv(words).unwrap());
    plan
}

/// Checks what a few workgroups compute of the output, which must include its last element.
fn check_plan(plan: &Plan, target: &Target, others: &[Tensor], expected: impl Fn(usize) -> i64) {
    let large = Input::Generated(plan.inputs[0].clone(), byte);
    let inputs: Vec<_> = [large].into_iter().chain(others.iter().cloned().map(Input::Tensor)).collect();
    let outcome = run_sparse(plan, target, &inputs, &Options { seed: 1, max_workgroups: Some(4) });
    let outcome = outcome.unwrap_or_else(|fault| panic!("{fault}\n{plan}"));
    let (found, computed) = (interpreter::convert(&outcome.outputs[0], Element::S64).unwrap(), &outcome.computed[0]);
    assert_eq!(computed.last(), Some(&true), "{plan}");
    for at in (0..computed.len()).filter(|&at| computed[at]) {
        assert_eq!(found.data::<i64>()[at], expected(at), "at {at} on {} of\n{plan}", target.name);
    }
}

fn check(main: &str, others: &[Tensor], expected: impl Fn(usize) -> i64) {
    for target in ["nvidia", "apple"].map(|name| Target::built_in(name).unwrap()) {
        check_plan(&plan(main, &target), &target, others, &expected);
    }
}

fn integers(element: Element, dims: &[usize], values: &[i64]) -> Tensor {
    interpreter::convert(&Tensor::from_slice(Element::S64, dims.into(), values).unwrap(), element).unwrap()
}

#[test]
fn sums() {
    let main = "x = s8[655360,8192] parameter(0)  w = s32[655360,8192] convert(x)
                r = s32[655360] reduce(w, zero), dimensions={1}, to_apply=add";
    check(main, &[], |row| sum(row * 8192..(row + 1) * 8192));

    // Of a whole sum, only the first stage sees the large tensor, and only that can be run in part.
    for count in [COUNT, COUNT - 77] {
        let main = format!(
            "x = s8[{count}] parameter(0)  w = s32[{count}] convert(x)
             r = s32[] reduce(w, zero), dimensions={{0}}, to_apply=add"
        );
        let target = Target::built_in("amd").unwrap();
        let mut plan = plan(&main, &target);
        assert!(plan.dispatches().skip(1).all(|it| !plan[it.kernel].needs_pointers()), "{plan}");
        plan.steps.truncate(1);
        let Step::Dispatch(first) = &plan.steps[0] else { panic!("{plan}") };
        let (partials, piece) = (first.views.last().unwrap().buffer, 2048);
        plan.outputs = vec![(TensorType::new(Element::S32, [count.div_ceil(piece)]), partials)];
        check_plan(&plan, &target, &[], |at| sum(at * piece..count.min((at + 1) * piece)));
    }
}

#[test]
fn slices() {
    let input = format!("x = s8[{COUNT}] parameter(0)");
    let main = format!("{input}  r = s8[1000] slice(x), slice={{[4294966796:4294967796]}}");
    check(&main, &[], |at| x((1 << 32) - 500 + at));
    let main = format!("{input}  r = s8[1074] slice(x), slice={{[7:{COUNT}:5000011]}}");
    check(&main, &[], |at| x(7 + 5_000_011 * at));
    let main = format!("{input}  y = s8[{COUNT}] reverse(x), dimensions={{0}}  r = s8[99] slice(y), slice={{[3:102]}}");
    check(&main, &[], |at| x(COUNT - 4 - at));

    for (element, start) in [(Element::S64, 4_500_000_001), (Element::S64, 1 << 40), (Element::U32, u32::MAX.into())]
        .into_iter()
        .chain([(Element::S32, -5), (Element::S32, i32::MAX.into())])
    {
        let main = format!(
            "{input}  i = {element}[] parameter(1)  r = s8[300] dynamic-slice(x, i), dynamic_slice_sizes={{300}}"
        );
        check(&main, &[integers(element, &[], &[start])], |at| x(start.clamp(0, COUNT as i64 - 300) as usize + at));
    }
}

#[test]
fn gathers() {
    let places = [0, 1 << 31, (1 << 32) + 3, COUNT as i64 - 1, 1 << 50, -1];
    let main = format!(
        "x = s8[{COUNT}] parameter(0)  i = s64[6,1] parameter(1)
         r = s8[6] gather(x, i), offset_dims={{}}, collapsed_slice_dims={{0}}, start_index_map={{0}},
             index_vector_dim=1, slice_sizes={{1}}"
    );
    check(&main, &[integers(Element::S64, &[6, 1], &places)], |at| x(places[at].clamp(0, COUNT as i64 - 1) as usize));

    // The rows of a table, for any number of tokens.
    let rows = [5, 2_097_152, 4_194_305, 5_242_879];
    let main = r#"func.func @main(%x: tensor<5242880x1024xi8>, %i: tensor<?x1xi32>) -> tensor<?x1024xi8> {
      %r = "stablehlo.gather"(%x, %i) {slice_sizes = array<i64: 1, 1024>, dimension_numbers = #stablehlo.gather<
        offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>
      } : (tensor<5242880x1024xi8>, tensor<?x1xi32>) -> tensor<?x1024xi8>
      return %r : tensor<?x1024xi8>
    }"#;
    check(main, &[integers(Element::S32, &[4, 1], &rows)], |at| x(rows[at / 1024] as usize * 1024 + at % 1024));
}

/// [`check`] of the last bytes of an output that is too large to look at whole.
fn check_tail(main: &str, others: &[Tensor], expected: impl Fn(usize) -> i64) {
    let target = Target::built_in("nvidia").unwrap();
    let mut plan = plan(main, &target);
    assert!(plan.dispatches().any(|dispatch| plan[dispatch.kernel].needs_pointers()), "{plan}");
    let ((ty, whole), tail) = (plan.outputs[0].clone(), plan.add_buffer(TAIL, Home::Output, "tail"));
    let from = View { buffer: whole, offset: ty.bytes() - TAIL, bytes: TAIL.into() };
    plan.steps.push(Step::Copy { from, to: plan.whole(tail) });
    let count = TAIL / ty.element.bytes();
    plan.outputs = vec![(TensorType::new(ty.element, [count]), tail)];
    let first = ty.count().as_constant().unwrap() as usize - count;
    check_plan(&plan, &target, others, |at| expected(first + at));
}

#[test]
fn maps_and_updates() {
    let input = format!("x = s8[{COUNT}] parameter(0)");
    let main = format!(
        "{input}  i = s64[{COUNT}] iota(), iota_dimension=0  w = s64[{COUNT}] convert(x)  y = add(i, w)
         r = s64[100] slice(y), slice={{[5000000000:5000000100]}}"
    );
    check(&main, &[], |at| 5_000_000_000 + at as i64 + x(5_000_000_000 + at));
    check_tail(&format!("{input}  y = not(x)"), &[], |at| !x(at));

    let main = format!("{input}  one = s8[] constant(1)  y = s8[{}] pad(x, one), padding=3_45", COUNT + 48);
    check_tail(&main, &[], |at| if at < COUNT + 3 { x(at - 3) } else { 1 });

    let (new, start) = (integers(Element::S8, &[16], &[7; 16]), integers(Element::S64, &[], &[COUNT as i64 - 50]));
    let main = format!("{input}  u = s8[16] parameter(1)  y = s8[{}] concatenate(x, u), dimensions={{0}}", COUNT + 16);
    check_tail(&main, std::slice::from_ref(&new), |at| if at < COUNT { x(at) } else { 7 });
    let main = format!("{input}  u = s8[16] parameter(1)  i = s64[] parameter(2)  y = dynamic-update-slice(x, u, i)");
    check_tail(&main, &[new, start], |at| if (COUNT - 50..COUNT - 34).contains(&at) { 7 } else { x(at) });

    let main = "x = s8[65536,81920] parameter(0)  t = s8[81920,65536] transpose(x), dimensions={1,0}";
    check_tail(main, &[], |at| x(at % 65536 * 81920 + at / 65536));
    let main = "x = s8[70001,69997] parameter(0)  t = s8[69997,70001] transpose(x), dimensions={1,0}
                flat = s8[4899859997] reshape(t)  r = s8[700] slice(flat), slice={[0:4899859997:7000003]}";
    check(main, &[], |at| x(at * 7_000_003 % 70001 * 69997 + at * 7_000_003 / 70001));
}

#[test]
fn matmuls() {
    for rows in [1, 16] {
        let main = format!(
            "x = s8[5242880,1024] parameter(0)  v = s8[{rows},1024] parameter(1)
             y = s32[5242880,{rows}] dot(x, v), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}"
        );
        let v = Vec::from_iter((0..rows * 1024).map(|at| at as i64 % 7 - 3));
        let dot = |at: usize| (0..1024).map(|k| x(at / rows * 1024 + k) * v[at % rows * 1024 + k]).sum();
        check_tail(&main, &[integers(Element::S8, &[rows, 1024], &v)], dot);
    }
}

#[test]
fn random_bits_do_not_repeat_after_2_to_the_32() {
    let main = format!(
        "x = u64[2] parameter(0)  both = (u64[2], u32[{COUNT}]) rng-bit-generator(x), algorithm=rng_three_fry
         bits = u32[{COUNT}] get-tuple-element(both), index=1  r = u32[2] slice(bits), slice={{[0:{COUNT}:4294967296]}}"
    );
    let (target, options) = (Target::built_in("nvidia").unwrap(), Options::default());
    let state = Input::Tensor(integers(Element::U64, &[2], &[1, 2]));
    let outputs = run_sparse(&plan(&main, &target), &target, &[state], &options).unwrap().outputs;
    assert_ne!(outputs[0].data::<u32>()[0], outputs[0].data::<u32>()[1]);
}

#[test]
fn what_has_no_wide_kernel_is_refused() {
    let less = "less { a = s8[] parameter(0)  b = s8[] parameter(1)  r = compare(a, b), direction=LT }";
    for (target, op, words) in [
        ("nvidia", "sort(x), dimensions={1}, to_apply=less", "sort has no kernel for larger tensors"),
        ("android", "not(x)", "split it"),
    ] {
        let module = parse(&format!("{less} ENTRY main {{ x = s8[655360,8192] parameter(0)  r = {op} }}"));
        let error = lower(&module, &Target::built_in(target).unwrap()).unwrap_err();
        let message = error.to_string();
        assert!(error.kind() == ErrorKind::Unsupported && message.contains("s8[655360,8192] has more than"), "{error}");
        assert!(message.contains(words), "{error}");
    }
}

#[test]
fn kernels_of_smaller_tensors_keep_their_32_bits() {
    let main = format!(
        "x = s8[{COUNT}] parameter(0)  y = f32[2000000000] parameter(1)  z = negate(y)
                 r = (s8[{COUNT}], f32[2000000000]) tuple(x, z)"
    );
    let plan = plan(&main, &Target::built_in("nvidia").unwrap());
    assert!(plan.dispatch_count() == 1 && !format!("{plan:#}").contains("64 ="), "{plan:#}");
    // Its bytes still need offsets of 64 bits.
    let layout = plan.dispatches().next().unwrap().usual_layout(&Target::built_in("nvidia").unwrap());
    assert_eq!(layout, vulkhlo_compiler::shader::spirv::Layout::Pointers { long: vec![true; 2] });
}

fn keep_first_workgroups(steps: &mut [Step]) {
    for step in steps {
        match step {
            Step::Dispatch(dispatch) => dispatch.groups = dispatch.groups.each_ref().map(|count| count.minimum(1)),
            Step::Repeat { body, .. } => keep_first_workgroups(body),
            _ => {}
        }
    }
}

#[test]
fn no_invocation_of_a_simulated_sort_scan_or_scatter_takes_a_thousand_steps() {
    const N: usize = 1 << 24;
    let callees = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  r = add(a, b) }
        below { a = f32[] parameter(0)  b = f32[] parameter(1)  r = compare(a, b), direction=LT }
        apart { a = f32[] parameter(0)  b = f32[] parameter(1)  d = subtract(a, b)  r = compare(d, b), direction=LT }";
    let scatter = |width: usize| {
        let count = N / width;
        format!(
            "rows = f32[{count},{width}] reshape(x)  ids = s32[{count}] parameter(1)
             table = f32[50000,{width}] broadcast(zero), dimensions={{}}
             sums = f32[50000,{width}] scatter(table, ids, rows), update_window_dims={{1}}, inserted_window_dims={{0}},
                 scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=sum
             y = f32[{}] reshape(sums)",
            50000 * width
        )
    };
    let scan = format!("y = f32[{N}] reduce-window(x, zero), window={{size={N} pad={}_0}}, to_apply=sum", N - 1);
    let sort = |comparator| format!("y = f32[{N}] sort(x), dimensions={{0}}, to_apply={comparator}");
    for main in [sort("below"), sort("apart"), scan, scatter(1), scatter(64)] {
        let module = parse(&format!(
            "{callees} ENTRY main {{ x = f32[{N}] parameter(0)  zero = f32[] constant(0)  {main}
             r = f32[1] slice(y), slice={{[7:8]}} }}"
        ));
        for target in ["nvidia", "android"].map(|name| Target::built_in(name).unwrap()) {
            // The first workgroup of each dispatch runs, on memory that is all zero. So every update meets every other.
            let mut plan = lower(&module, &target).unwrap();
            for buffer in plan.buffers.iter_mut().filter(|buffer| buffer.home == Home::Arena) {
                buffer.home = Home::Donated(plan.inputs.len());
                plan.inputs.push(TensorType::new(Element::U8, [buffer.bytes.clone()]));
            }
            keep_first_workgroups(&mut plan.steps);
            let inputs = Vec::from_iter(plan.inputs.iter().map(|ty| Input::Generated(ty.clone(), |_| 0)));
            let outcome = run_sparse(&plan, &target, &inputs, &Options { seed: 1, max_workgroups: Some(2) });
            let steps = outcome.unwrap_or_else(|fault| panic!("{fault}\n{plan}")).counters.serial_steps;
            println!("{steps} steps on {}: {}", target.name, main.lines().next().unwrap());
            assert!((2..1000).contains(&steps), "{steps} steps in\n{plan}");
        }
    }
}
