//! The ops that move data. Those that take sizes as operands become the same ops with symbolic attributes.

use super::ops::dims;
use super::values::Value;
use super::{Importer, exactly};
use crate::ir::{BinaryOp, Dim, Indexing, InstrId, Op, PadAxis, SliceAxis, TensorType};
use crate::stablehlo::names::GATHER;
use crate::stablehlo::tree::{Attr, Dict, Operation};
use crate::{Error, Result};

pub fn indexing(attrs: &Dict, names: [&str; 5]) -> Result<Box<Indexing>> {
    let [window_axes, collapsed_axes, index_map, operand_batching, indices_batching] =
        names.map(|name| attrs.axes(name));
    Ok(Box::new(Indexing {
        window_axes: window_axes?,
        collapsed_axes: collapsed_axes?,
        index_map: index_map?,
        operand_batching_axes: operand_batching?,
        indices_batching_axes: indices_batching?,
        index_vector_axis: attrs.optional("index_vector_dim", Attr::index)?.unwrap_or(0),
        indices_are_sorted: attrs.flag("indices_are_sorted")?,
        unique_indices: attrs.flag("unique_indices")?,
    }))
}

/// Three lists with an entry for each axis, as one.
fn by_axis([first, second, third]: [Vec<Dim>; 3]) -> Result<impl Iterator<Item = ((Dim, Dim), Dim)>> {
    if first.len() != second.len() || first.len() != third.len() {
        return Err(Error::invalid(format!("the lists {first:?}, {second:?} and {third:?} differ in length")));
    }
    Ok(first.into_iter().zip(second).zip(third))
}

fn slice(bounds: [Vec<Dim>; 3]) -> Result<Op> {
    Ok(Op::Slice(by_axis(bounds)?.map(|((start, limit), stride)| SliceAxis { start, limit, stride }).collect()))
}

fn pad(amounts: [Vec<Dim>; 3]) -> Result<Op> {
    Ok(Op::Pad(by_axis(amounts)?.map(|((low, high), interior)| PadAxis { low, high, interior }).collect()))
}

fn declared_sizes(op: &Operation) -> Result<Vec<Dim>> {
    Ok(op.result_type()?.as_static()?.1.into_iter().map(Dim::from).collect())
}

impl Importer<'_> {
    /// The sizes of the result, from the operand that gives them, or else from its type.
    pub(super) fn result_sizes(&mut self, op: &Operation, shape: &Value) -> Result<Vec<Dim>> {
        self.known_sizes(shape).or_else(|error| declared_sizes(op).map_err(|_| error))
    }

    /// The result, if the op is one of these.
    pub(super) fn movement(&mut self, op: &Operation, values: &[Value]) -> Result<Option<InstrId>> {
        let (attrs, Some(name)) = (&op.attrs, op.name.strip_prefix("stablehlo.")) else { return Ok(None) };
        let three = |[a, b, c]: [&str; 3]| Ok::<_, Error>([dims(attrs, a)?, dims(attrs, b)?, dims(attrs, c)?]);
        let iota = |dims| -> Result<_> {
            Ok(Op::Iota {
                ty: TensorType { element: op.result_element()?, dims },
                axis: attrs.index("iota_dimension")?,
            })
        };
        let broadcast = |dims| attrs.axes("broadcast_dimensions").map(|axes| Op::Broadcast { dims, axes });
        let gather = |slice_sizes| indexing(attrs, GATHER).map(|indexing| Op::Gather { indexing, slice_sizes });

        let (single, operands) = match name {
            "iota" => (iota(declared_sizes(op)?)?, values),
            "dynamic_iota" => (iota(self.result_sizes(op, &exactly::<_, 1>(values)?[0])?)?, &values[..0]),
            "broadcast_in_dim" => (broadcast(declared_sizes(op)?)?, values),
            "dynamic_broadcast_in_dim" => {
                (broadcast(self.result_sizes(op, &exactly::<_, 2>(values)?[1])?)?, &values[..1])
            }
            "broadcast" => {
                let (x, added) = (self.instr(&exactly::<_, 1>(values)?[0])?, dims(attrs, "broadcast_sizes")?);
                let dims = [&added[..], &self.tensor(x)?.dims].concat();
                (Op::Broadcast { axes: (added.len()..dims.len()).collect(), dims }, values)
            }
            "reshape" => (Op::Reshape { dims: declared_sizes(op)? }, values),
            "dynamic_reshape" => {
                (Op::Reshape { dims: self.result_sizes(op, &exactly::<_, 2>(values)?[1])? }, &values[..1])
            }
            "transpose" => (Op::Transpose { permutation: attrs.axes("permutation")? }, values),
            "reverse" => (Op::Reverse { axes: attrs.axes("dimensions")? }, values),
            "concatenate" => (Op::Concatenate { axis: attrs.index("dimension")? }, values),
            "slice" => (slice(three(["start_indices", "limit_indices", "strides"])?)?, values),
            "real_dynamic_slice" => return self.real_dynamic_slice(op, exactly(values)?).map(Some),
            "set_dimension_size" => (self.shortened(op, exactly(values)?)?, &values[..1]),
            "pad" => (pad(three(["edge_padding_low", "edge_padding_high", "interior_padding"])?)?, values),
            "dynamic_pad" => {
                let [_, _, low, high, interior] = exactly(values)?;
                (pad([self.known_sizes(low)?, self.known_sizes(high)?, self.known_sizes(interior)?])?, &values[..2])
            }
            "dynamic_slice" => (Op::DynamicSlice { sizes: dims(attrs, "slice_sizes")? }, values),
            "dynamic_update_slice" => (Op::DynamicUpdateSlice, values),
            "gather" => (gather(dims(attrs, "slice_sizes")?)?, values),
            "dynamic_gather" => (gather(self.known_sizes(&exactly::<_, 3>(values)?[2])?)?, &values[..2]),
            _ => return Ok(None),
        };
        let mut operands = self.instrs(operands)?;
        self.conform_operands(&single, &mut operands)?;
        self.add(single, &operands).map(Some)
    }

    fn conform_operands(&mut self, op: &Op, operands: &mut [InstrId]) -> Result<()> {
        match (op, operands) {
            (Op::Broadcast { dims, axes }, [x]) => {
                let own = self.tensor(*x)?.dims;
                let kept = own.iter().zip(axes).enumerate().filter(|(_, (size, _))| **size != 1);
                *x = self.conform_axes(*x, kept.filter_map(|(from, (_, &to))| Some((from, dims.get(to)?))))?;
            }
            (Op::Concatenate { axis }, [first, others @ ..]) => {
                let axes: Vec<_> = (0..self.tensor(*first)?.rank()).filter(|other| other != axis).collect();
                for other in others {
                    *other = self.conform_like(*other, &axes, *first, &axes)?;
                }
            }
            (Op::Gather { indexing, .. }, [x, indices]) => {
                *indices =
                    self.conform_like(*indices, &indexing.indices_batching_axes, *x, &indexing.operand_batching_axes)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn shortened(&mut self, op: &Operation, [x, size]: &[Value; 2]) -> Result<Op> {
        let (x, axis) = (self.instr(x)?, op.attrs.index("dimension")?);
        let mut limits = self.tensor(x)?.dims;
        let (Some(limit), [size]) = (limits.get_mut(axis), &self.known_sizes(size)?[..]) else {
            return Err(Error::invalid("it needs an axis of its operand, and a scalar size"));
        };
        limit.clone_from(size);
        slice([vec![Dim::ZERO; limits.len()], limits.clone(), vec![Dim::ONE; limits.len()]])
    }

    /// A slice with known bounds, or a dynamic slice: one whose starts are data, and whose sizes are known.
    fn real_dynamic_slice(&mut self, op: &Operation, [x, starts, limits, strides]: &[Value; 4]) -> Result<InstrId> {
        let (x, strides) = (self.instr(x)?, self.known_sizes(strides)?);
        let unknown = match (self.known_sizes(starts), self.known_sizes(limits)) {
            (Ok(starts), Ok(limits)) => return self.add(slice([starts, limits, strides])?, &[x]),
            (Err(error), _) | (_, Err(error)) => error,
        };
        let (starts, limits) = (self.instr(starts)?, self.instr(limits)?);
        let limits = &self.frame.builder[limits];
        let sizes = match (&limits.op, &limits.operands[..]) {
            (Op::Binary(BinaryOp::Add), &[a, b]) if a == starts || b == starts => {
                self.frame.made_from.get(if a == starts { &b } else { &a }).cloned()
            }
            _ => None,
        };
        let sizes = sizes.and_then(|sizes| self.known_sizes(&sizes).ok()).or_else(|| declared_sizes(op).ok());
        let sizes = sizes.filter(|_| strides.iter().all(|stride| *stride == 1)).ok_or(unknown)?;

        let mut operands = vec![x];
        for axis in 0..sizes.len() {
            let start = self.add(slice([vec![axis.into()], vec![(axis + 1).into()], vec![Dim::ONE]])?, &[starts])?;
            operands.push(self.add(Op::Reshape { dims: Vec::new() }, &[start])?);
        }
        self.add(Op::DynamicSlice { sizes }, &operands)
    }
}
