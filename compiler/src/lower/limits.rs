//! How many elements a tensor may have.
//!
//! Kernels index with 32 bits. Where the target takes pointers, a fused kernel with a larger value of a constant size is
//! *wide*, and computes in 64 bits what does not fit 32.

use std::collections::BTreeSet;

use vulkhlo_core::ir::{Constraint, Instr, Module, Op, Relation, TensorType};
use vulkhlo_core::{Dim, Error, Result};

use crate::codegen::{Emitter, MAX_ELEMENTS};
use crate::fusion::Group;
use crate::graph::{Graph, Kind, NodeId};
use crate::target::Target;

/// The most elements of a value in a wide kernel, or of one that is never in memory, as attention's scores are not.
const MAX_WIDE: i64 = 1 << 44;
const HELP: &str = "split it along one of its axes";

/// Refuses sizes that no fusion could make small enough.
pub fn check_module(module: &Module, target: &Target) -> Result<()> {
    let max_stored = if target.takes_pointers() { MAX_WIDE } else { MAX_ELEMENTS };
    module.computations.iter().flat_map(|computation| &computation.instrs).try_for_each(|instr| {
        let max = if matches!(instr.op, Op::Parameter { .. }) { max_stored } else { MAX_WIDE };
        instr.ty.as_tensor().filter(|ty| exceeds(ty, max)).map_or(Ok(()), |ty| Err(refusal(instr, ty, max)))
    })
}

/// Makes a group's kernels wide if they must be, or refuses them, and notes sizes that are not known yet.
///
/// Without pointers, what a reduction takes in and does not store may still be large, if its axes are short enough to
/// index. That holds only while no offset in it is divided, so the emitter keeps the error for the kernel to raise.
pub fn check_group(emitter: &mut Emitter, graph: &Graph, group: &Group) -> Result<()> {
    let kind = &graph[group.first()].kind;
    let can_widen = emitter.target.takes_pointers() && !matches!(kind, Kind::Library | Kind::Attention(_));
    let in_memory: Vec<_> =
        group.reads().map(|read| read.0).chain(group.members.iter().map(|it| it.root.node)).collect();
    let is_stored = |id: &NodeId| in_memory.contains(id) && !graph[*id].is_immediate();
    for id in in_memory.iter().chain(group.members.iter().flat_map(|member| &member.root.inlined)) {
        let (node, written) = (&graph[*id], graph[*id].origin.ty.as_tensor());
        emitter.symbolic_counts.extend(written.map(|ty| ty.count()).filter(|count| count.as_constant().is_none()));
        let is_large = |ty: &&TensorType| exceeds(ty, MAX_ELEMENTS);
        let own = Some(&node.ty).filter(is_large).filter(|_| is_stored(id));
        let Some(ty) = written.filter(is_large).or(own) else { continue };
        let is_passing = group.rows.as_ref().is_some_and(|(rows, length)| {
            let stored = is_stored(id).then(|| node.ty.count());
            node.dims().iter().chain([rows, length]).chain(&stored).all(|size| size.at_most(MAX_ELEMENTS))
        });
        let error = refusal(node.origin, ty, MAX_ELEMENTS);
        if !(can_widen || is_passing) {
            let user = graph[group.first()].origin.op.name();
            let help = format!("{HELP}: {user} has no kernel for larger tensors");
            return Err(if emitter.target.takes_pointers() { error.help(help) } else { error });
        }
        emitter.overflow = Some(error);
    }
    emitter.is_wide = can_widen && (emitter.overflow.is_some() || emitter.target.quirks.always_wide);
    Ok(())
}

fn exceeds(ty: &TensorType, max: i64) -> bool {
    ty.count().overflowed() || Dim::from(max + 1).at_most(ty.count())
}

fn refusal(instr: &Instr, ty: &TensorType, max: i64) -> Error {
    let what = format!("{ty} has more than the {max} elements that a kernel can index");
    Error::unsupported(what).at(&instr.span).about(&instr.name).help(HELP)
}

/// What is checked before each run, where a size is symbolic.
pub fn constraints(counts: &BTreeSet<Dim>) -> Vec<Constraint> {
    let constraint = |count: &Dim| Constraint {
        value: Dim::from(MAX_ELEMENTS) - count,
        relation: Relation::IsNotNegative,
        message: format!("a tensor has {{0}} elements, more than the {MAX_ELEMENTS} that a kernel can index: {HELP}"),
        arguments: vec![count.clone()],
    };
    counts.iter().map(constraint).collect()
}
