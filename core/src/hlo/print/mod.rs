//! HLO text.

mod attributes;
mod legalize;
mod literal;

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display};

use crate::ir::{BinaryOp, Computation, Element, Instr, Module, Op, Tensor, Type};
use crate::{Error, Result};

/// The module as text that XLA reads, with its constants in full. It must have no symbolic sizes.
pub fn print(module: &Module) -> Result<String> {
    let mut printer = Printer::new(module, None);
    let text = printer.module();
    printer.problem.map_or(Ok(text), Err)
}

/// The text with `{...}` for each constant, and the constants in the order of the text.
pub(super) fn without_constants(module: &Module) -> Result<(String, Vec<Tensor>)> {
    let mut printer = Printer::new(module, Some(Vec::new()));
    let text = printer.module();
    printer.problem.map_or(Ok((text, printer.elided.unwrap_or_default())), Err)
}

/// HLO text, extended to what HLO cannot say, such as symbolic sizes.
impl Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Printer::new(self, None).module())
    }
}

struct Printer<'a> {
    module: &'a Module,
    names: Names,
    computation_names: Vec<String>,
    /// The computations that stand for the reductions of collectives, and their text.
    reducers: HashMap<(BinaryOp, Element), String>,
    prelude: String,
    body: String,
    channels: usize,
    /// If set, it takes the constants in place of the text.
    elided: Option<Vec<Tensor>>,
    /// The first reason why the text is not HLO.
    problem: Option<Error>,
}

/// A printed value.
#[derive(Clone)]
struct Value {
    name: String,
    ty: Type,
}

/// What follows an instruction's shape.
struct Line {
    opcode: &'static str,
    arguments: String,
    /// With a comma before each.
    attributes: String,
}

impl Line {
    fn new<'v>(opcode: &'static str, operands: impl IntoIterator<Item = &'v Value>) -> Self {
        Self::with_arguments(opcode, join(operands.into_iter().map(|operand| &operand.name), ", "))
    }

    fn with_arguments(opcode: &'static str, arguments: String) -> Self {
        Self { opcode, arguments, attributes: String::new() }
    }

    fn with(mut self, name: &str, value: impl Display) -> Self {
        self.attributes += &format!(", {name}={value}");
        self
    }

    fn with_if(self, wanted: bool, name: &str, value: impl Display) -> Self {
        if wanted { self.with(name, value) } else { self }
    }

    fn flag(self, name: &str, value: bool) -> Self {
        self.with_if(value, name, true)
    }

    fn list(self, name: &str, items: impl IntoIterator<Item = impl Display>) -> Self {
        self.with(name, braces(items))
    }

    fn list_if_any(self, name: &str, items: &[usize]) -> Self {
        self.with_if(!items.is_empty(), name, braces(items))
    }
}

impl<'a> Printer<'a> {
    fn new(module: &'a Module, elided: Option<Vec<Tensor>>) -> Self {
        let mut computation_names = Names::default();
        Self {
            module,
            names: Names::default(),
            computation_names: module
                .computations
                .iter()
                .map(|c| computation_names.fresh(&c.name, "computation"))
                .collect(),
            reducers: HashMap::new(),
            prelude: String::new(),
            body: String::new(),
            channels: 0,
            elided,
            problem: None,
        }
    }

    fn module(&mut self) -> String {
        let (module, entry) = (self.module, self.module.entry());
        // Inputs bind to the entry's parameters by name, so those choose first.
        let parameters: Vec<_> =
            entry.parameters.iter().map(|&id| self.names.fresh(&entry[id].name, "parameter")).collect();
        for (index, computation) in module.computations.iter().enumerate() {
            let is_entry = index == module.entry.index();
            self.body += &format!("\n{}{} {{\n", if is_entry { "ENTRY " } else { "" }, self.computation_names[index]);
            self.computation(computation, if is_entry { &parameters } else { &[] });
            self.body += "}\n";
        }
        format!("HloModule {}{}\n{}{}", sanitized(&module.name, "module"), header(module), self.prelude, self.body)
    }

    fn computation(&mut self, computation: &Computation, parameter_names: &[String]) {
        let mut values: Vec<Value> = Vec::new();
        for (id, instr) in computation.iter() {
            let name = match instr.op {
                Op::Parameter { index, .. } if index < parameter_names.len() => parameter_names[index].clone(),
                _ => self.names.fresh(&instr.name, instr.op.name()),
            };
            self.check_constant_sizes(instr);
            let operands: Vec<_> = instr.operands.iter().map(|operand| &values[operand.index()]).collect();
            let line = self.legal_line(instr, &operands);
            let value = Value { name, ty: instr.ty.clone() };
            self.write(id == computation.root, &value, line);
            values.push(value);
        }
    }

    fn write(&mut self, is_root: bool, Value { name, ty }: &Value, Line { opcode, arguments, attributes }: Line) {
        let root = if is_root { "ROOT " } else { "" };
        self.body += &format!("  {root}{name} = {ty} {opcode}({arguments}){attributes}\n");
    }

    /// Writes an instruction that the IR does without.
    fn extra(&mut self, ty: impl Into<Type>, line: Line) -> Value {
        let value = Value { name: self.names.fresh("", line.opcode), ty: ty.into() };
        self.write(false, &value, line);
        value
    }

    fn check_constant_sizes(&mut self, instr: &Instr) {
        let mut symbolic = None;
        instr.op.map_dims(|dim| {
            symbolic = symbolic.take().or_else(|| dim.as_constant().is_none().then(|| dim.clone()));
            dim.clone()
        });
        if let Some(dim) = symbolic {
            self.refuse(instr, format!("HLO cannot hold the symbolic size {dim}"));
        }
    }

    fn refuse(&mut self, instr: &Instr, message: String) {
        self.problem
            .get_or_insert_with(|| Error::unsupported(message).at(&instr.span).help("write the module as StableHLO"));
    }
}

/// The attributes after the module's name.
fn header(module: &Module) -> String {
    let entry = module.entry();
    let inputs = Type::tuple(entry.parameter_types().cloned()).leaf_paths();
    let outputs = entry.result_type().leaf_paths();
    let (mut paired, mut donors) = (Vec::new(), Vec::new());
    for alias in &module.aliases {
        let input = format!("{}, {}", inputs[alias.input][0], braces(&inputs[alias.input][1..]));
        match alias.output {
            Some(output) => paired.push(format!("{}: ({input}, may-alias)", braces(&outputs[output]))),
            None => donors.push(format!("({input})")),
        }
    }
    let line = Line::new("", [])
        .with_if(!paired.is_empty(), "input_output_alias", format_args!("{{ {} }}", paired.join(", ")))
        .with_if(!donors.is_empty(), "buffer_donor", format_args!("{{ {} }}", donors.join(", ")))
        .with_if(module.replicas > 1, "replica_count", module.replicas)
        .with_if(module.partitions > 1, "num_partitions", module.partitions);
    line.attributes
}

/// Hands out names that HLO allows, each once. A name that is taken gets the least suffix that is free.
#[derive(Default)]
struct Names {
    taken: HashSet<String>,
    last_suffixes: HashMap<String, usize>,
}

impl Names {
    fn fresh(&mut self, wanted: &str, fallback: &str) -> String {
        let base = format!("%{}", sanitized(wanted, fallback));
        let mut name = base.clone();
        while !self.taken.insert(name.clone()) {
            let suffix = self.last_suffixes.entry(base.clone()).or_default();
            *suffix += 1;
            name = format!("{base}.{suffix}");
        }
        name
    }
}

fn sanitized(name: &str, fallback: &str) -> String {
    let name = if name.is_empty() { fallback } else { name };
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '.' | '-'), "_");
    if name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') { name } else { format!("_{name}") }
}

fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

fn braces(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("{{{}}}", join(items, ","))
}
