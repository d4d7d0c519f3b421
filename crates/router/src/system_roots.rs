//! The authorities that this machine trusts.

use rustls::{Error, RootCertStore};
use tracing::warn;

/// Reads them from disk, and fails if there is none.
pub fn system_roots() -> Result<RootCertStore, Error> {
    let (found, mut roots) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
    for error in found.errors {
        warn!("cannot read some of the system's root certificates: {error}");
    }
    roots.add_parsable_certificates(found.certs);
    let advice = "the system has no root certificates; install ca-certificates";
    if roots.is_empty() { Err(Error::General(advice.into())) } else { Ok(roots) }
}
