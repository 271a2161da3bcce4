//! The order of work on devices. Each device does its jobs as they were given, on a thread, so that the caller runs
//! ahead. A job therefore finds its inputs made, and a buffer is donated only after the jobs that read it.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Sender};
use std::sync::{Condvar, Mutex};
use std::thread;

use vulkhlo::{Error, Result};

use crate::abi::guarded;
use crate::event::Event;
use crate::lock;

/// How many jobs the caller may be ahead of a device. They keep their inputs alive.
const DEPTH: usize = 32;

/// The jobs of all devices that have not ended. Its lock is held while one is added, so that all devices agree on their
/// order.
static UNFINISHED: Mutex<usize> = Mutex::new(0);
static ALL_FINISHED: Condvar = Condvar::new();

struct Job {
    after: Vec<Event>,
    work: Box<dyn FnOnce() -> Result<()> + Send>,
    done: Event,
}

/// One device's jobs.
#[derive(Default)]
pub struct Stream {
    /// The ends of the last [`DEPTH`] of them, oldest first.
    recent: Mutex<VecDeque<Event>>,
    /// Leads to the thread, which starts with the first job and ends when this is dropped.
    worker: Mutex<Option<Sender<Job>>>,
}

impl Stream {
    fn last(&self) -> Option<Event> {
        lock(&self.recent).back().cloned()
    }

    pub fn is_idle(&self) -> bool {
        self.last().is_none_or(|event| event.is_ready())
    }

    /// Returns when the jobs given so far have ended, well or not.
    pub fn drain(&self) {
        let _ = self.last().map(|event| event.wait());
    }

    fn wait_for_room(&self) {
        let oldest = Some(lock(&self.recent)).filter(|recent| recent.len() == DEPTH).map(|recent| recent[0].clone());
        let _ = oldest.map(|event| event.wait());
    }

    fn send(&self, job: Job) -> Result<()> {
        let mut worker = lock(&self.worker);
        let sender = match &mut *worker {
            Some(sender) => sender,
            None => {
                let (sender, jobs) = mpsc::channel::<Job>();
                let thread = thread::Builder::new().name("vulkhlo stream".into()).stack_size(8 << 20);
                thread.spawn(move || jobs.into_iter().for_each(Job::run))?;
                worker.insert(sender)
            }
        };
        sender.send(job).map_err(|_| Error::internal("a device's thread has ended"))
    }
}

impl Job {
    fn run(self) {
        self.after.iter().for_each(|event| drop(event.wait()));
        self.done.finish(guarded(self.work));
        *lock(&UNFINISHED) -= 1;
        ALL_FINISHED.notify_all();
    }
}

/// Does `work` after the earlier jobs of all these streams, and before their later ones. There must be a stream.
pub fn submit(streams: &[&Stream], work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<Event> {
    streams.iter().for_each(|stream| stream.wait_for_room());
    let (mut unfinished, done) = (lock(&UNFINISHED), Event::pending());
    let after = streams.iter().filter_map(|stream| stream.last()).collect();
    streams[0].send(Job { after, work: Box::new(work), done: done.clone() })?;
    *unfinished += 1;
    for stream in streams {
        let mut recent = lock(&stream.recent);
        if recent.len() == DEPTH {
            recent.pop_front();
        }
        recent.push_back(done.clone());
    }
    Ok(done)
}

/// Returns when no device has a job. A driver may crash if the process exits under one.
pub fn drain_all() {
    drop(ALL_FINISHED.wait_while(lock(&UNFINISHED), |count| *count > 0));
}

#[test]
fn a_job_on_two_streams_runs_between_the_jobs_of_each() {
    let (first, second) = (Stream::default(), Stream::default());
    let (gate, (log, logged)) = (Event::pending(), mpsc::channel());
    let job = |streams: &[&Stream], name: &'static str, gate: Option<Event>| {
        let log = log.clone();
        let work = move || gate.map_or(Ok(()), |gate| gate.wait()).map(|()| log.send(name).unwrap());
        submit(streams, work).unwrap()
    };
    job(&[&second], "before", Some(gate.clone()));
    job(&[&first, &second], "both", None);
    let last = job(&[&second], "after", None);
    assert!(!last.is_ready() && !first.is_idle());
    gate.finish(Ok(()));
    last.wait().unwrap();
    assert_eq!(logged.try_iter().collect::<Vec<_>>(), ["before", "both", "after"]);

    let failed = submit(&[&first], || panic!("on purpose")).unwrap();
    assert!(failed.wait().unwrap_err().to_string().contains("on purpose"));
    job(&[&first], "still alive", None).wait().unwrap();
}
