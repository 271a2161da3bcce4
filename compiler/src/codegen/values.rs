//! Evaluates a node at an index, inside a kernel: views become index arithmetic, and memory is read at the leaves.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::RangeInclusive;

use vulkhlo_core::ir::{Element, Indexing, Op, PadAxis};
use vulkhlo_core::{Dim, Error};

use super::context::Context;
use super::emitter::Stored;
use super::fused::Fused;
use super::index::{Index, Spread};
use super::walk::VECTOR_WIDTH;
use crate::fusion::Pushed;
use crate::graph::{Kind, NodeId, Stride, dilated, other_axes};
use crate::shader::math;
use crate::shader::{Builder, Ty, VECTOR_BYTES, Val};

/// Which invocations' indices are inside the tensor. The others' values are not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Reach {
    Inside,
    /// At least the first invocation's.
    Tail,
    Unknown,
}

/// An element of a tensor.
struct Place {
    axes: Vec<Index>,
    offset: Index,
    reach: Reach,
}

/// The values of a group's nodes within one basic block.
pub struct Values<'a, 'k> {
    cx: &'a Context<'k>,
    fused: &'a Fused<'a>,
    /// The nodes that the kernel has already computed for the current row or element.
    known: &'a [(NodeId, Val<'k>)],
    /// For each row of a prologue, the nodes that it has computed for that row.
    rows: &'a [Vec<(NodeId, Val<'k>)>],
    computed: RefCell<HashMap<(NodeId, Index, Reach), Val<'k>>>,
    /// The lengths of the vectors that are loaded.
    widths: RangeInclusive<u32>,
    /// How many loads differed by invocation in no regular way.
    pub gathers: Cell<usize>,
}

impl<'a, 'k> Values<'a, 'k> {
    pub fn new(cx: &'a Context<'k>, fused: &'a Fused<'a>, known: &'a [(NodeId, Val<'k>)]) -> Self {
        Self {
            cx,
            fused,
            known,
            rows: &[],
            computed: RefCell::default(),
            widths: VECTOR_WIDTH..=VECTOR_WIDTH,
            gathers: Cell::new(0),
        }
    }

    /// Says that this many neighbours will be asked for, so that as many as are aligned should be loaded at once.
    pub fn in_vectors_of(self, width: u32) -> Self {
        if width > 1 { Self { widths: 2..=width, ..self } } else { self }
    }

    /// Adds what a prologue has computed for each of its rows.
    pub fn after_prologue(self, rows: &'a [Vec<(NodeId, Val<'k>)>]) -> Self {
        Self { rows, ..self }
    }

    /// The element at a row-major offset.
    pub fn at_offset(&self, node: NodeId, offset: &Index, reach: Reach) -> Val<'k> {
        let axes = self.cx.indices.unflatten(offset, self.fused.graph[node].dims());
        self.get(node, &Place { axes, offset: offset.clone(), reach })
    }

    pub fn at(&self, node: NodeId, axes: Vec<Index>, reach: Reach) -> Val<'k> {
        let offset = self.cx.indices.flatten(&axes, self.fused.graph[node].dims());
        self.get(node, &Place { axes, offset, reach })
    }

    pub fn scalar(&self, node: NodeId) -> Val<'k> {
        self.at_offset(node, &Index::default(), Reach::Inside)
    }

    fn get(&self, id: NodeId, place: &Place) -> Val<'k> {
        let node = &self.fused.graph[id];
        if let Some((_, value)) = self.known.iter().find(|(known, _)| *known == id) {
            return *value;
        } else if node.ty.count() == 0 {
            return self.cx.k.zero(Ty::of(node.ty.element));
        } else if node.is_single() && (place.reach != Reach::Inside || place.offset != Index::default()) {
            return self.scalar(id);
        }
        let key = (id, place.offset.clone(), place.reach);
        if let Some(value) = self.computed.borrow().get(&key) {
            return *value;
        }
        let value = match self.fused.source(id) {
            Some(stored) => self.load(stored, &place.offset, place.reach),
            None => self.of_prologue(id, &place.offset).unwrap_or_else(|| self.compute(id, place)),
        };
        self.computed.borrow_mut().insert(key, value);
        value
    }

    fn of_prologue(&self, id: NodeId, row: &Index) -> Option<Val<'k>> {
        let position = self.rows.first()?.iter().position(|(node, _)| *node == id)?;
        let (row, values) = (self.cx.indices.value(row), (0u32..).zip(self.rows.iter().map(|it| it[position].1)));
        Some(values.fold(self.rows[0][position].1, |value, (number, own)| row.equals(number).select(own, value)))
    }

    fn compute(&self, id: NodeId, place: &Place) -> Val<'k> {
        let (cx, graph) = (self.cx, self.fused.graph);
        let (node, operands) = (&graph[id], &graph[id].operands[..]);
        let element = node.ty.element;
        match &node.kind {
            Kind::Constant(value) => match self.pushed(id, 0) {
                Some((word, _)) if element.bits() == 64 => word.cast(Ty::of(element)),
                Some((word, _)) => word.bitcast(Ty::of(element)),
                None => math::constant(cx.k, element, value.data()),
            },
            Kind::Size(size) => cx.size(size, element),
            Kind::Iota { axis } => {
                let position = cx.indices.within(&place.axes[*axis], &node.dims()[*axis]);
                math::convert(if position.ty() == Ty::U64 { Element::U64 } else { Element::U32 }, element, position)
            }
            Kind::Elementwise(op) => self.elementwise(op, operands, element, place),
            Kind::Reshape => self.at_offset(operands[0], &place.offset, place.reach),
            Kind::Strided(strides) => {
                let along = |(axis, stride): (usize, &Stride)| {
                    let steps = stride.steps.iter().map(|(axis, step)| &place.axes[*axis] * step);
                    let offset = self.pushed(id, axis).map_or_else(
                        || Index::from(&stride.offset),
                        |(word, it)| &cx.indices.uniform(word, Dim::from(it.greatest) + 1) * &Dim::from(it.unit),
                    );
                    steps.fold(offset, |sum, step| sum + &step)
                };
                self.at(operands[0], strides.iter().enumerate().map(along).collect(), place.reach)
            }
            Kind::Pad(axes) => self.pad(operands[0], operands[1], axes, place),
            Kind::Concatenate { axis } => {
                self.concatenate(operands, *axis, place).unwrap_or(cx.k.zero(Ty::of(element)))
            }
            Kind::DynamicSlice => {
                let starts = self.starts(&operands[1..], graph[operands[0]].dims(), node.dims());
                self.at(
                    operands[0],
                    starts.into_iter().zip(&place.axes).map(|(start, it)| start + it).collect(),
                    place.reach,
                )
            }
            Kind::Gather { indexing, slice_sizes } => {
                self.gather(operands[0], operands[1], indexing, slice_sizes, place)
            }
            _ => cx.fail(Error::internal(format!("{} is read before it is computed", node.origin.name)), element),
        }
    }

    /// The push constant that stands for a scalar, or for a view's offset along an axis.
    fn pushed(&self, node: NodeId, axis: usize) -> Option<(Val<'k>, &Pushed)> {
        let pushed = self.fused.group.pushed.iter().find(|it| (it.node, it.axis) == (node, axis))?;
        Some((self.cx.k.push(&pushed.word.into()), pushed))
    }

    fn elementwise(&self, op: &Op, operands: &[NodeId], element: Element, place: &Place) -> Val<'k> {
        let values: Vec<_> = operands.iter().map(|&operand| self.get(operand, place)).collect();
        let elements: Vec<_> = operands.iter().map(|&operand| self.fused.graph[operand].ty.element).collect();
        self.cx.apply(op, &elements, element, &values)
    }

    pub fn load(&self, stored: &Stored, offset: &Index, reach: Reach) -> Val<'k> {
        let (k, indices, slot) = (self.cx.k, &self.cx.indices, self.cx.slot(stored));
        let last = || indices.size(&stored.last(), indices.ty(&stored.ty.count()));
        let spread = indices.spread(offset);
        if let (Spread::Scattered, Reach::Inside, true) = (&spread, reach, k.loads_lanes())
            && let Some((first, added)) = indices.by_invocation(offset)
        {
            let (base, displacement) = first.displacement();
            let offsets: Vec<_> = added.iter().map(|it| it + displacement).collect();
            return k.load_pattern(slot, indices.value(&base), &offsets, starts_a_word(stored, &base));
        }
        self.gathers.set(self.gathers.get() + usize::from(matches!(spread, Spread::Strided(..) | Spread::Scattered)));
        let by_address = k.loads_lanes();
        match (spread, reach) {
            (Spread::Uniform(offset), Reach::Unknown) if by_address => {
                k.load_uniform(slot, indices.value(&offset).min(last()), 0)
            }
            (Spread::Uniform(offset), _) if by_address => {
                let (base, displacement) = offset.displacement();
                k.load_uniform(slot, indices.value(&base), displacement)
            }
            (Spread::Consecutive(first), Reach::Unknown) if by_address => {
                // A vector with any lane inside starts within these bounds, so it is left where it is.
                let first = indices.value(&first).bitcast(Ty::I32).max(k.i32(1 - k.workgroup_size() as i32));
                k.load_lanes(slot, first.min(last().bitcast(Ty::I32)).bitcast(Ty::U32), 0)
            }
            (Spread::Consecutive(first), _) if by_address => {
                let (base, displacement) = first.displacement();
                let load = if starts_a_word(stored, &base) {
                    Builder::load_aligned_lanes
                } else {
                    Builder::load_unaligned_lanes
                };
                load(k, slot, indices.value(&base), displacement)
            }
            (Spread::Strided(first, stride), _) if by_address => {
                k.load_strided(slot, indices.value(&first), stride, (reach != Reach::Inside).then(last))
            }
            (Spread::Scattered, _) if by_address => {
                k.load_scattered(slot, indices.value(&indices.expand(offset)), last())
            }
            (Spread::Uniform(offset), Reach::Tail) => self.load_each(stored, &offset, None),
            _ => self.load_each(stored, &indices.expand(offset), (reach != Reach::Inside).then(last)),
        }
    }

    /// A load at each invocation's own offset, or at `last` if that is less. Loads of aligned neighbours become one.
    fn load_each(&self, stored: &Stored, offset: &Index, last: Option<Val<'k>>) -> Val<'k> {
        let (k, slot) = (self.cx.k, self.cx.slot(stored));
        let clamped = |offset: &Index, width: u32| {
            let offset = self.cx.indices.within(offset, &stored.ty.count());
            last.map_or(offset, |last| offset.min(last / width))
        };
        // Buffers are padded to 16 bytes, so a longer vector could end outside.
        let is_safe = |width: &u32| last.is_none() || width * stored.ty.element.bytes() as u32 <= VECTOR_BYTES;
        let widths = [16, 8, 4, 2].into_iter().filter(|width| self.widths.contains(width) && !k.loads_lanes());
        match widths.filter(is_safe).find_map(|width| Some((width, offset.vector_of(width)?))) {
            Some((width, (number, within))) => k.load_vector(slot, clamped(&number, width), width as usize)[within],
            None => k.load(slot, clamped(offset, 1)),
        }
    }

    fn pad(&self, operand: NodeId, value: NodeId, padding: &[PadAxis], place: &Place) -> Val<'k> {
        let (k, indices) = (self.cx.k, &self.cx.indices);
        let (mut inside, mut axes) = (k.bool(true), Vec::new());
        for ((pad, size), index) in padding.iter().zip(self.fused.graph[operand].dims()).zip(&place.axes) {
            let shifted = index.plus(-&pad.low);
            let length = dilated(size, &pad.interior);
            let starts_inside = pad.low.at_most(0) || shifted.least().is_some_and(|least| Dim::ZERO.at_most(least));
            if !starts_inside || !(pad.high.at_most(0) || indices.is_below(&shifted, &length)) {
                inside = inside & indices.below(&shifted, &length);
            }
            let (quotient, remainder) = indices.divide(&shifted, &(&pad.interior + 1));
            inside = inside & indices.within(&remainder, &(&pad.interior + 1)).equals(0);
            axes.push(quotient);
        }
        match inside.as_u32() {
            Some(0) => self.scalar(value),
            Some(_) => self.at(operand, axes, place.reach),
            None => inside.select(self.at(operand, axes, Reach::Unknown), self.scalar(value)),
        }
    }

    fn concatenate(&self, operands: &[NodeId], axis: usize, place: &Place) -> Option<Val<'k>> {
        let (indices, index) = (&self.cx.indices, &place.axes[axis]);
        let (mut pieces, mut start) = (Vec::new(), Dim::ZERO);
        for &operand in operands {
            let end = &start + &self.fused.graph[operand].dims()[axis];
            let is_missed = indices.is_below(index, &start) || index.least().is_some_and(|least| end.at_most(least));
            if !is_missed && start != end {
                pieces.push((operand, start));
            }
            start = end;
        }
        let reach = if pieces.len() == 1 { place.reach } else { Reach::Unknown };
        pieces.into_iter().fold(None, |earlier, (operand, start)| {
            let mut axes = place.axes.clone();
            axes[axis] = index.plus(-&start);
            let value = self.at(operand, axes, reach);
            Some(earlier.map_or(value, |earlier| indices.below(index, &start).select(earlier, value)))
        })
    }

    /// Where a slice of `sizes` starts: at the scalars, moved so that it fits.
    pub fn starts(&self, starts: &[NodeId], dims: &[Dim], sizes: &[Dim]) -> Vec<Index> {
        let start =
            |((&start, dim), size): ((&NodeId, &Dim), &Dim)| self.clamped(|| self.scalar(start), dim - size, true);
        starts.iter().zip(dims).zip(sizes).map(start).collect()
    }

    /// An integer of any type, clamped to `0..=last`.
    fn clamped(&self, start: impl FnOnce() -> Val<'k>, last: Dim, is_uniform: bool) -> Index {
        if last == 0 {
            return Index::default();
        }
        let (indices, start) = (&self.cx.indices, start());
        let (start, ty) = (start.max(self.cx.k.zero(start.ty())), indices.ty(&last));
        let start = if ty == Ty::U64 { start.cast(ty) } else { start };
        indices.opaque(start.min(indices.size(&last, ty).cast(start.ty())).cast(ty), last + 1, is_uniform)
    }

    fn gather(&self, operand: NodeId, starts: NodeId, indexing: &Indexing, sizes: &[Dim], place: &Place) -> Val<'k> {
        let (dims, rank) = (self.fused.graph[operand].dims(), self.fused.graph[starts].ty.rank());
        let mut batch: Vec<_> =
            other_axes(place.axes.len(), &[&indexing.window_axes]).iter().map(|&it| place.axes[it].clone()).collect();
        let is_uniform = batch.iter().all(|index| self.cx.indices.is_uniform(index));
        let has_vectors = indexing.index_vector_axis < rank;
        if has_vectors {
            batch.insert(indexing.index_vector_axis, Index::default());
        }

        let mut axes = vec![Index::default(); dims.len()];
        let windowed = other_axes(dims.len(), &[&indexing.collapsed_axes, &indexing.operand_batching_axes]);
        for (axis, &from) in windowed.into_iter().zip(&indexing.window_axes) {
            axes[axis] = place.axes[from].clone();
        }
        for (&axis, &from) in indexing.operand_batching_axes.iter().zip(&indexing.indices_batching_axes) {
            axes[axis] = batch[from].clone();
        }
        for (component, &axis) in indexing.index_map.iter().enumerate() {
            if has_vectors {
                batch[indexing.index_vector_axis] = component.into();
            }
            let size = if indexing.collapsed_axes.contains(&axis) { &Dim::ONE } else { &sizes[axis] };
            let start = || self.at(starts, batch.clone(), place.reach);
            axes[axis] = self.clamped(start, (&dims[axis] - size).maximum(0), is_uniform) + &axes[axis];
        }
        self.at(operand, axes, place.reach)
    }
}

fn starts_a_word(stored: &Stored, offset: &Index) -> bool {
    offset.vector_of((4 / stored.ty.element.bytes() as u32).max(1)).is_some_and(|(_, within)| within == 0)
}
