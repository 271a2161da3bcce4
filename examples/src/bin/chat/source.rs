//! A model's files: one in GGUF, or those of a repository with a safetensors checkpoint.

use std::path::{Path, PathBuf};

use vulkhlo::gguf::GgufFile;
use vulkhlo::{ElementType, PjRtClient};
use vulkhlo_examples::Result;
use vulkhlo_examples::decoder::Model;
use vulkhlo_examples::download::{fetch, fetch_checkpoint, fetch_json, fetch_tokenizer};
use vulkhlo_examples::llama::{Config, Llama};
use vulkhlo_examples::tokenizer::Tokenizer;
use vulkhlo_examples::weights::{Weights, check_fit};

use crate::template::Template;

/// A model whose weights are not yet read.
pub struct Source {
    name: String,
    gguf: Option<GgufFile>,
    pub llama: Llama,
    pub tokenizer: Tokenizer,
}

/// The GGUF file that `model` names, if it names one: a path, or `OWNER/REPOSITORY/FILE.gguf` on the Hub.
fn find_gguf(model: &str) -> Result<Option<PathBuf>> {
    let path = Path::new(model);
    if path.exists() || !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf")) {
        return Ok((path.exists() && !path.is_dir()).then(|| path.into()));
    }
    match model.splitn(3, '/').collect::<Vec<_>>()[..] {
        [owner, repository, file] if path.is_relative() && !Path::new(owner).exists() => {
            fetch(&format!("{owner}/{repository}"), file).map(Some)
        }
        _ => Err(format!("{} does not exist", std::path::absolute(path)?.display()).into()),
    }
}

impl Source {
    pub fn open(model: &str, dtype: Option<ElementType>) -> Result<Self> {
        let gguf = find_gguf(model)?.map(GgufFile::open).transpose()?;
        let (llama, tokenizer) = match &gguf {
            Some(file) => {
                let about = |error| format!("{model}: {error}");
                let config = Config::from_gguf(file).map_err(about)?;
                let (cache, decoded) = (dtype.unwrap_or(ElementType::F16), dtype.unwrap_or(ElementType::F32));
                (Llama { config, cache, decoded }, Tokenizer::from_gguf(file).map_err(about)?)
            }
            None => {
                let llama =
                    Llama::new(Config::parse(&fetch_json(model, "config.json")?)?, dtype.unwrap_or(ElementType::Bf16));
                (llama, Tokenizer::new(fetch_tokenizer(model)?)?)
            }
        };
        Ok(Self { name: model.into(), gguf, llama, tokenizer })
    }

    pub fn template(&self) -> Result<Template> {
        match &self.gguf {
            Some(file) => Template::from_gguf(file, &self.tokenizer),
            None => Template::fetch(&self.name),
        }
        .map_err(|error| format!("{}: {error}\n  help: --raw continues a text with no template", self.name).into())
    }

    /// Uploads the weights, if they fit the device beside a cache for `context` tokens.
    pub fn load(&self, client: &PjRtClient, context: usize) -> Result<Weights> {
        let limit = self.llama.config.max_positions;
        if context > limit {
            return Err(format!("room for {context} tokens is needed, but the model takes {limit}").into());
        }
        let cache = self.llama.cache_shape().bytes(context);
        let weights = match &self.gguf {
            Some(file) => {
                let names = self.llama.config.gguf_names(file)?;
                check_fit(client, file.tensors().iter().map(|tensor| tensor.data().len() as u64).sum(), cache)?;
                Weights::from_gguf(client, file, names)?
            }
            None => {
                let checkpoint = fetch_checkpoint(&self.name)?;
                check_fit(client, checkpoint_bytes(&checkpoint)?, cache)?;
                Weights::load(client, &checkpoint, self.llama.cache)?
            }
        };
        eprintln!("Running {} on {}", self.name, client.devices()[0].kind());
        Ok(weights)
    }
}

/// The size of a safetensors file, or what an index of shards says that they hold.
fn checkpoint_bytes(path: &Path) -> Result<u64> {
    if path.extension().is_some_and(|extension| extension == "json") {
        let index: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
        return Ok(index["metadata"]["total_size"].as_u64().unwrap_or(0));
    }
    Ok(path.metadata()?.len())
}
