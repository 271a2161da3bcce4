//! Elementary functions of complex numbers, with the branch cuts of C99.

use std::cmp::Ordering;
use std::f64::consts::LN_2;

use num_complex::Complex64;

use crate::ir::{BinaryOp, UnaryOp};

pub(super) fn unary(op: UnaryOp, z: Complex64) -> Complex64 {
    match op {
        UnaryOp::Abs => z.norm().into(),
        UnaryOp::Acos => {
            let (minus, plus) = (sqrt(one_minus(z)), sqrt(z + 1.0));
            Complex64::new(2.0 * minus.re.atan2(plus.re), libm::asinh((plus.conj() * minus).im))
        }
        UnaryOp::Acosh => {
            let (minus, plus) = (sqrt(z - 1.0), sqrt(z + 1.0));
            Complex64::new(libm::asinh((minus.conj() * plus).re), 2.0 * minus.im.atan2(plus.re))
        }
        UnaryOp::Asin => asin(z),
        UnaryOp::Asinh => over_i(asin(times_i(z))),
        UnaryOp::Atanh => atanh(z),
        UnaryOp::Cbrt => Complex64::from_polar(z.norm().cbrt(), z.arg() / 3.0),
        UnaryOp::Cos => cosh(times_i(z)),
        UnaryOp::Cosh => cosh(z),
        UnaryOp::Exp => exp(z),
        UnaryOp::Exp2 => Complex64::cis(z.im * LN_2) * z.re.exp2(),
        UnaryOp::Expm1 => {
            let real = z.re.exp_m1() * z.im.cos() - 2.0 * (z.im / 2.0).sin().powi(2);
            Complex64::new(real, exp(z).im)
        }
        UnaryOp::Imag => z.im.into(),
        UnaryOp::Log => log(z),
        UnaryOp::Log1p => log1p(z),
        UnaryOp::Log2 => log(z) / LN_2,
        UnaryOp::Logistic if z.re < 0.0 => divide(exp(z), exp(z) + 1.0),
        UnaryOp::Logistic => divide(Complex64::ONE, exp(-z) + 1.0),
        UnaryOp::Negate => -z,
        UnaryOp::Real => z.re.into(),
        UnaryOp::Rsqrt => divide(Complex64::ONE, sqrt(z)),
        UnaryOp::Sign if z == Complex64::ZERO => z,
        UnaryOp::Sign => z / z.norm(),
        UnaryOp::Sin => over_i(sinh(times_i(z))),
        UnaryOp::Sinh => sinh(z),
        UnaryOp::Sqrt => sqrt(z),
        UnaryOp::Tan => over_i(tanh(times_i(z))),
        UnaryOp::Tanh => tanh(z),
        _ => unreachable!("{} of a complex number passed the verifier", op.name()),
    }
}

pub(super) fn binary(op: BinaryOp, a: Complex64, b: Complex64) -> Complex64 {
    let pick = |keep_a: fn(Ordering) -> bool| match order(a, b) {
        Some(order) if keep_a(order) => a,
        None if a.is_nan() => a,
        _ => b,
    };
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Atan2 => over_i(log(divide(b + times_i(a), sqrt(a * a + b * b)))),
        BinaryOp::Divide => divide(a, b),
        BinaryOp::Maximum => pick(Ordering::is_ge),
        BinaryOp::Minimum => pick(Ordering::is_le),
        BinaryOp::Multiply => a * b,
        BinaryOp::Power if b == Complex64::ZERO || a == Complex64::ONE => Complex64::ONE,
        BinaryOp::Power if a == Complex64::ZERO && b.re > 0.0 => Complex64::ZERO,
        BinaryOp::Power => exp(b * log(a)),
        BinaryOp::Subtract => a - b,
        _ => unreachable!("{} of complex numbers passed the verifier", op.name()),
    }
}

/// By real part, then by imaginary part.
pub(super) fn order(a: Complex64, b: Complex64) -> Option<Ordering> {
    (a.re, a.im).partial_cmp(&(b.re, b.im))
}

fn times_i(z: Complex64) -> Complex64 {
    Complex64::new(-z.im, z.re)
}

fn over_i(z: Complex64) -> Complex64 {
    Complex64::new(z.im, -z.re)
}

/// Keeps the sign of a zero imaginary part, which chooses the side of a branch cut.
fn one_minus(z: Complex64) -> Complex64 {
    -z + 1.0
}

/// A product in which an exact zero beats an overflow.
fn scale(factor: f64, x: f64) -> f64 {
    if x == 0.0 { x * 1f64.copysign(factor) } else { factor * x }
}

/// Smith's division, with C99's results for zeros and infinities.
pub(super) fn divide(a: Complex64, b: Complex64) -> Complex64 {
    let (top, bottom) = if b.re.abs() < b.im.abs() { (over_i(a), over_i(b)) } else { (a, b) };
    let ratio = bottom.im / bottom.re;
    let quotient = (top + over_i(top) * ratio) / (bottom.re + bottom.im * ratio);
    let direction = |z: Complex64| {
        let unit = |x: f64| f64::from(x.is_infinite()).copysign(x);
        Complex64::new(unit(z.re), unit(z.im))
    };
    let is_infinite = |z: Complex64| z.re.is_infinite() || z.im.is_infinite();
    match quotient {
        _ if !(quotient.re.is_nan() && quotient.im.is_nan()) => quotient,
        _ if b == Complex64::ZERO => a * f64::INFINITY.copysign(b.re),
        _ if is_infinite(a) && b.is_finite() => direction(a) * b.conj() * f64::INFINITY,
        _ if is_infinite(b) && a.is_finite() => a * direction(b).conj() * 0.0,
        _ => quotient,
    }
}

fn exp(z: Complex64) -> Complex64 {
    let root = (z.re / 2.0).exp();
    let times_size = |x: f64| if z.re > 700.0 { scale(root, scale(root, x)) } else { scale(z.re.exp(), x) };
    Complex64::new(times_size(z.im.cos()), times_size(z.im.sin()))
}

fn log(z: Complex64) -> Complex64 {
    let (large, small) = (z.re.abs().max(z.im.abs()), z.re.abs().min(z.im.abs()));
    let real = match large {
        _ if z.is_nan() => z.norm(),
        0.5..2.0 => ((large - 1.0) * (large + 1.0) + small * small).ln_1p() / 2.0,
        1e300.. => (z / 2.0).norm().ln() + LN_2,
        _ => z.norm().ln(),
    };
    Complex64::new(real, z.arg())
}

fn log1p(z: Complex64) -> Complex64 {
    if z.norm() < 0.5 {
        Complex64::new((z.re * (2.0 + z.re) + z.im * z.im).ln_1p() / 2.0, (z + 1.0).arg())
    } else {
        log(z + 1.0)
    }
}

fn sqrt(z: Complex64) -> Complex64 {
    if z.im.is_infinite() || z == Complex64::ZERO {
        return Complex64::new(z.im.abs(), z.im);
    }
    let root_of_scale = if z.norm() > 1.0 { 2.0 } else { 0.5 };
    let scaled = z / (root_of_scale * root_of_scale);
    let large = root_of_scale * ((scaled.re.abs() + scaled.norm()) / 2.0).sqrt();
    let small = z.im.abs() / (2.0 * large);
    let (re, im) = if z.re >= 0.0 { (large, small) } else { (small, large) };
    Complex64::new(re, im.copysign(z.im))
}

fn cosh(z: Complex64) -> Complex64 {
    Complex64::new(z.re.cosh() * z.im.cos(), scale(z.re.sinh(), z.im.sin()))
}

fn sinh(z: Complex64) -> Complex64 {
    Complex64::new(z.re.sinh() * z.im.cos(), scale(z.re.cosh(), z.im.sin()))
}

fn tanh(z: Complex64) -> Complex64 {
    let (sin, cos) = z.im.sin_cos();
    if z.re.is_infinite() && !z.im.is_finite() {
        return Complex64::new(z.re.signum(), 0.0);
    }
    if z.re.abs() > 20.0 && z.im.is_finite() {
        return Complex64::new(z.re.signum(), 4.0 * sin * cos * (-2.0 * z.re.abs()).exp());
    }
    Complex64::new(z.re.sinh() * z.re.cosh(), sin * cos) / (z.re.sinh().powi(2) + cos * cos)
}

/// Kahan's formula, from "Branch Cuts for Complex Elementary Functions", as are those for `acos` and `acosh`.
fn asin(z: Complex64) -> Complex64 {
    let (minus, plus) = (sqrt(one_minus(z)), sqrt(z + 1.0));
    Complex64::new(z.re.atan2((minus * plus).re), libm::asinh((minus.conj() * plus).im))
}

fn atanh(z: Complex64) -> Complex64 {
    let (x, y) = (z.re.abs(), z.im);
    if z.norm() > 1e100 {
        return Complex64::new(divide(Complex64::ONE, z).re, std::f64::consts::FRAC_PI_2.copysign(y));
    }
    let real = match (1.0 - x).hypot(y) {
        to_pole @ ..0.01 => ((1.0 + x).hypot(y).ln() - to_pole.ln()) / 2.0,
        to_pole => (4.0 * x / to_pole.powi(2)).ln_1p() / 4.0,
    };
    Complex64::new(real.copysign(z.re), (2.0 * y).atan2((1.0 - x) * (1.0 + x) - y * y) / 2.0)
}
