//! What all devices' schedules for reductions share.

use vulkhlo_core::Dim;

use crate::codegen::Fused;
use crate::graph::Kind;
use crate::guess::typical;
use crate::target::Target;

use super::Defaults;

/// The longest row that one kernel reduces. It bounds rounding error, and the iterations of several passes.
pub const MAX_ROW: i64 = 8192;
/// What a gather costs more than a load in order, in instructions.
const GATHER_COST: i64 = 12;

/// The pieces of a row, if it is longer than `max`. A symbolic row is cut only where it must be.
pub fn split(target: &Target, rows: &Dim, length: &Dim, limits: impl FnOnce(i64) -> (i64, i64)) -> Option<(Dim, Dim)> {
    let Some(length) = length.as_constant() else {
        let must = target.quirks.max_loop_iterations.is_some() || rows.at_most(1);
        return must.then(|| (length.ceil_div(MAX_ROW), length.minimum(MAX_ROW)));
    };
    let (max, piece) = limits(length);
    (length > max).then(|| (Dim::from(length).ceil_div(piece), piece.into()))
}

/// The rows of a reduction, at their typical sizes.
pub struct Rows {
    pub count: i64,
    pub length: i64,
    /// The instructions for each element, and those that are run once a row.
    pub cost: usize,
    pub row_cost: usize,
    /// Whether it is a GEMV with decoded weights.
    pub decodes: bool,
    /// The outputs with a value for each element.
    pub written: usize,
    /// How many loads are gathers if the invocations lie across the rows.
    pub gathers_across: usize,
    /// Whether the invocations should lie along a row: the likely answer, then the other if it is close.
    pub is_along: Vec<bool>,
}

impl Rows {
    /// `lanes` invocations run together, and those with nothing to do cost as much as the others.
    pub fn of(fused: &Fused, target: &Target, shape: [&Dim; 2], lanes: u32, probe_width: u32) -> Self {
        let (graph, [count, length]) = (fused.graph, shape.map(typical));
        let members = fused.group.members.iter().map(|member| &graph[member.root.node]);
        let reductions = members.filter(|node| matches!(node.kind, Kind::Reduce(_)));
        let written: Vec<_> = fused.outputs(false).iter().map(|output| output.0).collect();
        let nodes: Vec<_> =
            reductions.flat_map(|node| &node.operands[..node.operands.len() / 2]).chain(&written).copied().collect();
        let [across, along] =
            [0, 1].map(|axis| fused.gathers(target, probe_width, &nodes, &shape.map(Dim::clone), axis));

        let (cost, start) = (fused.group.element_cost(graph), Defaults::of(target).start_cost as f64);
        let rounds = |extent: i64| (extent as f64 / f64::from(lanes)).ceil();
        let each = |gathers: usize| (cost as i64 + 2 + gathers as i64 * GATHER_COST) as f64;
        let along_cost = count as f64 * (rounds(length) * each(along) + start);
        let across_cost = rounds(count) * (length as f64 * each(across + written.len()) + start);
        let is_close = (along_cost / across_cost).log2().abs() < 2.0 && target.quirks.max_loop_iterations.is_none();
        let is_along =
            [along_cost < across_cost].into_iter().chain(is_close.then_some(along_cost >= across_cost)).collect();
        let row_cost = fused.group.cost() - cost;
        let decodes = fused.group.members.iter().any(|member| graph[member.root.node].decoded_factor.is_some());
        Self { count, length, cost, row_cost, decodes, written: written.len(), gathers_across: across, is_along }
    }
}
