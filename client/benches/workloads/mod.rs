//! The programs that the benchmarks time.

use vulkhlo::ElementType::{self, Bf16, F16, F32, S8};
use vulkhlo::{Literal, PrimitiveType, Result, XlaBuilder, XlaComputation, XlaOp};

/// The width of the transformer, and of each of its heads.
const WIDTH: i64 = 256;
const HEAD: i64 = 64;

/// A program with its inputs.
pub struct Workload {
    pub name: String,
    /// Its arithmetic, or `None` if memory is what limits it.
    pub flops: Option<i64>,
    inputs: Vec<(ElementType, Vec<i64>)>,
    body: fn(&[XlaOp]) -> Result<XlaOp>,
}

impl Workload {
    fn new(name: &str, inputs: &[&[i64]], body: fn(&[XlaOp]) -> Result<XlaOp>) -> Self {
        Self { name: name.into(), flops: None, inputs: inputs.iter().map(|dims| (F32, dims.to_vec())).collect(), body }
    }

    fn multiply_adds(self, factors: &[i64]) -> Self {
        Self { flops: Some(2 * factors.iter().product::<i64>()), ..self }
    }

    /// With another type for the inputs from `first` on.
    fn stored_as(mut self, first: usize, ty: ElementType) -> Self {
        self.inputs[first..].iter_mut().for_each(|input| input.0 = ty);
        Self { name: format!("{} {}", self.name, format!("{ty:?}").to_lowercase()), ..self }
    }

    pub fn computation(&self) -> Result<XlaComputation> {
        let builder = XlaBuilder::new(&self.name);
        let parameter = |(number, (ty, dims)): (i64, &(ElementType, Vec<i64>))| {
            builder.parameter(number, *ty, dims, "x")?.convert(PrimitiveType::F32)
        };
        (self.body)(&(0..).zip(&self.inputs).map(parameter).collect::<Result<Vec<_>>>()?)?.build()
    }

    /// The same random values each time.
    pub fn arguments(&self) -> Result<Vec<Literal>> {
        let mut random = fastrand::Rng::with_seed(0);
        let literal = |(ty, dims): &(ElementType, Vec<i64>)| {
            let scale = if *ty == S8 { 200.0 } else { 0.25 };
            let values: Vec<_> = (0..dims.iter().product()).map(|_: i64| (random.f32() - 0.5) * scale).collect();
            Literal::vec1(&values).reshape(dims)?.convert(ty.primitive_type())
        };
        self.inputs.iter().map(literal).collect()
    }
}

pub fn all() -> Vec<Workload> {
    let matvec = || Workload::new("matvec 4096", &[&[1, 4096], &[4096, 4096]], |x| x[0].matmul(&x[1]));
    vec![
        product(1024, 1024, 1024),
        product(1023, 1025, 1021),
        product(1024, 1024, 1024).stored_as(0, F16),
        Workload::new("matmul 1024 transposed", &[&[1024; 2], &[1024; 2]], |x| x[0].einsum2(&x[1], "km,nk->mn"))
            .multiply_adds(&[1024; 3]),
        Workload::new("conv 3x3", &[&[4, 56, 56, 64], &[3, 3, 64, 64]], |x| convolve(&x[0], &x[1], 1))
            .multiply_adds(&[4, 56, 56, 64, 9, 64]),
        Workload::new("attention 1024", &[&[4, 1024, HEAD][..]; 3], |x| attend(&x[0], &x[1], &x[2]))
            .multiply_adds(&[2, 4, 1024, 1024, HEAD]),
        transformer(4),
        matvec(),
        matvec().stored_as(1, Bf16),
        matvec().stored_as(1, S8),
        Workload::new("depthwise 3x3", &[&[4, 56, 56, 128], &[3, 3, 1, 128]], |x| convolve(&x[0], &x[1], 128)),
        Workload::new("softmax", &[&[2048, 1024]], |x| x[0].softmax(-1)),
        Workload::new("norm and gelu", &[&[2048, 1024], &[1, 1024], &[1, 1024]], |x| {
            x[0].layer_norm(-1, &x[1], &x[2])?.gelu_erf()
        }),
        Workload::new("transpose", &[&[2048, 2048]], |x| x[0].transpose(&[1, 0])),
        Workload::new("sort", &[&[64, 4096]], |x| x[0].sort_asc(-1, true)),
        Workload::new("add 4", &[&[4], &[4]], |x| &x[0] + &x[1]),
    ]
}

fn product(rows: i64, depth: i64, columns: i64) -> Workload {
    let name = format!("matmul {rows}x{depth}x{columns}");
    Workload::new(&name, &[&[rows, depth], &[depth, columns]], |x| x[0].matmul(&x[1]))
        .multiply_adds(&[rows, depth, columns])
}

/// Blocks of attention and a two-layer network, on 128 tokens.
pub fn transformer(layers: usize) -> Workload {
    const TOKENS: i64 = 128;
    let inputs = [vec![&[TOKENS, WIDTH][..]], vec![&[WIDTH, WIDTH]; 6 * layers]].concat();
    let body = |x: &[XlaOp]| x[1..].chunks(6).try_fold(x[0].clone(), |tokens, weights| block(&tokens, weights));
    Workload::new(&format!("transformer {layers} layers"), &inputs, body).multiply_adds(&[
        layers as i64,
        TOKENS,
        WIDTH,
        6 * WIDTH + 2 * TOKENS,
    ])
}

fn block(x: &XlaOp, weights: &[XlaOp]) -> Result<XlaOp> {
    let norm = |x: &XlaOp| x.layer_norm(-1, &x.builder().c0(1f32)?, &x.builder().c0(0f32)?);
    let (tokens, normal) = (x.dims()?[0] as i64, norm(x)?);
    let heads = |weight| normal.matmul(weight)?.reshape(&[tokens, WIDTH / HEAD, HEAD])?.transpose(&[1, 0, 2]);
    let attended = attend(&heads(&weights[0])?, &heads(&weights[1])?, &heads(&weights[2])?)?;
    let x = (x + attended.transpose(&[1, 0, 2])?.reshape(&[tokens, WIDTH])?.matmul(&weights[3])?)?;
    &x + norm(&x)?.matmul(&weights[4])?.gelu_erf()?.matmul(&weights[5])?
}

fn attend(queries: &XlaOp, keys: &XlaOp, values: &XlaOp) -> Result<XlaOp> {
    let scale = queries.builder().c0((HEAD as f32).sqrt().recip())?;
    (queries.einsum2(keys, "hqf,hkf->hqk")? * scale)?.softmax(-1)?.matmul(values)
}

/// Images are `[batch, row, column, feature]`, and the kernel `[row, column, input, output]`.
fn convolve(x: &XlaOp, kernel: &XlaOp, groups: i64) -> Result<XlaOp> {
    let (ones, padding) = ([1; 2], [(1, 1); 2]);
    x.conv_general_dilated(
        kernel,
        &ones,
        &padding,
        &ones,
        &ones,
        0,
        3,
        &[1, 2],
        0,
        3,
        &[1, 2],
        2,
        3,
        &[0, 1],
        groups,
        1,
        false,
    )
}
