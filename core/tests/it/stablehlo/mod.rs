//! The StableHLO readers and printer. `generate.py` writes the fixtures, with XLA's results.

mod devices;
mod refusals;
mod sizes;
mod syntax;

use vulkhlo_core::collectives::Alone;
use vulkhlo_core::interpreter::{convert, run};
use vulkhlo_core::ir::{Element, Module, Tensor};
use vulkhlo_core::read::read_module;
use vulkhlo_core::stablehlo;

/// Inputs, and the results that XLA gives for them.
#[derive(Default)]
struct Run {
    inputs: Vec<Tensor>,
    results: Vec<Tensor>,
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/it/stablehlo/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn module(name: &str) -> Module {
    read_module(&fixture(name), name).unwrap()
}

/// The runs that go with a fixture.
fn runs(name: &str) -> Vec<Run> {
    let text = String::from_utf8(fixture(&format!("{}.runs", name.split('.').next().unwrap()))).unwrap();
    let mut runs = vec![Run::default()];
    for line in text.lines() {
        let [kind, element, dims, hex] = line.split(' ').collect::<Vec<_>>()[..] else {
            runs.push(Run::default());
            continue;
        };
        let element = *Element::ALL.iter().find(|known| known.name() == element).unwrap();
        let dims = dims.split(['[', ',', ']']).filter_map(|size| size.parse().ok()).collect();
        let bytes: Vec<_> =
            (1..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
        let run = runs.last_mut().unwrap();
        let list = if kind == "in" { &mut run.inputs } else { &mut run.results };
        list.push(Tensor::from_slice(element, dims, &bytes).unwrap());
    }
    runs
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    let wide = if tensor.element().is_complex() { Element::C128 } else { Element::F64 };
    convert(tensor, wide).unwrap().data::<f64>().to_vec()
}

fn assert_close(found: &[Tensor], expected: &[Tensor], what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found.ty(), expected.ty(), "{what}, result {index}");
        let tolerance = if expected.element().real().is_float() { 1e-5 } else { 0.0 };
        for (a, b) in numbers(found).into_iter().zip(numbers(expected)) {
            let is_close = b.is_finite() && (a - b).abs() <= tolerance * (b.abs() + 0.2);
            assert!(a == b || is_close || (a.is_nan() && b.is_nan()), "{what}, result {index}: {a} is not {b}");
        }
    }
}

fn check(module: &Module, name: &str) {
    for Run { inputs, results } in runs(name) {
        assert_close(&run(module, inputs, &mut Alone).unwrap(), &results, name);
    }
}

/// The results of a module in text, which takes `s32` vectors.
fn evaluate(text: &str, inputs: &[&[i32]]) -> vulkhlo_core::Result<Vec<Vec<f64>>> {
    let inputs = inputs.iter().map(|data| Tensor::from_slice(Element::S32, vec![data.len()], data).unwrap());
    Ok(run(&stablehlo::read_text(text, "test.mlir")?, inputs.collect(), &mut Alone)?.iter().map(numbers).collect())
}

#[test]
fn every_format_gives_xlas_results() {
    let forms = ["many_ops.mlir", "many_ops.generic.mlir", "many_ops.1.0.0.mlirbc", "many_ops.1.25.3.mlirbc"];
    for name in forms.into_iter().chain(["special.mlir", "platforms.exported"]) {
        check(&module(name), name);
    }
}

#[test]
fn quantized_types_are_read_from_text_and_bytecode() {
    for name in ["quantized.mlir", "quantized.mlirbc"] {
        let results = run(&module(name), Vec::new(), &mut Alone).unwrap();
        assert_eq!(results.iter().map(numbers).collect::<Vec<_>>(), [[18.0, -10.0], [15.0, 3.0]], "{name}");
    }
    let text = String::from_utf8(fixture("quantized.mlir")).unwrap();
    for (from, to, cause) in [
        ("0.5:-3", "0.0:-3", "a scale must be finite and positive"),
        ("0.5:-3", "0.5:300", "a zero point does not fit s8"),
        ("<-127:127>", "<5:200>", "s8 cannot store the range from 5 to 200"),
        ("{0.25, 2.0}", "{0.25, 2.0, 1.0}", "the type has 3 scales for axis"),
        (":1, {0.25, 2.0}", ":{0:3}, {{0.25}}", "!quant.uniform with blocks"),
        ("u4", "u3", "!quant.uniform<u3:f32> is not supported"),
    ] {
        let error = stablehlo::read_text(&text.replace(from, to), "m").unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn printed_text_reads_back_and_computes_the_same() {
    for name in ["many_ops.mlir", "special.mlir", "platforms.exported"] {
        let text = stablehlo::print(&module(name)).unwrap();
        check(&stablehlo::read_text(&text, name).unwrap(), name);
    }
}

#[test]
fn an_export_keeps_its_names_and_source_lines() {
    let module = module("sizes.exported");
    let entry = module.entry();
    let parameters = entry.parameters.iter().map(|&id| format!("{}: {}", entry[id].name, entry[id].ty));
    assert_eq!(parameters.collect::<Vec<_>>(), ["x: f32[2*b + 1,n + b]", "y: f32[n]"]);

    let instrs = module.computations.iter().flat_map(|computation| &computation.instrs);
    let span = &instrs.into_iter().find(|instr| instr.op.name() == "topk").unwrap().span;
    assert_eq!(span.file.as_deref(), Some("generate.py"));
    let source = include_str!("generate.py").lines().nth(span.line as usize - 1).unwrap();
    assert!(source.contains("lax.top_k(x, n)"), "{source}");
}

/// Whatever is read must print without a panic.
fn read_anything(bytes: &[u8]) -> vulkhlo_core::Result<()> {
    _ = stablehlo::read_per_device(bytes);
    _ = stablehlo::print(&read_module(bytes, "mutated")?);
    Ok(())
}

#[test]
fn mutation_of_text() {
    let names = ["many_ops.mlir", "many_ops.generic.mlir", "special.mlir", "sharded.mlir", "sharded.generic.mlir"];
    let written = [syntax::RARE_FORMS, sizes::DYNAMIC_OPS, devices::COLLECTIVES].map(|text| text.as_bytes().to_vec());
    vulkhlo_fuzz::run(&[&names.map(fixture)[..], &written, &[fixture("quantized.mlir")]].concat(), 1000, read_anything);
}

#[test]
fn mutation_of_bytecode() {
    vulkhlo_fuzz::run(
        &["many_ops.1.0.0.mlirbc", "many_ops.1.25.3.mlirbc", "sharded.mlirbc", "quantized.mlirbc"].map(fixture),
        2000,
        read_anything,
    );
}

#[test]
fn mutation_of_exports() {
    vulkhlo_fuzz::run(&["sizes.exported", "multiple.exported", "platforms.exported"].map(fixture), 500, read_anything);
}
