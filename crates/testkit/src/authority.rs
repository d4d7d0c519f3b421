//! An authority that stands in for a public one, or for a company's own.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use selvedge_pki::{Authority, Request, Validity};

/// Writes `NAME-ca.crt` and `NAME-ca.key`, and `NAME.crt` and `NAME.key` for `hosts`.
pub fn write_certificates(dir: &Path, name: &str, hosts: &[&str]) -> Result<()> {
    let validity = Validity::starting(SystemTime::now(), Duration::from_secs(90 * 86_400));
    let authority = Authority::generate(&format!("{name} authority"), validity)?;
    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let issued =
        authority.issue(Request { common_name: name, node: None, hosts: &hosts, validity })?;
    let files = [
        ("-ca.crt", issued.ca),
        ("-ca.key", authority.key_pem()),
        (".crt", issued.certificate),
        (".key", issued.key),
    ];
    files
        .iter()
        .try_for_each(|(end, pem)| Ok(std::fs::write(dir.join(format!("{name}{end}")), pem)?))
}
