//! A sweep on any device. Its scores pass through shared memory to invocations that each take a part of one row, and
//! their weights go back the same way.

use super::{Sweep, applied};
use crate::codegen::{Index, VECTOR_WIDTH};
use crate::graph::NodeId;
use crate::kernels::tile::{Accumulators, Tile, offset};
use crate::shader::Val;

impl<'k> Sweep<'_, 'k> {
    /// Adds one tile of keys.
    pub(super) fn step(
        &self,
        sources: &[[NodeId; 2]],
        output: Option<(&Tile<'_, 'k>, &dyn Accumulators<'k>)>,
        keys: &Index,
    ) {
        let k = self.cx.k;
        let scores = self.scores(sources, keys);
        let Some((tile, sums)) = output else { return drop(self.weigh(keys, scores)) };
        let values = k.prefetch(
            || tile.fetch(1..2, keys),
            || {
                let (weights, decay) = self.weigh(keys, scores);
                match decay {
                    Some(decay) => self.publish(decay),
                    // The K tiles go where the scores were. A softmax has had a barrier since it read those.
                    None => k.shared_barrier(),
                }
                let (bits, width) =
                    (weights.iter().map(|&it| tile.to_shared(it)).collect::<Vec<_>>(), tile.schedule.vector_width());
                for (number, bits) in bits.chunks(width as usize).enumerate() {
                    let vector = (&self.part * (self.schedule.own_keys() / width)).plus(number);
                    let address = tile.address(&Index::default(), 0, &self.row, &vector);
                    self.shared.set(address, k.compose(&k.pack(tile.schedule.element_bits(), bits)));
                }
            },
        );
        tile.stash(1..2, &Index::default(), values);
        k.shared_barrier();
        if self.weights.sweep.is_online() {
            sums.scale(self.schedule.factors_start(), self.schedule.factors());
        }
        tile.multiply(sums, &Index::default());
    }

    /// Computes a tile of each source into shared memory, and reads this invocation's part: by vector, then by source.
    fn scores(&self, sources: &[[NodeId; 2]], keys: &Index) -> Vec<Vec<Vec<Val<'k>>>> {
        let (cx, k, layout) = (self.cx, self.cx.k, self.schedule.scores_tile());
        let tiles: Vec<_> = self
            .schedule
            .scores
            .iter()
            .zip(sources)
            .map(|(it, &operands)| self.tile(it, operands, keys.clone()))
            .collect();
        let sums: Vec<_> = tiles.iter().map(Tile::accumulators).collect();
        for (tile, sums) in tiles.iter().zip(&sums) {
            k.shared_barrier();
            tile.sum(&**sums, k.u32(0), k.dim(&tile.k_tiles()));
        }
        k.shared_barrier();
        (0..).zip(&sums).for_each(|(source, sums)| sums.spill(source * layout.size(), layout));
        k.shared_barrier();
        let vectors = self.schedule.own_keys() / VECTOR_WIDTH;
        let read = |vector: u32| {
            let address = offset(cx, layout, &self.row, &(&self.part * vectors).plus(vector));
            (0..)
                .zip(&tiles)
                .map(|(source, tile)| tile.read(cx.indices.value(&address.plus(source * layout.size()))))
                .collect()
        };
        (0..vectors).map(read).collect()
    }

    /// This invocation's weights, and under a softmax the factor by which earlier ones decay.
    fn weigh(&self, keys: &Index, scores: Vec<Vec<Vec<Val<'k>>>>) -> (Vec<Val<'k>>, Option<Val<'k>>) {
        let sweep = self.weights.sweep;
        let of_vector = |(keys, scores): (Vec<_>, Vec<_>)| self.weights.weigh(&keys, &scores);
        let values: Vec<_> = self.keys(keys).into_iter().zip(scores).flat_map(of_vector).collect();
        if !sweep.is_online() {
            self.total.set(values.iter().fold(self.total.get(), |total, &it| total + it));
            return (values, None);
        }

        let (old, larger) = (self.maximum.get(), |a, b| self.weights.larger(a, b));
        let new = self.across_row(0, values.iter().copied().fold(old, larger), larger);
        let weights: Vec<_> = values.iter().map(|&it| self.weights.exp_below(it, new)).collect();
        let decay = self.weights.exp_below(old, new);
        self.maximum.set(new);
        self.total.set(weights.iter().fold(self.total.get() * decay, |total, &it| total + it));
        (weights.into_iter().map(|it| applied(sweep, it)).collect(), Some(applied(sweep, decay)))
    }
}
