//! Random plans against their model. A wrong lifetime, binding or replay changes a result, and a missing barrier
//! draws a message from the validation layers.

use fastrand::Rng;
use vulkhlo_compiler::plan::{Home, Step, View};
use vulkhlo_core::ir::{Element, Tensor};
use vulkhlo_core::{Dim, SymbolValues};
use vulkhlo_vulkan::{Device, DeviceOptions, Executable, Feature, ForcedProfile, Input, Plan};

use super::model;
use super::support::*;

/// A buffer has `2 * n + SLACK` words, so that views of `n` can start at many places.
const SLACK: usize = 8;
const CONSTANT_WORDS: usize = 200;

struct Generator {
    rng: Rng,
    planner: Planner,
    n: Dim,
    /// The buffers that hold something here.
    defined: Vec<View>,
    /// The counters of the loops around this place, all below 3.
    counters: Vec<Dim>,
    depth: usize,
}

impl Generator {
    fn plan(device: &Device, seed: u64, n: Dim) -> Plan {
        let (rng, mut planner) = (Rng::with_seed(seed), Planner::new(device));
        let defined =
            [Home::Input, Home::Input, Home::Donated].map(|home| planner.input(Self::words(&n), home)).to_vec();
        planner.give(&defined[2]);
        let mut generator = Self { rng, planner, n, defined, counters: Vec::new(), depth: 0 };
        let mut steps: Vec<_> = (0..12).flat_map(|_| generator.step()).collect();

        let Self { mut planner, n, defined, .. } = generator;
        let output = planner.output(Self::words(&n));
        steps.push(planner.set(&output, &defined.iter().rev().take(3).collect::<Vec<_>>(), 0));
        // At constant sizes, values of the arena move into this until it is written.
        let late = planner.output(Self::words(&n) * 4);
        steps.push(planner.set(&late, &[], 7));
        Plan { steps, ..planner.plan }
    }

    fn words(n: &Dim) -> Dim {
        n * 2 + SLACK
    }

    fn body(&mut self) -> Vec<Step> {
        let outside = self.defined.len();
        self.depth += 1;
        let steps = (0..self.rng.usize(..5)).flat_map(|_| self.step()).collect();
        self.depth -= 1;
        self.defined.truncate(outside);
        steps
    }

    fn step(&mut self) -> Vec<Step> {
        match self.rng.u8(..if self.depth < 2 { 12 } else { 8 }) {
            0..=2 => {
                let sources = self.sources(None, |_, buffer| buffer);
                let (to, constant) = (self.planner.buffer(Self::words(&self.n), Home::Arena), self.constant());
                self.defined.push(to.clone());
                vec![self.planner.set(&to, &sources.iter().collect::<Vec<_>>(), constant)]
            }
            3..=5 => {
                let (to, constant) = (self.target(), self.constant());
                let sources = self.sources(Some(&to), Self::part);
                vec![self.planner.add(&to, &sources.iter().collect::<Vec<_>>(), constant)]
            }
            6 => {
                let words: Vec<_> = (0..CONSTANT_WORDS).map(|_| self.rng.u32(..)).collect();
                let tensor = Tensor::from_slice(Element::U32, vec![CONSTANT_WORDS], &words).unwrap();
                let constant = self.planner.buffer(CONSTANT_WORDS, Home::Constant(tensor));
                vec![Step::Copy { from: self.part(constant), to: self.target() }]
            }
            7 => vec![callback(Host::REVERSE, &self.target(), &self.target())],
            8 | 9 => {
                let name = format!("i{}", self.depth);
                self.counters.push(Dim::symbol(&name));
                let body = self.body();
                self.counters.pop();
                vec![repeat(&name, self.rng.usize(..=3), body)]
            }
            10 => {
                let [left, flag] = [(); 2].map(|()| self.planner.buffer(1, Home::Arena));
                let (condition, mut body) = (vec![self.planner.set(&flag, &[&left], 0)], self.body());
                body.push(self.planner.add(&left, &[], -1));
                vec![
                    self.planner.set(&left, &[], self.rng.choice([0, 1, 2, 7]).unwrap()),
                    Step::While { condition, flag: first_byte(&flag), body },
                ]
            }
            _ => {
                let (selector, is_pred) = (self.planner.buffer(1, Home::Arena), self.rng.bool());
                let value = self.counters.last().unwrap_or(&Dim::ZERO) + self.rng.i32(-1..2);
                let branches = (0..if is_pred { 2 } else { 3 }).map(|_| self.body()).collect();
                vec![self.planner.set(&selector, &[], value), Step::Switch { selector, is_pred, branches }]
            }
        }
    }

    fn constant(&mut self) -> Dim {
        self.counters.iter().sum::<Dim>() + self.rng.u32(..1000)
    }

    /// `n` words at a place that may be unaligned, symbolic, or move with a loop.
    fn part(&mut self, buffer: View) -> View {
        let first = match (self.rng.u8(..6), self.counters.last()) {
            (0, _) => Dim::from(self.rng.usize(..SLACK)),
            (1, _) => self.n.clone(),
            (2 | 3, Some(counter)) => counter * self.rng.choice([1, 4]).unwrap(),
            _ => Dim::ZERO,
        };
        view(buffer.buffer, first, &self.n)
    }

    fn target(&mut self) -> View {
        let buffer = self.defined[self.rng.usize(2..self.defined.len())].clone();
        self.part(buffer)
    }

    fn sources(&mut self, except: Option<&View>, cut: fn(&mut Self, View) -> View) -> Vec<View> {
        let others: Vec<_> =
            self.defined.iter().filter(|buffer| except.is_none_or(|to| to.buffer != buffer.buffer)).cloned().collect();
        let count = self.rng.choice([1, 1, 2, 5]).unwrap();
        let pick = |_| {
            let buffer = others[self.rng.usize(..others.len())].clone();
            cut(self, buffer)
        };
        (0..count).map(pick).collect()
    }
}

fn check(options: &DeviceOptions, seeds: std::ops::Range<u64>) {
    let device = open(options);
    for seed in seeds {
        // The second run at a size replays the first's commands on other values.
        let runs = [(84, true), (84, true), (84, false), (13, true), (0, false)];
        let (n, runs) = if seed.is_multiple_of(3) { (84.into(), &runs[..3]) } else { (Dim::symbol("n"), &runs[..]) };
        let plan = Generator::plan(&device, seed, n);
        let executable = Executable::from_plan(&device, plan.clone()).unwrap();
        let mut rng = Rng::with_seed(seed);
        for &(n, donate) in runs {
            let words: Vec<Vec<_>> = (0..3).map(|_| (0..2 * n + SLACK).map(|_| rng.u32(..)).collect()).collect();
            let [a, b, c] = [0, 1, 2].map(|input| upload(&device, &words[input]));
            let kept = (!donate).then(|| c.clone());
            let outputs = executable.execute([Input::from(&a), Input::from(&b), Input::from(c)], &mut Host);
            let outputs: Vec<_> =
                outputs.unwrap_or_else(|error| panic!("seed {seed}: {error}")).iter().map(download).collect();
            let expected = model::outputs(&plan, &words, SymbolValues::default().with("n", n as i64));
            assert!(outputs == expected, "seed {seed}, n = {n}");
            for (buffer, before) in [a, b].iter().chain(&kept).zip(&words) {
                assert_eq!(download(buffer), *before, "seed {seed} changes an input");
            }
        }
    }
}

#[test]
fn on_the_device_as_it_is() {
    check(&options(None), 0..30);
}

#[test]
fn with_staging_and_tiny_batches() {
    let mut options = options(Some(ForcedProfile::Discrete));
    options.work_per_batch = Some(5000);
    check(&options, 100..112);
    // Validation sees only what goes through descriptors.
    options.disabled = vec![Feature::Pointers, Feature::TimelineSemaphores];
    check(&options, 112..120);
}

#[test]
fn with_mapped_memory_and_arguments_that_are_not_pushed() {
    let mut options = options(Some(ForcedProfile::Apple));
    options.restrict =
        Some(|target| (target.caps.push_constant_bytes, target.caps.max_allocation_bytes) = (36, 1 << 17));
    check(&options, 500..508);
}

#[test]
fn with_four_bindings() {
    check(&options(Some(ForcedProfile::Android)), 200..215);
}

#[test]
fn with_two_bindings_and_an_arena_in_several_allocations() {
    let mut options = options(Some(ForcedProfile::Android));
    options.restrict = Some(|target| (target.caps.max_buffers, target.caps.max_allocation_bytes) = (2, 4352));
    check(&options, 300..315);
}

#[test]
fn with_views_split_over_bindings() {
    let mut options = options(None);
    options.restrict = Some(|target| (target.caps.max_binding_bytes, target.caps.max_allocation_bytes) = (320, 4096));
    check(&options, 400..410);
}
