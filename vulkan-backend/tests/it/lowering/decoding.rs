//! Quantized weights are decoded inside the kernels that use them.

use vulkhlo_compiler::plan::Home;
use vulkhlo_compiler::{Plan, lower};
use vulkhlo_simulator::Outcome;

use super::{Alone, DEVICES, Element, Module, Tensor, check, difference, input, interpreter, labels, module};
use crate::simulated::{lower_any, run, targets};

/// Ways to store `w = ty[n, k]`, each in the parameters `codes` and `scales`, with their shapes.
fn formats(ty: &str, n: usize, k: usize) -> [([String; 2], String); 5] {
    let (blocks, splat) = (k / 32, |name: &str, shape: String, value: i32| {
        format!(
            "{name}_ = {}[] constant({value})  {name} = {shape} broadcast({name}_), dimensions={{}}\n",
            &shape[..shape.find('[').unwrap()]
        )
    });
    let (grouped, scales) = (format!("{ty}[{n},{blocks},32]"), format!("{ty}[{n},{blocks}]"));
    let scaled = format!(
        "spread = {grouped} broadcast(scales), dimensions={{0,1}}  product = multiply(values, spread)
         w = {ty}[{n},{k}] reshape(product)"
    );
    let bytes = format!("u8[{n},{},1]", k / 2);
    let pairs = format!(
        "column = {bytes} reshape(codes) {} {} low = and(column, mask)  high = shift-right-logical(column, four)
         both = u8[{n},{},2] concatenate(low, high), dimensions={{2}}  nibbles = u8[{n},{blocks},32] reshape(both)",
        splat("mask", bytes.clone(), 15),
        splat("four", bytes.clone(), 4),
        k / 2
    );
    let centred = format!(
        "wide = {grouped} convert(nibbles) {} values = subtract(wide, eight)",
        splat("eight", grouped.clone(), 8)
    );
    let table = format!(
        "table = {ty}[16] constant({{-9,-7,-5,-4,-3,-2,-1,0,1,2,3,4,5,6,8,11}})
         values = {grouped} gather(table, nibbles), offset_dims={{}}, collapsed_slice_dims={{0}}, start_index_map={{0}},
             index_vector_dim=3, slice_sizes={{1}}"
    );
    let fields = |stored: &str, shape: String, kept: &str, axis: usize| {
        format!(
            "repeated = {shape} broadcast({stored}), dimensions={{{kept}}}  field = {shape} iota(), iota_dimension={axis}
             {} {} shifts = multiply(field, four)  shifted = shift-right-logical(repeated, shifts)
             masked = and(shifted, mask)  nibbles = {}[{n},{blocks},32] reshape(masked)",
            splat("four", shape.clone(), 4),
            splat("mask", shape.clone(), 15),
            &shape[..shape.find('[').unwrap()]
        )
    };
    let words = fields("codes", format!("s32[{n},{},8]", k / 8), "0,1", 2);
    let in_blocks = format!(
        "body = u8[{n},{blocks},16] slice(codes), slice={{[0:{n}], [0:{blocks}], [2:18]}}
         head = u8[{n},{blocks},1] slice(codes), slice={{[0:{n}], [0:{blocks}], [1:2]}}
         flat = u8[{n},{blocks}] reshape(head)  signed = s8[{n},{blocks}] bitcast-convert(flat)
         least = {scales} convert(signed)  minimum = {grouped} broadcast(least), dimensions={{0,1}}
         {}  values = {grouped} convert(nibbles)
         spread = {grouped} broadcast(scales), dimensions={{0,1}}  product = multiply(values, spread)
         lowered = subtract(product, minimum)  w = {ty}[{n},{k}] reshape(lowered)",
        fields("body", format!("u8[{n},{blocks},2,16]"), "0,1,3", 2)
    );
    let eight_bits = format!("bytes = s8[{n},{blocks},32] reshape(codes)  values = {grouped} convert(bytes)");
    [
        (format!("u8[{n},{}]", k / 2), format!("{pairs} {centred} {scaled}")),
        (format!("s32[{n},{}]", k / 8), format!("{words} {centred} {scaled}")),
        (format!("s8[{n},{k}]"), format!("{eight_bits} {scaled}")),
        (format!("u8[{n},{blocks},18]"), in_blocks),
        (format!("u8[{n},{}]", k / 2), format!("{pairs} {table} {scaled}")),
    ]
    .map(|(codes, text)| ([codes, scales.clone()], text))
}

const BY_ROWS: &str = "lhs_contracting_dims={1}, rhs_contracting_dims={1}";

/// For each format, a program of its parameters and decoding, and then of `rest`.
fn programs(ty: &str, [n, k]: [usize; 2], rest: &str) -> [Module; 5] {
    formats(ty, n, k).map(|([codes, scales], decoding)| {
        module("", &format!("codes = {codes} parameter(0)  scales = {scales} parameter(1) {decoding} {rest}"))
    })
}

fn inputs(module: &Module) -> Vec<Tensor> {
    let mut random = fastrand::Rng::with_seed(3);
    let mut inputs = Vec::from_iter(module.entry().parameter_types().map(|ty| input(ty.leaves()[0], &mut random)));
    random.fill(inputs[0].data_mut());
    inputs
}

fn temporary_bytes(plan: &Plan) -> i64 {
    plan.buffers.iter().filter(|it| it.home == Home::Arena).map(|it| it.bytes.as_constant().unwrap()).sum()
}

#[test]
fn simulated_matmuls_decode_their_weights_on_the_way() {
    for (seed, (ty, rows)) in (0..).zip([("f32", 1), ("f16", 3), ("f16", 20), ("bf16", 1), ("f32", 17)]) {
        let rest = format!("x = {ty}[{rows},192] parameter(2)  r = f32[{rows},44] dot(x, w), {BY_ROWS}");
        for module in programs(ty, [44, 192], &rest) {
            let inputs = inputs(&module);
            let expected = interpreter::run(&module, inputs.clone(), &mut Alone).unwrap();
            for (target, seed) in targets().iter().zip([None, Some(seed)].into_iter().cycle()) {
                let plan = lower_any(&module, target, seed);
                assert_eq!(plan.dispatch_count(), 1, "on {}:\n{plan}", target.name);
                let found = run(&plan, target, &inputs, None).unwrap().outputs;
                assert_eq!(difference(&found, &expected, |_| 0.0), None, "on {}:\n{plan}", target.name);
            }
        }
    }
}

#[test]
fn a_gemv_or_a_gather_is_one_kernel_and_tiles_on_a_cpu_decode_in_one_before() {
    let gather = "ids = s32[5] parameter(2)
        r = f32[5,192] gather(w, ids), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0},
            index_vector_dim=1, slice_sizes={1,192}";
    let dot = |rows| format!("x = f32[{rows},192] parameter(2)  r = f32[{rows},44] dot(x, w), {BY_ROWS}");
    for (rest, expected) in [(dot(1), "reduce"), (gather.into(), "map"), (dot(20), "map matmul")] {
        for module in programs("f32", [44, 192], &rest) {
            assert_eq!(labels(&lower(&module, DEVICES[0].target()).unwrap().steps).join(" "), expected, "{module}");
            check(&module, 0.0);
        }
    }
}

#[test]
fn a_simulated_gemv_reads_its_weights_once() {
    // The vector is in no buffer, so every load is of weights.
    let rest = format!("x = f32[1,2048] iota(), iota_dimension=1  r = f32[1,256] dot(x, w), {BY_ROWS}");
    for (module, is_in_blocks) in programs("f32", [256, 2048], &rest).into_iter().zip([false, false, false, true]) {
        let inputs = inputs(&module);
        let weights = inputs.iter().map(|input| input.data::<u8>().len()).sum::<usize>() as f64;
        for target in targets() {
            let plan = lower(&module, &target).unwrap();
            let Outcome { counters, .. } = run(&plan, &target, &inputs, None).unwrap();
            // Blocks of 18 bytes share sectors, which the simulator counts for each load as if there were no cache.
            let read = if is_in_blocks { counters.bytes_loaded } else { counters.sector_bytes_loaded };
            assert!(read as f64 <= 1.1 * weights, "{counters:?} of {weights} on {}:\n{plan}", target.name);
        }
    }
}

#[test]
fn a_scale_is_applied_once_for_many_codes_unless_a_rounding_would_show() {
    let multiplies = |ty: &str, result: &str| {
        let rest = format!("x = {ty}[1,2048] parameter(2)  r = {result}[1,512] dot(x, w), {BY_ROWS}");
        let plan = lower(&programs(ty, [512, 2048], &rest)[0], &targets()[0]).unwrap();
        let text = format!("{plan:#}");
        text.matches("f32 = Mul ").count() as f64 / text.matches("f32 = MulAdd ").count() as f64
    };
    assert!(multiplies("f32", "f32") <= 0.1 && multiplies("bf16", "bf16") <= 0.1);
    assert!(multiplies("bf16", "f32") >= 0.9);

    let rest = format!("x = bf16[1,192] parameter(2)  r = bf16[1,44] dot(x, w), {BY_ROWS}");
    programs("bf16", [44, 192], &rest).iter().for_each(|module| check(module, 0.0));
}

#[test]
fn decoding_stays_in_a_loop() {
    for ([codes, scales], decoding) in formats("f16", 256, 256) {
        let state = format!("(s32[], f16[1,256], {codes}, {scales})");
        let callees = format!(
            "more {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0
                n = s32[] constant(5)  c = compare(i, n), direction=LT }}
             step {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0  x = get-tuple-element(s), index=1
                codes = get-tuple-element(s), index=2  scales = get-tuple-element(s), index=3 {decoding}
                y = f16[1,256] dot(x, w), {BY_ROWS}  next = sign(y)  one = s32[] constant(1)  j = add(i, one)
                t = {state} tuple(j, next, codes, scales) }}"
        );
        let main = format!(
            "codes = {codes} parameter(0)  scales = {scales} parameter(1)  x = f16[1,256] parameter(2)
             i = s32[] constant(0)  s = {state} tuple(i, x, codes, scales)
             last = {state} while(s), condition=more, body=step  r = get-tuple-element(last), index=1"
        );
        for target in [DEVICES[0].target(), &targets()[0]] {
            let plan = lower(&module(&callees, &main), target).unwrap();
            assert!(temporary_bytes(&plan) <= 1024, "{plan}");
        }
    }
}

#[test]
fn a_simulated_grouped_matmul_reads_only_the_matrices_of_groups_with_rows() {
    for (rows, sizes) in [(2, [0, 0, 1, 0, 0, 0, 1, 0]), (64, [0, 37, 0, 0, 0, 27, 0, 0])] {
        let main = format!(
            "x = f32[{rows},64] parameter(0)  w = f32[8,64,256] parameter(1)  sizes = s32[8] parameter(2)
             r = f32[{rows},256] ragged-dot(x, w, sizes), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}},
                 lhs_ragged_dims={{0}}, rhs_group_dims={{0}}"
        );
        let module = module("", &main);
        let mut random = fastrand::Rng::with_seed(5);
        let mut inputs = Vec::from_iter(module.entry().parameter_types().map(|ty| input(ty.leaves()[0], &mut random)));
        inputs[2] = Tensor::from_slice(Element::S32, vec![8], &sizes).unwrap();
        // A matrix that is multiplied at all, if only by zeros, now shows in the result.
        for (matrix, _) in inputs[1].data_mut::<f32>().chunks_mut(64 * 256).zip(sizes).filter(|it| it.1 == 0) {
            matrix.fill(f32::NAN);
        }
        let groups = Vec::from_iter((0..8).flat_map(|group| vec![group; sizes[group] as usize]));
        let (x, w) = (inputs[0].data::<f32>(), inputs[1].data::<f32>());
        let sum =
            |row: usize, column| (0..64).map(|k| x[row * 64 + k] * w[(groups[row] * 64 + k) * 256 + column]).sum();
        let sums: Vec<f32> = (0..rows * 256).map(|it| sum(it / 256, it % 256)).collect();
        let expected = [Tensor::from_slice(Element::F32, vec![rows, 256], &sums).unwrap()];
        for target in targets() {
            let plan = lower(&module, &target).unwrap();
            assert!(temporary_bytes(&plan) < 3 * 4 * 64 * 256 * (rows as i64).min(64) / 64 + 8192, "{plan}");
            let found = run(&plan, &target, &inputs, None).unwrap().outputs;
            assert_eq!(difference(&found, &expected, |_| 0.0), None, "{plan}");
        }
    }
}
