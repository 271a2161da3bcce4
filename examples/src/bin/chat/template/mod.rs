//! A model's chat template.

pub mod renderer;

use serde_json::json;
use vulkhlo::gguf::{GgufFile, Value};
use vulkhlo_examples::Result;
use vulkhlo_examples::download::{fetch, fetch_json};
use vulkhlo_examples::metadata::{Metadata, token};
use vulkhlo_examples::tokenizer::Tokenizer;

/// How a model wants a conversation written.
pub struct Template {
    source: String,
    /// How the tokens that start and end a text are spelled.
    start: String,
    pub end: String,
}

impl Template {
    pub fn fetch(model: &str) -> Result<Self> {
        let settings = fetch_json(model, "tokenizer_config.json")?;
        let source = match settings["chat_template"].as_str() {
            Some(source) => source.to_owned(),
            None => std::fs::read_to_string(
                fetch(model, "chat_template.jinja").map_err(|error| format!("there is no chat template: {error}"))?,
            )?,
        };
        let token = |name| settings[name].as_str().or(settings[name]["content"].as_str()).unwrap_or_default().into();
        Ok(Self { source, start: token("bos_token"), end: token("eos_token") })
    }

    pub fn from_gguf(file: &GgufFile, tokenizer: &Tokenizer) -> Result<Self> {
        let metadata = Metadata::new(file, "tokenizer");
        let spelling = |key| -> Result<_> {
            Ok(metadata.optional(key, token)?.and_then(|token| tokenizer.spelling(token)).unwrap_or_default())
        };
        let source = metadata.required("chat_template", Value::as_str)?.into();
        Ok(Self { source, start: spelling("ggml.bos_token_id")?, end: spelling("ggml.eos_token_id")? })
    }

    /// The turns, each a role and its text, up to where the answer begins.
    pub fn render(&self, turns: &[(&str, String)]) -> Result<String> {
        let messages = Vec::from_iter(turns.iter().map(|(role, content)| json!({ "role": role, "content": content })));
        let variables = json!({
            "messages": messages,
            "add_generation_prompt": true,
            "bos_token": self.start,
            "eos_token": self.end,
        });
        renderer::render(&self.source, &variables).map_err(|error| {
            format!("the chat template: {error}\n  help: with --raw, a prompt needs no template").into()
        })
    }
}
