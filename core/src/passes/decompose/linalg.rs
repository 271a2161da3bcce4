//! Factorizations and solves, as loops over the rows or columns of a stack of matrices, `[batch, rows, columns]`.

use super::control::repeat;
use super::{Val, widen};
use crate::ir::{BinaryOp, Dim, Element, TransposeA, TriangularSolve, Type};

/// Calls `function` with all batch axes merged into one, and gives its results the sizes of `ty`.
pub(super) fn on_matrices<'g>(
    operands: &[Val<'g>],
    ty: &Type,
    function: &dyn Fn(&[Val<'g>]) -> Vec<Val<'g>>,
) -> Vec<Val<'g>> {
    let (types, batch_rank) = (ty.leaves(), operands[0].rank() - 2);
    if types[0].dims.contains(&Dim::ZERO) {
        return types.iter().map(|ty| operands[0].graph.zeros(ty)).collect();
    }
    let stack = |&x: &Val<'g>| {
        let dims = x.dims();
        widen(x).reshape(&[&[dims[..batch_rank].iter().product()], &dims[batch_rank..]].concat())
    };
    let results = function(&operands.iter().map(stack).collect::<Vec<_>>());
    results.iter().zip(types).map(|(result, ty)| result.reshape(&ty.dims)).collect()
}

/// The row of each element of `a`, as `[1, rows, 1]`.
pub(super) fn rows(a: Val) -> Val {
    a.graph.iota(Element::S32, &[Dim::ONE, a.dim(1), Dim::ONE], 1)
}

pub(super) fn columns(a: Val) -> Val {
    a.graph.iota(Element::S32, &[Dim::ONE, Dim::ONE, a.dim(2)], 2)
}

pub(super) fn identity(a: Val) -> Val {
    rows(a).equals(columns(a)).convert(a.element()).broadcast_to(&a.dims())
}

pub(super) fn transposed(a: Val) -> Val {
    a.transpose(&[0, 2, 1])
}

/// One number for each matrix, as `[batch, 1, 1]`.
pub(super) fn reduce_matrices(a: Val, op: BinaryOp) -> Val {
    a.reduce(op, &[1, 2]).reshape(&[a.dim(0), Dim::ONE, Dim::ONE])
}

/// NaN throughout the matrices that are not `good`.
pub(super) fn nan_unless<'g>(good: Val<'g>, a: Val<'g>) -> Val<'g> {
    a.map_parts(|part| good.select(part, f64::NAN))
}

/// Column by column. The other triangle stays, and a matrix that is not positive definite gives NaN throughout.
pub(super) fn cholesky(a: Val, lower: bool) -> Val {
    if !lower {
        return transposed(cholesky(transposed(a), true));
    }
    let n = a.dim(1);
    let [_, l] = repeat(&n, [a, a.graph.zeros(&a.ty())], |j, [a, l]| {
        let rest = a.at(2, j) - l.dot(l.at(1, j).conj(), 1, [2, 2]);
        let pivot = rest.at(1, j).real();
        let pivot = pivot.greater(0).select(pivot.sqrt(), f64::NAN);
        let column = rest.map_parts(|part| part / pivot).unless(rows(a).equals(j), pivot.convert(a.element()));
        [a, l.with_slice(2, j, column.unless(rows(a).less(j), 0))]
    });
    // A failure spreads to every later pivot.
    let last = l.slice(1, &n - 1, &n).slice(2, &n - 1, &n).real();
    nan_unless(!last.is_nan(), l.unless(rows(a).less(columns(a)), a))
}

pub(super) fn triangular_solve<'g>(options: TriangularSolve, a: Val<'g>, b: Val<'g>) -> Val<'g> {
    let a = if options.transpose_a == TransposeA::Adjoint { a.conj() } else { a };
    // `x a = b` is `aᵀ xᵀ = bᵀ`.
    let flip = (options.transpose_a != TransposeA::No) == options.left_side;
    let (a, lower) = (if flip { transposed(a) } else { a }, options.lower != flip);
    let b = if options.left_side { b } else { transposed(b) };
    let n = a.dim(1);
    let [_, _, x] = repeat(&n, [a, b, b.graph.zeros(&b.ty())], |step, [a, b, x]| {
        let i = if lower { step } else { step.like(&(&n - 1)) - step };
        let (row, solved) = (a.at(1, i), if lower { columns(a).less(i) } else { columns(a).greater(i) });
        let rest = b.at(1, i) - solved.select(row, 0).dot(x, 1, [2, 1]);
        [a, b, x.with_slice(1, i, if options.unit_diagonal { rest } else { rest / row.at(2, i) })]
    });
    if options.left_side { x } else { transposed(x) }
}

/// The `k`th reflector: zeros, a one, and the rest of `column`.
fn reflector<'g>(column: Val<'g>, k: Val<'g>) -> Val<'g> {
    rows(column).greater(k).select(column, rows(column).equals(k).convert(column.element()))
}

/// `(I - tau v v*) a`.
fn reflect<'g>(a: Val<'g>, tau: Val<'g>, v: Val<'g>) -> Val<'g> {
    a - tau * v * v.conj().dot(a, 1, [1, 1])
}

/// As LAPACK's `geqrf`: R with the reflectors below it, and their scales.
pub(super) fn qr(a: Val) -> Vec<Val> {
    let count = a.dim(1).minimum(a.dim(2));
    let taus = a.like(0).broadcast_to(&[a.dim(0), Dim::ONE, count.clone()]);
    let factored = repeat(&count, [a, taus], |k, [a, taus]| {
        let column = a.at(2, k);
        let (alpha, sizes) = (column.at(1, k), column.abs().unless(rows(a).less(k), 0));
        // Squares are summed at a scale at which they can neither overflow nor all vanish.
        let scale = reduce_matrices(sizes, BinaryOp::Maximum);
        let norm = scale * reduce_matrices((sizes / scale) * (sizes / scale), BinaryOp::Add).sqrt();
        let below = reduce_matrices(sizes.unless(rows(a).equals(k), 0), BinaryOp::Maximum);
        let is_done = below.equals(0) & alpha.imag().equals(0);
        let beta = alpha.real().less(0).select(norm, -norm).convert(a.element()).unless(is_done, alpha);
        let tau = ((beta - alpha) / beta).unless(is_done, 0);
        let v = reflector((column / (alpha - beta)).unless(is_done, 0), k);
        let packed = rows(a).less(k).select(column, rows(a).equals(k).select(beta, v));
        let a = columns(a).greater(k).select(reflect(a, tau.conj(), v), a).unless(columns(a).equals(k), packed);
        [a, taus.with_slice(2, k, tau)]
    });
    factored.into()
}

/// As LAPACK's `orgqr`.
pub(super) fn householder_product<'g>(packed: Val<'g>, taus: Val<'g>) -> Val<'g> {
    let count = taus.dim(1);
    if count == 0 {
        return identity(packed);
    }
    let [_, _, q] = repeat(&count, [packed, taus.insert_axis(1), identity(packed)], |step, [packed, taus, q]| {
        let k = step.like(&(&count - 1)) - step;
        [packed, taus, reflect(q, taus.at(2, k), reflector(packed.at(2, k), k))]
    });
    q
}
