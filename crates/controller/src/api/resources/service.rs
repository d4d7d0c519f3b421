//! A Service as the API returns it.

use selvedge_model::api::{ServiceHealth, ServiceLive};
use selvedge_model::ids::{Address, endpoint};
use selvedge_model::kinds::{RouterRef, Service};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Occasion, Resource, Style, View};
use crate::core::cluster::ProvisioningStatus;
use crate::health::live;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceStatus {
    /// `NAME`, or `NAME.TENANT`: its name in paths and on the command line.
    address: Address,
    bridge_port: u16,
    /// The host of the router that `defaultBridge` names; on Kubernetes, the address of the
    /// Service's load balancer.
    service_endpoint: Option<String>,
    /// `pending` in the answer to a create, as ioFog's clients expect. `ready` means that the plans
    /// are written, and on Kubernetes the cluster's objects; `live` tells what the nodes have made
    /// of them. Only on Kubernetes can it stay `pending`, or be `failed`.
    provisioning_status: ProvisioningStatus,
    provisioning_error: Option<String>,
    state: ServiceHealth,
    /// What its first connector dials.
    target: Option<String>,
    listeners: usize,
    /// Where it is declared open to a network: `NODE:PORT` or `gateway`; on Kubernetes also its
    /// address for pods, and its load balancer's or `every-node:PORT`.
    open_at: Vec<String>,
    live: ServiceLive,
}

impl Resource for Service {
    const STYLE: Style = Style { parameter: "service", ..Style::USUAL };
    type Status = ServiceStatus;

    fn status(&self, View { state, presence, occasion, .. }: View<'_>) -> ServiceStatus {
        let (fleet, live) = (&state.fleet, live::service(state, presence, self));
        let provision = state.provision(self);
        let provisioning = provision.as_ref().map_or(ProvisioningStatus::Ready, |it| it.status);
        let exposed = self.expose.iter().filter(|entry| {
            let tenant = fleet.agent(&entry.agent).and_then(|agent| agent.tenant.as_ref());
            !entry.address.is_loopback() && fleet.admits(self, tenant)
        });
        let mut open_at: Vec<_> =
            exposed.map(|it| endpoint(fleet.name_of(&it.agent), self.port_of(it))).collect();
        open_at.extend(live.gateways.first().map(|_| "gateway".into()));
        if let Some((front, provision)) = fleet.cluster_address(self).zip(provision.as_ref()) {
            open_at.push(front.to_string());
            open_at.extend(provision.endpoint.as_ref().map(|host| endpoint(host, front.port)));
            open_at.extend(provision.node_port.map(|port| endpoint("every-node", port)));
        }
        ServiceStatus {
            address: self.address(),
            bridge_port: self.bridge_port,
            service_endpoint: match fleet.environment().kubernetes
                && self.bridge == RouterRef::Default
            {
                true => provision.as_ref().and_then(|it| it.endpoint.clone()),
                false => fleet.endpoint(&self.bridge).map(|router| router.host),
            },
            provisioning_status: if occasion == Occasion::Created {
                ProvisioningStatus::Pending
            } else {
                provisioning
            },
            provisioning_error: provision.and_then(|provision| provision.error),
            state: live::service_health(&live, provisioning),
            target: live.backends.first().map(|end| endpoint(&end.host, end.port)),
            listeners: live.listeners.len(),
            open_at,
            live,
        }
    }
}
