//! A thread for the network, so that callers need no async runtime and may have one of their own.

use std::thread::JoinHandle;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::{Error, Result, system};

/// Dropping it cancels its tasks and closes their sockets.
pub(super) struct Runtime {
    pub handle: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Runtime {
    pub fn start() -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::cannot("start the network thread", error))?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = system::spawn("grpc", move || drop(runtime.block_on(stopped)))?;
        Ok(Self { handle, running: Some((stop, thread)) })
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
