//! What the gateway speaks to a Service, and how it verifies one that speaks TLS.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Backend, Service, ServiceSpec};
use crate::error::Error;
use crate::fleet::{Draft, Fleet};
use crate::kinds::{CA_FILE, owned_name, secret_name};
use crate::tenancy::AppProtocol;
use crate::values::{self, present};

pub const CA_FIELD: &str = "backendTls.caSecret";
/// Every gateway's plan holds it.
const MAX_CA_BYTES: usize = 16 * 1024;
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendTls {
    /// The name that the backend's certificate must have. By default the host that is dialled, or
    /// `localhost`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_name: Option<String>,
    /// A Secret of the same tenant. Its `ca.crt` holds the authorities to trust, or the backend's
    /// own certificate. The system's roots on the gateway's node if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_secret: Option<String>,
}

/// Absent for `http`.
pub fn app_protocol(spec: &ServiceSpec) -> Result<Option<AppProtocol>, Error> {
    Ok(AppProtocol::parse("appProtocol", &spec.app_protocol)?.filter(|it| *it != AppProtocol::Http))
}

pub fn build(spec: &ServiceSpec) -> Result<Option<BackendTls>, Error> {
    let Some(given) = &spec.backend_tls else { return Ok(None) };
    if app_protocol(spec)? != Some(AppProtocol::Https) {
        let message = "needs `appProtocol: https`; without it, the gateway speaks in clear";
        return Err(Error::invalid("backendTls", message));
    }
    // A blank one would widen the trust to every public authority.
    let ca_secret = given.ca_secret.as_deref().map(|name| {
        secret_name(name).map(String::from).map_err(|_| {
            Error::invalid(CA_FIELD, "must be the name of a Secret of the Service's tenant")
        })
    });
    let server_name =
        present(&given.server_name).map(|it| values::host("backendTls.serverName", it));
    Ok(Some(BackendTls {
        server_name: server_name.transpose()?,
        ca_secret: ca_secret.transpose()?,
    }))
}

pub fn check(service: &Service, draft: &Draft<'_>) -> Result<(), Error> {
    let fleet = &draft.fleet;
    if service.app_protocol.is_some() && draft.changes(service) {
        if !service.protocol.is_tcp() {
            return Err(Error::invalid("appProtocol", "is for TCP Services"));
        } else if fleet.environment().kubernetes && fleet.clusters.values().next().is_none() {
            let message = "is for a gateway on an agent, and this controller has no TFRCluster; \
                           Istio's gateway would neither speak it nor verify the backend";
            return Err(Error::invalid("appProtocol", message));
        }
    }
    let Some(key) = service.ca_secret().filter(|key| fleet.secrets.get(key).is_some()) else {
        return Ok(());
    };
    let is_usable = |pem: &String| (1..=MAX_CA_BYTES).contains(&pem.len());
    fleet.backend_roots(service).filter(is_usable).map(drop).ok_or_else(|| {
        let most = MAX_CA_BYTES >> 10;
        let message =
            format!("Secret {key} needs a {CA_FILE} with PEM certificates, of {most} KiB at most");
        Error::invalid(CA_FIELD, message)
    })
}

impl Service {
    /// The key of the Secret that its backend is verified by.
    pub fn ca_secret(&self) -> Option<String> {
        Some(owned_name(self.backend_tls.as_ref()?.ca_secret.as_ref()?, self.tenant.as_ref()))
    }

    /// The name that its backend's certificate must have.
    pub fn server_name(&self) -> &str {
        let dialled = match &self.backend {
            Backend::External { host } | Backend::K8s { host } => Some(host.as_str()),
            Backend::Agent { .. } | Backend::Microservice { .. } => self.target_host(),
        };
        let given = self.backend_tls.as_ref().and_then(|tls| tls.server_name.as_deref());
        given.or(dialled).unwrap_or("localhost")
    }
}

impl Fleet {
    /// The certificates in `ca.crt` of the Service's `caSecret`. A key beside them stays behind.
    pub fn backend_roots(&self, service: &Service) -> Option<String> {
        let file = self.secrets.get(&service.ca_secret()?)?.files().remove(CA_FILE)?;
        let text = String::from_utf8(file.0).ok()?;
        let bodies = text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0));
        Some(bodies.map(|body| format!("{BEGIN}{body}{END}\n")).collect())
    }
}
