//! `PJRT_Event`. Every function finishes its work before it returns, so an event is ready from the start.

use vulkhlo::{Error, Result};

use crate::abi::args;
use crate::error::Failure;

/// How some work ended. The default is success.
#[derive(Default)]
pub struct Event(pub Option<Error>);

impl Event {
    pub fn outcome(&self) -> Result<()> {
        self.0.clone().map_or(Ok(()), Err)
    }
}

pub fn on_ready(args: &mut args::Event_OnReady) -> Result<()> {
    args.callback.call(Failure::status(args.event.get()?.outcome()));
    Ok(())
}
