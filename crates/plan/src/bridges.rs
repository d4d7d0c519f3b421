//! Which Services a node listens for, and which it serves.

use std::net::SocketAddr;

use selvedge_model::ids::NodeId;
use selvedge_model::kinds::{Agent, Backend, Service};
use selvedge_model::policy::Role;
use selvedge_model::router_config::{BridgeConnector, BridgeListener, Bridges, Reach};

use crate::router::{LOOPBACK, NODE_HOST, by_name};
use crate::{Part, Planner};

impl<'a> Planner<'a> {
    /// Empty for `routerMode: none`.
    pub fn bridges(&self, agent: &Agent, part: &Part) -> Bridges {
        let services = match part.is_whole {
            true => self.fleet.services_near(agent).into_values().collect(),
            false => Vec::from_iter(part.pick(&part.services, &self.fleet.services)),
        };
        let listeners = services.iter().flat_map(|service| self.listeners(agent, service));
        let connectors = services.iter().filter_map(|service| self.connector(agent, service));
        Bridges {
            listeners: by_name(listeners, |listener| &listener.name),
            connectors: by_name(connectors, |connector| &connector.name),
        }
    }

    /// In order of the node's name, as are the backends.
    pub fn listeners_of(&self, service: &Service) -> Vec<(NodeId, BridgeListener)> {
        let agents = self.by_name(self.fleet.nodes_near(service)).into_iter();
        let on = |agent: &Agent| {
            self.listeners(agent, service)
                .into_iter()
                .map(move |it| (agent.uuid.clone(), it))
                .collect::<Vec<_>>()
        };
        agents.flat_map(on).collect()
    }

    pub fn backends_of(&self, service: &Service) -> Vec<(NodeId, BridgeConnector)> {
        let nodes = service.backend_node().map_or_else(|| self.fleet.hubs(), |id| vec![id.clone()]);
        let agents = self.by_name(nodes).into_iter();
        agents.filter_map(|it| Some((it.uuid.clone(), self.connector(it, service)?))).collect()
    }

    fn by_name(&self, nodes: impl IntoIterator<Item = NodeId>) -> Vec<&'a Agent> {
        let mut agents: Vec<_> = nodes.into_iter().filter_map(|id| self.fleet.agent(&id)).collect();
        agents.sort_by(|one, other| one.name.cmp(&other.name));
        agents
    }

    pub fn listeners(&self, agent: &Agent, service: &Service) -> Vec<BridgeListener> {
        let listener = |suffix: &str, host, port, reach| {
            let (address, protocol) = (service.address(), service.protocol);
            let name = format!("{address}-{suffix}{}", if protocol.is_tcp() { "" } else { "/udp" });
            BridgeListener { name, host, port, address, protocol, reach }
        };
        let mut listeners = Vec::new();
        if self.fleet.has_bridge_listener(agent, service) {
            let (host, reach) = match agent.role() {
                // The agent binds loopback, or its `--bind` address, and the workloads' bridge.
                Some(Role::Edge) => (None, None),
                _ if agent.hub_pod().is_some() => {
                    (self.fleet.kubernetes_name(service).is_none().then_some(LOOPBACK), None)
                }
                _ if service.private => (Some(LOOPBACK), Some(Reach::Node)),
                _ => (Some(LOOPBACK), Some(Reach::Workloads)),
            };
            listeners.push(listener("listener", host.map(Into::into), service.bridge_port, reach));
        }
        let is_admitted = || self.fleet.admits(service, agent.tenant.as_ref());
        for (_, entry) in self.fleet.exposures_on(service, agent).filter(|_| is_admitted()) {
            let (host, port) = (Some(entry.address.to_string()), service.port_of(entry));
            let takes_over = entry.address.is_unspecified() && entry.port.is_none();
            // On a hub it keeps the name, so that opening the port does not close it first.
            let suffix = match agent.role() {
                Some(Role::Interior) if takes_over => "listener".into(),
                _ => format!("expose-{}", SocketAddr::new(entry.address, port)),
            };
            listeners.push(listener(&suffix, host, port, takes_over.then_some(Reach::Everyone)));
        }
        listeners
    }

    pub fn connector(&self, agent: &Agent, service: &Service) -> Option<BridgeConnector> {
        let serves =
            service.backend_node().map_or(self.fleet.is_hub(agent), |it| *it == agent.uuid);
        let role = agent.role().filter(|_| serves)?;
        let (address, mut port) = (service.address(), service.target_port);
        let own_node = if role == Role::Interior { LOOPBACK } else { NODE_HOST };
        let (host, process_id) = match &service.backend {
            Backend::Agent { node, target_host } => {
                (target_host.as_deref().unwrap_or(own_node).into(), format!("{node}-local-{port}"))
            }
            Backend::External { host } => (host.clone(), format!("{host}-external-{port}")),
            Backend::K8s { host } => (host.clone(), format!("{host}-k8s-{port}")),
            Backend::Microservice { .. } => {
                let microservice = self.fleet.microservice_behind(service)?;
                if self.fleet.dials_own_node(service) {
                    (own_node.into(), microservice.uuid.clone())
                } else {
                    // In ioFog's files, a Service on a hub names the port that is published.
                    let mut ports = microservice.container.ports.iter();
                    let published =
                        ports.find(|it| (it.external, it.protocol) == (port, service.protocol));
                    port =
                        published.filter(|_| role == Role::Interior).map_or(port, |it| it.internal);
                    (microservice.bridge_name(), microservice.uuid.clone())
                }
            }
        };
        // In another table it has another name, so that a delta takes the old one from any node.
        let table = match service.protocol.is_tcp() {
            false => "/udp",
            true if service.proxy_protocol => "/proxy",
            true => "",
        };
        Some(BridgeConnector {
            name: format!("{address}-connector{table}"),
            host,
            port,
            address,
            protocol: service.protocol,
            proxy_protocol: service.proxy_protocol,
            // An edge's agent knows whether its router shares the node's loopback.
            either_loopback: role == Role::Interior && self.fleet.dials_own_node(service),
            process_id: Some(process_id),
            down: false,
        })
    }
}
