//! Sizes that may be symbolic, kept as polynomials so that equal sizes compare equal.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use crate::{Error, Result};

/// The name of a size that is not known until a program runs. It is never negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Symbol(#[serde(with = "crate::shared")] Arc<str>);

impl Symbol {
    /// The symbol of this name.
    pub fn new(name: &str) -> Self {
        Self(name.into())
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0
    }
}

/// Values for symbols.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SymbolValues(BTreeMap<Symbol, i64>);

impl SymbolValues {
    /// These values and one more.
    pub fn with(mut self, name: &str, value: i64) -> Self {
        self.set(Symbol::new(name), value);
        self
    }

    /// Binds a symbol, or binds it anew.
    pub fn set(&mut self, symbol: Symbol, value: i64) {
        self.0.insert(symbol, value);
    }

    /// The value of a symbol, if it is bound.
    pub fn get(&self, symbol: &Symbol) -> Option<i64> {
        self.0.get(symbol).copied()
    }

    /// Every binding, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&Symbol, i64)> {
        self.0.iter().map(|(symbol, &value)| (symbol, value))
    }
}

/// A size: a constant, or an expression in symbols.
///
/// Arithmetic never panics. A result that overflows is a size that fails to [`eval`](Self::eval).
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Dim(Repr);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
enum Repr {
    Constant(i64),
    /// Sorted, with no zero coefficient and at least one factor somewhere.
    Sum(#[serde(with = "crate::shared")] Arc<[Term]>),
    Overflow,
}

/// Sorted factors, and their coefficient.
type Term = (Vec<Factor>, i64);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
enum Factor {
    Symbol(Symbol),
    Apply(Function, Dim, Dim),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
enum Function {
    FloorDiv,
    Mod,
    Min,
    Max,
}

/// The outermost operation of a size, with its operands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DimOp {
    Add(Dim, Dim),
    Mul(Dim, Dim),
    FloorDiv(Dim, Dim),
    Mod(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
}

/// More nodes than this in one expression count as overflow, which bounds time, memory and recursion.
const MAX_NODES: usize = 512;

impl Function {
    fn eval(self, a: i64, b: i64) -> Option<i64> {
        let floor = || Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0)));
        match self {
            Self::FloorDiv => floor(),
            Self::Mod => a.checked_sub(floor()?.checked_mul(b)?),
            Self::Min => Some(a.min(b)),
            Self::Max => Some(a.max(b)),
        }
    }
}

impl Dim {
    /// The size 0.
    pub const ZERO: Self = Self(Repr::Constant(0));
    /// The size 1.
    pub const ONE: Self = Self(Repr::Constant(1));

    /// The size that the symbol of this name stands for.
    pub fn symbol(name: &str) -> Self {
        Symbol::new(name).into()
    }

    /// The value, if it is a constant.
    pub fn as_constant(&self) -> Option<i64> {
        if let Repr::Constant(value) = self.0 { Some(value) } else { None }
    }

    /// The symbol, if the size is nothing else.
    pub fn as_symbol(&self) -> Option<&Symbol> {
        let Repr::Sum(terms) = &self.0 else { return None };
        let [(factors, 1)] = &terms[..] else { return None };
        if let [Factor::Symbol(symbol)] = &factors[..] { Some(symbol) } else { None }
    }

    /// Whether arithmetic overflowed, or divided by zero, on the way to this size.
    pub fn overflowed(&self) -> bool {
        self.0 == Repr::Overflow
    }

    /// The symbols that it depends on.
    pub fn symbols(&self) -> BTreeSet<Symbol> {
        let Repr::Sum(terms) = &self.0 else { return BTreeSet::new() };
        let of = |factor: &Factor| match factor {
            Factor::Symbol(symbol) => BTreeSet::from([symbol.clone()]),
            Factor::Apply(_, a, b) => &a.symbols() | &b.symbols(),
        };
        terms.iter().flat_map(|(factors, _)| factors).flat_map(of).collect()
    }

    /// The value at the given values of its symbols.
    pub fn eval(&self, values: &SymbolValues) -> Result<i64> {
        let overflow = || Error::invalid(format!("the size {self} overflows or divides by zero"));
        let terms = match &self.0 {
            Repr::Constant(value) => return Ok(*value),
            Repr::Overflow => return Err(Error::invalid("a size overflows or divides by zero")),
            Repr::Sum(terms) => terms,
        };
        let eval_factor = |factor: &Factor| match factor {
            Factor::Symbol(symbol) => {
                values.get(symbol).ok_or_else(|| Error::invalid(format!("the symbolic size {symbol} is not bound")))
            }
            Factor::Apply(function, a, b) => function.eval(a.eval(values)?, b.eval(values)?).ok_or_else(overflow),
        };
        terms.iter().try_fold(0i64, |sum, (factors, coefficient)| {
            let multiply = |product: i64, factor| product.checked_mul(eval_factor(factor)?).ok_or_else(overflow);
            sum.checked_add(factors.iter().try_fold(*coefficient, multiply)?).ok_or_else(overflow)
        })
    }

    /// The size with each symbol replaced by what `replace` gives for it, if anything.
    pub fn substitute(&self, replace: &dyn Fn(&Symbol) -> Option<Dim>) -> Self {
        let Repr::Sum(terms) = &self.0 else { return self.clone() };
        let of = |factor: &Factor| match factor {
            Factor::Symbol(symbol) => replace(symbol).unwrap_or_else(|| symbol.clone().into()),
            Factor::Apply(function, a, b) => Self::apply(*function, a.substitute(replace), b.substitute(replace)),
        };
        terms.iter().map(|(factors, coefficient)| factors.iter().map(of).product::<Self>() * *coefficient).sum()
    }

    /// How the size is computed from simpler ones, unless it is a constant or a symbol, or overflowed.
    #[doc(hidden)]
    pub fn outermost(&self) -> Option<DimOp> {
        let Repr::Sum(terms) = &self.0 else { return None };
        let sum = |terms: &[Term]| Self::from_terms(terms.iter().cloned());
        let product = |factors: &[Factor]| Self::from_terms([(factors.to_vec(), 1)]);
        let [(factors, coefficient)] = &terms[..] else {
            let (left, right) = terms.split_at(terms.len() / 2);
            return Some(DimOp::Add(sum(left), sum(right)));
        };
        Some(match (&factors[..], coefficient) {
            ([Factor::Symbol(_)], 1) => return None,
            ([Factor::Apply(function, a, b)], 1) => match function {
                Function::FloorDiv => DimOp::FloorDiv(a.clone(), b.clone()),
                Function::Mod => DimOp::Mod(a.clone(), b.clone()),
                Function::Min => DimOp::Min(a.clone(), b.clone()),
                Function::Max => DimOp::Max(a.clone(), b.clone()),
            },
            (_, 1) => DimOp::Mul(product(&factors[..1]), product(&factors[1..])),
            _ => DimOp::Mul(product(factors), (*coefficient).into()),
        })
    }

    /// The quotient, rounded down.
    pub fn floor_div(&self, divisor: impl Into<Self>) -> Self {
        Self::apply(Function::FloorDiv, self.clone(), divisor.into())
    }

    /// The quotient by a positive divisor, rounded up.
    pub fn ceil_div(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self + &divisor - 1).floor_div(divisor)
    }

    /// The remainder of [`floor_div`](Self::floor_div).
    pub fn modulo(&self, divisor: impl Into<Self>) -> Self {
        Self::apply(Function::Mod, self.clone(), divisor.into())
    }

    /// The smaller of two sizes.
    pub fn minimum(&self, other: impl Into<Self>) -> Self {
        Self::apply(Function::Min, self.clone(), other.into())
    }

    /// The larger of two sizes.
    pub fn maximum(&self, other: impl Into<Self>) -> Self {
        Self::apply(Function::Max, self.clone(), other.into())
    }

    /// The quotient, if the division is exact whatever the symbols are.
    pub fn exact_div(&self, divisor: &Self) -> Option<Self> {
        let (quotient, rest) = self.divide(divisor);
        (rest == 0 && !quotient.overflowed()).then_some(quotient)
    }

    /// Whether it is at most `other` whatever the symbols are. False means that this is not known.
    pub fn at_most(&self, other: impl Into<Self>) -> bool {
        (other.into() - self).is_nonnegative()
    }

    fn is_nonnegative(&self) -> bool {
        let holds = |factor: &Factor| match factor {
            Factor::Symbol(_) => true,
            Factor::Apply(Function::Mod, _, b) => b.is_nonnegative(),
            Factor::Apply(Function::Max, a, b) => a.is_nonnegative() || b.is_nonnegative(),
            Factor::Apply(Function::FloorDiv | Function::Min, a, b) => a.is_nonnegative() && b.is_nonnegative(),
        };
        match &self.0 {
            Repr::Constant(value) => *value >= 0,
            Repr::Sum(terms) => {
                terms.iter().all(|(factors, coefficient)| *coefficient > 0 && factors.iter().all(holds))
            }
            Repr::Overflow => false,
        }
    }

    /// Polynomial division: `self` is `quotient * divisor + rest`.
    fn divide(&self, divisor: &Self) -> (Self, Self) {
        let leading = |terms: Vec<Term>| terms.into_iter().max_by(|a, b| (a.0.len(), &a.0).cmp(&(b.0.len(), &b.0)));
        let Some((by_factors, by)) = leading(divisor.terms()) else { return (Self::ZERO, self.clone()) };
        let over = |(mut factors, coefficient): Term| {
            for factor in &by_factors {
                factors.remove(factors.iter().position(|f| f == factor)?);
            }
            (coefficient.checked_rem(by)? == 0).then(|| (factors, coefficient / by))
        };
        let (mut quotient, mut rest) = (Self::ZERO, self.clone());
        while let Some(term) = leading(rest.terms().into_iter().filter_map(over).collect()) {
            let part = Self::from_terms([term]);
            rest = rest - &part * divisor;
            quotient = quotient + part;
        }
        (quotient, rest)
    }

    fn apply(function: Function, a: Self, b: Self) -> Self {
        let opaque = |a, b| Self::from_terms([(vec![Factor::Apply(function, a, b)], 1)]);
        match (&a.0, &b.0, function) {
            (Repr::Overflow, ..) | (_, Repr::Overflow, _) => Self(Repr::Overflow),
            (Repr::Constant(a), Repr::Constant(b), _) => Self::checked(function.eval(*a, *b)),
            (.., Function::Min | Function::Max) => match (a.at_most(&b), b.at_most(&a), function == Function::Min) {
                (true, _, true) | (_, true, false) => a,
                (true, _, false) | (_, true, true) => b,
                _ if a < b => opaque(a, b),
                _ => opaque(b, a),
            },
            (.., Function::FloorDiv | Function::Mod) => {
                let (quotient, rest) = a.divide(&b);
                let of_rest = match (rest.as_constant(), b.as_constant()) {
                    (Some(rest), Some(b)) => Self::checked(function.eval(rest, b)),
                    (Some(0), None) => Self::ZERO,
                    _ if rest.overflowed() => rest,
                    _ => opaque(rest, b),
                };
                if function == Function::Mod { of_rest } else { quotient + of_rest }
            }
        }
    }

    fn checked(value: Option<i64>) -> Self {
        Self(value.map_or(Repr::Overflow, Repr::Constant))
    }

    fn terms(&self) -> Vec<Term> {
        match &self.0 {
            Repr::Constant(0) | Repr::Overflow => Vec::new(),
            Repr::Constant(value) => vec![(Vec::new(), *value)],
            Repr::Sum(terms) => terms.to_vec(),
        }
    }

    fn nodes(&self) -> usize {
        let Repr::Sum(terms) = &self.0 else { return 0 };
        let of = |factor: &Factor| if let Factor::Apply(_, a, b) = factor { 2 + a.nodes() + b.nodes() } else { 1 };
        terms.iter().flat_map(|(factors, _)| factors).map(of).sum()
    }

    fn from_terms(terms: impl IntoIterator<Item = Term>) -> Self {
        let mut merged = BTreeMap::new();
        for (factors, coefficient) in terms {
            let total: &mut i64 = merged.entry(factors).or_default();
            let Some(sum) = total.checked_add(coefficient) else { return Self(Repr::Overflow) };
            *total = sum;
        }
        merged.retain(|_, coefficient| *coefficient != 0);
        if merged.keys().all(Vec::is_empty) {
            return merged.into_values().sum::<i64>().into();
        }
        let sum = Self(Repr::Sum(merged.into_iter().collect()));
        if sum.nodes() > MAX_NODES { Self(Repr::Overflow) } else { sum }
    }

    fn plus(&self, other: &Self) -> Self {
        match (&self.0, &other.0) {
            (Repr::Constant(a), Repr::Constant(b)) => Self::checked(a.checked_add(*b)),
            (Repr::Overflow, _) | (_, Repr::Overflow) => Self(Repr::Overflow),
            _ => Self::from_terms(self.terms().into_iter().chain(other.terms())),
        }
    }

    fn minus(&self, other: &Self) -> Self {
        self.plus(&-other)
    }

    fn times(&self, other: &Self) -> Self {
        match (&self.0, &other.0) {
            (Repr::Constant(a), Repr::Constant(b)) => Self::checked(a.checked_mul(*b)),
            (Repr::Overflow, _) | (_, Repr::Overflow) => Self(Repr::Overflow),
            _ => {
                let (left, right) = (self.terms(), other.terms());
                let products = left.iter().flat_map(|a| right.iter().map(move |b| (a, b))).map(|(a, b)| {
                    let mut factors = [&a.0[..], &b.0[..]].concat();
                    factors.sort();
                    Some((factors, a.1.checked_mul(b.1)?))
                });
                products.collect::<Option<Vec<_>>>().map_or(Self(Repr::Overflow), Self::from_terms)
            }
        }
    }
}

macro_rules! operator {
    ($($trait:ident $method:ident $by:ident;)*) => {$(
        impl<T: Into<Dim>> $trait<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim { self.$by(&other.into()) }
        }
        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim { self.$by(&other.into()) }
        }
    )*};
}
operator! { Add add plus; Sub sub minus; Mul mul times; }

impl Neg for &Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self.times(&Dim::from(-1))
    }
}

impl<T: Into<Dim>> std::iter::Sum<T> for Dim {
    fn sum<I: Iterator<Item = T>>(iter: I) -> Self {
        iter.fold(Self::ZERO, Add::add)
    }
}

impl<T: Into<Dim>> std::iter::Product<T> for Dim {
    fn product<I: Iterator<Item = T>>(iter: I) -> Self {
        iter.fold(Self::ONE, Mul::mul)
    }
}

macro_rules! from_integer {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Dim {
            fn from(value: $integer) -> Self { Self::checked(i64::try_from(value as i128).ok()) }
        }
    )*};
}
from_integer!(i32, i64, u32, usize);

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Self::from_terms([(vec![Factor::Symbol(symbol)], 1)])
    }
}

impl PartialEq<i64> for Dim {
    fn eq(&self, other: &i64) -> bool {
        self.as_constant() == Some(*other)
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Symbol(symbol) => symbol.fmt(f),
            Self::Apply(Function::FloorDiv, a, b) => write!(f, "floordiv({a}, {b})"),
            Self::Apply(Function::Mod, a, b) => write!(f, "mod({a}, {b})"),
            Self::Apply(Function::Min, a, b) => write!(f, "min({a}, {b})"),
            Self::Apply(Function::Max, a, b) => write!(f, "max({a}, {b})"),
        }
    }
}

/// The syntax of JAX's symbolic shapes: `2*b + floordiv(n, 4) - 1`.
impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = match &self.0 {
            Repr::Constant(value) => return value.fmt(f),
            Repr::Overflow => return f.write_str("overflow"),
            Repr::Sum(terms) => terms,
        };
        for (i, (factors, coefficient)) in terms.iter().rev().enumerate() {
            let signs = if i == 0 { ["", "-"] } else { [" + ", " - "] };
            let number = Some(coefficient.unsigned_abs()).filter(|&n| n != 1 || factors.is_empty());
            let parts: Vec<_> =
                number.iter().map(u64::to_string).chain(factors.iter().map(Factor::to_string)).collect();
            write!(f, "{}{}", signs[usize::from(*coefficient < 0)], parts.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
