//! Which host names are answered, and which tenant they name.

use std::borrow::Cow;

use selvedge_model::tenancy::HostPattern;

use super::{Label, Refusal};

/// Most specific first.
pub struct Hosts(Vec<HostPattern>);

impl Hosts {
    pub fn new(patterns: &[String]) -> Self {
        Self(HostPattern::in_order(patterns))
    }

    /// `None` for a host that is answered but leaves the choice of tenant to the request.
    pub fn tenant_of(&self, host: &str) -> Result<Option<Label>, Refusal> {
        if self.0.first() == Some(&HostPattern::Any) {
            return Ok(None);
        }
        let host = canonical(host);
        for pattern in &self.0 {
            match pattern {
                HostPattern::Exact(name) if *name == host => return Ok(None),
                HostPattern::Under(parent) if host.ends_with(parent) => return Ok(None),
                HostPattern::Any => return Ok(None),
                HostPattern::Tenant { .. } => {
                    if let Some(tenant) = pattern.tenant_in(&host) {
                        return Label::new(tenant).map(Some).ok_or(Refusal::MalformedNamespace);
                    }
                }
                HostPattern::Exact(_) | HostPattern::Under(_) => {}
            }
        }
        Err(Refusal::UnknownHost)
    }
}

pub fn without_port(host: &str) -> &str {
    match host.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => host,
    }
}

/// In lower case, without the port or the root's dot.
pub fn canonical(host: &str) -> Cow<'_, str> {
    let name = without_port(host);
    let name = name.strip_suffix('.').unwrap_or(name);
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
}
