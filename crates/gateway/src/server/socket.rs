//! A client's connection as a stream of bytes, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use rustls::ServerConfig;
use socket2::SockRef;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::Activity;
use crate::certificates::ACME_PROTOCOL;
use crate::limits::LINGER;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";
const FIRST_READ: usize = 2048;

/// Unless it has been shut down, closing it resets the connection, even when the kernel closes it
/// for a killed process. So an answer that was cut short never looks whole, whatever cut it.
pub struct Socket {
    transport: Transport,
    /// Read already, and to be delivered again.
    unread: Bytes,
    activity: Rc<Activity>,
    shut_down: bool,
}

enum Transport {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

macro_rules! on_transport {
    ($socket:ident.$method:ident($($argument:expr),*)) => {
        match &mut $socket.transport {
            Transport::Plain(stream) => Pin::new(stream).$method($($argument),*),
            Transport::Tls(stream) => Pin::new(stream).$method($($argument),*),
        }
    };
}

impl Socket {
    /// Completes the TLS handshake, if any, and waits for enough input to tell the HTTP version.
    pub async fn open(
        stream: TcpStream,
        tls: Option<Arc<ServerConfig>>,
        activity: Rc<Activity>,
    ) -> io::Result<Self> {
        let mut first = Vec::with_capacity(FIRST_READ);
        let mut transport = match tls {
            Some(tls) => Transport::Tls(Box::new(TlsAcceptor::from(tls).accept(stream).await?)),
            None => Transport::Plain(stream),
        };
        // A CA's challenge is answered by the handshake alone.
        if matches!(&transport, Transport::Tls(it) if it.get_ref().1.alpn_protocol() == Some(ACME_PROTOCOL))
        {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        while first.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&first) {
            let count = match &mut transport {
                Transport::Plain(stream) => stream.read_buf(&mut first).await?,
                Transport::Tls(stream) => stream.read_buf(&mut first).await?,
            };
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        activity.received();
        transport.tcp().set_zero_linger()?;
        Ok(Self { transport, unread: first.into(), activity, shut_down: false })
    }

    pub fn begins_http2(&self) -> bool {
        self.unread.starts_with(HTTP2_PREFACE)
    }

    pub async fn close(mut self) {
        let linger = async {
            if !self.shut_down {
                self.shutdown().await?;
            }
            tokio::io::copy(&mut self, &mut tokio::io::sink()).await
        };
        let _ = tokio::time::timeout(LINGER, linger).await;
    }

    /// Resets the connection even if its sending half was shut down.
    pub fn reset(mut self) {
        self.shut_down = false;
    }

    fn note_write(&mut self, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.activity.wrote(outcome.is_pending());
        self.activity.sent();
        outcome
    }

    /// Fails if the client has left. Either way, the task is woken by its next sign.
    fn watch_input(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let waiting = match &mut self.transport {
            Transport::Plain(stream) => stream.poll_peek(cx, &mut ReadBuf::new(&mut [0])),
            Transport::Tls(stream) => Pin::new(stream).poll_fill_buf(cx).map_ok(<[u8]>::len),
        };
        match waiting {
            Poll::Pending | Poll::Ready(Ok(1..)) => Ok(()),
            Poll::Ready(Err(error)) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ if self.activity.end_input() => Ok(()),
            _ => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }
}

impl Transport {
    fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(stream) => stream,
            Self::Tls(stream) => stream.get_ref().0,
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // The kernel may still hold the end of an evicted client's last answer.
        let owes_nothing = self.activity.seat.is_evicted() && !self.activity.is_write_blocked();
        if self.shut_down || owes_nothing {
            let _ = SockRef::from(self.transport.tcp()).set_linger(None);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            ready!(on_transport!(self.poll_read(cx, buffer)))?;
            self.activity.received();
        } else {
            let mut unread = std::mem::take(&mut self.unread);
            let count = unread.len().min(buffer.remaining());
            buffer.put_slice(&unread[..count]);
            unread.advance(count);
            if !unread.is_empty() {
                self.unread = unread;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = on_transport!(self.poll_write(cx, bytes));
        self.note_write(outcome)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = on_transport!(self.poll_write_vectored(cx, slices));
        self.note_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes whenever its task runs.
        if self.activity.must_watch_input() {
            self.watch_input(cx)?;
        }
        let outcome = on_transport!(self.poll_flush(cx));
        // TLS takes bytes that the client has no room for yet.
        if matches!(self.transport, Transport::Tls(_)) {
            self.activity.wrote(outcome.is_pending());
        }
        outcome
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(on_transport!(self.poll_shutdown(cx)))?;
        self.shut_down = true;
        Poll::Ready(Ok(()))
    }
}
