//! The old process's side of a handover.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use serde::Serialize;

use crate::channel::{Channel, Message};
use crate::{FORMAT, listener};

/// For the new program to start, and again to accept the offer. The old one serves meanwhile.
const START_LIMIT: Duration = Duration::from_secs(20);
/// The longest that traffic stands still. Peers give up a silent link after 20 s.
const PAUSE_LIMIT: Duration = Duration::from_secs(10);

/// Why the old process is still the one that serves.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the handover failed, and release {release} carries on: {0}", release = env!("CARGO_PKG_VERSION"))]
pub struct Failure(pub String);

/// A new process that has said hello. Dropping it before the commit has it killed.
#[derive(Debug)]
pub struct Successor {
    channel: Channel,
    /// Taken once the supervisor has the verdict.
    supervisor: Option<Channel>,
    release: String,
}

impl Successor {
    pub(crate) fn greet(channel: Channel, supervisor: Channel) -> Result<Self, Failure> {
        let mut successor = Self { channel, supervisor: Some(supervisor), release: String::new() };
        let step = "starting";
        match successor.exchange(step, START_LIMIT, |_| Ok(()))? {
            Message::Hello { formats, release } if formats.contains(&FORMAT) => {
                successor.release = release;
                Ok(successor)
            }
            Message::Hello { formats, release } => Err(Failure(format!(
                "release {release} reads the state formats {formats:?}, and this one writes \
                 {FORMAT}; upgrade by way of a release between them, or restart the node"
            ))),
            _ => Err(out_of_turn(step)),
        }
    }

    /// Passes on `state`, `files` and every [`Listener`](crate::Listener). This process goes on
    /// serving, and the new one makes ready to.
    pub async fn offer(self, state: &impl Serialize, files: Vec<OwnedFd>) -> Result<Self, Failure> {
        let state = serde_json::to_vec(state).map_err(own_fault)?;
        let (listeners, mut descriptors) = listener::duplicate_all().map_err(own_fault)?;
        descriptors.extend(files);
        let offer = move || {
            let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
            let (step, message) =
                ("reading the settings", Message::Offer { format: FORMAT, listeners });
            let send = |channel: &Channel| channel.send_with(&message, &state, &[], &descriptors);
            match self.exchange(step, START_LIMIT, send)? {
                Message::Ready => Ok(self),
                _ => Err(out_of_turn(step)),
            }
        };
        tokio::task::spawn_blocking(offer).await.map_err(own_fault)?
    }

    /// Sends the snapshot, and commits. It blocks, and nothing in the snapshot may be touched
    /// meanwhile; after success, never again.
    pub fn commit(
        mut self,
        state: &impl Serialize,
        bytes: &[u8],
        sockets: &[BorrowedFd<'_>],
    ) -> Result<(), Failure> {
        let (step, state) =
            ("taking the connections", serde_json::to_vec(state).map_err(own_fault)?);
        let send =
            |channel: &Channel| channel.send_with(&Message::Snapshot, &state, bytes, sockets);
        if self.exchange(step, PAUSE_LIMIT, send)? != Message::Prepared {
            return Err(out_of_turn(step));
        }
        // It is one short write, so it has either arrived whole or not at all.
        let committed = self.channel.within(PAUSE_LIMIT).send(&Message::Commit, &[]);
        committed.map_err(|error| explain(step, PAUSE_LIMIT, &error))?;
        self.report(true);
        tracing::info!(release = %self.release, "handed over");
        Ok(())
    }

    fn exchange(
        &self,
        step: &str,
        limit: Duration,
        send: impl FnOnce(&Channel) -> io::Result<()>,
    ) -> Result<Message, Failure> {
        let channel = self.channel.within(limit);
        let sent = send(&channel);
        // A program that has stopped reading may have said why.
        match (channel.receive().map(|packet| packet.message), sent) {
            (Ok(Message::Failed { reason }), _) => {
                Err(Failure(format!("the new program failed while {step}: {reason}")))
            }
            (_, Err(error)) | (Err(error), _) => Err(explain(step, limit, &error)),
            (Ok(message), Ok(())) => Ok(message),
        }
    }

    fn report(&mut self, committed: bool) {
        if let Some(supervisor) = self.supervisor.take() {
            // Without a supervisor, this process is about to end.
            let _ = supervisor.send(&Message::Verdict { committed }, &[]);
        }
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        self.report(false);
    }
}

fn explain(step: &str, limit: Duration, error: &io::Error) -> Failure {
    Failure(match error.kind() {
        ErrorKind::TimedOut | ErrorKind::WouldBlock => {
            format!("the new program hung for {} s while {step}", limit.as_secs())
        }
        ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
            format!("the new program ended while {step}; see the node's log")
        }
        ErrorKind::InvalidData => return out_of_turn(step),
        _ => format!("cannot speak to the new program while {step}: {error}"),
    })
}

fn out_of_turn(step: &str) -> Failure {
    Failure(format!("the new program gave an answer that makes no sense while {step}"))
}

fn own_fault(error: impl std::fmt::Display) -> Failure {
    Failure(format!("cannot collect the state: {error}"))
}
