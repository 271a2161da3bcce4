//! Runs a language model a few tokens at a time, with a key/value cache that never leaves the device.

use vulkhlo::{
    Dim, ElementType, Error, Literal, PjRtBuffer, PjRtClient, PjRtLoadedExecutable, PrimitiveType, Profile, Result,
    XlaBuilder, XlaOp,
};

use crate::weights::{Weight, Weights};

/// Attention reads the cache up to the next multiple of this many positions, so that its sizes seldom change.
const WINDOW_STEP: usize = 64;

/// A longer prompt is read in several runs, which bounds the arena.
pub const MAX_BATCH: usize = 512;

/// A causal language model.
pub trait Model {
    /// What it keeps of each token.
    fn cache_shape(&self) -> CacheShape;

    /// The most tokens that it should read in one run.
    fn max_batch(&self) -> usize {
        MAX_BATCH
    }

    /// Reads `tokens`, which are at `positions`. Gives the final states, `[token, width]`, and the matrix that
    /// [`project`]s them to logits.
    fn trace(&self, tracer: &mut Tracer, tokens: &XlaOp, positions: &XlaOp) -> Result<(XlaOp, XlaOp)>;
}

/// Each layer keeps keys and values of `[head, position, feature]`.
#[derive(Clone, Copy)]
pub struct CacheShape {
    pub element: ElementType,
    pub layers: usize,
    pub heads: usize,
    pub features: usize,
}

impl CacheShape {
    /// The size of a cache for `context` tokens.
    pub fn bytes(&self, context: usize) -> u64 {
        let factors = [2, self.element.element_size_in_bytes(), self.layers, self.heads, self.features, context];
        factors.iter().fold(1, |bytes, &factor| bytes.saturating_mul(factor as u64))
    }
}

/// What a model is compiled for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Any number of tokens, and the logits after the last.
    Generating,
    /// Any number of tokens, and the logits after each.
    Scoring,
    /// One token, with no named size: what `Generating` is measured against.
    Static,
}

/// A model on a device, and the tokens that it has read.
pub struct Decoder<'a> {
    /// Its parameters are the tokens, the position of the first, an empty array whose first size is how much of the cache
    /// to attend to, the cache and the weights. Its outputs are the logits and the cache.
    executable: PjRtLoadedExecutable,
    weights: Vec<&'a PjRtBuffer>,
    cache: Vec<PjRtBuffer>,
    tokens: Vec<u32>,
    context: usize,
    batch: usize,
    window_step: usize,
    vocabulary: usize,
}

/// The number of the cache's first parameter.
const FIRST_CACHE: usize = 3;

impl<'a> Decoder<'a> {
    /// Compiles a model, with a cache that has room for `context` tokens.
    pub fn new(
        client: &PjRtClient,
        model: &dyn Model,
        weights: &'a Weights,
        context: usize,
        mode: Mode,
    ) -> Result<Self> {
        let (length, window, batch, window_step) = match mode {
            Mode::Static => ([Dim::ONE], context.into(), 1, context),
            _ => ([Dim::symbol("length")], Dim::symbol("window"), model.max_batch(), WINDOW_STEP),
        };
        let CacheShape { element, layers, heads, features } = model.cache_shape();
        let (builder, dims) = (XlaBuilder::new("decoder"), [heads, context, features]);
        let tokens = builder.parameter_dyn(0, ElementType::U32, &length, "tokens")?;
        let start = builder.parameter(1, ElementType::S32, &[], "start")?;
        builder.parameter_dyn(2, ElementType::S32, &[window.clone(), Dim::ZERO], "window")?;
        let positions = (builder.iota_dyn(ElementType::S32, &length, 0)? + &start)?;
        let cache = (0..2 * layers).map(|index| {
            let number = (FIRST_CACHE + index) as i64;
            // The output takes over the input's memory.
            builder.setup_alias(1 + index as i64, number);
            builder.parameter(number, element, &dims.map(|size| size as i64), &format!("cache{index}"))
        });
        let mut tracer = Tracer { start, window, cache: cache.collect::<Result<_>>()?, weights, used: Vec::new() };
        let (states, head) = model.trace(&mut tracer, &tokens, &positions)?;
        let logits = project(&if mode == Mode::Scoring { states } else { last_row(&states)? }, &head)?;
        let executable = builder.tuple(&[vec![logits], tracer.cache].concat())?.build()?.compile(client)?;

        let zeros = Literal::create_from_shape(element.primitive_type(), &dims);
        let cache = (0..2 * layers).map(|_| client.buffer_from_host_literal(None, &zeros)).collect::<Result<_>>()?;
        let (weights, vocabulary) = (tracer.used, head.dim2()?.0);
        Ok(Self { executable, weights, cache, tokens: Vec::new(), context, batch, window_step, vocabulary })
    }

    /// The client that it runs on.
    pub fn client(&self) -> &PjRtClient {
        self.executable.client()
    }

    /// The number of logits for one token.
    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    /// How many more tokens the cache can take.
    pub fn room(&self) -> usize {
        self.context - self.tokens.len()
    }

    /// The positions that attention reads once the cache holds this many tokens.
    pub fn window(&self, tokens: usize) -> usize {
        tokens.next_multiple_of(self.window_step).min(self.context)
    }

    /// Runs the model before it is timed, since some drivers compile a kernel when it first runs.
    pub fn warm_up(&mut self) -> Result<()> {
        for length in (1..=self.context.min(2)).rev() {
            self.read(&vec![0; length])?.wait()?;
            self.rewind_to(&[]);
        }
        Ok(())
    }

    /// Forgets the tokens from where they part from `text`. Gives what is left to read, which includes its last token.
    pub fn rewind_to<'t>(&mut self, text: &'t [u32]) -> &'t [u32] {
        let shared = self.tokens.iter().zip(text).take_while(|(read, wanted)| read == wanted).count();
        self.tokens.truncate(shared.min(text.len().saturating_sub(1)));
        &text[self.tokens.len()..]
    }

    /// Reads tokens, in as many runs as it takes, and gives the `f32` logits of the last run.
    pub fn read(&mut self, tokens: &[u32]) -> Result<PjRtBuffer> {
        let mut logits = Err(Error::invalid("there is no token to read"));
        for batch in tokens.chunks(self.batch) {
            let mut outputs = self.call(batch, |step, arguments| step.execute_b(arguments))?.remove(0);
            self.cache = outputs.split_off(1);
            self.tokens.extend(batch);
            logits = Ok(outputs.remove(0));
        }
        logits
    }

    /// Times each kernel of the first run that [`read`](Self::read) would make.
    pub fn profile(&self, tokens: &[u32]) -> Result<Profile> {
        self.call(&tokens[..tokens.len().min(self.batch)], |step, arguments| step.profile(arguments))
    }

    fn call<T>(&self, tokens: &[u32], run: fn(&PjRtLoadedExecutable, &[&PjRtBuffer]) -> Result<T>) -> Result<T> {
        if tokens.len() > self.room() {
            return Err(Error::invalid(format!("the cache has room for {} tokens", self.context)));
        }
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= self.vocabulary) {
            return Err(Error::invalid(format!("the tokenizer gives {token}, but the model has no such token")));
        }
        let (client, start) = (self.client(), self.tokens.len());
        let window = self.window(start + tokens.len());
        let inputs: [_; FIRST_CACHE] = [
            client.buffer_from_host_buffer(tokens, &[tokens.len()], None)?,
            client.buffer_from_host_buffer(&[start as i32], &[], None)?,
            client.buffer_from_host_buffer::<i32>(&[], &[window, 0], None)?,
        ];
        run(&self.executable, &Vec::from_iter(inputs.iter().chain(&self.cache).chain(self.weights.iter().copied())))
    }
}

/// Gives a model its weights and its cache while it is built.
pub struct Tracer<'a> {
    start: XlaOp,
    window: Dim,
    cache: Vec<XlaOp>,
    weights: &'a Weights,
    /// The weights that are parameters so far, in order.
    used: Vec<&'a PjRtBuffer>,
}

impl Tracer<'_> {
    /// Makes a weight the next parameter.
    pub fn weight(&mut self, name: &str) -> Result<Weight> {
        let ((buffer, blocks), number) = (self.weights.get(name)?, FIRST_CACHE + self.cache.len() + self.used.len());
        self.used.push(buffer);
        let stored = self.start.builder().parameter_s(number as i64, &buffer.on_device_shape()?, name)?;
        Ok(Weight { stored, blocks: *blocks })
    }

    /// Writes the new tokens' keys and values into a layer's cache, and gives all that there are to attend to.
    pub fn append(&mut self, layer: usize, keys_and_values: [XlaOp; 2]) -> Result<[XlaOp; 2]> {
        let zero = self.start.builder().c0(0i32)?;
        for (cached, new) in self.cache[2 * layer..].iter_mut().zip(keys_and_values) {
            *cached = cached.dynamic_update_slice(&new, &[&zero, &self.start, &zero])?;
        }
        let visible = |part: usize| self.cache[2 * layer + part].slice_in_dim_dyn(&Dim::ZERO, &self.window, 1, 1);
        Ok([visible(0)?, visible(1)?])
    }
}

/// `x` times the transpose of `weight`, which is `[out, in]`: operands of the weight's type, and a result of `f32`.
pub fn project(x: &XlaOp, weight: &XlaOp) -> Result<XlaOp> {
    let last = x.rank()? as i64 - 1;
    x.convert(weight.ty()?)?.dot_general_with_type(weight, &[last], &[1], &[], &[], PrimitiveType::F32)
}

/// The last row of a matrix, as a vector.
fn last_row(x: &XlaOp) -> Result<XlaOp> {
    let length = &x.dims_dyn()?[0];
    x.slice_in_dim_dyn(&(length - 1), length, 1, 0)?.squeeze(0)
}

/// The softmax of `f32` scores of `[.., query, key]`, in which each query sees the keys up to its own position.
pub fn causal_softmax(scores: &XlaOp, positions: &XlaOp) -> Result<XlaOp> {
    let (builder, dims) = (scores.builder(), scores.dims_dyn()?);
    let key_axis = dims.len() as i64 - 1;
    let keys = builder.iota_dyn(ElementType::S32, &dims, key_axis)?;
    let is_visible = keys.le(&positions.broadcast_in_dim_dyn(&dims, &[key_axis - 1])?)?;
    is_visible.select(scores, &builder.min_value(ElementType::F32)?)?.softmax(-1)
}
