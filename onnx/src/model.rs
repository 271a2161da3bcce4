//! A model that has been read.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use vulkhlo_core::ir::{Element, Module, TensorType};
use vulkhlo_core::read::OnnxReader;
use vulkhlo_core::{Dim, ElementType, Error, Result, SymbolValues, XlaComputation};
use vulkhlo_proto::prost::bytes::Bytes;

use crate::graph::{Function, Graph, Weight, WeightId};
use crate::trace::{self, Facts};
use crate::{plan, read};

inventory::submit! {
    OnnxReader(|bytes, path| Model::new(Bytes::copy_from_slice(bytes), path)?.module(&[]))
}

/// An input of a model: one that has no initializer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    pub(crate) name: String,
    pub(crate) element: Element,
    pub(crate) dims: Option<Vec<Dim>>,
}

impl Input {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn element_type(&self) -> ElementType {
        self.element.into()
    }

    /// The size of each axis, unless the model leaves even the rank open. A named axis is a symbol of that name, and
    /// an open one without a name is called after the input and its number: `x_0`.
    pub fn dims(&self) -> Option<&[Dim]> {
        self.dims.as_deref()
    }

    pub(crate) fn ty(&self) -> Option<TensorType> {
        self.dims().map(|dims| TensorType::new(self.element, dims))
    }
}

/// Its type, as in `f32[batch,3]`.
impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ty() {
            Some(ty) => ty.fmt(f),
            None => write!(f, "{}[...]", self.element),
        }
    }
}

pub(crate) struct Contents {
    pub name: String,
    pub file: Option<String>,
    /// As the file declares them.
    pub inputs: Vec<Input>,
    pub graph: Graph,
    pub functions: HashMap<usize, Function>,
    pub weights: Vec<Weight>,
    /// Whether any node has a `seed`.
    pub is_seeded: bool,
    pub metadata: Vec<(String, String)>,
}

/// An ONNX model whose operators are all supported. Clones share it.
#[derive(Clone)]
pub struct Model {
    pub(crate) contents: Arc<Contents>,
    inputs: Vec<Input>,
}

impl Model {
    /// Reads a model. Its file and those of its weights are mapped, so they must not change while it lives.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let model = read::map(path).map_err(Error::from).and_then(|bytes| Self::new(bytes, Some(path)));
        model.map_err(|error| error.in_file(&path.display().to_string()))
    }

    /// Reads a model that holds all its weights, from a `Vec<u8>` or the result of `include_bytes!`, with no copy.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        Self::new(Bytes::from_owner(bytes), None)
    }

    fn new(bytes: Bytes, path: Option<&Path>) -> Result<Self> {
        let contents = read::read(bytes, path)?;
        Ok(Self { inputs: contents.inputs.clone(), contents: Arc::new(contents) })
    }

    /// The name of its graph.
    pub fn name(&self) -> &str {
        &self.contents.name
    }

    /// Its inputs, in order.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The names of its outputs, in order.
    pub fn output_names(&self) -> &[String] {
        &self.contents.graph.outputs
    }

    /// The names of its initializers, in order.
    pub fn weight_names(&self) -> impl Iterator<Item = &str> {
        self.contents.graph.initializers.iter().map(|(name, _)| name.as_str())
    }

    /// A copy of the initializer of this name.
    pub fn weight(&self, name: &str) -> Result<vulkhlo_core::Literal> {
        self.contents.weights[self.weight_id(name)?.index()].to_tensor().map(Into::into)
    }

    /// The entry of its `metadata_props` that has this key.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.contents.metadata.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str())
    }

    /// The model with some of its named axes fixed. Kernels for constant sizes are faster.
    pub fn with_sizes(mut self, sizes: &SymbolValues) -> Result<Self> {
        for (symbol, size) in sizes.iter() {
            let dims = self.inputs.iter_mut().filter_map(|input| input.dims.as_mut()).flatten();
            let named: Vec<_> = dims.filter(|dim| dim.as_symbol() == Some(symbol)).collect();
            ensure!(!named.is_empty(), "no input of the model has an axis named {:?}", symbol.name());
            named.into_iter().for_each(|dim| *dim = size.into());
        }
        Ok(self)
    }

    /// The model as one computation, with its weights as constants and its named axes as symbolic sizes.
    ///
    /// It fails if a shape depends on the values of a tensor. A [`Runner`](crate::Runner) runs such models too.
    pub fn computation(&self) -> Result<XlaComputation> {
        self.computation_with(&[])
    }

    /// The [`computation`](Self::computation), but with these weights as parameters after the inputs, so that they can
    /// be differentiated by and trained.
    pub fn computation_with(&self, weights: &[&str]) -> Result<XlaComputation> {
        self.module(weights).map(Into::into).map_err(|error| self.blame(error))
    }

    fn module(&self, weights: &[&str]) -> Result<Module> {
        let mut facts = Facts::declared(self)?;
        for name in weights {
            let id = self.weight_id(name)?;
            ensure!(!facts.parameters.contains(&id), "the weight {name:?} is named twice");
            facts.parameters.push(id);
        }
        trace::trace(self, &facts, |trace| plan::single_module(trace, weights))
    }

    fn weight_id(&self, name: &str) -> Result<WeightId> {
        let found = self.contents.graph.initializers.iter().find(|(own, _)| own == name);
        found.map(|(_, id)| *id).ok_or_else(|| Error::invalid(format!("the model has no weight named {name:?}")))
    }

    /// Names the model's file in an error.
    pub(crate) fn blame(&self, error: Error) -> Error {
        self.contents.file.iter().fold(error, |error, file| error.in_file(file))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("name", &self.name()).field("inputs", &self.inputs).field("outputs", &self.output_names()).finish()
    }
}
