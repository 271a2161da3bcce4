//! Embeds sentences with an ONNX model of MiniLM: `cargo xtask embed "A cat sleeps." "A kitten naps." "Rates rose."`.

use std::process::ExitCode;

use clap::Parser;
use tokenizers::{Encoding, PaddingParams, TruncationParams};
use vulkhlo::onnx::Session;
use vulkhlo::{Literal, PjRtClient};
use vulkhlo_examples::download::{fetch, fetch_tokenizer};
use vulkhlo_examples::generate::show;
use vulkhlo_examples::{Result, exit_code};

/// The longest text that MiniLM was trained on.
const MAX_TOKENS: usize = 256;

/// Embeds sentences on a Vulkan device, and prints how like the first each one is
#[derive(Parser)]
struct Options {
    /// The sentences
    #[arg(default_values = ["A cat sleeps on the sofa.", "A kitten is napping.", "Interest rates rose again."])]
    sentences: Vec<String>,

    /// A model on the Hugging Face Hub, or a folder with onnx/model.onnx and tokenizer.json
    #[arg(long, default_value = "Xenova/all-MiniLM-L6-v2")]
    model: String,
}

fn main() -> ExitCode {
    exit_code(compare(&Options::parse()))
}

fn compare(Options { sentences, model }: &Options) -> Result<()> {
    let mut tokenizer = fetch_tokenizer(model)?;
    tokenizer.with_padding(Some(PaddingParams::default()));
    tokenizer.with_truncation(Some(TruncationParams { max_length: MAX_TOKENS, ..Default::default() }))?;
    let session = Session::from_file(&PjRtClient::gpu(1.0, false)?, fetch(model, "onnx/model.onnx")?)?;

    let embeddings = embed(&session, &tokenizer.encode_batch(sentences.clone(), true)?)?;
    for (sentence, embedding) in sentences.iter().zip(&embeddings) {
        show(&format!("{:6.3}  {sentence}\n", dot(embedding, &embeddings[0])))?;
    }
    Ok(())
}

/// For each sentence, the mean of its tokens' states, scaled to the length 1.
fn embed(session: &Session, sentences: &[Encoding]) -> Result<Vec<Vec<f32>>> {
    let length = sentences[0].len();
    let matrix = |row: fn(&Encoding) -> &[u32]| {
        let values: Vec<i64> = sentences.iter().flat_map(row).map(|&value| value.into()).collect();
        Literal::vec1(&values).reshape(&[sentences.len() as i64, length as i64])
    };
    let outputs = session.run(&[
        ("input_ids", matrix(Encoding::get_ids)?),
        ("attention_mask", matrix(Encoding::get_attention_mask)?),
        ("token_type_ids", matrix(Encoding::get_type_ids)?),
    ])?;
    let states = outputs.get("last_hidden_state")?.to_literal_sync()?.to_vec::<f32>()?;

    let width = states.len() / (sentences.len() * length);
    let pool = |(sentence, states): (&Encoding, &[f32])| {
        let tokens = sentence.get_attention_mask().iter().sum::<u32>() as usize;
        let sum: Vec<f32> = (0..width).map(|i| states.chunks(width).take(tokens).map(|state| state[i]).sum()).collect();
        let norm = dot(&sum, &sum).sqrt();
        sum.iter().map(|value| value / norm).collect()
    };
    Ok(sentences.iter().zip(states.chunks(length * width)).map(pool).collect())
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
