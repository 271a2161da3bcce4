//! Lowers a model to one graph of the IR, node by node.
//!
//! Sizes stay symbolic. Where lowering must choose by a size, it takes the choice that fits the [`Facts`], and notes a
//! [guard](guards) under which that is right. Where it needs a tensor's value, it works that out from
//! [sizes and constants](known), or else notes a [read](reads). A run that breaks a guard has the model traced again.

mod call;
mod facts;
mod guards;
mod known;
mod reads;
mod walk;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use vulkhlo_core::ir::InstrId;
use vulkhlo_core::rewrite::{Graph, Val};
use vulkhlo_core::{Error, Result};

pub use self::call::Call;
pub use self::facts::Facts;
pub use self::guards::holds;
pub use self::reads::{Expected, Read, integers};
pub use self::walk::{Bindings, Stream, Value};
use crate::Model;
use crate::graph::WeightId;
use crate::model::Contents;

/// Weights with more elements than this are parameters. The others are constants, which can fold.
const MAX_CONSTANT: usize = 16;

/// What a parameter of the graph stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Input(usize),
    Weight(WeightId),
}

/// What all the graphs of one trace share.
pub struct Tracer<'m> {
    pub model: &'m Contents,
    pub facts: &'m Facts<'m>,
    /// By the parameter's number.
    pub sources: RefCell<Vec<Source>>,
    pub guards: RefCell<guards::Guards>,
    pub reads: RefCell<Vec<Read>>,
    /// The branches and loops that cannot be the IR's, and are specialized or unrolled instead.
    inlined: &'m HashSet<usize>,
    /// One that turned out to be such.
    to_inline: Cell<Option<usize>>,
    nodes: &'m Cell<usize>,
    /// How many random operators without a seed have been lowered.
    pub draws: Cell<i64>,
}

/// One graph under construction: the model's, or that of a branch or a loop's body.
pub struct Scope<'g> {
    pub graph: &'g Graph,
    pub tracer: &'g Tracer<'g>,
    is_top: bool,
    known: RefCell<known::Memo>,
}

pub struct Trace<'g> {
    pub graph: &'g Graph,
    pub tracer: &'g Tracer<'g>,
    /// If this is an error and some read has no answer yet, the answer may mend it.
    pub outputs: Result<Vec<InstrId>>,
}

/// Traces a model, and lends the trace to `finish`.
pub fn trace<T>(model: &Model, facts: &Facts, finish: impl FnOnce(Trace) -> Result<T>) -> Result<T> {
    let (mut inlined, nodes) = (HashSet::new(), Cell::new(0));
    loop {
        let graph = Graph::entry("main".into(), true);
        let tracer = Tracer {
            model: &model.contents,
            facts,
            sources: RefCell::default(),
            guards: RefCell::new(guards::Guards::new(facts.hints.clone())),
            reads: RefCell::default(),
            inlined: &inlined,
            to_inline: Cell::new(None),
            nodes: &nodes,
            draws: Cell::new(0),
        };
        let outputs = Scope { graph: &graph, tracer: &tracer, is_top: true, known: RefCell::default() }.model();
        match tracer.to_inline.get() {
            Some(node) => inlined.insert(node),
            None => return finish(Trace { graph: &graph, tracer: &tracer, outputs }),
        };
    }
}

impl<'g> Scope<'g> {
    /// The scope of a computation that this one calls.
    pub fn nested<'f>(&'f self, graph: &'f Graph) -> Scope<'f> {
        Scope { graph, tracer: self.tracer, is_top: false, known: RefCell::default() }
    }

    fn model(&self) -> Result<Vec<InstrId>> {
        let Tracer { model, facts, .. } = self.tracer;
        let mut given = Bindings::new();
        for (index, (input, ty)) in model.inputs.iter().zip(&facts.inputs).enumerate() {
            self.tracer.sources.borrow_mut().push(Source::Input(index));
            self.name_next(&input.name);
            given.insert(&input.name, self.graph.parameter(ty.clone()).into());
        }
        self.graph.status()?;
        let outputs = self.walk(&model.graph, given, &[], None, 0)?;
        let tensor = |(value, name): (Value, &String)| match value {
            Value::Tensor(tensor) => Ok(tensor.id),
            _ => Err(Error::unsupported(format!("the output {name:?} is not a tensor"))
                .help("export the model with tensors as its outputs")),
        };
        outputs.into_iter().zip(&model.graph.outputs).map(tensor).collect()
    }

    pub fn weight(&self, id: WeightId) -> Val<'g> {
        let weight = &self.tracer.model.weights[id.index()];
        let is_large = weight.bytes.len() > MAX_CONSTANT * weight.element.bytes();
        if self.is_top && (is_large || self.tracer.facts.parameters.contains(&id)) {
            self.tracer.sources.borrow_mut().push(Source::Weight(id));
            return self.graph.parameter(weight.ty());
        }
        self.graph.constant(weight.to_tensor())
    }
}
