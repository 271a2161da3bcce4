//! GPT-2 as an XLA computation.

use vulkhlo::{ElementType, Result, XlaOp};
use vulkhlo_examples::decoder::{CacheShape, Model, Tracer, causal_softmax};

/// The sizes of a model.
pub struct Gpt2 {
    pub layers: usize,
    pub heads: usize,
    pub width: usize,
}

impl Model for Gpt2 {
    fn cache_shape(&self) -> CacheShape {
        let Self { layers, heads, width } = *self;
        CacheShape { element: ElementType::F32, layers, heads, features: width / heads }
    }

    fn trace(&self, tracer: &mut Tracer, tokens: &XlaOp, positions: &XlaOp) -> Result<(XlaOp, XlaOp)> {
        let embedding = tracer.weight("wte.weight")?.stored;
        let mut x = (embedding.take(tokens, 0)? + tracer.weight("wpe.weight")?.stored.take(positions, 0))?;
        let divisor = x.builder().c0((self.cache_shape().features as f32).sqrt())?;
        for layer in 0..self.layers {
            let normed = layer_norm(tracer, &x, &format!("h.{layer}.ln_1"))?;
            let mixed = dense(tracer, &normed, &format!("h.{layer}.attn.c_attn"))?;
            let [queries, keys, values] = [0, 1, 2].map(|part| self.split_heads(&mixed, part));
            let [keys, values] = tracer.append(layer, [keys?, values?])?;
            let scores = (queries?.einsum2(&keys, "hqf,hkf->hqk")? / &divisor)?;
            let attended = causal_softmax(&scores, positions)?.einsum2(&values, "hqk,hkf->qhf")?.collapse(&[1, 2])?;
            x = (x + dense(tracer, &attended, &format!("h.{layer}.attn.c_proj")))?;

            let normed = layer_norm(tracer, &x, &format!("h.{layer}.ln_2"))?;
            let hidden = gelu(&dense(tracer, &normed, &format!("h.{layer}.mlp.c_fc"))?)?;
            x = (x + dense(tracer, &hidden, &format!("h.{layer}.mlp.c_proj")))?;
        }
        Ok((layer_norm(tracer, &x, "ln_f")?, embedding))
    }
}

impl Gpt2 {
    /// The queries, keys or values, as `[head, token, feature]`.
    fn split_heads(&self, mixed: &XlaOp, part: i64) -> Result<XlaOp> {
        let CacheShape { heads, features, .. } = self.cache_shape();
        let parts = mixed.reshape_dyn(&[mixed.dims_dyn()?.remove(0), 3.into(), heads.into(), features.into()])?;
        parts.at(part, 1)?.swap_dims(0, 1)
    }
}

/// A vector of weights, as a row that applies to every token.
fn row(tracer: &mut Tracer, name: &str) -> Result<XlaOp> {
    tracer.weight(name)?.stored.broadcast(&[1])
}

fn dense(tracer: &mut Tracer, x: &XlaOp, name: &str) -> Result<XlaOp> {
    x.matmul(&tracer.weight(&format!("{name}.weight"))?.stored)? + row(tracer, &format!("{name}.bias"))
}

fn layer_norm(tracer: &mut Tracer, x: &XlaOp, name: &str) -> Result<XlaOp> {
    x.layer_norm(-1, &row(tracer, &format!("{name}.weight"))?, &row(tracer, &format!("{name}.bias"))?)
}

/// GELU, in the approximation by `tanh` that GPT-2 was trained with.
fn gelu(x: &XlaOp) -> Result<XlaOp> {
    let constant = |value: f32| x.builder().c0(value);
    let cubic = (x + ((x * x)? * x)? * constant(0.044715))?;
    let gate = ((cubic * constant((2.0 / std::f32::consts::PI).sqrt()))?.tanh()? + constant(1.0))?;
    (x * constant(0.5))? * gate
}
