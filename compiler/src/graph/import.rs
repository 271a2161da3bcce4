//! From a computation that `passes::lower` has flattened to a [`Graph`].

use std::collections::HashMap;

use vulkhlo_core::ir::{CompId, Element, Instr, Module, Op, Tensor, TensorType};
use vulkhlo_core::{Dim, Error, Result};

use super::attention::{self, Sweeps};
use super::{Graph, Kind, Node, NodeId, Policy, library};
use crate::shader::math;
use crate::target::Target;

/// What a leaf of a computation's parameters stands for.
#[derive(Clone)]
pub enum Argument {
    Parameter(usize),
    Size(Dim),
    Scalar(Tensor),
}

pub struct Importer<'m> {
    pub(super) module: &'m Module,
    pub(super) target: &'m Target,
    pub(super) policy: &'m dyn Policy,
    pub(super) graph: Graph<'m>,
    pub(super) origin: &'m Instr,
    /// How many loops are around this computation.
    pub(super) depth: usize,
}

impl<'m> Importer<'m> {
    pub fn entry(module: &'m Module, target: &'m Target, policy: &'m dyn Policy) -> Result<Graph<'m>> {
        let arguments: Vec<_> = (0..module.entry().parameters.len()).map(Argument::Parameter).collect();
        Self::import(module, target, policy, module.entry, &arguments, 0)
    }

    pub(super) fn import(
        module: &'m Module,
        target: &'m Target,
        policy: &'m dyn Policy,
        id: CompId,
        arguments: &[Argument],
        depth: usize,
    ) -> Result<Graph<'m>> {
        let computation = &module[id];
        let graph = Graph { nodes: Vec::new(), results: Vec::new() };
        let mut importer = Self { module, target, policy, graph, origin: &computation[computation.root], depth };
        let mut leaves = vec![Vec::new(); computation.instrs.len()];
        let (mut arguments, mut nodes) = (arguments.iter(), HashMap::new());
        for &parameter in &computation.parameters {
            importer.origin = &computation[parameter];
            let types = importer.origin.ty.leaves().into_iter();
            leaves[parameter.index()] = types
                .zip(&mut arguments)
                .map(|(ty, it)| match it {
                    // One buffer is one value, however often it is passed.
                    Argument::Parameter(index) => *nodes.entry(*index).or_insert_with(|| importer.argument(it, ty)),
                    _ => importer.argument(it, ty),
                })
                .collect();
        }
        let mut sweeps = Sweeps::from(attention::find(module, computation, policy));
        for (id, instr) in computation.iter() {
            importer.origin = instr;
            if let Some(swept) = importer.swept(&mut sweeps, id, &leaves) {
                leaves[id.index()] = vec![swept];
                continue;
            }
            leaves[id.index()] = match instr.op {
                Op::Parameter { .. } => continue,
                Op::GetTupleElement(member) => vec![leaves[instr.operands[0].index()][member]],
                _ => {
                    let operands: Vec<&[NodeId]> = instr.operands.iter().map(|id| &leaves[id.index()][..]).collect();
                    let imported = match &instr.op {
                        Op::While { condition, body } => {
                            importer.while_loop(computation, id, *condition, *body, operands[0])
                        }
                        Op::Conditional { branches } => importer.switch(branches, &operands),
                        _ => importer.instr(operands.concat()),
                    };
                    imported.map_err(|error| error.at(&instr.span))?
                }
            };
        }
        importer.graph.results = leaves.swap_remove(computation.root.index());
        Ok(importer.graph)
    }

    fn argument(&mut self, argument: &Argument, ty: &TensorType) -> NodeId {
        let kind = match argument {
            Argument::Parameter(index) => Kind::Parameter(*index),
            Argument::Size(size) => Kind::Size(size.clone()),
            Argument::Scalar(value) => Kind::Constant(value.clone()),
        };
        self.add(kind, [], ty.clone())
    }

    fn instr(&mut self, operands: Vec<NodeId>) -> Result<Vec<NodeId>> {
        let instr = self.origin;
        if let Some(node) = self.one_hot(&operands) {
            return Ok(vec![node]);
        }
        match &instr.op {
            Op::Tuple => Ok(operands),
            Op::Reduce { axes, reducer } => self.reduce_axes(&operands, axes, *reducer),
            Op::ReduceWindow { window, reducer } if !library::covers(instr, &self.types(&operands)) => {
                self.reduce_windows(&operands, window, *reducer)
            }
            _ if library::covers(instr, &self.types(&operands)) => {
                Ok(self.add_with_results(Kind::Library, operands, instr.ty.leaves().into_iter().cloned().collect()))
            }
            _ => Ok(vec![self.tensor_instr(operands)?]),
        }
    }

    fn tensor_instr(&mut self, mut operands: Vec<NodeId>) -> Result<NodeId> {
        let instr = self.origin;
        let unsupported = || Error::unsupported(format!("the Vulkan back end has no kernel for {}", instr.op.name()));
        let ty = instr.ty.as_tensor().ok_or_else(unsupported)?;
        let kind = match &instr.op {
            Op::Constant(value) => Kind::Constant(value.clone()),
            Op::DimValue { dim, .. } => Kind::Size(dim.clone()),
            Op::Iota { axis, .. } => Kind::Iota { axis: *axis },
            op if library::is_elementwise(op) => {
                for operand in &mut operands {
                    if self.graph[*operand].ty.rank() != ty.rank() {
                        *operand = self.broadcast(*operand, &ty.dims, &[]);
                    }
                }
                Kind::Elementwise(op.clone())
            }
            Op::Reshape { dims } => return Ok(self.reshape(operands[0], dims)),
            Op::Broadcast { dims, axes } => return Ok(self.broadcast(operands[0], dims, axes)),
            Op::Transpose { permutation } => return Ok(self.transpose(operands[0], permutation)),
            Op::Reverse { axes } => return Ok(self.reverse(operands[0], axes)),
            Op::Slice(axes) => return Ok(self.slice(operands[0], axes, &ty.dims)),
            Op::Pad(axes) => Kind::Pad(axes.clone()),
            Op::Concatenate { axis } => Kind::Concatenate { axis: *axis },
            Op::DynamicSlice { .. } => Kind::DynamicSlice,
            Op::DynamicUpdateSlice => Kind::Update,
            Op::Gather { indexing, slice_sizes } => {
                self.graph.decoding(operands[0]).inspect(|decoding| self.fuse_decoding(decoding, true));
                Kind::Gather { indexing, slice_sizes }
            }
            Op::Dot(dot) => return self.dot(dot, operands[0], operands[1], ty),
            Op::Convolution(convolution) => return self.convolution(convolution, operands[0], operands[1], ty),
            _ => return Err(unsupported()),
        };
        Ok(self.add(kind, operands, ty.clone()))
    }

    pub(super) fn add(&mut self, kind: Kind<'m>, operands: impl Into<Vec<NodeId>>, ty: TensorType) -> NodeId {
        let loops = matches!(&kind, Kind::Elementwise(op) if math::loop_iterations(op, ty.element, self.target) > 0);
        let spends_iterations = loops && self.target.quirks.max_loop_iterations.is_some();
        let mut node = Node {
            kind,
            operands: operands.into(),
            ty,
            origin: self.origin,
            spends_iterations,
            decodes: None,
            decoded_factor: None,
            seed: 0,
        };
        node.seed = match node.is_view() || node.is_immediate() || matches!(node.kind, Kind::Elementwise(_)) {
            true => node.operands.iter().map(|&operand| self.graph[operand].seed).max().unwrap_or(0),
            false => crate::guess::large(&node.ty.count()),
        };
        self.graph.nodes.push(node);
        NodeId(self.graph.nodes.len() - 1)
    }

    pub(super) fn add_with_results(
        &mut self,
        kind: Kind<'m>,
        operands: Vec<NodeId>,
        types: Vec<TensorType>,
    ) -> Vec<NodeId> {
        let first = types.first().cloned().unwrap_or_else(|| TensorType::scalar(Element::Pred));
        let node = self.add(kind, operands, first);
        types.into_iter().map(|ty| self.add(Kind::Result, [node], ty)).collect()
    }

    pub(super) fn convert(&mut self, operand: NodeId, element: Element) -> NodeId {
        let ty = &self.graph[operand].ty;
        if ty.element == element {
            return operand;
        }
        self.add(Kind::Elementwise(Op::Convert(element)), [operand], ty.with_element(element))
    }

    pub(super) fn dims(&self, node: NodeId) -> Vec<Dim> {
        self.graph[node].ty.dims.clone()
    }

    pub(super) fn element(&self, node: NodeId) -> Element {
        self.graph[node].ty.element
    }

    pub(super) fn types(&self, nodes: &[NodeId]) -> Vec<TensorType> {
        nodes.iter().map(|&node| self.graph[node].ty.clone()).collect()
    }
}
