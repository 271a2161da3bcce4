//! Attention without the whole score matrix, where no [sweep](crate::graph::attention) serves.
//!
//! Where a dot makes a large matrix, ops treat its rows one by one, and a second dot makes it small again, the pattern
//! becomes a loop over bands of rows. Each row is computed as before, so the result is the same.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use vulkhlo_core::ir::{
    BinaryOp, Builder, CompId, Computation, Direction, Element, InstrId, Module, Op, Tensor, TensorType, Type,
};
use vulkhlo_core::{Dim, Error, Result};

use crate::graph::library::is_elementwise;
use crate::graph::{attention, other_axes};
use crate::guess;
use crate::schedule::{self, Defaults};
use crate::target::Target;

/// The rows in a band.
const BAND: i64 = 256;
/// A matrix is large with this many elements, and this many times those of the pattern's result.
const LARGE: (i64, i64) = (1 << 21, 8);
const MAX_PATTERN: usize = 96;

/// A value, and the axis along which a band of it is taken, if any.
type Part = (InstrId, Option<usize>);

struct Pattern {
    /// The second dot, and the axis of the bands in its result.
    last: (InstrId, usize),
    /// What the loop computes, `last` included, with the parts of its operands.
    inside: BTreeMap<Part, Vec<Part>>,
}

pub fn rewrite(module: Module, target: &Target) -> Result<Module> {
    let patterns = |computation: &Computation| {
        let mut patterns = find(computation);
        if !patterns.is_empty() {
            let swept = attention::find(&module, computation, &*schedule::policy(&module, target)).scores;
            let limit = Defaults::of(target).max_banded_scores;
            let is_swept = |id: &InstrId| {
                swept.contains(id) && computation[*id].ty.leaves().iter().any(|ty| guess::typical(&ty.count()) > limit)
            };
            patterns.retain(|&last, _| !computation[last].operands.iter().any(is_swept));
        }
        patterns
    };
    let patterns: Vec<_> = module.computations.iter().map(patterns).collect();
    if patterns.iter().all(HashMap::is_empty) {
        return Ok(module);
    }
    let mut writer = Writer { done: Vec::new(), moved: Vec::new() };
    for (computation, patterns) in module.computations.iter().zip(&patterns) {
        let rewritten = writer.computation(computation, patterns)?;
        let id = writer.finish(rewritten);
        writer.moved.push(id);
    }
    Ok(Module { entry: writer.moved[module.entry.index()], computations: writer.done, ..module })
}

fn count(computation: &Computation, id: InstrId) -> i64 {
    computation[id].ty.as_tensor().map_or(0, |ty| guess::large(&ty.count()))
}

fn dims(computation: &Computation, id: InstrId) -> &[Dim] {
    computation[id].ty.as_tensor().map_or(&[], |ty| &ty.dims)
}

/// The patterns, by their last instruction.
fn find(computation: &Computation) -> HashMap<InstrId, Pattern> {
    let mut users = vec![Vec::new(); computation.instrs.len()];
    for (id, instr) in computation.iter() {
        instr.operands.iter().for_each(|operand| users[operand.index()].push(id));
    }
    let pattern = |id: InstrId| {
        let Op::Dot(dot) = &computation[id].op else { return None };
        let large = count(computation, id).saturating_mul(LARGE.1).max(LARGE.0);
        let has_rows = |&axis: &usize| {
            let feeds = |(operand, axis): &Part| axis.is_some() && count(computation, *operand) >= large;
            guess::large(&dims(computation, id)[axis]) >= 2 * BAND
                && operands(computation, id, axis).is_some_and(|it| it.iter().any(feeds))
        };
        let axis = (dot.lhs_batch.len()..dims(computation, id).len()).find(has_rows)?;
        Some((id, trace(computation, &users, (id, axis), large)?))
    };
    computation.iter().filter_map(|(id, _)| pattern(id)).collect()
}

fn trace(computation: &Computation, users: &[Vec<InstrId>], last: (InstrId, usize), large: i64) -> Option<Pattern> {
    let is_dot = |id: InstrId| matches!(computation[id].op, Op::Dot(_));
    let (mut reached, mut pending) = (BTreeMap::new(), BTreeSet::from([last]));
    while let Some((id, axis)) = pending.pop_last().filter(|_| reached.len() < MAX_PATTERN) {
        let is_first = is_dot(id) && id != last.0;
        let Some(parts) = operands(computation, id, axis).filter(|_| !is_first || count(computation, id) >= large)
        else {
            continue;
        };
        pending.extend(parts.iter().filter(|_| !is_first).filter_map(|(id, axis)| Some((*id, (*axis)?))));
        reached.insert((id, Some(axis)), parts);
    }

    // The scores and what is made of them exist only in bands. Large masks are made again; the rest is sliced.
    let (mut scores, mut inside) = (BTreeMap::new(), BTreeMap::new());
    for (part, operands) in reached {
        let is_scores = (is_dot(part.0) && part.0 != last.0) || operands.iter().any(|it| scores.contains_key(&it.0));
        if is_scores && scores.insert(part.0, part.1).is_some() {
            return None;
        }
        if is_scores
            || guess::large(&dims(computation, part.0)[part.1?]).saturating_mul(BAND) <= count(computation, part.0)
        {
            inside.insert(part, operands);
        }
    }
    let is_private = |id: &InstrId| {
        *id == last.0 || (*id != computation.root && users[id.index()].iter().all(|user| scores.contains_key(user)))
    };
    let is_banded = |(id, axis): &Part| scores.get(id).is_none_or(|banded| banded == axis);
    let holds =
        scores.contains_key(&last.0) && scores.keys().all(is_private) && inside.values().flatten().all(is_banded);
    holds.then_some(Pattern { last, inside })
}

/// The parts of its operands that a band of an instruction is made from, if its rows are independent.
fn operands(computation: &Computation, id: InstrId, axis: usize) -> Option<Vec<Part>> {
    let instr = &computation[id];
    let of = |operand: usize| dims(computation, instr.operands[operand]);
    let own = &instr.ty.as_tensor()?.dims;
    let axes = match &instr.op {
        op if is_elementwise(op) => {
            (0..instr.operands.len()).map(|it| (of(it).len() == own.len()).then_some(axis)).collect()
        }
        Op::Broadcast { axes, .. } => vec![axes.iter().position(|&to| to == axis).filter(|&from| of(0)[from] != 1)],
        Op::Transpose { permutation } => vec![Some(permutation[axis])],
        Op::Reduce { axes, .. } => vec![Some(other_axes(of(0).len(), &[axes])[axis]), None],
        Op::Reshape { .. } => {
            let before = |dims: &[Dim], axis: usize| dims[..axis].iter().product::<Dim>();
            vec![Some(
                (0..of(0).len()).find(|&from| of(0)[from] == own[axis] && before(of(0), from) == before(own, axis))?,
            )]
        }
        Op::Dot(dot) => {
            let left = other_axes(of(0).len(), &[&dot.lhs_batch, &dot.lhs_contracting]);
            let right = other_axes(of(1).len(), &[&dot.rhs_batch, &dot.rhs_contracting]);
            let free = axis.checked_sub(dot.lhs_batch.len())?;
            vec![left.get(free).copied(), free.checked_sub(left.len()).map(|it| right[it])]
        }
        _ => return None,
    };
    Some(instr.operands.iter().copied().zip(axes).collect())
}

struct Writer {
    done: Vec<Computation>,
    /// Where each of the module's computations went.
    moved: Vec<CompId>,
}

impl Writer {
    fn finish(&mut self, computation: Computation) -> CompId {
        self.done.push(computation);
        CompId::new(self.done.len() - 1)
    }

    fn op(&self, op: &Op) -> Op {
        op.map_callees(|callee| self.moved[callee.index()])
    }

    /// What a pattern leaves unused stays, for fusion to drop.
    fn computation(&mut self, old: &Computation, patterns: &HashMap<InstrId, Pattern>) -> Result<Computation> {
        let (mut b, mut new) = (Builder::new(old.name.clone()), Vec::<InstrId>::new());
        for (id, instr) in old.iter() {
            (b.name, b.span) = (instr.name.clone(), instr.span.clone());
            let operands: Vec<_> = instr.operands.iter().map(|operand| new[operand.index()]).collect();
            new.push(match (patterns.get(&id), instr.ty.as_tensor()) {
                (Some(pattern), Some(ty)) => self.looped(&mut b, old, pattern, ty, &new)?,
                _ => b.push(self.op(&instr.op), &operands, &self.done)?,
            });
        }
        b.finish(new[old.root.index()])
    }

    /// The loop's state is the band's first row, the result, then the inputs. A slice that would end past the last
    /// row moves back, and so does its update: the last band overlaps the one before.
    fn looped(
        &mut self,
        b: &mut Builder,
        old: &Computation,
        pattern: &Pattern,
        ty: &TensorType,
        new: &[InstrId],
    ) -> Result<InstrId> {
        let outside = pattern.inside.values().flatten().filter(|part| !pattern.inside.contains_key(part));
        let inputs: Vec<InstrId> = outside.map(|part| part.0).collect::<BTreeSet<_>>().into_iter().collect();
        let is_remade = |id: &InstrId| {
            matches!(old[*id].op, Op::Iota { .. }) || matches!(&old[*id].op, Op::Constant(it) if it.count() == 1)
        };
        let (remade, passed): (Vec<_>, Vec<_>) = inputs.into_iter().partition(is_remade);
        let zero = b.add(Op::Constant(Tensor::zeros(ty.element, Vec::new())?), &[])?;
        let mut state =
            vec![integer(b, Dim::ZERO)?, b.add(Op::Broadcast { dims: ty.dims.clone(), axes: Vec::new() }, &[zero])?];
        state.extend(passed.iter().map(|input| new[input.index()]));
        let state = b.add(Op::Tuple, &state)?;
        let rows = &ty.dims[pattern.last.1];

        let (mut condition, members) = unpack("more bands", b.ty(state))?;
        let end = integer(&mut condition, rows.clone())?;
        let more = condition.add(Op::Compare { direction: Direction::Lt, total_order: false }, &[members[0], end])?;
        let condition = self.finish(condition.finish(more)?);

        let (mut body, mut members) = unpack("band", b.ty(state))?;
        let mut made: HashMap<Part, InstrId> =
            passed.iter().zip(&members[2..]).map(|(&id, &it)| ((id, None), it)).collect();
        for id in remade {
            made.insert((id, None), body.add(old[id].op.clone(), &[])?);
        }
        let band = Band { first: members[0], rows: rows.minimum(BAND), zero: integer(&mut body, Dim::ZERO)? };
        for (&(id, axis), parts) in &pattern.inside {
            (body.name, body.span) = (old[id].name.clone(), old[id].span.clone());
            let operands =
                parts.iter().map(|part| band.part(&mut body, &mut made, *part)).collect::<Result<Vec<_>>>()?;
            let mut op = self.op(&old[id].op);
            if let (Op::Broadcast { dims, .. } | Op::Reshape { dims }, Some(axis)) = (&mut op, axis) {
                dims[axis] = band.rows.clone();
            }
            made.insert((id, axis), body.push(op, &operands, &self.done)?);
        }
        let update = [members[1], made[&(pattern.last.0, Some(pattern.last.1))]];
        members[1] =
            body.add(Op::DynamicUpdateSlice, &[&update[..], &band.starts(ty.rank(), pattern.last.1)].concat())?;
        let step = integer(&mut body, BAND.into())?;
        members[0] = body.add(Op::Binary(BinaryOp::Add), &[members[0], step])?;
        let next = body.add(Op::Tuple, &members)?;
        let body = self.finish(body.finish(next)?);

        let last = b.push(Op::While { condition, body }, &[state], &self.done)?;
        b.add(Op::GetTupleElement(1), &[last])
    }
}

/// The rows of one iteration.
struct Band {
    first: InstrId,
    rows: Dim,
    zero: InstrId,
}

impl Band {
    fn starts(&self, rank: usize, axis: usize) -> Vec<InstrId> {
        (0..rank).map(|it| if it == axis { self.first } else { self.zero }).collect()
    }

    /// A part that the loop has made, or a slice of an input.
    fn part(&self, b: &mut Builder, made: &mut HashMap<Part, InstrId>, part: Part) -> Result<InstrId> {
        let (Some(axis), false) = (part.1, made.contains_key(&part)) else { return Ok(made[&part]) };
        let whole = made[&(part.0, None)];
        let mut sizes = b.tensor(whole)?.dims.clone();
        sizes[axis] = self.rows.clone();
        let operands = [vec![whole], self.starts(sizes.len(), axis)].concat();
        let slice = b.add(Op::DynamicSlice { sizes }, &operands)?;
        made.insert(part, slice);
        Ok(slice)
    }
}

fn integer(b: &mut Builder, value: Dim) -> Result<InstrId> {
    let op = match value.as_constant() {
        Some(value) => {
            let too_many = |_| Error::unsupported(format!("{value} rows are more than a kernel can index"));
            let value = i32::try_from(value).map_err(too_many).map_err(|error| error.help("split them"))?;
            Op::Constant(Tensor::from_slice(Element::S32, Vec::new(), &[value])?)
        }
        None => Op::DimValue { dim: value, element: Element::S32 },
    };
    b.add(op, &[])
}

/// A computation that takes a flat tuple, and the tuple's members.
fn unpack(name: &str, state: &Type) -> Result<(Builder, Vec<InstrId>)> {
    let mut b = Builder::new(name);
    let parameter = b.parameter(state.clone())?;
    let members =
        (0..state.leaves().len()).map(|it| b.add(Op::GetTupleElement(it), &[parameter])).collect::<Result<_>>()?;
    Ok((b, members))
}
