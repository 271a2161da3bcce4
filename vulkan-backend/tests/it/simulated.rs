//! The built-in targets' matmuls in the simulator.
//!
//! `VULKHLO_RANDOM_MATMULS` says how many shapes to sweep, and `VULKHLO_RANDOM_SEED` which is the first.

use std::cell::RefCell;
use std::collections::BTreeSet;

use vulkhlo_compiler::target::MatrixShape;
use vulkhlo_compiler::{Advisor, Schedule, Site, lower_advised};
use vulkhlo_core::interpreter;
use vulkhlo_simulator::{Options, Outcome};
use vulkhlo_vulkan::{
    Alone, Element, Error, ForcedProfile, Module, Plan, Result, SymbolValues, Target, Tensor, dump_spirv, lower,
};

use crate::compare::{difference, exact, parts};
use crate::kernels::matmuls::{Case, cases};
use crate::kernels::{check_at, open, parse, small_numbers};
use crate::random_programs::setting;

pub fn targets() -> [Target; 5] {
    Target::BUILT_IN.map(|name| Target::built_in(name).unwrap())
}

/// A fault is an error. The kernels are also dumped, for `spirv-val`.
pub fn run(plan: &Plan, target: &Target, inputs: &[Tensor], max_workgroups: Option<usize>) -> Result<Outcome> {
    plan.spirv(target)?.iter().try_for_each(|words| dump_spirv(words))?;
    let options = Options { seed: plan.buffers.len() as u64, max_workgroups };
    vulkhlo_simulator::run(plan, target, inputs, &options).map_err(|fault| Error::internal(format!("{fault}\n{plan}")))
}

pub fn simulate(module: &Module, target: &Target, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(run(&lower(module, target)?, target, inputs, None)?.outputs)
}

fn inputs(module: &Module, size: i64) -> Vec<Tensor> {
    let (symbols, mut rng) = (SymbolValues::default().with("n", size), fastrand::Rng::with_seed(size as u64));
    module
        .entry()
        .parameter_types()
        .flat_map(|ty| ty.leaves())
        .map(|ty| small_numbers(ty, &symbols, &mut rng))
        .collect()
}

/// Takes any of the candidates that a tuner could, or the first.
struct AnyCandidate(Option<RefCell<fastrand::Rng>>);

impl Advisor for AnyCandidate {
    fn advise(&self, site: &Site) -> Result<Option<Schedule>> {
        Ok(self.0.as_ref().and_then(|rng| rng.borrow_mut().choice(site.candidates())))
    }
}

/// With a seed, each kernel has any of its candidates.
pub fn lower_any(module: &Module, target: &Target, seed: Option<u64>) -> Plan {
    lower_advised(module, target, Some(&AnyCandidate(seed.map(|seed| fastrand::Rng::with_seed(seed).into())))).unwrap()
}

/// Checks each case on each target, every other one with any candidate, and gives the schedules that ran.
fn sweep(targets: &[Target], cases: impl Iterator<Item = Case>) -> BTreeSet<String> {
    let mut schedules = BTreeSet::new();
    for (number, Case { module, sizes }) in (0..).zip(cases) {
        let seed = (number % 2 == 1).then_some(number);
        let plans: Vec<_> = targets.iter().map(|target| lower_any(&module, target, seed)).collect();
        schedules.extend(
            plans.iter().flat_map(Plan::dispatches).map(|it| format!("{}: {}", it.info.label, it.info.schedule)),
        );
        for inputs in sizes.into_iter().map(|size| inputs(&module, size)) {
            let expected = interpreter::run(&module, inputs.clone(), &mut Alone).unwrap();
            for (plan, target) in plans.iter().zip(targets) {
                let wrong = run(plan, target, &inputs, None)
                    .map_or_else(|it| Some(it.to_string()), |it| difference(&it.outputs, &expected, exact));
                assert!(wrong.is_none(), "case {number} on {}: {}\n{module}\n{plan}", target.name, wrong.unwrap());
            }
        }
    }
    schedules
}

#[test]
fn matmuls_and_convolutions_agree_with_the_interpreter() {
    let (first, count) = (setting("VULKHLO_RANDOM_SEED").unwrap_or(0), setting("VULKHLO_RANDOM_MATMULS").unwrap_or(80));
    let schedules = sweep(&targets(), cases(first, count));
    let paths = [
        "convolution on matrices",
        " f16 matrices",
        "bf16 matrices",
        "s8 matrices",
        "transposing",
        "32-bit scalars",
        "64-bit scalars",
        "1 stages",
        "split-K",
        "gemv: B K-major",
        "gemv: B N-major",
        "gemv: A",
    ];
    for path in paths {
        assert!(schedules.iter().any(|schedule| schedule.contains(path)), "no {path} among {schedules:#?}");
    }
}

#[test]
fn bytes_are_multiplied_four_at_a_time_where_there_are_no_matrices() {
    let mut target = Target::built_in("amd").unwrap();
    target.caps.cooperative_matrices.clear();
    let case = |(ty, [m, n, k], [left, right]): (&str, [usize; 3], [usize; 2])| {
        let dims = |free, axis| if axis == 0 { [k, free] } else { [free, k] };
        let module = parse(&format!(
            "main {{ a = {ty}{:?} parameter(0)  b = {ty}{:?} parameter(1)
             r = s32[{m},{n}] dot(a, b), lhs_contracting_dims={{{left}}}, rhs_contracting_dims={{{right}}} }}",
            dims(m, left),
            dims(n, right)
        ));
        Case { module, sizes: vec![0] }
    };
    for shape in [
        ("s8", [64, 64, 128], [1, 1]),
        ("s8", [37, 50, 71], [1, 0]),
        ("u8", [40, 33, 130], [0, 1]),
        ("s8", [1, 300, 512], [1, 1]),
        ("u8", [3, 90, 1023], [1, 1]),
    ] {
        let schedules = sweep(std::slice::from_ref(&target), [case(shape), case(shape)].into_iter());
        assert!(schedules.iter().any(|it| it.contains(&format!("dots of four {}", shape.0))), "{schedules:#?}");
        let without_matrices = open(Some(ForcedProfile::Discrete), Some(|it| it.caps.cooperative_matrices.clear()));
        check_at(&[&without_matrices], &case(shape).module, &[0]);
    }
}

#[test]
fn any_shape_of_matrices_and_subgroups_will_do() {
    for (number, ([m, n, k], lanes)) in
        (0..).zip([([16, 8, 8], 32), ([4, 4, 4], 16), ([8, 8, 32], 8), ([64, 64, 16], 64), ([32, 32, 16], 128)])
    {
        let mut target = Target::built_in(["nvidia", "amd"][number % 2]).unwrap();
        let shape = |(operand, accumulator)| MatrixShape { m, n, k, operand, accumulator };
        target.caps.cooperative_matrices =
            [(Element::F16, Element::F32), (Element::S8, Element::S32)].map(shape).into();
        target.caps.subgroup_size = Some(lanes);
        let schedules = sweep(&[target], cases(1000 + 20 * number as u64, 20));
        assert!(schedules.iter().any(|it| it.contains(&format!("on {m}x{n}x{k} "))), "{schedules:#?}");
    }
}

/// Runs a few workgroups of `[m, k] x [k, n]`, whose operands have K along the given axes, and checks what they wrote.
fn sample(target: &Target, element: &str, [m, n, k]: [usize; 3], [left, right]: [usize; 2]) -> (Plan, Outcome) {
    let dims = |free, axis| if axis == 0 { [k, free] } else { [free, k] };
    let result = if element == "s8" { "s32" } else { "f32" };
    let module = parse(&format!(
        "main {{ a = {element}{:?} parameter(0)  b = {element}{:?} parameter(1)
         r = {result}[{m},{n}] dot(a, b), lhs_contracting_dims={{{left}}}, rhs_contracting_dims={{{right}}} }}",
        dims(m, left),
        dims(n, right)
    ));
    let (plan, inputs) = (lower(&module, target).unwrap(), inputs(&module, 0));
    assert_eq!(plan.dispatch_count(), 1, "{plan}");
    let outcome = run(&plan, target, &inputs, Some(2)).unwrap();

    let [a, b, found] = [&inputs[0], &inputs[1], &outcome.outputs[0]].map(parts);
    let at = |values: &[f64], count, axis, free, step| {
        values[2 * if axis == 0 { step * count + free } else { free * k + step }]
    };
    let computed: Vec<_> = (0..m * n).filter(|&it| outcome.computed[0][it]).collect();
    assert!(computed.contains(&0) && computed.contains(&(m * n - 1)), "{plan}");
    for &it in computed.iter().step_by(7) {
        let sum: f64 = (0..k).map(|step| at(&a, m, left, it / n, step) * at(&b, n, right, it % n, step)).sum();
        assert_eq!(found[2 * it], sum, "at {it} of\n{plan}");
    }
    (plan, outcome)
}

#[test]
fn an_aligned_matmul_has_no_bank_conflict_and_wastes_no_byte() {
    for target in targets() {
        for (element, axes) in [("f32", [1, 0]), ("f16", [1, 0]), ("bf16", [0, 1]), ("s8", [1, 1])] {
            let (plan, Outcome { counters, .. }) = sample(&target, element, [1024; 3], axes);
            let context = format!("{counters:?} on {}:\n{plan}", target.name);
            assert_eq!(counters.bank_conflicts, 0, "{context}");
            assert_eq!(counters.sector_bytes_loaded, counters.bytes_loaded, "{context}");
            assert_eq!(counters.sector_bytes_stored, counters.bytes_stored, "{context}");
            let is_offered = target.caps.cooperative_matrices.iter().any(|shape| shape.operand.name() == element);
            assert_eq!(counters.matrix_operations > 0, is_offered, "{context}");
        }
    }
}

#[test]
fn a_gemv_is_one_coalesced_dispatch_in_either_layout() {
    for target in targets() {
        for (rows, axis) in [(1, 0), (1, 1), (8, 0), (5, 1)] {
            let (plan, Outcome { counters, .. }) = sample(&target, "bf16", [rows, 4096, 512], [1, axis]);
            assert!(plan.to_string().contains("k0 gemv"), "{plan}");
            // The rows, which stay in the cache, may be read in less than whole sectors.
            let limit = if rows == 1 { 1.2 } else { 2.5 } * counters.bytes_loaded as f64;
            assert!(counters.sector_bytes_loaded as f64 <= limit, "{counters:?} on {}:\n{plan}", target.name);
        }
    }
}

#[test]
fn short_dispatches_merge_unless_one_needs_the_other() {
    let dot = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    let module = parse(&format!(
        "main {{ x = f16[40,24] parameter(0)  a = f16[24,48] parameter(1)  b = f16[24,48] parameter(2)
         u = s32[3000] parameter(3)  v = f32[5000] parameter(4)
         p = f32[40,48] dot(x, a), {dot}
         first = negate(u)
         q = f32[40,48] dot(x, b), {dot}
         second = abs(v)
         front = f32[40,24] slice(q), slice={{[0:40], [0:24]}}  back = f32[40,24] slice(q), slice={{[0:40], [24:48]}}
         sum = add(front, back)  gap = subtract(front, back)
         turned = f32[40,48] concatenate(sum, gap), dimensions={{1}}
         r = (f32[40,48], f32[40,48], s32[3000], f32[5000], f32[40,48]) tuple(p, q, first, second, turned) }}"
    ));
    for target in targets().iter().filter(|target| target.caps.max_buffers >= 8) {
        let plan = lower(&module, target).unwrap();
        let labels: Vec<_> = plan.dispatches().map(|it| it.info.label.split(' ').next().unwrap()).collect();
        assert!(labels.len() <= 3 && labels.iter().filter(|&&it| it == "matmul").count() == 1, "{plan}");
    }
    sweep(&targets(), [Case { module, sizes: vec![0] }].into_iter());
}

#[test]
fn kernels_that_only_move_memory_move_it_once() {
    let reducers = "add { a = f32[] parameter(0)  b = f32[] parameter(1)  r = add(a, b) }
                    max { a = f32[] parameter(0)  b = f32[] parameter(1)  r = maximum(a, b) }";
    let rows = |value: &str, reducer: &str| {
        format!(
            "{reducer}_start = f32[] constant(0)
             {reducer}s = f32[64] reduce({value}, {reducer}_start), dimensions={{1}}, to_apply={reducer}
             all_{reducer} = f32[64,4096] broadcast({reducer}s), dimensions={{0}}"
        )
    };
    let softmax = format!(
        "x = f32[64,4096] parameter(0) {} low = subtract(x, all_max)  e = exponential(low) {} r = divide(e, all_add)",
        rows("x", "max"),
        rows("e", "add")
    );
    let norm = format!(
        "x = bf16[64,4096] parameter(0)  wide = f32[64,4096] convert(x)  squares = multiply(wide, wide) {}
         scale = rsqrt(all_add)  normal = multiply(wide, scale)  bent = tanh(normal)  r = bf16[64,4096] convert(bent)",
        rows("squares", "add")
    );
    let transpose =
        |ty| format!("x = {ty}[2,256,512] parameter(0)  r = {ty}[2,512,256] transpose(x), dimensions={{0,2,1}}");
    let sum = "x = f16[64,4096] parameter(0)  y = f16[64,4096] parameter(1)  r = add(x, y)".into();
    for main in [softmax, norm, transpose("f32"), transpose("bf16"), sum] {
        let module = parse(&format!("{reducers} ENTRY main {{ {main} }}"));
        let (inputs, targets) = (inputs(&module, 0), targets());
        let expected = interpreter::run(&module, inputs.clone(), &mut Alone).unwrap();
        let least: usize = inputs.iter().chain(&expected).map(|tensor| tensor.data::<u8>().len()).sum();
        for target in &targets {
            let plan = lower(&module, target).unwrap();
            let Outcome { counters, outputs, .. } = run(&plan, target, &inputs, None).unwrap();
            let moved = counters.sector_bytes_loaded + counters.sector_bytes_stored;
            assert!(moved as f64 <= 1.1 * least as f64, "{counters:?} on {}:\n{plan}", target.name);
            let tolerance = |it: &Tensor| if it.element() == Element::Bf16 { 3e-4 } else { 1e-7 };
            assert_eq!(difference(&outputs, &expected, tolerance), None, "{plan}");
        }
    }
}

#[test]
fn transposes_of_any_size_and_type_go_in_blocks() {
    let case = |(ty, [a, b, c]): (&str, [usize; 3])| {
        let module = parse(&format!(
            "main {{ x = {ty}[{a},{b},{c}] parameter(0)  y = {ty}[{c}] parameter(1)
             turned = {ty}[{c},{b},{a}] transpose(x), dimensions={{2,1,0}}
             spread = {ty}[{c},{b},{a}] broadcast(y), dimensions={{0}}  r = add(turned, spread) }}"
        ));
        Case { module, sizes: vec![0] }
    };
    let mut targets = targets();
    targets.iter_mut().for_each(|target| target.caps.cores = 1);
    for shape in
        [("f32", [33, 2, 71]), ("f16", [130, 1, 36]), ("s8", [44, 3, 33]), ("s64", [32, 1, 65]), ("bf16", [64, 2, 129])]
    {
        let schedules = sweep(&targets, [case(shape), case(shape)].into_iter());
        assert!(schedules.iter().any(|it| it.starts_with("transpose: from axis 0 to 2")), "{schedules:#?}");
    }
}
