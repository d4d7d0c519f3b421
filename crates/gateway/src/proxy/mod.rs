//! One request, from its head to its answer.

mod access_log;
mod answers;
mod body;
mod carrier;
mod client;
mod grpc;
mod headers;
mod hop_by_hop;
mod login;
mod pool;
mod quota;
mod target;
mod tls;
mod upload;

use std::rc::Rc;
use std::time::Instant;

use http::header::CONNECTION;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Version};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;

use access_log::Entry;
pub use answers::Cors;
use answers::Reader;
use body::Body;
pub use client::Client;
use client::Exchange;
pub use headers::RequestHeaders;
pub use login::CONNECTION_SCHEMES;
use login::Owner;
pub use pool::Pool;
use pool::{Backend, Wire};
use quota::Permit;
pub use quota::{Capacity, Quota};
pub use target::Targets;
use upload::Upload;

use crate::access;
use crate::config::Config;
use crate::dial::Stream;
use crate::routing::{Head, Refusal};
use crate::server::Scheme;

pub type Response = http::Response<Body>;

/// The backend's half of a connection that has switched to WebSocket, or another protocol.
pub struct Upgrade {
    pub backend: Box<dyn Stream>,
    /// What arrived right behind the backend's 101.
    pub from_backend: Vec<u8>,
    pub permit: Rc<Permit>,
}

/// A request that is routed and admitted.
struct Admitted {
    backend: Rc<Backend>,
    upgrade: Option<HeaderValue>,
    permit: Rc<Permit>,
    owner: Owner,
}

pub async fn handle(exchange: Exchange, mut request: Request<Incoming>) -> Response {
    if let Some(answer) = carrier::accept(&exchange.client, &request) {
        return answer;
    }
    let (client, began) = (exchange.client.clone(), Instant::now());
    let shared = &client.worker.shared;
    let (reader, version) = (Reader::of(&request), request.version());
    let mut own_headers = HeaderMap::new();
    // The config is let go before any wait, so that a long request keeps no old plan alive.
    let (admitted, mut entry) = {
        let config = shared.config.load();
        let mut entry = config.access_log.then(|| Entry::new(&request, &config, &client));
        let admitted =
            admit(&config, &client, &mut request, entry.as_deref_mut(), &mut own_headers);
        if let Err(Refusal::MissingNamespace | Refusal::MissingRobotId | Refusal::LoginRequired) =
            admitted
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
        Ok(admitted) => forward(exchange, admitted, request, version).await,
        Err(refusal) => Err(refusal),
    };
    let refusal = outcome.as_ref().err().copied();
    let mut response =
        outcome.unwrap_or_else(|refusal| shared.config.load().cors.refuse(refusal, reader));
    response.headers_mut().extend(own_headers);
    let status = refusal.map_or(response.status(), Refusal::status);
    if let Some(entry) = &mut entry {
        (entry.status, entry.refusal) = (Some(status), refusal);
    }
    client.worker.counts.count(status, refusal, began);
    response
}

/// Routes the request, charges its tenant, and rewrites its head for the backend. A refusal may
/// add to `own_headers`, which are for its answer.
fn admit(
    config: &Config,
    client: &Rc<Client>,
    request: &mut Request<Incoming>,
    entry: Option<&mut Entry>,
    own_headers: &mut HeaderMap,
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
    let (route, clearance) = access::decide(config, client, request.method(), &head, own_headers)?;
    if let Some(entry) = entry {
        entry.service = Some(route.address.clone());
    }
    if !hop_by_hop::is_plainly_framed(request.headers()) {
        return Err(Refusal::MalformedBody);
    }
    let upgrade = hop_by_hop::wanted_upgrade(request);
    let target = config.targets.get(route.address).ok_or(Refusal::BackendUnavailable)?;
    let quota = config.quotas.get(route.tenant).ok_or(Refusal::UnknownTenant)?;
    let permit = quota.admit()?;
    let real_ip = config.headers.real_ip(request.headers(), client);
    let owner = Owner::new(client, real_ip);
    config.headers.rewrite(request, host, &route, client, upgrade.clone());
    let permit = Rc::new(permit.with(clearance.vouch(request.headers_mut())));
    if target.version_for(request) == Version::HTTP_2 {
        headers::as_http_2(request, target.tls.is_some())?;
    }
    Ok(Admitted {
        backend: client.worker.pool.backend(target, client, real_ip),
        upgrade,
        permit,
        owner,
    })
}

async fn forward(
    exchange: Exchange,
    Admitted { backend, upgrade, permit, owner }: Admitted,
    request: Request<Incoming>,
    came_in: Version,
) -> Result<Response, Refusal> {
    let shared = &exchange.client.worker.shared;
    let request = Upload::wrap(request, came_in, &exchange.client, &permit);
    let (mut response, lease) = pool::send(backend, request, owner, shared).await?;
    // The backend does not decide how the client's connection is framed.
    *response.version_mut() = Version::HTTP_11;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let granted = upgrade.and_then(|it| hop_by_hop::granted_upgrade(response.headers(), it));
        if granted.is_none() {
            return Err(lease.fail("it switched to a protocol that was not offered", shared));
        }
        let parts = hyper::upgrade::on(&mut response)
            .await
            .ok()
            .and_then(|upgraded| upgraded.downcast::<TokioIo<Wire>>().ok())
            .ok_or(Refusal::BackendFailed)?;
        // A copy, so that hyper's whole read buffer is not kept for the tunnel's life.
        let from_backend = parts.read_buf.to_vec();
        exchange.client.set_upgrade(Upgrade {
            backend: parts.io.into_inner().stream,
            from_backend,
            permit,
        });
        hop_by_hop::strip(response.headers_mut(), granted);
        return Ok(response.map(|_| Body::Own(None)));
    }
    if !hop_by_hop::settle_transfer_encoding(response.headers_mut()) {
        return Err(lease.fail("its answer has a Transfer-Encoding other than chunked", shared));
    }
    hop_by_hop::strip(response.headers_mut(), None);
    if lease.is_unfinished {
        // Nobody can tell whether the client's next bytes are that body or another request.
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response.map(|incoming| Body::Backend { incoming, _held: (lease, permit, exchange) }))
}
