//! No damaged file makes a reader panic, and whatever is read can be written and read again.

use super::*;
use crate::mutate;

fn check(input: &[u8]) {
    let Ok(module) = read_module(input, "m") else { return };
    let text = hlo::print(&module).unwrap();
    assert_eq!(hlo::print(&read(&text)).unwrap(), text);
}

fn protos() -> [vulkhlo_proto::xla::HloModuleProto; 3] {
    SAMPLES.map(|sample| hlo::parse_text(sample).unwrap())
}

#[test]
fn mutation_of_hlo_text() {
    mutate::run(&SAMPLES.map(Vec::from), 1000, check);
}

#[test]
fn mutation_of_hlo_protos() {
    mutate::run(&protos().map(|proto| proto.encode_to_vec()), 1000, check);
}

#[test]
fn mutation_of_hlo_text_protos() {
    mutate::run(&protos().map(|proto| hlo::print_text_proto(&proto).unwrap().into_bytes()), 300, check);
}
