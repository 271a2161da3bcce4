//! Constant folding, and the identities that hold for every value.

use super::ir::{Binary, Code, Comparison, Unary};
use super::{Ty, Val};

/// A simpler value that equals the instruction's, if there is one.
pub(super) fn fold<'k>(code: Code, ty: Ty, args: &[Val<'k>]) -> Option<Val<'k>> {
    let constants = || args.iter().all(|arg| arg.as_bits().is_some());
    constants().then(|| evaluate(code, ty, args)).flatten().or_else(|| simplify(code, ty, args))
}

/// The number that a constant integer stands for.
fn integer(value: Val) -> Option<i128> {
    let bits = value.as_bits()?;
    Some(match value.ty {
        Ty::I32 => (bits as i32).into(),
        Ty::I64 => (bits as i64).into(),
        _ => bits.into(),
    })
}

fn evaluate<'k>(code: Code, ty: Ty, args: &[Val<'k>]) -> Option<Val<'k>> {
    let (k, first, last) = (args[0].k, args[0], args[args.len() - 1]);
    let bits = first.as_bits()?;
    let result = match code {
        Code::Bitcast => bits,
        Code::Join => bits | last.as_bits()? << 32,
        Code::Word(word) => bits >> (32 * word),
        _ if first.ty.is_float() => return evaluate_float(code, ty, first, last),
        Code::Cast if ty == Ty::F32 => (integer(first)? as f32).to_bits().into(),
        Code::Cast if ty == Ty::F64 => (integer(first)? as f64).to_bits(),
        Code::Cast => integer(first)? as u64,
        Code::Unary(Unary::Not) => !bits,
        Code::Unary(Unary::Abs) => integer(first)?.unsigned_abs() as u64,
        Code::Unary(Unary::CountOnes) => bits.count_ones().into(),
        Code::Unary(Unary::HighestBit) => bits.checked_ilog2().unwrap_or(u32::MAX).into(),
        Code::Binary(op) => evaluate_integer(op, integer(first)?, integer(last)?)? as u64,
        Code::Compare(comparison) => comparison.holds(integer(first)?, integer(last)?).into(),
        _ => return None,
    };
    Some(k.constant(ty, result))
}

fn evaluate_integer(op: Binary, a: i128, b: i128) -> Option<i128> {
    Some(match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a.wrapping_mul(b),
        Binary::MulHigh => (a * b) >> 32,
        Binary::Dot => return None,
        Binary::Div => a.checked_div(b)?,
        Binary::Rem => a.checked_rem(b)?,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl => a << b.min(64),
        Binary::Shr => a >> b.min(64),
    })
}

/// An f32 operation done in f64 and rounded again gives the f32 result.
fn evaluate_float<'k>(code: Code, ty: Ty, first: Val<'k>, last: Val<'k>) -> Option<Val<'k>> {
    let (k, a, b) = (first.k, first.as_float()?, last.as_float()?);
    let result = match code {
        Code::Compare(comparison) => return Some(k.bool(comparison.holds(a, b))),
        Code::Cast if ty.is_integer() => return Some(k.constant(ty, a as i128 as u64)),
        Code::Cast => a,
        Code::Unary(Unary::Negate) => -a,
        Code::Unary(Unary::Abs) => a.abs(),
        Code::Unary(Unary::Floor) => a.floor(),
        Code::Unary(Unary::Trunc) => a.trunc(),
        Code::Binary(Binary::Add) => a + b,
        Code::Binary(Binary::Sub) => a - b,
        Code::Binary(Binary::Mul) => a * b,
        Code::Binary(Binary::Div) => a / b,
        _ => return None,
    };
    Some(k.float(ty, result))
}

fn simplify<'k>(code: Code, ty: Ty, args: &[Val<'k>]) -> Option<Val<'k>> {
    match (code, args) {
        (Code::Binary(op), &[a, b]) if !ty.is_float() => simplify_integer(op, a, b),
        (Code::Binary(Binary::Mul | Binary::Div), &[a, b]) if b.as_float() == Some(1.0) => Some(a),
        (Code::Compare(comparison), &[a, b]) if !a.ty.is_float() => simplify_comparison(comparison, a, b),
        (Code::Select, &[condition, a, b]) => match condition.as_bits() {
            Some(holds) => Some(if holds == 1 { a } else { b }),
            None => (a == b).then_some(a),
        },
        (Code::Unary(Unary::Not | Unary::Negate), &[a]) if a.code() == code => Some(a.arg(0)),
        (Code::Bitcast, &[a]) if a.code() == Code::Bitcast => Some(a.arg(0).bitcast(ty)),
        (Code::Bitcast, &[a]) if a.code() == Code::Join => Some(Val::from_words(ty, a.arg(0), a.arg(1))),
        (Code::Word(word), &[a]) if a.code() == Code::Join => Some(a.arg(word as usize)),
        (Code::Word(_), &[a]) if a.code() == Code::Bitcast => Some(a.k.pure(code, ty, &[a.arg(0)])),
        (Code::Word(0), &[a]) if a.code() == Code::Cast && a.ty.is_integer() && a.arg(0).ty.is_integer() => {
            Some(a.arg(0).bitcast(ty))
        }
        (Code::Join, &[low, high]) if (low.code(), high.code()) == (Code::Word(0), Code::Word(1)) => {
            let whole = low.arg(0);
            (whole == high.arg(0) && !whole.k.emulates(ty)).then(|| whole.bitcast(ty))
        }
        _ => None,
    }
}

fn simplify_integer<'k>(op: Binary, a: Val<'k>, b: Val<'k>) -> Option<Val<'k>> {
    use Binary::*;
    let (k, ty) = (a.k, a.ty);
    let commutes = matches!(op, Add | Mul | MulHigh | Min | Max | And | Or | Xor);
    let Some(constant) = b.as_bits() else {
        return match op {
            _ if commutes && a.as_bits().is_some() => Some(b.binary(op, a)),
            Sub | Xor if a == b => Some(k.zero(ty)),
            Min | Max | And | Or if a == b => Some(a),
            Div | Rem | Shl | Shr if a.as_bits() == Some(0) => Some(a),
            _ => None,
        };
    };
    let (unsigned, ones) = (!ty.is_signed(), ty.mask());
    match (op, constant) {
        (Add | Sub | Or | Xor | Shl | Shr, 0) | (Mul | Div, 1) => Some(a),
        (Mul | MulHigh | And, 0) | (Rem, 1) => Some(k.zero(ty)),
        (Min, 0) if unsigned => Some(b),
        (Max, 0) if unsigned => Some(a),
        (And, _) if constant == ones => Some(a),
        (Or, _) if constant == ones => Some(b),
        (Sub, _) => Some(a + k.constant(ty, constant.wrapping_neg())),
        (Div, _) if unsigned && constant.is_power_of_two() => Some(a >> constant.ilog2()),
        (Rem, _) if constant.is_power_of_two() => Some(a & (b - 1)),
        (Add | Mul | And, _) if a.code() == Code::Binary(op) && a.arg(1).as_bits().is_some() => {
            Some(a.arg(0).binary(op, a.arg(1).binary(op, b)))
        }
        _ => None,
    }
}

fn simplify_comparison<'k>(comparison: Comparison, a: Val<'k>, b: Val<'k>) -> Option<Val<'k>> {
    let unsigned = !a.ty.is_signed();
    let result = match comparison {
        _ if a == b => comparison.holds(0, 0),
        Comparison::Less if unsigned && b.as_bits() == Some(0) => false,
        Comparison::AtMost if unsigned && a.as_bits() == Some(0) => true,
        _ => return None,
    };
    Some(a.k.bool(result))
}
