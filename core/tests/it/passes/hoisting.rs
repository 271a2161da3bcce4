//! What leaves a loop, and what must not.

use vulkhlo_core::ir::{self, Module, Op};
use vulkhlo_core::passes;

use super::{random_inputs, read, run, with_symbol};

/// A loop of 11 trips over `i`, `h`, `w`, `xs` and `narrow`, in which `body` makes the next `h` as `next`.
fn looped(body: &str) -> Module {
    let state = "(s32[], f32[4,6], f32[6,6], f32[11,4,6], bf16[6,6])";
    read(&format!(
        "more {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0
            n = s32[] constant(11)  c = compare(i, n), direction=LT }}
         step {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0  h = get-tuple-element(s), index=1
            w = get-tuple-element(s), index=2  xs = get-tuple-element(s), index=3  narrow = get-tuple-element(s), index=4
            z = s32[] constant(0)  one = s32[] constant(1)  j = add(i, one)
            slice = dynamic-slice(xs, j, z, z), dynamic_slice_sizes={{1,4,6}}  x = f32[4,6] reshape(slice)
            {body}
            t = {state} tuple(j, next, w, xs, narrow) }}
         main {{ h = f32[4,6] parameter(0)  w = f32[6,6] parameter(1)  xs = f32[11,4,6] parameter(2)
            narrow = bf16[6,6] parameter(3)  i = s32[] constant(0)  s = {state} tuple(i, h, w, xs, narrow)
            last = {state} while(s), condition=more, body=step }}"
    ))
}

/// Asserts how often each op stays in the loop, and that no bit of the result changes.
fn check(body: &str, expected: &[(&str, usize)]) {
    let module = looped(body);
    let inputs = random_inputs(&module);
    for module in [with_symbol(&module, "n", 4), module] {
        let simple = passes::simplify(&module).unwrap();
        ir::verify(&simple).unwrap();
        let body = simple.entry().instrs.iter().find_map(|instr| match instr.op {
            Op::While { body, .. } => Some(&simple[body]),
            _ => None,
        });
        let counts = |&(op, count): &(&str, usize)| {
            body.unwrap().instrs.iter().filter(|instr| instr.op.name() == op).count() == count
        };
        let is_symbolic = module.entry().parameter_types().any(|ty| ty.leaves()[0].constant_dims().is_none());
        assert!(is_symbolic || expected.iter().all(counts), "not {expected:?}:\n{simple}");
        assert_eq!(run(&simple, &inputs), run(&module, &inputs), "{simple}");
    }
}

const BY_ROWS: &str = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";

#[test]
fn work_on_what_never_changes_leaves_the_loop() {
    let body = format!("a = tanh(w)  b = transpose(a), dimensions={{1,0}}  c = add(a, b)  next = dot(h, c), {BY_ROWS}");
    check(&body, &[("tanh", 0), ("dot", 1)]);
}

#[test]
fn widened_weights_and_work_on_the_state_stay() {
    let body = format!("a = f32[6,6] convert(narrow)  b = tanh(h)  next = dot(b, a), {BY_ROWS}");
    check(&body, &[("convert", 1), ("tanh", 1)]);
}

#[test]
fn an_optimization_barrier_holds_work_in_its_loop() {
    check(&format!("a = opt-barrier(w)  b = tanh(a)  next = dot(h, b), {BY_ROWS}"), &[("tanh", 1)]);
}

#[test]
fn products_of_slices_become_slices_of_a_product() {
    check(&format!("a = dot(x, w), {BY_ROWS}  b = dot(h, w), {BY_ROWS}  next = add(a, b)"), &[("dot", 1)]);
    let from_the_left = "a = dot(w, x), lhs_contracting_dims={0}, rhs_contracting_dims={1}
        b = f32[4,6] reshape(a)  next = subtract(b, h)";
    check(from_the_left, &[("dot", 0)]);
}

#[test]
fn a_product_with_the_state_or_of_part_of_a_slice_stays() {
    let with_state =
        format!("a = dot(x, h), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}  next = dot(h, a), {BY_ROWS}");
    check(&with_state, &[("dot", 2)]);
    let part = format!(
        "a = dynamic-slice(xs, i, j, z), dynamic_slice_sizes={{1,1,6}}  b = f32[1,6] reshape(a)
         c = dot(b, w), {BY_ROWS}  next = dynamic-update-slice(h, c, i, z)"
    );
    check(&part, &[("dot", 1)]);
}

/// A loop that stacks its states in `ys`, with these indices for reading and writing, and this line for `h`.
fn stacking(read_at: &str, write_at: &str, carry: &str) -> Module {
    let state = "(s32[], f32[4,6], f32[6,6], f32[11,4,6], f32[11,4,6])";
    read(&format!(
        "more {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0
            n = s32[] constant(11)  c = compare(i, n), direction=LT }}
         step {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0  old = get-tuple-element(s), index=1
            w = get-tuple-element(s), index=2  xs = get-tuple-element(s), index=3  ys = get-tuple-element(s), index=4
            z = s32[] constant(0)  one = s32[] constant(1)  j = add(i, one)
            slice = dynamic-slice(xs, {read_at}, z, z), dynamic_slice_sizes={{1,4,6}}  x = f32[4,6] reshape(slice)
            p = dot(x, w), {BY_ROWS}  y = subtract(p, old)  row = f32[1,4,6] reshape(y)
            next = dynamic-update-slice(ys, row, {write_at}, z, z)
            {carry}
            t = {state} tuple(j, h, w, xs, next) }}
         main {{ h = f32[4,6] parameter(0)  w = f32[6,6] parameter(1)  xs = f32[11,4,6] parameter(2)
            ys = f32[11,4,6] parameter(3)  i = s32[] constant(0)  s = {state} tuple(i, h, w, xs, ys)
            last = {state} while(s), condition=more, body=step
            a = get-tuple-element(last), index=1  b = get-tuple-element(last), index=4
            both = (f32[4,6], f32[11,4,6]) tuple(a, b) }}"
    ))
}

#[test]
fn the_whole_product_waits_in_the_stack_that_replaces_it_if_nothing_can_tell() {
    let peek = |of: &str| format!("e = slice({of}), slice={{[10:11], [0:4], [0:6]}}  h = f32[4,6] reshape(e)");
    let cases = [
        (stacking("i", "i", "h = negate(y)"), 1),
        (stacking("j", "i", "h = negate(y)"), 2),
        (stacking("i", "j", "h = negate(y)"), 2),
        (stacking("i", "i", &peek("ys")), 2),
        (stacking("i", "i", &peek("next")), 2),
    ];
    for (module, stacks) in cases {
        let (simple, inputs) = (passes::simplify(&module).unwrap(), random_inputs(&module));
        assert_eq!(run(&simple, &inputs), run(&module, &inputs), "{simple}");
        let looped = simple.entry().instrs.iter().find(|instr| matches!(instr.op, Op::While { .. })).unwrap();
        assert_eq!(looped.ty.leaves().iter().filter(|ty| ty.rank() == 3).count(), stacks, "{simple}");
    }
}
