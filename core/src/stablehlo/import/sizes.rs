//! Integer arithmetic on symbolic sizes, with StableHLO's semantics, and the constraints on the symbols.
//!
//! Each result is a [`Dim`], with a truth as 0 or 1. How it was computed is kept too, because JAX spells floor
//! division with several ops, and only the whole of them gives the `Dim` that shape inference gives.

use std::collections::{HashMap, HashSet};

use crate::ir::{Constraint, Dim, Direction, Relation};

/// An integer that depends on nothing but symbols. Two that are computed alike are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size(usize);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Given(Dim),
    Add(Size, Size),
    Subtract(Size, Size),
    /// Also the conjunction of truths.
    Multiply(Size, Size),
    /// Rounds towards zero.
    Divide(Size, Size),
    Remainder(Size, Size),
    FloorDivide(Size, Size),
    Modulo(Size, Size),
    Minimum(Size, Size),
    Maximum(Size, Size),
    Sign(Size),
    Compare(Direction, Size, Size),
    Select(Size, Size, Size),
}

/// How many asserted inequalities are kept for proving others.
const MAX_FACTS: usize = 32;

/// The most work to spend on sizes, where a step counts 1,000 and the square of its value's length as text.
const MAX_WORK: usize = 1 << 26;

#[derive(Default)]
pub struct Sizes {
    work: usize,
    steps: Vec<(Step, Dim)>,
    numbers: HashMap<Step, Size>,
    /// What the module asserts not to be negative.
    facts: Vec<Dim>,
    pub constraints: Vec<Constraint>,
    required: HashSet<(Dim, Relation)>,
}

impl Sizes {
    pub fn value(&self, size: Size) -> &Dim {
        &self.steps[size.0].1
    }

    pub fn step(&self, size: Size) -> &Step {
        &self.steps[size.0].0
    }

    /// Whether no more should be computed.
    pub fn is_exhausted(&self) -> bool {
        self.work > MAX_WORK
    }

    pub fn given(&mut self, value: impl Into<Dim>) -> Size {
        self.compute(Step::Given(value.into()))
    }

    pub fn compute(&mut self, step: Step) -> Size {
        if let Some(&size) = self.numbers.get(&step) {
            return size;
        }
        let size = match self.simplified(&step) {
            Some(size) => size,
            None => match self.evaluate(&step) {
                value if value.as_constant().is_some() && !matches!(step, Step::Given(_)) => self.given(value),
                value => {
                    let length = if value.overflowed() { 2000 } else { value.to_string().len() };
                    self.work += if matches!(step, Step::Given(_)) { 0 } else { 1000 + length * length };
                    self.steps.push((step.clone(), value));
                    Size(self.steps.len() - 1)
                }
            },
        };
        self.numbers.insert(step, size);
        size
    }

    /// Decides a selection, or recognizes in it the correction of a quotient or a remainder to round down.
    fn simplified(&mut self, step: &Step) -> Option<Size> {
        let &Step::Select(condition, corrected, plain) = step else { return None };
        let (zero, one) = (self.given(0), self.given(1));
        let differ = |sizes: &mut Self, a, b| sizes.compute(Step::Compare(Direction::Ne, a, b));
        let (signs, remainder, correction, floored) = match *self.step(plain) {
            Step::Divide(a, b) => {
                let signs = [a, b].map(|operand| self.compute(Step::Sign(operand)));
                (signs, self.compute(Step::Remainder(a, b)), Step::Subtract(plain, one), Step::FloorDivide(a, b))
            }
            Step::Remainder(a, b) => {
                let signs = [plain, b].map(|operand| self.compute(Step::Compare(Direction::Lt, operand, zero)));
                (signs, plain, Step::Add(plain, b), Step::Modulo(a, b))
            }
            _ => return self.value(condition).as_constant().map(|truth| if truth != 0 { corrected } else { plain }),
        };
        let needed = Step::Multiply(differ(self, signs[0], signs[1]), differ(self, remainder, zero));
        (self.compute(needed) == condition && self.compute(correction) == corrected).then(|| self.compute(floored))
    }

    fn evaluate(&self, step: &Step) -> Dim {
        let v = |size: &Size| self.value(*size);
        match step {
            Step::Given(value) => value.clone(),
            Step::Add(a, b) => v(a) + v(b),
            Step::Subtract(a, b) => v(a) - v(b),
            Step::Multiply(a, b) => v(a) * v(b),
            Step::Divide(a, b) => self.quotient(v(a), v(b)),
            Step::Remainder(a, b) => v(a) - self.quotient(v(a), v(b)) * v(b),
            Step::FloorDivide(a, b) => v(a).floor_div(v(b)),
            Step::Modulo(a, b) => v(a).modulo(v(b)),
            Step::Minimum(a, b) => self.minimum(v(a), v(b)),
            Step::Maximum(a, b) => self.maximum(v(a), v(b)),
            Step::Sign(a) => self.minimum(&self.maximum(v(a), &Dim::from(-1)), &Dim::ONE),
            Step::Compare(direction, a, b) => {
                let excess = v(a) - v(b);
                match direction {
                    Direction::Gt => self.is_positive(&excess),
                    Direction::Ge => self.is_positive(&(excess + 1)),
                    Direction::Lt => self.is_positive(&-&excess),
                    Direction::Le => self.is_positive(&(Dim::ONE - excess)),
                    Direction::Ne => self.is_not_zero(&excess),
                    Direction::Eq => Dim::ONE - self.is_not_zero(&excess),
                }
            }
            Step::Select(condition, a, b) => v(condition) * (v(a) - v(b)) + v(b),
        }
    }

    /// Rounded towards zero, and -1 for a division by zero.
    fn quotient(&self, a: &Dim, b: &Dim) -> Dim {
        let is_defined = self.is_not_zero(b);
        let b = &(b + 1 - &is_defined);
        let is_negative = self.is_positive(&(a * self.is_positive(&-b) - a * self.is_positive(b)));
        (a.floor_div(b) + is_negative * self.is_not_zero(&a.modulo(b)) + 1) * is_defined - 1
    }

    fn is_positive(&self, value: &Dim) -> Dim {
        self.minimum(&self.maximum(value, &Dim::ZERO), &Dim::ONE)
    }

    fn is_not_zero(&self, value: &Dim) -> Dim {
        self.minimum(&self.maximum(value, &-value), &Dim::ONE)
    }

    fn minimum(&self, a: &Dim, b: &Dim) -> Dim {
        self.ordered(a, b).map_or_else(|| a.minimum(b), |[smaller, _]| smaller.clone())
    }

    fn maximum(&self, a: &Dim, b: &Dim) -> Dim {
        self.ordered(a, b).map_or_else(|| a.maximum(b), |[_, larger]| larger.clone())
    }

    fn ordered<'a>(&self, a: &'a Dim, b: &'a Dim) -> Option<[&'a Dim; 2]> {
        [[a, b], [b, a]].into_iter().find(|[smaller, larger]| self.is_never_negative(&(*larger - *smaller)))
    }

    /// False means that this is not known.
    fn is_never_negative(&self, value: &Dim) -> bool {
        if let Some(constant) = value.as_constant() {
            return constant >= 0;
        }
        // With `s - c >= 0` asserted, `s` is `c` plus something that is not negative.
        let from_lower_bounds = value.substitute(&|symbol| {
            let symbol = Dim::from(symbol.clone());
            self.facts.iter().filter_map(|fact| (&symbol - fact).as_constant()).max().map(|least| symbol + least.max(0))
        });
        Dim::ZERO.at_most(from_lower_bounds) || self.facts.iter().any(|fact| fact.at_most(value))
    }

    /// Requires a truth to hold.
    pub fn assert(&mut self, truth: Size, message: String, arguments: Vec<Dim>) {
        let (value, relation) = match *self.step(truth) {
            Step::Compare(Direction::Eq, a, b) => (self.value(a) - self.value(b), Relation::IsZero),
            Step::Compare(Direction::Ge, a, b) | Step::Compare(Direction::Le, b, a) => {
                (self.value(a) - self.value(b), Relation::IsNotNegative)
            }
            _ => (self.value(truth) - 1, Relation::IsZero),
        };
        if relation == Relation::IsNotNegative && self.facts.len() < MAX_FACTS {
            self.facts.push(value.clone());
        }
        self.require(Constraint { value, relation, message, arguments });
    }

    pub fn require_equal(&mut self, a: &Dim, b: &Dim) {
        let message = format!("the sizes {a} and {b} must be equal, but are {{0}} and {{1}}");
        self.require(Constraint {
            value: a - b,
            relation: Relation::IsZero,
            message,
            arguments: vec![a.clone(), b.clone()],
        });
    }

    /// Requires a size to be within 32 bits, where wrapping around would change what is computed from it.
    pub fn require_32_bits(&mut self, size: Size) {
        let size = self.value(size).clone();
        for value in [&size - i32::MIN, Dim::from(i32::MAX) - &size] {
            if !self.is_never_negative(&value) {
                let message = format!("the program computes {size} in 32 bits, but it is {{0}}");
                self.require(Constraint {
                    value,
                    relation: Relation::IsNotNegative,
                    message,
                    arguments: vec![size.clone()],
                });
            }
        }
    }

    fn require(&mut self, constraint: Constraint) {
        if constraint.value != 0 && self.required.insert((constraint.value.clone(), constraint.relation)) {
            self.constraints.push(constraint);
        }
    }
}
