//! A browser's way to the controller's sign-in and back, and which pages may use its cookie.
//!
//! The gateway gives the browser a secret in a cookie, and the controller the hash of it. The session
//! that comes back names that hash. So no other site can plant a session in a browser, and one that
//! is read from a log or a history opens nothing without that secret.

use std::collections::BTreeMap;

use http::header::{ACCEPT, LOCATION, ORIGIN, REFERRER_POLICY, SET_COOKIE, UPGRADE};
use http::{HeaderMap, HeaderValue, Method};
use jiff::Timestamp;
use selvedge_model::ids::TenantName;
use selvedge_model::tenancy::{SIGN_OUT_PATH, SignInPlan};
use selvedge_pki::session::{browser_mark, browser_secret};

use super::Applicant;
use super::credentials::{BROWSER_COOKIE, Credential, cookie, own_cookies, session_cookie};
use crate::routing::{Head, Refusal, require_https};

/// Without `Max-Age`, a cookie ends with the browser's session at the latest.
const ATTRIBUTES: &str = "Path=/; Secure; HttpOnly; SameSite=Lax";

impl Applicant<'_> {
    /// Whether a person is looking at the answer, and can be sent elsewhere.
    pub(super) fn is_page_load(&self) -> bool {
        let is_document = match self.header("sec-fetch-dest") {
            Some(destination) => destination == "document",
            None => self.header(ACCEPT.as_str()).is_some_and(|it| it.contains("text/html")),
        };
        is_document && self.method == Method::GET && !self.head.headers.contains_key(UPGRADE)
    }

    /// Tenants' hosts are one *site* to a browser, so `SameSite` does not keep them from each other.
    pub(super) fn is_cross_origin(&self) -> bool {
        let origin = self.head.headers.get(ORIGIN).map(HeaderValue::as_bytes);
        let is_from =
            |wanted: &str| origin.is_some_and(|it| it.eq_ignore_ascii_case(wanted.as_bytes()));
        let is_own = match self.header("sec-fetch-site") {
            Some(site) => site == "same-origin" || site == "none" || self.is_page_load(),
            None => origin.is_none() || is_from(&format!("https://{}", self.head.host)),
        };
        !is_own && !self.config.guards.origins.iter().any(|it| is_from(it))
    }

    pub(super) fn send_to_sign_in(
        &self,
        sign_in: &SignInPlan,
        tenant: &TenantName,
        service: &str,
        answer: &mut HeaderMap,
    ) -> Refusal {
        let Head { host, path, query, headers, .. } = self.head;
        // One that it has is kept, for the sake of its other tabs and tenants.
        let held = cookie(headers, BROWSER_COOKIE).filter(|it| !it.is_empty()).map(String::from);
        let Some(secret) = held.or_else(browser_secret) else { return Refusal::LoginRequired };
        let mark = if query.is_empty() { "" } else { "?" };
        let wish = form_urlencoded::Serializer::new(String::new())
            .append_pair("url", &format!("https://{host}{path}{mark}{query}"))
            .append_pair("tenant", tenant.as_str())
            .append_pair("service", service)
            .append_pair("browser", &browser_mark(&secret))
            .finish();
        set_cookie(answer, &format!("{BROWSER_COOKIE}={secret}"));
        redirect(answer, format!("{}/#/visit?{wish}", sign_in.url))
    }

    /// The gateway answers these itself, so this is never `Ok`.
    pub(super) fn own_path(
        &self,
        sign_in: &SignInPlan,
        answer: &mut HeaderMap,
    ) -> Result<(), Refusal> {
        let Head { host, path, query, headers, .. } = *self.head;
        self.config.routes.answers_for(host)?;
        require_https(self.head)?;
        answer.insert(REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
        if path == SIGN_OUT_PATH {
            if self.is_cross_origin() {
                return Err(Refusal::CrossOrigin);
            }
            own_cookies(headers)
                .for_each(|(name, _)| set_cookie(answer, &format!("{name}=; Max-Age=0")));
            return Err(redirect(answer, format!("{}/#/me", sign_in.url)));
        }
        let query: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let text = query.get("session").ok_or(Refusal::SignInFailed)?;
        let credential =
            Credential::Cookie { session: text, secret: cookie(headers, BROWSER_COOKIE) };
        let session = self.session(sign_in, &credential, Timestamp::now());
        let session = session.filter(|it| it.browser.is_some()).ok_or(Refusal::SignInFailed)?;
        set_cookie(answer, &format!("{}={text}", session_cookie(&session.tenant)));
        // After the host and a slash, no text can name another host.
        let page = query.get("to").and_then(|it| it.strip_prefix('/')).unwrap_or_default();
        Err(redirect(answer, format!("https://{host}/{page}")))
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }
}

fn set_cookie(answer: &mut HeaderMap, cookie: &str) {
    if let Ok(line) = format!("{cookie}; {ATTRIBUTES}").try_into() {
        answer.append(SET_COOKIE, line);
    }
}

fn redirect(answer: &mut HeaderMap, location: String) -> Refusal {
    let Ok(location) = location.try_into() else { return Refusal::SignInFailed };
    answer.insert(LOCATION, location);
    Refusal::SeeOther
}
