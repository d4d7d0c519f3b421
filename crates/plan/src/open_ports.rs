//! What a change opens and closes, for the operator who is about to apply it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use selvedge_model::api::OpenedPort;
use selvedge_model::fleet::HubPod;
use selvedge_model::ids::Address;
use selvedge_model::kind::Object;
use selvedge_model::kinds::{Agent, K8sType};
use selvedge_model::policy::Role;

use crate::router::LOOPBACK;
use crate::{Part, Planner, Scope};

/// How many nodes are listed for one port: if it is open to a network, and if it is not.
const LISTED_NODES: [usize; 2] = [10, 3];

#[derive(Default)]
pub struct Effects {
    pub opened: Vec<OpenedPort>,
    pub closed: Vec<OpenedPort>,
    /// The Services for which some node has gained a listener or a connector.
    pub services: BTreeSet<Address>,
}

/// By whether only the node reaches them, purpose and port.
#[derive(Default)]
struct Groups(BTreeMap<(bool, String, u16), Vec<OpenedPort>>);

impl Planner<'_> {
    pub fn effects_since(&self, before: &Planner<'_>, scope: &Scope) -> Effects {
        let (mut opened, mut closed, mut services) = Default::default();
        for (agent, part) in scope.nodes(self.fleet) {
            let old = before.fleet.agent(&agent.uuid);
            let (old_ports, old_ends) = old.map(|it| before.ports(it, part)).unwrap_or_default();
            let (ports, ends) = self.ports(agent, part);
            Groups::add(&mut opened, ports.difference(&old_ports));
            Groups::add(&mut closed, old_ports.difference(&ports));
            BTreeSet::extend(&mut services, ends.difference(&old_ends).map(|(it, _)| it.clone()));
        }
        for (agent, part) in scope.nodes(before.fleet) {
            if self.fleet.agent(&agent.uuid).is_none() {
                closed.add(before.ports(agent, part).0.iter());
            }
        }
        Effects { opened: opened.into_list(), closed: closed.into_list(), services }
    }

    /// Also each Service's listeners and connectors there, by name.
    fn ports(
        &self,
        agent: &Agent,
        part: &Part,
    ) -> (BTreeSet<OpenedPort>, BTreeSet<(Address, String)>) {
        let mut ports = BTreeSet::new();
        let mut open = |bound: Option<&str>, port, purpose: String| {
            let address = bound.and_then(|host| host.parse::<IpAddr>().ok());
            let address = address.filter(|address| !address.is_unspecified());
            // A pod's host is its load balancer, which has only the router's own ports.
            let pod = agent.hub_pod().filter(|_| agent.router_ports().all(|(_, own)| own != port));
            let host = pod.map_or(agent.dialled_host(), |pod| pod.pod());
            ports.insert(OpenedPort {
                agent: agent.name.clone(),
                host: address.map_or_else(|| host.into(), |ip| ip.to_string()),
                port,
                purpose,
                local_only: address.is_some_and(|address| address.is_loopback()),
                more: 0,
            });
        };
        for (field, port) in agent.router_ports() {
            let purpose = match field {
                "messagingPort" => "AMQP with a certificate",
                "edgeRouterPort" => "edge links",
                "interRouterPort" => "inter-router links",
                _ => "links and the controller",
            };
            open(None, port, purpose.into());
        }
        if let Some(cluster) = self.fleet.cluster_of(agent) {
            let ingress = &cluster.spec.ingress;
            ingress
                .listeners()
                .for_each(|(scheme, port)| open(None, port, format!("gateway {scheme}")));
            let port = ingress.tls.as_ref().map_or(ingress.port, |tls| tls.port);
            let services = part.pick(&part.services, &self.fleet.services);
            for service in services.filter(|service| self.fleet.is_routed_by(service, cluster)) {
                // Named, so that a guard's removal shows as something that opens.
                let tenant =
                    service.tenant.as_ref().and_then(|it| self.fleet.tenants.get(it.as_str()));
                let is_narrow = tenant.is_some_and(|it| it.spec.allowed_clients.is_some());
                let guards = match (cluster.spec.routing.is_open_target(&service.name), is_narrow) {
                    (true, false) => "",
                    (true, true) => ", for allowedClients",
                    (false, false) => ", after a sign-in",
                    (false, true) => ", for allowedClients after a sign-in",
                };
                open(
                    None,
                    port,
                    format!("Service {} through the gateway{guards}", service.address()),
                );
            }
        }
        let bridges = self.bridges(agent, part);
        let unless_named = (agent.role() == Some(Role::Edge)).then_some(LOOPBACK);
        let mut fronts = Vec::new();
        for listener in bridges.listeners.values() {
            let udp = if listener.protocol.is_tcp() { "" } else { " (udp)" };
            let purpose = format!("Service {}{udp}", listener.address);
            let is_in_pod = agent.hub_pod().is_some() && listener.host.is_none();
            let service = self.fleet.services.get(listener.address.as_str()).filter(|_| is_in_pod);
            match service.and_then(|it| Some((self.fleet.cluster_address(it)?, it.k8s_type))) {
                // One Kubernetes Service leads to both pods.
                Some(_) if agent.hub_pod() == Some(HubPod::Standby) => {}
                Some((front, kind)) => fronts.push(OpenedPort {
                    agent: agent.name.clone(),
                    host: front.host,
                    port: front.port,
                    purpose: format!(
                        "{purpose} (Kubernetes {})",
                        kind.unwrap_or(K8sType::ClusterIp).as_str()
                    ),
                    local_only: false,
                    more: 0,
                }),
                None => open(listener.host.as_deref().or(unless_named), listener.port, purpose),
            }
        }
        for microservice in self.fleet.microservices_on(agent) {
            for port in &microservice.container.ports {
                let (name, protocol) = (microservice.name(), port.protocol.as_str());
                open(None, port.external, format!("Microservice {name} ({protocol})"));
            }
        }
        ports.extend(fronts);
        let listeners = bridges.listeners.into_values().map(|it| (it.address, it.name));
        let connectors = bridges.connectors.into_values().map(|it| (it.address, it.name));
        (ports, listeners.chain(connectors).collect())
    }
}

impl Groups {
    fn add<'a>(&mut self, ports: impl Iterator<Item = &'a OpenedPort>) {
        for port in ports {
            let group =
                self.0.entry((port.local_only, port.purpose.clone(), port.port)).or_default();
            match group.get_mut(LISTED_NODES[usize::from(port.local_only)] - 1) {
                Some(last) => last.more += 1,
                None => group.push(port.clone()),
            }
        }
    }

    fn into_list(self) -> Vec<OpenedPort> {
        let sorted = |mut group: Vec<OpenedPort>| {
            group.sort_by(|one, other| (one.more, &one.agent).cmp(&(other.more, &other.agent)));
            group
        };
        self.0.into_values().flat_map(sorted).collect()
    }
}
