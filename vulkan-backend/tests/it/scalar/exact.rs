//! Operations that have one right result, against the interpreter.

use vulkhlo_compiler::shader::math;
use vulkhlo_core::ir::{BinaryOp, Class, Direction, Element, Op, UnaryOp};

use super::harness::{arity, devices, for_each_position, has, interpreted, numbers, on_device, result_element, tensor};
use super::samples;

const SAMPLES: usize = 3000;

fn real_elements() -> impl Iterator<Item = Element> {
    Element::ALL.iter().copied().filter(|&element| !element.is_complex() && !element.is_packed() && has(element))
}

/// The rows whose results differ, other than in a NaN's bits or by flushing a subnormal.
fn differences(element: Element, got: &[u64], want: &[u64]) -> Vec<usize> {
    let mut rows: Vec<_> = (0..want.len()).filter(|&row| got[row] != want[row]).collect();
    if let Some(format) = element.format().filter(|_| !rows.is_empty()) {
        let least = if format.exponent_bits >= 8 { 0.5f64.powi(format.bias - 1) } else { 0.0 };
        let (got, want) = (numbers(element, got), numbers(element, want));
        let flushed = |got: f64, want: f64| want != 0.0 && want.abs() <= least && got.abs() <= least;
        rows.retain(|&row| !(got[row].is_nan() && want[row].is_nan() || flushed(got[row], want[row])));
    }
    rows
}

/// What is wrong with each op on each device.
fn faults(ops: &[Op], element: Element, columns: &[Vec<u64>]) -> Vec<String> {
    let wanted: Vec<_> = ops.iter().map(|op| interpreted(op, element, columns)).collect();
    let mut faults = Vec::new();
    for device in devices() {
        for ((op, got), want) in ops.iter().zip(on_device(device, ops, element, columns)).zip(&wanted) {
            let rows = differences(result_element(op, element), &got, want);
            faults.extend(rows.first().map(|&row| {
                let operands: Vec<_> = columns[..arity(op)].iter().map(|column| column[row]).collect();
                let (got, want, count, name) = (got[row], want[row], rows.len(), &device.target().name);
                format!("{op:?} of {element}{operands:x?} is {got:x}, not {want:x}; {count} rows differ on {name}")
            }));
        }
    }
    faults
}

fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults: Vec<_> = faults.into_iter().collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn comparisons(total_order: bool) -> [Op; 6] {
    use Direction::*;
    [Eq, Ne, Lt, Le, Gt, Ge].map(|direction| Op::Compare { direction, total_order })
}

#[test]
fn every_integer_op() {
    assert_none(real_elements().filter(|element| !element.is_float()).flat_map(|element| {
        let takes = |classes: &[Class]| classes.contains(&element.class());
        let unary = UnaryOp::ALL.iter().filter(|op| takes(op.classes())).map(|&op| Op::Unary(op));
        let binary = BinaryOp::ALL.iter().filter(|op| takes(op.classes())).map(|&op| Op::Binary(op));
        let ops: Vec<_> = unary.chain(binary).chain(comparisons(false)).collect();
        faults(&ops, element, &samples::columns(element, 2, SAMPLES))
    }));
}

#[test]
fn every_conversion() {
    let ops: Vec<_> = real_elements().map(Op::Convert).collect();
    assert_none(real_elements().flat_map(|element| faults(&ops, element, &samples::columns(element, 1, SAMPLES))));
}

#[test]
fn exact_float_ops() {
    use {BinaryOp::*, UnaryOp::*};
    let unary = [Abs, Ceil, Floor, IsFinite, Negate, RoundAfz, RoundEven, Sign].map(Op::Unary);
    let binary = [Add, Subtract, Multiply, Maximum, Minimum, Remainder].map(Op::Binary);
    let narrowings = [(5, 10), (8, 7), (4, 3), (2, 0), (11, 52)];
    let narrowings =
        narrowings.map(|(exponent_bits, mantissa_bits)| Op::ReducePrecision { exponent_bits, mantissa_bits });
    let ops = [&unary[..], &binary, &narrowings, &comparisons(false), &comparisons(true)].concat();
    let elements = [Element::F32, Element::F64, Element::F16, Element::Bf16, Element::F8E4M3Fn, Element::F8E5M2Fnuz];
    let elements = elements.into_iter().filter(|&element| has(element));
    assert_none(elements.flat_map(|element| faults(&ops, element, &samples::columns(element, 2, SAMPLES))));
}

#[test]
fn fma_rounds_once() {
    for element in [Element::F32, Element::F64].into_iter().filter(|&element| has(element)) {
        assert_none(faults(&[Op::Fma, Op::Clamp], element, &samples::columns(element, 3, SAMPLES)));
        assert_none(faults(&[Op::Fma], element, &samples::close_sums(element, 10 * SAMPLES)));
    }
}

#[test]
fn powers_that_are_floats_come_out_exactly() {
    let pairs = || {
        (2..40u64)
            .flat_map(|base| (0..24).map(move |n| (base, n)))
            .filter(|&(base, n)| base.checked_pow(n).is_some_and(|power| power < 1 << 24))
    };
    let column = |part: fn((u64, u32)) -> f32| pairs().map(|pair| part(pair).to_bits().into()).collect();
    assert_none(faults(
        &[Op::Binary(BinaryOp::Power)],
        Element::F32,
        &[column(|pair| pair.0 as f32), column(|pair| pair.1 as f32)],
    ));
}

/// Constants take other paths, in our folding and in the driver's.
#[test]
fn a_constant_operand_changes_nothing() {
    use BinaryOp::*;
    let floats = [0.0, -0.0, 1.0, -2.0, f32::INFINITY, f32::NAN].map(|value: f32| u64::from(value.to_bits()));
    let cases = [
        (Element::F32, vec![Add, Subtract, Multiply, Divide, Maximum, Minimum], floats.to_vec()),
        (Element::S32, vec![Subtract, Multiply, Divide, Remainder, ShiftRightArithmetic], vec![0, 1, 8, 0xffff_ffff]),
        (Element::U64, vec![Add, Divide, Remainder, ShiftLeft, Minimum], vec![0, 33, 1 << 40]),
    ];
    for (element, ops, constants) in cases {
        let marks = samples::landmarks(element);
        let with_constants = |&op| constants.iter().flat_map(move |&constant| [0, 1].map(|side| (op, constant, side)));
        let forms: Vec<_> = ops.iter().flat_map(with_constants).collect();
        for device in devices() {
            let output = (element, marks.len() * forms.len());
            let got =
                for_each_position(device, marks.len(), &tensor(element, &marks), output, |k, at, source, target| {
                    for (row, &(op, constant, side)) in forms.iter().enumerate() {
                        let mut operands = [k.load(source, at); 2];
                        operands[side] = math::constant(k, element, &constant.to_le_bytes());
                        let value = math::apply(k, &Op::Binary(op), &[element; 2], element, &operands).unwrap();
                        k.store(target, at + (row * marks.len()) as u32, value);
                    }
                });
            assert_none(got.chunks(marks.len()).zip(&forms).filter_map(|(got, &(op, constant, side))| {
                let mut columns = vec![marks.clone(); 2];
                columns[side].fill(constant);
                let &row = differences(element, got, &interpreted(&Op::Binary(op), element, &columns)).first()?;
                Some(format!("{op:?} of {element} {:x} and {:x} is {:x}", columns[0][row], columns[1][row], got[row]))
            }));
        }
    }
}
