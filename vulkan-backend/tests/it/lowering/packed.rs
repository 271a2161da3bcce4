//! Tensors of fewer than 8 bits are read where they are, by the kernel that uses them.

use vulkhlo_compiler::lower;
use vulkhlo_compiler::plan::Home;
use vulkhlo_core::collectives::Alone;
use vulkhlo_core::{interpreter, passes, stablehlo};
use vulkhlo_vulkan::{DeviceBuffer, Executable};

use super::{DEVICES, Element, Module, TensorType, check, input, module};
use crate::simulated::targets;

/// No GPU stores anything as large as the packed weights, nor the device itself if `here`, and the results are right.
fn check_no_copy(module: &Module, weight_bytes: i64, here: bool) {
    for target in targets().iter().chain(here.then(|| DEVICES[0].target())) {
        let plan = lower(module, target).unwrap();
        let temporaries = plan.buffers.iter().filter(|buffer| buffer.home == Home::Arena);
        let largest = temporaries.filter_map(|buffer| buffer.bytes.as_constant()).max().unwrap_or(0);
        assert!(largest < weight_bytes, "on {}:\n{plan}", target.name);
    }
    check(module, 0.0);
}

#[test]
fn weights_are_read_packed_by_a_product() {
    for (element, rows) in [(Element::S4, 1), (Element::U2, 1), (Element::F4E2M1Fn, 1), (Element::U4, 24)] {
        let main = format!(
            "w = {element}[256,384] parameter(0)  x = f32[{rows},384] parameter(1)  v = f32[256,384] convert(w)
             y = f32[{rows},256] dot(x, v), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}"
        );
        check_no_copy(&module("", &main), 256 * 384 * i64::from(element.bits()) / 8, rows == 1);
    }
}

#[test]
fn a_table_is_read_packed_by_a_gather() {
    let main = "w = s4[500,33] parameter(0)  i = s32[7] parameter(1)  v = bf16[500,33] convert(w)
        y = bf16[7,33] gather(v, i), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0},
            index_vector_dim=1, slice_sizes={1,33}";
    check_no_copy(&module("", main), 500 * 33 / 2, true);
}

#[test]
fn stacked_weights_stay_packed_in_a_loop() {
    let ty = "(s32[], f32[128], s4[2,128,128])";
    let state = format!("s = {ty} parameter(0)  i = s32[] get-tuple-element(s), index=0");
    let callees = format!(
        "more {{ {state}  n = s32[] constant(2)  c = compare(i, n), direction=LT }}
         layer {{ {state}  x = f32[128] get-tuple-element(s), index=1  all = s4[2,128,128] get-tuple-element(s), index=2
           o = s32[] constant(0)  one = s32[] constant(1)  j = add(i, one)
           w = s4[1,128,128] dynamic-slice(all, i, o, o), dynamic_slice_sizes={{1,128,128}}
           m = s4[128,128] reshape(w)  v = f32[128,128] convert(m)
           y = f32[128] dot(v, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
           t = {ty} tuple(j, y, all) }}"
    );
    let main = format!(
        "w = s4[2,128,128] parameter(0)  x = f32[128] parameter(1)  o = s32[] constant(0)
         s = {ty} tuple(o, x, w)  l = {ty} while(s), condition=more, body=layer
         y = f32[128] get-tuple-element(l), index=1"
    );
    check_no_copy(&module(&callees, &main), 128 * 128 / 2, true);
}

#[test]
fn whole_rows_are_updated_as_bytes() {
    let main = "cache = s4[64,32] parameter(0)  row = s4[1,32] parameter(1)  i = s32[] parameter(2)
        y = s4[64,32] dynamic-update-slice(cache, row, i, i)";
    let module = module("", main);
    let lowered = passes::lower(&module).unwrap();
    let computed = lowered.entry().instrs.iter().filter(|instr| !matches!(instr.op.name(), "parameter" | "tuple"));
    assert_eq!(Vec::from_iter(computed.map(|instr| instr.op.name())), ["dynamic-update-slice"]);
    check(&module, 0.0);
}

#[test]
fn one_compile_serves_odd_and_even_sizes_and_ignores_padding() {
    let text = "func.func @main(%x: tensor<?x3xi4>) -> (tensor<?x3xi4>, tensor<3x?xi4>, tensor<?x3xf32>) {
          %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<?x3xi4>) -> tensor<3x?xi4>
          %n = stablehlo.negate %x : tensor<?x3xi4>
          %f = stablehlo.convert %x : (tensor<?x3xi4>) -> tensor<?x3xf32>
          return %n, %t, %f : tensor<?x3xi4>, tensor<3x?xi4>, tensor<?x3xf32>
        }";
    let (module, mut random) = (stablehlo::read_text(text, "sizes.mlir").unwrap(), fastrand::Rng::with_seed(0));
    for device in DEVICES.iter() {
        let executable = Executable::compile(device, &module).unwrap();
        for rows in [0, 1, 2, 7, 1001] {
            let x = input(&TensorType::new(Element::S4, [rows, 3]), &mut random);
            let mut bytes = x.data::<u8>().to_vec();
            bytes.iter_mut().skip(x.count() / 2).for_each(|last| *last |= 0xf0);
            let buffer = DeviceBuffer::from_bytes(device, x.element(), x.dims().to_vec(), &bytes).unwrap();
            assert_eq!((buffer.bytes(), buffer.to_tensor().unwrap()), (x.count().div_ceil(2), x.clone()));
            let found = executable.execute(&[buffer], &mut Alone).unwrap();
            let found: Vec<_> = found.iter().map(|output| output.to_tensor().unwrap()).collect();
            assert_eq!(found, interpreter::run(&module, vec![x], &mut Alone).unwrap());
        }
    }
}
