//! The entry function: its parameters, its results, and which of them may share memory.

use super::Importer;
use super::symbols::Prologue;
use super::values::{Frame, Value};
use crate::expand::Tiling;
use crate::ir::{Alias, Dim, InstrId, Module, Symbol, TensorType, Type};
use crate::read::Elided;
use crate::stablehlo::tree::{Attr, Operation, Tree};
use crate::stablehlo::{PerDevice, quantized};
use crate::{Error, Result};

/// How `main` is called.
#[derive(Default)]
pub struct Options<'a> {
    /// The value of the first argument, in a module that was exported for several platforms.
    pub platform_index: Option<usize>,
    /// Tensors that the caller passes but `main` does not take, by their positions among all.
    pub dropped: Vec<(usize, TensorType)>,
    /// Whether the caller passes and takes one device's shares of sharded tensors.
    pub per_device: bool,
    pub elided: Elided<'a>,
}

/// The tensors among the entry's parameters.
#[derive(Default)]
struct Inputs {
    tilings: Vec<Tiling>,
    /// Each donated tensor, with the result of `main` that it asks for.
    donated: Vec<Alias>,
}

pub fn import(mut tree: Tree, options: &Options) -> Result<PerDevice> {
    quantized::expand(&mut tree.module);
    let tree = &tree;
    let start = || {
        let mut importer = Importer::new(tree, options.elided)?;
        importer.folds_sizes |= options.platform_index.is_some();
        Ok::<_, Error>(importer)
    };
    let mut importer = start()?;
    let main = importer.main()?;
    let at_main = |error: Error| error.at(&tree.locations[main.location].span);
    let mut prologue = Prologue::default();
    if importer.folds_sizes {
        let mut scout = start()?;
        let (arguments, _) = scout.parameters(main, options, &prologue).map_err(at_main)?;
        scout.define(&main.region(0)?.arguments, arguments, "arguments")?;
        prologue = scout.prologue(main)?;
    }
    importer.entry(main, options, &prologue).map_err(at_main)
}

impl<'t> Importer<'t> {
    /// `main`, or else the one function that is not private.
    fn main(&self) -> Result<&'t Operation> {
        let is_public = |op: &&&Operation| !op.attrs.str("sym_visibility").is_ok_and(|seen| seen == "private");
        match (self.functions.get("main"), &self.functions.values().filter(is_public).collect::<Vec<_>>()[..]) {
            (Some(main), _) | (None, &[main]) => Ok(main),
            _ => Err(Error::invalid("the module has no function @main").help("name the entry function `main`")),
        }
    }

    fn entry(&mut self, main: &'t Operation, options: &Options, prologue: &Prologue) -> Result<PerDevice> {
        let (arguments, inputs) = self.parameters(main, options, prologue)?;
        let returned = self.inline(main.region(0)?, arguments)?;
        self.frame.builder.name = Default::default();

        let (mut results, mut tilings, mut first_outputs) = (Vec::new(), Vec::new(), Vec::new());
        for (index, value) in returned.iter().enumerate() {
            let tiling = match value {
                _ if !options.per_device => None,
                Value::Shard(shard) => self.declared_tiling(main, "res_attrs", index)?.or(Some(shard.tiling.clone())),
                _ => self.declared_tiling(main, "res_attrs", index)?,
            };
            results.push(if let Some(tiling) = &tiling { self.share(value, tiling)? } else { self.instr(value)? });
            first_outputs.push(tilings.len());
            tilings.extend(leaf_tilings(&self.type_of(value), tiling));
        }
        let root = self.pack(&results)?;
        let frame = std::mem::replace(&mut self.frame, Frame::new(""));
        self.finish(frame, root)?;

        let name = self.tree.module.attrs.optional("sym_name", Attr::str)?.unwrap_or("main");
        let mut module = Module::new(name, std::mem::take(&mut self.computations));
        module.aliases = aliases(&module, &inputs.donated, &first_outputs);
        module.constraints = std::mem::take(&mut self.sizes.constraints);
        // Shardings alone do not change what a program computes, so one device can run all of it.
        let is_for_one = !options.per_device && !self.meshes.is_empty() && !module.spans_devices();
        (module.replicas, module.partitions) = (self.replicas, if is_for_one { 1 } else { self.partitions });

        let shardings = |tilings: &[Tiling]| match options.per_device {
            true => tilings.iter().map(|tiling| tiling.sharding(self.partitions)).collect(),
            false => Ok(Vec::new()),
        };
        Ok(PerDevice {
            module: module.checked()?,
            parameters: shardings(&inputs.tilings)?,
            results: shardings(&tilings)?,
            memory_kinds: [memory_kinds(main, "arg_attrs")?, memory_kinds(main, "res_attrs")?],
        })
    }

    fn parameters(&mut self, main: &Operation, options: &Options, prologue: &Prologue) -> Result<(Vec<Value>, Inputs)> {
        let (region, mut values, mut inputs) = (main.region(0)?, Vec::new(), Inputs::default());
        let mut dropped = options.dropped.iter().peekable();
        let mut unknown_sizes = 0;
        for (index, (argument, &location)) in region.arguments.iter().zip(&region.argument_locations).enumerate() {
            let ty = argument.ty.to_ir(&mut |_| {
                unknown_sizes += 1;
                let placeholder = Symbol::new(&format!("_size{unknown_sizes}"));
                Ok(prologue.sizes.get(&placeholder).cloned().unwrap_or_else(|| Dim::from(placeholder)))
            })?;
            if let (0, Some(platform), Type::Tensor(ty)) = (index, options.platform_index, &ty) {
                values.push(self.known_scalar(ty.element, platform));
                continue;
            }
            while let Some((position, ty)) = dropped.next_if(|(position, _)| *position == inputs.tilings.len()) {
                self.unused_parameter(*position, ty)?;
                inputs.tilings.push(Tiling::whole(ty.rank()));
            }

            let attrs = main.attrs_of("arg_attrs", index)?;
            let output = attrs.optional("tf.aliasing_output", Attr::index)?;
            if (output.is_some() || attrs.flag("jax.buffer_donor")?) && ty.as_tensor().is_some() {
                inputs.donated.push(Alias { input: inputs.tilings.len(), output });
            }
            let location = &self.tree.locations[location];
            let name = prologue.names.get(&argument.id).or(location.name.as_ref());
            self.frame.builder.name = name.cloned().unwrap_or_else(|| format!("arg{}", inputs.tilings.len()).into());
            self.frame.builder.span = location.span.clone();
            let tiling = if options.per_device { self.declared_tiling(main, "arg_attrs", index)? } else { None };
            inputs.tilings.extend(leaf_tilings(&ty, tiling.clone()));
            values.push(match (tiling, ty) {
                (Some(tiling), Type::Tensor(ty)) => self.sharded_parameter(&ty, tiling)?,
                (_, ty) => Value::Instr(self.frame.builder.parameter(ty)?),
            });
        }
        for (position, ty) in dropped {
            self.unused_parameter(*position, ty)?;
        }
        Ok((values, inputs))
    }

    fn unused_parameter(&mut self, position: usize, ty: &TensorType) -> Result<InstrId> {
        self.frame.builder.name = format!("arg{position}").into();
        self.frame.builder.parameter(ty.clone())
    }

    fn declared_tiling(&mut self, main: &Operation, list: &str, index: usize) -> Result<Option<Tiling>> {
        let attrs = main.attrs_of(list, index)?;
        if self.partitions > 1 && attrs.optional("mhlo.sharding", Attr::str)?.is_some_and(|text| text != "{replicated}")
        {
            return Err(Error::unsupported("shardings in `mhlo.sharding` are not supported")
                .help("leave `jax_use_shardy_partitioner` on"));
        }
        attrs.optional("sdy.sharding", |sharding| self.tiling(sharding, |_| true))
    }
}

fn memory_kinds(main: &Operation, list: &str) -> Result<Vec<String>> {
    let kind = |attrs: &Attr| Ok(attrs.entries()?.optional("mhlo.memory_kind", Attr::str)?.unwrap_or_default().into());
    main.attrs.items(list)?.iter().map(kind).collect()
}

fn leaf_tilings(ty: &Type, declared: Option<Tiling>) -> Vec<Tiling> {
    match (declared, ty) {
        (Some(tiling), Type::Tensor(_)) if !tiling.is_whole() => vec![tiling],
        _ => ty.leaves().into_iter().map(|leaf| Tiling::whole(leaf.rank())).collect(),
    }
}

/// A donation is a hint, so one whose result is not plainly of the same size is left to the compiler to place.
fn aliases(module: &Module, donated: &[Alias], first_outputs: &[usize]) -> Vec<Alias> {
    let inputs: Vec<_> = module.entry().parameter_types().flat_map(Type::leaves).collect();
    let outputs = module.entry().result_type().leaves();
    let placed = |&Alias { input, output }: &Alias| {
        let output = output.and_then(|result| first_outputs.get(result)).copied();
        let fits = |output: &usize| outputs.get(*output).is_some_and(|ty| ty.bytes() == inputs[input].bytes());
        Alias { input, output: output.filter(fits) }
    };
    donated.iter().map(placed).collect()
}
