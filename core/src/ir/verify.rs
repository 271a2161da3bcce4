//! The verifier. In a valid module:
//!
//! - operands come before their users, and callees before their callers;
//! - each instruction has the type that inference gives it;
//! - `parameters` lists exactly the `Op::Parameter`s, by number;
//! - an alias joins an input and an output of one size, and none is in two aliases;
//! - nothing exceeds the [`limits`].

use std::collections::HashSet;

use super::builder::{blame, operand_types};
use super::infer::{ensure, infer_with_constraints};
use super::{Computation, Constraint, Instr, Module, Op};
use crate::{Result, limits};

/// Checks a module's invariants.
pub fn verify(module: &Module) -> Result<()> {
    implied_constraints(module).map(drop)
}

#[doc(hidden)]
impl Module {
    /// The module, verified, with the constraints added that its ops put on symbolic sizes. Readers end with this.
    pub fn checked(mut self) -> Result<Self> {
        let mut known: HashSet<_> = self.constraints.iter().map(|c| (c.value.clone(), c.relation)).collect();
        let implied = implied_constraints(&self)?;
        self.constraints.extend(implied.into_iter().filter(|c| known.insert((c.value.clone(), c.relation))));
        Ok(self)
    }
}

/// How deep a computation's calls go, and how many instructions it has with every callee counted in.
#[derive(Clone, Copy)]
struct Extent {
    depth: usize,
    instrs: usize,
}

fn implied_constraints(module: &Module) -> Result<Vec<Constraint>> {
    let mut constraints = Vec::new();
    let mut extents = Vec::new();
    for (index, computation) in module.computations.iter().enumerate() {
        check_signature(computation)?;
        let mut extent = Extent { depth: 0, instrs: 0 };
        for (id, instr) in computation.iter() {
            let implied = check_instr(instr, &computation.instrs[..id.index()], &module.computations[..index])
                .and_then(|implied| extent.add(&instr.op, &extents).map(|()| implied));
            constraints.extend(implied.map_err(|error| blame(error, &instr.op, &instr.name, &instr.span))?);
        }
        extents.push(extent);
    }
    ensure!(module.entry.index() < module.computations.len(), "the module has no entry computation");
    ensure!(module.replicas > 0 && module.partitions > 0, "a module needs at least one replica and one partition");
    limits::check(module.replicas.saturating_mul(module.partitions), limits::MAX_DEVICES, "devices")?;
    check_aliases(module)?;
    Ok(constraints)
}

impl Extent {
    fn add(&mut self, op: &Op, callees: &[Extent]) -> Result<()> {
        self.instrs += 1;
        for callee in op.callees() {
            self.depth = self.depth.max(callees[callee.index()].depth + 1);
            self.instrs = self.instrs.saturating_add(callees[callee.index()].instrs);
        }
        limits::check(self.depth, limits::MAX_CALL_DEPTH, "levels of nested computations")?;
        limits::check(self.instrs, limits::MAX_INSTRUCTIONS, "instructions, with every call inlined,")
    }
}

fn check_instr(instr: &Instr, earlier: &[Instr], callees: &[Computation]) -> Result<Vec<Constraint>> {
    let (ty, constraints) = infer_with_constraints(&instr.op, &operand_types(&instr.operands, earlier)?, callees)?;
    ensure!(ty == instr.ty, "its type is {}, but its operands give {ty}", instr.ty);
    Ok(constraints)
}

fn check_signature(computation: &Computation) -> Result<()> {
    let Computation { name, instrs, parameters, root } = computation;
    ensure!(root.index() < instrs.len(), "the computation {name} has no root instruction");
    let mut count = 0;
    for (id, instr) in computation.iter() {
        if let Op::Parameter { index, .. } = instr.op {
            ensure!(parameters.get(index) == Some(&id), "the computation {name} does not list its parameter {index}");
            count += 1;
        }
    }
    ensure!(count == parameters.len(), "the computation {name} lists a parameter that it does not have");
    Ok(())
}

fn check_aliases(module: &Module) -> Result<()> {
    if module.aliases.is_empty() {
        return Ok(());
    }
    let inputs: Vec<_> = module.entry().parameter_types().flat_map(|ty| ty.leaves()).collect();
    let outputs = module.entry().result_type().leaves();
    let (mut donors, mut takers) = (HashSet::new(), HashSet::new());
    for alias in &module.aliases {
        let input = alias.input;
        ensure!(input < inputs.len(), "an alias names input {input}, but there are {}", inputs.len());
        ensure!(donors.insert(input), "input {input} is in two aliases");
        let Some(output) = alias.output else { continue };
        ensure!(output < outputs.len(), "an alias names output {output}, but there are {}", outputs.len());
        ensure!(takers.insert(output), "output {output} is in two aliases");
        let (from, to) = (inputs[input], outputs[output]);
        ensure!(from.bytes() == to.bytes(), "output {output}, {to}, cannot take the memory of input {input}, {from}");
    }
    Ok(())
}
