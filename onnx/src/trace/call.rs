//! A node as its operator sees it.

use std::ops::Deref;

use vulkhlo_core::ir::Element;
use vulkhlo_core::rewrite::Val;
use vulkhlo_core::{Error, Result};

use super::walk::Frame;
use super::{Bindings, Scope, Stream, Value};
use crate::graph::{Attribute, Graph, Node};
use crate::read::element;

/// An input or attribute of the wrong kind is an error of the graph, which is reported when the operator is done.
pub struct Call<'a, 'g> {
    pub(super) scope: &'a Scope<'g>,
    pub(super) frame: &'a Frame<'a, 'g>,
    pub(super) node: &'a Node,
    /// Of the operator's domain.
    pub version: i64,
    pub inputs: Vec<Value<'g>>,
    pub(super) attributes: Vec<(&'a str, &'a Attribute)>,
}

impl<'g> Deref for Call<'_, 'g> {
    type Target = Scope<'g>;
    fn deref(&self) -> &Scope<'g> {
        self.scope
    }
}

macro_rules! attribute_methods {
    ($($method:ident $variant:ident $what:literal |$value:ident| -> $ty:ty { $result:expr })*) => {$(
        pub fn $method(&self, name: &str) -> Option<$ty> {
            match self.attribute(name)? {
                Attribute::$variant($value) => return Some($result),
                _ => self.graph.fail(Error::invalid(format!("the attribute {name} must be {}", $what))),
            };
            None
        }
    )*};
}

impl<'a, 'g> Call<'a, 'g> {
    pub fn value(&self, index: usize) -> &Value<'g> {
        self.inputs.get(index).unwrap_or(&Value::Nothing)
    }

    pub fn optional(&self, index: usize) -> Option<Val<'g>> {
        match self.value(index) {
            Value::Nothing => None,
            value => Some(value.tensor().unwrap_or_else(|error| self.graph.fail(error))),
        }
    }

    pub fn input(&self, index: usize) -> Result<Val<'g>> {
        self.value(index).tensor().map_err(|error| error.about(format_args!("input {index}")))
    }

    /// An input that must have this many axes.
    pub fn ranked(&self, index: usize, ranks: impl std::ops::RangeBounds<usize>) -> Result<Val<'g>> {
        let x = self.input(index)?;
        ensure!(ranks.contains(&x.rank()), "input {index} has the wrong number of axes: it is {}", x.ty());
        Ok(x)
    }

    /// An optional input of one element, as a scalar.
    pub fn scalar(&self, index: usize) -> Option<Val<'g>> {
        self.optional(index).filter(|x| !x.is_empty()).map(|x| x.reshape(&[]))
    }

    pub fn tensors(&self) -> Result<Vec<Val<'g>>> {
        (0..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub fn wants(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        self.attributes.iter().find(|(own, _)| *own == name).map(|&(_, value)| value)
    }

    attribute_methods! {
        int Int "an integer" |value| -> i64 { *value }
        float Float "a float" |value| -> f64 { f64::from(*value) }
        text Text "a string" |value| -> &'a str { value }
        ints Ints "a list of integers" |values| -> &'a [i64] { values }
        floats Floats "a list of floats" |values| -> &'a [f32] { values }
        texts Texts "a list of strings" |values| -> &'a [String] { values }
        weight_id Tensor "a tensor" |id| -> crate::graph::WeightId { *id }
        optional_subgraph Graph "a graph" |graph| -> &'a Graph { graph }
    }

    pub fn tensor(&self, name: &str) -> Option<Val<'g>> {
        self.weight_id(name).map(|id| self.weight(id))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name).is_some_and(|value| value != 0)
    }

    /// A required attribute that counts something.
    pub fn positive(&self, name: &str) -> Result<i64> {
        let value = self.int(name).filter(|value| (1..1 << 31).contains(value));
        value.ok_or_else(|| Error::invalid(format!("the attribute {name} must be a positive number")))
    }

    /// The place of a string attribute among `choices`, of which the first is the default.
    pub fn choice(&self, name: &str, choices: &[&str]) -> Result<usize> {
        let Some(text) = self.text(name) else { return Ok(0) };
        choices.iter().position(|choice| *choice == text).ok_or_else(|| {
            Error::unsupported(format!("the {name} {text:?} is not supported; these are: {}", choices.join(", ")))
        })
    }

    pub fn element(&self, name: &str) -> Result<Option<Element>> {
        self.int(name).filter(|&code| code != 0).map(element).transpose()
    }

    /// The attribute `axis`, of a tensor of this rank.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        crate::tensor::axis(self.int("axis").unwrap_or(default), rank)
    }

    /// A list that older opsets have as an attribute, and newer ones as an input.
    pub fn list(&self, name: &str, input: usize) -> Result<Option<Vec<i64>>> {
        match self.ints(name) {
            Some(values) => Ok(Some(values.into())),
            None => self.optional(input).map(|x| self.numbers(x)).transpose(),
        }
    }

    /// The same for a list of sizes.
    pub fn size_list(&self, name: &str, input: usize) -> Result<Option<Vec<vulkhlo_core::Dim>>> {
        match self.ints(name) {
            Some(values) => Ok(Some(values.iter().map(|&value| value.into()).collect())),
            None => self.optional(input).map(|x| self.sizes(x)).transpose(),
        }
    }

    pub fn subgraph(&self, name: &str) -> Result<&'a Graph> {
        self.optional_subgraph(name).ok_or_else(|| Error::invalid(format!("the attribute {name} is missing")))
    }

    /// The values that a subgraph reads from around the node.
    pub fn captures(&self, graph: &'a Graph) -> Result<Bindings<'a, 'g>> {
        graph.captures.iter().map(|name| Ok((name.as_str(), self.frame.get(name)?))).collect()
    }

    pub fn stream(&self) -> Stream<'g> {
        self.frame.stream
    }

    /// The attribute `seed` as bits. It is a float for some operators, and an integer for others.
    pub fn seed(&self) -> Option<i64> {
        match self.attribute("seed")? {
            Attribute::Int(seed) => Some(*seed),
            _ => self.float("seed").map(|seed| seed.to_bits() as i64),
        }
    }

    /// Lowers a subgraph in place.
    pub fn inline(&self, graph: &'a Graph, stream: Stream<'g>, arguments: Vec<Value<'g>>) -> Result<Vec<Value<'g>>> {
        self.lower_in(self.scope, graph, self.captures(graph)?, stream, arguments)
    }

    /// Lowers a subgraph in any scope.
    pub fn lower_in<'f>(
        &self,
        scope: &Scope<'f>,
        graph: &'a Graph,
        mut given: Bindings<'a, 'f>,
        stream: Stream<'f>,
        arguments: Vec<Value<'f>>,
    ) -> Result<Vec<Value<'f>>> {
        let (takes, count) = (graph.inputs.len(), arguments.len());
        ensure!(takes == count, "its subgraph takes {takes} inputs, but is given {count}");
        given.extend(graph.inputs.iter().map(String::as_str).zip(arguments));
        let outputs = scope.walk(graph, given, self.frame.attributes, stream, self.frame.depth + 1);
        self.name_next(self.node.outputs.first().map_or("", String::as_str));
        outputs
    }

    /// Lowers a branch or a loop as one of the IR, unless an earlier trace found that it cannot be one.
    pub fn structured<T>(&self, lower: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        if self.tracer.inlined.contains(&self.node.id) {
            return Ok(None);
        }
        let reads = self.tracer.reads.borrow().len();
        let result = lower().and_then(|result| self.graph.status().map(|()| result));
        let awaits_answer = self.tracer.reads.borrow()[reads..].iter().any(|read| !read.is_answered);
        if result.is_err() && !awaits_answer && self.tracer.to_inline.get().is_none() {
            self.tracer.to_inline.set(Some(self.node.id));
        }
        result.map(Some)
    }
}
