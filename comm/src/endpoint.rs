//! One rank's end of a job. All waiting happens here, so every wait has a deadline and watches the board.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{hint, thread};

use crate::board::{Board, Notice};
use crate::execution::{Call, Execution, Progress, Workspace};
use crate::signature::{Group, Signature};
use crate::transport::Transport;
use crate::{Error, Result};

/// Polls before the clock is first read.
const QUICK_POLLS: u32 = 64;

/// A process may exit without a goodbye right after its last call. Ranks that are still in that call get this long
/// to finish it.
const GRACE_AFTER_DEATH: Duration = Duration::from_secs(2);

pub(crate) struct Endpoint {
    pub timeout: Duration,
    rank: usize,
    world_size: usize,
    transport: Box<dyn Transport>,
    board: Arc<Board>,
    workspace: Workspace,
    /// After an error, ranks no longer agree on what has been sent, so all later calls return it too.
    failure: Option<Error>,
}

impl Endpoint {
    pub fn new(rank: usize, world_size: usize, transport: Box<dyn Transport>, timeout: Duration) -> Self {
        let board = transport.board();
        Self { timeout, rank, world_size, transport, board, workspace: Workspace::default(), failure: None }
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn run(&mut self, call: Call<'_>, group: &Group) -> Result<()> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        self.drive(call, group).map_err(|error| self.fail(error))
    }

    /// Ends the job for all ranks. Returns the first error known, which is more likely the cause than a later one.
    #[cold]
    pub fn fail(&mut self, error: Error) -> Error {
        let announce = || {
            let first = self.board.failure().unwrap_or(error);
            self.transport.announce(Notice::failed(self.rank, &first));
            first
        };
        self.failure.get_or_insert_with(announce).clone()
    }

    fn drive(&mut self, call: Call<'_>, group: &Group) -> Result<()> {
        if let Some(error) = self.board.failure() {
            return Err(error);
        }
        let schedule = call.schedule(group, self.transport.piece_bytes());
        let mut execution = Execution::new(call, schedule, group, &mut self.workspace)?;
        let job = Job { rank: self.rank, world_size: self.world_size, timeout: self.timeout, board: &self.board };
        let mut wait = Wait::default();
        loop {
            match execution.advance(&mut *self.transport)? {
                Progress::Done => return Ok(()),
                Progress::Moved => wait = Wait::default(),
                Progress::WaitingFor(_) if wait.polls < QUICK_POLLS => {
                    wait.polls += 1;
                    hint::spin_loop();
                }
                Progress::WaitingFor(peer) => wait.pause(&job, &mut *self.transport, peer, execution.signature())?,
            }
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if thread::panicking() && self.failure.is_none() {
            self.transport.announce(Notice::died(self.rank, "it panicked"));
        }
        let failed = self.failure.is_some() || thread::panicking();
        self.transport.leave(if failed { None } else { Some(self.timeout) });
    }
}

struct Job<'a> {
    rank: usize,
    world_size: usize,
    timeout: Duration,
    board: &'a Board,
}

/// One stretch without progress: spin, then yield, then sleep.
#[derive(Default)]
struct Wait {
    polls: u32,
    yields: u32,
    since: Option<Instant>,
    /// Ready to sleep. Between getting ready and sleeping comes one more poll, so that no frame is missed.
    drowsy: bool,
    /// Holds only if that last poll finds nothing: a peer may send its last frame just before it leaves.
    verdict: Option<Error>,
    answered_roll_call: bool,
}

impl Wait {
    fn pause(&mut self, job: &Job<'_>, transport: &mut dyn Transport, peer: usize, call: Signature) -> Result<()> {
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        let patience = transport.patience();
        if waited < patience.spin {
            hint::spin_loop();
        } else if self.yields < patience.yields && waited < Duration::from_millis(10) {
            self.yields += 1;
            thread::yield_now();
        } else if !self.drowsy {
            self.drowsy = true;
            transport.prepare_to_sleep();
            let death = || job.board.first_death().filter(|_| waited > GRACE_AFTER_DEATH.min(job.timeout));
            self.verdict = job.board.failure().or_else(|| job.board.loss_of(peer)).or_else(death);
        } else if let Some(error) = self.verdict.take() {
            return Err(error);
        } else {
            let late = waited >= job.timeout;
            if !self.answered_roll_call && (late || job.board.roll_is_called()) {
                self.answered_roll_call = true;
                transport.announce(Notice::waiting(job.rank, peer, call.to_string()));
            }
            if late {
                return Err(find_the_stalled(job, transport));
            }
            self.drowsy = false;
            transport.sleep(waited);
        }
        Ok(())
    }
}

/// The peer that a rank waits for may itself be waiting. A roll call finds the rank at the end of that chain.
fn find_the_stalled(job: &Job<'_>, transport: &mut dyn Transport) -> Error {
    let start = Instant::now();
    loop {
        transport.prepare_to_sleep();
        if let Some(error) = job.board.failure().or_else(|| job.board.first_death()) {
            return error;
        }
        let suspicion = job.board.suspect(job.rank, job.world_size, job.timeout.as_secs_f64());
        if start.elapsed() >= suspicion.credible_after {
            return suspicion.error;
        }
        transport.sleep(start.elapsed());
    }
}
