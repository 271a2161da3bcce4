//! A Llama's or a Qwen's settings and names in a GGUF file.

use std::collections::HashSet;
use std::f64::consts::TAU;

use vulkhlo::gguf::{GgufFile, Value};
use vulkhlo::{Literal, PrimitiveType};

use super::config::{Config, MAX_SIZE, Rotary};
use crate::Result;
use crate::metadata::{Metadata, token};

const ARCHITECTURES: [&str; 4] = ["llama", "qwen2", "qwen3", "qwen3moe"];

/// What divides each of the rotary embedding's frequencies, in Llama 3.1 and later.
const ROTARY_DIVISORS: &str = "rope_freqs.weight";

/// The parts of a layer, as the model and a safetensors checkpoint name them, and as GGUF does.
const LAYER_PARTS: &[(&str, &str)] = &[
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    ("mlp.gate", "ffn_gate_inp"),
    ("mlp.experts.gate_proj", "ffn_gate_exps"),
    ("mlp.experts.up_proj", "ffn_up_exps"),
    ("mlp.experts.down_proj", "ffn_down_exps"),
];

impl Config {
    /// Reads the settings, and refuses a file with anything that the model would not follow.
    pub fn from_gguf(file: &GgufFile) -> Result<Self> {
        let architecture = Metadata::new(file, "general").required("architecture", Value::as_str)?;
        if !ARCHITECTURES.contains(&architecture) {
            let known = ARCHITECTURES.join(", ");
            return Err(format!("the architecture {architecture:?} is not supported: this example runs {known}").into());
        }
        let (metadata, has) = (Metadata::new(file, architecture), |name: &str| file.tensor(name).is_ok());
        let count = |value: &Value| value.as_u64().filter(|&count| count <= MAX_SIZE).map(|count| count as usize);
        let size = |value: &Value| count(value).filter(|&size| size > 0);

        let heads = metadata.required("attention.head_count", size)?;
        let width = metadata.required("embedding_length", size)?;
        let head_features = metadata.optional("attention.key_length", size)?.unwrap_or(width / heads);
        for key in ["attention.value_length", "rope.dimension_count"] {
            metadata.optional(key, |value| size(value).filter(|&size| size == head_features))?;
        }
        let all_experts = metadata.optional("expert_count", count)?.unwrap_or(0);
        let used = |value: &Value| size(value).filter(|&used| used <= all_experts);
        let experts_used = (all_experts > 0).then(|| metadata.required("expert_used_count", used)).transpose()?;
        let max_positions = metadata.required("context_length", size)?;
        let (frequencies, magnitude) = rotary(file, &metadata, head_features, max_positions)?;

        let tokens = Metadata::new(file, "tokenizer.ggml");
        let stops = ["eos", "eot", "eom"].iter().map(|name| tokens.optional(&format!("{name}_token_id"), token));
        let biased =
            LAYER_PARTS.iter().filter(|(ours, theirs)| ours.ends_with("_proj") && has(&format!("blk.0.{theirs}.bias")));
        let config = Self {
            layers: metadata.required("block_count", |value| size(value).filter(|&it| it <= file.tensors().len()))?,
            heads,
            key_value_heads: metadata.optional("attention.head_count_kv", size)?.unwrap_or(heads),
            head_features,
            max_positions,
            norm_epsilon: metadata.required("attention.layer_norm_rms_epsilon", Value::as_f64)? as f32,
            // Converting a Llama reorders the rows of its queries and keys.
            rotary: Rotary { frequencies, magnitude, pairs_neighbours: architecture == "llama" },
            biased: biased.map(|&(ours, _)| ours).collect(),
            has_head_norms: architecture.starts_with("qwen3"),
            experts_used,
            tied_embedding: !has("output.weight"),
            stops: stops.filter_map(Result::transpose).collect::<Result<_>>()?,
        };
        config.check().map(|()| config)
    }

    /// Each weight's name in the model and in the file, which must hold these and no others.
    pub fn gguf_names(&self, file: &GgufFile) -> Result<Vec<(String, String)>> {
        let mut parts = vec![("model.embed_tokens".to_owned(), "token_embd".to_owned())];
        parts.push(("model.norm".into(), "output_norm".into()));
        parts.extend((!self.tied_embedding).then(|| ("lm_head".into(), "output".into())));
        let mut names = Vec::from_iter(parts.into_iter().map(|(ours, theirs)| (ours + ".weight", theirs + ".weight")));
        let is_used = |&&(ours, theirs): &&(&str, &str)| match ours {
            "self_attn.q_norm" | "self_attn.k_norm" => self.has_head_norms,
            _ if ours.starts_with("mlp.") => {
                self.experts_used.is_some() == (theirs.ends_with("_exps") || ours == "mlp.gate")
            }
            _ => true,
        };
        for layer in 0..self.layers {
            for (ours, theirs) in LAYER_PARTS.iter().filter(is_used) {
                let has_bias = self.biased.contains(ours) && !theirs.ends_with("_exps");
                for kind in ["weight"].into_iter().chain(has_bias.then_some("bias")) {
                    names.push((format!("model.layers.{layer}.{ours}.{kind}"), format!("blk.{layer}.{theirs}.{kind}")));
                }
            }
        }
        let known = names.iter().map(|(_, theirs)| file.tensor(theirs).map(|tensor| tensor.name()));
        let known: HashSet<_> = known.chain([Ok(ROTARY_DIVISORS)]).collect::<vulkhlo::Result<_>>()?;
        match file.tensors().iter().find(|tensor| !known.contains(tensor.name())) {
            Some(other) => {
                Err(format!("the file has a tensor {:?}, which this model would ignore", other.name()).into())
            }
            None => Ok(names),
        }
    }
}

/// The frequencies and the magnitude of the rotary embedding.
fn rotary(file: &GgufFile, metadata: &Metadata, features: usize, max_positions: usize) -> Result<(Vec<f32>, f32)> {
    let number = |key: &str| metadata.optional(key, |value| value.as_f64().filter(|it| it.is_finite() && *it >= 0.0));
    let base = number("rope.freq_base")?.unwrap_or(1e4);
    let factor = number("rope.scaling.factor")?.or(number("rope.scale_linear")?).filter(|&it| it > 0.0).unwrap_or(1.0);
    let mut magnitude = number("rope.scaling.attn_factor")?.unwrap_or(1.0);
    // The pairs up to the first bound keep their frequency, and those from the second on are slowed by the factor.
    let (low, high) = match metadata.optional("rope.scaling.type", Value::as_str)?.unwrap_or("linear") {
        "none" => (features as f64, features as f64),
        "linear" => (-2.0, -1.0),
        "yarn" => {
            if let Some(key) = file.metadata().keys().find(|key| key.contains(".rope.scaling.yarn_")) {
                return Err(format!("the file sets {key}, which is not supported").into());
            }
            magnitude *= 1.0 + 0.1 * factor.max(1.0).ln();
            let original = number("rope.scaling.original_context_length")?.unwrap_or(max_positions as f64);
            let pair_with = |turns: f64| features as f64 * (original / (turns * TAU)).log(base) / 2.0;
            (pair_with(32.0).floor().max(0.0), pair_with(1.0).ceil().min(features as f64 - 1.0))
        }
        other => return Err(format!("the rope scaling {other:?} is not supported: only linear and yarn are").into()),
    };
    let divisors = match file.tensor(ROTARY_DIVISORS) {
        Err(_) => vec![1.0; features / 2],
        Ok(tensor) if tensor.stored_dims() == [features / 2] => {
            tensor.read::<Literal>(&())?.convert(PrimitiveType::F64)?.to_vec()?
        }
        Ok(tensor) => return Err(format!("{tensor:?} does not fit heads of {features} features").into()),
    };
    let frequency = |(pair, divisor): (u32, f64)| {
        let slowed = ((f64::from(pair) - low) / (high - low).max(0.001)).clamp(0.0, 1.0);
        (base.powf(-2.0 * f64::from(pair) / features as f64) / divisor * (1.0 - slowed + slowed / factor)) as f32
    };
    Ok(((0..).zip(divisors).map(frequency).collect(), magnitude as f32))
}
