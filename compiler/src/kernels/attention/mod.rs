//! Flash attention: a workgroup takes a tile of rows, and walks along the keys.
//!
//! For each tile of keys it computes the scores as a matmul does, and turns them into weights, which are the left operand
//! of a second matmul: in [`registers`] where the device can, and otherwise [`staged`] in shared memory. Under a softmax,
//! each row keeps its maximum so far, and what has been summed decays as that rises.

mod registers;
mod results;
mod staged;
mod weights;

use vulkhlo_core::ir::{BinaryOp, Element};
use vulkhlo_core::{Dim, Result};

use self::registers::Registers;
use self::results::Results;
use self::weights::Weights;
use super::tile::{Accumulators, Fragments, Tile, offset, share, store_width};
use crate::codegen::{Context, Cursor, Emitter, Fused, Grid, Index, VECTOR_WIDTH, workgroup};
use crate::graph::NodeId;
use crate::graph::attention::{Attention, lowest_safe_maximum};
use crate::schedule::{self, Tiled};
use crate::shader::{Array, Ty, Val, Var};

/// One invocation of a sweep.
struct Sweep<'a, 'k> {
    cx: &'a Context<'k>,
    schedule: &'a schedule::Attention,
    weights: Weights<'a, 'k>,
    shared: Array<'k>,
    /// Two words for each invocation, by which those of one row combine their numbers.
    exchange: Array<'k>,
    /// Which tile of rows the workgroup has, which of its rows the invocation, and which part of that.
    rows: Index,
    row: Index,
    part: Index,
    maximum: Var<'k>,
    /// Of this part's weights.
    total: Var<'k>,
}

/// The tiles of keys that one pass of a workgroup takes.
struct KeyTiles<'a, 'k> {
    start: Val<'k>,
    end: Val<'k>,
    /// Which tile each number between those stands for.
    tile: &'a dyn Fn(Val<'k>) -> Index,
}

/// A weight or a decay as the values are multiplied by it. Totals take it as it is, and so tell which rows had a NaN.
fn applied<'k>(sweep: &Attention, factor: Val<'k>) -> Val<'k> {
    if sweep.drops_nan() { factor.is_nan().select(factor.like(0.0), factor) } else { factor }
}

pub fn emit(emitter: &mut Emitter, fused: &Fused, sweep: &Attention, schedule: &schedule::Attention) -> Result<()> {
    let (results, [batches, rows, keys]) = (Results::new(emitter, fused, sweep, schedule), sweep.extents());
    let (sources, values, _) = sweep.operands(&fused.graph[fused.group.first()].operands);
    let row_tiles = rows.ceil_div(schedule.tile[0]);
    let column_tiles = schedule.output.map_or(Dim::ONE, |output| results.columns.ceil_div(output.tile[1]));
    let depth: Dim = sources.iter().map(|[operand, _]| &fused.graph[*operand].dims()[2]).sum();
    let flops = &batches * &rows * &keys * (depth + &results.columns) * 2;
    let grid = Grid {
        label: if schedule.scores.iter().any(Tiled::has_matrices) { "attention on matrices" } else { "attention" },
        groups: &row_tiles * &batches * schedule.splits() * &column_tiles,
        workgroup_size: schedule.workgroup_size(),
        effort: Some(flops.ceil_div(4) * &column_tiles + &batches * &rows * &keys * sweep.expression.0.len()),
        flops,
    };
    emitter.dispatch(grid, |cx| {
        let (k, [batch, rows, split, columns]) =
            (cx.k, cx.place([&batches, &row_tiles, &schedule.splits(), &column_tiles]));
        let [part, row] = cx.invocation_in([schedule.parts(), schedule.tile[0]]);
        let own = Cursor::vector(cx, &(&rows * schedule.tile[0] + &row), 1, &sweep.extents()[1]).swap_remove(0);
        let kernel = Sweep {
            cx,
            schedule,
            weights: Weights { cx, fused, sweep, batch: &batch, row: &own },
            shared: k.shared(Ty::Vector(4), schedule.shared_size()),
            exchange: k.shared(Ty::F32, 2 * schedule.workgroup_size()),
            rows,
            row,
            part,
            maximum: k.var(k.f32(f32::NEG_INFINITY)),
            total: k.var(k.f32(0.0)),
        };
        let tile = schedule.output.as_ref().zip(values).map(|(tiled, it)| kernel.tile(tiled, [it; 2], columns.clone()));
        if let Some(shape) = schedule.scores[0].shape().filter(|_| schedule.in_registers) {
            let tile = tile.map(|tile| Tile { starts: [0, schedule.keys_start(sources.len())], ..tile });
            let sums = tile.as_ref().and_then(Fragments::new);
            let output = tile.as_ref().zip(sums.as_ref());
            let registers = Registers::new(&kernel, shape, sources, output);
            kernel.each_pass(&split, |tiles| registers.walk(tiles));
            return kernel.finish(&results, output.map(|(tile, sums)| (tile, sums as _)), &split, &columns);
        }
        let sums = tile.as_ref().map(Tile::accumulators);
        let output = tile.as_ref().zip(sums.as_deref());
        kernel.each_pass(&split, |KeyTiles { start, end, tile }| {
            k.for_range(start, end, 1, |it| kernel.step(sources, output, &tile(it)));
        });
        kernel.finish(&results, output, &split, &columns);
    })?;
    results.combine_splits(emitter)
}

impl<'a, 'k> Sweep<'a, 'k> {
    fn tile(&self, schedule: &'a Tiled, operands: [NodeId; 2], columns: Index) -> Tile<'a, 'k> {
        let (Weights { cx, fused, batch, .. }, number) = (self.weights, [self.rows.clone(), columns]);
        let (shared, starts) = (self.shared, schedule.starts());
        Tile { cx, fused, schedule, shared, starts, element: Element::F32, operands, batch: batch.clone(), number }
    }

    /// This invocation's keys in a tile of them, in vectors.
    fn keys(&self, tile: &Index) -> Vec<Vec<Cursor<'k>>> {
        let (vectors, extent) = (self.schedule.own_keys() / VECTOR_WIDTH, &self.weights.sweep.extents()[2]);
        let first = &(tile * self.schedule.parts() + &self.part) * vectors;
        (0..vectors).map(|vector| Cursor::vector(self.cx, &first.plus(vector), VECTOR_WIDTH, extent)).collect()
    }

    fn key_tile(&self, number: Val<'k>) -> Index {
        self.cx.indices.uniform(number, self.weights.sweep.extents()[2].ceil_div(self.schedule.tile[1]))
    }

    /// Runs `walk` on one split's tiles of keys. Those at either end that the mask hides from all rows are left out.
    fn each_pass(&self, split: &Index, walk: impl FnOnce(KeyTiles<'_, 'k>)) {
        let (cx, k, sweep, splits) = (self.cx, self.cx.k, self.weights.sweep, self.schedule.splits());
        let tiles = sweep.extents()[2].ceil_div(self.schedule.tile[1]);
        let Some(mask) = sweep.mask.filter(|_| !tiles.at_most(1)) else {
            let (start, end) = share(cx, split, &splits, &tiles);
            return walk(KeyTiles { start, end, tile: &|it| self.key_tile(it) });
        };
        let (first, last) = self.visible_range(mask.visible, k.dim(&tiles));
        if !sweep.is_online() {
            return walk(KeyTiles { start: first, end: last, tile: &|it| self.key_tile(it) });
        }
        // In a row that is all masked, the hidden keys have weight too. They follow in a second pass, if there is one.
        let is_second = k.var(k.bool(false));
        let pass = || {
            let count = is_second.get().select(k.dim(&tiles) - (last - first), last - first);
            let own = if splits == 1 { count } else { (count + k.dim(&splits) - 1) / k.dim(&splits) };
            let start = cx.indices.value(split) * own;
            let tile = &|it: Val<'k>| {
                let hidden = it.lt(first).select(it, it + (last - first));
                self.key_tile(is_second.get().select(hidden, first + it))
            };
            walk(KeyTiles { start, end: (start + own).min(count), tile });
            let is_open = self.weights.row.valid & !self.maximum.get().gt(lowest_safe_maximum(mask.ceiling));
            k.shared_barrier();
            let again = self.across_workgroup(BinaryOp::Maximum, is_open.cast(Ty::U32)).differs(0) & !is_second.get();
            is_second.set(k.bool(true));
            again
        };
        k.while_loop(pass, || {});
    }

    fn across_workgroup(&self, op: BinaryOp, value: Val<'k>) -> Val<'k> {
        let combine =
            |a: &[Val<'k>], b: &[Val<'k>]| vec![if op == BinaryOp::Maximum { a[0].max(b[0]) } else { a[0].min(b[0]) }];
        workgroup::reduce(self.cx.k, vec![value], Some(op), &combine)[0]
    }

    /// The first and the end of the tiles in which any row sees a key. Each invocation looks inward from both ends.
    fn visible_range(&self, visible: usize, end: Val<'k>) -> (Val<'k>, Val<'k>) {
        let k = self.cx.k;
        let is_hidden = |tile: Val<'k>| {
            // The tile is not the same for all invocations, and may be just outside the range.
            let tile = self.cx.indices.opaque(tile, u32::MAX.into(), false);
            let sees = |keys: Vec<Cursor<'k>>| {
                self.weights.at(visible, &keys, &[]).into_iter().zip(keys).map(|(it, key)| it & key.valid)
            };
            !self.keys(&tile).into_iter().flat_map(sees).fold(k.bool(false), |any, sees| any | sees)
        };
        let (first, last) = (k.var(self.weights.row.valid.select(k.u32(0), end)), k.var(end));
        k.while_loop(|| first.get().lt(end) & is_hidden(first.get()), || first.set(first.get() + 1));
        k.while_loop(|| last.get().gt(first.get()) & is_hidden(last.get() - 1), || last.set(last.get() - 1));
        let last = self.across_workgroup(BinaryOp::Maximum, first.get().lt(end).select(last.get(), 0));
        let first = self.across_workgroup(BinaryOp::Minimum, first.get()).min(end);
        (first, last.max(first))
    }

    /// Combines a number over the parts of this row, through one of the two halves of the exchange.
    fn across_row(&self, half: u32, own: Val<'k>, combine: impl Fn(Val<'k>, Val<'k>) -> Val<'k>) -> Val<'k> {
        let address = |part: &Index| {
            self.cx
                .indices
                .value(&(part * self.schedule.tile[0] + &self.row).plus(half * self.schedule.workgroup_size()))
        };
        self.exchange.set(address(&self.part), own);
        self.cx.k.shared_barrier();
        (0..self.schedule.parts()).map(|part| self.exchange.get(address(&part.into()))).reduce(combine).unwrap_or(own)
    }

    /// Fills this row's line of factors.
    fn publish(&self, factor: Val<'k>) {
        let (cx, layout) = (self.cx, self.schedule.factors());
        cx.k.when(cx.indices.value(&self.part).equals(0), || {
            for vector in 0..layout.width {
                let address = offset(cx, layout, &self.row, &vector.into()).plus(self.schedule.factors_start());
                self.shared.set(cx.indices.value(&address), cx.k.compose(&[factor.bitcast(Ty::U32); 4]));
            }
        });
    }

    fn finish(
        &self,
        results: &Results,
        output: Option<(&Tile<'_, 'k>, &dyn Accumulators<'k>)>,
        split: &Index,
        columns: &Index,
    ) {
        let (cx, k, Weights { sweep, batch, row, .. }) = (self.cx, self.cx.k, self.weights);
        let is_writer = cx.indices.value(&self.part).equals(0) & cx.indices.value(columns).equals(0);
        let total = || self.across_row(1, self.total.get(), |a, b| a + b);
        let Some((tile, sums)) = output else {
            return results.store_row(cx, batch, &row.clone().only(is_writer), self.maximum.get(), total());
        };
        if sweep.is_online() {
            let total = total();
            results.store_statistics(cx, split, batch, &row.clone().only(is_writer), [self.maximum.get(), total]);
            self.publish(results.normalizer(cx, total));
            k.shared_barrier();
            sums.scale(self.schedule.factors_start(), self.schedule.factors());
        }
        sums.drain(store_width(results.target()), &|row, vector, sums| {
            let (row, columns) = (self.row_of_tile(row), tile.cursors(1, vector, sums.len() as u32));
            results.store(cx, split, batch, &row, &columns, sums);
        });
    }

    fn row_of_tile(&self, row: &Index) -> Cursor<'k> {
        let (number, extent) = (&self.rows * self.schedule.tile[0] + row, &self.weights.sweep.extents()[1]);
        Cursor::vector(self.cx, &number, 1, extent).swap_remove(0)
    }
}
