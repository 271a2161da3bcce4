//! When each buffer of a plan holds something that is still needed.

use std::ops::Range;

use vulkhlo_core::Symbol;

use super::{Plan, Step, View};

/// For each buffer, the steps that it lives through, counted in the order in which they are written. The range is
/// empty for a buffer that no step touches. The caller reads the outputs in one more step.
///
/// A buffer lives from its first touch to its last, and through the whole of a loop if it is touched both inside
/// and outside, or if it may carry a value from one iteration to the next. It is taken to carry one unless its first
/// touch only writes, and none of its writes moves with the counter of a loop.
pub fn lifetimes(plan: &Plan) -> Vec<Range<usize>> {
    let outputs: Vec<_> = plan.outputs.iter().map(|&(_, buffer)| plan.whole(buffer)).collect();
    let mut walk = Walk { plan, now: 0, loops: Vec::new(), open: Vec::new(), uses: vec![None; plan.buffers.len()] };
    walk.steps(&plan.steps);
    walk.step(&outputs, []);
    walk.uses.iter().map(|uses| uses.as_ref().map_or(0..0, |uses| walk.lifetime(uses))).collect()
}

struct Walk<'a> {
    plan: &'a Plan,
    now: usize,
    loops: Vec<Loop>,
    /// The loops that are around the current step, outermost first, with their counters.
    open: Vec<(usize, Option<&'a Symbol>)>,
    uses: Vec<Option<Uses>>,
}

struct Loop {
    steps: Range<usize>,
    parent: Option<usize>,
}

#[derive(Clone, Copy)]
struct Touch {
    step: usize,
    innermost_loop: Option<usize>,
}

#[derive(Clone)]
struct Uses {
    first: Touch,
    last: Touch,
    starts_with_read: bool,
    /// The loops whose iterations write different parts of it.
    moves_with: Vec<usize>,
}

impl<'a> Walk<'a> {
    fn steps(&mut self, steps: &'a [Step]) {
        for step in steps {
            match step {
                Step::Dispatch(dispatch) => {
                    let slots = || dispatch.views.iter().zip(self.plan[dispatch.kernel].slots());
                    let reads = slots().filter(|(_, slot)| !slot.written || slot.read).map(|(view, _)| view);
                    let writes = slots().filter(|(_, slot)| slot.written).map(|(view, _)| view);
                    self.step(reads, writes);
                }
                Step::Copy { from, to } => self.step([from], [to]),
                Step::Host { operands, results, .. } => {
                    self.step(operands.iter().map(|(view, _)| view), results.iter().map(|(view, _)| view));
                }
                Step::Repeat { symbol, body, .. } => self.in_loop(Some(symbol), |walk| walk.steps(body)),
                Step::While { condition, flag, body } => self.in_loop(None, |walk| {
                    walk.steps(condition);
                    walk.step([flag], []);
                    walk.steps(body);
                }),
                Step::BySize { branches, .. } => branches.iter().for_each(|branch| self.steps(branch)),
                Step::Switch { selector, branches, .. } => {
                    self.step([selector], []);
                    branches.iter().for_each(|branch| self.steps(branch));
                }
            }
        }
    }

    fn in_loop(&mut self, counter: Option<&'a Symbol>, body: impl FnOnce(&mut Self)) {
        let index = self.loops.len();
        self.loops.push(Loop { steps: self.now..self.now, parent: self.open.last().map(|&(parent, _)| parent) });
        self.open.push((index, counter));
        body(self);
        self.open.pop();
        self.loops[index].steps.end = self.now;
    }

    fn step(&mut self, reads: impl IntoIterator<Item = &'a View>, writes: impl IntoIterator<Item = &'a View>) {
        for view in reads {
            self.touch(view, true);
        }
        for view in writes {
            let symbols = &view.offset.symbols() | &view.bytes.symbols();
            let moves = self.open.iter().find(|(_, counter)| counter.is_some_and(|counter| symbols.contains(counter)));
            let moves_with = moves.map(|&(index, _)| index);
            self.touch(view, false).moves_with.extend(moves_with);
        }
        self.now += 1;
    }

    fn touch(&mut self, view: &View, is_read: bool) -> &mut Uses {
        let touch = Touch { step: self.now, innermost_loop: self.open.last().map(|&(index, _)| index) };
        let first = Uses { first: touch, last: touch, starts_with_read: is_read, moves_with: Vec::new() };
        let uses = self.uses[view.buffer.index()].get_or_insert(first);
        uses.last = touch;
        uses
    }

    fn lifetime(&self, uses: &Uses) -> Range<usize> {
        let touched = uses.first.step..uses.last.step + 1;
        let around = |touch: Touch| std::iter::successors(touch.innermost_loop, |&index| self.loops[index].parent);
        let crossed = around(uses.first).chain(around(uses.last)).filter(|&index| {
            let steps = &self.loops[index].steps;
            uses.starts_with_read || touched.start < steps.start || touched.end > steps.end
        });
        crossed.chain(uses.moves_with.iter().copied()).fold(touched.clone(), |life, index| {
            let steps = &self.loops[index].steps;
            life.start.min(steps.start)..life.end.max(steps.end)
        })
    }
}
