//! Passes a running node, with its sockets, to a new process.
//!
//! On SIGHUP the *supervisor*, which is the process that was started first, runs the program's
//! file afresh. The process in charge then speaks to the new one over a socket:
//!
//! | Old process, through [`Successor`] | New process, through [`Predecessor`] |
//! |---|---|
//! | | `hello`: the formats that it reads |
//! | `offer`: settings, locks and [`Listener`]s | |
//! | | `ready`: it can run them |
//! | pauses; `snapshot`: streams and their sockets | |
//! | | `prepared`: it holds them, and has touched none |
//! | `commit` | serves |
//!
//! Until the commit, any failure leaves the old process serving. Nothing goes to disk.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

mod channel;
pub mod descriptors;
mod handovers;
mod listener;
mod predecessor;
mod program;
mod successor;
mod supervisor;

use std::fmt::Display;
use std::io;
use std::pin::pin;
use std::process::ExitStatus;
use std::sync::Once;

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub use crate::handovers::Handovers;
pub use crate::listener::{Listener, in_charge};
pub use crate::predecessor::{Predecessor, Received};
pub use crate::successor::{Failure, Successor};

use crate::channel::{Channel, Message};
use crate::supervisor::Supervisor;

/// The version of all that an offer and a snapshot hold. A release that raises it goes on reading
/// the one before.
const FORMAT: u32 = 1;
/// Set for a program whose standard input is the socket to its predecessor.
const TAKE_OVER: &str = "SELVEDGE_TAKE_OVER";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot prepare for handovers: {0}")]
    Start(io::Error),
    #[error("cannot take over from the running program: {0}")]
    TakeOver(#[from] io::Error),
    #[error("the process that had taken over ended ({0})")]
    Ended(ExitStatus),
}

/// Runs `serve`. In the first process, this returns only once its last successor has ended too.
pub async fn run<E: From<Error> + Display>(
    stop: &CancellationToken,
    serve: impl AsyncFnOnce(Handovers) -> Result<(), E>,
) -> Result<(), E> {
    // A successor leaves the signal to its supervisor, but must not die of it.
    let hangups = signal(SignalKind::hangup()).map_err(Error::Start)?;
    if is_successor() {
        let (channel, control) = predecessor::connect().map_err(Error::TakeOver)?;
        let predecessor = Predecessor::new(channel.clone());
        let handovers = Handovers::start(control, Some(predecessor), stop.clone());
        let outcome = serve(handovers.map_err(Error::Start)?).await;
        if let Err(error) = &outcome {
            // After the commit nobody listens.
            let _ = channel.send(&Message::Failed { reason: format!("{error:#}") }, &[]);
        }
        return outcome;
    }
    let exits = signal(SignalKind::child()).map_err(Error::Start)?;
    let (near, far) = Channel::pair().map_err(Error::Start)?;
    let mut supervising = pin!(Supervisor::new(near).run(hangups, exits, stop));
    let mut serving = pin!(serve(Handovers::start(far, None, stop.clone()).map_err(Error::Start)?));
    tokio::select! {
        outcome = &mut serving => {
            outcome?;
            Ok(supervising.await?)
        }
        outcome = &mut supervising => {
            outcome?;
            serving.await
        }
    }
}

/// Whether this process was started to take over from another.
pub fn is_successor() -> bool {
    std::env::var_os(TAKE_OVER).is_some()
}

/// Tells systemd, if that is what started this process, that it serves. Only the first call does,
/// since a later one could pass for the end of a reload.
pub fn notify_ready() {
    static SAID: Once = Once::new();
    SAID.call_once(|| notify(&[NotifyState::Ready]));
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot report to the service manager at NOTIFY_SOCKET: {error}");
    }
}
