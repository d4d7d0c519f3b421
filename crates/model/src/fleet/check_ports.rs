//! Checks that no two listeners of one node want the same port, and that no Service dials itself.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use super::change::Draft;
use super::{
    AMQP_PORT, Agent, Backend, CurrentKeys, Error, Kind, Microservice, ObjectRef, Protocol,
    Service, Warning,
};
use crate::ids::NodeId;
use crate::policy::Policy;

const EVERY_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[derive(Clone, Copy)]
enum Owner<'a> {
    Router(&'a Agent, &'static str),
    PlainAmqp(&'a Agent),
    Gateway(&'a str, &'static str),
    Expose(&'a Service, usize),
    Bridge(&'a Service),
    Published(&'a Microservice, usize),
}

/// The listeners of each node and port, all but the bridge listeners: those can number nodes
/// times Services, and are looked up by port instead.
type Claims<'a> = BTreeMap<(&'a NodeId, u16), Vec<(IpAddr, Owner<'a>)>>;

impl Draft<'_> {
    pub fn check_ports(&mut self) -> Result<(), Error> {
        let policy = self.fleet.policy(&CurrentKeys::new());
        let bridges: BTreeMap<u16, &Service> =
            self.fleet.services().map(|service| (service.bridge_port, service)).collect();
        for ((node, port), mut claims) in self.claims() {
            if let Some(service) = bridges.get(&port)
                && policy.has_bridge_listener(node, &service.address())
                && !service.replaces_bridge_listener(node)
            {
                claims.push((EVERY_ADDRESS, Owner::Bridge(service)));
            }
            if let Some((one, other)) = first_clash(claims) {
                return Err(self.clash(node, port, one, other));
            }
        }
        let mut warnings = Vec::new();
        for service in self.fleet.services() {
            self.check_loop(service, &policy).map_err(|error| error.about(service.reference()))?;
            warnings.extend(self.check_exposed_namespaces(service, &policy)?);
        }
        self.warnings.extend(warnings);
        self.warn_of_bare_tags(&policy);
        Ok(())
    }

    fn claims(&self) -> Claims<'_> {
        let mut claims = Claims::new();
        let mut claim = |node, port, address, owner| {
            claims.entry((node, port)).or_default().push((address, owner));
        };
        for agent in self.fleet.agents_by_id() {
            if agent.has_plain_amqp() {
                claim(&agent.uuid, AMQP_PORT, LOOPBACK, Owner::PlainAmqp(agent));
            }
            for (field, port) in agent.router_ports() {
                claim(&agent.uuid, port, EVERY_ADDRESS, Owner::Router(agent, field));
            }
        }
        for (agent, cluster) in self.fleet.gateways() {
            for (scheme, port) in cluster.spec.ingress.listeners() {
                let field =
                    if scheme == "HTTP" { "spec.ingress.port" } else { "spec.ingress.tls.port" };
                claim(&agent.uuid, port, EVERY_ADDRESS, Owner::Gateway(&cluster.name, field));
            }
        }
        for service in self.fleet.services() {
            for (index, entry) in service.expose.iter().enumerate() {
                claim(&entry.agent, entry.port, entry.address, Owner::Expose(service, index));
            }
        }
        for microservice in self.fleet.microservices() {
            let ports = microservice.container.ports.iter().enumerate();
            for (index, port) in ports.filter(|(_, port)| port.protocol == Protocol::Tcp) {
                let owner = Owner::Published(microservice, index);
                claim(&microservice.node, port.external, EVERY_ADDRESS, owner);
            }
        }
        claims
    }

    fn clash(&self, node: &NodeId, port: u16, one: Owner<'_>, other: Owner<'_>) -> Error {
        let (blamed, holder) =
            if self.blame_rank(one) > self.blame_rank(other) { (one, other) } else { (other, one) };
        let ((object, field), (holder, holder_field)) = (blamed.subject(), holder.subject());
        let message = format!(
            "port {port} on {} is also the {holder_field} of {holder}",
            self.fleet.name_of(node)
        );
        Error::invalid(field, message).about(object)
    }

    /// A port that the batch chose is to blame before one that was there, or that nobody chose.
    fn blame_rank(&self, owner: Owner<'_>) -> u8 {
        let changed = match owner {
            Owner::PlainAmqp(_) | Owner::Bridge(_) => return 0,
            Owner::Router(agent, _) => self.agent_changed(&agent.uuid),
            Owner::Gateway(name, _) => self.cluster_changed(name),
            Owner::Expose(service, _) => self.service_changed(&service.address()),
            Owner::Published(microservice, _) => self.microservice_changed(microservice),
        };
        1 + u8::from(changed)
    }

    /// A connector that dials its own Service's listener would open connections without end.
    fn check_loop(&self, service: &Service, policy: &Policy) -> Result<(), Error> {
        let (agent, host) = match &service.backend {
            Backend::External { host } => (self.fleet.default_router_agent(), Some(host.as_str())),
            _ => (
                service.backend_node().and_then(|node| self.fleet.agent(node)),
                service.target_host(),
            ),
        };
        let Some(agent) = agent else { return Ok(()) };
        let (node, is_own_host) = (&agent.uuid, host == Some(agent.dialled_host()));
        let dialled = match host {
            None if !self.fleet.dials_own_node(service) => return Ok(()),
            None | Some("localhost") => Some(LOOPBACK),
            Some(host) => host.parse().ok(),
        };
        let is_local = is_own_host || dialled.is_some_and(|address| address.is_loopback());
        let own_exposure = service.expose.iter().position(|entry| {
            (&entry.agent, entry.port) == (node, service.target_port)
                && (dialled == Some(entry.address) || (is_local && entry.address.is_unspecified()))
        });
        let is_own_bridge = (is_own_host || dialled == Some(LOOPBACK))
            && service.target_port == service.bridge_port
            && policy.has_bridge_listener(node, &service.address())
            && !service.replaces_bridge_listener(node);
        let field = match own_exposure {
            Some(index) => format!("expose[{index}].port"),
            None if is_own_bridge => "targetPort".into(),
            None => return Ok(()),
        };
        let message = format!(
            "the Service would dial its own listener on port {} of {}",
            service.target_port,
            self.fleet.name_of(node)
        );
        Err(Error::invalid(field, message))
    }

    /// An agent's tag that is a Service's token without the key is almost certainly a slip.
    fn warn_of_bare_tags(&mut self, policy: &Policy) {
        let tokens: BTreeSet<&str> = policy
            .services
            .values()
            .flat_map(|service| &service.tags)
            .map(String::as_str)
            .collect();
        let key = &self.fleet.environment.tag_key;
        let mut warnings = Vec::new();
        for agent in self.changed_agents() {
            let Some(node) = policy.nodes.get(&agent.uuid) else { continue };
            for (index, tag) in agent.tags.iter().enumerate() {
                if tokens.contains(tag.as_str()) && !node.tags.contains(tag) {
                    let message = format!("a bare tag selects no Service; write \"{key}: {tag}\"");
                    let field = format!("tags[{index}]");
                    warnings.push(Warning::new(agent.reference(), Some(&field), message));
                }
            }
        }
        self.warnings.extend(warnings);
    }
}

/// Two listeners of one port clash if they share an address, or if either takes every address.
fn first_clash(mut claims: Vec<(IpAddr, Owner<'_>)>) -> Option<(Owner<'_>, Owner<'_>)> {
    claims.sort_by_key(|(address, _)| (!address.is_unspecified(), *address));
    claims.windows(2).find_map(|pair| match pair {
        [(first, one), (second, other)] if first.is_unspecified() || first == second => {
            Some((*one, *other))
        }
        _ => None,
    })
}

impl Owner<'_> {
    fn subject(self) -> (ObjectRef, String) {
        match self {
            Owner::Router(agent, field) => (agent.reference(), field.into()),
            Owner::PlainAmqp(agent) => (agent.reference(), "plain AMQP port".into()),
            Owner::Gateway(name, field) => (Kind::Cluster.named(name), field.into()),
            Owner::Expose(service, index) => (service.reference(), format!("expose[{index}].port")),
            Owner::Bridge(service) => (service.reference(), "bridgePort".into()),
            Owner::Published(microservice, index) => {
                (microservice.reference(), format!("ports[{index}].external"))
            }
        }
    }
}
