//! Kernels that reduce rows, in one pass or several, and compute whatever else belongs to those rows.
//!
//! The invocations lie either along a row, and are combined at its end, or across rows, one row each: whichever reads
//! memory in order. Values of single elements are computed again in each pass, which is cheaper than keeping them.

use vulkhlo_core::Result;
use vulkhlo_core::ir::Op;

use crate::codegen::{Context, Cursor, Emitter, Fused, Grid, VECTOR_WIDTH, Values, Walk, workgroup};
use crate::fusion::Group;
use crate::graph::{Kind, NodeId, Reducer, identity};
use crate::schedule::{Defaults, Reduce};
use crate::shader::math;
use crate::shader::{Val, Var, scaled_dot};

/// A row, or one for each invocation, and what is known of it so far.
struct Row<'k> {
    cursor: Cursor<'k>,
    known: Vec<(NodeId, Val<'k>)>,
}

struct Rows<'a, 'k> {
    cx: &'a Context<'k>,
    fused: &'a Fused<'a>,
    columns: &'a Walk,
}

pub fn emit(emitter: &mut Emitter, fused: &Fused, Reduce { rows: across, columns }: &Reduce) -> Result<()> {
    let elements = &across.extent * &columns.extent;
    let flops = &elements * fused.group.element_cost(fused.graph);
    let (groups, workgroup_size) = (across.steps(), across.width.max(columns.width));
    let starts = &groups * (Defaults::of(emitter.target).start_cost * workgroup_size as usize);
    let effort = Some(&flops + elements * 2 + starts);
    let grid = Grid { label: "reduce", groups, workgroup_size, flops, effort };
    emitter.dispatch(grid, |cx| {
        let [step] = cx.place([&across.steps()]);
        let mut rows: Vec<_> =
            across.step(cx, &step).into_iter().map(|cursor| Row { cursor, known: Vec::new() }).collect();
        let kernel = Rows { cx, fused, columns };
        kernel.passes(&mut rows);
        kernel.write(&rows);
    })
}

/// Runs a group's prologue in this workgroup, and gives every invocation what is computed once for each of its rows.
pub fn prologue<'k>(cx: &Context<'k>, fused: &Fused) -> Vec<Vec<(NodeId, Val<'k>)>> {
    let Some(group @ Group { rows: Some((count, length)), .. }) = fused.group.prologue.as_deref() else {
        return Vec::new();
    };
    let fused = &Fused { group, inputs: fused.inputs.clone(), outputs: Vec::new(), ..*fused };
    let vector = [VECTOR_WIDTH, 2].into_iter().find(|&width| length.exact_div(&width.into()).is_some());
    let columns = &Walk::new(length, cx.k.workgroup_size(), 2 * VECTOR_WIDTH, vector.unwrap_or(1));
    let row = |number: i64| Row { cursor: Cursor::inside(cx, number.into()), known: Vec::new() };
    let mut rows: Vec<_> = (0..count.as_constant().unwrap_or(0)).map(row).collect();
    Rows { cx, fused, columns }.passes(&mut rows);
    rows.into_iter().map(|row| row.known).collect()
}

impl<'k> Rows<'_, 'k> {
    fn passes(&self, rows: &mut [Row<'k>]) {
        let passes = self.fused.group.members.iter().map(|member| member.passes).max().unwrap_or(0);
        (1..=passes).for_each(|pass| self.pass(pass, rows));
    }

    fn is_along(&self) -> bool {
        self.columns.width > 1
    }

    /// An element of a row.
    fn element(&self, row: &Row<'k>, column: &Cursor<'k>) -> Cursor<'k> {
        let index = &row.cursor.index * &self.columns.extent + &column.index;
        Cursor { index, valid: row.cursor.valid & column.valid, reach: row.cursor.reach.max(column.reach) }
    }

    /// Runs the reductions of one pass together, then computes what depends on them once a row.
    fn pass(&self, pass: usize, rows: &mut [Row<'k>]) {
        let (cx, graph) = (self.cx, self.fused.graph);
        let members = self.fused.group.members.iter().filter(|member| member.per_row && member.passes == pass);
        let (mut reductions, mut derived) = (Vec::new(), Vec::new());
        for node in members.map(|member| member.root.node) {
            match graph[node].kind {
                Kind::Reduce(reducer) => reductions.push(Reduction { rows: self, node, reducer }),
                _ => derived.push(node),
            }
        }
        // Along a row, the vectors of a step go to several sums, so that they do not wait for each other.
        let partials = if self.is_along() { self.columns.unroll.min(4) as usize } else { 1 };
        let start = |reduction: &Reduction<'_, '_, 'k>| {
            let first = reduction.first();
            let vars = |_| first.iter().map(|&value| cx.k.var(value)).collect::<Vec<_>>();
            (0..rows.len() * partials).map(vars).collect::<Vec<_>>()
        };
        let sums: Vec<Vec<Vec<Var<'k>>>> = reductions.iter().map(start).collect();

        self.columns.each(cx, |columns| {
            let mut next: Vec<Vec<_>> = sums.iter().map(|sums| sums.iter().map(|vars| read(vars)).collect()).collect();
            // For each reduction and row, the factors of a GEMV's terms that are yet to be added.
            let mut factors = vec![vec![Vec::new(); rows.len()]; reductions.len()];
            for (column_number, column) in columns.iter().enumerate() {
                for (row_number, row) in rows.iter().enumerate() {
                    let (values, at) = (
                        Values::new(cx, self.fused, &row.known).in_vectors_of(self.columns.vector),
                        self.element(row, column),
                    );
                    for ((reduction, next), factors) in reductions.iter().zip(&mut next).zip(&mut factors) {
                        let terms: Vec<_> =
                            reduction.inputs().iter().map(|&it| values.at_offset(it, &at.index, at.reach)).collect();
                        let sums = &mut next[row_number * partials + column_number % partials];
                        match reduction.decoded_factors(terms[0]).filter(|_| column.valid.as_u32() == Some(1)) {
                            Some(pair) => factors[row_number].push(pair),
                            None => reduction.add(sums, &terms, column.valid),
                        }
                    }
                }
            }
            for (next, factors) in next.iter_mut().zip(factors) {
                for (sums, pairs) in next.chunks_mut(partials).zip(factors) {
                    let (inputs, weights): (Vec<_>, Vec<_>) = pairs.into_iter().map(<(_, _)>::from).unzip();
                    sums[0][0] = scaled_dot(&inputs, &weights, sums[0][0]);
                }
            }
            sums.iter()
                .flatten()
                .flatten()
                .zip(next.into_iter().flatten().flatten())
                .for_each(|(var, sum)| var.set(sum));
        });

        for (row_number, row) in rows.iter_mut().enumerate() {
            for (reduction, sums) in reductions.iter().zip(&sums) {
                let totals = reduction.total(&sums[row_number * partials..][..partials]);
                row.known.extend(graph.values(reduction.node).into_iter().zip(totals));
            }
            for &node in &derived {
                let value =
                    Values::new(cx, self.fused, &row.known).at_offset(node, &row.cursor.index, row.cursor.reach);
                row.known.push((node, value));
            }
        }
    }

    fn write(&self, rows: &[Row<'k>]) {
        let (cx, fused) = (self.cx, self.fused);
        if !fused.outputs(false).is_empty() {
            self.columns.each(cx, |columns| {
                let elements =
                    rows.iter().flat_map(|row| columns.iter().map(|it| (self.element(row, it), &row.known[..])));
                let (places, known): (Vec<_>, Vec<_>) = elements.unzip();
                fused.write(cx, false, &places, &known);
            });
        }
        let is_writer = if self.is_along() { cx.k.local_id().equals(0) } else { cx.k.bool(true) };
        let (places, known): (Vec<_>, Vec<_>) =
            rows.iter().map(|row| (row.cursor.clone().only(is_writer), &row.known[..])).unzip();
        fused.write(cx, true, &places, &known);
    }
}

struct Reduction<'r, 'a, 'k> {
    rows: &'r Rows<'a, 'k>,
    node: NodeId,
    reducer: Reducer,
}

impl<'k> Reduction<'_, '_, 'k> {
    fn inputs(&self) -> &[NodeId] {
        let operands = &self.rows.fused.graph[self.node].operands;
        &operands[..operands.len() / 2]
    }

    /// If it is a GEMV with decoded weights: the input and the weight that a term is the product of.
    fn decoded_factors(&self, term: Val<'k>) -> Option<[Val<'k>; 2]> {
        let matrix = self.rows.fused.graph[self.node].decoded_factor?;
        term.factors().map(|factors| [factors[1 - matrix], factors[matrix]])
    }

    fn inits(&self) -> Vec<Val<'k>> {
        let values = Values::new(self.rows.cx, self.rows.fused, &[]);
        self.rows.fused.graph[self.node].operands[self.inputs().len()..]
            .iter()
            .map(|&init| values.scalar(init))
            .collect()
    }

    /// The identity, where many sums are joined later and the initial value must count only once.
    fn identity(&self) -> Option<Val<'k>> {
        let Reducer::Monoid(op) = self.reducer else { return None };
        let (cx, element) = (self.rows.cx, self.rows.fused.graph[self.node].ty.element);
        let value = identity(op, element).map(|value| math::constant(cx.k, element, value.data()));
        self.rows.is_along().then(|| value.unwrap_or_else(|error| cx.fail(error, element)))
    }

    fn first(&self) -> Vec<Val<'k>> {
        self.identity().map_or_else(|| self.inits(), |identity| vec![identity])
    }

    fn combine(&self, a: &[Val<'k>], b: &[Val<'k>]) -> Vec<Val<'k>> {
        let (cx, element) = (self.rows.cx, self.rows.fused.graph[self.node].ty.element);
        match self.reducer {
            Reducer::Monoid(op) => vec![cx.apply(&Op::Binary(op), &[element; 2], element, &[a[0], b[0]])],
            Reducer::Custom(reducer) => cx.call(reducer, &[a, b].concat()),
            Reducer::Masked(reducer) => {
                let mask = a.len() - 1;
                let sums = cx.call(reducer, &[&a[..mask], &b[..mask]].concat());
                sums.into_iter().zip(a).map(|(new, &old)| b[mask].select(new, old)).chain([a[mask]]).collect()
            }
        }
    }

    fn add(&self, sums: &mut [Val<'k>], terms: &[Val<'k>], valid: Val<'k>) {
        for (new, sum) in self.combine(sums, terms).into_iter().zip(sums) {
            *sum = valid.select(new, *sum);
        }
    }

    fn total(&self, partials: &[Vec<Var<'k>>]) -> Vec<Val<'k>> {
        let own = partials[1..].iter().fold(read(&partials[0]), |sum, partial| self.combine(&sum, &read(partial)));
        if !self.rows.is_along() {
            return own;
        }
        let monoid = if let Reducer::Monoid(op) = self.reducer { Some(op) } else { None };
        let total = workgroup::reduce(self.rows.cx.k, own, monoid, &|a, b| self.combine(a, b));
        if self.identity().is_some() { self.combine(&self.inits(), &total) } else { total }
    }
}

fn read<'k>(vars: &[Var<'k>]) -> Vec<Val<'k>> {
    vars.iter().map(|var| var.get()).collect()
}
