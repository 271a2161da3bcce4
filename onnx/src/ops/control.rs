//! Branches and loops.
//!
//! Each becomes a branch or a loop of the IR if it can. If shapes differ between branches or trips, or depend on values
//! inside, the branch that a run takes is inlined, and a loop is unrolled.

use super::prelude::*;
use crate::graph::Graph;
use crate::tensor::{Scan, function, while_loop};
use crate::trace::{Bindings, Stream, Value};

const SCAN: &str =
    "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions";

operators! { c:
    "If" 1 1 "else_branch then_branch" => branch(c)?;
    "Loop" 1 MANY "body" => {
        let body = c.subgraph("body")?;
        ensure!(c.inputs.len() >= 2 && body.outputs.len() + 1 >= c.inputs.len(), "its body has too few outputs");
        c.structured(|| rolled(c, body))?.map_or_else(|| unrolled(c, body), |results| Ok(values(&results)))?
    };
    "Scan" 8 MANY SCAN => if c.version < 9 { batched_scan(c)? } else { scan(c, c.stream(), &c.tensors()?)? };
}

fn values<'g>(tensors: &[Val<'g>]) -> Vec<Value<'g>> {
    tensors.iter().copied().map(Value::Tensor).collect()
}

fn tensors<'g>(values: &[Value<'g>]) -> Result<Vec<Val<'g>>> {
    values.iter().map(Value::tensor).collect()
}

/// Gives the first of `found` the sizes of `like`.
fn conform_all<'f>(scope: &Scope<'f>, found: &mut [Val<'f>], like: &[TensorType]) -> Result<()> {
    ensure!(found.len() >= like.len(), "its subgraph has too few outputs");
    found.iter_mut().zip(like).try_for_each(|(x, ty)| scope.conform(*x, &ty.dims).map(|fitted| *x = fitted))
}

fn types(tensors: &[Val]) -> Vec<TensorType> {
    tensors.iter().map(|x| x.ty()).collect()
}

/// What a subgraph reads from outside. Sizes and constants are made again inside it, so that they stay known.
struct Captured<'a, 'g> {
    graph: &'a Graph,
    values: Bindings<'a, 'g>,
    /// The stream comes first, if there is one.
    passed: Vec<Val<'g>>,
    stream: Stream<'g>,
}

impl<'a, 'g> Captured<'a, 'g> {
    fn new(c: &Call<'a, 'g>, graph: &'a Graph, stream: Stream<'g>) -> Result<Self> {
        let (values, mut passed) = (c.captures(graph)?, Vec::from_iter(stream));
        for name in &graph.captures {
            let members = match &values[name.as_str()] {
                Value::Tensor(x) => std::slice::from_ref(x),
                Value::Sequence(members) => members,
                Value::Nothing => &[],
            };
            let is_known =
                |x: Val<'g>| matches!(x.splat().unwrap_or(x).instr().op, Op::Constant(_)) || c.known_sizes(x).is_some();
            passed.extend(members.iter().filter(|&&x| !is_known(x)));
        }
        Ok(Self { graph, values, passed, stream })
    }

    /// Lowers the subgraph in a computation that is given `passed`. A loop gives the number of its `trip`.
    fn lower<'f>(
        &self,
        c: &Call<'a, 'g>,
        scope: &Scope<'f>,
        passed: &[Val<'f>],
        trip: Option<Val<'f>>,
        arguments: &[Val<'f>],
    ) -> Result<Vec<Val<'f>>> {
        let inside = |&x: &Val<'g>| match (self.passed.iter().position(|&other| other == x), c.known_sizes(x)) {
            (Some(place), _) => passed[place],
            (None, Some(sizes)) => tensor::sizes(scope.graph, &sizes).convert(x.element()).reshape(&x.dims()),
            (None, None) => scope.graph.add(x.splat().unwrap_or(x).instr().op.clone(), &[]).broadcast_to(&x.dims()),
        };
        let bind = |name: &'a String| match &self.values[name.as_str()] {
            Value::Tensor(x) => (name.as_str(), inside(x).into()),
            Value::Sequence(members) => (name.as_str(), Value::Sequence(members.iter().map(inside).collect())),
            Value::Nothing => (name.as_str(), Value::Nothing),
        };
        let (given, outer) = (self.graph.captures.iter().map(bind).collect(), self.stream.map(|_| passed[0]));
        let stream = trip.map_or(outer, |trip| scope.stream_of(outer, trip));
        tensors(&c.lower_in(scope, self.graph, given, stream, values(arguments))?)
    }
}

fn branch<'g>(c: &Call<'_, 'g>) -> Result<Vec<Value<'g>>> {
    let (condition, graphs) = (c.input(0)?.reshape(&[]), [c.subgraph("then_branch")?, c.subgraph("else_branch")?]);
    let both = || {
        let (mut operands, mut branches, mut first) = (vec![condition], Vec::new(), Vec::new());
        for graph in graphs {
            let captured = Captured::new(c, graph, c.stream())?;
            operands.push(c.graph.tuple(&captured.passed));
            branches.push(function(c, &captured.passed, |scope, passed| {
                let mut results = captured.lower(c, scope, passed, None, &[])?;
                conform_all(scope, &mut results, &first)?;
                first = types(&results);
                Ok(results)
            })?);
        }
        Ok(values(&c.graph.add(Op::Conditional { branches }, &operands).members()))
    };
    match if c.is_cheap(condition) { None } else { c.structured(both)? } {
        Some(results) => Ok(results),
        None => c.inline(graphs[usize::from(c.number(condition)? == 0)], c.stream(), Vec::new()),
    }
}

fn rolled<'a, 'g>(c: &Call<'a, 'g>, body: &'a Graph) -> Result<Vec<Val<'g>>> {
    let (graph, carried, captured) = (c.graph, tensors(&c.inputs[2..])?, Captured::new(c, body, c.stream())?);
    let (zero, count) = (tensor::size(graph, S64, 0), carried.len());
    let (limit, starts) =
        (c.scalar(0).unwrap_or_else(|| zero.like(i64::MAX)), c.scalar(1).unwrap_or_else(|| zero.equals(0)));
    let (mut never_breaks, draws) = (false, c.tracer.draws.get());
    let step = function(c, &[&[zero], &carried[..], &captured.passed].concat(), |scope, all| {
        let arguments = [&[all[0], tensor::size(scope.graph, Pred, 1)], &all[1..=count]].concat();
        let mut results = captured.lower(c, scope, &all[count + 1..], Some(all[0]), &arguments)?;
        results[0] = results[0].reshape(&[]);
        never_breaks = scope.known_sizes(results[0]) == Some(vec![Dim::ONE]);
        conform_all(scope, &mut results[1..], &types(&carried)).map(|()| results)
    })?;
    let (stacks, most) = (body.outputs.len() > count + 1, starts.select(limit.max(0), 0));
    let trips = if never_breaks && (stacks || c.known_sizes(most).is_some()) {
        c.size(most)?
    } else {
        let state = [&[zero, starts], &carried[..], &captured.passed, &[limit]].concat();
        let last = while_loop(
            c,
            &state,
            |state| state.get(1).map_or(state[0], |&goes_on| goes_on & state[0].less(state[state.len() - 1])),
            |_, state| Ok([&[state[0] + 1], &call(step, state[0], &state[2..state.len() - 1])?[..=count]].concat()),
        )?;
        if !stacks {
            return Ok(last[2..][..count].into());
        }
        // The first pass only counts the trips, so that the second can allocate the stacks.
        ensure!(c.tracer.draws.get() == draws, "a loop that draws random numbers cannot be run twice");
        c.count(last[0])?
    };
    Scan { trips, carried: &carried, sequences: &[], fixed: &captured.passed }
        .run(c, |trip| Ok(call(step, trip.number.convert(S64), &[trip.carried, trip.fixed].concat())?.split_off(1)))
}

/// The results of one trip.
fn call<'f>(step: vulkhlo_core::ir::CompId, number: Val<'f>, rest: &[Val<'f>]) -> Result<Vec<Val<'f>>> {
    let results = number.graph.tuple(&[&[number], rest].concat()).apply(Op::Call(step)).members();
    number.graph.status().map(|()| results)
}

/// Stacks the results of all trips.
fn stack_all<'g>(scope: &Scope<'g>, trips: &[Vec<Val<'g>>], count: usize) -> Result<Vec<Val<'g>>> {
    if trips.is_empty() && count > 0 {
        return Err(Error::unsupported("the shapes of what it stacks are not known, since it makes no trip"));
    }
    let stack =
        |output: usize| scope.concatenate(&Vec::from_iter(trips.iter().map(|trip| trip[output].insert_axis(0))), 0);
    (0..count).map(stack).collect()
}

fn unrolled<'a, 'g>(c: &Call<'a, 'g>, body: &'a Graph) -> Result<Vec<Value<'g>>> {
    let limit = c.scalar(0).map_or(Ok(i64::MAX), |limit| c.number(limit))?;
    let (yes, mut carried, mut trips) = (tensor::size(c.graph, Pred, 1), c.inputs[2..].to_vec(), Vec::new());
    let mut goes_on = c.scalar(1).unwrap_or(yes);
    while (trips.len() as i64) < limit && c.number(goes_on)? != 0 {
        let number = tensor::size(c.graph, S64, trips.len());
        let results = c.inline(body, c.stream_of(c.stream(), number), [values(&[number, yes]), carried].concat())?;
        let (next, slices) = results[1..].split_at(c.inputs.len() - 2);
        (goes_on, carried) = (results[0].tensor()?, next.into());
        trips.push(tensors(slices)?);
    }
    let stacks = stack_all(c, &trips, body.outputs.len() - 1 - carried.len())?;
    Ok([carried, values(&stacks)].concat())
}

fn scan<'g>(c: &Call<'_, 'g>, stream: Stream<'g>, inputs: &[Val<'g>]) -> Result<Vec<Val<'g>>> {
    let body = c.subgraph("body")?;
    let count =
        inputs.len().checked_sub(c.positive("num_scan_inputs")? as usize).filter(|&count| count <= body.outputs.len());
    let (carried, scanned) = inputs.split_at(count.ok_or_else(|| Error::invalid("it has too few inputs or outputs"))?);
    let entry = |name: &str, index: usize| c.ints(name).and_then(|list| list.get(index)).copied().unwrap_or(0);
    let mut sequences: Vec<Val> = Vec::new();
    for (index, &x) in scanned.iter().enumerate() {
        let x = x.move_axis(tensor::axis(entry("scan_input_axes", index), x.rank())?, 0);
        let x = c.conform_axis(x, 0, sequences.first().unwrap_or(&x).dim(0))?;
        let is_reversed = entry("scan_input_directions", index) != 0 || entry("directions", index) != 0;
        sequences.push(if is_reversed { x.flipped(0) } else { x });
    }
    let as_loop = || {
        let captured = Captured::new(c, body, stream)?;
        Scan { trips: sequences[0].dim(0), carried, sequences: &sequences, fixed: &captured.passed }.run(c, |trip| {
            let arguments = [trip.carried, trip.slices].concat();
            let mut results = captured.lower(c, trip.scope, trip.fixed, Some(trip.number), &arguments)?;
            conform_all(trip.scope, &mut results, &types(carried)).map(|()| results)
        })
    };
    let unrolled = || {
        let (mut state, mut trips) = (carried.to_vec(), Vec::new());
        for trip in 0..c.constant(&sequences[0].dim(0))? as usize {
            state.extend(sequences.iter().map(|x| x.index(0, trip)));
            state = tensors(&c.inline(body, c.stream_of(stream, trip as i64), values(&state))?)?;
            trips.push(state.split_off(carried.len()));
        }
        Ok::<_, Error>([state, stack_all(c, &trips, body.outputs.len() - carried.len())?].concat())
    };
    let mut results = c.structured(as_loop)?.map_or_else(unrolled, Ok)?;
    for (index, x) in results.iter_mut().skip(carried.len()).enumerate() {
        let ordered = if entry("scan_output_directions", index) != 0 { x.flipped(0) } else { *x };
        *x = ordered.move_axis(0, tensor::axis(entry("scan_output_axes", index), x.rank())?);
    }
    Ok(results)
}

/// In opset 8, every input and output has a batch as its first axis.
fn batched_scan<'g>(c: &Call<'_, 'g>) -> Result<Vec<Val<'g>>> {
    if c.optional(0).is_some() {
        return Err(
            Error::unsupported("its sequence_lens are not supported").help("convert the model to opset 9 or later")
        );
    }
    let batch = c.constant(&c.input(1)?.dim(0))? as usize;
    let inputs = tensors(&c.inputs[1..])?;
    let one = |entry: usize| {
        scan(c, c.stream_of(c.stream(), entry as i64), &Vec::from_iter(inputs.iter().map(|x| x.index(0, entry))))
    };
    stack_all(c, &(0..batch).map(one).collect::<Result<Vec<_>>>()?, c.subgraph("body")?.outputs.len())
}
