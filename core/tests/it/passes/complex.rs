//! Complex functions, split into real `f32` ops, against the interpreter's `f64`.

use vulkhlo_core::ir::{BinaryOp, Class, Element, UnaryOp};

use super::{lower, read, run, run_lowered, tensor, values};

/// Every pair of these parts: both zeros, points near the branch points, and sizes whose squares do not fit.
fn grid(magnitudes: &[f64]) -> Vec<f64> {
    let parts: Vec<f64> = magnitudes.iter().flat_map(|&part| [part, -part]).collect();
    parts.iter().flat_map(|&re| parts.iter().flat_map(move |&im| [re, im])).collect()
}

fn check(call: &str, operands: &[Vec<f64>], limit: f64) {
    let count = operands[0].len() / 2;
    let parameters: Vec<_> = (0..operands.len()).map(|i| format!("x{i} = c64[{count}] parameter({i})\n")).collect();
    let module = read(&format!("main {{ {} y = {call} }}", parameters.concat()));
    let inputs: Vec<_> = operands.iter().map(|parts| tensor(Element::C64, &[count], parts)).collect();
    let (found, expected) = (&run_lowered(&module, &lower(&module), &inputs)[0], &run(&module, &inputs)[0]);
    for (index, ([a, b], [c, d])) in values(found).into_iter().zip(values(expected)).enumerate() {
        let size = c.hypot(d);
        let agrees = match size.is_finite() {
            true => (a - c).hypot(b - d) <= limit * size + f64::from(f32::MIN_POSITIVE),
            false => !a.hypot(b).is_finite(),
        };
        let at: Vec<_> = operands.iter().map(|parts| &parts[2 * index..][..2]).collect();
        assert!(agrees, "{call} at {at:?} is {a:e} + {b:e}i, not {c:e} + {d:e}i");
    }
}

#[test]
fn unary_functions_are_accurate() {
    for op in UnaryOp::ALL.iter().filter(|op| op.classes().contains(&Class::Complex)) {
        let mut magnitudes = vec![0.0, 1e-30, 1e-5, 0.3, 0.7, 0.999, 1.0, 1.001, 2.0, 7.0];
        // The angle of `exp2` is a rounded product.
        if *op != UnaryOp::Exp2 {
            magnitudes.extend([30.0, 85.0, 1e10, 1e30]);
        }
        check(&format!("{}(x0)", op.name()), &[grid(&magnitudes)], 1e-6);
    }
}

#[test]
fn binary_functions_are_accurate() {
    for op in BinaryOp::ALL.iter().filter(|op| op.classes().contains(&Class::Complex)) {
        let [left, right] = match op {
            BinaryOp::Divide => [(); 2].map(|()| grid(&[0.0, 1e-18, 0.7, 1e19, f64::INFINITY])),
            // These stay off its branch cuts, where rounding picks the side.
            BinaryOp::Atan2 => [grid(&[0.4, 2.5]), vec![0.9, 0.2, -2.2, 0.7, -0.3, -1.9]],
            _ => [(); 2].map(|()| grid(&[0.0, 0.4, 1.0, 2.5])),
        };
        let each_left = left.chunks(2).flat_map(|point| point.repeat(right.len() / 2)).collect();
        check(&format!("{}(x0, x1)", op.name()), &[each_left, right.repeat(left.len() / 2)], 3e-6);
    }
}

#[test]
fn tanh_at_an_undefined_angle_is_as_in_c() {
    let (infinity, nan) = (f64::INFINITY, f64::NAN);
    let module = read("main { x = c64[4] parameter(0)  y = tanh(x) }");
    let inputs = [tensor(Element::C64, &[4], &[30.0, infinity, 1e30, nan, infinity, infinity, -infinity, nan])];
    let expected = tensor(Element::C64, &[4], &[nan, nan, nan, nan, 1.0, 0.0, -1.0, 0.0]);
    for found in [run(&module, &inputs), run_lowered(&module, &lower(&module), &inputs)] {
        assert_eq!(super::error(&found[0], &expected), 0.0);
    }
}
