//! How other threads speak to the plane.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use selvedge_link::{Reason, Settings, StreamKey};
use selvedge_model::ids::{Address, NodeId};
use selvedge_model::router_config::AddressRule;
use selvedge_model::status::Probe;
use tokio::sync::oneshot;

use super::listeners::Port;
use super::status::Snapshot;
use super::{NewClient, NewLink, Reading, Source};
use crate::pipe::{PlaneEnd, lock};

/// Every stream, handshake and caller has at most one command waiting, and their limits are the
/// mailbox's.
#[derive(Debug)]
pub(crate) enum Command {
    Configure {
        id: NodeId,
        settings: Box<Settings>,
        ports: Vec<Port>,
        rules: Vec<AddressRule>,
        done: oneshot::Sender<()>,
    },
    Link(Box<NewLink>),
    Client(NewClient),
    /// Every accepted connection has begun its handshake.
    ResumeAccepting,
    /// The upstream with this id is no longer configured.
    Retire(u64),
    Backend {
        key: StreamKey,
        serial: u64,
        outcome: Result<std::net::TcpStream, Reason>,
    },
    /// `refused_here` is what this node's own backends have just answered, if they were tried.
    Open {
        address: Address,
        pipe: PlaneEnd,
        refused_here: Option<Reason>,
    },
    Pump(StreamKey),
    Status(oneshot::Sender<Snapshot>),
    Measure(oneshot::Sender<Reading>),
    Probe(Address, oneshot::Sender<Probe>),
    /// Answered at once, as a sign of life.
    Ping(oneshot::Sender<()>),
    StopListening,
    Drain {
        limit: Duration,
        done: oneshot::Sender<()>,
    },
}

#[derive(Debug)]
pub(crate) struct Mailbox {
    /// `None` once the plane has stopped. A command is then dropped, which answers its sender.
    commands: Mutex<Option<Vec<Command>>>,
    waker: mio::Waker,
}

impl Mailbox {
    pub fn new(poll: &mio::Poll) -> io::Result<Self> {
        Ok(Self {
            commands: Mutex::new(Some(Vec::new())),
            waker: mio::Waker::new(poll.registry(), Source::Mailbox.into())?,
        })
    }

    pub fn send(&self, command: Command) {
        let mut guard = lock(&self.commands);
        let Some(commands) = guard.as_mut() else { return };
        commands.push(command);
        let first = commands.len() == 1;
        drop(guard);
        if first && let Err(error) = self.waker.wake() {
            tracing::error!("cannot wake the router's thread: {error}");
        }
    }

    /// Sends a command and waits for its answer; `None` if the plane has stopped.
    pub async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply));
        answer.await.ok()
    }

    pub(super) fn take(&self) -> Vec<Command> {
        lock(&self.commands).as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub(super) fn close(&self) {
        let unanswered = lock(&self.commands).take();
        drop(unanswered);
    }
}
