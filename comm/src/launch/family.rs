//! Keeps a job's processes, and their descendants, from outliving the launcher.

use std::io::{self, Write};
use std::process::{Child, Command, Stdio};

/// The leader of the job's process group. It sends the group each signal that it reads. The end of its input means that
/// the launcher has died, whatever killed it.
const WATCHDOG: &str = r#"
trap '' TERM INT HUP
echo
while read -r signal; do kill -s "$signal" 0; done
kill -s TERM 0; sleep 2; kill -s KILL 0
"#;

/// A process group of the job's own. Where there are no such groups, it does nothing.
pub(super) struct Family {
    watchdog: Option<Child>,
}

impl Family {
    pub fn new() -> io::Result<Self> {
        if !cfg!(unix) {
            return Ok(Self { watchdog: None });
        }
        let mut command = Command::new(if cfg!(target_os = "android") { "sh" } else { "/bin/sh" });
        command.args(["-c", WATCHDOG]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        join_group(&mut command, 0);
        let mut watchdog = command.spawn()?;
        // Its first line says that a signal to the group will not end it too.
        watchdog.stdout.take().map(|mut ready| io::Read::read_exact(&mut ready, &mut [0])).transpose()?;
        Ok(Self { watchdog: Some(watchdog) })
    }

    pub fn adopt(&self, command: &mut Command) {
        if let Some(watchdog) = &self.watchdog {
            join_group(command, watchdog.id());
        }
    }

    /// Returns whether the request could be made.
    pub fn ask_to_end(&mut self) -> bool {
        self.send("TERM")
    }

    pub fn kill(&mut self) {
        self.send("KILL");
        if let Some(mut watchdog) = self.watchdog.take() {
            let _ = watchdog.wait();
        }
    }

    fn send(&mut self, signal: &str) -> bool {
        let input = self.watchdog.as_mut().and_then(|watchdog| watchdog.stdin.as_mut());
        input.is_some_and(|input| writeln!(input, "{signal}").is_ok())
    }
}

#[cfg(unix)]
fn join_group(command: &mut Command, leader: u32) {
    std::os::unix::process::CommandExt::process_group(command, leader as i32);
}

#[cfg(not(unix))]
fn join_group(_command: &mut Command, _leader: u32) {}
