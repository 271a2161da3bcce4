//! Autotuning. Which schedule wins depends on the clock, so these tests do not.

use std::time::Duration;

use vulkhlo_core::{ElementType, XlaBuilder, XlaComputation, interpreter};
use vulkhlo_vulkan::{
    Alone, Device, DeviceBuffer, Dim, Element, Executable, ForcedProfile, Result, SymbolValues, Tensor,
};

use super::support::{open, options};

const DEPTH: usize = 24;
const NO_LIMIT: Duration = Duration::MAX;

/// The column sums of `x @ w`, for any number of rows from 2 on.
fn program() -> Result<XlaComputation> {
    let (builder, rows) = (XlaBuilder::new("tuned"), Dim::symbol("rows"));
    let x = builder.parameter_dyn(0, ElementType::F32, &[rows.clone(), DEPTH.into()], "x")?;
    let w = builder.parameter(1, ElementType::F32, &[DEPTH as i64, 20], "w")?;
    x.slice_in_dim_dyn(&2.into(), &rows, 1, 0)?.matmul(&w)?.reduce_sum(&[0], false)?.build()
}

fn check_results(device: &Device, computation: &XlaComputation) -> Result<()> {
    let matrix = |rows, columns| {
        let values: Vec<_> = (0..rows * columns).map(|index| (index % 7) as f32 - 3.0).collect();
        Tensor::from_slice(Element::F32, vec![rows, columns], &values)
    };
    let tensors = vec![matrix(37, DEPTH)?, matrix(DEPTH, 20)?];
    let inputs = tensors.iter().map(|tensor| DeviceBuffer::from_tensor(device, tensor)).collect::<Result<Vec<_>>>()?;
    let found = Executable::compile(device, computation.module()?)?.execute(inputs, &mut Alone)?[0].to_tensor()?;
    assert_eq!(found.data::<f32>(), interpreter::run(computation.module()?, tensors, &mut Alone)?[0].data::<f32>());
    Ok(())
}

#[test]
fn every_candidate_is_right_and_is_tried_once_across_processes() -> Result<()> {
    let (computation, sizes) = (program()?, SymbolValues::default().with("rows", 21));
    for profile in [None, Some(ForcedProfile::Discrete)] {
        let (folder, mut options) = (tempfile::tempdir()?, options(profile));
        options.cache_dir = Some(folder.path().into());
        let device = open(&options);
        let idle = device.tune(computation.module()?, &sizes, Duration::ZERO)?;
        assert!(idle.candidates == 0 && idle.unfinished > 0, "{idle}");

        let report = device.tune(computation.module()?, &sizes, NO_LIMIT)?;
        assert!(report.candidates >= 10 && (report.rejected, report.unfinished) == (0, 0), "{report}");
        check_results(&device, &computation)?;

        let device = open(&options);
        assert_eq!(device.tune(computation.module()?, &sizes, NO_LIMIT)?, Default::default());
        check_results(&device, &computation)?;

        for file in std::fs::read_dir(folder.path())? {
            std::fs::write(file?.path(), "damaged")?;
        }
        assert_eq!(open(&options).tune(computation.module()?, &sizes, Duration::ZERO)?, idle);
    }
    Ok(())
}

#[test]
fn sizes_that_the_program_rules_out_are_refused() -> Result<()> {
    let sizes = SymbolValues::default().with("rows", 1);
    let error = open(&options(None)).tune(program()?.module()?, &sizes, NO_LIMIT).unwrap_err();
    assert!(error.to_string().contains("cannot tune"), "{error}");
    Ok(())
}
