//! Why a request never got an answer from the controller, in words that say what to do.

use std::error::Error;
use std::io;
use std::time::Duration;

use rustls::CertificateError;
use rustls::pki_types::UnixTime;
use selvedge_model::way::Way;
use selvedge_proxy::Refusal;
use selvedge_router::way::{Fault, Faults};

#[derive(Clone, Debug, thiserror::Error)]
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
    #[error("{}", Faults::sum_up(.0))]
    Ways(Vec<(Way, Unreachable)>),
}

impl Unreachable {
    /// Whether waiting can help, with nothing changed in how the program was started.
    pub fn may_pass(&self) -> bool {
        self.any(|it| {
            matches!(it, Self::Clock { .. } | Self::Network(_) | Self::Proxy(Refusal::Tunnel))
        })
    }

    pub fn is_untrusted(&self) -> bool {
        self.any(|it| matches!(it, Self::Untrusted))
    }

    pub(super) fn silent(limit: Duration) -> Self {
        Self::Network(format!("it did not answer within {} s", limit.as_secs()))
    }

    fn any(&self, test: fn(&Self) -> bool) -> bool {
        match self {
            Self::Ways(ways) => ways.iter().any(|(_, cause)| test(cause)),
            lone => test(lone),
        }
    }

    pub(super) fn of(error: &(dyn Error + 'static)) -> Self {
        if let Some(known) = causes(error).find_map(|cause| cause.downcast_ref::<Self>()) {
            return known.clone();
        }
        let tls = causes(error).find_map(|cause| cause.downcast_ref::<rustls::Error>());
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
        if causes(error).filter_map(|cause| cause.downcast_ref()).any(ended) {
            return Self::Network("the connection was closed".into());
        }
        if let Some(refusal) = causes(error).find_map(Refusal::of) {
            return Self::Proxy(refusal);
        }
        Self::Network(root_cause(error))
    }
}

impl From<reqwest::Error> for Unreachable {
    fn from(error: reqwest::Error) -> Self {
        Self::of(&error)
    }
}

impl From<Faults> for Unreachable {
    fn from(Faults(faults): Faults) -> Self {
        let cause = |fault| match fault {
            Fault::Network(text) => Self::Network(text),
            Fault::Refused { refusal, .. } => Self::Proxy(refusal),
            Fault::Tls(error) => Self::of(&error),
        };
        Self::Ways(faults.into_iter().map(|(way, fault)| (way, cause(fault))).collect())
    }
}

pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| {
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
    let start = Duration::from_secs(time.as_secs() / 3600 * 3600);
    format!("about {}", date(&UnixTime::since_unix_epoch(start)))
}
