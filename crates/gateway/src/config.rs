//! A plan in the form that requests read. It is replaced whole, and never changed.

use std::sync::Arc;

use foldhash::HashMap;
use rustls::ServerConfig;
use selvedge_model::ids::TenantName;
use selvedge_model::tenancy::GatewayPlan;

use crate::access::Guards;
use crate::certificates::Certificates;
use crate::proxy::{Capacity, Cors, Quota, RequestHeaders, Targets};
use crate::routing::Routes;

pub struct Config {
    pub routes: Routes,
    pub guards: Guards,
    pub headers: RequestHeaders,
    pub cors: Cors,
    pub quotas: HashMap<TenantName, Quota>,
    pub targets: Targets,
    pub access_log: bool,
    pub certificates: Arc<Certificates>,
    /// Its HTTPS port is the node's shared port.
    pub shares_port: bool,
    pub tls: Option<Arc<ServerConfig>>,
}

impl Config {
    /// What tenants have used, and a certificate that has no usable successor, carry over from
    /// `previous`.
    pub fn new(plan: &GatewayPlan, capacity: &Arc<Capacity>, previous: Option<&Self>) -> Self {
        let quotas = plan.tenants.iter().map(|(name, tenant)| {
            let previous = previous.and_then(|config| config.quotas.get(name));
            (name.clone(), Quota::new(tenant.limits, capacity, plan.tenants.len(), previous))
        });
        let held = previous.map(|config| config.certificates.clone()).unwrap_or_default();
        let certificates = Arc::new(Certificates::new(plan, &held));
        Self {
            routes: Routes::new(plan),
            guards: Guards::new(plan),
            headers: RequestHeaders::new(plan),
            cors: Cors::new(plan.ingress.cors.clone().unwrap_or_default().origins),
            quotas: quotas.collect(),
            targets: Targets::new(plan, previous.map(|config| &config.targets)),
            access_log: plan.ingress.access_log,
            tls: certificates.server_config(),
            certificates,
            shares_port: plan
                .ingress
                .tls
                .as_ref()
                .is_some_and(|it| Some(it.port) == plan.shared_port),
        }
    }
}
