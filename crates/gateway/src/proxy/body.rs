use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, Incoming, SizeHint};

use super::client::Exchange;
use super::pool::Lease;
use super::quota::Permit;

/// The body of an answer.
pub enum Body {
    /// The gateway's own, until it has been sent.
    Own(Option<Bytes>),
    /// The backend's, passed on as it arrives, errors included.
    Backend { incoming: Incoming, _held: (Lease, Rc<Permit>, Exchange) },
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Own(bytes) => Poll::Ready(bytes.take().map(Frame::data).map(Ok)),
            Self::Backend { incoming, _held: (_, permit, _) } => {
                Pin::new(incoming).poll_frame(cx).map_ok(|frame| {
                    permit.count(0, frame.data_ref().map_or(0, Bytes::len));
                    frame
                })
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Own(bytes) => bytes.is_none(),
            Self::Backend { incoming, .. } => incoming.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Own(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Backend { incoming, .. } => incoming.size_hint(),
        }
    }
}
