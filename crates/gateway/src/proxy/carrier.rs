//! The one WebSocket that the gateway ends itself. It holds a node's or a person's own TLS, for
//! the hub's shared port, which admits nobody without a certificate or a token.

use http::Request;
use hyper::body::Incoming;
use selvedge_model::way::WEBSOCKET_PATH;
use selvedge_router::way::websocket;

use super::body::Body;
use super::{Client, Response};
use crate::Carried;

/// `None` for any other request, which is routed as usual.
pub fn accept(client: &Client, request: &Request<Incoming>) -> Option<Response> {
    if request.uri().path() != WEBSOCKET_PATH {
        return None;
    }
    let shared = &client.worker.shared;
    let port = shared.carried.load_full()?;
    let answer = websocket::answer(request, || Body::Own(None)).ok()?;
    let (inner, socket) = websocket::pair().ok()?;
    let from = shared.config.load().headers.real_ip(request.headers(), client);
    port.try_send(Carried { socket, from }).ok()?;
    client.carried.set(Some(inner));
    Some(answer)
}
