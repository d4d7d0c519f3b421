//! The life of one client connection.

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;

use futures_util::FutureExt;
use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::socket::Socket;
use super::{Accepted, Activity, Scheme, tunnel};
use crate::proxy::{self, Client, MAX_HEAD_BYTES};
use crate::worker::Worker;

const HTTP2_STREAMS: u32 = 250;
const HTTP2_STREAM_WINDOW: u32 = 512 * 1024;
/// Several streams' worth, so that one stalled upload does not hold back the others.
const HTTP2_CONNECTION_WINDOW: u32 = 8 * HTTP2_STREAM_WINDOW;

/// Each stage is boxed, so that a connection holds the memory of its present stage only.
pub async fn serve(worker: Rc<Worker>, accepted: Accepted) {
    let Accepted { stream, peer, scheme, counted: _counted } = accepted;
    let activity = Rc::new(Activity::new(&worker.shared.options));
    let client = Rc::new(Client::new(worker, peer, scheme, activity));
    let Some(socket) = Box::pin(open(&client, stream, scheme)).await else { return };
    if socket.begins_http2() {
        return Box::pin(serve_http2(&client, socket)).await;
    }
    let Some((socket, early)) = Box::pin(serve_http1(&client, socket)).await else { return };
    match client.take_upgrade() {
        Some(upgrade) => Box::pin(tunnel::run(socket, early, upgrade)).await,
        None => Box::pin(socket.close()).await,
    }
}

async fn open(client: &Client, stream: std::net::TcpStream, scheme: Scheme) -> Option<Socket> {
    let tls = match scheme {
        Scheme::Http => None,
        Scheme::Https => Some(client.worker.shared.config.load().tls.clone()?),
    };
    let stream = TcpStream::from_std(stream).ok()?;
    tokio::select! {
        biased;
        socket = Socket::open(stream, tls, client.activity.clone()) => socket.ok(),
        () = client.activity.expired() => None,
        () = client.worker.draining.cancelled() => None,
    }
}

/// Returns the socket and the input that followed the last request, unless it had to be reset.
async fn serve_http1(client: &Rc<Client>, socket: Socket) -> Option<(Socket, Vec<u8>)> {
    let mut connection = http1::Builder::new()
        .max_header_size(MAX_HEAD_BYTES)
        .header_read_timeout(None)
        .serve_connection(TokioIo::new(socket), service_fn(|request| respond(client, request)));
    let mut expired = pin!(client.activity.expired());
    let mut draining = pin!(client.worker.draining.cancelled().fuse());
    let outcome = loop {
        tokio::select! {
            biased;
            outcome = &mut connection => break Some(outcome),
            () = &mut expired => break None,
            () = &mut draining => std::pin::Pin::new(&mut connection).graceful_shutdown(),
        }
    };
    let parts = connection.into_parts();
    let socket = parts.io.into_inner();
    let is_whole = match outcome {
        // hyper has answered a head that it could not parse.
        Some(outcome) => outcome.err().is_none_or(|error| error.is_parse()),
        None => !client.activity.is_write_blocked(),
    };
    is_whole.then(|| (socket, parts.read_buf.to_vec()))
}

async fn serve_http2(client: &Rc<Client>, socket: Socket) {
    client.activity.set_multiplexed();
    let mut connection = pin!(
        http2::Builder::new(OnThisThread)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .max_concurrent_streams(HTTP2_STREAMS)
            .initial_stream_window_size(HTTP2_STREAM_WINDOW)
            .initial_connection_window_size(HTTP2_CONNECTION_WINDOW)
            .serve_connection(TokioIo::new(socket), service_fn(|request| respond(client, request)))
    );
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = client.activity.expired() => client.activity.expect_head(),
        () = client.worker.draining.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        biased;
        _ = connection => {}
        () = client.activity.expired() => {}
    }
}

fn respond(
    client: &Rc<Client>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<proxy::Response, Infallible>> + use<> {
    proxy::handle(client.begin(), request).map(Ok)
}

#[derive(Clone)]
struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}
