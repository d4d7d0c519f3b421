//! Which certificate answers a TLS handshake. No handshake ever causes one to be ordered.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use rustls::ServerConfig;
use rustls::client::verify_server_name;
use rustls::crypto::aws_lc_rs::{default_provider, sign::any_supported_type};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use selvedge_model::node_plan::Credentials;
use selvedge_model::tenancy::{GatewayPlan, acme_secret};
use selvedge_pki::CertificateInfo;

/// The protocol by which a CA asks for the answer to its challenge (RFC 8737).
pub const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

#[derive(Debug, Default)]
pub struct Certificates {
    /// That of `tls.secretName`, for the names that have none of their own, or an expired one.
    fallback: Option<Arc<Pair>>,
    issued: HashMap<String, Arc<Pair>>,
    challenges: HashMap<String, Arc<CertifiedKey>>,
    /// Why one of the plan's is not in use.
    pub error: Option<String>,
}

#[derive(Debug)]
struct Pair {
    source: Credentials,
    key: Arc<CertifiedKey>,
    /// In Unix seconds.
    until: i64,
}

impl Pair {
    fn has_expired(&self) -> bool {
        self.until < Timestamp::now().as_second()
    }

    fn covers(&self, name: &str) -> bool {
        let leaf = self.key.end_entity_cert().and_then(ParsedCertificate::try_from);
        let both = leaf.ok().zip(ServerName::try_from(name).ok());
        both.is_some_and(|(leaf, name)| verify_server_name(&leaf, &name).is_ok())
    }
}

impl Certificates {
    /// One that is unchanged, or has no usable successor, carries over from `previous`.
    pub fn new(plan: &GatewayPlan, previous: &Self) -> Self {
        let mut all = Self::default();
        let Some(tls) = &plan.ingress.tls else { return all };
        if let Some(secret) = tls.secret() {
            all.fallback = all.load(secret, plan.credentials.as_ref(), previous.fallback.as_ref());
        }
        let of_tenants = plan.tenants.values().flat_map(|tenant| &tenant.certificates);
        for (host, certificate) in plan.certificates.iter().chain(of_tenants) {
            if let Some(issued) = &certificate.issued {
                let pair = all.load(&acme_secret(host), Some(issued), previous.issued.get(host));
                all.issued.extend(pair.map(|pair| (host.clone(), pair)));
            }
            // Not matched with its key, as rustls cannot read a challenge's critical extension.
            let challenge = certificate.challenge.as_ref().and_then(|it| parse(it).ok());
            all.challenges.extend(challenge.map(|key| (host.clone(), key.into())));
        }
        all
    }

    pub fn server_config(self: &Arc<Self>) -> Option<Arc<ServerConfig>> {
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().ok()?.with_no_client_auth();
        let mut config = builder.with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        config.alpn_protocols.extend((!self.challenges.is_empty()).then(|| ACME_PROTOCOL.into()));
        Some(config.into())
    }

    fn load(
        &mut self,
        secret: &str,
        wanted: Option<&Credentials>,
        previous: Option<&Arc<Pair>>,
    ) -> Option<Arc<Pair>> {
        if previous.is_some_and(|pair| Some(&pair.source) == wanted) {
            return previous.cloned();
        }
        let loaded = wanted.ok_or("it is missing").and_then(|source| {
            let key = parse(source)?;
            key.keys_match().map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => "tls.key does not match tls.crt",
                _ => "tls.crt is not a certificate that TLS can use",
            })?;
            let info = CertificateInfo::from_pem(&source.certificate);
            let until = info.map_or(i64::MAX, |info| info.validity.until);
            Ok(Arc::new(Pair { source: source.clone(), key: key.into(), until }))
        });
        if let Err(cause) = loaded {
            self.error.get_or_insert(format!(
                "secret {secret:?} is unusable: {cause}; store a PEM certificate and its key"
            ));
        }
        loaded.ok().or(previous.cloned())
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default().trim_end_matches('.');
        if hello.alpn().is_some_and(|offered| offered.eq([ACME_PROTOCOL])) {
            return self.challenges.get(name).cloned();
        }
        // Decided here, since no plan changes as a certificate expires.
        let pair = match (self.issued.get(name), &self.fallback) {
            (Some(own), Some(other))
                if own.has_expired() && !other.has_expired() && other.covers(name) =>
            {
                other
            }
            (own, other) => own.or(other.as_ref())?,
        };
        Some(pair.key.clone())
    }
}

/// A PEM error can quote a line of its input, so none is passed on.
fn parse(credentials: &Credentials) -> Result<CertifiedKey, &'static str> {
    let chain = CertificateDer::pem_slice_iter(credentials.certificate.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or("tls.crt holds no certificate")?;
    let key = PrivateKeyDer::from_pem_slice(credentials.key.as_bytes())
        .map_err(|_| "tls.key holds no unencrypted private key")?;
    let key = any_supported_type(&key).map_err(|_| "tls.key is not an RSA, ECDSA or EdDSA key")?;
    Ok(CertifiedKey::new(chain, key))
}
