//! One connection to a backend, in HTTP/1.1 or HTTP/2, with or without TLS.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::Either;
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::TokioIo;
use rustls::{AlertDescription, Error::AlertReceived};
use selvedge_router::ClientAddresses;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use super::failure::Failure;
use super::wire::{Heard, Spoken, Wire};
use crate::dial::{Dial, Stream};
use crate::limits::{self, DIAL_TIMEOUT};
use crate::proxy::target::Target;
use crate::proxy::tls::{BackendTls, HTTP2_ALPN};
use crate::proxy::upload::Upload;

pub struct Connection {
    sender: RefCell<Sender>,
    driver: Driver,
    heard: Arc<Heard>,
    /// How long the dial took.
    pub round_trip: Duration,
    retires: Cell<Instant>,
    pub requests: Cell<usize>,
}

enum Sender {
    Http1(http1::SendRequest<Upload>),
    /// Only the driver knows how many streams the backend takes.
    Http2(http2::SendRequest<Upload>, Rc<RefCell<Multiplexer>>),
}

type Multiplexer = http2::Connection<TokioIo<Wire>, Upload, OnThisThread>;

/// The task that moves the bytes. Its errors reach the request or the body that they concern.
struct Driver {
    task: JoinHandle<()>,
    ended: Rc<Cell<Option<Instant>>>,
}

#[derive(Clone)]
struct OnThisThread;

impl Connection {
    pub async fn open(
        target: &Target,
        client: Option<ClientAddresses>,
        version: Version,
        dialer: &dyn Dial,
    ) -> Result<Self, Failure> {
        let began = Instant::now();
        let mut stream = timeout(DIAL_TIMEOUT, dialer.dial(&target.address, client))
            .await
            .map_err(|_| Failure::Unreachable("it did not accept the connection in time".into()))?
            .map_err(|error| Failure::Unreachable(error.to_string()))?;
        let round_trip = began.elapsed();
        if let Some(tls) = &target.tls {
            let tls = tls.as_ref().map_err(|cause| Failure::Tls(cause.clone()))?;
            stream = secure(stream, tls, version).await?;
        }
        let (wire, heard) = Wire::new(stream);
        let (sender, driver) = match version {
            Version::HTTP_2 => start_http2(wire, &heard).await?,
            _ => start_http1(wire).await?,
        };
        let retires = target.retirement(began).into();
        Ok(Self { sender: sender.into(), driver, heard, round_trip, retires, requests: 0.into() })
    }

    pub fn send(
        &self,
        request: Request<Upload>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Upload>>>> + use<>
    {
        self.heard.lately.store(false, Relaxed);
        match &mut *self.sender.borrow_mut() {
            Sender::Http1(sender) => Either::Left(sender.try_send_request(request)),
            Sender::Http2(sender, _) => Either::Right(sender.try_send_request(request)),
        }
    }

    pub fn version(&self) -> Version {
        match *self.sender.borrow() {
            Sender::Http1(_) => Version::HTTP_11,
            Sender::Http2(..) => Version::HTTP_2,
        }
    }

    /// Whether a further request would be sent at once.
    pub fn has_room(&self) -> bool {
        match &*self.sender.borrow() {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(sender, multiplexer) => {
                let most = multiplexer.borrow().current_max_send_streams();
                sender.is_ready() && self.requests.get() < most.min(limits::HTTP2_STREAMS as usize)
            }
        }
    }

    /// False if it has closed.
    pub async fn wait_for_room(&self) -> bool {
        let ready = poll_fn(|cx| match &mut *self.sender.borrow_mut() {
            Sender::Http1(sender) => sender.poll_ready(cx),
            Sender::Http2(sender, _) => sender.poll_ready(cx),
        });
        ready.await.is_ok()
    }

    pub fn spoken(&self) -> Option<Spoken> {
        self.heard.protocol.get().copied()
    }

    /// Whether any byte has come since the last request was sent.
    pub fn has_heard(&self) -> bool {
        self.heard.lately.load(Relaxed)
    }

    pub fn closed_at(&self) -> Option<Instant> {
        self.driver.ended.get()
    }

    pub fn is_retired(&self, now: Instant) -> bool {
        now >= self.retires.get()
    }

    /// It finishes its requests, and takes no further one.
    pub fn retire(&self) {
        self.retires.set(Instant::now());
    }

    /// For HTTP/1.1: closes it in the middle of its request.
    pub fn abort(&self) {
        self.driver.task.abort();
    }
}

async fn secure(
    stream: Box<dyn Stream>,
    tls: &BackendTls,
    version: Version,
) -> Result<Box<dyn Stream>, Failure> {
    let (wire, heard) = Wire::new(stream);
    let lacking = Failure::Lacks(if version == Version::HTTP_2 { "HTTP/2" } else { "HTTP/1.1" });
    let error = match timeout(DIAL_TIMEOUT, tls.connect(wire, version)).await {
        Ok(Ok(stream)) => {
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2_ALPN);
            let is_right = is_http2 == (version == Version::HTTP_2);
            return if is_right { Ok(Box::new(stream)) } else { Err(lacking) };
        }
        Ok(Err(error)) => Some(error),
        Err(_) => None,
    };
    let cause = error.as_ref().and_then(|error| error.get_ref()?.downcast_ref::<rustls::Error>());
    Err(match (heard.protocol.get(), cause) {
        (_, Some(AlertReceived(AlertDescription::NoApplicationProtocol))) => lacking,
        (Some(Spoken::Tls), Some(cause)) => Failure::Tls(cause.to_string()),
        (Some(Spoken::Tls) | None, _) => Failure::NoHandshake("TLS"),
        (Some(spoken), _) => Failure::Speaks(*spoken),
    })
}

async fn start_http1(wire: Wire) -> Result<(Sender, Driver), Failure> {
    // The answer is written out afresh, so no sloppy line reaches a client as it came.
    let (sender, connection) = http1::Builder::new()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_headers(limits::HEAD_LINES)
        .max_header_size(limits::HEAD_BYTES)
        .max_buf_size(limits::BACKEND_BUFFER)
        .handshake(TokioIo::new(wire))
        .await
        .map_err(|error| Failure::Unreachable(error.to_string()))?;
    Ok((Sender::Http1(sender), Driver::spawn(connection.with_upgrades())))
}

/// Waits for the backend's settings, so that no request is sent past its limit on streams.
async fn start_http2(wire: Wire, heard: &Heard) -> Result<(Sender, Driver), Failure> {
    let (sender, multiplexer) = http2::Builder::new(OnThisThread)
        .initial_max_send_streams(0)
        .max_header_list_size(limits::HEAD_BYTES as u32)
        .max_send_buf_size(limits::HTTP2_SEND_BUFFER)
        .initial_stream_window_size(limits::HTTP2_STREAM_WINDOW)
        .initial_connection_window_size(limits::BACKEND_CONNECTION_WINDOW)
        .handshake(TokioIo::new(wire))
        .await
        .map_err(|error| Failure::Unreachable(error.to_string()))?;
    let multiplexer = Rc::new(RefCell::new(multiplexer));
    let driven = multiplexer.clone();
    let mut driver = Driver::spawn(poll_fn(move |cx| Pin::new(&mut *driven.borrow_mut()).poll(cx)));
    let settled = poll_fn(|cx| {
        heard.waker.register(cx.waker());
        if multiplexer.borrow().current_max_send_streams() > 0 {
            return Poll::Ready(true);
        }
        Pin::new(&mut driver.task).poll(cx).map(|_| false)
    });
    match (timeout(DIAL_TIMEOUT, settled).await, heard.protocol.get()) {
        (Ok(true), _) => Ok((Sender::Http2(sender, multiplexer), driver)),
        (_, None | Some(Spoken::Http2)) => Err(Failure::NoHandshake("HTTP/2")),
        (_, Some(spoken)) => Err(Failure::Speaks(*spoken)),
    }
}

impl Driver {
    fn spawn(connection: impl Future + 'static) -> Self {
        let ended = Rc::new(Cell::new(None));
        let note = ended.clone();
        let task = spawn_local(async move {
            connection.await;
            note.set(Some(Instant::now()));
        });
        Self { task, ended }
    }
}

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, future: F) {
        spawn_local(future);
    }
}
