//! The elementwise ops between scores and weights, and which of their elements a mask hides.

use vulkhlo_core::ir::{BinaryOp, Direction, Element, Op, UnaryOp};

/// The exponential of less than this is zero in `f32`.
const VANISHING: f64 = -110.0;
/// A score must be this low to count as masked...
const MASKED: f64 = -1e4;
/// ...and this low if it is added to another, of which only half as much is assumed.
const OVERWHELMING: f64 = -1e38;

/// A position in an [`Expression`].
pub type TermId = usize;

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    /// An element of one of the sweep's dots.
    Scores(usize),
    /// An element of one of its leaves.
    Leaf(usize),
    /// Its storage bits.
    Constant(u64),
    Apply(Op, Vec<TermId>),
}

/// Terms with their types. No two are equal, and each comes after its operands.
#[derive(Clone, Default)]
pub struct Expression(pub Vec<(Term, Element)>);

/// Which elements matter. A tile with none may be skipped.
#[derive(Clone, Copy)]
pub struct Mask {
    /// A `pred` that needs no scores.
    pub visible: TermId,
    /// Under a softmax, the most that a hidden score can be. It matters in a row that has none far above that.
    pub ceiling: f64,
}

impl Expression {
    pub fn add(&mut self, term: Term, element: Element) -> TermId {
        let entry = (term, element);
        self.0.iter().position(|known| *known == entry).unwrap_or_else(|| {
            self.0.push(entry);
            self.0.len() - 1
        })
    }

    pub fn term(&self, id: TermId) -> &Term {
        &self.0[id].0
    }

    pub fn element(&self, id: TermId) -> Element {
        self.0[id].1
    }

    /// The operands, if the term is this op.
    pub fn applied<const COUNT: usize>(&self, id: TermId, op: &Op) -> Option<[TermId; COUNT]> {
        let Term::Apply(own, operands) = self.term(id) else { return None };
        operands[..].try_into().ok().filter(|_| own == op)
    }

    /// The term before any conversions between floats that `passes` lets through, given the types from and to.
    pub fn before(&self, id: TermId, passes: fn(Element, Element) -> bool) -> TermId {
        match self.applied(id, &Op::Convert(self.element(id))) {
            Some([from]) if self.element(from).is_float() && passes(self.element(from), self.element(id)) => {
                self.before(from, passes)
            }
            _ => id,
        }
    }

    /// The term before it was rounded to a float of 16 bits or more.
    pub fn unrounded(&self, id: TermId) -> TermId {
        self.before(id, |_, to| to.is_float() && to.bits() >= 16)
    }

    /// If a term is another with 0 in place of NaN, that one.
    pub fn before_nan_is_dropped(&self, id: TermId) -> Option<TermId> {
        let [is_nan, zero, kept] = self.applied(self.unrounded(id), &Op::Select)?;
        let compared = self.applied(is_nan, &Op::Compare { direction: Direction::Ne, total_order: false })?;
        (compared == [kept; 2] && self.constant(self.unrounded(zero)) == Some(0.0)).then_some(kept)
    }

    /// Which terms `roots` are made from.
    pub fn reached(&self, roots: impl IntoIterator<Item = TermId>) -> Vec<bool> {
        let mut is_reached = vec![false; self.0.len()];
        roots.into_iter().for_each(|root| is_reached[root] = true);
        for id in (0..self.0.len()).rev() {
            if let (Term::Apply(_, operands), true) = (self.term(id), is_reached[id]) {
                operands.iter().for_each(|&operand| is_reached[operand] = true);
            }
        }
        is_reached
    }

    fn needs_scores(&self, id: TermId) -> bool {
        self.0
            .iter()
            .zip(self.reached([id]))
            .any(|((term, _), is_reached)| is_reached && matches!(term, Term::Scores(_)))
    }

    fn constant(&self, id: TermId) -> Option<f64> {
        let Term::Constant(bits) = self.term(id) else { return None };
        Some(self.element(id).format()?.decode(*bits))
    }

    fn logical(&mut self, op: Op, operands: &[TermId]) -> TermId {
        self.add(Term::Apply(op, operands.to_vec()), Element::Pred)
    }

    /// For a choice between anything and a constant that `fits`: where it is not the constant, and the constant.
    fn chosen(&mut self, id: TermId, fits: fn(f64) -> bool) -> Option<Mask> {
        let [condition, if_true, if_false] = self.applied(id, &Op::Select).filter(|it| !self.needs_scores(it[0]))?;
        match [if_true, if_false].map(|arm| self.constant(arm).filter(|&value| fits(value))) {
            [_, Some(ceiling)] => Some(Mask { visible: condition, ceiling }),
            [Some(ceiling), _] => Some(Mask { visible: self.logical(Op::Unary(UnaryOp::Not), &[condition]), ceiling }),
            _ => None,
        }
    }

    /// Where scores are not masked.
    pub fn mask_of_scores(&mut self, id: TermId) -> Option<Mask> {
        let id = self.before(id, |from, to| to.bits() > from.bits());
        let Some(terms) = self.applied::<2>(id, &Op::Binary(BinaryOp::Add)) else {
            return self.chosen(id, |it| it <= MASKED);
        };
        let added =
            terms.into_iter().find_map(|term| self.mask_of_scores(term).filter(|mask| mask.ceiling <= OVERWHELMING));
        added.map(|mask| Mask { ceiling: mask.ceiling / 2.0, ..mask })
    }

    /// Where weights may differ from zero, if all that they are multiplied by is finite.
    pub fn mask_of_weights(&mut self, id: TermId) -> Option<Mask> {
        // One pass in order, since terms may be shared.
        let mut visible: Vec<Option<TermId>> = Vec::new();
        for id in 0..=id {
            let Term::Apply(op, operands) = self.term(id).clone() else {
                visible.push(None);
                continue;
            };
            let of = |operand: usize| visible[operands[operand]];
            visible.push(match op {
                Op::Select => self.chosen(id, |it| it == 0.0).map(|mask| mask.visible),
                Op::Convert(to) if to.is_float() && to.bits() >= 16 => of(0),
                Op::Unary(UnaryOp::Negate) | Op::Binary(BinaryOp::Divide) => of(0),
                Op::Binary(BinaryOp::Multiply) => of(0).or(of(1)),
                Op::Binary(BinaryOp::Add | BinaryOp::Subtract) => of(0)
                    .zip(of(1))
                    .map(|(a, b)| if a == b { a } else { self.logical(Op::Binary(BinaryOp::Or), &[a, b]) }),
                Op::Unary(UnaryOp::Exp) => self.visible_in_exponential(operands[0]),
                _ => None,
            });
        }
        visible[id].map(|visible| Mask { visible, ceiling: 0.0 })
    }

    /// `exp(scores - maximum)` is zero where the scores are masked, unless the maximum is as low: a whole row is.
    fn visible_in_exponential(&mut self, exponent: TermId) -> Option<TermId> {
        let [scores, maximum] =
            self.applied(exponent, &Op::Binary(BinaryOp::Subtract)).filter(|it| !self.needs_scores(it[1]))?;
        let Mask { visible, ceiling } = self.mask_of_scores(scores)?;
        let maximum = self.add(Term::Apply(Op::Convert(Element::F32), vec![maximum]), Element::F32);
        let limit = self.add(Term::Constant(lowest_safe_maximum(ceiling).to_bits().into()), Element::F32);
        let vanishes = self.logical(Op::Compare { direction: Direction::Gt, total_order: false }, &[maximum, limit]);
        let remains = self.logical(Op::Unary(UnaryOp::Not), &[vanishes]);
        Some(self.logical(Op::Binary(BinaryOp::Or), &[visible, remains]))
    }
}

/// In a row whose maximum is above this, scores of at most `ceiling` have no weight.
pub fn lowest_safe_maximum(ceiling: f64) -> f32 {
    (ceiling - VANISHING) as f32
}
