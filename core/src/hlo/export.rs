//! Whole `HloModuleProto`s, with all that XLA needs to load one.

use vulkhlo_proto::xla::{HloComputationProto, HloInstructionProto, HloModuleProto, LiteralProto, ProgramShapeProto};

use super::{Sink, literal, parse, print, shape};
use crate::ir::Module;
use crate::{Result, Span, limits};

/// The module as XLA's proto. It must have no symbolic sizes.
pub fn to_proto(module: &Module) -> Result<HloModuleProto> {
    let (text, constants) = print::without_constants(module)?;
    let mut proto = collect(|sink| parse::module(&text, None, sink))?;
    let instructions = proto.computations.iter_mut().flat_map(|computation| &mut computation.instructions);
    for (instruction, tensor) in instructions.filter(|instruction| instruction.opcode == "constant").zip(constants) {
        let shape = instruction.shape.clone().unwrap_or_default();
        instruction.literal = Some(literal::new(shape, tensor.element(), &tensor.unpacked()));
    }
    Ok(proto)
}

/// The module whose computations `read` sends, and whose other fields it gives.
pub(super) fn collect(read: impl FnOnce(&mut dyn Sink) -> Result<HloModuleProto>) -> Result<HloModuleProto> {
    let mut collector = Collector::default();
    let module = read(&mut collector)?;
    let entry = collector.computations.iter().find(|computation| computation.id == module.entry_computation_id);
    let host_program_shape = entry.and_then(|entry| entry.program_shape.clone());
    Ok(HloModuleProto { computations: collector.computations, host_program_shape, ..module })
}

#[derive(Default)]
struct Collector {
    computations: Vec<HloComputationProto>,
    current: HloComputationProto,
    instructions: usize,
}

impl Sink for Collector {
    fn begin(&mut self, name: &str, id: i64, _: Span) -> Result<()> {
        self.current = HloComputationProto { name: name.into(), id, ..Default::default() };
        Ok(())
    }

    fn instruction(&mut self, instruction: &HloInstructionProto, _: Span) -> Result<()> {
        self.instructions += 1;
        limits::check(self.instructions, limits::MAX_PROTO_INSTRUCTIONS, "instructions in an HloModuleProto")?;
        let mut instruction = instruction.clone();
        instruction.shape.iter_mut().for_each(shape::fill_layouts);
        instruction.literal.iter_mut().for_each(fill_literal_layouts);
        self.current.instructions.push(instruction);
        Ok(())
    }

    fn end(&mut self, root_id: i64) -> Result<()> {
        let computation = std::mem::take(&mut self.current);
        let mut parameters: Vec<_> = computation.instructions.iter().filter(|i| i.opcode == "parameter").collect();
        parameters.sort_by_key(|parameter| parameter.parameter_number);
        let program_shape = Some(ProgramShapeProto {
            parameters: parameters.iter().map(|parameter| parameter.shape.clone().unwrap_or_default()).collect(),
            parameter_names: parameters.iter().map(|parameter| parameter.name.clone()).collect(),
            result: computation.instructions.iter().find(|i| i.id == root_id).and_then(|root| root.shape.clone()),
        });
        self.computations.push(HloComputationProto { root_id, program_shape, ..computation });
        Ok(())
    }
}

fn fill_literal_layouts(literal: &mut LiteralProto) {
    literal.shape.iter_mut().for_each(shape::fill_layouts);
    literal.tuple_literals.iter_mut().for_each(fill_literal_layouts);
}
