//! `cargo xtask bench comm`: all-reduce on each back end, beside Open MPI's own.

use crate::Result;
use crate::mpi::OPEN_MPI;
use crate::shell::{self, Environment};

const PROGRAM: &str = "all_reduce_times";
const SIZES: [(&str, usize); 4] = [("8 B", 8), ("4 KiB", 4 << 10), ("1 MiB", 1 << 20), ("64 MiB", 64 << 20)];

/// The contenders take turns this many times, so that a busy moment of the machine does not decide.
const ROUNDS: usize = 7;

const WITHOUT_SHARED_MEMORY: &[(&str, &str)] = &[("VULKHLO_SHARED_MEMORY", "0")];
const OVER_TCP: &[(&str, &str)] =
    &[("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_btl", "tcp,self"), ("OMPI_MCA_btl_tcp_if_include", "lo")];

struct Contender<'a> {
    name: &'a str,
    /// A back end, or Open MPI's library.
    argument: &'a str,
    variables: &'a [(&'a str, &'a str)],
    /// The least time for each size, in microseconds.
    times: [f64; SIZES.len()],
    extra_kib: u64,
}

pub fn run(arguments: &[&str]) -> Result {
    let ranks = match arguments {
        [] => "2",
        [ranks] => ranks,
        _ => return Err("usage: cargo xtask bench comm [RANKS]".into()),
    };
    let mut environment = Environment::default();
    environment.set("VULKHLO_MPIRUN", OPEN_MPI.launcher()?);
    shell::run(&mut environment.cargo(&["build", "--release", "--package", "vulkhlo-comm", "--example", PROGRAM]))?;

    let library = OPEN_MPI.folder()?.join("lib/libmpi.so.40").display().to_string();
    let mut contenders = [
        ("Open MPI, shared memory", &*library, &[][..]),
        ("`Threads`", "threads", &[]),
        ("`Processes`, shared memory", "processes", &[]),
        ("`MPI`, through Open MPI", "mpi", &[]),
        ("Open MPI, TCP", &library, OVER_TCP),
        ("`Processes`, gRPC", "processes", WITHOUT_SHARED_MEMORY),
    ]
    .map(|(name, argument, variables)| Contender {
        name,
        argument,
        variables,
        times: [f64::INFINITY; _],
        extra_kib: 0,
    });
    for round in 1..=ROUNDS {
        eprintln!("Round {round} of {ROUNDS}");
        contenders.iter_mut().try_for_each(|contender| contender.measure(&environment, ranks))?;
    }

    println!(
        "| Sum of `f32` on {ranks} ranks, µs | {} | Extra memory, MiB |",
        SIZES.map(|(label, _)| label).join(" | ")
    );
    println!("|---|{}", "--:|".repeat(SIZES.len() + 1));
    for Contender { name, times, extra_kib, .. } in contenders {
        let cells = times.map(|time| format!("{time:.0$}", if time < 100.0 { 2 } else { 0 }));
        println!("| {name} | {} | {:.1} |", cells.join(" | "), extra_kib as f64 / 1024.0);
    }
    Ok(())
}

impl Contender<'_> {
    fn measure(&mut self, environment: &Environment, ranks: &str) -> Result {
        let mut command = environment.command(shell::target().join("release/examples").join(PROGRAM));
        command.envs(self.variables.iter().copied()).args([self.argument, ranks]);
        let output = shell::output(command.args(SIZES.map(|(_, bytes)| bytes.to_string())))?;
        for (line, least) in output.lines().zip(&mut self.times) {
            let [.., time, extra_kib] = line.split(' ').collect::<Vec<_>>()[..] else {
                return Err(format!("{PROGRAM} printed {line:?}").into());
            };
            *least = least.min(time.parse()?);
            self.extra_kib = self.extra_kib.max(extra_kib.parse()?);
        }
        Ok(())
    }
}
