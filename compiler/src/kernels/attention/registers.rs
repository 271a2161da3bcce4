//! A sweep whose scores and weights never leave the registers, by `VK_NV_cooperative_matrix2`.
//!
//! Each subgroup owns whole rows, and keeps their queries as fragments. Only the keys and the values pass through shared
//! memory, and each is in flight while the other is multiplied.

use super::weights::Weights;
use super::{KeyTiles, Sweep, applied};
use crate::codegen::{Cursor, Index};
use crate::graph::NodeId;
use crate::graph::attention::Tail;
use crate::kernels::tile::{Fragments, Tile, offset};
use crate::shader::{GroupOp, Ty, Val, Var};
use crate::target::MatrixShape;

/// One subgroup's share of a sweep. A *band* is the rows of one fragment.
pub struct Registers<'a, 'k> {
    sweep: &'a Sweep<'a, 'k>,
    shape: MatrixShape,
    sources: &'a [[NodeId; 2]],
    output: Option<(&'a Tile<'a, 'k>, &'a Fragments<'a, 'k>)>,
    /// By source, by step along K, and by band.
    queries: Vec<Vec<Vec<Val<'k>>>>,
    /// For each band: every row's maximum, in all its columns, and its weights so far, summed column by column.
    maxima: Vec<Var<'k>>,
    totals: Vec<Var<'k>>,
}

impl<'a, 'k> Registers<'a, 'k> {
    pub fn new(
        sweep: &'a Sweep<'a, 'k>,
        shape: MatrixShape,
        sources: &'a [[NodeId; 2]],
        output: Option<(&'a Tile<'a, 'k>, &'a Fragments<'a, 'k>)>,
    ) -> Self {
        let (k, schedule, first) = (sweep.cx.k, sweep.schedule, &Index::default());
        let bands = schedule.tile[0] / schedule.scores[0].grid[0] / shape.m;
        let filled = |value| (0..bands).map(|_| k.var(k.filled_matrix(shape, k.f32(value)))).collect();
        let (maxima, totals) = (filled(f32::NEG_INFINITY), filled(0.0));
        let mut own = Self { sweep, shape, sources, output, queries: Vec::new(), maxima, totals };
        for tile in own.tiles(first) {
            tile.stash(0..1, first, tile.fetch(0..1, first));
            k.shared_barrier();
            own.queries.extend(Fragments::new(&tile).map(|fragments| fragments.left()));
            k.shared_barrier();
        }
        own
    }

    /// For each source, the tile of scores at these keys.
    fn tiles(&self, keys: &Index) -> Vec<Tile<'a, 'k>> {
        let (sweep, schedule) = (self.sweep, self.sweep.schedule);
        let tile = |(source, (tiled, &operands))| Tile {
            starts: [0, schedule.keys_start(source)],
            ..sweep.tile(tiled, operands, keys.clone())
        };
        schedule.scores.iter().zip(self.sources).enumerate().map(tile).collect()
    }

    /// Adds some tiles of keys, and then tells each invocation of its row.
    pub fn walk(&self, KeyTiles { start, end, tile }: KeyTiles<'_, 'k>) {
        let (k, first) = (self.sweep.cx.k, &Index::default());
        k.when(start.lt(end), || {
            self.stash_keys(&tile(start), || {});
            k.for_range(start, end, 1, |it| {
                let (keys, next) = (tile(it), tile((it + 1).min(end - 1)));
                k.shared_barrier();
                let Some((values, sums)) = self.output else {
                    return self.stash_keys(&next, || {
                        self.weigh(&keys);
                        k.shared_barrier();
                    });
                };
                let mut weights = Vec::new();
                values.stash(1..2, first, k.prefetch(|| values.fetch(1..2, &keys), || weights = self.weigh(&keys)));
                k.shared_barrier();
                self.stash_keys(&next, || sums.multiply_left(&sums.as_left(&weights)));
            });
        });
        if !matches!(self.sweep.weights.sweep.tail, Tail::Matmul { softmax: false, .. }) {
            self.hand_over();
        }
    }

    /// Brings each source's tile of keys into shared memory, with `meanwhile` between the loads and the stores.
    fn stash_keys(&self, keys: &Index, meanwhile: impl FnOnce()) {
        let (tiles, first, mut counts) = (self.tiles(keys), &Index::default(), Vec::new());
        let fetch =
            || tiles.iter().map(|it| it.fetch(1..2, first)).inspect(|it| counts.push(it.len())).flatten().collect();
        let mut vectors = self.sweep.cx.k.prefetch(fetch, meanwhile);
        tiles.iter().zip(counts).for_each(|(tile, count)| tile.stash(1..2, first, vectors.drain(..count).collect()));
    }

    /// The weights of the keys that are in shared memory, by band and by fragment along the keys.
    fn weigh(&self, keys: &Index) -> Vec<Vec<Val<'k>>> {
        let (k, tiles) = (self.sweep.cx.k, self.tiles(keys));
        let scores: Vec<_> = tiles.iter().filter_map(Fragments::new).collect();
        scores.iter().zip(&self.queries).for_each(|(scores, queries)| scores.multiply_left(queries));
        let of_band = |band: usize| {
            let sums: Vec<_> = scores.iter().map(|scores| scores.band(band)).collect();
            let of_column = |column: usize| {
                let corner = [scores[0].in_tile(0, &band.into()), keys * sums[0].len() + &column.into()];
                let sources: Vec<_> = sums.iter().map(|sums| sums[column]).collect();
                k.matrix_map(&sources, |place, scores| self.weight(&corner, place, scores))
            };
            let values: Vec<_> = (0..sums[0].len()).map(of_column).collect();
            let weights = if self.sweep.weights.sweep.is_online() { self.softmax(band, values) } else { values };
            let total = [&[self.totals[band].get()], &weights[..]].concat();
            self.totals[band].set(k.matrix_map(&total, |_, all| all[1..].iter().fold(all[0], |sum, &it| sum + it)));
            weights.into_iter().map(|it| self.applied(it)).collect()
        };
        (0..self.totals.len()).map(of_band).collect()
    }

    /// The sweep's expression at one place of a fragment: the band's number in the tile, and the column's among all keys.
    fn weight(&self, [band, column]: &[Index; 2], place: [Val<'k>; 2], scores: &[Val<'k>]) -> Val<'k> {
        let (Sweep { cx, weights, .. }, MatrixShape { m, n, .. }) = (self.sweep, self.shape);
        let row = self.sweep.row_of_tile(&(band * m + &cx.indices.opaque(place[0], m.into(), false)));
        let key = column * n + &cx.indices.opaque(place[1], n.into(), false);
        let key = Cursor::vector(cx, &key, 1, &weights.sweep.extents()[2]);
        let scores: Vec<_> = scores.iter().map(|&score| vec![score]).collect();
        Weights { row: &row, ..*weights }.weigh(&key, &scores)[0]
    }

    /// Raises a band's maxima to those of these scores, lets its sums decay, and gives the scores' weights.
    fn softmax(&self, band: usize, scores: Vec<Val<'k>>) -> Vec<Val<'k>> {
        let (k, weights, old) = (self.sweep.cx.k, self.sweep.weights, self.maxima[band].get());
        let highest = k.matrix_map(&[&[old], &scores[..]].concat(), |_, all| {
            all[1..].iter().fold(all[0], |highest, &it| weights.larger(highest, it))
        });
        let new = k.matrix_reduce(GroupOp::Max, highest);
        let exponential = |of| k.matrix_map(&[of, new], |_, pair| weights.exp_below(pair[0], pair[1]));
        let decay = exponential(old);
        self.maxima[band].set(new);
        self.totals[band].set(k.matrix_mul(self.totals[band].get(), decay));
        self.output.iter().for_each(|(_, sums)| sums.scale_band(band, self.applied(decay)));
        scores.into_iter().map(exponential).collect()
    }

    fn applied(&self, factors: Val<'k>) -> Val<'k> {
        let (k, sweep) = (self.sweep.cx.k, self.sweep.weights.sweep);
        if sweep.drops_nan() { k.matrix_map(&[factors], |_, own| applied(sweep, own[0])) } else { factors }
    }

    /// Passes each row's maximum and total to its invocations, through the memory of the keys.
    fn hand_over(&self) {
        let (Sweep { cx, schedule, shared, row, part, maximum, total, .. }, k) = (self.sweep, self.sweep.cx.k);
        let (layout, tiles) = (schedule.factors(), self.tiles(&Index::default()));
        k.shared_barrier();
        for fragments in Fragments::new(&tiles[0]).iter() {
            for (band, (maximum, total)) in self.maxima.iter().zip(&self.totals).enumerate() {
                fragments.first_of_band(0, layout, band).store(maximum.get());
                fragments.first_of_band(layout.size(), layout, band).store(k.matrix_reduce(GroupOp::Add, total.get()));
            }
        }
        k.shared_barrier();
        let read = |start: u32| {
            let address = offset(cx, layout, row, &Index::default()).plus(start);
            shared.get(cx.indices.value(&address)).components()[0].bitcast(Ty::F32)
        };
        maximum.set(read(0));
        total.set(cx.indices.value(part).equals(0).select(read(layout.size()), 0.0));
    }
}
