//! The new process's side of a handover. Its calls block: it has nothing else to do yet.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};

use rustix::process::{Signal, set_parent_process_death_signal};
use serde::de::DeserializeOwned;

use crate::channel::{Channel, Message, Packet};
use crate::{Error, FORMAT, listener};

/// The process that this one is to take over from. Call its methods in their order.
#[derive(Debug)]
pub struct Predecessor(Channel);

/// What an offer or a snapshot holds.
pub struct Received<T> {
    pub state: T,
    pub bytes: Vec<u8>,
    pub descriptors: Vec<OwnedFd>,
}

/// Returns the channels to the predecessor and to the supervisor.
pub(crate) fn connect() -> io::Result<(Channel, Channel)> {
    // Whoever kills the process that they started means the node.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    let supervisor = expect(&channel, &Message::Supervisor)?.descriptors.pop();
    Ok((channel, supervisor.ok_or_else(unexpected)?.into()))
}

impl Predecessor {
    pub(crate) fn new(channel: Channel) -> Self {
        Self(channel)
    }

    /// From here on, a [`Listener`](crate::Listener) takes the socket that the predecessor had for
    /// it, and accepts nothing until the commit.
    pub fn offer<T: DeserializeOwned>(&self) -> Result<Received<T>, Error> {
        let release = env!("CARGO_PKG_VERSION").into();
        self.0.send(&Message::Hello { formats: vec![FORMAT], release }, &[])?;
        let mut packet = self.0.receive().map_err(given_up)?;
        let Message::Offer { format: FORMAT, listeners } = &packet.message else {
            return Err(unexpected().into());
        };
        let count = listeners.len().min(packet.descriptors.len());
        listener::inherit(listeners.iter().cloned().zip(packet.descriptors.drain(..count)));
        Ok(open(packet)?)
    }

    /// The predecessor's traffic stands still from here to the commit, so do all else first.
    pub fn snapshot<T: DeserializeOwned>(&self) -> Result<Received<T>, Error> {
        self.0.send(&Message::Ready, &[])?;
        Ok(open(expect(&self.0, &Message::Snapshot)?)?)
    }

    /// The sockets may be used once this has succeeded, and not before.
    pub fn commit(self) -> Result<(), Error> {
        self.0.send(&Message::Prepared, &[])?;
        expect(&self.0, &Message::Commit)?;
        listener::begin_accepting();
        tracing::info!(release = %env!("CARGO_PKG_VERSION"), pid = std::process::id(), "took over");
        Ok(())
    }
}

fn expect(channel: &Channel, message: &Message) -> io::Result<Packet> {
    let packet = channel.receive().map_err(given_up)?;
    if packet.message == *message { Ok(packet) } else { Err(unexpected()) }
}

fn open<T: DeserializeOwned>(packet: Packet) -> io::Result<Received<T>> {
    // The parser's own message may quote the state, which holds keys.
    let state = serde_json::from_slice(&packet.state).map_err(|error| {
        io::Error::other(format!("this release cannot read its state (at byte {})", error.column()))
    })?;
    Ok(Received { state, bytes: packet.bytes, descriptors: packet.descriptors })
}

fn given_up(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => io::Error::other("it has called the handover off"),
        _ => error,
    }
}

fn unexpected() -> io::Error {
    io::Error::other("it sent something unexpected")
}
