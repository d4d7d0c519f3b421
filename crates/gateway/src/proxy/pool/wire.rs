//! A backend's stream, which notes whether the backend has spoken, and in what protocol.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use futures_util::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::dial::Stream;

pub struct Wire {
    pub stream: Box<dyn Stream>,
    heard: Arc<Heard>,
}

#[derive(Default)]
pub struct Heard {
    pub protocol: OnceLock<Spoken>,
    /// Set by each read, and cleared before each request.
    pub lately: AtomicBool,
    pub waker: AtomicWaker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spoken {
    Http1,
    Http2,
    Tls,
    Other,
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>) -> (Self, Arc<Heard>) {
        let heard = Arc::<Heard>::default();
        (Self { stream, heard: heard.clone() }, heard)
    }
}

impl Spoken {
    /// This only names a failure. It never decides how a connection is used.
    fn of(first: &[u8]) -> Self {
        match first {
            // An alert or a handshake record, and a SETTINGS frame.
            [0x15 | 0x16, 3, ..] => Self::Tls,
            [0, _, _, 4, ..] => Self::Http2,
            _ if first.trim_ascii_start().iter().zip(b"HTTP/").all(|(a, b)| a == b) => Self::Http1,
            _ => Self::Other,
        }
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        match ready!(Pin::new(&mut self.stream).poll_read(cx, buffer)) {
            // Many servers end TLS with a bare FIN. A reset is still an error.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            outcome => outcome?,
        }
        if let bytes @ [_, ..] = &buffer.filled()[before..] {
            self.heard.protocol.get_or_init(|| Spoken::of(bytes));
            self.heard.lately.store(true, Relaxed);
            self.heard.waker.wake();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
