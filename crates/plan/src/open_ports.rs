//! Which ports the plans open on which hosts, for the operator who is about to apply them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use selvedge_model::api::OpenedPort;
use selvedge_model::fleet::Agent;
use selvedge_model::policy::Role;

use crate::router::LOOPBACK;
use crate::{Planner, Scope};

impl Planner<'_> {
    /// What is open in this snapshot and was not in `before`, on the nodes in `scope`.
    pub fn ports_opened_since(&self, before: &Planner<'_>, scope: &Scope) -> Vec<OpenedPort> {
        let (old_hub, hub) = (before.fleet.platform_router(), self.fleet.platform_router());
        let opened = |agent: &Agent| {
            let earlier = match agent.is_platform_router() {
                true => old_hub.as_ref(),
                false => before.fleet.agent(&agent.uuid),
            };
            let earlier = earlier.map(|agent| before.open_ports_of(agent));
            let earlier = earlier.unwrap_or_default();
            self.open_ports_of(agent).into_iter().filter(move |port| !earlier.contains(port))
        };
        hub.iter().chain(scope.agents(self.fleet)).flat_map(opened).collect()
    }

    /// Link, gateway, bridge and published ports.
    fn open_ports_of(&self, agent: &Agent) -> BTreeSet<OpenedPort> {
        let mut ports = BTreeSet::new();
        let mut open = |bound: Option<&str>, port, purpose: String| {
            let address = bound.and_then(|host| host.parse::<IpAddr>().ok());
            let address = address.filter(|address| !address.is_unspecified());
            ports.insert(OpenedPort {
                agent: agent.name.clone(),
                host: address.map_or_else(|| agent.dialled_host().into(), |ip| ip.to_string()),
                port,
                purpose,
                local_only: address.is_some_and(|address| address.is_loopback()),
            });
        };
        if let Some(links) = agent.interior_ports() {
            open(None, links.edge, "edge links".into());
            open(None, links.inter_router, "inter-router links".into());
        }
        if let Some(cluster) = self.cluster_of(agent) {
            for (scheme, port) in cluster.spec.ingress.listeners() {
                open(None, port, format!("gateway {scheme}"));
            }
        }
        let unless_named = (agent.role() == Some(Role::Edge)).then_some(LOOPBACK);
        for listener in self.bridges(agent).tcp_listeners.into_values() {
            let bound = listener.host.as_deref().or(unless_named);
            open(bound, listener.port, format!("Service {}", listener.address));
        }
        for microservice in self.microservices_on(agent) {
            for port in &microservice.container.ports {
                let (key, protocol) = (microservice.key(), port.protocol.as_str());
                open(None, port.external, format!("Microservice {key} ({protocol})"));
            }
        }
        ports
    }
}
