//! Llama and Qwen as an XLA computation.
//!
//! The operands of a matmul have its weight's type, and those of attention the cache's. Everything else is `f32`.

mod config;
mod gguf;

pub use config::{Config, Rotary};
use vulkhlo::{Dim, ElementType, PrimitiveType::F32, Result, XlaOp};

use crate::decoder::{CacheShape, MAX_BATCH, Model, Tracer, causal_softmax, project};
use crate::weights::Weight;

/// Where the model's weights and earlier tokens come from. Inference and fine-tuning differ only in this.
pub trait Parts {
    /// A weight, by its name in the checkpoint. Each is asked for once.
    fn weight(&mut self, name: &str) -> Result<Weight>;

    /// The `output` of a linear layer such as `model.layers.0.self_attn.q_proj`, with any change that its `input` makes.
    fn adapt(&mut self, _name: &str, _input: &XlaOp, output: XlaOp) -> Result<XlaOp> {
        Ok(output)
    }

    /// The keys and values that a layer attends to, from position 0 on, given those of the new tokens.
    fn attended(&mut self, _layer: usize, keys_and_values: [XlaOp; 2]) -> Result<[XlaOp; 2]> {
        Ok(keys_and_values)
    }
}

impl Parts for Tracer<'_> {
    fn weight(&mut self, name: &str) -> Result<Weight> {
        self.weight(name)
    }

    fn attended(&mut self, layer: usize, keys_and_values: [XlaOp; 2]) -> Result<[XlaOp; 2]> {
        self.append(layer, keys_and_values)
    }
}

/// A model, without its weights.
pub struct Llama {
    pub config: Config,
    /// The type of the keys and values.
    pub cache: ElementType,
    /// The type that quantized weights are decoded to.
    pub decoded: ElementType,
}

impl Llama {
    /// A model that has one type throughout.
    pub fn new(config: Config, element: ElementType) -> Self {
        Self { config, cache: element, decoded: element }
    }

    /// As [`Model::trace`], with any source of weights.
    pub fn forward(&self, parts: &mut dyn Parts, tokens: &XlaOp, positions: &XlaOp) -> Result<(XlaOp, XlaOp)> {
        let embedding = parts.weight("model.embed_tokens.weight")?;
        let mut x = embedding.take(tokens)?.values(ElementType::F32)?.convert(F32)?;
        let rotation = Rotation::new(positions, &self.config.rotary)?;
        for layer in 0..self.config.layers {
            let name = |part: &str| format!("model.layers.{layer}.{part}");
            let normed = self.norm(parts, &x, &name("input_layernorm"))?;
            let mut turned = |part: &str| {
                let mut heads = self.split_heads(&self.linear(parts, &normed, &name(&format!("{part}_proj")))?)?;
                if self.config.has_head_norms {
                    heads = self.norm(parts, &heads, &name(&format!("{part}_norm")))?;
                }
                self.narrow(&rotation.apply(&heads)?)
            };
            let (queries, keys) = (turned("self_attn.q")?, turned("self_attn.k")?);
            let values =
                self.narrow(&self.split_heads(&self.linear(parts, &normed, &name("self_attn.v_proj"))?)?)?;
            let [keys, values] = parts.attended(layer, [keys, values])?;
            let attended = self.attention(&queries, &keys, &values, positions)?;
            x = (x + self.linear(parts, &attended, &name("self_attn.o_proj")))?;

            let normed = self.norm(parts, &x, &name("post_attention_layernorm"))?;
            x = (x + match self.config.experts_used {
                Some(used) => self.mixture(parts, &normed, &name("mlp"), used),
                None => gated(&normed, |x, part| self.linear(parts, x, &name(&format!("mlp.{part}")))),
            })?;
        }
        let head = if self.config.tied_embedding { embedding } else { parts.weight("lm_head.weight")? };
        Ok((self.norm(parts, &x, "model.norm")?, head.values(self.decoded)?))
    }

    /// A linear layer, applied to the rows of `x`.
    fn linear(&self, parts: &mut dyn Parts, x: &XlaOp, name: &str) -> Result<XlaOp> {
        let mut output = project(x, &parts.weight(&format!("{name}.weight"))?.values(self.decoded)?)?;
        if self.config.biased.iter().any(|part| name.ends_with(part)) {
            output = (&output + vector(parts, &format!("{name}.bias"), &output))?;
        }
        parts.adapt(name, x, output)
    }

    /// A mixture of experts. Each token gathers the blocks of the `used` experts that score best, and reads no others.
    fn mixture(&self, parts: &mut dyn Parts, x: &XlaOp, name: &str, used: usize) -> Result<XlaOp> {
        let best = self.linear(parts, x, &format!("{name}.gate"))?.top_k(used as i64, true)?;
        let (shares, experts) = (best.get_tuple_element(0)?.softmax(-1)?, best.get_tuple_element(1)?);
        let mut dims = x.dims_dyn()?;
        dims.insert(1, used.into());
        let outputs = gated(&x.broadcast_in_dim_dyn(&dims, &[0, 2])?, |x, part| {
            let weights =
                parts.weight(&format!("{name}.experts.{part}.weight"))?.take(&experts)?.values(self.decoded)?;
            x.convert(weights.ty()?)?.dot_general_with_type(&weights, &[2], &[3], &[0, 1], &[0, 1], F32)
        })?;
        (outputs * shares.broadcast_in_dim_dyn(&dims, &[0, 1]))?.reduce_sum(&[1], false)
    }

    fn narrow(&self, x: &XlaOp) -> Result<XlaOp> {
        x.convert(self.cache.primitive_type())
    }

    /// RMS normalization along the last axis.
    fn norm(&self, parts: &mut dyn Parts, x: &XlaOp, name: &str) -> Result<XlaOp> {
        let scale = vector(parts, &format!("{name}.weight"), x)?;
        let mean_square = (x * x)?.reduce_mean(&[-1], true)?;
        (x * (mean_square + x.builder().c0(self.config.norm_epsilon))?.rsqrt())? * scale
    }

    /// From `[token, width]` to `[head, token, feature]`.
    fn split_heads(&self, x: &XlaOp) -> Result<XlaOp> {
        let (dims, features) = (x.dims_dyn()?, Dim::from(self.config.head_features));
        x.reshape_dyn(&[dims[0].clone(), dims[1].floor_div(&features), features])?.swap_dims(0, 1)
    }

    /// Grouped-query attention, as `[token, width]`.
    fn attention(&self, queries: &XlaOp, keys: &XlaOp, values: &XlaOp, positions: &XlaOp) -> Result<XlaOp> {
        let Config { heads, key_value_heads, head_features, .. } = self.config;
        let length = positions.dims_dyn()?.remove(0);
        let grouped = [key_value_heads.into(), (heads / key_value_heads).into(), length, head_features.into()];
        let scores = queries.reshape_dyn(&grouped)?.dot_general_with_type(keys, &[3], &[2], &[0], &[0], F32)?;
        let scores =
            (scores * queries.builder().c0(self.config.rotary.magnitude.powi(2) * (head_features as f32).powf(-0.5)))?;
        let shares = self.narrow(&causal_softmax(&scores, positions)?)?;
        let mixed = shares.dot_general_with_type(values, &[3], &[1], &[0], &[0], F32)?;
        mixed.transpose(&[2, 0, 1, 3])?.collapse(&[1, 2, 3])
    }
}

impl Model for Llama {
    fn cache_shape(&self) -> CacheShape {
        let Config { layers, key_value_heads, head_features, .. } = self.config;
        CacheShape { element: self.cache, layers, heads: key_value_heads, features: head_features }
    }

    /// Tokens do not share the reading of an expert, so a mixture gains nothing by a batch.
    fn max_batch(&self) -> usize {
        if self.config.experts_used.is_some() { 1 } else { MAX_BATCH }
    }

    fn trace(&self, tracer: &mut Tracer, tokens: &XlaOp, positions: &XlaOp) -> Result<(XlaOp, XlaOp)> {
        self.forward(tracer, tokens, positions)
    }
}

/// A vector of weights, in `f32`, that applies along the last axis of `x`.
fn vector(parts: &mut dyn Parts, name: &str, x: &XlaOp) -> Result<XlaOp> {
    parts.weight(name)?.values(ElementType::F32)?.convert(F32)?.broadcast(&vec![1; x.rank()? - 1])
}

/// SwiGLU, given its three linear layers by name.
fn gated(x: &XlaOp, mut linear: impl FnMut(&XlaOp, &str) -> Result<XlaOp>) -> Result<XlaOp> {
    let hidden = (linear(x, "gate_proj")?.silu()? * linear(x, "up_proj"))?;
    linear(&hidden, "down_proj")
}

/// The rotary embedding of some positions.
struct Rotation {
    cos: XlaOp,
    sin: XlaOp,
    pairs: i64,
    pairs_neighbours: bool,
}

impl Rotation {
    fn new(positions: &XlaOp, rotary: &Rotary) -> Result<Self> {
        let Rotary { ref frequencies, pairs_neighbours, .. } = *rotary;
        let dims = [Dim::ONE, positions.dims_dyn()?.remove(0), frequencies.len().into()];
        let positions = positions.convert(F32)?.broadcast_in_dim_dyn(&dims, &[1])?;
        let angles = (&positions * positions.builder().c1(frequencies)?.broadcast_in_dim_dyn(&dims, &[2]))?;
        Ok(Self { cos: angles.cos()?, sin: angles.sin()?, pairs: frequencies.len() as i64, pairs_neighbours })
    }

    /// Turns `[head, token, feature]`. The pairs' first features come first in the result, for queries and keys alike.
    fn apply(&self, x: &XlaOp) -> Result<XlaOp> {
        let Self { cos, sin, pairs, pairs_neighbours } = self;
        let (first, second) = if *pairs_neighbours {
            (x.slice_in_dim(0, 2 * pairs, 2, 2)?, x.slice_in_dim(1, 2 * pairs, 2, 2)?)
        } else {
            (x.slice_in_dim1(0, *pairs, 2)?, x.slice_in_dim1(*pairs, 2 * pairs, 2)?)
        };
        ((&first * cos)? - &second * sin)?.concat_in_dim(&[((&second * cos)? + &first * sin)?], 2)
    }
}
