//! A second version of a symbolic program, for when it has a single row: one token, or a batch of one.
//!
//! There a matmul with weights is a GEMV, fuses otherwise, and has constant indices. No schedule that serves all sizes
//! comes near that, so the plan holds both versions, and each execution takes one by its sizes.

use std::collections::BTreeSet;

use vulkhlo_core::ir::{Constraint, Module, Op, TensorType};
use vulkhlo_core::{Dim, Symbol, SymbolValues, passes};

use crate::graph::{other_axes, select};

/// A smaller operand is not worth a second version.
const MIN_WEIGHTS: i64 = 4096;

/// The flat module where the symbols that count its rows are 1, and their product.
pub fn of(module: &Module) -> Option<(Module, Dim)> {
    let (mut ones, rows) = (SymbolValues::default(), row_symbols(module));
    rows.iter().for_each(|symbol| ones.set(symbol.clone(), 1));
    let is_broken = |Constraint { value, relation, .. }: &Constraint| {
        let value = value.substitute(&|symbol| ones.get(symbol).map(Dim::from)).as_constant();
        value.is_some_and(|value| !relation.holds(value))
    };
    if rows.is_empty() || module.constraints.iter().any(is_broken) {
        return None;
    }
    // A program that has no such sizes needs no version for them.
    let single = passes::with_sizes(module, &ones).ok()?;
    Some((single, rows.into_iter().map(Dim::from).product()))
}

/// The symbols that say how many rows are multiplied by weights. Left out are those along which the program sums or
/// slides a window, as training does along the batch and an encoder along its text: they are hardly ever 1.
fn row_symbols(module: &Module) -> BTreeSet<Symbol> {
    let symbols = |dims: Vec<Dim>| dims.iter().flat_map(Dim::symbols).collect::<BTreeSet<_>>();
    let is_weights = |ty: &TensorType| ty.count().as_constant().is_some_and(|count| count >= MIN_WEIGHTS);
    let (mut rows, mut summed) = (BTreeSet::new(), Vec::new());
    for computation in &module.computations {
        for instr in &computation.instrs {
            let operand = |index: usize| computation[*instr.operands.get(index)?].ty.as_tensor();
            let Some((lhs, rhs)) = operand(0).zip(operand(1)) else { continue };
            match &instr.op {
                Op::Dot(dot) => {
                    for (own, axes, other) in [(lhs, &dot.lhs_contracting, rhs), (rhs, &dot.rhs_contracting, lhs)] {
                        if is_weights(other) {
                            rows.extend(symbols(select(&own.dims, &other_axes(own.rank(), &[axes]))));
                        }
                    }
                    summed.push(symbols(select(&lhs.dims, &dot.lhs_contracting)));
                }
                Op::Convolution(convolution) => {
                    rows.extend(lhs.dims[convolution.input.batch].symbols().into_iter().filter(|_| is_weights(rhs)));
                    summed.push(symbols(select(&lhs.dims, &convolution.input.spatial)));
                    summed.push(lhs.dims[convolution.input.feature].symbols());
                }
                _ => {}
            }
        }
    }
    // A sum over a cache and the new tokens is long even if there is one of those.
    let long: BTreeSet<_> = summed.into_iter().filter(|symbols| symbols.is_subset(&rows)).flatten().collect();
    &rows - &long
}
