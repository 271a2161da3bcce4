//! Indices as instructions: in 32 bits, and in a wide kernel in 64 wherever 32 may not do.

use std::collections::HashMap;

use vulkhlo_core::Dim;

use super::{Index, Indices, Source};
use crate::shader::{Ty, Val};

/// The most elements that 32 bits can index. Padding needs the sign, and a workgroup may run past the end.
pub const MAX_ELEMENTS: i64 = i32::MAX as i64 - 1024;

impl<'k> Indices<'k> {
    /// The index as a `U32`, wrapped if it is negative. It must fit one.
    pub fn value(&self, index: &Index) -> Val<'k> {
        if self.is_wide && !self.magnitude(index).substitute(&|_| Some(Dim::ONE)).at_most(i32::MAX) {
            self.may_overflow.set(true);
        }
        self.typed(index, Ty::U32)
    }

    /// The type of the indices along an axis, or of the offsets in a tensor, with so many elements.
    pub fn ty(&self, extent: &Dim) -> Ty {
        let fits = || extent.at_most(MAX_ELEMENTS) && !self.k.target().quirks.always_wide;
        if self.is_wide && !fits() { Ty::U64 } else { Ty::U32 }
    }

    /// An index along such an axis, or an offset in such a tensor, in that type.
    pub fn within(&self, index: &Index, extent: &Dim) -> Val<'k> {
        self.typed(index, self.ty(extent))
    }

    /// Whether an index is in `0..bound`.
    pub fn below(&self, index: &Index, bound: &Dim) -> Val<'k> {
        let is_wide = self.is_wide && [&self.magnitude(index), bound].iter().any(|it| self.ty(it) == Ty::U64);
        let ty = if is_wide { Ty::U64 } else { Ty::U32 };
        self.typed(index, ty).lt(self.size(bound, ty))
    }

    /// A size as a `U32` or a `U64`, wrapped.
    pub fn size(&self, size: &Dim, ty: Ty) -> Val<'k> {
        match size.as_constant() {
            Some(size) => self.k.constant(ty, size as u64),
            None if ty == Ty::U64 => self.k.wide_dim(size).bitcast(ty),
            None => self.k.dim(size),
        }
    }

    /// The index as a `U32` or a `U64`, wrapped.
    pub fn typed(&self, index: &Index, ty: Ty) -> Val<'k> {
        self.emit(index, ty, &mut HashMap::new())
    }

    /// No less than the index's distance from 0.
    fn magnitude(&self, index: &Index) -> Dim {
        let absolute = |size: &Dim| size.maximum(-size);
        let term = |(atom, factor): &(usize, Dim)| absolute(factor) * (self.get(*atom).bound - 1);
        index.terms.iter().map(term).sum::<Dim>() + absolute(&index.constant)
    }

    fn emit(&self, index: &Index, ty: Ty, emitted: &mut HashMap<(usize, Ty), Val<'k>>) -> Val<'k> {
        let mut terms: Vec<_> = index.terms.iter().map(|(id, factor)| (*id, self.get(*id), factor)).collect();
        terms.sort_by_key(|(_, atom, _)| !atom.is_uniform);
        let mut sum = self.k.zero(ty);
        for (id, atom, factor) in terms {
            let value = emitted.get(&(id, ty)).copied().unwrap_or_else(|| match &atom.source {
                Source::Invocation => self.k.local_id(),
                Source::Value(value) => *value,
                Source::Bounded(inner) => self.emit(inner, ty, emitted),
                Source::Quotient(dividend, divisor) | Source::Remainder(dividend, divisor) => {
                    let own = self.division_ty(dividend, divisor);
                    let (dividend, divisor) = (self.emit(dividend, own, emitted), self.size(divisor, own));
                    let quotient = dividend / divisor;
                    if matches!(atom.source, Source::Quotient(..)) { quotient } else { dividend - quotient * divisor }
                }
            });
            emitted.insert((id, ty), value);
            sum = sum + value.cast(ty) * self.size(factor, ty);
        }
        sum + self.size(&index.constant, ty)
    }

    fn division_ty(&self, dividend: &Index, divisor: &Dim) -> Ty {
        let fits = self.is_within(dividend, &u32::MAX.into());
        self.may_overflow.set(self.may_overflow.get() || !(fits || self.is_wide));
        if self.is_wide && !fits { Ty::U64 } else { self.ty(divisor) }
    }
}
