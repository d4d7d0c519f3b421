//! The console over plain HTTP on a loopback port, for `up`, with sign-in links that work once.
//!
//! Every user of the machine can reach the port, so it asks for the same credentials as the API's.
//! A link is traded for a token that only this listener knows. It dies with the process, so a
//! program that takes the port afterwards gains nothing from a tab that was left open.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{AUTHORIZATION, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use parking_lot::Mutex;
use selvedge_model::api::PREFIX;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::browsers::refuse_other_sites;
use crate::api::http::extract::{Body, PUBLIC_BODY_LIMIT};
use crate::api::http::refusal::Refusal;
use crate::api::http::server;
use crate::core::StartError as Error;
use crate::core::{hash, random};

/// Past this many, the oldest is signed out.
const MAX_SESSIONS: usize = 64;

pub struct LocalConsole {
    routes: Router,
    stopping: CancellationToken,
    listener: TcpListener,
    gate: Arc<Gate>,
}

struct Gate {
    address: SocketAddr,
    /// What a session from a link acts as.
    admin: HeaderValue,
    keys: Mutex<Keys>,
    links: watch::Sender<String>,
}

/// Hashes, so that comparing them tells nothing by its time.
#[derive(Default)]
struct Keys {
    code: String,
    sessions: VecDeque<String>,
}

#[derive(Deserialize)]
struct SignIn {
    code: String,
}

impl LocalConsole {
    pub(crate) fn bind(
        routes: Router,
        stopping: CancellationToken,
        address: SocketAddr,
        token: &str,
    ) -> Result<Self, Error> {
        let cannot_listen = |cause| Error::Listen { address, cause };
        if !address.ip().is_loopback() {
            let reason = "the console has no TLS there, so it takes only a loopback address";
            return Err(cannot_listen(std::io::Error::other(reason)));
        }
        let listener = server::bind(address).map_err(cannot_listen)?;
        let gate = Gate {
            address: listener.local_addr().map_err(cannot_listen)?,
            admin: HeaderValue::try_from(format!("Bearer {token}"))
                .map_err(crate::core::Error::internal)?,
            keys: Mutex::default(),
            links: watch::Sender::default(),
        };
        gate.renew_link(&mut gate.keys.lock())?;
        Ok(Self { routes, stopping, listener, gate: Arc::new(gate) })
    }

    /// The link that signs in as the admin. Once it is used, a new one takes its place.
    pub fn links(&self) -> watch::Receiver<String> {
        self.gate.links.subscribe()
    }

    /// Serves until the controller stops.
    pub async fn serve(self, drain: Duration) {
        let routes = Router::new()
            .route("/console/sign-in", axum::routing::post(sign_in))
            .layer(DefaultBodyLimit::max(PUBLIC_BODY_LIMIT))
            .with_state(self.gate.clone())
            .fallback_service(self.routes)
            .layer(middleware::from_fn_with_state(self.gate, admit))
            .layer(middleware::from_fn(refuse_other_sites));
        server::serve(self.listener, None, routes, self.stopping, drain).await;
    }
}

impl Gate {
    fn renew_link(&self, keys: &mut Keys) -> Result<(), crate::core::Error> {
        let code = hex::encode(random::<16>()?);
        keys.code = hash(&code);
        // In the fragment, which a browser sends to no server and puts in no referrer.
        self.links.send_replace(format!("http://{}/#code={code}", self.address));
        Ok(())
    }
}

async fn sign_in(gate: State<Arc<Gate>>, Body(body): Body<SignIn>) -> Result<Json<Value>, Refusal> {
    let mut keys = gate.keys.lock();
    if hash(&body.code) != keys.code {
        return Err(Refusal::unauthenticated(
            "this link has been used; `selvedge up` has printed a newer one",
        ));
    }
    gate.renew_link(&mut keys)?;
    let token = hex::encode(random::<32>()?);
    keys.sessions.push_front(hash(&format!("Bearer {token}")));
    keys.sessions.truncate(MAX_SESSIONS);
    Ok(Json(json!({ "accessToken": token })))
}

async fn admit(gate: State<Arc<Gate>>, mut request: Request, next: Next) -> Response {
    let [host, credential] = [HOST, AUTHORIZATION].map(|name| {
        request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    });
    // A site that points its own name at loopback would be this origin in the browser's eyes.
    if !names_loopback(host) {
        let refusal = Refusal::invalid(format!("open the console as http://{}", gate.address));
        return refusal.with_status(StatusCode::MISDIRECTED_REQUEST).into_response();
    }
    let session = hash(credential);
    if gate.keys.lock().sessions.contains(&session) {
        let route = request.uri().path().strip_prefix(PREFIX);
        if request.method() == Method::POST && route == Some("/user/logout") {
            gate.keys.lock().sessions.retain(|other| *other != session);
            return StatusCode::NO_CONTENT.into_response();
        }
        request.headers_mut().insert(AUTHORIZATION, gate.admin.clone());
    }
    next.run(request).await
}

/// With any port, since SSH may forward another to this one.
fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}
