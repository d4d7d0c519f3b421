use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::{Acme, Invalid, Limits, PORT_RULE, Problems, Routing, is_dns_label};

pub const HTTPS_PORT: u16 = 443;
const TENANT_PLACEHOLDER: &str = "{tenant}";
const MAX_HOSTS: usize = 256;
const MAX_ORIGINS: usize = 256;
const MAX_SELECTOR_LABELS: usize = 64;
const MAX_TRUSTED_PROXIES: u8 = 16;
const NODE_PORTS: std::ops::RangeInclusive<u16> = 30000..=32767;

/// The `spec` of a `TFRCluster`: the front door that all tenants share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSpec {
    /// Kubernetes only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_type: Option<ClusterType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tke_cluster_config: Option<TkeClusterConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_port_config: Option<NodePortConfig>,
    pub ingress: Ingress,
    pub routing: Routing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ClusterType {
    Tke,
    Kind,
    DockerDesktop,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TkeClusterConfig {
    /// The existing Tencent Cloud load balancer to bind.
    pub clb_id: String,
    /// Has that balancer end TLS on port 443, with the certificate whose id is the
    /// `qcloud_cert_id` of this Secret in the gateway's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodePortConfig {
    pub http_port: u16,
    pub https_port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Ingress {
    /// Host names to answer: `*`, `*.example.com`, `app.example.com` or `{tenant}.example.com`.
    pub hosts: Vec<String>,
    pub port: u16,
    /// The nodes that run the gateway; the system hubs if absent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<String>,
    /// How many balancers in front append to `X-Forwarded-For`.
    pub trusted_proxies: u8,
    /// Kubernetes only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway_ref: Option<GatewayRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<IngressTls>,
    /// What `port` does: `redirect` by default once `tls` is set, and otherwise `serve`.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "PlainHttp::read")]
    pub plain_http: Option<PlainHttp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cors: Option<Cors>,
    /// For each tenant that sets none of its own.
    #[serde(skip_serializing_if = "Limits::is_unset")]
    pub tenant_limits: Limits,
    /// Log one line for each request.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub access_log: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum PlainHttp {
    Redirect,
    Serve,
    Off,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct GatewayRef {
    pub name: String,
    /// Where Istio's ingress gateway pods run.
    pub namespace: String,
    /// The labels of those pods; `istio: ingress` if empty.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub selector: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct IngressTls {
    /// A stored secret that holds `tls.crt` and `tls.key`. With `acme`, it serves the other names.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub secret_name: String,
    /// Has the controller get and renew a certificate for each name in `hosts`, each tenant's too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acme: Option<Acme>,
    pub port: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Cors {
    /// Origins such as `https://app.example.com`, or `*`, whose pages may read the gateway's own
    /// answers.
    pub origins: Vec<String>,
}

/// One entry of `ingress.hosts`. Where several match a host, the earliest variant decides.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostPattern {
    Exact(String),
    Tenant {
        before: String,
        after: String,
    },
    /// Every name with this ending, which starts with a dot.
    Under(String),
    Any,
}

impl Default for NodePortConfig {
    fn default() -> Self {
        Self { http_port: 30080, https_port: 30443 }
    }
}

impl Default for Ingress {
    fn default() -> Self {
        Self {
            hosts: vec!["*".into()],
            port: 80,
            agents: Vec::new(),
            trusted_proxies: 0,
            gateway_ref: None,
            tls: None,
            plain_http: None,
            cors: None,
            tenant_limits: Limits::default(),
            access_log: false,
        }
    }
}

impl Default for GatewayRef {
    fn default() -> Self {
        Self {
            name: "default-gateway".into(),
            namespace: "istio-ingress".into(),
            selector: BTreeMap::new(),
        }
    }
}

impl Default for IngressTls {
    fn default() -> Self {
        Self { secret_name: String::new(), acme: None, port: HTTPS_PORT }
    }
}

impl IngressTls {
    pub fn secret(&self) -> Option<&str> {
        Some(self.secret_name.as_str()).filter(|name| !name.is_empty())
    }
}

impl ClusterSpec {
    /// Everything that is wrong with a `TFRCluster` of this name and spec, but for its references
    /// to agents and secrets.
    pub fn validate(&self, name: &str) -> Vec<Invalid> {
        let mut problems = Problems::default();
        problems.check_label("metadata.name", name);
        let has_balancer = self.tke_cluster_config.as_ref().is_some_and(|c| !c.clb_id.is_empty());
        if self.cluster_type == Some(ClusterType::Tke) && !has_balancer {
            problems.add("spec.tkeClusterConfig.clbId", "is required when clusterType is tke");
        }
        if let Some(secret) = self.balancer_certificate() {
            self.ingress.check_for_balancer(secret, &mut problems);
        }
        if let Some(ports) = &self.node_port_config {
            for (name, port) in [("httpPort", ports.http_port), ("httpsPort", ports.https_port)] {
                if !NODE_PORTS.contains(&port) {
                    problems.add(
                        format!("spec.nodePortConfig.{name}"),
                        format!("{port} is not a NodePort; use 30000 to 32767"),
                    );
                }
            }
        }
        self.ingress.check(&mut problems);
        self.routing.check(&mut problems);
        if let Some(index) = self.routing.rules.iter().position(|rule| rule.login) {
            self.ingress
                .check_for_login(&format!("spec.routing.rules[{index}].login"), &mut problems);
        }
        problems.0
    }

    /// The Secret with which a Tencent Cloud balancer ends TLS, if one does.
    pub fn balancer_certificate(&self) -> Option<&str> {
        let balancer = self.tke_cluster_config.as_ref()?;
        balancer
            .certificate_secret
            .as_deref()
            .filter(|_| self.cluster_type == Some(ClusterType::Tke))
    }

    /// Whether the gateway runs on this agent.
    pub fn runs_on(&self, name: &str, uuid: &str, is_system: bool) -> bool {
        let named = &self.ingress.agents;
        if named.is_empty() { is_system } else { named.iter().any(|it| it == name || it == uuid) }
    }
}

impl PlainHttp {
    /// YAML 1.1 reads a bare `off` as false.
    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::Bool(false) => Ok(Some(Self::Off)),
            other => serde_json::from_value(other)
                .map_err(|_| serde::de::Error::custom("use redirect, serve or off")),
        }
    }
}

impl Ingress {
    /// `plainHttp`, or its default.
    pub fn plain_http(&self) -> PlainHttp {
        let default = if self.tls.is_some() { PlainHttp::Redirect } else { PlainHttp::Serve };
        self.plain_http.unwrap_or(default)
    }

    /// What the gateway listens on: `HTTP` or `HTTPS`, with its port.
    pub fn listeners(&self) -> impl Iterator<Item = (&'static str, u16)> {
        let plain = (self.plain_http() != PlainHttp::Off).then_some(("HTTP", self.port));
        plain.into_iter().chain(self.tls.as_ref().map(|tls| ("HTTPS", tls.port)))
    }

    pub fn ports(&self) -> impl Iterator<Item = u16> {
        self.listeners().map(|(_, port)| port)
    }

    fn check_for_balancer(&self, secret: &str, problems: &mut Problems) {
        let field = "spec.tkeClusterConfig.certificateSecret";
        if !secret.split('.').all(is_dns_label) {
            problems.add(field, "must be the name of a Secret");
        }
        if self.tls.is_some() || self.port == HTTPS_PORT {
            let message = "has the balancer end TLS on port 443; leave out ingress.tls, and give \
                           ingress.port another number";
            problems.add(field, message);
        }
        let lacks_domain = |pattern: &HostPattern| match pattern {
            HostPattern::Tenant { after, .. } => !after.contains('.'),
            other => *other == HostPattern::Any,
        };
        if HostPattern::in_order(&self.hosts).iter().any(lacks_domain) {
            let message = "must name its domains for a balancer that ends TLS, such as \
                           app.example.com or {tenant}.example.com";
            problems.add("spec.ingress.hosts", message);
        }
    }

    fn check_for_login(&self, field: &str, problems: &mut Problems) {
        if self.tls.is_none() && self.trusted_proxies == 0 {
            let message =
                "needs HTTPS; set ingress.tls, or trustedProxies for a balancer that ends TLS";
            problems.add(field, message);
        }
        let is_named = |it: &HostPattern| !matches!(it, HostPattern::Under(_) | HostPattern::Any);
        if !HostPattern::in_order(&self.hosts).iter().any(is_named) {
            let message = "needs a name in ingress.hosts, such as {tenant}.example.com; nobody is \
                           signed in to a host that only a wildcard matches";
            problems.add(field, message);
        }
    }

    fn check(&self, problems: &mut Problems) {
        if self.hosts.is_empty() {
            problems.add("spec.ingress.hosts", "is empty; use [\"*\"] to answer every host name");
        }
        problems.check_length("spec.ingress.hosts", self.hosts.len(), MAX_HOSTS);
        for (index, host) in self.hosts.iter().enumerate() {
            if HostPattern::parse(host).is_none() {
                problems.add(
                    format!("spec.ingress.hosts[{index}]"),
                    format!(
                        "{host:?} is not a host pattern; use *, *.example.com, app.example.com \
                         or {TENANT_PLACEHOLDER}.example.com, with no scheme or port"
                    ),
                );
            }
        }
        if self.port == 0 {
            problems.add("spec.ingress.port", PORT_RULE);
        }
        if self.trusted_proxies > MAX_TRUSTED_PROXIES {
            let message = format!("must be at most {MAX_TRUSTED_PROXIES}");
            problems.add("spec.ingress.trustedProxies", message);
        }
        if let Some(gateway) = &self.gateway_ref {
            problems.check_label("spec.ingress.gatewayRef.name", &gateway.name);
            problems.check_label("spec.ingress.gatewayRef.namespace", &gateway.namespace);
            let field = "spec.ingress.gatewayRef.selector";
            problems.check_length(field, gateway.selector.len(), MAX_SELECTOR_LABELS);
        }
        if let Some(tls) = &self.tls {
            if let Some(acme) = &tls.acme {
                acme.check(self, problems);
            } else if tls.secret().is_none() {
                let message =
                    "is required without acme; name a secret that holds tls.crt and tls.key";
                problems.add("spec.ingress.tls.secretName", message);
            }
            if tls.port == 0 {
                problems.add("spec.ingress.tls.port", PORT_RULE);
            } else if tls.port == self.port && self.plain_http() != PlainHttp::Off {
                problems.add("spec.ingress.tls.port", "must differ from ingress.port");
            }
        } else if self.plain_http() != PlainHttp::Serve {
            let message = "leaves nothing served without ingress.tls; set that too, or use serve";
            problems.add("spec.ingress.plainHttp", message);
        }
        let origins = self.cors.as_ref().map_or(&[][..], |cors| &cors.origins);
        problems.check_length("spec.ingress.cors.origins", origins.len(), MAX_ORIGINS);
        for (index, origin) in origins.iter().enumerate().filter(|(_, text)| !is_origin(text)) {
            problems.add(
                format!("spec.ingress.cors.origins[{index}]"),
                format!("{origin:?} is not an origin; use * or SCHEME://HOST[:PORT], with no path"),
            );
        }
        self.tenant_limits.check("spec.ingress.tenantLimits", problems);
        if self.tenant_limits.limits_hubs() {
            let advice = "megabitsPerSecond and streams limit hubs, not the gateway; set them on each TFRTenant";
            problems.add("spec.ingress.tenantLimits", advice);
        }
    }
}

impl HostPattern {
    /// The well-formed ones, most specific first.
    pub fn in_order(patterns: &[String]) -> Vec<Self> {
        let mut patterns: Vec<_> = patterns.iter().filter_map(|text| Self::parse(text)).collect();
        patterns.sort_by_key(|pattern| match pattern {
            Self::Exact(_) => (0, 0),
            Self::Tenant { before, after } => (1, usize::MAX - before.len() - after.len()),
            Self::Under(_) | Self::Any => (2, 0),
        });
        patterns
    }

    /// What stands for `{tenant}` in `host`, which is in lower case.
    pub fn tenant_in<'a>(&self, host: &'a str) -> Option<&'a str> {
        let Self::Tenant { before, after } = self else { return None };
        let middle = host.strip_prefix(before)?.strip_suffix(after)?;
        (!middle.is_empty() && !middle.contains('.')).then_some(middle)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let is_name = |name: &str| name.split('.').all(is_dns_label);
        if text == "*" {
            Some(Self::Any)
        } else if let Some(parent) = text.strip_prefix("*.") {
            is_name(parent).then(|| Self::Under(format!(".{parent}")))
        } else if let Some((before, after)) = text.split_once(TENANT_PLACEHOLDER) {
            is_name(&format!("{before}x{after}"))
                .then(|| Self::Tenant { before: before.into(), after: after.into() })
        } else {
            is_name(&text).then_some(Self::Exact(text))
        }
    }
}

fn is_origin(text: &str) -> bool {
    let is_made_of = |part: &str, signs: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
    };
    text == "*"
        || text
            .split_once("://")
            .is_some_and(|(scheme, host)| is_made_of(scheme, "+-.") && is_made_of(host, "-._:[]"))
}
