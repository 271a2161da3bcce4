//! The time to compile a few typical programs for the Vulkan device, and to run them.

#![allow(missing_docs)]

use criterion::{Criterion, criterion_group, criterion_main};
use vulkhlo::{DeviceOptions, ElementType, PjRtClient, Result, XlaBuilder, XlaOp};

struct Program {
    name: &'static str,
    /// The sizes of its `f32` parameters.
    inputs: &'static [&'static [i64]],
    body: fn(&[XlaOp]) -> Result<XlaOp>,
}

const PROGRAMS: &[Program] = &[
    Program { name: "tiny", inputs: &[&[4], &[4]], body: |x| &x[0] + &x[1] },
    Program { name: "matmul", inputs: &[&[512, 512], &[512, 512]], body: |x| x[0].matmul(&x[1]) },
    Program { name: "matvec", inputs: &[&[2048, 2048], &[2048]], body: |x| x[0].matmul(&x[1]) },
    Program { name: "conv", inputs: &[&[8, 32, 512], &[32, 32, 5]], body: |x| x[0].conv1d(&x[1], 1, 2, 1, 1) },
    Program { name: "sort", inputs: &[&[16, 4096]], body: |x| x[0].sort_asc(-1, true) },
    Program {
        name: "norm-gelu",
        inputs: &[&[512, 1024], &[1, 1024], &[1, 1024]],
        body: |x| x[0].layer_norm(-1, &x[1], &x[2])?.gelu_erf(),
    },
    Program {
        name: "attention",
        inputs: &[&[8, 128, 64], &[8, 128, 64], &[8, 128, 64]],
        body: |x| x[0].einsum2(&x[1], "hqf,hkf->hqk")?.softmax(-1)?.matmul(&x[2]),
    },
];

fn measure(criterion: &mut Criterion, client: &PjRtClient, program: &Program) -> Result<()> {
    let (builder, mut random) = (XlaBuilder::new(program.name), fastrand::Rng::with_seed(0));
    let (mut parameters, mut buffers) = (Vec::new(), Vec::new());
    for (number, dims) in (0..).zip(program.inputs) {
        let parameter = builder.parameter(number, ElementType::F32, dims, "x")?;
        let values: Vec<_> = (0..parameter.array_shape()?.element_count()).map(|_| random.f32() - 0.5).collect();
        buffers.push(client.buffer_from_host_buffer(&values, &parameter.dims()?, None)?);
        parameters.push(parameter);
    }
    let computation = (program.body)(&parameters)?.build()?;
    let executable = client.compile(&computation)?;
    executable.execute_b(&buffers)?;

    // The device already has the pipelines, so this is our compiler's time without the driver's.
    let mut group = criterion.benchmark_group(program.name);
    group.bench_function("compile", |bencher| bencher.iter(|| client.compile(&computation).unwrap()));
    group.bench_function("execute", |bencher| bencher.iter(|| executable.execute_b(&buffers).unwrap()));
    group.finish();
    Ok(())
}

fn programs(criterion: &mut Criterion) {
    let client = PjRtClient::vulkan(&DeviceOptions::default()).unwrap();
    PROGRAMS.iter().for_each(|program| measure(criterion, &client, program).unwrap());
}

criterion_group! { name = benches; config = Criterion::default().sample_size(20); targets = programs }
criterion_main!(benches);
