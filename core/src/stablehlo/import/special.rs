//! The special functions of CHLO, on `f32` or `f64`.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use super::formula::Term;
use crate::ir::BinaryOp::{And, Or, Power, Remainder};
use crate::ir::Direction::{Eq, Ge, Gt, Le, Lt, Ne};
use crate::ir::UnaryOp::{Abs, Cos, Erf, Exp, Floor, Log, Log1p, RoundEven, Sign, Sin, Sqrt};
use crate::ir::{Element, Op};

/// The Chebyshev series of `exp(x²) erfc(x) / t` in `2t - 1`, where `t = 3 / (3 + x)` and `x >= 0`.
const SCALED_ERFC: [f64; 25] = [
    0.4711460746602906,
    0.37715894969156577,
    0.11803603344749546,
    0.028362346699695153,
    0.004871757757605546,
    0.00045985238787654427,
    -2.143022238105315e-05,
    -1.301447369924135e-05,
    -8.809283582853514e-07,
    2.7464800479702846e-07,
    4.415991899223785e-08,
    -6.398408385575483e-09,
    -1.6768357212484645e-09,
    1.9473354700890025e-10,
    6.247441303469389e-11,
    -8.124557552244496e-12,
    -2.330314613222566e-12,
    4.191038539225333e-13,
    8.19333526881303e-14,
    -2.3352472107929263e-14,
    -2.2442585649165363e-15,
    1.2811435298050507e-15,
    1.1054582965396302e-18,
    -6.44579513564904e-17,
    6.525175975538486e-18,
];
/// How many of those terms `f32` needs.
const SCALED_ERFC_F32_TERMS: usize = 13;

/// Lanczos's approximation of the gamma function with `g = 7`, which XLA uses too.
const LANCZOS_G: f64 = 7.0;
const LANCZOS: [f64; 9] = [
    0.999_999_999_999_809_9,
    676.520_368_121_885_1,
    -1_259.139_216_722_402_8,
    771.323_428_777_653_1,
    -176.615_029_162_140_6,
    12.507_343_278_686_905,
    -0.138_571_095_265_720_12,
    9.984_369_578_019_572e-6,
    1.505_632_735_149_311_6e-7,
];

/// The Bernoulli numbers B2, B4, ...
const BERNOULLI: [f64; 10] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
    -174611.0 / 330.0,
];

impl Term<'_, '_> {
    fn is_f64(self) -> bool {
        self.element() == Element::F64
    }

    fn is_integer(self) -> Self {
        self.is(Eq, self.unary(Floor))
    }

    fn is_pole_of_gamma(self) -> Self {
        self.is(Le, 0.0).binary(And, self.is_integer())
    }

    pub fn erfc(self) -> Self {
        // Past 28, the result is below the least `f64`.
        let x = self.unary(Abs).unless(self.unary(Abs).is(Gt, 28.0), 28.0);
        let t = 3.0 / (3.0 + x);
        let u = (3.0 - x) / (3.0 + x);
        let terms = &SCALED_ERFC[..if self.is_f64() { SCALED_ERFC.len() } else { SCALED_ERFC_F32_TERMS }];
        let (mut sum, mut previous) = (x.number(0.0), x.number(0.0));
        for &term in terms[1..].iter().rev() {
            (sum, previous) = (2.0 * u * sum - previous + term, sum);
        }
        let series = u * sum - previous + terms[0];
        // The exponential magnifies the rounding of the square, so that is put back.
        let square = x * x;
        let lost = x.apply(Op::Fma, &[x.id, (-square).id]);
        let tail = (-square).unary(Exp) * (1.0 - lost) * t * series;
        tail.unless(self.is(Lt, 0.5), 1.0 - self.unary(Erf))
    }

    /// Winitzki's approximation, then Halley's method.
    pub fn erf_inv(self) -> Self {
        const A: f64 = 0.147;
        let y = self.unary(Abs);
        let log = (-(y * y)).unary(Log1p).unless(y.is(Gt, 0.5), ((1.0 - y) * (1.0 + y)).unary(Log));
        let b = 2.0 / (PI * A) + 0.5 * log;
        let mut x = (-log / A / ((b * b - log / A).unary(Sqrt) + b)).unary(Sqrt);
        for _ in 0..if self.is_f64() { 3 } else { 2 } {
            let excess = (x.unary(Erf) - y).unless(y.is(Gt, 0.5), (1.0 - y) - x.erfc());
            let step = excess / (FRAC_2_SQRT_PI * (-(x * x)).unary(Exp));
            x = x - step / (1.0 + x * step);
        }
        x.unless(y.is(Eq, 1.0), f64::INFINITY) * self.unary(Sign)
    }

    /// For the argument, or for its reflection if it is below 1/2: it less 1, Lanczos's sum, and `log t`.
    fn lanczos(self) -> [Self; 3] {
        let z = (self - 1.0).unless(self.is(Lt, 0.5), -self);
        let sum = (1..LANCZOS.len()).fold(z.number(LANCZOS[0]), |sum, k| sum + LANCZOS[k] / (z + k as f64));
        [z, sum, (z / (LANCZOS_G + 0.5)).unary(Log1p) + (LANCZOS_G + 0.5).ln()]
    }

    /// `π` times the distance from the nearest integer, which is exact before the product.
    fn phase(self) -> Self {
        PI * (self - self.unary(RoundEven))
    }

    pub fn lgamma(self) -> Self {
        let [z, sum, log_t] = self.lanczos();
        let direct = (2.0 * PI).sqrt().ln() + (z + 0.5 - (z + (LANCZOS_G + 0.5)) / log_t) * log_t + sum.unary(Log);
        let reflected = PI.ln() - self.phase().unary(Sin).unary(Abs).unary(Log) - direct;
        let is_infinite = self.is_pole_of_gamma().binary(Or, self.is(Eq, f64::INFINITY));
        direct.unless(self.is(Lt, 0.5), reflected).unless(is_infinite, f64::INFINITY)
    }

    pub fn digamma(self) -> Self {
        let [z, sum, log_t] = self.lanczos();
        let term = |k: usize| LANCZOS[k] / ((z + k as f64) * (z + k as f64));
        let slope = (1..LANCZOS.len()).fold(z.number(0.0), |slope, k| slope - term(k));
        let direct = log_t + slope / sum - LANCZOS_G / (z + (LANCZOS_G + 0.5));
        let reflected = direct - PI * self.phase().unary(Cos) / self.phase().unary(Sin);
        direct.unless(self.is(Lt, 0.5), reflected).unless(self.is_pole_of_gamma(), f64::NAN)
    }

    /// Hurwitz's zeta function: the first terms of its sum, and the Euler-Maclaurin formula for the rest.
    pub fn zeta(self, q: Self) -> Self {
        const TERMS: u32 = 10;
        let head = (0..TERMS).fold(q.number(0.0), |sum, k| sum + (q + f64::from(k)).binary(Power, -self));
        let a = q + f64::from(TERMS);
        let first = a.binary(Power, -self);
        let (mut sum, mut factor) = (head + first * a / (self - 1.0) + 0.5 * first, first * self / (2.0 * a));
        for (bernoulli, order) in BERNOULLI.into_iter().zip((2..).step_by(2).map(f64::from)) {
            sum = sum + bernoulli * factor;
            factor = factor * ((self + (order - 1.0)) / ((order + 1.0) * a)) * ((self + order) / ((order + 2.0) * a));
        }
        let at_pole = q.number(f64::NAN).unless(self.binary(Remainder, 2.0).is(Eq, 0.0), f64::INFINITY);
        let is_undefined = self.is(Lt, 1.0).binary(Or, q.is(Le, 0.0).binary(And, self.is(Ne, self.unary(Floor))));
        let sum = sum.unless(first.is(Eq, 0.0), head).unless(q.is_pole_of_gamma(), at_pole);
        sum.unless(is_undefined, f64::NAN).unless(self.is(Eq, 1.0), f64::INFINITY)
    }

    /// The derivative of `digamma` of this order.
    pub fn polygamma(self, x: Self) -> Self {
        let sign = 2.0 * self.binary(Remainder, 2.0) - 1.0;
        let value =
            (sign * (self + 1.0).lgamma().unary(Exp) * (self + 1.0).zeta(x)).unless(self.is(Eq, 0.0), x.digamma());
        x.number(f64::NAN).unless(self.is_integer().binary(And, self.is(Ge, 0.0)), value)
    }
}
