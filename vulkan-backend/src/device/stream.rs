//! One caller's commands on their way to a queue, and what they borrow until they are done.

use std::collections::VecDeque;
use std::sync::{Arc, MutexGuard};

use vulkhlo_core::Result;

use super::queue::{QueueKind, Timeline};
use super::{Allocation, CommandBuffer, CommandStore, Device, Encoder, Ticket, Usage, check_validation, lock};

/// The host may be this far ahead of a queue in a transfer.
pub(super) const STAGING_BYTES: usize = 32 << 20;

/// The commands of one execution or transfer. Those that are not submitted when it is dropped never run.
pub(crate) struct Stream<'a> {
    pub(super) device: &'a Device,
    kind: QueueKind,
    /// On the queue for transfers, the work on the other that its commands wait for.
    after: Option<Ticket>,
    batch: Vec<CommandBuffer>,
    /// What the batch has borrowed.
    borrowed: Vec<Loan>,
    last: Ticket,
}

/// What one queue's commands that run once have borrowed.
#[derive(Default)]
pub(super) struct Loans {
    /// Oldest first.
    running: VecDeque<Loan>,
    spare: Vec<CommandStore>,
}

struct Loan {
    // First, so that a drop waits for the work before the staging memory goes.
    store: CommandStore,
    staging: Option<Arc<Allocation>>,
}

impl Device {
    /// A stream whose ticket starts at all the work so far, which is all that can have used the caller's memory.
    pub(crate) fn stream(&self) -> Result<Stream<'_>> {
        self.0.driver.check_alive()?;
        let (batch, borrowed, last) = (Vec::new(), Vec::new(), self.0.driver.compute().submitted());
        Ok(Stream { device: self, kind: QueueKind::Compute, after: None, batch, borrowed, last })
    }

    /// A stream for copies that need wait for no more than the ticket `after`, on the queue for transfers if there is
    /// one. Its own tickets are then that queue's, and a drop waits for its work unless [`Stream::join`] came first.
    pub(super) fn transfer_stream(&self, after: Ticket) -> Result<Stream<'_>> {
        let mut stream = self.stream()?;
        if self.0.driver.transfer().is_some() {
            (stream.kind, stream.after, stream.last) = (QueueKind::Transfer, Some(after), 0);
        }
        Ok(stream)
    }

    /// Takes back what a queue's finished commands had borrowed.
    pub(super) fn recall_loans(&self, kind: QueueKind) -> MutexGuard<'_, Loans> {
        let mut loans = lock(&self.0.loans[kind as usize]);
        let is_done = |loan: &mut Loan| self.0.driver.queue(kind).is_done(loan.store.busy_until);
        while let Some(loan) = loans.running.pop_front_if(is_done) {
            loans.spare.push(loan.store);
        }
        loans
    }
}

impl<'a> Stream<'a> {
    /// The ticket of what is submitted so far.
    pub fn ticket(&self) -> Ticket {
        self.last
    }

    /// Adds commands to the next batch. Their store and pipelines must live until the stream's last ticket is done.
    pub fn push(&mut self, commands: CommandBuffer) {
        self.batch.push(commands);
    }

    /// Queues the batch. If that fails, its commands never run.
    pub fn submit(&mut self) -> Result<()> {
        if !self.batch.is_empty() {
            let after = self.after.map(|ticket| (self.device.0.driver.compute(), ticket));
            let submitted = self.queue().submit(&self.batch, after).map(|ticket| self.last = ticket);
            self.batch.clear();
            for mut loan in self.borrowed.drain(..) {
                loan.store.busy_until = self.last;
                lock(&self.device.0.loans[self.kind as usize]).running.push_back(loan);
            }
            submitted?;
        }
        check_validation()
    }

    /// Adds commands that run once to the next batch. `staging` is held until they are done.
    pub(super) fn push_once(
        &mut self,
        staging: Option<Arc<Allocation>>,
        record: impl FnOnce(&mut Encoder) -> Result<()>,
    ) -> Result<()> {
        let spare = self.device.recall_loans(self.kind).spare.pop();
        let new = || CommandStore::new(self.device.0.driver.clone(), Usage::Once, self.kind);
        let mut store = spare.map_or_else(new, Ok)?;
        store.reset()?;
        let mut encoder = store.begin()?;
        record(&mut encoder)?;
        self.push(encoder.finish()?);
        self.borrowed.push(Loan { store, staging });
        Ok(())
    }

    /// The same, and queues the batch.
    pub fn submit_once(
        &mut self,
        staging: Option<Arc<Allocation>>,
        record: impl FnOnce(&mut Encoder) -> Result<()>,
    ) -> Result<()> {
        self.push_once(staging, record).and_then(|()| self.submit())
    }

    /// Runs everything to its end.
    pub fn finish(&mut self) -> Result<()> {
        self.submit()?;
        self.wait(self.last)
    }

    /// Waits for one of its tickets.
    pub(super) fn wait(&self, ticket: Ticket) -> Result<()> {
        self.queue().wait(ticket).and_then(|()| check_validation())
    }

    /// Puts all later work of the device after what is submitted so far, and gives the device's ticket for that.
    pub(super) fn join(mut self) -> Result<Ticket> {
        if self.kind == QueueKind::Transfer {
            self.last = self.device.0.driver.compute().submit(&[], Some((self.queue(), self.last)))?;
            self.kind = QueueKind::Compute;
        }
        Ok(self.last)
    }

    /// Memory for one piece of a transfer. It waits until the pieces in flight leave room.
    pub(super) fn allocate_staging(&self, bytes: usize) -> Result<Allocation> {
        loop {
            let loans = self.device.recall_loans(self.kind);
            let pieces = || loans.running.iter().filter_map(|loan| Some((&loan.store, loan.staging.as_ref()?)));
            let is_full = pieces().map(|(_, piece)| piece.bytes()).sum::<usize>() + bytes > STAGING_BYTES;
            let oldest = pieces().next().filter(|_| is_full).map(|(store, _)| store.busy_until);
            drop(loans);
            match oldest {
                Some(ticket) => self.wait(ticket)?,
                None => return self.device.allocate_on_host(bytes),
            }
        }
    }

    fn queue(&self) -> Timeline<'a> {
        self.device.0.driver.queue(self.kind)
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        // An unwinding caller will not note the ticket in what the commands use, and nothing knows the other queue's.
        if std::thread::panicking() || self.kind == QueueKind::Transfer {
            self.queue().settle(self.last);
        }
    }
}
