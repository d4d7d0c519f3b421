//! HTTP/1.1 on one connection, at little cost while a long poll waits.
//!
//! hyper holds 16 KiB of buffers for a connection, which is more than all else that a waiting node
//! costs. So a poll is taken out of hyper, and hyper is dropped. When the answer is ready, a new
//! instance reads a stand-in for the request, sends the answer, and carries on.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::sync::Mutex;

use axum::response::Response;
use hyper::body::{Body, Incoming};
use hyper::header::CONNECTION;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Method, Request, Version};
use hyper_util::rt::TokioIo;
use selvedge_model::api::PREFIX;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

const STAND_IN: &[u8] = b"GET / HTTP/1.1\r\n\r\n";

/// Serves requests until the peer leaves, or `stop` and the end of the request in progress.
pub async fn serve<F: Future<Output = Result<Response, Infallible>>>(
    stream: impl AsyncRead + AsyncWrite,
    http: Builder,
    respond: impl Fn(Request<Incoming>) -> F,
    stop: CancellationToken,
) -> io::Result<()> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let (mut replay, mut answer) = (Vec::new(), None);
    loop {
        let mut unread = replay.as_slice();
        let io = tokio::io::join((&mut unread).chain(&mut reader), &mut writer);
        let served = Box::pin(until_poll(io, &http, answer.take(), &respond, &stop));
        let Some((poll, read_ahead)) = served.await.map_err(io::Error::other)? else {
            return Ok(());
        };
        replay = [STAND_IN, &read_ahead, unread].concat();
        tokio::select! {
            Ok(response) = Box::pin(respond(poll)) => answer = Some(response),
            () = hang_up(&mut reader, &mut replay) => return Ok(()),
        }
    }
}

/// Gives `answer` to the first request. Returns the next long poll, and what was read past it.
async fn until_poll<F: Future<Output = Result<Response, Infallible>>>(
    io: impl AsyncRead + AsyncWrite + Unpin,
    http: &Builder,
    answer: Option<Response>,
    respond: &impl Fn(Request<Incoming>) -> F,
    stop: &CancellationToken,
) -> hyper::Result<Option<(Request<Incoming>, Vec<u8>)>> {
    let (park, mut parked) = oneshot::channel();
    let (answer, park) = (Mutex::new(answer), Mutex::new(Some(park)));
    let service = service_fn(|request| {
        let (answer, park) = (take(&answer), &park);
        async move {
            match answer {
                Some(answer) => Ok(answer),
                None if can_park(&request) => {
                    if let Some(park) = take(park) {
                        let _ = park.send(request);
                    }
                    pending().await
                }
                None => respond(request).await,
            }
        }
    });
    let mut connection = http.serve_connection(TokioIo::new(io), service);
    let mut is_stopping = false;
    loop {
        tokio::select! {
            // The stand-in must be read first, or stopping would find the connection idle.
            biased;
            ended = &mut connection => return ended.map(|()| None),
            Ok(poll) = &mut parked => return Ok(Some((poll, connection.into_parts().read_buf.to_vec()))),
            () = stop.cancelled(), if !is_stopping => {
                is_stopping = true;
                std::pin::Pin::new(&mut connection).graceful_shutdown();
            }
        }
    }
}

/// A plan poll for which [`STAND_IN`] gets the same treatment from hyper.
fn can_park(request: &Request<Incoming>) -> bool {
    request.uri().path().strip_prefix(PREFIX) == Some("/agent/plan")
        && (request.method(), request.version()) == (&Method::GET, Version::HTTP_11)
        && request.body().is_end_stream()
        && request.headers().get(CONNECTION).is_none_or(|value| value == "keep-alive")
}

/// Returns if the peer leaves without another word. If it sends more, that goes to `replay`.
async fn hang_up(reader: &mut (impl AsyncRead + Unpin), replay: &mut Vec<u8>) {
    if let Ok(byte) = reader.read_u8().await {
        replay.push(byte);
        pending().await
    }
}

fn take<T>(slot: &Mutex<Option<T>>) -> Option<T> {
    slot.lock().ok()?.take()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::io::{AsyncWriteExt, DuplexStream};
    use tokio::sync::{Semaphore, mpsc};
    use tokio::task::JoinHandle;

    use super::*;

    /// A server that answers with each request's query, once `answers` has a permit for it.
    struct Served {
        client: DuplexStream,
        asked: mpsc::UnboundedReceiver<()>,
        answers: Arc<Semaphore>,
        stop: CancellationToken,
        task: JoinHandle<io::Result<()>>,
    }

    impl Served {
        fn start() -> Self {
            let (client, server) = tokio::io::duplex(4096);
            let (tell, asked) = mpsc::unbounded_channel();
            let (answers, stop) = (Arc::new(Semaphore::new(0)), CancellationToken::new());
            let permits = answers.clone();
            let respond = move |request: Request<Incoming>| {
                tell.send(()).unwrap();
                let permits = permits.clone();
                async move {
                    permits.acquire().await.unwrap().forget();
                    Ok(Response::new(format!("<{}>", request.uri().query().unwrap()).into()))
                }
            };
            let task = tokio::spawn(serve(server, Builder::new(), respond, stop.clone()));
            Self { client, asked, answers, stop, task }
        }

        async fn send(&mut self, text: &str) {
            self.client.write_all(text.as_bytes()).await.unwrap();
        }

        async fn bodies_until_closed(mut self) -> String {
            let mut text = String::new();
            self.client.read_to_string(&mut text).await.unwrap();
            text.split(['<', '>']).skip(1).step_by(2).collect()
        }
    }

    fn poll(query: &str, header: &str) -> String {
        format!("GET {PREFIX}/agent/plan?{query} HTTP/1.1\r\n{header}\r\n")
    }

    #[tokio::test]
    async fn requests_around_a_parked_poll_are_answered_in_order() {
        let mut served = Served::start();
        let last = poll("e", "connection: close\r\n");
        let other = |query| format!("GET /other?{query} HTTP/1.1\r\n\r\n");
        served.send(&[poll("a", ""), other("b"), poll("c", "")].concat()).await;
        served.asked.recv().await;
        served.send(&(other("d") + &last)).await;
        tokio::task::yield_now().await;
        served.answers.add_permits(5);
        assert_eq!(served.bodies_until_closed().await, "abcde");
    }

    #[tokio::test]
    async fn a_parked_poll_ends_when_its_client_leaves() {
        let mut served = Served::start();
        served.send(&poll("a", "")).await;
        served.asked.recv().await;
        drop(served.client);
        served.task.await.unwrap().unwrap();
    }

    #[tokio::test]
    async fn a_parked_poll_is_answered_while_the_server_stops() {
        let mut served = Served::start();
        served.send(&poll("a", "")).await;
        served.asked.recv().await;
        served.stop.cancel();
        served.answers.add_permits(1);
        assert_eq!(served.bodies_until_closed().await, "a");
    }
}
