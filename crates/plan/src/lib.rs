//! Derives a node's plan, or a part of it, from one snapshot of the declared state. Nothing here
//! does I/O, reads a clock or remembers an earlier plan.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

mod backends;
mod bridges;
mod certificates;
mod gateway;
mod microservice;
mod open_ports;
mod people;
mod policy;
mod router;
mod scope;
mod workloads;

use std::collections::BTreeSet;

pub use certificates::{
    AUTHORITY_MONTHS, Authority, CERTIFICATE_DIRECTORY, CertificateWanted, Profile, certificates,
};
pub use microservice::{ROUTER_NAME, router_container, router_uuid, system_application};
pub use open_ports::Effects;
pub use router::NODE_HOST;
pub use scope::{Outside, Part, Scope};
use selvedge_model::fleet::Fleet;
use selvedge_model::ids::{KeyId, NodeId};
use selvedge_model::kinds::{Agent, Arch, PROXIED_SERVICES, Service, UDP_SERVICES};
use selvedge_model::node_plan::{Credentials, NodePlan, PlanVersion};
use selvedge_model::policy::{People, Role};
use selvedge_model::status::Feature;
use selvedge_model::tenancy::{GatewayPlan, PlainHttp, SignInPlan};

/// Raise it when the same fleet gives other plans than before, so that every node fetches its own.
pub const PLAN_REVISION: u32 = 5;

/// What plans rest on that a fleet does not hold. Certificates go by name.
pub trait Facts {
    fn key(&self, certificate: &str) -> Option<KeyId>;
    fn credentials(&self, certificate: &str) -> Option<Credentials>;
    /// What the node said that it is, for an agent declared as `auto`.
    fn detected_arch(&self, node: &NodeId) -> Option<Arch>;
    /// What interiors need in order to admit people, without the Grants.
    fn people(&self) -> People;
    /// What answers the ACME challenge that is open for `host`.
    fn challenge(&self, host: &str) -> Option<Credentials>;
    fn sign_in(&self) -> Option<SignInPlan>;
}

/// It costs nothing to make, and a plan costs about as much as it is large.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub fleet: &'a Fleet,
    pub facts: &'a dyn Facts,
}

impl Planner<'_> {
    /// Without its version. Its tables have only the entries that `part` names.
    pub fn plan(&self, agent: &Agent, part: &Part) -> NodePlan {
        let names = Profile::all_of(agent).map(|profile| profile.name_for(agent));
        let credentials = names.filter_map(|name| Some((self.facts.credentials(&name)?, name)));
        let bridges = self.bridges(agent, part);
        NodePlan {
            version: PlanVersion::default(),
            node: agent.uuid.clone(),
            name: agent.name.clone(),
            credentials: credentials.map(|(files, name)| (name, files)).collect(),
            policy: self.policy(agent, &bridges, part).into(),
            shared_port: agent.shared_port(),
            entrances: self.fleet.entrances(Some(agent)),
            gateway: self
                .gateway(agent, part)
                .map(|gateway| GatewayPlan { shared_port: agent.shared_port(), ..gateway }),
            workloads: self.workloads(agent, &bridges),
            router: self.router_config(agent, bridges),
            delta: None,
        }
    }

    /// The optional parts of the node's plan that it has a use for.
    pub fn features(&self, agent: &Agent) -> BTreeSet<Feature> {
        let mut containers = self.fleet.microservices_on(agent).map(|it| &it.container).peekable();
        let has_containers = containers.peek().is_some();
        let is_restricted = containers.any(|it| !workloads::restrictions(it).is_none());
        let is_checked =
            self.fleet.microservices_on(agent).any(|it| it.container.health_check.is_some());
        let mut options =
            self.fleet.microservices_on(agent).map(|it| workloads::engine_options(&it.container));
        let ingress = self.fleet.cluster_of(agent).map(|cluster| &cluster.spec.ingress);
        let is_hub = agent.role() == Some(Role::Interior);
        let mut limits = self.fleet.tenants.values().map(|tenant| tenant.spec.limits);
        // Any hub may be the first on a stream's way.
        let carries = |mark, is_marked: fn(&Service) -> bool| {
            let has_end = |service: &Service| {
                is_marked(service)
                    && (self.connector(agent, service).is_some()
                        || !self.listeners(agent, service).is_empty())
            };
            self.fleet.services.keys_with(mark).next().is_some()
                && (is_hub || self.fleet.services_near(agent).into_values().any(has_end))
        };
        let uses = [
            (Feature::ContainerRestrictions, is_restricted),
            (Feature::HealthChecks, is_checked),
            (Feature::EngineOptions, options.any(|it| !it.is_none())),
            (Feature::BridgeSubnet, has_containers && agent.bridge_subnet.is_some()),
            (Feature::HubWorkloads, has_containers && is_hub),
            (Feature::PlainHttp, ingress.is_some_and(|it| it.plain_http() != PlainHttp::Serve)),
            (Feature::TenantLimits, is_hub && limits.any(|it| it.limits_hubs())),
            (Feature::People, self.is_visited(agent)),
            (Feature::Acme, ingress.is_some_and(|it| it.acme().is_some())),
            (Feature::GatewayGuards, self.has_guards(agent)),
            (
                Feature::SharedPort,
                agent.shared_port().is_some() || !self.fleet.entrances(Some(agent)).is_empty(),
            ),
            (Feature::Udp, carries(UDP_SERVICES, |it| !it.protocol.is_tcp())),
            (Feature::ProxyProtocol, carries(PROXIED_SERVICES, |it| it.proxy_protocol)),
            (Feature::AppProtocol, backends::has_app_protocols(self.fleet, agent)),
        ];
        uses.into_iter().filter_map(|(feature, is_used)| is_used.then_some(feature)).collect()
    }
}
