//! Finds what the `?` sizes of `main`'s arguments stand for.
//!
//! An exported `main` computes its symbols from its arguments' sizes, asserts the other sizes against them, and
//! passes them on under their names. Solving these steps backwards gives `2*b + 1` again, and one symbol for all
//! the sizes that are the same. Nothing rests on that: each assertion is imported as a constraint anyway.

use std::collections::HashMap;
use std::sync::Arc;

use super::Importer;
use super::sizes::{Size, Sizes, Step};
use super::values::Value;
use crate::Result;
use crate::ir::{Dim, Direction, Symbol};
use crate::limits::MAX_NESTING;
use crate::stablehlo::tree::{Attr, Operation, ValueId};

/// What the start of `main` tells about its arguments.
#[derive(Default)]
pub struct Prologue {
    /// The size that each placeholder symbol stands for.
    pub sizes: HashMap<Symbol, Dim>,
    /// The names that the function which does the work gives to the arguments.
    pub names: HashMap<ValueId, Arc<str>>,
}

impl<'t> Importer<'t> {
    /// Runs `main`, whose arguments are bound, as far as it computes with sizes alone.
    pub(super) fn prologue(mut self, main: &'t Operation) -> Result<Prologue> {
        let mut prologue = Prologue::default();
        let (mut named, mut equal) = (Vec::new(), Vec::new());
        for op in main.inner() {
            let operands = self.operands(op)?;
            let known: Vec<_> = operands.iter().map(|operand| self.scalar_size(operand)).collect();
            if op.attrs.str("call_target_name").is_ok_and(|target| target == "shape_assertion") {
                if let Some(&Step::Compare(Direction::Eq, a, b)) =
                    known.first().copied().flatten().map(|truth| self.sizes.step(truth))
                {
                    equal.extend([(a, b), (b, a)]);
                }
            } else if op.name.ends_with(".return") {
                break;
            } else if &*op.name == "stablehlo.get_dimension_size" || operands.iter().all(Value::is_portable) {
                self.operation(op)?;
            } else {
                let Some(callee) = op.attrs.str("callee").ok().and_then(|name| self.functions.get(name)) else { break };
                let locations = &callee.region(0)?.argument_locations;
                for (index, (&operand, size)) in op.operands.iter().zip(known).enumerate() {
                    match (callee.attrs_of("arg_attrs", index)?.get("jax.global_constant"), size) {
                        (Some(Attr::Str(name)), Some(size)) if is_identifier(name) => {
                            named.push((size, Dim::symbol(name)))
                        }
                        _ => {
                            let name = locations.get(index).and_then(|&at| self.tree.locations[at].name.clone());
                            prologue.names.extend(name.map(|name| (operand, name)));
                        }
                    }
                }
                break;
            }
        }

        // A symbol's computation holds those of the symbols before it, so few rounds solve them all.
        for _ in 0..named.len().min(MAX_NESTING) {
            named.retain(|(size, symbol)| prologue.solve(&self.sizes, *size, symbol.clone()).is_none());
        }
        for (size, other) in equal {
            prologue.solved(self.sizes.value(other)).and_then(|target| prologue.solve(&self.sizes, size, target));
        }
        Ok(prologue)
    }

    fn scalar_size(&mut self, value: &Value) -> Option<Size> {
        self.known(value).filter(|known| known.dims.is_empty()).map(|known| known.items[0])
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_') && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

impl Prologue {
    /// The value in named symbols, if all its placeholders are solved.
    fn solved(&self, value: &Dim) -> Option<Dim> {
        let is_solved = value.symbols().iter().all(|symbol| self.sizes.contains_key(symbol));
        is_solved.then(|| value.substitute(&|symbol| self.sizes.get(symbol).cloned()))
    }

    /// Solves `size == target` for the one placeholder in `size` that is still open.
    fn solve(&mut self, sizes: &Sizes, mut size: Size, mut target: Dim) -> Option<()> {
        for _ in 0..MAX_NESTING {
            let solved = |size| self.solved(sizes.value(size));
            (size, target) = match *sizes.step(size) {
                Step::Given(ref value) => {
                    let placeholder = value.as_symbol().filter(|symbol| !self.sizes.contains_key(symbol))?;
                    self.sizes.insert(placeholder.clone(), target);
                    return Some(());
                }
                Step::Add(a, b) => solved(a).map(|a| (b, &target - a)).or_else(|| Some((a, &target - solved(b)?)))?,
                Step::Subtract(a, b) => (a, target + solved(b)?),
                // JAX asserts that the division is exact.
                Step::FloorDivide(a, b) => (a, target * solved(b)?),
                _ => return None,
            };
        }
        None
    }
}
