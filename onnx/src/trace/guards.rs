//! Choices that depend on symbolic sizes, and the conditions under which they are right.

use std::collections::HashSet;

use vulkhlo_core::ir::{Constraint, Relation};
use vulkhlo_core::rewrite::Val;
use vulkhlo_core::{Dim, Error, Result, Symbol, SymbolValues};

use super::Scope;
use crate::tensor::Tensors;

/// No size comes near this. Exporters write larger numbers for "to the end".
const BEYOND_SIZES: u64 = 1 << 48;

pub struct Guards {
    pub list: Vec<Constraint>,
    assumed: HashSet<(Dim, Relation)>,
    pub hints: SymbolValues,
}

/// Whether a guard holds, if its symbols are bound.
pub fn holds(guard: &Constraint, values: &SymbolValues) -> Option<bool> {
    let is_bound = guard.value.symbols().iter().all(|symbol| values.get(symbol).is_some());
    is_bound.then(|| guard.value.eval(values).is_ok_and(|value| guard.relation.holds(value)))
}

impl Guards {
    pub fn new(hints: SymbolValues) -> Self {
        Self { list: Vec::new(), assumed: HashSet::new(), hints }
    }

    /// Whether `a` is in `relation` to `b`, which is taken to be `likely` if nothing tells.
    fn decide(&mut self, a: &Dim, b: &Dim, relation: Relation, likely: bool) -> bool {
        let value = a - b;
        let is_equality = relation == Relation::IsZero;
        let offset = value.substitute(&|_: &Symbol| Some(Dim::ZERO)).as_constant().unwrap_or(0);
        if value.as_constant().is_some() || offset.unsigned_abs() >= BEYOND_SIZES {
            return relation.holds(offset);
        }
        if value.overflowed() || value.at_most(-1) || (is_equality && Dim::ONE.at_most(&value)) {
            return false;
        }
        if !is_equality && Dim::ZERO.at_most(&value) {
            return true;
        }
        let opposite = if is_equality { value.maximum(-&value) - 1 } else { -&value - 1 };
        let outcomes = [(opposite, Relation::IsNotNegative), (value, relation)];
        if let Some(outcome) = outcomes.iter().position(|outcome| self.assumed.contains(outcome)) {
            return outcome == 1;
        }
        let hint = outcomes[1].0.eval(&self.hints).ok();
        let outcome = hint.map_or(likely, |hint| relation.holds(hint));
        let sign = [["<", ">="], ["!=", "=="]][usize::from(is_equality)][usize::from(outcome)];
        let message = format!("the computation is for sizes with {a} {sign} {b}, but these are {{0}} and {{1}}");
        let (value, relation) = outcomes[usize::from(outcome)].clone();
        self.assumed.insert((value.clone(), relation));
        self.list.push(Constraint { value, relation, message, arguments: vec![a.clone(), b.clone()] });
        outcome
    }
}

impl<'g> Scope<'g> {
    pub(super) fn decide(&self, a: &Dim, b: &Dim, relation: Relation, likely: bool) -> bool {
        self.tracer.guards.borrow_mut().decide(a, b, relation, likely)
    }

    /// Whether `a <= b`, as is expected.
    pub fn at_most(&self, a: impl Into<Dim>, b: impl Into<Dim>) -> bool {
        self.decide(&b.into(), &a.into(), Relation::IsNotNegative, true)
    }

    /// Whether `a == b`, as is expected.
    pub fn equal(&self, a: impl Into<Dim>, b: impl Into<Dim>) -> bool {
        self.decide(&a.into(), &b.into(), Relation::IsZero, true)
    }

    /// Whether `a == b`, which would be a special case.
    pub fn happens_to_be(&self, a: impl Into<Dim>, b: impl Into<Dim>) -> bool {
        self.decide(&a.into(), &b.into(), Relation::IsZero, false)
    }

    /// Whether a tensor has no elements.
    pub fn is_empty(&self, x: Val) -> bool {
        x.dims().iter().any(|dim| !self.at_most(1, dim))
    }

    /// The value of a size, on which the trace is then specialized.
    pub fn constant(&self, dim: &Dim) -> Result<i64> {
        let value = dim.eval(&self.tracer.guards.borrow().hints);
        value.ok().filter(|&value| self.equal(dim, value)).ok_or_else(|| {
            Error::unsupported(format!("the size {dim} must be a constant here"))
                .help("fix it with `--set` or `with_sizes`, or run the model with `vulkhlo run` or a session")
        })
    }

    /// The tensor with its sizes spelled as `dims`, which they must equal.
    pub fn conform(&self, mut x: Val<'g>, dims: &[Dim]) -> Result<Val<'g>> {
        let fits = x.rank() == dims.len() && x.dims().iter().zip(dims).all(|(a, b)| self.equal(a, b));
        ensure!(fits, "expected the sizes {dims:?}, but found {}", x.ty());
        for (axis, dim) in dims.iter().enumerate() {
            if x.dim(axis) != *dim {
                x = x.slice(axis, 0, dim);
            }
        }
        Ok(x)
    }

    /// The same for one axis.
    pub fn conform_axis(&self, x: Val<'g>, axis: usize, size: Dim) -> Result<Val<'g>> {
        self.conform(x, &x.dims_with(axis, &[size]))
    }

    /// The sizes that NumPy broadcasts two shapes to.
    pub fn common_dims(&self, a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
        let rank = a.len().max(b.len());
        let size =
            |dims: &[Dim], axis: usize| (axis + dims.len()).checked_sub(rank).map_or(Dim::ONE, |i| dims[i].clone());
        let common = |axis: usize| match (size(a, axis), size(b, axis)) {
            (x, y) if x == 1 => Ok(y),
            (x, y) if y == 1 => Ok(x),
            (x, y) if self.equal(&x, &y) => Ok(if y.as_constant().is_some() { y } else { x }),
            (x, y) if self.equal(&x, 1) => Ok(y),
            (x, y) if self.equal(&y, 1) => Ok(x),
            _ => Err(Error::invalid(format!("the sizes {a:?} and {b:?} cannot be broadcast together"))),
        };
        (0..rank).map(common).collect()
    }

    /// Broadcasts a tensor as NumPy does.
    pub fn expand(&self, x: Val<'g>, dims: &[Dim]) -> Result<Val<'g>> {
        let misfit = || Error::invalid(format!("{} cannot be broadcast to the sizes {dims:?}", x.ty()));
        let first = dims.len().checked_sub(x.rank()).ok_or_else(misfit)?;
        let own = |(size, to): (&Dim, &Dim)| if *size != 1 && self.equal(size, to) { to.clone() } else { Dim::ONE };
        let own: Vec<Dim> = x.dims().iter().zip(&dims[first..]).map(own).collect();
        Ok(self.conform(x, &own).map_err(|_| misfit())?.broadcast(dims, &Vec::from_iter(first..dims.len())))
    }

    /// Broadcasts tensors together.
    pub fn align<const N: usize>(&self, mut tensors: [Val<'g>; N]) -> Result<[Val<'g>; N]> {
        let dims = tensors.iter().try_fold(Vec::new(), |dims, x| self.common_dims(&dims, &x.dims()))?;
        for x in &mut tensors {
            *x = self.expand(*x, &dims)?;
        }
        Ok(tensors)
    }

    /// Broadcasts a vector, or one number, along an axis of `like`.
    pub fn along(&self, vector: Val<'g>, axis: usize, like: Val) -> Result<Val<'g>> {
        Ok(self.expand(vector.flat(), &[like.dim(axis)])?.broadcast(&like.dims(), &[axis]))
    }

    /// Concatenates tensors, whose other sizes must be equal.
    pub fn concatenate(&self, parts: &[Val<'g>], axis: usize) -> Result<Val<'g>> {
        let first = *parts.first().ok_or_else(|| Error::invalid("there is nothing to concatenate"))?;
        let parts = parts.iter().map(|&part| self.conform(part, &first.dims_with(axis, &[part.dim(axis)])));
        Ok(self.graph.concatenate(&parts.collect::<Result<Vec<_>>>()?, axis))
    }
}
