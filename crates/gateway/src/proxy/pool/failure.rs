//! Why a backend gave no answer.

use super::wire::Spoken;
use crate::routing::Refusal;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The request was not sent.
    #[error("{0}")]
    Unreachable(String),
    /// It may have been.
    #[error("{0}")]
    Broken(String),
    #[error(
        "it closes new connections without a byte; if it speaks TLS, set appProtocol: https, and if it expects a PROXY header, proxyProtocol: true"
    )]
    Silent,
    #[error("{}", match .0 {
        Spoken::Http1 => "it speaks HTTP/1; set appProtocol: http, or https if this is its TLS port",
        Spoken::Http2 => "it speaks HTTP/2 without TLS; set appProtocol: h2c",
        Spoken::Tls => "it speaks TLS; set appProtocol: https",
        Spoken::Other => "its first bytes are neither HTTP nor TLS; check targetPort",
    })]
    Speaks(Spoken),
    #[error("it does not complete the {0} handshake; check appProtocol")]
    NoHandshake(&'static str),
    /// Another request may well succeed, so this is not the backend's fault.
    #[error("it does not speak {0}, which this request needs")]
    Lacks(&'static str),
    #[error("TLS with it fails: {0}; check backendTls, whose caSecret names a private authority")]
    Tls(String),
}

impl Failure {
    pub fn refusal(&self) -> Refusal {
        match self {
            Self::Unreachable(_) => Refusal::BackendUnavailable,
            Self::Broken(_) | Self::Silent => Refusal::BackendFailed,
            Self::Speaks(_) | Self::NoHandshake(_) | Self::Lacks(_) => Refusal::BackendProtocol,
            Self::Tls(_) => Refusal::BackendTls,
        }
    }

    /// Whether it lasts until someone changes the Service or the backend. The routers report a
    /// backend that cannot be reached.
    pub fn is_fault(&self) -> bool {
        !matches!(self, Self::Unreachable(_) | Self::Broken(_) | Self::Lacks(_))
    }
}
