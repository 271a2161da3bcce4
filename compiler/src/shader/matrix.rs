//! Cooperative matrices: small matmuls that a whole subgroup computes as one operation.
//!
//! Every lane of the subgroup must make the same calls with the same arguments.

use super::ir::Code;
use super::{Array, Builder, GroupOp, MatrixTy, Role, Ty, Val};
use crate::target::MatrixShape;

/// Where a matrix lies in a shared array. Both numbers count the array's elements, whatever the matrix's are.
#[derive(Clone, Copy, Debug)]
pub struct MatrixMemory<'k> {
    pub array: Array<'k>,
    pub start: Val<'k>,
    /// From one row to the next, or from one column to the next.
    pub stride: u32,
}

impl<'k> MatrixMemory<'k> {
    fn args(self) -> [Val<'k>; 3] {
        let k = self.start.k;
        [self.array.local(), k.index(self.start), k.u32(self.stride)]
    }

    /// Loads a fragment of an operand, or an accumulator.
    pub fn load(self, shape: MatrixShape, role: Role, column_major: bool) -> Val<'k> {
        let k = self.start.k;
        k.effect(Code::MatrixLoad { column_major }, k.matrix_ty(shape, role), &self.args())
    }

    /// Stores a matrix row by row.
    pub fn store(self, matrix: Val<'k>) {
        let (k, [array, start, stride]) = (matrix.k, self.args());
        k.keep_with(array, k.effect(Code::MatrixStore, Ty::Bool, &[array, start, stride, matrix]));
    }
}

impl Builder {
    fn matrix_ty(&self, shape: MatrixShape, role: Role) -> Ty {
        let is_offered = self.target().caps.cooperative_matrices.contains(&shape);
        assert!(is_offered && self.pin_subgroup_size().is_some(), "the target has no {shape:?}");
        let (element, rows, columns) = match role {
            Role::A => (shape.operand, shape.m, shape.k),
            Role::B => (shape.operand, shape.k, shape.n),
            Role::Accumulator => (shape.accumulator, shape.m, shape.n),
        };
        Ty::Matrix(MatrixTy { element, rows: rows as u16, columns: columns as u16, role })
    }

    /// An accumulator that has one value everywhere.
    pub fn filled_matrix<'k>(&'k self, shape: MatrixShape, value: Val<'k>) -> Val<'k> {
        self.intern(Code::Compose, self.matrix_ty(shape, Role::Accumulator), &[value])
    }

    /// The product of two accumulators of floats, element by element.
    pub fn matrix_mul<'k>(&'k self, a: Val<'k>, b: Val<'k>) -> Val<'k> {
        self.effect(Code::MatrixMul, a.ty, &[a, a.like(b)])
    }

    /// `a * b + accumulator`. Integers wrap.
    pub fn matrix_mul_add<'k>(&'k self, a: Val<'k>, b: Val<'k>, accumulator: Val<'k>) -> Val<'k> {
        self.effect(Code::MatrixMulAdd, accumulator.ty, &[a, b, accumulator])
    }
}

/// These take accumulators of `f32`, and need a target with `matrix_functions`.
impl Builder {
    /// The matrix of what `function` makes of a row, a column, and the elements of `matrices` there.
    ///
    /// Any lane may run it for any element. So all else that it uses must be the same in the whole subgroup, and it may
    /// only compute and load from buffers.
    pub fn matrix_map<'k>(
        &'k self,
        matrices: &[Val<'k>],
        function: impl FnOnce([Val<'k>; 2], &[Val<'k>]) -> Val<'k>,
    ) -> Val<'k> {
        let opener = self.effect(Code::Function(matrices.len() as u32), Ty::Bool, &[]);
        self.region(opener, || {
            let parameter = |number, ty| self.effect(Code::Parameter(number), ty, &[]);
            let elements: Vec<_> = (2..).take(matrices.len()).map(|number| parameter(number, Ty::F32)).collect();
            self.marker(opener, Code::Return, &[function([0, 1].map(|it| parameter(it, Ty::U32)), &elements)]);
        });
        let result = self.effect(Code::MatrixMap, matrices[0].ty, matrices);
        self.keep_with(result, opener);
        result
    }

    /// Each row's sum or maximum, in all its columns. A NaN is the maximum.
    pub fn matrix_reduce<'k>(&'k self, op: GroupOp, matrix: Val<'k>) -> Val<'k> {
        assert!(matches!(op, GroupOp::Add | GroupOp::Max), "a matrix cannot be reduced by {op:?}");
        self.effect(Code::MatrixReduce(op), matrix.ty, &[matrix])
    }

    /// An accumulator as the left operand of a shape, rounded to its type.
    pub fn matrix_as_left<'k>(&'k self, shape: MatrixShape, matrix: Val<'k>) -> Val<'k> {
        self.effect(Code::MatrixConvert, self.matrix_ty(shape, Role::A), &[matrix])
    }
}
