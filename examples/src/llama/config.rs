//! A model's settings, and how its `config.json` gives them.

use std::f64::consts::TAU;

use serde_json::Value;

use crate::Result;

/// The most that any one size may be.
pub(super) const MAX_SIZE: u64 = 1 << 24;

/// The sizes and settings of a model.
#[derive(Clone, Debug)]
pub struct Config {
    pub layers: usize,
    pub heads: usize,
    /// The heads of keys and values, each of which serves a group of the queries' heads.
    pub key_value_heads: usize,
    pub head_features: usize,
    pub max_positions: usize,
    pub norm_epsilon: f32,
    pub rotary: Rotary,
    /// The linear layers that have a bias, such as `self_attn.q_proj`.
    pub biased: Vec<&'static str>,
    /// Whether each head's queries and keys are normalized.
    pub has_head_norms: bool,
    /// In a mixture of experts, how many each token uses.
    pub experts_used: Option<usize>,
    /// Whether the embedding also gives the logits.
    pub tied_embedding: bool,
    /// The tokens that end a text.
    pub stops: Vec<u32>,
}

/// The rotary embedding.
#[derive(Clone, Debug)]
pub struct Rotary {
    /// For each pair of a head's features, the radians that it turns from one position to the next.
    pub frequencies: Vec<f32>,
    /// What it scales queries and keys by.
    pub magnitude: f32,
    /// Whether a pair is two neighbours, and not two features half a head apart.
    pub pairs_neighbours: bool,
}

impl Config {
    /// Reads the settings, and refuses those that would change the model in a way that it does not follow.
    pub fn parse(settings: &Value) -> Result<Self> {
        let family = settings["model_type"].as_str().unwrap_or("llama");
        if !["llama", "qwen2", "qwen3"].contains(&family) {
            return Err(
                format!("config.json has model_type {family:?}, but this example needs llama, qwen2 or qwen3").into()
            );
        }
        let followed = [
            ("hidden_act", Value::from("silu")),
            ("use_sliding_window", false.into()),
            ("attention_bias", false.into()),
            ("mlp_bias", false.into()),
            ("quantization_config", Value::Null),
        ];
        if let Some((name, expected)) =
            followed.iter().find(|(name, it)| ![it, &Value::Null].contains(&&settings[name]))
        {
            return Err(format!("config.json has {name} {}, but this example needs {expected}", settings[name]).into());
        }
        let size = |name: &str| {
            let value = settings[name].as_u64().filter(|value| (1..=MAX_SIZE).contains(value));
            value.map(|value| value as usize).ok_or_else(|| format!("config.json has no valid {name}"))
        };
        let heads = size("num_attention_heads")?;
        let head_features = size("head_dim").or_else(|_| size("hidden_size").map(|width| width / heads))?;
        let stops = &settings["eos_token_id"];
        let stops = stops.as_array().map_or(std::slice::from_ref(stops), Vec::as_slice);
        let frequencies = rotary_frequencies(settings, head_features)?;
        let biased = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"];
        let config = Self {
            layers: size("num_hidden_layers")?,
            heads,
            key_value_heads: size("num_key_value_heads").unwrap_or(heads),
            head_features,
            max_positions: size("max_position_embeddings")?,
            norm_epsilon: settings["rms_norm_eps"].as_f64().unwrap_or(1e-6) as f32,
            rotary: Rotary { frequencies, magnitude: 1.0, pairs_neighbours: false },
            biased: if family == "qwen2" { biased.into() } else { Vec::new() },
            has_head_norms: family == "qwen3",
            experts_used: None,
            tied_embedding: settings["tie_word_embeddings"] == true,
            stops: stops.iter().filter_map(|token| u32::try_from(token.as_u64()?).ok()).collect(),
        };
        config.check().map(|()| config)
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { heads, key_value_heads, head_features, .. } = *self;
        if heads % key_value_heads != 0 || head_features % 2 != 0 || head_features == 0 {
            let sizes =
                format!("{heads} heads of {head_features} features, with {key_value_heads} for keys and values");
            return Err(format!("a model cannot have {sizes}").into());
        }
        Ok(())
    }
}

fn rotary_frequencies(settings: &Value, features: usize) -> Result<Vec<f32>> {
    let rope = settings.get("rope_parameters").filter(|rope| !rope.is_null()).unwrap_or(&settings["rope_scaling"]);
    let base = rope["rope_theta"].as_f64().or(settings["rope_theta"].as_f64()).unwrap_or(1e4);
    let number = |name: &str| rope[name].as_f64().ok_or_else(|| format!("config.json's rope scaling has no {name}"));
    let frequency = |pair: usize| -> Result<f32> {
        let frequency = base.powf(-2.0 * pair as f64 / features as f64);
        let scale = match rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default") {
            "default" => 1.0,
            "linear" => 1.0 / number("factor")?,
            // Pairs that turn often within the original context stay as they are, and those that seldom do are slowed.
            "llama3" => {
                let turns = number("original_max_position_embeddings")? * frequency / TAU;
                let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                kept + (1.0 - kept) / number("factor")?
            }
            other => return Err(format!("config.json scales its rope by {other:?}, which this example lacks").into()),
        };
        Ok((frequency * scale) as f32)
    };
    (0..features / 2).map(frequency).collect()
}
