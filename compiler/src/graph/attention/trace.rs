//! Follows a sum back through views and elementwise ops to its scores.
//!
//! The summed operand's axes are the *domain*. Every instruction on the way is described by which axes of the domain
//! make up its own row-major offset. Where a reshape cuts an axis in two, the domain is cut there and all starts again.

use std::collections::{BTreeSet, HashMap};

use vulkhlo_core::Dim;
use vulkhlo_core::ir::{BinaryOp, Computation, Dot, Element, InstrId, Module, Op, UnaryOp};

use super::{Expression, Mask, Tail, Term, TermId};
use crate::graph::library::is_elementwise;
use crate::graph::{holds, monoid, other_axes};

/// The most terms that are followed, and the most leaves and dots that one kernel reads.
const MAX_TERMS: usize = 96;
const MAX_LEAVES: usize = 8;
const MAX_SOURCES: usize = 2;

/// Axes of the domain, the slowest first.
pub type Layout = Vec<usize>;

/// An instruction's value, seen in the domain.
pub type Placed = (InstrId, Layout);

/// One sum over the scores, in terms of instructions.
pub struct Sweep {
    /// The domain's axes, then those that only operands of dots have.
    pub sizes: Vec<Dim>,
    /// The axes of the batch, of the rows, of the keys, and of the result's columns.
    pub groups: [Layout; 4],
    /// Each dot's operand for the rows and that for the keys, and the axes that it sums over.
    pub sources: Vec<([Placed; 2], Layout)>,
    pub values: Option<Placed>,
    pub leaves: Vec<Placed>,
    pub expression: Expression,
    pub root: TermId,
    pub mask: Option<Mask>,
    pub tail: Tail,
    /// What each axis of the instruction's result is made of.
    pub result: Vec<Layout>,
    /// The reduction whose [`Tail::Statistics`] has this sum too.
    pub statistics: Option<InstrId>,
}

enum Stop {
    /// This axis of the domain must be cut, with this many elements in its slower part.
    Cut(usize, Dim),
    Refuse,
}

/// What a computation's instructions are to one attention.
pub struct Roles<'a> {
    pub module: &'a Module,
    pub computation: &'a Computation,
    /// Those that are made from its scores, the dots included.
    pub scores: &'a BTreeSet<InstrId>,
    /// Whether an instruction is cheap enough to compute for each weight.
    pub is_light: &'a [bool],
}

struct Tracer<'a> {
    roles: &'a Roles<'a>,
    sizes: Vec<Dim>,
    expression: Expression,
    known: HashMap<Placed, TermId>,
    leaves: Vec<Placed>,
    sources: Vec<Placed>,
}

/// The sweep that computes a reduction or a dot of the scores, if one can.
pub fn sweep(roles: &Roles, consumer: InstrId) -> Option<Sweep> {
    let operands = &roles.computation[consumer].operands;
    let side = operands.iter().position(|operand| roles.scores.contains(operand))?;
    (operands.len() == 2 && !roles.scores.contains(&operands[1 - side])).then_some(())?;
    let mut sizes: Vec<_> = dims(roles.computation, operands[side]).iter().filter(|dim| **dim != 1).cloned().collect();
    loop {
        let (expression, known, leaves, sources) = Default::default();
        match (Tracer { roles, sizes: sizes.clone(), expression, known, leaves, sources }).sweep(consumer, side) {
            Ok(sweep) => return Some(sweep),
            Err(Stop::Refuse) => return None,
            Err(Stop::Cut(axis, slower)) => {
                sizes[axis] = sizes[axis].floor_div(slower.clone());
                sizes.insert(axis, slower);
            }
        }
    }
}

pub fn dims(computation: &Computation, id: InstrId) -> &[Dim] {
    computation[id].ty.as_tensor().map_or(&[], |ty| &ty.dims)
}

fn element(computation: &Computation, id: InstrId) -> Option<Element> {
    Some(computation[id].ty.as_tensor()?.element)
}

/// The value of a float that is the same everywhere.
fn scalar(computation: &Computation, id: InstrId) -> Option<f64> {
    match &computation[id].op {
        Op::Broadcast { .. } => scalar(computation, computation[id].operands[0]),
        Op::Constant(value) if value.count() == 1 => Some(value.element().format()?.decode(bits(value.data()))),
        _ => None,
    }
}

fn bits(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// The op of a sum or a maximum of floats of at most 32 bits that starts from its identity.
pub fn plain_reduction(module: &Module, computation: &Computation, id: InstrId) -> Option<BinaryOp> {
    let Op::Reduce { reducer, .. } = computation[id].op else { return None };
    let (op, start) = (monoid(&module[reducer])?, scalar(computation, *computation[id].operands.get(1)?)?);
    let is_plain = (op, start) == (BinaryOp::Add, 0.0) || (op, start) == (BinaryOp::Maximum, f64::NEG_INFINITY);
    (is_plain && element(computation, id).is_some_and(is_computed_in_f32)).then_some(op)
}

pub fn is_computed_in_f32(element: Element) -> bool {
    matches!(element, Element::F32 | Element::F16 | Element::Bf16)
}

fn require(condition: bool) -> Result<(), Stop> {
    if condition { Ok(()) } else { Err(Stop::Refuse) }
}

fn gather(parts: &[Layout], axes: &[usize]) -> Layout {
    axes.iter().flat_map(|&axis| &parts[axis]).copied().collect()
}

impl Tracer<'_> {
    fn dims(&self, id: InstrId) -> &[Dim] {
        dims(self.roles.computation, id)
    }

    /// What each of an instruction's axes is made of.
    fn parts(&self, (id, layout): &Placed) -> Result<Vec<Layout>, Stop> {
        let mut axes = layout.iter().copied();
        let part = |dim: &Dim| {
            let (mut part, mut left) = (Vec::new(), dim.clone());
            while left != 1 {
                let axis = axes.next().ok_or(Stop::Refuse)?;
                left = left.exact_div(&self.sizes[axis]).ok_or_else(|| match self.sizes[axis].exact_div(&left) {
                    Some(_) => Stop::Cut(axis, left.clone()),
                    None => Stop::Refuse,
                })?;
                part.push(axis);
            }
            Ok(part)
        };
        self.dims(*id).iter().map(part).collect()
    }

    /// New axes for some of an instruction's.
    fn fresh(&mut self, id: InstrId, axes: &[usize]) -> Vec<Layout> {
        let first = self.sizes.len();
        self.sizes.extend(crate::graph::select(self.dims(id), axes));
        (first..self.sizes.len()).map(|axis| vec![axis]).collect()
    }

    /// An operand of a dot, given what its batch, free and summed axes are made of.
    fn dot_operand(&self, id: InstrId, (batch, summed): (&[usize], &[usize]), parts: [&[Layout]; 3]) -> Placed {
        let free = other_axes(self.dims(id).len(), &[batch, summed]);
        let mut placed: Vec<_> = [batch, &free, summed].concat().into_iter().zip(parts.concat()).collect();
        placed.sort();
        (id, placed.into_iter().flat_map(|(_, part)| part).collect())
    }

    /// The operand of a view.
    fn viewed(&self, placed: &Placed) -> Result<Option<Placed>, Stop> {
        let instr = &self.roles.computation[placed.0];
        let axes: Vec<_> = match &instr.op {
            Op::Reshape { .. } => return Ok(Some((instr.operands[0], placed.1.clone()))),
            Op::Transpose { permutation } => {
                (0..permutation.len()).filter_map(|from| permutation.iter().position(|&it| it == from)).collect()
            }
            Op::Broadcast { axes, .. } => {
                axes.iter().zip(self.dims(instr.operands[0])).filter(|(_, dim)| **dim != 1).map(|it| *it.0).collect()
            }
            _ => return Ok(None),
        };
        Ok(Some((instr.operands[0], gather(&self.parts(placed)?, &axes))))
    }

    fn term(&mut self, placed: Placed) -> Result<TermId, Stop> {
        if let Some(&known) = self.known.get(&placed) {
            return Ok(known);
        }
        require(self.known.len() < 4 * MAX_TERMS && self.expression.0.len() < MAX_TERMS)?;
        let Roles { computation, scores, is_light, .. } = self.roles;
        let (instr, ty) = (&computation[placed.0], element(computation, placed.0).ok_or(Stop::Refuse)?);
        let is_followed = scores.contains(&placed.0) || is_light[placed.0.index()];
        let id = match (&instr.op, is_followed.then(|| self.viewed(&placed)).transpose()?.flatten()) {
            (_, Some(operand)) => self.term(operand)?,
            (Op::Constant(value), _) if value.count() == 1 => {
                self.expression.add(Term::Constant(bits(value.data())), ty)
            }
            (Op::Dot(_), _) if is_followed => {
                self.sources.push(placed.clone());
                let scores = self.expression.add(Term::Scores(self.sources.len() - 1), Element::F32);
                if ty == Element::F32 {
                    scores
                } else {
                    self.expression.add(Term::Apply(Op::Convert(ty), vec![scores]), ty)
                }
            }
            (op, _) if is_followed && is_elementwise(op) => {
                let layout =
                    |&id: &InstrId| if dims(computation, id).is_empty() { Vec::new() } else { placed.1.clone() };
                let operands =
                    instr.operands.iter().map(|id| self.term((*id, layout(id)))).collect::<Result<_, _>>()?;
                self.expression.add(Term::Apply(op.clone(), operands), ty)
            }
            _ => {
                self.leaves.push(placed.clone());
                self.expression.add(Term::Leaf(self.leaves.len() - 1), ty)
            }
        };
        self.known.insert(placed, id);
        Ok(id)
    }

    /// If a term is a reduction along the keys of each row: the reduction, and its operand.
    fn reduced(&mut self, term: TermId, op: BinaryOp, keys: &[usize]) -> Option<(InstrId, Placed)> {
        let Roles { module, computation, .. } = self.roles;
        let passes = if op == BinaryOp::Add { |_, to| is_computed_in_f32(to) } else { |from, to| holds(to, from) };
        let Term::Leaf(leaf) = *self.expression.term(self.expression.before(term, passes)) else { return None };
        let mut placed = self.leaves[leaf].clone();
        loop {
            let (instr, ty) = (&computation[placed.0], element(computation, placed.0)?);
            let is_lowest = |id| scalar(computation, id) == Some(f64::NEG_INFINITY);
            placed = match (&instr.op, &instr.operands[..]) {
                (Op::Convert(_), &[from]) if passes(element(computation, from)?, ty) => (from, placed.1),
                (Op::Binary(BinaryOp::Maximum), &[a, b] | &[b, a]) if is_lowest(b) => (a, placed.1),
                (Op::Reduce { axes, .. }, &[operand, _])
                    if plain_reduction(module, computation, placed.0) == Some(op) =>
                {
                    let (mut parts, dims) = (self.parts(&placed).ok()?.into_iter(), self.dims(operand));
                    let long: Vec<_> = axes.iter().filter(|&&axis| dims[axis] != 1).collect();
                    let length: Dim = keys.iter().map(|&axis| &self.sizes[axis]).product();
                    (long.len() == 1 && dims[*long[0]] == length && !placed.1.iter().any(|axis| keys.contains(axis)))
                        .then_some(())?;
                    let part = |axis| {
                        if axis == *long[0] {
                            keys.to_vec()
                        } else if axes.contains(&axis) {
                            Vec::new()
                        } else {
                            parts.next().unwrap_or_default()
                        }
                    };
                    return Some((placed.0, (operand, (0..dims.len()).flat_map(part).collect())));
                }
                _ => self.viewed(&placed).ok()??,
            };
        }
    }

    /// If a term is `exp(x - max(x))`: `x`, the maximum's reduction, and the layout of that one's operand.
    fn exponential(&mut self, term: TermId, keys: &[usize]) -> Option<(TermId, InstrId, Layout)> {
        let [exponent] = self.expression.applied(self.expression.unrounded(term), &Op::Unary(UnaryOp::Exp))?;
        let [scores, maximum] =
            self.expression.applied(self.expression.unrounded(exponent), &Op::Binary(BinaryOp::Subtract))?;
        let (reduction, operand) = self.reduced(maximum, BinaryOp::Maximum, keys)?;
        let (layout, operand) = (operand.1.clone(), self.term(operand).ok()?);
        let exact = |term| self.expression.before(term, |from, to| holds(to, from));
        (exact(operand) == exact(scores)).then_some((scores, reduction, layout))
    }

    /// If a term is the softmax of another along the keys, that one.
    fn softmax(&mut self, term: TermId, keys: &[usize]) -> Option<TermId> {
        let [exponential, total] =
            self.expression.applied(self.expression.unrounded(term), &Op::Binary(BinaryOp::Divide))?;
        let (scores, ..) = self.exponential(exponential, keys)?;
        let summed = self.reduced(total, BinaryOp::Add, keys)?.1;
        let summed = self.term(summed).ok()?;
        (self.expression.unrounded(summed) == self.expression.unrounded(exponential)).then_some(scores)
    }

    fn sweep(mut self, consumer: InstrId, side: usize) -> Result<Sweep, Stop> {
        let Roles { module, computation, .. } = self.roles;
        let (instr, domain) = (&computation[consumer], Vec::from_iter(0..self.sizes.len()));
        let weights = (instr.operands[side], domain.clone());
        let (parts, mut root) = (self.parts(&weights)?, self.term(weights)?);
        let (mut values, mut columns, mut statistics) = (None, Vec::new(), None);
        let (batched, keys, result, tail) = match &instr.op {
            Op::Reduce { axes, .. } => {
                let keys = gather(&parts, &other_axes(parts.len(), &[&other_axes(parts.len(), &[axes])]));
                let op = plain_reduction(module, computation, consumer).ok_or(Stop::Refuse)?;
                let exponential =
                    self.exponential(root, &keys).filter(|(.., layout)| op == BinaryOp::Add && *layout == domain);
                statistics = exponential.map(|(_, maximum, _)| maximum);
                let result = other_axes(parts.len(), &[axes]).into_iter().map(|axis| parts[axis].clone()).collect();
                (Vec::new(), keys, result, if op == BinaryOp::Add { Tail::Sum } else { Tail::Statistics })
            }
            Op::Dot(dot) => {
                let ([own, other], id) = (sides(dot, side), instr.operands[1 - side]);
                let of = |axes: &[usize]| axes.iter().map(|&axis| parts[axis].clone()).collect::<Vec<_>>();
                let (batch, free) = (of(own.0), of(&other_axes(parts.len(), &[own.0, own.1])));
                let fresh = self.fresh(id, &other_axes(self.dims(id).len(), &[other.0, other.1]));
                (values, columns) = (Some(self.dot_operand(id, other, [&batch, &fresh, &of(own.1)])), fresh.concat());
                let (keys, types) = (
                    gather(&parts, own.1),
                    [self.expression.element(root), element(computation, id).ok_or(Stop::Refuse)?],
                );
                require(is_computed_in_f32(dot.element) && types.iter().all(|&ty| holds(Element::F32, ty)))?;
                let kept = self.expression.before_nan_is_dropped(root);
                let scores = self.softmax(kept.unwrap_or(root), &keys).filter(|_| is_computed_in_f32(types[0]));
                let (softmax, drops_nan) = (scores.is_some(), scores.and(kept).is_some());
                root = scores.unwrap_or(root);
                let result =
                    if side == 0 { [&batch[..], &free, &fresh].concat() } else { [&batch[..], &fresh, &free].concat() };
                (batch.concat(), keys, result, Tail::Matmul { operands: types, softmax, drops_nan })
            }
            _ => return Err(Stop::Refuse),
        };
        require(self.expression.element(root).is_float() && self.expression.element(root).bits() <= 32)?;
        let is_online = matches!(tail, Tail::Statistics | Tail::Matmul { softmax: true, .. });
        let mask = if is_online { self.expression.mask_of_scores(root) } else { self.expression.mask_of_weights(root) };
        self.prune([root].into_iter().chain(mask.map(|mask| mask.visible)));
        require(
            (1..=MAX_SOURCES).contains(&self.sources.len()) && self.leaves.len() <= MAX_LEAVES && !keys.is_empty(),
        )?;

        let sources = std::mem::take(&mut self.sources)
            .iter()
            .map(|source| self.source(source, &keys))
            .collect::<Result<Vec<_>, _>>()?;
        let is_row =
            |axis: &usize| !batched.contains(axis) && sources.iter().all(|([_, of_keys], _)| !of_keys.1.contains(axis));
        let (rows, batch) = domain.into_iter().filter(|axis| !keys.contains(axis)).partition(is_row);
        let Self { sizes, expression, leaves, .. } = self;
        Ok(Sweep {
            sizes,
            groups: [batch, rows, keys, columns],
            sources,
            values,
            leaves,
            expression,
            root,
            mask,
            tail,
            result,
            statistics,
        })
    }

    /// Drops the leaves and dots that the roots are not made from. Their terms stay, and are never evaluated.
    fn prune(&mut self, roots: impl Iterator<Item = TermId>) {
        let (is_reached, mut leaves, mut sources) = (self.expression.reached(roots), Vec::new(), Vec::new());
        for ((term, _), _) in self.expression.0.iter_mut().zip(is_reached).filter(|(_, is_reached)| *is_reached) {
            let (number, old, new) = match term {
                Term::Leaf(number) => (number, &self.leaves, &mut leaves),
                Term::Scores(number) => (number, &self.sources, &mut sources),
                _ => continue,
            };
            new.push(old[*number].clone());
            *number = new.len() - 1;
        }
        (self.leaves, self.sources) = (leaves, sources);
    }

    /// A dot's operands, if one of them alone has the keys.
    fn source(&mut self, placed: &Placed, keys: &[usize]) -> Result<([Placed; 2], Layout), Stop> {
        let (instr, parts) = (&self.roles.computation[placed.0], self.parts(placed)?);
        let Op::Dot(dot) = &instr.op else { return Err(Stop::Refuse) };
        let (summed, axes) = (self.fresh(instr.operands[0], &dot.lhs_contracting), sides(dot, 0));
        let (batch, free) = parts.split_at(dot.lhs_batch.len());
        let free = <[_; 2]>::from(free.split_at(self.dims(instr.operands[0]).len() - batch.len() - summed.len()));
        let side =
            free.iter().position(|free| keys.iter().all(|key| free.concat().contains(key))).ok_or(Stop::Refuse)?;
        let operands =
            [1 - side, side].map(|it| self.dot_operand(instr.operands[it], axes[it], [batch, free[it], &summed]));
        Ok((operands, summed.concat()))
    }
}

/// The batch and summed axes of one operand of a dot, then of the other.
fn sides(dot: &Dot, first: usize) -> [(&[usize], &[usize]); 2] {
    let mut sides = [(&dot.lhs_batch[..], &dot.lhs_contracting[..]), (&dot.rhs_batch, &dot.rhs_contracting)];
    sides.rotate_left(first);
    sides
}
