//! One request, from its head to its answer.

mod access_log;
mod answers;
mod body;
mod client;
mod headers;
mod hop_by_hop;
mod login;
mod pool;
mod quota;
mod upload;

use std::rc::Rc;
use std::time::Instant;

use http::header::{LOCATION, ORIGIN};
use http::{HeaderValue, Method, Request, StatusCode, Version};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;

use access_log::Entry;
pub use answers::Cors;
use body::Body;
pub use client::Client;
use client::Exchange;
pub use headers::RequestHeaders;
pub use login::CONNECTION_SCHEMES;
use login::Owner;
use pool::Backend;
pub use pool::Pool;
use quota::Permit;
pub use quota::{Capacity, Quota};
use upload::Upload;

use crate::config::Config;
use crate::dial::Stream;
use crate::routing::{Head, Refusal};
use crate::server::Scheme;

pub type Response = http::Response<Body>;

/// The backend's half of a connection that has switched to WebSocket.
pub struct Upgrade {
    pub backend: Box<dyn Stream>,
    /// What arrived right behind the backend's 101.
    pub from_backend: Vec<u8>,
    pub permit: Rc<Permit>,
}

/// A request that is routed and admitted.
struct Admitted {
    backend: Rc<Backend>,
    wants_upgrade: bool,
    permit: Rc<Permit>,
    owner: Owner,
}

pub async fn handle(exchange: Exchange, mut request: Request<Incoming>) -> Response {
    let (client, began) = (exchange.client.clone(), Instant::now());
    let shared = &client.worker.shared;
    let origin = request.headers().get(ORIGIN).cloned();
    let mut location = None;
    // The config is let go before any wait, so that a long request keeps no old plan alive.
    let (admitted, mut entry) = {
        let config = shared.config.load();
        let mut entry = config.access_log.then(|| Entry::new(&request, &config, &client));
        let admitted = admit(&config, &client, &mut request, entry.as_deref_mut(), &mut location);
        if let Err(Refusal::MissingNamespace | Refusal::MissingRobotId) = admitted
            && let Some(answer) = config.cors.preflight(&request)
        {
            if let Some(entry) = &mut entry {
                entry.status = Some(answer.status());
            }
            client.worker.counts.count(answer.status(), None, began);
            return answer;
        }
        (admitted, entry)
    };
    let outcome = match admitted {
        Ok(admitted) => forward(exchange, admitted, request).await,
        Err(refusal) => Err(refusal),
    };
    let refusal = outcome.as_ref().err().copied();
    let mut response =
        outcome.unwrap_or_else(|refusal| shared.config.load().cors.refuse(refusal, origin));
    if let Some(location) = location.and_then(|url| HeaderValue::try_from(url).ok()) {
        response.headers_mut().insert(LOCATION, location);
    }
    if let Some(entry) = &mut entry {
        (entry.status, entry.refusal) = (Some(response.status()), refusal);
    }
    client.worker.counts.count(response.status(), refusal, began);
    response
}

/// Routes the request, charges its tenant, and rewrites its head for the backend. A redirect
/// sets `location`.
fn admit(
    config: &Config,
    client: &Rc<Client>,
    request: &mut Request<Incoming>,
    entry: Option<&mut Entry>,
    location: &mut Option<String>,
) -> Result<Admitted, Refusal> {
    if request.method() == Method::CONNECT {
        return Err(Refusal::MethodNotAllowed);
    }
    let host = headers::host_of(request)?;
    let head = Head {
        host: host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or_default(),
        path: request.uri().path(),
        query: request.uri().query().unwrap_or_default(),
        headers: request.headers(),
        is_secure: config.headers.scheme(request.headers(), client) == Scheme::Https,
    };
    let route = (config.routes.decide(&head))
        .inspect_err(|refusal| *location = config.routes.location(*refusal, &head))?;
    if let Some(entry) = entry {
        entry.service = Some(route.address.clone());
    }
    if !hop_by_hop::settle_transfer_encoding(request.headers_mut()) {
        return Err(Refusal::MalformedBody);
    }
    let wants_upgrade = hop_by_hop::wants_websocket(request);
    let quota = config.quotas.get(route.tenant).ok_or(Refusal::UnknownTenant)?;
    let permit = Rc::new(quota.admit()?);
    let owner = Owner::new(client, config.headers.real_ip(request.headers(), client));
    config.headers.rewrite(request, host, &route, client, wants_upgrade);
    Ok(Admitted {
        backend: client.worker.pool.backend(route.address),
        wants_upgrade,
        permit,
        owner,
    })
}

async fn forward(
    exchange: Exchange,
    Admitted { backend, wants_upgrade, permit, owner }: Admitted,
    request: Request<Incoming>,
) -> Result<Response, Refusal> {
    let request = request.map(|body| Upload::new(body, exchange.client.begin(), permit.clone()));
    let (mut response, lease) =
        backend.send(request, owner, &*exchange.client.worker.shared.dialer).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        if !wants_upgrade {
            return Err(Refusal::BackendFailed);
        }
        let parts = hyper::upgrade::on(&mut response)
            .await
            .ok()
            .and_then(|upgraded| upgraded.downcast::<TokioIo<Box<dyn Stream>>>().ok())
            .ok_or(Refusal::BackendFailed)?;
        // A copy, so that hyper's whole read buffer is not kept for the tunnel's life.
        let from_backend = parts.read_buf.to_vec();
        exchange.client.set_upgrade(Upgrade {
            backend: parts.io.into_inner(),
            from_backend,
            permit,
        });
        hop_by_hop::strip(response.headers_mut(), true);
        return Ok(response.map(|_| Body::Own(None)));
    }
    if !hop_by_hop::settle_transfer_encoding(response.headers_mut()) {
        return Err(lease.fail(&"its answer has a Transfer-Encoding other than chunked"));
    }
    hop_by_hop::strip(response.headers_mut(), false);
    // An HTTP/1.0 backend does not decide how the client's connection is framed.
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(|incoming| Body::Backend { incoming, _held: (lease, permit, exchange) }))
}
