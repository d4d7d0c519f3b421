//! Headers that concern one connection, and go no further.

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Version};

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
const PROXY_CONNECTION: HeaderName = HeaderName::from_static("proxy-connection");

/// No other upgrade is passed on: after `h2c`, a client could write the gateway's headers itself.
pub fn wants_websocket<B>(request: &Request<B>) -> bool {
    let headers = request.headers();
    request.version() == Version::HTTP_11
        && lists(headers, &UPGRADE, "websocket")
        && lists(headers, &CONNECTION, "upgrade")
}

/// Leaves at most one `chunked`, which is what hyper has taken off the body and will put back.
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
pub fn strip(headers: &mut HeaderMap, is_websocket: bool) {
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
    if is_websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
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
