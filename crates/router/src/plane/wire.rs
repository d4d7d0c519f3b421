//! One link's socket and TLS state. It knows nothing of frames, so any thread can take its turn.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Instant;

use mio::event::Event;
use mio::net::TcpStream;

use super::meters::Traffic;
use crate::tls;

/// A link's batches grow while its socket takes them whole, and shrink when it does not.
const MIN_BATCH: usize = 8 * 1024;
const MAX_BATCH: usize = 256 * 1024;

pub(super) struct Wire {
    pub socket: TcpStream,
    tls: rustls::Connection,
    pub traffic: Traffic,
    readable: bool,
    hung_up: bool,
    blocked: bool,
    batch: usize,
}

impl Wire {
    pub fn new(socket: TcpStream, tls: rustls::Connection, now: Instant) -> Self {
        let traffic = Traffic::new(now);
        Self {
            socket,
            tls,
            traffic,
            readable: false,
            hung_up: false,
            blocked: false,
            batch: MIN_BATCH,
        }
    }

    /// Returns whether a full socket has room again.
    pub fn note(&mut self, event: &Event) -> bool {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        event.is_writable() && std::mem::take(&mut self.blocked)
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// After a failed write. What the peer said last, still to be read, explains it best.
    pub fn read_to_the_end(&mut self) {
        (self.readable, self.hung_up, self.blocked) = (true, true, true);
    }

    /// How many bytes the next [`Wire::send`] should have. None while earlier ones wait.
    pub fn room(&mut self) -> io::Result<Option<usize>> {
        Ok(self.flush()?.then_some(self.batch))
    }

    /// Returns whether `frames` filled a batch, and the socket has room for another.
    pub fn send(&mut self, frames: &[u8]) -> io::Result<bool> {
        self.tls.writer().write_all(frames)?;
        let (full, flushed) = (frames.len() >= self.batch, self.flush()?);
        if !flushed {
            self.batch = (self.batch / 2).max(MIN_BATCH);
        } else if full {
            self.batch = (self.batch * 2).min(MAX_BATCH);
        }
        Ok(full && flushed)
    }

    /// Reads once, if there may be input. See [`Wire::decrypt`] for what `deliver` gets.
    pub fn receive(&mut self, scratch: &mut [u8], deliver: impl FnMut(&[u8])) -> io::Result<()> {
        if !self.readable {
            return Ok(());
        }
        match self.socket.read(scratch) {
            Ok(0) => Err(io::Error::other("the peer closed the connection")),
            Ok(count) => {
                // A short read has emptied the socket, and saves the call that would say so.
                self.readable = count == scratch.len() || self.hung_up;
                self.traffic.bytes.received += count as u64;
                self.decrypt(&scratch[..count], deliver)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock && !self.hung_up => {
                self.readable = false;
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Delivers an empty slice first, since part of a record is a sign of life too.
    pub fn decrypt(&mut self, records: &[u8], mut deliver: impl FnMut(&[u8])) -> io::Result<()> {
        deliver(&[]);
        match &mut self.tls {
            rustls::Connection::Client(client) => tls::decrypt(client, records, deliver),
            rustls::Connection::Server(server) => tls::decrypt(server, records, deliver),
        }
    }

    /// Returns whether everything that TLS had to send is now with the kernel.
    fn flush(&mut self) -> io::Result<bool> {
        while self.tls.wants_write() && !self.blocked {
            match self.tls.write_tls(&mut self.socket) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.blocked = true,
                outcome => self.traffic.bytes.sent += outcome? as u64,
            }
        }
        Ok(!self.tls.wants_write())
    }
}
