//! Generating tokens, and streaming their text.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::Result;
use crate::decoder::Decoder;
use crate::sampler::{Sampler, Sampling};
use crate::tokenizer::Tokenizer;

/// How to choose and show tokens.
#[derive(clap::Args)]
pub struct Generation {
    #[command(flatten)]
    pub sampling: Sampling,

    /// Print the generated tokens' numbers, and not the text
    #[arg(long)]
    pub ids: bool,

    /// First print each kernel's time in reading the prompt
    #[arg(long)]
    pub profile: bool,
}

/// A model that continues texts.
pub struct Generator<'a> {
    options: &'a Generation,
    decoder: Decoder<'a>,
    sampler: Sampler,
    tokenizer: &'a Tokenizer,
}

impl<'a> Generator<'a> {
    pub fn new(options: &'a Generation, mut decoder: Decoder<'a>, tokenizer: &'a Tokenizer) -> Result<Self> {
        decoder.warm_up()?;
        let sampler = Sampler::new(decoder.client(), &options.sampling, decoder.vocabulary())?;
        Ok(Self { options, decoder, sampler, tokenizer })
    }

    /// Prints up to `count` tokens that follow `prompt`, ending after one of `stops`, and then the speed. Gives their
    /// text. As far as the prompt starts with what the model has read before, it is not read again.
    pub fn generate(&mut self, prompt: &[u32], count: usize, stops: &[u32]) -> Result<String> {
        let Self { options, decoder, sampler, tokenizer } = self;
        let unread = decoder.rewind_to(prompt);
        if unread.len() > decoder.room() {
            return Err(format!("the text has {} tokens, which is more than --context", prompt.len()).into());
        }
        if options.profile {
            eprintln!("{}", decoder.profile(unread)?);
        }
        let (mut stream, mut text) = (tokenizer.stream(), String::new());
        let (mut last, mut times) = (None, Vec::new());
        let has_ended = |last: Option<u32>| last.is_some_and(|last| stops.contains(&last));
        while times.len() < count && decoder.room() > 0 && !has_ended(last) {
            let start = Instant::now();
            let logits = decoder.read(last.as_ref().map_or(unread, std::slice::from_ref))?;
            let token = *last.insert(sampler.sample(&logits)?);
            times.push(start.elapsed());
            let piece = if has_ended(last) { String::new() } else { stream(token)? };
            text += &piece;
            show(&if options.ids { format!("{token} ") } else { piece })?;
        }
        show("\n")?;

        if !has_ended(last) {
            eprintln!("Stopped by {}", if times.len() < count { "--context" } else { "--tokens" });
        }
        if let [first, later @ ..] = &times[..] {
            eprint!("{}{}", rate("Prompt", unread.len(), *first), rate("Generation", later.len(), later.iter().sum()));
        }
        Ok(text)
    }
}

/// A line with the tokens a second of a phase, if it had any.
pub fn rate(phase: &str, tokens: usize, time: Duration) -> String {
    let rate = tokens as f64 / time.as_secs_f64();
    if tokens == 0 { String::new() } else { format!("{phase}: {tokens} tokens in {time:.2?}, {rate:.2} a second\n") }
}

/// Prints text at once.
pub fn show(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout();
    stdout.write_all(text.as_bytes())?;
    Ok(stdout.flush()?)
}
