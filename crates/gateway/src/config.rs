//! A plan in the form that requests read. It is replaced whole, and never changed.

use std::sync::Arc;

use foldhash::HashMap;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use selvedge_model::ids::TenantName;
use selvedge_model::node_plan::Credentials;
use selvedge_model::tenancy::GatewayPlan;

use crate::proxy::{Capacity, Cors, Quota, RequestHeaders, Targets};
use crate::routing::Routes;

pub struct Config {
    pub routes: Routes,
    pub headers: RequestHeaders,
    pub cors: Cors,
    pub quotas: HashMap<TenantName, Quota>,
    pub targets: Targets,
    pub access_log: bool,
    /// The last usable certificate.
    pub tls: Option<Arc<ServerConfig>>,
    /// Why the plan's own certificate is not in use.
    pub tls_error: Option<String>,
}

impl Config {
    /// What tenants have used, and a certificate that has no usable successor, carry over from
    /// `previous`.
    pub fn new(plan: &GatewayPlan, capacity: &Arc<Capacity>, previous: Option<&Self>) -> Self {
        let quotas = plan.tenants.iter().map(|(name, tenant)| {
            let previous = previous.and_then(|config| config.quotas.get(name));
            (name.clone(), Quota::new(tenant.limits, capacity, plan.tenants.len(), previous))
        });
        let (mut tls, mut tls_error) = (None, None);
        if let Some(wanted) = &plan.ingress.tls {
            match server_config(plan.credentials.as_ref()) {
                Ok(config) => tls = Some(Arc::new(config)),
                Err(cause) => {
                    let secret = &wanted.secret_name;
                    tls = previous.and_then(|config| config.tls.clone());
                    tls_error = Some(format!(
                        "secret {secret:?} is unusable: {cause}; store a PEM certificate and its key"
                    ));
                }
            }
        }
        Self {
            routes: Routes::new(plan),
            headers: RequestHeaders::new(plan),
            cors: Cors::new(plan.ingress.cors.clone().unwrap_or_default().origins),
            quotas: quotas.collect(),
            targets: Targets::new(plan, previous.map(|config| &config.targets)),
            access_log: plan.ingress.access_log,
            tls,
            tls_error,
        }
    }
}

fn server_config(credentials: Option<&Credentials>) -> Result<ServerConfig, String> {
    let credentials = credentials.ok_or("it is missing")?;
    // A PEM error can quote a line of its input, so none is passed on.
    let chain = CertificateDer::pem_slice_iter(credentials.certificate.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or("tls.crt holds no certificate")?;
    let key = PrivateKeyDer::from_pem_slice(credentials.key.as_bytes())
        .map_err(|_| "tls.key holds no unencrypted private key")?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => "tls.key does not match tls.crt".into(),
            other => other.to_string(),
        })?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
    Ok(config)
}
