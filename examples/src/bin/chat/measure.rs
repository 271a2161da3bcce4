//! A model's speed and perplexity, measured as llama.cpp's tools measure them.

use std::path::Path;
use std::time::{Duration, Instant};

use vulkhlo::PjRtClient;
use vulkhlo_examples::Result;
use vulkhlo_examples::decoder::{Decoder, Mode, Model};
use vulkhlo_examples::generate::{rate, show};

use crate::source::Source;

/// The most tokens whose logits are read back at once.
const SCORED_AT_ONCE: usize = 128;

#[derive(clap::Args)]
#[command(next_help_heading = "Measuring")]
pub struct Bench {
    /// Time reading P random tokens at once, and N one by one, each from an empty cache, as `llama-bench -p P -n N` does
    #[arg(long, num_args = 2, value_names = ["P", "N"], conflicts_with = "prompt")]
    pub bench: Vec<usize>,

    /// How often to time each, after a warm-up. The mean is printed
    #[arg(long, default_value_t = 3, requires = "bench", value_parser = clap::value_parser!(u32).range(1..))]
    repetitions: u32,

    /// Also time the N tokens, in turns, with an executable that has no named size
    #[arg(long = "static", requires = "bench")]
    with_static: bool,
}

/// One thing to time.
struct Trial {
    name: &'static str,
    decoder: usize,
    tokens: usize,
    /// How many tokens to read at once.
    step: usize,
    time: Duration,
}

impl Bench {
    pub fn run(&self, client: &PjRtClient, source: &Source, profile: bool) -> Result<()> {
        let [prompt, generated] = self.bench[..] else { return Err("--bench takes two numbers, once".into()) };
        let context = prompt.max(generated).max(1);
        let weights = source.load(client, context)?;
        let mut decoders = vec![Decoder::new(client, &source.llama, &weights, context, Mode::Generating)?];
        let trial = |name, decoder, tokens, step| Trial { name, decoder, tokens, step, time: Duration::ZERO };
        let mut trials = vec![trial("Prompt", 0, prompt, prompt), trial("Generation", 0, generated, 1)];
        if self.with_static && generated > 0 {
            // Its cache is as large as what the other attends to in the end.
            let window = decoders[0].window(generated);
            decoders.push(Decoder::new(client, &source.llama, &weights, window, Mode::Static)?);
            trials.push(trial("Static generation", 1, generated, 1));
        }
        trials.retain(|trial| trial.tokens > 0);

        let mut random = fastrand::Rng::with_seed(0);
        let tokens = Vec::from_iter((0..context).map(|_| random.u32(..decoders[0].vocabulary() as u32)));
        for trial in &trials {
            let decoder = &mut decoders[trial.decoder];
            decoder.read(&tokens[..trial.step])?.wait()?;
            decoder.rewind_to(&[]);
            if profile {
                eprintln!("{}:\n{}", trial.name, decoder.profile(&tokens[..trial.step])?);
            }
        }
        let device = client.devices()[0].vulkan()?.ok_or("the device is not Vulkan's")?;
        for _ in 0..self.repetitions {
            for trial in &mut trials {
                let (decoder, start) = (&mut decoders[trial.decoder], Instant::now());
                tokens[..trial.tokens].chunks(trial.step).try_for_each(|tokens| decoder.read(tokens)?.wait())?;
                trial.time += start.elapsed();
                decoder.rewind_to(&[]);
            }
        }
        trials.iter().try_for_each(|trial| show(&rate(trial.name, trial.tokens, trial.time / self.repetitions)))?;
        let (peak, cache) = (device.counters().peak_bytes_in_use, source.llama.cache_shape().bytes(context));
        show(&format!("Memory: {peak} bytes at the peak, with a cache of {cache}\n"))
    }
}

/// Prints what `llama-perplexity` does. The text is cut into chunks of `context` tokens, and each is read from an empty
/// cache. The tokens after a chunk's middle one are scored.
pub fn perplexity(client: &PjRtClient, source: &Source, path: &Path, context: usize) -> Result<()> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let tokens = source.tokenizer.encode(&source.tokenizer.quote(text.strip_suffix('\n').unwrap_or(&text)))?;
    if context < 4 || tokens.len() < context {
        return Err(format!("--context must be between 4 and the {} tokens of {}", tokens.len(), path.display()).into());
    }
    let weights = source.load(client, context)?;
    let mut decoder = Decoder::new(client, &source.llama, &weights, context, Mode::Scoring)?;
    let (step, vocabulary) = (source.llama.max_batch().min(SCORED_AT_ONCE), decoder.vocabulary());
    let (mut total, mut count) = (0.0, 0);
    for chunk in tokens.chunks_exact(context) {
        let chunk = [&[source.tokenizer.start.unwrap_or(chunk[0])], &chunk[1..]].concat();
        decoder.rewind_to(&[]);
        decoder.read(&chunk[..context / 2])?;
        let mut next = chunk[context / 2 + 1..].iter();
        for tokens in chunk[context / 2..].chunks(step) {
            let logits: Vec<f32> = decoder.read(tokens)?.to_literal_sync()?.to_vec()?;
            for (logits, &next) in logits.chunks(vocabulary).zip(&mut next) {
                total += surprise(logits, next).ok_or("the logits are not finite, or lack a token of the text")?;
                count += 1;
            }
        }
    }
    show(&format!("Perplexity: {:.4} over {count} tokens\n", (total / f64::from(count)).exp()))
}

/// The negative logarithm of a token's probability.
fn surprise(logits: &[f32], token: u32) -> Option<f64> {
    let best = logits.iter().copied().fold(f32::MIN, f32::max);
    let sum: f64 = logits.iter().map(|logit| f64::from((logit - best).exp())).sum();
    Some(sum.ln() - f64::from(logits.get(token as usize)? - best)).filter(|surprise| surprise.is_finite())
}
