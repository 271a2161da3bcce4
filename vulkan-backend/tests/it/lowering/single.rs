//! A symbolic program has a second version for a single row.

use vulkhlo_compiler::plan::{Home, Step};
use vulkhlo_compiler::{Plan, lower};
use vulkhlo_core::Dim;

use super::{DEVICES, Module, labels, module};
use crate::kernels::check_at;
use crate::simulated::targets;

/// Two layers on so many rows, one of them with constant weights, and then `rest`.
fn layers(size: &Dim, rest: &str) -> Module {
    let rows = 777;
    let weights = Vec::from_iter((0..64 * 80).map(|it| (it % 7 - 3).to_string())).join(",");
    let main = format!(
        "x = f32[{rows},96] parameter(0)  a = f32[96,64] parameter(1)
         flat = f32[5120] constant({{{weights}}})  b = f32[64,80] reshape(flat)
         h = f32[{rows},64] dot(x, a), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}  positive = abs(h)
         y = f32[{rows},80] dot(positive, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}} {rest}"
    );
    let mut module = module("", &main);
    let mut replace = |dim: &Dim| if *dim == rows { size.clone() } else { dim.clone() };
    for instr in module.computations.iter_mut().flat_map(|computation| &mut computation.instrs) {
        (instr.op, instr.ty) = (instr.op.map_dims(&mut replace), instr.ty.map_dims(&mut replace));
    }
    module
}

fn schedules(steps: &[Step]) -> Vec<String> {
    let schedule = |step: &Step| if let Step::Dispatch(it) = step { it.info.schedule.clone() } else { String::new() };
    labels(steps).into_iter().chain(steps.iter().map(schedule)).collect()
}

fn versions(plan: &Plan) -> Option<&[Vec<Step>; 2]> {
    if let [Step::BySize { branches, .. }] = &plan.steps[..] { Some(branches) } else { None }
}

#[test]
fn one_row_runs_the_kernels_of_a_static_program() {
    for target in targets().iter().chain([DEVICES[0].target()]) {
        let [symbolic, fixed] = [Dim::symbol("n"), Dim::ONE].map(|rows| lower(&layers(&rows, ""), target).unwrap());
        assert_eq!(schedules(&versions(&symbolic).unwrap()[0]), schedules(&fixed.steps), "{symbolic}");
        let constants = symbolic.buffers.iter().filter(|it| matches!(it.home, Home::Constant(_)));
        assert_eq!(constants.count(), 1, "{symbolic}");
    }
    check_at(&DEVICES.each_ref(), &layers(&Dim::symbol("n"), ""), &[1, 2, 1, 19, 0]);
}

#[test]
fn a_program_that_sums_over_its_rows_has_one_version() {
    let gradient = "g = f32[96,80] dot(x, y), lhs_contracting_dims={0}, rhs_contracting_dims={0}";
    assert!(versions(&lower(&layers(&Dim::symbol("n"), gradient), &targets()[0]).unwrap()).is_none());
}
