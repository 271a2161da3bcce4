//! Kernels that compute each element on its own: fused elementwise ops and views, updates and concatenations.

use vulkhlo_core::{Dim, Result};

use crate::codegen::{Context, Cursor, Emitter, Fused, Grid, Index, MAX_ELEMENTS, Values, store};
use crate::graph::NodeId;
use crate::schedule::{Map, Transpose};

/// What an element's loads and stores count for in a kernel's effort.
const MEMORY_EFFORT: usize = 16;

pub fn emit(emitter: &mut Emitter, fused: &Fused, map: &Map) -> Result<()> {
    walk(emitter, "map", map, fused.group.cost(), |cx, places| fused.write(cx, false, places, &[]))
}

/// A map in blocks, which are transposed in registers.
pub fn transpose(emitter: &mut Emitter, fused: &Fused, &Transpose { axes, block, grid }: &Transpose) -> Result<()> {
    let (dims, cost) = (fused.graph[fused.group.first()].dims(), fused.group.cost());
    let mut tiles = dims.to_vec();
    (0..2).for_each(|side| tiles[axes[side]] = dims[axes[side]].ceil_div(block[side] * grid[side]));
    let (groups, count) = (tiles.iter().product::<Dim>(), &fused.group.count);
    let (workgroup_size, effort) = (grid[0] * grid[1], Some(count * (cost + MEMORY_EFFORT)));
    emitter.dispatch(
        Grid { label: "transpose", groups: groups.clone(), workgroup_size, flops: count * cost, effort },
        |cx| {
            let (mut at, own) = (cx.indices.unflatten(&cx.place([&groups])[0], &tiles), cx.invocation_in(grid));
            let [rows, columns] = [0, 1].map(|side| {
                Cursor::vector(cx, &(&at[axes[side]] * grid[side] + &own[side]), block[side], &dims[axes[side]])
            });
            let mut places = Vec::new();
            for (row, column) in rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column))) {
                (at[axes[0]], at[axes[1]]) = (row.index.clone(), column.index.clone());
                let (valid, reach) = (row.valid & column.valid, row.reach.max(column.reach));
                places.push(Cursor { index: cx.indices.flatten(&at, dims), valid, reach });
            }
            fused.write(cx, false, &places, &[]);
        },
    )
}

/// Writes an update over the old value, which the output holds.
pub fn update(emitter: &mut Emitter, fused: &Fused, map: &Map) -> Result<()> {
    let node = &fused.graph[fused.group.first()];
    let (update, starts) = (node.operands[1], &node.operands[2..]);
    write_part(emitter, fused, "update", update, map, |cx, values| {
        cx.indices.flatten(&values.starts(starts, node.dims(), fused.graph[update].dims()), node.dims())
    })
}

/// Writes each operand of a concatenation where it belongs.
pub fn concatenate(emitter: &mut Emitter, fused: &Fused, axis: usize, maps: &[Map]) -> Result<()> {
    let node = &fused.graph[fused.group.first()];
    let (step, mut start) = (node.dims()[axis + 1..].iter().product::<Dim>(), Dim::ZERO);
    for (&piece, map) in node.operands.iter().zip(maps) {
        emitter.schedule = map.to_string();
        // The start is a parameter, so that pieces of one shape share a kernel.
        write_part(emitter, fused, "concatenate", piece, map, |cx, _| {
            if Dim::from(MAX_ELEMENTS).at_most(&start) {
                return (&start * &step).into();
            }
            &cx.indices.uniform(cx.k.push(&start), node.dims()[axis].clone()) * &step
        })?;
        start = start + &fused.graph[piece].dims()[axis];
    }
    Ok(())
}

/// Writes `part` into the output, with its first element at the offset `corner`.
fn write_part(
    emitter: &mut Emitter,
    fused: &Fused,
    label: &'static str,
    part: NodeId,
    map: &Map,
    corner: impl for<'k> Fn(&Context<'k>, &Values<'_, 'k>) -> Index,
) -> Result<()> {
    let (dims, target) = (fused.graph[part].dims(), &fused.outputs[0].1);
    walk(emitter, label, map, fused.group.cost(), |cx, places| {
        let (values, indices) = (Values::new(cx, fused, &[]).in_vectors_of(map.columns.vector), &cx.indices);
        let corner = corner(cx, &values);
        let moved = |at: &Index| indices.flatten(&indices.unflatten(at, dims), &target.ty.dims) + &corner;
        let results: Vec<_> = places.iter().map(|at| values.at_offset(part, &at.index, at.reach)).collect();
        store(cx, target, &places.iter().map(|at| at.at(moved(&at.index))).collect::<Vec<_>>(), &results);
    })
}

/// Runs `body` at the row-major offset of every element.
pub fn walk(
    emitter: &mut Emitter,
    label: &'static str,
    Map { rows, columns, steps: own }: &Map,
    cost: usize,
    body: impl for<'k> Fn(&Context<'k>, &[Cursor<'k>]),
) -> Result<()> {
    let (length, steps) = (&columns.extent, columns.steps());
    let parts = steps.ceil_div(own);
    let (flops, effort) = (rows * length * cost, Some(rows * length * (cost + MEMORY_EFFORT)));
    let grid = Grid { label, groups: rows * &parts, workgroup_size: columns.width, flops, effort };
    emitter.dispatch(grid, |cx| {
        let (k, indices) = (cx.k, &cx.indices);
        let [row, part] = cx.place([rows, &parts]);
        let step = |step: Index| {
            let places = columns.step(cx, &step).into_iter().map(|at| at.at(&row * length + &at.index));
            body(cx, &places.collect::<Vec<_>>());
        };
        if *own == 1 {
            return step(part);
        }
        let first = indices.value(&(&part * own));
        let end = (first + k.dim(own)).min(k.dim(&steps));
        k.for_range(first, end, 1, |it| step(indices.uniform(it, steps.clone())));
    })
}
