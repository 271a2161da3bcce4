//! Copies the operand that is read as vectors into panels, in the order in which the tiles read it.

use vulkhlo_core::Result;
use vulkhlo_core::ir::TensorType;

use super::Matmul;
use crate::codegen::{Context, Cursor, Emitter, Grid, Index, Stored, Values, Walk, store};
use crate::schedule::SimdTile;

/// How much of K one workgroup copies.
const COPIED: u32 = 64;

/// The panels: `[batch, panel, K, column]`. Columns past the operand's end hold anything.
pub fn emit(emitter: &mut Emitter, matmul: &Matmul, schedule: &SimdTile) -> Result<Stored> {
    let Walk { width, unroll, .. } = schedule.columns;
    let (panels, along_k) = (schedule.columns.steps(), &matmul.k);
    let dims = [matmul.batch.clone(), panels.clone(), along_k.clone(), (width * unroll).into()];
    let packed = emitter.scratch(&TensorType::new(matmul.element, dims));
    let pieces = along_k.ceil_div(COPIED);
    let grid = Grid {
        label: "pack",
        groups: &matmul.batch * &panels * &pieces,
        workgroup_size: width,
        flops: 0.into(),
        effort: None,
    };
    emitter.dispatch(grid, |cx| {
        let (k, indices) = (cx.k, &cx.indices);
        let [batch, piece, panel] = cx.place([&matmul.batch, &pieces, &panels]);
        // Two rows of a panel are an even number of vectors, which can be stored in pairs.
        let in_pairs = k.loads_lanes() && matmul.element.bits() == 32 && along_k.exact_div(&2.into()).is_some();
        let (rows, columns) = (if in_pairs { 2 } else { 1 }, schedule.columns.step(cx, &panel));
        let (first, steps) = (indices.value(&piece) * (COPIED / rows), along_k.floor_div(rows));
        k.for_range(first, (first + COPIED / rows).min(k.dim(&steps)), 1, |step| {
            let (values, step) = (Values::new(cx, matmul.fused, &[]), indices.uniform(step, steps.clone()));
            let (mut places, mut copied) = (Vec::new(), Vec::new());
            for at in (0..rows).map(|row| (&step * rows).plus(row)) {
                for (number, column) in columns.iter().enumerate() {
                    let axes = vec![batch.clone(), column.index.clone(), at.clone()];
                    copied.push(values.at(matmul.operands[schedule.side], axes, column.reach));
                    places.push(Cursor::inside(cx, offset(cx, schedule, &packed, [&batch, &panel, &at], number)));
                }
            }
            if !in_pairs {
                return store(cx, &packed, &places, &copied);
            }
            let start =
                indices.flatten(&[batch.clone(), panel.clone(), &step * rows, Index::default()], &packed.ty.dims);
            for (number, vectors) in (0..).zip(copied.chunks(2)) {
                k.store_lanes(cx.slot(&packed), indices.value(&start) / 2 + number * width, [vectors[0], vectors[1]]);
            }
        });
    })?;
    Ok(packed)
}

/// Where each lane's element of one vector is, at a batch, panel and K.
pub fn offset(
    cx: &Context,
    schedule: &SimdTile,
    packed: &Stored,
    [batch, panel, along_k]: [&Index; 3],
    vector: usize,
) -> Index {
    let column = schedule.columns.within_step(cx, vector as u32);
    cx.indices.flatten(&[batch.clone(), panel.clone(), along_k.clone(), column], &packed.ty.dims)
}
