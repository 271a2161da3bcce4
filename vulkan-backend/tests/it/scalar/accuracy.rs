//! Elementary functions against the interpreter's f64 results.
//!
//! With `--nocapture` it prints the table of `docs/accuracy.md`; `VULKHLO_SWEEP` sets the number of samples.

use vulkhlo_compiler::shader::{Builder, math};
use vulkhlo_core::ir::{BinaryOp, Element, Op, UnaryOp};

use super::harness::{arity, devices, has, interpreted, numbers, on_device};
use super::samples;

const MAX_ULP: f64 = 4.0;

fn functions() -> Vec<Op> {
    use UnaryOp::*;
    let unary = [
        Acos, Acosh, Asin, Asinh, Atanh, Cbrt, Cos, Cosh, Erf, Exp, Exp2, Expm1, Log, Log1p, Log2, Logistic, Rsqrt,
        Sin, Sinh, Sqrt, Tan, Tanh,
    ];
    let binary = [BinaryOp::Atan2, BinaryOp::Divide, BinaryOp::Power];
    unary.map(Op::Unary).into_iter().chain(binary.map(Op::Binary)).collect()
}

/// The distance in last places; infinite for a wrong NaN, or a wrong sign even of zero.
fn error(element: Element, got: f64, want: f64) -> f64 {
    let format = element.format().unwrap();
    let (least, largest) = if element == Element::F32 {
        (f32::MIN_POSITIVE.into(), f32::MAX.into())
    } else {
        (f64::MIN_POSITIVE, f64::MAX)
    };
    let agree = |same| if same { 0.0 } else { f64::INFINITY };
    if got.is_nan() || want.is_nan() {
        return agree(got.is_nan() && want.is_nan());
    }
    if got.is_sign_negative() != want.is_sign_negative() || want == 0.0 || want.is_infinite() {
        return agree(got.to_bits() == want.to_bits() || want == 0.0 && got.is_subnormal());
    }
    let binade = f64::from_bits(want.abs().clamp(least, largest).to_bits() & f64::INFINITY.to_bits());
    let size = |x: f64| x.abs().clamp(least, largest);
    // A subnormal result may be flushed, and one within the error of the largest float may overflow.
    (size(got) - size(want)).abs() / binade * 2f64.powi(format.mantissa_bits as i32)
}

fn sweep(element: Element) {
    let count = std::env::var("VULKHLO_SWEEP").map_or(20_000, |count| count.parse().unwrap());
    let (general, mut failures) = (samples::columns(element, 2, count), Vec::new());
    for op in functions() {
        let mut columns = general[..arity(&op)].to_vec();
        if op == Op::Binary(BinaryOp::Power) {
            columns.iter_mut().zip(samples::powers(element, count)).for_each(|(column, more)| column.extend(more));
        }
        let operands: Vec<_> = columns.iter().map(|column| numbers(element, column)).collect();
        let widened: Vec<Vec<_>> = operands.iter().map(|column| column.iter().map(|x| x.to_bits()).collect()).collect();
        let want = numbers(Element::F64, &interpreted(&op, Element::F64, &widened));
        let worst = devices().each_ref().map(|device| {
            let got = numbers(element, &on_device(device, std::slice::from_ref(&op), element, &columns)[0]);
            let errors = got.iter().zip(&want).map(|(&got, &want)| error(element, got, want));
            let (row, worst) = errors.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
            if worst > MAX_ULP {
                let (at, name) = (operands.iter().map(|column| column[row]).collect::<Vec<_>>(), &device.target().name);
                failures.push(format!("{}{at:?} is {:?}, not {:?}, on {name}", op.name(), got[row], want[row]));
            }
            worst
        });
        println!("| {element} | {} | {:.2} | {:.2} |", op.name(), worst[0], worst[1]);
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn f32_functions_are_within_4_ulp() {
    sweep(Element::F32);
}

#[test]
fn exponentials_of_every_16_bit_float_are_rounded_almost_correctly() {
    let (ops, all) =
        ([UnaryOp::Exp, UnaryOp::Exp2, UnaryOp::Logistic, UnaryOp::Tanh].map(Op::Unary), Vec::from_iter(0..1 << 16));
    for (element, device) in
        [Element::F16, Element::Bf16].into_iter().flat_map(|it| devices().each_ref().map(|on| (it, on)))
    {
        let (operands, format) = (numbers(element, &all), element.format().unwrap());
        let widened = [operands.iter().map(|x| x.to_bits()).collect()];
        for (op, got) in ops.iter().zip(on_device(device, &ops, element, std::slice::from_ref(&all))) {
            let want = numbers(Element::F64, &interpreted(op, Element::F64, &widened));
            // The result is the rounding of something within a twentieth of its last place of the true value.
            let slack = 0.05 * 0.5f64.powi(format.mantissa_bits as i32);
            let [low, high] = [1.0 - slack, 1.0 + slack]
                .map(|by| numbers(element, &Vec::from_iter(want.iter().map(|want| format.encode(want * by)))));
            for (row, got) in numbers(element, &got).into_iter().enumerate() {
                let is_flushed = want[row].abs() < f32::MIN_POSITIVE.into() && got.abs() <= f32::MIN_POSITIVE.into();
                let agrees = [low[row], high[row]].map(f64::to_bits).contains(&got.to_bits());
                let context = (op.name(), element, operands[row], &device.target().name);
                assert!(agrees || is_flushed || got.is_nan() && want[row].is_nan(), "{context:?} gives {got}");
            }
        }
    }

    let instructions = |element| {
        let k = Builder::new(devices()[1].target(), 1);
        let slot = k.slot(element);
        k.store(slot, 0, math::apply(&k, &ops[0], &[element], element, &[k.load(slot, 0)]).unwrap());
        k.finish().unwrap().0.to_string()
    };
    assert!(instructions(Element::Bf16).contains("Exp2") && !instructions(Element::F32).contains("Exp2"));
}

#[test]
fn f64_functions_are_within_4_ulp_or_refused() {
    if has(Element::F64) {
        sweep(Element::F64);
    }
}
