//! The instructions whose results follow from their arguments, as SPIR-V defines them.

use vulkhlo_compiler::shader::Ty;
use vulkhlo_compiler::shader::ir::{AtomicOp, Binary, Code, GroupOp, Unary};
use vulkhlo_core::ir::Element;

use crate::word::{Cause, Site, Word, mask};

/// `operand` is the type of the first argument, and those that the instruction lacks are zero.
#[inline(always)]
pub fn evaluate(code: Code, ty: Ty, operand: Ty, args: [Word; 3], site: Site) -> Word {
    let [a, b, c] = args;
    let bits = defined(code, ty, operand, [a.bits, b.bits, c.bits]);
    let result = match bits {
        Some(bits) if a.undefined | b.undefined | c.undefined == 0 => Word::new(bits),
        Some(bits) => follow_undefined(code, ty, bits, args),
        None => Word { cause: Cause::Operation(site), ..Word::UNWRITTEN }.depending_on(a).depending_on(b),
    };
    result.truncated(ty.bits())
}

/// Which bits of a result depend on undefined ones. It is exact where kernels take fields from words.
fn follow_undefined(code: Code, ty: Ty, bits: u64, [a, b, c]: [Word; 3]) -> Word {
    let undefined = match code {
        Code::Select if a.undefined == 0 => return if a.bits == 1 { b } else { c },
        Code::Binary(Binary::And) => a.undefined & (b.undefined | b.bits) | b.undefined & a.bits,
        Code::Binary(Binary::Or) => a.undefined & (b.undefined | !b.bits) | b.undefined & !a.bits,
        Code::Binary(Binary::Shl | Binary::Shr) if b.undefined == 0 => {
            defined(code, ty, ty, [a.undefined, b.bits, 0]).unwrap_or(u64::MAX)
        }
        Code::Bitcast | Code::Join | Code::Word(_) => {
            defined(code, ty, ty, [a.undefined, b.undefined, 0]).unwrap_or(u64::MAX)
        }
        _ => u64::MAX,
    };
    Word { bits, undefined, cause: [a, b, c].into_iter().find(|it| it.undefined != 0).unwrap_or(a).cause }
}

#[inline(always)]
fn float(ty: Ty, bits: u64) -> f64 {
    if ty == Ty::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

/// An `f32` operation done in `f64` and rounded again gives the `f32` result.
#[inline(always)]
fn from_float(ty: Ty, value: f64) -> u64 {
    if ty == Ty::F32 { (value as f32).to_bits().into() } else { value.to_bits() }
}

#[inline(always)]
fn integer(ty: Ty, bits: u64) -> i128 {
    match ty {
        Ty::I32 => (bits as i32).into(),
        Ty::I64 => (bits as i64).into(),
        _ => bits.into(),
    }
}

/// The result's bits, if it has any. Those above its width may be anything.
#[inline(always)]
fn defined(code: Code, ty: Ty, operand: Ty, [a, b, c]: [u64; 3]) -> Option<u64> {
    Some(match code {
        Code::Select => {
            if a == 1 {
                b
            } else {
                c
            }
        }
        Code::Bitcast => a,
        Code::Join => a | b << 32,
        Code::Word(word) => a >> (32 * word),
        Code::MulAdd { .. } if ty == Ty::F32 => {
            let [a, b, c] = [a, b, c].map(|bits| f32::from_bits(bits as u32));
            (a * b + c).to_bits().into()
        }
        Code::MulAdd { .. } => from_float(ty, float(ty, a) * float(ty, b) + float(ty, c)),
        Code::Compare(comparison) if operand.is_float() => {
            comparison.holds(float(operand, a), float(operand, b)).into()
        }
        Code::Compare(comparison) => comparison.holds(integer(operand, a), integer(operand, b)).into(),
        Code::Binary(op) if ty.is_float() => from_float(ty, float_binary(op, float(ty, a), float(ty, b))?),
        Code::Binary(op) => integer_binary(op, ty, a, b)?,
        Code::Unary(op) => unary(op, ty, a)?,
        Code::Cast => cast(operand, ty, a)?,
        _ => unreachable!("{code:?} is no arithmetic"),
    })
}

#[inline(always)]
fn float_binary(op: Binary, a: f64, b: f64) -> Option<f64> {
    match op {
        Binary::Add => Some(a + b),
        Binary::Sub => Some(a - b),
        Binary::Mul => Some(a * b),
        Binary::Div => Some(a / b),
        _ => a.partial_cmp(&b).map(|order| if order.is_lt() == (op == Binary::Min) { a } else { b }),
    }
}

#[inline(always)]
fn integer_binary(op: Binary, ty: Ty, a: u64, b: u64) -> Option<u64> {
    Some(match op {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::MulHigh => a.wrapping_mul(b) >> 32,
        Binary::Dot => {
            let byte =
                |word: u64, at| if ty == Ty::I32 { i64::from((word >> at) as i8) } else { (word >> at) as i64 & 255 };
            [0, 8, 16, 24].into_iter().map(|at| byte(a, at) * byte(b, at)).sum::<i64>() as u64
        }
        Binary::Div if ty == Ty::I32 => (a as i32).checked_div(b as i32)? as u64,
        Binary::Div if ty == Ty::I64 => (a as i64).checked_div(b as i64)? as u64,
        Binary::Div => a.checked_div(b)?,
        Binary::Rem => a.checked_rem(b)?,
        Binary::Min => integer(ty, a).min(integer(ty, b)) as u64,
        Binary::Max => integer(ty, a).max(integer(ty, b)) as u64,
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl | Binary::Shr if b >= ty.bits().into() => return None,
        Binary::Shl => a << b,
        Binary::Shr => (integer(ty, a) >> b) as u64,
    })
}

fn unary(op: Unary, ty: Ty, bits: u64) -> Option<u64> {
    let (x, sign) = (float(ty, bits), 1 << (ty.bits() - 1));
    let result = match op {
        Unary::Not => return Some(!bits),
        Unary::Negate => return Some(bits ^ sign),
        Unary::Abs if ty.is_float() => return Some(bits & !sign),
        Unary::Abs => return Some(integer(ty, bits).unsigned_abs() as u64),
        Unary::CountOnes => return Some(bits.count_ones().into()),
        Unary::HighestBit => return Some(bits.checked_ilog2().unwrap_or(u32::MAX).into()),
        Unary::NarrowToHalf => return Some(Element::F16.format()?.encode(float(Ty::F32, bits))),
        Unary::UnpackHalf | Unary::WidenHalf => Element::F16.format()?.decode(bits & 0xffff),
        Unary::Exp2 => x.exp2(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Trunc => x.trunc(),
        Unary::RoundEven => x.round_ties_even(),
        Unary::Sqrt if x < 0.0 => return None,
        Unary::InverseSqrt if x <= 0.0 => return None,
        Unary::Sqrt => x.sqrt(),
        Unary::InverseSqrt => x.sqrt().recip(),
    };
    Some(from_float(ty, result))
}

fn cast(from: Ty, to: Ty, bits: u64) -> Option<u64> {
    match (from.is_float(), to) {
        (true, Ty::F32 | Ty::F64) => Some(from_float(to, float(from, bits))),
        (true, _) => {
            let whole = float(from, bits) as i128;
            (!float(from, bits).is_nan() && integer(to, whole as u64 & mask(to.bits())) == whole)
                .then_some(whole as u64)
        }
        (false, Ty::F32) => Some((integer(from, bits) as f32).to_bits().into()),
        (false, Ty::F64) => Some((integer(from, bits) as f64).to_bits()),
        (false, _) => Some(integer(from, bits) as u64),
    }
}

pub fn of_group(op: GroupOp) -> Code {
    Code::Binary(match op {
        GroupOp::Add => Binary::Add,
        GroupOp::Mul => Binary::Mul,
        GroupOp::Min => Binary::Min,
        GroupOp::Max => Binary::Max,
        GroupOp::And => Binary::And,
        GroupOp::Or => Binary::Or,
        GroupOp::Xor => Binary::Xor,
    })
}

/// What an atomic operation leaves in a word.
pub fn atomic(op: AtomicOp, ty: Ty, [old, value, expected]: [Word; 3], site: Site) -> Word {
    let op = match op {
        AtomicOp::Exchange => return value,
        AtomicOp::CompareExchange => return if old.bits == expected.bits { value } else { old }.depending_on(old),
        AtomicOp::Add => Binary::Add,
        AtomicOp::Min => Binary::Min,
        AtomicOp::Max => Binary::Max,
        AtomicOp::And => Binary::And,
        AtomicOp::Or => Binary::Or,
        AtomicOp::Xor => Binary::Xor,
    };
    evaluate(Code::Binary(op), ty, ty, [old, value, Word::default()], site)
}
