//! Long chains and deep nests neither overflow the stack nor take more than linear time.

use std::fmt::Write;

use vulkhlo_core::limits::MAX_CALL_DEPTH;

use super::{lower, random_inputs, read, run};

fn check(text: &str) -> usize {
    let module = read(text);
    let (lowered, inputs) = (lower(&module), random_inputs(&module));
    assert_eq!(run(&lowered, &inputs), run(&module, &inputs));
    lowered.entry().instrs.len()
}

#[test]
fn a_slice_of_a_long_chain_of_concatenations() {
    let mut text = "main { x0 = s32[2] parameter(0)\n y = s32[1] parameter(1)\n".to_string();
    for link in 0..1000 {
        writeln!(text, "x{} = concatenate(x{link}, y), dimensions={{0}}", link + 1).unwrap();
    }
    check(&(text + "first = slice(x1000), slice={[0:1]} }"));
}

#[test]
fn a_long_chain_of_transposes_vanishes() {
    let mut text = "main { x0 = s32[2,3] parameter(0)\n".to_string();
    for link in 0..4000 {
        writeln!(text, "x{} = transpose(x{link}), dimensions={{1,0}}", link + 1).unwrap();
    }
    assert_eq!(check(&(text + "}")), 2);
}

#[test]
fn loops_nested_as_deep_as_allowed() {
    let mut text = "negative { x = s32[] parameter(0)\n zero = s32[] constant(0)\n c = compare(x, zero), direction=LT }
                    level0 { x = s32[] parameter(0)\n y = not(x) }\n"
        .to_string();
    for level in 0..MAX_CALL_DEPTH {
        let inner = format!("y = while(x), condition=negative, body=level{level}");
        writeln!(text, "level{} {{ x = s32[] parameter(0)\n {inner} }}", level + 1).unwrap();
    }
    check(&text);
}
