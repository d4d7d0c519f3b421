//! `/metrics`, `/healthz` and `/readyz` over plain HTTP.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use selvedge_handover::Listener;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::Page;

/// Past this many the oldest is dropped, so idle connections cannot make a probe fail.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 16 * 1024;
/// A connection carries one request.
const CONNECTION_LIMIT: Duration = Duration::from_secs(20);
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// The pause after `accept` fails, which it does at once while there are no descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// What is watched.
pub trait Subject: Send + Sync + 'static {
    /// Why it should be sent no work now, if so. A subject that never answers counts as dead.
    fn ready(&self) -> impl Future<Output = Result<(), String>> + Send;

    fn measure(&self, page: &mut Page) -> impl Future<Output = ()> + Send;

    /// Resolves unless the subject is stuck in a way that only a restart mends.
    fn alive(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address} for metrics: {cause}; give --metrics-listen another address")]
pub struct Error {
    address: SocketAddr,
    cause: io::Error,
}

/// Dropping it closes the port.
#[must_use]
pub struct Serving {
    _task: AbortOnDropHandle<Infallible>,
}

pub async fn serve(address: SocketAddr, subject: impl Subject) -> Result<Serving, Error> {
    let failed = |cause| Error { address, cause };
    let name = format!("metrics {address}");
    let listener = match Listener::inherited(&name) {
        Some(listener) => listener,
        None => Listener::new(&name, TcpListener::bind(address).await.map_err(failed)?),
    };
    let address = listener.local_addr().map_err(failed)?;
    tracing::info!(%address, "serving metrics");
    Ok(serve_on(listener, subject))
}

pub fn serve_on(listener: Listener, subject: impl Subject) -> Serving {
    Serving { _task: AbortOnDropHandle::new(tokio::spawn(accept(listener, subject.into()))) }
}

async fn accept<S: Subject>(listener: Listener, subject: Arc<S>) -> Infallible {
    let mut connections = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        connections.truncate(MAX_CONNECTIONS - 1);
        let served = timeout(CONNECTION_LIMIT, connection(socket, subject.clone()));
        connections.push_front(AbortOnDropHandle::new(tokio::spawn(served)));
    }
}

async fn connection<S: Subject>(socket: TcpStream, subject: Arc<S>) {
    let service = service_fn(move |request| {
        let subject = subject.clone();
        async move {
            let answer = answer(&*subject, request.method(), request.uri().path());
            Ok::<_, Infallible>(timeout(ANSWER_LIMIT, answer).await.unwrap_or_else(|_| {
                let seconds = ANSWER_LIMIT.as_secs();
                plain(StatusCode::SERVICE_UNAVAILABLE, &format!("no answer within {seconds} s"))
            }))
        }
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD_BYTES);
    if let Err(error) = http.serve_connection(TokioIo::new(socket), service).await {
        tracing::debug!(%error, "a connection for metrics failed");
    }
}

async fn answer(subject: &impl Subject, method: &Method, path: &str) -> Response<String> {
    match path {
        _ if !matches!(*method, Method::GET | Method::HEAD) => {
            plain(StatusCode::METHOD_NOT_ALLOWED, "use GET")
        }
        "/metrics" => {
            let mut page = Page::default();
            subject.measure(&mut page).await;
            typed(StatusCode::OK, crate::CONTENT_TYPE, page.into_text())
        }
        "/healthz" => {
            subject.alive().await;
            plain(StatusCode::OK, "ok")
        }
        "/readyz" => match subject.ready().await {
            Ok(()) => plain(StatusCode::OK, "ok"),
            Err(reason) => plain(StatusCode::SERVICE_UNAVAILABLE, &reason),
        },
        _ => plain(StatusCode::NOT_FOUND, "this port serves /metrics, /healthz and /readyz"),
    }
}

fn plain(status: StatusCode, line: &str) -> Response<String> {
    typed(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

fn typed(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
