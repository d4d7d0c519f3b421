//! Checks that no two listeners of one node want the same port, and that no Service dials itself.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use super::{Draft, Fleet};
use crate::error::{Error, ObjectRef};
use crate::ids::NodeId;
use crate::kind::{AnyObject, Object};
use crate::kinds::{AMQP_PORT, ANY_NODE, Agent, Backend, DEFAULT_ROUTER, Protocol, Service};
use crate::table::{Row, Table, Term};

const EVERY_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// The chart's, for probes and metrics.
const POD_METRICS_PORT: u16 = 9090;

/// One listener's wish for a port.
struct Claim {
    protocol: Protocol,
    address: IpAddr,
    object: ObjectRef,
    field: String,
    /// A port that the batch chose is to blame before one that was there, or that nobody chose.
    blame: u8,
}

impl Fleet {
    /// Those on which something is declared to listen there, with [`ANY_NODE`] for a bridge port.
    pub(super) fn nodes_listening_on(&self, port: u16) -> impl Iterator<Item = &str> {
        fn within<T: Row>(table: &Table<T>, port: u16) -> impl Iterator<Item = &str> {
            table.terms_from(Term::Listens(port, ANY_NODE.into())).map_while(move |(term, _)| {
                match term {
                    Term::Listens(found, node) if *found == port => Some(&**node),
                    _ => None,
                }
            })
        }
        within(&self.agents, port)
            .chain(within(&self.services, port))
            .chain(within(&self.microservices, port))
    }
}

impl Draft<'_> {
    pub(crate) fn check_ports_of(&self, service: &Service) -> Result<(), Error> {
        let (fleet, mut ports) = (&self.fleet, BTreeSet::new());
        for entry in &service.expose {
            ports.extend(
                fleet.nodes_at(&entry.router()).into_iter().map(|it| (it, service.port_of(entry))),
            );
        }
        // A new tag may bring its bridge port to a node that has another use for it.
        let others = fleet.nodes_listening_on(service.bridge_port).flat_map(|node| match node {
            DEFAULT_ROUTER => fleet.hubs(),
            node => vec![NodeId::from(node)],
        });
        let gateways = fleet.gateways().map(|(agent, _)| agent.uuid.clone());
        ports.extend(others.chain(gateways).map(|node| (node, service.bridge_port)));
        for (node, port) in ports {
            fleet.agent(&node).map_or(Ok(()), |agent| self.check_port(agent, port))?;
        }
        self.check_loop(service)
    }

    /// Two listeners of one port clash if they share an address, or if either takes every address.
    pub(crate) fn check_port(&self, agent: &Agent, port: u16) -> Result<(), Error> {
        let mut claims = self.claims(agent, port);
        claims.sort_by_key(|it| {
            (it.protocol == Protocol::Udp, !it.address.is_unspecified(), it.address)
        });
        for pair in claims.windows(2) {
            let (one, other) = (&pair[0], &pair[1]);
            if one.protocol == other.protocol
                && (one.address.is_unspecified() || one.address == other.address)
            {
                let (blamed, holder) =
                    if one.blame > other.blame { (one, other) } else { (other, one) };
                let udp = if one.protocol == Protocol::Udp { "UDP " } else { "" };
                let message = format!(
                    "{udp}port {port} on {} is also the {} of {}",
                    agent.name, holder.field, holder.object
                );
                return Err(Error::invalid(&blamed.field, message).about(blamed.object.clone()));
            }
        }
        Ok(())
    }

    fn claim<K: Object>(&self, object: &K, address: IpAddr, field: impl Into<String>) -> Claim {
        let (blame, object) = (1 + u8::from(self.changes(object)), object.reference());
        Claim { protocol: Protocol::Tcp, address, object, field: field.into(), blame }
    }

    fn claims(&self, agent: &Agent, port: u16) -> Vec<Claim> {
        let (fleet, mut claims) = (&self.fleet, Vec::new());
        let on = |node: &str| Term::Listens(port, node.into());
        if agent.has_plain_amqp() && port == AMQP_PORT {
            claims.push(Claim { blame: 0, ..self.claim(agent, LOOPBACK, "plain AMQP port") });
        }
        if agent.hub_pod().is_some() && port == POD_METRICS_PORT {
            claims.push(Claim { blame: 0, ..self.claim(agent, EVERY_ADDRESS, "metrics port") });
        }
        let own = agent.router_ports().filter(|(_, own)| *own == port);
        claims.extend(own.map(|(field, _)| self.claim(agent, EVERY_ADDRESS, field)));
        if let Some(cluster) =
            fleet.cluster_of(agent).filter(|it| it.spec.ingress.ports().any(|it| it == port))
        {
            let field = if cluster.spec.ingress.listeners().any(|it| it == ("HTTP", port)) {
                "port"
            } else {
                "tls.port"
            };
            if field == "port" || agent.shared_port() != Some(port) {
                claims.push(self.claim(cluster, EVERY_ADDRESS, format!("spec.ingress.{field}")));
            }
        }
        let nodes =
            [agent.uuid.as_str()].into_iter().chain(fleet.is_hub(agent).then_some(DEFAULT_ROUTER));
        let exposing: BTreeSet<_> =
            nodes.flat_map(|node| fleet.services.keys_with(on(node))).collect();
        for service in exposing.into_iter().filter_map(|key| fleet.services.get(key)) {
            let entries =
                fleet.exposures_on(service, agent).filter(|(_, it)| service.port_of(it) == port);
            claims.extend(entries.map(|(at, it)| Claim {
                protocol: service.protocol,
                ..self.claim(service, it.address, format!("expose[{at}].port"))
            }));
        }
        for microservice in fleet.microservices.with(on(agent.uuid.as_str())) {
            let published = microservice.container.ports.iter().enumerate();
            claims.extend(published.filter(|(_, it)| it.external == port).map(|(at, it)| Claim {
                protocol: it.protocol,
                ..self.claim(microservice, EVERY_ADDRESS, format!("ports[{at}].external"))
            }));
        }
        let bridged =
            fleet.services.with(on(ANY_NODE)).filter(|it| fleet.has_bridge_listener(agent, it));
        claims.extend(bridged.map(|it| Claim {
            blame: 0,
            protocol: it.protocol,
            ..self.claim(it, EVERY_ADDRESS, "bridgePort")
        }));
        claims
    }

    /// A connector that dials its own Service's listener would open connections without end.
    fn check_loop(&self, service: &Service) -> Result<(), Error> {
        let (agent, host) = match &service.backend {
            Backend::External { host } => (self.fleet.default_router_agent(), Some(host.as_str())),
            _ => (
                service.backend_node().and_then(|node| self.fleet.agent(node)),
                service.target_host(),
            ),
        };
        let Some(agent) = agent else { return Ok(()) };
        let is_own_host = host == Some(agent.dialled_host());
        let dialled = match host {
            None if !self.fleet.dials_own_node(service) => return Ok(()),
            None | Some("localhost") => Some(LOOPBACK),
            Some(host) => host.parse().ok(),
        };
        let is_local = is_own_host || dialled.is_some_and(|address| address.is_loopback());
        let own_exposure = self.fleet.exposures_on(service, agent).find(|(_, entry)| {
            service.port_of(entry) == service.target_port
                && (dialled == Some(entry.address) || (is_local && entry.address.is_unspecified()))
        });
        let is_own_bridge = (is_own_host || dialled == Some(LOOPBACK))
            && service.target_port == service.bridge_port
            && self.fleet.has_bridge_listener(agent, service);
        let field = match own_exposure {
            Some((index, _)) => format!("expose[{index}].port"),
            None if is_own_bridge => "targetPort".into(),
            None => return Ok(()),
        };
        let message = format!(
            "the Service would dial its own listener on port {} of {}",
            service.target_port, agent.name
        );
        Err(Error::invalid(field, message))
    }
}
