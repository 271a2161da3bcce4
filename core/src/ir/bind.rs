//! Checks a program's inputs, and finds the values of its symbolic sizes from them.

use std::collections::BTreeMap;

use super::{Constraint, Dim, Symbol, SymbolValues, TensorType};
use crate::{Error, Result};

/// One axis of one input.
#[derive(Clone, Copy)]
struct Axis<'a> {
    parameter: usize,
    axis: usize,
    expected: &'a Dim,
    found: i64,
}

/// The values of the symbols that give `parameters` the types of `inputs`, whose sizes are constants.
///
/// Both lists are of leaves. A symbol is found from a size that is linear in it and holds no other unknown.
pub fn bind_symbols(
    parameters: &[TensorType],
    inputs: &[TensorType],
    constraints: &[Constraint],
) -> Result<SymbolValues> {
    let mismatch = |parameter: usize| {
        format!("parameter {parameter} expects {}, but the input is {}", parameters[parameter], inputs[parameter])
    };
    if parameters.len() != inputs.len() {
        let (expected, found) = (parameters.len(), inputs.len());
        return Err(Error::invalid(format!("the program takes {expected} inputs, but {found} are given")));
    }

    let mut symbolic = Vec::new();
    for (parameter, (expected, found)) in parameters.iter().zip(inputs).enumerate() {
        if expected.element != found.element || expected.rank() != found.rank() {
            return Err(Error::invalid(mismatch(parameter)));
        }
        for (axis, (expected, found)) in expected.dims.iter().zip(&found.dims).enumerate() {
            match (expected.as_constant(), found.as_constant()) {
                (None, Some(found)) => symbolic.push(Axis { parameter, axis, expected, found }),
                (Some(expected), Some(found)) if expected == found => {}
                _ => return Err(Error::invalid(mismatch(parameter))),
            }
        }
    }

    let (values, sources) = solve(&symbolic);
    for &Axis { parameter, axis, expected, found } in &symbolic {
        let symbols = expected.symbols();
        if let Some(symbol) = symbols.iter().find(|symbol| values.get(symbol).is_none()) {
            let why = format!("no value of the symbolic size {symbol} is found that makes {expected} equal {found}");
            return Err(Error::invalid(format!("{}: {why}", mismatch(parameter))));
        }
        if expected.eval(&values)? != found {
            let bindings = values.iter().filter(|(symbol, _)| symbols.contains(symbol)).map(|(symbol, value)| {
                let Axis { parameter, axis, .. } = sources[symbol];
                format!("the symbolic size {symbol} is {value} by axis {axis} of parameter {parameter}")
            });
            let bindings = bindings.collect::<Vec<_>>().join(" and ");
            return Err(Error::invalid(format!("{}: axis {axis} is {found}, but {bindings}", mismatch(parameter))));
        }
    }
    constraints.iter().try_for_each(|constraint| check(constraint, &values))?;
    Ok(values)
}

/// Binds every symbol that can be, and says which axis bound it.
fn solve<'a>(axes: &[Axis<'a>]) -> (SymbolValues, BTreeMap<Symbol, Axis<'a>>) {
    let (mut values, mut sources) = (SymbolValues::default(), BTreeMap::new());
    loop {
        let known = sources.len();
        for axis in axes {
            if let Some((symbol, value)) = solve_one(axis, &values) {
                values.set(symbol.clone(), value);
                sources.insert(symbol, *axis);
            }
        }
        if sources.len() == known {
            return (values, sources);
        }
    }
}

fn solve_one(axis: &Axis, values: &SymbolValues) -> Option<(Symbol, i64)> {
    let mut unknown = axis.expected.symbols().into_iter().filter(|symbol| values.get(symbol).is_none());
    let (Some(symbol), None) = (unknown.next(), unknown.next()) else { return None };
    let size = axis.expected.substitute(&|symbol| values.get(symbol).map(Dim::from));
    let offset = size.substitute(&|_| Some(Dim::ZERO));
    let slope = (size - &offset).exact_div(&symbol.clone().into())?;
    let value = (Dim::from(axis.found) - offset).exact_div(&slope)?.as_constant()?;
    (value >= 0).then_some((symbol, value))
}

fn check(constraint: &Constraint, values: &SymbolValues) -> Result<()> {
    if constraint.relation.holds(constraint.value.eval(values)?) {
        return Ok(());
    }
    let mut message = constraint.message.clone();
    for (index, argument) in constraint.arguments.iter().enumerate() {
        message = message.replace(&format!("{{{index}}}"), &argument.eval(values)?.to_string());
    }
    Err(Error::invalid(message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Element::F32;
    use crate::ir::Relation;

    fn bind(inputs: [[i64; 2]; 2], constraints: &[Constraint]) -> Result<SymbolValues> {
        let (b, n) = (Dim::symbol("b"), Dim::symbol("n"));
        let parameters = [TensorType::new(F32, [&b * &n, 4.into()]), TensorType::new(F32, [&n * 2 + 1, n])];
        bind_symbols(&parameters, &inputs.map(|dims| TensorType::new(F32, dims)), constraints)
    }

    #[test]
    fn solves_sizes_in_any_order() {
        assert_eq!(bind([[15, 4], [7, 3]], &[]).unwrap(), SymbolValues::default().with("b", 5).with("n", 3));
    }

    #[test]
    fn errors_name_the_parameter_and_the_symbol() {
        let message = |inputs| bind(inputs, &[]).unwrap_err().to_string();
        assert_eq!(message([[15, 5], [7, 3]]), "parameter 0 expects f32[b*n,4], but the input is f32[15,5]");
        assert!(message([[15, 4], [7, 5]]).ends_with("the symbolic size n is 3 by axis 0 of parameter 1"));
        assert!(message([[16, 4], [7, 3]]).contains("no value of the symbolic size b"));
    }

    #[test]
    fn a_broken_constraint_gives_its_message() {
        let b = Dim::symbol("b");
        let at_least_8 = Constraint {
            value: &b - 8,
            relation: Relation::IsNotNegative,
            message: "b is {0}".into(),
            arguments: vec![b],
        };
        assert_eq!(bind([[15, 4], [7, 3]], &[at_least_8]).unwrap_err().to_string(), "b is 5");
    }
}
