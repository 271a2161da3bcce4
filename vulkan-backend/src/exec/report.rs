//! A profile, as a table and as a trace.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::time::Duration;

/// The table names this many characters' worth of an entry's ops.
const OPS_WIDTH: usize = 72;

/// Where the time of one execution went. It prints as a table, slowest first.
///
/// Commands are timed one by one, so their sum leaves out what a device gains by overlapping them.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub(super) entries: Vec<ProfileEntry>,
    /// An entry and a time for each command, in order.
    pub(super) events: Vec<(usize, Duration)>,
}

/// The totals of one dispatch of the plan, or of all copies, or of one kind of host step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProfileEntry {
    /// The kind of kernel.
    pub label: String,
    /// The instructions that are fused into it.
    pub ops: Vec<String>,
    /// How often it ran.
    pub calls: u64,
    /// How long all those runs took.
    pub time: Duration,
    /// Their arithmetic operations.
    pub flops: u64,
    /// The size of their operands and results. A kernel that picks from an operand moves less.
    pub bytes: u64,
}

impl ProfileEntry {
    /// Billions of operations a second.
    pub fn gflops_per_second(&self) -> f64 {
        self.per_nanosecond(self.flops)
    }

    /// Billions of bytes a second.
    pub fn gigabytes_per_second(&self) -> f64 {
        self.per_nanosecond(self.bytes)
    }

    fn per_nanosecond(&self, amount: u64) -> f64 {
        amount as f64 / self.time.as_nanos().max(1) as f64
    }
}

impl Profile {
    /// The entries, in the order in which they first ran.
    pub fn entries(&self) -> &[ProfileEntry] {
        &self.entries
    }

    /// The time of all entries.
    pub fn total(&self) -> Duration {
        self.entries.iter().map(|entry| entry.time).sum()
    }

    /// The commands end to end, in the JSON trace format that Perfetto and Chrome open.
    pub fn to_trace_json(&self) -> String {
        let describe = |entry: &ProfileEntry| {
            let (name, ops) = (json_string(&entry.label), json_string(&entry.ops.join(", ")));
            let (gflops, gigabytes) = (entry.gflops_per_second(), entry.gigabytes_per_second());
            format!(r#""name":{name},"args":{{"ops":{ops},"GFLOP/s":{gflops:.3},"GB/s":{gigabytes:.3}}}"#)
        };
        let descriptions: Vec<_> = self.entries.iter().map(describe).collect();
        let microseconds = |time: Duration| format!("{}.{:03}", time.as_micros(), time.subsec_nanos() % 1000);
        let mut now = Duration::ZERO;
        let event = |&(entry, time): &(usize, Duration)| {
            let (start, length) = (microseconds(now), microseconds(time));
            now += time;
            format!(r#"{{"ph":"X","pid":1,"tid":1,"ts":{start},"dur":{length},{}}}"#, descriptions[entry])
        };
        let events: Vec<_> = self.events.iter().map(event).collect();
        format!("{{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n{}\n]}}\n", events.join(",\n"))
    }

    /// One entry for all that do the same work under the same label, as the layers of a model do. Slowest first.
    fn rows(&self) -> Vec<ProfileEntry> {
        let mut rows = BTreeMap::new();
        for entry in &self.entries {
            let key = (&entry.label, entry.ops.len(), entry.flops / entry.calls, entry.bytes / entry.calls);
            let add = |row: &mut ProfileEntry| {
                (row.calls, row.time) = (row.calls + entry.calls, row.time + entry.time);
                (row.flops, row.bytes) = (row.flops.saturating_add(entry.flops), row.bytes.saturating_add(entry.bytes));
            };
            rows.entry(key).and_modify(add).or_insert_with(|| entry.clone());
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.time));
        rows
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, total) = (self.rows(), self.total());
        let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
        let width = rows.iter().map(|row| row.label.chars().count()).fold("kernel".len(), usize::max);
        writeln!(
            f,
            "{:>10} {:>6} {:>7} {:>8} {:>8}  {:width$}  fused ops",
            "ms", "share", "calls", "GFLOP/s", "GB/s", "kernel"
        )?;
        for row in &rows {
            let (time, calls) = (milliseconds(row.time), row.calls);
            let share = 100.0 * row.time.div_duration_f64(total.max(Duration::from_nanos(1)));
            let (gflops, gigabytes) = (row.gflops_per_second(), row.gigabytes_per_second());
            let (label, ops) = (printable(&row.label), abridged(&row.ops));
            let line =
                format!("{time:10.3} {share:5.1}% {calls:7} {gflops:8.2} {gigabytes:8.2}  {label:width$}  {ops}");
            writeln!(f, "{}", line.trim_end())?;
        }
        let calls: u64 = rows.iter().map(|row| row.calls).sum();
        write!(f, "{:10.3} {:>6} {calls:7}", milliseconds(total), "total")
    }
}

fn abridged(ops: &[String]) -> String {
    let all = printable(&ops.join(" "));
    match all.char_indices().nth(OPS_WIDTH) {
        Some((cut, _)) => format!("{}... ({} in all)", &all[..cut], ops.len()),
        None => all,
    }
}

/// Names come from the user's files, and must not steer a terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

fn json_string(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        if character.is_control() || matches!(character, '"' | '\\') {
            let _ = write!(quoted, "\\u{:04x}", u32::from(character));
        } else {
            quoted.push(character);
        }
    }
    quoted + "\""
}
