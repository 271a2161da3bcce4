//! Attention as one kernel: in the simulator on each built-in target, and on the device with a GPU's profiles.
//!
//! `VULKHLO_RANDOM_ATTENTIONS` says how many to sweep, and `VULKHLO_RANDOM_SEED` which is the first.

use std::collections::BTreeSet;

use fastrand::Rng;
use vulkhlo_compiler::{Advisor, Schedule, Site, lower_advised};
use vulkhlo_core::{ElementType, XlaBuilder, XlaOp, interpreter};
use vulkhlo_vulkan::{
    Alone, Device, DeviceOptions, DeviceSessionHandler, Dim, Element, Executable, Feature, ForcedProfile, Module, Plan,
    Result, SymbolValues, Target, Tensor, lower,
};

use crate::compare::{difference, parts};
use crate::kernels::{ANDROID, APPLE, DISCRETE, execute};
use crate::random_programs::setting;
use crate::simulated::{lower_any, run, targets};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mask {
    None,
    Causal,
    /// From 10 to 250 keys ahead.
    Window,
    /// The first rows see no key.
    Late,
    Nothing,
    /// A parameter, by query and key.
    Given,
}

/// What keeps a program from being attention.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Twist {
    None,
    SoftmaxOfQueries,
    ScoresAreAResult,
    Dropout,
}

#[derive(Clone, Debug)]
struct Attention {
    element: ElementType,
    /// The heads of keys, and how many heads of queries each serves.
    heads: [usize; 2],
    /// The queries and the keys.
    lengths: [Dim; 2],
    /// Of a key and of a value.
    widths: [usize; 2],
    mask: Mask,
    /// A masked score. If it `is_added`, the others get zero.
    hidden: f64,
    is_added: bool,
    has_bias: bool,
    has_cap: bool,
    /// Whether the softmax's NaN become 0.
    drops_nan: bool,
    is_gradient: bool,
    twist: Twist,
}

impl Attention {
    fn plain(element: ElementType, queries: impl Into<Dim>, keys: impl Into<Dim>) -> Self {
        Self {
            element,
            heads: [1, 1],
            lengths: [queries.into(), keys.into()],
            widths: [16, 16],
            mask: Mask::None,
            hidden: -2.4e38,
            is_added: false,
            has_bias: false,
            has_cap: false,
            drops_nan: false,
            is_gradient: false,
            twist: Twist::None,
        }
    }

    fn random(rng: &mut Rng) -> Self {
        let length = |rng: &mut Rng, sizes: &[i64]| match rng.u8(..6) {
            0 => Dim::symbol("n"),
            _ => sizes[rng.usize(..sizes.len())].into(),
        };
        let element = [ElementType::F32, ElementType::F16, ElementType::Bf16][rng.usize(..3)];
        let is_gradient = rng.u8(..3) == 0;
        let (queries, keys) =
            (length(rng, &[1, 3, 16, 33, 70][usize::from(is_gradient)..]), length(rng, &[17, 32, 65, 150, 290]));
        let mask = [Mask::None, Mask::Causal, Mask::Window, Mask::Late, Mask::Given][rng.usize(..5)];
        // An infinite mask of a whole row gives NaN, which a gradient need not spread over the skipped tiles.
        let hidden = [-2.4e38, -1e9, -1e4, f64::NEG_INFINITY][rng.usize(..if is_gradient { 3 } else { 4 })];
        Self {
            heads: [rng.usize(1..=2), [1, 1, 2, 3][rng.usize(..4)]],
            widths: [[5, 8, 16, 40][rng.usize(..4)], [3, 16, 24, 72][rng.usize(..4)]],
            mask,
            hidden,
            // Adding to a large number would leave of a row that is all masked only how its scores were rounded.
            is_added: rng.bool() && hidden < -1e30,
            has_bias: rng.u8(..4) == 0,
            has_cap: rng.u8(..4) == 0,
            is_gradient,
            ..Self::plain(element, queries, keys)
        }
    }

    fn module(&self) -> Module {
        let build = || -> Result<Module> {
            let builder = XlaBuilder::new("attention");
            let mut count = 0;
            let mut input = |element, dims: &[Dim]| {
                count += 1;
                builder.parameter_dyn(count - 1, element, dims, "x")
            };
            let ([heads, group], [width, columns]) = (self.heads.map(Dim::from), self.widths.map(Dim::from));
            let [queries, keys] = self.lengths.clone();
            let q = input(self.element, &[queries.clone(), heads.clone(), group.clone(), width.clone()])?;
            let k = input(self.element, &[keys.clone(), heads.clone(), width])?;
            let v = input(self.element, &[keys, heads.clone(), columns.clone()])?;
            let scores = self.scores(&q, &k, &mut input)?;
            let mut weights = scores.softmax(if self.twist == Twist::SoftmaxOfQueries { -2 } else { -1 })?;
            if self.drops_nan {
                weights = weights.ne(&weights)?.select(&weights.scalar_like(0.0)?, &weights)?;
            }
            if self.twist == Twist::Dropout {
                let zero = weights.scalar_like(0.0)?;
                weights = input(ElementType::Pred, &weights.dims_dyn()?)?.select(&(&weights + &weights)?, &zero)?;
            }
            let result = weights.convert(q.ty()?)?.einsum2(&v, "hgqk,khf->hgqf")?.transpose(&[2, 0, 1, 3])?;
            let mut results = vec![result.clone()];
            if self.is_gradient {
                let slope = input(self.element, &[queries, heads, group, columns])?;
                results = (result * slope)?.reduce_sum(&[0, 1, 2, 3], false)?.grad(&[&q, &k, &v])?;
            }
            results.extend((self.twist == Twist::ScoresAreAResult).then_some(scores));
            Ok(Module::clone(builder.tuple(&results)?.build()?.module()?))
        };
        build().unwrap()
    }

    /// `[head, group, query, key]`.
    fn scores(
        &self,
        q: &XlaOp,
        k: &XlaOp,
        input: &mut dyn FnMut(ElementType, &[Dim]) -> Result<XlaOp>,
    ) -> Result<XlaOp> {
        let dot = q
            .dot_general_with_type(k, &[3], &[2], &[1], &[1], ElementType::F32.primitive_type())?
            .transpose(&[0, 2, 1, 3])?;
        let (dims, mut scores) = (dot.dims_dyn()?, (&dot * dot.scalar_like(0.7)?)?);
        if self.has_cap {
            scores = (scores.tanh()? * scores.scalar_like(3.0)?)?;
        }
        if self.has_bias {
            scores = (scores + input(ElementType::F32, &self.lengths)?.broadcast_dyn(&dims[..2])?)?;
        }
        let position = |axis| q.builder().iota_dyn(ElementType::S32, &self.lengths, axis);
        let (behind, number) = ((position(0)? - position(1)?)?, |value: i32| q.builder().c0(value));
        let visible = match self.mask {
            Mask::None => return Ok(scores),
            Mask::Causal => behind.ge(&number(0)?)?,
            Mask::Window => (behind + number(130)?)?.abs()?.le(&number(120)?)?,
            Mask::Late => behind.ge(&number(2)?)?,
            Mask::Nothing => position(1)?.lt(&number(0)?)?,
            Mask::Given => input(ElementType::Pred, &self.lengths)?,
        };
        let (visible, hidden) = (visible.broadcast_dyn(&dims[..2])?, scores.scalar_like(self.hidden)?);
        match self.is_added {
            true => &scores + visible.select(&scores.scalar_like(0.0)?, &hidden)?,
            false => visible.select(&scores, &hidden),
        }
    }
}

/// Floats from -1 to 1, and predicates of which half are true.
fn inputs(module: &Module, size: i64) -> Vec<Tensor> {
    let (symbols, mut rng) = (SymbolValues::default().with("n", size), Rng::with_seed(size as u64));
    let types = module.entry().parameter_types().flat_map(|ty| ty.leaves());
    types
        .map(|ty| {
            let dims: Vec<_> = ty.dims.iter().map(|dim| dim.eval(&symbols).unwrap() as usize).collect();
            let mut number = || if ty.element.is_float() { 2.0 * rng.f32() - 1.0 } else { rng.u8(..2).into() };
            let numbers: Vec<_> = (0..dims.iter().product()).map(|_| number()).collect();
            interpreter::convert(&Tensor::from_slice(Element::F32, dims, &numbers).unwrap(), ty.element).unwrap()
        })
        .collect()
}

/// A few roundings of the largest result.
fn tolerance(expected: &Tensor) -> f64 {
    let largest = parts(expected).into_iter().filter(|it| it.is_finite()).fold(0.01, |a, b| b.abs().max(a));
    largest
        * match expected.element() {
            Element::Bf16 => 2e-2,
            Element::F16 => 3e-3,
            _ => 1e-5,
        }
}

fn sweeps(plan: &Plan) -> usize {
    plan.dispatches().filter(|it| it.info.label.starts_with("attention")).count()
}

/// Compares each target's results with the interpreter's, and gives the plans.
fn check(case: &Attention, seed: u64, change: impl Fn(&mut [Tensor])) -> Vec<Plan> {
    let module = case.module();
    let mut inputs = inputs(&module, [1, 40, 131][seed as usize % 3]);
    change(&mut inputs);
    let expected = interpreter::run(&module, inputs.clone(), &mut Alone).unwrap();
    let on = |target: &Target| {
        let plan = lower_any(&module, target, (seed % 2 == 1).then_some(seed));
        let wrong = run(&plan, target, &inputs, None)
            .map_or_else(|it| Some(it.to_string()), |it| difference(&it.outputs, &expected, tolerance));
        assert!(wrong.is_none(), "seed {seed} on {}: {}\n{case:?}\n{plan}", target.name, wrong.unwrap());
        plan
    };
    targets().iter().map(on).collect()
}

#[test]
fn any_attention_agrees_with_the_interpreter() {
    let first = setting("VULKHLO_RANDOM_SEED").unwrap_or(0);
    let mut schedules = BTreeSet::new();
    for seed in (first..).take(setting("VULKHLO_RANDOM_ATTENTIONS").unwrap_or(30) as usize) {
        let case = Attention::random(&mut Rng::with_seed(seed));
        for plan in check(&case, seed, |_| {}) {
            // A symbolic plan may have a second version for one row. The three gradients may share a dispatch.
            let versions = 1 + usize::from(plan.to_string().contains("if n is 1"));
            assert!(
                if case.is_gradient { 3 * versions..=5 * versions } else { versions..=versions }
                    .contains(&sweeps(&plan)),
                "seed {seed}: {case:?}\n{plan}"
            );
            schedules.extend(plan.dispatches().map(|it| format!("{}: {}", it.info.label, it.info.schedule)));
        }
    }
    for path in [" f16 matrices", "bf16 matrices", "scalars", "keys split", "split-key sum", "in registers"] {
        assert!(schedules.iter().any(|schedule| schedule.contains(path)), "no {path} among {schedules:#?}");
    }
}

#[test]
fn the_device_agrees_too() {
    for seed in 100..112 {
        let (case, device) = (Attention::random(&mut Rng::with_seed(seed)), [&*DISCRETE, &*APPLE, &*ANDROID]);
        let (module, device) = (case.module(), device[seed as usize % 3]);
        assert!(sweeps(&device.plan(&module).unwrap()) > 0, "{case:?}");
        let inputs = inputs(&module, 90);
        let found = execute(&Executable::compile(device, &module).unwrap(), &inputs);
        let expected = interpreter::run(&module, inputs, &mut Alone).unwrap();
        assert_eq!(difference(&found, &expected, tolerance), None, "{case:?}");
    }
}

/// Takes one of the candidates that keep the scores in registers, where a sweep has any.
struct InRegisters(usize);

impl Advisor for InRegisters {
    fn advise(&self, site: &Site) -> Result<Option<Schedule>> {
        let mut candidates = site.candidates();
        candidates.retain(|it| matches!(it, Schedule::Attention(sweep) if sweep.in_registers));
        Ok(candidates.into_iter().cycle().nth(self.0))
    }
}

#[test]
fn scores_stay_in_registers_where_matrices_have_functions() {
    let (nvidia, first) = (Target::built_in("nvidia").unwrap(), setting("VULKHLO_RANDOM_SEED").unwrap_or(0));
    let is_offered = DISCRETE.target().caps.matrix_functions;
    for seed in (first..).take(setting("VULKHLO_RANDOM_ATTENTIONS").unwrap_or(9) as usize) {
        let mut case = Attention::random(&mut Rng::with_seed(seed));
        case.element = [ElementType::F16, ElementType::Bf16][seed as usize % 2];
        case.drops_nan = !case.is_gradient && seed % 3 == 0;
        case.lengths = case.lengths.map(|length| if length.at_most(16) { length + 16 } else { length });
        let module = case.module();
        let mut inputs = inputs(&module, [1, 40, 131][seed as usize % 3]);
        // A row that is spoilt, and one whose weights are all but one zero.
        if case.has_bias && !case.is_gradient && inputs[3].dims()[1] > 1 {
            let (mut bias, dims) = (inputs[3].data::<f32>().to_vec(), inputs[3].dims().to_vec());
            (bias[5 * dims[1] + 1], bias[9 * dims[1]]) = (f32::INFINITY, 1e4);
            inputs[3] = Tensor::from_slice(Element::F32, dims, &bias).unwrap();
        }
        let expected = interpreter::run(&module, inputs.clone(), &mut Alone).unwrap();
        let plan = |target| {
            let plan = lower_advised(&module, target, Some(&InRegisters(seed as usize / 2))).unwrap();
            // The gradients of queries and keys multiply by `f32`, and so are not on matrices.
            let in_registers = plan.to_string().matches("in registers").count();
            assert!(in_registers >= if case.is_gradient { 2 } else { 1 }, "seed {seed}: {case:?}\n{plan}");
            plan
        };
        let found = run(&plan(&nvidia), &nvidia, &inputs, None).unwrap().outputs;
        assert_eq!(difference(&found, &expected, tolerance), None, "seed {seed}: {case:?}");
        if is_offered && seed % 4 == 0 {
            let found = execute(&Executable::from_plan(&DISCRETE, plan(DISCRETE.target())).unwrap(), &inputs);
            assert_eq!(difference(&found, &expected, tolerance), None, "seed {seed} on the device: {case:?}");
        }
    }
}

#[test]
fn functions_of_matrices_are_used_unless_they_are_disabled() {
    let module =
        Attention { heads: [32, 1], widths: [64, 64], ..Attention::plain(ElementType::F16, 1024, 1024) }.module();
    let has_functions = |plan: Plan| plan.kernels.iter().any(|kernel| kernel.has_matrix_functions());
    assert_eq!(targets().map(|it| has_functions(lower(&module, &it).unwrap())), [true, false, false, false, false]);
    for disabled in [vec![], vec![Feature::CooperativeMatrix2]] {
        let mut options = DeviceOptions::default();
        (options.profile, options.disabled) = (Some(ForcedProfile::Discrete), disabled);
        let device = Device::open_with(0, &options).unwrap();
        // It is read before the probe, which would turn it off.
        let is_offered = device.target().caps.matrix_functions;
        assert!(options.disabled.is_empty() || !is_offered);
        assert_eq!(has_functions(device.plan(&module).unwrap()), is_offered);
    }
}

#[test]
fn rows_that_see_no_key_give_what_the_program_says() {
    for (hidden, keys) in [(-2.4e38, 300), (-1e4, 40), (f64::NEG_INFINITY, 300)] {
        for (mask, queries) in [(Mask::Nothing, 2), (Mask::Late, 40)] {
            let case = Attention { mask, hidden, ..Attention::plain(ElementType::F16, queries, keys) };
            assert!(check(&case, 0, |_| {}).iter().all(|plan| sweeps(plan) == 1));
        }
    }
}

#[test]
fn nan_and_infinite_scores_spoil_their_rows_alone() {
    for (value, keys) in [(f32::NAN, 300), (f32::INFINITY, 40), (f32::NEG_INFINITY, 300), (f32::INFINITY, 300)] {
        let case = Attention { has_bias: true, ..Attention::plain(ElementType::F32, 4, keys) };
        let plans = check(&case, 0, |inputs| {
            // One score of the second row, and all of the third.
            let mut bias: Vec<f32> = inputs[3].data().to_vec();
            bias[2 * keys - 7] = value;
            bias[2 * keys..3 * keys].fill(value);
            inputs[3] = Tensor::from_slice(Element::F32, vec![4, keys], &bias).unwrap();
        });
        assert!(plans.iter().all(|plan| sweeps(plan) == 1));
    }
}

#[test]
fn a_softmax_whose_nan_become_zero_is_one_sweep() {
    let mut schedules = String::new();
    for (seed, element, queries, keys) in [
        (0, ElementType::F32, 8, 300),
        (0, ElementType::F16, 70, 70),
        (1, ElementType::F16, 40, 300),
        (3, ElementType::Bf16, 70, 150),
    ] {
        let plain = Attention::plain(element, queries, keys);
        let case = Attention { mask: Mask::Late, hidden: f64::NEG_INFINITY, has_bias: true, drops_nan: true, ..plain };
        let spoil = |inputs: &mut [Tensor]| {
            let mut bias: Vec<f32> = inputs[3].data().to_vec();
            (bias[4 * keys], bias[6 * keys + 1]) = (f32::NAN, f32::INFINITY);
            inputs[3] = Tensor::from_slice(Element::F32, vec![queries, keys], &bias).unwrap();
        };
        for plan in check(&case, seed, spoil) {
            assert_eq!(sweeps(&plan), 1, "{plan}");
            schedules += &plan.to_string();
        }
    }
    assert!(schedules.contains("keys split") && schedules.contains("in registers"), "{schedules}");
}

#[test]
fn what_is_nearly_attention_stays_right() {
    for twist in [Twist::SoftmaxOfQueries, Twist::ScoresAreAResult, Twist::Dropout] {
        for is_gradient in [false, true] {
            let case =
                Attention { twist, is_gradient, mask: Mask::Causal, ..Attention::plain(ElementType::F32, 40, 40) };
            let plans = check(&case, 0, |_| {});
            assert!(twist != Twist::ScoresAreAResult || plans.iter().all(|plan| sweeps(plan) == 0));
        }
    }
}

#[test]
fn tiles_that_a_mask_hides_are_skipped() {
    let mut target = Target::built_in("nvidia").unwrap();
    target.caps.cores = 4;
    for (queries, keys, mask, is_gradient) in
        [(512, 512, Mask::Causal, false), (512, 512, Mask::Causal, true), (1, 4096, Mask::Window, false)]
    {
        let [all, masked] = [Mask::None, mask].map(|mask| {
            let module = Attention { mask, is_gradient, ..Attention::plain(ElementType::F16, queries, keys) }.module();
            let outcome = run(&lower(&module, &target).unwrap(), &target, &inputs(&module, 0), None).unwrap();
            outcome.counters.matrix_operations
        });
        assert!(masked > 0 && 3 * masked < 2 * all, "{masked} operations of {all}");
    }
}

#[test]
fn the_arena_is_linear_in_the_length_whatever_the_number_of_scores() {
    let cpu = crate::kernels::NATIVE.target();
    for (target, is_gradient) in [(&Target::baseline(), false), (&Target::baseline(), true), (cpu, false), (cpu, true)]
    {
        for length in [Dim::from(16384), Dim::symbol("n")].into_iter().take(if target == cpu { 1 } else { 2 }) {
            let case = Attention::plain(ElementType::Bf16, length.clone(), length);
            let module = Attention { heads: [8, 4], mask: Mask::Causal, is_gradient, ..case }.module();
            let sizes = SymbolValues::default().with("n", 16384);
            let session = DeviceSessionHandler::from_plan(lower(&module, target).unwrap(), &sizes).unwrap();
            let bytes = session.resolve(&sizes).unwrap().memory_size;
            assert!(bytes <= 64 * 32 * 16384, "{bytes} bytes on {}", target.name);
        }
    }
}
