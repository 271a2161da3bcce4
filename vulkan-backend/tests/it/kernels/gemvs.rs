//! What shares a kernel with a GEMV: a normalization before it, and a twin.

use vulkhlo_core::{ElementType, XlaBuilder, XlaOp, interpreter};
use vulkhlo_vulkan::{Alone, Module, Result, Tensor, lower};

use super::algorithms::{check, inputs};
use crate::compare::{difference, parts};
use crate::random_programs::setting;
use crate::simulated::{lower_any, run, targets};

/// `body` takes the rows `x`, their normalization, and a way to multiply by new weights with so many columns.
fn layer(
    element: ElementType,
    [rows, width]: [i64; 2],
    is_centred: bool,
    body: impl Fn(&XlaOp, &XlaOp, &mut dyn FnMut(&XlaOp, i64) -> Result<XlaOp>) -> Result<Vec<XlaOp>>,
) -> Module {
    let build = || -> Result<Module> {
        let (builder, mut count) = (XlaBuilder::new("layer"), 0);
        let mut input = |dims: &[i64]| {
            count += 1;
            builder.parameter(count - 1, element, dims, "x")
        };
        let x = input(&[rows, width])?.tanh()?.reshape(&[rows * width])?.sort_asc(0, false)?.reshape(&[rows, width])?;
        let spread = |row: XlaOp| row.broadcast_in_dim(&[rows, width], &[0]);
        let mut wide = x.convert(ElementType::F32.primitive_type())?;
        if is_centred {
            wide = (&wide - spread(wide.reduce_mean(&[1], false)?)?)?;
        }
        let scale = spread((&wide * &wide)?.reduce_mean(&[1], false)?.rsqrt()?)?;
        let normed = ((wide * scale)?.convert(x.ty()?)? * input(&[width])?.broadcast(&[rows])?)?;
        let results = body(&x, &normed, &mut |rows, columns| rows.dot(&input(&[width, columns])?))?;
        Ok(Module::clone(builder.tuple(&results)?.build()?.module()?))
    };
    build().unwrap()
}

/// How many of each target's dispatches are reductions of their own.
fn reductions(module: &Module) -> [usize; 5] {
    targets().map(|it| lower(module, &it).unwrap().dispatches().filter(|it| it.info.label.contains("reduce")).count())
}

#[test]
fn a_norm_of_a_few_rows_runs_inside_its_gemvs() {
    let cases = [
        (ElementType::F32, [1, 1030], false, 1e-5),
        (ElementType::F32, [3, 77], true, 1e-5),
        (ElementType::F16, [4, 256], true, 2e-3),
        (ElementType::Bf16, [2, 64], false, 2e-2),
    ];
    for (element, dims, is_centred, tolerance) in cases {
        let module =
            layer(element, dims, is_centred, |_, normed, project| Ok(vec![project(normed, 9)?, project(normed, 40)?]));
        assert_eq!(reductions(&module), [0; 5], "{module}");
        check(&module, "norm and gemv", &inputs(&module, 0, |rng| rng.f64() - 0.3), tolerance);
    }
}

#[test]
fn a_residual_is_not_written_over_what_the_norm_reads() {
    let module = layer(ElementType::F32, [1, 200], false, |x, normed, project| {
        Ok(vec![(x + project(normed, 200)?)?.sort_asc(1, false)?])
    });
    check(&module, "norm and gemv", &inputs(&module, 0, |rng| rng.f64() - 0.3), 1e-5);
}

#[test]
fn a_norm_with_another_user_or_many_rows_keeps_its_kernel() {
    let modules = [
        layer(ElementType::F32, [1, 48], true, |_, normed, project| Ok(vec![project(normed, 20)?, normed.clone()])),
        layer(ElementType::F32, [2, 48], true, |_, normed, project| Ok(vec![(project(normed, 48)? + normed)?])),
        layer(ElementType::F32, [6, 48], true, |_, normed, project| Ok(vec![project(normed, 20)?])),
    ];
    for module in modules {
        assert_eq!(reductions(&module), [1; 5], "{module}");
        check(&module, "gemv", &inputs(&module, 0, |rng| rng.f64() - 0.3), 1e-5);
    }
}

#[test]
fn the_two_gemvs_of_a_gated_unit_are_one_kernel() {
    let gemvs = |module: &Module| {
        targets().map(|it| lower(module, &it).unwrap().dispatches().filter(|it| it.info.label.contains("gemv")).count())
    };
    for (element, dims, columns, tolerance) in [
        (ElementType::F32, [1, 70], 150, 1e-5),
        (ElementType::F16, [3, 64], 128, 4e-3),
        (ElementType::F32, [7, 33], 33, 1e-5),
    ] {
        let module = layer(element, dims, false, |_, normed, project| {
            Ok(vec![(project(normed, columns)?.tanh()? * project(normed, columns)?)?])
        });
        assert_eq!(gemvs(&module), [1; 5], "{module}");
        check(&module, "gemv", &inputs(&module, 0, |rng| 0.4 * rng.f64() - 0.2), tolerance);
    }
    // The gate is read at other places, or is the rows of the second.
    let near_misses = [
        layer(ElementType::F32, [2, 40], false, |_, normed, project| {
            Ok(vec![(project(normed, 40)?.tanh()?.rev(&[1])? * project(normed, 40)?)?])
        }),
        layer(ElementType::F32, [2, 40], false, |_, normed, project| {
            let gate = project(normed, 40)?.tanh()?;
            Ok(vec![(project(&gate, 40)? * gate)?])
        }),
    ];
    for module in near_misses {
        assert_eq!(gemvs(&module), [2; 5], "{module}");
        check(&module, "gemv", &inputs(&module, 0, |rng| 0.4 * rng.f64() - 0.2), 1e-5);
    }
}

#[test]
fn a_narrow_gemv_is_not_split_beside_a_wide_one() {
    let splits = |widths: &[i64]| {
        let module = layer(ElementType::F16, [1, 2048], false, |_, normed, project| {
            widths.iter().map(|&columns| project(normed, columns)).collect()
        });
        lower(&module, &targets()[0]).unwrap().to_string().contains("split-K")
    };
    assert!(splits(&[512]) && !splits(&[512, 2048]));
}

#[test]
fn any_schedule_of_a_random_layer_agrees_with_the_interpreter() {
    let first = setting("VULKHLO_RANDOM_SEED").unwrap_or(0);
    for seed in (first..).take(setting("VULKHLO_RANDOM_MATMULS").unwrap_or(12) as usize) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (element, tolerance) = [(ElementType::F32, 2e-5), (ElementType::F16, 6e-3)][rng.usize(..2)];
        let (dims, columns) = ([rng.i64(1..=5), rng.i64(17..80) << rng.u8(..4)], rng.i64(9..90) << rng.u8(..3));
        let is_gated = rng.bool();
        let module = layer(element, dims, rng.bool(), |x, normed, project| {
            let [a, b] = [project(normed, columns)?, project(normed, columns)?];
            let residual = (project(normed, dims[1])? + x)?;
            Ok(if is_gated { vec![(a.tanh()? * b)?, residual] } else { vec![a, b, residual] })
        });
        let inputs = inputs(&module, 0, |rng| 0.4 * rng.f64() - 0.2);
        let expected = interpreter::run(&module, inputs.clone(), &mut Alone).unwrap();
        let limit = |tensor: &Tensor| tolerance * parts(tensor).iter().fold(0.0, |most, it| it.abs().max(most));
        for target in targets() {
            let plan = lower_any(&module, &target, Some(seed));
            let wrong = difference(&run(&plan, &target, &inputs, None).unwrap().outputs, &expected, limit);
            assert!(wrong.is_none(), "seed {seed} on {}: {wrong:?}\n{plan}", target.name);
            assert_eq!(plan.to_string().contains("norm and gemv"), dims[0] <= 4, "seed {seed}:\n{plan}");
        }
    }
}
