//! No damaged file makes a reader panic, and whatever is read can be written and read again.

use super::*;

fn check(input: &[u8]) -> vulkhlo_core::Result<()> {
    let text = hlo::print(&read_module(input, "m")?).unwrap();
    assert_eq!(hlo::print(&read(&text)).unwrap(), text);
    Ok(())
}

fn protos() -> [vulkhlo_proto::xla::HloModuleProto; 3] {
    SAMPLES.map(|sample| hlo::parse_text(sample).unwrap())
}

#[test]
fn mutation_of_hlo_text() {
    vulkhlo_fuzz::run(&SAMPLES, 1000, check);
}

#[test]
fn mutation_of_hlo_protos() {
    vulkhlo_fuzz::run(&protos().map(|proto| proto.encode_to_vec()), 1000, check);
}

#[test]
fn mutation_of_hlo_text_protos() {
    vulkhlo_fuzz::run(&protos().map(|proto| hlo::print_text_proto(&proto).unwrap()), 300, check);
}
