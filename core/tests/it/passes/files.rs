//! Runs the cases in `tests/passes`. Each starts with a line `// CASE: name`, and may have these lines:
//!
//! - `// OPS: add=1 while=0`: how often these ops stand in the rewritten module;
//! - `// CHECK: text`: the rewritten module, as printed, has this text;
//! - `// SYMBOLS: n=3`: every size of 3 becomes the symbol `n`, and is 3 again in the inputs;
//! - `// ERROR: 1e-6`: how far results may move, relative to their largest element. Otherwise no bit may change.

use vulkhlo_core::{ir, passes};

use super::{error, lower, random_inputs, read, run, run_lowered, with_symbol};

fn directives<'a>(case: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    case.lines().filter_map(move |line| line.strip_prefix("// ")?.strip_prefix(name)?.strip_prefix(": "))
}

fn settings<'a>(case: &'a str, name: &'a str) -> impl Iterator<Item = (&'a str, usize)> {
    let pairs = directives(case, name).flat_map(str::split_whitespace).map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(key, value)| (key, value.parse().unwrap()))
}

fn check(file: &str, lowers: bool) {
    let cases: Vec<_> = file.split("// CASE: ").skip(1).map(|case| case.split_once('\n').unwrap()).collect();
    assert!(!cases.is_empty());
    for (name, case) in cases {
        println!("{name}");
        let inputs = random_inputs(&read(case));
        let module =
            settings(case, "SYMBOLS").fold(read(case), |module, (name, size)| with_symbol(&module, name, size));
        let rewritten = if lowers { lower(&module) } else { passes::simplify(&module).unwrap() };
        ir::verify(&rewritten).unwrap();
        for (op, count) in settings(case, "OPS") {
            let instrs = rewritten.computations.iter().flat_map(|computation| &computation.instrs);
            assert_eq!(instrs.filter(|instr| instr.op.name() == op).count(), count, "{name}: {op} in\n{rewritten}");
        }
        for text in directives(case, "CHECK") {
            assert!(rewritten.to_string().contains(text), "{name}: no {text} in\n{rewritten}");
        }

        let found = if lowers { run_lowered(&module, &rewritten, &inputs) } else { run(&rewritten, &inputs) };
        let expected = run(&module, &inputs);
        let Some(limit) = directives(case, "ERROR").next().map(|limit| limit.parse().unwrap()) else {
            assert_eq!(found, expected, "{name}:\n{rewritten}");
            continue;
        };
        for (index, error) in found.iter().zip(&expected).map(|(found, expected)| error(found, expected)).enumerate() {
            assert!(error <= limit, "{name}: output {index} is off by {error:e}");
        }
    }
}

#[test]
fn local_rules() {
    check(include_str!("../../passes/rules.hlo"), false);
}

#[test]
fn control_flow() {
    check(include_str!("../../passes/control.hlo"), false);
}

#[test]
fn decompositions() {
    check(include_str!("../../passes/decompose.hlo"), true);
}

#[test]
fn complex_tensors() {
    check(include_str!("../../passes/complex.hlo"), true);
}

/// Primes, their powers and products, and lengths on both sides of each change of method.
#[test]
fn fourier_transforms_of_many_lengths() {
    for n in (1..=12).chain([31, 32, 33, 37, 64, 74, 121, 257, 360, 514, 1024, 1369, 2048]) {
        let half = n / 2 + 1;
        let case = format!(
            "// CASE: {n}\n// ERROR: 1e-6\nmain {{
               z = c64[{n}] parameter(0)
               x = f32[{n}] parameter(1)
               h = c64[{half}] parameter(2)
               a = fft(z), fft_type=FFT, fft_length={{{n}}}
               b = fft(z), fft_type=IFFT, fft_length={{{n}}}
               c = fft(x), fft_type=RFFT, fft_length={{{n}}}
               d = fft(h), fft_type=IRFFT, fft_length={{{n}}}
               t = (c64[{n}], c64[{n}], c64[{half}], f32[{n}]) tuple(a, b, c, d)
             }}"
        );
        check(&case, true);
    }
}

#[test]
fn bit_generators_of_many_shapes() {
    for (algorithm, state) in
        [("three_fry", "u64[2]"), ("philox", "u64[2]"), ("philox", "u64[3]"), ("default", "u32[4]")]
    {
        for ty in ["u32[]", "u32[7]", "u32[3,4,5]", "u32[3,7,5]", "u64[3,3]", "u8[5,3]", "u16[2]", "u32[0]"] {
            let text = format!(
                "s = {state} parameter(0)\n r = ({state}, {ty}) rng-bit-generator(s), algorithm=rng_{algorithm}"
            );
            check(&format!("// CASE: {algorithm} {state} {ty}\nmain {{ {text} }}"), true);
        }
    }
}

#[test]
fn a_loop_in_a_reducer_is_refused_by_name() {
    let module = read(
        "more { x = f32[] parameter(0)\n one = f32[] constant(1)\n c = compare(x, one), direction=GT }
         root { x = f32[] parameter(0)\n y = sqrt(x) }
         f { a = f32[] parameter(0)\n b = f32[] parameter(1)\n s = add(a, b)\n w = while(s), condition=more, body=root }
         main { x = f32[4] parameter(0)\n z = f32[] constant(0)\n r = reduce(x, z), dimensions={0}, to_apply=f }",
    );
    let message = passes::lower(&module).unwrap_err().to_string();
    assert!(message.starts_with("test.hlo:9:") && message.contains("while is not supported"), "{message}");
}
