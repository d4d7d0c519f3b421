//! Certificate authorities, issuing and node identity for Selvedge. Callers pass the time.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

mod acme;
mod authority;
mod bridge;
mod inspect;
pub mod session;
mod validity;

pub use acme::{challenge_certificate, signing_request};
pub use authority::{Authority, Request};
pub use inspect::{
    CertificateInfo, PeerIdentity, check_pair, fingerprint, first_certificate, identify,
    root_of_chain,
};
pub use validity::Validity;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not a valid certificate: {0}")]
    Certificate(String),
    #[error("not a valid private key: {0}")]
    Key(String),
    #[error("the private key does not belong to the certificate")]
    KeyMismatch,
    #[error("the certificate is not a CA's: its basic constraints lack CA:TRUE")]
    NotAuthority,
    #[error(
        "the CA's subject repeats an attribute, such as DC or OU; use an intermediate CA whose subject does not"
    )]
    Subject,
    #[error("the CA's subject cannot be copied; use one of UTF-8, printable or IA5 strings")]
    Unbridgeable,
    #[error("{0:?} cannot be written into a certificate: use ASCII (punycode for a host)")]
    Name(String),
    #[error("the validity period lies outside the years 0 to 9999")]
    Validity,
    #[error("cannot make the certificate: {0}")]
    Signing(#[from] rcgen::Error),
}

#[cfg(test)]
mod tests;
