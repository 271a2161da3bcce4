//! Carries out one call's steps, a frame at a time, and never blocks.

use crate::element::DataType;
use crate::reduce::{self, Kernel};
use crate::schedule::{Algorithm, Arrival, Buffer, Message, Schedule, Step};
use crate::signature::{Group, Operation, Signature};
use crate::transport::Frames;
use crate::{Error, ErrorKind, Result};

/// A call whose lengths and ranks are known to fit each other. A call that works in place has no input.
pub(crate) struct Call<'a> {
    pub operation: Operation,
    pub element: DataType,
    pub input: &'a [u8],
    pub output: &'a mut [u8],
}

impl Call<'_> {
    pub fn schedule(&self, group: &Group, piece_bytes: usize) -> Schedule {
        let (input_bytes, output_bytes) = (self.input.len(), self.output.len());
        Schedule {
            operation: self.operation,
            algorithm: Algorithm::choose(self.operation, input_bytes.max(output_bytes), group.size()),
            ranks: group.size(),
            place: group.place,
            element_bytes: self.element.bytes(),
            input_bytes,
            output_bytes,
            piece_bytes,
        }
    }

    /// The signatures of what is sent and of what is received. They differ only in a transfer.
    fn signatures(&self, group: &Group) -> [Signature; 2] {
        let (input, output) = (self.input.len(), self.output.len());
        let lengths = match self.operation {
            Operation::Transfer { .. } => [input, output],
            Operation::AllReduce(_) | Operation::Broadcast { .. } => [output; 2],
            _ => [input; 2],
        };
        let shift = self.element.bytes().trailing_zeros();
        lengths.map(|bytes| Signature::new(self.operation, self.element, bytes >> shift, group))
    }
}

/// Memory that calls reuse, so that they allocate nothing.
#[derive(Default)]
pub(crate) struct Workspace {
    steps: Vec<Step>,
    scratch: Vec<u8>,
}

pub(crate) enum Progress {
    Done,
    Moved,
    /// Nothing can move until this rank of the job sends a frame, or takes one.
    WaitingFor(usize),
}

/// How far a message has come. An empty message is one empty frame, so its length cannot tell.
#[derive(Clone, Copy, Default)]
struct Cursor {
    offset: usize,
    finished: bool,
}

impl Cursor {
    fn advance(&mut self, bytes: usize, message: &Message) {
        self.offset += bytes;
        self.finished = self.offset == message.bytes.len();
    }
}

pub(crate) struct Execution<'a> {
    call: Call<'a>,
    schedule: Schedule,
    group: &'a Group,
    workspace: &'a mut Workspace,
    kernel: Option<Kernel>,
    outgoing: Signature,
    incoming: Signature,
    stage: usize,
    step: usize,
    sent: Cursor,
    received: Cursor,
}

impl<'a> Execution<'a> {
    pub fn new(call: Call<'a>, schedule: Schedule, group: &'a Group, workspace: &'a mut Workspace) -> Result<Self> {
        let kernel = match call.operation {
            Operation::AllReduce(op) | Operation::ReduceScatter(op) => Some(reduce::kernel(call.element, op)?),
            _ => None,
        };
        let [outgoing, incoming] = call.signatures(group);
        workspace.steps.clear();
        schedule.stage(0, &mut workspace.steps);
        let (sent, received) = Default::default();
        Ok(Self { call, schedule, group, workspace, kernel, outgoing, incoming, stage: 0, step: 0, sent, received })
    }

    /// What this rank is doing, for messages.
    pub fn signature(&self) -> Signature {
        match self.call.operation {
            Operation::Transfer { from: None, .. } => self.outgoing,
            _ => self.incoming,
        }
    }

    /// Moves at most one frame each way.
    pub fn advance(&mut self, frames: &mut (impl Frames + ?Sized)) -> Result<Progress> {
        let Some(step) = self.workspace.steps.get(self.step).cloned() else { return self.next_stage(frames) };
        match step {
            Step::LoadScratch => self.call.input.clone_into(&mut self.workspace.scratch),
            Step::Keep { buffer, bytes, at } => {
                let source = if buffer == Buffer::Input { self.call.input } else { &self.workspace.scratch };
                self.call.output[at..][..bytes.len()].copy_from_slice(&source[bytes]);
            }
            Step::Exchange { send, receive, arrival } => {
                if let Some(progress) = self.exchange(frames, send, receive, arrival)? {
                    return Ok(progress);
                }
                (self.sent, self.received) = Default::default();
            }
        }
        self.step += 1;
        Ok(Progress::Moved)
    }

    fn next_stage(&mut self, frames: &mut (impl Frames + ?Sized)) -> Result<Progress> {
        (self.stage, self.step) = (self.stage + 1, 0);
        self.workspace.steps.clear();
        self.schedule.stage(self.stage, &mut self.workspace.steps);
        if !self.workspace.steps.is_empty() {
            return Ok(Progress::Moved);
        }
        let collective = !matches!(self.call.operation, Operation::Transfer { .. });
        Ok(frames.undelivered(collective)?.map_or(Progress::Done, Progress::WaitingFor))
    }

    /// `None` once both messages are complete.
    fn exchange(
        &mut self,
        frames: &mut (impl Frames + ?Sized),
        send: Option<Message>,
        receive: Option<Message>,
        arrival: Arrival,
    ) -> Result<Option<Progress>> {
        let mut moved = false;
        let send = send.filter(|_| !self.sent.finished);
        if let Some(message) = &send {
            moved |= self.send(frames, message)?;
        }
        let send = send.filter(|_| !self.sent.finished);
        let receive = receive.filter(|_| !self.received.finished);
        // Bytes that are both sent and replaced must leave first. Frames to and from one peer have the same size.
        let must_send_first = matches!((&send, &receive), (Some(send), Some(receive))
            if (send.buffer, &send.bytes) == (receive.buffer, &receive.bytes) && self.sent.offset <= self.received.offset);
        let receive = receive.filter(|_| !must_send_first);
        if let Some(message) = &receive {
            moved |= self.receive(frames, message, arrival)?;
        }
        let unfinished = receive.filter(|_| !self.received.finished).or(send);
        Ok(unfinished.map(|it| if moved { Progress::Moved } else { Progress::WaitingFor(self.group.members[it.peer]) }))
    }

    fn send(&mut self, frames: &mut (impl Frames + ?Sized), message: &Message) -> Result<bool> {
        let buffer = match message.buffer {
            Buffer::Input => self.call.input,
            Buffer::Output => self.call.output,
            Buffer::Scratch => &self.workspace.scratch,
        };
        let rest = &buffer[message.bytes.clone()][self.sent.offset..];
        let taken = frames.try_send(self.group.members[message.peer], &self.outgoing, rest)?;
        Ok(taken.map(|bytes| self.sent.advance(bytes, message)).is_some())
    }

    fn receive(&mut self, frames: &mut (impl Frames + ?Sized), message: &Message, arrival: Arrival) -> Result<bool> {
        let buffer =
            if message.buffer == Buffer::Scratch { &mut self.workspace.scratch } else { &mut *self.call.output };
        let rest = &mut buffer[message.bytes.clone()][self.received.offset..];
        let peer = self.group.members[message.peer];
        frames.try_receive(peer, rest.len(), &mut |signature, payload| {
            if *signature != self.incoming {
                return Err(Signature::mismatch([(self.group.own_rank(), self.incoming), (peer, *signature)]));
            }
            let whole_elements = payload.len() & (self.schedule.element_bytes - 1) == 0;
            if payload.len() > rest.len() || payload.is_empty() != rest.is_empty() || !whole_elements {
                let what = format!("sent a frame of {} bytes where {} were due", payload.len(), rest.len());
                return Err(Error::of_rank(ErrorKind::Mismatch, peer, what).help("run one version on all ranks"));
            }
            let target = &mut rest[..payload.len()];
            match (arrival, self.kernel) {
                (Arrival::Reduce, Some(kernel)) => kernel(target, payload),
                _ => target.copy_from_slice(payload),
            }
            self.received.advance(payload.len(), message);
            Ok(())
        })
    }
}
