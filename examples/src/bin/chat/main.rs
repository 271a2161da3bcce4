//! Talks with a Llama or a Qwen on a Vulkan device: `cargo xtask chat "Why is the sky blue?"`.

mod measure;
mod source;
mod template;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use vulkhlo::{DeviceKind, ElementType, PjRtClient};
use vulkhlo_examples::decoder::{Decoder, Mode};
use vulkhlo_examples::generate::{Generation, Generator, show};
use vulkhlo_examples::weights::Dtype;
use vulkhlo_examples::{Result, exit_code};

use source::Source;

/// The tokens that a conversation has room for, and that perplexity is measured over, unless `--context` is given.
const CONVERSATION_CONTEXT: usize = 4096;
const PERPLEXITY_CONTEXT: usize = 512;

/// What ends a turn in these families. A file often names only one of those that its model uses.
const ENDS: [&str; 5] = ["<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"];

/// Talks with a Llama or a Qwen on a Vulkan device
#[derive(Parser)]
struct Options {
    /// What to ask. Without it, each line of standard input is a turn of one conversation
    prompt: Option<String>,

    /// A GGUF file; a folder with a safetensors model; or OWNER/REPOSITORY[/FILE.gguf] on the Hugging Face Hub
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,

    /// The system prompt, in place of the template's own
    #[arg(long, conflicts_with = "raw")]
    system: Option<String>,

    /// Continue the prompt as it is, with no chat template
    #[arg(long, requires = "prompt")]
    raw: bool,

    /// The most tokens in one answer
    #[arg(long, default_value_t = 1024)]
    tokens: usize,

    /// The tokens that the cache has room for [default: what a prompt needs, or 4096 in a conversation]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    context: Option<u32>,

    /// The type of the cache, and of safetensors weights or decoded blocks [default: bf16; for GGUF, f16]
    #[arg(long, value_enum)]
    dtype: Option<Dtype>,

    #[command(flatten)]
    generation: Generation,

    #[command(flatten)]
    bench: measure::Bench,

    /// Print the perplexity of a text file in chunks of --context tokens, or 512, as `llama-perplexity` does
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "bench"])]
    perplexity: Option<PathBuf>,

    /// Only print the numbers of the prompt's tokens
    #[arg(long, requires = "prompt")]
    tokenize: bool,

    /// Only save the logits that follow the prompt, as an .npy file
    #[arg(long, value_name = "FILE", requires = "prompt", conflicts_with = "tokenize")]
    logits: Option<PathBuf>,
}

fn main() -> ExitCode {
    template::renderer::serve_if_asked();
    exit_code(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    options.generation.sampling.check()?;
    let mut source = Source::open(&options.model, options.dtype.map(Into::into))?;
    let limit = source.llama.config.max_positions;
    let context = |default: usize| options.context.map_or(default.min(limit), |context| context as usize);
    let client = PjRtClient::gpu(1.0, false)?;
    // A GPU's matrix units take no `f32`.
    let is_gpu = client.devices()[0].vulkan()?.is_some_and(|device| device.info().kind != DeviceKind::Cpu);
    if is_gpu && options.dtype.is_none() {
        source.llama.decoded = ElementType::F16;
    }
    if let Some(text) = &options.perplexity {
        return measure::perplexity(&client, &source, text, context(PERPLEXITY_CONTEXT));
    }
    if !options.bench.bench.is_empty() {
        return options.bench.run(&client, &source, options.generation.profile);
    }

    let (tokenizer, template) = (&source.tokenizer, (!options.raw).then(|| source.template()).transpose()?);
    let mut stops = source.llama.config.stops.clone();
    let ends = ENDS.into_iter().chain(template.iter().map(|template| &*template.end));
    stops.extend(ends.filter_map(|end| tokenizer.find(end)));
    let mut turns = Vec::from_iter(options.system.iter().map(|system| ("system", tokenizer.quote(system))));
    let ask = |turns: &mut Vec<_>, question: &str| {
        let Some(template) = &template else { return tokenizer.encode(question) };
        turns.push(("user", tokenizer.quote(question)));
        tokenizer.encode(&template.render(turns)?)
    };

    let prompt = options.prompt.as_ref().map(|prompt| ask(&mut turns, prompt)).transpose()?;
    if let Some(prompt) = prompt.as_ref().filter(|_| options.tokenize) {
        return show(&format!("{prompt:?}\n"));
    }
    let needed = prompt.as_ref().map_or(0, Vec::len);
    let context = context(if prompt.is_some() { needed.saturating_add(options.tokens) } else { CONVERSATION_CONTEXT });
    if prompt.is_some() && !(1..=context).contains(&needed) {
        return Err(format!("the prompt has {needed} tokens, but must have between 1 and {context}").into());
    }
    let weights = source.load(&client, context)?;
    let mut decoder = Decoder::new(&client, &source.llama, &weights, context, Mode::Generating)?;
    if let Some((prompt, path)) = prompt.as_ref().zip(options.logits.as_ref()) {
        return Ok(decoder.read(prompt)?.to_literal_sync()?.write_npy(path)?);
    }
    let mut generator = Generator::new(&options.generation, decoder, tokenizer)?;
    if let Some(prompt) = prompt {
        return generator.generate(&prompt, options.tokens, &stops).map(drop);
    }
    while let Some(question) = next_question()? {
        let answer = generator.generate(&ask(&mut turns, &question)?, options.tokens, &stops)?;
        turns.push(("assistant", tokenizer.quote(&answer)));
    }
    Ok(())
}

/// The next line of standard input that is not blank.
fn next_question() -> Result<Option<String>> {
    loop {
        if std::io::stdin().is_terminal() {
            eprint!("> ");
        }
        let Some(line) = std::io::stdin().lines().next().transpose()? else { return Ok(None) };
        let line = line.trim_start_matches('\u{feff}');
        if !line.trim().is_empty() {
            return Ok(Some(line.into()));
        }
    }
}
