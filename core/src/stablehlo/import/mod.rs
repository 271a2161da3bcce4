//! The generic tree to the IR: running through regions, and the values that ops take and give.
//!
//! A function is imported once for each set of argument types and known sizes that it is called with.

mod chlo;
mod collectives;
mod control;
mod custom_calls;
mod entry;
mod folding;
mod movement;
mod ops;
mod quantized;
mod reductions;
mod shards;
mod sizes;
mod symbols;
mod values;

use std::collections::HashMap;
use std::rc::Rc;

pub use self::entry::{Options, import};
use self::sizes::Sizes;
use self::values::{Frame, Value};
use super::names::is_known_attribute;
use super::sharding::Mesh;
use super::tree::{Operation, Region, Tree, ValueId};
use crate::ir::{CompId, Computation, InstrId, Op};
use crate::read::Elided;
use crate::{Error, Result, limits};

struct Importer<'t> {
    tree: &'t Tree,
    functions: HashMap<&'t str, &'t Operation>,
    meshes: HashMap<&'t str, Rc<Mesh>>,
    /// The shardings that custom calls have given their results, in HLO's syntax.
    annotations: HashMap<ValueId, &'t str>,
    elided: Elided<'t>,
    replicas: usize,
    partitions: usize,
    /// Whether small integer tensors are evaluated, which only a module with dynamic shapes needs.
    folds_sizes: bool,

    computations: Vec<Computation>,
    calls: HashMap<control::Call<'t>, control::Callee>,
    sizes: Sizes,
    /// The computation that is being built.
    frame: Frame,
    /// How many regions are open, through all calls.
    depth: usize,
    /// How many more ops may be imported. A function that is imported many times could make a short file slow.
    budget: usize,
    has_failed: bool,
}

impl<'t> Importer<'t> {
    fn new(tree: &'t Tree, elided: Elided<'t>) -> Result<Self> {
        let (mut functions, mut meshes) = (HashMap::new(), HashMap::new());
        for op in &tree.module.region(0)?.operations {
            let span = &tree.locations[op.location].span;
            let name = op.attrs.str("sym_name");
            let is_new = match &*op.name {
                "func.func" => functions.insert(name.clone()?, op).is_none(),
                "sdy.mesh" => {
                    limits::check(meshes.len() + 1, 1024, "meshes")?;
                    let mesh = op.attrs.required("mesh", |mesh| Mesh::read(mesh.entries()?));
                    meshes.insert(name.clone()?, Rc::new(mesh.map_err(|error| error.at(span))?)).is_none()
                }
                other => return Err(Error::invalid(format!("{other} cannot stand outside a function")).at(span)),
            };
            if !is_new {
                return Err(Error::invalid(format!("@{} is defined twice", name?)).at(span));
            }
        }
        let count = |name| Ok::<_, Error>(tree.module.attrs.optional(name, |count| count.index())?.unwrap_or(1));
        let (replicas, partitions) = (count("mhlo.num_replicas")?, count("mhlo.num_partitions")?);
        limits::check(replicas.max(1).saturating_mul(partitions), limits::MAX_DEVICES, "devices")?;
        Ok(Self {
            tree,
            functions,
            meshes,
            annotations: HashMap::new(),
            elided,
            replicas,
            partitions,
            folds_sizes: tree.module.any(&folding::takes_sizes),
            computations: Vec::new(),
            calls: HashMap::new(),
            sizes: Sizes::default(),
            frame: Frame::new("main"),
            depth: 0,
            budget: (1 << 16) + 64 * tree.module.op_count(),
            has_failed: false,
        })
    }

    /// Imports a region's ops into the current computation, and gives what it returns.
    fn inline(&mut self, region: &'t Region, arguments: Vec<Value>) -> Result<Vec<Value>> {
        self.depth += 1;
        limits::check(self.depth, limits::MAX_CALL_DEPTH, "levels of nested calls and regions")?;
        self.define(&region.arguments, arguments, "arguments")?;
        let Some((last, body)) = region.operations.split_last().filter(|(last, _)| last.name.ends_with(".return"))
        else {
            return Err(Error::invalid("a region does not end with a return"));
        };
        for op in body {
            self.operation(op)?;
        }
        self.depth -= 1;
        self.operands(last)
    }

    fn operation(&mut self, op: &'t Operation) -> Result<()> {
        let location = &self.tree.locations[op.location];
        self.frame.builder.name = location.name.clone().unwrap_or_default();
        self.frame.builder.span = location.span.clone();
        let imported = self.results(op).and_then(|results| self.define(&op.results, results, "results"));
        imported.map_err(|error| {
            // Only the innermost op is named, and the builder names it by itself.
            let is_named = std::mem::replace(&mut self.has_failed, true) || error.span().line != 0;
            if is_named { error } else { error.about(&op.name) }.at(&location.span)
        })
    }

    /// The ops that hold or call regions come first, so that deep nesting keeps only small frames on the stack.
    fn results(&mut self, op: &'t Operation) -> Result<Vec<Value>> {
        self.check(op)?;
        let operands = self.operands(op)?;
        match &*op.name {
            "func.call" => self.call(op.attrs.str("callee")?, operands),
            "stablehlo.composite" => self.composite(op, operands),
            "stablehlo.while" => self.while_loop(op, operands),
            "stablehlo.case" | "stablehlo.if" => self.conditional(op, operands),
            "stablehlo.async_start" => self.async_start(op, operands),
            "sdy.manual_computation" => self.manual_computation(op, operands),
            "sdy.named_computation" | "mhlo.fusion" => self.inline(op.region(0)?, operands),
            "chlo.scan" => self.scan(op, &operands),
            "stablehlo.custom_call" => self.custom_call(op, &operands),
            "stablehlo.reduce"
            | "stablehlo.reduce_window"
            | "stablehlo.select_and_scatter"
            | "stablehlo.scatter"
            | "stablehlo.sort"
            | "stablehlo.map" => self.reduction(op, &operands),
            _ => self.leaf(op, operands),
        }
    }

    /// Takes from the budget for one op, and for `items` devices or characters that it copies.
    fn spend(&mut self, items: usize) -> Result<()> {
        self.budget = self.budget.checked_sub(1 + items / 64).ok_or_else(|| {
            Error::exhausted("the module is too much work to import for its size")
                .help("call functions with fewer different shapes, or use fewer devices")
        })?;
        Ok(())
    }

    fn check(&mut self, op: &Operation) -> Result<()> {
        self.spend(0)?;
        match op.attrs.0.iter().find(|(name, _)| !is_known_attribute(&op.name, name)) {
            Some((name, _)) => Err(Error::unsupported(format!("the attribute `{name}` is not supported"))),
            None => Ok(()),
        }
    }

    /// Builds a computation of its own, whose root `body` gives.
    fn computation(&mut self, name: &str, body: impl FnOnce(&mut Self) -> Result<InstrId>) -> Result<CompId> {
        let (root, frame) = self.in_frame(name, body)?;
        self.finish(frame, root)
    }

    fn in_frame<T>(&mut self, name: &str, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Frame)> {
        let mut inner = Frame::new(name);
        inner.builder.span = self.frame.builder.span.clone();
        let outer = std::mem::replace(&mut self.frame, inner);
        let result = body(self);
        let inner = std::mem::replace(&mut self.frame, outer);
        Ok((result?, inner))
    }

    fn finish(&mut self, frame: Frame, root: InstrId) -> Result<CompId> {
        self.computations.push(frame.builder.finish(root)?);
        Ok(CompId::new(self.computations.len() - 1))
    }

    fn add(&mut self, op: Op, operands: &[InstrId]) -> Result<InstrId> {
        self.frame.builder.push(op, operands, &self.computations)
    }
}

/// The operands of an op that takes exactly `N`.
fn exactly<T, const N: usize>(operands: &[T]) -> Result<&[T; N]> {
    operands.try_into().map_err(|_| Error::invalid(format!("it takes {N} operands, but has {}", operands.len())))
}
