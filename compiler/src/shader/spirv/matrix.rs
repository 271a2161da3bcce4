//! The instructions of `SPV_KHR_cooperative_matrix`.

use spirv::{
    Capability, CooperativeMatrixLayout, CooperativeMatrixOperands, CooperativeMatrixUse, FPEncoding, MemoryAccess, Op,
    Scope, StorageClass, Word,
};
use vulkhlo_core::ir::{Class, Element};

use super::module::Module;
use crate::shader::{MatrixTy, Role, Ty};

impl Module {
    pub fn matrix_type(&mut self, MatrixTy { element, rows, columns, role }: MatrixTy) -> Word {
        self.extension("SPV_KHR_cooperative_matrix");
        self.require(Capability::CooperativeMatrixKHR);
        let component = match element {
            Element::F16 => self.half(),
            Element::Bf16 => {
                self.extension("SPV_KHR_bfloat16");
                self.require(Capability::BFloat16TypeKHR);
                self.require(Capability::BFloat16CooperativeMatrixKHR);
                self.type_of(Op::TypeFloat, &[16, FPEncoding::BFloat16KHR as Word])
            }
            Element::S8 | Element::U8 => {
                self.require(Capability::Int8);
                self.type_of(Op::TypeInt, &[8, (element == Element::S8).into()])
            }
            _ => self.ty(Ty::of(element)),
        };
        let role = match role {
            Role::A => CooperativeMatrixUse::MatrixAKHR,
            Role::B => CooperativeMatrixUse::MatrixBKHR,
            Role::Accumulator => CooperativeMatrixUse::MatrixAccumulatorKHR,
        };
        let [scope, rows, columns, role] =
            [Scope::Subgroup as Word, rows.into(), columns.into(), role as Word].map(|number| self.u32(number));
        self.type_of(Op::TypeCooperativeMatrixKHR, &[component, scope, rows, columns, role])
    }

    /// `unit` is the type of the array's elements.
    pub fn matrix_load(&mut self, ty: Ty, unit: Ty, column_major: bool, args: &[Word]) -> Word {
        let operands = self.matrix_memory(unit, column_major, args);
        self.compute(Op::CooperativeMatrixLoadKHR, ty, &operands)
    }

    pub fn matrix_store(&mut self, unit: Ty, args: &[Word]) {
        let [pointer, layout, stride, access] = self.matrix_memory(unit, false, args);
        self.statement(Op::CooperativeMatrixStoreKHR, &[pointer, args[3], layout, stride, access]);
    }

    /// `operand` is the type of the first argument. An integer's type does not say whether it counts as signed.
    pub fn matrix_mul_add(&mut self, ty: Ty, operand: Ty, args: &[Word]) -> Word {
        use CooperativeMatrixOperands as Signs;
        let is_signed = |ty| matches!(ty, Ty::Matrix(matrix) if matrix.element.class() == Class::Signed);
        let mut signs = Signs::empty();
        signs.set(Signs::MATRIX_A_SIGNED_COMPONENTS_KHR | Signs::MATRIX_B_SIGNED_COMPONENTS_KHR, is_signed(operand));
        signs.set(Signs::MATRIX_C_SIGNED_COMPONENTS_KHR | Signs::MATRIX_RESULT_SIGNED_COMPONENTS_KHR, is_signed(ty));
        let operands: Vec<_> = args.iter().copied().chain(Some(signs.bits()).filter(|&bits| bits != 0)).collect();
        self.compute(Op::CooperativeMatrixMulAddKHR, ty, &operands)
    }

    pub fn matrix_convert(&mut self, ty: Ty, args: &[Word]) -> Word {
        self.require_matrix2(Capability::CooperativeMatrixConversionsNV);
        self.compute(Op::FConvert, ty, args)
    }

    /// The pointer, layout, stride and memory operands for the arguments `array, start, stride`.
    fn matrix_memory(&mut self, unit: Ty, column_major: bool, args: &[Word]) -> [Word; 4] {
        use CooperativeMatrixLayout::{ColumnMajorKHR, RowMajorKHR};
        let pointee = self.ty(unit);
        let pointer = self.element(StorageClass::Workgroup, pointee, &args[..2]);
        let layout = self.u32(if column_major { ColumnMajorKHR } else { RowMajorKHR } as Word);
        [pointer, layout, args[2], MemoryAccess::NON_PRIVATE_POINTER.bits()]
    }
}
