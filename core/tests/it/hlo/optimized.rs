//! Modules that XLA has already compiled.

use vulkhlo_core::ir::Element;

use super::*;

fn counting(dims: Vec<usize>) -> Tensor {
    let values: Vec<i32> = (0..dims.iter().product::<usize>() as i32).collect();
    Tensor::from_slice(Element::S32, dims, &values).unwrap()
}

#[test]
fn fusions_layouts_scans_and_asynchronous_ops_run() {
    let decoded = hlo::from_proto(&hlo::parse_text(OPTIMIZED).unwrap()).unwrap();
    for module in [read(OPTIMIZED), decoded, read(binary(&read(OPTIMIZED)))] {
        let results = run(&module, vec![counting(vec![2, 3])]);
        assert_eq!(results[0].data::<i32>(), [0, 3, 1, 4, 2, 5]);
        assert_eq!(results[1].data::<i32>(), [0, 3, 1, 4, 2, 5]);
        assert_eq!(results[2].data::<i32>(), [13, 13, 12, 32, 29, 25]);
    }
}

/// Where each element of a tensor lies in memory, in logical order.
fn addresses(dims: &[usize], minor_to_major: &[usize]) -> Vec<usize> {
    let stride = |axis| minor_to_major.iter().take_while(|&&a| a != axis).map(|&a| dims[a]).product::<usize>();
    (0..dims.len()).fold(vec![0], |outer, axis| {
        outer.iter().flat_map(|base| (0..dims[axis]).map(move |i| base + i * stride(axis))).collect()
    })
}

#[test]
fn a_bitcast_keeps_each_element_at_its_address() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random_shape = || {
        let mut dims = rng.choice([&[24][..], &[4, 6], &[2, 3, 4], &[2, 1, 2, 6]]).unwrap().to_vec();
        let mut layout: Vec<_> = (0..dims.len()).collect();
        rng.shuffle(&mut dims);
        rng.shuffle(&mut layout);
        let text = format!("s32{dims:?}{}", format!("{layout:?}").replace('[', "{").replace(']', "}"));
        (addresses(&dims, &layout), dims, text)
    };
    for _ in 0..60 {
        let ((from, dims, operand), (to, _, result)) = (random_shape(), random_shape());
        let module = read(entry(&format!("x = {operand} parameter(0)\ny = {result} bitcast(x)")));
        let expected: Vec<_> = to.iter().map(|at| from.iter().position(|a| a == at).unwrap() as i32).collect();
        assert_eq!(run(&module, vec![counting(dims)])[0].data::<i32>(), expected, "{operand} to {result}");
    }
}

#[test]
fn a_bitcast_may_change_the_width() {
    let text = "x = s32[2]{0} parameter(0)\nhalves = u16[2,2]{0,1} bitcast(x)\nwhole = s64[] bitcast(x)\n\
                both = (u16[2,2], s64[]) tuple(halves, whole)";
    let results = run(&read(entry(text)), vec![counting(vec![2])]);
    assert_eq!((results[0].data::<u16>(), results[1].data::<i64>()), (&[0, 1, 0, 0][..], &[1 << 32][..]));
}

#[test]
fn a_literal_in_a_proto_is_in_the_order_of_its_layout() {
    let shape = "shape { element_type: S32 dimensions: [2, 3] layout { minor_to_major: [0, 1] } }";
    let text = format!(
        "name: 'm' entry_computation_id: 7 computations {{ id: 7 root_id: 30064771073 instructions {{
           id: 30064771073 opcode: 'constant' {shape} literal {{ {shape} s32s: [0, 3, 1, 4, 2, 5] }} }} }}"
    );
    assert_eq!(run(&read(text), Vec::new()), [counting(vec![2, 3])]);
}

#[test]
fn mulhi_is_the_upper_half_of_the_product() {
    let mut rng = fastrand::Rng::with_seed(1);
    for element in Element::ALL.iter().copied().filter(|element| element.is_integer() && !element.is_packed()) {
        let mut random = || (0..1024).map(|_| if rng.bool() { rng.u8(..) } else { 0xff }).collect::<Vec<_>>();
        let (x, y, count) = (random(), random(), 1024 / element.bytes());
        let text = format!("x = {element}[{count}] parameter(0)\ny = {element}[{count}] parameter(1)\nz = mulhi(x, y)");
        let inputs = [&x, &y].map(|bytes| Tensor::from_slice(element, vec![count], bytes).unwrap());
        let widened = |bytes: &[u8]| {
            let negative = element.name().starts_with('s') && bytes[bytes.len() - 1] >= 0x80;
            bytes.iter().rev().fold(if negative { u128::MAX } else { 0 }, |value, &byte| value << 8 | u128::from(byte))
        };
        let pairs = x.chunks(element.bytes()).zip(y.chunks(element.bytes()));
        let upper =
            |(x, y)| widened(x).wrapping_mul(widened(y)).to_le_bytes()[element.bytes()..][..element.bytes()].to_vec();
        assert_eq!(run(&read(entry(&text)), inputs.into())[0].data::<u8>(), pairs.flat_map(upper).collect::<Vec<_>>());
    }
}

#[test]
fn a_bounded_size_counts_as_its_bound() {
    let module = read(entry("x = s32[<=3] parameter(0)\nn = s32[] get-dimension-size(x), dimensions={0}"));
    assert_eq!(run(&module, vec![counting(vec![3])])[0].data::<i32>(), [3]);
}
