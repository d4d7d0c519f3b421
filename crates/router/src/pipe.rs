//! A stream's bytes on their way between a task and the plane, in place of a socket.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::{Mutex, MutexGuard};
use selvedge_link::{Reason, StreamKey};
use tokio::io::ReadBuf;
use tokio::sync::watch;

use crate::plane::{Command, Mailbox};

/// What each direction may hold. An empty direction holds no memory.
const CAPACITY: usize = 128 * 1024;

#[derive(Debug, Default)]
struct State {
    outward: Direction,
    inward: Direction,
    watcher: Watcher,
    accepted: bool,
    failure: Option<Reason>,
    abandoned: bool,
    /// The plane has been asked to look, and has not yet.
    announced: bool,
}

/// Who is told when the task has done something.
#[derive(Debug, Default)]
enum Watcher {
    #[default]
    Nobody,
    Plane(StreamKey),
    Relay(watch::Sender<()>),
}

#[derive(Debug, Default)]
struct Direction {
    bytes: VecDeque<u8>,
    ended: bool,
    task: Option<Waker>,
}

impl Direction {
    fn put(&mut self, slices: &[IoSlice<'_>]) -> usize {
        let before = self.bytes.len();
        for slice in slices {
            self.bytes.extend(&slice[..slice.len().min(CAPACITY - self.bytes.len())]);
        }
        self.bytes.len() - before
    }

    fn drop_front(&mut self, count: usize) {
        self.bytes.drain(..count);
        if self.bytes.is_empty() {
            self.bytes = VecDeque::new();
        }
    }

    fn wake(&mut self) {
        self.task.take().into_iter().for_each(Waker::wake);
    }

    fn wait<T>(&mut self, context: &Context<'_>) -> Poll<T> {
        self.task = Some(context.waker().clone());
        Poll::Pending
    }
}

pub(crate) fn pipe(mailbox: Arc<Mailbox>) -> (TaskEnd, PlaneEnd) {
    let state = Arc::<Mutex<State>>::default();
    (TaskEnd { state: state.clone(), mailbox }, PlaneEnd(Arc::new(Holder(state))))
}

pub(crate) fn reset_error(reason: Reason) -> io::Error {
    io::Error::new(ErrorKind::ConnectionReset, reason)
}

#[derive(Debug)]
pub(crate) struct TaskEnd {
    state: Arc<Mutex<State>>,
    mailbox: Arc<Mailbox>,
}

impl TaskEnd {
    pub fn poll_accepted(&self, context: &Context<'_>) -> Poll<Result<(), Reason>> {
        let mut state = self.state.lock();
        match state.failure {
            _ if state.accepted => Poll::Ready(Ok(())),
            Some(reason) => Poll::Ready(Err(reason)),
            None => state.inward.wait(context),
        }
    }

    pub fn poll_read(
        &self,
        context: &Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.state.lock();
        let (front, _) = state.inward.bytes.as_slices();
        if front.is_empty() {
            return match state.failure {
                _ if state.inward.ended => Poll::Ready(Ok(())),
                Some(reason) => Poll::Ready(Err(reset_error(reason))),
                None => state.inward.wait(context),
            };
        }
        let (count, was_full) =
            (front.len().min(buffer.remaining()), state.inward.bytes.len() == CAPACITY);
        buffer.put_slice(&front[..count]);
        state.inward.drop_front(count);
        if was_full {
            self.announce(state);
        }
        Poll::Ready(Ok(()))
    }

    pub fn poll_write(
        &self,
        context: &Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.state.lock();
        if let Some(reason) = state.failure {
            return Poll::Ready(Err(reset_error(reason)));
        } else if state.outward.ended {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        } else if state.outward.bytes.len() == CAPACITY {
            return state.outward.wait(context);
        }
        let count = state.outward.put(slices);
        self.announce(state);
        Poll::Ready(Ok(count))
    }

    pub fn shut_down(&self) {
        let mut state = self.state.lock();
        state.outward.ended = true;
        self.announce(state);
    }

    fn announce(&self, mut state: MutexGuard<'_, State>) {
        match state.watcher {
            Watcher::Plane(key) if !state.announced => {
                state.announced = true;
                drop(state);
                self.mailbox.send(Command::Pump(key));
            }
            Watcher::Relay(ref relay) => relay.send_replace(()),
            _ => {}
        }
    }
}

impl Drop for TaskEnd {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        (state.abandoned, state.inward.bytes) = (true, VecDeque::new());
        self.announce(state);
    }
}

/// Reads and writes as a non-blocking socket does. Dropping its last clone resets what has not ended.
#[derive(Clone, Debug)]
pub(crate) struct PlaneEnd(Arc<Holder>);

#[derive(Debug)]
struct Holder(Arc<Mutex<State>>);

/// What the task has done with its end.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Present,
    /// It has shut its own direction, and may still read.
    Listening,
    LeftCleanly,
    Aborted,
}

impl PlaneEnd {
    pub fn attach(&self, key: StreamKey) {
        self.0.lock().watcher = Watcher::Plane(key);
    }

    /// From now on, what the task does is announced to the receiver, and not to the plane.
    pub fn detach(&self) -> watch::Receiver<()> {
        let (relay, changes) = watch::channel(());
        self.0.lock().watcher = Watcher::Relay(relay);
        changes
    }

    /// Call before moving bytes, so that whatever the task does next is announced again.
    pub fn look(&self, accepted: bool) -> Presence {
        let mut state = self.0.lock();
        state.announced = false;
        if accepted && !std::mem::replace(&mut state.accepted, true) {
            state.inward.wake();
        }
        match (state.abandoned, state.outward.ended) {
            (false, false) => Presence::Present,
            (false, true) => Presence::Listening,
            (true, true) => Presence::LeftCleanly,
            (true, false) => Presence::Aborted,
        }
    }

    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.0.lock();
        let count = state.outward.bytes.len().min(buffer.len());
        if count == 0 && !state.outward.ended {
            return Err(ErrorKind::WouldBlock.into());
        }
        state.outward.bytes.read_exact(&mut buffer[..count])?;
        state.outward.drop_front(0);
        state.outward.wake();
        Ok(count)
    }

    pub fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut state = self.0.lock();
        if state.abandoned {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let count = state.inward.put(slices);
        state.inward.wake();
        if count == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(count) }
    }

    pub fn shut_down(&self) {
        let mut state = self.0.lock();
        state.inward.ended = true;
        state.inward.wake();
    }

    pub fn fail(&self, reason: Reason) {
        self.0.fail(reason);
    }
}

impl Holder {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    fn fail(&self, reason: Reason) {
        let mut state = self.lock();
        state.failure.get_or_insert(reason);
        state.watcher = Watcher::Nobody;
        state.inward.wake();
        state.outward.wake();
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.fail(Reason::Reset);
    }
}
