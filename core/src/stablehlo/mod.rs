//! StableHLO: MLIR text, portable bytecode and `jax.export`'s container in, and MLIR text out.
//!
//! Text and bytecode parse to one generic tree, and one importer turns that into the IR.

mod bytecode;
mod exported;
mod import;
mod names;
mod print;
mod quantized;
mod sharding;
mod text;
mod tree;

pub use self::exported::is_exported;
pub use self::print::print;
pub use self::sharding::Sharding;
use crate::ir::Module;
use crate::read::Elided;
use crate::{Error, Result};

/// A program for several devices, as each of them runs it.
#[derive(Clone, Debug)]
pub struct PerDevice {
    /// Takes and gives one device's shares.
    pub module: Module,
    /// How each tensor among the parameters is shared out.
    pub parameters: Vec<Sharding>,
    /// How each tensor among the results is shared out.
    pub results: Vec<Sharding>,
    /// The `mhlo.memory_kind` of each argument of `main`, and of each result. It is empty where none is stated.
    pub memory_kinds: [Vec<String>; 2],
}

/// Whether the bytes start as MLIR bytecode does.
pub fn is_bytecode(bytes: &[u8]) -> bool {
    bytes.starts_with(bytecode::MAGIC)
}

/// Reads MLIR text. `file` is its name, for messages.
pub fn read_text(text: &str, file: &str) -> Result<Module> {
    read_elided_text(text, file, None)
}

pub(crate) fn read_elided_text(text: &str, file: &str, elided: Elided) -> Result<Module> {
    let options = import::Options { elided, ..Default::default() };
    let read = || import::import(text::parse(text, Some(file.into()))?, &options);
    read().map(|program| program.module).map_err(|error| error.in_file(file))
}

/// Reads a portable artifact: MLIR bytecode in the VHLO dialect.
pub fn read_bytecode(bytes: &[u8]) -> Result<Module> {
    Ok(import::import(bytecode::parse(bytes)?, &import::Options::default())?.module)
}

/// Reads what `jax.export.Exported.serialize` writes. The parameters are the flattened arguments of the function.
pub fn read_exported(bytes: &[u8]) -> Result<Module> {
    let (module, options) = exported::open(bytes)?;
    Ok(import::import(bytecode::parse(module)?, &options)?.module)
}

/// Reads bytecode or text whose `main` takes and gives sharded tensors, as JAX hands it to a PJRT plugin.
///
/// The body of an `sdy.manual_computation` works on one device's shares. Any other op gathers its operands, and
/// every device computes all of it, which is right for any program, but no faster than one device.
pub fn read_per_device(bytes: &[u8]) -> Result<PerDevice> {
    let tree =
        if is_bytecode(bytes) { bytecode::parse(bytes) } else { text::parse(&String::from_utf8_lossy(bytes), None) };
    import::import(tree?, &import::Options { per_device: true, ..Default::default() })
}

fn unknown_op(name: &str) -> Error {
    let help = match name.split_once('.') {
        Some(("stablehlo", "infeed" | "outfeed" | "send" | "recv")) => "pass data as parameters and results",
        Some(("stablehlo", "einsum" | "unary_einsum" | "torch_index_select" | "cross-replica-sum")) => {
            "replace it first, with the pass `stablehlo-legalize-deprecated-ops`"
        }
        Some(("chlo", _)) => "expand it first, with the pass `chlo-legalize-to-stablehlo`",
        Some(("mhlo", _)) => "pass the module as it was before XLA optimized it, or as HLO",
        Some(("vhlo", _)) => "pass the portable artifact itself, or its StableHLO text",
        _ => "only the ops of StableHLO 1.25 and older are known",
    };
    Error::unsupported(format!("the op `{}` is not supported", name.escape_debug())).help(help)
}
