//! The SPIR-V instruction for each operation on values.

use spirv::{Capability, Decoration, GlslStd450Op as Glsl, GroupOperation, Op, PackedVectorFormat, Scope, Word};

use super::module::Module;
use crate::shader::Ty;
use crate::shader::ir::{AtomicOp, Binary, Comparison, GroupOp, Unary};

/// The one of three instructions that suits a float, a signed or an unsigned type.
fn by_class<T>(ty: Ty, float: T, signed: T, unsigned: T) -> T {
    match ty {
        Ty::F32 | Ty::F64 => float,
        Ty::I32 | Ty::I64 => signed,
        _ => unsigned,
    }
}

impl Module {
    /// Forbids the driver to fuse or reorder a float operation.
    fn exact(&mut self, ty: Ty, result: Word) -> Word {
        if ty.is_float() && !self.may_contract {
            self.decorate(result, Decoration::NoContraction, &[]);
        }
        result
    }

    fn extended(&mut self, op: Glsl, ty: Ty, operands: &[Word]) -> Word {
        let ty = self.ty(ty);
        self.glsl(op, ty, operands)
    }

    /// `f16`, and a vector of two.
    fn half_types(&mut self) -> [Word; 2] {
        let half = self.half();
        [half, self.type_of(Op::TypeVector, &[half, 2])]
    }

    pub fn unary(&mut self, op: Unary, ty: Ty, args: &[Word]) -> Word {
        let result = match op {
            Unary::Negate => self.compute(Op::FNegate, ty, args),
            Unary::Not => self.compute(if ty == Ty::Bool { Op::LogicalNot } else { Op::Not }, ty, args),
            Unary::CountOnes => self.compute(Op::BitCount, ty, args),
            Unary::Abs => self.extended(if ty.is_float() { Glsl::FAbs } else { Glsl::SAbs }, ty, args),
            Unary::Floor => self.extended(Glsl::Floor, ty, args),
            Unary::Ceil => self.extended(Glsl::Ceil, ty, args),
            Unary::Trunc => self.extended(Glsl::Trunc, ty, args),
            Unary::RoundEven => self.extended(Glsl::RoundEven, ty, args),
            Unary::Sqrt => self.extended(Glsl::Sqrt, ty, args),
            Unary::InverseSqrt => self.extended(Glsl::InverseSqrt, ty, args),
            Unary::Exp2 => self.extended(Glsl::Exp2, ty, args),
            Unary::HighestBit => self.extended(Glsl::FindUMsb, ty, args),
            Unary::WidenHalf => {
                let [half, pair] = self.half_types();
                let pair = self.value(Op::Bitcast, pair, args);
                let low = self.value(Op::CompositeExtract, half, &[pair, 0]);
                self.compute(Op::FConvert, ty, &[low])
            }
            Unary::NarrowToHalf => {
                let ([half, pair], zero) = (self.half_types(), self.constant(Ty::F32, 0));
                let halves = [args[0], zero].map(|value| self.value(Op::FConvert, half, &[value]));
                self.exact(Ty::F32, halves[0]);
                let pair = self.value(Op::CompositeConstruct, pair, &halves);
                self.compute(Op::Bitcast, ty, &[pair])
            }
            Unary::UnpackHalf => {
                let pair = self.vector(ty, 2);
                let pair = self.glsl(Glsl::UnpackHalf2x16, pair, args);
                return self.compute(Op::CompositeExtract, ty, &[pair, 0]);
            }
        };
        self.exact(ty, result)
    }

    pub fn binary(&mut self, op: Binary, ty: Ty, args: &[Word]) -> Word {
        let logical = |on_bools, on_bits| if ty == Ty::Bool { on_bools } else { on_bits };
        let op = match op {
            Binary::Add => by_class(ty, Op::FAdd, Op::IAdd, Op::IAdd),
            Binary::Sub => by_class(ty, Op::FSub, Op::ISub, Op::ISub),
            Binary::Mul => by_class(ty, Op::FMul, Op::IMul, Op::IMul),
            Binary::Div => by_class(ty, Op::FDiv, Op::SDiv, Op::UDiv),
            Binary::Rem => Op::UMod,
            Binary::And => logical(Op::LogicalAnd, Op::BitwiseAnd),
            Binary::Or => logical(Op::LogicalOr, Op::BitwiseOr),
            Binary::Xor => logical(Op::LogicalNotEqual, Op::BitwiseXor),
            Binary::Shl => Op::ShiftLeftLogical,
            Binary::Shr if ty.is_signed() => Op::ShiftRightArithmetic,
            Binary::Shr => Op::ShiftRightLogical,
            Binary::Min => return self.extended(by_class(ty, Glsl::FMin, Glsl::SMin, Glsl::UMin), ty, args),
            Binary::Max => return self.extended(by_class(ty, Glsl::FMax, Glsl::SMax, Glsl::UMax), ty, args),
            Binary::Dot => {
                self.require(Capability::DotProduct);
                self.require(Capability::DotProductInput4x8BitPacked);
                self.extension("SPV_KHR_integer_dot_product");
                let format = PackedVectorFormat::PackedVectorFormat4x8Bit as Word;
                return self.compute(if ty.is_signed() { Op::SDot } else { Op::UDot }, ty, &[args[0], args[1], format]);
            }
            Binary::MulHigh => {
                let word = self.ty(ty);
                let pair = self.type_of(Op::TypeStruct, &[word, word]);
                let product = self.value(Op::UMulExtended, pair, args);
                return self.compute(Op::CompositeExtract, ty, &[product, 1]);
            }
        };
        let result = self.compute(op, ty, args);
        self.exact(ty, result)
    }

    pub fn mul_add(&mut self, strict: bool, ty: Ty, args: &[Word]) -> Word {
        let result = self.extended(Glsl::Fma, ty, args);
        if strict { self.exact(ty, result) } else { result }
    }

    /// `ty` is the type of the operands.
    pub fn compare(&mut self, comparison: Comparison, ty: Ty, args: &[Word]) -> Word {
        let op = match comparison {
            Comparison::Equals => by_class(ty, Op::FOrdEqual, Op::IEqual, Op::IEqual),
            Comparison::Differs => by_class(ty, Op::FUnordNotEqual, Op::INotEqual, Op::INotEqual),
            Comparison::Less => by_class(ty, Op::FOrdLessThan, Op::SLessThan, Op::ULessThan),
            Comparison::AtMost => by_class(ty, Op::FOrdLessThanEqual, Op::SLessThanEqual, Op::ULessThanEqual),
        };
        let result = self.compute(op, Ty::Bool, args);
        self.exact(ty, result)
    }

    pub fn cast(&mut self, from: Ty, to: Ty, args: &[Word]) -> Word {
        let from_float = by_class(to, Op::FConvert, Op::ConvertFToS, Op::ConvertFToU);
        let from_signed = if to.is_float() { Op::ConvertSToF } else { Op::SConvert };
        let from_unsigned = if to.is_float() { Op::ConvertUToF } else { Op::UConvert };
        let result = self.compute(by_class(from, from_float, from_signed, from_unsigned), to, args);
        self.exact(to, result)
    }

    pub fn join(&mut self, ty: Ty, words: &[Word]) -> Word {
        let pair = self.vector(Ty::U32, 2);
        let pair = self.value(Op::CompositeConstruct, pair, words);
        self.compute(Op::Bitcast, ty, &[pair])
    }

    pub fn word(&mut self, word: u32, args: &[Word]) -> Word {
        let pair = self.vector(Ty::U32, 2);
        let pair = self.value(Op::Bitcast, pair, args);
        self.compute(Op::CompositeExtract, Ty::U32, &[pair, word])
    }

    /// A relaxed atomic operation on an integer of type `ty`.
    pub fn atomic(&mut self, op: AtomicOp, ty: Ty, signed: bool, scope: Scope, pointer: Word, args: &[Word]) -> Word {
        let (scope, relaxed) = (self.u32(scope as Word), self.u32(0));
        let mut operands = vec![pointer, scope, relaxed];
        let op = match op {
            AtomicOp::Add => Op::AtomicIAdd,
            AtomicOp::Min if signed => Op::AtomicSMin,
            AtomicOp::Min => Op::AtomicUMin,
            AtomicOp::Max if signed => Op::AtomicSMax,
            AtomicOp::Max => Op::AtomicUMax,
            AtomicOp::And => Op::AtomicAnd,
            AtomicOp::Or => Op::AtomicOr,
            AtomicOp::Xor => Op::AtomicXor,
            AtomicOp::Exchange => Op::AtomicExchange,
            AtomicOp::CompareExchange => {
                operands.push(relaxed);
                Op::AtomicCompareExchange
            }
        };
        operands.extend(args);
        self.compute(op, ty, &operands)
    }

    pub fn subgroup_reduce(&mut self, op: GroupOp, ty: Ty, value: Word) -> Word {
        let op = match op {
            GroupOp::Add => by_class(ty, Op::GroupNonUniformFAdd, Op::GroupNonUniformIAdd, Op::GroupNonUniformIAdd),
            GroupOp::Mul => by_class(ty, Op::GroupNonUniformFMul, Op::GroupNonUniformIMul, Op::GroupNonUniformIMul),
            GroupOp::Min => by_class(ty, Op::GroupNonUniformFMin, Op::GroupNonUniformSMin, Op::GroupNonUniformUMin),
            GroupOp::Max => by_class(ty, Op::GroupNonUniformFMax, Op::GroupNonUniformSMax, Op::GroupNonUniformUMax),
            GroupOp::And => Op::GroupNonUniformBitwiseAnd,
            GroupOp::Or => Op::GroupNonUniformBitwiseOr,
            GroupOp::Xor => Op::GroupNonUniformBitwiseXor,
        };
        self.across_lanes(op, Capability::GroupNonUniformArithmetic, ty, &[GroupOperation::Reduce as Word, value])
    }

    pub fn across_lanes(&mut self, op: Op, capability: Capability, ty: Ty, operands: &[Word]) -> Word {
        self.require(capability);
        let scope = self.u32(Scope::Subgroup as Word);
        self.compute(op, ty, &[&[scope], operands].concat())
    }
}
