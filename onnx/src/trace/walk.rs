//! Goes through a graph's nodes.

use std::collections::HashMap;

use vulkhlo_core::ir::{Element, Instr, Op, Type};
use vulkhlo_core::limits::check;
use vulkhlo_core::rewrite::{Operand, Val};
use vulkhlo_core::{Error, Result, Span};

use super::{Call, Scope};
use crate::graph::{Attribute, Callee, Graph, Node};
use crate::limits::{MAX_DEPTH, MAX_NODES};
use crate::tensor;

/// A value of ONNX. Sequences and optionals exist only while a model is lowered.
#[derive(Clone)]
pub enum Value<'g> {
    Tensor(Val<'g>),
    Sequence(Vec<Val<'g>>),
    /// An optional input that is left out, or an empty optional.
    Nothing,
}

impl<'g> From<Val<'g>> for Value<'g> {
    fn from(tensor: Val<'g>) -> Self {
        Self::Tensor(tensor)
    }
}

impl<'g> Value<'g> {
    pub fn tensor(&self) -> Result<Val<'g>> {
        match self {
            Self::Tensor(tensor) => Ok(*tensor),
            Self::Sequence(_) => Err(Error::invalid("expected a tensor, but found a sequence")),
            Self::Nothing => Err(Error::invalid("expected a tensor, but found nothing")),
        }
    }
}

pub type Bindings<'a, 'g> = HashMap<&'a str, Value<'g>>;
pub type Attributes<'a> = [(&'a str, &'a Attribute)];

/// A `u64` that tells apart the trips of the loops around a node, so that a seeded node draws other numbers in each.
/// There is none outside loops, or in a model without seeds.
pub type Stream<'g> = Option<Val<'g>>;

/// Where a node is.
pub struct Frame<'a, 'g> {
    pub values: Bindings<'a, 'g>,
    /// Those of the call of the function that it is in.
    pub attributes: &'a Attributes<'a>,
    pub stream: Stream<'g>,
    pub depth: usize,
}

impl<'g> Frame<'_, 'g> {
    pub fn get(&self, name: &str) -> Result<Value<'g>> {
        match self.values.get(name) {
            _ if name.is_empty() => Ok(Value::Nothing),
            Some(value) => Ok(value.clone()),
            None => Err(Error::invalid(format!("the value {name:?} is read, but nothing defines it"))),
        }
    }
}

impl<'g> Scope<'g> {
    /// The outputs of a graph, whose inputs and captures are `given`.
    pub(super) fn walk<'a>(
        &self,
        graph: &'a Graph,
        given: Bindings<'a, 'g>,
        attributes: &'a Attributes<'a>,
        stream: Stream<'g>,
        depth: usize,
    ) -> Result<Vec<Value<'g>>> {
        check(depth, MAX_DEPTH, "levels of nested subgraphs and functions")?;
        self.spend(1 + graph.initializers.len())?;
        let mut frame = Frame { values: given, attributes, stream, depth };
        for (name, id) in &graph.initializers {
            self.name_next(name);
            frame.values.entry(name).or_insert_with(|| self.weight(*id).into());
        }
        for node in &graph.nodes {
            let outputs = self.node(node, &frame);
            let outputs = self.graph.status().and(outputs).map_err(|error| error.about(&node.label))?;
            if let Some(extra) = node.outputs.iter().skip(outputs.len()).find(|name| !name.is_empty()) {
                return Err(Error::unsupported(format!("{}: its output {extra:?} is not supported", node.label)));
            }
            frame.values.extend(node.outputs.iter().map(String::as_str).zip(outputs));
        }
        graph.outputs.iter().map(|name| frame.get(name)).collect()
    }

    /// The stream of one trip of a loop, which is itself in the stream `outer`.
    pub fn stream_of(&self, outer: Stream<'g>, trip: impl Operand<'g>) -> Stream<'g> {
        /// Odd, so that the product loses no bit, and large, so that no two seeds' streams meet.
        const SPREAD: i64 = 0x5851_f42d_4c95_7f2d;
        self.tracer.model.is_seeded.then(|| {
            let outer = outer.unwrap_or_else(|| tensor::size(self.graph, Element::U64, 0));
            (outer + outer.like(trip).convert(Element::U64) + 1) * SPREAD
        })
    }

    /// Counts work that is about as much as lowering so many nodes.
    pub fn spend(&self, nodes: usize) -> Result<()> {
        self.tracer.nodes.set(self.tracer.nodes.get().saturating_add(nodes));
        check(self.tracer.nodes.get(), MAX_NODES, "nodes, with every function inlined and loop unrolled,")
    }

    /// Names the next instructions.
    pub(super) fn name_next(&self, name: &str) {
        let (op, ty, span) = (Op::AfterAll, Type::Token, Span::default());
        self.graph.set_origin(&Instr { op, operands: Vec::new(), ty, name: name.into(), span });
    }

    fn node<'a>(&self, node: &'a Node, frame: &'a Frame<'a, 'g>) -> Result<Vec<Value<'g>>> {
        self.spend(1)?;
        self.name_next(node.outputs.first().map_or("", String::as_str));
        let inputs = node.inputs.iter().map(|name| frame.get(name)).collect::<Result<Vec<_>>>()?;
        let resolve = |(name, attribute): &'a (String, Attribute)| match attribute {
            Attribute::Reference(outer) => {
                frame.attributes.iter().find(|(own, _)| own == outer).map(|&(_, value)| (name.as_str(), value))
            }
            attribute => Some((name.as_str(), attribute)),
        };
        let mut attributes: Vec<_> = node.attributes.iter().filter_map(resolve).collect();
        match node.callee {
            Callee::Operator(operator, version) => {
                (operator.lower)(&Call { scope: self, frame, node, version, inputs, attributes }).map(|all| all.0)
            }
            Callee::Function(index) => {
                let function = &self.tracer.model.functions[&index];
                attributes.extend(function.defaults.iter().map(|(name, value)| (name.as_str(), value)));
                let inputs = inputs.into_iter().chain(std::iter::repeat(Value::Nothing));
                let given = function.body.inputs.iter().map(String::as_str).zip(inputs).collect();
                self.walk(&function.body, given, &attributes, frame.stream, frame.depth + 1)
            }
        }
    }
}
