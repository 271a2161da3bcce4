//! The update of the parameters, as a program for the device.

use vulkhlo_core::ir::{Element, Tensor};
use vulkhlo_core::{ElementType, Error, Literal, PrimitiveType, Result, XlaBuilder, XlaComputation, XlaOp};

use super::buckets::Bucket;

/// A rule that turns gradients into a step. What it remembers is kept in `f32`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Optimizer {
    rule: Rule,
    weight_decay: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    Plain,
    Momentum(f32),
    Adam { betas: [f32; 2], epsilon: f32 },
}

impl Optimizer {
    /// Gradient descent along `velocity = momentum * velocity + gradient`.
    pub fn sgd(momentum: f32) -> Self {
        Self { rule: if momentum == 0.0 { Rule::Plain } else { Rule::Momentum(momentum) }, weight_decay: 0.0 }
    }

    /// Adam, with bias correction. The usual values are 0.9, 0.999 and 1e-8.
    pub fn adam(beta1: f32, beta2: f32, epsilon: f32) -> Self {
        Self { rule: Rule::Adam { betas: [beta1, beta2], epsilon }, weight_decay: 0.0 }
    }

    /// Also shrinks each parameter by `learning_rate * weight_decay` of itself in each step, as AdamW does.
    pub fn with_weight_decay(self, weight_decay: f32) -> Self {
        Self { weight_decay, ..self }
    }

    /// The names of what it remembers of each parameter.
    pub(super) fn memories(self) -> &'static [&'static str] {
        match self.rule {
            Rule::Plain => &[],
            Rule::Momentum(_) => &["velocity"],
            Rule::Adam { .. } => &["mean", "mean_square"],
        }
    }

    pub(super) fn first_memory(self, parameters: &[Tensor]) -> Result<Vec<Tensor>> {
        let all = self.memories().iter().flat_map(|_| parameters);
        all.map(|parameter| Tensor::zeros(Element::F32, parameter.dims().to_vec())).collect()
    }

    /// The last input of [`update`](Self::update), for the step with this number, from 1.
    pub(super) fn scalars(self, step: u64, learning_rate: f32, divisor: f64) -> Result<Tensor> {
        let betas = if let Rule::Adam { betas, .. } = self.rule { betas } else { [0.0; 2] };
        let [first, second] = betas.map(|beta| (1.0 - f64::from(beta).powf(step as f64)) as f32);
        Tensor::from_slice(Element::F32, vec![4], &[divisor as f32, learning_rate, first, second])
    }

    /// Takes the state, the buckets and the scalars, and returns the new state in the old one's memory.
    pub(super) fn update(self, parameters: &[Tensor], buckets: &[Bucket]) -> Result<XlaComputation> {
        self.check()?;
        let builder = XlaBuilder::new("update");
        let mut state = Vec::new();
        for (number, tensor) in (0..).zip(parameters.iter().chain(&self.first_memory(parameters)?)) {
            state.push(builder.parameter_s(number, &Literal::from(tensor.clone()).shape()?, "state")?);
            builder.setup_alias(number, number);
        }
        let scalars = builder.parameter((state.len() + buckets.len()) as i64, ElementType::F32, &[4], "scalars")?;
        let [divisor, learning_rate, first, second] = [0, 1, 2, 3].map(|index| scalars.at(index, 0));
        let (divisor, learning_rate, corrections) = (divisor?, learning_rate?, [first?, second?]);

        for (number, bucket) in (state.len() as i64..).zip(buckets) {
            let length = |index: &usize| parameters[*index].count() as i64;
            let sums = builder.parameter(number, ElementType::F32, &[bucket.iter().map(length).sum()], "bucket")?;
            let mut start = 0;
            for index in bucket {
                let old = state[*index].clone();
                let sum = sums.slice_in_dim1(start, start + length(index), 0)?.reshape(old.array_shape()?.dims())?;
                start += length(index);
                let memory = state.iter_mut().skip(*index).step_by(parameters.len()).skip(1).collect();
                let mut direction = self.direction((sum / &divisor)?, memory, &corrections)?;
                let wide = old.convert(PrimitiveType::F32)?;
                if self.weight_decay != 0.0 {
                    direction = (direction + &wide * builder.c0(self.weight_decay)?)?;
                }
                state[*index] = (wide - direction * &learning_rate)?.convert(old.ty()?)?;
            }
        }
        builder.tuple(&state)?.build()
    }

    /// Where to step, against which a parameter moves. It updates `memory`.
    fn direction(self, gradient: XlaOp, mut memory: Vec<&mut XlaOp>, corrections: &[XlaOp; 2]) -> Result<XlaOp> {
        let number = |value: f32| gradient.builder().c0(value);
        match self.rule {
            Rule::Plain => Ok(gradient),
            Rule::Momentum(momentum) => {
                *memory[0] = ((&*memory[0] * number(momentum)?)? + &gradient)?;
                Ok(memory[0].clone())
            }
            Rule::Adam { betas, epsilon } => {
                let samples = [gradient.clone(), (&gradient * &gradient)?];
                for ((average, sample), beta) in memory.iter_mut().zip(samples).zip(betas) {
                    **average = ((&**average * number(beta)?)? + sample * number(1.0 - beta)?)?;
                }
                let spread = (&*memory[1] / &corrections[1])?.sqrt()?;
                (&*memory[0] / &corrections[0])? / (spread + number(epsilon)?)
            }
        }
    }

    fn check(self) -> Result<()> {
        let is_fraction = |value: &f32| (0.0..1.0).contains(value);
        let is_valid = match self.rule {
            Rule::Plain => true,
            Rule::Momentum(momentum) => is_fraction(&momentum),
            Rule::Adam { betas, epsilon } => betas.iter().all(is_fraction) && epsilon > 0.0,
        };
        if is_valid && self.weight_decay >= 0.0 {
            return Ok(());
        }
        Err(Error::invalid(format!("{self:?} is not valid")).help(
            "momentum and the betas are at least 0 and below 1, epsilon is above 0, and weight decay is not negative",
        ))
    }
}
