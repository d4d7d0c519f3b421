//! The body of a request, on its way to the backend.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use http::header::EXPECT;
use http::{Request, StatusCode, Version};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Sleep, sleep};

use super::client::{Client, Exchange};
use super::grpc;
use super::quota::Permit;
use crate::limits::CONTINUE_TIMEOUT;
use crate::routing::Refusal;

/// Empty for a request without a body.
#[derive(Default)]
pub struct Upload(Option<Box<Transfer>>);

/// A request is in progress until this ends too, which may be long after an early answer.
struct Transfer {
    incoming: Incoming,
    progress: Arc<Progress>,
    invitation: Timer,
    /// Runs only while the backend is ready for more and the client has none.
    stall: Timer,
    stall_timeout: Option<Duration>,
    passes_trailers: bool,
    permit: Rc<Permit>,
    _exchange: Exchange,
}

/// Starts when it is first polled.
#[derive(Default)]
struct Timer(Option<Pin<Box<Sleep>>>);

/// What the sender of a request shares with its body, once hyper has taken that.
#[derive(Default)]
pub struct Progress {
    /// hyper sends the client its `100 Continue` when the body is first read, so that waits.
    is_invited: OnceLock<bool>,
    /// The backend was asked for that word, and has not given it. If it takes the body for another
    /// request, the answer must reach nobody else.
    is_unanswered: AtomicBool,
    waker: AtomicWaker,
    failure: OnceLock<Refusal>,
}

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error(transparent)]
    Broken(#[from] hyper::Error),
    #[error("the client stopped sending its body")]
    Stalled,
}

impl Upload {
    /// `request` is in the backend's version of HTTP already, and came in `came_in`.
    pub fn wrap(
        mut request: Request<Incoming>,
        came_in: Version,
        client: &Rc<Client>,
        permit: &Rc<Permit>,
    ) -> Request<Self> {
        if request.body().is_end_stream() {
            return request.map(|_| Self(None));
        }
        let (progress, is_http1) =
            (Arc::<Progress>::default(), request.version() < Version::HTTP_2);
        let expected = request.headers().get(EXPECT).map(|value| value.as_bytes());
        let expects = expected.is_some_and(|it| it.eq_ignore_ascii_case(b"100-continue"));
        // Backends differ in what else they take for it.
        let expectation = request.headers_mut().remove(EXPECT);
        // hyper has interim answers on HTTP/1.1 only.
        if expects && is_http1 && came_in == Version::HTTP_11 {
            request.headers_mut().extend(expectation.map(|value| (EXPECT, value)));
            progress.is_unanswered.store(true, Relaxed);
            let progress = progress.clone();
            hyper::ext::on_informational(&mut request, move |answer| {
                if answer.status() == StatusCode::CONTINUE {
                    progress.is_unanswered.store(false, Relaxed);
                    progress.decide(true);
                }
            });
        } else {
            progress.decide(true);
        }
        // A stream of calls may be silent for as long as a WebSocket.
        let is_stream = !is_http1 && grpc::is_call(&request);
        let stall_timeout = (!is_stream).then_some(client.worker.shared.options.stall_timeout);
        request.map(|incoming| {
            Self(Some(Box::new(Transfer {
                incoming,
                progress,
                invitation: Timer::default(),
                stall: Timer::default(),
                stall_timeout,
                // On HTTP/2, hyper would send those too that were not announced, and so not checked.
                passes_trailers: is_http1,
                permit: permit.clone(),
                _exchange: client.begin(),
            })))
        })
    }

    pub fn progress(&self) -> Option<Arc<Progress>> {
        Some(self.0.as_ref()?.progress.clone())
    }
}

impl Progress {
    /// Takes the backend's final answer. True if the client was not asked for the body, and now
    /// never will be. A backend that accepts may mean to read it all the same.
    pub fn settle(&self, status: StatusCode) -> bool {
        !self.decide(status.as_u16() < 300)
    }

    pub fn is_unanswered(&self) -> bool {
        self.is_unanswered.load(Relaxed)
    }

    /// What the client did wrong, if anything.
    pub fn failure(&self) -> Option<Refusal> {
        self.failure.get().copied()
    }

    /// The first decision stands, and is returned.
    fn decide(&self, is_invited: bool) -> bool {
        let decision = *self.is_invited.get_or_init(|| is_invited);
        self.waker.wake();
        decision
    }
}

impl Transfer {
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, UploadError>>> {
        if self.progress.is_invited.get().is_none() {
            self.progress.waker.register(cx.waker());
            ready!(self.invitation.poll(CONTINUE_TIMEOUT, cx));
        }
        if !self.progress.is_invited.get_or_init(|| true) {
            return Poll::Pending;
        }
        if let Poll::Ready(frame) = Pin::new(&mut self.incoming).poll_frame(cx) {
            self.stall = Timer::default();
            let data = frame.as_ref().and_then(|it| it.as_ref().ok()?.data_ref());
            self.permit.count(data.map_or(0, Bytes::len), 0);
            let frame = frame
                .filter(|it| self.passes_trailers || !it.as_ref().is_ok_and(Frame::is_trailers));
            return Poll::Ready(frame.map(|frame| Ok(frame?)));
        }
        let Some(limit) = self.stall_timeout else { return Poll::Pending };
        self.stall.poll(limit, cx).map(|()| Some(Err(UploadError::Stalled)))
    }
}

impl Timer {
    fn poll(&mut self, length: Duration, cx: &mut Context<'_>) -> Poll<()> {
        self.0.get_or_insert_with(|| Box::pin(sleep(length))).as_mut().poll(cx)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = UploadError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, UploadError>>> {
        let Some(transfer) = &mut self.get_mut().0 else { return Poll::Ready(None) };
        transfer.poll_frame(cx).map_err(|error| {
            let _ = transfer.progress.failure.set(match error {
                UploadError::Broken(_) => Refusal::MalformedBody,
                UploadError::Stalled => Refusal::BodyStalled,
            });
            error
        })
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|transfer| transfer.incoming.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |transfer| transfer.incoming.size_hint())
    }
}
