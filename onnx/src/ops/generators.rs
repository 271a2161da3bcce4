//! Constants, sizes, ranges and random numbers.

use std::f64::consts::TAU;

use vulkhlo_core::ir::{Distribution, RngAlgorithm, Tensor};

use super::prelude::*;

operators! { c:
    "Constant" 1 0 "value value_float value_floats value_int value_ints" => constant(c)?;
    "ConstantOfShape" 9 1 "value" => {
        let value = c.tensor("value").map_or_else(|| tensor::real(c.graph, F32, 0.0), |value| value.reshape(&[]));
        value.broadcast_to(&c.sizes(c.input(0)?)?)
    };
    "EyeLike" 9 1 "dtype k" => {
        let x = c.ranked(0, 2..=2)?;
        diagonals(x).equals(c.int("k").unwrap_or(0)).convert(c.element("dtype")?.unwrap_or(x.element()))
    };
    "Range" 11 3 "stash_type" => range(c)?;
    "Shape" 1 1 "start end" => shape(c)?;
    "Size" 1 1 "" => tensor::size(c.graph, S64, c.input(0)?.ty().count());

    "Bernoulli" 15 1 "dtype seed" => {
        let chance = c.input(0)?;
        let drawn = uniform(c, &chance.dims()).convert(chance.widened().element()).less(chance.widened());
        drawn.convert(c.element("dtype")?.unwrap_or(chance.element()))
    };
    "Dropout" 7 3 "ratio seed" => dropout(c)?;
    "Multinomial" 7 1 "dtype sample_size seed" => multinomial(c)?;
    "RandomNormal" 1 0 "dtype mean scale seed shape" => normal(c, declared(c)?)?;
    "RandomNormalLike" 1 1 "dtype mean scale seed" => normal(c, c.input(0)?.ty())?;
    "RandomUniform" 1 0 "dtype high low seed shape" => between(c, declared(c)?)?;
    "RandomUniformLike" 1 1 "dtype high low seed" => between(c, c.input(0)?.ty())?;
}

fn constant<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let floats = |values: &[f32]| c.graph.constant(Tensor::from_slice(F32, vec![values.len()], values));
    let ints = |values: &[i64]| c.graph.constant(Tensor::from_slice(S64, vec![values.len()], values));
    let list = || c.floats("value_floats").map(floats).or_else(|| c.ints("value_ints").map(ints));
    let float = || c.float("value_float").map(|value| tensor::real(c.graph, F32, value));
    let int = || c.int("value_int").map(|value| tensor::size(c.graph, S64, value));
    c.tensor("value").or_else(list).or_else(float).or_else(int).ok_or_else(|| missing("value"))
}

/// For each element of the last two axes, its column less its row.
pub fn diagonals(x: Val) -> Val {
    let iota = |back: usize| x.graph.iota(S64, &x.dims(), x.rank().saturating_sub(back));
    iota(1) - iota(2)
}

fn shape<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let dims = c.input(0)?.dims();
    let rank = dims.len() as i64;
    let bound = |value: i64| (if value < 0 { value + rank } else { value }).clamp(0, rank) as usize;
    let (start, end) = (bound(c.int("start").unwrap_or(0)), bound(c.int("end").unwrap_or(rank)));
    Ok(tensor::sizes(c.graph, &dims[start..end.max(start)]))
}

fn range<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let scalar = |index| c.scalar(index).map(Tensors::widened).ok_or_else(|| missing("start, limit or step"));
    let (start, limit, step) = (scalar(0)?, scalar(1)?, scalar(2)?);
    let count = if start.element().is_float() {
        c.size(((limit - start) / step).unary(UnaryOp::Ceil).convert(S64))?
    } else {
        let (start, limit, step) = (c.size(start)?, c.size(limit)?, c.number(step)?);
        ensure!(step != 0, "its step is 0");
        ((limit - start) * step.signum()).ceil_div(Dim::from(step) * step.signum())
    };
    let count = if c.at_most(0, &count) { count } else { Dim::ZERO };
    Ok((c.graph.iota(start.element(), &[count], 0) * step + start).convert(c.input(0)?.element()))
}

fn declared(c: &Call) -> Result<TensorType> {
    Ok(TensorType::new(F32, c.ints("shape").ok_or_else(|| missing("shape"))?.iter().copied()))
}

/// Numbers from 0 up to 1, as `f32`.
fn uniform<'g>(c: &Call<'_, 'g>, dims: &[Dim]) -> Val<'g> {
    uniform_from(key(c), 0, dims)
}

/// A seed and the trips of the loops around it fix a node's numbers. Without one, `rng` gives a key for each run, and no
/// more than that, since each stage of a model starts the same stream of it.
fn key<'g>(c: &Call<'_, 'g>) -> Val<'g> {
    let (number, draws) = (|value: i64| tensor::size(c.graph, Element::U64, value), &c.tracer.draws);
    if let Some(seed) = c.seed() {
        return c.stream().unwrap_or_else(|| number(0)) + tensor::size(c.graph, S64, seed).convert(Element::U64);
    }
    let rng = Op::Rng { distribution: Distribution::Uniform, dims: Vec::new() };
    c.graph.add(rng, &[number(0), number(i64::MAX)]) + draws.replace(draws.get() + 1)
}

/// The parts of a key's numbers are further apart than any tensor is long.
fn uniform_from<'g>(key: Val<'g>, part: i64, dims: &[Dim]) -> Val<'g> {
    let state = key.graph.stack(&[key, key.like(part << 48)], 0);
    let ty = TensorType::new(Element::U32, [dims.iter().product::<Dim>()]);
    let bits = state.apply(Op::RngBitGenerator { algorithm: RngAlgorithm::ThreeFry, ty }).member(1);
    ((bits >> 8).convert(F32) * 0.5f64.powi(24)).reshape(dims)
}

fn between<'g>(c: &Call<'_, 'g>, ty: TensorType) -> Result<Val<'g>> {
    let (low, high) = (c.float("low").unwrap_or(0.0), c.float("high").unwrap_or(1.0));
    Ok((uniform(c, &ty.dims) * (high - low) + low).convert(c.element("dtype")?.unwrap_or(ty.element)))
}

/// By Box and Muller's method.
fn normal<'g>(c: &Call<'_, 'g>, ty: TensorType) -> Result<Val<'g>> {
    let key = key(c);
    let [radius, angle] = [0, 1].map(|part| uniform_from(key, part, &ty.dims));
    let standard = ((-radius).log1p() * -2.0).sqrt() * (angle * TAU).cos();
    let drawn = standard * c.float("scale").unwrap_or(1.0) + c.float("mean").unwrap_or(0.0);
    Ok(drawn.convert(c.element("dtype")?.unwrap_or(ty.element)))
}

/// The largest logit, once each has Gumbel's noise added.
fn multinomial<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let logits = c.ranked(0, 2..=2)?.convert(F32).insert_axis(1);
    let noise = uniform(c, &logits.dims_with(1, &[c.int("sample_size").unwrap_or(1).into()]));
    let chosen = super::reduction::arg_extreme(logits - (-noise.log()).log(), 2, true, false);
    Ok(chosen.convert(c.element("dtype")?.unwrap_or(S32)))
}

fn dropout<'g>(c: &Call<'_, 'g>) -> Result<Vec<Val<'g>>> {
    let x = c.input(0)?;
    if c.scalar(2).map(|training| c.number(training)).transpose()?.unwrap_or(0) == 0 {
        return Ok(vec![
            x,
            tensor::size(c.graph, if c.version < 10 { x.element() } else { Pred }, 1).broadcast_to(&x.dims()),
        ]);
    }
    let ratio = c.scalar(1).map_or_else(|| tensor::real(c.graph, F32, 0.5), |ratio| ratio.convert(F32));
    let (kept, wide) = (uniform(c, &x.dims()).at_least(ratio), x.widened());
    Ok(vec![kept.select(wide / (-ratio + 1).convert(wide.element()), 0).convert(x.element()), kept])
}
