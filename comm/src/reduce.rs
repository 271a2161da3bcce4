//! The loops that combine two ranks' elements.
//!
//! Every operation is commutative to the bit, so two ranks that swap their values compute the same result. That is
//! why a NaN result is always the same NaN: hardware would keep the payload of the first operand.

use bytemuck::Pod;
use half::{bf16, f16};

use crate::element::{DataType, ReduceOp};
use crate::{Error, Result};

/// Combines the second slice into the first, element by element. Neither needs to be aligned.
pub(crate) type Kernel = fn(&mut [u8], &[u8]);

pub(crate) fn kernel(element: DataType, op: ReduceOp) -> Result<Kernel> {
    macro_rules! integer {
        ($type:ty) => {
            match op {
                ReduceOp::Sum => |into, from| combine(into, from, <$type>::wrapping_add),
                ReduceOp::Product => |into, from| combine(into, from, <$type>::wrapping_mul),
                ReduceOp::Min => |into, from| combine(into, from, <$type>::min),
                ReduceOp::Max => |into, from| combine(into, from, <$type>::max),
                ReduceOp::And => |into, from| combine(into, from, |a: $type, b| a & b),
                ReduceOp::Or => |into, from| combine(into, from, |a: $type, b| a | b),
                ReduceOp::Xor => |into, from| combine(into, from, |a: $type, b| a ^ b),
            }
        };
    }
    macro_rules! float {
        ($type:ty) => {{
            #[inline(always)]
            fn canonical(value: $type) -> $type {
                if value.is_nan() { <$type>::NAN } else { value }
            }
            #[inline(always)]
            fn choose(a: $type, b: $type, first: bool) -> $type {
                let chosen = if first { a } else { b };
                if a.is_nan() || b.is_nan() { <$type>::NAN } else { chosen }
            }
            match op {
                ReduceOp::Sum => |into, from| combine(into, from, |a: $type, b| canonical(a + b)),
                ReduceOp::Product => |into, from| combine(into, from, |a: $type, b| canonical(a * b)),
                ReduceOp::Min => |into, from| combine(into, from, |a, b| choose(a, b, a.total_cmp(&b).is_lt())),
                ReduceOp::Max => |into, from| combine(into, from, |a, b| choose(a, b, a.total_cmp(&b).is_gt())),
                ReduceOp::And | ReduceOp::Or | ReduceOp::Xor => {
                    return Err(Error::invalid(format!("{op:?} takes integers, not {}", stringify!($type))));
                }
            }
        }};
    }
    Ok(match element {
        DataType::I8 => integer!(i8),
        DataType::I16 => integer!(i16),
        DataType::I32 => integer!(i32),
        DataType::I64 => integer!(i64),
        DataType::U8 => integer!(u8),
        DataType::U16 => integer!(u16),
        DataType::U32 => integer!(u32),
        DataType::U64 => integer!(u64),
        DataType::F16 => float!(f16),
        DataType::Bf16 => float!(bf16),
        DataType::F32 => float!(f32),
        DataType::F64 => float!(f64),
    })
}

/// Runs the loop with the widest vectors that this processor has.
#[inline(always)]
#[allow(unsafe_code)]
fn combine<T: Pod>(into: &mut [u8], from: &[u8], op: impl Fn(T, T) -> T) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
        #[target_feature(enable = "avx2,f16c")]
        fn with_avx2<T: Pod>(into: &mut [u8], from: &[u8], op: impl Fn(T, T) -> T) {
            combine_each(into, from, op);
        }
        // SAFETY: the processor has both features.
        return unsafe { with_avx2(into, from, op) };
    }
    combine_each(into, from, op);
}

#[inline(always)]
fn combine_each<T: Pod>(into: &mut [u8], from: &[u8], op: impl Fn(T, T) -> T) {
    for (into, from) in into.chunks_exact_mut(size_of::<T>()).zip(from.chunks_exact(size_of::<T>())) {
        let result = op(bytemuck::pod_read_unaligned(into), bytemuck::pod_read_unaligned(from));
        into.copy_from_slice(bytemuck::bytes_of(&result));
    }
}
