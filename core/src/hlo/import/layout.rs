//! The two places where a layout decides values: a literal's data, and `bitcast`.

use std::cmp::Ordering;

use vulkhlo_proto::xla::{LiteralProto, PrimitiveType};

use super::{Importer, Source};
use crate::hlo::literal;
use crate::hlo::shape::{self, Layout};
use crate::ir::{Dim, InstrId, Op, Tensor, Type, ensure};
use crate::{Error, Result, expand, limits};

fn left_out() -> Error {
    Error::invalid("the constant's values were left out when the module was printed").help(
        "print it with large constants (`HloPrintOptions.print_large_constants`, or XLA's flag \
         `--xla_dump_large_constants`), or pass the binary proto",
    )
}

impl Importer<'_> {
    /// What stands for a constant whose values were left out.
    pub(super) fn stand_in(&mut self, ty: &Type) -> Result<InstrId> {
        match ty {
            Type::Tensor(ty) => {
                let tensor = self.elided.ok_or_else(left_out)?.make_up(ty.element, ty.eval(&Default::default())?)?;
                self.builder.add(Op::Constant(tensor), &[])
            }
            Type::Tuple(members) => {
                let members = members.iter().map(|member| self.stand_in(member)).collect::<Result<Vec<_>>>()?;
                self.builder.add(Op::Tuple, &members)
            }
            Type::Token => Err(left_out()),
        }
    }

    pub(super) fn constant(&mut self, literal: Option<&LiteralProto>, depth: usize) -> Result<InstrId> {
        limits::check(depth, limits::MAX_NESTING, "levels of nested tuples")?;
        let Some((literal, Some(shape))) = literal.map(|literal| (literal, &literal.shape)) else {
            return Err(left_out());
        };
        if shape.element_type() == PrimitiveType::Tuple {
            let members = literal.tuple_literals.iter().map(|member| self.constant(Some(member), depth + 1));
            let members = members.collect::<Result<Vec<_>>>()?;
            return self.builder.add(Op::Tuple, &members);
        }
        let (ty, layout) = (shape::to_tensor_type(shape)?, Layout::of_literal(shape)?);
        let full = literal.dynamic_sizes.iter().zip(&shape.dimensions).all(|(&size, &bound)| i64::from(size) == bound);
        ensure!(full, "a constant that is smaller than its shape is not supported");
        let dims = layout.physical(&ty).eval(&Default::default())?;
        let tensor = Tensor::from_unpacked(ty.element, dims, literal::bytes(literal, ty.element))?;
        let stored = self.builder.add(Op::Constant(tensor), &[])?;
        self.logical(stored, &layout)
    }

    /// The operand's memory, read under the result's shape and layout.
    pub(super) fn bitcast(&mut self, operand: InstrId, from: &Layout, source: &Source) -> Result<InstrId> {
        let (result, to) = (source.tensor()?, source.shape.map(Layout::of).transpose()?.unwrap_or_default());
        let ty = self.builder.tensor(operand)?.clone();
        ensure!(ty.bytes() == result.bytes(), "bitcast: {ty} and {result} differ in size");
        let mut memory = match (from, &to) {
            (Layout::Other, _) | (_, Layout::Other) => {
                return Err(Error::unsupported("a bitcast between tiled layouts is not supported")
                    .help("pass the module as it was before XLA optimized it"));
            }
            (Layout::Permuted(axes), _) => self.builder.add(Op::Transpose { permutation: axes.clone() }, &[operand])?,
            (Layout::RowMajor, _) => operand,
        };
        let stored = to.physical(result);
        let mut dims = stored.dims.clone();
        match ty.element.bits().cmp(&result.element.bits()) {
            Ordering::Less => dims.push(i64::from(result.element.bits() / ty.element.bits()).into()),
            Ordering::Greater => dims = vec![ty.count()],
            Ordering::Equal => {}
        }
        memory = self.reshaped(memory, dims)?;
        if ty.element != result.element {
            let rank = self.builder.tensor(memory)?.rank();
            memory = expand::bitcast(&mut self.builder, &mut self.computations, memory, result.element, (rank, None))?;
        }
        memory = self.reshaped(memory, stored.dims)?;
        self.logical(memory, &to)
    }

    pub(super) fn reshaped(&mut self, id: InstrId, dims: Vec<Dim>) -> Result<InstrId> {
        if self.builder.tensor(id)?.dims == dims { Ok(id) } else { self.builder.add(Op::Reshape { dims }, &[id]) }
    }

    /// The tensor whose memory under `layout` is `stored`.
    fn logical(&mut self, stored: InstrId, layout: &Layout) -> Result<InstrId> {
        let Layout::Permuted(axes) = layout else { return Ok(stored) };
        let mut permutation = vec![0; axes.len()];
        for (place, &axis) in axes.iter().enumerate() {
            permutation[axis] = place;
        }
        self.builder.add(Op::Transpose { permutation }, &[stored])
    }
}
