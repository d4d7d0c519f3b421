//! The head that a backend receives: the client's, plus what the gateway vouches for.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use http::header::{CONTENT_LENGTH, COOKIE, Entry, FORWARDED, HOST, TRAILER, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri, Version, uri};
use hyper::body::{Body, Incoming};
use selvedge_model::tenancy::{GatewayPlan, Identifier, Routing};

use super::Client;
use super::hop_by_hop::{strip, tokens};
use crate::routing::{Refusal, Route, without_port};
use crate::server::Scheme;

const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const PRODUCT_PREFIX: &str = "x-tf-";

pub struct RequestHeaders {
    namespace: Option<HeaderName>,
    robot: Option<HeaderName>,
    /// The names that only the gateway may write. The default identifier headers stay among them
    /// when others are set.
    reserved: Vec<HeaderName>,
    trusted_proxies: usize,
}

/// The host that a request is for. Only HTTP/1.0 may name none.
pub fn host_of<B>(request: &Request<B>) -> Result<Option<HeaderValue>, Refusal> {
    let mut lines = request.headers().get_all(HOST).into_iter();
    let host = match (request.uri().authority(), lines.next(), lines.next()) {
        (Some(authority), _, None) => HeaderValue::from_str(authority.as_str()).ok(),
        (None, Some(line), None) => Some(line.clone()),
        (None, None, _) if request.version() == Version::HTTP_10 => return Ok(None),
        _ => None,
    };
    host.filter(|host| host.to_str().is_ok_and(is_host)).map(Some).ok_or(Refusal::MalformedHost)
}

/// Stricter than a URI's authority, because backends build links from `X-Forwarded-Host`.
fn is_host(text: &str) -> bool {
    let name = without_port(text);
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_');
    match name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(literal) => literal.parse::<Ipv6Addr>().is_ok(),
        None => !name.is_empty() && name.bytes().all(is_plain),
    }
}

/// For text of our own making: addresses and labels.
pub fn text_value(text: &str) -> HeaderValue {
    HeaderValue::from_str(text).expect("addresses and labels are printable")
}

impl RequestHeaders {
    pub fn new(plan: &GatewayPlan) -> Self {
        let names = |routing: &Routing| {
            [Identifier::Namespace, Identifier::RobotId]
                .map(|identifier| routing.header_name(identifier).parse::<HeaderName>().ok())
        };
        let mut reserved = vec![REAL_IP, FORWARDED, FORWARDED_FOR, FORWARDED_HOST, FORWARDED_PROTO];
        reserved.push(crate::access::USER);
        for name in [names(&plan.routing), names(&Routing::default())].into_iter().flatten() {
            reserved.extend(name.filter(|name| !reserved.contains(name)));
        }
        let [namespace, robot] = names(&plan.routing);
        Self { namespace, robot, reserved, trusted_proxies: plan.ingress.trusted_proxies.into() }
    }

    pub fn rewrite(
        &self,
        request: &mut Request<Incoming>,
        host: Option<HeaderValue>,
        route: &Route,
        client: &Client,
        upgrade: Option<HeaderValue>,
    ) {
        let (real_ip, forwarded_for) = self.addresses(request.headers(), client);
        let scheme = self.scheme(request.headers(), client);
        // Only now, or a client could erase its own address by naming it in `Connection`.
        strip(request.headers_mut(), upgrade);
        let host = host.unwrap_or_else(|| text_value(route.address.as_str()));
        as_http_11(request, &host);
        let headers = request.headers_mut();
        self.remove_forgeries(headers);
        if !route.keeps_cookies {
            headers.remove(COOKIE);
        }
        let identifiers = [
            (&self.namespace, Some(route.tenant.as_str())),
            (&self.robot, route.robot.as_ref().map(|robot| robot.as_str())),
        ];
        for (name, value) in identifiers {
            if let (Some(name), Some(value)) = (name, value) {
                headers.insert(name, text_value(value));
            }
        }
        headers.insert(REAL_IP, real_ip);
        headers.insert(FORWARDED_FOR, forwarded_for);
        headers.insert(FORWARDED_HOST, host);
        headers.insert(FORWARDED_PROTO, HeaderValue::from_static(scheme.as_str()));
    }

    /// The client's address, as far as the trusted proxies tell it.
    pub fn real_ip(&self, headers: &HeaderMap, client: &Client) -> IpAddr {
        self.trusted_hops(headers).first().copied().unwrap_or(client.peer)
    }

    /// The values of `X-Real-IP` and `X-Forwarded-For`.
    fn addresses(&self, headers: &HeaderMap, client: &Client) -> (HeaderValue, HeaderValue) {
        let hops = self.trusted_hops(headers);
        if hops.is_empty() {
            return (client.peer_text.clone(), client.peer_text.clone());
        }
        let chain: Vec<_> = hops.iter().chain([&client.peer]).map(IpAddr::to_string).collect();
        (text_value(&chain[0]), text_value(&chain.join(", ")))
    }

    /// The entries of `X-Forwarded-For` that trusted proxies wrote, the client first. Empty unless
    /// each proxy wrote one.
    fn trusted_hops(&self, headers: &HeaderMap) -> Vec<IpAddr> {
        if self.trusted_proxies == 0 {
            return Vec::new();
        }
        let entries = tokens(headers, &FORWARDED_FOR).rev().take(self.trusted_proxies);
        let mut hops: Vec<_> = entries.map_while(parse_address).collect();
        hops.reverse();
        if hops.len() == self.trusted_proxies { hops } else { Vec::new() }
    }

    /// The client's scheme, as far as the trusted proxies tell it.
    pub fn scheme(&self, headers: &HeaderMap, client: &Client) -> Scheme {
        let told =
            (self.trusted_proxies > 0).then(|| tokens(headers, &FORWARDED_PROTO).next_back());
        match told.flatten() {
            Some(b"https") => Scheme::Https,
            Some(b"http") => Scheme::Http,
            _ => client.scheme,
        }
    }

    /// Removes the reserved headers in every spelling, and repeats of any other `X-TF-*` header.
    fn remove_forgeries(&self, headers: &mut HeaderMap) {
        let is_reserved = |name: &HeaderName| self.reserved.iter().any(|own| are_twins(own, name));
        let is_suspect =
            |name: &HeaderName| is_reserved(name) || name.as_str().starts_with(PRODUCT_PREFIX);
        let suspects: Vec<_> = headers.keys().filter(|name| is_suspect(name)).cloned().collect();
        for name in suspects {
            if let Some(first) = headers.remove(&name).filter(|_| !is_reserved(&name)) {
                headers.insert(name, first);
            }
        }
        // Some servers merge trailers into the headers. hyper sends only those that are announced.
        if tokens(headers, &TRAILER).flat_map(HeaderName::from_bytes).any(|name| is_suspect(&name))
        {
            headers.remove(TRAILER);
        }
    }
}

/// CGI and WSGI servers read `X_Real_IP` as `X-Real-IP`, and PHP reads `X.Real.IP` so too.
fn are_twins(one: &HeaderName, other: &HeaderName) -> bool {
    let fold = |byte| if byte == b'_' || byte == b'.' { b'-' } else { byte };
    let (one, other) = (one.as_str(), other.as_str());
    one.len() == other.len() && one.bytes().map(fold).eq(other.bytes().map(fold))
}

/// Some balancers write the port too.
fn parse_address(entry: &[u8]) -> Option<IpAddr> {
    let entry = str::from_utf8(entry).ok()?;
    entry.parse().ok().or_else(|| entry.parse::<SocketAddr>().ok().map(|address| address.ip()))
}

/// From the form that [`RequestHeaders::rewrite`] leaves. HTTP/2 has the host in the URI.
pub fn as_http_2<B>(request: &mut Request<B>, is_secure: bool) -> Result<(), Refusal> {
    let host = request.headers_mut().remove(HOST).ok_or(Refusal::MalformedHost)?;
    let mut parts = std::mem::take(request.uri_mut()).into_parts();
    parts.scheme = Some(if is_secure { uri::Scheme::HTTPS } else { uri::Scheme::HTTP });
    parts.authority = host.as_bytes().try_into().ok();
    *request.uri_mut() = Uri::from_parts(parts).map_err(|_| Refusal::MalformedHost)?;
    *request.version_mut() = Version::HTTP_2;
    Ok(())
}

/// Whatever the client spoke.
fn as_http_11(request: &mut Request<Incoming>, host: &HeaderValue) {
    let version = std::mem::replace(request.version_mut(), Version::HTTP_11);
    if request.uri().authority().is_some() || version != Version::HTTP_11 {
        let target = request.uri().path_and_query().cloned();
        *request.uri_mut() = target.map(Uri::from).unwrap_or_default();
        request.headers_mut().insert(HOST, host.clone());
    }
    if version == Version::HTTP_2 {
        let has_body = !request.body().is_end_stream();
        let headers = request.headers_mut();
        if has_body && !headers.contains_key(CONTENT_LENGTH) {
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        if let Entry::Occupied(mut cookies) = headers.entry(COOKIE) {
            let crumbs: Vec<_> = cookies.iter().map(HeaderValue::as_bytes).collect();
            if let Ok(line) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..])) {
                cookies.insert(line);
            }
        }
    }
}
