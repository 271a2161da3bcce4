//! What StableHLO allows, but JAX seldom or never writes.

use vulkhlo_core::ir::Alias;
use vulkhlo_core::read::read_module;
use vulkhlo_core::stablehlo::{print, read_text};

use super::{check, evaluate, fixture};

pub const RARE_FORMS: &str = r#"
// No module around the functions, aliases, and an entry that is not `main`.
!row = tensor<2xi32>
#order = array<i64: 0>
func.func @entry(%x: !row {tf.aliasing_output = 1 : i32}, %token: !stablehlo.token, %y: !row {jax.buffer_donor = true})
    -> (!stablehlo.token, !row, !row, !row, tensor<f32>, tensor<i32>, tensor<2x2xi32>, tensor<9xi1>, tensor<4xf32>) {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %pair = stablehlo.tuple %x, %y : tuple<!row, !row>
  %second = stablehlo.get_tuple_element %pair[1] : (tuple<!row, !row>) -> !row
  %mapped = "stablehlo.map"(%x, %second) ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %sum = stablehlo.add %a, %one : tensor<i32>
      %product = stablehlo.multiply %sum, %b : tensor<i32>
      stablehlo.return %product : tensor<i32>
  }) {dimensions = #order} : (!row, !row) -> !row
  %dot = stablehlo.dot %x, %y, precision = [DEFAULT, HIGHEST] : (!row, !row) -> tensor<i32>
  %small = stablehlo.compare LT, %dot, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
  %chosen, %other = "stablehlo.if"(%small) ({ stablehlo.return %x, %y : !row, !row }, {
    %z = stablehlo.composite "my.negate" %y {decomposition = @"a negation"} : (!row) -> !row
    stablehlo.return %z, %x : !row, !row
  }) : (tensor<i1>) -> (!row, !row)

  %narrow = stablehlo.constant dense<[2048.0, 1.0, 1.0]> : tensor<3xf16>
  %zero = stablehlo.constant dense<0x0000> : tensor<f16>
  %wide = stablehlo.reduce(%narrow init: %zero) across dimensions = [0] : (tensor<3xf16>, tensor<f16>) -> tensor<f32>
    reducer(%a: tensor<f32>, %b: tensor<f32>) {
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
    }
  %rows = stablehlo.broadcast %x, sizes = [2] : (!row) -> tensor<2x2xi32>
  %grid = chlo.broadcast_subtract %rows, %y {broadcast_dimensions = #order} : (tensor<2x2xi32>, !row) -> tensor<2x2xi32>
  %packed = stablehlo.constant dense<"0x0501"> : tensor<9xi1>
  %bytes = stablehlo.constant dense<"0x0000803F"> : tensor<4xf32>
  %after = stablehlo.after_all %token : !stablehlo.token
  func.return %after, %mapped, %chosen, %other, %wide, %dot, %grid, %packed, %bytes
    : !stablehlo.token, !row, !row, !row, tensor<f32>, tensor<i32>, tensor<2x2xi32>, tensor<9xi1>, tensor<4xf32>
}
func.func private @"a negation"(%x: !row) -> !row {
  %0 = stablehlo.negate %x : !row loc(fused["net.py":3:4, unknown])
  return %0 : !row
}
"#;

#[test]
fn rare_forms_follow_the_specification_and_survive_printing() {
    let expected: [&[f64]; 8] = [
        &[10.0, 21.0],
        &[-5.0, -7.0],
        &[1.0, 2.0],
        &[2050.0],
        &[19.0],
        &[-4.0, -3.0, -6.0, -5.0],
        &[1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0],
        &[1.0; 4],
    ];
    let printed = print(&read_text(RARE_FORMS, "rare.mlir").unwrap()).unwrap();
    for text in [RARE_FORMS, &printed] {
        assert_eq!(evaluate(text, &[&[1, 2], &[5, 7]]).unwrap(), expected);
        let donations = [Alias { input: 0, output: Some(0) }, Alias { input: 1, output: None }];
        assert_eq!(read_text(text, "rare.mlir").unwrap().aliases, donations);
    }
}

#[test]
fn one_boolean_stands_for_all_whatever_their_count() {
    for count in 0..18 {
        for (literal, truth) in [("true", 1.0), ("false", 0.0), ("\"0xFF\"", 1.0), ("\"0x00\"", 0.0)] {
            let text = format!(
                "func.func @main() {{ %0 = stablehlo.constant dense<{literal}> : tensor<{count}xi1> return %0 }}"
            );
            assert_eq!(evaluate(&text, &[]).unwrap(), [vec![truth; count]], "{text}");
        }
    }
}

#[test]
fn text_reads_alike_however_it_was_saved() {
    let clean = String::from_utf8(fixture("many_ops.mlir")).unwrap();
    let utf16 = "\u{feff}"
        .encode_utf16()
        .chain(clean.replace('\n', "\r\n").encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n\r\n"),
        clean.replace('\n', " // é\r"),
        clean.replace(' ', "\t"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        check(&read_module(&bytes, "saved.mlir").unwrap(), "many_ops");
    }
}

#[test]
fn special_functions_are_accurate_in_f64() {
    // Values from the functions' closed forms, and erfc's from tables.
    let (pi, gamma) = (std::f64::consts::PI, 0.577_215_664_901_532_9);
    let cases: [(&str, &[f64], f64); 8] = [
        ("erfc", &[1.0], 0.157_299_207_050_285_13),
        ("erfc", &[10.0], 2.088_487_583_762_545e-45),
        ("erf_inv", &[0.842_700_792_949_714_9], 1.0),
        ("lgamma", &[-0.5], (2.0 * pi.sqrt()).ln()),
        ("digamma", &[1.0], -gamma),
        ("zeta", &[2.0, 1.0], pi * pi / 6.0),
        ("polygamma", &[1.0, 0.5], pi * pi / 2.0),
        ("polygamma", &[3.0, 1.0], pi.powi(4) / 15.0),
    ];
    for (name, arguments, expected) in cases {
        let constant = |(i, value)| format!("%{i} = stablehlo.constant dense<{value:?}> : tensor<f64>\n");
        let constants: String = arguments.iter().enumerate().map(constant).collect();
        let operands = ["%0", "%1"][..arguments.len()].join(", ");
        let text = format!("func.func @main() {{ {constants} %r = chlo.{name} {operands} : tensor<f64>\n return %r }}");
        let found = evaluate(&text, &[]).unwrap()[0][0];
        assert!((found / expected - 1.0).abs() < 1e-14, "{name}{arguments:?} is {found}, not {expected}");
    }
}
