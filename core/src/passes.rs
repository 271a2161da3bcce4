#![allow(missing_docs)]
use crate::ir::*;
use crate::*;
pub struct Counted {
    pub index: usize,
    pub start: Dim,
    pub end: Dim,
    pub step: i64,
}
pub fn counted_loop(_: &Module, _: &Computation, _: InstrId) -> Option<Counted> {
    None
}
pub fn lower(m: &Module) -> Result<Module> {
    Ok(m.clone())
}
