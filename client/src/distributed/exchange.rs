//! XLA's collective ops, carried out by a communicator.

use vulkhlo_comm::{Communicator, ReduceOp};
use vulkhlo_core::collectives::{Alone, Collectives};
use vulkhlo_core::ir::{BinaryOp, Class, Collective, CollectiveKind, Element, GroupMode, Op, Tensor, TensorType};
use vulkhlo_core::{Error, Result, bf16, f16, interpreter};

use super::{Callbacks, Grid, communication_error};

/// One rank's world. The communicator has a rank for each device of the grid.
pub(super) struct Exchange<'a> {
    pub comm: &'a mut Communicator,
    pub grid: Grid,
    pub callbacks: Option<Callbacks<'a>>,
}

impl Collectives for Exchange<'_> {
    fn replica_id(&self) -> u32 {
        self.grid.id_of(GroupMode::CrossReplica, self.comm.rank())
    }

    fn partition_id(&self) -> u32 {
        self.grid.id_of(GroupMode::CrossPartition, self.comm.rank())
    }

    fn run(&mut self, collective: &Collective, mut operand: Tensor, result: &TensorType) -> Result<Tensor> {
        if result.element.is_packed() {
            // A rank's share of these need not fill whole bytes.
            let wide = if result.element.is_float() { Element::F16 } else { Element::S8 };
            let exchanged = self.run(collective, interpreter::convert(&operand, wide)?, &result.with_element(wide))?;
            return interpreter::convert(&exchanged, result.element);
        }
        let dims = result.constant_dims().ok_or_else(|| Error::internal(format!("{result} has unbound sizes")))?;
        let zeros = || Tensor::zeros(result.element, dims.clone());
        if let CollectiveKind::Permute { pairs } = &collective.kind {
            return self.permute(collective.mode, pairs, &operand, zeros()?);
        }
        let Some(ranks) = self.grid.group(collective, self.comm.rank()) else { return zeros() };
        let comm = &mut *self.comm.subgroup(&ranks).map_err(communication_error)?;
        match collective.kind {
            CollectiveKind::AllReduce { reduction } => reduce(comm, reduction, operand, None),
            CollectiveKind::ReduceScatter { reduction, axis, .. } => {
                reduce(comm, reduction, split(operand, axis, ranks.len())?, Some(dims))
            }
            CollectiveKind::AllGather { axis, .. } => {
                let mut blocks = zeros()?;
                comm.all_gather(operand.data::<u8>(), blocks.data_mut()).map_err(communication_error)?;
                join(blocks, axis, ranks.len())
            }
            CollectiveKind::AllToAll { split_axis, concat_axis, .. } => {
                let (sent, mut blocks) = (split(operand, split_axis, ranks.len())?, zeros()?);
                comm.all_to_all(sent.data::<u8>(), blocks.data_mut()).map_err(communication_error)?;
                join(blocks, concat_axis, ranks.len())
            }
            CollectiveKind::Broadcast | CollectiveKind::Permute { .. } => {
                comm.broadcast(operand.data_mut::<u8>(), 0).map_err(communication_error)?;
                Ok(operand)
            }
        }
    }

    fn callback(&mut self, id: u64, operands: Vec<Tensor>, results: &[TensorType]) -> Result<Vec<Tensor>> {
        match self.callbacks {
            Some(callbacks) => callbacks(self.comm, id, operands, results),
            None => Alone.callback(id, operands, results),
        }
    }
}

impl Exchange<'_> {
    fn permute(&mut self, mode: GroupMode, pairs: &[[u32; 2]], operand: &Tensor, mut result: Tensor) -> Result<Tensor> {
        let rank = self.comm.rank();
        let peer = |own_side: usize| {
            let pair = pairs.iter().find(|pair| pair[own_side] == self.grid.id_of(mode, rank))?;
            Some(self.grid.ranks_of(mode, pair[1 - own_side], rank).start)
        };
        let (input, output) = (operand.data::<u8>(), result.data_mut());
        let moved = match (peer(0), peer(1)) {
            (Some(to), Some(from)) => self.comm.send_receive(input, to, output, from),
            (Some(to), None) => self.comm.send(input, to),
            (None, Some(from)) => self.comm.receive(output, from),
            (None, None) => Ok(()),
        };
        moved.map(|()| result).map_err(communication_error)
    }
}

/// Reorders the data so that the `count` slices along `axis` follow each other. The sizes stay, and mean nothing.
fn split(tensor: Tensor, axis: usize, count: usize) -> Result<Tensor> {
    let rows = tensor.dims()[..axis].iter().product();
    transpose_runs(tensor, rows, count)
}

/// The reverse of [`split`].
fn join(blocks: Tensor, axis: usize, count: usize) -> Result<Tensor> {
    let columns = blocks.dims()[..axis].iter().product();
    transpose_runs(blocks, count, columns)
}

/// Transposes the data as a matrix whose entries are runs of bytes.
fn transpose_runs(tensor: Tensor, rows: usize, columns: usize) -> Result<Tensor> {
    if rows == 1 || columns == 1 || tensor.count() == 0 {
        return Ok(tensor);
    }
    let (source, mut result) = (tensor.data::<u8>(), Tensor::zeros(tensor.element(), tensor.dims().to_vec())?);
    let run = source.len() / (rows * columns);
    for (index, target) in result.data_mut::<u8>().chunks_exact_mut(run).enumerate() {
        let (column, row) = (index / rows, index % rows);
        target.copy_from_slice(&source[(row * columns + column) * run..][..run]);
    }
    Ok(result)
}

/// An all-reduce, or with `share` a reduce-scatter that gives a tensor of those sizes.
fn reduce(comm: &mut Communicator, reduction: BinaryOp, operand: Tensor, share: Option<Vec<usize>>) -> Result<Tensor> {
    let element = operand.element();
    let Some(op) = reduce_op(reduction, element) else { return gather_and_fold(comm, reduction, &operand, share) };
    // Rounding once, and not after every rank, keeps a narrow sum as accurate on many ranks as on two.
    let widens = comm.world_size() > 2 && matches!(op, ReduceOp::Sum | ReduceOp::Product);
    let reduce_as = match element.real() {
        Element::F16 if widens => return reduce_in_f32(comm, op, &operand, share, f16::to_f32, f16::from_f32),
        Element::Bf16 if widens => return reduce_in_f32(comm, op, &operand, share, bf16::to_f32, bf16::from_f32),
        Element::Pred | Element::U8 => reduce_as::<u8>,
        Element::U16 => reduce_as::<u16>,
        Element::U32 => reduce_as::<u32>,
        Element::U64 => reduce_as::<u64>,
        Element::S8 => reduce_as::<i8>,
        Element::S16 => reduce_as::<i16>,
        Element::S32 => reduce_as::<i32>,
        Element::S64 => reduce_as::<i64>,
        Element::F16 => reduce_as::<f16>,
        Element::Bf16 => reduce_as::<bf16>,
        Element::F32 => reduce_as::<f32>,
        Element::F64 => reduce_as::<f64>,
        _ => return gather_and_fold(comm, reduction, &operand, share),
    };
    reduce_as(comm, op, operand, share)
}

/// The reduction that has the same effect on the element's bytes, or on a complex number's parts.
fn reduce_op(reduction: BinaryOp, element: Element) -> Option<ReduceOp> {
    Some(match (reduction, element.class()) {
        (BinaryOp::Add, Class::Pred) | (BinaryOp::Or, _) => ReduceOp::Or,
        (BinaryOp::Add, _) => ReduceOp::Sum,
        (_, Class::Complex) => return None,
        (BinaryOp::Multiply, _) => ReduceOp::Product,
        (BinaryOp::Minimum, _) => ReduceOp::Min,
        (BinaryOp::Maximum, _) => ReduceOp::Max,
        (BinaryOp::And, _) => ReduceOp::And,
        (BinaryOp::Xor, _) => ReduceOp::Xor,
        _ => return None,
    })
}

fn reduce_as<T: vulkhlo_comm::Element>(
    comm: &mut Communicator,
    op: ReduceOp,
    mut operand: Tensor,
    share: Option<Vec<usize>>,
) -> Result<Tensor> {
    let Some(dims) = share else {
        comm.all_reduce(operand.data_mut::<T>(), op).map_err(communication_error)?;
        return Ok(operand);
    };
    let mut result = Tensor::zeros(operand.element(), dims)?;
    comm.reduce_scatter(operand.data::<T>(), result.data_mut(), op).map_err(communication_error)?;
    Ok(result)
}

fn reduce_in_f32<T: vulkhlo_comm::Element>(
    comm: &mut Communicator,
    op: ReduceOp,
    operand: &Tensor,
    share: Option<Vec<usize>>,
    widen: impl Fn(T) -> f32,
    narrow: impl Fn(f32) -> T,
) -> Result<Tensor> {
    let wide = reduce_as::<f32>(comm, op, convert(operand, Element::F32, widen)?, share)?;
    convert(&wide, operand.element(), narrow)
}

fn convert<From: bytemuck::Pod, To: bytemuck::Pod>(
    tensor: &Tensor,
    element: Element,
    each: impl Fn(From) -> To,
) -> Result<Tensor> {
    let mut result = Tensor::zeros(element, tensor.dims().to_vec())?;
    result.data_mut().iter_mut().zip(tensor.data()).for_each(|(to, &from)| *to = each(from));
    Ok(result)
}

/// For what the communicator has no arithmetic for: every rank combines all operands itself, in the order of ranks.
fn gather_and_fold(
    comm: &mut Communicator,
    reduction: BinaryOp,
    operand: &Tensor,
    share: Option<Vec<usize>>,
) -> Result<Tensor> {
    let (ranks, scatters) = (comm.world_size(), share.is_some());
    let mut total = Tensor::zeros(operand.element(), share.unwrap_or_else(|| operand.dims().to_vec()))?;
    let mut all = Tensor::zeros(operand.element(), vec![ranks, total.count()])?;
    let exchange = if scatters { Communicator::all_to_all::<u8> } else { Communicator::all_gather::<u8> };
    exchange(comm, operand.data(), all.data_mut()).map_err(communication_error)?;
    let (ty, bytes) = (total.ty(), total.data::<u8>().len());
    for rank in 0..ranks {
        let part = Tensor::from_slice(ty.element, total.dims().to_vec(), &all.data::<u8>()[rank * bytes..][..bytes])?;
        total = if rank == 0 {
            part
        } else {
            interpreter::evaluate(&Op::Binary(reduction), vec![total, part], &[&ty])?.remove(0)
        };
    }
    Ok(total)
}
