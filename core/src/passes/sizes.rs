//! A module at known values of some of its symbols.

use super::prune::Prune;
use crate::ir::{Dim, Module};
use crate::rewrite::rebuild;
use crate::{Result, SymbolValues};

/// A flat module with these values in place of their symbols, simplified again. Nothing more leaves its loops. It
/// fails if an op cannot have such sizes.
pub fn with_sizes(flat: &Module, values: &SymbolValues) -> Result<Module> {
    let mut sized = flat.clone();
    for computation in &mut sized.computations {
        computation.replace_dims(|dim| dim.substitute(&|symbol| values.get(symbol).map(Dim::from)));
    }
    rebuild(&sized, &Prune::new(&sized))
}
