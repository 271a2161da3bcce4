//! Symbolic sizes agree with integer arithmetic.

use fastrand::Rng;
use vulkhlo_core::{Dim, SymbolValues};

const NAMES: [&str; 3] = ["a", "b", "c"];

/// A random size, and its value when the symbols are `values`.
fn expression(rng: &mut Rng, values: [i64; 3], depth: usize) -> (Dim, i64) {
    if depth == 0 {
        let (symbol, constant) = (rng.usize(..3), rng.i64(-4..9));
        return if rng.bool() { (Dim::symbol(NAMES[symbol]), values[symbol]) } else { (constant.into(), constant) };
    }
    let (left_depth, right_depth) = (rng.usize(..depth), rng.usize(..depth));
    let ((x, i), (y, j)) = (expression(rng, values, left_depth), expression(rng, values, right_depth));
    let floor = || (i as f64 / j as f64).floor() as i64;
    match rng.u8(..8) {
        0 if j != 0 => (x.floor_div(y), floor()),
        1 if j != 0 => (x.modulo(y), i - floor() * j),
        2 => (x.minimum(y), i.min(j)),
        3 => (x.maximum(y), i.max(j)),
        4 | 5 => (x * y, i * j),
        6 => (x - y, i - j),
        _ => (x + y, i + j),
    }
}

#[test]
fn simplification_keeps_values() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..3000 {
        let values = NAMES.map(|_| rng.i64(0..7));
        let bound =
            NAMES.iter().zip(values).fold(SymbolValues::default(), |bound, (name, value)| bound.with(name, value));
        let ((x, i), (y, j)) = (expression(&mut rng, values, 4), expression(&mut rng, values, 2));
        assert_eq!(x.eval(&bound).unwrap(), i, "{x} at {values:?}");
        assert_eq!(x.substitute(&|symbol| bound.get(symbol).map(Dim::from)), i, "{x} at {values:?}");
        assert!(!x.at_most(&y) || i <= j, "{x} <= {y} at {values:?}");
        assert_eq!(&x + &y - &y, x);
        assert_eq!(&x * &y, &y * &x);
        if y != 0 {
            assert_eq!((&x * &y).exact_div(&y), Some(x.clone()), "({x}) * ({y})");
        }
    }
}

#[test]
fn overflow_and_division_by_zero_are_errors() {
    let (n, values) = (Dim::symbol("n"), SymbolValues::default().with("n", 1 << 40));
    let least = Dim::from(i64::MIN);
    let sizes = [Dim::from(i64::MAX) + 1, &n * &n, n.floor_div(0), least.floor_div(-1), (&n * least).floor_div(-1)];
    for size in sizes {
        assert!(size.eval(&values).is_err(), "{size}");
    }
    assert!((0..64).fold(n.clone() + 1, |size, _| &size * &size).overflowed());
}
