//! Fine-tunes a Llama on a text file with LoRA: `cargo xtask lora notes.txt`.
//!
//! The model stays frozen. Beside the projection of each layer's queries and values, two thin matrices learn a change.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use vulkhlo::nn::{self, Init, Mode, Optimizer, Schedule, Scope, Trainer, TrainerOptions, Variables};
use vulkhlo::{ElementType, Literal, PjRtClient, XlaOp};
use vulkhlo_examples::decoder::project;
use vulkhlo_examples::download::{fetch_checkpoint, fetch_json, fetch_tokenizer};
use vulkhlo_examples::generate::show;
use vulkhlo_examples::llama::{Config, Llama, Parts};
use vulkhlo_examples::weights::Weight;
use vulkhlo_examples::{Result, exit_code};

/// What the adapters' names start with, as in the PEFT library.
const PREFIX: &str = "base_model.model";

/// Fine-tunes a Llama on a text file with LoRA
#[derive(Parser)]
struct Options {
    /// The text, in UTF-8
    text: PathBuf,

    /// The safetensors file for the adapters
    #[arg(long, default_value = "adapter_model.safetensors")]
    output: PathBuf,

    /// How often to go through the text
    #[arg(long, default_value_t = 3)]
    epochs: u32,

    /// The tokens in one step
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u16).range(1..))]
    length: u16,

    /// The width of the adapters
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    rank: u16,

    /// The greatest size of a step
    #[arg(long, default_value_t = 1e-3)]
    learning_rate: f32,

    /// A Llama on the Hugging Face Hub, or a folder with its files
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
}

struct Adapted<'n> {
    net: Scope<'n>,
    rank: usize,
}

impl Parts for Adapted<'_> {
    fn weight(&mut self, name: &str) -> vulkhlo::Result<Weight> {
        Ok(Weight { stored: self.net.frozen().get(name)?, blocks: None })
    }

    fn adapt(&mut self, name: &str, x: &XlaOp, output: XlaOp) -> vulkhlo::Result<XlaOp> {
        if !name.ends_with("q_proj") && !name.ends_with("v_proj") {
            return Ok(output);
        }
        let net = self.net.at(PREFIX).at(name).without_bias();
        let up = net.variable("lora_B.weight", &[output.dim2()?.1, self.rank], Init::Constant(0.0))?;
        output + project(&net.linear("lora_A", x, self.rank)?, &up)
    }
}

fn main() -> ExitCode {
    exit_code(fine_tune(&Options::parse()))
}

fn fine_tune(options: &Options) -> Result<()> {
    let (model, path, length) = (&options.model, options.text.display(), usize::from(options.length));
    let text = fs::read_to_string(&options.text).map_err(|error| format!("{path}: {error}"))?;
    let text = fetch_tokenizer(model)?.encode(text.trim_start_matches('\u{feff}'), false)?;
    let (tokens, config) = (text.get_ids(), Config::parse(&fetch_json(model, "config.json")?)?);
    if tokens.len() < 2 || length > config.max_positions {
        return Err(format!("{path} needs two tokens or more, and --length is at most {}", config.max_positions).into());
    }

    let mut variables = Variables::load(fetch_checkpoint(model)?)?.allow_new(0);
    let llama = Llama::new(config, variables.get("model.embed_tokens.weight")?.ty()?);
    let loss = variables.trace(Mode::Training, |net| {
        let (tokens, next) = (
            net.input("tokens", ElementType::U32, &[length.into()])?,
            net.input("next", ElementType::S32, &[length.into()])?,
        );
        let mut parts = Adapted { net: net.clone(), rank: options.rank.into() };
        let (states, head) = llama.forward(&mut parts, &tokens, &net.builder().iota1(ElementType::S32, length)?)?;
        nn::cross_entropy(&project(&states, &head)?, &next)
    })?;
    let mut starts = Vec::from_iter((0..tokens.len() - 1).step_by(length));
    let steps = u64::from(options.epochs) * starts.len() as u64;
    let settings = TrainerOptions::new(Optimizer::adamw(0.0), options.learning_rate).with_max_gradient_norm(1.0);
    let settings = settings.with_schedule(Schedule::cosine(steps).with_warmup(steps / 20).with_floor(0.1));
    let mut trainer = Trainer::for_loss(&PjRtClient::gpu(1.0, false)?, &loss, &variables, settings)?;
    // The device has the model now, and only the adapters are saved.
    variables = Variables::new(0);

    let bar = ProgressBar::new(steps).with_style(ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len} {eta}")?);
    let mut random = fastrand::Rng::with_seed(0);
    for epoch in 1..=options.epochs {
        random.shuffle(&mut starts);
        let mut total = 0.0;
        for &start in &starts {
            // Past the text's end, a negative label leaves a place out of the loss.
            let inputs = Vec::from_iter((start..start + length).map(|at| tokens.get(at).copied().unwrap_or(0)));
            let next = Vec::from_iter((start..start + length).map(|at| tokens.get(at + 1).map_or(-1, |&it| it as i32)));
            let loss = trainer.step(&[Literal::vec1(&inputs), Literal::vec1(&next)])?;
            total += loss * length.min(tokens.len() - 1 - start) as f32;
            bar.set_message(format!("loss {loss:.3}"));
            bar.inc(1);
        }
        bar.suspend(|| show(&format!("epoch {epoch}: loss {:.3}\n", total / (tokens.len() - 1) as f32)))?;
        trainer.copy_to(&mut variables)?;
        variables.save(&options.output)?;
    }
    bar.finish_and_clear();
    Ok(())
}
