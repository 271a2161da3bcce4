//! Generates text with GPT-2 on a Vulkan device: `cargo xtask gpt2 "Once upon a time"`.

mod download;
mod model;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use tokenizers::Tokenizer;
use vulkhlo::{Dim, FromRawBytes, PjRtBuffer, PjRtClient};

use download::fetch;
use model::{Config, Step, Weights};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Generates text with GPT-2 on a Vulkan device
#[derive(Parser)]
struct Options {
    /// The text to continue
    #[arg(default_value = "The meaning of life is")]
    prompt: String,

    /// The most tokens to generate
    #[arg(long, default_value_t = 40)]
    tokens: usize,

    /// How freely to sample; 0 always takes the likeliest token
    #[arg(long, default_value_t = 0.0)]
    temperature: f32,

    /// The seed of the sampling
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// A model on the Hugging Face Hub, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, default_value = "openai-community/gpt2")]
    model: String,

    /// Print the generated tokens' numbers, and not the text
    #[arg(long)]
    ids: bool,
}

fn main() -> ExitCode {
    match generate(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn generate(options: &Options) -> Result<()> {
    let client = PjRtClient::gpu(1.0, false)?;
    let settings: serde_json::Value = serde_json::from_slice(&std::fs::read(fetch(&options.model, "config.json")?)?)?;
    let setting = |name: &str| {
        let value = settings[name].as_u64().filter(|&value| value > 0);
        value.map(|value| value as usize).ok_or_else(|| format!("config.json has no {name}: is the model a GPT-2?"))
    };
    let end_of_text = setting("eos_token_id")? as u32;

    let tokenizer = Tokenizer::from_file(fetch(&options.model, "tokenizer.json")?)?;
    let mut prompt = tokenizer.encode(&*options.prompt, false)?.get_ids().to_vec();
    if prompt.is_empty() {
        prompt.push(end_of_text);
    }
    let (context, limit) = (prompt.len().saturating_add(options.tokens), setting("n_positions")?);
    if context > limit {
        return Err(format!("the prompt and --tokens come to {context} tokens, but the model takes {limit}").into());
    }
    let config = Config { layers: setting("n_layer")?, heads: setting("n_head")?, width: setting("n_embd")?, context };

    let weights = load_weights(&client, &fetch(&options.model, "model.safetensors")?)?;
    let zeros = vec![0f32; config.cache_dims().iter().product()];
    let empty = |_| client.buffer_from_host_buffer(&zeros, &config.cache_dims(), None);
    let mut cache = (0..2 * config.layers).map(empty).collect::<vulkhlo::Result<Vec<_>>>()?;
    // One program reads a prompt of any length. Another, whose products are with vectors, reads each new token.
    let read_prompt = Step::compile(&client, config, &weights, Dim::symbol("length"))?;
    let read_token = Step::compile(&client, config, &weights, Dim::ONE)?;
    eprintln!("Running {} on {}", options.model, client.devices()[0].kind());

    let (mut text, mut random) = (tokenizer.decode_stream(true), fastrand::Rng::with_seed(options.seed));
    let (mut generated, mut times) = (Vec::new(), Vec::new());
    show(if options.ids { "" } else { &options.prompt })?;
    while generated.len() < options.tokens && generated.last() != Some(&end_of_text) {
        let start = Instant::now();
        let logits = match generated.last() {
            None => read_prompt.run(&prompt, 0, &mut cache)?,
            Some(&last) => read_token.run(&[last], prompt.len() + generated.len() - 1, &mut cache)?,
        };
        times.push(start.elapsed());
        let token = sample(&logits, options.temperature, &mut random);
        show(&if options.ids { format!("{token} ") } else { text.step(token)?.unwrap_or_default() })?;
        generated.push(token);
    }
    show("\n")?;

    if let [first, later @ ..] = &mut times[..]
        && !later.is_empty()
    {
        later.sort();
        eprintln!("The first token took {first:.1?}, and the others {:.1?} each (median).", later[later.len() / 2]);
    }
    Ok(())
}

fn load_weights(client: &PjRtClient, path: &Path) -> Result<Weights> {
    let weights = PjRtBuffer::read_safetensors(path, client)?.into_iter();
    Ok(weights.map(|(name, weight)| (name.trim_start_matches("transformer.").to_owned(), weight)).collect())
}

/// Draws a token. Adding Gumbel noise and taking the greatest is the same as drawing from the softmax.
fn sample(logits: &[f32], temperature: f32, random: &mut fastrand::Rng) -> u32 {
    let mut noise = || if temperature > 0.0 { -temperature * (-random.f32().ln()).ln() } else { 0.0 };
    let scores = (0..).zip(logits).map(|(token, logit)| (token, logit + noise()));
    scores.reduce(|best, next| if next.1 > best.1 { next } else { best }).map_or(0, |(token, _)| token)
}

fn show(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout();
    stdout.write_all(text.as_bytes())?;
    Ok(stdout.flush()?)
}
