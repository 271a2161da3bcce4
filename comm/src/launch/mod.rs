//! Starts the ranks of a job on this host, and watches over them.

mod family;
mod output;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{env, io};

use family::Family;

use crate::rendezvous::mailbox::Mailbox;
use crate::{Config, Error, ErrorKind, MAX_LOCAL_RANKS, Result, system};

/// After one rank fails, how long the others get to notice and to say so themselves.
const GRACE_TO_NOTICE: Duration = Duration::from_secs(1);

/// After they are asked to end, how long they get to do it.
const GRACE_TO_END: Duration = Duration::from_secs(2);

/// Runs a program as the ranks of a job, which join with [`Communicator::from_env`](crate::Communicator::from_env).
///
/// Each line of their output is labelled with its rank. When one rank fails, the others are ended. On Unix, the ranks
/// and all that they started also end when the launcher does, even by `kill -9`.
///
/// ```no_run
/// vulkhlo_comm::Launcher::new(4, "target/release/train").args(["--epochs", "10"]).run()?;
/// # Ok::<(), vulkhlo_comm::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Launcher {
    ranks: usize,
    program: OsString,
    arguments: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    host: usize,
    hosts: usize,
    rendezvous: Option<String>,
}

impl Launcher {
    /// A job of `ranks` processes of `program` on this host.
    pub fn new(ranks: usize, program: impl Into<OsString>) -> Self {
        let (arguments, variables) = (Vec::new(), Vec::new());
        Self { ranks, program: program.into(), arguments, variables, host: 0, hosts: 1, rendezvous: None }
    }

    /// Adds arguments for the program.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Sets a variable in every rank's environment.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Makes this host number `host` of `hosts`, each with as many ranks. `rendezvous` is a `HOST:PORT` on host 0.
    /// Unless that is a loopback address, all hosts need the same `VULKHLO_TOKEN`.
    pub fn across(self, host: usize, hosts: usize, rendezvous: impl Into<String>) -> Self {
        Self { host, hosts, rendezvous: Some(rendezvous.into()), ..self }
    }

    /// Runs the job to its end, for the `Processes` back end. The error names the rank at fault.
    pub fn run(&self) -> Result<()> {
        self.check()?;
        let name = system::secret()?;
        let mut variables = vec![
            ("VULKHLO_LAUNCHED", name.clone()),
            ("WORLD_SIZE", (self.hosts * self.ranks).to_string()),
            ("LOCAL_WORLD_SIZE", self.ranks.to_string()),
        ];
        match &self.rendezvous {
            Some(address) => variables.push(("VULKHLO_RENDEZVOUS", address.clone())),
            None => {
                variables.extend([("VULKHLO_RENDEZVOUS", format!("@{name}")), ("VULKHLO_TOKEN", system::secret()?)])
            }
        }
        let mut job = Job::new()?;
        job.mailbox = Mailbox::open(&name);
        for local_rank in 0..self.ranks {
            let rank = self.host * self.ranks + local_rank;
            let mut command = Command::new(&self.program);
            command.envs(variables.clone()).env("RANK", rank.to_string()).env("LOCAL_RANK", local_rank.to_string());
            job.start(self.finish(&mut command), Some(rank))?;
        }
        job.wait()
    }

    /// Runs the job to its end through `mpirun`, for the `MPI` back end, on this host however few its cores.
    /// `VULKHLO_MPIRUN` chooses another launcher than the one on the path.
    pub fn run_with_mpi(&self) -> Result<()> {
        self.check()?;
        if self.hosts > 1 {
            return Err(Error::invalid("an MPI job on several hosts is started with `mpirun` itself"));
        }
        let chosen = self.variable("VULKHLO_MPIRUN").map(PathBuf::from);
        let Some(mpirun) = chosen.or_else(|| ["mpirun", "mpiexec"].into_iter().find_map(system::find_on_path)) else {
            return Err(Error::cannot("start MPI ranks", "there is no `mpirun` on the path")
                .help("install Open MPI or MPICH, or set VULKHLO_MPIRUN to its `mpirun`"));
        };
        let mut command = Command::new(mpirun);
        command.args(["-n", &self.ranks.to_string()]).arg(&self.program).env_remove("VULKHLO_LAUNCHED");
        // Open MPI would refuse more ranks than cores, tie each rank to one core, refuse the root of a container, and
        // open the network for ranks that have no use for it.
        for (name, value) in [
            ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
            ("OMPI_MCA_hwloc_base_binding_policy", "none"),
            ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
            ("PRTE_MCA_hwloc_default_binding_policy", "none"),
            ("OMPI_MCA_btl", "^tcp"),
            ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
            ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        ] {
            command.env(name, self.variable(name).unwrap_or(value.into()));
        }
        let mut job = Job::new()?;
        job.start(self.finish(&mut command), None)?;
        job.wait()
    }

    fn check(&self) -> Result<()> {
        if !(1..=MAX_LOCAL_RANKS).contains(&self.ranks) {
            return Err(Error::invalid(format!("a host takes 1 to {MAX_LOCAL_RANKS} ranks, not {}", self.ranks)));
        }
        if self.host >= self.hosts {
            return Err(Error::invalid(format!("there is no host {} among {}", self.host, self.hosts)));
        }
        Config::new(0, self.ranks.saturating_mul(self.hosts)).check()
    }

    fn variable(&self, name: &str) -> Option<OsString> {
        let given = self.variables.iter().rfind(|(known, _)| known == OsStr::new(name));
        given.map(|(_, value)| value.clone()).or_else(|| env::var_os(name))
    }

    fn finish<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.args(&self.arguments).envs(self.variables.clone())
    }
}

/// Running processes. Dropping it ends them.
struct Job {
    family: Family,
    /// With the rank of each, or `None` for an MPI launcher.
    running: Vec<(Option<usize>, Child)>,
    forwarders: Vec<JoinHandle<()>>,
    /// Whether standard output has lost its reader. A rank then loses its own, and fails when it next prints.
    is_unread: Arc<AtomicBool>,
    mailbox: Option<Mailbox>,
}

impl Job {
    fn new() -> Result<Self> {
        let family = Family::new().map_err(|error| Error::cannot("start the job's watchdog", error))?;
        Ok(Self { family, running: Vec::new(), forwarders: Vec::new(), is_unread: Arc::default(), mailbox: None })
    }

    fn start(&mut self, command: &mut Command, rank: Option<usize>) -> Result<()> {
        self.family.adopt(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        let program = command.get_program().to_string_lossy().into_owned();
        let mut child = command.spawn().map_err(|error| Error::cannot(format!("start {program}"), error))?;
        let (out, err) = (child.stdout.take(), child.stderr.take());
        self.running.push((rank, child));
        if let (Some(mut out), Some(err)) = (out, err) {
            let is_unread = self.is_unread.clone();
            self.forwarders.push(system::spawn("output", move || {
                let passed = output::forward(rank, &mut out, io::stdout());
                if passed.is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
                    is_unread.store(true, Ordering::SeqCst);
                }
            })?);
            self.forwarders.push(system::spawn("output", move || _ = output::forward(rank, err, io::stderr()))?);
        }
        Ok(())
    }

    fn wait(mut self) -> Result<()> {
        let mut failures = Vec::new();
        system::wait_until(Duration::MAX, || self.reap(&mut failures) || !failures.is_empty());
        system::wait_until(GRACE_TO_NOTICE, || self.reap(&mut failures));
        // A rank that was killed is the likelier cause, and those that exited with an error its victims.
        let Some(mut first) = failures.iter().min_by_key(|(_, status)| status.code().is_some()) else {
            return Ok(());
        };
        if self.is_unread.load(Ordering::SeqCst) {
            return Err(Error::new(ErrorKind::BrokenPipe, "the job ended after its standard output was closed"));
        }
        // The ranks know better: the one at fault may have stalled, be on another host, or be the last to exit.
        if let Some(error) = self.mailbox.as_ref().and_then(Mailbox::first_error) {
            match failures.iter().find(|(rank, _)| *rank == error.rank()) {
                Some(culprit) if error.kind() != ErrorKind::Timeout => first = culprit,
                _ => return Err(error),
            }
        }
        let &(rank, status) = first;
        let what = format!("failed ({status})");
        Err(match rank {
            Some(rank) => Error::of_rank(ErrorKind::RankLost, rank, what),
            None => Error::new(ErrorKind::RankLost, format!("the MPI job {what}")),
        })
    }

    /// Returns whether all have ended.
    fn reap(&mut self, failures: &mut Vec<(Option<usize>, ExitStatus)>) -> bool {
        self.running.retain_mut(|(rank, child)| {
            let status = child.try_wait();
            if let Ok(Some(status)) = status
                && !status.success()
            {
                failures.push((*rank, status));
            }
            matches!(status, Ok(None))
        });
        self.running.is_empty()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.running.is_empty() && self.family.ask_to_end() {
            system::wait_until(GRACE_TO_END, || self.reap(&mut Vec::new()));
        }
        self.family.kill();
        for (_, child) in &mut self.running {
            let _ = child.kill();
            let _ = child.wait();
        }
        // A daemon that left the family may keep a pipe open for ever.
        system::wait_until(Duration::from_secs(10), || self.forwarders.iter().all(JoinHandle::is_finished));
    }
}
