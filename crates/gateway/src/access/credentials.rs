//! Our cookies and tokens in a request's head.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use http::header::{AUTHORIZATION, COOKIE, Entry};
use http::{HeaderMap, HeaderName, HeaderValue};
use selvedge_model::ids::TenantName;
use selvedge_model::tenancy::Session;
use selvedge_pki::session::{self, browser_mark};

use crate::limits::KNOWN_SESSIONS;

/// Holds a browser's secret, and begins the name of each of our cookies. `__Host-` keeps a
/// neighbouring host from setting one.
pub const BROWSER_COOKIE: &str = "__Host-selvedge";
/// Of the controller's own tokens. They open nothing here, but someone will try.
const CONTROLLER_TOKEN: &[u8] = b"svt_";

pub enum Credential<'a> {
    Bearer(&'a str),
    Cookie { session: &'a str, secret: Option<&'a str> },
}

/// One thread's sessions whose signatures have been checked.
#[derive(Default)]
pub struct Sessions(RefCell<Known>);

#[derive(Default)]
struct Known {
    key: String,
    by_text: HashMap<String, Rc<Session>>,
}

impl<'a> Credential<'a> {
    pub fn find(headers: &'a HeaderMap, tenant: &TenantName) -> Option<Self> {
        let mut tokens = headers.get_all(AUTHORIZATION).iter().filter_map(bearer);
        match tokens.find(|token| token.starts_with(session::PREFIX.as_bytes())) {
            Some(token) => str::from_utf8(token).ok().map(Self::Bearer),
            None => Some(Self::Cookie {
                session: cookie(headers, &session_cookie(tenant))?,
                secret: cookie(headers, BROWSER_COOKIE),
            }),
        }
    }

    pub fn is_bearer(&self) -> bool {
        matches!(self, Self::Bearer(_))
    }
}

impl Sessions {
    /// The session, if `key` verifies it and it comes from the browser that it was made for.
    pub fn open(&self, credential: &Credential, key: &str) -> Option<Rc<Session>> {
        let (text, secret) = match *credential {
            Credential::Bearer(text) => (text, None),
            Credential::Cookie { session, secret } => (session, secret),
        };
        let known = &mut *self.0.borrow_mut();
        if known.key != key || known.by_text.len() >= KNOWN_SESSIONS {
            *known = Known { key: key.into(), ..Known::default() };
        }
        let session = known.by_text.get(text).cloned().or_else(|| {
            let session = Rc::new(session::verify(text, key)?);
            known.by_text.insert(text.into(), session.clone());
            Some(session)
        })?;
        (session.browser.is_none() || session.browser == secret.map(browser_mark))
            .then_some(session)
    }
}

/// Tenants may share a host, and a browser may be signed in to several.
pub fn session_cookie(tenant: &TenantName) -> String {
    format!("{BROWSER_COOKIE}-{tenant}")
}

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    own_cookies(headers).find_map(|(found, value)| (found == name).then_some(value))
}

/// As name and value.
pub fn own_cookies(headers: &HeaderMap) -> impl Iterator<Item = (&str, &str)> {
    let pairs = headers.get_all(COOKIE).into_iter().flat_map(pairs);
    pairs.filter(|it| is_own(it)).filter_map(|it| str::from_utf8(it).ok()?.split_once('='))
}

/// On every route, since a browser sends its cookies to the open ones too. A backend's own pass.
pub fn remove(headers: &mut HeaderMap, has_logins: bool) {
    edit(
        headers,
        COOKIE,
        |line| pairs(line).any(is_own),
        |line| {
            let kept: Vec<_> = pairs(line).filter(|it| !it.is_empty() && !is_own(it)).collect();
            HeaderValue::from_bytes(&kept.join(&b"; "[..])).ok().filter(|line| !line.is_empty())
        },
    );
    let is_ours = |token: &[u8]| {
        token.starts_with(session::PREFIX.as_bytes())
            || (has_logins && token.starts_with(CONTROLLER_TOKEN))
    };
    edit(headers, AUTHORIZATION, |line| bearer(line).is_some_and(is_ours), |_| None);
}

/// Replaces or drops the lines of one header that `is_affected` picks.
fn edit(
    headers: &mut HeaderMap,
    name: HeaderName,
    is_affected: impl Fn(&HeaderValue) -> bool,
    replace: impl Fn(&HeaderValue) -> Option<HeaderValue>,
) {
    if headers.get_all(&name).iter().any(&is_affected)
        && let Entry::Occupied(entry) = headers.entry(&name)
    {
        let lines: Vec<_> = entry.remove_entry_mult().1.collect();
        let kept = lines
            .into_iter()
            .filter_map(|it| if is_affected(&it) { replace(&it) } else { Some(it) });
        kept.for_each(|line| _ = headers.append(&name, line));
    }
}

fn pairs(line: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    line.as_bytes().split(|byte| *byte == b';').map(<[u8]>::trim_ascii)
}

fn is_own(pair: &[u8]) -> bool {
    pair.starts_with(BROWSER_COOKIE.as_bytes())
}

fn bearer(line: &HeaderValue) -> Option<&[u8]> {
    let (scheme, token) = line.as_bytes().split_at_checked("bearer".len())?;
    scheme.eq_ignore_ascii_case(b"bearer").then(|| token.trim_ascii())
}
