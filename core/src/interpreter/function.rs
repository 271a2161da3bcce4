//! Reducers, comparators and other functions of scalars, which are called millions of times.

use super::Machine;
use super::elementwise::Elementwise;
use super::number::{Bits, from_bits, load};
use super::value::Value;
use crate::Result;
use crate::ir::{CompId, Computation, Op, Type};

/// A computation from scalars to scalars.
pub(super) struct Function<'a> {
    id: CompId,
    /// The same without tensors, if it is only elementwise ops.
    straight: Option<Straight<'a>>,
    results: Vec<Bits>,
}

/// Steps over registers, of which there is one for each instruction.
struct Straight<'a> {
    registers: Vec<Bits>,
    parameters: Vec<usize>,
    steps: Vec<(Elementwise<'a>, [usize; 3], usize)>,
    results: Vec<usize>,
}

impl<'a> Function<'a> {
    pub fn new(machine: &Machine<'a>, id: CompId) -> Self {
        Self { id, straight: Straight::new(&machine.module[id]), results: Vec::new() }
    }

    pub fn call(&mut self, machine: &mut Machine, arguments: &[Bits]) -> Result<&[Bits]> {
        self.results.clear();
        if let Some(Straight { registers, parameters, steps, results }) = &mut self.straight {
            for (&register, &bits) in parameters.iter().zip(arguments) {
                registers[register] = bits;
            }
            for &(op, [a, b, c], result) in steps.iter() {
                registers[result] = op.apply([registers[a], registers[b], registers[c]]);
            }
            self.results.extend(results.iter().map(|&register| registers[register]));
        } else {
            let computation = &machine.module[self.id];
            let types = computation.parameters.iter().flat_map(|&id| computation[id].ty.leaves());
            let scalars = types.zip(arguments).map(|(ty, &bits)| from_bits(ty.element, &[], [bits]).map(Value::Tensor));
            let result = machine.call(self.id, scalars.collect::<Result<_>>()?)?;
            self.results.extend(result.into_leaves().iter().map(|scalar| load(scalar, 0)));
        }
        Ok(&self.results)
    }

    /// Calls a function that gives a `pred`.
    pub fn holds(&mut self, machine: &mut Machine, arguments: &[Bits]) -> Result<bool> {
        Ok(self.call(machine, arguments)?[0] != 0)
    }
}

impl<'a> Straight<'a> {
    fn new(computation: &'a Computation) -> Option<Self> {
        let scalar = |ty: &Type| ty.as_tensor().filter(|ty| ty.rank() == 0).map(|ty| ty.element);
        let mut straight = Self {
            registers: vec![0; computation.instrs.len()],
            parameters: computation.parameters.iter().map(|id| id.index()).collect(),
            steps: Vec::new(),
            results: vec![computation.root.index()],
        };
        for (id, instr) in computation.iter() {
            if id == computation.root && instr.op == Op::Tuple {
                straight.results = instr.operands.iter().map(|id| id.index()).collect();
                continue;
            }
            let result = scalar(&instr.ty)?;
            match &instr.op {
                Op::Parameter { .. } => {}
                Op::Constant(tensor) => straight.registers[id.index()] = load(tensor, 0),
                op => {
                    let op = Elementwise::new(op, scalar(&computation[*instr.operands.first()?].ty)?, result)?;
                    let operands = [0, 1, 2].map(|i| instr.operands.get(i).map_or(0, |id| id.index()));
                    straight.steps.push((op, operands, id.index()));
                }
            }
        }
        Some(straight)
    }
}
