//! Products, convolutions and reductions at sizes that take packing, splitting and unrolled loops with remainders.

use super::{check, module};

/// Sizes around the multiples that tiles and vectors have.
fn size(random: &mut fastrand::Rng, most: usize) -> usize {
    (random.usize(1..=most / 8) * 8 + random.choice([0, 0, 1, 4, 7]).unwrap()).saturating_sub(4 * random.usize(..2))
}

fn product(element: &str, [batch, rows, columns, depth]: [usize; 4], [left, right]: [usize; 2]) {
    let dims = |free: usize, summed: usize| if summed == 1 { [batch, depth, free] } else { [batch, free, depth] };
    let main = format!(
        "a = {element}{:?} parameter(0)  b = {element}{:?} parameter(1)
         d = f32[{batch},{rows},{columns}] dot(a, b), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
             lhs_contracting_dims={{{left}}}, rhs_contracting_dims={{{right}}}
         y = abs(d)",
        dims(rows, left),
        dims(columns, right),
    );
    check(&module("", &main), 0.0);
}

#[test]
fn products_in_every_layout() {
    let mut random = fastrand::Rng::with_seed(1);
    for (element, summed) in [("f32", [2, 1]), ("bf16", [1, 1]), ("f32", [2, 2]), ("f16", [1, 2])] {
        let sizes = [random.usize(1..3), size(&mut random, 200), size(&mut random, 200), size(&mut random, 120)];
        product(element, sizes, summed);
    }
}

#[test]
fn thin_and_deep_products() {
    product("f32", [1, 1, 1030, 300], [2, 1]);
    product("bf16", [1, 700, 1, 389], [2, 1]);
    product("f32", [1, 3, 5, 70_001], [2, 2]);
}

#[test]
fn products_with_long_inner_loops_and_parts_that_fit_a_cache() {
    product("f32", [1, 20, 1024, 421], [2, 1]);
    product("s32", [1, 70, 90, 731], [2, 2]);
}

#[test]
fn a_matrix_is_read_in_pieces_when_the_arguments_outgrow_a_cache() {
    let main = "x = f32[523] parameter(0)  w = f32[523,601] parameter(1)  unused = u8[34000000] parameter(2)
        y = f32[601] dot(x, w), lhs_contracting_dims={0}, rhs_contracting_dims={0}";
    check(&module("", main), 0.0);
}

#[test]
fn convolutions_with_channels_first_and_last() {
    let first = "x = f32[2,9,21,14] parameter(0)  w = f32[44,9,3,3] parameter(1)
        y = f32[2,44,11,14] convolution(x, w), window={size=3x3 stride=2x1 pad=1_1x1_1}, dim_labels=bf01_oi01->bf01";
    let last = "x = f32[1,17,19,24] parameter(0)  w = f32[2,3,12,36] parameter(1)
        y = f32[1,16,19,36] convolution(x, w), window={size=2x3 pad=0_0x2_2 rhs_dilate=1x2},
            dim_labels=b01f_01io->b01f, feature_group_count=2";
    let depthwise = "x = f32[1,30,30,40] parameter(0)  w = f32[3,3,1,40] parameter(1)
        y = f32[1,30,30,40] convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f,
            feature_group_count=40";
    [first, last, depthwise].iter().for_each(|main| check(&module("", main), 0.0));
}

#[test]
fn long_reductions_count_their_initial_value_once() {
    for ([rows, columns], axis) in [([3, 90_001], 1), ([20_003, 12], 0), ([301, 900], 0), ([301, 900], 1)] {
        let kept = [columns, rows][axis];
        let main = format!(
            "x = f32[{rows},{columns}] parameter(0)  five = f32[] constant(5)
             s = f32[{kept}] reduce(x, five), dimensions={{{axis}}}, to_apply=add"
        );
        check(&module("", &main), 0.0);
    }
}

#[test]
fn large_views_with_ragged_rows() {
    for element in ["f32", "s8"] {
        let main = format!(
            "x = {element}[411,500] parameter(0)  b = {element}[411] parameter(1)  seven = {element}[] constant(7)
             cut = {element}[411,497] slice(x), slice={{[0:411], [3:500]}}
             wide = {element}[411,500] pad(cut, seven), padding=0_0x2_1
             bs = {element}[411,500] broadcast(b), dimensions={{0}}
             sum = add(wide, bs)
             y = {element}[411,1000] concatenate(sum, x), dimensions={{1}}"
        );
        check(&module("", &main), 0.0);
    }
}

#[test]
fn many_short_rows_and_strided_views() {
    let main = "x = f32[17003,16] parameter(0)  s = f32[17003] reduce(x, zero), dimensions={1}, to_apply=add
        y = s8[131,77] parameter(1)  t = transpose(y), dimensions={1,0}  r = reverse(t), dimensions={1}
        every = slice(y), slice={[0:131], [1:77:3]}  seven = s8[] constant(7)
        wide = pad(every, seven), padding=1_0x5_6
        all = (f32[17003], s8[77,131], s8[132,37]) tuple(s, r, wide)";
    check(&module("", main), 0.0);
}

#[test]
fn a_window_passes_over_its_padding_whatever_the_reducer() {
    let reducer = "twice { a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(b, b)  ROOT r = add(a, c) }";
    let main = "x = f32[4,6] parameter(0)  one = f32[] constant(1)
        y = reduce-window(x, one), window={size=2x2 pad=0_3x1_2 lhs_dilate=2x3}, to_apply=twice";
    check(&module(reducer, main), 0.0);
}

#[test]
fn top_k_by_blocks_and_a_transposed_convolution_by_phases() {
    let main = "x = f32[5,1003] parameter(0)  y = (f32[5,7], s32[5,7]) topk(x), k=7, largest=true";
    check(&module("", main), 0.0);
    let main = "x = f32[2,9,10,32] parameter(0)  w = f32[3,3,32,24] parameter(1)
        y = convolution(x, w), dim_labels=b01f_01io->b01f, window={size=3x3 pad=2_1x1_1 lhs_dilate=2x2}";
    check(&module("", main), 0.0);
}
