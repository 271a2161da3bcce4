//! Indices as sums of bounded terms, so that reshapes cancel and a load's pattern across invocations is known.

mod emit;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::{Add, Mul};

use vulkhlo_core::Dim;

use crate::shader::{Builder, Val};
pub use emit::MAX_ELEMENTS;

/// A constant, plus multiples of atoms. It belongs to one [`Indices`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Index {
    /// Sorted by atom, with no zero factor.
    terms: Vec<(usize, Dim)>,
    constant: Dim,
}

/// A number from 0 up to, and not including, its bound.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Atom<'k> {
    source: Source<'k>,
    bound: Dim,
    /// Whether it is the same in the whole workgroup.
    is_uniform: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Source<'k> {
    Invocation,
    Value(Val<'k>),
    /// An index with a tighter bound than its terms give. It breaks the bound only where the result is not used.
    Bounded(Index),
    Quotient(Index, Dim),
    Remainder(Index, Dim),
}

/// How an index varies across a workgroup.
pub enum Spread {
    Uniform(Index),
    /// This, plus the invocation.
    Consecutive(Index),
    /// This, plus the invocation times a constant.
    Strided(Index, i32),
    Scattered,
}

impl Default for Index {
    fn default() -> Self {
        Dim::ZERO.into()
    }
}

impl<T: Into<Dim>> From<T> for Index {
    fn from(constant: T) -> Self {
        Self { terms: Vec::new(), constant: constant.into() }
    }
}

impl Add<&Index> for Index {
    type Output = Self;
    fn add(mut self, other: &Self) -> Self {
        for (atom, factor) in &other.terms {
            match self.terms.binary_search_by_key(atom, |term| term.0) {
                Ok(at) => self.terms[at].1 = &self.terms[at].1 + factor,
                Err(at) => self.terms.insert(at, (*atom, factor.clone())),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self.plus(&other.constant)
    }
}

impl<T: Into<Dim>> Mul<T> for &Index {
    type Output = Index;
    fn mul(self, factor: T) -> Index {
        let factor = factor.into();
        let terms = self.terms.iter().map(|(atom, own)| (*atom, own * &factor)).filter(|term| term.1 != 0);
        Index { terms: terms.collect(), constant: &self.constant * factor }
    }
}

impl Index {
    pub fn plus(&self, constant: impl Into<Dim>) -> Self {
        Self { terms: self.terms.clone(), constant: &self.constant + constant }
    }

    /// The index without the part of its constant that an address can hold, and that part.
    pub fn displacement(&self) -> (Self, i32) {
        let fixed = self.constant.substitute(&|_| Some(Dim::ZERO)).as_constant();
        let fixed = fixed.and_then(|it| i32::try_from(it).ok()).filter(|it| (0..1 << 24).contains(it)).unwrap_or(0);
        (self.plus(-i64::from(fixed)), fixed)
    }

    /// Which vector of `length` elements the index is in, and where within it, if that is always the same.
    pub fn vector_of(&self, length: u32) -> Option<(Self, usize)> {
        let (whole, rest) = self.split(&length.into());
        let within = rest.constant.as_constant().filter(|_| rest.terms.is_empty())?;
        Some((whole, usize::try_from(within).ok()?))
    }

    /// The least that it can be, if that is known.
    pub fn least(&self) -> Option<&Dim> {
        self.terms.iter().all(|term| Dim::ZERO.at_most(&term.1)).then_some(&self.constant)
    }

    /// `self` is the first times `divisor`, plus the second.
    fn split(&self, divisor: &Dim) -> (Self, Self) {
        let (mut whole, mut rest) = (Self::default(), Self::default());
        for (atom, factor) in &self.terms {
            match factor.exact_div(divisor) {
                Some(quotient) => whole.terms.push((*atom, quotient)),
                None => rest.terms.push((*atom, factor.clone())),
            }
        }
        whole.constant = match (self.constant.as_constant(), divisor.as_constant()) {
            (Some(_), Some(_)) => self.constant.floor_div(divisor),
            _ => self.constant.exact_div(divisor).unwrap_or(Dim::ZERO),
        };
        rest.constant = &self.constant - &whole.constant * divisor;
        (whole, rest)
    }

    fn without(&self, atom: usize) -> Self {
        Self {
            terms: self.terms.iter().filter(|term| term.0 != atom).cloned().collect(),
            constant: self.constant.clone(),
        }
    }
}

/// The atoms of one kernel's indices.
pub struct Indices<'k> {
    k: &'k Builder,
    atoms: RefCell<(Vec<Atom<'k>>, HashMap<Source<'k>, usize>)>,
    /// Whether what does not fit 32 bits is computed in 64. Otherwise all of it is taken to fit.
    pub is_wide: bool,
    /// Whether 32 bits were used for what may not fit them. Sums and products may wrap without harm.
    pub may_overflow: Cell<bool>,
}

impl<'k> Indices<'k> {
    pub fn new(k: &'k Builder) -> Self {
        Self { k, atoms: RefCell::default(), is_wide: false, may_overflow: Cell::new(false) }
    }

    /// The invocation's place in its workgroup.
    pub fn invocation(&self) -> Index {
        self.atom(Source::Invocation, self.k.workgroup_size().into(), false)
    }

    /// A `U32` below `bound` that is the same in the whole workgroup.
    pub fn uniform(&self, value: Val<'k>, bound: Dim) -> Index {
        self.opaque(value, bound, true)
    }

    pub fn opaque(&self, value: Val<'k>, bound: Dim, is_uniform: bool) -> Index {
        value.as_u32().map_or_else(|| self.atom(Source::Value(value), bound, is_uniform), Index::from)
    }

    /// The index, with a promise that its value matters only while it is below `bound`.
    pub fn bounded(&self, index: Index, bound: &Dim) -> Index {
        if self.is_below(&index, bound) {
            return index;
        }
        let is_uniform = self.is_uniform(&index);
        self.atom(Source::Bounded(index), bound.clone(), is_uniform)
    }

    fn atom(&self, source: Source<'k>, bound: Dim, is_uniform: bool) -> Index {
        if bound.at_most(1) {
            return Index::default();
        }
        let atom = Atom { source, bound, is_uniform };
        let (atoms, known) = &mut *self.atoms.borrow_mut();
        let id = known.get(&atom.source).copied().filter(|&id| atoms[id] == atom).unwrap_or_else(|| {
            known.insert(atom.source.clone(), atoms.len());
            atoms.push(atom);
            atoms.len() - 1
        });
        Index { terms: vec![(id, Dim::ONE)], constant: Dim::ZERO }
    }

    fn get(&self, atom: usize) -> Atom<'k> {
        self.atoms.borrow().0[atom].clone()
    }

    pub fn is_uniform(&self, index: &Index) -> bool {
        index.terms.iter().all(|term| self.atoms.borrow().0[term.0].is_uniform)
    }

    /// One more than the greatest that it can be, if that is known.
    fn end(&self, index: &Index) -> Option<Dim> {
        let greatest = |(atom, factor): &(usize, Dim)| factor * (&self.atoms.borrow().0[*atom].bound - 1);
        Some(index.least()? + 1 + index.terms.iter().map(greatest).sum::<Dim>())
    }

    pub fn is_below(&self, index: &Index, bound: &Dim) -> bool {
        self.end(index).is_some_and(|end| end.at_most(bound))
    }

    fn is_within(&self, index: &Index, bound: &Dim) -> bool {
        Dim::ZERO.at_most(&index.constant) && self.is_below(index, bound)
    }

    /// The quotient and remainder of an index that is not negative.
    pub fn divide(&self, index: &Index, divisor: &Dim) -> (Index, Index) {
        if divisor.at_most(1) {
            return (index.clone(), Index::default());
        }
        let (mut whole, mut rest) = index.split(divisor);
        if !rest.least().is_some_and(|least| Dim::ZERO.at_most(least)) {
            (whole, rest) = (Index::default(), index.clone());
        }
        if self.is_within(&rest, divisor) {
            return (whole, rest);
        }
        // Small terms that stay below a factor of the divisor never carry into the quotient.
        for (_, factor) in rest.terms.iter().filter(|_| rest.least().is_some()) {
            let Some((common, left)) = common_factor(factor, divisor) else { continue };
            let (high, low) = rest.split(&common);
            if self.is_within(&low, &common) {
                let (quotient, remainder) = self.divide(&high, &left);
                return (whole + &quotient, &remainder * common + &low);
            }
        }
        let end = self.end(&rest).unwrap_or_else(|| if self.is_wide { Dim::from(1i64 << 45) } else { u32::MAX.into() });
        let bound = end.exact_div(divisor).unwrap_or_else(|| end.ceil_div(divisor));
        let is_uniform = self.is_uniform(&rest);
        let quotient = self.atom(Source::Quotient(rest.clone(), divisor.clone()), bound, is_uniform);
        (whole + &quotient, self.atom(Source::Remainder(rest, divisor.clone()), divisor.clone(), is_uniform))
    }

    /// The indices along each axis of the element at a row-major offset.
    pub fn unflatten(&self, offset: &Index, dims: &[Dim]) -> Vec<Index> {
        let mut axes = vec![Index::default(); dims.len()];
        let Some(first) = dims.iter().position(|dim| *dim != 1) else { return axes };
        let mut rest = offset.clone();
        for axis in (first + 1..dims.len()).rev() {
            (rest, axes[axis]) = self.divide(&rest, &dims[axis]);
        }
        axes[first] = rest;
        axes
    }

    /// The row-major offset of an element.
    pub fn flatten(&self, axes: &[Index], dims: &[Dim]) -> Index {
        self.rejoin(axes.iter().zip(dims).fold(Index::default(), |offset, (index, dim)| &offset * dim + index))
    }

    /// Replaces each `quotient * divisor + remainder` by its dividend.
    fn rejoin(&self, mut index: Index) -> Index {
        let rejoined = |index: &Index, (remainder, factor): &(usize, Dim)| {
            let Source::Remainder(dividend, divisor) = self.get(*remainder).source else { return None };
            let quotient = *self.atoms.borrow().1.get(&Source::Quotient(dividend.clone(), divisor.clone()))?;
            let matches = index.terms.contains(&(quotient, factor * divisor));
            matches.then(|| index.without(*remainder).without(quotient) + &(&dividend * factor))
        };
        while let Some(simpler) = index.terms.iter().find_map(|term| rejoined(&index, term)) {
            index = simpler;
        }
        index
    }

    /// The index with no atom that only stands for another index.
    pub fn expand(&self, index: &Index) -> Index {
        let expanded = |(atom, factor): &(usize, Dim)| match self.get(*atom).source {
            Source::Bounded(inner) => Some(index.without(*atom) + &(&inner * factor)),
            _ => None,
        };
        index.terms.iter().find_map(expanded).map_or_else(|| index.clone(), |it| self.expand(&self.rejoin(it)))
    }

    pub fn spread(&self, index: &Index) -> Spread {
        let index = self.expand(index);
        let invocation = self.invocation().terms.first().map(|term| term.0);
        let Some((invocation, stride)) = index.terms.iter().find(|term| Some(term.0) == invocation) else {
            return if self.is_uniform(&index) { Spread::Uniform(index) } else { Spread::Scattered };
        };
        let first = index.without(*invocation);
        match stride.as_constant().filter(|stride| stride.abs() < 1 << 24 && self.is_uniform(&first)) {
            Some(1) => Spread::Consecutive(first),
            Some(stride) => Spread::Strided(first, stride as i32),
            None => Spread::Scattered,
        }
    }

    /// The part of an index that is the same in the whole workgroup, and what each invocation adds, if that is constant.
    pub fn by_invocation(&self, index: &Index) -> Option<(Index, Vec<i32>)> {
        let (terms, own) = index.terms.iter().cloned().partition(|term| self.get(term.0).is_uniform);
        let own = Index { terms: own, constant: Dim::ZERO };
        let added =
            |invocation: u32| i32::try_from(self.at_invocation(&own, invocation)?).ok().filter(|it| *it < 1 << 24);
        let added = (0..self.k.workgroup_size()).map(added).collect::<Option<_>>()?;
        Some((Index { terms, constant: index.constant.clone() }, added))
    }

    /// The value of an index that depends only on the invocation, unless it is negative.
    fn at_invocation(&self, index: &Index, invocation: u32) -> Option<i64> {
        let of = |inner: &Index| self.at_invocation(inner, invocation);
        let sum = index.terms.iter().try_fold(index.constant.as_constant()?, |sum, (atom, factor)| {
            let value = match self.get(*atom).source {
                Source::Invocation => invocation.into(),
                Source::Quotient(dividend, divisor) => of(&dividend)? / divisor.as_constant()?,
                Source::Remainder(dividend, divisor) => of(&dividend)? % divisor.as_constant()?,
                Source::Bounded(_) | Source::Value(_) => return None,
            };
            sum.checked_add(value.checked_mul(factor.as_constant()?)?)
        });
        sum.filter(|sum| *sum >= 0)
    }
}

/// A factor other than 1 of both sizes, and the rest of `divisor`.
fn common_factor(factor: &Dim, divisor: &Dim) -> Option<(Dim, Dim)> {
    let common = match (factor.as_constant(), divisor.as_constant()) {
        (Some(mut a), Some(mut b)) => {
            while b != 0 {
                (a, b) = (b, a % b);
            }
            Dim::from(a)
        }
        _ => factor.clone(),
    };
    let left = divisor.exact_div(&common)?;
    (common != 1 && left != 1).then_some((common, left))
}
