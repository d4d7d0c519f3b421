//! Messages between the processes of one node.
//!
//! A supervisor stays at the release that it started with, so this framing and the messages that
//! it knows never change. A packet is four big-endian `u64`s (the lengths of a message, a state and
//! some bytes, and a count of descriptors), those three parts, and one byte for each batch of
//! descriptors. The message and the state are JSON.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::descriptors::{self, MAX_AT_ONCE};

const MAX_MESSAGE: u64 = 64 * 1024;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub(crate) enum Message {
    /// The first that a new process reads, with its socket to the supervisor.
    Supervisor,
    /// From the supervisor, with the socket to a new process.
    HandOver,
    /// The answer to that.
    Verdict {
        committed: bool,
    },
    Stop,

    Hello {
        formats: Vec<u32>,
        release: String,
    },
    /// The first descriptors are the listeners of these names.
    Offer {
        format: u32,
        listeners: Vec<String>,
    },
    Ready,
    Snapshot,
    Prepared,
    Commit,
    Failed {
        reason: String,
    },
    #[serde(other)]
    Unknown,
}

pub(crate) struct Packet {
    pub message: Message,
    pub state: Vec<u8>,
    pub bytes: Vec<u8>,
    pub descriptors: Vec<OwnedFd>,
}

/// One end of a socket pair. Its calls block, until a deadline if it has one.
#[derive(Clone, Debug)]
pub(crate) struct Channel {
    socket: Arc<UnixStream>,
    deadline: Option<Instant>,
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = UnixStream::pair()?;
        Ok((OwnedFd::from(one).into(), OwnedFd::from(other).into()))
    }

    pub fn within(&self, limit: Duration) -> Self {
        Self { socket: self.socket.clone(), deadline: Some(Instant::now() + limit) }
    }

    /// Fails the calls of every process that holds this end. What it has sent can still be read.
    pub fn hang_up(&self) {
        // It fails only if the other end has gone already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    pub fn send(&self, message: &Message, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send_with(message, &[], &[], descriptors)
    }

    pub fn send_with(
        mut self: &Self,
        message: &Message,
        state: &[u8],
        bytes: &[u8],
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let mut message = serde_json::to_vec(message)?;
        message.push(b'\n');
        let lengths = [message.len(), state.len(), bytes.len(), descriptors.len()];
        let header = lengths.map(|length| (length as u64).to_be_bytes());
        for part in [&[header.as_flattened(), &message].concat(), state, bytes] {
            self.write_all(part)?;
        }
        descriptors.chunks(MAX_AT_ONCE).try_for_each(|batch| {
            self.socket.set_write_timeout(self.time_left()?)?;
            descriptors::send(&self.socket, &[0], batch)
        })
    }

    pub fn receive(mut self: &Self) -> io::Result<Packet> {
        let mut header = [[0; 8]; 4];
        self.read_exact(header.as_flattened_mut())?;
        let [message, state, bytes, count] = header.map(u64::from_be_bytes);
        if message > MAX_MESSAGE {
            return Err(ErrorKind::InvalidData.into());
        }
        let message = serde_json::from_slice(&self.read_part(message)?)?;
        let (state, bytes) = (self.read_part(state)?, self.read_part(bytes)?);
        let mut descriptors = Vec::new();
        while (descriptors.len() as u64) < count {
            self.socket.set_read_timeout(self.time_left()?)?;
            match descriptors::receive(&self.socket, &mut [0])? {
                (0, _) => return Err(ErrorKind::UnexpectedEof.into()),
                (_, batch) => descriptors.extend(batch),
            }
        }
        Ok(Packet { message, state, bytes, descriptors })
    }

    /// Memory is taken as the bytes come, and not on the word of the header.
    fn read_part(&self, length: u64) -> io::Result<Vec<u8>> {
        let mut part = Vec::new();
        match self.take(length).read_to_end(&mut part)? as u64 == length {
            true => Ok(part),
            false => Err(ErrorKind::UnexpectedEof.into()),
        }
    }

    fn time_left(&self) -> io::Result<Option<Duration>> {
        match self.deadline.map(|at| at.saturating_duration_since(Instant::now())) {
            Some(Duration::ZERO) => Err(ErrorKind::TimedOut.into()),
            left => Ok(left),
        }
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self { socket: Arc::new(socket.into()), deadline: None }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Read for &Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(self.time_left()?)?;
        (&*self.socket).read(buffer)
    }
}

impl Write for &Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.set_write_timeout(self.time_left()?)?;
        (&*self.socket).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
