//! GPT-2 as an XLA computation.

use std::collections::HashMap;

use vulkhlo::{Dim, ElementType, Error, PjRtBuffer, PjRtClient, PjRtLoadedExecutable, Result, XlaBuilder, XlaOp};

/// The sizes of a model.
#[derive(Clone, Copy)]
pub struct Config {
    pub layers: usize,
    pub heads: usize,
    pub width: usize,
    /// How many tokens the cache has room for.
    pub context: usize,
}

impl Config {
    /// The sizes of one layer's keys, or of its values.
    pub fn cache_dims(&self) -> [usize; 3] {
        [self.heads, self.context, self.width / self.heads]
    }
}

/// The weights on the device, by their names in the checkpoint.
pub type Weights = HashMap<String, PjRtBuffer>;

/// The compiled model. It reads some tokens, adds them to the cache, and gives the logits of the next.
///
/// Its parameters are the tokens, the position of the first, the cache and the weights. Its outputs are the logits and
/// the cache.
pub struct Step<'a> {
    executable: PjRtLoadedExecutable,
    weights: Vec<&'a PjRtBuffer>,
}

impl<'a> Step<'a> {
    /// Compiles the model for `length` tokens at a time, which may be a named size.
    pub fn compile(client: &PjRtClient, config: Config, weights: &'a Weights, length: Dim) -> Result<Self> {
        let mut tracer = Tracer { builder: XlaBuilder::new("gpt2"), config, length, weights, used: Vec::new() };
        let executable = tracer.model()?.build()?.compile(client)?;
        Ok(Self { executable, weights: tracer.used })
    }

    /// Reads `tokens`, the first of which is at `start`. The cache never leaves the device, and is updated in place.
    pub fn run(&self, tokens: &[u32], start: usize, cache: &mut Vec<PjRtBuffer>) -> Result<Vec<f32>> {
        let client = self.executable.client();
        let tokens = client.buffer_from_host_buffer(tokens, &[tokens.len()], None)?;
        let start = client.buffer_from_host_buffer(&[start as i32], &[], None)?;
        let arguments: Vec<_> = [&tokens, &start].into_iter().chain(&*cache).chain(self.weights.clone()).collect();
        let mut outputs = self.executable.execute_b(&arguments)?.remove(0);
        *cache = outputs.split_off(1);
        outputs[0].to_literal_sync()?.to_vec()
    }
}

/// The number of the cache's first parameter.
const FIRST_CACHE: usize = 2;

struct Tracer<'a> {
    builder: XlaBuilder,
    config: Config,
    length: Dim,
    weights: &'a Weights,
    /// The weights that are parameters so far, in order.
    used: Vec<&'a PjRtBuffer>,
}

impl Tracer<'_> {
    fn model(&mut self) -> Result<XlaOp> {
        let (builder, length) = (self.builder.clone(), [self.length.clone()]);
        let tokens = builder.parameter_dyn(0, ElementType::U32, &length, "tokens")?;
        let start = builder.parameter(1, ElementType::S32, &[], "start")?;
        let positions = (builder.iota_dyn(ElementType::S32, &length, 0)? + &start)?;

        let embedding = self.weight("wte.weight")?;
        let mut x = (embedding.take(&tokens, 0)? + self.weight("wpe.weight")?.take(&positions, 0))?;
        let mut cache = Vec::new();
        for layer in 0..self.config.layers {
            let normed = self.layer_norm(&x, &format!("h.{layer}.ln_1"))?;
            let mixed = self.dense(&normed, &format!("h.{layer}.attn.c_attn"))?;
            let [queries, keys, values] = [0, 1, 2].map(|part| self.split_heads(&mixed, part));
            let keys = self.append_to_cache(2 * layer, &keys?, &start)?;
            let values = self.append_to_cache(2 * layer + 1, &values?, &start)?;
            let attended = self.attention(&queries?, &keys, &values, &positions)?;
            x = (x + self.dense(&attended, &format!("h.{layer}.attn.c_proj")))?;

            let normed = self.layer_norm(&x, &format!("h.{layer}.ln_2"))?;
            let hidden = gelu(&self.dense(&normed, &format!("h.{layer}.mlp.c_fc"))?)?;
            x = (x + self.dense(&hidden, &format!("h.{layer}.mlp.c_proj")))?;
            cache.extend([keys, values]);
        }

        let last = x.slice_in_dim_dyn(&(&self.length - 1), &self.length, 1, 0)?;
        let logits = embedding.matmul(&self.layer_norm(&last, "ln_f")?.squeeze(0)?)?;
        builder.tuple(&[vec![logits], cache].concat())
    }

    /// Makes a weight the next parameter.
    fn weight(&mut self, name: &str) -> Result<XlaOp> {
        let weight = self.weights.get(name).ok_or_else(|| Error::invalid(format!("the checkpoint has no {name}")))?;
        let number = FIRST_CACHE + 2 * self.config.layers + self.used.len();
        self.used.push(weight);
        self.builder.parameter_s(number as i64, &weight.on_device_shape()?, name)
    }

    /// A vector of weights, as a row that applies to every token.
    fn row(&mut self, name: &str) -> Result<XlaOp> {
        self.weight(name)?.broadcast(&[1])
    }

    fn dense(&mut self, x: &XlaOp, name: &str) -> Result<XlaOp> {
        x.matmul(&self.weight(&format!("{name}.weight"))?)? + self.row(&format!("{name}.bias"))
    }

    fn layer_norm(&mut self, x: &XlaOp, name: &str) -> Result<XlaOp> {
        x.layer_norm(-1, &self.row(&format!("{name}.weight"))?, &self.row(&format!("{name}.bias"))?)
    }

    /// The queries, keys or values, as `[head, token, feature]`.
    fn split_heads(&self, mixed: &XlaOp, part: i64) -> Result<XlaOp> {
        let [heads, _, features] = self.config.cache_dims();
        let parts = mixed.reshape_dyn(&[self.length.clone(), 3.into(), heads.into(), features.into()])?;
        parts.at(part, 1)?.swap_dims(0, 1)
    }

    /// One array of the cache, with `new` written at `start`. The output takes over the input's memory.
    fn append_to_cache(&self, index: usize, new: &XlaOp, start: &XlaOp) -> Result<XlaOp> {
        let (number, dims) = ((FIRST_CACHE + index) as i64, self.config.cache_dims().map(|size| size as i64));
        self.builder.setup_alias(1 + index as i64, number);
        let old = self.builder.parameter(number, ElementType::F32, &dims, &format!("cache{index}"))?;
        let zero = self.builder.c0(0i32)?;
        old.dynamic_update_slice(new, &[&zero, start, &zero])
    }

    /// Each token looks at itself and at those before it.
    fn attention(&self, queries: &XlaOp, keys: &XlaOp, values: &XlaOp, positions: &XlaOp) -> Result<XlaOp> {
        let [_, _, features] = self.config.cache_dims();
        let scores = (queries.einsum2(keys, "hqf,hkf->hqk")? / self.builder.c0((features as f32).sqrt()))?;
        let dims = scores.dims_dyn()?;
        let is_visible =
            self.builder.iota_dyn(ElementType::S32, &dims, 2)?.le(&positions.broadcast_in_dim_dyn(&dims, &[1])?)?;
        let shares = is_visible.select(&scores, &self.builder.min_value(ElementType::F32)?)?.softmax(-1)?;
        shares.einsum2(values, "hqk,hkf->qhf")?.collapse(&[1, 2])
    }
}

/// GELU, in the approximation by `tanh` that GPT-2 was trained with.
fn gelu(x: &XlaOp) -> Result<XlaOp> {
    let constant = |value: f32| x.builder().c0(value);
    let cubic = (x + ((x * x)? * x)? * constant(0.044715))?;
    let gate = ((cubic * constant((2.0 / std::f32::consts::PI).sqrt()))?.tanh()? + constant(1.0))?;
    (x * constant(0.5))? * gate
}
