//! What an `XlaBuilder` has been told so far.
//!
//! A dynamic dimension, which a parameter declares with a negative size, is a fresh symbol with an upper bound. XLA
//! lets such a dimension meet another of the same bound, or a static one of that size. Here an op that needs this
//! settles it: the two symbols become one, or the symbol becomes its bound, in all that was built before too.

use std::collections::{BTreeMap, BTreeSet};

use crate::ir::{self, Alias, CompId, Computation, Constraint, Dim, InstrId, Module, Op, Relation, Symbol, Type};
use crate::{Error, Result, Span};

type Substitution = BTreeMap<Symbol, Dim>;

#[derive(Clone, Debug)]
pub struct Graph {
    name: String,
    body: ir::Builder,
    callees: Vec<Computation>,
    constraints: Vec<Constraint>,
    dynamic: Vec<DynamicDim>,
    /// What the symbols of dynamic dimensions have been replaced by, in order.
    settled: Vec<Substitution>,
    /// Each donated parameter's number, and the member of the result that takes its memory if one was named.
    pub donated: Vec<(i64, Option<i64>)>,
}

#[derive(Clone, Debug)]
struct DynamicDim {
    symbol: Symbol,
    bound: i64,
    parameter: usize,
    /// Whether the parameter is declared as `[-1]`.
    takes_scalar: bool,
}

/// A finished module, and what its dynamic dimensions add to it.
pub struct Built {
    pub module: Module,
    /// The module with each dynamic dimension at its bound, if it has any.
    pub at_bounds: Option<Result<Module>>,
    /// The inputs, counted in leaves, that are declared as `[-1]`.
    pub scalar_inputs: Vec<usize>,
}

impl Graph {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            body: ir::Builder::new(name),
            callees: Vec::new(),
            constraints: Vec::new(),
            dynamic: Vec::new(),
            settled: Vec::new(),
            donated: Vec::new(),
        }
    }

    pub fn ty(&self, id: InstrId) -> &Type {
        self.body.ty(id)
    }

    /// Sets the place of the next instructions.
    pub fn set_span(&mut self, span: Span) {
        self.body.span = span;
    }

    /// Adds an instruction, settling dynamic dimensions if that is what it takes.
    pub fn push(&mut self, op: Op, operands: &[InstrId], name: &str) -> Result<InstrId> {
        let mut op = self.settled.iter().fold(op, |op, by| op.map_dims(|dim| substitute(dim, by)));
        if let Some(by) = self.settlement(&op, operands) {
            self.callees = substitute_in(&self.callees, &by);
            self.constraints = substitute_constraints(&self.constraints, &by);
            let span = self.body.span.clone();
            self.body = replay(&self.name, self.body.instrs(), &self.callees, &by)?;
            self.body.span = span;
            op = op.map_dims(|dim| substitute(dim, &by));
            self.settled.push(by);
        }
        self.body.name = name.into();
        self.body.push(op, operands, &self.callees)
    }

    /// The mildest change to dynamic dimensions that makes an op valid, if it needs one.
    fn settlement(&self, op: &Op, operands: &[InstrId]) -> Option<Substitution> {
        let is_valid = |by: &Substitution| {
            let types: Vec<_> = operands.iter().map(|&id| self.ty(id).map_dims(&mut |d| substitute(d, by))).collect();
            let op = op.map_dims(|dim| substitute(dim, by));
            ir::infer(&op, &types.iter().collect::<Vec<_>>(), &self.callees).is_ok()
        };
        if self.dynamic.is_empty() || is_valid(&Substitution::new()) {
            return None;
        }
        let sizes = operands.iter().flat_map(|&id| self.ty(id).leaves()).flat_map(|tensor| &tensor.dims);
        let symbols: BTreeSet<_> = sizes.flat_map(Dim::symbols).collect();
        let involved: Vec<_> = self.dynamic.iter().filter(|dim| symbols.contains(&dim.symbol)).collect();

        let merge = |dim: &&DynamicDim| {
            let first = involved.iter().find(|other| other.bound == dim.bound).unwrap_or(dim);
            (dim.symbol.clone(), Dim::from(first.symbol.clone()))
        };
        let merge_all = involved.iter().map(merge).collect();
        let fix_one = involved.iter().map(|&dim| at_bounds([dim]));
        std::iter::once(merge_all).chain(fix_one).chain([at_bounds(involved.iter().copied())]).find(is_valid)
    }

    /// The sizes that a parameter declares, with a new symbol for each negative one.
    pub fn declare(&mut self, parameter: usize, sizes: &[i64]) -> Vec<Dim> {
        let declare = |&size: &i64| {
            if size >= 0 {
                return size.into();
            }
            let symbol = Symbol::new(&format!("dynamic_{}", self.dynamic.len()));
            let (bound, takes_scalar) = (size.saturating_neg(), sizes == [-1]);
            self.dynamic.push(DynamicDim { symbol: symbol.clone(), bound, parameter, takes_scalar });
            symbol.into()
        };
        sizes.iter().map(declare).collect()
    }

    /// A size with each dynamic dimension at its bound.
    pub fn bound_of(&self, size: &Dim) -> Dim {
        substitute(size, &at_bounds(&self.dynamic))
    }

    /// Adds a module's computations, and gives the place of its entry.
    pub fn import(&mut self, module: &Module) -> CompId {
        let first = self.callees.len();
        let moved = |id: CompId| CompId::new(first + id.index());
        for computation in &module.computations {
            let mut computation = computation.clone();
            computation.instrs.iter_mut().for_each(|instr| instr.op = instr.op.map_callees(moved));
            self.callees.push(computation);
        }
        self.constraints.extend_from_slice(&module.constraints);
        moved(module.entry)
    }

    pub fn region(&self, root: InstrId, variables: &[InstrId]) -> Result<(Module, Vec<InstrId>)> {
        super::region::extract(self.body.instrs(), &self.callees, root, variables)
    }

    pub fn build(&self, root: InstrId) -> Result<Built> {
        let mut module = self.module(self.body.clone().finish(root)?)?;
        let entry = module.entry().clone();
        let parameters: Vec<_> = entry.parameter_types().collect();
        let mut scalar_inputs = Vec::new();
        for DynamicDim { symbol, bound, parameter, takes_scalar } in &self.dynamic {
            if *takes_scalar && parameters[*parameter].as_tensor().is_some() {
                scalar_inputs.push(count_leaves(parameters[..*parameter].iter().copied()));
            }
            let size = self.settled.iter().fold(Dim::from(symbol.clone()), |size, by| substitute(&size, by));
            if size.as_constant().is_none() {
                module.constraints.push(Constraint {
                    value: Dim::from(*bound) - &size,
                    relation: Relation::IsNotNegative,
                    message: format!("a dynamic dimension of parameter {parameter} is {{0}}, but its bound is {bound}"),
                    arguments: vec![size],
                });
            }
        }
        let fixed = || {
            let by = at_bounds(&self.dynamic);
            let computations = substitute_in(&module.computations, &by);
            let constraints = substitute_constraints(&self.constraints, &by);
            let aliases = self.module(computations[module.entry.index()].clone())?.aliases;
            Module { aliases, constraints, ..Module::new(&self.name, computations) }.checked()
        };
        let at_bounds = (!self.dynamic.is_empty()).then(fixed);
        Ok(Built { module: module.checked()?, at_bounds, scalar_inputs })
    }

    fn module(&self, entry: Computation) -> Result<Module> {
        let aliases: Result<Vec<_>> = self.donated.iter().map(|&(from, to)| aliases(&entry, from, to)).collect();
        let computations = self.callees.iter().cloned().chain([entry]).collect();
        let module = Module::new(&self.name, computations);
        Ok(Module { aliases: aliases?.concat(), constraints: self.constraints.clone(), ..module })
    }
}

fn substitute(size: &Dim, by: &Substitution) -> Dim {
    size.substitute(&|symbol| by.get(symbol).cloned())
}

fn at_bounds<'a>(dims: impl IntoIterator<Item = &'a DynamicDim>) -> Substitution {
    dims.into_iter().map(|dim| (dim.symbol.clone(), dim.bound.into())).collect()
}

fn substitute_in(computations: &[Computation], by: &Substitution) -> Vec<Computation> {
    let mut computations = computations.to_vec();
    computations.iter_mut().for_each(|computation| computation.replace_dims(|dim| substitute(dim, by)));
    computations
}

fn substitute_constraints(constraints: &[Constraint], by: &Substitution) -> Vec<Constraint> {
    let mut constraints = constraints.to_vec();
    for dim in constraints.iter_mut().flat_map(|it| it.arguments.iter_mut().chain([&mut it.value])) {
        *dim = substitute(dim, by);
    }
    constraints
}

/// Builds the same instructions again, under the same ids, with symbols replaced.
fn replay(name: &str, instrs: &[ir::Instr], callees: &[Computation], by: &Substitution) -> Result<ir::Builder> {
    let mut body = ir::Builder::new(name);
    for instr in instrs {
        (body.name, body.span) = (instr.name.clone(), instr.span.clone());
        body.push(instr.op.map_dims(|dim| substitute(dim, by)), &instr.operands, callees)?;
    }
    Ok(body)
}

fn count_leaves<'a>(types: impl IntoIterator<Item = &'a Type>) -> usize {
    types.into_iter().map(|ty| ty.leaves().len()).sum()
}

/// One of `types`, and the number of leaves before it.
fn locate<'a>(types: &[&'a Type], number: i64, what: &str) -> Result<(&'a Type, usize)> {
    let index = usize::try_from(number).ok().filter(|&index| index < types.len());
    let index = index.ok_or_else(|| Error::invalid(format!("an alias names {what} {number}, of {}", types.len())))?;
    Ok((types[index], count_leaves(types[..index].iter().copied())))
}

/// The aliases that give each leaf of a parameter to the same leaf of a member of the result.
fn aliases(entry: &Computation, parameter: i64, member: Option<i64>) -> Result<Vec<Alias>> {
    let (from, first_input) = locate(&entry.parameter_types().collect::<Vec<_>>(), parameter, "parameter")?;
    let members: Vec<_> = match entry.result_type() {
        Type::Tuple(members) => members.iter().collect(),
        only => vec![only],
    };
    let target = member.map(|member| locate(&members, member, "output")).transpose()?;
    if let (Some((to, _)), Some(member)) = (target, member)
        && to != from
    {
        return Err(Error::invalid(format!("output {member} is {to}, and cannot alias parameter {parameter}, {from}")));
    }

    let alias = |leaf| Alias { input: first_input + leaf, output: target.map(|(_, first)| first + leaf) };
    Ok((0..from.leaves().len()).map(alias).collect())
}
