//! Between whole tensors and one device's shares of them.
//!
//! Outside `sdy.manual_computation`, every device holds and computes whole tensors. A sharded tensor is gathered
//! only when an op needs it, so shares pass from parameters through manual computations to results untouched.

use std::rc::Rc;

use super::Importer;
use super::values::Value;
use crate::ir::{BinaryOp, Collective, CollectiveKind, Dim, Element, GroupMode, InstrId, Op, Tensor, TensorType};
use crate::stablehlo::sharding::Tiling;
use crate::stablehlo::tree::{Attr, Operation};
use crate::{Error, Result};

/// A tensor of which this device holds its share.
pub struct Shard {
    share: InstrId,
    pub tiling: Tiling,
    pub whole: TensorType,
}

fn tiles(ty: &TensorType, tiling: &Tiling) -> Result<Vec<usize>> {
    let tiles = Some(tiling.tiles()).filter(|tiles| tiles.len() == ty.rank());
    tiles.ok_or_else(|| Error::invalid(format!("a sharding of {} axes is given for {ty}", tiling.0.len())))
}

impl<'t> Importer<'t> {
    pub(super) fn tiling(&mut self, sharding: &Attr, counts: impl Fn(&str) -> bool) -> Result<Tiling> {
        let (sharding, mesh) = (sharding.entries()?, self.mesh(sharding.entries()?)?);
        self.spend(mesh.device_count().max(self.partitions).saturating_mul(sharding.items("dims")?.len()))?;
        mesh.tiling(sharding, counts)
    }

    pub(super) fn manual_computation(&mut self, op: &'t Operation, operands: Vec<Value>) -> Result<Vec<Value>> {
        let mut arguments = Vec::new();
        for (operand, tiling) in operands.iter().zip(self.manual_tilings(op, "in_shardings")?) {
            let is_whole = tiling.is_whole();
            arguments.push(if is_whole { operand.clone() } else { Value::Instr(self.share(operand, &tiling)?) });
        }
        let shares = self.inline(op.region(0)?, arguments)?;
        let tilings = self.manual_tilings(op, "out_shardings")?;
        shares.into_iter().zip(tilings).map(|(share, tiling)| self.sharded(share, tiling)).collect()
    }

    /// Along the mesh axes that are not manual, each device keeps all.
    fn manual_tilings(&mut self, op: &Operation, list: &str) -> Result<Vec<Tiling>> {
        let name = |axis: &'_ Attr| Ok(axis.str().or_else(|_| axis.entries()?.str("name"))?.to_string());
        let manual = op.attrs.items("manual_axes")?.iter().map(name).collect::<Result<Vec<_>>>()?;
        let tiling = |sharding| self.tiling(sharding, |axis| manual.iter().any(|name| name == axis));
        op.attrs.items(list)?.iter().map(tiling).collect()
    }

    pub(super) fn sharded_parameter(&mut self, whole: &TensorType, tiling: Tiling) -> Result<Value> {
        let ty = if tiling.is_whole() { whole.clone() } else { self.share_type(whole, &tiling)? };
        let share = self.frame.builder.parameter(ty)?;
        self.sharded(Value::Instr(share), tiling)
    }

    fn sharded(&mut self, share: Value, tiling: Tiling) -> Result<Value> {
        if tiling.is_whole() {
            return Ok(share);
        }
        let share = self.instr(&share)?;
        let ty = self.tensor(share)?;
        let whole =
            TensorType::new(ty.element, ty.dims.iter().zip(tiles(&ty, &tiling)?).map(|(size, parts)| size * parts));
        Ok(Value::Shard(Rc::new(Shard { share, tiling, whole })))
    }

    fn share_type(&mut self, whole: &TensorType, tiling: &Tiling) -> Result<TensorType> {
        let mut dims = Vec::new();
        for (size, parts) in whole.dims.iter().zip(tiles(whole, tiling)?) {
            if size.modulo(parts).as_constant().is_some_and(|rest| rest != 0) {
                return Err(Error::invalid(format!(
                    "the size {size} of {whole} cannot be split into {parts} equal parts"
                )));
            }
            self.sizes.require_equal(size, &(size.floor_div(parts) * parts));
            dims.push(size.floor_div(parts));
        }
        Ok(TensorType { element: whole.element, dims })
    }

    /// This device's share of a value.
    pub(super) fn share(&mut self, value: &Value, tiling: &Tiling) -> Result<InstrId> {
        let whole = match value {
            Value::Shard(shard) if shard.tiling == *tiling => return Ok(shard.share),
            _ if tiling.is_whole() => return self.instr(value),
            _ => self.instr(value)?,
        };
        let sizes = self.share_type(&self.tensor(whole)?, tiling)?.dims;
        let (device, mut operands) = (self.add(Op::PartitionId, &[])?, vec![whole]);
        for (axis, size) in sizes.iter().enumerate() {
            let parts: Vec<u32> =
                tiling.coordinates(axis, self.partitions)?.into_iter().map(|part| part as u32).collect();
            let table = self.add(Op::Constant(Tensor::from_slice(Element::U32, vec![parts.len()], &parts)?), &[])?;
            let part = self.add(Op::DynamicSlice { sizes: vec![Dim::ONE] }, &[table, device])?;
            let part = self.add(Op::Reshape { dims: Vec::new() }, &[part])?;
            let size = self.add(Op::DimValue { dim: size.clone(), element: Element::U32 }, &[])?;
            operands.push(self.add(Op::Binary(BinaryOp::Multiply), &[part, size])?);
        }
        self.add(Op::DynamicSlice { sizes }, &operands)
    }

    pub(super) fn gather_shards(&mut self, shard: &Shard) -> Result<InstrId> {
        let mut gathered = shard.share;
        for (axis, groups) in shard.tiling.0.iter().enumerate().filter(|(_, groups)| !groups.is_empty()) {
            let kind = CollectiveKind::AllGather { axis, group_size: groups[0].len() };
            let collective = Collective { kind, mode: GroupMode::FlattenedIds, groups: groups.clone() };
            gathered = self.add(Op::Collective(collective.into()), &[gathered])?;
        }
        Ok(gathered)
    }
}
