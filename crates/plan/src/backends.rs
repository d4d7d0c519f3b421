//! How a gateway is to speak to a tenant's Services.

use selvedge_model::fleet::Fleet;
use selvedge_model::ids::TenantName;
use selvedge_model::kinds::{APP_PROTOCOL_SERVICES, Agent, Kind, Service};
use selvedge_model::tenancy::{AppProtocol, GatewayBackend, GatewayTenant};

/// Whether the node's gateway has a target that does not speak plain HTTP.
pub fn has_app_protocols(fleet: &Fleet, agent: &Agent) -> bool {
    fleet.cluster_of(agent).is_some_and(|cluster| {
        fleet.services.with(APP_PROTOCOL_SERVICES).any(|it| fleet.is_routed_by(it, cluster))
    })
}

pub fn describe(fleet: &Fleet, name: &TenantName, tenant: &mut GatewayTenant) {
    for service in fleet.users::<Service>(Kind::Tenant, name.as_str()) {
        let is_secure = service.app_protocol == Some(AppProtocol::Https);
        let backend = GatewayBackend {
            changes: service.history.generation.saturating_sub(1),
            protocol: service.app_protocol,
            proxy_protocol: service.proxy_protocol,
            server_name: if is_secure { service.server_name().into() } else { String::new() },
            authority: service.ca_secret(),
        };
        tenant.describe(&service.name, backend);
        if let Some(key) = tenant.backends.get(&service.name).and_then(|it| it.authority.clone()) {
            let roots = || fleet.backend_roots(service).unwrap_or_default();
            tenant.authorities.entry(key).or_insert_with(roots);
        }
    }
}
