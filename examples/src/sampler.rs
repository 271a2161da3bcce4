//! Chooses a token on the device, so that only its number comes back.

use vulkhlo::{ElementType, PjRtBuffer, PjRtClient, PjRtLoadedExecutable, RandomAlgorithm, XlaBuilder, XlaOp};

use crate::Result;

/// How to choose tokens. The temperature applies first, then top-k, then top-p.
#[derive(Clone, Copy, clap::Args)]
pub struct Sampling {
    /// How freely to sample; 0 always takes the likeliest token
    #[arg(long, default_value_t = 0.0)]
    temperature: f32,

    /// Sample among this many of the likeliest tokens; 0 takes all
    #[arg(long, default_value_t = 0)]
    top_k: usize,

    /// Sample among the fewest likeliest tokens that together have this probability
    #[arg(long, default_value_t = 1.0)]
    top_p: f32,

    /// The seed of the sampling
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

impl Sampling {
    /// Refuses settings that mean nothing.
    pub fn check(&self) -> Result<()> {
        if !(0.0..f32::INFINITY).contains(&self.temperature) || !(0.0..=1.0).contains(&self.top_p) {
            return Err("--temperature must be 0 or more, and --top-p between 0 and 1".into());
        }
        if self.temperature == 0.0 && (self.top_k > 0 || self.top_p < 1.0) {
            return Err("--top-k and --top-p need a --temperature above 0, such as 0.7".into());
        }
        Ok(())
    }

    /// The token, from a random generator's `state`.
    fn choose(&self, logits: &XlaOp, state: &XlaOp) -> vulkhlo::Result<XlaOp> {
        if self.temperature == 0.0 {
            return logits.argmax(ElementType::S32, 0);
        }
        let all = logits.dim1()?;
        let kept = if self.top_k == 0 { all } else { self.top_k.min(all) };
        let scores = ((logits - logits.reduce_max(&[0], false))? / self.temperature.max(f32::MIN_POSITIVE))?;
        if kept == all && self.top_p == 1.0 {
            return draw(&scores, state);
        }
        let best = scores.top_k(kept as i64, true)?;
        let (mut scores, tokens) = (best.get_tuple_element(0)?, best.get_tuple_element(1)?);
        if self.top_p < 1.0 {
            let shares = scores.softmax(0)?;
            let likelier = (shares.cumsum(0)? - &shares)?;
            let is_kept = likelier.le(&likelier.scalar_like(self.top_p.into())?)?;
            scores = is_kept.select(&scores, &scores.builder().min_value(ElementType::F32)?)?;
        }
        tokens.take(&draw(&scores, state)?, 0)
    }
}

/// Draws an index. Adding Gumbel noise and taking the greatest is the same as drawing from the softmax.
fn draw(scores: &XlaOp, state: &XlaOp) -> vulkhlo::Result<XlaOp> {
    let dims = [scores.dim1()? as i64];
    let (_, uniform) = state.sample_uniform(RandomAlgorithm::ThreeFry, ElementType::F32, &dims, 0.0, 1.0)?;
    let above_zero = uniform.max(&uniform.scalar_like(1e-8)?)?;
    (scores - above_zero.log()?.neg()?.log())?.argmax(ElementType::S32, 0)
}

/// A compiled way to choose.
pub struct Sampler {
    executable: PjRtLoadedExecutable,
    random: fastrand::Rng,
}

impl Sampler {
    pub fn new(client: &PjRtClient, sampling: &Sampling, vocabulary: usize) -> Result<Self> {
        sampling.check()?;
        let builder = XlaBuilder::new("sampler");
        let logits = builder.parameter(0, ElementType::F32, &[vocabulary as i64], "logits")?;
        let token = sampling.choose(&logits, &builder.parameter(1, ElementType::U32, &[4], "state")?)?;
        let checked = logits.is_finite()?.select(&token, &builder.c0(-1i32)?)?.reduce_min(&[0], false)?;
        Ok(Self { executable: checked.build()?.compile(client)?, random: fastrand::Rng::with_seed(sampling.seed) })
    }

    /// Chooses a token by its logits.
    pub fn sample(&mut self, logits: &PjRtBuffer) -> Result<u32> {
        let state = [(); 4].map(|()| self.random.u32(..));
        let state = self.executable.client().buffer_from_host_buffer(&state, &[4], None)?;
        let token: i32 = self.executable.execute_b(&[logits, &state])?[0][0].to_literal_sync()?.get_first_element()?;
        token.try_into().map_err(|_| "the logits are not finite: a model that overflows f16 needs bf16 or f32".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_drawn_with_their_probabilities() -> Result<()> {
        const DRAWS: usize = 4000;
        let client = PjRtClient::gpu(1.0, false)?;
        let logits = client.buffer_from_host_buffer(&[0.1f32, 0.4, 0.2, 0.3].map(f32::ln), &[4], None)?;
        for (temperature, top_k, top_p, odds) in [
            (0.0, 0, 1.0, [0., 1., 0., 0.]),
            (1.0, 0, 1.0, [1., 4., 2., 3.]),
            (0.5, 9, 1.0, [1., 16., 4., 9.]),
            (1.0, 3, 1.0, [0., 4., 2., 3.]),
            (1.0, 0, 0.75, [0., 4., 2., 3.]),
            (1.0, 3, 0.75, [0., 4., 0., 3.]),
            (1.0, 0, 0.0, [0., 1., 0., 0.]),
        ] {
            let mut sampler = Sampler::new(&client, &Sampling { temperature, top_k, top_p, seed: 1 }, 4)?;
            let mut counts = [0; 4];
            for _ in 0..DRAWS {
                counts[sampler.sample(&logits)? as usize] += 1;
            }
            for (count, share) in counts.map(f64::from).into_iter().zip(odds.map(|it| it / odds.iter().sum::<f64>())) {
                let deviation = (DRAWS as f64 * share * (1.0 - share)).sqrt();
                assert!((count - DRAWS as f64 * share).abs() <= 4.0 * deviation, "{counts:?} against {odds:?}");
            }
            assert!(sampler.sample(&client.buffer_from_host_buffer(&[0., 1., f32::NAN, 0.], &[4], None)?).is_err());
        }
        Ok(())
    }
}
