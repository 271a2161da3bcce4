//! Blocked factorizations and solves of stacks of real matrices, in place.
//!
//! Each block of the diagonal takes up to three dispatches: a panel that one workgroup factors, a substitution for the rows
//! beside it, and an update of what is left.

mod blocks;
mod lu;
mod qr;
mod vectors;

pub use lu::emit as lu;
pub use qr::emit as qr;
use vulkhlo_core::ir::{BinaryOp, Op, TriangularSolve, UnaryOp};
use vulkhlo_core::{Dim, Error, Result};

use super::tasks::{Vars, each_workgroup, touching};
use crate::codegen::{Context, Emitter, Stored};
use crate::schedule::MatrixBlocks;
use crate::shader::Val;
use blocks::{Block, Span, Triangle};

/// A tensor as a stack of matrices.
#[derive(Clone)]
struct Stack<'a> {
    stored: &'a Stored,
    count: Dim,
    rows: u32,
    columns: Dim,
}

/// One matrix of a [`Stack`], in a kernel.
#[derive(Clone, Copy)]
struct Matrix<'a, 'k> {
    cx: &'a Context<'k>,
    stored: &'a Stored,
    first: Val<'k>,
    pitch: Val<'k>,
}

fn constant(size: &Dim) -> Result<u32> {
    size.as_constant().map(|size| size as u32).ok_or_else(|| {
        Error::unsupported(format!("the size {size} of a matrix to factor must be a constant"))
            .help("export the program once for each size; the batch may be symbolic")
    })
}

impl<'a> Stack<'a> {
    fn new(stored: &'a Stored) -> Result<Self> {
        let (batch, sizes) = stored.ty.dims.split_at(stored.ty.rank() - 2);
        Ok(Self { stored, count: batch.iter().product(), rows: constant(&sizes[0])?, columns: sizes[1].clone() })
    }

    fn matrix<'b, 'k>(&'b self, cx: &'b Context<'k>, number: Val<'k>) -> Matrix<'b, 'k> {
        let pitch = cx.k.dim(&self.columns);
        Matrix { cx, stored: self.stored, first: number * self.rows * pitch, pitch }
    }

    /// What a dispatch touches of it, given the elements of each matrix.
    fn part(&self, elements: impl Into<Dim>) -> (&'a Stored, Dim) {
        (self.stored, &self.count * elements)
    }
}

impl<'k> Matrix<'_, 'k> {
    fn at(self, [row, column]: [Val<'k>; 2]) -> Val<'k> {
        self.first + row * self.pitch + column
    }

    fn get(self, place: [Val<'k>; 2]) -> Val<'k> {
        self.cx.k.load(self.cx.slot(self.stored), self.at(place))
    }

    fn set(self, place: [Val<'k>; 2], value: Val<'k>) {
        self.cx.k.store(self.cx.slot(self.stored), self.at(place), value);
    }

    /// The element some rows and columns on from a place that is the same in the whole workgroup.
    fn uniform(self, place: [Val<'k>; 2], [down, right]: [u32; 2]) -> Val<'k> {
        let (k, slot) = (self.cx.k, self.cx.slot(self.stored));
        match (self.pitch * down + right).as_u32() {
            Some(distance) if k.loads_lanes() => k.load_uniform(slot, self.at(place), distance as i32),
            _ => k.load(slot, self.at(place) + (self.pitch * down + right)),
        }
    }

    /// For each invocation, the element as many columns on as its number, from `down` rows below such a place.
    /// Past the end of the row it is any value.
    fn lanes(self, [row, column]: [Val<'k>; 2], down: u32) -> Val<'k> {
        let (k, slot, last) = (self.cx.k, self.cx.slot(self.stored), self.pitch - 1);
        match (self.pitch * down).as_u32() {
            Some(distance) if k.loads_lanes() => k.load_lanes(slot, self.at([row, column.min(last)]), distance as i32),
            _ => self.get([row + down, (column + k.local_id()).min(last)]),
        }
    }

    /// For each invocation, the element as many rows below such a place as its number. From `rows` on it is any value.
    fn down(self, [row, column]: [Val<'k>; 2], rows: u32) -> Val<'k> {
        let (k, slot, last) = (self.cx.k, self.cx.slot(self.stored), self.cx.k.u32(rows - 1));
        match self.pitch.as_u32() {
            Some(pitch) if k.loads_lanes() => {
                k.load_strided(slot, self.at([row, column]), pitch as i32, Some(self.at([last, column])))
            }
            _ => self.get([(row + k.local_id()).min(last), column]),
        }
    }

    /// Writes vectors that lie side by side from such a place on, as far as they come before the column `end`.
    fn set_lanes(self, [row, column]: [Val<'k>; 2], vectors: &[Val<'k>], end: Val<'k>) {
        let (k, lanes) = (self.cx.k, self.cx.k.workgroup_size());
        let apart = || {
            for (first, &value) in (0..).step_by(lanes as usize).zip(vectors) {
                let own = column + first + k.local_id();
                k.when(own.lt(end), || self.set([row, own], value));
            }
        };
        let (&[first, second], true) = (vectors, k.loads_lanes() && self.stored.ty.element.bits() == 32) else {
            return apart();
        };
        let at = self.at([row, column]);
        let together = || k.store_lanes(self.cx.slot(self.stored), at / 2, [first, second]);
        k.branch((at % 2).equals(0) & (column + 2 * lanes).le(end), together, apart);
    }

    fn root(self, x: Val<'k>) -> Val<'k> {
        let element = self.stored.ty.element;
        self.cx.apply(&Op::Unary(UnaryOp::Sqrt), &[element], element, &[x])
    }

    /// Copies `width` columns from `start` on, and below it, to the rows of `panel`.
    fn transpose_to(self, panel: Self, start: Val<'k>, width: u32) {
        let k = self.cx.k;
        k.for_range(start + k.local_id(), panel.pitch, k.workgroup_size(), |row| {
            let line: Vec<_> = (0..width).map(|column| self.get([row, start + column])).collect();
            (0..).zip(line).for_each(|(column, value)| panel.set([k.u32(column), row], value));
        });
    }

    /// Undoes [`transpose_to`](Self::transpose_to).
    fn transpose_from(self, panel: Self, start: Val<'k>, width: u32) {
        let k = self.cx.k;
        k.for_range(start, panel.pitch, k.workgroup_size(), |first| {
            let (row, line) =
                (first + k.local_id(), Vec::from_iter((0..width).map(|it| panel.lanes([k.u32(0), first], it))));
            k.when(row.lt(panel.pitch), || {
                (0u32..).zip(line).for_each(|(it, value)| self.set([row, start + it], value))
            });
        });
    }

    fn divide(self, a: Val<'k>, b: Val<'k>) -> Val<'k> {
        let element = self.stored.ty.element;
        self.cx.apply(&Op::Binary(BinaryOp::Divide), &[element; 2], element, &[a, b])
    }
}

/// What `step` makes of some values for each number below `count`, in order. An iteration takes a few numbers, so that
/// their loads are in flight together.
fn fold<'k>(count: Val<'k>, first: &[Val<'k>], step: impl Fn(Val<'k>, Vec<Val<'k>>) -> Vec<Val<'k>>) -> Vec<Val<'k>> {
    const UNROLL: u32 = 4;
    let (k, values, whole) = (count.builder(), Vars::new(first), count / UNROLL * UNROLL);
    k.for_range(0, whole, UNROLL, |done| values.set(&(0..UNROLL).fold(values.get(), |all, it| step(done + it, all))));
    k.for_range(whole, count, 1, |it| values.set(&step(it, values.get())));
    values.get()
}

/// Emits `block` for each block of `count` rows, in order. The last may be narrower.
fn each_block(
    emitter: &mut Emitter,
    count: u32,
    width: u32,
    block: impl Fn(&mut Emitter, &Block) -> Result<()>,
) -> Result<()> {
    let whole = count / width * width;
    if whole > width {
        let body = |emitter: &mut Emitter, start: &Dim| block(emitter, &Block { start: start.clone(), width });
        emitter.repeat(Dim::ZERO, whole.into(), |start| start + width, body)?;
    } else if whole > 0 {
        block(emitter, &Block { start: Dim::ZERO, width })?;
    }
    if whole < count { block(emitter, &Block { start: whole.into(), width: count - whole }) } else { Ok(()) }
}

/// Solves `a x = b`.
pub fn triangular_solve(
    emitter: &mut Emitter,
    options: TriangularSolve,
    [a, b]: [&Stored; 2],
    x: &Stored,
) -> Result<()> {
    emitter.copy(b, x);
    let (a, x) = (Stack::new(a)?, Stack::new(x)?);
    let triangle =
        Triangle { of: &a, is_transposed: false, lower: options.lower, unit_diagonal: options.unit_diagonal };
    let columns = Span::between(0, &x.columns);
    let vector_width = MatrixBlocks::vector_width(&x.columns);
    each_block(emitter, a.rows, vector_width.unwrap_or(MatrixBlocks::of(emitter.target).width), |emitter, block| {
        let mirrored = Block { start: Dim::from(a.rows) - block.end(), width: block.width };
        let (block, rest) = match options.lower {
            true => (block, Span::between(block.end(), a.rows)),
            false => (&mirrored, Span::between(0, &mirrored.start)),
        };
        if vector_width.is_some() {
            return triangle.solve_vectors(emitter, block, &x, &rest);
        }
        triangle.solve(emitter, block, &x, &columns)?;
        triangle.update(emitter, block, &x, [&rest, &columns])
    })
}

/// The upper factor, which is NaN from a pivot that is not positive on. The lower triangle holds any values.
pub fn cholesky(emitter: &mut Emitter, a: &Stored, u: &Stored) -> Result<()> {
    emitter.copy(a, u);
    let u = Stack::new(u)?;
    let triangle = Triangle { of: &u, is_transposed: true, lower: true, unit_diagonal: false };
    each_block(emitter, u.rows, MatrixBlocks::of(emitter.target).width, |emitter, block| {
        let rest = Span::between(block.end(), u.rows);
        touching(emitter, &[u.part(block.width * block.width)], |emitter| cholesky_panel(emitter, &u, block))?;
        triangle.solve(emitter, block, &u, &rest)?;
        triangle.update(emitter, block, &u, [&rest, &rest])
    })
}

/// Factors a block of the diagonal a row at a time, with the invocations along the row.
fn cholesky_panel(emitter: &mut Emitter, u: &Stack, block: &Block) -> Result<()> {
    let lanes = MatrixBlocks::of(emitter.target).panel_workgroup(block.width);
    each_workgroup(emitter, "cholesky panel", std::slice::from_ref(&u.count), lanes, |cx, number| {
        let (k, u, start) = (cx.k, u.matrix(cx, number[0]), cx.k.dim(&block.start));
        let vectors: Vec<_> = (0..block.width).step_by(lanes as usize).map(|first| start + first).collect();
        k.for_range(start, start + block.width, 1, |row| {
            // Each invocation also computes the pivot, which comes first.
            let line = |above| {
                let others = vectors.iter().map(|&first| u.lanes([above, first], 0));
                [u.uniform([above, row], [0, 0])].into_iter().chain(others).collect::<Vec<_>>()
            };
            let rest = fold(row - start, &line(row), |above, rest| {
                let line = line(start + above);
                rest.iter().zip(&line).map(|(&rest, &it)| it.mul_add(-line[0], rest)).collect()
            });
            let root = rest[0].gt(0).select(u.root(rest[0]), f64::NAN);
            k.barrier();
            for (&first, &value) in vectors.iter().zip(&rest[1..]) {
                let column = first + k.local_id();
                let value = column.equals(row).select(root, u.divide(value, root));
                k.when(column.ge(row) & column.lt(start + block.width), || u.set([row, column], value));
            }
            k.barrier();
        });
    })
}
