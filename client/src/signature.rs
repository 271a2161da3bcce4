//! What a program takes and gives, with tuples flattened.

#![allow(missing_docs)]

use vulkhlo_core::ir::{self, Constraint, Element, Module, TensorType, Type};
use vulkhlo_core::{Error, Result, SymbolValues};

/// One array that a program takes.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// The name in the module, which may be empty. A tuple's arrays add `.0`, `.1` and so on.
    pub name: String,
    pub ty: TensorType,
    /// Whether the program may take over its memory.
    pub donated: bool,
}

/// The arrays that a program takes and gives.
#[derive(Clone, Debug)]
pub struct Signature {
    pub inputs: Vec<Parameter>,
    pub outputs: Vec<TensorType>,
    constraints: Vec<Constraint>,
}

impl Signature {
    pub fn of(module: &Module) -> Self {
        let entry = module.entry();
        let mut inputs = Vec::new();
        for parameter in entry.parameters.iter().map(|&id| &entry[id]) {
            for (leaf, ty) in parameter.ty.leaves().into_iter().enumerate() {
                let suffix = if let Type::Tuple(_) = parameter.ty { format!(".{leaf}") } else { String::new() };
                inputs.push(Parameter { name: format!("{}{suffix}", parameter.name), ty: ty.clone(), donated: false });
            }
        }
        module.aliases.iter().for_each(|alias| inputs[alias.input].donated = true);
        let outputs = entry.result_type().leaves().into_iter().cloned().collect();
        Self { inputs, outputs, constraints: module.constraints.clone() }
    }

    /// That of a program of which only the inputs are known.
    pub fn of_inputs(inputs: Vec<Parameter>) -> Self {
        Self { inputs, outputs: Vec::new(), constraints: Vec::new() }
    }

    /// An input's number and name, for messages.
    pub fn describe(&self, index: usize) -> String {
        match &*self.inputs[index].name {
            "" => format!("parameter {index}"),
            name => format!("parameter {index} ({})", vulkhlo_core::read::printable(name)),
        }
    }

    /// Checks the types of a run's arguments, and gives the values that they imply for the symbolic sizes.
    pub fn bind(&self, arguments: &[TensorType]) -> Result<SymbolValues> {
        if arguments.len() == self.inputs.len() {
            arguments.iter().enumerate().try_for_each(|(index, found)| self.check(index, found))?;
        }
        let types: Vec<_> = self.inputs.iter().map(|input| input.ty.clone()).collect();
        ir::bind_symbols(&types, arguments, &self.constraints)
    }

    /// Checks what does not depend on symbols, and says how to mend the usual mistakes.
    fn check(&self, index: usize, found: &TensorType) -> Result<()> {
        let expected = &self.inputs[index].ty;
        let mut sizes = expected.dims.iter().zip(&found.dims);
        let fits = expected.rank() == found.rank() && sizes.all(|(a, b)| a == b || a.as_constant().is_none());
        if fits && expected.element == found.element {
            return Ok(());
        }
        let error = Error::invalid(format!("{} expects {expected}, but the input is {found}", self.describe(index)));
        Err(if fits {
            let (from, to) = (numpy_name(found.element), numpy_name(expected.element));
            let in_rust =
                format!("`literal.convert(PrimitiveType::{:?})?`", crate::ElementType::from(expected.element));
            error.help(format!("convert it from {from} to {to}: in Rust, {in_rust}; in NumPy, `array.astype({to:?})`"))
        } else {
            error
        })
    }
}

/// The name that NumPy, with `ml_dtypes`, has for a type.
fn numpy_name(element: Element) -> String {
    let bits = element.bits();
    match element.class() {
        ir::Class::Pred => "bool".into(),
        ir::Class::Signed => format!("int{bits}"),
        ir::Class::Unsigned => format!("uint{bits}"),
        ir::Class::Complex => format!("complex{bits}"),
        ir::Class::Float if element == Element::Bf16 => "bfloat16".into(),
        ir::Class::Float if bits <= 8 => format!("float{bits}_{}", &element.name()[2..]),
        ir::Class::Float => format!("float{bits}"),
    }
}
