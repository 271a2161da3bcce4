//! The oracle: evaluates every op on the host from its definition, with XLA's semantics.
//!
//! It uses neither the passes nor the back ends, which are checked against it. Constant folding uses it. Modules must
//! be verified.

mod batch_norm;
mod complex;
mod contraction;
mod elementwise;
mod fft;
mod function;
mod indexing;
mod linalg;
mod machine;
mod movement;
pub(crate) mod number;
mod primitive;
mod random;
mod reduce;
mod sort;
mod value;
mod view;
mod window;

use machine::Machine;
pub use number::convert;
pub(crate) use view::{other_axes, pick};

use crate::collectives::Collectives;
use crate::ir::{Module, Op, SymbolValues, Tensor, TensorType, bind_symbols};
use crate::{Error, Result};
use value::Value;

/// Runs a module. Inputs and results are the leaves of the entry's parameters and of its root.
pub fn run(module: &Module, inputs: Vec<Tensor>, collectives: &mut dyn Collectives) -> Result<Vec<Tensor>> {
    let expected: Vec<TensorType> = module.entry().parameter_types().flat_map(|ty| ty.leaves()).cloned().collect();
    let found: Vec<TensorType> = inputs.iter().map(Tensor::ty).collect();
    run_at(module, inputs, bind_symbols(&expected, &found, &module.constraints)?, collectives)
}

/// [`run`], with the values of the symbols given. The inputs must have the parameters' types at those values.
pub fn run_at(
    module: &Module,
    inputs: Vec<Tensor>,
    symbols: SymbolValues,
    collectives: &mut dyn Collectives,
) -> Result<Vec<Tensor>> {
    let mut inputs = inputs.into_iter();
    let arguments = module.entry().parameter_types().map(|ty| Value::assemble(ty, &mut inputs)).collect();
    Ok(Machine::new(module, symbols, collectives).call(module.entry, arguments)?.into_leaves())
}

/// The leaves of the result of one op that has constant sizes, calls no computation and has no effect.
pub fn evaluate(op: &Op, operands: Vec<Tensor>, results: &[&TensorType]) -> Result<Vec<Tensor>> {
    primitive::evaluate(op, operands, results, &SymbolValues::default())
}

/// What the verifier could not rule out while the sizes were symbolic.
fn misfit(what: String) -> Error {
    Error::invalid(what).help("the program does not work at these values of its symbolic sizes")
}
