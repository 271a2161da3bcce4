//! What an SSA value stands for, and how it becomes an instruction.

use std::collections::HashMap;
use std::rc::Rc;

use super::Importer;
use super::folding::Known;
use super::shards::Shard;
use crate::ir::{Builder, Dim, Element, InstrId, Op, TensorType, Type};
use crate::stablehlo::tree::{Definition, Dense, Operation, Ty, ValueId};
use crate::{Error, Result};

/// All but `Instr` become instructions only where one is needed.
#[derive(Clone)]
pub enum Value {
    Instr(InstrId),
    Constant(Rc<Dense>),
    Known(Rc<Known>),
    Shard(Rc<Shard>),
}

/// One computation while it is built.
pub struct Frame {
    pub builder: Builder,
    pub values: HashMap<ValueId, Value>,
    /// The instruction made for each value, by the value's address.
    made: HashMap<*const (), InstrId>,
    /// The reverse, which also keeps the addresses in use.
    pub made_from: HashMap<InstrId, Value>,
}

impl Frame {
    pub fn new(name: &str) -> Self {
        Self { builder: Builder::new(name), values: HashMap::new(), made: HashMap::new(), made_from: HashMap::new() }
    }
}

impl Value {
    /// Whether any computation can make it for itself.
    pub fn is_portable(&self) -> bool {
        matches!(self, Self::Constant(_) | Self::Known(_))
    }
}

/// Whether `found` is of the declared type, for some values of its symbols.
fn can_be(found: &Type, declared: &Ty) -> bool {
    match (found, declared) {
        (Type::Tensor(tensor), Ty::Tensor(element, dims)) => {
            let fits = |(found, declared): (&Dim, &Option<i64>)| {
                found.as_constant().zip(*declared).is_none_or(|(a, b)| a == b)
            };
            tensor.element == *element && tensor.rank() == dims.len() && tensor.dims.iter().zip(dims.iter()).all(fits)
        }
        (Type::Tuple(found), Ty::Tuple(declared)) => {
            found.len() == declared.len() && found.iter().zip(declared.iter()).all(|(a, b)| can_be(a, b))
        }
        (Type::Token, Ty::Token) => true,
        _ => false,
    }
}

impl Importer<'_> {
    pub(super) fn value(&self, id: ValueId) -> Result<Value> {
        let value = self.frame.values.get(&id).cloned();
        value.ok_or_else(|| Error::invalid("a value is used outside the region that defines it"))
    }

    pub(super) fn operands(&self, op: &Operation) -> Result<Vec<Value>> {
        op.operands.iter().map(|&id| self.value(id)).collect()
    }

    /// Binds block arguments or results, and holds them to their declared types.
    pub(super) fn define(&mut self, definitions: &[Definition], values: Vec<Value>, what: &str) -> Result<()> {
        if definitions.len() != values.len() {
            return Err(Error::invalid(format!(
                "{} {what} are declared, but there are {}",
                definitions.len(),
                values.len()
            )));
        }
        for (Definition { id, ty }, mut value) in definitions.iter().zip(values) {
            let found = self.type_of(&value);
            if !can_be(&found, ty) {
                ty.to_ir(&mut |_| Ok(Dim::ZERO))?;
                return Err(Error::invalid(format!("one of the {what} is declared as {ty}, but is {found}")));
            }
            if let (&Value::Instr(instr), Type::Tensor(found), Ty::Tensor(_, dims)) = (&value, &found, ty) {
                let dims =
                    found.dims.iter().zip(dims.iter()).map(|(found, size)| size.map_or(found.clone(), Dim::from));
                value = Value::Instr(self.conform(instr, &dims.collect::<Vec<_>>())?);
            }
            self.frame.values.insert(*id, value);
        }
        Ok(())
    }

    pub(super) fn type_of(&self, value: &Value) -> Type {
        match value {
            Value::Instr(id) => self.frame.builder.ty(*id).clone(),
            Value::Constant(dense) => TensorType::new(dense.data.element(), dense.dims.iter().copied()).into(),
            Value::Known(known) => TensorType::new(known.element, known.dims.iter().copied()).into(),
            Value::Shard(shard) => shard.whole.clone().into(),
        }
    }

    pub(super) fn tensor(&self, id: InstrId) -> Result<TensorType> {
        self.frame.builder.tensor(id).cloned()
    }

    pub(super) fn instr(&mut self, value: &Value) -> Result<InstrId> {
        let address = match value {
            Value::Instr(id) => return Ok(*id),
            Value::Constant(dense) => Rc::as_ptr(dense).cast(),
            Value::Known(known) => Rc::as_ptr(known).cast(),
            Value::Shard(shard) => Rc::as_ptr(shard).cast(),
        };
        if let Some(&id) = self.frame.made.get(&address) {
            return Ok(id);
        }
        let id = match value {
            Value::Instr(id) => *id,
            Value::Constant(dense) => self.constant(dense)?,
            Value::Known(known) => self.known_instr(known)?,
            Value::Shard(shard) => self.gather_shards(shard)?,
        };
        self.frame.made.insert(address, id);
        self.frame.made_from.insert(id, value.clone());
        Ok(id)
    }

    pub(super) fn instrs(&mut self, values: &[Value]) -> Result<Vec<InstrId>> {
        values.iter().map(|value| self.instr(value)).collect()
    }

    fn constant(&mut self, dense: &Dense) -> Result<InstrId> {
        let data = self.add(Op::Constant(dense.data.clone()), &[])?;
        if !dense.is_splat() {
            return Ok(data);
        }
        self.add(
            Op::Broadcast { dims: dense.dims.iter().map(|&size| size.into()).collect(), axes: Vec::new() },
            &[data],
        )
    }

    /// One instruction for any number of values: the value itself for one, or else a tuple.
    pub(super) fn pack(&mut self, ids: &[InstrId]) -> Result<InstrId> {
        if let [only] = ids { Ok(*only) } else { self.add(Op::Tuple, ids) }
    }

    /// The reverse of [`Self::pack`].
    pub(super) fn unpack(&mut self, packed: InstrId, count: usize) -> Result<Vec<Value>> {
        if count == 1 {
            return Ok(vec![Value::Instr(packed)]);
        }
        if !matches!(self.frame.builder.ty(packed), Type::Tuple(members) if members.len() == count) {
            return Err(Error::invalid(format!(
                "{count} results are declared, but it gives {}",
                self.frame.builder.ty(packed)
            )));
        }
        self.members(packed, count)
    }

    /// The first members of a tuple.
    pub(super) fn members(&mut self, tuple: InstrId, count: usize) -> Result<Vec<Value>> {
        (0..count).map(|index| self.add(Op::GetTupleElement(index), &[tuple]).map(Value::Instr)).collect()
    }

    pub(super) fn convert(&mut self, id: InstrId, element: Element) -> Result<InstrId> {
        if self.frame.builder.tensor(id)?.element == element { Ok(id) } else { self.add(Op::Convert(element), &[id]) }
    }

    /// The tensor with the sizes `dims`, which a well-typed program makes equal to its own.
    ///
    /// Two expressions for one size may differ, so the equality becomes a constraint. Where sizes plainly
    /// differ, the tensor is left as it is, for its user to refuse.
    pub(super) fn conform(&mut self, id: InstrId, dims: &[Dim]) -> Result<InstrId> {
        let Some(found) = self.frame.builder.ty(id).as_tensor().filter(|found| found.rank() == dims.len()) else {
            return Ok(id);
        };
        let differing: Vec<_> = found.dims.iter().zip(dims).filter(|(found, wanted)| found != wanted).collect();
        if differing.is_empty() || differing.iter().any(|&(found, wanted)| (found - wanted).as_constant().is_some()) {
            return Ok(id);
        }
        for (found, wanted) in differing {
            self.sizes.require_equal(found, wanted);
        }
        self.add(Op::Reshape { dims: dims.to_vec() }, &[id])
    }

    /// The tensor with the given sizes on some of its axes.
    pub(super) fn conform_axes<'a>(
        &mut self,
        id: InstrId,
        sizes: impl IntoIterator<Item = (usize, &'a Dim)>,
    ) -> Result<InstrId> {
        let mut dims = self.tensor(id)?.dims;
        for (axis, size) in sizes {
            if let Some(dim) = dims.get_mut(axis) {
                dim.clone_from(size);
            }
        }
        self.conform(id, &dims)
    }

    /// The tensor `id` with the sizes of `model`'s `model_axes` on its own `axes`.
    pub(super) fn conform_like(
        &mut self,
        id: InstrId,
        axes: &[usize],
        model: InstrId,
        model_axes: &[usize],
    ) -> Result<InstrId> {
        let model = self.tensor(model)?;
        let sizes = axes.iter().zip(model_axes).filter_map(|(&axis, &from)| Some((axis, model.dims.get(from)?)));
        self.conform_axes(id, sizes)
    }

    /// Gives all tensors that are not scalars the sizes of the first such.
    pub(super) fn conform_all(&mut self, ids: &mut [InstrId]) -> Result<()> {
        let dims =
            |id: &InstrId| self.frame.builder.ty(*id).as_tensor().map(|ty| &ty.dims).filter(|dims| !dims.is_empty());
        let Some(first) = ids.iter().find_map(dims) else { return Ok(()) };
        if ids.iter().filter_map(dims).all(|dims| dims == first) {
            return Ok(());
        }
        let first = first.clone();
        ids.iter_mut().try_for_each(|id| self.conform(*id, &first).map(|conformed| *id = conformed))
    }

    /// The values as instructions of the given types.
    pub(super) fn conform_to_types(&mut self, values: &[Value], types: &[Type]) -> Result<Vec<InstrId>> {
        let mut ids = self.instrs(values)?;
        for (id, ty) in ids.iter_mut().zip(types) {
            if let Type::Tensor(ty) = ty {
                *id = self.conform(*id, &ty.dims)?;
            }
        }
        Ok(ids)
    }
}
