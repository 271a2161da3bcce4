//! What a plan of `support`'s steps means: each buffer is a vector of its own, and steps run one after another.

use std::ops::Range;

use vulkhlo_compiler::plan::{Home, Step, View};
use vulkhlo_core::SymbolValues;
use vulkhlo_vulkan::Plan;

pub fn outputs(plan: &Plan, inputs: &[Vec<u32>], values: SymbolValues) -> Vec<Vec<u32>> {
    let initial = |buffer: &vulkhlo_compiler::plan::Buffer| match &buffer.home {
        Home::Input(input) | Home::Donated(input) => inputs[*input].clone(),
        Home::Constant(tensor) => tensor.data().to_vec(),
        Home::Output | Home::Arena => vec![0; buffer.bytes.eval(&values).unwrap() as usize / 4],
    };
    let mut model = Model { buffers: plan.buffers.iter().map(initial).collect(), values };
    model.run(&plan.steps);
    plan.outputs.iter().map(|(_, buffer)| model.buffers[buffer.index()].clone()).collect()
}

struct Model {
    buffers: Vec<Vec<u32>>,
    values: SymbolValues,
}

impl Model {
    fn run(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Dispatch(dispatch) => {
                    let (to, constant) = (&dispatch.views[0], dispatch.params[1].eval(&self.values).unwrap() as u32);
                    let kept = u32::from(dispatch.info.label == "add");
                    let mut sums: Vec<_> =
                        self.read(to).iter().map(|old| (old * kept).wrapping_add(constant)).collect();
                    for (from, n) in dispatch.views[1..].iter().zip(0..) {
                        for (sum, word) in sums.iter_mut().zip(self.read(from)) {
                            *sum = sum.wrapping_add(word.wrapping_mul(2 * n + 1));
                        }
                    }
                    self.write(to, &sums);
                }
                Step::Copy { from, to } => self.write(to, &self.read(from)),
                Step::Repeat { symbol, start, end, next, body } => {
                    let mut counter = start.eval(&self.values).unwrap();
                    while counter < end.eval(&self.values).unwrap() {
                        self.values.set(symbol.clone(), counter);
                        self.run(body);
                        counter = next.eval(&self.values).unwrap();
                    }
                }
                Step::While { condition, flag, body } => {
                    self.run(condition);
                    while self.read(flag)[0] as u8 != 0 {
                        self.run(body);
                        self.run(condition);
                    }
                }
                Step::BySize { size, branches } => self.run(Step::version(size, branches, &self.values).unwrap()),
                Step::Switch { selector, is_pred, branches } => {
                    let word = self.read(selector)[0];
                    let chosen = if *is_pred { usize::from(word as u8 == 0) } else { word as usize };
                    self.run(branches.get(chosen).unwrap_or(&branches[branches.len() - 1]));
                }
                Step::Host { operands, results, .. } => {
                    let reversed: Vec<_> = self.read(&operands[0].0).into_iter().rev().collect();
                    self.write(&results[0].0, &reversed);
                }
            }
        }
    }

    fn words(&self, view: &View) -> Range<usize> {
        let [offset, bytes] = [&view.offset, &view.bytes].map(|size| size.eval(&self.values).unwrap() as usize);
        offset / 4..(offset + bytes).div_ceil(4)
    }

    fn read(&self, view: &View) -> Vec<u32> {
        self.buffers[view.buffer.index()][self.words(view)].to_vec()
    }

    fn write(&mut self, view: &View, words: &[u32]) {
        let range = self.words(view);
        self.buffers[view.buffer.index()][range].copy_from_slice(words);
    }
}
