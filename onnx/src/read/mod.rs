//! Reads a model's file, and checks all that can be checked without its inputs.

mod files;
mod order;
mod unsupported;
mod weights;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use vulkhlo_core::hlo::wire::{Fields, damaged};
use vulkhlo_core::limits::{MAX_MESSAGE_NESTING, MAX_RANK, check};
use vulkhlo_core::{Dim, Error, Result};
use vulkhlo_proto::onnx::*;
use vulkhlo_proto::prost::Message;
use vulkhlo_proto::prost::bytes::Bytes;
use vulkhlo_proto::schema;

pub use self::files::map;
pub use self::weights::element;
use self::{files::ExternalFiles, unsupported::Unsupported};
use crate::graph::{Attribute, Callee, Function, Graph, Node, Weight, WeightId};
use crate::model::{Contents, Input};
use crate::{limits, ops};

/// The version of each domain. The standard one is the empty name.
type Opsets = HashMap<String, i64>;

/// `path` is the file that the bytes are from.
pub fn read(bytes: Bytes, path: Option<&Path>) -> Result<Contents> {
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(Error::invalid("the file is a Git LFS pointer").help("fetch the file with `git lfs pull`"));
    }
    ensure!(vulkhlo_core::read::is_onnx(&bytes), "this is not an ONNX model");
    measure(&bytes, &schema::onnx::ModelProto, 0, &mut 0)?;
    let model = ModelProto::decode(bytes).map_err(damaged)?;
    let graph = model.graph.ok_or_else(|| damaged("the model has no graph"))?;
    if model.opset_import.is_empty() {
        return Err(damaged("the model names no opset"));
    }
    let name = graph.name().into();
    let weights: HashSet<_> = graph.initializer.iter().map(|it| it.name()).collect();
    let inputs = graph.input.iter().filter(|it| !weights.contains(it.name()));
    let inputs = inputs.map(|it| input(it).map_err(|error| error.about(format_args!("input {:?}", it.name()))));
    let inputs = inputs.collect::<Result<_>>();

    let key = |it: &FunctionProto| [it.domain(), it.name(), it.overload()].map(String::from);
    let mut reader = Reader {
        files: ExternalFiles::beside(path),
        functions: model.functions.iter().map(key).zip(0..).collect(),
        called: Vec::new(),
        weights: Vec::new(),
        nodes: 0,
        is_seeded: false,
        unsupported: Unsupported::default(),
    };
    let outer = opsets(&model.opset_import);
    let graph = reader.graph(graph, &outer)?;
    let (mut protos, mut functions): (Vec<_>, _) = (model.functions.into_iter().map(Some).collect(), HashMap::new());
    while let Some(index) = reader.called.pop() {
        if let Some(proto) = protos[index].take() {
            functions.insert(index, reader.function(proto, &outer)?);
        }
    }
    reader.unsupported.check()?;
    if let Some(name) = graph.captures.first() {
        return Err(Error::invalid(format!("the value {name:?} is read, but nothing defines it")));
    }
    let metadata = model.metadata_props.iter().map(|entry| (entry.key().into(), text(entry.value()))).collect();
    let file = path.map(|path| path.display().to_string());
    let Reader { weights, is_seeded, .. } = reader;
    Ok(Contents { name, file, inputs: inputs?, graph, functions, weights, is_seeded, metadata })
}

/// Counts the messages in a message, each of which is far larger in memory than on the wire.
fn measure(bytes: &[u8], message: &schema::Message, depth: usize, count: &mut usize) -> Result<()> {
    *count += 1;
    check(*count, limits::MAX_MESSAGES, "messages in a model")?;
    check(depth, MAX_MESSAGE_NESTING, "levels of nested messages")?;
    for field in Fields(bytes) {
        let field = field?;
        if let Some(schema::Kind::Message(inner)) = message.field(field.number).map(|field| field.kind) {
            measure(field.content, inner, depth + 1, count)?;
        }
    }
    Ok(())
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

fn opsets(imports: &[OperatorSetIdProto]) -> Opsets {
    imports.iter().map(|import| (domain(import.domain()).into(), import.version())).collect()
}

fn input(proto: &ValueInfoProto) -> Result<Input> {
    let ty =
        proto.r#type.as_ref().map(|ty| ty.optional_type.as_ref().and_then(|it| it.elem_type.as_deref()).unwrap_or(ty));
    let Some(tensor) = ty.and_then(|ty| ty.tensor_type.as_ref()) else {
        return Err(Error::unsupported("it is not a tensor").help("export the model with tensors as its inputs"));
    };
    let size = |(axis, dim): (usize, &tensor_shape_proto::Dimension)| match (dim.dim_value, dim.dim_param()) {
        (Some(size @ 0..), _) => size.into(),
        (_, "" | "?") => Dim::symbol(&format!("{}_{axis}", proto.name())),
        (_, name) => Dim::symbol(name),
    };
    let dims: Option<Vec<Dim>> = tensor.shape.as_ref().map(|shape| shape.dim.iter().enumerate().map(size).collect());
    check(dims.as_ref().map_or(0, Vec::len), MAX_RANK, "axes in a tensor")?;
    Ok(Input { name: proto.name().into(), element: element(tensor.elem_type().into())?, dims })
}

struct Reader<'a> {
    files: ExternalFiles<'a>,
    /// By domain, name and overload.
    functions: HashMap<[String; 3], usize>,
    /// The functions that a node calls, and that may not have been read yet.
    called: Vec<usize>,
    weights: Vec<Weight>,
    nodes: usize,
    is_seeded: bool,
    unsupported: Unsupported,
}

impl Reader<'_> {
    fn graph(&mut self, mut proto: GraphProto, opsets: &Opsets) -> Result<Graph> {
        if !proto.sparse_initializer.is_empty() {
            return Err(Error::unsupported("sparse initializers are not supported").help("save them as dense ones"));
        }
        let names = |values: &[ValueInfoProto]| values.iter().map(|value| value.name().into()).collect();
        let captures = order::sort(&mut proto)?;
        let mut graph =
            Graph { inputs: names(&proto.input), outputs: names(&proto.output), captures, ..Graph::default() };
        for node in proto.node {
            graph.nodes.extend(self.node(node, opsets)?);
        }
        // What an unsupported operator reads is often of an unsupported type, which is of less interest.
        for tensor in proto.initializer {
            let name = String::from(tensor.name());
            match self.weight(tensor) {
                Ok(weight) => graph.initializers.push((name, weight)),
                Err(error) => return self.unsupported.check().and(Err(error.about(format_args!("weight {name:?}")))),
            }
        }
        Ok(graph)
    }

    fn function(&mut self, proto: FunctionProto, outer: &Opsets) -> Result<Function> {
        let opsets = outer.clone().into_iter().chain(opsets(&proto.opset_import)).collect();
        let values = |names: Vec<String>| {
            names.into_iter().map(|name| ValueInfoProto { name: Some(name), r#type: None }).collect()
        };
        let (input, output) = (values(proto.input), values(proto.output));
        let body = self.graph(GraphProto { node: proto.node, input, output, ..Default::default() }, &opsets)?;
        Ok(Function { body, defaults: self.attributes(proto.attribute_proto, &opsets)? })
    }

    fn weight(&mut self, proto: TensorProto) -> Result<WeightId> {
        self.weights.push(weights::weight(proto, &mut self.files)?);
        Ok(WeightId::new(self.weights.len() - 1))
    }

    /// Gives nothing if the node is not supported.
    fn node(&mut self, proto: NodeProto, opsets: &Opsets) -> Result<Option<Node>> {
        let name = [proto.name()].into_iter().chain(proto.output.iter().map(String::as_str)).find(|it| !it.is_empty());
        let name = format!("{:?}", name.unwrap_or_default());
        let label = format!("{} {name}", proto.op_type().escape_debug());
        let callee = self.callee(&proto, opsets).map_err(|cause| self.unsupported.add(cause, name)).ok();
        let attributes = self.attributes(proto.attribute, opsets);
        let Some(callee) = callee else { return Ok(None) };
        let attributes = attributes.map_err(|error| error.about(&label))?;
        self.nodes += 1;
        self.is_seeded |= attributes.iter().any(|(name, _)| name == "seed");
        Ok(Some(Node { id: self.nodes, label, callee, inputs: proto.input, outputs: proto.output, attributes }))
    }

    /// What a node runs, or a description of what is lacking.
    fn callee(&mut self, node: &NodeProto, opsets: &Opsets) -> Result<Callee, String> {
        let (domain, name) = (domain(node.domain()), node.op_type());
        let shown = if domain.is_empty() { name.into() } else { format!("{domain}.{name}") };
        let shown = shown.escape_debug();
        let (operator, version) = (ops::find(domain, name), opsets.get(domain).copied());
        let function = self.functions.get(&[node.domain(), name, node.overload()].map(String::from));
        let (operator, version) = match (function, operator, version) {
            (Some(&index), ..) => {
                self.called.push(index);
                return Ok(Callee::Function(index));
            }
            (_, _, None) => return Err(format!("{shown}, of a domain that the model does not import")),
            (_, None, Some(version)) => return Err(format!("{shown} of opset {version}")),
            (_, Some(operator), Some(version)) => (operator, version),
        };
        let (first, last) = (operator.since, ops::newest_opset(domain));
        if !(first..=last).contains(&version) {
            return Err(format!("{shown} of opset {version} (it runs from opset {first} to {last})"));
        }
        if let Some(unknown) = node.attribute.iter().find(|attribute| !operator.takes(attribute.name())) {
            return Err(format!("{shown} of opset {version} with the attribute {:?}", unknown.name()));
        }
        match (operator.inputs..node.input.len()).find(|&index| !node.input[index].is_empty()) {
            Some(index) => Err(format!("{shown} of opset {version} with an input number {index}")),
            None => Ok(Callee::Operator(operator, version)),
        }
    }

    fn attributes(&mut self, protos: Vec<AttributeProto>, opsets: &Opsets) -> Result<Vec<(String, Attribute)>> {
        protos.into_iter().map(|proto| Ok((proto.name().into(), self.attribute(proto, opsets)?))).collect()
    }

    fn attribute(&mut self, proto: AttributeProto, opsets: &Opsets) -> Result<Attribute> {
        Ok(match proto.r#type() {
            _ if !proto.ref_attr_name().is_empty() => Attribute::Reference(proto.ref_attr_name().into()),
            1 => Attribute::Float(proto.f()),
            2 => Attribute::Int(proto.i()),
            3 => Attribute::Text(text(proto.s())),
            4 => Attribute::Tensor(self.weight(proto.t.unwrap_or_default())?),
            5 => Attribute::Graph(self.graph(proto.g.unwrap_or_default(), opsets)?),
            6 => Attribute::Floats(proto.floats),
            7 => Attribute::Ints(proto.ints),
            8 => Attribute::Texts(proto.strings.iter().map(|bytes| text(bytes)).collect()),
            _ => Attribute::Other,
        })
    }
}
