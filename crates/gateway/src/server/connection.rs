//! The life of one client connection.

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{FutureExt, TryFutureExt};
use http::header::CONNECTION;
use http::{HeaderValue, Request, StatusCode, Version};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use selvedge_router::way::websocket;
use tokio::net::TcpStream;

use super::download::{Streams, Watched};
use super::socket::Socket;
use super::{Accepted, Activity, Scheme, tunnel};
use crate::limits;
use crate::proxy::{self, Client};
use crate::worker::Worker;

/// The client counts as idle from this call on, even before its task first runs.
pub fn serve(worker: Rc<Worker>, accepted: Accepted) -> impl Future<Output = ()> {
    let Accepted { stream, peer, scheme, counted } = accepted;
    let activity = Rc::new(Activity::new(&worker.shared.options, &worker.idle));
    let client = Rc::new(Client::new(worker, &stream, peer, scheme, activity));
    async move {
        tokio::select! {
            biased;
            () = client.activity.seat.evicted() => {}
            () = run(&client, stream, scheme) => {}
        }
        drop(counted);
    }
}

/// Each stage is boxed, so that a connection holds the memory of its present stage only.
async fn run(client: &Rc<Client>, stream: std::net::TcpStream, scheme: Scheme) {
    let Some(socket) = Box::pin(open(client, stream, scheme)).await else { return };
    if socket.begins_http2() {
        return Box::pin(serve_http2(client, socket)).await;
    }
    let Some((socket, early)) = Box::pin(serve_http1(client, socket)).await else { return };
    if let Some(inner) = client.carried.take() {
        let (_never_idle, mut socket) = (client.begin(), socket);
        Box::pin(websocket::serve(&mut socket, early, inner)).await;
        return Box::pin(socket.close()).await;
    }
    match client.take_upgrade() {
        Some(upgrade) => {
            let _never_idle = client.begin();
            Box::pin(tunnel::run(socket, early, upgrade)).await;
        }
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
    client.activity.set_watching(true);
    // `ignore_invalid_headers` stays off: it would drop a `Content-Length :` that a balancer obeyed.
    let mut connection = http1::Builder::new()
        .allow_multiple_spaces_in_request_line_delimiters(true)
        .half_close(true)
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_headers(limits::HEAD_LINES)
        .max_header_size(limits::HEAD_BYTES)
        .max_buf_size(limits::HTTP1_BUFFER)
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
    client.activity.set_watching(false);
    let is_whole = match outcome {
        // hyper has answered a head that it could not parse.
        Some(outcome) => outcome.err().is_none_or(|error| error.is_parse()),
        None => !client.activity.is_write_blocked() && !client.activity.is_busy(),
    };
    let parts = connection.into_parts();
    is_whole.then(|| (parts.io.into_inner(), parts.read_buf.to_vec()))
}

async fn serve_http2(client: &Rc<Client>, socket: Socket) {
    client.activity.set_multiplexed();
    let streams = Streams::new(client.worker.shared.options.stall_timeout);
    let service = |request| respond(client, request).map_ok(|answer| answer.map(Watched::new));
    let mut connection = pin!(
        http2::Builder::new(streams.clone())
            .max_header_list_size(limits::HEAD_BYTES as u32)
            .max_concurrent_streams(limits::HTTP2_STREAMS)
            .max_send_buf_size(limits::HTTP2_SEND_BUFFER)
            .initial_stream_window_size(limits::HTTP2_STREAM_WINDOW)
            .initial_connection_window_size(limits::HTTP2_CONNECTION_WINDOW)
            .serve_connection(TokioIo::new(socket), service_fn(service))
    );
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = streams.stuck() => return,
        () = client.activity.expired() => client.activity.expect_head(),
        () = client.worker.draining.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        biased;
        _ = connection => {}
        () = streams.stuck() => {}
        () = client.activity.expired() => {}
    }
}

fn respond(
    client: &Rc<Client>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<proxy::Response, Infallible>> + use<> {
    let is_last =
        request.version() < Version::HTTP_2 && client.worker.shared.is_retired.load(Relaxed);
    proxy::handle(client.begin(), request).map(move |mut response| {
        if is_last && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    })
}
