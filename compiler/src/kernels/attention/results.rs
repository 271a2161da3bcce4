//! Where a sweep's sums go: to the epilogue, or, if the keys are split among workgroups, to a kernel that joins them.

use vulkhlo_core::ir::{BinaryOp, Element, Op, TensorType, UnaryOp};
use vulkhlo_core::{Dim, Result};

use super::applied;
use crate::codegen::{Context, Cursor, Emitter, Fused, Index, Stored, Values, for_each, store};
use crate::graph::attention::{Attention, Tail};
use crate::graph::select;
use crate::kernels::{map, tile};
use crate::schedule::{self, Map};
use crate::shader::Val;

/// What one split adds to an element of the joining kernel, in instructions.
const SPLIT_COST: usize = 32;

pub struct Results<'a> {
    fused: &'a Fused<'a>,
    sweep: &'a Attention,
    pub columns: Dim,
    split: Option<Split<'a>>,
}

/// The results of each split of the keys, before they are divided by the total.
struct Split<'a> {
    /// `[split, batch, row, column]`.
    sums: Stored,
    /// `[split, batch, row, 2]`: the maximum and the total.
    statistics: Stored,
    join: &'a Map,
}

fn apply<'k>(cx: &Context<'k>, op: Op, operands: &[Val<'k>]) -> Val<'k> {
    cx.apply(&op, &[Element::F32; 2][..operands.len()], Element::F32, operands)
}

impl<'a> Results<'a> {
    pub fn new(
        emitter: &mut Emitter,
        fused: &'a Fused<'a>,
        sweep: &'a Attention,
        schedule: &'a schedule::Attention,
    ) -> Self {
        let columns: Dim = select(fused.graph[fused.group.first()].dims(), &sweep.axes[2]).iter().product();
        let [batch, rows, _] = sweep.extents();
        let split = schedule.split.as_ref().map(|(splits, join)| {
            let mut scratch =
                |columns: &Dim| emitter.scratch(&TensorType::new(Element::F32, [splits, &batch, &rows, columns]));
            Split { sums: scratch(&columns), statistics: scratch(&2.into()), join }
        });
        Self { fused, sweep, columns, split }
    }

    /// The first tensor that the sweep's sums are stored in.
    pub fn target(&self) -> Option<&Stored> {
        self.split.as_ref().map(|split| &split.sums).or(self.fused.outputs.first().map(|(_, stored)| stored))
    }

    fn has_keys<'k>(&self, cx: &Context<'k>) -> Val<'k> {
        cx.k.dim(&self.sweep.extents()[2]).differs(0)
    }

    /// A total is at least 1, or else 0 or NaN in a row with no finite maximum, which has NaN for weights.
    fn reciprocal<'k>(&self, cx: &Context<'k>, total: Val<'k>) -> Val<'k> {
        let has_weights = if self.sweep.drops_nan() { total.gt(0.0) } else { self.has_keys(cx) };
        has_weights.select(apply(cx, Op::Binary(BinaryOp::Divide), &[cx.k.f32(1.0), total]), 0.0)
    }

    /// What a row's sums are multiplied by before they are [stored](Self::store).
    pub fn normalizer<'k>(&self, cx: &Context<'k>, total: Val<'k>) -> Val<'k> {
        if self.split.is_some() { cx.k.f32(1.0) } else { self.reciprocal(cx, total) }
    }

    fn epilogue<'k>(&self, cx: &Context<'k>, places: &[[&Cursor<'k>; 2]], batch: &Index, sums: &[Val<'k>]) {
        let (node, axes) = (self.fused.group.first(), self.sweep.axes.each_ref().map(Vec::as_slice));
        let places: Vec<_> =
            places.iter().map(|&at| tile::place(cx, self.fused.graph[node].dims(), axes, batch, at)).collect();
        let known: Vec<_> = sums.iter().map(|&sum| (node, sum)).collect();
        self.fused.write(cx, false, &places, &known.chunks(1).collect::<Vec<_>>());
    }

    fn store_split<'k>(
        cx: &Context<'k>,
        target: &Stored,
        [split, batch]: [&Index; 2],
        row: &Cursor<'k>,
        columns: &[Cursor<'k>],
        values: &[Val<'k>],
    ) {
        let place = |column: &Cursor<'k>| {
            let axes = [split, batch, &row.index, &column.index].map(Index::clone);
            column.at(cx.indices.flatten(&axes, &target.ty.dims)).only(row.valid)
        };
        store(cx, target, &columns.iter().map(place).collect::<Vec<_>>(), values);
    }

    /// Takes the sums of one row at some columns.
    pub fn store<'k>(
        &self,
        cx: &Context<'k>,
        split: &Index,
        batch: &Index,
        row: &Cursor<'k>,
        columns: &[Cursor<'k>],
        sums: &[Val<'k>],
    ) {
        match &self.split {
            Some(own) => Self::store_split(cx, &own.sums, [split, batch], row, columns, sums),
            None => self.epilogue(cx, &columns.iter().map(|column| [row, column]).collect::<Vec<_>>(), batch, sums),
        }
    }

    /// Keeps a row's maximum and total, if its keys are split.
    pub fn store_statistics<'k>(
        &self,
        cx: &Context<'k>,
        split: &Index,
        batch: &Index,
        row: &Cursor<'k>,
        values: [Val<'k>; 2],
    ) {
        let columns = [0, 1].map(|column| Cursor::inside(cx, column.into()));
        self.split
            .iter()
            .for_each(|own| Self::store_split(cx, &own.statistics, [split, batch], row, &columns, &values));
    }

    /// Takes the result of a row in a sweep without values.
    pub fn store_row<'k>(&self, cx: &Context<'k>, batch: &Index, row: &Cursor<'k>, maximum: Val<'k>, total: Val<'k>) {
        let is_undefined = maximum.equals(f32::NEG_INFINITY) & self.has_keys(cx);
        let sums = if self.sweep.tail == Tail::Sum {
            vec![total]
        } else {
            vec![maximum, is_undefined.select(cx.k.f32(f32::NAN), total)]
        };
        let columns: Vec<_> = (0..sums.len()).map(|column| Cursor::inside(cx, column.into())).collect();
        self.store(cx, &Index::default(), batch, row, &columns, &sums);
    }

    /// Brings the splits of each row to one maximum, and adds them.
    pub fn combine_splits(&self, emitter: &mut Emitter) -> Result<()> {
        let Some(Split { sums, statistics, join }) = &self.split else { return Ok(()) };
        let (splits, dims) = (&sums.ty.dims[0], &sums.ty.dims[1..]);
        let cost = self.fused.group.cost() + SPLIT_COST * crate::guess::typical(splits) as usize;
        emitter.schedule = join.to_string();
        map::walk(emitter, "split-key sum", join, cost, |cx, places| {
            for at in places {
                let (k, [batch, row, column]) = (cx.k, cx.unflatten(&at.index, [&dims[0], &dims[1], &dims[2]]));
                let load = |stored: &Stored, split: &Index, column: &Index| {
                    let offset = cx.indices.flatten(&[split, &batch, &row, column].map(Index::clone), &stored.ty.dims);
                    Values::new(cx, self.fused, &[]).load(stored, &offset, at.reach)
                };
                let (maximum, total, sum) = (k.var(k.f32(f32::MIN)), k.var(k.f32(0.0)), k.var(k.f32(0.0)));
                for_each(cx, splits, |split| {
                    let own = load(statistics, &split, &0.into());
                    maximum.set(own.gt(maximum.get()).select(own, maximum.get()));
                });
                for_each(cx, splits, |split| {
                    let weight =
                        apply(cx, Op::Unary(UnaryOp::Exp), &[load(statistics, &split, &0.into()) - maximum.get()]);
                    total.set(weight.mul_add(load(statistics, &split, &1.into()), total.get()));
                    sum.set(applied(self.sweep, weight).mul_add(load(sums, &split, &column), sum.get()));
                });
                self.epilogue(
                    cx,
                    &[[&at.at(row.clone()), &at.at(column.clone())]],
                    &batch,
                    &[sum.get() * self.reciprocal(cx, total.get())],
                );
            }
        })
    }
}
