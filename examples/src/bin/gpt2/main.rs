//! Generates text with GPT-2 on a Vulkan device: `cargo xtask gpt2 "Once upon a time"`.

mod model;

use std::process::ExitCode;

use clap::Parser;
use vulkhlo::{ElementType, PjRtClient};
use vulkhlo_examples::decoder::{Decoder, Mode};
use vulkhlo_examples::download::{fetch_checkpoint, fetch_json, fetch_tokenizer};
use vulkhlo_examples::generate::{Generation, Generator, show};
use vulkhlo_examples::tokenizer::Tokenizer;
use vulkhlo_examples::weights::Weights;
use vulkhlo_examples::{Result, exit_code};

use model::Gpt2;

/// Generates text with GPT-2 on a Vulkan device
#[derive(Parser)]
struct Options {
    /// The text to continue
    #[arg(default_value = "The meaning of life is")]
    prompt: String,

    /// The most tokens to generate
    #[arg(long, default_value_t = 40)]
    tokens: usize,

    /// A model on the Hugging Face Hub, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, default_value = "openai-community/gpt2")]
    model: String,

    #[command(flatten)]
    generation: Generation,
}

fn main() -> ExitCode {
    exit_code(generate(&Options::parse()))
}

fn generate(options: &Options) -> Result<()> {
    let (client, model) = (PjRtClient::gpu(1.0, false)?, &options.model);
    let settings = fetch_json(model, "config.json")?;
    let setting = |name: &str| {
        let value = settings[name].as_u64().filter(|&value| value > 0);
        value.map(|value| value as usize).ok_or_else(|| format!("config.json has no {name}: is the model a GPT-2?"))
    };
    let gpt2 = Gpt2 { layers: setting("n_layer")?, heads: setting("n_head")?, width: setting("n_embd")? };
    let end_of_text = setting("eos_token_id")? as u32;

    let tokenizer = Tokenizer::new(fetch_tokenizer(model)?)?;
    let mut prompt = tokenizer.encode(&options.prompt)?;
    if prompt.is_empty() {
        prompt.push(end_of_text);
    }
    let (context, limit) = (prompt.len().saturating_add(options.tokens), setting("n_positions")?);
    if context > limit {
        return Err(format!("the prompt and --tokens come to {context} tokens, but the model takes {limit}").into());
    }

    let weights = Weights::load(&client, &fetch_checkpoint(model)?, ElementType::F32)?.0.into_iter();
    let weights = Weights(weights.map(|(name, it)| (name.trim_start_matches("transformer.").into(), it)).collect());
    eprintln!("Running {model} on {}", client.devices()[0].kind());
    let decoder = Decoder::new(&client, &gpt2, &weights, context, Mode::Generating)?;
    let mut generator = Generator::new(&options.generation, decoder, &tokenizer)?;
    show(if options.generation.ids { "" } else { &options.prompt })?;
    generator.generate(&prompt, options.tokens, &[end_of_text]).map(drop)
}
