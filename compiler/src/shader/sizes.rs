//! Symbolic sizes in a kernel: push constants while there is room, and after that computed from their symbols.

use vulkhlo_core::ir::{Dim, DimOp, Symbol};

use super::ir::Code;
use super::{Builder, Ty, Val};

impl Builder {
    /// A size as a `U32`, wrapped if it is negative.
    pub fn dim(&self, dim: &Dim) -> Val<'_> {
        if let Some(value) = dim.as_constant() {
            self.state.borrow_mut().has_wrapped_size |= !(i32::MIN.into()..=u32::MAX.into()).contains(&value);
            return self.u32(value as u32);
        }
        if dim.symbols().iter().any(|symbol| self.state.borrow().symbols.contains_key(symbol)) {
            return self.wide_dim(dim).cast(Ty::U32);
        }
        // Three eighths of the words; the rest are for symbols, offsets and addresses.
        let room = self.target().caps.push_constant_bytes as usize / 4 * 3 / 8;
        let has_room = self.state.borrow().sizes.len() < room;
        if has_room || self.state.borrow().sizes.contains(dim) {
            self.push(dim)
        } else {
            self.wide_dim(dim).cast(Ty::U32)
        }
    }

    /// Whether [`dim`](Self::dim) was given a constant that does not fit.
    pub fn has_wrapped_size(&self) -> bool {
        self.state.borrow().has_wrapped_size
    }

    /// Gives a symbol a `U32` value for all later calls of [`dim`](Self::dim).
    pub fn bind_symbol(&self, symbol: &Symbol, value: Val) {
        self.state.borrow_mut().symbols.insert(symbol.clone(), value.id);
    }

    /// A size as a push constant even if it is known, so that kernels that differ only in it are equal.
    pub fn push(&self, dim: &Dim) -> Val<'_> {
        let mut state = self.state.borrow_mut();
        let position = state.sizes.iter().position(|size| size == dim).unwrap_or_else(|| {
            state.sizes.push(dim.clone());
            state.sizes.len() - 1
        });
        drop(state);
        self.intern(Code::Size(position as u32), Ty::U32, &[])
    }

    /// A size as an `I64`, computed from its symbols, since it or a part of it may not fit a word.
    pub fn wide_dim(&self, dim: &Dim) -> Val<'_> {
        let Some(op) = dim.outermost() else {
            let bound = dim.symbols().first().and_then(|symbol| self.state.borrow().symbols.get(symbol).copied());
            let symbol = || bound.map_or_else(|| self.push(dim), |id| self.value(id)).cast(Ty::I64);
            return dim.as_constant().map_or_else(symbol, |value| self.constant(Ty::I64, value as u64));
        };
        let of = |part| self.wide_dim(part);
        match &op {
            DimOp::Add(a, b) => of(a) + of(b),
            DimOp::Mul(a, b) => of(a) * of(b),
            DimOp::FloorDiv(a, b) => floor_div(of(a), of(b)),
            DimOp::Mod(a, b) => of(a) - floor_div(of(a), of(b)) * of(b),
            DimOp::Min(a, b) => of(a).min(of(b)),
            DimOp::Max(a, b) => of(a).max(of(b)),
        }
    }
}

fn floor_div<'k>(a: Val<'k>, b: Val<'k>) -> Val<'k> {
    let truncated = a / b;
    truncated - ((a ^ b).lt(0) & (truncated * b).differs(a)).cast(Ty::I64)
}
