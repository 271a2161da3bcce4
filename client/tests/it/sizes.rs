//! Sizes that are not known until a program runs: named ones, and the `xla` crate's negative ones.

use vulkhlo::ElementType::F32;
use vulkhlo::{Dim, Literal, PjRtLoadedExecutable, Result, XlaBuilder, XlaOp};

use crate::support::{array, assert_close, assert_fails, clients, counting};

/// `body` of parameters with these sizes, compiled for each device.
fn compile(sizes: &[&[i64]], body: fn(&[XlaOp]) -> Result<XlaOp>) -> [PjRtLoadedExecutable; 2] {
    let builder = XlaBuilder::new("dynamic");
    let parameters: Vec<_> = (0..).zip(sizes).map(|(n, dims)| builder.parameter(n, F32, dims, "x").unwrap()).collect();
    let computation = body(&parameters).unwrap().build().unwrap();
    clients().each_ref().map(|client| client.compile(&computation).unwrap())
}

fn run(executable: &PjRtLoadedExecutable, inputs: &[Literal]) -> Result<Literal> {
    executable.execute(inputs)?[0][0].to_literal_sync()
}

#[test]
fn one_compile_serves_every_named_size() -> Result<()> {
    let (builder, n) = (XlaBuilder::new("differences"), Dim::symbol("n"));
    let x = builder.parameter_dyn(0, F32, &[n.clone(), 2.into()], "x")?;
    let y = builder.parameter_dyn(1, F32, &[&n * 2], "y")?;
    let squares = (x.collapse(&[0, 1])? * y)?;
    let last = &n * 2 - 1;
    let rises =
        (squares.slice_in_dim_dyn(&Dim::ONE, &(&n * 2), 1, 0)? - squares.slice_in_dim_dyn(&Dim::ZERO, &last, 1, 0))?;
    assert_eq!(rises.dims_dyn()?, [last]);
    assert_fails(rises.dims(), &["named size", "dims_dyn"]);
    let computation = rises.reduce_mean(&[0], false)?.build()?;

    for client in clients() {
        let executable = client.compile(&computation)?;
        for n in [1, 2, 7, 40] {
            let mean_rise = Literal::scalar((2 * n + 1) as f32);
            assert_close(&run(&executable, &[counting(&[n, 2]), counting(&[2 * n])])?, &mean_rise);
        }
        assert_fails(run(&executable, &[counting(&[3, 2]), counting(&[4])]), &["symbolic size n"]);
    }
    Ok(())
}

#[test]
fn a_negative_size_is_a_bound() {
    for executable in compile(&[&[-4]], |x| x[0].reduce_mean(&[0], false)) {
        assert_close(&run(&executable, &[counting(&[4])]).unwrap(), &Literal::scalar(2.5f32));
        assert_close(&run(&executable, &[counting(&[2])]).unwrap(), &Literal::scalar(1.5f32));
        assert_fails(run(&executable, &[counting(&[5])]), &["is 5", "bound is 4"]);
        assert_fails(run(&executable, &[Literal::scalar(1f32)]), &["f32[]"]);
    }
}

#[test]
fn dynamic_dimensions_are_independent_until_they_meet() {
    for executable in compile(&[&[-3], &[-3]], |x| x[0].concat_in_dim(&x[1..], 0)) {
        assert_close(&run(&executable, &[counting(&[1]), counting(&[2])]).unwrap(), &array(&[3], &[1f32, 1., 2.]));
    }
    for executable in compile(&[&[-3], &[-3]], |x| x[0].neg()? * &x[1]) {
        assert_close(&run(&executable, &[counting(&[2]), counting(&[2])]).unwrap(), &array(&[2], &[-1f32, -4.]));
        assert!(run(&executable, &[counting(&[2]), counting(&[3])]).is_err());
    }
    for executable in compile(&[&[-3], &[3]], |x| x[0].dot(&x[1])) {
        assert_close(&run(&executable, &[counting(&[3]), counting(&[3])]).unwrap(), &Literal::scalar(14f32));
        assert_fails(run(&executable, &[counting(&[2]), counting(&[3])]), &["f32[3]", "f32[2]"]);
    }
}

#[test]
fn only_minus_one_takes_a_scalar() {
    let scalar = [Literal::scalar(3f32)];
    for executable in compile(&[&[-1]], |x| x[0].neg()) {
        assert_close(&run(&executable, &scalar).unwrap(), &array(&[1], &[-3f32]));
        assert!(run(&executable, &[counting(&[1, 1])]).is_err());
    }
    for sizes in [&[1][..], &[-1, -1]] {
        assert_fails(run(&compile(&[sizes], |x| x[0].neg())[0], &scalar), &["the input is f32[]"]);
    }
}

#[test]
fn shapes_and_protos_show_the_bound() -> Result<()> {
    let x = XlaBuilder::new("bounded").parameter(0, F32, &[-4, 2], "x")?.collapse(&[0, 1])?;
    assert_eq!(x.dims()?, [8]);
    assert!(x.build()?.proto().to_string()?.contains("f32[8]"));
    Ok(())
}
