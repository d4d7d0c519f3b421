//! Why a request never got an answer from the controller, in words that say what to do.

use std::error::Error;
use std::io;

use rustls::CertificateError;
use rustls::pki_types::UnixTime;
use selvedge_proxy::{Proxy, Refusal};

#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error(
        "this machine's clock says {now}, but the controller's certificate is valid only {bound}; \
         check the clock on both machines"
    )]
    Clock { now: String, bound: String },
    #[error(
        "its certificate does not come from the expected authority; this is another controller, \
         or something on the way intercepts TLS"
    )]
    Untrusted,
    #[error("{0}; start the controller with a --public-url that has this name")]
    WrongName(CertificateError),
    #[error(transparent)]
    Proxy(Refusal),
    #[error("{0}")]
    Network(String),
}

impl Unreachable {
    /// Whether waiting can help, with nothing changed in how the program was started.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Clock { .. } | Self::Network(_) | Self::Proxy(Refusal::Tunnel))
    }

    pub(crate) fn root_cause(error: &reqwest::Error) -> String {
        causes(error).last().map(ToString::to_string).unwrap_or_default()
    }
}

impl From<reqwest::Error> for Unreachable {
    fn from(error: reqwest::Error) -> Self {
        let tls = causes(&error).find_map(|cause| cause.downcast_ref::<rustls::Error>());
        if let Some(rustls::Error::InvalidCertificate(fault)) = tls {
            let clock = |now, word, bound| Self::Clock {
                now: hour(now),
                bound: format!("{word} {}", date(bound)),
            };
            match fault {
                CertificateError::NotValidYetContext { time, not_before } => {
                    return clock(time, "from", not_before);
                }
                CertificateError::ExpiredContext { time, not_after } => {
                    return clock(time, "until", not_after);
                }
                CertificateError::UnknownIssuer | CertificateError::BadSignature => {
                    return Self::Untrusted;
                }
                CertificateError::NotValidForNameContext { .. } => {
                    return Self::WrongName(fault.clone());
                }
                _ => {}
            }
        }
        let ended = |cause: &io::Error| cause.kind() == io::ErrorKind::UnexpectedEof;
        if causes(&error).filter_map(|cause| cause.downcast_ref()).any(ended) {
            return Self::Network("the connection was closed".into());
        }
        if let Some(refusal) = causes(&error).find_map(Refusal::of) {
            return Self::Proxy(refusal);
        }
        let root = Self::root_cause(&error);
        let is_the_proxys = causes(&error).any(selvedge_proxy::is_from_proxy);
        match error.url().and_then(|url| Proxy::to(url.as_str()).ok()?).filter(|_| is_the_proxys) {
            Some(proxy) => Self::Network(format!("through the proxy {proxy}: {root}")),
            None => Self::Network(root),
        }
    }
}

fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &(dyn Error + 'static)), |&error| {
        // `io::Error::source` skips the error that it wraps, which is where TLS errors are.
        match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(inner) => Some(inner),
            None => error.source(),
        }
    })
}

fn date(time: &UnixTime) -> String {
    let seconds = i64::try_from(time.as_secs()).unwrap_or(i64::MAX);
    jiff::Timestamp::from_second(seconds).unwrap_or(jiff::Timestamp::MAX).to_string()
}

/// To the hour, so that the same fault reads the same at each attempt and is logged once.
fn hour(time: &UnixTime) -> String {
    let start = std::time::Duration::from_secs(time.as_secs() / 3600 * 3600);
    format!("about {}", date(&UnixTime::since_unix_epoch(start)))
}
