//! Finds what a loop's computations compute alike in every trip, and what of that is worth taking out.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;

use super::batched::{Batched, stacks};
use super::counted::{CountedLoop, counted_loop, state_index};
use crate::ir::{BinaryOp, CompId, Computation, Dim, Instr, InstrId, Module, Op, UnaryOp};
use crate::rewrite::has_effects;

/// What is made from no more bytes than this costs less to make again than to fetch.
const FEW_BYTES: i64 = 64;
/// The most stored tensors that are told apart among the sources of a value.
const MAX_ORIGINS: usize = 16;
/// What a symbol is taken to be when sizes are compared.
const TYPICAL_SIZE: i64 = 128;

#[derive(Default)]
pub(super) struct Invariants {
    /// For each instruction, whether it is the same in every trip.
    pub is_fixed: Vec<bool>,
    /// For each instruction, whether the computation still runs it.
    pub stays: Vec<bool>,
    /// Those that leave the computation, in order.
    pub hoisted: Vec<(InstrId, Option<Batched>)>,
    /// The member of the state that the first of them becomes.
    pub first_member: usize,
    /// The members that a body passes on, besides its own results.
    pub added_members: Range<usize>,
    /// Whether a branch turned out to be the only one that can run, and keeps its work.
    pub is_inlined: Cell<bool>,
}

/// Where a computation runs.
#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    Condition,
    Body(Option<&'a CountedLoop>),
    Branch,
}

/// For each computation, whether it has effects, and whether it holds a loop that may never end.
#[derive(Default)]
pub(super) struct Hazards {
    effects: Vec<bool>,
    endless: Vec<bool>,
}

impl Hazards {
    pub fn of(module: &Module) -> Self {
        let mut hazards = Self::default();
        for computation in &module.computations {
            let has_effects = computation.instrs.iter().any(|instr| has_effects(&instr.op, &hazards.effects));
            let is_endless = computation.iter().any(|(id, _)| hazards.may_not_end(module, computation, id));
            hazards.effects.push(has_effects);
            hazards.endless.push(is_endless);
        }
        hazards
    }

    fn may_not_end(&self, module: &Module, computation: &Computation, id: InstrId) -> bool {
        let op = &computation[id].op;
        matches!(op, Op::While { .. }) && counted_loop(module, computation, id).is_none()
            || op.callees().iter().any(|callee| self.endless[callee.index()])
    }
}

impl Invariants {
    /// `fixed` tells the members of the state that are the same in every trip.
    pub fn of(module: &Module, id: CompId, role: Role, fixed: &dyn Fn(usize) -> bool, hazards: &Hazards) -> Self {
        let body = &module[id];
        let counted = if let Role::Body(counted) = role { counted } else { None };
        let always_runs = matches!(role, Role::Condition) || counted.is_some_and(|it| Dim::ONE.at_most(it.trips()));
        // `sources` is about how many bytes of memory a value is made from, and no more than it has.
        let (mut is_fixed, mut sources, mut pays) = (Vec::<bool>::new(), Vec::<i64>::new(), Vec::new());
        let (mut origins, mut decodes, mut shrinks) = (Vec::<BTreeSet<InstrId>>::new(), Vec::new(), Vec::new());
        for (id, instr) in body.iter() {
            let member = state_index(body, id);
            let can_move = || match instr.op {
                Op::Parameter { .. } | Op::OptimizationBarrier => false,
                Op::Tuple => id != body.root,
                _ => {
                    !has_effects(&instr.op, &hazards.effects) && (always_runs || !hazards.may_not_end(module, body, id))
                }
            };
            let from_fixed = || instr.operands.iter().all(|operand| is_fixed[operand.index()]) && can_move();
            is_fixed.push(member.map_or_else(from_fixed, fixed));

            let own = bytes(instr);
            let mut read = instr.operands.iter().map(|operand| sources[operand.index()]).fold(0, i64::saturating_add);
            // The stored tensors that it is made from, unless they are many. Each counts once, by however many ways.
            let mut stored: BTreeSet<_> = instr.operands.iter().flat_map(|it| &origins[it.index()]).copied().collect();
            if !stored.is_empty() {
                read = read.min(stored.iter().map(|&it| bytes(&body[it])).fold(0, i64::saturating_add));
            }
            // A kernel of its own does work for each element of its operands, however few bytes those are made from.
            let is_kernel = match instr.op {
                Op::GetTupleElement(_) => member.is_none(),
                Op::Dot(_) | Op::Convolution(_) => true,
                _ => !instr.op.callees().is_empty(),
            };
            let is_stored = is_kernel || member.is_some() || matches!(instr.op, Op::Constant(_));
            sources.push(if is_stored { own } else { own.min(read) });
            let swells = !is_stored && own - own / 5 > read;
            let codes = stored.iter().map(|&it| &body[it]).max_by_key(|it| bytes(it)).and_then(|it| it.ty.as_tensor());
            decodes.push(swells && codes.is_some_and(|ty| ty.element.is_integer() || ty.element.bits() <= 8));
            shrinks.push(own < read / 2);
            if is_stored || stored.len() > MAX_ORIGINS || !is_fixed[id.index()] {
                stored = BTreeSet::from([id]);
            }
            origins.push(stored);
            let is_large =
                |&operand: &InstrId| body[operand].ty.as_tensor().is_none() || bytes(&body[operand]) > FEW_BYTES;
            // What swells its sources, as widening weights does, is better fused into its users.
            let saves_reading = works(&instr.op) && read > FEW_BYTES && !swells;
            let saves_kernel = is_kernel && instr.operands.iter().any(is_large);
            pays.push(
                instr.ty.as_tensor().is_some() && (saves_kernel || saves_reading && !matches!(role, Role::Branch)),
            );
        }

        let mut stacks = counted.map_or_else(Vec::new, |counted| stacks(body, counted));
        let (mut stays, mut hoisted): (Vec<bool>, _) = (is_fixed.iter().map(|fixed| !fixed).collect(), Vec::new());
        stays[body.root.index()] = true;
        for (index, instr) in body.instrs.iter().enumerate().rev() {
            let is_decoding = is_fixed[index] && decodes[index] && is_cheap(&instr.op) && !shrinks[index];
            if is_decoding && stays[index] {
                instr.operands.iter().for_each(|operand| decodes[operand.index()] = true);
            }
            if is_fixed[index] && stays[index] && pays[index] && !is_decoding {
                hoisted.push((InstrId::new(index), None));
            } else if stays[index] {
                let batched = counted.and_then(|it| Batched::recognize(body, instr, &is_fixed, it, &mut stacks));
                hoisted.extend(batched.map(|batched| (InstrId::new(index), Some(batched))));
                instr.operands.iter().for_each(|operand| stays[operand.index()] = true);
            }
        }
        hoisted.reverse();
        let first_member = body.parameter_types().map(|ty| ty.leaves().len()).sum();
        Self { is_fixed, stays, hoisted, first_member, ..Self::default() }
    }
}

/// Whether an op does more than say where its operand is read.
fn works(op: &Op) -> bool {
    use Op::{BitcastConvert, Broadcast, DynamicSlice, GetTupleElement, Reshape, Reverse, Slice, Transpose};
    let is_view = matches!(op, Broadcast { .. } | Reshape { .. } | Reverse { .. } | Transpose { .. } | Slice(_));
    !is_view && !matches!(op, BitcastConvert(_) | DynamicSlice { .. } | GetTupleElement(_))
}

/// Whether an op may be a step in decoding quantized weights. Those stay in their loop, and so in their users' kernels.
fn is_cheap(op: &Op) -> bool {
    use Op::{Binary, Compare, Concatenate, Convert, Gather, Pad, Select, Unary};
    match op {
        Binary(op) => !matches!(op, BinaryOp::Power | BinaryOp::Atan2 | BinaryOp::Remainder),
        Unary(op) => matches!(op, UnaryOp::Negate | UnaryOp::Not | UnaryOp::Abs),
        _ => {
            !works(op)
                || matches!(op, Compare { .. } | Concatenate { .. } | Convert(_) | Gather { .. } | Pad(_) | Select)
        }
    }
}

fn bytes(instr: &Instr) -> i64 {
    let typical = instr.ty.as_tensor().map(|ty| ty.bytes().substitute(&|_| Some(TYPICAL_SIZE.into())));
    typical.and_then(|bytes| bytes.as_constant()).unwrap_or(0)
}
