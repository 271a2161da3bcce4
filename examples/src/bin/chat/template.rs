//! A model's chat template.

use minijinja::{Environment, ErrorKind, context};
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
        // These are the settings and functions that the `transformers` package gives a template.
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| {
            Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        let variables = context! {
            messages => turns.iter().map(|(role, content)| context! { role, content }).collect::<Vec<_>>(),
            add_generation_prompt => true,
            bos_token => self.start,
            eos_token => self.end,
        };
        environment.render_str(&self.source, variables).map_err(|error| format!("the chat template: {error}").into())
    }
}
