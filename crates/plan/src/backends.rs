//! How a gateway is to speak to a tenant's Services.

use selvedge_model::fleet::Fleet;
use selvedge_model::ids::TenantName;
use selvedge_model::kinds::{Kind, Service};
use selvedge_model::tenancy::{GatewayBackend, GatewayTenant};

pub fn describe(fleet: &Fleet, name: &TenantName, tenant: &mut GatewayTenant) {
    for service in fleet.users::<Service>(Kind::Tenant, name.as_str()) {
        let changes = service.history.generation.saturating_sub(1);
        tenant.describe(&service.name, GatewayBackend { changes, ..GatewayBackend::default() });
    }
}
