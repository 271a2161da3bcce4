//! `vulkhlo launch`.

use std::ffi::OsString;
use std::io;

use vulkhlo::Result;
use vulkhlo::distributed::comm::{self, Launcher};
use vulkhlo::distributed::communication_error;

use crate::ranks::parse_count;

/// Runs a command as the ranks of a job, labels their output, and ends the job when one fails
#[derive(clap::Args)]
pub struct Launch {
    /// The number of ranks on this host
    #[arg(long, short = 'n', value_name = "N", value_parser = parse_count)]
    ranks: usize,

    /// The number of hosts, each of which runs this command. They need the same VULKHLO_TOKEN
    #[arg(long, value_name = "N", requires_all = ["host", "rendezvous"])]
    hosts: Option<usize>,

    /// This host's number, from 0
    #[arg(long, value_name = "I", requires = "hosts")]
    host: Option<usize>,

    /// An address of host 0 and a free port, where the ranks meet
    #[arg(long, value_name = "HOST:PORT", requires = "hosts")]
    rendezvous: Option<String>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Launch {
    pub fn execute(self) -> Result<()> {
        let mut launcher = Launcher::new(self.ranks, &self.command[0]).args(&self.command[1..]);
        if let (Some(host), Some(hosts), Some(rendezvous)) = (self.host, self.hosts, self.rendezvous) {
            launcher = launcher.across(host, hosts, rendezvous);
        }
        launcher.run().map_err(|error| match error.kind() {
            comm::ErrorKind::BrokenPipe => io::Error::from(io::ErrorKind::BrokenPipe).into(),
            _ => communication_error(error),
        })
    }
}
