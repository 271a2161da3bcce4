//! Rewrites that do less work for the same bits.

use vulkhlo_core::ir::{Element, Op};

use super::{lower, random_inputs, read, run, tensor};

#[test]
fn top_k_of_long_rows_sorts_little_and_keeps_ties_in_order() {
    let mut rng = fastrand::Rng::with_seed(3);
    let pool = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1.0, -1.0, 2.5, -7.0, 300.0];
    let elements = [Element::F32, Element::Bf16, Element::F64, Element::S32, Element::U16, Element::S64];
    for round in 0..120 {
        let (element, k, largest) = (elements[round % elements.len()], rng.usize(1..6), rng.bool());
        let length = rng.usize(16 * k..400);
        let module = read(&format!(
            "main {{ x = {element}[2,3,{length}] parameter(0)
                     y = ({element}[2,3,{k}], s32[2,3,{k}]) topk(x), k={k}, largest={largest} }}"
        ));
        let lowered = lower(&module);
        let sorts = lowered.entry().instrs.iter().filter(|instr| matches!(instr.op, Op::Sort { .. }));
        assert!(sorts.flat_map(|sort| sort.ty.leaves()).all(|ty| ty.dims[1].at_most(length.div_ceil(4))));

        // Some rows are one value throughout, which may be the least there is.
        let (first, spread) = (rng.usize(..pool.len()), rng.usize(1..=pool.len()));
        let values: Vec<_> = (0..6 * length).map(|_| pool[(first + rng.usize(..spread)) % pool.len()]).collect();
        let inputs = [tensor(element, &[2, 3, length], &values)];
        assert_eq!(run(&lowered, &inputs), run(&module, &inputs), "{module}");
    }
}

#[test]
fn a_scatter_at_one_index_is_an_update_unless_it_is_out_of_bounds() {
    let indexings = [
        ("2", "2,3", "update_window_dims={0,1}, inserted_window_dims={1}, scatter_dims_to_operand_dims={2,1}"),
        ("2,1", "4,1,5", "update_window_dims={0,2}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0,2}"),
    ];
    for ((indices, updates, axes), combiner) in indexings.into_iter().zip(["copy(b)", "subtract(b, a)"]) {
        for element in [Element::S8, Element::U8, Element::S32, Element::U64] {
            let module = read(&format!(
                "f {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = {combiner} }}
                 main {{ x = f32[3,4,200] parameter(0)  i = {element}[{indices}] parameter(1)  u = f32[{updates}] parameter(2)
                         y = scatter(x, i, u), {axes}, index_vector_dim=0, to_apply=f }}"
            ));
            let lowered = lower(&module);
            assert!(!lowered.entry().instrs.iter().any(|instr| matches!(instr.op, Op::Scatter { .. })), "{lowered}");
            let mut inputs = random_inputs(&module);
            let starts = [-1.0, 0.0, 2.0, 3.0, 4.0, 127.0, 195.0, 196.0, 197.0, 198.0];
            for index in starts.iter().flat_map(|&first| starts.map(|second| [first, second])) {
                inputs[1] = tensor(element, inputs[1].dims(), &index);
                assert_eq!(run(&lowered, &inputs), run(&module, &inputs), "at {index:?}:\n{module}");
            }
        }
    }
}

#[test]
fn windows_that_lie_side_by_side_select_without_a_kernel_of_their_own() {
    let mut rng = fastrand::Rng::with_seed(11);
    for round in 0..40 {
        let (dims, sizes) = ([2, rng.usize(3..9), rng.usize(3..9)], [1, rng.usize(1..4), rng.usize(1..4)]);
        let (windows, [_, high, wide]) = ([0, 1, 2].map(|axis| dims[axis] / sizes[axis]), sizes);
        let direction = ["GE", "GT", "LT"][round % 3];
        let module = read(&format!(
            "keeps {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = compare(a, b), direction={direction} }}
             less {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = subtract(a, b) }}
             main {{ x = f32{dims:?} parameter(0)  s = f32{windows:?} parameter(1)  init = f32[] parameter(2)
                     y = select-and-scatter(x, s, init), window={{size=1x{high}x{wide} stride=1x{high}x{wide}}},
                         select=keeps, scatter=less }}"
        ));
        let lowered = lower(&module);
        assert!(!lowered.entry().instrs.iter().any(|it| matches!(it.op, Op::SelectAndScatter { .. })), "{lowered}");
        let values: Vec<_> =
            (0..dims.iter().product()).map(|_: usize| [0.0, 1.0, 1.0, f64::NAN][rng.usize(..4)]).collect();
        let mut inputs = random_inputs(&module);
        inputs[0] = tensor(Element::F32, &dims, &values);
        assert_eq!(run(&lowered, &inputs), run(&module, &inputs), "{module}");
    }
}

#[test]
fn a_dilated_input_is_convolved_without_its_holes() {
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..10 {
        let [taps, dilation] = [rng.usize(1..6), rng.usize(2..5)];
        let [low, high, reversed] = [rng.i32(-3..6), rng.i32(-3..6), rng.i32(0..2)];
        let module = read(&format!(
            "main {{ x = f32[1,14,13,64] parameter(0)  w = f32[{taps},3,32,32] parameter(1)
                     y = convolution(x, w), dim_labels=b01f_01io->bf10, feature_group_count=2,
                         window={{size={taps}x3 pad={low}_{high}x2_1 lhs_dilate={dilation}x2 rhs_reversal={reversed}x0}} }}"
        ));
        let lowered = lower(&module);
        for instr in &lowered.entry().instrs {
            let Op::Convolution(conv) = &instr.op else { continue };
            assert!(conv.window.iter().all(|axis| axis.base_dilation == 1), "{lowered}");
        }
        let mut integers = |dims: &[usize]| {
            let values: Vec<_> = (0..dims.iter().product()).map(|_: usize| f64::from(rng.i8(-3..4))).collect();
            tensor(Element::F32, dims, &values)
        };
        let inputs = [integers(&[1, 14, 13, 64]), integers(&[taps, 3, 32, 32])];
        assert_eq!(super::error(&run(&lowered, &inputs)[0], &run(&module, &inputs)[0]), 0.0, "{module}");
    }
}
