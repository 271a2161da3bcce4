//! Checks an optional feature where it runs, before its first use on a device and driver.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use vulkhlo_compiler::shader::Kernel;
use vulkhlo_compiler::target::{MatrixShape, Target};
use vulkhlo_compiler::{Advisor, Schedule, Site, lower_advised};
use vulkhlo_core::collectives::Alone;
use vulkhlo_core::ir::{Element, Module, Tensor};
use vulkhlo_core::read::read_module;
use vulkhlo_core::{ErrorKind, Result, interpreter};

use crate::device::lock;
use crate::{Device, DeviceBuffer, Executable, Feature, Plan, lower};

/// Several tiles of a matmul, and a part of one.
const SIZES: [usize; 3] = [136, 152, 72];

/// The verdicts of this process, by all that they depend on. It is locked during a probe, so each runs once.
static VERDICTS: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());

/// Keeps attention's scores in registers wherever that can be done, though a probe may be too small for it to pay.
struct InRegisters;

impl Advisor for InRegisters {
    fn advise(&self, site: &Site) -> Result<Option<Schedule>> {
        Ok(site.candidates().into_iter().find(|it| matches!(it, Schedule::Attention(sweep) if sweep.in_registers)))
    }
}

impl Device {
    /// Whether the optional features in a module's plan work. If not, one of them is off from now on, with a warning.
    pub(crate) fn vouches_for(&self, module: &Module, plan: &Plan) -> Result<bool> {
        let uses = |feature: fn(&Kernel) -> bool| plan.kernels.iter().any(feature);
        let probe_dots = |target: &Target| {
            let (target, feature) = (Feature::CooperativeMatrix.turned_off(target.clone()), Feature::IntegerDot);
            let agrees = |bytes| self.probe_matmuls(&target, feature, bytes, Element::S32);
            Ok(agrees(Element::S8)? && agrees(Element::U8)?)
        };
        Ok((!uses(Kernel::converts_halves)
            || self.vouches(Feature::Float16, "conversions of f16", |target| self.probe_halves(target))?)
            && (!uses(Kernel::has_integer_dots)
                || self.vouches(Feature::IntegerDot, "integer dot products", probe_dots)?)
            && (!uses(Kernel::has_matrices)
                || self.vouches_for_matrices(module, uses(Kernel::has_matrix_functions))?))
    }

    fn vouches(&self, feature: Feature, what: &str, probe: impl FnOnce(&Target) -> Result<bool>) -> Result<bool> {
        let target = self.target();
        // Another thread's probe may just have failed.
        let works = feature.turned_off(target.clone()) != *target
            && self.verdict(&format!("{what} {target:?}"), || probe(target))?;
        if !works {
            self.turn_off(feature, what);
        }
        Ok(works)
    }

    fn vouches_for_matrices(&self, module: &Module, has_functions: bool) -> Result<bool> {
        let target = self.target();
        if target.caps.cooperative_matrices.is_empty() {
            // Another thread's probe has just failed.
            return Ok(false);
        }
        // A dot's algorithm may narrow `f32` operands, so a module with none of the types is checked for all.
        let instrs = || module.computations.iter().flat_map(|computation| &computation.instrs);
        let is_used =
            |shape: &MatrixShape| instrs().flat_map(|it| it.ty.leaves()).any(|ty| ty.element == shape.operand);
        let mut shapes: Vec<_> =
            target.caps.cooperative_matrices.iter().filter(|it| it.accumulator.bytes() == 4).copied().collect();
        if shapes.iter().any(is_used) {
            shapes.retain(is_used);
        }
        for shape in shapes {
            let MatrixShape { operand, accumulator, .. } = shape;
            let (feature, what) = (Feature::CooperativeMatrix, format!("cooperative matrices of {operand}"));
            if !self.vouches(feature, &what, |target| self.probe_matmuls(target, feature, operand, accumulator))? {
                return Ok(false);
            }
            let (feature, what) = (Feature::CooperativeMatrix2, format!("functions of {what}"));
            let is_used = has_functions && operand.is_float();
            if is_used && !self.vouches(feature, &what, |target| self.probe_attention(target, operand))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Turns pointers off, with a warning, unless they work. It comes before anything is compiled to run.
    pub(crate) fn check_pointers(&self) -> Result<()> {
        let target = self.target();
        if target.takes_pointers() && !self.pointers_are_checked().load(Ordering::Acquire) {
            if !self.verdict(&format!("pointers {target:?}"), || self.probe_pointers())? {
                self.turn_off(Feature::Pointers, "pointers");
            }
            self.pointers_are_checked().store(true, Ordering::Release);
        }
        Ok(())
    }

    fn turn_off(&self, feature: Feature, what: &str) {
        if self.fall_back(feature) {
            let _ = writeln!(
                std::io::stderr(),
                "warning: {what} give wrong results on {}, so they are turned off\n  \
                 help: update the driver, and report this with the output of `vulkhlo selftest`",
                self.target().name
            );
        }
    }

    /// The result of a probe, from this process or the cache folder if it is known there.
    fn verdict(&self, subject: &str, probe: impl FnOnce() -> Result<bool>) -> Result<bool> {
        let (key, file) = self.cache_entry("probe", &format!("{subject} {}", self.spoils_probes()));
        let mut verdicts = lock(&VERDICTS);
        let stored = || Some(file.as_ref()?.read()? == b"agrees");
        if let Some(verdict) = verdicts.get(&key).copied().or_else(stored) {
            return Ok(*verdicts.entry(key).or_insert(verdict));
        }
        let verdict = probe()?;
        let _ = file.map(|file| file.write(if verdict { b"agrees" } else { b"differs" }));
        Ok(*verdicts.entry(key).or_insert(verdict))
    }

    /// Runs one recording on two sets of tensors: narrow and wide accesses, a kernel with members, and a copy.
    ///
    /// A wrong address may lose the device, so it runs on a twin.
    fn probe_pointers(&self) -> Result<bool> {
        let types = ["s8[37]", "s16[38]", "s32[1024]", "s32[1024]", "s32[1024]", "s32[1024]"];
        let lines =
            types.iter().zip(0..).map(|(ty, n)| format!("x{n} = {ty} parameter({n})  y{n} = add(x{n}, x{n})\n"));
        let all = format!("all = ({}, s8[37]) tuple(y0, y1, y2, y3, y4, y5, x0)", types.join(", "));
        let text = format!("probe {{ {} {all} }}", lines.collect::<String>());
        let (module, mut random) = (read_module(text.as_bytes(), "probe")?, fastrand::Rng::with_seed(0));
        let twin = self.twin()?;
        twin.pointers_are_checked().store(true, Ordering::Release);
        let mut run = || -> Result<bool> {
            let (executable, mut runs) = (Executable::from_plan(&twin, lower(&module, twin.target())?)?, Vec::new());
            for _ in 0..2 {
                let mut inputs = Vec::new();
                for ty in executable.inputs() {
                    inputs.push(Tensor::zeros(ty.element, ty.eval(&Default::default())?)?);
                }
                inputs.iter_mut().for_each(|input| random.fill(input.data_mut()));
                let buffers: Vec<_> =
                    inputs.iter().map(|it| DeviceBuffer::from_tensor(&twin, it)).collect::<Result<_>>()?;
                let outputs = executable.execute(&buffers, &mut Alone)?;
                runs.push((interpreter::run(&module, inputs, &mut Alone)?, outputs, buffers));
            }
            let mut pairs = runs.iter().flat_map(|(expected, found, _)| expected.iter().zip(found));
            pairs.try_fold(true, |agree, (expected, found)| Ok(agree && *expected == found.to_tensor()?))
        };
        match run() {
            Err(error) if error.kind() == ErrorKind::Device => Ok(false),
            result => Ok(result? && !self.spoils_probes()),
        }
    }

    /// Multiplies matrices of small integers, in both layouts of each operand. Every sum is exact, in any order.
    fn probe_matmuls(&self, target: &Target, feature: Feature, operand: Element, accumulator: Element) -> Result<bool> {
        let [m, n, k] = SIZES;
        let text = format!(
            "HloModule probe
             ENTRY main {{
               a = {operand}[{m},{k}] parameter(0)
               b = {operand}[{k},{n}] parameter(1)
               c = {operand}[{k},{m}] parameter(2)
               d = {operand}[{n},{k}] parameter(3)
               ab = {accumulator}[{m},{n}] dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
               cd = {accumulator}[{m},{n}] dot(c, d), lhs_contracting_dims={{0}}, rhs_contracting_dims={{1}}
               ROOT both = ({accumulator}[{m},{n}], {accumulator}[{m},{n}]) tuple(ab, cd)
             }}"
        );
        let inputs = small_integers(operand, &[[m, k], [k, n], [k, m], [n, k]])?;
        self.agrees_without(feature, target, &read_module(text.as_bytes(), "probe")?, &inputs)
    }

    /// Causal attention with a bias. Its scores are so far apart that each weight is 0 or 1, and every sum exact.
    fn probe_attention(&self, target: &Target, operand: Element) -> Result<bool> {
        let ([m, n, _], k) = (SIZES, 24);
        let text = format!(
            "sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b) }}
             larger {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = maximum(a, b) }}
             ENTRY probe {{
               q = {operand}[{m},{k}] parameter(0)  k = {operand}[{n},{k}] parameter(1)
               v = {operand}[{n},{k}] parameter(2)  bias = {operand}[{m},{n}] parameter(3)
               zero = f32[] constant(0)  low = f32[] constant(-inf)  gain = f32[] constant(256)
               lows = f32[{m},{n}] broadcast(low), dimensions={{}}  gains = f32[{m},{n}] broadcast(gain), dimensions={{}}
               dots = f32[{m},{n}] dot(q, k), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
               wide = f32[{m},{n}] convert(bias)  biased = add(dots, wide)  apart = multiply(biased, gains)
               row = s32[{m},{n}] iota(), iota_dimension=0  key = s32[{m},{n}] iota(), iota_dimension=1
               sees = compare(row, key), direction=GE  scores = select(sees, apart, lows)
               top = f32[{m}] reduce(scores, low), dimensions={{1}}, to_apply=larger
               tops = f32[{m},{n}] broadcast(top), dimensions={{0}}
               below = subtract(scores, tops)  raised = exponential(below)
               total = f32[{m}] reduce(raised, zero), dimensions={{1}}, to_apply=sum
               totals = f32[{m},{n}] broadcast(total), dimensions={{0}}
               shares = divide(raised, totals)  weights = {operand}[{m},{n}] convert(shares)
               result = f32[{m},{k}] dot(weights, v), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
             }}"
        );
        let module = read_module(text.as_bytes(), "probe")?;
        let inputs = small_integers(operand, &[[m, k], [n, k], [n, k], [m, n]])?;
        self.agrees_without(Feature::CooperativeMatrix2, target, &module, &inputs)
    }

    /// Widens every `f16`, and narrows what lies at and beside the middle of each two.
    fn probe_halves(&self, target: &Target) -> Result<bool> {
        let text = "probe {
            halves = f16[65536] parameter(0)  wide = f32[65536] convert(halves)
            floats = f32[196608] parameter(1)  narrow = f16[196608] convert(floats)
            both = (f32[65536], f16[196608]) tuple(wide, narrow) }";
        let halves = Tensor::from_slice(Element::F16, vec![1 << 16], &Vec::from_iter(0..=u16::MAX))?;
        let wide = interpreter::convert(&halves, Element::F32)?;
        let middles = wide.data::<f32>().windows(2).map(|pair| pair[0].midpoint(pair[1])).chain([65520.0]);
        let floats = Vec::from_iter(middles.flat_map(|middle| [middle.next_down(), middle, middle.next_up()]));
        let inputs = [halves, Tensor::from_slice(Element::F32, vec![floats.len()], &floats)?];
        self.agrees_without(Feature::Float16, target, &read_module(text.as_bytes(), "probe")?, &inputs)
    }

    /// Whether a program gives the same numbers with a feature as without it.
    fn agrees_without(&self, feature: Feature, target: &Target, module: &Module, inputs: &[Tensor]) -> Result<bool> {
        let run = |target: &Target| -> Result<Vec<f64>> {
            let buffers =
                inputs.iter().map(|input| DeviceBuffer::from_tensor(self, input)).collect::<Result<Vec<_>>>()?;
            let (plan, mut numbers) = (lower_advised(module, target, Some(&InRegisters))?, Vec::new());
            for output in Executable::from_plan(self, plan)?.execute(&buffers, &mut Alone)? {
                numbers.extend(interpreter::convert(&output.to_tensor()?, Element::F64)?.data::<f64>());
            }
            Ok(numbers)
        };
        let found = match run(target) {
            // A feature that the driver cannot compile does not work either.
            Err(error) if error.kind() == ErrorKind::Device => return Ok(false),
            result => result?,
        };
        let expected = run(&feature.turned_off(target.clone()))?;
        Ok(found.iter().zip(&expected).all(|(a, b)| a == b || a.is_nan() && b.is_nan()) && !self.spoils_probes())
    }
}

/// Random matrices of these sizes, whose products are exact in every type.
fn small_integers(element: Element, sizes: &[[usize; 2]]) -> Result<Vec<Tensor>> {
    let mut random = fastrand::Rng::with_seed(0);
    let matrix = |&[rows, columns]: &[usize; 2]| {
        let values: Vec<i32> = (0..rows * columns).map(|_| random.i32(-7..=7)).collect();
        interpreter::convert(&Tensor::from_slice(Element::S32, vec![rows, columns], &values)?, element)
    };
    sizes.iter().map(matrix).collect()
}
