//! Sequences and optionals. Their lengths, and the places in them, are settled when the model is lowered.

use super::prelude::*;
use super::slicing::{chunks, parts};
use crate::limits::MAX_SEQUENCE;
use crate::trace::Value;

operators! { c:
    "ConcatFromSequence" 11 1 "axis new_axis" => concatenate(c)?;
    "Optional" 15 1 "type" => c.value(0).clone();
    "OptionalGetElement" 15 1 "" => {
        ensure!(!matches!(c.value(0), Value::Nothing), "the optional is empty");
        c.value(0).clone()
    };
    "OptionalHasElement" 15 1 "" => tensor::size(c.graph, Pred, i64::from(!matches!(c.value(0), Value::Nothing)));
    "SequenceAt" 11 2 "" => {
        let all = members(c)?;
        all[tensor::axis(c.number(c.input(1)?)?, all.len()).map_err(|_| outside())?]
    };
    "SequenceConstruct" 11 MANY "" => Value::Sequence(c.tensors()?);
    "SequenceEmpty" 11 0 "dtype" => c.element("dtype").map(|_| Value::Sequence(Vec::new()))?;
    "SequenceErase" 11 2 "" => {
        let (mut all, place) = (members(c)?, c.scalar(1).map_or(Ok(-1), |place| c.number(place))?);
        all.remove(tensor::axis(place, all.len()).map_err(|_| outside())?);
        Value::Sequence(all)
    };
    "SequenceInsert" 11 3 "" => insert(c)?;
    "SequenceLength" 11 1 "" => tensor::size(c.graph, S64, members(c)?.len());
    "SequenceMap" 17 MANY "body" => map(c)?;
    "SplitToSequence" 11 2 "axis keepdims" => Value::Sequence(split(c)?);
}

fn outside() -> Error {
    Error::invalid("the position is outside the sequence")
}

fn members<'g>(c: &Call<'_, 'g>) -> Result<Vec<Val<'g>>> {
    let Value::Sequence(members) = c.value(0) else { return Err(Error::invalid("input 0 must be a sequence")) };
    c.spend(members.len() / 64).map(|()| members.clone())
}

fn insert<'g>(c: &Call<'_, 'g>) -> Result<Value<'g>> {
    let mut all = members(c)?;
    vulkhlo_core::limits::check(all.len() + 1, MAX_SEQUENCE, "values in a sequence")?;
    let place = match c.scalar(2).map(|place| c.number(place)).transpose()?.filter(|&place| place != all.len() as i64) {
        Some(place) => tensor::axis(place, all.len()).map_err(|_| outside())?,
        None => all.len(),
    };
    all.insert(place, c.input(1)?);
    Ok(Value::Sequence(all))
}

fn concatenate<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let (all, stacks) = (members(c)?, c.flag("new_axis"));
    let axis = c.axis(0, all.first().map_or(1, |first| first.rank()) + usize::from(stacks))?;
    c.concatenate(&Vec::from_iter(all.into_iter().map(|x| if stacks { x.insert_axis(axis) } else { x })), axis)
}

fn split<'g>(c: &Call<'_, 'g>) -> Result<Vec<Val<'g>>> {
    let x = c.input(0)?;
    let axis = c.axis(0, x.rank())?;
    let length = match c.optional(1) {
        Some(sizes) if sizes.rank() > 0 => return parts(c, x, axis, &c.sizes(sizes)?),
        Some(length) => c.size(length)?,
        None => Dim::ONE,
    };
    let count = c.constant(&x.dim(axis).ceil_div(&length))? as usize;
    c.spend(count)?;
    let all = parts(c, x, axis, &chunks(&x.dim(axis), &length, count)?)?;
    let drops_axis = c.optional(1).is_none() && c.int("keepdims") == Some(0);
    Ok(all.into_iter().map(|part| if drops_axis { part.reshape(&x.dims_with(axis, &[])) } else { part }).collect())
}

fn map<'g>(c: &Call<'_, 'g>) -> Result<Vec<Value<'g>>> {
    let body = c.subgraph("body")?;
    let mut results = vec![Vec::new(); body.outputs.len()];
    for index in 0..members(c)?.len() {
        let argument = |input: &Value<'g>| match input {
            Value::Sequence(members) => members.get(index).copied().map(Value::Tensor).ok_or_else(outside),
            other => Ok(other.clone()),
        };
        let arguments = c.inputs.iter().map(argument).collect::<Result<_>>()?;
        for (all, one) in results.iter_mut().zip(c.inline(body, c.stream_of(c.stream(), index as i64), arguments)?) {
            all.push(one.tensor()?);
        }
    }
    Ok(results.into_iter().map(Value::Sequence).collect())
}
