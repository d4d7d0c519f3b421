//! The time limit on an HTTP/2 client that stops reading one answer.
//!
//! Such a client only withholds the stream's credit, so the socket shows nothing, and hyper does not
//! poll the body either. What does show is that the pieces which hyper has taken stay unsent.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

tokio::task_local! {
    /// Of the stream that this task serves.
    static DOWNLOAD: Rc<Download>;
}

/// Runs the streams of one connection on its thread, and resets those that stall.
#[derive(Clone)]
pub struct Streams {
    stall_timeout: Duration,
    stuck: Rc<Notify>,
}

struct Download {
    unsent: Cell<usize>,
    moved: Cell<Instant>,
    all_sent: Notify,
}

/// An answer's body, whose pieces tell their progress.
pub struct Watched<B> {
    body: B,
    download: Rc<Download>,
}

pub struct Piece {
    bytes: Bytes,
    download: Rc<Download>,
}

impl Streams {
    pub fn new(stall_timeout: Duration) -> Self {
        Self { stall_timeout, stuck: Rc::default() }
    }

    /// Resolves when an answer's last pieces have stalled. hyper has let go of that stream by then,
    /// so only the end of the connection frees them.
    pub async fn stuck(&self) {
        self.stuck.notified().await;
    }
}

impl<F: Future + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let Self { stall_timeout, stuck } = self.clone();
        let download = Rc::new(Download {
            unsent: Cell::new(0),
            moved: Cell::new(Instant::now()),
            all_sent: Notify::new(),
        });
        let stream = Box::pin(DOWNLOAD.scope(download.clone(), stream));
        tokio::task::spawn_local(async move {
            tokio::select! {
                biased;
                _ = stream => {}
                () = download.stalled(stall_timeout) => {}
            }
            download.moved.set(Instant::now());
            while download.unsent.get() > 0 {
                tokio::select! {
                    biased;
                    () = download.all_sent.notified() => {}
                    () = download.stalled(stall_timeout) => return stuck.notify_one(),
                }
            }
        });
    }
}

impl Download {
    async fn stalled(&self, limit: Duration) {
        loop {
            let now = Instant::now();
            let since = if self.unsent.get() > 0 { self.moved.get() } else { now };
            let deadline = since + limit;
            if deadline <= now {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}

impl<B> Watched<B> {
    /// Call in the task of a stream.
    pub fn new(body: B) -> Self {
        Self { body, download: DOWNLOAD.get() }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Watched<B> {
    type Data = Piece;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Piece>, B::Error>>> {
        let Self { body, download } = self.get_mut();
        let piece = |bytes| {
            if download.unsent.replace(download.unsent.get() + 1) == 0 {
                download.moved.set(Instant::now());
            }
            Piece { bytes, download: download.clone() }
        };
        Pin::new(body).poll_frame(cx).map_ok(|frame| frame.map_data(piece))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.download.moved.set(Instant::now());
        self.bytes.advance(count);
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.download.unsent.update(|count| count - 1);
        if self.download.unsent.get() == 0 {
            self.download.all_sent.notify_one();
        }
    }
}
