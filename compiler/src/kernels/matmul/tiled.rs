//! A matmul for GPUs: one [`Tile`] for each workgroup.

use vulkhlo_core::{Dim, Result};

use super::Matmul;
use crate::codegen::Emitter;
use crate::kernels::tile::{Tile, store_width};
use crate::schedule::Tiled;
use crate::shader::Ty;

pub fn emit(emitter: &mut Emitter, matmul: &Matmul, schedule: &Tiled) -> Result<()> {
    let [rows, columns] = [0, 1].map(|side| matmul.mn[schedule.operands[side]].ceil_div(schedule.tile[side]));
    let (band, bands) = (Dim::from(schedule.band), rows.floor_div(schedule.band));
    emitter.dispatch(matmul.grid(&rows * &columns, schedule.workgroup_size(), schedule.has_matrices()), |cx| {
        let [batch, split, first, column, row] = cx.place([&matmul.batch, &matmul.splits, &bands, &columns, &band]);
        let tile = Tile {
            cx,
            fused: matmul.fused,
            schedule,
            shared: cx.k.shared(Ty::of_words(schedule.vector_words()), schedule.shared_size()),
            starts: schedule.starts(),
            element: matmul.element,
            operands: schedule.operands.map(|operand| matmul.operands[operand]),
            batch,
            number: [&first * &band + &row, column],
        };
        let (sums, (first, end)) = (tile.accumulators(), matmul.share(cx, &split, &tile.k_tiles()));
        tile.sum(&*sums, first, end);

        let width = store_width(matmul.partials.as_ref().or(matmul.fused.outputs.first().map(|(_, stored)| stored)));
        sums.drain(width, &|row, vector, sums| {
            let (row, columns) = (tile.cursors(0, row, 1).swap_remove(0), tile.cursors(1, vector, sums.len() as u32));
            // `operands` swaps the two or does not, and so is its own inverse.
            let place = |column| matmul.place(cx, &tile.batch, schedule.operands.map(|side| [&row, column][side]));
            matmul.store(cx, &split, &columns.iter().map(place).collect::<Vec<_>>(), sums);
        });
    })
}
