//! A stream's bytes on their way between a task and the plane, in place of a socket.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use selvedge_link::{Reason, StreamKey};
use tokio::io::ReadBuf;

use crate::plane::{Command, Mailbox};

/// What each direction may hold. An empty direction holds no memory.
const CAPACITY: usize = 128 * 1024;

/// No critical section in this crate leaves its data half changed, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug, Default)]
struct State {
    outward: Direction,
    inward: Direction,
    key: Option<StreamKey>,
    accepted: bool,
    failure: Option<Reason>,
    abandoned: bool,
    /// The plane has been asked to look, and has not yet.
    announced: bool,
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
    (TaskEnd { state: state.clone(), mailbox }, PlaneEnd(state))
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
        let mut state = lock(&self.state);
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
        let mut state = lock(&self.state);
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
        let mut state = lock(&self.state);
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
        let mut state = lock(&self.state);
        state.outward.ended = true;
        self.announce(state);
    }

    fn announce(&self, mut state: MutexGuard<'_, State>) {
        if let Some(key) = state.key.filter(|_| !state.announced) {
            state.announced = true;
            drop(state);
            self.mailbox.send(Command::Pump(key));
        }
    }
}

impl Drop for TaskEnd {
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        (state.abandoned, state.inward.bytes) = (true, VecDeque::new());
        self.announce(state);
    }
}

/// Reads and writes as a non-blocking socket does. Dropping it resets what has not ended.
#[derive(Debug)]
pub(crate) struct PlaneEnd(Arc<Mutex<State>>);

/// What the task has done with its end.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Present,
    LeftCleanly,
    Aborted,
}

impl PlaneEnd {
    pub fn attach(&self, key: StreamKey) {
        lock(&self.0).key = Some(key);
    }

    /// Call before moving bytes, so that whatever the task does next is announced again.
    pub fn look(&self, accepted: bool) -> Presence {
        let mut state = lock(&self.0);
        state.announced = false;
        if accepted && !std::mem::replace(&mut state.accepted, true) {
            state.inward.wake();
        }
        match (state.abandoned, state.outward.ended) {
            (false, _) => Presence::Present,
            (true, true) => Presence::LeftCleanly,
            (true, false) => Presence::Aborted,
        }
    }

    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = lock(&self.0);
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
        let mut state = lock(&self.0);
        if state.abandoned {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let count = state.inward.put(slices);
        state.inward.wake();
        if count == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(count) }
    }

    pub fn shut_down(&self) {
        let mut state = lock(&self.0);
        state.inward.ended = true;
        state.inward.wake();
    }

    pub fn fail(&self, reason: Reason) {
        let mut state = lock(&self.0);
        state.failure.get_or_insert(reason);
        state.key = None;
        state.inward.wake();
        state.outward.wake();
    }
}

impl Drop for PlaneEnd {
    fn drop(&mut self) {
        self.fail(Reason::Reset);
    }
}
