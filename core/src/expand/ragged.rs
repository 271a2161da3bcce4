//! A ragged dot in ordinary ops: a [grouped matmul](super::grouped) where rows take the matrix of their group, and else
//! a dot of operands that are masked for each group.

use super::{call_formula, grouped};
use crate::interpreter::{other_axes, pick};
use crate::ir::{BinaryOp, Builder, Computation, Dim, Dot, Element, InstrId, Op, ensure};
use crate::rewrite::Val;
use crate::{Error, Result};

/// A dot in which one axis of the left operand is cut into groups, whose sizes are data.
pub(crate) struct RaggedDot {
    pub dot: Dot,
    pub lhs_ragged: Vec<usize>,
    pub rhs_group: Vec<usize>,
}

impl RaggedDot {
    /// `operands` are the two factors and the groups' sizes.
    pub fn build(
        self,
        builder: &mut Builder,
        operands: &[InstrId],
        computations: &mut Vec<Computation>,
    ) -> Result<InstrId> {
        call_formula(builder, computations, "ragged_dot", operands, |operands| match (operands, &self.lhs_ragged[..]) {
            (&[lhs, rhs, sizes], &[ragged]) => self.formula(lhs, rhs, sizes, ragged),
            _ => Err(Error::invalid("a ragged dot takes two factors, the groups' sizes, and one ragged dimension")),
        })
    }

    fn formula<'g>(&self, lhs: Val<'g>, rhs: Val<'g>, sizes: Val<'g>, ragged: usize) -> Result<Val<'g>> {
        let Dot { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting, element } = &self.dot;
        let is_within = |x: Val, lists: [&[usize]; 3]| lists.concat().iter().all(|&axis| axis < x.rank());
        let fits = is_within(lhs, [lhs_batch, lhs_contracting, &[ragged]])
            && is_within(rhs, [rhs_batch, rhs_contracting, &self.rhs_group])
            && lhs_contracting.len() == rhs_contracting.len();
        ensure!(fits, "the dimensions of a ragged dot do not fit {} and {}", lhs.ty(), rhs.ty());
        ensure!(sizes.element().is_integer() && sizes.rank() > 0, "the groups' sizes cannot be {}", sizes.ty());
        let free = other_axes(lhs.rank(), &[&lhs_batch[..], lhs_contracting].concat());
        let groups = usize::from(free.contains(&ragged));
        ensure!(self.rhs_group.len() == groups, "the right factor must have {groups} group dimensions");

        if let ([], [summed], [other], [group], 1) =
            (&lhs_batch[..], &lhs_contracting[..], &rhs_contracting[..], &self.rhs_group[..], sizes.rank())
            && free == [ragged]
            && let [column] = other_axes(rhs.rank(), &[*group, *other])[..]
            && rhs.rank() == 3
            && rhs.dim(*group) == sizes.dim(0)
            && !lhs.is_empty()
            && !rhs.is_empty()
        {
            let (rows, matrices) = (lhs.transpose(&[ragged, *summed]), rhs.transpose(&[*group, *other, column]));
            return Ok(grouped::matmul(rows, matrices, sizes, *element));
        }

        // The groups get a first axis of their own.
        let shifted =
            |first: &[usize], axes: &[usize]| first.iter().copied().chain(axes.iter().map(|a| a + 1)).collect();
        let (dot, operands) = if let Some(place) = free.iter().position(|&axis| axis == ragged) {
            let dot = Dot {
                lhs_batch: shifted(&[], lhs_batch),
                lhs_contracting: shifted(&[0], lhs_contracting),
                rhs_contracting: [&self.rhs_group[..], rhs_contracting].concat(),
                ..self.dot.clone()
            };
            (dot, [by_group(lhs, ragged, sizes, &[lhs_batch, &free[..place]].concat())?, rhs])
        } else if let Some(place) = lhs_contracting.iter().position(|&axis| axis == ragged) {
            let dot = Dot {
                lhs_batch: shifted(&[0], lhs_batch),
                rhs_batch: shifted(&[0], rhs_batch),
                lhs_contracting: shifted(&[], lhs_contracting),
                rhs_contracting: shifted(&[], rhs_contracting),
                element: *element,
            };
            let side = |x, batch: &[usize], summed: &[usize]| {
                by_group(x, summed[place], sizes, &[batch, &summed[..place]].concat())
            };
            (dot, [side(lhs, lhs_batch, lhs_contracting)?, side(rhs, rhs_batch, rhs_contracting)?])
        } else {
            // Along a batch axis, the groups change nothing.
            (self.dot.clone(), [lhs, rhs])
        };
        Ok(lhs.graph.add(Op::Dot(dot.into()), &operands))
    }
}

/// A copy of `x` for each group, with zeros outside that group along `axis`. The sizes may differ along `outer` axes.
fn by_group<'g>(x: Val<'g>, axis: usize, sizes: Val<'g>, outer: &[usize]) -> Result<Val<'g>> {
    let (last, graph) = (sizes.rank() - 1, x.graph);
    let (count, outer) = (sizes.dim(last), if last == 0 { &[] } else { outer });
    let fits = sizes.dims()[..last] == pick(&x.dims(), outer);
    ensure!(fits, "the groups' sizes, {}, do not fit the axes before the ragged one in {}", sizes.ty(), x.ty());
    let sizes = if sizes.element().bytes() < 4 { sizes.convert(Element::S32) } else { sizes };

    let pairs = sizes.dims_with(last, &[count.clone(), count.clone()]);
    let is_earlier = graph.iota(sizes.element(), &pairs, last).less(graph.iota(sizes.element(), &pairs, last + 1));
    let starts = is_earlier.select(sizes.insert_axis(last + 1), 0).reduce(BinaryOp::Add, &[last]);

    let dims: Vec<Dim> = [vec![count], x.dims()].concat();
    let axes: Vec<usize> = outer.iter().map(|axis| axis + 1).chain([0]).collect();
    let place = graph.iota(sizes.element(), &dims, axis + 1);
    let is_inside =
        place.at_least(starts.broadcast(&dims, &axes)) & place.less((starts + sizes).broadcast(&dims, &axes));
    Ok(is_inside.select(x.insert_axis(0), 0))
}
