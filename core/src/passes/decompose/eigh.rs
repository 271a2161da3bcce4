//! Eigenvalues and vectors of Hermitian matrices by Jacobi's method, with half the rows rotated at once.

use super::control::{repeat, repeat_while};
use super::linalg::{columns, identity, nan_unless, reduce_matrices, rows, transposed};
use super::{Val, sort_by_key};
use crate::ir::{BinaryOp, Dim, Direction, Element};

/// Convergence is quadratic, and takes about ten sweeps.
const MAX_SWEEPS: i64 = 40;

/// The eigenvectors as columns, and the eigenvalues, ascending or as they lie on the diagonal.
///
/// A row that is zero but for its diagonal is never rotated, so it keeps its place. JAX pads large matrices so.
pub(super) fn eigh(triangle: Val, lower: bool, sort: bool) -> Vec<Val> {
    let (i, j) = (rows(triangle), columns(triangle));
    let given = if lower { i.greater(j) } else { i.less(j) };
    let a = given.select(triangle, transposed(triangle).conj());
    let a = a.unless(i.equals(j), triangle.real().convert(a.element()));
    let scale = reduce_matrices(a.abs(), BinaryOp::Maximum);
    let epsilon = if scale.element() == Element::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    // In a tournament of an odd number of players, one rests in each round.
    let n = a.dim(1);
    let rounds = &n - 1 + n.modulo(2);

    let [a, v, _] = repeat_while(
        [a, identity(a), scale * (epsilon / 16.0)],
        |sweep, [a, _, negligible]| {
            let remains = a.abs().greater(negligible) & rows(a).differs(columns(a));
            sweep.less(MAX_SWEEPS) & remains.reduce(BinaryOp::Or, &[0, 1, 2])
        },
        |_, state| repeat(&rounds, state, |round, state| rotate(partners(round, &n, &rounds), state)),
    );

    let index = a.graph.iota(Element::S32, std::slice::from_ref(&n), 0);
    let (mut vectors, mut values) = (v, elements(a, index, index).real());
    if sort {
        let [sorted, order] = sort_by_key(values, a.graph.iota(Element::S32, &values.dims(), 2), Direction::Lt);
        (vectors, values) = (v.take_each(1, 2, order.reshape(&[a.dim(0), n])), sorted);
    }
    [vectors, values].map(|result| nan_unless(scale.is_finite(), result)).into()
}

/// Whom each index meets in a round. Over all rounds, each meets every other once.
fn partners<'g>(round: Val<'g>, n: &Dim, rounds: &Dim) -> Val<'g> {
    let i = round.graph.iota(Element::S32, std::slice::from_ref(n), 0);
    let opposite = (round * 2 + rounds - i) % rounds;
    let left_over = i.equals(round) & i.like(n).greater(rounds);
    opposite.unless(left_over, rounds).unless(i.equals(rounds), round)
}

/// Rotates each pair of rows and columns so that the two elements that they share vanish.
fn rotate<'g>(partners: Val<'g>, [a, v, negligible]: [Val<'g>; 3]) -> [Val<'g>; 3] {
    let own = a.graph.iota(Element::S32, &partners.dims(), 0);
    let (p, q) = (own.min(partners), own.max(partners));
    let as_row = |vector: Val<'g>| vector.reshape(&columns(a).dims());
    let shared = elements(a, p, q);
    let size = shared.abs();
    let rests = size.at_most(negligible) | as_row(p.equals(q));

    let cotangent = (elements(a, q, q).real() - elements(a, p, p).real()) / (size * 2.0);
    let tangent = cotangent.like(1.0) / (cotangent.abs() + (cotangent * cotangent + 1.0).sqrt());
    let tangent = tangent.unless(cotangent.less(0), -tangent).unless(rests, 0);
    let secant = (tangent * tangent + 1.0).sqrt();
    let sine = shared.map_parts(|part| (part / size * tangent / secant).unless(rests, 0));
    let sine = sine.unless(as_row(own.less(partners)), -sine.conj());
    // A cosine near 1 rounds up more often than down. Its distance from 1 has no such bias.
    let versine = tangent * tangent / (secant * (secant + 1.0));

    let mix = |x: Val<'g>, axis: usize, versine: Val<'g>, sine: Val<'g>| {
        x + (x.take(axis, partners) * sine - x.map_parts(|part| part * versine))
    };
    let rotated = mix(mix(a, 2, versine, sine), 1, transposed(versine), transposed(sine).conj());
    let vanishes = rows(a).equals(as_row(partners)) & !rests;
    [rotated.unless(vanishes, 0), mix(v, 2, versine, sine), negligible]
}

/// The elements at the given rows and columns of each matrix, as `[batch, 1, n]`.
fn elements<'g>(a: Val<'g>, rows: Val<'g>, columns: Val<'g>) -> Val<'g> {
    a.reshape(&[a.dim(0), Dim::ONE, a.dim(1) * a.dim(2)]).take(2, rows * &a.dim(2) + columns)
}
