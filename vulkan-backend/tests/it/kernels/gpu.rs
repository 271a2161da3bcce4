//! The schedules for GPUs.

use super::{ANDROID, APPLE, DISCRETE, binary, check};

fn dot(element: &str, [left, right]: [&str; 2], axes: &str, result: &str) -> String {
    format!(
        "main {{\n a = {element}[{left}] parameter(0)\n b = {element}[{right}] parameter(1)\n r = {result} dot(a, b), {axes}\n}}"
    )
}

/// `[m, k] x [k, n]` with each operand in either layout.
fn layouts(element: &str, [m, n, k]: [u32; 3]) -> impl Iterator<Item = String> {
    [(1, 0), (0, 1)].into_iter().map(move |(left, right)| {
        let dims = |free, depth_axis| if depth_axis == 1 { format!("{free},{k}") } else { format!("{k},{free}") };
        let axes = format!("lhs_contracting_dims={{{left}}}, rhs_contracting_dims={{{right}}}");
        dot(element, [&dims(m, left), &dims(n, right)], &axes, &format!("f32[{m},{n}]"))
    })
}

#[test]
fn products_in_shared_memory() {
    for text in layouts("f32", [67, 45, 37]).chain(layouts("bf16", [32, 64, 48])) {
        check(&[&DISCRETE, &ANDROID], &text);
    }
    let batched = "lhs_batch_dims={1}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={2}";
    check(&[&APPLE], &dot("s8", ["5,3,1100", "3,6,1100"], batched, "s32[3,5,6]"));
}

#[test]
fn products_of_f16_with_or_without_matrix_units() {
    for text in layouts("f16", [67, 45, 37]).chain(layouts("f16", [32, 64, 528])) {
        check(&[&DISCRETE], &text);
    }
}

#[test]
fn a_padded_convolution_with_an_epilogue() {
    let text = "main {
        x = f32[2,8,9,7] parameter(0)
        w = f32[5,8,3,3] parameter(1)
        b = f32[2,5,9,7] parameter(2)
        c = f32[2,5,9,7] convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=bf01_oi01->bf01
        r = maximum(c, b)
    }";
    check(&[&DISCRETE], text);
}

#[test]
fn rows_are_reduced_at_any_subgroup_size() {
    // The logarithms of negative numbers are NaN, which the maximum must keep.
    let cases = [
        ("f32", "add(a, b)", "copy"),
        ("f32", "maximum(a, b)", "log"),
        ("s8", "add(a, b)", "copy"),
        ("s64", "minimum(a, b)", "copy"),
    ];
    for (element, op, prologue) in cases {
        let text = format!(
            "{} main {{
                x = {element}[3,700] parameter(0)
                first = {element}[] parameter(1)
                y = {prologue}(x)
                r = reduce(y, first), dimensions={{1}}, to_apply=join
            }}",
            binary("join", element, op)
        );
        check(&[&DISCRETE, &APPLE, &ANDROID], &text);
    }
}
