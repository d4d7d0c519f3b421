//! `ingress.tls.acme`: where the gateway's certificates come from, and for which names.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{HostPattern, Ingress, Problems};

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";
const MAX_TEXT: usize = 2048;
/// Before a host, the name of the Secret that holds its certificate.
pub const ACME_SECRET_PREFIX: &str = "gateway-acme-";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Acme {
    /// Where the CA may write to you.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
    /// The CA's directory URL; Let's Encrypt's if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directory: Option<String>,
    /// A stored secret whose `ca.crt` verifies `directory`, in place of the system's roots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_secret: Option<String>,
}

pub fn acme_secret(host: &str) -> String {
    format!("{ACME_SECRET_PREFIX}{host}")
}

impl Acme {
    pub fn directory(&self) -> &str {
        self.directory.as_deref().unwrap_or(LETS_ENCRYPT)
    }

    pub(super) fn check(&self, ingress: &Ingress, problems: &mut Problems) {
        let field = "spec.ingress.tls.acme";
        let is_plain = |text: &str| {
            (1..=MAX_TEXT).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_graphic())
        };
        if !self.directory().strip_prefix("https://").is_some_and(is_plain) {
            problems.add(format!("{field}.directory"), "must be an https:// URL");
        }
        let is_address = |text: &str| {
            text.split_once('@').is_some_and(|(name, domain)| is_plain(name) && is_plain(domain))
        };
        if self.email.as_deref().is_some_and(|it| !is_address(it) || it.contains([',', '?'])) {
            problems.add(format!("{field}.email"), "must be one address, such as ops@example.com");
        }
        if self.ca_secret.as_deref() == Some("") {
            problems.add(format!("{field}.caSecret"), "is empty; name a secret, or leave it out");
        }
        let patterns = HostPattern::in_order(&ingress.hosts);
        let has_own = ingress.tls.as_ref().is_some_and(|tls| tls.secret().is_some());
        let covered = patterns.iter().filter(|it| it.is_certifiable()).count();
        if covered == 0 || (covered < patterns.len() && !has_own) {
            let message = "ACME covers only names such as app.example.com and \
                           {tenant}.example.com; list those, and give tls.secretName for any \
                           wildcard or IP address";
            problems.add("spec.ingress.hosts", message);
        }
    }
}

impl HostPattern {
    fn is_certifiable(&self) -> bool {
        match self {
            Self::Exact(name) => name.parse::<IpAddr>().is_err(),
            Self::Tenant { .. } => true,
            Self::Under(_) | Self::Any => false,
        }
    }
}

/// The names that one gateway gets certificates for.
#[derive(Default)]
pub struct AcmeHosts(Vec<HostPattern>);

impl AcmeHosts {
    /// Those that belong to no tenant.
    pub fn shared(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|pattern| match pattern {
            HostPattern::Exact(name) => Some(name.clone()),
            _ => None,
        })
    }

    pub fn of_tenant(&self, tenant: &str) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(move |pattern| match pattern {
            HostPattern::Tenant { before, after } => Some(format!("{before}{tenant}{after}")),
            _ => None,
        })
    }

    /// The tenants, declared or not, that `host` would be a name of.
    pub fn tenants_of<'a>(&'a self, host: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter_map(|pattern| pattern.tenant_in(host))
    }
}

impl Ingress {
    pub fn acme(&self) -> Option<&Acme> {
        self.tls.as_ref()?.acme.as_ref()
    }

    /// None without `tls.acme`.
    pub fn acme_hosts(&self) -> AcmeHosts {
        let mut patterns = HostPattern::in_order(&self.hosts);
        patterns.retain(|it| self.acme().is_some() && it.is_certifiable());
        AcmeHosts(patterns)
    }
}
