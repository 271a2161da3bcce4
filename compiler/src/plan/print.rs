//! Plans as text, for people and for snapshots.

use std::fmt;

use vulkhlo_core::Dim;

use super::{Dispatch, Home, Plan, Step, View};

fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Names come from the user's files, and must not steer a terminal.
        let printable = |text: &str| text.replace(char::is_control, "?");
        writeln!(f, "plan {}", printable(&self.name))?;
        for (number, buffer) in self.buffers.iter().enumerate() {
            let home = match buffer.home {
                Home::Input(input) => format!("input {input}"),
                Home::Donated(input) => format!("donated input {input}"),
                Home::Output => "output".into(),
                Home::Constant(_) => "constant".into(),
                Home::Arena => "arena".into(),
            };
            writeln!(f, "  b{number}: {} bytes, {home}", printable(&buffer.bytes.to_string()))?;
        }
        self.lines(&self.steps).iter().try_for_each(|line| writeln!(f, "{}", printable(line)))?;
        if f.alternate() {
            self.first_dispatches().try_for_each(|it| write!(f, "\nk{}:\n{}", it.kernel.index(), self[it.kernel]))?;
        }
        Ok(())
    }
}

impl Plan {
    fn view(&self, view: &View) -> String {
        let name = format!("b{}", view.buffer.index());
        if *view == self.whole(view.buffer) { name } else { format!("{name}[{}; {}]", view.offset, view.bytes) }
    }

    fn lines(&self, steps: &[Step]) -> Vec<String> {
        let mut lines = Vec::new();
        for step in steps {
            let block = |heading: String, body: &[Step]| {
                [heading].into_iter().chain(self.lines(body).into_iter().map(|line| format!("  {line}"))).collect()
            };
            lines.extend::<Vec<_>>(match step {
                Step::Dispatch(dispatch) => self.dispatch_lines(dispatch),
                Step::Copy { from, to } => vec![format!("copy {} -> {}", self.view(from), self.view(to))],
                Step::Repeat { symbol, start, end, next, body } => {
                    block(format!("repeat {} from {start} to {end}, then {next}", symbol.name()), body)
                }
                Step::While { condition, flag, body } => {
                    [block(format!("while {}", self.view(flag)), condition), block("do".into(), body)].concat()
                }
                Step::Switch { selector, branches, .. } => {
                    let case = |(number, body): (usize, &Vec<Step>)| {
                        block(format!("branch {number} by {}", self.view(selector)), body)
                    };
                    branches.iter().enumerate().flat_map(case).collect()
                }
                Step::BySize { size, branches: [single, any] } => {
                    [block(format!("if {size} is 1"), single), block("else".into(), any)].concat()
                }
                Step::Host { op, operands, results } => {
                    let [from, to] =
                        [operands, results].map(|views| list(views.iter().map(|(view, _)| self.view(view))));
                    vec![format!("host {} {from} -> {to}", op.name())]
                }
            });
        }
        lines
    }

    fn dispatch_lines(&self, Dispatch { kernel: id, views, params, groups, info }: &Dispatch) -> Vec<String> {
        let kernel = &self[*id];
        let slots = || views.iter().zip(kernel.slots());
        let from = list(slots().filter(|(_, slot)| slot.read).map(|(view, _)| self.view(view)));
        let to = list(slots().filter(|(_, slot)| slot.written).map(|(view, _)| self.view(view)));
        let (groups, size) = (groups.iter().product::<Dim>(), kernel.workgroup_size());
        let resources = [
            Some(format!("{groups} workgroups of {size}")),
            Some(kernel.shared_bytes()).filter(|&bytes| bytes > 0).map(|bytes| format!("{bytes} shared bytes")),
        ];
        let details = [
            ("ops", list(&info.ops)),
            ("grid", resources.into_iter().flatten().collect::<Vec<_>>().join(", ")),
            ("work", format!("{} operations, {} bytes", info.flops, info.bytes)),
            ("sizes", params.iter().map(Dim::to_string).collect::<Vec<_>>().join(", ")),
            ("schedule", info.schedule.clone()),
        ];
        let details =
            details.into_iter().filter(|(_, text)| !text.is_empty()).map(|(key, text)| format!("  {key}: {text}"));
        [format!("k{} {}: {from} -> {to}", id.index(), info.label)].into_iter().chain(details).collect()
    }
}
