//! A process that has handed over, on behalf of its gateway's last connections.
//!
//! Their streams now belong to the successor's router. Each reaches it through a TCP connection on
//! loopback, which unlike a Unix socket can pass on a reset.

use std::io::{self, ErrorKind, IoSlice};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use selvedge_handover::descriptors;
use selvedge_link::Reason;
use selvedge_link::limits::MAX_TEXT;
use selvedge_model::ids::Address;
use socket2::SockRef;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixDatagram;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};
use tracing::warn;

use crate::loopback::{Loopback, SocketPair};
use crate::pipe::{PlaneEnd, Presence};
use crate::plane::Command;
use crate::shared::Shared;

/// Held only while bytes move, so an idle WebSocket costs no buffer.
const CHUNK: usize = 32 * 1024;

/// What the plane leaves behind.
pub(crate) struct Relays {
    /// See `plane::predecessors` for the other end.
    pub successor: OwnedFd,
    pub pipes: Vec<(PlaneEnd, TcpStream)>,
}

impl Relays {
    /// Call it on the plane's thread, in place of closing the mailbox.
    pub fn start(self, shared: &Arc<Shared>) {
        for (pipe, socket) in self.pipes {
            shared.relays.spawn_on(relay(pipe, socket), &shared.runtime);
        }
        let (commands, own) = (shared.mailbox.divert(), shared.clone());
        shared.runtime.spawn(async move {
            if let Err(error) = follow_successor(&own, self.successor, commands).await {
                warn!("the gateway's last connections have lost their router: {error}");
            }
            // No word of a withdrawal can come any more.
            own.withdraw_backends(|_| true);
        });
    }
}

async fn follow_successor(
    shared: &Shared,
    successor: OwnedFd,
    mut commands: mpsc::UnboundedReceiver<Command>,
) -> io::Result<()> {
    let successor = UnixDatagram::from_std(successor.into())?;
    let (mut buffer, mut loopback) = ([0; MAX_TEXT], Loopback::default());
    loop {
        tokio::select! {
            count = successor.recv(&mut buffer) => match &buffer[..count?] {
                [] => return Ok(()),
                withdrawn => shared.withdraw_backends(|it| it.as_str().as_bytes() == withdrawn),
            },
            Some(command) = commands.recv() => {
                if let Command::Open { address, pipe, .. } = command {
                    match open(&successor, &address, &mut loopback).await {
                        Ok(socket) => drop(shared.relays.spawn(relay(pipe, socket))),
                        Err(_) => pipe.fail(Reason::Busy),
                    }
                }
            }
        }
    }
}

async fn open(
    successor: &UnixDatagram,
    address: &Address,
    loopback: &mut Loopback,
) -> io::Result<TcpStream> {
    let SocketPair { near, far } = loopback.pair()?;
    let send = || descriptors::send(successor, address.as_str().as_bytes(), &[far.as_fd()]);
    successor.async_io(Interest::WRITABLE, send).await?;
    Ok(near)
}

/// An error on either side resets both: the socket and the pipe each do that when dropped.
async fn relay(pipe: PlaneEnd, socket: TcpStream) -> io::Result<()> {
    let mut socket = tokio::net::TcpStream::from_std(socket)?;
    let (changes, (reader, writer)) = (pipe.detach(), socket.split());
    let copying = async {
        tokio::try_join!(
            send(&pipe, changes.clone(), writer),
            receive(&pipe, changes.clone(), reader)
        )
    };
    tokio::select! {
        biased;
        outcome = copying => outcome?,
        error = aborted(&pipe, changes.clone()) => return Err(error),
    };
    SockRef::from(&socket).set_linger(None)
}

async fn aborted(pipe: &PlaneEnd, mut changes: watch::Receiver<()>) -> io::Error {
    while pipe.look(true) != Presence::Aborted && changes.changed().await.is_ok() {}
    ErrorKind::ConnectionAborted.into()
}

async fn send(
    pipe: &PlaneEnd,
    mut changes: watch::Receiver<()>,
    mut socket: WriteHalf<'_>,
) -> io::Result<()> {
    loop {
        let mut buffer = vec![0; CHUNK];
        match pipe.read(&mut buffer) {
            Ok(0) => return socket.shutdown().await,
            Ok(count) => socket.write_all(&buffer[..count]).await?,
            Err(_) => {
                drop(buffer);
                changes.changed().await.map_err(io::Error::other)?;
            }
        }
    }
}

async fn receive(
    pipe: &PlaneEnd,
    mut changes: watch::Receiver<()>,
    socket: ReadHalf<'_>,
) -> io::Result<()> {
    loop {
        socket.readable().await?;
        let mut buffer = Vec::with_capacity(CHUNK);
        match socket.try_read_buf(&mut buffer) {
            Ok(0) => {
                pipe.shut_down();
                return Ok(());
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
        let mut rest = &buffer[..];
        while !rest.is_empty() {
            match pipe.write(&[IoSlice::new(rest)]) {
                Ok(count) => rest = &rest[count..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    changes.changed().await.map_err(io::Error::other)?
                }
                Err(error) => return Err(error),
            }
        }
        tokio::task::consume_budget().await;
    }
}
