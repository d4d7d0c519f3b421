//! Headers that concern one connection, and go no further.

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Version};

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
const PROXY_CONNECTION: HeaderName = HeaderName::from_static("proxy-connection");

/// The protocols that the client asks to switch to, of those that are passed on.
pub fn wanted_upgrade<B>(request: &Request<B>) -> Option<HeaderValue> {
    let headers = request.headers();
    if request.version() != Version::HTTP_11 || !lists(headers, &CONNECTION, "upgrade") {
        return None;
    }
    let passing = tokens(headers, &UPGRADE).filter(|it| !it.is_empty() && !carries_http(it));
    let list = passing.collect::<Vec<_>>().join(&b", "[..]);
    HeaderValue::from_bytes(&list).ok().filter(|list| !list.is_empty())
}

/// What a 101 says that the backend has switched to, unless that may not be.
pub fn granted_upgrade(answer: &HeaderMap, wanted: HeaderValue) -> Option<HeaderValue> {
    let is_allowed = !tokens(answer, &UPGRADE).any(carries_http);
    is_allowed.then(|| answer.get(UPGRADE).cloned().unwrap_or(wanted))
}

/// After such an upgrade, a client could pass any rule, and write the gateway's headers itself.
fn carries_http(protocol: &[u8]) -> bool {
    let mut words = protocol.split(|byte| !byte.is_ascii_alphanumeric());
    let name = words.find(|word| !word.is_empty()).unwrap_or_default();
    ["h2", "h2c", "http", "tls"].iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()))
}

/// A request may say `chunked` once. Proxies disagree on what anything else means.
pub fn is_plainly_framed(request: &HeaderMap) -> bool {
    let mut codings = tokens(request, &TRANSFER_ENCODING);
    codings.next().is_none_or(|it| it.eq_ignore_ascii_case(b"chunked") && codings.next().is_none())
}

/// Leaves an answer at most one `chunked`, which hyper has taken off the body and will put back.
/// False if the body has a further coding, which the next hop would misread or never hear of.
pub fn settle_transfer_encoding(headers: &mut HeaderMap) -> bool {
    let are_all = |coding: &[u8]| {
        tokens(headers, &TRANSFER_ENCODING).all(|token| token.eq_ignore_ascii_case(coding))
    };
    if are_all(b"identity") {
        headers.remove(TRANSFER_ENCODING);
    } else if are_all(b"chunked") {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    } else {
        return false;
    }
    true
}

/// `Transfer-Encoding` stays, because hyper frames the body afresh to match it.
pub fn strip(headers: &mut HeaderMap, upgrade: Option<HeaderValue>) {
    let mut doomed = Vec::new();
    let mut has_connection = false;
    for name in headers.keys() {
        if name == CONNECTION {
            has_connection = true;
        } else if [UPGRADE, TE, KEEP_ALIVE, PROXY_CONNECTION].contains(name) {
            doomed.push(name.clone());
        }
    }
    let takes_trailers = doomed.contains(&TE) && lists(headers, &TE, "trailers");
    if has_connection {
        let named = tokens(headers, &CONNECTION)
            .filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"))
            .filter_map(|token| HeaderName::from_bytes(token).ok());
        doomed
            .extend(named.filter(|name| ![HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(name)));
        headers.remove(CONNECTION);
    }
    for name in doomed {
        headers.remove(name);
    }
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}

/// The members of a comma-separated header, over all its lines.
pub fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

fn lists(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|listed| listed.eq_ignore_ascii_case(token.as_bytes()))
}
