//! Rewrites of whole modules. Each pass walks the old module and builds a new one, simplifying as it builds.

mod accumulate;
mod batched;
pub(crate) mod chlo;
mod complex;
mod counted;
mod decompose;
mod hoist;
mod invariants;
mod liveness;
mod packed;
mod prune;
mod sink;
mod sizes;
mod specialize;

pub(crate) use batched::stacks;
pub use counted::{CountedLoop, counted_loop};
pub(crate) use counted::{is_invariant, recognize};
pub(crate) use decompose::Decompose;
pub use sizes::with_sizes;

use crate::Result;
use crate::ir::{Element, Module, Op};
use crate::rewrite::{Pass, barriers, is_scalar_code, not_scalar_code, rebuild};

/// An equivalent module that is flat and has less to do. Float results do not change, but where a loop adds
/// to a few places of a large table: see `accumulate`.
///
/// In a flat module:
///
/// - There is no `Call`, `Map`, `Copy`, `OptimizationBarrier` or token. Callbacks and collectives are never dropped
///   or merged, and stay in their order.
/// - The entry has one parameter for each leaf of its old ones, and its root is a `Tuple` of the old result's leaves.
/// - A `While` or `Conditional` takes `Tuple`s of tensors. Its computations have one such parameter, and, but for a
///   condition, such a `Tuple` as their root. Any other tuple is an op's result, read only by `GetTupleElement`.
pub fn simplify(module: &Module) -> Result<Module> {
    struct Flatten;
    impl Pass for Flatten {}
    optimize(&rebuild(module, &Flatten)?)
}

/// The module [simplified](simplify), in the few ops that a back end must have:
///
/// - Nothing is complex. A complex input or output, a callback's too, is real with a last axis of 2: the same bytes.
/// - No element has fewer than 8 bits. Such an input or output is `u8`: the same bytes. A callback has a byte for each
///   element.
/// - There is no `Fft`, `Cholesky`, `TriangularSolve`, `Qr`, `HouseholderProduct`, `Eigh`, batch normalization, `Rng`,
///   `RngBitGenerator`, `TopK`, `Real` or `Imag`, and no `BitcastConvert` changes a width.
/// - Reducers, comparators and combiners are elementwise ops on scalars.
pub fn lower(module: &Module) -> Result<Module> {
    lower_keeping(module, Routines::default())
}

/// The kernels that a back end has beyond those that it must. Their operands are real, and not empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Routines {
    /// `TopK` of rows of a constant length, for a constant `k` up to this.
    pub top_k: i64,
    /// `PlanarFft`, of lengths that have no prime factor above this.
    pub fft_prime: usize,
    /// An upper `Cholesky`, and a `TriangularSolve` on the left with no transpose, of a stack of `f32` or `f64`
    /// matrices of a constant order, from this on. Only the upper triangle of the factor is used, and it counts as NaN
    /// throughout if its last element is.
    pub matrix_order: Option<i64>,
    /// `Qr` of a stack of such matrices with up to this many rows, and no more columns than that or 64.
    pub qr_rows: i64,
}

/// [`lower`], for a back end that has more.
pub fn lower_keeping(module: &Module, routines: Routines) -> Result<Module> {
    let mut module = rebuild(module, &decompose::Decompose(routines))?;
    if has_element(&module, Element::is_complex) {
        module = rebuild(&module, &complex::SplitComplex)?;
    }
    if has_element(&module, Element::is_packed) {
        module = rebuild(&module, &packed::Unpack)?;
    }
    let module = optimize(&module)?;
    check_scalar_functions(&module)?;
    Ok(module)
}

fn has_element(module: &Module, test: fn(Element) -> bool) -> bool {
    let instrs = module.computations.iter().flat_map(|computation| &computation.instrs);
    instrs.filter_map(|instr| instr.ty.as_tensor()).any(|ty| test(ty.element))
}

fn optimize(flat: &Module) -> Result<Module> {
    /// Each round moves a value out of one more loop or branch. The last ones take it from loops alone.
    const HOISTING_ROUNDS: usize = 6;
    /// Each round moves a sum into one more loop or branch.
    const SINKING_ROUNDS: usize = 3;
    let mut specialized = rebuild(flat, &specialize::Specialize::new(flat))?;
    for _ in 0..SINKING_ROUNDS {
        if !sink::sink_sums(&mut specialized) {
            break;
        }
        specialized = rebuild(&specialized, &specialize::Specialize::new(&specialized))?;
    }
    for round in 0..HOISTING_ROUNDS {
        let Some(hoist) = hoist::Hoist::new(&specialized, round + 2 < HOISTING_ROUNDS) else { break };
        specialized = rebuild(&specialized, &hoist)?;
    }
    let mut pruned = rebuild(&specialized, &prune::Prune::new(&specialized))?;
    pruned.computations.iter_mut().for_each(barriers::remove);
    Ok(pruned)
}

fn check_scalar_functions(module: &Module) -> Result<()> {
    for caller in module.computations.iter().flat_map(|computation| &computation.instrs) {
        if !matches!(caller.op, Op::While { .. } | Op::Conditional { .. }) {
            let mut instrs = caller.op.callees().into_iter().flat_map(|callee| &module[callee].instrs);
            if let Some(instr) = instrs.find(|instr| instr.op != Op::Tuple && !is_scalar_code(instr)) {
                return Err(not_scalar_code(&instr.op, &caller.op).at(&instr.span));
            }
        }
    }
    Ok(())
}
