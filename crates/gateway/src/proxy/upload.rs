//! The body of a request, on its way to the backend.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Sleep, sleep};

use super::client::Exchange;
use super::quota::Permit;

/// A request is in progress until this ends too, which may be long after an early answer.
pub struct Upload {
    incoming: Incoming,
    /// Runs only while the backend is ready for more and the client has none.
    stall: Option<Pin<Box<Sleep>>>,
    exchange: Exchange,
    _permit: Rc<Permit>,
}

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error(transparent)]
    Broken(#[from] hyper::Error),
    #[error("the client stopped sending its body")]
    Stalled,
}

impl Upload {
    pub fn new(incoming: Incoming, exchange: Exchange, permit: Rc<Permit>) -> Self {
        Self { incoming, stall: None, exchange, _permit: permit }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = UploadError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, UploadError>>> {
        let this = self.get_mut();
        if let Poll::Ready(frame) = Pin::new(&mut this.incoming).poll_frame(cx) {
            this.stall = None;
            return Poll::Ready(frame.map(|frame| Ok(frame?)));
        }
        let limit = this.exchange.client.worker.shared.options.stall_timeout;
        ready!(this.stall.get_or_insert_with(|| Box::pin(sleep(limit))).as_mut().poll(cx));
        Poll::Ready(Some(Err(UploadError::Stalled)))
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}
