//! Reading and writing HLO.

mod collectives;
mod files;
mod limits;
mod mutation;
mod optimized;
mod refusals;
mod round_trip;

use vulkhlo_core::collectives::Alone;
use vulkhlo_core::ir::{Module, Tensor};
use vulkhlo_core::read::read_module;
use vulkhlo_core::{Span, hlo, interpreter};
use vulkhlo_proto::prost::Message;

const EVERY_OP: &str = include_str!("../../hlo/every_op.hlo");
const COLLECTIVES: &str = include_str!("../../hlo/collectives.hlo");
const OPTIMIZED: &str = include_str!("../../hlo/optimized.hlo");
const SAMPLES: [&str; 3] = [EVERY_OP, COLLECTIVES, OPTIMIZED];

#[track_caller]
fn read(input: impl AsRef<[u8]>) -> Module {
    read_module(input.as_ref(), "m.hlo").unwrap()
}

#[track_caller]
fn assert_refused(input: impl AsRef<[u8]>, expected: &str) {
    match read_module(input.as_ref(), "m.hlo") {
        Ok(module) => panic!("expected `{expected}`, but read\n{module}"),
        Err(error) => assert!(error.to_string().contains(expected), "expected `{expected}` in: {error}"),
    }
}

/// A module of one computation with the given instructions, which begin on line 3.
fn entry(instructions: &str) -> String {
    format!("HloModule m\nENTRY main {{\n{instructions}\n}}\n")
}

fn binary(module: &Module) -> Vec<u8> {
    hlo::to_proto(module).unwrap().encode_to_vec()
}

fn text_proto(module: &Module) -> String {
    hlo::print_text_proto(&hlo::to_proto(module).unwrap()).unwrap()
}

fn run(module: &Module, inputs: Vec<Tensor>) -> Vec<Tensor> {
    interpreter::run(module, inputs, &mut Alone).unwrap()
}

/// The module without what printing may change: the names of instructions, and their places in the file.
fn anonymous(mut module: Module) -> Module {
    for instr in module.computations.iter_mut().flat_map(|computation| &mut computation.instrs) {
        (instr.name, instr.span) = ("".into(), Span::default());
    }
    module
}
