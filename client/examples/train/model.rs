//! A classifier with one hidden layer, and its gradients. The size of a batch is symbolic, so one compile serves all.

use vulkhlo::{Dim, ElementType, Literal, PrimitiveType, Result, XlaBuilder, XlaComputation, XlaOp};

pub const PIXELS: usize = 28 * 28;
pub const CLASSES: usize = 10;
const HIDDEN: usize = 128;

const PARAMETERS: [(&str, &[i64]); 4] = [
    ("hidden.weight", &[PIXELS as i64, HIDDEN as i64]),
    ("hidden.bias", &[HIDDEN as i64]),
    ("output.weight", &[HIDDEN as i64, CLASSES as i64]),
    ("output.bias", &[CLASSES as i64]),
];

pub fn first_parameters() -> Result<Vec<(&'static str, Literal)>> {
    let mut random = fastrand::Rng::with_seed(0);
    let draw = |&(name, dims): &(&'static str, &[i64])| {
        let spread = if let [inputs, _] = dims { (3.0 / *inputs as f32).sqrt() } else { 0.0 };
        let values: Vec<_> = (0..dims.iter().product()).map(|_: i64| (2.0 * random.f32() - 1.0) * spread).collect();
        Ok((name, Literal::vec1(&values).reshape(dims)?))
    };
    PARAMETERS.iter().map(draw).collect()
}

/// The way from the images to the scores. It takes the parameters, then the images and their labels.
struct Forward {
    builder: XlaBuilder,
    batch: Dim,
    images: XlaOp,
    labels: XlaOp,
    output_weight: XlaOp,
    hidden: XlaOp,
    scores: XlaOp,
}

impl Forward {
    fn new(name: &str) -> Result<Self> {
        let (builder, batch) = (XlaBuilder::new(name), Dim::symbol("batch"));
        let parameter = |number: usize| {
            let (name, dims) = PARAMETERS[number];
            builder.parameter(number as i64, ElementType::F32, dims, name)
        };
        let [hidden_weight, hidden_bias, output_weight, output_bias] =
            [parameter(0)?, parameter(1)?, parameter(2)?, parameter(3)?];
        let pixels = builder.parameter_dyn(4, ElementType::U8, &[batch.clone(), PIXELS.into()], "images")?;
        let labels = builder.parameter_dyn(5, ElementType::S32, std::slice::from_ref(&batch), "labels")?;

        let layer = |input: &XlaOp, weight, bias: &XlaOp| {
            input.matmul(weight)? + bias.broadcast_dyn(std::slice::from_ref(&batch))?
        };
        let images = ((pixels.convert(PrimitiveType::F32)? / builder.c0(255f32)?)? - builder.c0(0.3f32)?)?;
        let hidden = layer(&images, &hidden_weight, &hidden_bias)?.tanh()?;
        let scores = layer(&hidden, &output_weight, &output_bias)?;
        Ok(Self { builder, batch, images, labels, output_weight, hidden, scores })
    }
}

/// Returns the mean cross-entropy of a batch, and its gradient in each parameter.
pub fn loss_and_gradients() -> Result<XlaComputation> {
    let Forward { builder, batch, images, labels, output_weight, hidden, scores } = Forward::new("loss_and_gradients")?;
    let (count, dims) = (builder.dim_value(&batch)?.convert(PrimitiveType::F32)?, scores.dims_dyn()?);
    let is_label = labels.broadcast_in_dim_dyn(&dims, &[0])?.eq(&builder.iota_dyn(ElementType::S32, &dims, 1)?)?;
    let targets = is_label.convert(PrimitiveType::F32)?;
    let probabilities = scores.softmax(1)?;
    let surprise = (&probabilities * &targets)?.reduce_sum(&[1], false)?.log()?.neg()?;
    let loss = (surprise.reduce_sum(&[0], false)? / &count)?;

    let score_error = ((probabilities - targets)? / &count)?;
    let output_gradients = [hidden.einsum2(&score_error, "bh,bc->hc")?, score_error.reduce_sum(&[0], false)?];
    let slope = (builder.c0(1f32)? - &hidden * &hidden)?;
    let hidden_error = (score_error.einsum2(&output_weight, "bc,hc->bh")? * slope)?;
    let hidden_gradients = [images.einsum2(&hidden_error, "bp,bh->ph")?, hidden_error.reduce_sum(&[0], false)?];
    builder.tuple(&[&[loss][..], &hidden_gradients, &output_gradients].concat())?.build()
}

/// Returns how many images of a batch it classifies rightly.
pub fn right_answers() -> Result<XlaComputation> {
    let Forward { labels, scores, .. } = Forward::new("right_answers")?;
    scores.argmax(ElementType::S32, 1)?.eq(&labels)?.convert(PrimitiveType::S32)?.reduce_sum(&[0], false)?.build()
}
