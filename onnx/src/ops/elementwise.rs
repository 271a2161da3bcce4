//! Arithmetic, logic and casts.

use vulkhlo_core::ir::{Class, Specials};

use super::prelude::*;

operators! { c:
    "Abs" 1 1 "" => c.input(0)?.abs();
    "Acos" 7 1 "" => c.input(0)?.unary(UnaryOp::Acos);
    "Acosh" 9 1 "" => c.input(0)?.unary(UnaryOp::Acosh);
    "Asin" 7 1 "" => c.input(0)?.unary(UnaryOp::Asin);
    "Asinh" 9 1 "" => c.input(0)?.unary(UnaryOp::Asinh);
    "Atan" 7 1 "" => c.input(0)?.atan2(1.0);
    "Atanh" 9 1 "" => c.input(0)?.unary(UnaryOp::Atanh);
    "BitwiseNot" 18 1 "" => !c.input(0)?;
    "Ceil" 1 1 "" => c.input(0)?.unary(UnaryOp::Ceil);
    "Cos" 7 1 "" => c.input(0)?.cos();
    "Cosh" 9 1 "" => c.input(0)?.unary(UnaryOp::Cosh);
    "Erf" 9 1 "" => c.input(0)?.unary(UnaryOp::Erf);
    "Exp" 1 1 "" => c.input(0)?.exp();
    "Expm1" 29 1 "" => c.input(0)?.unary(UnaryOp::Expm1);
    "Floor" 1 1 "" => c.input(0)?.rounded_down();
    "IsInf" 10 1 "detect_negative detect_positive" => is_infinite(c)?;
    "IsNaN" 9 1 "" => c.input(0)?.is_nan();
    "Log" 1 1 "" => c.input(0)?.log();
    "Log1p" 29 1 "" => c.input(0)?.log1p();
    "Neg" 1 1 "" => -c.input(0)?;
    "Not" 1 1 "" => !c.input(0)?;
    "Reciprocal" 1 1 "" => c.input(0).map(|x| x.like(1) / x)?;
    "Round" 11 1 "" => c.input(0)?.rounded();
    "Sign" 9 1 "" => c.input(0)?.unary(UnaryOp::Sign);
    "Sin" 7 1 "" => c.input(0)?.sin();
    "Sinh" 9 1 "" => c.input(0)?.unary(UnaryOp::Sinh);
    "Sqrt" 1 1 "" => c.input(0)?.sqrt();
    "Tan" 7 1 "" => c.input(0)?.unary(UnaryOp::Tan);
    "Tanh" 1 1 "" => c.input(0)?.unary(UnaryOp::Tanh);

    "Add" 1 2 "" => pair(c, |a, b| a + b)?;
    "And" 1 2 "" => pair(c, |a, b| a & b)?;
    "BitShift" 11 2 "direction" => shift(c)?;
    "BitwiseAnd" 18 2 "" => pair(c, |a, b| a & b)?;
    "BitwiseOr" 18 2 "" => pair(c, |a, b| a | b)?;
    "BitwiseXor" 18 2 "" => pair(c, |a, b| a ^ b)?;
    "Div" 1 2 "" => pair(c, |a, b| a / b)?;
    "Equal" 1 2 "" => pair(c, Val::equals)?;
    "Greater" 1 2 "" => pair(c, Val::greater)?;
    "GreaterOrEqual" 12 2 "" => pair(c, Val::at_least)?;
    "Less" 1 2 "" => pair(c, Val::less)?;
    "LessOrEqual" 12 2 "" => pair(c, Val::at_most)?;
    "Mod" 10 2 "fmod" => pair(c, |a, b| if c.flag("fmod") { a % b } else { modulo(a, b) })?;
    "Mul" 1 2 "" => pair(c, |a, b| a * b)?;
    "Or" 1 2 "" => pair(c, |a, b| a | b)?;
    "Pow" 1 2 "" => power(c)?;
    "Sub" 1 2 "" => pair(c, |a, b| a - b)?;
    "Xor" 1 2 "" => pair(c, |a, b| a ^ b)?;

    "Clip" 1 3 "min max" => clip(c)?;
    "Max" 1 MANY "" => fold(c, Val::max)?;
    "Mean" 1 MANY "" => fold(c, |a, b| a + b)? / c.inputs.len() as i64;
    "Min" 1 MANY "" => fold(c, Val::min)?;
    "Sum" 1 MANY "" => fold(c, |a, b| a + b)?;
    "Where" 9 3 "" => c.align([c.input(0)?, c.input(1)?, c.input(2)?]).map(|[p, a, b]| p.select(a, b))?;

    "BitCast" 26 1 "to" => bitcast(c)?;
    "Cast" 6 1 "to saturate round_mode" => cast(c, c.input(0)?, c.element("to")?.ok_or_else(|| missing("type"))?)?;
    "CastLike" 15 2 "saturate round_mode" => cast(c, c.input(0)?, c.input(1)?.element())?;
}

fn pair<'g>(c: &Call<'_, 'g>, op: impl FnOnce(Val<'g>, Val<'g>) -> Val<'g>) -> Result<Val<'g>> {
    c.align([c.input(0)?, c.input(1)?]).map(|[a, b]| op(a, b))
}

fn fold<'g>(c: &Call<'_, 'g>, op: impl Fn(Val<'g>, Val<'g>) -> Val<'g>) -> Result<Val<'g>> {
    (1..c.inputs.len()).try_fold(c.input(0)?, |all, index| c.align([all, c.input(index)?]).map(|[a, b]| op(a, b)))
}

fn is_infinite<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let x = c.input(0)?.widened();
    let detects = |name: &str, value: f64| x.equals(value) & i64::from(c.int(name) != Some(0));
    Ok(detects("detect_negative", f64::NEG_INFINITY) | detects("detect_positive", f64::INFINITY))
}

fn shift<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let op = match (c.choice("direction", &["LEFT", "RIGHT"])?, c.input(0)?.element().class()) {
        (0, _) => BinaryOp::ShiftLeft,
        (_, Class::Signed) => BinaryOp::ShiftRightArithmetic,
        _ => BinaryOp::ShiftRightLogical,
    };
    pair(c, |a, b| c.graph.add(Op::Binary(op), &[a, b]))
}

/// The remainder that has the sign of the divisor.
pub fn modulo<'g>(a: Val<'g>, b: Val<'g>) -> Val<'g> {
    let rest = a % b;
    let rest = (rest.differs(0) & (rest.less(0) ^ b.less(0))).select(rest + b, rest);
    if a.element().is_float() { rest.unless(rest.equals(0), b.less(0).select(a.like(-0.0), 0.0)) } else { rest }
}

fn power<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let [x, exponent] = c.align([c.input(0)?, c.input(1)?])?;
    let is = |number: i64| exponent.splat() == Some(exponent.like(number));
    let (element, wide) = (x.element(), x.widened());
    Ok(match (element.is_float(), exponent.element().is_float()) {
        _ if is(2) => x * x,
        _ if is(3) => (wide * wide * wide).convert(element),
        (true, _) => wide.raised_to(exponent.convert(wide.element())).convert(element),
        (false, false) => x.raised_to(exponent.convert(element)),
        (false, true) => {
            let (exponent, is_whole) = (exponent.widened(), exponent.equals(exponent.rounded()));
            let inexact = x.convert(exponent.element()).raised_to(exponent).convert(element);
            is_whole.select(x.raised_to(exponent.convert(element)), inexact)
        }
    })
}

fn clip<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let x = c.input(0)?;
    let bound = |name: &str, input: usize| c.float(name).map(|value| x.like(value)).or_else(|| c.scalar(input));
    let x = bound("min", 1).map_or(x, |low| x.max(low));
    Ok(bound("max", 2).map_or(x, |high| x.min(high)))
}

fn bitcast<'g>(c: &Call<'_, 'g>) -> Result<Val<'g>> {
    let (x, to) = (c.input(0)?, c.element("to")?.ok_or_else(|| missing("type"))?);
    ensure!(x.element().bits() == to.bits(), "{} and {to} differ in width", x.element());
    Ok(if to == Pred || x.element() == Pred { x.convert(to) } else { x.bitcast(to) })
}

/// A cast to an 8-bit float saturates, unless the attribute says otherwise. One to an integer of 4 or 2 bits rounds.
pub fn cast<'g>(c: &Call<'_, 'g>, x: Val<'g>, to: Element) -> Result<Val<'g>> {
    if x.element().is_float() && to.is_integer() && to.is_packed() {
        return Ok(x.widened().rounded().convert(to));
    }
    let Some(format) = to.format().filter(|_| to.bits() == 8 && to != x.element()) else { return Ok(x.convert(to)) };
    let largest = match format.specials {
        Specials::ExponentOnly => return Err(Error::unsupported(format!("a cast to {to} is not supported"))),
        _ if c.int("saturate") == Some(0) => return Ok(x.convert(to)),
        _ => (0..0x80).map(|bits| format.decode(bits)).filter(|value| value.is_finite()).fold(0.0, f64::max),
    };
    let wide = if x.element().is_float() { x.widened() } else { x.convert(F32) };
    Ok(wide.clamped(-largest, largest).convert(to))
}
