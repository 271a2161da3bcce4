//! Evaluates a sweep's expression at some keys of one row.

use vulkhlo_core::ir::{BinaryOp, Element, Op, UnaryOp};

use crate::codegen::{Context, Cursor, Fused, Index, Values};
use crate::graph::attention::{Attention, Tail, Term, TermId};
use crate::shader::{Val, math};

#[derive(Clone, Copy)]
pub struct Weights<'a, 'k> {
    pub cx: &'a Context<'k>,
    pub fused: &'a Fused<'a>,
    pub sweep: &'a Attention,
    pub batch: &'a Index,
    pub row: &'a Cursor<'k>,
}

impl<'k> Weights<'_, 'k> {
    /// Whether weights end up with 16 bits, or come from operands that have no more.
    fn is_coarse(&self) -> bool {
        self.sweep.sources.iter().flatten().all(|operand| operand.bits() <= 16)
    }

    fn exp(&self, x: Val<'k>) -> Val<'k> {
        match self.is_coarse() {
            true => (x * std::f32::consts::LOG2_E).exp2(),
            false => self.cx.apply(&Op::Unary(UnaryOp::Exp), &[Element::F32], Element::F32, &[x]),
        }
    }

    /// The exponential of a score's distance from its row's maximum. It is 0 in a row that is all minus infinity so far.
    pub fn exp_below(&self, score: Val<'k>, maximum: Val<'k>) -> Val<'k> {
        self.exp(score - maximum.equals(f32::NEG_INFINITY).select(self.cx.k.f32(0.0), maximum))
    }

    pub fn larger(&self, a: Val<'k>, b: Val<'k>) -> Val<'k> {
        match self.sweep.tail {
            Tail::Statistics => {
                self.cx.apply(&Op::Binary(BinaryOp::Maximum), &[Element::F32; 2], Element::F32, &[a, b])
            }
            // A NaN reaches the result through its weight.
            _ => b.gt(a).select(b, a),
        }
    }

    /// The weights of some neighbouring keys, or their scores under a softmax. Those past the end count for nothing.
    pub fn weigh(&self, keys: &[Cursor<'k>], scores: &[Vec<Val<'k>>]) -> Vec<Val<'k>> {
        let outside = if self.sweep.is_online() { f32::NEG_INFINITY } else { 0.0 };
        self.at(self.sweep.root, keys, scores)
            .into_iter()
            .zip(keys)
            .map(|(it, key)| key.valid.select(it, outside))
            .collect()
    }

    /// A term at each of some neighbouring keys. `scores` has each source's there, unless the term needs none.
    pub fn at(&self, root: TermId, keys: &[Cursor<'k>], scores: &[Vec<Val<'k>>]) -> Vec<Val<'k>> {
        let (cx, Attention { expression, sizes, .. }) = (self.cx, self.sweep);
        let leaves = self.sweep.operands(&self.fused.graph[self.fused.group.first()].operands).2;
        let (values, is_reached) =
            (Values::new(cx, self.fused, &[]).in_vectors_of(keys.len() as u32), expression.reached([root]));
        let evaluate = |(number, key): (usize, &Cursor<'k>)| {
            let indices = [self.batch, &self.row.index, &key.index].into_iter().zip(sizes);
            let axes: Vec<_> = indices.flat_map(|(index, sizes)| cx.indices.unflatten(index, sizes)).collect();
            let mut terms: Vec<Option<Val<'k>>> = Vec::new();
            for ((term, element), &is_reached) in expression.0[..=root].iter().zip(&is_reached) {
                terms.push(is_reached.then(|| match term {
                    Term::Scores(source) => scores[*source][number],
                    Term::Leaf(leaf) => values.at(leaves[*leaf], axes.clone(), self.row.reach.max(key.reach)),
                    Term::Constant(bits) => math::constant(cx.k, *element, &bits.to_le_bytes()),
                    Term::Apply(op, ids) => {
                        self.apply(op, ids, *element, &ids.iter().filter_map(|&id| terms[id]).collect::<Vec<_>>())
                    }
                }));
            }
            terms[root]
        };
        keys.iter().enumerate().filter_map(evaluate).collect()
    }

    /// Where 16 bits will do, a softmax takes the device's own exponential and division.
    fn apply(&self, op: &Op, ids: &[TermId], element: Element, operands: &[Val<'k>]) -> Val<'k> {
        let expression = &self.sweep.expression;
        let is_cheap = self.is_coarse() && element.bits() <= 32;
        let is_exponential = |id| expression.applied::<1>(expression.unrounded(id), &Op::Unary(UnaryOp::Exp)).is_some();
        match (op, operands) {
            (Op::Unary(UnaryOp::Exp), &[x]) if is_cheap => math::round_to(element, self.exp(x)),
            (Op::Binary(BinaryOp::Divide), &[a, b]) if is_cheap && is_exponential(ids[0]) => {
                math::round_to(element, a / b)
            }
            _ => {
                self.cx.apply(op, &ids.iter().map(|&id| expression.element(id)).collect::<Vec<_>>(), element, operands)
            }
        }
    }
}
