//! Finding a way to a hub or a controller: each declared one in turn, without waiting for the
//! one before to give up, and first the one that worked last.

mod attempt;
mod carrier;
mod fault;
mod proxy;
pub mod websocket;

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub use fault::{Fault, Faults};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
pub use proxy::dial;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use selvedge_model::way::{FoundWay, Way};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_util::sync::CancellationToken;

/// How long a way may take to connect before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(300);
const HEAD_START_IF_IT_WORKED: Duration = Duration::from_secs(1);
/// After this long the better ways get their turn again, in case the network has been mended.
const MEMORY: SignedDuration = SignedDuration::from_hours(1);

/// What must answer at the end of a way.
pub struct Goal {
    pub name: ServerName<'static>,
    /// Through a hub, one of our own ALPN names must be agreed, or this is some other server.
    pub tls: Arc<ClientConfig>,
    /// Sets options on the socket that faces the network.
    pub prepare: fn(&TcpStream) -> io::Result<()>,
}

#[derive(Debug, Default)]
pub struct Finder(Mutex<Option<FoundWay>>);

impl Finder {
    pub fn found(&self) -> Option<FoundWay> {
        self.0.lock().clone()
    }

    pub fn remember(&self, found: FoundWay) {
        *self.0.lock() = Some(found);
    }

    /// The first of `ways` on which a TLS handshake with `goal` succeeds.
    pub async fn find(
        &self,
        mut ways: Vec<Way>,
        goal: &Goal,
    ) -> Result<(Way, TlsStream<TcpStream>), Faults> {
        let now = Timestamp::now();
        let known = self.found().filter(|it| now.duration_since(it.at).abs() < MEMORY);
        let known = known.map(|it| it.way).filter(|it| ways.iter().any(|way| way.is_like(it)));
        if let Some(known) = &known {
            ways.retain(|way| !way.is_like(known));
            ways.insert(0, known.clone());
        }

        let mut attempts = FuturesUnordered::new();
        let mut turn = CancellationToken::new();
        turn.cancel();
        for (index, way) in ways.into_iter().enumerate() {
            let has_worked = known.as_ref() == Some(&way);
            let head_start = if has_worked { HEAD_START_IF_IT_WORKED } else { HEAD_START };
            let own = std::mem::take(&mut turn);
            let next = turn.clone();
            attempts.push(async move {
                own.cancelled().await;
                let outcome = Box::pin(attempt::run(&way, goal, head_start, &next)).await;
                (index, way, next, outcome)
            });
        }
        let mut faults = Vec::new();
        while let Some((index, way, next, outcome)) = attempts.next().await {
            match outcome {
                Ok((way, stream)) => {
                    if known.as_ref() != Some(&way) {
                        self.remember(FoundWay { way: way.clone(), at: now });
                    }
                    return Ok((way, stream));
                }
                Err(fault) => faults.push((index, way, fault)),
            }
            next.cancel();
        }
        faults.sort_by_key(|(index, ..)| *index);
        Err(Faults(faults.into_iter().map(|(_, way, fault)| (way, fault)).collect()))
    }
}
