//! Keeps the current input in a file, and ends the process if it hangs.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

const HANG: Duration = Duration::from_secs(20);

pub struct Watch {
    path: PathBuf,
    file: File,
    /// Tells the watchdog that another input has begun.
    pulse: Option<Sender<()>>,
    slowest: Duration,
}

impl Watch {
    pub fn start(test: &str, with_watchdog: bool) -> Self {
        let path = std::env::temp_dir().join(format!("vulkhlo-{test}-{}", std::process::id()));
        let file = File::create(&path).unwrap();
        println!("{test}: if this fails, the input is in {}", path.display());
        let pulse = with_watchdog.then(|| watchdog(format!("{} has run for {HANG:?}\n", path.display())));
        Self { path, file, pulse, slowest: Duration::ZERO }
    }

    pub fn over<T>(&mut self, input: &[u8], read: impl FnOnce() -> T) -> T {
        self.file.rewind().unwrap();
        self.file.write_all(input).unwrap();
        self.file.set_len(input.len() as u64).unwrap();
        self.pulse.iter().for_each(|pulse| pulse.send(()).unwrap());
        let start = Instant::now();
        let result = read();
        self.slowest = self.slowest.max(start.elapsed());
        result
    }

    /// Removes the file, and gives the time of the slowest input.
    pub fn finish(self) -> Duration {
        drop(self.file);
        std::fs::remove_file(self.path).unwrap();
        self.slowest
    }
}

fn watchdog(complaint: String) -> Sender<()> {
    let (pulse, pulses) = channel();
    std::thread::spawn(move || {
        loop {
            // Waking for each input would cost more than reading it.
            std::thread::sleep(Duration::from_millis(100));
            match pulses.recv_timeout(HANG) {
                Ok(()) => pulses.try_iter().for_each(drop),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    // Not `eprint!`, which the test runner holds back.
                    _ = std::io::stderr().write_all(complaint.as_bytes());
                    std::process::exit(1);
                }
            }
        }
    });
    pulse
}
