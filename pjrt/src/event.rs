//! `PJRT_Event`.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use vulkhlo::Result;

use crate::abi::{Continuation, args};
use crate::error::Failure;
use crate::lock;

/// The end of some work, which may be yet to come. Clones are handles to one event.
#[derive(Clone)]
pub struct Event(Arc<Shared>);

#[derive(Default)]
struct Shared {
    outcome: OnceLock<Result<()>>,
    /// What runs when the outcome is set. Its lock is held while that happens.
    waiting: Mutex<Vec<Continuation>>,
}

impl Event {
    pub fn pending() -> Self {
        Self(Arc::default())
    }

    pub fn ready(outcome: Result<()>) -> Self {
        Self(Arc::new(Shared { outcome: outcome.into(), waiting: Mutex::default() }))
    }

    pub fn is_ready(&self) -> bool {
        self.0.outcome.get().is_some()
    }

    pub fn wait(&self) -> Result<()> {
        self.0.outcome.wait().clone()
    }

    fn waiting(&self) -> MutexGuard<'_, Vec<Continuation>> {
        lock(&self.0.waiting)
    }

    /// Sets the outcome, unless there is one.
    pub fn finish(&self, outcome: Result<()>) {
        let mut waiting = self.waiting();
        self.0.outcome.get_or_init(|| outcome);
        let continuations = mem::take(&mut *waiting);
        drop(waiting);
        continuations.iter().for_each(|continuation| continuation.call(Failure::status(self.wait())));
    }
}

pub fn on_ready(args: &mut args::Event_OnReady) -> Result<()> {
    // The callback may destroy the caller's handle.
    let event = args.event.get()?.clone();
    let mut waiting = event.waiting();
    if event.is_ready() {
        drop(waiting);
        args.callback.call(Failure::status(event.wait()));
    } else {
        waiting.push(args.callback);
    }
    Ok(())
}
