//! The console over plain HTTP on a loopback port, for `up`, with sign-in links that work once.
//!
//! Every user of the machine can reach the port, so it asks for the same credentials as the API's.
//! A link is traded for a token that only this listener knows. It dies with the process, so a
//! program that takes the port afterwards gains nothing from a tab that was left open.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{AUTHORIZATION, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use selvedge_model::api::PREFIX;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::browsers::refuse_other_sites;
use crate::app::App;
use crate::auth::{hash, random};
use crate::http::extract::{Body, PUBLIC_BODY_LIMIT};
use crate::http::refusal::Refusal;
use crate::http::server;
use crate::{Error, routes};

/// Past this many, the oldest is signed out.
const MAX_SESSIONS: usize = 64;

pub struct LocalConsole {
    app: Arc<App>,
    listener: TcpListener,
    door: Arc<Door>,
}

struct Door {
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
    pub(crate) fn bind(app: Arc<App>, address: SocketAddr, token: &str) -> Result<Self, Error> {
        let cannot_listen = |cause| Error::Listen { address, cause };
        if !address.ip().is_loopback() {
            let reason = "the console has no TLS there, so it takes only a loopback address";
            return Err(cannot_listen(std::io::Error::other(reason)));
        }
        let listener = server::bind(address).map_err(cannot_listen)?;
        let door = Door {
            address: listener.local_addr().map_err(cannot_listen)?,
            admin: HeaderValue::try_from(format!("Bearer {token}")).map_err(Refusal::internal)?,
            keys: Mutex::default(),
            links: watch::Sender::default(),
        };
        door.renew_link(&mut door.keys())?;
        Ok(Self { app, listener, door: Arc::new(door) })
    }

    /// The link that signs in as the admin. Once it is used, a new one takes its place.
    pub fn links(&self) -> watch::Receiver<String> {
        self.door.links.subscribe()
    }

    /// Serves until the controller stops.
    pub async fn serve(self, drain: Duration) {
        let routes = Router::new()
            .route("/console/sign-in", axum::routing::post(sign_in))
            .layer(DefaultBodyLimit::max(PUBLIC_BODY_LIMIT))
            .with_state(self.door.clone())
            .fallback_service(routes::router(self.app.clone()))
            .layer(middleware::from_fn_with_state(self.door, admit))
            .layer(middleware::from_fn(refuse_other_sites));
        server::serve(self.listener, None, routes, self.app.stopping.clone(), drain).await;
    }
}

impl Door {
    fn keys(&self) -> MutexGuard<'_, Keys> {
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn renew_link(&self, keys: &mut Keys) -> Result<(), Refusal> {
        let code = hex::encode(random::<16>()?);
        keys.code = hash(&code);
        // In the fragment, which a browser sends to no server and puts in no referrer.
        self.links.send_replace(format!("http://{}/#code={code}", self.address));
        Ok(())
    }
}

async fn sign_in(door: State<Arc<Door>>, Body(body): Body<SignIn>) -> Result<Json<Value>, Refusal> {
    let mut keys = door.keys();
    if hash(&body.code) != keys.code {
        return Err(Refusal::unauthenticated(
            "this link has been used; `selvedge up` has printed a newer one",
        ));
    }
    door.renew_link(&mut keys)?;
    let token = hex::encode(random::<32>()?);
    keys.sessions.push_front(hash(&format!("Bearer {token}")));
    keys.sessions.truncate(MAX_SESSIONS);
    Ok(Json(json!({ "accessToken": token })))
}

async fn admit(door: State<Arc<Door>>, mut request: Request, next: Next) -> Response {
    let [host, credential] = [HOST, AUTHORIZATION].map(|name| {
        request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    });
    // A site that points its own name at loopback would be this origin in the browser's eyes.
    if !names_loopback(host) {
        let refusal = Refusal::invalid(format!("open the console as http://{}", door.address));
        return refusal.with_status(StatusCode::MISDIRECTED_REQUEST).into_response();
    }
    let session = hash(credential);
    if door.keys().sessions.contains(&session) {
        let route = request.uri().path().strip_prefix(PREFIX);
        if request.method() == Method::POST && route == Some("/user/logout") {
            door.keys().sessions.retain(|other| *other != session);
            return StatusCode::NO_CONTENT.into_response();
        }
        request.headers_mut().insert(AUTHORIZATION, door.admin.clone());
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
