//! `vulkhlo selftest`.

mod checks;
mod rates;

use std::env::consts::{ARCH, OS};

use vulkhlo::{DeviceOptions, Error, ErrorKind, Result};
use vulkhlo_vulkan::{Device, DeviceInfo};

use crate::options::DeviceChoice;

/// Checks this machine's device against the interpreter, and prints its features and speed, as text for a bug report
#[derive(clap::Args)]
pub struct Selftest {
    /// The device
    #[arg(long, value_name = "vulkan[:N]", default_value = "vulkan")]
    device: DeviceChoice,

    /// The seed of the programs' sizes and data
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

impl Selftest {
    pub fn execute(self) -> Result<()> {
        let options = DeviceOptions::from_env()?;
        let client = self.device.client_with(&options)?;
        let nothing =
            || Error::invalid("the interpreter is what devices are checked against").help("use --device vulkan");
        let device = client.devices()[0].vulkan()?.ok_or_else(nothing)?;
        let DeviceInfo { kind, driver, api_version, memory_bytes, .. } = device.info();
        row("vulkhlo", format_args!("{}, on {OS} {ARCH}", env!("CARGO_PKG_VERSION")))?;
        row("device", format_args!("{}: {kind}, {} MiB", device.target().name, memory_bytes >> 20))?;
        row("driver", format_args!("{driver}, Vulkan {api_version}"))?;
        if !options.disabled.is_empty() {
            row("disabled", format_args!("{:?}", options.disabled))?;
        }

        let mut failures = 0;
        for (name, outcome) in checks::run(&client, self.seed) {
            failures += usize::from(outcome.is_err());
            row(name, outcome.map_or_else(|error| format!("FAILED: {error}"), |()| "agrees".into()))?;
        }
        // The checks have run the probes, so these are the features that are left on.
        describe(&device)?;
        for (name, outcome) in rates::measure(&client) {
            failures += usize::from(outcome.is_err());
            row(name, outcome.unwrap_or_else(|error| format!("FAILED: {error}")))?;
        }
        if failures > 0 {
            return Err(Error::new(ErrorKind::Device, format!("{failures} programs failed with --seed {}", self.seed))
                .help("please report this with the text above; VULKHLO_DISABLE turns optional features off"));
        }
        Ok(())
    }
}

fn describe(device: &Device) -> Result<()> {
    let (target, caps) = (device.target(), &device.target().caps);
    let list = |items: Vec<String>| if items.is_empty() { "none".into() } else { items.join(", ") };
    let present = |flags: &[(&str, bool)]| list(flags.iter().filter(|it| it.1).map(|it| it.0.into()).collect());
    let subgroups = caps.subgroup_size.map_or("any size".into(), |size| size.to_string());
    row("family", format_args!("{:?}, {} cores, subgroups of {subgroups}", target.family, caps.cores))?;
    row("workgroup", format_args!("{} invocations, {} KiB shared", caps.max_invocations, caps.shared_bytes >> 10))?;
    let [binding, allocation] = [caps.max_binding_bytes, caps.max_allocation_bytes].map(|bytes| bytes >> 20);
    row("memory", format_args!("{} bindings of {binding} MiB, allocations of {allocation} MiB", caps.max_buffers))?;
    let features = [
        ("int64", caps.int64),
        ("float64", caps.float64),
        ("8-bit storage", caps.storage8),
        ("16-bit storage", caps.storage16),
        ("subgroup arithmetic", caps.subgroup_arithmetic),
        ("unified memory", !caps.staging),
        ("pointers", target.takes_pointers() || target.quirks.addressed_loads),
    ];
    row("features", present(&features))?;
    let shapes = caps.cooperative_matrices.iter();
    row(
        "matrices",
        list(shapes.map(|it| format!("{}x{}x{} {}->{}", it.m, it.n, it.k, it.operand, it.accumulator)).collect()),
    )
}

fn row(label: &str, value: impl std::fmt::Display) -> Result<()> {
    crate::print(format!("{label:<18} {value}\n"))
}
