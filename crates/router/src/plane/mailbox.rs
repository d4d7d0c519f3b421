//! How other threads speak to the plane.

use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use selvedge_handover::Failure;
use selvedge_link::{Caller, Reason, Settings, StreamKey};
use selvedge_model::ids::{Address, NodeId};
use selvedge_model::router_config::AddressRule;
use selvedge_model::status::Probe;
use tokio::sync::{mpsc, oneshot};

use super::core::Source;
use super::port::{Port, ports};
use super::status::Status;
use super::{Handover, NewClient, NewLink, Reading};
use crate::backend::UdpTarget;
use crate::pipe::PlaneEnd;
use crate::setup::{Options, Setup};

/// Every stream, handshake and caller has at most one command waiting, and their limits are the
/// mailbox's.
#[derive(Debug)]
pub(crate) enum Command {
    Configure(Box<Configuration>, oneshot::Sender<()>),
    Link(Box<NewLink>),
    Client(NewClient),
    /// Every accepted connection has begun its handshake.
    ResumeAccepting,
    /// A listener's host has resolved at last.
    Located {
        host: String,
        address: std::net::SocketAddr,
    },
    /// The upstream with this id is no longer configured.
    Retire(u64),
    Backend {
        key: StreamKey,
        serial: u64,
        outcome: Result<std::net::TcpStream, Reason>,
    },
    UdpBackend {
        key: StreamKey,
        serial: u64,
        outcome: Result<UdpTarget, Reason>,
    },
    /// `refused_here` is what this node's own backends have just answered, if they were tried.
    Open {
        address: Address,
        caller: Caller,
        pipe: PlaneEnd,
        refused_here: Option<Reason>,
    },
    Pump(StreamKey),
    Status(oneshot::Sender<Status>),
    Measure(oneshot::Sender<Reading>),
    Probe(Address, oneshot::Sender<Probe>),
    /// Answered at once, as a sign of life.
    Ping(oneshot::Sender<()>),
    CountPipes(oneshot::Sender<usize>),
    HandOver(Handover, oneshot::Sender<Result<(), Failure>>),
    StopListening,
    Drain {
        limit: Duration,
        done: oneshot::Sender<()>,
    },
}

/// The plane's part of a [`Setup`].
#[derive(Debug)]
pub(crate) struct Configuration {
    pub(super) id: NodeId,
    pub settings: Settings,
    pub(super) ports: Vec<Port>,
    pub(super) rules: Vec<AddressRule>,
}

#[derive(Debug)]
pub(crate) struct Mailbox {
    queue: Mutex<Queue>,
    waker: mio::Waker,
}

#[derive(Debug)]
enum Queue {
    Open(Vec<Command>),
    /// The plane has handed over, and a task takes the commands.
    Diverted(mpsc::UnboundedSender<Command>),
    /// A command is dropped, which answers its sender.
    Closed,
}

impl Configuration {
    pub async fn new(setup: &Setup, options: &Options) -> Self {
        Self {
            id: setup.config.metadata.id.clone(),
            settings: setup.link_settings(options),
            ports: ports(&setup.config).await,
            rules: setup.config.addresses.values().cloned().collect(),
        }
    }
}

impl Mailbox {
    pub fn new(poll: &mio::Poll) -> io::Result<Self> {
        Ok(Self {
            queue: Mutex::new(Queue::Open(Vec::new())),
            waker: mio::Waker::new(poll.registry(), Source::Mailbox.into())?,
        })
    }

    pub fn send(&self, command: Command) {
        let is_first = match &mut *self.queue.lock() {
            Queue::Open(commands) => {
                commands.push(command);
                commands.len() == 1
            }
            Queue::Diverted(task) => return drop(task.send(command)),
            Queue::Closed => return,
        };
        if is_first && let Err(error) = self.waker.wake() {
            tracing::error!("cannot wake the router's thread: {error}");
        }
    }

    /// Sends a command and waits for its answer; `None` if the plane has stopped.
    pub async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply));
        answer.await.ok()
    }

    /// The commands that wait, and all later ones, go to the receiver.
    pub fn divert(&self) -> mpsc::UnboundedReceiver<Command> {
        let ((task, commands), mut queue) = (mpsc::unbounded_channel(), self.queue.lock());
        if let Queue::Open(waiting) = &mut *queue {
            waiting.drain(..).for_each(|command| drop(task.send(command)));
        }
        *queue = Queue::Diverted(task);
        commands
    }

    pub(super) fn take(&self) -> Vec<Command> {
        match &mut *self.queue.lock() {
            Queue::Open(commands) => std::mem::take(commands),
            _ => Vec::new(),
        }
    }

    pub(super) fn close(&self) {
        let unanswered = std::mem::replace(&mut *self.queue.lock(), Queue::Closed);
        drop(unanswered);
    }
}
