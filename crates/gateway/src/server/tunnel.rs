//! Bytes in both directions after an upgrade. WebSocket frames are never parsed.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::Socket;
use crate::limits::TUNNEL_BUFFER;
use crate::proxy::Upgrade;

/// After this many chunks, a busy tunnel lets the thread's other work run.
const CHUNKS_PER_TURN: usize = 8;

thread_local! {
    /// Every tunnel of a thread reads into this, and keeps only what its writer would not take.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; TUNNEL_BUFFER].into());
}

/// Each direction ends by itself. An error on either side resets both.
pub async fn run(mut client: Socket, from_client: Vec<u8>, upgrade: Upgrade) {
    let Upgrade { mut backend, from_backend, permit } = upgrade;
    let (mut up, mut down) = (Direction::new(from_client), Direction::new(from_backend));
    let outcome = poll_fn(|cx| {
        let rising = up.poll(cx, &mut client, &mut backend)?;
        let falling = down.poll(cx, &mut backend, &mut client);
        permit.count(std::mem::take(&mut up.uncounted), std::mem::take(&mut down.uncounted));
        ready!(falling)?;
        rising.map(io::Result::Ok)
    });
    if outcome.await.is_err() {
        client.reset();
    }
}

struct Direction {
    unsent: Vec<u8>,
    state: State,
    /// Bytes read that the visit has not been told of.
    uncounted: usize,
}

enum State {
    Open,
    InputEnded,
    Done,
}

impl Direction {
    fn new(unsent: Vec<u8>) -> Self {
        Self { uncounted: unsent.len(), unsent, state: State::Open }
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        for _ in 0..CHUNKS_PER_TURN {
            if !self.unsent.is_empty() {
                let count = write_some(cx, to, &self.unsent)?;
                if count < self.unsent.len() {
                    self.unsent.drain(..count);
                    return Poll::Pending;
                }
                self.unsent = Vec::new();
            }
            match self.state {
                State::Open => {
                    if self.poll_chunk(cx, from, to)?.is_pending() {
                        ready!(Pin::new(to).poll_flush(cx))?;
                        return Poll::Pending;
                    }
                }
                State::InputEnded => {
                    ready!(Pin::new(&mut *to).poll_shutdown(cx))?;
                    self.state = State::Done;
                }
                State::Done => return Poll::Ready(Ok(())),
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn poll_chunk(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut buffer = ReadBuf::new(scratch);
            ready!(Pin::new(from).poll_read(cx, &mut buffer))?;
            self.uncounted += buffer.filled().len();
            match buffer.filled() {
                [] => self.state = State::InputEnded,
                chunk => self.unsent = chunk[write_some(cx, to, chunk)?..].to_vec(),
            }
            Poll::Ready(Ok(()))
        })
    }
}

/// Writes until `bytes` are gone or the writer is full, and returns how many it took.
fn write_some(
    cx: &mut Context<'_>,
    to: &mut (impl AsyncWrite + Unpin),
    bytes: &[u8],
) -> io::Result<usize> {
    let mut written = 0;
    while written < bytes.len() {
        match Pin::new(&mut *to).poll_write(cx, &bytes[written..])? {
            Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
            Poll::Ready(count) => written += count,
            Poll::Pending => break,
        }
    }
    Ok(written)
}
