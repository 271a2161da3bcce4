//! The test program as a rank in a process of its own. A rank reports through files in a folder of the test's.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, process, thread};

use tempfile::TempDir;
use vulkhlo_comm::{CommunicationBackend, Communicator, Launcher, ReduceOp};

use crate::harness::{LONG, eventually};
use crate::scenarios::{self, FAULTS, RESULTS};

const ARGUMENTS: [&str; 6] = ["--exact", "worker::rank", "--ignored", "--nocapture", "--quiet", "--test-threads=1"];

pub struct Workers {
    folder: TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Workers {
    pub fn new(role: &str, backend: CommunicationBackend) -> Self {
        let folder = TempDir::new().unwrap();
        let variables = vec![
            ("WORKER_ROLE", role.into()),
            ("WORKER_BACKEND", backend.to_string()),
            ("WORKER_FOLDER", folder.path().display().to_string()),
        ];
        Self { folder, variables }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.push((name, value.to_string()));
        self
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(ARGUMENTS).envs(self.variables.clone()).stdout(process::Stdio::null());
        command
    }

    pub fn launcher(&self, ranks: usize) -> Launcher {
        self.variables.iter().fold(launcher(ranks), |launcher, (name, value)| launcher.env(name, value))
    }

    /// Waits for what a rank has to say on a subject.
    #[track_caller]
    pub fn report(&self, subject: &str, rank: usize) -> String {
        let path = self.folder.path().join(format!("{subject}-{rank}"));
        eventually(&format!("rank {rank} reported its {subject}"), || path.exists());
        fs::read_to_string(path).unwrap()
    }
}

fn launcher(ranks: usize) -> Launcher {
    Launcher::new(ranks, env::current_exe().unwrap()).args(ARGUMENTS)
}

fn report(subject: &str, rank: usize, text: impl ToString) {
    let path = PathBuf::from(env::var_os("WORKER_FOLDER").unwrap()).join(format!("{subject}-{rank}"));
    fs::write(path.with_extension("new"), text.to_string()).unwrap();
    fs::rename(path.with_extension("new"), path).unwrap();
}

/// A process that has ended but that nobody has waited for does not count.
pub fn is_running(id: &str) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn signal(name: &str, id: &str) {
    assert!(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, id]).status().unwrap().success());
}

#[test]
#[ignore = "the other tests start it"]
fn rank() {
    let backend = env::var("WORKER_BACKEND").map_or(CommunicationBackend::Processes, |name| name.parse().unwrap());
    let connect = || Communicator::from_env(backend).unwrap();
    match env::var("WORKER_ROLE").as_deref() {
        Ok("busy") => reduce_until_an_error(connect()),
        Ok("parent") => sleep_beside_a_child(connect().rank()),
        Ok("launcher") => launcher(2).env("WORKER_ROLE", "parent").run().unwrap(),
        Ok("abrupt") => exit_without_a_goodbye(connect()),
        Ok("join") => report("error", 0, Communicator::from_env(backend).unwrap_err()),
        Ok("digest") => {
            let mut comm = connect();
            RESULTS.iter().for_each(|scenario| scenario(&mut comm));
            report("digest", comm.rank(), scenarios::rounding_digest(&mut comm));
        }
        Ok("faults") => {
            let mut all_done = connect();
            for scenario in FAULTS {
                let mut comm = connect();
                scenario(&mut comm);
                all_done.barrier().unwrap();
            }
            scenarios::a_rank_leaves_early(connect());
        }
        _ => assert_eq!(connect().world_size(), 1),
    }
}

fn reduce_until_an_error(mut comm: Communicator) {
    let mut data = vec![0; 100_000];
    for round in 0.. {
        data.fill(round);
        if let Err(error) = comm.all_reduce(&mut data, ReduceOp::Sum) {
            report("error", comm.rank(), format!("{:?} {:?} {error}", error.kind(), error.rank()));
            process::exit(1);
        }
        assert!(data.iter().all(|&sum| sum == round * comm.world_size() as u64));
        if round == 0 {
            report("id", comm.rank(), process::id());
            comm.set_timeout(
                env::var("WORKER_TIMEOUT").map_or(LONG, |it| std::time::Duration::from_secs(it.parse().unwrap())),
            );
        }
    }
}

fn sleep_beside_a_child(rank: usize) {
    let mut child = Command::new("sleep").arg("300").spawn().unwrap();
    report("child", rank, child.id());
    report("id", rank, process::id());
    thread::sleep(LONG * 2);
    child.wait().unwrap();
}

fn exit_without_a_goodbye(mut comm: Communicator) {
    let mut data = vec![1u32; 400_000];
    comm.all_reduce(&mut data, ReduceOp::Sum).unwrap();
    process::exit(i32::from(data.last() != Some(&(comm.world_size() as u32))));
}
