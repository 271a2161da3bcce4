//! The builder's ops, on both devices, against values that follow from their definitions.

use vulkhlo::ElementType::{self, F32, S32, S64};
use vulkhlo::{ArrayShape, HloModuleProto, Literal, PrimitiveType, RandomAlgorithm, Result, Shape};
use vulkhlo::{XlaBuilder, XlaComputation, XlaOp};

use crate::support::{array, assert_close, assert_fails, check, clients, counting, trace};

#[test]
fn scalars_and_axes_of_size_one_are_broadcast() {
    let inputs = [counting(&[2, 1]), counting(&[1, 3]), Literal::scalar(10f32)];
    check(&inputs, |x| (&x[0] * &x[2])? + &x[1], array(&[2, 3], &[11f32, 12., 13., 21., 22., 23.]));
    check(&inputs, |x| x[0].lt(&x[1])?.select(&x[2], &x[0]), array(&[2, 3], &[1f32, 10., 10., 2., 2., 10.]));
    check(&inputs, |x| x[1].clamp(&x[0], &x[2]), array(&[2, 3], &[1f32, 2., 3., 2., 2., 3.]));
    assert_fails(trace(&[counting(&[2, 3]), counting(&[3])], |x| &x[0] + &x[1]), &["add", "f32[2,3]", "f32[3]"]);
}

#[test]
fn each_type_has_its_one_and_its_extremes() {
    let infinite = [f64::NEG_INFINITY, f64::INFINITY];
    for (ty, [least, greatest]) in [
        (ElementType::Pred, [0., 1.]),
        (ElementType::S8, [-128., 127.]),
        (ElementType::U16, [0., 65535.]),
        (S64, [i64::MIN as f64, i64::MAX as f64]),
        (ElementType::F16, infinite),
        (ElementType::Bf16, infinite),
        (ElementType::F64, infinite),
        (ElementType::F8E5M2, infinite),
        (ElementType::F8E4M3FN, [-448., 448.]),
        (ElementType::F8E4M3FNUZ, [-240., 240.]),
        (ElementType::F8E8M0FNU, [2f64.powi(-127), 2f64.powi(127)]),
    ] {
        let builder = XlaBuilder::new("extremes");
        let constants = [builder.min_value(ty), builder.one(ty), builder.max_value(ty)].map(Result::unwrap);
        let executable = builder.tuple(&constants).unwrap().build().unwrap().compile(&clients()[0]).unwrap();
        let outputs = executable.execute::<Literal>(&[]).unwrap().remove(0);
        let wide = outputs.iter().map(|x| x.to_literal_sync()?.convert(PrimitiveType::F64)?.get_first_element());
        assert_eq!(wide.collect::<Result<Vec<f64>>>().unwrap(), [least, 1., greatest], "{ty:?}");
    }
}

#[test]
fn elements_move_where_they_should() {
    let x = [counting(&[2, 3])];
    check(&x, |x| x[0].swap_dims(0, -1)?.collapse(&[0, 1]), array(&[6], &[1f32, 4., 2., 5., 3., 6.]));
    check(&x, |x| x[0].slice_in_dim(0, 3, 2, -1)?.rev(&[0]), array(&[2, 2], &[4f32, 6., 1., 3.]));
    check(&x, |x| x[0].at(1, 0)?.concat_in_dim(&[x[0].at(2, -1)?], 0), array(&[5], &[4f32, 5., 6., 3., 6.]));
    check(&x, |x| x[0].lower_triangle(), array(&[2, 3], &[1f32, 0., 0., 4., 5., 0.]));
    check(&x, |x| x[0].upper_triangle(), array(&[2, 3], &[1f32, 2., 3., 0., 5., 6.]));
    check(&x, |x| x[0].pad_in_dim(&x[0].builder().zero(F32)?, -1, 1, -2), array(&[2, 2], &[0f32, 1., 0., 4.]));
    assert_fails(trace(&x, |x| x[0].collapse(&[1, 0])), &["neighbours"]);
    assert_fails(trace(&x, |x| x[0].squeeze(-3)), &["f32[2,3] has no axis -3"]);
}

#[test]
fn take_replaces_an_axis_and_clamps() {
    let inputs = [counting(&[2, 3]), array(&[1, 2], &[7, 0])];
    check(&inputs, |x| x[0].take(&x[1], -1), array(&[2, 1, 2], &[3f32, 1., 6., 4.]));
    check(&inputs, |x| x[0].take(&x[1], 0), array(&[1, 2, 3], &[4f32, 5., 6., 1., 2., 3.]));
}

#[test]
fn matmul_follows_numpy() {
    let product = |left: &[i64], right: &[i64], dims: &[i64], expected: &[f32]| {
        check(&[counting(left), counting(right)], |x| x[0].matmul(&x[1]), array(dims, expected));
    };
    product(&[2], &[2], &[], &[5.]);
    product(&[2, 1, 2], &[2, 2], &[2, 1, 2], &[7., 10., 15., 22.]);
    product(&[1, 2], &[2, 2, 1], &[2, 1, 1], &[5., 11.]);
    product(&[2], &[2, 2, 1], &[2, 1], &[5., 11.]);
    product(&[2, 2, 1, 2], &[2, 2, 1], &[2, 2, 1, 1], &[5., 25., 17., 53.]);
}

#[test]
fn einsum_follows_numpy() {
    let square = [counting(&[2, 2]), counting(&[2, 2])];
    check(&square, |x| x[0].einsum1("ii"), Literal::scalar(5f32));
    check(&square, |x| x[0].einsum1("ii->i"), array(&[2], &[1f32, 4.]));
    check(&square, |x| x[0].einsum1("ji"), array(&[2, 2], &[1f32, 3., 2., 4.]));
    check(&square, |x| x[0].einsum2(&x[1], "ij, jk -> ki"), array(&[2, 2], &[7f32, 15., 10., 22.]));
    check(&square, |x| x[0].einsum2(&x[1], "ij,kk->j"), array(&[2], &[20f32, 30.]));
    let batched = [counting(&[2, 1, 2]), counting(&[3, 2])];
    check(&batched, |x| x[0].einsum2(&x[1], "...i,...i"), array(&[2, 3], &[5f32, 11., 17., 11., 25., 39.]));
    for (config, cause) in [("ijk", "does not fit"), ("ij->k", "from an operand"), ("i,j", "1 op"), ("i1", "letter")] {
        assert_fails(trace(&square, |x| x[0].einsum1(config)), &[config, cause]);
    }
}

#[test]
fn convolutions_follow_pytorch() {
    let inputs = [counting(&[1, 2, 2]), counting(&[2, 1, 2])];
    check(&inputs, |x| x[0].conv1d(&x[1], 2, 1, 1, 2), array(&[1, 2, 2], &[2f32, 2., 12., 12.]));
    check(&inputs, |x| x[0].conv_transpose1d(&x[1], 2, 0, 0, 1, 1), array(&[1, 1, 4], &[10f32, 14., 14., 20.]));
    check(&inputs, |x| x[0].conv_transpose1d(&x[1], 2, 1, 1, 1, 2), array(&[1, 2, 3], &[2f32, 2., 4., 12., 12., 16.]));
}

#[test]
fn reductions_and_normalizations() {
    let x = [array(&[2, 2], &[-1f32, -3., 2., 2.])];
    check(&x, |x| x[0].reduce_max(&[-1], true), array(&[2, 1], &[-1f32, 2.]));
    check(&x, |x| x[0].reduce_min(&[1, 0], false), Literal::scalar(-3f32));
    check(&x, |x| x[0].reduce_mean(&[0], false), array(&[2], &[0.5f32, -0.5]));
    check(&x, |x| x[0].softmax(1), array(&[2, 2], &[0.880797f32, 0.1192029, 0.5, 0.5]));
    check(&x, |x| x[0].gelu_erf(), array(&[2, 2], &[-0.1586553f32, -0.004049694, 1.9545, 1.9545]));
    let normalize = |x: &[XlaOp]| x[0].layer_norm(-1, &x[0].builder().c0(2f32)?, &x[0].builder().c0(5f32)?);
    check(&x, normalize, array(&[2, 2], &[6.99999f32, 3.00001, 5., 5.]));
}

#[test]
fn argmax_takes_nan_and_the_first_of_equals() {
    let least = f32::NEG_INFINITY;
    let x = [array(&[3, 4], &[1., 7., 7., 1., 0., f32::NAN, 9., f32::NAN, least, least, least, least])];
    check(&x, |x| x[0].argmax(S64, -1), array(&[3], &[1i64, 1, 0]));
    check(&x, |x| x[0].argmin(S32, 1), array(&[3], &[0, 1, 0]));
}

#[test]
fn sorting_along_any_axis() {
    let x = [array(&[3, 2], &[2f32, 6., 3., 4., 1., 5.])];
    check(&x, |x| x[0].sort_desc(0, true), array(&[3, 2], &[3f32, 6., 2., 5., 1., 4.]));
    check(&x, |x| x[0].approx_top_k(2, 0, 0.9)?.get_tuple_element(1), array(&[2, 2], &[1, 0, 0, 2]));
}

#[test]
fn computations_nest() {
    let x = [counting(&[2])];
    let double = || trace(&x, |x| &x[0] + &x[0]);
    let is_small = || trace(&x, |x| x[0].reduce_sum(&[0], false)?.lt(&x[0].builder().c0(20f32)?));
    let grow = || trace(&x, |x| XlaOp::while_(is_small()?, double()?, x[0].clone()));
    let choose =
        |x: &[XlaOp]| x[0].builder().call(&is_small()?, x)?.conditional(x[0].clone(), grow()?, x[0].clone(), double()?);
    check(&x, choose, array(&[2], &[8f32, 16.]));
    check(&[array(&[2], &[30f32, 1.])], choose, array(&[2], &[60f32, 2.]));
}

#[test]
fn samples_have_their_distributions_moments() {
    let seed = [array(&[2], &[7u64, 0])];
    let moments = |x: XlaOp| x.builder().tuple(&[x.reduce_mean(&[0], false)?, (&x * &x)?.reduce_mean(&[0], false)?]);
    let uniform = trace(&seed, |x| moments(x[0].sample_uniform(RandomAlgorithm::Philox, F32, &[4000], -1., 3.)?.1));
    let normal = trace(&seed, |x| moments(x[0].sample_normal(RandomAlgorithm::ThreeFry, F32, &[4000])?.1));
    let unseeded = trace(&seed, |x| {
        let (mean, deviation) = (x[0].builder().c0(1f32)?, x[0].builder().c0(0.5f32)?);
        moments(XlaOp::rng_normal(&mean, &deviation, &ArrayShape::new::<f32>(vec![4000]))?)
    });
    for (computation, expected) in [(uniform, [1., 7. / 3.]), (normal, [0., 1.]), (unseeded, [1., 1.25])] {
        for client in clients() {
            let outputs = client.compile(computation.as_ref().unwrap()).unwrap().execute(&seed).unwrap();
            for (output, expected) in outputs[0].iter().zip(expected) {
                let found: f32 = output.to_literal_sync().unwrap().get_first_element().unwrap();
                assert!((found - expected).abs() < 0.15, "{found} for {expected}");
            }
        }
    }
}

#[test]
fn each_run_draws_other_numbers_and_all_clients_agree() -> vulkhlo::Result<()> {
    let builder = XlaBuilder::new("noise");
    let noise =
        XlaOp::rng_uniform(&builder.c0(0)?, &builder.c0(i32::MAX)?, &ArrayShape::new::<i32>(vec![4]))?.build()?;
    let mut streams = Vec::new();
    for client in clients() {
        let executable = client.compile(&noise)?;
        let draw = |_| executable.execute::<Literal>(&[])?[0][0].to_literal_sync()?.to_vec::<i32>();
        streams.push((0..3).map(draw).collect::<vulkhlo::Result<Vec<_>>>()?.concat());
    }
    assert_eq!(streams[0].iter().collect::<std::collections::BTreeSet<_>>().len(), 12, "{streams:?}");
    assert!(streams.iter().all(|stream| *stream == streams[0]), "{streams:?}");
    Ok(())
}

#[test]
fn the_first_error_stays() {
    let builder = XlaBuilder::new("broken");
    let x = builder.parameter(0, F32, &[2], "x").unwrap();
    assert_fails(x.reshape(&[3]), &["reshape"]);
    assert_fails(x.neg(), &["reshape"]);
    assert_fails(builder.invalid_argument_error("later").build(), &["reshape"]);

    let [a, b] = ["a", "b"].map(|name| XlaBuilder::new(name).c0(1f32).unwrap());
    assert_fails(a + &b, &["another builder"]);
    assert_fails(b.builder().parameter(1, F32, &[], "second").unwrap().build(), &["no parameter 0"]);
}

#[test]
fn every_format_gives_the_same_program() {
    let inputs = [counting(&[2, 3])];
    let body = |x: &[XlaOp]| x[0].reduce_sum(&[1], false)? - x[0].reduce_sum(&[0], false)?.at(0, 0);
    let proto = trace(&inputs, body).unwrap().proto();
    let texts = [proto.to_string(), proto.to_pbtxt(), proto.to_stablehlo_string()];
    for bytes in texts.map(|text| text.unwrap().into_bytes()).iter().chain([&proto.to_bytes().unwrap()]) {
        let executable = XlaComputation::from_bytes(bytes).unwrap().compile(&clients()[0]).unwrap();
        let output = executable.execute(&inputs).unwrap()[0][0].to_literal_sync().unwrap();
        assert_close(&output, &array(&[2], &[1f32, 10.]));
    }
}

#[test]
fn compile_reports_a_bad_module() {
    let text = b"HloModule bad\nENTRY main {\n x = f32[2] parameter(0)\n ROOT y = f32[3] negate(x)\n}";
    let computation = XlaComputation::from_proto(&HloModuleProto::parse_and_return_unverified_module(text).unwrap());
    assert_eq!(computation.name(), "bad");
    assert_fails(computation.compile(&clients()[0]), &["f32[2]", "f32[3]"]);
}

#[test]
fn literals_refuse_what_does_not_fit() {
    let mut literal = counting(&[2, 2]);
    assert_fails(literal.to_vec::<i32>(), &["f32[2,2]", "s32"]);
    assert_fails(literal.copy_raw_to(&mut [0f32; 5]), &["5 elements"]);
    assert_fails(literal.copy_raw_from(&[0f32; 3]), &["16 bytes"]);
    assert_fails(literal.reshape(&[-1]), &["negative"]);
    assert_fails(Literal::create_from_shape(PrimitiveType::F32, &[usize::MAX, 2]).shape(), &["memory"]);

    let copy = literal.clone();
    literal.copy_raw_from(&[0f32; 4]).unwrap();
    let pair = Literal::tuple(vec![copy, Literal::scalar(true)]);
    let shapes = vec![literal.shape().unwrap(), Shape::array::<bool>(vec![])];
    assert_eq!((pair.shape().unwrap(), pair.size_bytes()), (Shape::tuple(shapes), 17));
    assert_fails(pair.clone().to_tuple3(), &["tuple of 3"]);
    assert_eq!(pair.to_tuple2().unwrap().0.to_vec::<f32>().unwrap(), [1., 2., 3., 4.]);
}
