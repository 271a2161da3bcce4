//! Trains a small network on a Vulkan device, and checks the result against the interpreter: `cargo xtask demo`.
//!
//! The whole training, with its loop, is one program. The network learns to tell two interlocked spirals apart.

use std::time::Instant;

use vulkhlo::{ElementType, Error, Literal, PjRtClient, PrimitiveType, Result, SymbolValues};
use vulkhlo::{XlaBuilder, XlaComputation, XlaOp};

const POINTS: usize = 128;
/// A point's two coordinates, and a 1 that gives each hidden unit a bias.
const FEATURES: usize = 3;
const HIDDEN: usize = 24;
const STEPS: i32 = 200;
const LEARNING_RATE: f32 = 1.0;
/// How far the two devices' results may differ. They round sums in different orders.
const TOLERANCE: f32 = 1e-3;

/// What the training loop carries from step to step.
struct State {
    step: XlaOp,
    points: XlaOp,
    labels: XlaOp,
    first_layer: XlaOp,
    second_layer: XlaOp,
}

impl State {
    fn unpack(tuple: &XlaOp) -> Result<Self> {
        let [step, points, labels, first, second] = [0, 1, 2, 3, 4].map(|index| tuple.get_tuple_element(index));
        Ok(Self { step: step?, points: points?, labels: labels?, first_layer: first?, second_layer: second? })
    }

    fn pack(&self) -> Result<XlaOp> {
        self.step.builder().tuple(&[&self.step, &self.points, &self.labels, &self.first_layer, &self.second_layer])
    }

    /// The hidden units, and each point's probability of the label 1.
    fn predict(&self) -> Result<(XlaOp, XlaOp)> {
        let hidden = self.points.matmul(&self.first_layer)?.tanh()?;
        let probability = hidden.matmul(&self.second_layer)?.logistic()?;
        Ok((hidden, probability))
    }

    /// The share of the points that are labelled rightly.
    fn accuracy(&self) -> Result<XlaOp> {
        let is_right = self.predict()?.1.round()?.eq(&self.labels)?;
        is_right.convert(PrimitiveType::F32)?.reduce_mean(&[0], false)
    }

    /// One step of gradient descent on the cross-entropy.
    fn descend(self) -> Result<Self> {
        let builder = self.step.builder();
        let (hidden, probability) = self.predict()?;
        let error = ((probability - &self.labels)? * builder.c0(LEARNING_RATE / POINTS as f32))?;
        let slope = (builder.c0(1f32)? - &hidden * &hidden)?;
        let hidden_error = (error.einsum2(&self.second_layer, "p,h->ph")? * slope)?;
        Ok(Self {
            step: (&self.step + builder.c0(1i32))?,
            first_layer: (&self.first_layer - self.points.einsum2(&hidden_error, "pf,ph->fh"))?,
            second_layer: (&self.second_layer - error.matmul(&hidden))?,
            ..self
        })
    }
}

/// Takes the points, their labels and the two layers. Gives the accuracy before and after, and the trained layers.
fn training() -> Result<XlaComputation> {
    let builder = XlaBuilder::new("training");
    let input = |number, dims: &[usize], name| {
        builder.parameter(number, ElementType::F32, &dims.iter().map(|&size| size as i64).collect::<Vec<_>>(), name)
    };
    let start = State {
        step: builder.c0(0i32)?,
        points: input(0, &[POINTS, FEATURES], "points")?,
        labels: input(1, &[POINTS], "labels")?,
        first_layer: input(2, &[FEATURES, HIDDEN], "first_layer")?,
        second_layer: input(3, &[HIDDEN], "second_layer")?,
    };

    let shape = start.pack()?.shape()?;
    let state_in = |name| State::unpack(&XlaBuilder::new(name).parameter_s(0, &shape, "state")?);
    let step = state_in("goes_on")?.step;
    let goes_on = step.lt(&step.builder().c0(STEPS)?)?.build()?;
    let descend = state_in("descend")?.descend()?.pack()?.build()?;
    let end = State::unpack(&XlaOp::while_(goes_on, descend, start.pack()?)?)?;
    builder.tuple(&[start.accuracy()?, end.accuracy()?, end.first_layer, end.second_layer])?.build()
}

/// Two spirals, and weights that are spread without a pattern.
fn inputs() -> Result<[Literal; 4]> {
    let point = |i: usize| {
        let along = (i + 16) as f32 / POINTS as f32;
        let angle = 4.0 * along + std::f32::consts::PI * (i % 2) as f32;
        [2.0 * along * angle.cos(), 2.0 * along * angle.sin(), 1.0]
    };
    let labels: Vec<_> = (0..POINTS).map(|i| (i % 2) as f32).collect();
    let weights = |count: usize, scale: f32| (0..count).map(|i| scale * ((i * i + 1) as f32).sin()).collect::<Vec<_>>();
    Ok([
        Literal::vec1(&(0..POINTS).flat_map(point).collect::<Vec<_>>()).reshape(&[POINTS as i64, FEATURES as i64])?,
        Literal::vec1(&labels),
        Literal::vec1(&weights(FEATURES * HIDDEN, 2.0)).reshape(&[FEATURES as i64, HIDDEN as i64])?,
        Literal::vec1(&weights(HIDDEN, 0.1)),
    ])
}

fn numbers(outputs: &[vulkhlo::PjRtBuffer]) -> Result<Vec<f32>> {
    Ok(outputs.iter().map(|output| output.to_literal_sync()?.to_vec()).collect::<Result<Vec<Vec<f32>>>>()?.concat())
}

fn main() -> Result<()> {
    let (training, inputs) = (training()?, inputs()?);
    let client = PjRtClient::gpu(1.0, false)?;
    println!("program       {STEPS} steps of gradient descent on {POINTS} points, with {HIDDEN} hidden units");
    println!("device        {}", client.devices()[0].debug_string());

    let start = Instant::now();
    let executable = client.compile(&training)?;
    let results = numbers(&executable.execute(&inputs)?[0])?;
    let first_result = start.elapsed();
    executable.execute(&inputs)?;
    let next_run = start.elapsed() - first_result;

    if let Some(compiled) = executable.vulkan()? {
        println!("kernels       {}", compiled.kernel_count());
        println!("arena         {} bytes", compiled.arena_bytes(&SymbolValues::default())?);
    }
    println!("time          {first_result:.1?} to compile and run, {next_run:.1?} to run again");
    println!("accuracy      {:.0}% before, {:.0}% after", 100.0 * results[0], 100.0 * results[1]);

    let expected = numbers(&PjRtClient::cpu()?.compile(&training)?.execute(&inputs)?[0])?;
    let differences = results.iter().zip(&expected).map(|(found, expected)| (found - expected).abs());
    let difference = differences.max_by(f32::total_cmp).unwrap_or_default();
    if difference.is_nan() || difference > TOLERANCE {
        return Err(Error::internal(format!("the device and the interpreter differ by {difference}")));
    }
    println!("interpreter   agrees, to within {difference:.1e}");
    Ok(())
}
